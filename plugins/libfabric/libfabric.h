/*
 * The libfabric transport: on connected endpoints with verbs and tcp, and on reliable datagram
 * endpoints with the other providers.
 *
 * Each of our endpoints has one of the provider's to itself, because closing that is the only way
 * to make libfabric let go of a buffer. Small frames are copied into messages, which are sent
 * against credits. Large payloads move by the adapter's writes and reads where those can be fenced;
 * elsewhere they are bulks: messages of their own, received in place.
 *
 * Posts never meet the provider's -FI_EAGAIN: requests wait in the endpoint's queue instead. Poll
 * first reads an endpoint's completion queue, which only marks requests, and then makes events of
 * them.
 */
#ifndef FANWIRE_LIBFABRIC_H
#define FANWIRE_LIBFABRIC_H

#include "gate.h"
#include "policy.h"

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <sys/queue.h>

#define LF_MS UINT64_C(1000000)

/* The functions that libfabric exports. All others go through its objects. */
struct lf_library {
    typeof(fi_version) *version;
    typeof(fi_getinfo) *getinfo;
    typeof(fi_dupinfo) *dupinfo;
    typeof(fi_freeinfo) *freeinfo;
    typeof(fi_fabric) *fabric;
    typeof(fi_strerror) *strerror;
};

enum lf_state {
    LF_NEW,
    LF_CONNECTING,
    LF_LIVE,
    LF_FAILING, /* the host has yet to hear of it */
    LF_FAILED,
    LF_CLOSING,
};

enum lf_job {
    LF_RECEIVE,
    LF_RECEIVE_BULK,
    LF_SEND,
    LF_SEND_BULK,
    LF_WRITE,
    LF_READ,
};

/* Memory of our own that the provider can use. */
struct lf_buffer {
    SLIST_ENTRY(lf_buffer) all, spare;
    uint8_t *bytes;
    size_t size;
    struct fid_mr *mr;
    void *descriptor;
    unsigned readers; /* sends from it that have yet to complete */
};

/* One operation of the provider's. */
struct lf_request {
    struct fi_context2 context; /* the provider's, under FI_CONTEXT and FI_CONTEXT2 */
    struct fanwire_ep *ep;
    STAILQ_ENTRY(lf_request) link;
    enum lf_job job;
    enum lf_kind kind; /* of a message */
    bool finished;
    uint32_t credit; /* of the message that carries a write's notice */
    uint8_t *data;
    size_t length;
    void *descriptor;
    struct lf_buffer *buffer; /* that holds `data`, if it is ours */
    uint8_t *held;            /* where the host wants a bulk that arrives; or NULL */
    uint64_t key, address;    /* the tag of a bulk is in `key` */
    struct fanwire_op *op;    /* that has yet to be reported */
    fanwire_status status;    /* of `op` */
};

STAILQ_HEAD(lf_requests, lf_request);

struct lf_output {
    struct lf_request messages[LF_WINDOW], signal, transfers[LF_TRANSFERS];
    struct lf_requests spare_messages, spare_transfers;
    struct lf_requests queue;   /* for the provider to take */
    struct lf_requests landed;  /* writes whose notice needs a credit */
    struct lf_requests noticed; /* and those whose notice the peer has yet to raise */
    struct lf_requests done;
    struct lf_request *open; /* the last message of the queue, if it can take more records */
    uint32_t sequence;
    uint32_t charged, consumed; /* credits used, and got back */
    uint32_t bulks;
    unsigned posted; /* requests in the provider's hands */
    unsigned bulks_pending;
    bool signalling;              /* `signal` is in use */
    bool refused, worth_retrying; /* a post got FANWIRE_AGAIN; something has been freed since */
};

struct lf_arrival {
    struct lf_request message;
    uint32_t offset; /* of the next record */
    bool has_notice; /* whose writer waits to hear that it has been raised */
};

struct lf_input {
    struct lf_arrival slots[LF_RECEIVES];
    struct lf_request bulks[LF_WINDOW]; /* a ring, which the credits keep from overflowing */
    struct lf_requests queue;           /* for the provider to take */
    struct lf_requests posted;          /* in the order in which they will be filled */
    struct lf_requests ready;           /* messages that have been checked */
    uint32_t sequence;
    uint32_t arrived, consumed, reported; /* credits */
    uint32_t bulks_admitted, bulks_delivered;
    unsigned bulks_pending;
    uint64_t frames;
    const uint8_t *run_end; /* of the bulks that have been placed end to end */
    uint64_t run;
    bool news_wanted;
};

