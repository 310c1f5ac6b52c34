/*
 * The UCX transport. A worker is a UCP context that is confined to one device, and each endpoint
 * has a UCP worker of its own, for two reasons:
 *
 * - Destroying a worker is the only fence that UCP has. After ucp_ep_close_nbx, a socket may still
 *   take the peer's puts, and a receive that waits for the peer cannot be cancelled.
 * - UCP joins the n-th endpoint from A to B with the n-th from B to A. After one attempt that only
 *   one side made, two shared workers would pair all later endpoints wrongly.
 */
#ifndef UCX_H
#define UCX_H

#include "library.h"
#include "tidy.h"
#include "wire.h"

#include <sys/queue.h>

enum {
    UCX_MAX_PAYLOAD = 4 << 20,
    UCX_WINDOW = 128, /* posts, from the oldest that is not done */
};

/* One of UCX's transports, and how it is used. */
struct ucx_transport {
    const char *name;   /* UCT's */
    const char *family; /* for UCX_TLS */
    uint32_t id;        /* on the wire */
    int32_t priority;
    bool shares_memory, is_rdma, is_socket;
    size_t max_payload;
    size_t rendezvous;           /* payloads of this size and more go straight to their place */
    const char *const *settings; /* names and values in turn, ended by NULL */
};

struct fanwire_worker {
    const struct fanwire_host *host;
    const struct ucx_transport *transport;
    ucp_context_h context;
    ucp_datatype_t payload_type; /* of one struct ucx_payload */
    int epoll;                   /* has the descriptors of every endpoint's UCP worker */
    TAILQ_HEAD(ucx_endpoints, fanwire_ep) all, awake;
    size_t sleepers; /* endpoints that are armed, and left alone until `epoll` names them */

    struct fanwire_event *next_event, *end_of_events; /* inside poll */
};

/* Of a rendezvous. */
struct ucx_payload {
    uint8_t *bytes;
    size_t length;
    const struct fanwire_host *host;
};

/* An operation that UCX has taken. */
struct ucx_post {
    struct fanwire_op *op;    /* NULL if the slot is free */
    void *request;            /* NULL once UCX has done its part */
    struct fanwire_rkey *key; /* of a write or read */
    fanwire_status status;
    bool owes_notice, awaits_echo;
    struct ucx_payload payload;
    uint32_t weight; /* its part of the endpoint's bytes_pending */
    uint8_t header[UCX_PREFIX_SIZE + FANWIRE_MAX_HEADER]; /* UCX does not copy it */
};

struct fanwire_ep {
    struct fanwire_worker *worker;
    void *user;
    TAILQ_ENTRY(fanwire_ep) link, sibling;
    enum {
        UCX_CREATED,
        UCX_CONNECTING, /* CONNECTED is due, once `dialling` is over */
        UCX_READY,
        UCX_FAILED, /* and the host has been told */
        UCX_CLOSING,
    } state;
    bool asleep;
    unsigned idle_polls; /* in a row */

    ucp_worker_h engine; /* NULL behind the fence */
    int engine_fd;
    struct ucx_listener listener;
    ucp_ep_h handle;
    uint64_t tag;
    fanwire_status failure;
    char reason[96];
    void *dialling, *close_request;
    uint64_t close_deadline;
    uint8_t goodbye[UCX_PREFIX_SIZE], echoes[UCX_WINDOW][UCX_PREFIX_SIZE]; /* headers */

    uint64_t sent; /* frames */
    unsigned oldest, newest;
    size_t bytes_pending;
    bool blocked, denied;
    struct ucx_post posts[UCX_WINDOW];

    uint64_t received; /* frames that have been reported */
    TAILQ_HEAD(ucx_arrivals, ucx_arrival) arrivals;
};

struct fanwire_rkey {
    ucp_rkey_h handle;
    struct ucx_extent extent;
    unsigned users; /* the host, and each post */
};

static inline bool ucx_has_room(const struct fanwire_worker *worker)
{
    return worker->next_event != worker->end_of_events;
}

