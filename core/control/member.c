/* What is known of each member, and the calls that try to reach one that is wanted. */
#include "internal.h"

#define FIRST_BACKOFF (2 * FW_MS)
#define LAST_BACKOFF (250 * FW_MS)

/* A member that is known to have listened is dead after this many rounds of failed calls. */
enum { ROUNDS_FOR_STARTED = 4 };

struct member_name member_name(const struct member *member)
{
    struct member_name name = {""};

    if (!fw_is_guest(member->id) || member->seeks != FANWIRE_NOBODY)
        fw_append(name.text, sizeof(name.text), "member %u",
                  fw_is_guest(member->id) ? member->seeks : member->id);
    else
        fw_append(name.text, sizeof(name.text), "the other end of %s", fw_name(member->id).text);
    return name;
}

struct member *member_get(struct fw_control *control, uint32_t id)
{
    struct member *member = fw_idmap_find(&control->by_id, id);

    if (member)
        return member;
    if (control->member_count == FANWIRE_MAX_MEMBERS) {
        fw_explain("a context can know at most %d members and endpoints", FANWIRE_MAX_MEMBERS);
        return NULL;
    }
    member = calloc(1, sizeof(*member));
    if (member) {
        member->id = id;
        recall_reset(member);
    }
    if (!member || !fw_idmap_add(&control->by_id, member)) {
        free(member);
        fw_explain("out of memory");
        return NULL;
    }
    TAILQ_INSERT_HEAD(&control->members, member, link);
    control->member_count++;
    return member;
}

void member_free(struct fw_control *control, struct member *member)
{
    fw_idmap_remove(&control->by_id, member);
    TAILQ_REMOVE(&control->members, member, link);
    control->member_count--;
    recall_reset(member);
    free(member->addresses);
    free(member->reason);
    free(member);
}

void member_remember(struct member *member, const char *reason)
{
    free(member->reason);
    member->reason = strdup(reason);
}

void member_drop_calls(struct member *member)
{
    while (!LIST_EMPTY(&member->calls))
        connection_close(LIST_FIRST(&member->calls));
    while (!LIST_EMPTY(&member->recalls))
        connection_abandon(LIST_FIRST(&member->recalls));
}

static void call_soon(struct fw_control *control, struct member *member)
{
    member->call_at = 0;
    member->backoff = FIRST_BACKOFF;
    member->failed_rounds = 0;
    control_wake_at(control, 0);
}

void member_expect(struct member *member, uint64_t incarnation)
{
    member->outdated |= member->expected != incarnation;
    member->expected = incarnation;
}

fanwire_status member_set_addresses(struct fw_control *control, uint32_t id, const char *addresses,
                                    uint64_t listed)
{
    fanwire_status status = fw_check_member(id, addresses);
    struct member *member;
    char *copy;

    if (status)
        return status;
    if (!(member = member_get(control, id)))
        return FANWIRE_ERR_LIMIT;
    if (!(copy = strdup(addresses)))
        return fw_no_memory();
    free(member->addresses);
    member->addresses = copy;
    member->listed = listed;
    member->started = listed;
    member_expect(member, listed);
    if (member->state == MEMBER_WANTED)
        call_soon(control, member);
    return FANWIRE_OK;
}

void member_want(struct fw_control *control, struct member *member)
{
    if (member->state != MEMBER_IDLE && !member->as_a_favour)
        return;
    /* A favour's calls have used up some of their time, and now a failure counts. */
    for (struct connection *next, *call = LIST_FIRST(&member->calls); call; call = next) {
        next = LIST_NEXT(call, sibling);
        if (call->state != PROVED)
            connection_close(call);
    }
    member->as_a_favour = false;
    recall_reset(member);
    member->state = MEMBER_WANTED;
    member->wanted_at = fw_now(control->env);
    call_soon(control, member);
    rendezvous_check_root(control, member);
}

void member_up(struct member *member, struct connection *connection,
               const uint8_t secret[FW_HASH_SIZE])
{
    struct fw_control *control = connection->control;
    uint64_t interval = fw_max(connection->theirs.timeout / HEARTBEATS, FW_MS);

    member->origin = (struct fw_origin){
        .port = connection->port->id,
        .member = connection->theirs.job == control->job ? connection->theirs.from : FANWIRE_NOBODY,
        .called = connection->member,
    };
    connection_establish(connection, member);
    recall_reset(member);
    member->as_a_favour = false;
    member->session = ++control->serial;
    member->forgiven = false;
    member_drop_calls(member);
    member->state = MEMBER_UP;
    member->has_given_up = false;
    member->incarnation = connection->theirs.incarnation;
    member->threaded = connection->theirs.threaded;
    if (interval < control->interval) { /* the least patient peer sets the pace */
        control->interval = interval;
        control->heartbeat_at = 0;
        control_wake_at(control, 0);
    }
    fw_log(control->env, FANWIRE_LOG_DEBUG, "%s has proved the key", member_name(member).text);
    control_note(control, member, FW_NOTE_UP, FANWIRE_OK, secret, FW_HASH_SIZE);
    rendezvous_join(connection);
}

