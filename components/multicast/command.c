/* The sender decides who takes part, publishes that, and announces its objects. */
#include "protocol.h"

enum {
    MAX_AGE = 64, /* epochs for which a member that has gone stays in the lineup */
    MAX_OBITUARIES = 16,
    OBITUARY_SIZE = 8 + FW_FAULT_SIZE,
    STRIKES = 2, /* after accusing this many live members, the accuser is the likelier cause */
};

static const char *const grievances[FW_REPORT_KINDS] = {
    [FW_REPORT_LOST] = "cannot reach",
    [FW_REPORT_SILENT] = "gets no answer from",
    [FW_REPORT_LATE] = "has been waiting for",
    [FW_REPORT_SLOW] = "has a slow link to",
};

static void change(struct fw_stream *stream, bool urgent)
{
    stream->command->changed = true;
    stream->command->urgent |= urgent;
    fw_stream_touch(stream);
}

void fw_command_set_state(struct fw_stream *stream, struct fw_seat *seat,
                          enum fanwire_member_state state, bool urgent)
{
    seat->state = state;
    change(stream, urgent);
    if (stream == stream->group->main && stream->epoch)
        fw_news_of_member(stream->group, seat);
}

void fw_command_add_obituary(struct fw_stream *stream, const struct fw_fault *fault, uint32_t nonce)
{
    fw_log(&stream->context->env, FANWIRE_LOG_INFO, "group %u: %s", stream->group->number,
           fault->reason);
    /* Without one, members make do with the cause in the seat. */
    if (stream->obituaries ||
        (stream->obituaries = calloc(MAX_OBITUARIES, sizeof(*stream->obituaries))))
        stream->obituaries[stream->obituaries_written++ % MAX_OBITUARIES] =
            (struct fw_obituary){nonce, *fault};
}

static void write_obituaries(const struct fw_stream *stream, struct fw_writer *out)
{
    uint32_t end = stream->obituaries_written;

    for (uint32_t i = end - fw_min(end, MAX_OBITUARIES); i < end; i++) {
        fw_write32(out, i + 1);
        fw_write32(out, stream->obituaries[i % MAX_OBITUARIES].nonce);
        fw_fault_write(out, &stream->obituaries[i % MAX_OBITUARIES].fault);
    }
}

/* The member will lack the objects from `first` on. */
static void write_off(struct fw_stream *stream, const struct fw_seat *seat, uint64_t first)
{
    struct fw_command *command = stream->command;

    for (uint64_t id = first; id < stream->next; id++)
        fw_object_add_lacking(fw_stream_object(stream, id), seat);
    if (stream->group->params.flags & FANWIRE_GROUP_STRICT && first < command->doom_at) {
        command->doom_at = first;
        fw_fault_of_seat(&command->doom, seat);
    }
}

static bool has_no_parent(const struct fw_stream *stream, uint32_t id)
{
    const struct fw_seat *published = fw_lineup_find(&stream->lineup, id);

    return published && published->state == FANWIRE_MEMBER_LAGGING;
}

static void turn_out(struct fw_stream *stream, struct fw_stream_name name, uint32_t id,
                     uint32_t nonce)
{
    struct fw_fault fault;

    fw_command_explain_dismissal(stream, id, &fault);
    fw_tell_stop(fw_peer_get(stream->context, id), &name, nonce, &fault);
}

