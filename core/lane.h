/*
 * One way to a peer. Its link keeps an endpoint connected; its channel makes frames on it reliable
 * and ordered across reconnections; transfers ride on both.
 */
#ifndef FW_LANE_H
#define FW_LANE_H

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
    FW_FRAME_BUNDLE,
    FW_FRAME_COMPONENT = 16,
};

enum {
    FW_MAX_HEAD = FANWIRE_MAX_HEADER - 10, /* what the channel leaves of a frame's header */
    FW_MAX_BODY = 32 << 20,
};

/* A frame or a native operation, from when it is queued until nobody needs it any more. */
struct fw_post {
    struct fanwire_op op;
    STAILQ_ENTRY(fw_post) link;
    struct fw_transfer *transfer; /* whose memory it borrows; or NULL */
    bool native, in_plugin, confirmed;
    bool withdrawn; /* its payload is to be given back as soon as the plugin lets go */
    uint32_t body_length;
    uint8_t body[];
};

struct fw_route {
    struct fw_worker *worker;
    uint32_t remote; /* the device's place in the peer's list */
    bool same_network, same_name;
    bool disjoint;           /* from the better routes that are, so that they could all be rails */
    unsigned distance, turn; /* of both ends together */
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
    uint32_t attempt;
    struct fw_route route; /* of this attempt */
    struct fanwire_ep *ep;
    bool closing;
    uint64_t started_at, round_trip, struck_at;

    const struct fw_route *rail; /* active: to be tried before the peer's other routes */
    size_t next_route;
    bool worked; /* this route has, at some time */
    unsigned strikes, ticks;
    struct fw_timer tick;

    struct fanwire_blob *offer; /* passive: waits for the last endpoint to close */
    struct fw_route offered;
};

struct fw_channel {
    STAILQ_HEAD(, fw_post) queue; /* frames that the peer has not confirmed */
    struct fw_post *next;         /* the first of them to post */
    uint32_t queued, posted, confirmed, hurried;
    uint32_t received, reported; /* frames from the peer; how many it has been told of */
    size_t backlog;              /* bytes held by the queue */
    size_t unreported;           /* bytes of bodies behind received - reported */
    uint32_t position;
    struct fw_inbox inbox;
    struct fw_post *signal; /* for FW_FRAME_SYNC and FW_FRAME_ACK */
    bool blocked, sync_due, ack_due, hurry;
    bool lone;   /* the last frame is a message that went at once, and nobody has asked about it */
    bool behind; /* the oldest has been confirmed, but is still in the queue */
    const struct fw_post *probing;
    uint64_t probed_at, probe_delay;
};

TAILQ_HEAD(fw_transfer_list, fw_transfer);
TAILQ_HEAD(fw_hold_list, fw_hold);

struct fw_access {
    struct fw_transfer_list waiting;    /* ours, not yet wholly posted */
    struct fw_transfer_list replies;    /* likewise, to the peer's gets */
    struct fw_transfer_list puts, gets; /* by copy: wait for the peer's answer */
    uint32_t ticket;
    unsigned get_count, reply_count;
    uint32_t put_ticket; /* of the put that is arriving */
    fanwire_status put_status;
    struct fw_idmap keys; /* to the peer's regions */
    TAILQ_HEAD(, fw_key) key_list;
    TAILQ_HEAD(, fw_grant) grants; /* of ours */
    struct fw_hold_list holds;     /* in the order of their frames */
    uint64_t arrivals;             /* frames, on the present endpoint */
};

struct fw_lane {
    struct fw_peer *peer;
    fanwire_context *context;
    unsigned index; /* among the peer's */
    struct fw_link link;
    struct fw_channel channel;
    struct fw_access access;
    const struct fw_device *carrier; /* of the last endpoint that worked */
    bool agreed; /* both ends know that it has worked, so neither will abandon it */
    bool sent_messages, sent_notices; /* the caller's, that no flush or drain has vouched for */
    uint64_t load;                    /* bytes of the transfers that have yet to end */
};

/* link.c */
void fw_link_want(struct fw_lane *lane);
void fw_link_advance(struct fw_lane *lane);
bool fw_link_receive(struct fw_peer *peer, struct fw_reader *message);
void fw_link_connected(struct fw_lane *lane);
void fw_link_synced(struct fw_lane *lane);
void fw_link_closed(struct fw_lane *lane);
/* Before it gets work: one that has been up for a while with none has not failed to deliver. */
void fw_link_forgive(struct fw_lane *lane);
/* Closes the endpoint and makes another. With `blame`, it counts against the route. */
void fw_link_break(struct fw_lane *lane, bool blame, const char *reason);
/* The peer has come to be reached through a third member, or directly again. */
void fw_link_reroute(struct fw_lane *lane);
/* Closes the endpoint. */
void fw_link_drop(struct fw_lane *lane);

/* channel.c */

/*
 * Queues a message, which arrives once and in order unless the peer goes. `head` (FW_MAX_HEAD bytes
 * at most, or NULL) and `body` (FW_MAX_BODY) are copied. Lack of memory fails the peer.
 */
void fw_channel_send(struct fw_lane *lane, unsigned kind, const struct fw_writer *head,
                     const void *body, size_t length);
/*
 * Likewise for a head alone, while the peer has no bundle; but it is offered to the plugin at once.
 * Returns false, and queues nothing, if it would have to wait its turn or memory is short.
 */
bool fw_channel_send_now(struct fw_lane *lane, unsigned kind, const void *head, size_t length);
/* Likewise, for one frame that borrows its payload from a transfer. */
void fw_send_piece(struct fw_lane *lane, unsigned kind, const struct fw_writer *head,
                   struct fw_transfer *transfer, struct iovec payload, bool urgent);
/*
 * Gives a transfer back what its frames have borrowed, without waiting for the peer. They are still
 * sent, or sent again, but empty.
 */
void fw_channel_withdraw(struct fw_lane *lane, const struct fw_transfer *transfer);
/* Asks the peer to confirm all that is queued without delay. Until then the queue may be stale. */
void fw_channel_hurry(struct fw_lane *lane);
void fw_channel_flush(struct fw_lane *lane);
/* The plugin has room again. */
void fw_channel_unblock(struct fw_lane *lane);
void fw_channel_abandon(struct fw_lane *lane);
void *fw_channel_place(const struct fanwire_host *host, void *user,
                       const struct fanwire_frame *frame, size_t offset, size_t *length);
void *fw_channel_hold(const struct fanwire_host *host, void *user,
                      const struct fanwire_frame *frame, uint64_t index);
void fw_channel_receive(struct fw_lane *lane, const struct fanwire_frame *frame);
void fw_channel_done(struct fw_lane *lane, struct fanwire_op *op, fanwire_status status);

struct fw_post *fw_post_new(struct fw_lane *lane, size_t body_length);
void fw_post_free(struct fw_lane *lane, struct fw_post *post);

#endif