void member_down(struct fw_control *control, struct member *member, fanwire_status status,
                 const char *format, ...)
{
    char reason[FW_MESSAGE_SIZE];
    va_list args;

    va_start(args, format);
    vsnprintf(reason, sizeof(reason), format, args);
    va_end(args);
    member_drop_calls(member);
    recall_reset(member);
    if (member->as_a_favour && !member->removed) { /* which is no ground for a verdict */
        member->as_a_favour = false;
        member->next_favour_at = fw_now(control->env) + control->timeout / 2;
        member->state = MEMBER_IDLE;
        return;
    }
    member->as_a_favour = false;
    member->state = MEMBER_GONE;
    member->verdict = status;
    member_remember(member, reason);
    control_note(control, member, FW_NOTE_DOWN, status, reason, strlen(reason) + 1);
    control_wake_at(control, 0); /* others may have been waiting for it to give their address */
}

void member_abandon(struct fw_control *control, struct member *member, const char *reason)
{
    if (member->connection)
        connection_close(member->connection);
    member_down(control, member, FANWIRE_ERR_PEER_FAILED, "%s cannot be used: %s",
                member_name(member).text, reason);
}

static bool is_final(fanwire_status status)
{
    return status == FANWIRE_ERR_AUTH || status == FANWIRE_ERR_PEER_FAILED;
}

static void end_round(struct fw_control *control, struct member *member)
{
    const char *reason = member->reason ? member->reason : "out of memory";
    uint64_t now = fw_now(control->env);

    if (member->outdated) {
        call_soon(control, member);
    } else if (is_final(member->verdict)) {
        member_down(control, member, member->verdict, "%s at %s cannot be used: %s",
                    member_name(member).text, member->addresses, reason);
    } else if (fw_is_guest(member->id) && member->seeks == FANWIRE_NOBODY) {
        member_down(control, member, member->timed_out ? FANWIRE_ERR_TIMEOUT : FANWIRE_ERR_REFUSED,
                    "no connector answers at %s: %s", member->addresses, reason);
    } else if ((member->as_a_favour || member->started) && member->verdict != FANWIRE_ERR_BUSY &&
               (++member->failed_rounds >= ROUNDS_FOR_STARTED || member->timed_out) &&
               !recall_has_hope(control, member)) {
        member_down(control, member, FANWIRE_ERR_PEER_FAILED,
                    "%s has died or cannot be reached: %s", member_name(member).text, reason);
    } else {
        if (member->verdict == FANWIRE_ERR_BUSY && !member->warned &&
            now > member->wanted_at + control->timeout) {
            member->warned = true;
            fw_log(control->env, FANWIRE_LOG_WARN, "waiting for member %u: %s", member->id, reason);
        }
        member->call_at = now + member->backoff;
        member->backoff = fw_min(member->backoff * 3 / 2, LAST_BACKOFF);
        control_wake_at(control, member->call_at);
    }
}

/* Of a round's failures, an answer from the member itself says more than a dead address. */
void member_call_failed(struct fw_control *control, struct member *member, fanwire_status status,
                        const char *reason)
{
    fw_log(control->env, FANWIRE_LOG_TRACE, "calling member %u: %s", member->id, reason);
    member->timed_out |= status == FANWIRE_ERR_TIMEOUT;
    if (status == FANWIRE_ERR_BUSY || is_final(status) ||
        !(member->verdict == FANWIRE_ERR_BUSY || is_final(member->verdict))) {
        member->verdict = status;
        member_remember(member, reason);
    }
    if (LIST_EMPTY(&member->calls))
        end_round(control, member);
}

/* All addresses are called at once, so that one that leads nowhere costs no time. */
fanwire_status member_dial(struct fw_control *control, struct member *member)
{
    char list[FW_MAX_ADDRESSES], *rest = list, *address;
    fanwire_status status = FANWIRE_OK;

    snprintf(list, sizeof(list), "%s", member->addresses);
    while ((address = strsep(&rest, "+")))
        status = connection_call(control, member, address);
    return status;
}

static void start_round(struct fw_control *control, struct member *member)
{
    fanwire_status status;

    member->verdict = FANWIRE_OK;
    member->timed_out = member->outdated = false;
    status = member_dial(control, member);
    if (LIST_EMPTY(&member->calls))
        member_call_failed(control, member, status, fanwire_last_error());
}

void member_run_timers(struct fw_control *control, struct member *member, uint64_t now)
{
    uint64_t deadline = member->wanted_at + fw_number(control->env, FW_OPTION_START_TIMEOUT);

    rendezvous_check_root(control, member);
    if (fw_is_guest(member->id) && member->seeks != FANWIRE_NOBODY)
        guest_follow(control, member, now);
    if (member->state != MEMBER_WANTED)
        return;
    if (now >= deadline) {
        member_down(control, member, FANWIRE_ERR_TIMEOUT,
                    "%s has not appeared within %s (FANWIRE_START_TIMEOUT)%s%s",
                    member_name(member).text, fw_text(control->env, FW_OPTION_START_TIMEOUT),
                    member->reason ? ": " : "", member->reason ? member->reason : "");
        return;
    }
    control_wake_at(control, deadline);
    if (!member->addresses || !LIST_EMPTY(&member->calls))
        return;
    if (now >= member->call_at)
        start_round(control, member);
    else
        control_wake_at(control, member->call_at);
}
