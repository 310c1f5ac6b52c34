/*
 * Multicast. The sender announces each object down a tree. A member that has a destination for it
 * tells those that will feed it, and they put blocks straight there as their schedule allows. Once
 * a member and all below it in the tree are done, it says so to its parent.
 *
 * Every event only updates counters and defers the group's task, which does whatever has become
 * possible.
 */
#ifndef FW_GROUP_H
#define FW_GROUP_H

#include "components/exchange/allgather.h"
#include "core/transfer.h"
#include "layout.h"
#include "plan.h"

/* Where a member wants the blocks of one object. */
struct fw_target {
    uint32_t id;
    uint32_t region, generation; /* region 0: it does not want them */
    uint32_t first_notice;
};

enum { FW_LOOKAHEAD = 64 };

/* How far we are with our sends at one level. */
struct fw_cursor {
    struct fw_schedule schedule;
    uint64_t step, end;
    struct fw_move sends[FW_LOOKAHEAD]; /* from the steps before `step`, to member ids */
    unsigned count;
};

/* The notices of an object's blocks. */
struct fw_notices {
    uint32_t first, count;
};

struct fw_object {
    struct fw_notices notices; /* first, for the search by notice */
    fanwire_group *group;
    struct fanwire_object info;
    enum {
        FW_OBJECT_EXPECTED, /* a member has asked for its blocks, but we have yet to hear of it */
        FW_OBJECT_QUEUED,   /* at the sender, not yet announced */
        FW_OBJECT_OFFERED,  /* waits for a destination */
        FW_OBJECT_RUNNING,
        FW_OBJECT_ENDING, /* waits for its memory to be let go */
    } state;
    bool declined, failed, released;
    struct fw_plan plan;
    bool may_use_ring; /* in any host */
    fanwire_region *region;
    uint8_t *inline_copy;

    uint32_t blocks, prefix; /* all before `prefix` are held */
    uint8_t *held;           /* a bit for each block; NULL if all are held or none will come */
    uint64_t missing;        /* bytes */
    uint32_t feeders[FW_MAX_NEIGHBOURS];
    unsigned feeder_count;

    struct fw_cursor cursors[FW_LEVELS];
    uint64_t ring_offset;
    struct fw_target *targets;
    size_t target_count;
    unsigned puts; /* under way */

    struct fw_task incoming, completion;
};

/* A block on its way. */
struct fw_put {
    struct fw_transfer transfer;
    TAILQ_ENTRY(fw_put) link;
    struct fw_object *object;
    enum fw_level level;
    bool repeated;
};

struct fw_neighbour {
    uint32_t id;
    uint64_t done; /* a child: it and all below it are done with the objects before this */
    bool greeted, gone;
};

enum { FW_RING_SLOTS = 16 };

struct fw_slot {
    uint64_t object, offset;
    uint32_t length;
};

struct fw_ring {
    uint32_t filled;
    /* At the leader. */
    fanwire_region *region;
    uint32_t *taken; /* by each member of the host */
    /* At the others. */
    struct fw_handle handle;
    struct fw_slot slots[FW_RING_SLOTS];
    uint32_t emptied;
    struct fw_transfer get;
    bool getting;
};

struct fw_early;

struct fanwire_group {
    uint32_t number; /* first, for the map */
    fanwire_context *context;
    LIST_ENTRY(fanwire_group) link;
    fanwire_group *namesake; /* an earlier group with this number that is still winding down */
    struct fanwire_group_params params;
    struct fw_roster roster;
    struct fw_task task;

    struct fw_allgather *forming;
    TAILQ_HEAD(, fw_early) early;
    uint64_t nonce;    /* our random name for it, which tells it from its namesakes */
    uint64_t instance; /* the sender's; 0 until it has formed */
    struct fw_layout layout;
    struct fw_neighbour neighbours[FW_MAX_NEIGHBOURS]; /* the children, then any parent */
    unsigned neighbour_count;

    /* Ids: reported <= finished <= announced <= next. An object lives in objects[id % depth]. */
    uint32_t depth;
    struct fw_object **objects;
    uint64_t reported, finished, announced, next;
    uint64_t claimed;            /* by fanwire_broadcast */
    uint64_t answered;           /* one past the last that the caller has sent or accepted */
    uint64_t sending[FW_LEVELS]; /* the oldest object that has sends left */
    unsigned puts[FW_LEVELS];
    TAILQ_HEAD(, fw_put) busy_puts, spare_puts;
    struct fw_ring ring;
    uint64_t volume; /* bytes of the unfinished objects, at the sender */
    struct fw_meter meter;

    uint64_t stop_at;      /* objects from this one on fail, with `fault` */
    uint64_t first_failed; /* here */
    struct fw_fault fault;
    struct fw_task failure;
    bool stop_due, failure_called;

