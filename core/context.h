/*
 * A context. One lock guards all of it but the control channel, and every internal call expects
 * that lock to be held. Work that would re-enter its caller is deferred as a task.
 */
#ifndef FW_CONTEXT_H
#define FW_CONTEXT_H

#include "control/control.h"
#include "locality.h"
#include "lock.h"
#include "pool.h"
#include "spin.h"
#include "task.h"
#include "wire.h"

struct fw_peer;

TAILQ_HEAD(fw_timer_list, fw_timer);

struct fw_timer {
    struct fw_task task;
    TAILQ_ENTRY(fw_timer) link;
    uint64_t at; /* 0 unless it is running */
};

enum { FW_MAX_WORKERS = 256 };

struct fw_counters {
    uint64_t bytes_sent, bytes_received, bytes_direct, connections;
};

/* A device that may carry data. It is opened when a peer first needs it. */
struct fw_worker {
    const struct fw_device *device;
    const struct fanwire_plugin *plugin;
    struct fw_host host;
    struct fanwire_worker *handle;
    bool warned;       /* that it cannot pin memory */
    unsigned distance; /* enum fw_distance */
    unsigned turn;     /* 0 for the one among equals that this member is to take */
    struct fw_worker *next_open;
    struct fw_counters counters;
    uint64_t registrations;
    uint64_t send_cost; /* nanoseconds to post a small frame */
};

/* Who drives progress, and who sleeps where. */
struct fw_progress {
    struct fw_lock lock;
    struct fw_bell bell;
    uint64_t changes; /* grows whenever a waiter's condition may have changed */
    struct fw_spin spin;
    bool landed; /* some of a payload has, in this step */

    /* Messages that the caller sends back to back. */
    struct {
        bool flowing;
        uint64_t sends, since;
    } stream;

    enum { FW_AWAKE, FW_THREAD_SLEEPS, FW_WAITER_SLEEPS } sleeper; /* on the bell */
    bool host_armed;
    bool host_stale;    /* it has armed, but a wait has used the bell since */
    unsigned followers; /* would sleep on the bell, were it free */
    struct fw_condition follow;
    unsigned waiters;
    atomic_uint_fast64_t waits; /* that have ended */

    pthread_t thread;
    bool has_thread, stopping, parked;
    atomic_bool dozing; /* it takes long naps */
    struct fw_condition park;

    struct fw_task_queue tasks, callbacks;
    bool dispatching;
    pthread_t dispatcher;
    uint64_t news; /* grows whenever fanwire_wait should ask its caller again */
};

TAILQ_HEAD(fw_request_list, fw_request);

/* See request.h. */
struct fw_requests {
    struct fw_request_list running, held;
    uint64_t serial; /* of the next */
    LIST_HEAD(, fw_flush) flushes;
    TAILQ_HEAD(, fw_failure) failures; /* for a flush to report */
    bool forgot_failure;               /* for lack of memory */

    bool holding, needs_restart;
    bool has_drainer; /* a thread that has waited for the drain */
    pthread_t drainer;
    struct fw_task *on_idle;
    size_t held_bytes; /* of messages */
};

struct fw_region_slot {
    fanwire_region *region;
    uint32_t generation, next_free;
};

struct fanwire_context {
    struct fw_env env;
    struct fw_catalog catalog;
    struct fw_control *control;
    const struct fw_identity *self;
    const atomic_bool *has_notes; /* the control channel has, for us */
    struct fw_progress progress;
    struct fw_timer_list timers; /* the soonest first */

    struct fw_worker *workers, *open_workers;
    size_t worker_count;
    struct fw_worker *detour; /* NULL until it is needed; none of those */
    bool may_stripe;
    struct fw_locality locality;
    uint64_t least_payload; /* of their frames */

    struct fw_idmap peers_by_id;
    struct fw_peer *last_found;
    TAILQ_HEAD(, fw_peer) peers;
    uint64_t deliveries; /* frames and native operations that peers have confirmed */

    struct fw_region_slot *slots;
    uint32_t slot_count, free_slot;

