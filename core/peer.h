/* One incarnation of another member, as the data path sees it. */
#ifndef FW_PEER_H
#define FW_PEER_H

#include "lane.h"

/* The first byte of a message on the control channel. */
enum fw_aside_kind {
    FW_ASIDE_LINK,
    FW_ASIDE_DETOUR,
    FW_ASIDE_COMPONENT = 16,
};

struct fw_peer {
    uint32_t id;
    fanwire_context *context;
    TAILQ_ENTRY(fw_peer) all;
    uint64_t incarnation; /* 0 until the handshake */
    uint64_t session;     /* of its control connection */
    uint8_t secret[FW_HASH_SIZE];
    fanwire_status status; /* FANWIRE_OK, or why it is gone */
    char *reason;
    bool has_given_up; /* on us, rather than we on it */
    bool mourned;      /* the components have been told */
    bool replaced;     /* a successor has its id */
    bool threaded;     /* it makes progress without being called */
    bool detoured;     /* its control connection passes through a third member */
    bool owed;         /* the caller has queued something for it */
    bool awaits_us;    /* it needs an answer, or at least our goodbye, so it must be met before we
                          close */
    struct fw_task task;
    struct fw_writer bundle;        /* messages of the caller that wait for more */
    STAILQ_HEAD(, fw_aside) asides; /* wait for the handshake */

    /* Guests. */
    struct fw_origin origin;
    uint32_t alias;            /* by which the caller's handlers know it: its id, or a member's */
    bool unused;               /* nobody has asked for a connection, so it takes no requests */
    bool on_hold;              /* its links wait until both ends have agreed to the connection */
    char device[FW_FULL_NAME]; /* the only ones of ours that it may use: see fw_device_is */

    bool introduced;         /* we have sent our devices, or asked for the peer's */
    struct fw_route *routes; /* at the lower id: best first */
    size_t route_count;
    char *failures; /* why routes were passed over */

    /* Messages take the first. The others are rails, added when there is enough to stripe. */
    struct fw_lane *lanes[FW_MAX_RAILS];
    unsigned lane_count, max_lanes;
    uint64_t volume; /* bytes of the transfers that we have started */
    enum { FW_RAILS_UNWANTED, FW_RAILS_WANTED, FW_RAILS_SETTLED } rails;
    struct fw_counters counters;
};

/* A message to a peer: see fw_channel_send. */
static inline void fw_send(struct fw_peer *peer, unsigned kind, const struct fw_writer *head,
                           const void *body, size_t length)
{
    fw_channel_send(peer->lanes[0], kind, head, body, length);
}

static inline struct fw_peer *fw_peer_find(fanwire_context *context, uint32_t id)
{
    if (!context->last_found || context->last_found->id != id)
        context->last_found = fw_idmap_find(&context->peers_by_id, id);
    return context->last_found;
}

/* Adds to a counter of the lane's peer, and of the device that it is using. */
#define FW_ADD(lane, counter, amount)            \
    ((lane)->peer->counters.counter += (amount), \
     (lane)->link.route.worker->counters.counter += (amount))

/* message.c. Queues the bundle, if there is one. */
void fw_bundle_send(struct fw_peer *peer);

/* peer.c */

/*
 * A rare message, which starts with its enum fw_aside_kind, over the control channel. It needs no
 * endpoint and waits behind no data. Lack of memory fails the peer.
 */
void fw_send_aside(struct fw_peer *peer, const struct fw_writer *message);

/*
 * Finds the peer, or starts to look for it and to watch it. It may be gone already: see its status.
 * The pointer lasts until the next task runs. Returns NULL, with the last error set, if memory is
 * short.
 */
struct fw_peer *fw_peer_get(fanwire_context *context, uint32_t id);
/* For ids that come from the caller: fails unless it is a member or an endpoint. */
fanwire_status fw_peer_check(fanwire_context *context, uint32_t id);
/* Likewise, and unless it is not known to be gone. */
fanwire_status fw_peer_require(fanwire_context *context, uint32_t id, struct fw_peer **peer);
/* Forgets a peer that is gone, unless it is that incarnation, so that the next use calls anew. */
void fw_peer_renew(fanwire_context *context, uint32_t id, uint64_t incarnation);
/* Safe anywhere: what follows from it happens in a task. */
void fw_peer_fail(struct fw_peer *peer, fanwire_status status, const char *format, ...)
    FW_PRINTF(3);
void fw_peer_out_of_memory(struct fw_peer *peer);
const char *fw_peer_reason(const struct fw_peer *peer);
/* Has the peer's task run: it connects, posts what is queued, or cleans up. */
void fw_peer_touch(struct fw_peer *peer);
/* Makes the lanes up to this one, if need be. NULL if memory is short. */
struct fw_lane *fw_peer_lane(struct fw_peer *peer, unsigned index);
bool fw_peer_has_endpoint(const struct fw_peer *peer);
bool fw_peers_take_notes(fanwire_context *context);
void fw_peers_free(fanwire_context *context);

/* Frees a peer that is gone, once its endpoints have closed. Its id is free at once. */
void fw_peer_dismiss(struct fw_peer *peer);
struct fw_peer *fw_peer_new(fanwire_context *context, uint32_t id);
/* The handshake is over. */
void fw_peer_meet(struct fw_peer *peer, uint64_t incarnation, uint64_t session, bool threaded,
                  const uint8_t secret[FW_HASH_SIZE]);
/* Waits until its first lane works. Fails if it is or becomes gone. */
fanwire_status fw_peer_await(fanwire_context *context, uint32_t id, int timeout_ms);

/* detour.c */
/* NULL if memory is short. */
struct fw_worker *fw_detour_worker(fanwire_context *context);
/* Returns false if the message is malformed. */
bool fw_detour_receive(struct fw_peer *peer, struct fw_reader *message);

/* guest.c */
fanwire_status fw_guest_new(fanwire_context *context, struct fw_peer **guest);
/* Both ends have agreed. */
void fw_guest_admit(struct fw_peer *guest);
/* One that has never been connected takes the place of `caller`, which is then to be dismissed. */
void fw_guest_merge(struct fw_peer *caller, struct fw_peer *guest);
void fw_guest_dismiss(struct fw_peer *guest);

/* route.c */
/* Negative if `a` is to be tried before `b`, whatever the peer. */
int fw_device_compare(const struct fw_device *a, const struct fw_device *b);
void fw_routes_describe(const struct fw_peer *peer, struct fw_writer *out);
bool fw_routes_choose(struct fw_peer *peer, struct fw_reader *description);
/* Adds to what will be said if no route is left. */
void fw_routes_remember(struct fw_peer *peer, const char *format, ...) FW_PRINTF(2);
/* A route that would add to what the peer's lanes can carry, or NULL. */
const struct fw_route *fw_routes_find_rail(const struct fw_peer *peer);
/* Whether any two of the context's devices could be rails to one peer. */
bool fw_routes_may_stripe(const fanwire_context *context);

#endif
