/* The worker's event loop, the life of an endpoint, and the vtable. */
#include "tcp.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

enum {
    CONVERSATION = 8, /* polls with frames of one peer, that make one */
    SILENCE = 256,    /* empty polls, that end it */
    TRIES = 4,        /* reads from that peer, for each look at the others */
};

struct fanwire_ep *tcp_ep_new(struct fanwire_worker *worker, void *user)
{
    struct fanwire_ep *ep = calloc(1, sizeof(*ep));

    if (!ep)
        return NULL;
    ep->worker = worker;
    ep->user = user;
    ep->fd = -1;
    TAILQ_INSERT_TAIL(&worker->all, ep, all);
    return ep;
}

static void free_all(struct tcp_ep_list *list)
{
    for (struct fanwire_ep *next, *ep = TAILQ_FIRST(list); ep; ep = next) {
        next = TAILQ_NEXT(ep, all);
        if (ep->worker->talker == ep)
            ep->worker->talker = NULL;
        tcp_ep_hang_up(ep);
        free(ep->in.bytes);
        free(ep->out.bytes);
        free(ep);
    }
    TAILQ_INIT(list);
}

/* Gives the endpoint a turn in the next poll. */
void tcp_ep_schedule(struct fanwire_ep *ep)
{
    if (!ep->is_busy)
        TAILQ_INSERT_TAIL(&ep->worker->busy, ep, busy);
    ep->is_busy = true;
}

void tcp_ep_report(struct fanwire_ep *ep, enum fanwire_event_kind kind)
{
    ep->due |= 1U << kind;
    tcp_ep_schedule(ep);
}

void tcp_ep_finish_op(struct fanwire_ep *ep, fanwire_status status)
{
    ep->done = ep->out.op;
    ep->done_status = status;
    ep->out.op = NULL;
    tcp_ep_report(ep, FANWIRE_EVENT_DONE);
}

/* Takes the descriptor, and fails the endpoint if it cannot be watched. */
bool tcp_ep_watch(struct fanwire_ep *ep, int fd)
{
    struct epoll_event event = {EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET, {.ptr = ep}};

    ep->fd = fd;
    if (!epoll_ctl(ep->worker->epoll, EPOLL_CTL_ADD, fd, &event))
        return true;
    tcp_ep_fail(ep, FANWIRE_ERR_SYSTEM, "cannot watch the socket: %s", strerror(errno));
    return false;
}

int tcp_ep_detach(struct fanwire_ep *ep)
{
    int fd = ep->fd;

    epoll_ctl(ep->worker->epoll, EPOLL_CTL_DEL, fd, NULL);
    ep->fd = -1;
    ep->in.hung_up = false;
    return fd;
}

/* close() alone would neither end the connection nor the watch while a forked child holds it. */
void tcp_ep_hang_up(struct fanwire_ep *ep)
{
    if (ep->lookup) {
        tcp_abandon_lookup(ep);
    } else if (ep->fd >= 0) {
        shutdown(ep->fd, SHUT_RDWR);
        close(tcp_ep_detach(ep));
    }
}

static void stop(struct fanwire_ep *ep, enum tcp_state state)
{
    tcp_ep_hang_up(ep);
    if (ep->out.op)
        tcp_ep_finish_op(ep, FANWIRE_ERR_ABORTED);
    ep->due &= ~(1U << FANWIRE_EVENT_WRITABLE);
    ep->state = state;
}

void tcp_ep_close(struct fanwire_ep *ep)
{
    if (ep->state == TCP_STRANGER) {
        ep->worker->strangers--;
        tcp_ep_schedule(ep);
    } else {
        ep->due &= 1U << FANWIRE_EVENT_DONE;
        tcp_ep_report(ep, FANWIRE_EVENT_CLOSED);
    }
    stop(ep, TCP_CLOSED);
}

void tcp_ep_fail(struct fanwire_ep *ep, fanwire_status status, const char *format, ...)
{
    va_list args;

    if (ep->state == TCP_STRANGER) {
        tcp_ep_close(ep);
        return;
    }
    va_start(args, format);
    vsnprintf(ep->reason, sizeof(ep->reason), format, args);
    va_end(args);
    ep->status = status;
    stop(ep, TCP_BROKEN);
    tcp_ep_report(ep, FANWIRE_EVENT_FAILED);
}

/* Reports what is due, in the order of the kinds. Returns false if the batch is too small. */
static bool report_due(struct fanwire_ep *ep, struct tcp_batch *batch)
{
    for (; ep->due && batch->count < batch->capacity; ep->due &= ep->due - 1) {
        struct fanwire_event *event = &batch->events[batch->count++];

        event->kind = __builtin_ctz(ep->due);
        event->status = FANWIRE_OK;
        event->user = ep->user;
        if (event->kind == FANWIRE_EVENT_DONE) {
            event->op = ep->done;
            event->status = ep->done_status;
            ep->done = NULL;
        } else if (event->kind == FANWIRE_EVENT_FAILED) {
            event->reason = ep->reason;
            event->status = ep->status;
        } else if (event->kind == FANWIRE_EVENT_ACCEPTED) {
            event->ep = ep;
        }
    }
    return !ep->due;
}

static void count_talk(struct fanwire_ep *ep)
{
    struct fanwire_worker *worker = ep->worker;

    worker->talk = worker->talker == ep && !ep->in.bulk ? worker->talk + 1 : 0;
    worker->talker = ep;
}

/* In a conversation with one peer, asking epoll first would add a system call to each answer. */
static bool hear_talker(struct fanwire_worker *worker)
{
    if (worker->empty_polls > SILENCE)
        worker->talk = 0;
    if (!worker->empty_polls || !worker->talker || worker->talk < CONVERSATION)
        return false;
    for (int i = 0; i < TRIES; i++)
        if (tcp_stream_try(worker->talker))
            return true;
    return false;
}

