/*
 * A schedule: one group, its objects and its faults, all drawn from a seed. Members act through the
 * public API alone, and what they see is checked against what the faults so far can excuse.
 */
#ifndef SIM_SCHEDULE_H
#define SIM_SCHEDULE_H

#include "../sim.h"

enum {
    MAX_SEATS = 28,
    MAX_FAULTS = 8,
    MAX_MEMBERS = MAX_SEATS + MAX_FAULTS,
    MAX_STREAMS = 3,
    MAX_OBJECTS = 24,
    MAX_RANGES = 5,
    MAX_LENGTH = 6 << 20,
};

struct buffer {
    uint8_t *memory; /* the ranges, with guard bytes around each */
    size_t size, length;
    struct iovec ranges[MAX_RANGES];
    size_t count;
    fanwire_region *region;
    bool retired;
    SLIST_ENTRY(buffer) link;
};

struct object {
    struct stream *stream;
    uint64_t id, length;
    const uint8_t *bytes;
    uint64_t gap;          /* since the one before was sent */
    uint64_t cancel_after; /* its sending; or NEVER */
    bool unreadable;       /* `reread` will fail */

    struct buffer *buffer;
    uint64_t cancel_at;
    bool announced, delivered, cancelled, reread_failed;
    uint32_t holders; /* a bit for each seat that the sender has vouched for */
};

/* The objects of one sender. The last waits until all faults are over. */
struct stream {
    struct seat *seat;
    struct object objects[MAX_OBJECTS];
    size_t count, sent, completed;
    uint64_t next_at;
    bool hears_delivered, rereads;
};

/* An object at one receiver. */
struct copy {
    enum { UNSEEN, OFFERED, ACCEPTED, DECLINED, RECEIVED, FAILED } state;
    struct fanwire_object info;
    uint64_t answer_at;
    struct buffer *buffer;
    const void *view;
    bool wants_view, refused; /* the call that answered it has failed */
    bool held;                /* it may have had every byte, though it FAILED */
};

/* An id and its address. The first is the root's. */
struct seat {
    uint32_t id;
    size_t host;
    bool listed; /* among the group's first members */
    bool late;   /* listed, but it may miss the forming */
    uint64_t start_at;
    struct stream *stream;
    struct member *member; /* the latest */

    uint64_t outage;            /* for how long in all it has been frozen or unplugged */
    uint64_t parted[MAX_SEATS]; /* and cut off from each of the others */
    enum sim_cut cuts[MAX_SEATS];
    bool written_off; /* it has been away for so long that the root must give it up */
};

/* A seat's time in the group, until it leaves or dies. */
struct member {
    struct seat *seat;
    struct sim_process *process, own_process;
    struct sim_timer start;
    struct member *successor; /* in the same process */
    fanwire_context *context;
    fanwire_group *group;
    uint64_t random;

    bool founder, joins, broadcasts;
    unsigned slowness, reluctance; /* per cent of objects that it answers late; that it declines */
    uint64_t pause;                /* between its predecessor's leaving and its joining */

    bool must_leave, leaving, left, formed, left_unformed, must_be_reported;
    fanwire_status status;
    size_t owed_from; /* the root's first object after it was admitted */
    uint64_t answer_at;
    struct copy copies[MAX_STREAMS][MAX_OBJECTS];
    size_t first_seen[MAX_STREAMS], next_offer[MAX_STREAMS], next_completion[MAX_STREAMS];
    unsigned reports[MAX_SEATS];
    uint32_t absentees;   /* seats that it has heard did not appear */
    struct buffer *spent; /* whose region is to be freed */
};

enum fault_kind { KILL, FREEZE, UNPLUG, CUT, RESET, SLOW, LEAVE, JOIN, FAULT_KINDS };

/* What a fault waits for, once the one before it has struck. */
enum cue { AT_ONCE, ANNOUNCEMENT, NEWS };

struct fault {
    enum fault_kind kind;
    struct seat *seat, *other;
    enum cue cue;
    uint64_t delay;    /* after the cue */
    uint64_t duration; /* until it is undone, or the member is back; or NEVER */
    bool silent;       /* KILL */
    bool hurries;      /* the root's next object is sent at once */
    enum sim_cut cut;
    unsigned directions; /* SLOW: a bit for each */
    uint64_t rate;