    unsigned callbacks; /* queued or running */
    bool leaving, muted, destroyed;
};

struct fw_multicast {
    struct fw_idmap by_number;
    LIST_HEAD(, fanwire_group) groups;
    void *by_notice; /* a tree of objects */
    uint32_t next_notice;
    bool shutting_down;
};

static inline struct fw_multicast *fw_multicast_of(fanwire_context *context)
{
    return context->components[FW_MULTICAST];
}

static inline bool fw_group_sends(const fanwire_group *group)
{
    return group->roster.rank == 0;
}

static inline void fw_group_touch(fanwire_group *group)
{
    fw_defer(group->context, &group->task);
}

/* NULL if it is over, or too far ahead, or not yet known. */
static inline struct fw_object *fw_group_object(const fanwire_group *group, uint64_t id)
{
    return id - group->finished < group->depth ? group->objects[id % group->depth] : NULL;
}

/* group.c */
fanwire_status fw_group_new(fanwire_context *context, const struct fanwire_group_params *params,
                            fanwire_group **out);
void fw_group_destroy(fanwire_group *group);
/* Fails the objects from `id` on, here and everywhere, unless they have failed already. Safe
 * anywhere. */
void fw_group_stop(fanwire_group *group, uint64_t id, const struct fw_fault *fault);
/* Stops the group with the last error, for something that went wrong here. */
void fw_group_give_up(fanwire_group *group, fanwire_status status);
/* A member that the group cannot do without. If it is gone, returns NULL and the group will stop.
 */
struct fw_peer *fw_group_peer(fanwire_group *group, uint32_t id);
struct fw_neighbour *fw_group_neighbour(fanwire_group *group, uint32_t id);
/* Everyone below us in the tree is done with the objects before this. */
uint64_t fw_group_done_below(const fanwire_group *group);
void fw_group_call_back(fanwire_group *group, struct fw_task *task);
/* Around a callback. The first returns false, with the lock still held, if it is not to be made. */
bool fw_group_begin_callback(fanwire_group *group);
void fw_group_end_callback(fanwire_group *group, bool made);
struct fanwire_result fw_group_result(const fanwire_group *group, char message[FW_MESSAGE_SIZE]);

/* protocol.c */
void fw_tell_hello(fanwire_group *group, uint32_t to, uint64_t its_nonce);
void fw_tell_announce(const struct fw_object *object, const void *inline_bytes);
void fw_tell_ready(const struct fw_object *object, uint32_t to);
void fw_tell_done(fanwire_group *group);
void fw_tell_stop(fanwire_group *group, bool last);
void fw_tell_slot(fanwire_group *group, uint32_t to, const struct fw_slot *slot);
void fw_tell_taken(fanwire_group *group);
bool fw_multicast_receive(struct fw_peer *peer, struct fw_reader *head, struct fw_reader *body);
/* Handles what has come while the group was forming. */
void fw_group_catch_up(fanwire_group *group);

/* object.c */
struct fw_object *fw_object_new(fanwire_group *group, uint64_t id);
void fw_object_free(struct fw_object *object);
void fw_object_announce(struct fw_object *object);
void fw_object_on_announce(struct fw_object *object, const void *inline_bytes);
bool fw_object_add_target(struct fw_object *object, const struct fw_target *target);
/* Takes the region, which is NULL to decline. */
void fw_object_answer(struct fw_object *object, fanwire_region *region);
void fw_object_abort(struct fw_object *object);
/* Finishes the objects at the head of the queue that are over. */
void fw_objects_finish(fanwire_group *group);

/* engine.c */
void fw_engine_prepare(struct fw_object *object);
fanwire_status fw_engine_expect(struct fw_object *object);
void fw_engine_forget(struct fw_object *object);
bool fw_engine_is_fed_by(const struct fw_object *object, uint32_t id);
bool fw_engine_forwards(struct fw_object *object);
bool fw_engine_is_done(struct fw_object *object);
void fw_engine_run(fanwire_group *group);
void fw_engine_notice(struct fw_peer *peer, uint32_t notice);
struct fw_plan fw_engine_plan(const fanwire_group *group, uint64_t length);

/* ring.c */
/* At the leader. Returns true once the whole object has been through the ring. */
bool fw_ring_fill(struct fw_object *object);
void fw_ring_empty(fanwire_group *group);
bool fw_ring_on_slot(fanwire_group *group, const struct fw_handle *handle,
                     const struct fw_slot *slot);
bool fw_ring_on_taken(fanwire_group *group, uint32_t from, uint32_t rank, uint32_t count);
void fw_ring_free(struct fw_ring *ring);

#endif