static void dismiss(struct fw_stream *stream, struct fw_seat *seat, const struct fw_fault *fault,
                    uint64_t done, bool urgent)
{
    struct fw_laggard *laggard = fw_laggard_find(stream, seat->id);
    struct fw_seat *accuser =
        laggard ? fw_lineup_find(&stream->command->draft, laggard->accuser) : NULL;

    fw_seat_vacate(seat, fault->status);
    if (seat->state == FANWIRE_MEMBER_FAILED)
        fw_command_add_obituary(stream, fault, seat->nonce);
    if (accuser && accuser->strikes) /* it was right */
        accuser->strikes--;
    write_off(
        stream, seat,
        fw_max(fw_min(done, stream->command->begun), laggard ? laggard->done : stream->settled));
    if (seat->state == FANWIRE_MEMBER_FAILED && (seat->calls || has_no_parent(stream, seat->id)))
        turn_out(stream, fw_stream_name(stream), seat->id, seat->nonce);
    if (laggard)
        fw_laggard_free(stream, laggard);
    stream->command->live--;
    /* Other senders take the root's word for who has left. */
    fw_command_set_state(stream, seat, seat->state,
                         urgent || seat->state == FANWIRE_MEMBER_FAILED ||
                             (stream == stream->group->main &&
                              stream->group->params.flags & FANWIRE_GROUP_ANY_SENDER));
}

static bool is_busy(const struct fw_stream *stream)
{
    return stream->settled < stream->command->begun;
}

/* One that has exited before we first called it looks dead. */
static bool is_said_to_have_left(const struct fw_stream *stream, const struct fw_seat *seat)
{
    const struct fw_stream *main = stream->group->main;
    const struct fw_seat *at_root = fw_lineup_find(&main->lineup, seat->id);
    const struct fw_laggard *laggard = fw_laggard_find(stream, seat->id);

    return (laggard && laggard->said_to_have_left) ||
           (at_root && at_root->state == FANWIRE_MEMBER_LEFT && at_root->nonce == seat->nonce) ||
           (seat->id == main->sender && main->fault.status == FANWIRE_ERR_PEER_LEFT);
}

void fw_command_note_loss(struct fw_stream *stream, uint32_t id)
{
    struct fw_seat *seat = fw_lineup_find(&stream->command->draft, id);

    if (fw_seat_is_live(seat)) {
        seat->unreachable = stream->command->has_unreachable = true;
        fw_stream_touch(stream);
    } else if (stream->command->changed && is_busy(stream)) {
        change(stream, true);
    }
}

void fw_command_consider_loss(struct fw_stream *stream, const struct fw_peer *peer)
{
    struct fw_seat *seat = fw_lineup_find(&stream->command->draft, peer->id);
    struct fw_fault fault;

    if (!fw_seat_is_live(seat))
        return;
    if (peer->incarnation && peer->incarnation != seat->incarnation) {
        change(stream, true); /* what was sent went to its predecessor */
        return;
    }
    fw_fault_of_peer(&fault, peer);
    if (!peer->incarnation && is_said_to_have_left(stream, seat))
        fault.status = FANWIRE_ERR_PEER_LEFT;
    if (peer->has_given_up && stream != stream->group->main)
        fault.status = FANWIRE_ERR_UNREACHABLE;
    dismiss(stream, seat, &fault, 0, is_busy(stream));
    /* Then it is this member that has been frozen or cut off, and nothing that it sends arrives. */
    stream->command->forsaken |= peer->has_given_up;
    if (stream->command->forsaken && stream->command->live == 1)
        fw_stream_stop(stream, FW_STOP_HERE, &fault);
}

void fw_command_explain_dismissal(const struct fw_stream *stream, uint32_t id,
                                  struct fw_fault *fault)
{
    fw_fault_set(fault, FANWIRE_ERR_PEER_FAILED, id,
                 "member %u has given up on member %u, and gone on without it", stream->sender, id);
}

static struct fw_seat *make_seat(struct fw_stream *stream, const struct fw_seat *card)
{
    struct fw_lineup *draft = &stream->command->draft;
    struct fw_seat *seat = fw_lineup_find(draft, card->id);
    struct fw_seat fresh = {.id = card->id,
                            .nonce = card->nonce,
                            .host = card->host,
                            .incarnation = card->incarnation,
                            .can_map = card->can_map,
                            .joined = true};

