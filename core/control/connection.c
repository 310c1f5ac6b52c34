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

struct connection *connection_new(struct fw_control *control, struct port *port,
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
    if (connection->tunnel.id)
        LIST_REMOVE(connection, tunnel.link);
    connection->port->connections--;
    free(connection->inbox.bytes);
    free(connection);
}

void connection_assign(struct connection *connection, struct member *member, bool is_recall)
{
    struct calls *list = is_recall ? &member->recalls : &member->calls;

    connection->member = member;
    connection->is_recall = is_recall;
    LIST_INSERT_HEAD(list, connection, sibling);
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
    connection_assign(connection, member, member->state == MEMBER_UP);
    return FANWIRE_OK;
}

void connection_admit_stranger(struct connection *connection)
{
    struct fw_control *control = connection->control;
    struct connection *oldest;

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

static void answer(struct fw_control *control, struct port *port, struct fanwire_ep *ep)
{
    struct connection *connection = connection_new(control, port, ANSWERING);

    control->plugin->adopt(ep, connection);
    if (!connection) {
        control->plugin->ep_close(ep);
        return;
    }
    connection->ep = ep;
    connection_admit_stranger(connection);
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
    if (connection->tunnel.id)
        fw_log(connection->control->env, FANWIRE_LOG_INFO,
               "the link to member %u is broken, so it is reached through member %u", member->id,
               connection->tunnel.relay);
}

void connection_close(struct connection *connection)
{
    if (connection->state == CLOSING)
        return;
    if (connection->tunnel.id)
        connection_send(connection, CONTROL_CUT, NULL, 0);
    disown(connection, CLOSING);
    if (connection->tunnel.id)
        control_wake_at(connection->control, 0); /* to free it */
    else
        connection->control->plugin->ep_close(connection->ep);
}

/* Closing at once could lose the last frame. */
void connection_part(struct connection *connection)
{
    if (connection->tunnel.id || connection->cut_at) {
        connection_close(connection);
        return;
    }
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

/* A direct one, which the other end may have admitted already. */
static bool is_proved_recall(const struct connection *connection)
{
    return connection->is_recall && !connection->tunnel.id && connection->state == PROVED;
}

void connection_abandon(struct connection *connection)
{
    if ((connection->state == ESTABLISHED && !connection->tunnel.id) ||
        is_proved_recall(connection))
        connection_say_goodbye(connection, CONTROL_CUT, "");
    else
        connection_close(connection);
}

void connection_cut(struct connection *connection)
{
    if (connection->state == CLOSING || connection->cut_at)
        return;
    if (connection->state != ESTABLISHED || fw_is_guest(connection->member->id))
        connection_fail(connection, FANWIRE_ERR_UNREACHABLE, "the way to it was cut");
    else
        connection->cut_at = fw_now(connection->control->env) | 1;
    control_wake_at(connection->control, 0);
}

bool connection_is_ailing(const struct connection *connection, uint64_t now)
{
    return connection->cut_at || now >= connection->heard + connection->control->timeout / 2;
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
    else if (member && connection->is_recall && status != FANWIRE_ERR_PEER_FAILED)
        recall_failed(member, connection, status);
    else if (member && connection->is_recall)
        member_abandon(connection->control, member, reason);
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

void connection_post(struct connection *connection, const struct envelope *envelope,
                     const void *payload, size_t length)
{
    struct outgoing *out = calloc(1, sizeof(*out) + length);
    struct fw_writer header;

    if (!out) {
        connection->starved = true;
        control_wake_at(connection->control, 0);
        return;
    }
    header = fw_writer(out->op.send.header, FANWIRE_MAX_HEADER);
    fw_write8(&header, envelope->kind);
    fw_write32(&header, connection->position);
    fw_write32(&header, envelope->confirmed);
    if (envelope->tunnel) {
        fw_write64(&header, envelope->tunnel);
        fw_write32(&header, envelope->from);
        fw_write32(&header, envelope->to);
        fw_write32(&header, envelope->offset);
    }
    connection->position += length;
    out->op.send.header_length = header.length;
    out->op.data = out->payload;
    out->op.length = length;
    if (length)
        memcpy(out->payload, payload, length);
    TAILQ_INSERT_TAIL(&connection->queue, out, link);
    flush(connection);
}

void connection_send(struct connection *connection, enum control_frame kind, const void *payload,
                     size_t length)
{
    struct envelope envelope = {
        .kind = kind,
        .confirmed = connection->state == ESTABLISHED ? connection->member->recall.received : 0};

    if (connection->cut_at)
        return;
    if (connection->tunnel.id)
        relay_send(connection, &envelope, payload, length);
    else
        connection_post(connection, &envelope, payload, length);
}

static struct envelope decode_header(const struct fanwire_frame *frame)
{
    struct fw_reader header = fw_reader(frame->header, frame->header_length);
    struct envelope envelope;

    envelope.kind = fw_read8(&header);
    envelope.position = fw_read32(&header);
    envelope.confirmed = fw_read32(&header);
    envelope.tunnel = fw_read64(&header);
    envelope.from = fw_read32(&header);
    envelope.to = fw_read32(&header);
    envelope.offset = fw_read32(&header);
    return envelope;
}

void *connection_place(const struct fanwire_host *, void *user, const struct fanwire_frame *frame,
                       size_t offset, size_t *length)
{
    struct connection *connection = user;
    uint8_t *place;

    *length = frame->payload_length - offset;
    if (!connection)
        return NULL;
    /* A member's first messages may be placed before its WELCOME has been handled. */
    place = fw_inbox_place(&connection->inbox, decode_header(frame).position, frame->payload_length,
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

static void hear_member(struct connection *connection, const struct envelope *envelope,
                        struct fw_reader *body)
{
    struct member *member = connection->member;

    recall_confirm(member, envelope->confirmed);
    if (envelope->kind == CONTROL_MESSAGE) {
        if (recall_is_news(member))
            control_note(connection->control, member, FW_NOTE_MESSAGE, FANWIRE_OK, body->bytes,
                         body->left);
    } else if (envelope->kind == CONTROL_RESUME) {
        member->recall.arriving = fw_read32(body);
    } else if (is_goodbye(envelope->kind)) {
        hear_goodbye(connection, envelope->kind, body);
    } else if (envelope->kind != CONTROL_HEARTBEAT) {
        rendezvous_receive(connection, envelope->kind, body);
    }
}

static void count_as_heard(struct connection *connection)
{
    connection->heard = fw_now(connection->control->env);
    connection->quiet = false;
}

void connection_hear(struct connection *connection, const struct envelope *envelope,
                     struct fw_reader *body)
{
    if (connection->state == CLOSING || connection->cut_at)
        return;
    count_as_heard(connection);
    if (envelope->kind == CONTROL_CUT)
        connection_cut(connection);
    else if (connection->state == ESTABLISHED)
        hear_member(connection, envelope, body);
    else
        handshake_receive(connection, envelope->kind, body);
}

static void receive(struct connection *connection, const struct fanwire_frame *frame)
{
    struct envelope envelope = decode_header(frame);
    struct fw_reader body;

    if (!fw_inbox_arrive(&connection->inbox, envelope.position, frame->payload_length)) {
        connection_fail(connection, FANWIRE_ERR_PROTOCOL, "it sent a malformed frame");
        return;
    }
    body = fw_inbox_take(&connection->inbox);
    if (connection->state == PARTING) {
        if (!envelope.tunnel && (is_goodbye(envelope.kind) || envelope.kind == CONTROL_CUT))
            connection_close(connection);
    } else if (!envelope.tunnel) {
        connection_hear(connection, &envelope, &body);
    } else if (connection->state != ESTABLISHED || fw_is_guest(connection->member->id)) {
        connection_fail(connection, FANWIRE_ERR_PROTOCOL, "only members can be relayed");
    } else {
        count_as_heard(connection);
        relay_receive(connection, &envelope, &body);
    }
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
    } else if (event->kind == FANWIRE_EVENT_FAILED && !connection->cut_at) {
        if (connection->state == CALLING)
            recall_note_dial(connection->member, event->status);
        connection_fail(connection, FANWIRE_ERR_UNREACHABLE, "%s", event->reason);
    }
}

static void expire(struct connection *connection)
{
    struct fw_control *control = connection->control;
    struct member *member = connection->member;
    const char *timeout = fw_text(control->env, FW_OPTION_TIMEOUT);
    char complaint[128];

    if (is_proved_recall(connection)) {
        connection_abandon(connection);
        return;
    }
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

    if ((connection->quiet = control_has_come(control, at, now)))
        control_note(control, connection->member, FW_NOTE_QUIET, FANWIRE_OK, NULL, 0);
}

static uint64_t patience_of(const struct connection *connection)
{
    uint64_t timeout = connection->control->timeout;

    if (connection->state == PARTING)
        return fw_min(timeout, PARTING_TIME);
    /* These keep other recalls waiting. */
    if (connection->state != ESTABLISHED && (connection->tunnel.id || is_proved_recall(connection)))
        return timeout / HEARTBEATS;
    return timeout;
}

static void tend_tunnels(struct fw_control *control)
{
    for (struct connection *next, *it = LIST_FIRST(&control->tunnels); it; it = next) {
        next = LIST_NEXT(it, tunnel.link);
        if (it->state == CLOSING)
            connection_free(it);
        else if (!relay_is_there(it))
            connection_cut(it);
    }
}

void connection_check_pulse(struct fw_control *control, uint64_t now)
{
    bool beat = now >= control->heartbeat_at;
    struct connection *connection;

    if (beat)
        control->heartbeat_at = now + control->interval;
    tend_tunnels(control);
    TAILQ_FOREACH (connection, &control->connections, link) {
        uint64_t patience = patience_of(connection);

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
