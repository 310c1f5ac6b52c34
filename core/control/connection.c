/* One connection of the control channel: its frames, its heartbeats and its end. */
#include "internal.h"

enum {
    MAX_STRANGERS = 1024, /* past this, the oldest makes way */
    STRANGER_LIMIT = 1024,
    MEMBER_LIMIT = 128 * FW_MAX_CONTROL_MESSAGE, /* more than one poll can bring */
};

#define PARTING_TIME FW_SECOND

static bool is_stranger(const struct connection *connection)
{
    return connection->state == ANSWERING || connection->state == CHALLENGED;
}

static struct connection *connection_new(struct fw_control *control, struct port *port,
                                         enum connection_state state)
{
    struct connection *connection = calloc(1, sizeof(*connection));

    if (!connection)
        return NULL;
    connection->control = control;
    connection->port = port;
    port->connections++;
    connection->state = state;
    connection->heard = fw_now(control->env);
    TAILQ_INIT(&connection->queue);
    TAILQ_INSERT_TAIL(&control->connections, connection, link);
    control_wake_at(control, connection->heard + control->interval);
    return connection;
}

static void connection_free(struct connection *connection)
{
    FW_FOREACH_SAFE (out, &connection->queue, link)
        free(out);
    TAILQ_REMOVE(&connection->control->connections, connection, link);
    connection->port->connections--;
    free(connection->inbox.bytes);
    free(connection);
}

fanwire_status connection_call(struct fw_control *control, struct member *member,
                               const char *address)
{
    struct connection *connection = connection_new(control, control->home, CALLING);
    fanwire_status status;

    if (!connection)
        return fw_no_memory();
    if ((status =
             control->plugin->dial(control->home->worker, address, connection, &connection->ep))) {
        connection_free(connection);
        return status;
    }
    connection->member = member;
    LIST_INSERT_HEAD(&member->calls, connection, sibling);
    return FANWIRE_OK;
}

static void answer(struct fw_control *control, struct port *port, struct fanwire_ep *ep)
{
    struct connection *connection = connection_new(control, port, ANSWERING), *oldest;

    control->plugin->adopt(ep, connection);
    if (!connection) {
        control->plugin->ep_close(ep);
        return;
    }
    connection->ep = ep;
    control->strangers++;
    if (control->phase == LEAVING) {
        connection_close(connection);
    } else if (control->strangers > MAX_STRANGERS) {
        TAILQ_FOREACH (oldest, &control->connections, link) {
            if (is_stranger(oldest)) {
                connection_close(oldest);
                break;
            }
        }
    }
}

/* Takes the connection out of its member's hands, or out of the count of strangers. */
static void disown(struct connection *connection, enum connection_state next)
{
    if (is_stranger(connection))
        connection->control->strangers--;
    else if (connection->state == ESTABLISHED)
        connection->member->connection = NULL;
    else if (connection->member)
        LIST_REMOVE(connection, sibling);
    connection->member = NULL;
    connection->state = next;
}

void connection_establish(struct connection *connection, struct member *member)
{
    disown(connection, ESTABLISHED);
    connection->member = member;
    member->connection = connection;
}

void connection_close(struct connection *connection)
{
    if (connection->state == CLOSING)
        return;
    disown(connection, CLOSING);
    connection->control->plugin->ep_close(connection->ep);
}

/* Closing at once could lose the last frame. */
void connection_part(struct connection *connection)
{
    disown(connection, PARTING);
    connection->heard = fw_now(connection->control->env);
    control_wake_at(connection->control, connection->heard + PARTING_TIME);
}

void connection_say_goodbye(struct connection *connection, enum control_frame kind,
                            const char *complaint)
{
    connection_send(connection, kind, complaint, strlen(complaint));
    connection_part(connection);
}

