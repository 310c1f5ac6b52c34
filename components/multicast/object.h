/* One object at one member. */
#ifndef FW_OBJECT_H
#define FW_OBJECT_H

#include "core/race.h"
#include "core/request.h"
#include "core/transfer.h"
#include "group.h"
#include "layout.h"
#include "plan.h"

/* A set of blocks: all before `prefix`, and those whose bit is set. */
struct fw_blocks {
    uint32_t prefix;
    uint32_t bytes; /* of `bits`, which starts at block 0 and may be NULL */
    uint8_t *bits;
};

static inline bool fw_blocks_have(const struct fw_blocks *set, uint32_t block)
{
    return block < set->prefix || (block / 8 < set->bytes && set->bits[block / 8] & 1 << block % 8);
}

/* Where a member wants the blocks of one object, and which it had when it said so. */
struct fw_target {
    uint32_t id;
    uint32_t region, generation; /* region 0: it wants none */
    uint32_t first_notice;
    struct fw_blocks held;
};

enum { FW_LOOKAHEAD = 64 };

/* How far we are with our sends at one level. */
struct fw_cursor {
    uint64_t step, end;
    struct fw_move *sends; /* up to FW_LOOKAHEAD, from the steps before `step`, to member ids */
    unsigned count;
};

/* What a reader tells its host's leader that it wants: the block to start from, or one of these. */
enum { FW_CLAIM_VIEW = UINT32_MAX - 2, FW_CLAIM_NOTHING, FW_CLAIM_DUE };

/* An object's part in one epoch. The next starts from nothing but the blocks that are held. */
struct fw_part {
    struct fw_cursor cursors[FW_LEVELS];
    struct fw_target *targets;
    size_t target_count;
    uint32_t feeders[FW_MAX_NEIGHBOURS];
    unsigned feeder_count;

    bool pulling;    /* it has asked to be fed apart from the schedule */
    uint32_t source; /* whom */
    /* At the sender: one more than the id of the last laggard to ask; of the last slow one. */
    uint64_t last_taker[2];

    bool in_ring;  /* it has yet to pass through the ring, or the store, at this member */
    bool by_claim; /* the leader waits to hear what each reader wants */
    uint64_t ring_offset;
    uint32_t *claims; /* at the leader, by rank in the host */
    uint32_t claim_count, viewers;
};

/* The notices of an object's blocks. */
struct fw_notices {
    uint32_t first, count;
};

/* What is said of an object as it goes down the tree. */
struct fw_announcement {
    uint64_t id, length, tag;
    struct fw_plan plan;
    bool may_use_ring, resumed;
    const void *bytes; /* if it rides inline */
};

/* For a caller that waits for one object. */
struct fw_outcome {
    bool over;
    struct fw_fault *fault; /* filled in only on failure */
};

struct fw_object {
    struct fw_notices notices; /* first, for the search by notice */
    struct fw_stream *stream;
    struct fanwire_object info;
    enum {
        FW_OBJECT_EXPECTED, /* a member has asked for its blocks, but we have yet to hear of it */
        FW_OBJECT_QUEUED,   /* at the sender, not yet announced */
        FW_OBJECT_OFFERED,  /* waits for a destination */
        FW_OBJECT_RUNNING,
        FW_OBJECT_SETTLED, /* at the sender: only laggards lack it */
        FW_OBJECT_ENDING,  /* waits for its memory to be let go */
    } state;
    enum { FW_ACCEPTED, FW_VIEWED, FW_DECLINED } answer;
    enum { FW_SUCCEEDED, FW_CANCELLED, FW_STOPPED } ending;
    uint64_t since; /* the stream's tick at which it was offered, or began to run */

    struct fw_plan plan;
    bool may_use_ring; /* in any host */
    bool resumed;      /* it has been announced in an earlier epoch */
    uint32_t blocks;
    struct fw_blocks held;
    struct fw_part part;

    fanwire_region *region;
    bool releasing, released; /* its region has been revoked; and is gone */
    bool exposed;             /* a feeder knows its name */
    bool disturbed; /* a block may come twice, so that one may be landing when it is complete */
    uint8_t *inline_copy, few_bytes[64];
    struct fw_view *view;  /* its memory, if that is not the caller's */
    struct fw_view *store; /* what the leader shows to its readers */
    uint64_t stored;       /* bytes of that */
    unsigned puts, scheduled_puts, feeds;

    /* At the sender. */
    struct fw_request request;
    bool unreadable; /* `reread` has failed */
    uint64_t announced_at, settled_at;
    struct fw_race *race; /* that it counts for; or NULL */
    uint32_t *lacking;

