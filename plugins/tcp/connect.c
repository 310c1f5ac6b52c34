/* From an address to an open stream: name lookup, connect, and the exchange of the token. */
#include "tcp.h"

#include <errno.h>
#include <linux/tcp.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* getaddrinfo may block for seconds, so it gets a thread. The worker joins it, not the endpoint. */
struct tcp_lookup {
    LIST_ENTRY(tcp_lookup) link;
    pthread_t thread;
    int fd; /* an eventfd, written at the end */
    atomic_bool finished;
    bool abandoned;
    char name[NI_MAXHOST];
    uint16_t port;
    int error;
    struct addrinfo *found;
};

static void *look_up(void *argument)
{
    struct tcp_lookup *lookup = argument;
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM};

    lookup->error = getaddrinfo(lookup->name, NULL, &hints, &lookup->found);
    lookup->finished = true;
    eventfd_write(lookup->fd, 1);
    return NULL;
}

static void start_lookup(struct fanwire_ep *ep, const char *name, uint16_t port)
{
    struct tcp_lookup *lookup = calloc(1, sizeof(*lookup));
    int fd = lookup ? eventfd(0, EFD_CLOEXEC) : -1;
    int error = errno;
    sigset_t all, before;

    if (fd >= 0) {
        lookup->fd = fd;
        lookup->port = port;
        memcpy(lookup->name, name, strlen(name) + 1);
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &before);
        error = pthread_create(&lookup->thread, NULL, look_up, lookup);
        pthread_sigmask(SIG_SETMASK, &before, NULL);
        if (!error) {
            LIST_INSERT_HEAD(&ep->worker->lookups, lookup, link);
            ep->lookup = lookup;
            ep->state = TCP_RESOLVING;
            tcp_ep_watch(ep, fd);
            return;
        }
        close(fd);
    }
    free(lookup);
    tcp_ep_fail(ep, FANWIRE_ERR_SYSTEM, "cannot look up %s: %s", name, strerror(error));
}

void tcp_abandon_lookup(struct fanwire_ep *ep)
{
    tcp_ep_detach(ep);
    ep->lookup->abandoned = true;
    ep->lookup = NULL;
}

void tcp_reap_lookups(struct fanwire_worker *worker, bool wait)
{
    for (struct tcp_lookup *next, *it = LIST_FIRST(&worker->lookups); it; it = next) {
        next = LIST_NEXT(it, link);
        if (!wait && !(it->abandoned && it->finished))
            continue;
        pthread_join(it->thread, NULL);
        LIST_REMOVE(it, link);
        if (!it->error)
            freeaddrinfo(it->found);
        close(it->fd);
        free(it);
    }
}

/* Leaves through the worker's own interface, so that each device is a path of its own. */
static int bind_to_device(const struct fanwire_worker *worker, int fd, sa_family_t family)
{
    union tcp_address source = worker->local;
    int on = 1;

    if (!worker->on_device || source.any.sa_family != family)
        return 0;
    tcp_address_set_port(&source, 0);
    setsockopt(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &on, sizeof(on));
    return bind(fd, &source.any, tcp_address_size(&source));
}

