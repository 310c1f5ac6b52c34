/*
 * Who drives a context, and how it sleeps.
 *
 * Any thread may take a step under the lock. At most one sleeps on the bell, with the workers
 * armed; others that run out of work follow it on a condition variable. The library's own thread
 * stands aside while a caller is waiting, so that what the caller waits for needs no hand-off.
 */
#include "peer.h"

#include <sched.h>

#define NAP (500 * FW_US)        /* of the thread, while a caller waits again and again */
#define LONG_NAP (2 * FW_MS)     /* once that has gone on for SHORT_NAPS */
#define UNARMED_SLEEP FW_MS      /* between polls of a worker that has no descriptor */
#define STREAM_NAP (100 * FW_US) /* of the thread, while a caller sends message after message */

enum {
    CALLBACKS_PER_STEP = 64,
    SHORT_NAPS = 16,
    STREAM_SENDS = 8,    /* within STREAM_NAP, that make a stream */
    POLLS_PER_STEP = 16, /* of a spin: the rest of a step takes longer than a poll */
};

[[gnu::noinline]] static void yield(fanwire_context *context)
{
    bool crowded = context->progress.spin.crowded;

    fw_unlock(context);
    crowded = fw_spin_yield(crowded);
    for (int tries = 0; tries < 64 && context->progress.lock.contenders; tries++)
        sched_yield();
    fw_enter(context);
    context->progress.spin.crowded = crowded;
}

/* A mutex is not fair, and a thread that steps without pause would keep it for good. */
static inline void breathe(fanwire_context *context)
{
    if (context->progress.lock.contenders)
        yield(context);
}

static inline bool run_tasks(fanwire_context *context)
{
    bool moved = false;

    while (fw_task_run_next(&context->progress.tasks))
        moved = true;
    return moved;
}

/* After the workers have been used, whoever sleeps must arm them again. */
static void disarm(struct fw_progress *progress)
{
    if (progress->sleeper || progress->host_armed)
        fw_bell_ring(&progress->bell);
}

static void announce(struct fw_progress *progress)
{
    progress->changes++;
    disarm(progress);
    if (progress->followers)
        fw_condition_signal(&progress->follow);
}

/* They may explain errors of their own. */
[[gnu::cold, gnu::noinline]] static void run_tasks_after_error(fanwire_context *context)
{
    char error[FW_MESSAGE_SIZE];

    snprintf(error, sizeof(error), "%s", fanwire_last_error());
    run_tasks(context);
    fw_explain("%s", error);
}

fanwire_status fw_leave(fanwire_context *context, fanwire_status status)
{
    if (status && !TAILQ_EMPTY(&context->progress.tasks))
        run_tasks_after_error(context);
    run_tasks(context);
    fw_leave_for_later(context);
    return status;
}

/* A callback may take any time, and keeps the thread from sending what has been left to it. */
bool fw_stream_goes_on(fanwire_context *context)
{
    struct fw_progress *progress = &context->progress;
    uint64_t sends;

    if (!progress->has_thread || progress->dispatching)
        return false;
    sends = ++progress->stream.sends;
    if (progress->stream.flowing)
        return true;
    if (sends == 2) { /* a request and its answer need no clock */
        progress->stream.since = fw_now(&context->env);
    } else if (sends >= STREAM_SENDS) {
        progress->stream.flowing = fw_now(&context->env) - progress->stream.since < STREAM_NAP;
        progress->stream.sends = 0;
        if (progress->stream.flowing && progress->dozing)
            fw_condition_signal(&progress->park);
    }
    return false;
}

static void end_stream(struct fw_progress *progress)
{
    progress->stream.flowing = false;
    progress->stream.sends = 0;
}

fanwire_status fw_leave_for_later(fanwire_context *context)
{
    announce(&context->progress);
    fw_unlock(context);
    return FANWIRE_OK;
}

bool fw_in_callback(const fanwire_context *context)
{
    return context->progress.dispatching &&
           pthread_equal(context->progress.dispatcher, pthread_self());
}

bool fw_more_callbacks_follow(const fanwire_context *context)
{
    return !TAILQ_EMPTY(&context->progress.callbacks) && fw_in_callback(context);
}

