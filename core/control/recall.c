/*
 * Silence may be the fault of the path. So a member that has been silent for half the timeout is
 * called again, at each of its addresses and through one relay after another, and the first call to
 * get through takes the connection's place. The session goes on: messages are kept until they are
 * confirmed, and the rest is sent again.
 *
 * Only one such call sends its proof at a time, and an end that gives up a path says CONTROL_CUT,
 * which unlike a reset is no sign of death. So if the two ends disagree, they only call once more.
 */
#include "internal.h"

enum {
    PAUSES = 64, /* in one timeout, between calls through relays */
    TRIES_PER_RELAY = 8,
    RELAYS_FOR_UNMET = 3, /* that must fail to reach a member before it counts as dead */
};

struct unconfirmed {
    STAILQ_ENTRY(unconfirmed) link;
    size_t length;
    uint8_t bytes[];
};

void recall_keep(struct member *member, const void *message, size_t length)
{
    struct unconfirmed *kept;

    if (fw_is_guest(member->id))
        return;
    if (!(kept = malloc(sizeof(*kept) + length))) {
        member->connection->starved = true;
        return;
    }
    kept->length = length;
    memcpy(kept->bytes, message, length);
    STAILQ_INSERT_TAIL(&member->recall.unconfirmed, kept, link);
}

static void drop_oldest(struct recall *recall)
{
    struct unconfirmed *oldest = STAILQ_FIRST(&recall->unconfirmed);

    STAILQ_REMOVE_HEAD(&recall->unconfirmed, link);
    recall->confirmed++;
    free(oldest);
}

void recall_confirm(struct member *member, uint32_t count)
{
    struct recall *recall = &member->recall;

    while (!STAILQ_EMPTY(&recall->unconfirmed) && (int32_t)(count - recall->confirmed) > 0)
        drop_oldest(recall);
}

void recall_reset(struct member *member)
{
    struct recall *recall = &member->recall;

    while (!STAILQ_EMPTY(&recall->unconfirmed))
        drop_oldest(recall);
    *recall = (struct recall){.relay = member->id};
    STAILQ_INIT(&recall->unconfirmed);
}

bool recall_is_news(struct member *member)
{
    struct recall *recall = &member->recall;

    if (recall->arriving++ != recall->received)
        return false;
    recall->received++;
    return true;
}

/* The higher id waits a little longer, so that the two seldom call at once. */
static uint64_t stagger(const struct fw_control *control, const struct member *member)
{
    return control->self.id > member->id ? control->timeout / PAUSES : 0;
}

void recall_resume(struct member *member, struct connection *connection)
{
    struct fw_control *control = connection->control;
    bool was_detoured = member->connection->tunnel.id;
    struct fw_writer first = FW_WRITER(4);
    const struct unconfirmed *it;

    connection_abandon(member->connection);
    connection_establish(connection, member);
    member_drop_calls(member);
    member->recall.direct_at =
        fw_now(control->env) + control->timeout / 2 + stagger(control, member);
    fw_write32(&first, member->recall.confirmed);
    connection_send(connection, CONTROL_RESUME, first.bytes, first.length);
    STAILQ_FOREACH (it, &member->recall.unconfirmed, link)
        connection_send(connection, CONTROL_MESSAGE, it->bytes, it->length);
    if (was_detoured != (connection->tunnel.id != 0))
        control_note(control, member, FW_NOTE_REROUTED, FANWIRE_OK, NULL, 0);
    if (!connection->tunnel.id)
        fw_log(control->env, FANWIRE_LOG_INFO, "member %u is reached directly again", member->id);
}

/* One address that leads to its host outweighs others that lead nowhere. */
void recall_note_dial(struct member *member, fanwire_status status)
{
    if (status == FANWIRE_ERR_REFUSED)
        member->recall.path = PATH_WHOLE;
    else if (status == FANWIRE_ERR_UNREACHABLE && member->recall.path == PATH_UNKNOWN)
        member->recall.path = PATH_BROKEN;
}

