/*
 * The ibverbs transport: one reliable connected queue pair per endpoint.
 *
 * Frames are copied into a ring, travel as messages, and are copied out of the peer's receive
 * buffers. Writes and reads go straight between registered memory. A message or a notice uses up a
 * receive, and is posted only against a credit for one, so the peer need not poll to stay
 * connected.
 *
 * Poll works in two steps. It first empties the completion queues, which only moves counters in the
 * endpoints, and then turns those counters into events.
 */
#ifndef FANWIRE_IBVERBS_H
#define FANWIRE_IBVERBS_H

#include "policy.h"

#include <sys/queue.h>

enum {
    IB_RING_SIZE = 64 << 10,
    IB_CHAIN_LENGTH = 16,
    IB_MAX_TRANSFER = 1 << 30,
};

enum ib_state {
    IB_NEW,
    IB_LIVE,    /* ep_connect has been called */
    IB_FAILING, /* the host has yet to hear of it */
    IB_FAILED,
    IB_CLOSING,
};

/* What a post can run out of. */
enum ib_resource {
    IB_QUEUE = 1 << 0,
    IB_CREDIT = 1 << 1,
    IB_RING = 1 << 2,
};

/* A place in a send or receive queue, to which the id of a work request points. */
struct ib_slot {
    struct fanwire_ep *ep;
    bool is_receive;
    union {
        struct {
            struct fanwire_op *op; /* NULL for a message */
            uint32_t ring_end;     /* the ring is free up to here once this has completed */
            bool denied;
        } send;
        struct {
            uint32_t length, immediate;
            bool is_notice;
        } receive;
    };
};

struct ib_output {
    struct ib_slot slots[IB_SEND_DEPTH];
    uint64_t posted, completed, retired; /* counts of requests */
    /* IB_RING_SIZE bytes, and room behind them for a message that starts near the end. */
    uint8_t *ring;
    uint32_t ring_head, ring_tail;
    uint32_t credits;
    uint32_t quiet_requests, quiet_bytes; /* since the last one that was signalled */
    unsigned awaited;                     /* enum ib_resource: why posts got FANWIRE_AGAIN */
    uint32_t max_inline;
};

struct ib_input {
    struct ib_slot slots[IB_RECEIVE_DEPTH];
    uint64_t posted, arrived, consumed; /* counts of receives */
    uint8_t *buffers;
    uint32_t offset; /* of the next frame in the oldest message */
    uint32_t owed;   /* credits that the peer has yet to get back */
};

struct fanwire_ep {
    struct fanwire_worker *worker;
    void *user;
    struct ibv_qp *qp; /* NULL once it has been stopped */
    struct ibv_mr *mr; /* the ring and the receive buffers */
    struct ib_cq *cq;
    LIST_ENTRY(fanwire_ep) all;
    TAILQ_ENTRY(fanwire_ep) busy;
    bool is_busy, connected, output_first;
    enum ib_state state;
    struct ib_output out;
    struct ib_input in;

    struct ib_address address;
    enum fanwire_role role;
    uint8_t token[FANWIRE_TOKEN_SIZE];
    fanwire_status status;
    char reason[256];
};

/* An overrun ruins a queue and not all adapters can resize one, so a worker adds more instead. */
struct ib_cq {
    struct ib_cq *next;
    struct ibv_cq *verbs;
    int vacancies; /* for endpoints */
};

/* Requests for one endpoint that will share a doorbell. */
struct ib_chain {
    struct fanwire_ep *ep;
    unsigned length;
    bool open; /* the last request is a message of frames, which can take more */
    struct ibv_send_wr requests[IB_CHAIN_LENGTH];
    struct ibv_sge pieces[IB_CHAIN_LENGTH];
};

