/*
 * One incarnation of another member, as the data path sees it. Its link keeps an endpoint
 * connected; its channel makes messages on it reliable and ordered across reconnections; transfers
 * ride on both.
 */
#ifndef FW_PEER_H
#define FW_PEER_H

#include "context.h"
#include "inbox.h"

enum fw_frame_kind {
    FW_FRAME_SYNC, /* the first on an endpoint. Like FW_FRAME_ACK it is not counted or repeated */
    FW_FRAME_ACK,
    FW_FRAME_PUT, /* the payloads of these two go straight to a region */
    FW_FRAME_GOT,
    FW_FRAME_PUT_DONE,
    FW_FRAME_GET,
    FW_FRAME_KEY_REQUEST,
    FW_FRAME_KEY,
    FW_FRAME_KEY_DROP,
    FW_FRAME_USER,
    FW_FRAME_COMPONENT = 16,
};

enum {
    FW_MAX_HEAD = FANWIRE_MAX_HEADER - 10, /* what the channel leaves of a frame's header */
    FW_MAX_BODY = 32 << 20,
};

/* A frame or a native operation, from when it is queued until nobody needs it any more. */
struct fw_post {
    struct fanwire_op op;
    TAILQ_ENTRY(fw_post) link;
    struct fw_transfer *transfer; /* whose memory it borrows; or NULL */
    bool native, in_plugin, confirmed;
    uint32_t body_length;
    uint8_t body[];
};

struct fw_route {
    struct fw_worker *worker;
    uint32_t remote; /* the device's place in the peer's list */
    bool same_network, same_name;
    uint64_t bandwidth;
    char remote_name[FW_DEVICE_NAME];
};

struct fw_link {
    enum {
        FW_LINK_UNWANTED,
        FW_LINK_DOWN,
        FW_LINK_OFFERED,    /* active: waits for the peer's address */
        FW_LINK_CONNECTING, /* waits for the peer's FW_FRAME_SYNC */
        FW_LINK_READY,
    } state;
    bool introduced; /* we have sent our devices, or asked for the peer's */
    uint32_t attempt;
    struct fw_route route; /* of this attempt */
    struct fanwire_ep *ep;
    bool closing;
    uint64_t started_at, round_trip;

    struct fw_route *routes; /* active: best first */
    size_t route_count, next_route;
    unsigned strikes, ticks;
    uint64_t tick_at; /* non-zero while in the context's `connecting` */
    char *failures;   /* why routes were passed over */

    struct fanwire_blob *offer; /* passive: waits for the last endpoint to close */
    struct fw_route offered;
};

struct fw_channel {
    TAILQ_HEAD(, fw_post) queue; /* frames that the peer has not confirmed */
    struct fw_post *next;        /* the first of them to post */
    uint32_t queued, posted, confirmed, hurried;
    uint32_t received, reported; /* frames from the peer; how many it has been told of */
    size_t backlog;              /* bytes held by the queue */
    size_t unreported;           /* bytes of bodies behind received - reported */
    uint32_t position;
    struct fw_inbox inbox;
    struct fw_post *signal; /* for FW_FRAME_SYNC and FW_FRAME_ACK */
    bool blocked, sync_due, ack_due, hurry;
    uint64_t send_cost; /* nanoseconds to post a small frame */
    const struct fw_post *probing;
    uint64_t probed_at;
};

TAILQ_HEAD(fw_transfer_list, fw_transfer);
TAILQ_HEAD(fw_hold_list, fw_hold);

struct fw_access {
    struct fw_transfer_list waiting;    /* ours, not yet wholly posted */
    struct fw_transfer_list replies;    /* likewise, to the peer's gets */
    struct fw_transfer_list puts, gets; /* by copy: wait for the peer's answer */
    uint32_t ticket;
    unsigned get_count, reply_count;
    fanwire_status put_status; /* of the put that is arriving */
    struct fw_idmap keys;      /* to the peer's regions */
    TAILQ_HEAD(, fw_key) key_list;
    TAILQ_HEAD(, fw_grant) grants; /* of ours */
    struct fw_hold_list holds;     /* in the order of their frames */
    uint64_t arrivals;             /* frames, on the present endpoint */
};

