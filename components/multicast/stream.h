/*
 * The objects of one sender, at one member.
 *
 * The sender announces each down a tree of the healthy members. One that has a destination for it
 * tells those that will feed it, and they put blocks straight there as the schedule allows. Once a
 * member and all below it are done, it says so to its parent.
 *
 * Whatever upsets that is reported to the sender, which publishes a new lineup and so starts a new
 * epoch. Every message names its epoch, and all but the blocks that a member holds is forgotten.
 */
#ifndef FW_STREAM_H
#define FW_STREAM_H

#include "object.h"

struct fw_child {
    uint32_t id;
    uint64_t done; /* it and all below it are done with the objects before this */
    bool greeted;
};

enum {
    FW_RING_SLOTS = 16,
    FW_SLOT_SIZE = 256 << 10,
    FW_RING_SIZE = FW_RING_SLOTS * FW_SLOT_SIZE,
    FW_STREAM_FROM = 8 << 20, /* a copy of this size would only push the ring out of the cache */
};

struct fw_slot {
    uint64_t object, offset;
    uint32_t length;
    uint8_t index;
};

struct fw_ring {
    uint32_t filled;
    /* At the leader. */
    fanwire_region *region;
    uint16_t
        *pending; /* for each member of the host, a bit for each slot that it has yet to take */
    /* At the others. */
    struct fw_handle handle;
    struct fw_slot slots[FW_RING_SLOTS];
    uint32_t emptied;
    bool broken; /* the leader has gone on to another epoch */
};

/* Bytes, and the nanoseconds for which they kept a link busy. */
struct fw_flow {
    uint64_t bytes, time, last;
};

enum { FW_TRIAL_CLASSES = 4, FW_LEAST_TRIED = FW_MAX_INLINE >> FW_TRIAL_CLASSES };

struct fw_trials {
    struct fw_race races[FW_TRIAL_CLASSES]; /* for each power of two of the length */
    uint64_t last_done;
};

struct fw_wait {
    uint64_t time; /* which leaks away while there is no waiting */
    uint64_t tick; /* of its last increase */
};

/* What is known of a neighbour in this epoch. */
struct fw_edge {
    uint32_t id;
    SLIST_ENTRY(fw_edge) link;
    uint64_t asked_at; /* the last tick at which it had frames to confirm */
    uint32_t signs;    /* of life, by then */
    struct fw_wait silence, lateness;
    uint64_t latency; /* of `puts` blocks together */
    unsigned puts;
    bool reported_lost;
};

struct fw_watch {
    struct fw_timer timer;
    uint64_t ticks, due_at;
    struct fw_idmap edges;
    SLIST_HEAD(, fw_edge) edge_list;
    bool starving;                            /* nothing has arrived since the last tick */
    uint32_t filled;                          /* slots of the ring, by then */
    uint64_t orphaned_at, leaving_at, fed_at; /* ticks; 0 for not */
    uint64_t doubt_ends_at;                   /* a time */
    bool calling;                             /* as an orphan, we watch the sender */

    struct fw_flow in, out, probe;
    uint32_t last_target;
    enum fanwire_algorithm algorithm; /* of the last block that left */
    unsigned probes;                  /* puts of the probe that are under way */
    double uplink_rate;               /* that the sender's own link is known to allow; or 0 */
};

/* A member's word to the sender. */
struct fw_report {
    enum fw_report_kind {
        FW_REPORT_LOST,   /* our link to the suspect has failed */
        FW_REPORT_SILENT, /* it takes no frames */
        FW_REPORT_LATE,   /* it names no destination */
        FW_REPORT_SLOW,   /* it takes blocks much more slowly than they come */
        FW_REPORT_QUIT,   /* the suspect's own word, perhaps passed on: it is out */
        FW_REPORT_ORPHAN, /* we have no parent, and watch the sender ourselves */
        FW_REPORT_KINDS,
    } kind;
    uint32_t epoch, suspect;
    uint32_t nonce; /* the suspect's for FW_REPORT_QUIT, else the reporter's */
    fanwire_status status;
    uint64_t finished, reported; /* FW_REPORT_QUIT */
};

enum { FW_MAX_OBITUARIES = 16 };

struct fw_stream {
    uint32_t sender; /* first, for the map */
    uint32_t nonce;  /* the sender's; 0 until its first lineup */
    fanwire_group *group;
    fanwire_context *context;
    TAILQ_ENTRY(fw_stream) link;
    struct fw_task task;
    struct fw_command *command; /* at the sender, once the group has formed */
    /* Every lineup has the last few, since a member may miss one lineup and get the next. */
    struct fw_obituary {
        uint32_t nonce;
        struct fw_fault fault;
    } *obituaries;
    uint32_t obituaries_written, obituaries_read;

    uint32_t epoch;
    struct fw_lineup lineup;
    struct fw_layout layout;
    struct fw_child children[FW_MAX_CHILDREN];
    bool lagging;
    bool impatient; /* the sender has a use for the healthy members' finishing early */

