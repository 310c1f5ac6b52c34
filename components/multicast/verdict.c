/* The sender's verdicts on members: who is dismissed, admitted or set aside. */
#include "protocol.h"

enum {
    STRIKES = 2, /* after accusing this many live members, the accuser is the likelier cause */
};

static const char *const grievances[FW_REPORT_KINDS] = {
    [FW_REPORT_LOST] = "cannot reach",
    [FW_REPORT_SILENT] = "gets no answer from",
    [FW_REPORT_LATE] = "has been waiting for",
    [FW_REPORT_SLOW] = "has a slow link to",
};

/* The member will lack the objects from `first` on. */
void fw_command_write_off(struct fw_stream *stream, const struct fw_seat *seat, uint64_t first)
{
    struct fw_command *command = stream->command;

    for (uint64_t id = first; id < stream->next; id++)
        fw_object_add_lacking(fw_stream_object(stream, id), seat);
    if (stream->group->params.flags & FANWIRE_GROUP_STRICT && first < command->doom_at) {
        command->doom_at = first;
        fw_fault_of_seat(&command->doom, seat);
    }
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
    fw_command_write_off(
        stream, seat,
        fw_max(fw_min(done, stream->command->begun), laggard ? laggard->done : stream->settled));
    if (seat->state == FANWIRE_MEMBER_FAILED &&
        (seat->calls || fw_command_has_no_parent(stream, seat->id)))
        turn_out(stream, fw_stream_name(stream), seat->id, seat->nonce);
    if (laggard)
        fw_laggard_free(stream, laggard);
    stream->command->live--;
    fw_command_set_state(stream, seat, seat->state, false);
    /* Other senders take the root's word for who has left. */
    if (urgent || seat->state == FANWIRE_MEMBER_FAILED ||
        (stream == stream->group->main && stream->group->params.flags & FANWIRE_GROUP_ANY_SENDER))
        fw_command_miss(stream, seat);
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
    } else if (stream->command->changed && fw_command_is_busy(stream)) {
        fw_command_miss(stream, seat);
    }
}

void fw_command_consider_loss(struct fw_stream *stream, const struct fw_peer *peer)
{
    struct fw_seat *seat = fw_lineup_find(&stream->command->draft, peer->id);
    struct fw_fault fault;

    if (!fw_seat_is_live(seat))
        return;
    if (peer->incarnation && peer->incarnation != seat->incarnation) {
        fw_command_change(stream, true); /* what was sent went to its predecessor */
        return;
    }
    fw_fault_of_peer(&fault, peer);
    if (!peer->incarnation && is_said_to_have_left(stream, seat))
        fault.status = FANWIRE_ERR_PEER_LEFT;
    if (peer->has_given_up && stream != stream->group->main)
        fault.status = FANWIRE_ERR_UNREACHABLE;
    dismiss(stream, seat, &fault, 0, fw_command_is_busy(stream));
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
        if (!fw_seat_is_live(seat) && command->changed && fw_command_is_busy(stream))
            fw_command_miss(stream, seat);
        else if (fw_seat_is_healthy(seat) && fw_seat_is_healthy(accuser) &&
                 (report->kind == FW_REPORT_LOST ||
                  (report->epoch == stream->epoch && !command->urgent)))
            judge(stream, accuser, seat, report);
    }
}