struct fanwire_worker {
    const struct fanwire_host *host;
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_comp_channel *channel;
    struct ib_cq *cqs;
    int epoll; /* the completion channel and the adapter's events */
    LIST_HEAD(, fanwire_ep) all;
    TAILQ_HEAD(, fanwire_ep) busy;
    struct ib_chain chain;
    uint64_t iova_cursor;
    struct ib_settings settings;
    struct ib_port port;
};

struct fanwire_mr {
    struct fanwire_worker *worker;
    struct ibv_mr *verbs;
    struct fanwire_rkey key;
};

/* What poll has collected so far. */
struct ib_batch {
    struct fanwire_event *next, *end;
};

static inline struct fanwire_event *ib_report(struct ib_batch *batch, struct fanwire_ep *ep,
                                              enum fanwire_event_kind kind, fanwire_status status)
{
    struct fanwire_event *event = batch->next++;

    event->kind = kind;
    event->status = status;
    event->user = ep->user;
    return event;
}

static inline bool ib_has_room(const struct ib_batch *batch)
{
    return batch->next < batch->end;
}

/* device.c */
extern const struct fanwire_option ib_options[];
fanwire_status ib_query(const struct fanwire_host *host, bool named, fanwire_found_fn *found,
                        void *list);
fanwire_status ib_open_port(struct fanwire_worker *worker, const char *name);
fanwire_status ib_refresh_port(struct fanwire_worker *worker);
fanwire_status ib_refused(const struct fanwire_host *host, const char *action, int error);

/* endpoint.c */
fanwire_status ib_ep_create(struct fanwire_worker *worker, void *user, struct fanwire_ep **out,
                            struct fanwire_blob *address);
fanwire_status ib_ep_connect(struct fanwire_ep *ep, const struct fanwire_blob *peer,
                             enum fanwire_role role, const uint8_t token[FANWIRE_TOKEN_SIZE]);
void ib_ep_close(struct fanwire_ep *ep);
void ib_ep_schedule(struct fanwire_ep *ep);
[[gnu::format(printf, 3, 4)]] void ib_ep_fail(struct fanwire_ep *ep, fanwire_status status,
                                              const char *format, ...);
void ib_ep_take_turn(struct fanwire_ep *ep, struct ib_batch *batch);

/* send.c */
fanwire_status ib_send(struct fanwire_ep *ep, struct fanwire_op *op);
fanwire_status ib_write(struct fanwire_ep *ep, struct fanwire_op *op);
fanwire_status ib_read(struct fanwire_ep *ep, struct fanwire_op *op);
void ib_send_hello(struct fanwire_ep *ep);
void ib_return_credits(struct fanwire_ep *ep);
void ib_flush(struct fanwire_worker *worker);
void ib_retire(struct fanwire_ep *ep, struct ib_batch *batch);
void ib_report_writable(struct fanwire_ep *ep, struct ib_batch *batch);

/* receive.c */
int ib_post_receives(struct fanwire_ep *ep);
void ib_receive(struct fanwire_ep *ep, struct ib_batch *batch);
void ib_salvage_notices(struct fanwire_ep *ep, struct ib_batch *batch);

/* memory.c */
fanwire_status ib_mr_reg(struct fanwire_worker *worker, const struct fanwire_memory *memory,
                         struct fanwire_mr **out);
void ib_mr_dereg(struct fanwire_mr *mr);
fanwire_status ib_rkey_export(struct fanwire_ep *ep, struct fanwire_mr *mr,
                              struct fanwire_blob *key);
fanwire_status ib_rkey_import(struct fanwire_ep *ep, const struct fanwire_blob *key,
                              struct fanwire_rkey **rkey, void **mapped);
void ib_rkey_release(struct fanwire_rkey *rkey);

/* progress.c */
void ib_harvest(struct fanwire_worker *worker);
size_t ib_poll(struct fanwire_worker *worker, struct fanwire_event *events, size_t capacity);
bool ib_arm(struct fanwire_worker *worker, int *fd);

/* worker.c */
fanwire_status ib_find_cq(struct fanwire_worker *worker, struct ib_cq **out);

#endif