/* Returns true if the endpoint needs another turn. */
static bool take_turn(struct fanwire_ep *ep, struct tcp_batch *batch)
{
    bool more = false;

    tcp_advance_setup(ep);
    if (ep->state == TCP_OPEN)
        tcp_stream_flush(ep);
    if (!report_due(ep, batch))
        return true;
    if (ep->state == TCP_OPEN) {
        size_t before = batch->count;

        more = tcp_stream_receive(ep, batch);
        if (batch->count > before)
            count_talk(ep);
    }
    return !report_due(ep, batch) || more;
}

static void collect_readiness(struct fanwire_worker *worker)
{
    struct epoll_event ready[64];
    int count = epoll_wait(worker->epoll, ready, 64, 0);
    bool callers = worker->accept_stalled;

    for (int i = 0; i < count; i++) {
        struct fanwire_ep *ep = ready[i].data.ptr;
        bool ended = ready[i].events & (EPOLLERR | EPOLLHUP | EPOLLRDHUP);

        if (ready[i].data.ptr == worker) {
            callers = true;
            continue;
        }
        ep->in.hung_up |= ended;
        ep->in.readable |= ended || ready[i].events & EPOLLIN;
        ep->out.blocked &= !(ended || ready[i].events & EPOLLOUT);
        tcp_ep_schedule(ep);
    }
    if (callers)
        tcp_accept(worker);
}

static size_t tcp_poll(struct fanwire_worker *worker, struct fanwire_event *events, size_t capacity)
{
    struct tcp_batch batch = {events, 0, capacity};
    struct tcp_ep_list again = TAILQ_HEAD_INITIALIZER(again);
    struct tcp_ep_list closed = TAILQ_HEAD_INITIALIZER(closed);
    struct fanwire_ep *ep;

    if (!TAILQ_EMPTY(&worker->busy) || !hear_talker(worker))
        collect_readiness(worker);
    /* Even with a full batch everyone gets a turn, since a poll must send what was held back. */
    while ((ep = TAILQ_FIRST(&worker->busy))) {
        bool starved = batch.count == capacity;
        bool more = take_turn(ep, &batch);

        TAILQ_REMOVE(&worker->busy, ep, busy);
        ep->is_busy = more;
        if (more && starved) {
            TAILQ_INSERT_HEAD(&again, ep, busy);
        } else if (more) {
            TAILQ_INSERT_TAIL(&again, ep, busy);
        } else if (ep->state == TCP_CLOSED) {
            TAILQ_REMOVE(&worker->all, ep, all);
            TAILQ_INSERT_TAIL(&closed, ep, all);
        }
    }
    TAILQ_CONCAT(&worker->busy, &again, busy);
    free_all(&closed);
    tcp_reap_lookups(worker, false);
    worker->empty_polls = batch.count || !TAILQ_EMPTY(&worker->busy) ? 0 : worker->empty_polls + 1;
    return batch.count;
}

static bool tcp_arm(struct fanwire_worker *worker, int *fd)
{
    *fd = worker->epoll;
    worker->empty_polls = 0;
    return TAILQ_EMPTY(&worker->busy);
}

static fanwire_status tcp_ep_create(struct fanwire_worker *worker, void *user,
                                    struct fanwire_ep **ep, struct fanwire_blob *address)
{
    if (!worker->on_device)
        return worker->host->fail(worker->host, FANWIRE_ERR_INVALID, "the worker has no device");
    if (!(*ep = tcp_ep_new(worker, user)))
        return worker->host->fail(worker->host, FANWIRE_ERR_NO_MEMORY, "out of memory");
    tcp_address_encode(&worker->local, address);
    return FANWIRE_OK;
}

static void tcp_close(struct fanwire_worker *worker)
{
    free_all(&worker->all); /* strangers, and callers that the host has not been told of */
    tcp_reap_lookups(worker, true);
    tcp_unlisten(worker);
    if (worker->epoll >= 0)
        close(worker->epoll);
    free(worker);
}

static fanwire_status tcp_open(const struct fanwire_host *host, const char *device,
                               struct fanwire_worker **out)
{
    struct fanwire_worker *worker = calloc(1, sizeof(*worker));
    fanwire_status status = FANWIRE_OK;

    if (!worker)
        return host->fail(host, FANWIRE_ERR_NO_MEMORY, "out of memory");
    worker->host = host;
    worker->listener = -1;
    TAILQ_INIT(&worker->all);
    TAILQ_INIT(&worker->busy);
    worker->epoll = epoll_create1(EPOLL_CLOEXEC);
    if (worker->epoll < 0)
        status = host->fail(host, FANWIRE_ERR_SYSTEM, "epoll_create1: %s", strerror(errno));
    else if (device)
        status = tcp_listen_on_device(worker, device);
    if (status)
        tcp_close(worker);
    else
        *out = worker;
    return status;
}

const struct fanwire_plugin fanwire_plugin = {
    .abi_major = FANWIRE_PLUGIN_ABI,
    .struct_size = sizeof(struct fanwire_plugin),
    .name = "tcp",
    .query = tcp_query,
    .open = tcp_open,
    .close = tcp_close,
    .ep_create = tcp_ep_create,
    .ep_connect = tcp_ep_connect,
    .ep_close = tcp_ep_close,
    .send = tcp_send,
    .poll = tcp_poll,
    .arm = tcp_arm,
    .listen = tcp_listen,
    .dial = tcp_dial,
    .adopt = tcp_adopt,
    .unlisten = tcp_unlisten,
};