    if (seat)
        *seat = fresh;
    else if (!(seat = fw_lineup_append(draft, &fresh)))
        fw_stream_give_up(stream, fw_no_memory());
    return seat;
}

bool fw_command_admit(struct fw_stream *stream, const struct fw_seat *card, bool asked)
{
    struct fw_command *command = stream->command;
    struct fw_seat *seat = fw_lineup_find(&command->draft, card->id), former;
    uint64_t first = command->begun;
    struct fw_fault fault;

    if (seat && seat->nonce == card->nonce && fw_seat_is_live(card)) {
        seat->calls = true;
        return fw_seat_is_live(seat);
    }
    if (!fw_seat_is_live(card) ? !fw_seat_is_live(seat) || seat->nonce != card->nonce
                               : seat && seat->incarnation == card->incarnation && !asked)
        return true; /* it is about an earlier group */
    if (fw_seat_is_live(seat)) {
        former = *card;
        if (fw_seat_is_live(card))
            former.cause = seat->incarnation == card->incarnation ? FANWIRE_ERR_PEER_LEFT
                                                                  : FANWIRE_ERR_PEER_FAILED;
        fw_fault_of_seat(&fault, &former);
        dismiss(stream, seat, &fault, 0, true);
    }
    if (!fw_seat_is_live(card) || command->live == FANWIRE_MAX_MEMBERS)
        return !fw_seat_is_live(card);
    if (stream->group->params.flags & FANWIRE_GROUP_LATEST_ONLY && first > stream->finished)
        first--;
    if ((seat = make_seat(stream, card))) {
        command->live++;
        fw_laggard_new(stream, seat, FW_REPORT_ORPHAN, first);
    }
    return true;
}

/* With most of the group aside there would be no others to go ahead. */
static bool may_set_aside(const struct fw_stream *stream, enum fw_report_kind reason)
{
    return reason == FW_REPORT_LOST || 2 * (stream->command->demoted + 1) < stream->command->live ||
           (reason != FW_REPORT_SLOW && stream->group->params.flags & FANWIRE_GROUP_LATEST_ONLY);
}

static struct fw_laggard *set_aside(struct fw_stream *stream, struct fw_seat *seat,
                                    enum fw_report_kind reason)
{
    return may_set_aside(stream, reason) ? fw_laggard_new(stream, seat, reason, stream->settled)
                                         : NULL;
}

/* A slow link is that of a whole host. */
static void set_aside_host(struct fw_stream *stream, uint64_t host)
{
    const struct fw_lineup *draft = &stream->command->draft;

    for (uint32_t i = 1; i < draft->count && host != draft->seats[0].host; i++)
        if (draft->seats[i].host == host && fw_seat_is_healthy(&draft->seats[i]))
            set_aside(stream, &draft->seats[i], FW_REPORT_SLOW);
}

/* A link has two ends, and all that is known is which of them has spoken first. */
static void judge(struct fw_stream *stream, struct fw_seat *accuser, struct fw_seat *seat,
                  const struct fw_report *report)
{
    bool two_sided = accuser->id != stream->sender &&
                     (report->kind == FW_REPORT_LOST || report->kind == FW_REPORT_SLOW);
    struct fw_laggard *laggard;

    fw_log(&stream->context->env, FANWIRE_LOG_INFO, "group %u: member %u %s member %u",
           stream->group->number, accuser->id, grievances[report->kind], seat->id);
    if (two_sided && accuser->strikes >= STRIKES) {
        TAILQ_FOREACH (laggard, &stream->command->laggards, link)
            laggard->pardoned |= laggard->accuser == accuser->id;
        accuser->strikes = 0;
        stream->command->demoted--; /* they make room */
        laggard = set_aside(stream, seat = accuser, report->kind);
        stream->command->demoted++;
    } else if ((laggard = set_aside(stream, seat, report->kind)) && two_sided) {
        laggard->accuser = accuser->id;
        laggard->said_to_have_left = report->status == FANWIRE_ERR_PEER_LEFT;
        accuser->strikes++;
    }
    if (laggard && report->kind == FW_REPORT_SLOW)
        set_aside_host(stream, seat->host);
}