    fanwire_message_fn *handler;
    fanwire_notice_fn *notice_handler;
    fanwire_endpoint_fn *endpoint_handler;
    void *handler_user, *notice_user, *endpoint_user;
    size_t own_backlog; /* bytes of messages to ourselves */
    struct fw_requests requests;
    struct fw_pool spare_posts, spare_deliveries, spare_regions;
    bool closing;
    void *components[]; /* the state of each of fw_components */
};

/* progress.c */
fanwire_status fw_progress_init(fanwire_context *context);
fanwire_status fw_progress_start(fanwire_context *context);
void fw_progress_stop(fanwire_context *context);
void fw_progress_free(fanwire_context *context);

/* Begin and end a public call. fw_leave runs the tasks, wakes whoever must know, and returns
 * `status`. */
static inline void fw_enter(fanwire_context *context)
{
    fw_lock_take(&context->progress.lock);
}

fanwire_status fw_leave(fanwire_context *context, fanwire_status status);
/* Counts a message, and says whether the caller sends so many that it may wait for the next. */
bool fw_stream_goes_on(fanwire_context *context);
/* Then ends the call, and leaves the tasks to the next step, which is at most a nap away. */
fanwire_status fw_leave_for_later(fanwire_context *context);

/* Without all that: after only looking, or around a callback. */
static inline void fw_unlock(fanwire_context *context)
{
    fw_lock_give(&context->progress.lock);
}

static inline void fw_defer(fanwire_context *context, struct fw_task *task)
{
    fw_task_enqueue(&context->progress.tasks, task);
}

/* A callback's `run` unlocks around the user's code. */
static inline void fw_call_back(fanwire_context *context, struct fw_task *task)
{
    fw_task_enqueue(&context->progress.callbacks, task);
}

/* Whether this thread is running one of the context's callbacks. */
bool fw_in_callback(const fanwire_context *context);
/* And whether others are queued behind it. The tasks run after them. */
bool fw_more_callbacks_follow(const fanwire_context *context);

/* Drives progress until `done`, which is asked under the lock. Returns false if `deadline` came
 * first. */
bool fw_wait_until(fanwire_context *context, bool (*done)(void *), void *argument,
                   uint64_t deadline);

static inline void fw_wait(fanwire_context *context, bool (*done)(void *), void *argument)
{
    fw_wait_until(context, done, argument, FW_NEVER);
}

/* For the `timeout_ms` of a public call. */
static inline uint64_t fw_deadline(const fanwire_context *context, int timeout_ms)
{
    return timeout_ms < 0 ? FW_NEVER : fw_now(&context->env) + timeout_ms * FW_MS;
}

/* timer.c */
void fw_timer_start(fanwire_context *context, struct fw_timer *timer, uint64_t delay);
/* Also cancels its task. */
void fw_timer_stop(fanwire_context *context, struct fw_timer *timer);
void fw_timers_expire(fanwire_context *context);
uint64_t fw_timers_deadline(const fanwire_context *context);

/* worker.c */
fanwire_status fw_workers_init(fanwire_context *context);
/* Works out which devices this member should prefer. */
void fw_workers_rank(fanwire_context *context);
fanwire_status fw_worker_open(fanwire_context *context, struct fw_worker *worker);
/* The best that the caller's name for a device stands for: see fw_device_is. */
fanwire_status fw_worker_find(fanwire_context *context, const char *name,
                              struct fw_worker **worker);
bool fw_worker_poll(struct fw_worker *worker);
/* Polls them all up to that many times, until something moves. Says whether it has. */
bool fw_workers_poll(fanwire_context *context, unsigned tries);
void fw_workers_free(fanwire_context *context);

/* Whether memory can be mapped by the peers on this host. */
bool fw_can_map(const fanwire_context *context);

/* message.c. These return false if it is malformed, or memory is short. */
bool fw_message_receive(fanwire_context *context, uint32_t from, const void *data, size_t length);
bool fw_bundle_receive(fanwire_context *context, uint32_t from, const uint8_t *data, size_t length);
bool fw_notice_receive(fanwire_context *context, uint32_t from, uint32_t value);

#endif
