/* Listening sockets: a device's, for holders of a token, and the one that the host asks for. */
#include "tcp.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

/* Connections that have yet to show a token. Past this, the oldest makes way. */
enum { MAX_STRANGERS = 256 };

static fanwire_status listen_at(struct fanwire_worker *worker, const union tcp_address *address)
{
    struct epoll_event event = {.events = EPOLLIN | EPOLLET, .data.ptr = worker};
    int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    socklen_t size = sizeof(worker->local);
    int on = 1, off = 0, error;
    char text[TCP_ADDRESS_TEXT];

    if (fd >= 0)
        tcp_address_tune(address, fd);
    if (fd >= 0 && !setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) &&
        (address->any.sa_family == AF_INET ||
         !setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof(off))) &&
        !bind(fd, &address->any, tcp_address_size(address)) && !listen(fd, SOMAXCONN) &&
        !getsockname(fd, &worker->local.any, &size) &&
        !epoll_ctl(worker->epoll, EPOLL_CTL_ADD, fd, &event)) {
        worker->listener = fd;
        return FANWIRE_OK;
    }
    error = errno;
    if (fd >= 0)
        close(fd);
    tcp_address_format(address, text);
    return worker->host->fail(worker->host, FANWIRE_ERR_SYSTEM, "cannot listen on %s: %s%s", text,
                              strerror(error), error == EADDRINUSE ? "; choose another port" : "");
}

fanwire_status tcp_listen_on_device(struct fanwire_worker *worker, const char *device)
{
    struct tcp_interface list[TCP_MAX_INTERFACES];
    size_t count;
    fanwire_status status = tcp_interfaces(worker->host, list, &count);

    if (status)
        return status;
    worker->on_device = true;
    for (size_t i = 0; i < count; i++)
        if (!strcmp(list[i].name, device))
            return listen_at(worker, &list[i].address);
    return worker->host->fail(worker->host, FANWIRE_ERR_INVALID, "there is no interface '%s'",
                              device);
}

/* Keeps the allowed interfaces that lead off this host or, if there is none, one loopback. */
static size_t keep_allowed(struct tcp_interface *list, size_t count, const char *const *devices)
{
    for (int loopback = 0; loopback < 2; loopback++) {
        size_t kept = 0;

        for (size_t i = 0; i < count; i++)
            for (const char *const *name = devices; *name; name++)
                if (!strcmp(list[i].name, *name) && list[i].running && list[i].loopback == loopback)
                    list[kept++] = list[i];
        if (kept)
            return loopback ? 1 : kept;
    }
    return 0;
}

static bool is_wildcard(const union tcp_address *address)
{
    return address->any.sa_family == AF_INET ? !address->v4.sin_addr.s_addr
                                             : IN6_IS_ADDR_UNSPECIFIED(&address->v6.sin6_addr);
}

/*
 * A job that is given loopback addresses stays on loopback. Any other listens on every interface,
 * since a host's own name often resolves to an address that nobody else uses for it.
 */
fanwire_status tcp_listen(struct fanwire_worker *worker, const struct fanwire_listen *where,
                          char *addresses, size_t capacity)
{
    const struct fanwire_host *host = worker->host;
    const char *hint = where->address ? where->address : where->near;
    struct tcp_interface list[TCP_MAX_INTERFACES];
    union tcp_address local = {.v4.sin_family = AF_INET}, literal;
    char name[NI_MAXHOST];
    uint16_t port = 0;
    size_t count, used = 0;
    fanwire_status status;
    bool is_literal;

    if (worker->listener >= 0)
        return host->fail(host, FANWIRE_ERR_INVALID, "the worker is already listening");
    if ((hint && (status = tcp_address_split(host, hint, name, &port))) ||
        (status = tcp_interfaces(host, list, &count)))
        return status;
    is_literal = hint && tcp_address_literal(name, &literal);
    if (is_literal && tcp_address_is_loopback(&literal)) {
        list[0].address = literal;
        count = 1;
    } else if (!(count = keep_allowed(list, count, where->devices))) {
        return host->fail(host, FANWIRE_ERR_UNSUPPORTED, "no allowed interface is up");
    } else if (is_literal && where->address && list[0].loopback && !is_wildcard(&literal)) {
        return host->fail(host, FANWIRE_ERR_INVALID,
                          "nobody could reach %s: only loopback is up and in FANWIRE_DEVICES",
                          hint);
    }

    if (tcp_address_is_loopback(&list[0].address))
        local = list[0].address;
    else if (list[count - 1].address.any.sa_family == AF_INET6)
        local = (union tcp_address){.v6.sin6_family = AF_INET6};
    tcp_address_set_port(&local, where->address ? port : 0);
    if ((status = listen_at(worker, &local)))
        return status;

    for (size_t i = 0; i < count; i++) {
        char text[TCP_ADDRESS_TEXT];

        tcp_address_set_port(&list[i].address, tcp_address_port(&worker->local));
        tcp_address_format(&list[i].address, text);
        if (used + strlen(text) + 2 <= capacity)
            used += sprintf(addresses + used, "%s%s", used ? "+" : "", text);
    }
    return used ? FANWIRE_OK : host->fail(host, FANWIRE_ERR_LIMIT, "no room for an address");
}

/* close() alone would leave the port open while a forked child holds it. */
void tcp_unlisten(struct fanwire_worker *worker)
{
    if (worker->listener < 0)
        return;
    epoll_ctl(worker->epoll, EPOLL_CTL_DEL, worker->listener, NULL);
    shutdown(worker->listener, SHUT_RDWR);
    close(worker->listener);
    worker->listener = -1;
    worker->accept_stalled = false;
}

static void drop_oldest_stranger(struct fanwire_worker *worker)
{
    struct fanwire_ep *ep;

    TAILQ_FOREACH (ep, &worker->all, all) {
        if (ep->state == TCP_STRANGER) {
            tcp_ep_close(ep);
            return;
        }
    }
}

static void welcome(struct fanwire_worker *worker, int fd)
{
    struct fanwire_ep *ep = tcp_ep_new(worker, NULL);

    if (!ep) {
        close(fd);
    } else if (!worker->on_device) {
        ep->fd = fd;
        ep->state = TCP_ORPHAN;
        tcp_ep_report(ep, FANWIRE_EVENT_ACCEPTED);
    } else {
        ep->state = TCP_STRANGER;
        if (++worker->strangers > MAX_STRANGERS)
            drop_oldest_stranger(worker);
        if (tcp_ep_watch(ep, fd))
            tcp_advance_setup(ep);
    }
}

void tcp_accept(struct fanwire_worker *worker)
{
    for (;;) {
        int fd = accept4(worker->listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

        if (fd >= 0)
            welcome(worker, fd);
        else if (errno != ECONNABORTED && errno != EINTR)
            break;
    }
    if (errno != EAGAIN && !worker->accept_stalled)
        worker->host->log(worker->host, FANWIRE_LOG_WARN, "cannot accept a connection: %s%s",
                          strerror(errno), errno == EMFILE ? "; raise `ulimit -n`" : "");
    worker->accept_stalled = errno != EAGAIN;
}

void tcp_adopt(struct fanwire_ep *ep, void *user)
{
    ep->user = user;
    if (tcp_ep_watch(ep, ep->fd))
        tcp_stream_open(ep);
}