void recall_failed(struct member *member, const struct connection *call, fanwire_status status)
{
    const struct fw_control *control = call->control;
    struct recall *recall = &member->recall;

    if (!call->tunnel.id)
        return;
    recall->relay_at = fw_now(control->env) + control->timeout / PAUSES;
    control_wake_at(call->control, recall->relay_at);
    if (status == FANWIRE_ERR_BUSY) {
        recall->answered_at = fw_now(control->env);
        return;
    }
    if (call->tunnel.worth_repeating && ++recall->tries < TRIES_PER_RELAY)
        return;
    recall->relay = call->tunnel.relay + 1;
    recall->tries = 0;
    recall->failed_relays++;
}

static bool is_calling(const struct member *member, bool by_relay)
{
    const struct connection *call;

    LIST_FOREACH (call, &member->recalls, sibling)
        if (by_relay == (call->tunnel.id != 0))
            return true;
    return false;
}

static bool may_go_round(const struct member *member)
{
    return !fw_is_guest(member->id) && !member->as_a_favour &&
           (member->state == MEMBER_UP || member->started);
}

bool recall_has_hope(const struct fw_control *control, const struct member *member)
{
    const struct recall *recall = &member->recall;
    uint64_t now = fw_now(control->env);

    if (recall->answered_at)
        return now < recall->answered_at + control->timeout;
    return recall->path == PATH_BROKEN && may_go_round(member) &&
           recall->failed_relays < RELAYS_FOR_UNMET && now < member->wanted_at + control->timeout &&
           relay_choose(control, member, 0) != FANWIRE_NOBODY;
}

/* For one that has not been met. */
static uint64_t first_call_overdue_at(const struct fw_control *control, const struct member *member)
{
    const struct connection *call;
    uint64_t heard = 0;

    if (member->recall.answered_at ||
        (member->recall.path == PATH_BROKEN && member->failed_rounds > 1))
        return 0;
    LIST_FOREACH (call, &member->calls, sibling)
        heard = fw_max(heard, call->heard);
    return heard ? heard + control->timeout / HEARTBEATS : FW_NEVER;
}

bool recall_is_needed(const struct member *member, const struct connection *call)
{
    const struct connection *present = member->connection;
    uint64_t now = fw_now(call->control->env);

    if (!present)
        return now >= first_call_overdue_at(call->control, member);
    return connection_is_ailing(present, now) || (present->tunnel.id && !call->tunnel.id);
}

static uint64_t overdue_at(const struct fw_control *control, const struct member *member)
{
    const struct connection *connection = member->connection;

    if (!connection)
        return first_call_overdue_at(control, member);
    return (connection->cut_at ? connection->cut_at : connection->heard + control->timeout / 2) +
           stagger(control, member);
}

static void call_through_relay(struct fw_control *control, struct member *member, uint64_t now)
{
    uint32_t relay = relay_choose(control, member, member->recall.relay);
    struct connection *call =
        relay == FANWIRE_NOBODY
            ? NULL
            : relay_open(control, CALLING, fw_random_id(control->env), relay, member->id);

    if (!call) {
        member->recall.relay_at = now + control->timeout / HEARTBEATS;
        control_wake_at(control, member->recall.relay_at);
        return;
    }
    connection_assign(call, member, true);
    handshake_start(call);
}

void recall_run_timers(struct fw_control *control, struct member *member, uint64_t now)
{
    struct recall *recall = &member->recall;
    bool overdue;

    if (!may_go_round(member))
        return;
    overdue = control_has_come(control, overdue_at(control, member), now);
    if (member->connection && member->addresses && !is_calling(member, false) &&
        (overdue || member->connection->tunnel.id) &&
        control_has_come(control, recall->direct_at, now)) {
        recall->direct_at = now + control->timeout / 2;
        member_dial(control, member);
    }
    if (overdue && !is_calling(member, true) && control_has_come(control, recall->relay_at, now))
        call_through_relay(control, member, now);
}
