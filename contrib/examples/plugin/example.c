/*
 * A complete transport, for processes on one host. An endpoint is a Unix datagram socket that is
 * connected to its peer's, and a frame is one datagram. The kernel keeps datagrams whole and in
 * order, and copies them at once, so no operation is ever pending.
 */
#include <errno.h>
#include <fanwire/plugin.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/queue.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define DEVICE "unix"

enum {
    MAX_PAYLOAD = 32 << 10,
    NAME_SIZE = 6, /* of the abstract name that Linux gives a socket: a zero and five digits */
    PROOF_SIZE = FANWIRE_TOKEN_SIZE / 2,
};

/* Starts each datagram. Anyone may send to a socket until it connects, hence the proof. */
struct prefix {
    uint8_t proof[PROOF_SIZE]; /* the sender's half of the token */
    uint8_t header_length;
    uint8_t header[FANWIRE_MAX_HEADER];
};

/* An endpoint in a state that ends in ING owes the host an event. */
enum state {
    NEW,
    CONNECTING,
    OPEN,
    FAILING,
    FAILED,
    CLOSING,
};

struct fanwire_ep {
    TAILQ_ENTRY(fanwire_ep) link;
    struct fanwire_worker *worker;
    void *user;
    int socket;
    enum state state;
    bool refused; /* a send got FANWIRE_AGAIN, so WRITABLE is owed */
    uint8_t own_proof[PROOF_SIZE], peer_proof[PROOF_SIZE];
};

struct fanwire_worker {
    const struct fanwire_host *host;
    TAILQ_HEAD(, fanwire_ep) eps;
    int epoll;
    uint8_t payload[MAX_PAYLOAD];
};

static fanwire_status system_error(const struct fanwire_host *host, const char *call)
{
    return host->fail(host, FANWIRE_ERR_SYSTEM, "%s: %s", call, strerror(errno));
}

static fanwire_status query(const struct fanwire_host *, bool, fanwire_found_fn *found, void *list)
{
    const struct fanwire_device device = {
        .size = sizeof(device),
        .name = DEVICE,
        .capabilities = FANWIRE_CAP_SAME_HOST | FANWIRE_CAP_ONLY_NAMED,
        .priority = FANWIRE_PRIORITY_SOCKETS,
        .max_payload = MAX_PAYLOAD,
    };

    found(list, &device);
    return FANWIRE_OK;
}

static fanwire_status open_worker(const struct fanwire_host *host, const char *device,
                                  struct fanwire_worker **out)
{
    struct fanwire_worker *worker;
    fanwire_status status;

    if (!device || strcmp(device, DEVICE) != 0)
        return host->fail(host, FANWIRE_ERR_INVALID, "the only device is '" DEVICE "'");
    if (!(worker = calloc(1, sizeof(*worker))))
        return host->fail(host, FANWIRE_ERR_NO_MEMORY, "out of memory");
    if ((worker->epoll = epoll_create1(EPOLL_CLOEXEC)) < 0) {
        status = system_error(host, "epoll_create1");
        free(worker);
        return status;
    }
    worker->host = host;
    TAILQ_INIT(&worker->eps);
    *out = worker;
    return FANWIRE_OK;
}

static void close_worker(struct fanwire_worker *worker)
{
    close(worker->epoll);
    free(worker);
}

static fanwire_status ep_create(struct fanwire_worker *worker, void *user, struct fanwire_ep **out,
                                struct fanwire_blob *address)
{
    struct fanwire_ep *ep = calloc(1, sizeof(*ep));
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    socklen_t size = sizeof(name);
    fanwire_status status;

