/* Multicast. Part of <fanwire/fanwire.h>. */
#ifndef FANWIRE_GROUP_H
#define FANWIRE_GROUP_H

#include <fanwire/region.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct fanwire_group fanwire_group;

enum { FANWIRE_MAX_DEPTH = 1024 }; /* of a group's queue */

enum fanwire_algorithm {
    FANWIRE_ALGORITHM_AUTO,
    FANWIRE_ALGORITHM_BINOMIAL,
    FANWIRE_ALGORITHM_CHAIN,
    FANWIRE_ALGORITHM_SEQUENTIAL,
    FANWIRE_ALGORITHM_TREE,
};

/* The name that FANWIRE_ALGORITHM uses. */
FANWIRE_EXPORT const char *fanwire_algorithm_name(enum fanwire_algorithm algorithm);

struct fanwire_object {
    size_t size;
    fanwire_group *group;
    uint64_t id;     /* 0, 1, 2, ... in the order of sending */
    uint32_t sender; /* its member id */
    uint64_t length;
    uint64_t tag; /* the sender's */
    void *user;   /* what this member gave to send or accept; NULL before that */
    /* How it travels. The block size is 0 for an object that rides with its announcement. */
    enum fanwire_algorithm algorithm;
    uint64_t block_size;
    uint32_t hosts; /* among which the algorithm runs */
    bool ring;      /* inside this host it passes through shared memory instead */
};

struct fanwire_group_params {
    size_t size;
    uint32_t number;         /* tells it from the other groups of its members */
    const uint32_t *members; /* the same list everywhere; the first sends. NULL: the whole job */
    size_t count;

    /* The sender's values count. Zero leaves the first two to the options, and so to Fanwire. */
    enum fanwire_algorithm algorithm;
    uint64_t block_size; /* 1 KiB to 1 GiB */
    uint32_t depth;      /* how many objects may be under way; 16 */

    /*
     * An object is announced. Answer with fanwire_group_accept, _accept_region or _decline, here or
     * later from any thread; until then the sender waits. NULL leaves objects to fanwire_broadcast.
     */
    void (*incoming)(void *user, const struct fanwire_object *object);
    /*
     * Called once, in order, for each object that was sent, or announced and not declined; its
     * memory is the caller's again. Success means at a receiver that it holds every byte, and at
     * the sender that every member does or has declined. After an error the destination's contents
     * are undefined.
     */
    void (*completion)(void *user, const struct fanwire_object *object,
                       const struct fanwire_result *result);
    /*
     * Called at most once: the group can carry no more, because result->suspect died, never
     * appeared or left while it was needed. A member that leaves between objects is not a failure.
     */
    void (*failure)(void *user, const struct fanwire_result *result);
    void *user;
};

/*
 * Every member calls this, in any order; it does not wait for them, and sends queue until the group
 * has formed. NULL `params` makes group 0 of the whole job, for fanwire_broadcast. *group is set
 * before any callback runs.
 */
FANWIRE_EXPORT fanwire_status fanwire_group_create(fanwire_context *context,
                                                   const struct fanwire_group_params *params,
                                                   fanwire_group **group);

/*
 * Leaves the group. Objects that are not complete here end with FANWIRE_ERR_CANCELLED, and
 * elsewhere with FANWIRE_ERR_PEER_LEFT. On return all memory is the caller's again and no callback
 * of the group runs any more; from inside a callback, those that were still due are dropped. NULL
 * is ignored.
 */
FANWIRE_EXPORT void fanwire_group_destroy(fanwire_group *group);

/*
 * Queues an object made of `ranges`, laid end to end. The list is copied; the bytes must not change
 * until completion. Fails with FANWIRE_ERR_NOT_SENDER, with FANWIRE_ERR_BUSY while `depth` objects
 * are under way, or with the error that stopped the group.
 */
FANWIRE_EXPORT fanwire_status fanwire_group_send(fanwire_group *group, const struct iovec *ranges,
                                                 size_t count, uint64_t tag, void *user);
/* The same from part of a region, which spares devices a registration for each object. */
FANWIRE_EXPORT fanwire_status fanwire_group_send_region(fanwire_group *group,
                                                        fanwire_region *region, uint64_t offset,
                                                        uint64_t length, uint64_t tag, void *user);

/*
 * Names the destination of an announced object, cut in any way. Bytes past the object's length are
 * not touched. If it is too short the call fails with FANWIRE_ERR_RANGE, and the object still
 * waits.
 */
FANWIRE_EXPORT fanwire_status fanwire_group_accept(fanwire_group *group, uint64_t id,
                                                   const struct iovec *ranges, size_t count,
                                                   void *user);
FANWIRE_EXPORT fanwire_status fanwire_group_accept_region(fanwire_group *group, uint64_t id,
                                                          fanwire_region *region, uint64_t offset,
                                                          void *user);
/* Does without an object. A member that others depend on still relays it, through its own memory.
 */
FANWIRE_EXPORT fanwire_status fanwire_group_decline(fanwire_group *group, uint64_t id);

/*
 * Waits until the group has formed and the objects that this member has so far sent or accepted are
 * complete. Returns the error of the first that failed.
 */
FANWIRE_EXPORT fanwire_status fanwire_group_flush(fanwire_group *group);

/*
 * Returns FANWIRE_OK while the group can carry new objects, and otherwise why not, which includes
 * that a member has left. A change makes fanwire_wait ask `ready` again.
 */
FANWIRE_EXPORT fanwire_status fanwire_group_status(fanwire_group *group);

/*
 * Sends `data` or, on the other members, receives the next object into it, and waits. The group has
 * no `incoming` callback. An object of another length is declined, with FANWIRE_ERR_MISMATCH.
 */
FANWIRE_EXPORT fanwire_status fanwire_broadcast(fanwire_group *group, void *data, size_t length);

#ifdef __cplusplus
}
#endif

#endif