    uint64_t ticket; /* 0 unless it is in the group's `open` */
    TAILQ_ENTRY(fw_object) open, ending_link;
    struct fw_outcome *outcome;
    struct fw_task first_call, last_call; /* `incoming` or `delivered`; `completion` */
};

static inline bool fw_object_is_whole(const struct fw_object *object)
{
    return object->held.prefix == object->blocks;
}

static inline bool fw_object_is_released(const struct fw_object *object)
{
    return object->released || !object->releasing;
}

/* How many bytes from its start are here. */
static inline uint64_t fw_object_extent(const struct fw_object *object)
{
    return fw_min(object->held.prefix * object->plan.block_size, object->info.length);
}

static inline uint64_t fw_block_length(const struct fw_object *object, uint32_t block)
{
    return fw_min(object->plan.block_size, object->info.length - block * object->plan.block_size);
}

/* object.c */
/* NULL, with the last error set, if memory is short. */
struct fw_object *fw_object_new(struct fw_stream *stream, uint64_t id);
/* Makes it count for fanwire_group_flush. */
void fw_object_open(struct fw_object *object);
/* Copies all its bytes, for it to ride inline. Returns false, and stops the stream, if it cannot.
 */
bool fw_object_take_bytes(struct fw_object *object, const void *bytes);
void fw_object_announce(struct fw_object *object);
struct fw_announcement fw_object_describe(const struct fw_object *object);
void fw_object_on_announce(struct fw_stream *stream, const struct fw_announcement *heard);
/* Takes the region, which is NULL unless the answer is FW_ACCEPTED and bytes are still to go there.
 */
void fw_object_answer(struct fw_object *object, int answer, fanwire_region *region);
void fw_object_leave_epoch(struct fw_object *object);
void fw_object_settle(struct fw_object *object);
void fw_object_add_lacking(struct fw_object *object, const struct fw_seat *seat);
/* Ends the objects before `id`, whether or not they have been heard of. */
void fw_objects_abort(struct fw_stream *stream, uint64_t id, int ending);
/* Finishes the objects at the head of the queue that are over. */
void fw_objects_finish(struct fw_stream *stream);
/* Tells the caller of those whose memory has been let go. */
void fw_objects_complete(struct fw_stream *stream);

/* intake.c */
/* Tells this epoch's feeders what the object still needs. */
void fw_intake_start(struct fw_object *object);
/* For an object that is over here. */
void fw_intake_refuse(struct fw_stream *stream, const struct fw_announcement *heard);
/* Gives it a destination and notices. Returns false, and stops the stream, if it cannot. */
bool fw_intake_open(struct fw_object *object);
bool fw_intake_wants(const struct fw_object *object);
bool fw_intake_is_fed_by(const struct fw_object *object, uint32_t id);
/* The bytes before `end` have come by another way than in blocks. */
void fw_intake_extend(struct fw_object *object, uint64_t end);
void fw_intake_notice(struct fw_peer *peer, uint32_t notice);
void fw_intake_forget(struct fw_object *object);

/* engine.c */
/* Of the sender's first hop, in bytes per second: as the device says; as measured. */
double fw_engine_nominal_rate(const struct fw_stream *stream);
double fw_engine_rate(const struct fw_stream *stream);
struct fw_plan fw_engine_plan(struct fw_object *object);
struct fw_schedule fw_engine_schedule(const struct fw_object *object, enum fw_level level);
void fw_engine_prepare(struct fw_object *object);
/* Takes the target's bits, unless it fails. */
bool fw_engine_add_target(struct fw_object *object, struct fw_target *target);
const struct fw_target *fw_engine_target(const struct fw_object *object, uint32_t id);
bool fw_engine_forwards(struct fw_object *object);
void fw_engine_run(struct fw_stream *stream);

/* view.c */

/* Memory of the library's that is shown to the caller, or to other members on this host. */
struct fw_view;

/* Gives the object a view as its destination. */
fanwire_status fw_view_open(struct fw_object *object);
/* At the sender: notes if these ranges are a view that needs no copy to be shown. */
void fw_view_adopt(struct fw_object *object, const struct iovec *ranges, size_t count);
/* At a leader: copies some more into the store. Returns true once its viewers have been told. */
bool fw_view_show(struct fw_object *object);
/* At a reader. `object` is NULL if it no longer matters. */
void fw_view_on_shown(struct fw_peer *leader, struct fw_object *object,
                      const struct fw_handle *store);
void fw_view_on_returned(struct fw_peer *reader, const struct fw_handle *store);
void fw_view_on_retired(struct fw_peer *leader, const struct fw_handle *store);
/* Passes the object's share of its view to the caller. */
const void *fw_view_hand_over(struct fw_object *object);
void fw_view_drop(struct fw_view *view);
void fw_views_peer_gone(struct fw_peer *peer);
void fw_views_free(fanwire_context *context);

#endif
