/* The life of an endpoint: everything that happens on its socket. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "shm.h"

enum {
    BATCH = 64, /* of sockets in one look, and of callers or messages on each */
    POLLS_PER_LOOK_WHILE_CONNECTING = 16,
};

struct address {
    uint32_t version;
    struct shm_name name;
};

static const char *explain(int error)
{
    switch (-error) {
    case EMFILE:
        return "too many open files; raise `ulimit -n`";
    case EBADF:
        return "the file is not a memfd sealed against shrinking";
    case ERANGE:
        return "the file is too short";
    case ECONNREFUSED:
        return "it has gone, or is on another host or in another network namespace";
    default:
        return strerror(-error);
    }
}

fanwire_status shm_fail(const struct fanwire_host *host, const char *what, int error)
{
    return host->fail(host, error == -ENOMEM ? FANWIRE_ERR_NO_MEMORY : FANWIRE_ERR_SYSTEM, "%s: %s",
                      what, explain(error));
}

static void close_socket(struct fanwire_ep *ep)
{
    if (ep->socket < 0)
        return;
    /* A forked child may hold the socket too, and then close alone would do neither of these. */
    epoll_ctl(ep->worker->epoll, EPOLL_CTL_DEL, ep->socket, NULL);
    shutdown(ep->socket, SHUT_RDWR);
    close(ep->socket);
    ep->socket = -1;
}

void shm_ep_break(struct fanwire_ep *ep, fanwire_status status, const char *reason, int error)
{
    if (ep->error)
        return;
    ep->error = status;
    snprintf(ep->reason, sizeof ep->reason, "%s%s%s", reason, error ? ": " : "",
             error ? explain(error) : "");
    close_socket(ep);
}

static void await(struct fanwire_ep *ep, enum shm_state state)
{
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = ep};

    ep->state = state;
    if (epoll_ctl(ep->worker->epoll, EPOLL_CTL_ADD, ep->socket, &event))
        shm_ep_break(ep, FANWIRE_ERR_SYSTEM, "cannot watch the socket", -errno);
}

static int map_rings(struct fanwire_ep *ep, int file, enum fanwire_role role)
{
    int error = file < 0 ? file : shm_memfd_map(file, 0, 2 * sizeof(struct ring), true, &ep->rings);
    struct ring *rings = ep->rings.bytes;

    if (error)
        return error;
    ep->out.ring = &rings[role == FANWIRE_PASSIVE];
    ep->in.ring = &rings[role != FANWIRE_PASSIVE];
    for (int i = 0; i < 2; i++)
        if (!shm_memfd_populate(&rings[i], offsetof(struct ring, bulk)))
            return -ENOMEM;
    return 0;
}

static void say_hello(struct fanwire_ep *ep)
{
    struct shm_message hello = {.kind = SHM_HELLO};
    int file = shm_memfd_create(2 * sizeof(struct ring));
    int error = map_rings(ep, file, FANWIRE_ACTIVE);

    ep->state = SHM_GREETING;
    memcpy(hello.token, ep->token, sizeof hello.token);
    if (error)
        shm_ep_break(ep, FANWIRE_ERR_SYSTEM, "cannot make the rings", error);
    else if ((error = shm_socket_send(ep->socket, &hello, file)) == -ETOOMANYREFS)
        shm_memfd_unmap(&ep->rings); /* the next look tries again */
    else if (error)
        shm_ep_break(ep, FANWIRE_ERR_UNREACHABLE, "cannot send the rings to the peer", error);
    else
        await(ep, SHM_AWAIT_WELCOME);
    if (file >= 0)
        close(file);
}

static void dial(struct fanwire_ep *ep)
{
    int error = shm_socket_dial(ep->socket, &ep->peer);

    ep->state = SHM_DIALLING;
    if (!error)
        say_hello(ep);
    else if (error == -EACCES)
        shm_ep_break(ep, FANWIRE_ERR_UNREACHABLE, "the peer runs as another user", 0);
    else if (error != -EAGAIN)
        shm_ep_break(ep, FANWIRE_ERR_UNREACHABLE, "cannot reach the peer", error);
}

/* False if nobody was calling. */
static bool answer(struct fanwire_ep *ep)
{
    int socket = shm_socket_accept(ep->socket, &ep->peer);

    if (socket >= 0) {
        close_socket(ep);
        ep->socket = socket;
        await(ep, SHM_AWAIT_HELLO);
    } else if (socket != -EAGAIN && socket != -EACCES) {
        shm_ep_break(ep, FANWIRE_ERR_SYSTEM, "cannot accept the peer", socket);
    }
    return socket != -EAGAIN;
}

/* The endpoint gets one try, so the comparison's timing gives nothing away. */
static void hear_hello(struct fanwire_ep *ep, const struct shm_message *hello, int file)
{
    int error;

    if (memcmp(hello->token, ep->token, sizeof ep->token) != 0)
        shm_ep_break(ep, FANWIRE_ERR_AUTH, "the peer has the wrong token", 0);
    else if ((error = map_rings(ep, file, FANWIRE_PASSIVE)))
        shm_ep_break(ep, FANWIRE_ERR_UNREACHABLE, "cannot map the peer's rings", error);
    else if ((error = shm_socket_send(ep->socket, &(struct shm_message){.kind = SHM_WELCOME}, -1)))
        shm_ep_break(ep, FANWIRE_ERR_UNREACHABLE, "cannot answer the peer", error);
    else
        ep->state = SHM_JOINED;
}