/* Adds an event to the running poll, which has room for it. */
static inline struct fanwire_event *ucx_raise(struct fanwire_ep *ep, enum fanwire_event_kind kind,
                                              fanwire_status status)
{
    struct fanwire_event *event = ep->worker->next_event++;

    event->kind = kind;
    event->status = status;
    event->user = ep->user;
    return event;
}

/* device.c */
fanwire_status ucx_query(const struct fanwire_host *host, bool named, fanwire_found_fn *found,
                         void *list);
/* Sets the worker's transport and context. */
fanwire_status ucx_open_device(struct fanwire_worker *worker, const char *name);

/* transport.c */
const struct ucx_transport *ucx_transport_find(const char *name);
fanwire_status ucx_open_context(struct fanwire_worker *worker, const char *device);

/* worker.c */
/* Has the endpoint polled before the worker sleeps again. */
void ucx_wake(struct fanwire_ep *ep);

/* endpoint.c */
fanwire_status ucx_ep_create(struct fanwire_worker *worker, void *user, struct fanwire_ep **out,
                             struct fanwire_blob *address);
fanwire_status ucx_ep_connect(struct fanwire_ep *ep, const struct fanwire_blob *peer,
                              enum fanwire_role role, const uint8_t token[FANWIRE_TOKEN_SIZE]);
void ucx_ep_close(struct fanwire_ep *ep);
/* The running poll has room. Frees the endpoint if it raises CLOSED. */
void ucx_ep_poll(struct fanwire_ep *ep);
/* The first failure counts; poll reports it behind the frames that have arrived. */
void ucx_ep_fail(struct fanwire_ep *ep, fanwire_status status, const char *reason);
/* Likewise, for an error of UCX's. */
void ucx_ep_break(struct fanwire_ep *ep, ucs_status_t status);

/* payload.c */
fanwire_status ucx_payload_type_new(struct fanwire_worker *worker);

/* post.c */
fanwire_status ucx_send(struct fanwire_ep *ep, struct fanwire_op *op);
fanwire_status ucx_write(struct fanwire_ep *ep, struct fanwire_op *op);
fanwire_status ucx_read(struct fanwire_ep *ep, struct fanwire_op *op);
/* Sends a message whose end is not waited for. UCX may read `header` until the peer has it. */
void ucx_signal(struct fanwire_ep *ep, enum ucx_message id, uint8_t *header, uint64_t number);
/* Raises DONE and WRITABLE. */
void ucx_posts_report(struct fanwire_ep *ep);
/* Whether UCX is at work on any; and giving up on those, just before the fence. */
bool ucx_posts_busy(const struct fanwire_ep *ep);
void ucx_posts_abandon(struct fanwire_ep *ep);

/* receive.c */
ucs_status_t ucx_listen(struct fanwire_ep *ep);
/* Raises RECEIVED and NOTICE for what had to wait. */
void ucx_arrivals_report(struct fanwire_ep *ep);
/* As for posts. Frames are dropped behind the fence. */
bool ucx_arrivals_busy(const struct fanwire_ep *ep);
void ucx_arrivals_abandon(struct fanwire_ep *ep);
void ucx_arrivals_drop_frames(struct fanwire_ep *ep);

/* memory.c */
fanwire_status ucx_mr_reg(struct fanwire_worker *worker, const struct fanwire_memory *memory,
                          struct fanwire_mr **out);
void ucx_mr_dereg(struct fanwire_mr *mr);
ucp_mem_h ucx_mr_handle(const struct fanwire_mr *mr);
fanwire_status ucx_rkey_export(struct fanwire_ep *ep, struct fanwire_mr *mr,
                               struct fanwire_blob *key);
fanwire_status ucx_rkey_import(struct fanwire_ep *ep, const struct fanwire_blob *key,
                               struct fanwire_rkey **out, void **mapped);
void ucx_rkey_release(struct fanwire_rkey *rkey);

#endif
