/*
 * What tests are written with. Both sides run the same function and branch on `side.first`.
 *
 * Every event and every call of `place` passes through checks of the rules that always hold, and
 * every frame is compared with what the peer must have sent. So a test mostly sets up a situation
 * and waits, and a wait that does not end is its failure.
 */
#ifndef CONFORMANCE_SIDE_H
#define CONFORMANCE_SIDE_H

#include "runner.h"

#include <inttypes.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/queue.h>

#include <cmocka.h>

enum {
    MAX_BATCH = 16,
    MAX_DEVICES = 256,
    MAX_LINKS = 256,
    MAX_WORKERS = 3,
    LARGEST = 16 << 20, /* limits are tested up to here */
    JUNK = 0xff,        /* neither this nor 0 occurs in a pattern */
};

struct shape {
    uint32_t header, payload;
};

/* An operation and what is needed to check its end. */
struct post {
    TAILQ_ENTRY(post) entry;
    struct fanwire_op op, original;
    uint64_t seed;
    bool is_frame;
    uint8_t payload[];
};

/* An endpoint and all that has happened to it. */
struct link {
    struct fanwire_ep *ep;
    struct fanwire_blob address, peer_address;
    uint64_t salt; /* the same at both ends; makes its frames unlike those of other links */
    bool started, connected, greeted, failed, closing, closed;
    bool may_fail; /* the test expects errors */
    uint64_t sent, received, writable, notices;
    uint64_t greetings; /* received, and not counted above: 1 on the passive side */
    size_t pending, pending_bytes;
    fanwire_status status; /* of the operation that ended last */
    TAILQ_HEAD(, post) posts;
    TAILQ_HEAD(arrivals, arrival) arrivals, held;
};

enum region_flag {
    REGION_LOCAL_WRITE = 1 << 2, /* these follow enum fanwire_rights */
    REGION_MEMFD = 1 << 3,
    REGION_ODD = 1 << 4,       /* starts at an odd address */
    REGION_READ_ONLY = 1 << 5, /* its pages are */
    REGION_BLANK = 1 << 6,     /* holds zeros, not the pattern of REGION_SEED */
    REGION_REMOTE = FANWIRE_READ | FANWIRE_WRITE,
};
enum { REGION_SEED = 7 };

/* Memory with blank margins around it. */
struct region {
    uint8_t *bytes, *base;
    size_t length, size;
    int fd;
    uint32_t flags;
    struct fanwire_mr *mr;
};

struct key {
    struct link *link;
    struct fanwire_rkey *rkey;
    uint8_t *mapped;
};

struct side {
    const struct job *job;
    bool first;
    bool alone; /* the other side may have gone */

    char path[PATH_MAX];
    void *module;
    struct fanwire_plugin plugin;
    struct fanwire_device devices[MAX_DEVICES];
    size_t device_count;
    const struct fanwire_device *device;
    uint32_t capabilities;                          /* that both sides have, with enum need */
    uint64_t max_payload, max_transfer, max_region; /* likewise */
    char explanation[512];                          /* the latest from host->fail */
    fanwire_status explained;

    struct fanwire_worker *workers[MAX_WORKERS];
    size_t worker_count;
    struct link links[MAX_LINKS];
    size_t link_count;
    struct fanwire_ep *accepted[MAX_LINKS];
    size_t accepted_count;
    bool polling;

    /* A test sets these before it connects. */
    struct shape (*shape)(uint64_t index); /* of each link's frames */
    size_t capacity;                       /* of a poll */
    size_t piece;                          /* if not 0, place answers with no more, and moves */
    bool drop;                             /* place drops parts of the payloads */
    bool hold_all; /* hold declines nothing; else every third, or all with the two above */
    bool sleepy;   /* arm, and sleep if allowed, before each poll */
    void (*on_notice)(uint32_t notice);
};
extern struct side side;
extern const struct fanwire_host host;

/* Calls an entry of the plugin, so that a crash or a hang can be blamed on it. */
#define CALL(name, ...) (watch->entry = #name, side.plugin.name(__VA_ARGS__))

#define violation(...) fail_at(__FILE__, __LINE__, __VA_ARGS__)
#define require(condition, ...) ((condition) ? (void)0 : violation(__VA_ARGS__))
#define require_ok(name, ...) check_ok(CALL(name, __VA_ARGS__), __FILE__, __LINE__)

/* Polls until the condition holds. */
#define AWAIT(condition, what)               \
    for (start_waiting(what); !(condition);) \
    step()