static void hear(struct fanwire_ep *ep, const struct shm_message *message, int file)
{
    bool connected = ep->state >= SHM_JOINED;

    if (message->kind == SHM_HELLO && ep->state == SHM_AWAIT_HELLO)
        hear_hello(ep, message, file);
    else if (message->kind == SHM_WELCOME && ep->state == SHM_AWAIT_WELCOME)
        ep->state = SHM_JOINED;
    else if (message->kind == SHM_GRANT && connected)
        shm_keep_grant(ep, message, file);
    else if (message->kind != SHM_DOORBELL || !connected)
        shm_ep_break(ep, FANWIRE_ERR_PROTOCOL, "the peer sent an unexpected message", 0);
}

bool shm_ep_receive(struct fanwire_ep *ep)
{
    struct shm_message message;
    int file;

    if (ep->error)
        return false;

    int error = shm_socket_receive(ep->socket, &message, &file);

    if (!error) {
        hear(ep, &message, file);
        if (file >= 0)
            close(file);
    } else if (error == -EPIPE && ep->state >= SHM_JOINED) {
        shm_ep_break(ep, FANWIRE_ERR_PEER_FAILED, "the peer died or closed the connection", 0);
    } else if (error == -EPIPE) {
        shm_ep_break(ep, FANWIRE_ERR_UNREACHABLE, "the peer died or refused the connection", 0);
    } else if (error != -EAGAIN) {
        shm_ep_break(ep, error == -EPROTO ? FANWIRE_ERR_PROTOCOL : FANWIRE_ERR_SYSTEM,
                     "cannot read the peer's message", error);
    }
    return !error;
}

/* True if there may be more to do. */
static bool serve(struct fanwire_ep *ep)
{
    for (int i = 0; i < BATCH; i++)
        if (ep->error || !(ep->state == SHM_LISTENING ? answer(ep) : shm_ep_receive(ep)))
            return false;
    return true;
}

void shm_look_at_sockets(struct fanwire_worker *worker)
{
    struct epoll_event ready[BATCH];
    int count = epoll_wait(worker->epoll, ready, BATCH, 0);
    bool more = count == BATCH;

    for (int i = 0; i < count; i++)
        more |= serve(ready[i].data.ptr);

    worker->polls_to_look = more;
    for (size_t i = 0; i < worker->ep_count; i++) {
        struct fanwire_ep *ep = worker->eps[i];

        if (ep->error || ep->state == SHM_CREATED || ep->state >= SHM_JOINED)
            continue;
        if (ep->state == SHM_DIALLING)
            dial(ep);
        else if (ep->state == SHM_GREETING)
            say_hello(ep);
        if (!more)
            worker->polls_to_look = POLLS_PER_LOOK_WHILE_CONNECTING;
    }
}

static bool make_room_for_ep(struct fanwire_worker *worker)
{
    if (worker->ep_count < worker->ep_capacity)
        return true;

    size_t capacity = 2 * worker->ep_capacity + 8;
    struct fanwire_ep **eps = reallocarray(worker->eps, capacity, sizeof(struct fanwire_ep *));

    if (!eps)
        return false;
    worker->eps = eps;
    worker->ep_capacity = capacity;
    return true;
}

fanwire_status shm_ep_create(struct fanwire_worker *worker, void *user, struct fanwire_ep **created,
                             struct fanwire_blob *address)
{
    const struct fanwire_host *host = worker->host;
    struct address own = {.version = htole32(SHM_VERSION)};
    struct fanwire_ep *ep = make_room_for_ep(worker) ? malloc(sizeof *ep) : NULL;

    if (!ep)
        return shm_fail(host, "cannot make an endpoint", -ENOMEM);
    host->random(host, &own.name, sizeof own.name);

    int socket = shm_socket_open(&own.name);

    if (socket < 0) {
        free(ep);
        return shm_fail(host, "cannot open a Unix socket", socket);
    }
    *ep = (struct fanwire_ep){.user = user, .worker = worker, .socket = socket};
    STAILQ_INIT(&ep->grants);
    worker->eps[worker->ep_count++] = ep;
    address->length = sizeof own;
    memcpy(address->bytes, &own, sizeof own);
    *created = ep;
    return FANWIRE_OK;
}

fanwire_status shm_ep_connect(struct fanwire_ep *ep, const struct fanwire_blob *peer,
                              enum fanwire_role role, const uint8_t token[FANWIRE_TOKEN_SIZE])
{
    const struct fanwire_host *host = ep->worker->host;
    struct address address;

    if (ep->state != SHM_CREATED || ep->error)
        return host->fail(host, FANWIRE_ERR_INVALID, "an endpoint connects only once");
    memcpy(&address, peer->bytes, sizeof address);
    if (peer->length != sizeof address || le32toh(address.version) != SHM_VERSION)
        return host->fail(host, FANWIRE_ERR_PROTOCOL,
                          "the peer's address is malformed, or from another version of shm");
    ep->peer = address.name;
    memcpy(ep->token, token, sizeof ep->token);

    if (role == FANWIRE_ACTIVE)
        dial(ep);
    else if (listen(ep->socket, SOMAXCONN))
        return shm_fail(host, "cannot listen on a Unix socket", -errno);
    else
        await(ep, SHM_LISTENING);
    ep->worker->polls_to_look = 1;
    return FANWIRE_OK;
}

void shm_ep_close(struct fanwire_ep *ep)
{
    close_socket(ep);
    shm_drop_grants(ep, NULL);
    shm_memfd_unmap(&ep->rings);
    ep->state = SHM_CLOSED;
}