    /*
     * The objects from `finished` to `next` are known, and those before `announced` have their part
     * in this epoch. At the sender, all healthy members are done with those before `settled`.
     */
    uint64_t finished, delivered, settled, announced, next;
    uint64_t reported; /* to the parent */
    bool report_due;
    uint64_t claimed; /* by fanwire_broadcast */
    uint64_t skipped; /* one past the last that was cancelled */
    uint64_t newest;  /* one past the last that all healthy members have got */
    struct fw_object **objects;
    size_t capacity; /* a power of two */
    TAILQ_HEAD(, fw_object) ending;
    uint64_t volume; /* at the sender: bytes of the objects that have not settled */

    uint64_t scheduled;          /* one past the last object that has blocks */
    uint64_t sending[FW_LEVELS]; /* the oldest object that has sends left */
    unsigned puts[FW_LEVELS];
    TAILQ_HEAD(, fw_put) busy_puts, spare_puts;
    TAILQ_HEAD(, fw_feed) feeds;
    struct fw_meter meter;
    struct fw_trials trials;
    struct fw_ring ring;
    struct fw_transfer get; /* from the ring */
    uint32_t get_epoch;     /* 0 unless that is under way */
    struct fw_watch watch;

    struct fw_fault fault;
    enum fw_stop {
        FW_STOP_HERE,
        FW_STOP_ORDERED,   /* by the sender, for everyone */
        FW_STOP_DISMISSED, /* by the sender, for us */
        FW_STOP_SENDER_LOST,
    } stop;
    bool stop_due, replaced, renewing;
    struct fw_fault *doubt; /* what others have said of the sender */
    unsigned waiters;
};

static inline bool fw_stream_is_ours(const struct fw_stream *stream)
{
    return stream->sender == stream->context->self->id;
}

static inline void fw_stream_touch(struct fw_stream *stream)
{
    fw_defer(stream->context, &stream->task);
}

/* NULL if it is over, or not yet known. */
static inline struct fw_object *fw_stream_object(const struct fw_stream *stream, uint64_t id)
{
    return id - stream->finished < stream->capacity ? stream->objects[id & (stream->capacity - 1)]
                                                    : NULL;
}

static inline bool fw_stream_leads_host(const struct fw_stream *stream)
{
    return stream->layout.circles[FW_WITHIN_HOST].rank == 0;
}

/* The level at which the sender's blocks leave it first. */
static inline enum fw_level fw_stream_top_level(const struct fw_stream *stream)
{
    return stream->layout.circles[FW_BETWEEN_HOSTS].count > 1 ? FW_BETWEEN_HOSTS : FW_WITHIN_HOST;
}

/* stream.c */
struct fw_stream *fw_stream_new(fanwire_group *group, uint32_t sender);
bool fw_stream_is_over(const struct fw_stream *stream);
void fw_stream_free(struct fw_stream *stream);
/* Fails all that is unfinished, and takes no further part. Safe anywhere. */
void fw_stream_stop(struct fw_stream *stream, enum fw_stop stop, const struct fw_fault *fault);
/* Stops it on another's word. */
void fw_stream_obey(struct fw_stream *stream, const struct fw_fault *fault);
/* Stops it with the last error, for something that went wrong here. */
void fw_stream_give_up(struct fw_stream *stream, fanwire_status status);
/* The caller destroys the group. */
void fw_stream_leave(struct fw_stream *stream);
/* Stops it because of that, now that the others can do without this member, or must. */
void fw_stream_depart(struct fw_stream *stream);
/* How it is to look to the others that it has stopped here. */
fanwire_status fw_stream_excuse(const struct fw_stream *stream);
/* Its sender has come back, and is to have a new one. */
void fw_stream_retire(struct fw_stream *stream);
/* A member that the stream needs. If it is gone, returns NULL and tells the sender. */
struct fw_peer *fw_stream_peer(struct fw_stream *stream, uint32_t id);
void fw_stream_report(struct fw_stream *stream, enum fw_report_kind kind, uint32_t suspect,
                      fanwire_status status);
struct fw_child *fw_stream_child(struct fw_stream *stream, uint32_t id);
/* Everyone below us in the tree is done with the objects before this. */
uint64_t fw_stream_done_below(const struct fw_stream *stream);
void fw_stream_consider_loss(struct fw_stream *stream, const struct fw_peer *peer);

/* epoch.c */

/* A lineup as it travels. The body is the seats, and then why some of them have just failed. */
struct fw_bulletin {
    uint32_t epoch, generation, depth;
    unsigned flags;
    bool impatient;
    uint64_t floor; /* the objects before it are finished with, or are to be skipped */
    struct fw_reader body;
};

/* Takes the lineup, which has been read from the bulletin and has a live seat for us. */
void fw_epoch_begin(struct fw_stream *stream, const struct fw_bulletin *bulletin,
                    struct fw_lineup *lineup, struct fw_reader obituaries);
