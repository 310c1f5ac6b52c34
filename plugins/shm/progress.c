/* The data path: sending, polling and going to sleep. */
#include <errno.h>
#include <stdlib.h>
#include <time.h>

#include "shm.h"

[[gnu::noinline]] static void ring_doorbell(struct fanwire_ep *ep)
{
    if (ep->error)
        return;

    int error = shm_socket_send(ep->socket, &(struct shm_message){.kind = SHM_DOORBELL}, -1);

    /* A full socket wakes the peer just as well, and a dead peer is for the next look to find. */
    if (error && error != -EAGAIN && error != -EPIPE && error != -ECONNRESET)
        shm_ep_break(ep, FANWIRE_ERR_SYSTEM, "cannot wake the peer", error);
}

static void wake_reader(struct fanwire_ep *ep)
{
    ep->doorbell_due = false;
    if (ring_must_wake(&ep->out.ring->reader_asleep))
        ring_doorbell(ep);
}

[[gnu::noinline]] static fanwire_status check_send(struct fanwire_ep *ep,
                                                   const struct fanwire_op *op)
{
    const struct fanwire_host *host = ep->worker->host;

    if (ep->state == SHM_FAILED)
        return host->fail(host, ep->error, "%s", ep->reason);
    if (ep->state != SHM_OPEN)
        return host->fail(host, FANWIRE_ERR_INVALID, "the endpoint is not connected");
    if (op->length > RING_MAX_PAYLOAD || op->send.header_length > FANWIRE_MAX_HEADER)
        return host->fail(host, FANWIRE_ERR_LIMIT,
                          "a frame holds at most %d bytes of header and %d of payload",
                          FANWIRE_MAX_HEADER, RING_MAX_PAYLOAD);
    /* An endpoint that sends only small frames never pays for a bulk area. */
    if (!ep->bulk_populated && ring_bulk_size(op->send.header_length, op->length)) {
        if (!shm_memfd_populate(ep->out.ring->bulk, sizeof ep->out.ring->bulk))
            return shm_fail(host, "cannot fill in the ring", -ENOMEM);
        ep->bulk_populated = true;
    }
    return FANWIRE_OK;
}

[[gnu::flatten]] fanwire_status shm_send(struct fanwire_ep *ep, struct fanwire_op *op)
{
    fanwire_status status;

    if (ep->state == SHM_OPEN && !op->length && op->send.header_length <= RING_INLINE)
        status = ring_write(&ep->out, op->send.header, op->send.header_length, NULL, 0, memcpy);
    else if ((status = check_send(ep, op)))
        return status;
    else
        status = ring_write(&ep->out, op->send.header, op->send.header_length, op->data, op->length,
                            ep->worker->host->stage);
    if (status == FANWIRE_OK && op->flags & FANWIRE_OP_MORE) {
        ep->doorbell_due = true;
        return FANWIRE_OK;
    }
    wake_reader(ep);
    if (status == FANWIRE_AGAIN)
        ep->refused = true;
    if (status >= FANWIRE_OK)
        return status;
    shm_ep_break(ep, status, "the peer corrupted the outgoing ring", 0);
    return ep->worker->host->fail(ep->worker->host, status, "%s", ep->reason);
}

[[gnu::noinline]] static void deliver(struct fanwire_ep *ep, const struct fanwire_frame *frame,
                                      const uint8_t *payload)
{
    const struct fanwire_host *host = ep->worker->host;
    size_t length;

    for (size_t offset = 0; offset < frame->payload_length; offset += length) {
        void *to = host->place(host, ep->user, frame, offset, &length);

        if (to)
            host->copy(to, payload + offset, length);
    }
}

static struct fanwire_event *raise_event(struct fanwire_ep *ep, struct fanwire_event *event,
                                         enum fanwire_event_kind kind)
{
    event->kind = kind;
    event->status = FANWIRE_OK;
    event->user = ep->user;
    return event + 1;
}

static struct fanwire_event *raise_failed(struct fanwire_ep *ep, struct fanwire_event *event)
{
    ep->state = SHM_FAILED;
    raise_event(ep, event, FANWIRE_EVENT_FAILED);
    event->status = ep->error;
    event->reason = ep->reason;
    return event + 1;
}