static bool claim_dispatch(struct fw_progress *progress)
{
    if (progress->dispatching)
        return false;
    progress->dispatching = true;
    progress->dispatcher = pthread_self();
    return true;
}

static inline bool dispatch(fanwire_context *context)
{
    struct fw_progress *progress = &context->progress;

    if (TAILQ_EMPTY(&progress->callbacks) || !claim_dispatch(progress))
        return false;
    for (int i = 0; i < CALLBACKS_PER_STEP && fw_task_run_next(&progress->callbacks); i++)
        continue;
    progress->dispatching = false;
    progress->news++;
    run_tasks(context);
    return true;
}

/* Returns true if something has come from outside. */
static inline bool gather(fanwire_context *context, unsigned polls)
{
    bool moved = context->env.simulated && fw_control_step(context->control);

    moved |= fw_workers_poll(context, polls);
    if (*context->has_notes)
        moved |= fw_peers_take_notes(context);
    if (!TAILQ_EMPTY(&context->timers))
        fw_timers_expire(context);
    return moved;
}

static inline bool act(fanwire_context *context, bool moved)
{
    moved |= run_tasks(context);
    disarm(&context->progress);
    moved |= dispatch(context);
    if (moved)
        announce(&context->progress);
    return moved;
}

static inline bool step(fanwire_context *context, const struct fw_lull *lull)
{
    return act(context, gather(context, lull->polls_again ? POLLS_PER_STEP : 1));
}

/* Returns the time until which nothing can happen without the bell's descriptor saying so. */
static uint64_t arm(fanwire_context *context)
{
    const struct fw_progress *progress = &context->progress;
    uint64_t deadline = fw_timers_deadline(context);
    int fd;

    if (*context->has_notes || !TAILQ_EMPTY(&progress->tasks) ||
        (!TAILQ_EMPTY(&progress->callbacks) && !progress->dispatching))
        return 0;
    for (struct fw_worker *worker = context->open_workers; worker; worker = worker->next_open) {
        if (!worker->plugin->arm)
            deadline = fw_min(deadline, fw_now(&context->env) + UNARMED_SLEEP);
        else if (!worker->plugin->arm(worker->handle, &fd))
            return 0;
    }
    return context->env.simulated ? fw_min(deadline, fw_control_arm(context->control)) : deadline;
}

[[gnu::noinline]] static void follow(fanwire_context *context, uint64_t deadline)
{
    struct fw_progress *progress = &context->progress;

    progress->followers++;
    fw_condition_wait(&progress->follow, &progress->lock,
                      fw_time_left(fw_now(&context->env), deadline));
    progress->followers--;
}

static void sleep_on_bell(fanwire_context *context, int who, uint64_t deadline)
{
    struct fw_progress *progress = &context->progress;
    const struct fanwire_platform *platform = &context->env.platform;
    uint64_t start, slept;

    if (!(deadline = fw_min(deadline, arm(context)))) {
        yield(context); /* a worker may refuse to be armed for as long as a peer is frozen */
        return;
    }
    progress->sleeper = who;
    fw_unlock(context);
    start = fw_now(&context->env);
    platform->sleep(platform->user, progress->bell.epoll, fw_time_left(start, deadline));
    slept = fw_now(&context->env) - start;
    fw_enter(context);
    progress->sleeper = FW_AWAKE;
    fw_bell_reset(&progress->bell);
    if (progress->followers)
        fw_condition_signal(&progress->follow);
    fw_spin_count_sleep(&progress->spin, slept);
}

/* After a step in which nothing moved. */
[[gnu::noinline]] static void idle(fanwire_context *context, int who, struct fw_lull *lull,
                                   uint64_t deadline)
{
    struct fw_progress *progress = &context->progress;
    enum fw_pause pause = context->env.simulated
                              ? FW_SLEEP
                              : fw_spin_choose(&progress->spin, lull, fw_now(&context->env));

    lull->polls_again = pause == FW_POLL_AGAIN;
    if (pause == FW_POLL_AGAIN)
        breathe(context);
    else if (pause == FW_YIELD)
        yield(context);
    else if (progress->sleeper)
        follow(context, deadline);
    else
        sleep_on_bell(context, who, deadline);
}

