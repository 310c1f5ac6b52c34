/* Completions, events and sleep. */
#include "libfabric.h"

#include <stdlib.h>
#include <sys/param.h>
#include <sys/timerfd.h>
#include <time.h>

enum {
    HARVEST_SIZE = 2 * LF_QUEUE_SIZE,
    SHORTEST_NAP = 20000, /* nanoseconds */
    LONGEST_NAP = 16000000,
    NAPS_PER_IDLE_TIME = 64,
    STREAMING_TIME = 1000000,
    LONG_STREAK = 4,
};

static void note_error(struct fanwire_ep *ep, const struct fi_cq_err_entry *entry)
{
    struct lf_request *request = entry->op_context;
    bool one_sided = request && (request->job == LF_WRITE || request->job == LF_READ);
    fanwire_status status =
        lf_verdict(ep->worker->traits.provider, one_sided, entry->err, entry->prov_errno);
    char text[128] = "";
    const char *detail = entry->prov_errno ? fi_cq_strerror(ep->cq, entry->prov_errno,
                                                            entry->err_data, text, sizeof(text))
                                           : NULL;

    if (one_sided && status == FANWIRE_ERR_ACCESS)
        request->status = status;
    lf_ep_fail(ep, status, "an operation on %s failed: %s", ep->worker->name,
               detail ? detail : lf.strerror(abs(entry->err)));
}

static bool read_error(struct fanwire_ep *ep)
{
    struct fi_cq_err_entry entry = {};

    if (fi_cq_readerr(ep->cq, &entry, 0) != 1)
        return false;
    note_error(ep, &entry);
    return true;
}

static void note_bulk(struct lf_request *bulk, size_t length)
{
    if (length != bulk->length) {
        lf_ep_fail(bulk->ep, FANWIRE_ERR_PROTOCOL, "the peer sent a short payload");
        return;
    }
    bulk->finished = true;
    bulk->ep->in.bulks_pending--;
}

static void note_completion(const struct fi_cq_msg_entry *entry)
{
    struct lf_request *request = entry->op_context;

    /* Each packet would go on waking every epoll above the queue's, with nobody asleep on them. */
    if ((request->job == LF_SEND_BULK || request->job == LF_RECEIVE_BULK) &&
        ++request->ep->streak == LONG_STREAK)
        lf_ep_set_watched(request->ep, false);
    if (request->job == LF_RECEIVE) {
        request->length = MIN(entry->len, request->ep->worker->traits.message_size);
        request->finished = true;
    } else if (request->job == LF_RECEIVE_BULK) {
        note_bulk(request, entry->len);
    } else {
        lf_sent(request);
    }
}

/* Returns false if there was nothing. Reading the queue is also what makes the provider work. */
static bool harvest(struct fanwire_ep *ep)
{
    struct fi_cq_msg_entry entries[HARVEST_SIZE];
    ssize_t count;

    if (!lf_ep_enter(ep))
        return false;
    /* The first error need not be the one that says why. */
    while ((count = fi_cq_read(ep->cq, entries, HARVEST_SIZE)) == -FI_EAVAIL && read_error(ep))
        continue;
    if (count < 0 && count != -FI_EAGAIN)
        lf_ep_fail(ep, FANWIRE_ERR_SYSTEM, "a completion queue of %s broke: %s", ep->worker->name,
                   lf.strerror((int)-count));
    lf_gates_leave(&ep->gates);
    for (ssize_t i = 0; i < count; i++)
        note_completion(&entries[i]);
    ep->worker->busy |= count > 0;
    return count > 0;
}

static void read_clock(struct fanwire_worker *worker)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    worker->now = now.tv_sec * 1000 * LF_MS + now.tv_nsec;
    if (worker->busy)
        worker->active_at = worker->now;
    worker->busy = false;
}

static void report_input(struct fanwire_ep *ep, struct lf_batch *batch)
{
    if (ep->connected_due && lf_has_room(batch)) {
        ep->connected_due = false;
        lf_report(batch, ep, FANWIRE_EVENT_CONNECTED, FANWIRE_OK);
    }
    lf_deliver(ep, batch);
}

static void wind_up(struct fanwire_ep *ep, struct lf_batch *batch)
{
    lf_ep_stop(ep);
    if (ep->state == LF_FAILING)
        report_input(ep, batch);
    if (!lf_abandon_output(ep, batch))
        return;
    if (ep->state == LF_FAILING) {
        ep->state = LF_FAILED;
        lf_report(batch, ep, FANWIRE_EVENT_FAILED, ep->status)->reason = ep->reason;
    } else {
        lf_report(batch, ep, FANWIRE_EVENT_CLOSED, FANWIRE_OK);
        lf_ep_free(ep);
    }
}

static bool is_ending(const struct fanwire_ep *ep)
{
    return ep->state == LF_FAILING || ep->state == LF_CLOSING;
}

