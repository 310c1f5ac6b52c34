/*
 * Tunnels: connections whose frames pass through a third member, between two that cannot reach each
 * other. The handshake and all that follows are the same as on a direct one.
 *
 * The relay keeps no state. It passes each frame on over its own direct connection, or sends back
 * CONTROL_CUT; and it calls a member that it lacks, so that the next attempt gets through.
 */
#include "internal.h"

static bool can_carry(const struct connection *connection, uint64_t now)
{
    return connection && connection->state == ESTABLISHED && !connection->tunnel.id &&
           !fw_is_guest(connection->member->id) && !connection_is_ailing(connection, now);
}

static struct connection *find_carrier(struct fw_control *control, uint32_t id)
{
    const struct member *member = fw_idmap_find(&control->by_id, id);

    return member && can_carry(member->connection, fw_now(control->env)) ? member->connection
                                                                         : NULL;
}

uint32_t relay_choose(const struct fw_control *control, const struct member *member, uint32_t from)
{
    uint64_t now = fw_now(control->env), nearest = UINT64_MAX;
    const struct connection *it;

    TAILQ_FOREACH (it, &control->connections, link)
        if (can_carry(it, now) && it->member != member)
            nearest = fw_min(nearest, it->member->id - from);
    return nearest == UINT64_MAX ? FANWIRE_NOBODY : from + (uint32_t)nearest;
}

bool relay_is_there(const struct connection *connection)
{
    return find_carrier(connection->control, connection->tunnel.relay);
}

void relay_send(struct connection *connection, struct envelope *envelope, const void *payload,
                size_t length)
{
    struct fw_control *control = connection->control;
    struct connection *carrier = find_carrier(control, connection->tunnel.relay);

    envelope->tunnel = connection->tunnel.id;
    envelope->from = control->self.id;
    envelope->to = connection->tunnel.far_end;
    envelope->offset = connection->tunnel.sent;
    connection->tunnel.sent += length;
    if (carrier)
        connection_post(carrier, envelope, payload, length);
    else
        control_wake_at(control, 0); /* to find it cut */
}

static void send_back(struct connection *carrier, const struct envelope *envelope, bool calling)
{
    struct envelope cut = {.kind = CONTROL_CUT,
                           .tunnel = envelope->tunnel,
                           .from = envelope->to,
                           .to = envelope->from};

    if (envelope->kind != CONTROL_CUT)
        connection_post(carrier, &cut, "", calling);
}

/* Returns whether a connection may be there soon. */
static bool call_as_a_favour(struct fw_control *control, uint32_t id)
{
    struct member *member = fw_is_guest(id) ? NULL : fw_idmap_find(&control->by_id, id);

    if (!member || !member->addresses || control->phase != STAYING)
        return false;
    if (member->state == MEMBER_IDLE && fw_now(control->env) >= member->next_favour_at) {
        member_want(control, member);
        member->as_a_favour = true;
    }
    return member->state == MEMBER_WANTED;
}

static void pass_on(struct connection *carrier, const struct envelope *envelope,
                    const struct fw_reader *body)
{
    struct fw_control *control = carrier->control;
    struct connection *onward = find_carrier(control, envelope->to);

    if (onward && envelope->kind == CONTROL_MESSAGE) {
        control->relayed_at = fw_now(control->env);
        control->relayed_tunnel = envelope->tunnel;
    } else if (envelope->kind == CONTROL_CUT && envelope->tunnel == control->relayed_tunnel) {
        control->relayed_at = 0;
    }
    if (onward)
        connection_post(onward, envelope, body->bytes, body->left);
    else
        send_back(carrier, envelope,
                  envelope->kind == CONTROL_HELLO && call_as_a_favour(control, envelope->to));
}

bool relay_is_in_use(struct fw_control *control, uint64_t now)
{
    uint64_t until = fw_min(control->relayed_at + control->timeout / HEARTBEATS, control->leave_by);

    return control->relayed_at && !control_has_come(control, until, now);
}

static struct connection *find_tunnel(struct fw_control *control, const struct envelope *envelope)
{
    struct connection *it;

    LIST_FOREACH (it, &control->tunnels, tunnel.link)
        if (it->tunnel.id == envelope->tunnel && it->tunnel.far_end == envelope->from)
            break;
    return it;
}

struct connection *relay_open(struct fw_control *control, enum connection_state state, uint64_t id,
                              uint32_t relay, uint32_t far_end)
{
    struct connection *connection = connection_new(control, control->home, state);

    if (connection) {
        connection->tunnel = (struct tunnel){.id = id, .relay = relay, .far_end = far_end};
        LIST_INSERT_HEAD(&control->tunnels, connection, tunnel.link);
    }
    return connection;
}

void relay_receive(struct connection *carrier, const struct envelope *envelope,
                   struct fw_reader *body)
{
    struct fw_control *control = carrier->control;
    struct connection *connection;

    if (envelope->to != control->self.id) {
        pass_on(carrier, envelope, body);
        return;
    }
    if (!(connection = find_tunnel(control, envelope)) && envelope->kind == CONTROL_HELLO &&
        (connection =
             relay_open(control, ANSWERING, envelope->tunnel, carrier->member->id, envelope->from)))
        connection_admit_stranger(connection);
    if (!connection) {
        send_back(carrier, envelope, false);
    } else if (envelope->kind == CONTROL_CUT || envelope->offset != connection->tunnel.received) {
        connection->tunnel.worth_repeating = envelope->kind == CONTROL_CUT && body->left;
        connection_cut(connection);
    } else {
        connection->tunnel.received += body->left;
        connection_hear(connection, envelope, body);
    }
}