/* Once the root has gone: of those that only this sender has given up on. */
void fw_epoch_tell_of_failures(struct fw_stream *stream);
/* Lets go of all that belongs to the present epoch. */
void fw_epoch_end(struct fw_stream *stream);
/* Our parent is no longer that; or, with a fault, has lost the sender. */
void fw_epoch_orphan(struct fw_stream *stream, const struct fw_fault *doubt);
/* The sender is about to be given up here, so those below us must call it now. */
void fw_epoch_doubt(struct fw_stream *stream, const struct fw_peer *sender);
void fw_epoch_tick(struct fw_stream *stream);

/* put.c */

enum fw_purpose { FW_FOR_FEED = FW_LEVELS, FW_FOR_PROBE, FW_FOR_NOTHING };

/* A block on its way. */
struct fw_put {
    struct fw_transfer transfer;
    TAILQ_ENTRY(fw_put) link;
    struct fw_object *object;
    int purpose; /* an enum fw_level of the schedule, or an enum fw_purpose */
    struct fw_feed *feed;
    uint32_t to, block;
    uint64_t started_at; /* 0 before that */
    bool repeated, overdue;
    uint8_t *copy; /* of the block, if the object's own memory may go back to the caller first */
    struct fw_task reread;
};

/* NULL, with the stream stopped, if memory is short. The caller may adjust it before it starts. */
struct fw_put *fw_put_new(struct fw_object *object, int purpose, const struct fw_target *target,
                          uint32_t block);
/* NULL is ignored. */
void fw_put_start(struct fw_put *put);
/* From a copy of the block, which `reread` makes if the object has gone back to the caller. */
void fw_put_start_from_copy(struct fw_put *put);
/* It no longer counts for its purpose, and ends within two ticks at the latest. */
void fw_put_cancel(struct fw_put *put);
/* Closes the endpoints that still hold on to cancelled puts. */
void fw_puts_force(struct fw_stream *stream);

/* feed.c */

/* The blocks of one object that a member lacks, sent in order and apart from the schedule. */
struct fw_feed {
    TAILQ_ENTRY(fw_feed) link;
    struct fw_object *object;
    struct fw_target target;
    uint32_t next;
    unsigned puts;
    uint64_t last_since; /* the tick since which the object waits for nothing else; or 0 */
};

/* Takes the target's bits, unless it fails. */
bool fw_feed_add(struct fw_object *object, struct fw_target *target);
/* With `tell`, the member learns that it must look elsewhere. */
void fw_feed_cut(struct fw_feed *feed, bool tell);
/* For an object that is otherwise complete here. */
bool fw_feeds_let_go(struct fw_object *object);
void fw_feeds_run(struct fw_stream *stream);
/* At a laggard: asks for its next objects. */
void fw_feeds_pull(struct fw_stream *stream);
/* Asks to be fed. With `insist`, `source` is the sender and is not to refer us to another. */
void fw_feed_ask(struct fw_object *object, uint32_t source, bool insist);
/* Turns to the sender for what was being pulled from `source`, or from any other member. */
void fw_feeds_forsake(struct fw_stream *stream, uint32_t source);

/* ring.c */
/* At the sender, for all hosts. */
bool fw_ring_suits(const struct fw_object *object);
void fw_ring_prepare(struct fw_object *object);
/* At the leader. Returns true once the whole object has been through the ring. */
bool fw_ring_fill(struct fw_object *object);
void fw_ring_empty(struct fw_stream *stream);
bool fw_ring_on_claim(struct fw_object *object, uint32_t from, uint32_t rank, uint32_t claim);
bool fw_ring_on_slot(struct fw_stream *stream, const struct fw_handle *handle,
                     const struct fw_slot *slot);
bool fw_ring_on_taken(struct fw_stream *stream, uint32_t from, uint32_t rank, unsigned index);
/* Whether the leader is waiting for the reader of that rank. */
bool fw_ring_waits_for(const struct fw_object *object, uint32_t rank);
void fw_ring_reset(struct fw_stream *stream);

/* watch.c */
/* Starts the ticks, if there is anything to watch. */
void fw_watch_arm(struct fw_stream *stream);
void fw_watch_reset(struct fw_stream *stream);
uint64_t fw_watch_interval(const struct fw_stream *stream);
/* Whether `time` has passed since the tick `since`, which is 0 for never. */
bool fw_watch_passed(const struct fw_stream *stream, uint64_t since, uint64_t time);
/* NULL, with the stream stopped, if memory is short. */
struct fw_edge *fw_watch_edge(struct fw_stream *stream, uint32_t id);

/* trial.c */
/* For one that would ride inline. Returns the rate for which to cut it into blocks instead; or 0.
 */
double fw_trial_enter(struct fw_object *object);
/* For one with a race, which all healthy members have got. */
void fw_trial_count(const struct fw_object *object);

/* pace.c */
void fw_pace_count_arrival(struct fw_object *object, uint64_t bytes);
void fw_pace_count_put(const struct fw_put *put);
void fw_pace_count_probe(const struct fw_put *put);
void fw_pace_judge(struct fw_stream *stream);
void fw_pace_forget(struct fw_stream *stream);

#endif
