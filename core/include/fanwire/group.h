/* Multicast. Part of <fanwire/fanwire.h>. */
#ifndef FANWIRE_GROUP_H
#define FANWIRE_GROUP_H

#include <fanwire/region.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct fanwire_group fanwire_group;

enum {
    FANWIRE_MAX_DEPTH = 1024,      /* of a group's queue */
    FANWIRE_MAX_BACKLOG = 1 << 16, /* objects by which a laggard may fall behind, with `reread` */
};

enum fanwire_algorithm {
    FANWIRE_ALGORITHM_AUTO,
    FANWIRE_ALGORITHM_BINOMIAL,
    FANWIRE_ALGORITHM_CHAIN,
    FANWIRE_ALGORITHM_SEQUENTIAL,
    FANWIRE_ALGORITHM_TREE,
};

/* The name that FANWIRE_ALGORITHM uses. */
FANWIRE_EXPORT const char *fanwire_algorithm_name(enum fanwire_algorithm algorithm);

/* ---- Groups ---------------------------------------------------------------------------------- */

/* The calls that answer an object read only `group`, `sender` and `id`, so a copy will do. */
struct fanwire_object {
    size_t size;
    fanwire_group *group;
    uint64_t id;     /* 0, 1, 2, ... in the order of its sender's sending */
    uint32_t sender; /* its member id */
    uint64_t length;
    uint64_t tag; /* the sender's */
    void *user;   /* what this member gave to send or accept; NULL before that */
    /* At a successful completion after fanwire_group_accept_view: for fanwire_view_release. */
    const void *view;
    /* At the sender's completion: those that it was meant for and that may not hold it. */
    const uint32_t *lacking;
    size_t lacking_count;
    /* How it travels. The block size is 0 for an object that rides with its announcement. */
    enum fanwire_algorithm algorithm;
    uint64_t block_size;
    uint32_t hosts; /* among which the algorithm runs */
    bool ring;      /* inside this host it passes through shared memory instead */
};

enum fanwire_member_state {
    FANWIRE_MEMBER_HEALTHY,
    FANWIRE_MEMBER_LAGGING, /* slow, late, suspected or new: served apart from the others */
    FANWIRE_MEMBER_LEFT,
    FANWIRE_MEMBER_FAILED, /* died, never appeared, or cannot be reached by the sender */
};

struct fanwire_member {
    uint32_t id;
    enum fanwire_member_state state;
};

enum fanwire_group_flag {
    FANWIRE_GROUP_ANY_SENDER = 1 << 0, /* every member may send, not only the first */
    /* The group stops when a member fails, or leaves while it is needed. */
    FANWIRE_GROUP_STRICT = 1 << 1,
    /*
     * Once all healthy members hold an object, laggards skip those before it; with `reread`, only
     * after the one that they are getting. One that joins starts with the newest that is at hand.
     */
    FANWIRE_GROUP_LATEST_ONLY = 1 << 2,
    /*
     * This member joins a group that is running, or will be. Of `members`, only the first counts;
     * NULL stands for member 0. It gets each object that is announced after it has been admitted.
     */
    FANWIRE_GROUP_JOIN = 1 << 3,
};

struct fanwire_group_params {
    size_t size;
    uint32_t number; /* tells it from the other groups of its members */
    /* The same list everywhere, or NULL for the whole job. The first is the root, which sends. */
    const uint32_t *members;
    size_t count;

    /* But for FANWIRE_GROUP_JOIN, the root's values of these two count. */
    unsigned flags; /* enum fanwire_group_flag */
    uint32_t depth; /* how many objects of one sender may be under way; 16 */

    /* The sender's values count. Zero leaves them to the options, and so to Fanwire. */
    enum fanwire_algorithm algorithm;
    uint64_t block_size; /* 1 KiB to 1 GiB */

    /*
     * An object is announced. Answer with one of fanwire_group_accept and its kin, here or later
     * from any thread. NULL leaves objects to fanwire_broadcast.
     */
    void (*incoming)(void *user, const struct fanwire_object *object);
    /*
     * Called once, in its sender's order, for each object that was sent, or announced and not
     * declined; its memory is the caller's again. Success means at a receiver that it holds every
     * byte, and at the sender that every member but those in `lacking` does or has declined. After
     * an error the destination's contents are undefined.
     */
    void (*completion)(void *user, const struct fanwire_object *object,
                       const struct fanwire_result *result);
    /*
     * Called once for each member that fails, which is result->suspect, and when the group stops
     * for a reason other than a clean exit between objects. fanwire_group_status tells whether it
     * goes on.
     */
    void (*failure)(void *user, const struct fanwire_result *result);
    void *user;

    /* At the sender, before a successful completion: all healthy members hold the object. */
    void (*delivered)(void *user, const struct fanwire_object *object);
    /*
     * Copies part of an object that a laggard still needs, and returns 0; or fails, and then the
     * laggards do without it. With this callback an object's memory is the caller's again, and it
     * no longer counts against `depth`, from `delivered` on.
     */
    int (*reread)(void *user, const struct fanwire_object *object, uint64_t offset, void *to,
                  size_t length);
    /* A member has joined or changed its state. Receivers may learn it with the next object. */
    void (*membership)(void *user, const struct fanwire_member *member);
};

