/* The sender publishes who takes part, and announces its objects. */
#include "protocol.h"

enum {
    LONGEST_CALM = 64, /* ticks */
    MAX_AGE = 64,      /* epochs for which a member that has gone stays in the lineup */
    OBITUARY_SIZE = 8 + FW_FAULT_SIZE,
};

void fw_command_set_state(struct fw_stream *stream, struct fw_seat *seat,
                          enum fanwire_member_state state, bool urgent)
{
    seat->state = state;
    fw_command_change(stream, urgent);
    if (stream == stream->group->main && stream->epoch)
        fw_news_of_member(stream->group, seat);
}

/*
 * Members that leave as soon as they have an object would start one epoch after another, and the
 * rest would hardly get on. So until the object has settled, each such epoch waits twice as long.
 */
void fw_command_miss(struct fw_stream *stream, const struct fw_seat *seat)
{
    bool deserted = seat && seat->state == FANWIRE_MEMBER_LEFT && fw_command_is_busy(stream);

    stream->command->deserted |= deserted;
    fw_command_change(stream, !deserted);
}

static void end_calm(struct fw_stream *stream)
{
    struct fw_command *command = stream->command;

    if (!command->deserted || (command->calm && stream->watch.ticks < command->calm_ends_at))
        return;
    command->urgent = true;
    command->calm = fw_min(fw_max(2 * command->calm, 1), LONGEST_CALM);
    command->calm_ends_at = stream->watch.ticks + command->calm;
}

void fw_command_add_obituary(struct fw_stream *stream, const struct fw_fault *fault, uint32_t nonce)
{
    fw_log(&stream->context->env, FANWIRE_LOG_INFO, "group %u: %s", stream->group->number,
           fault->reason);
    /* Without one, members make do with the cause in the seat. */
    if (stream->obituaries ||
        (stream->obituaries = calloc(FW_MAX_OBITUARIES, sizeof(*stream->obituaries))))
        stream->obituaries[stream->obituaries_written++ % FW_MAX_OBITUARIES] =
            (struct fw_obituary){nonce, *fault};
}

static void write_obituaries(const struct fw_stream *stream, struct fw_writer *out)
{
    uint32_t end = stream->obituaries_written;

    for (uint32_t i = end - fw_min(end, FW_MAX_OBITUARIES); i < end; i++) {
        fw_write32(out, i + 1);
        fw_write32(out, stream->obituaries[i % FW_MAX_OBITUARIES].nonce);
        fw_fault_write(out, &stream->obituaries[i % FW_MAX_OBITUARIES].fault);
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
    size_t size =
        4 + (size_t)command->draft.count * FW_SEAT_SIZE + FW_MAX_OBITUARIES * OBITUARY_SIZE;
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

    command->changed = command->urgent = command->deserted = false;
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
        fw_command_change(stream, true);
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
    end_calm(stream);
    announce(stream);
    if (stream->fault.status)
        return;
    fw_laggards_announce(stream);
    fw_engine_run(stream);
    settled = fw_min(fw_min(stream->announced, command->doom_at), fw_stream_done_below(stream));
    if (stream->settled < settled) {
        while (stream->settled < settled)
            fw_object_settle(fw_stream_object(stream, stream->settled));
        command->calm = 0;
        if (command->deserted || command->begun < stream->next || !TAILQ_EMPTY(&command->laggards))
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
            fw_command_write_off(stream, &command->draft.seats[i], stream->settled);
    }
    fw_command_change(stream, stream == stream->group->main);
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
        if (card.state == FANWIRE_MEMBER_LEFT && fw_command_is_busy(stream))
            continue;
        if (!fw_seat_is_live(&card) || !seat || seat->nonce != card.nonce)
            fw_command_admit(stream, &card, true);
    }
}

/* One that has just been admitted would otherwise wait for its lineup. */
void fw_command_publish_last(struct fw_stream *stream)
{
    if (stream->command->urgent || stream->command->deserted)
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

        if (fw_command_has_no_parent(stream, seat->id))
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