    struct sim_timer timer;
    struct sim_process *frozen;
};

struct schedule {
    uint64_t random;
    struct sim_model model;
    uint64_t timeout, start_timeout, patience;
    uint64_t pace; /* about how long an object takes */
    unsigned flags, depth;
    enum fanwire_algorithm algorithm;
    uint64_t block_size;
    bool allows_broadcast, favours_views;

    struct seat seats[MAX_SEATS];
    struct stream streams[MAX_STREAMS];
    struct fault faults[MAX_FAULTS];
    struct member *members[MAX_MEMBERS + 1];
    uint32_t ids[MAX_SEATS];
    size_t host_count, seat_count, listed_count, stream_count, fault_count, member_count;

    size_t struck, healing;       /* faults that have struck; that are yet to be undone */
    const struct fault *bypassed; /* a cut that must be routed around */
    bool awaiting_cue, finale;
    struct sim_timer root_deadline;
    uint64_t root_deadline_for; /* a bit for each member */
    uint64_t active_at;
    struct tally *tally;
};

extern struct schedule run;

#define ROOT (run.members[0]) /* it is never restarted */
#define FOR_MEMBERS(it) for (struct member **each = run.members, *(it); ((it) = *each); each++)

/* script.c */
uint64_t below(uint64_t *random, uint64_t limit);
bool chance(uint64_t *random, unsigned per_cent);
/* Each power of two is about equally likely. */
uint64_t spread(uint64_t *random, uint64_t low, uint64_t high);
void script_draw(void);
void script_tell(void);

/* buffer.c */
const uint8_t *buffer_content(uint64_t *random);
struct buffer *buffer_new(size_t length, size_t ranges, uint64_t *random);
void buffer_fill(struct buffer *buffer, const uint8_t *bytes);
/* The offset of the first byte that differs, or the length. */
size_t buffer_compare(const struct buffer *buffer, const uint8_t *bytes);
/* It is its owner's again, who scribbles on it. */
void buffer_retire(struct buffer *buffer);
/* Fails if one has been touched since. */
void buffers_free(void);

/* member.c */
struct member *member_new(struct seat *seat);
void member_start(struct member *member, uint64_t at);
void member_dismiss(struct member *member);
/* Looks at its group, as another thread of its process could. */
void member_observe(struct member *member);
/* Gives it a region of its own, if the coin says so. */
bool member_may_register(struct member *member, struct buffer *buffer, unsigned rights);
void member_retire(struct member *member, struct buffer *buffer);

/* sender.c */
/* Sends and cancels what is due, and returns when more will be. */
uint64_t sender_act(struct member *member);
void sender_on_delivered(void *user, const struct fanwire_object *info);
int sender_on_reread(void *user, const struct fanwire_object *info, uint64_t offset, void *to,
                     size_t length);
void sender_on_completion(struct member *member, struct object *object,
                          const struct fanwire_object *info, const struct fanwire_result *result);

/* receiver.c */
uint64_t receiver_act(struct member *member);
void receiver_on_incoming(void *user, const struct fanwire_object *info);
void receiver_on_completion(struct member *member, struct object *object,
                            const struct fanwire_object *info, const struct fanwire_result *result);
void receiver_release_views(struct member *member);

/* faults.c */
void faults_begin(void);
void faults_cue(enum cue cue);
void faults_before_leaving(void);
void faults_end(void);

/* check.c */
struct object *check_object(const struct member *member, const struct fanwire_object *info);
struct copy *copy_of(struct member *member, const struct object *object);
void check_status(const struct member *member);
void check_report(struct member *member, const struct fanwire_result *result);
void check_receiver_error(const struct member *member, const struct object *object,
                          const struct fanwire_result *result);
void check_sender_error(const struct object *object, const struct fanwire_result *result);
void check_lacking(struct object *object, const struct fanwire_object *info);
/* These return what is amiss, or NULL. */
const char *check_unfinished(const struct member *member);
const char *check_outstanding(void);

#endif