/*
 * Every member calls this, in any order; it does not wait for them, and sends queue until the group
 * has formed. It forms without those that die or have not started within FANWIRE_START_TIMEOUT. If
 * such a member starts later, or is restarted, the same call has it join; after
 * fanwire_group_destroy it is for the next group of that number. NULL `params` makes group 0 of the
 * whole job, for fanwire_broadcast. *group is set before any callback runs.
 */
FANWIRE_EXPORT fanwire_status fanwire_group_create(fanwire_context *context,
                                                   const struct fanwire_group_params *params,
                                                   fanwire_group **group);

/*
 * Leaves the group. Objects that are not complete here end with FANWIRE_ERR_CANCELLED, and if this
 * member sends them, elsewhere with FANWIRE_ERR_PEER_LEFT. On return all memory is the caller's
 * again and no callback of the group runs any more; from inside a callback, those that were still
 * due are dropped. NULL is ignored.
 */
FANWIRE_EXPORT void fanwire_group_destroy(fanwire_group *group);

/*
 * Returns FANWIRE_OK while the group can carry new objects, and otherwise why not: its one sender
 * has gone or has given this member up, or it is strict. A change makes fanwire_wait ask again.
 */
FANWIRE_EXPORT fanwire_status fanwire_group_status(fanwire_group *group);

/*
 * Stores up to `capacity` members, as the root last described them, and returns how many there are:
 * 0 until the group has formed. Those that have gone are dropped after 64 further changes.
 */
FANWIRE_EXPORT size_t fanwire_group_members(fanwire_group *group, struct fanwire_member *members,
                                            size_t capacity);

/*
 * Waits until the group has formed, or admitted this member, and the objects that it has so far
 * sent or accepted are complete. Returns the error of one that failed because the group stopped.
 */
FANWIRE_EXPORT fanwire_status fanwire_group_flush(fanwire_group *group);

/* ---- Sending --------------------------------------------------------------------------------- */

/*
 * Queues an object made of `ranges`, laid end to end. The list is copied; the bytes must not change
 * until completion. Fails with FANWIRE_ERR_NOT_SENDER, with FANWIRE_ERR_BUSY while `depth` objects
 * are under way, or with the error that stopped the group.
 *
 * Small objects that are sent behind four others leave together: when progress is next made, which
 * the library's thread does within about 2 ms.
 */
FANWIRE_EXPORT fanwire_status fanwire_group_send(fanwire_group *group, const struct iovec *ranges,
                                                 size_t count, uint64_t tag, void *user);
/* The same from part of a region, which spares devices a registration for each object. */
FANWIRE_EXPORT fanwire_status fanwire_group_send_region(fanwire_group *group,
                                                        fanwire_region *region, uint64_t offset,
                                                        uint64_t length, uint64_t tag, void *user);

/*
 * Gives up what is left of this member's objects up to and including `id`. Where one has been
 * announced and is not complete, it ends with FANWIRE_ERR_CANCELLED; so it does here, unless it has
 * been `delivered`. The group goes on.
 */
FANWIRE_EXPORT fanwire_status fanwire_group_cancel(fanwire_group *group, uint64_t id);

/* ---- Receiving ------------------------------------------------------------------------------- */

/*
 * Names the destination of an announced object, cut in any way. Bytes past the object's length are
 * not touched. If it is too short the call fails with FANWIRE_ERR_RANGE, and the object still
 * waits. If the object has been cancelled, or the group has stopped, these calls fail with that.
 */
FANWIRE_EXPORT fanwire_status fanwire_group_accept(const struct fanwire_object *object,
                                                   const struct iovec *ranges, size_t count,
                                                   void *user);
FANWIRE_EXPORT fanwire_status fanwire_group_accept_region(const struct fanwire_object *object,
                                                          fanwire_region *region, uint64_t offset,
                                                          void *user);
/*
 * Shared delivery: the completion brings a read-only `view`. Of an object over 4 MiB, the members
 * on one host share one copy.
 */
FANWIRE_EXPORT fanwire_status fanwire_group_accept_view(const struct fanwire_object *object,
                                                        void *user);
/* Does without it. A member that others depend on still relays it, through its own memory. */
FANWIRE_EXPORT fanwire_status fanwire_group_decline(const struct fanwire_object *object);

/*
 * Memory for an object that the members on this host can view with no copy at all. Fill it, send it
 * whole with fanwire_group_send, never change it again, and release it at any time after the send.
 */
FANWIRE_EXPORT fanwire_status fanwire_view_allocate(fanwire_context *context, size_t length,
                                                    void **address);

/* A view lasts until this call or fanwire_close, whatever becomes of its group or other members. */
FANWIRE_EXPORT fanwire_status fanwire_view_release(fanwire_context *context, const void *view);

/* ---- Waiting --------------------------------------------------------------------------------- */

/*
 * Sends `data` or, on the other members, receives the root's next object into it, and waits. The
 * group has no `incoming` callback. An object of another length is declined, with
 * FANWIRE_ERR_MISMATCH. The failure of a receiver is no error unless the group is strict. So that
 * calls stay paired, a member that came late or was restarted gets FANWIRE_ERR_CANCELLED for each
 * object that it has missed, unless it has asked to join or the group is latest-only.
 */
FANWIRE_EXPORT fanwire_status fanwire_broadcast(fanwire_group *group, void *data, size_t length);

/* The same from any member of a group with FANWIRE_GROUP_ANY_SENDER. */
FANWIRE_EXPORT fanwire_status fanwire_broadcast_from(fanwire_group *group, uint32_t sender,
                                                     void *data, size_t length);

#ifdef __cplusplus
}
#endif

#endif