bool fw_wait_until(fanwire_context *context, bool (*done)(void *), void *argument,
                   uint64_t deadline)
{
    struct fw_progress *progress = &context->progress;
    struct fw_lull lull = {};
    bool reached, worked = false;

    if (progress->host_armed) /* or else each step would ring, and this thread never sleep */
        progress->host_stale = true;
    progress->host_armed = false;
    progress->waiters++;
    end_stream(progress);
    if (run_tasks(context))
        announce(progress);
    for (bool late = false;;) {
        uint64_t changes = progress->changes;

        if ((reached = done(argument)) || late)
            break;
        worked = true;
        /* A step would disarm another waiter that sleeps, and the two would wake each other
         * forever. */
        if (progress->sleeper == FW_WAITER_SLEEPS && changes == progress->changes) {
            follow(context, deadline);
        } else if (step(context, &lull) || changes != progress->changes) {
            lull = (struct fw_lull){};
            breathe(context);
        } else {
            idle(context, FW_WAITER_SLEEPS, &lull, deadline);
        }
        late = deadline != FW_NEVER && fw_now(&context->env) >= deadline;
    }
    atomic_store_explicit(&progress->waits, progress->waits + worked, memory_order_relaxed);
    if (progress->host_stale) /* the sleep may have swallowed a ring that was meant for it */
        fw_bell_ring(&progress->bell);
    if (!--progress->waiters && progress->parked)
        fw_condition_signal(&progress->park);
    return reached;
}

/* The thread's time aside. One that follows the last closely goes on with its count. */
struct rest {
    uint64_t naps, ended_at;
};

/*
 * Waking the thread at the end of every wait would cost a caller in a tight loop dearly. So it
 * naps, and asks to be woken only once a wait has outlasted a nap.
 */
static void stand_aside(fanwire_context *context, struct rest *rest)
{
    struct fw_progress *progress = &context->progress;
    unsigned signals = progress->park.signals;
    uint64_t waits;

    if (fw_now(&context->env) - rest->ended_at > NAP)
        rest->naps = 0;
    fw_unlock(context); /* taking it after each nap would hold the waiter up */
    do {
        waits = progress->waits;
        progress->dozing = ++rest->naps > SHORT_NAPS;
    } while (!fw_condition_sleep(&progress->park, signals, progress->dozing ? LONG_NAP : NAP) &&
             waits != progress->waits);
    progress->dozing = false;
    fw_enter(context);
    progress->parked = true;
    if (progress->waiters && !progress->stopping)
        fw_condition_wait(&progress->park, &progress->lock, -1);
    progress->parked = false;
    rest->ended_at = fw_now(&context->env);
}

/* A step sends the bundles, so one after each message would leave nothing to gather. */
static void serve_stream(fanwire_context *context)
{
    struct fw_progress *progress = &context->progress;
    bool busy = gather(context, 1);

    act(context, busy);
    if (busy || !TAILQ_EMPTY(&progress->callbacks)) {
        breathe(context);
        return;
    }
    progress->stream.sends = 0;
    fw_condition_wait(&progress->park, &progress->lock, STREAM_NAP);
    if (progress->stream.sends < STREAM_SENDS)
        end_stream(progress);
}

static void *run_thread(void *argument)
{
    fanwire_context *context = argument;
    struct fw_progress *progress = &context->progress;
    struct fw_lull lull = {};
    struct rest rest = {};

    fw_enter(context);
    while (!progress->stopping) {
        if (progress->waiters) {
            stand_aside(context, &rest);
        } else if (progress->stream.flowing) {
            serve_stream(context);
        } else if (step(context, &lull)) {
            lull = (struct fw_lull){};
            breathe(context);
        } else {
            idle(context, FW_THREAD_SLEEPS, &lull, FW_NEVER);
        }
    }
    fw_unlock(context);
    return NULL;
}