    if (!ep)
        return worker->host->fail(worker->host, FANWIRE_ERR_NO_MEMORY, "out of memory");
    /* Binding to no name at all asks the kernel to pick one. */
    ep->socket = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (ep->socket < 0 || bind(ep->socket, (struct sockaddr *)&name, sizeof(name.sun_family)) ||
        getsockname(ep->socket, (struct sockaddr *)&name, &size) ||
        epoll_ctl(worker->epoll, EPOLL_CTL_ADD, ep->socket, &(struct epoll_event){})) {
        status = system_error(worker->host, "cannot make a socket");
        if (ep->socket >= 0)
            close(ep->socket);
        free(ep);
        return status;
    }
    ep->worker = worker;
    ep->user = user;
    TAILQ_INSERT_TAIL(&worker->eps, ep, link);
    address->length = NAME_SIZE;
    memcpy(address->bytes, name.sun_path, NAME_SIZE);
    *out = ep;
    return FANWIRE_OK;
}

static fanwire_status ep_connect(struct fanwire_ep *ep, const struct fanwire_blob *peer,
                                 enum fanwire_role role, const uint8_t token[FANWIRE_TOKEN_SIZE])
{
    const struct fanwire_host *host = ep->worker->host;
    struct sockaddr_un name = {.sun_family = AF_UNIX};

    if (peer->length != NAME_SIZE || peer->bytes[0])
        return host->fail(host, FANWIRE_ERR_PROTOCOL, "the peer's address is malformed");
    memcpy(name.sun_path, peer->bytes, NAME_SIZE);
    if (connect(ep->socket, (struct sockaddr *)&name, sizeof(name.sun_family) + NAME_SIZE))
        return host->fail(host, FANWIRE_ERR_UNREACHABLE, "connect: %s", strerror(errno));
    memcpy(ep->own_proof, token + (role == FANWIRE_ACTIVE ? 0 : PROOF_SIZE), PROOF_SIZE);
    memcpy(ep->peer_proof, token + (role == FANWIRE_ACTIVE ? PROOF_SIZE : 0), PROOF_SIZE);
    ep->state = CONNECTING;
    return FANWIRE_OK;
}

/* A forked child may hold the socket too, so close alone would neither end it nor the watch. */
static void hang_up(struct fanwire_ep *ep, enum state state)
{
    if (ep->state < FAILING) {
        epoll_ctl(ep->worker->epoll, EPOLL_CTL_DEL, ep->socket, NULL);
        shutdown(ep->socket, SHUT_RDWR);
        close(ep->socket);
    }
    ep->state = state;
}

static void ep_close(struct fanwire_ep *ep)
{
    hang_up(ep, CLOSING);
}

static fanwire_status send_frame(struct fanwire_ep *ep, struct fanwire_op *op)
{
    const struct fanwire_host *host = ep->worker->host;
    struct prefix prefix = {.header_length = op->send.header_length};
    struct iovec parts[] = {{&prefix, sizeof(prefix)}, {op->data, op->length}};
    fanwire_status status;

    if (ep->state != OPEN)
        return host->fail(host, FANWIRE_ERR_ABORTED, "the endpoint is not connected");
    if (op->length > MAX_PAYLOAD || op->send.header_length > FANWIRE_MAX_HEADER)
        return host->fail(host, FANWIRE_ERR_LIMIT, "the frame is too large");
    memcpy(prefix.proof, ep->own_proof, PROOF_SIZE);
    memcpy(prefix.header, op->send.header, op->send.header_length);
    if (sendmsg(ep->socket, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, MSG_NOSIGNAL) > 0)
        return FANWIRE_OK;
    if (errno == EAGAIN) {
        ep->refused = true;
        return FANWIRE_AGAIN;
    }
    status = host->fail(host, FANWIRE_ERR_ABORTED, "sendmsg: %s", strerror(errno));
    hang_up(ep, FAILING);
    return status;
}

/* The host may want the payload in many pieces, and may not want some of them. */
static void deliver(struct fanwire_ep *ep, const struct fanwire_frame *frame)
{
    const struct fanwire_host *host = ep->worker->host;

    for (size_t offset = 0, length; offset < frame->payload_length; offset += length) {
        void *to = host->place(host, ep->user, frame, offset, &length);

        if (to)
            memcpy(to, ep->worker->payload + offset, length);
    }
}