void connection_fail(struct connection *connection, fanwire_status status, const char *format, ...)
{
    struct member *member = connection->member;
    bool established = connection->state == ESTABLISHED;
    char reason[FW_MESSAGE_SIZE];
    va_list args;

    va_start(args, format);
    vsnprintf(reason, sizeof(reason), format, args);
    va_end(args);
    if (is_stranger(connection))
        fw_log(connection->control->env, FANWIRE_LOG_DEBUG, "dropped a caller: %s", reason);
    connection_close(connection);
    if (established)
        member_down(connection->control, member, FANWIRE_ERR_PEER_FAILED, "%s has died: %s",
                    member_name(member).text, reason);
    else if (member)
        member_call_failed(connection->control, member, status, reason);
}

/* An error needs no handling here: FAILED follows it, behind the frames that are still to be read.
 */
static void flush(struct connection *connection)
{
    FW_FOREACH_SAFE (out, &connection->queue, link) {
        fanwire_status status;

        if (connection->blocked || connection->state == CLOSING)
            return;
        out->op.flags = TAILQ_NEXT(out, link) ? FANWIRE_OP_MORE : 0;
        status = connection->control->plugin->send(connection->ep, &out->op);
        connection->blocked = status == FANWIRE_AGAIN;
        if (connection->blocked)
            return;
        TAILQ_REMOVE(&connection->queue, out, link);
        if (status != FANWIRE_PENDING)
            free(out);
    }
}

void connection_send(struct connection *connection, enum control_frame kind, const void *payload,
                     size_t length)
{
    struct outgoing *out = calloc(1, sizeof(*out) + length);
    struct fw_writer header;

    if (!out) {
        connection->starved = true;
        control_wake_at(connection->control, 0);
        return;
    }
    header = fw_writer(out->op.send.header, FANWIRE_MAX_HEADER);
    fw_write8(&header, kind);
    fw_write32(&header, connection->position);
    connection->position += length;
    out->op.send.header_length = header.length;
    out->op.data = out->payload;
    out->op.length = length;
    if (length)
        memcpy(out->payload, payload, length);
    TAILQ_INSERT_TAIL(&connection->queue, out, link);
    flush(connection);
}

static uint32_t decode_header(const struct fanwire_frame *frame, enum control_frame *kind)
{
    struct fw_reader header = fw_reader(frame->header, frame->header_length);

    *kind = fw_read8(&header);
    return fw_read32(&header);
}

void *connection_place(const struct fanwire_host *, void *user, const struct fanwire_frame *frame,
                       size_t offset, size_t *length)
{
    struct connection *connection = user;
    enum control_frame kind;
    uint8_t *place;

    *length = frame->payload_length - offset;
    if (!connection)
        return NULL;
    /* A member's first messages may be placed before its WELCOME has been handled. */
    place = fw_inbox_place(&connection->inbox, decode_header(frame, &kind), frame->payload_length,
                           connection->state == ESTABLISHED || connection->state == PROVED
                               ? MEMBER_LIMIT
                               : STRANGER_LIMIT);
    return place ? place + offset : NULL;
}

static void hear_goodbye(struct connection *connection, enum control_frame kind,
                         const struct fw_reader *complaint)
{
    struct fw_control *control = connection->control;
    struct member *member = connection->member;

    connection_close(connection);
    member->forgiven = kind == CONTROL_FAREWELL;
    member->has_given_up = complaint->left;
    member->left = !complaint->left && !member->forgiven;
    if (complaint->left)
        member_down(control, member, FANWIRE_ERR_PEER_FAILED, "%s has given up on this one: %.*s",
                    member_name(member).text, (int)complaint->left, (const char *)complaint->bytes);
    else
        member_down(control, member, FANWIRE_ERR_PEER_LEFT, "%s has %s", member_name(member).text,
                    member->forgiven ? "removed this one" : "left");
}

static bool is_goodbye(enum control_frame kind)
{
    return kind == CONTROL_GOODBYE || kind == CONTROL_FAREWELL;
}