fanwire_status fw_progress_init(fanwire_context *context)
{
    struct fw_progress *progress = &context->progress;

    TAILQ_INIT(&progress->tasks);
    TAILQ_INIT(&progress->callbacks);
    return fw_bell_open(&progress->bell);
}

fanwire_status fw_progress_start(fanwire_context *context)
{
    struct fw_progress *progress = &context->progress;
    fanwire_status status;

    progress->spin.never = fw_number(&context->env, FW_OPTION_WAIT) == FW_WAIT_INTERRUPT;
    if (context->env.simulated)
        return fw_bell_watch(&progress->bell, fw_control_fd(context->control));
    if (!fw_is_threaded(&context->env))
        return FANWIRE_OK;
    fw_enter(context);
    status = fw_start_thread(&progress->thread, "fanwire", run_thread, context);
    progress->has_thread = !status;
    fw_unlock(context);
    return status;
}

void fw_progress_stop(fanwire_context *context)
{
    struct fw_progress *progress = &context->progress;

    if (!progress->has_thread)
        return;
    progress->stopping = true;
    announce(progress);
    fw_condition_signal(&progress->park);
    fw_unlock(context);
    pthread_join(progress->thread, NULL);
    fw_enter(context);
    progress->has_thread = false;
}

void fw_progress_free(fanwire_context *context)
{
    fw_bell_close(&context->progress.bell);
}

struct question {
    fanwire_context *context;
    bool (*ready)(void *user);
    void *user;
    uint64_t news; /* when it was last asked */
};

static bool ask(void *argument)
{
    struct question *question = argument;
    struct fw_progress *progress = &question->context->progress;
    bool ready;

    if (question->news == progress->news || !claim_dispatch(progress))
        return false;
    question->news = progress->news;
    if (run_tasks(question->context)) /* another thread may have left a bundle */
        announce(progress);
    fw_unlock(question->context);
    ready = question->ready(question->user);
    fw_enter(question->context);
    progress->dispatching = false;
    /* Others may have found the callbacks taken, and gone to sleep. */
    if (progress->waiters > 1 || !TAILQ_EMPTY(&progress->callbacks) ||
        question->news != progress->news)
        announce(progress);
    return ready;
}

[[gnu::flatten]] fanwire_status fanwire_wait(fanwire_context *context, bool (*ready)(void *user),
                                             void *user, int timeout_ms)
{
    struct question question = {context, ready, user, 0};
    uint64_t deadline = fw_deadline(context, timeout_ms);
    fanwire_status status = FANWIRE_OK;

    fw_enter(context);
    question.news = context->progress.news - 1;
    if (!ready || fw_in_callback(context))
        status = fw_fail(FANWIRE_ERR_INVALID,
                         "fanwire_wait needs a condition, and cannot be called from a callback");
    else if (!fw_wait_until(context, ask, &question, deadline))
        status = fw_fail(FANWIRE_ERR_TIMEOUT, "the condition was not met within %d ms", timeout_ms);
    return fw_leave(context, status);
}

void fanwire_wake(fanwire_context *context)
{
    fw_enter(context);
    context->progress.news++;
    fw_bell_ring(&context->progress.bell);
    fw_leave(context, FANWIRE_OK);
}

bool fanwire_progress(fanwire_context *context)
{
    struct fw_progress *progress = &context->progress;
    bool moved;

    fw_enter(context);
    progress->host_armed = progress->host_stale = false;
    if (!progress->sleeper)
        fw_bell_reset(&progress->bell);
    moved = step(context, &(struct fw_lull){});
    fw_unlock(context);
    return moved;
}

int fanwire_fd(const fanwire_context *context)
{
    return context->progress.bell.epoll;
}

int fanwire_arm(fanwire_context *context)
{
    int64_t left;

    fw_enter(context);
    context->progress.host_armed = true;
    left = fw_time_left(fw_now(&context->env), arm(context));
    fw_unlock(context);
    return left < 0 ? -1 : (int)fw_min((left + FW_MS - 1) / FW_MS, INT32_MAX);
}

void fanwire_set_interrupt_mode(fanwire_context *context, bool interrupt)
{
    fw_enter(context);
    context->progress.spin.never = interrupt;
    fw_unlock(context);
}