/* Reliable datagrams have no connection whose end could be seen, so silence is looked into. */
struct lf_watch {
    uint64_t ping_at, patience; /* 0 while nothing is awaited */
    uint64_t stalled_since;     /* 0 unless the provider, with nothing to do, refuses a post */
    uint64_t look_at;           /* when to look at the gates, or the connection, next */
    bool ping_due;
};

/* A registration, for one endpoint or, with `ep` NULL, for all. */
struct lf_binding {
    LIST_ENTRY(lf_binding) of_mr, of_ep;
    struct fanwire_ep *ep;
    struct fid_mr *fid;
};

struct fanwire_mr {
    struct fanwire_worker *worker;
    void *address;
    uint64_t length, access;
    uint32_t rights;
    LIST_HEAD(, lf_binding) bindings;
};

struct fanwire_ep {
    struct fanwire_worker *worker;
    void *user;
    TAILQ_ENTRY(fanwire_ep) link;
    enum lf_state state;
    enum fanwire_role role;
    bool can_send, hello_due, connected_due;
    bool peer_gone; /* it has closed its endpoint or ended, for certain */

    struct fid_ep *fid;        /* NULL before there is a connection, and once it has been stopped */
    struct fid_domain *domain; /* the worker's, or one of its own */
    struct fid_av *av;
    struct fid_cq *cq;
    int wait;        /* a copy of the queue's descriptor, or -1 */
    bool watched;    /* that is in the worker's epoll */
    unsigned streak; /* bulks that have completed since the worker was armed */
    struct lf_gates gates;
    struct fid_pep *listener; /* these two only where endpoints are connected */
    struct fid_eq *eq;
    fi_addr_t peer; /* FI_ADDR_NOTAVAIL until the provider is first entered */
    uint64_t tag;
    struct lf_address address, peer_address;
    uint8_t token[FANWIRE_TOKEN_SIZE];

    struct lf_output out;
    struct lf_input in;
    struct lf_watch watch;
    SLIST_HEAD(, lf_buffer) buffers, spare_stages;
    uint8_t *uncut; /* what is left of a huge page, for more stages */
    size_t uncut_size;
    LIST_HEAD(, lf_binding) bindings;

    fanwire_status status;
    char reason[256];
};

struct fanwire_worker {
    const struct fanwire_host *host;
    struct fi_info *info;
    struct lf_traits traits;
    char name[LF_NAME_SIZE];
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    TAILQ_HEAD(, fanwire_ep) endpoints;
    uint64_t next_key;

    int epoll, timer;
    bool busy; /* something has moved since `active_at` */
    uint64_t now, active_at, timer_at;
};

/* What poll has collected so far. */
struct lf_batch {
    struct fanwire_event *next, *end;
};

static inline bool lf_has_room(const struct lf_batch *batch)
{
    return batch->next < batch->end;
}

static inline struct fanwire_event *lf_report(struct lf_batch *batch, const struct fanwire_ep *ep,
                                              enum fanwire_event_kind kind, fanwire_status status)
{
    batch->next->kind = kind;
    batch->next->status = status;
    batch->next->user = ep->user;
    return batch->next++;
}

static inline struct lf_request *lf_take(struct lf_requests *list)
{
    struct lf_request *first = STAILQ_FIRST(list);

    if (first)
        STAILQ_REMOVE_HEAD(list, link);
    return first;
}

static inline bool lf_is_up(const struct fanwire_ep *ep)
{
    return ep->state == LF_CONNECTING || ep->state == LF_LIVE;
}

/* A credit is in use for as long as its bulk, so no two of those share a tag. */
static inline uint64_t lf_bulk_tag(const struct fanwire_ep *ep, uint32_t index)
{
    return ep->tag + 1 + index % LF_WINDOW;
}

#define LF_CLOSE(object) \
    ((object) ? (void)fi_close(&(object)->fid), (void)((object) = NULL) : (void)0)

/* device.c */
extern struct lf_library lf;
fanwire_status lf_query(const struct fanwire_host *host, bool named, fanwire_found_fn *found,
                        void *list);
fanwire_status lf_open(const struct fanwire_host *host, const char *device,
                       struct fanwire_worker **out);

/* worker.c */
fanwire_status lf_worker_new(const struct fanwire_host *host, const struct fi_info *info,
                             struct fanwire_worker **out);
