/* Frames over an open socket. Each is a prefix, the header and the payload. */
#include "tcp.h"

#include <errno.h>
#include <linux/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>

struct prefix {
    uint32_t payload_length;
    uint16_t header_length;
    uint16_t magic; /* so that some other protocol is turned away by its first bytes */
};

enum {
    MAGIC = 0xf7a1,
    COPY_LIMIT = 4096, /* up to here a copy is cheaper than a system call of its own */
    SHORT_READ = 256,  /* enough for the next header */
    READS_PER_TURN = 8,
    /* A dead path would be tried for a quarter of an hour, though the host may have another. */
    PATIENCE_MS = 10000,
};

static size_t min_size(size_t a, size_t b)
{
    return a < b ? a : b;
}

void tcp_stream_open(struct fanwire_ep *ep)
{
    int on = 1, patience = PATIENCE_MS;

    if (ep->worker->on_device)
        setsockopt(ep->fd, IPPROTO_TCP, TCP_USER_TIMEOUT, &patience, sizeof(patience));
    setsockopt(ep->fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    ep->out.bytes = malloc(TCP_OUTPUT_SIZE);
    ep->in.bytes = malloc(TCP_INPUT_SIZE);
    if (!ep->out.bytes || !ep->in.bytes) {
        tcp_ep_fail(ep, FANWIRE_ERR_NO_MEMORY, "out of memory");
        return;
    }
    ep->state = TCP_OPEN;
    ep->out.blocked = false;
    ep->in.readable = true;
    tcp_ep_schedule(ep);
}

/* Returns true if everything has gone into the socket. */
static bool write_out(struct fanwire_ep *ep)
{
    struct tcp_output *out = &ep->out;
    struct iovec parts[2] = {{out->bytes + out->start, out->end - out->start}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
    size_t buffered = parts[0].iov_len;
    ssize_t sent;

    if (out->op)
        parts[1] =
            (struct iovec){(char *)out->op->data + out->op_sent, out->op->length - out->op_sent};
    if (!buffered && !out->op)
        return true;
    if (out->blocked || out->error)
        return false;

    sent = out->op ? sendmsg(ep->fd, &message, MSG_NOSIGNAL)
                   : send(ep->fd, parts[0].iov_base, buffered, MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN) {
        /* What the peer sent before it went is still to be read; the failure comes after that. */
        out->error = errno;
        ep->in.readable = ep->in.hung_up = true;
        tcp_ep_schedule(ep);
        return false;
    }
    if (sent > 0) {
        out->start += min_size(sent, buffered);
        out->op_sent += sent - min_size(sent, buffered);
    }
    if (out->start == out->end)
        out->start = out->end = 0;
    out->blocked = sent != (ssize_t)(buffered + parts[1].iov_len);
    return !out->blocked;
}

void tcp_stream_flush(struct fanwire_ep *ep)
{
    if (!write_out(ep))
        return;
    if (ep->out.op)
        tcp_ep_finish_op(ep, FANWIRE_OK);
    if (ep->out.refused)
        tcp_ep_report(ep, FANWIRE_EVENT_WRITABLE);
    ep->out.refused = false;
}

static void append(struct tcp_output *out, const void *bytes, size_t length)
{
    if (length)
        memcpy(out->bytes + out->end, bytes, length);
    out->end += length;
}

fanwire_status tcp_send(struct fanwire_ep *ep, struct fanwire_op *op)
{
    const struct fanwire_host *host = ep->worker->host;
    struct tcp_output *out = &ep->out;
    struct prefix prefix = {htole32(op->length), htole16(op->send.header_length), htole16(MAGIC)};
    bool copy = op->length <= COPY_LIMIT;
    size_t needed = sizeof(prefix) + op->send.header_length + (copy ? op->length : 0);

    if (ep->state != TCP_OPEN)
        return host->fail(host, FANWIRE_ERR_ABORTED, "the endpoint is not connected");
    if (op->length > TCP_MAX_PAYLOAD || op->send.header_length > FANWIRE_MAX_HEADER)
        return host->fail(host, FANWIRE_ERR_LIMIT, "the frame is too large");
    if (out->op || ep->done || (out->end + needed > TCP_OUTPUT_SIZE && !write_out(ep))) {
        out->refused = true;
        tcp_ep_schedule(ep);
        return FANWIRE_AGAIN;
    }

    append(out, &prefix, sizeof(prefix));
    append(out, op->send.header, op->send.header_length);
    if (copy) {
        append(out, op->data, op->length);
        if (op->flags & FANWIRE_OP_MORE)
            tcp_ep_schedule(ep);
        else
            write_out(ep);
        return FANWIRE_OK;
    }
    out->op = op;
    out->op_sent = 0;
    if (!write_out(ep))
        return FANWIRE_PENDING;
    out->op = NULL;
    return FANWIRE_OK;
}

/* Starts the next frame, if its header has been read. */
static bool parse_header(struct fanwire_ep *ep)
{
    struct tcp_input *in = &ep->in;
    struct prefix prefix;

    if (in->end - in->start < sizeof(prefix))
        return false;
    memcpy(&prefix, in->bytes + in->start, sizeof(prefix));
    in->frame.payload_length = le32toh(prefix.payload_length);
    in->frame.header_length = le16toh(prefix.header_length);
    if (le16toh(prefix.magic) != MAGIC || in->frame.header_length > FANWIRE_MAX_HEADER ||
        in->frame.payload_length > TCP_MAX_PAYLOAD) {
        tcp_ep_fail(ep, FANWIRE_ERR_PROTOCOL, "the other end does not speak this protocol");
        return false;
    }
    if (in->end - in->start < sizeof(prefix) + in->frame.header_length)
        return false;
    memcpy(in->frame.header, in->bytes + in->start + sizeof(prefix), in->frame.header_length);
    in->start += sizeof(prefix) + in->frame.header_length;
    in->placed = 0;
    in->in_frame = true;
    if (in->frame.payload_length)
        in->bulk = in->frame.payload_length > 2 * COPY_LIMIT;
    return true;
}

static struct iovec next_place(struct fanwire_ep *ep)
{
    const struct fanwire_host *host = ep->worker->host;
    struct iovec place = {NULL, 0};

    place.iov_base = host->place(host, ep->user, &ep->in.frame, ep->in.placed, &place.iov_len);
    return place;
}

/* Uses up what has been read ahead. Returns true at the end of a frame. */
static bool parse(struct fanwire_ep *ep)
{
    struct tcp_input *in = &ep->in;

    if (!in->in_frame && !parse_header(ep))
        return false;
    while (in->placed < in->frame.payload_length && in->start < in->end) {
        struct iovec place = next_place(ep);
        size_t length = min_size(place.iov_len, in->end - in->start);

        if (place.iov_base)
            memcpy(place.iov_base, in->bytes + in->start, length);
        in->start += length;
        in->placed += length;
    }
    return in->placed == in->frame.payload_length;
}

/* One read: the rest of a payload straight into its place, and then a look ahead. */
static void read_in(struct fanwire_ep *ep)
{
    struct tcp_input *in = &ep->in;
    struct iovec parts[2] = {{NULL, 0}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
    bool far = !in->bulk;
    ssize_t got;

    memmove(in->bytes, in->bytes + in->start, in->end - in->start);
    in->end -= in->start;
    in->start = 0;
    if (in->in_frame) {
        parts[0] = next_place(ep);
        far |= !parts[0].iov_base || parts[0].iov_len < COPY_LIMIT;
        if (!parts[0].iov_base)
            parts[0].iov_len = 0;
    }
    parts[1] = (struct iovec){in->bytes + in->end, far ? TCP_INPUT_SIZE - in->end : SHORT_READ};

    got = parts[0].iov_len ? recvmsg(ep->fd, &message, 0)
                           : recv(ep->fd, parts[1].iov_base, parts[1].iov_len, 0);
    if (got > 0) {
        in->placed += min_size(got, parts[0].iov_len);
        in->end += got - min_size(got, parts[0].iov_len);
        /* A short read has emptied the socket, but no new edge will announce an end behind it. */
        in->readable = in->hung_up || (size_t)got == parts[0].iov_len + parts[1].iov_len;
    } else if (got < 0 && errno == EAGAIN && !ep->out.error) {
        in->readable = false;
    } else if (got < 0 || ep->out.error) {
        tcp_ep_fail(ep, FANWIRE_ERR_PEER_FAILED, "%s",
                    strerror(ep->out.error ? ep->out.error : errno));
    } else {
        tcp_ep_fail(ep, FANWIRE_ERR_PEER_FAILED, "the connection was closed");
    }
}

bool tcp_stream_try(struct fanwire_ep *ep)
{
    size_t unread = ep->in.end - ep->in.start;

    if (ep->state != TCP_OPEN || ep->in.in_frame)
        return false;
    read_in(ep);
    if (ep->in.end - ep->in.start > unread)
        tcp_ep_schedule(ep);
    return ep->is_busy;
}

/* Returns true if there may be more than this turn has allowed. */
bool tcp_stream_receive(struct fanwire_ep *ep, struct tcp_batch *batch)
{
    for (int reads = 0; ep->state == TCP_OPEN;) {
        if (batch->count == batch->capacity)
            return true;
        if (parse(ep)) {
            struct fanwire_event *event = &batch->events[batch->count++];

            event->kind = FANWIRE_EVENT_RECEIVED;
            event->status = FANWIRE_OK;
            event->user = ep->user;
            event->frame = ep->in.frame;
            ep->in.in_frame = false;
        } else if (ep->state == TCP_OPEN) {
            if (!ep->in.readable || reads++ == READS_PER_TURN)
                return ep->in.readable;
            read_in(ep);
        }
    }
    return false;
}