static void hear_quit(struct fw_stream *stream, const struct fw_report *report)
{
    struct fw_seat *seat = fw_lineup_find(&stream->command->draft, report->suspect), gone;
    struct fw_fault fault;

    if (!fw_seat_is_live(seat) || seat->nonce != report->nonce || seat->id == stream->sender)
        return;
    gone = *seat;
    fw_seat_vacate(&gone, report->status);
    fw_fault_of_seat(&fault, &gone);
    dismiss(stream, seat, &fault, report->finished,
            report->epoch != stream->epoch || (seat->state == FANWIRE_MEMBER_HEALTHY &&
                                               report->reported < stream->command->begun));
}

void fw_command_hear(struct fw_stream *stream, uint32_t from, const struct fw_report *report)
{
    struct fw_command *command = stream->command;
    struct fw_seat *accuser = fw_lineup_find(&command->draft, from);
    struct fw_seat *seat = fw_lineup_find(&command->draft, report->suspect);
    struct fw_stream_name name = fw_stream_name(stream);

    if (report->kind == FW_REPORT_QUIT) {
        hear_quit(stream, report);
    } else if (from != stream->sender &&
               (!fw_seat_is_live(accuser) || accuser->nonce != report->nonce)) {
        if (!report->epoch && !(accuser && accuser->nonce == report->nonce))
            return; /* it has joined, and the root has yet to tell us */
        if (!report->epoch)
            name = (struct fw_stream_name){name.number, name.sender, 0, stream->group->main->nonce};
        turn_out(stream, name, from, report->nonce);
    } else {
        accuser->calls |= from != stream->sender;
        if (report->kind == FW_REPORT_ORPHAN || report->suspect == stream->sender)
            return;
        if (!fw_seat_is_live(seat) && command->changed)
            change(stream, is_busy(stream));
        else if (fw_seat_is_healthy(seat) && fw_seat_is_healthy(accuser) &&
                 (report->kind == FW_REPORT_LOST ||
                  (report->epoch == stream->epoch && !command->urgent)))
            judge(stream, accuser, seat, report);
    }
}

static bool forget_the_long_gone(struct fw_lineup *draft)
{
    uint32_t count = draft->count;

    draft->count = 0;
    for (uint32_t i = 0; i < count; i++)
        if (fw_seat_is_live(&draft->seats[i]) || draft->seats[i].age++ < MAX_AGE)
            draft->seats[draft->count++] = draft->seats[i];
    return draft->count == count || fw_lineup_index(draft);
}

static void publish(struct fw_stream *stream)
{
    const struct fanwire_group_params *params = &stream->group->params;
    struct fw_command *command = stream->command;
    size_t size = 4 + (size_t)command->draft.count * FW_SEAT_SIZE + MAX_OBITUARIES * OBITUARY_SIZE;
    struct fw_writer out = fw_writer(malloc(size), size);
    struct fw_bulletin bulletin = {.epoch = stream->epoch + 1,
                                   .generation = stream->group->generation,
                                   .depth = params->depth,
                                   .flags = params->flags,
                                   .impatient = params->delivered || params->reread ||
                                                params->flags & FANWIRE_GROUP_LATEST_ONLY,
                                   .floor = stream->settled};
    struct fw_lineup lineup = {};
    struct fw_reader in = {};

    command->changed = command->urgent = false;
    if (out.bytes && forget_the_long_gone(&command->draft)) {
        fw_lineup_write(&out, &command->draft);
        write_obituaries(stream, &out);
        in = bulletin.body = fw_reader(out.bytes, out.length);
    }
    if (fw_lineup_read(&lineup, &in)) {
        fw_epoch_begin(stream, &bulletin, &lineup, in);
        fw_laggards_publish(stream, &bulletin);
    } else {
        fw_lineup_free(&lineup);
        fw_stream_give_up(stream, fw_no_memory());
    }
    free(out.bytes);
}