void lf_worker_free(struct fanwire_worker *worker);
fanwire_status lf_refused(const struct fanwire_worker *worker, const char *action, int result);

/* endpoint.c */
bool lf_try_endpoint(struct fanwire_worker *worker);
fanwire_status lf_ep_create(struct fanwire_worker *worker, void *user, struct fanwire_ep **out,
                            struct fanwire_blob *address);
fanwire_status lf_ep_connect(struct fanwire_ep *ep, const struct fanwire_blob *peer,
                             enum fanwire_role role, const uint8_t token[FANWIRE_TOKEN_SIZE]);
int lf_ep_open(struct fanwire_ep *ep, struct fi_info *info, struct fid *partner);
void lf_ep_set_watched(struct fanwire_ep *ep, bool watched);
bool lf_ep_enter(struct fanwire_ep *ep);
void lf_ep_greeted(struct fanwire_ep *ep);
[[gnu::format(printf, 3, 4)]] void lf_ep_fail(struct fanwire_ep *ep, fanwire_status status,
                                              const char *format, ...);
void lf_ep_close(struct fanwire_ep *ep);
void lf_ep_stop(struct fanwire_ep *ep);
void lf_ep_free(struct fanwire_ep *ep);

/* connection.c */
int lf_listen(struct fanwire_ep *ep);
fanwire_status lf_dial(struct fanwire_ep *ep);
void lf_tend_connection(struct fanwire_ep *ep);
void lf_stop_listening(struct fanwire_ep *ep);

/* send.c */
void lf_output_init(struct fanwire_ep *ep, struct lf_buffer *buffer, uint8_t *bytes);
fanwire_status lf_send(struct fanwire_ep *ep, struct fanwire_op *op);
fanwire_status lf_write(struct fanwire_ep *ep, struct fanwire_op *op);
fanwire_status lf_read(struct fanwire_ep *ep, struct fanwire_op *op);
void lf_signal(struct fanwire_ep *ep, enum lf_kind kind);
bool lf_take_counts(struct fanwire_ep *ep, const struct lf_prefix *prefix);
void lf_sent(struct lf_request *request);
void lf_advance_output(struct fanwire_ep *ep);
void lf_report_output(struct fanwire_ep *ep, struct lf_batch *batch);
bool lf_abandon_output(struct fanwire_ep *ep, struct lf_batch *batch);

/* post.c */
bool lf_has_receives_to_post(const struct fanwire_ep *ep);
void lf_flush_input(struct fanwire_ep *ep);
void lf_flush_output(struct fanwire_ep *ep);

/* receive.c */
void lf_input_init(struct fanwire_ep *ep, const struct lf_buffer *buffer, uint8_t *bytes);
void lf_admit(struct fanwire_ep *ep);
void lf_deliver(struct fanwire_ep *ep, struct lf_batch *batch);
bool lf_has_input(const struct fanwire_ep *ep);

/* memory.c */
bool lf_registrations_are_cached(struct fanwire_worker *worker);
fanwire_status lf_buffer_new(struct fanwire_ep *ep, size_t size, struct lf_buffer **out);
fanwire_status lf_stage_take(struct fanwire_ep *ep, struct lf_request *request);
void lf_stage_return(struct lf_request *request);
fanwire_status lf_bind(struct fanwire_mr *mr, struct fanwire_ep *ep, struct fid_mr **fid);
void lf_deregister_all(struct fanwire_ep *ep);
void lf_free_buffers(struct fanwire_ep *ep);
fanwire_status lf_mr_reg(struct fanwire_worker *worker, const struct fanwire_memory *memory,
                         struct fanwire_mr **out);
void lf_mr_dereg(struct fanwire_mr *mr);
fanwire_status lf_rkey_export(struct fanwire_ep *ep, struct fanwire_mr *mr,
                              struct fanwire_blob *key);
fanwire_status lf_rkey_import(struct fanwire_ep *ep, const struct fanwire_blob *key,
                              struct fanwire_rkey **rkey, void **mapped);
void lf_rkey_release(struct fanwire_rkey *rkey);

/* watch.c */
void lf_watch(struct fanwire_ep *ep);
uint64_t lf_watch_deadline(const struct fanwire_ep *ep);

/* progress.c */
size_t lf_poll(struct fanwire_worker *worker, struct fanwire_event *events, size_t capacity);
bool lf_arm(struct fanwire_worker *worker, int *fd);

#endif