struct fw_peer {
    uint32_t id;
    fanwire_context *context;
    TAILQ_ENTRY(fw_peer) all, connecting;
    uint64_t incarnation; /* 0 until the handshake */
    uint8_t secret[FW_HASH_SIZE];
    fanwire_status status; /* FANWIRE_OK, or why it is gone */
    char *reason;
    bool mourned;  /* the components have been told */
    bool replaced; /* a successor has its id */
    bool owed;     /* the caller has queued something for it */
    struct fw_task task;

    struct fw_link link;
    struct fw_channel channel;
    struct fw_access access;
    const struct fw_device *carrier; /* of the last endpoint that worked */
    uint64_t bytes_sent, bytes_received, bytes_direct, connections;
};

/* peer.c */

/*
 * Finds the peer, or starts to look for it and to watch it. It may be gone already: see its status.
 * The pointer lasts until the next task runs. Returns NULL, with the last error set, if memory is
 * short.
 */
struct fw_peer *fw_peer_get(fanwire_context *context, uint32_t id);
/* For ids that come from the caller: fails unless it is a member that is not known to be gone. */
fanwire_status fw_peer_require(fanwire_context *context, uint32_t id, struct fw_peer **peer);
/* Safe anywhere: what follows from it happens in a task. */
void fw_peer_fail(struct fw_peer *peer, fanwire_status status, const char *format, ...)
    FW_PRINTF(3);
void fw_peer_out_of_memory(struct fw_peer *peer);
const char *fw_peer_reason(const struct fw_peer *peer);
/* Has the peer's task run: it connects, posts what is queued, or cleans up. */
void fw_peer_touch(struct fw_peer *peer);
bool fw_peers_take_notes(fanwire_context *context);
void fw_peers_free(fanwire_context *context);

/* route.c */
/* Negative if `a` is to be tried before `b`, whatever the peer. */
int fw_device_compare(const struct fw_device *a, const struct fw_device *b);
void fw_routes_describe(const fanwire_context *context, struct fw_writer *out);
bool fw_routes_choose(struct fw_peer *peer, struct fw_reader *description);

/* link.c */
void fw_link_want(struct fw_peer *peer);
void fw_link_advance(struct fw_peer *peer);
bool fw_link_receive(struct fw_peer *peer, struct fw_reader *message);
void fw_link_connected(struct fw_peer *peer);
void fw_link_synced(struct fw_peer *peer);
void fw_link_closed(struct fw_peer *peer);
/* Closes the endpoint and makes another. With `blame`, it counts against the route. */
void fw_link_break(struct fw_peer *peer, bool blame, const char *reason);
/* Adds to what will be said if no route is left. */
void fw_link_remember(struct fw_peer *peer, const char *format, ...) FW_PRINTF(2);
/* Closes the endpoint. */
void fw_link_drop(struct fw_peer *peer);
/* Runs the timers that are due; tells when the next is. */
void fw_links_tick(fanwire_context *context);
uint64_t fw_links_deadline(const fanwire_context *context);

/* channel.c */

/*
 * Queues a message, which arrives once and in order unless the peer goes. `head` (FW_MAX_HEAD bytes
 * at most, or NULL) and `body` (FW_MAX_BODY) are copied. Lack of memory fails the peer.
 */
void fw_send(struct fw_peer *peer, unsigned kind, const struct fw_writer *head, const void *body,
             size_t length);
/* Likewise, for one frame that borrows its payload from a transfer. */
void fw_send_piece(struct fw_peer *peer, unsigned kind, const struct fw_writer *head,
                   struct fw_transfer *transfer, struct iovec payload, bool urgent);
/* Asks the peer to confirm all that is queued without delay. */
void fw_channel_hurry(struct fw_peer *peer);
void fw_channel_flush(struct fw_peer *peer);
void fw_channel_abandon(struct fw_peer *peer);
void *fw_channel_place(const struct fanwire_host *host, void *user,
                       const struct fanwire_frame *frame, size_t offset, size_t *length);
void *fw_channel_hold(const struct fanwire_host *host, void *user,
                      const struct fanwire_frame *frame, uint64_t index);
void fw_channel_receive(struct fw_peer *peer, const struct fanwire_frame *frame);
void fw_channel_done(struct fw_peer *peer, struct fanwire_op *op, fanwire_status status);

struct fw_post *fw_post_new(struct fw_peer *peer, size_t body_length);
void fw_post_free(struct fw_peer *peer, struct fw_post *post);

#endif