static void receive(struct connection *connection, const struct fanwire_frame *frame)
{
    enum control_frame kind;
    struct fw_reader body;

    if (!fw_inbox_arrive(&connection->inbox, decode_header(frame, &kind), frame->payload_length)) {
        connection_fail(connection, FANWIRE_ERR_PROTOCOL, "it sent a malformed frame");
        return;
    }
    body = fw_inbox_take(&connection->inbox);
    if (connection->state == PARTING) {
        if (is_goodbye(kind))
            connection_close(connection);
        return;
    }
    connection->heard = fw_now(connection->control->env);
    connection->quiet = false;
    if (connection->state != ESTABLISHED)
        handshake_receive(connection, kind, &body);
    else if (kind == CONTROL_MESSAGE)
        control_note(connection->control, connection->member, FW_NOTE_MESSAGE, FANWIRE_OK,
                     body.bytes, body.left);
    else if (is_goodbye(kind))
        hear_goodbye(connection, kind, &body);
    else if (kind != CONTROL_HEARTBEAT)
        rendezvous_receive(connection, kind, &body);
}

void connection_handle(struct fw_control *control, struct port *port,
                       const struct fanwire_event *event)
{
    struct connection *connection = event->user;

    if (event->kind == FANWIRE_EVENT_ACCEPTED) {
        answer(control, port, event->ep);
    } else if (event->kind == FANWIRE_EVENT_DONE) {
        free(FW_CONTAINER(event->op, struct outgoing, op));
    } else if (connection && event->kind == FANWIRE_EVENT_CLOSED) {
        connection_free(connection);
    } else if (!connection || connection->state == CLOSING) {
        return;
    } else if (event->kind == FANWIRE_EVENT_CONNECTED) {
        handshake_start(connection);
    } else if (event->kind == FANWIRE_EVENT_RECEIVED) {
        receive(connection, &event->frame);
    } else if (event->kind == FANWIRE_EVENT_WRITABLE) {
        connection->blocked = false;
        flush(connection);
    } else if (event->kind == FANWIRE_EVENT_FAILED) {
        connection_fail(connection, FANWIRE_ERR_UNREACHABLE, "%s", event->reason);
    }
}

static void expire(struct connection *connection)
{
    struct fw_control *control = connection->control;
    struct member *member = connection->member;
    const char *timeout = fw_text(control->env, FW_OPTION_TIMEOUT);
    char complaint[128];

    if (connection->state != ESTABLISHED) {
        connection_fail(connection, FANWIRE_ERR_TIMEOUT, "no answer for %s", timeout);
        return;
    }
    snprintf(complaint, sizeof(complaint), FW_SILENCE, timeout);
    connection_say_goodbye(connection, CONTROL_GOODBYE, complaint);
    member_down(control, member, FANWIRE_ERR_PEER_FAILED, "%s " FW_FROZEN "%s",
                member_name(member).text, complaint);
}

static void note_if_quiet(struct connection *connection, uint64_t now)
{
    struct fw_control *control = connection->control;
    uint64_t at = connection->heard + control->timeout - fw_control_grace(control->env);

    if ((connection->quiet = now >= at))
        control_note(control, connection->member, FW_NOTE_QUIET, FANWIRE_OK, NULL, 0);
    else
        control_wake_at(control, at);
}

void connection_check_pulse(struct fw_control *control, uint64_t now)
{
    bool beat = now >= control->heartbeat_at;
    struct connection *connection;

    if (beat)
        control->heartbeat_at = now + control->interval;
    TAILQ_FOREACH (connection, &control->connections, link) {
        uint64_t patience = connection->state == PARTING ? fw_min(control->timeout, PARTING_TIME)
                                                         : control->timeout;

        if (connection->state == CLOSING)
            continue;
        if (connection->starved)
            connection_fail(connection, FANWIRE_ERR_NO_MEMORY, "this member ran out of memory");
        else if (now >= connection->heard + patience)
            expire(connection);
        else if (beat && connection->state == ESTABLISHED && TAILQ_EMPTY(&connection->queue))
            connection_send(connection, CONTROL_HEARTBEAT, NULL, 0);
        if (connection->state == ESTABLISHED && !connection->quiet)
            note_if_quiet(connection, now);
        control_wake_at(control, fw_min(control->heartbeat_at, connection->heard + patience));
    }
}
