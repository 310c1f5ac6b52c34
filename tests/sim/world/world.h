/*
 * A simulated cluster in one thread: a clock, processes and a network. It lives in the plugin,
 * which the simulator also links, so that both see the same world.
 */
#ifndef SIM_WORLD_H
#define SIM_WORLD_H

#include <fanwire/plugin.h>
#include <setjmp.h>
#include <sys/queue.h>

#define US UINT64_C(1000)
#define MS (1000 * US)
#define SECOND (1000 * MS)
#define NEVER UINT64_MAX
#define EPOCH SECOND /* when a run starts; the library takes time 0 for "not yet" */

#define SIM_ADDRESS "sim:%zu" /* of a node, by its index */

#define COUNT(array) (sizeof(array) / sizeof(*(array)))
#define CONTAINER(pointer, type, field) ((type *)((char *)(pointer) - offsetof(type, field)))
#define PRINTF(at) __attribute__((format(printf, at, (at) + 1)))

static inline uint64_t least(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t most(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

struct sim_timer {
    void (*fire)(struct sim_timer *timer);
    size_t place; /* in the heap; 0 unless it is running */
};

/* One direction of a host's connection. */
struct sim_link {
    double rate, used; /* bytes per nanosecond */
    unsigned count;
    struct sim_flow *flows;
};

enum sim_direction { SIM_UP, SIM_DOWN };

struct sim_host {
    struct sim_link wire[2], memory[2]; /* by direction */
    unsigned unplugged;                 /* faults that keep it so */
};

/* An address, which outlasts the processes that listen at it. */
struct sim_node {
    struct sim_host *host;
    struct fanwire_worker *listener;
    bool silent; /* its process has died without a word */
};

enum sim_channel { SIM_CONTROL, SIM_DATA };

struct sim_process {
    char name[24];
    struct sim_node *node;
    void (*body)(struct sim_process *process);
    uint64_t clock; /* ahead of the world's by the work that it has done */
    unsigned frozen;
    bool dead, ended;

    unsigned endpoints[2]; /* that are open, by channel */
    uint64_t frames;       /* sent and received */

    LIST_HEAD(, fanwire_ep) eps;
    struct sim_timer timer;
    uint64_t wake_at;
    void *stack;
    bool started;
    sigjmp_buf resume;
};

/* What the devices and the network of a run are like. */
struct sim_model {
    bool rdma;   /* the network device writes and reads natively; otherwise it has only frames */
    bool shm;    /* there is a device that maps memory within a host */
    bool hollow; /* native writes and reads move no bytes */
    bool harsh;  /* a failure aborts operations at once, and a denial breaks its endpoint */
    uint64_t bandwidth, control_floor; /* bytes per second: nominal; the least for control frames */
    uint64_t latency, jitter;
    uint64_t post_cost, wake_cost, close_time;
    uint64_t retry_time; /* after which a data endpoint that gets nothing through fails */
    uint32_t max_payload, max_transfer;
    uint32_t copy_limit;    /* longer payloads are borrowed, and read as late as can be */
    uint32_t queue, window; /* of an endpoint: posts not yet sent; bytes not yet polled */
};

/* Between two nodes. */
enum sim_cut { SIM_WHOLE, SIM_DROPS_DATA, SIM_DROPS_ALL, SIM_REFUSES };

enum sim_verbosity { SIM_QUIET, SIM_STORY, SIM_DEBUG, SIM_TRACE };

enum { SIM_FAILED = 3 }; /* the exit status after sim_fail */

struct sim_world {
    uint64_t now, random;
    struct sim_model model;
    struct sim_host *hosts;
    struct sim_node *nodes;
    size_t node_count;
    enum sim_cut (*cut)(size_t a, size_t b); /* may be NULL */
    struct sim_process *current;
    enum sim_verbosity verbosity;
    uint64_t seed; /* to name in a failure, or 0 */

    uint64_t events, digest; /* of all that has happened */
    unsigned flows;          /* that are moving bytes */
    size_t heap;             /* bytes that the world itself holds */
};

extern struct sim_world sim;

/* engine.c */
void sim_begin(uint64_t seed, const struct sim_model *model, size_t hosts, size_t nodes);
/* Runs the next event, or returns false. */
bool sim_step(void);
/* Once all processes have ended. Fails if they have left anything behind. */
void sim_end(void);
void sim_timer_set(struct sim_timer *timer, uint64_t at);
void sim_timer_stop(struct sim_timer *timer);
uint64_t sim_random(uint64_t *state);
/* Zeroed, and never NULL. */
void *sim_allocate(size_t size);
void sim_free(void *memory);
/* A line of the story, stamped with the time and the running process. */
void sim_say(enum sim_verbosity level, const char *format, ...) PRINTF(2);
/* Ends the program, since processes that are stuck cannot be unwound. */
[[noreturn]] void sim_fail(const char *format, ...) PRINTF(1);

/* process.c */
void sim_spawn(struct sim_process *process);
uint64_t sim_clock(const struct sim_process *process);
void sim_charge(struct sim_process *process, uint64_t cost);
/* Until the process is woken, `fd` is readable, or it is `deadline`. */
void sim_sleep(int fd, uint64_t deadline);
void sim_wake(struct sim_process *process);
void sim_thaw(struct sim_process *process);

/* links.c */
void sim_set_rate(struct sim_link *link, uint64_t bytes_per_second);

/* wire.c */
/* Cuts a process off for good. It runs on, so that it can close. */
void sim_kill(struct sim_process *process, bool silently);
/* Breaks one of its data endpoints, if it has any. */
void sim_reset_one(struct sim_process *process);
/* After a change to what gets through. */
void sim_rewire(void);

#endif