/* This and the next store events from `event` up to `end`, and return where they stopped. */
static struct fanwire_event *poll_rings(struct fanwire_ep *ep, struct fanwire_event *event,
                                        const struct fanwire_event *end)
{
    if (ep->doorbell_due)
        wake_reader(ep);
    if (ep->refused && ring_has_drained(&ep->out)) {
        ep->refused = false;
        event = raise_event(ep, event, FANWIRE_EVENT_WRITABLE);
    }
    while (event < end && ring_has_frame(&ep->in)) {
        const uint8_t *payload = ring_read(&ep->in, &event->frame);

        if (!payload) {
            shm_ep_break(ep, FANWIRE_ERR_PROTOCOL, "the peer corrupted the incoming ring", 0);
            break;
        }
        if (event->frame.payload_length)
            deliver(ep, &event->frame, payload);
        if (ring_consume(&ep->in, &event->frame) && ring_must_wake(&ep->in.ring->writer_asleep))
            ring_doorbell(ep);
        event = raise_event(ep, event, FANWIRE_EVENT_RECEIVED);
    }
    return event < end && ep->error ? raise_failed(ep, event) : event;
}

static struct fanwire_event *poll_ep(struct fanwire_ep *ep, struct fanwire_event *event,
                                     const struct fanwire_event *end)
{
    switch (ep->state) {
    case SHM_OPEN:
        return poll_rings(ep, event, end);
    case SHM_JOINED:
        ep->state = SHM_OPEN;
        return raise_event(ep, event, FANWIRE_EVENT_CONNECTED);
    case SHM_CLOSED:
        return raise_event(ep, event, FANWIRE_EVENT_CLOSED);
    default:
        return raise_failed(ep, event);
    }
}

static inline bool has_work(const struct fanwire_ep *ep)
{
    if (ep->state == SHM_OPEN)
        return ring_has_frame(&ep->in) || ep->error || ep->doorbell_due ||
               (ep->refused && ring_has_drained(&ep->out));
    if (ep->state < SHM_JOINED)
        return ep->error;
    return ep->state != SHM_FAILED;
}

static void set_asleep(struct fanwire_worker *worker, bool asleep)
{
    worker->armed = asleep;
    for (size_t i = 0; i < worker->ep_count; i++) {
        struct fanwire_ep *ep = worker->eps[i];

        if (ep->state != SHM_OPEN)
            continue;
        ring_set_asleep(&ep->in.ring->reader_asleep, asleep);
        ring_set_asleep(&ep->out.ring->writer_asleep, asleep && ep->refused);
    }
}

/*
 * A look costs a system call. Once for each tick of the coarse clock, a few milliseconds, is rare
 * for a host that spins and prompt for one that seldom polls.
 */
static bool is_time_to_look(struct fanwire_worker *worker)
{
    struct timespec now;
    uint64_t tick;
    bool due = worker->polls_to_look && !--worker->polls_to_look;

    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    tick = (uint64_t)now.tv_sec << 32 | (uint64_t)now.tv_nsec;
    due |= tick != worker->looked_at;
    worker->looked_at = tick;
    return due;
}

size_t shm_poll(struct fanwire_worker *worker, struct fanwire_event *events, size_t capacity)
{
    const struct fanwire_event *end = events + capacity;
    struct fanwire_event *event = events;
    size_t turn = worker->turn;

    if (worker->armed) {
        set_asleep(worker, false);
        worker->polls_to_look = 1;
    }
    if (is_time_to_look(worker))
        shm_look_at_sockets(worker);

    for (size_t left = worker->ep_count; left && event < end; left--) {
        if (turn >= worker->ep_count)
            turn = 0;

        struct fanwire_ep *ep = worker->eps[turn++];

        if (!has_work(ep))
            continue;
        event = poll_ep(ep, event, end);
        if (ep->state == SHM_CLOSED) {
            worker->ep_count--;
            turn--;
            memmove(&worker->eps[turn], &worker->eps[turn + 1],
                    (worker->ep_count - turn) * sizeof(struct fanwire_ep *));
            free(ep);
        }
    }
    worker->turn = turn;
    return (size_t)(event - events);
}

bool shm_arm(struct fanwire_worker *worker, int *fd)
{
    *fd = worker->epoll;
    set_asleep(worker, true);
    atomic_thread_fence(memory_order_seq_cst);
    for (size_t i = 0; i < worker->ep_count; i++) {
        const struct fanwire_ep *ep = worker->eps[i];

        /* Nothing announces that another try at connecting would work. */
        if (has_work(ep) || ep->state == SHM_DIALLING || ep->state == SHM_GREETING)
            return false;
    }
    return true;
}
