/*
 * Drain and restart. For a list of members each is an allgather: nobody is told of the quiet point
 * before all have reached it, and nobody's queue runs before all have left it.
 */
#include "components/exchange/allgather.h"
#include "core/request.h"

enum message {
    ASK, /* tell me when your drain with this number has been restarted */
    RESTARTED,
};

struct drain {
    fanwire_context *context;
    enum { QUEUED, SETTLING, MEETING, DRAINED, RESTARTING } stage;
    uint32_t number;
    uint64_t first_held;
    struct fw_roster roster; /* empty for a local drain */
    struct fw_allgather *gather;
    struct reply *reply;
    struct fw_task settle;
    bool all_met;
    uint32_t unheard;
    struct seat {
        uint32_t number; /* of that member's drain */
        bool asks, asked;
    } seats[];
};

/* Waits its turn among the callbacks even if the caller waits instead. */
struct reply {
    struct fw_call call;
    struct fw_task turn;
};

struct state {
    struct drain *current, *restarting;
    uint32_t number;
    bool closing;
};

static struct state *state_of(fanwire_context *context)
{
    return context->components[FW_DRAIN];
}

static void drain_free(struct drain *drain)
{
    free(drain->roster.ids);
    free(drain);
}

static void take_turn(struct fw_task *task)
{
    fw_call_end(&FW_CONTAINER(task, struct reply, turn)->call);
}

static void reply(struct drain *drain, const struct fw_fault *fault)
{
    if (fault && fault->status)
        fw_call_fail(&drain->reply->call, fault->status, fault->suspect, "%s", fault->reason);
    fw_call_back(drain->context, &drain->reply->turn);
    drain->stage = DRAINED;
}

static fanwire_status gather(struct drain *drain, fw_allgather_fn *done)
{
    uint32_t number = htole32(drain->number);

    return fw_allgather_start(drain->context, &drain->roster,
                              fw_roster_topic(&drain->roster, FW_TOPIC_DRAIN), &number,
                              sizeof(number), done, drain, &drain->gather);
}

static void on_met(void *user, const uint8_t *items, const struct fw_fault *fault)
{
    struct drain *drain = user;
    struct fw_reader in = fw_reader(items, items ? drain->roster.count * sizeof(uint32_t) : 0);

    for (struct seat *seat = drain->seats; in.left; seat++)
        seat->number = fw_read32(&in);
    if ((drain->all_met = items))
        fw_control_vouch(drain->context->control, drain->roster.ids, drain->roster.count);
    reply(drain, fault);
}

static void settle(struct fw_task *task)
{
    struct drain *drain = FW_CONTAINER(task, struct drain, settle);
    fanwire_status status;
    struct fw_fault fault;

    if (!fw_requests_settle(drain->context))
        return;
    drain->context->requests.on_idle = NULL;
    drain->stage = MEETING;
    if (!drain->roster.count) {
        reply(drain, NULL);
    } else if ((status = gather(drain, on_met))) {
        fw_fault_set(&fault, status, drain->context->self->id, "%s", fanwire_last_error());
        reply(drain, &fault);
    }
}

static void begin(struct drain *drain)
{
    drain->stage = SETTLING;
    drain->context->requests.on_idle = &drain->settle;
    fw_defer(drain->context, &drain->settle);
}

static void resume(struct drain *drain)
{
    struct state *state = state_of(drain->context);

    fw_requests_release(drain->context, state->current ? state->current->first_held : FW_NEVER);
    state->restarting = NULL;
    drain_free(drain);
    if (state->current)
        begin(state->current);
}

static void tell(struct fw_peer *peer, enum message kind, uint32_t number)
{
    struct fw_writer out = FW_WRITER(6);

    fw_write8(&out, FW_ASIDE_COMPONENT + FW_DRAIN);
    fw_write8(&out, kind);
    fw_write32(&out, number);
    fw_send_aside(peer, &out);
}

/* An allgather says nothing of the survivors if a member has gone, so then each is asked. */
static void on_restarted(void *user, const uint8_t *items, const struct fw_fault *)
{
    struct drain *drain = user;
    bool matters =
        !state_of(drain->context)->closing || !TAILQ_EMPTY(&drain->context->requests.held);

    for (uint32_t i = 0; !items && matters && i < drain->roster.count; i++) {
        struct fw_peer *peer =
            i == drain->roster.rank ? NULL : fw_peer_get(drain->context, drain->roster.ids[i]);

        if (peer && !peer->status) {
            tell(peer, ASK, drain->seats[i].number);
            drain->seats[i].asked = true;
            drain->unheard++;
        }
    }
    if (!drain->unheard)
        resume(drain);
}

static struct seat *seat_of(struct drain *drain, const struct fw_peer *peer)
{
    for (uint32_t i = 0; drain && i < drain->roster.count; i++)
        if (drain->roster.ids[i] == peer->id)
            return &drain->seats[i];
    return NULL;
}

static void hear(struct drain *drain, struct seat *seat)
{
    if (!seat || !seat->asked)
        return;
    seat->asked = false;
    if (!--drain->unheard)
        resume(drain);
}

static void peer_gone(struct fw_peer *peer)
{
    struct drain *drain = state_of(peer->context)->restarting;

    hear(drain, seat_of(drain, peer));
}