static bool receive(struct fanwire_ep *ep, struct fanwire_frame *frame)
{
    struct prefix prefix;
    struct iovec parts[] = {{&prefix, sizeof(prefix)}, {ep->worker->payload, MAX_PAYLOAD}};
    ssize_t size = recvmsg(ep->socket, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, 0);

    if (size < 0 && errno != EAGAIN)
        hang_up(ep, FAILING);
    if (size < (ssize_t)sizeof(prefix) || prefix.header_length > FANWIRE_MAX_HEADER ||
        memcmp(prefix.proof, ep->peer_proof, PROOF_SIZE) != 0)
        return false;
    frame->payload_length = size - sizeof(prefix);
    frame->header_length = prefix.header_length;
    memcpy(frame->header, prefix.header, prefix.header_length);
    deliver(ep, frame);
    return true;
}

static bool next_event(struct fanwire_ep *ep, struct fanwire_event *event)
{
    *event = (struct fanwire_event){.user = ep->user};
    switch (ep->state) {
    case CONNECTING:
        ep->state = OPEN;
        event->kind = FANWIRE_EVENT_CONNECTED;
        return true;
    case OPEN:
        if (ep->refused && poll(&(struct pollfd){ep->socket, POLLOUT, 0}, 1, 0) > 0) {
            ep->refused = false;
            event->kind = FANWIRE_EVENT_WRITABLE;
            return true;
        }
        event->kind = FANWIRE_EVENT_RECEIVED;
        return receive(ep, &event->frame);
    case FAILING:
        ep->state = FAILED;
        event->kind = FANWIRE_EVENT_FAILED;
        event->status = FANWIRE_ERR_PEER_FAILED;
        event->reason = "the peer has gone";
        return true;
    default:
        return false;
    }
}

static size_t poll_worker(struct fanwire_worker *worker, struct fanwire_event *events,
                          size_t capacity)
{
    struct fanwire_ep *ep = TAILQ_FIRST(&worker->eps), *next;
    size_t count = 0;

    if (ep) { /* each poll starts with another endpoint, so that a busy one starves none */
        TAILQ_REMOVE(&worker->eps, ep, link);
        TAILQ_INSERT_TAIL(&worker->eps, ep, link);
    }
    for (ep = TAILQ_FIRST(&worker->eps); ep && count < capacity; ep = next) {
        next = TAILQ_NEXT(ep, link);
        if (ep->state == CLOSING) {
            events[count++] =
                (struct fanwire_event){.kind = FANWIRE_EVENT_CLOSED, .user = ep->user};
            TAILQ_REMOVE(&worker->eps, ep, link);
            free(ep);
            continue;
        }
        while (count < capacity && next_event(ep, &events[count]))
            count++;
    }
    return count;
}

/* The watches are level-triggered, so a datagram that came before this call wakes the host too. */
static bool arm(struct fanwire_worker *worker, int *fd)
{
    struct fanwire_ep *ep;

    *fd = worker->epoll;
    TAILQ_FOREACH (ep, &worker->eps, link) {
        struct epoll_event watch = {.events = EPOLLIN | (ep->refused ? EPOLLOUT : 0)};

        if (ep->state == NEW || ep->state == FAILED)
            continue;
        if (ep->state != OPEN || epoll_ctl(worker->epoll, EPOLL_CTL_MOD, ep->socket, &watch))
            return false;
    }
    return true;
}

const struct fanwire_plugin fanwire_plugin = {
    .abi_major = FANWIRE_PLUGIN_ABI,
    .struct_size = sizeof(struct fanwire_plugin),
    .name = "example",
    .query = query,
    .open = open_worker,
    .close = close_worker,
    .ep_create = ep_create,
    .ep_connect = ep_connect,
    .ep_close = ep_close,
    .send = send_frame,
    .poll = poll_worker,
    .arm = arm,
};