/* side.c: verdicts, waiting, and the other side */
[[noreturn]] void fail_at(const char *file, int line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
[[noreturn]] void skip_for_lack_of(const char *what);
void check_ok(fanwire_status status, const char *file, int line);
void *allocate(size_t size); /* zeroed */
void prepare(void);          /* loads the plugin, agrees on limits and opens a worker */
void start_waiting(const char *what);
void step(void);
void linger(void); /* polls for long enough that what should not happen would */
void tell(const struct fanwire_blob *message);
void hear(struct fanwire_blob *message); /* polls while it waits */
uint64_t swap_number(uint64_t mine);
void meet(void);
void meet_without_polling(void);
/* Both sides call these. The second returns from freeze once the first has called thaw. */
void freeze_second(void);
uint64_t thaw_second(uint64_t news); /* returns the first side's news; does not poll */
void kill_second(void);

/* host.c */
void load_plugin(void);
void query_devices(bool named);
void choose_device(void);
struct fanwire_worker *open_worker(const char *device);
void close_workers(void); /* with all that belongs to them */

/* link.c */
struct link *link_of(void *user, const char *what);
size_t poll_workers(void);
struct link *link_new(void); /* without an endpoint */
struct link *link_create(struct fanwire_worker *worker);
void link_swap_addresses(struct link *link);
fanwire_status link_start(struct link *link, enum fanwire_role role, uint64_t token_seed);
void link_start_in_turn(struct link *link, bool active);
void link_greet(struct link *link, bool active);
struct link *link_connect(void); /* all of the above; the first side is the active one */
void link_begin_close(struct link *link);
void link_close(struct link *link);
void close_links(void);
void allow_failure(struct link *link); /* both sides call it; NULL stands for every link */

/* post.c */
struct post *post_new(size_t payload);
fanwire_status post_submit(struct link *link, struct post *post,
                           fanwire_status (*entry)(struct fanwire_ep *, struct fanwire_op *));
void post_done(struct link *link, const struct fanwire_event *event);
void await_writable(struct link *link);
void await_done(struct link *link);

/* pattern.c */
uint64_t scramble(uint64_t number);
void pattern_fill(void *bytes, size_t length, uint64_t seed, size_t offset);
/* These return the index of the first byte that differs, or `length`. */
size_t pattern_match(const void *bytes, size_t length, uint64_t seed, size_t offset);
size_t span_of(const void *bytes, size_t length, uint8_t value);

/* frame.c */
struct shape mixed_shape(uint64_t index);
struct shape small_shape(uint64_t index);
struct shape large_shape(uint64_t index);
struct shape shape_of(const struct link *link, uint64_t index);
uint64_t seed_of(const struct link *link, uint64_t index);
fanwire_status try_send(struct link *link, uint32_t flags);
void send_frames(struct link *link, uint64_t count, uint32_t flags);
void await_frames(struct link *link, uint64_t total);
void exchange_frames(struct link *link, uint64_t count); /* each way; leaves the link idle */
void send_until_full(struct link *link);

/* arrival.c */
void *place(const struct fanwire_host *table, void *user, const struct fanwire_frame *frame,
            size_t offset, size_t *length);
void *hold(const struct fanwire_host *table, void *user, const struct fanwire_frame *frame,
           uint64_t index);
void settle_piece(void);
void frame_received(struct link *link, const struct fanwire_frame *frame);
void drop_arrivals(struct link *link);
void check_dropped_arrivals(void);

/* region.c */
struct region *region_allocate(size_t length, uint32_t flags);
fanwire_status region_try_register(struct region *region);
struct region *region_new(size_t length, uint32_t flags); /* allocated and registered */
void region_deregister(struct region *region);
void region_free(struct region *region);
void free_regions(void);
void require_pattern(const struct region *region, size_t offset, size_t length, uint64_t seed,
                     size_t from, const char *what);
void require_blank(const struct region *region, size_t offset, size_t length, const char *what);
void require_margins(const struct region *region);
void key_export(struct link *link, const struct region *region); /* and tell it */
struct key *key_try_import(struct link *link, const struct fanwire_blob *blob);
struct key *key_import(struct link *link); /* what the other side exports */
void release_keys(const struct link *link);

/* A write or a read. */
struct transfer {
    bool read;
    struct key *key;
    struct region *local;
    size_t local_offset;
    uint64_t offset;
    uint32_t length, flags, notice;
};
fanwire_status try_transfer(const struct transfer *transfer);
fanwire_status post_transfer(const struct transfer *transfer); /* repeats after FANWIRE_AGAIN */
fanwire_status complete_transfer(const struct transfer *transfer);
void in_each_direction(void (*run)(bool read)); /* that the device has */

#endif