static bool receive_aside(struct fw_peer *peer, struct fw_reader *message)
{
    struct state *state = state_of(peer->context);
    enum message kind = fw_read8(message);
    uint32_t number = fw_read32(message);
    struct seat *seat = seat_of(kind == ASK ? state->current : state->restarting, peer);

    if (kind == ASK && seat && state->current->number == number)
        seat->asks = true;
    else if (kind == ASK)
        tell(peer, RESTARTED, number);
    else if (seat && seat->number == number)
        hear(state->restarting, seat);
    return !message->bad;
}

/* The others count on one allgather for the drain and one for the restart, whatever happens. */
static void give_up(struct drain *drain)
{
    fanwire_context *context = drain->context;
    int missed = drain->stage < MEETING ? 2 : 1;
    struct fw_fault fault;

    fw_fault_set(&fault, FANWIRE_ERR_MISMATCH, context->self->id,
                 "member %u restarted before the drain was complete", context->self->id);
    if (drain->stage == MEETING)
        fw_allgather_abandon(drain->gather, &fault);
    while (drain->roster.count && missed-- && !gather(drain, NULL))
        fw_allgather_abandon(drain->gather, &fault);
    fault.status = FANWIRE_ERR_CANCELLED;
    if (drain->stage < DRAINED)
        reply(drain, &fault);
    context->requests.on_idle = NULL;
    fw_task_cancel(&drain->settle);
}

static void restart(fanwire_context *context)
{
    struct state *state = state_of(context);
    struct drain *drain = state->current;
    struct fw_peer *peer;

    if (!drain)
        return;
    state->current = NULL;
    context->requests.needs_restart = false;
    for (uint32_t i = 0; i < drain->roster.count; i++)
        if (drain->seats[i].asks && (peer = fw_peer_get(context, drain->roster.ids[i])))
            tell(peer, RESTARTED, drain->number);
    if (drain->all_met && !gather(drain, on_restarted)) {
        drain->stage = RESTARTING;
        state->restarting = drain;
        return;
    }
    give_up(drain);
    if (state->restarting)
        drain_free(drain);
    else
        resume(drain);
}

void fanwire_restart(fanwire_context *context)
{
    fw_enter(context);
    restart(context);
    fw_leave(context, FANWIRE_OK);
}

static fanwire_status check(fanwire_context *context, fanwire_done_fn *done)
{
    if (state_of(context)->closing)
        return fw_fail(FANWIRE_ERR_CANCELLED, "the context is being closed");
    if (state_of(context)->current)
        return fw_fail(FANWIRE_ERR_STATE, "there is a drain already; call fanwire_restart first");
    if (!done && fw_in_callback(context))
        return fw_fail(FANWIRE_ERR_STATE, "a callback cannot wait for a drain; pass `done`");
    return FANWIRE_OK;
}

/* Takes the roster. */
static fanwire_status start(fanwire_context *context, const struct fw_roster *roster,
                            fanwire_done_fn *done, void *user)
{
    struct state *state = state_of(context);
    struct fw_requests *requests = &context->requests;
    struct drain *drain = calloc(1, sizeof(*drain) + roster->count * sizeof(drain->seats[0]));
    struct reply *reply = malloc(sizeof(*reply));
    fanwire_status status = drain && reply ? check(context, done) : fw_no_memory();

    if (status) {
        free(roster->ids);
        free(drain);
        free(reply);
        return status;
    }
    *reply = (struct reply){{.context = context, .done = done, .user = user}, {.run = take_turn}};
    *drain = (struct drain){.context = context,
                            .number = ++state->number,
                            .first_held = requests->serial,
                            .roster = *roster,
                            .reply = reply,
                            .settle.run = settle};
    state->current = drain;
    requests->holding = requests->needs_restart = true;
    requests->has_drainer = !done;
    requests->drainer = pthread_self();
    if (!state->restarting)
        begin(drain);
    return done ? FANWIRE_OK : fw_call_await(&reply->call);
}

fanwire_status fanwire_drain(fanwire_context *context, fanwire_done_fn *done, void *user)
{
    fw_enter(context);
    return fw_leave(context, start(context, &(struct fw_roster){}, done, user));
}

fanwire_status fanwire_drain_all(fanwire_context *context, const uint32_t *members, size_t count,
                                 fanwire_done_fn *done, void *user)
{
    struct fw_roster roster;
    fanwire_status status = fw_roster_init(&roster, context, members, count);

    if (status)
        return status;
    fw_enter(context);
    return fw_leave(context, start(context, &roster, done, user));
}

static bool holds_nothing(void *context)
{
    return TAILQ_EMPTY(&((fanwire_context *)context)->requests.held);
}

static void shut_down(fanwire_context *context)
{
    state_of(context)->closing = true;
    restart(context);
    fw_wait(context, holds_nothing, context);
    fw_requests_release(context, FW_NEVER);
}

static void release(fanwire_context *context)
{
    struct state *state = state_of(context);

    if (state->restarting)
        drain_free(state->restarting);
}

const struct fw_component fw_drain_component = {
    .state_size = sizeof(struct state),
    .receive_aside = receive_aside,
    .peer_gone = peer_gone,
    .shut_down = shut_down,
    .release = release,
};