/* Returns 0 if the attempt is under way, or the error. */
static int start_connect(struct fanwire_ep *ep, const union tcp_address *target, bool last)
{
    int fd = socket(target->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    int retries = 1, error;

    if (fd < 0)
        return errno;
    tcp_address_tune(target, fd);
    if (!last) /* an address that swallows packets must not hold up the next for minutes */
        setsockopt(fd, IPPROTO_TCP, TCP_SYNCNT, &retries, sizeof(retries));
    if (!bind_to_device(ep->worker, fd, target->any.sa_family) &&
        (!connect(fd, &target->any, tcp_address_size(target)) || errno == EINPROGRESS)) {
        ep->state = TCP_CONNECTING;
        ep->out.blocked = true;
        tcp_ep_watch(ep, fd);
        return 0;
    }
    error = errno;
    close(fd);
    return error;
}

/* Tries the targets that are left. `error` is what became of the one before. */
static void connect_next(struct fanwire_ep *ep, int error)
{
    char text[TCP_ADDRESS_TEXT];

    while (ep->target < ep->target_count) {
        const union tcp_address *target = &ep->targets[ep->target++];

        if (!(error = start_connect(ep, target, ep->target == ep->target_count)))
            return;
    }
    tcp_address_format(&ep->targets[ep->target_count - 1], text);
    tcp_ep_fail(
        ep, error == ECONNREFUSED && !ep->has_token ? FANWIRE_ERR_REFUSED : FANWIRE_ERR_UNREACHABLE,
        "cannot connect to %s: %s", text, strerror(error));
}

static void finish_lookup(struct fanwire_ep *ep)
{
    const struct tcp_lookup *lookup = ep->lookup;

    if (!lookup->finished)
        return;
    tcp_abandon_lookup(ep);
    if (lookup->error) {
        tcp_ep_fail(ep, FANWIRE_ERR_UNREACHABLE, "cannot look up %s: %s", lookup->name,
                    gai_strerror(lookup->error));
        return;
    }
    for (const struct addrinfo *it = lookup->found; it && ep->target_count < TCP_MAX_TARGETS;
         it = it->ai_next) {
        memcpy(&ep->targets[ep->target_count], it->ai_addr, it->ai_addrlen);
        tcp_address_set_port(&ep->targets[ep->target_count++], lookup->port);
    }
    connect_next(ep, 0);
}

static void establish(struct fanwire_ep *ep)
{
    tcp_stream_open(ep);
    if (ep->state == TCP_OPEN)
        tcp_ep_report(ep, FANWIRE_EVENT_CONNECTED);
}

/* A fresh socket always has room for these few bytes. */
static bool greet(struct fanwire_ep *ep, const uint8_t *half)
{
    if (send(ep->fd, half, TCP_GREETING_SIZE, MSG_NOSIGNAL) == TCP_GREETING_SIZE)
        return true;
    tcp_ep_fail(ep, FANWIRE_ERR_UNREACHABLE, "cannot greet the peer: %s", strerror(errno));
    return false;
}

static void finish_connect(struct fanwire_ep *ep)
{
    int error = 0;
    socklen_t size = sizeof(error);

    if (ep->out.blocked)
        return;
    getsockopt(ep->fd, SOL_SOCKET, SO_ERROR, &error, &size);
    if (error) {
        tcp_ep_hang_up(ep);
        connect_next(ep, error);
    } else if (!ep->has_token) {
        establish(ep);
    } else if (greet(ep, ep->token)) {
        ep->state = TCP_GREETING;
    }
}

/* Returns true once the whole greeting is there. */
static bool read_greeting(struct fanwire_ep *ep)
{
    ssize_t got = recv(ep->fd, ep->greeting + ep->greeting_length,
                       TCP_GREETING_SIZE - ep->greeting_length, 0);

    if (got > 0)
        ep->greeting_length += got;
    else if (!got || errno != EAGAIN)
        tcp_ep_fail(ep, FANWIRE_ERR_UNREACHABLE, "the other end hung up: it is not the peer");
    return ep->greeting_length == TCP_GREETING_SIZE;
}

/* Takes the same time wherever they differ. */
static bool same_half(const uint8_t *a, const uint8_t *b)
{
    volatile uint8_t difference = 0;

    for (size_t i = 0; i < TCP_GREETING_SIZE; i++)
        difference |= a[i] ^ b[i];
    return !difference;
}

static void hand_over(struct fanwire_ep *stranger)
{
    struct fanwire_ep *ep;

    TAILQ_FOREACH (ep, &stranger->worker->all, all) {
        if (ep->state != TCP_AWAITED || !same_half(ep->token, stranger->greeting))
            continue;
        if (tcp_ep_watch(ep, tcp_ep_detach(stranger)) && greet(ep, ep->token + TCP_GREETING_SIZE))
            establish(ep);
        break;
    }
    tcp_ep_close(stranger);
}

void tcp_advance_setup(struct fanwire_ep *ep)
{
    switch (ep->state) {
    case TCP_RESOLVING:
        finish_lookup(ep);
        break;
    case TCP_CONNECTING:
        finish_connect(ep);
        break;
    case TCP_GREETING:
        if (!read_greeting(ep))
            break;
        if (same_half(ep->greeting, ep->token + TCP_GREETING_SIZE))
            establish(ep);
        else
            tcp_ep_fail(ep, FANWIRE_ERR_UNREACHABLE, "whoever answered is not the peer");
        break;
    case TCP_STRANGER:
        if (read_greeting(ep))
            hand_over(ep);
        break;
    default:
        break;
    }
}

fanwire_status tcp_ep_connect(struct fanwire_ep *ep, const struct fanwire_blob *peer,
                              enum fanwire_role role, const uint8_t token[FANWIRE_TOKEN_SIZE])
{
    const struct fanwire_host *host = ep->worker->host;

    if (ep->state != TCP_NEW)
        return host->fail(host, FANWIRE_ERR_INVALID, "the endpoint is already in use");
    if (!tcp_address_decode(peer, &ep->targets[0]))
        return host->fail(host, FANWIRE_ERR_PROTOCOL, "the peer's address is malformed");
    ep->has_token = true;
    memcpy(ep->token, token, FANWIRE_TOKEN_SIZE);
    ep->target_count = 1;
    if (role == FANWIRE_ACTIVE)
        connect_next(ep, 0);
    else
        ep->state = TCP_AWAITED;
    return FANWIRE_OK;
}

fanwire_status tcp_dial(struct fanwire_worker *worker, const char *address, void *user,
                        struct fanwire_ep **out)
{
    char name[NI_MAXHOST];
    uint16_t port;
    struct fanwire_ep *ep;
    fanwire_status status = tcp_address_split(worker->host, address, name, &port);

    if (status)
        return status;
    *out = ep = tcp_ep_new(worker, user);
    if (!ep)
        return worker->host->fail(worker->host, FANWIRE_ERR_NO_MEMORY, "out of memory");
    if (tcp_address_literal(name, &ep->targets[0])) {
        tcp_address_set_port(&ep->targets[0], port);
        ep->target_count = 1;
        connect_next(ep, 0);
    } else {
        start_lookup(ep, name, port);
    }
    return FANWIRE_OK;
}