/* Returns false if the provider had nothing. */
static bool take_in(struct fanwire_ep *ep, struct lf_batch *batch)
{
    bool any = harvest(ep);

    lf_admit(ep);
    lf_report_output(ep, batch);
    report_input(ep, batch);
    lf_flush_input(ep);
    return any;
}

/*
 * A stream yields one message for each look. Amid bulks the host had better see all that wait, so
 * that its answers share a message; at other times the last, empty look would only add latency.
 */
static bool is_worth_another_look(const struct fanwire_ep *ep, const struct lf_batch *batch)
{
    return ep->worker->traits.one_receive && ep->streak && !ep->in.bulks_pending &&
           lf_has_room(batch);
}

static void take_turn(struct fanwire_ep *ep, struct lf_batch *batch)
{
    if (lf_is_up(ep)) {
        for (int looks = 1;
             take_in(ep, batch) && looks < LF_WINDOW && is_worth_another_look(ep, batch);)
            looks++;
        lf_advance_output(ep);
        lf_watch(ep);
    }
    if (is_ending(ep) && lf_has_room(batch))
        wind_up(ep, batch);
}

size_t lf_poll(struct fanwire_worker *worker, struct fanwire_event *events, size_t capacity)
{
    struct lf_batch batch = {events, events + capacity};
    struct fanwire_ep *ep, *next;

    read_clock(worker);
    for (ep = TAILQ_FIRST(&worker->endpoints); ep; ep = next) {
        next = TAILQ_NEXT(ep, link);
        take_turn(ep, &batch);
    }
    /* Another one goes first next time. */
    if (!lf_has_room(&batch) && (ep = TAILQ_FIRST(&worker->endpoints))) {
        TAILQ_REMOVE(&worker->endpoints, ep, link);
        TAILQ_INSERT_TAIL(&worker->endpoints, ep, link);
    }
    return batch.next - events;
}

static bool has_events(const struct fanwire_ep *ep)
{
    const struct lf_output *out = &ep->out;

    return is_ending(ep) ||
           (lf_is_up(ep) && (ep->connected_due || lf_has_input(ep) || !STAILQ_EMPTY(&out->done) ||
                             (out->refused && out->worth_retrying)));
}

/* Nothing tells when a provider will take what it has refused, or how its connecting is going. */
static bool needs_polling(const struct fanwire_ep *ep)
{
    return !ep->watched || ep->state == LF_CONNECTING || !ep->can_send ||
           !STAILQ_EMPTY(&ep->out.queue) || lf_has_receives_to_post(ep);
}

/* A nap is a fraction of the time for which nothing has happened, so it delays by no more. */
static uint64_t wake_time(const struct fanwire_ep *ep)
{
    const struct fanwire_worker *worker = ep->worker;
    uint64_t nap =
        MIN(MAX((worker->now - worker->active_at) / NAPS_PER_IDLE_TIME, SHORTEST_NAP), LONGEST_NAP);

    return MIN(lf_watch_deadline(ep), needs_polling(ep) ? worker->now + nap : UINT64_MAX);
}

/* A timer that is due earlier is left to run, which saves a system call for most sleeps. */
static void set_timer(struct fanwire_worker *worker, uint64_t time)
{
    struct itimerspec when = {};

    if (worker->now < worker->timer_at && worker->timer_at <= time)
        return;
    if (time != UINT64_MAX)
        when.it_value =
            (struct timespec){(time_t)(time / (1000 * LF_MS)), (long)(time % (1000 * LF_MS))};
    timerfd_settime(worker->timer, TFD_TIMER_ABSTIME, &when, NULL);
    worker->timer_at = time;
}

/*
 * A provider that copies does so only when polled, and in the middle of a bulk has nothing to show
 * for it. On a link so fast that a wake-up would count, the next completion is not far off.
 */
static bool is_streaming(const struct fanwire_ep *ep)
{
    return (ep->in.bulks_pending || ep->out.bulks_pending) &&
           ep->worker->now - ep->worker->active_at < STREAMING_TIME;
}

/* Not every fi_trywait looks at the queue itself. */
static bool can_sleep(struct fanwire_ep *ep)
{
    if (lf_is_up(ep)) {
        lf_advance_output(ep);
        if (is_streaming(ep) ||
            (ep->wait >= 0 && fi_trywait(ep->worker->fabric, &(struct fid *){&ep->cq->fid}, 1)) ||
            harvest(ep))
            return false;
    }
    return !has_events(ep);
}

bool lf_arm(struct fanwire_worker *worker, int *fd)
{
    uint64_t time = UINT64_MAX;
    struct fanwire_ep *ep;

    *fd = worker->epoll;
    read_clock(worker);
    TAILQ_FOREACH (ep, &worker->endpoints, link) {
        if (!can_sleep(ep))
            return false;
        if (!lf_is_up(ep))
            continue;
        ep->streak = 0;
        lf_ep_set_watched(ep, true);
        time = MIN(time, wake_time(ep));
    }
    set_timer(worker, time);
    return true;
}