void fw_command_cancel(struct fw_stream *stream, uint64_t end)
{
    struct fw_command *command = stream->command;
    struct fw_laggard *laggard;

    if (!command) {
        fw_objects_abort(stream, end, FW_CANCELLED);
        return;
    }
    TAILQ_FOREACH (laggard, &command->laggards, link)
        fw_laggard_skip(stream, laggard, end);
    if (stream->settled < end) {
        command->begun = fw_max(command->begun, end);
        change(stream, true);
    }
    while (stream->settled < end) {
        struct fw_object *object = fw_stream_object(stream, stream->settled);

        object->ending = FW_CANCELLED;
        fw_object_settle(object);
    }
    fw_stream_touch(stream);
}

/* The first hop is measured while it connects, and no announcement could pass it sooner. */
static bool may_begin(const struct fw_stream *stream)
{
    uint64_t id = stream->command->begun;

    return id < fw_min(stream->next, stream->command->doom_at) &&
           id - stream->settled < stream->group->params.depth &&
           !fw_request_is_held(stream->context, &fw_stream_object(stream, id)->request) &&
           !fw_laggards_have_the_link(stream) &&
           !(stream->epoch == 1 && stream->layout.child_count && !stream->children[0].greeted &&
             !stream->command->changed);
}

static void announce(struct fw_stream *stream)
{
    struct fw_command *command = stream->command;

    while (!stream->fault.status) {
        if (command->urgent || (command->changed && may_begin(stream)))
            publish(stream);
        else if (stream->announced < command->begun)
            fw_object_announce(fw_stream_object(stream, stream->announced));
        else if (may_begin(stream))
            command->begun++;
        else
            return;
    }
}

static void dismiss_the_unreachable(struct fw_stream *stream)
{
    const struct fw_lineup *draft = &stream->command->draft;

    stream->command->has_unreachable = false;
    for (struct fw_seat *seat = draft->seats; seat < draft->seats + draft->count; seat++) {
        const struct fw_peer *peer =
            seat->unreachable ? fw_peer_find(stream->context, seat->id) : NULL;

        seat->unreachable = false;
        if (peer && peer->status)
            fw_command_consider_loss(stream, peer);
    }
}

void fw_command_run(struct fw_stream *stream)
{
    struct fw_command *command = stream->command;
    uint64_t settled;

    if (command->has_unreachable)
        dismiss_the_unreachable(stream);
    fw_laggards_review(stream);
    announce(stream);
    if (stream->fault.status)
        return;
    fw_laggards_announce(stream);
    fw_engine_run(stream);
    settled = fw_min(fw_min(stream->announced, command->doom_at), fw_stream_done_below(stream));
    if (stream->settled < settled) {
        while (stream->settled < settled)
            fw_object_settle(fw_stream_object(stream, stream->settled));
        if (command->begun < stream->next || !TAILQ_EMPTY(&command->laggards))
            fw_stream_touch(stream);
    }
    fw_feeds_run(stream);
    fw_objects_finish(stream);
    if (stream->finished >= command->doom_at && stream->next > command->doom_at)
        fw_stream_stop(stream, FW_STOP_HERE, &command->doom);
}

void fw_command_start(struct fw_stream *stream, struct fw_lineup *lineup)
{
    struct fw_command *command = calloc(1, sizeof(*command));

    if (!command) {
        fw_stream_give_up(stream, fw_no_memory());
        return;
    }
    stream->command = command;
    command->draft = *lineup;
    *lineup = (struct fw_lineup){};
    command->doom_at = FW_NEVER;
    command->begun = stream->settled;
    TAILQ_INIT(&command->laggards);
    for (uint32_t i = 0; i < command->draft.count; i++) {
        if (fw_seat_is_live(&command->draft.seats[i]))
            command->live++;
        else
            write_off(stream, &command->draft.seats[i], stream->settled);
    }
    change(stream, stream == stream->group->main);
}

/* Starts from our own seat, so that different senders' chains take different links first. */
static void start_from_root(struct fw_stream *stream, const struct fw_lineup *root)
{
    struct fw_lineup lineup = {root->count, malloc(root->count * sizeof(*root->seats)), NULL};
    size_t own = fw_lineup_find(root, stream->sender) - root->seats;

    for (uint32_t i = 0; lineup.seats && i < root->count; i++) {
        struct fw_seat *seat = &lineup.seats[i];

        *seat = root->seats[(own + i) % root->count];
        seat->joined = false;
        if (fw_seat_is_live(seat))
            seat->state = FANWIRE_MEMBER_HEALTHY;
    }
    if (lineup.seats && fw_lineup_index(&lineup))
        fw_command_start(stream, &lineup);
    else
        fw_stream_give_up(stream, fw_no_memory());
    fw_lineup_free(&lineup);
}

void fw_command_follow_root(struct fw_stream *stream)
{
    const struct fw_stream *main = stream->group->main;

    if (stream->fault.status)
        return;
    if (!(stream->group->params.flags & FANWIRE_GROUP_ANY_SENDER)) {
        fw_explain("only member %u can send to group %u", main->sender, stream->group->number);
        fw_stream_give_up(stream, FANWIRE_ERR_NOT_SENDER);
    } else if (!stream->command) {
        start_from_root(stream, &main->lineup);
    }
    for (uint32_t i = 0; stream->command && i < main->lineup.count; i++) {
        struct fw_seat card = main->lineup.seats[i];
        const struct fw_seat *seat = fw_lineup_find(&stream->command->draft, card.id);

        /* One that leaves tells each sender that it knows of how far it has got. */
        if (card.state == FANWIRE_MEMBER_LEFT && is_busy(stream))
            continue;
        if (!fw_seat_is_live(&card) || !seat || seat->nonce != card.nonce)
            fw_command_admit(stream, &card, true);
    }
}

/* One that has just been admitted would otherwise wait for its lineup. */
void fw_command_publish_last(struct fw_stream *stream)
{
    if (stream->command->urgent)
        publish(stream);
}

void fw_command_stop(struct fw_stream *stream)
{
    const struct fw_lineup *draft = &stream->command->draft;
    struct fw_stream_name name = fw_stream_name(stream);
    struct fw_fault fault = stream->fault;

    /* Outside a strict group, whomever we blame, it is we who are out. */
    if (fault.suspect != stream->sender && !(stream->group->params.flags & FANWIRE_GROUP_STRICT))
        fw_fault_set(&fault, FANWIRE_ERR_PEER_FAILED, stream->sender,
                     "member %u has dropped out of the group", stream->sender);
    fw_tell_children(stream, FW_STOP, &fault);
    for (uint32_t i = 1; i < draft->count; i++) {
        const struct fw_seat *seat = &draft->seats[i];
        const struct fw_peer *peer = fw_peer_find(stream->context, seat->id);
        /* Our goodbye could overtake the cause, and would pass for it. */
        bool watches = seat->calls || (peer && stream->fault.status != FANWIRE_ERR_CANCELLED);

        if (has_no_parent(stream, seat->id))
            fw_tell_stop_in_order(stream, seat->id, &fault);
        if (fw_seat_is_live(seat) && watches)
            fw_tell_stop(fw_peer_get(stream->context, seat->id), &name, 0, &fault);
    }
}

void fw_command_free(struct fw_stream *stream)
{
    if (!stream->command)
        return;
    FW_FOREACH_SAFE (laggard, &stream->command->laggards, link)
        fw_laggard_free(stream, laggard);
    fw_lineup_free(&stream->command->draft);
    free(stream->command);
}
