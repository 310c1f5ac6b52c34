/* Passing from one epoch of a stream to the next, and waiting for one that is overdue. */
#include "protocol.h"

/* While there is a root, another sender's verdict concerns only that sender. */
static void tell_of_failure(struct fw_stream *stream, const struct fw_fault *fault, uint32_t nonce)
{
    const fanwire_group *group = stream->group;
    bool strict = group->params.flags & FANWIRE_GROUP_STRICT;

    if (strict || stream == group->main || stream->command ||
        (group->main->fault.status && fault->suspect != group->main->sender &&
         fault->status != FANWIRE_ERR_UNREACHABLE &&
         fw_seat_is_live(fw_lineup_find(&group->main->lineup, stream->sender))))
        fw_news_of_failure(stream->group, fault, nonce);
    if (strict)
        fw_stream_stop(stream, FW_STOP_ORDERED, fault);
}

static void read_obituaries(struct fw_stream *stream, struct fw_reader in, bool newcomer)
{
    struct fw_fault fault;

    while (in.left && !in.bad) {
        uint32_t serial = fw_read32(&in), nonce = fw_read32(&in);

        fw_fault_read(&in, &fault);
        if (!in.bad && serial > stream->obituaries_read && !newcomer)
            tell_of_failure(stream, &fault, nonce);
        stream->obituaries_read = fw_max(stream->obituaries_read, serial);
    }
}

void fw_epoch_tell_of_failures(struct fw_stream *stream)
{
    struct fw_fault fault;

    for (uint32_t i = 0; i < stream->lineup.count; i++) {
        const struct fw_seat *seat = &stream->lineup.seats[i];
        const struct fw_seat *at_root = fw_lineup_find(&stream->group->main->lineup, seat->id);

        if (seat->state != FANWIRE_MEMBER_FAILED || !fw_seat_is_live(at_root) ||
            at_root->nonce != seat->nonce)
            continue;
        fw_fault_of_seat(&fault, seat);
        tell_of_failure(stream, &fault, seat->nonce);
    }
}

/* One that joins is not told of what happened before. */
static void compare_seats(struct fw_stream *stream, const struct fw_lineup *lineup, bool newcomer)
{
    fanwire_group *group = stream->group;
    struct fw_fault fault;

    for (const struct fw_seat *seat = lineup->seats; seat < lineup->seats + lineup->count; seat++) {
        const struct fw_seat *was = fw_lineup_find(&stream->lineup, seat->id);
        bool same = was ? was->state == seat->state && was->nonce == seat->nonce
                        : !stream->epoch && (newcomer || fw_seat_is_healthy(seat));

        if (seat->state == FANWIRE_MEMBER_FAILED && newcomer && stream == group->main) {
            fw_news_mourn(group, seat->id, seat->nonce);
        } else if (seat->state == FANWIRE_MEMBER_FAILED && !same) {
            fw_fault_of_seat(&fault, seat);
            tell_of_failure(stream, &fault, seat->nonce);
        }
        /* The root has told its own caller as it decided. */
        if (!same && stream == group->main && !(stream->command && stream->epoch))
            fw_news_of_member(group, seat);
    }
}

/* Everyone in the lineup has been met by someone, perhaps since we last failed to. */
static void vouch_for_all(struct fw_stream *stream)
{
    stream->renewing = true;
    for (uint32_t i = 0; i < stream->lineup.count; i++) {
        const struct fw_seat *seat = &stream->lineup.seats[i];
        const struct fw_peer *peer = fw_peer_find(stream->context, seat->id);

        if (!fw_seat_is_live(seat))
            continue;
        if (peer && peer->status)
            fw_peer_renew(stream->context, seat->id, seat->incarnation);
        else if (peer && !peer->incarnation && seat->joined) /* we may be calling its predecessor */
            fw_control_renew(stream->context->control, seat->id, seat->incarnation);
        if (!stream->epoch || seat->joined)
            fw_control_vouch(stream->context->control, &seat->id, 1);
    }
    stream->renewing = false;
}

static bool is_among(const uint32_t *ids, unsigned count, uint32_t id)
{
    while (count--)
        if (ids[count] == id)
            return true;
    return false;
}

static void move_in_tree(struct fw_stream *stream, const struct fw_layout *layout, uint64_t floor)
{
    for (unsigned i = 0; i < stream->layout.child_count; i++)
        if (!is_among(layout->children, layout->child_count, stream->children[i].id))
            fw_tell(stream, stream->children[i].id, FW_BYE, 0, 0);
    fw_layout_free(&stream->layout);
    stream->layout = *layout;
    for (unsigned i = 0; i < layout->child_count; i++)
        stream->children[i] = (struct fw_child){layout->children[i], floor, false};
}

/* A put that has begun is left to land, unless the others would have to wait for its target. */
static void review_puts(struct fw_stream *stream)
{
    FW_FOREACH_SAFE (put, &stream->busy_puts, link) {
        const struct fw_seat *seat = fw_lineup_find(&stream->lineup, put->to);

        if (put->purpose >= FW_FOR_FEED || !put->transfer.issued || !fw_seat_is_healthy(seat) ||
            stream->lagging)
            fw_put_cancel(put);
    }
}

void fw_epoch_end(struct fw_stream *stream)
{
    for (uint64_t id = stream->finished; id < stream->finished + stream->capacity; id++)
        if (fw_stream_object(stream, id))
            fw_object_leave_epoch(fw_stream_object(stream, id));
    fw_ring_reset(stream);
    fw_watch_reset(stream);
}

static void take_root_settings(fanwire_group *group, const struct fw_bulletin *bulletin)
{
    group->params.flags = bulletin->flags;
    group->params.depth = bulletin->depth;
    /* An earlier group of ours may still be passing word on in the same stream. */
    for (const fanwire_group *it = group->namesake; it; it = it->namesake)
        if (it->main->nonce == group->main->nonce)
            fw_stream_depart(it->main);
}

static void follow_root(fanwire_group *group, const struct fw_bulletin *bulletin)
{
    if (group->forming)
        fw_form_end(group, bulletin->generation, NULL);
    FW_FOREACH_SAFE (stream, &group->streams, link)
        fw_group_follow_root(group, stream);
}

void fw_epoch_begin(struct fw_stream *stream, const struct fw_bulletin *bulletin,
                    struct fw_lineup *lineup, struct fw_reader obituaries)
{
    fanwire_group *group = stream->group;
    const struct fw_seat *self = fw_lineup_find(lineup, fw_group_self(group));
    bool newcomer = !stream->epoch && self->joined;
    const struct fw_peer *sender;
    struct fw_layout layout;

    if (!fw_layout_init(&layout, lineup, self)) {
        fw_layout_free(&layout);
        fw_lineup_free(lineup);
        fw_stream_give_up(stream, fw_no_memory());
        return;
    }
    stream->nonce = lineup->seats[0].nonce;
    if (stream == group->main && !stream->epoch)
        take_root_settings(group, bulletin);
    read_obituaries(stream, obituaries, newcomer);
    compare_seats(stream, lineup, newcomer);
    fw_epoch_end(stream);
    fw_lineup_free(&stream->lineup);
    stream->lineup = *lineup;
    *lineup = (struct fw_lineup){};
    vouch_for_all(stream);

    move_in_tree(stream, &layout, bulletin->floor); /* whose goodbyes belong to the old epoch */
    stream->epoch = bulletin->epoch;
    stream->lagging = !fw_seat_is_healthy(self);
    stream->impatient = bulletin->impatient;
    stream->announced = stream->reported = bulletin->floor;
    stream->report_due = !stream->command;
    stream->sending[FW_BETWEEN_HOSTS] = stream->sending[FW_WITHIN_HOST] = bulletin->floor;
    if (newcomer && !group->digest) /* any other counts its broadcasts from the first */
        stream->claimed = bulletin->floor;
    fw_log(&stream->context->env, FANWIRE_LOG_DEBUG, "group %u: epoch %u of member %u, from %ju%s",
           group->number, stream->epoch, stream->sender, (uintmax_t)bulletin->floor,
           stream->lagging ? ", set aside" : "");
    review_puts(stream);
    if (!stream->command)
        fw_objects_abort(stream, bulletin->floor, FW_CANCELLED);
    for (unsigned i = 0; i < layout.child_count; i++)
        fw_tell_lineup(stream, layout.children[i], bulletin);

    if (stream == group->main)
        follow_root(group, bulletin);
    sender = fw_peer_find(stream->context, stream->sender);
    if (sender && sender->status)
        fw_stream_consider_loss(stream, sender);
    fw_stream_touch(stream);
}

void fw_epoch_orphan(struct fw_stream *stream, const struct fw_fault *doubt)
{
    struct fw_watch *watch = &stream->watch;

    fw_stream_touch(stream);
    if (!doubt && !watch->orphaned_at)
        watch->orphaned_at = watch->ticks;
    if (!doubt || stream->doubt || !(stream->doubt = malloc(sizeof(*doubt))))
        return;
    *stream->doubt = *doubt;
    watch->doubt_ends_at = fw_now(&stream->context->env) + fw_control_grace(&stream->context->env);
    fw_tell_children(stream, FW_DOUBT, doubt);
    watch->orphaned_at = watch->ticks;
    watch->calling = true;
    fw_stream_report(stream, FW_REPORT_ORPHAN, stream->sender, FANWIRE_OK);
}

void fw_epoch_doubt(struct fw_stream *stream, const struct fw_peer *sender)
{
    struct fw_fault fault;

    if (stream->fault.status || !stream->epoch || stream->layout.parent != sender->id ||
        sender->incarnation != stream->lineup.seats[0].incarnation)
        return;
    fw_fault_set(&fault, FANWIRE_ERR_PEER_FAILED, sender->id, "member %u " FW_FROZEN FW_SILENCE,
                 sender->id, fw_text(&stream->context->env, FW_OPTION_TIMEOUT));
    fw_tell_children(stream, FW_DOUBT, &fault);
}

void fw_epoch_tick(struct fw_stream *stream)
{
    const struct fw_env *env = &stream->context->env;
    uint64_t patience = fw_number(env, FW_OPTION_PATIENCE);
    struct fw_watch *watch = &stream->watch;
    const struct fw_peer *sender;

    /* Usually the next lineup is right behind; and a sender that has not begun will soon. */
    if (!watch->calling &&
        fw_watch_passed(stream, watch->orphaned_at, stream->epoch ? 1 : patience)) {
        watch->calling = true;
        fw_stream_report(stream, FW_REPORT_ORPHAN, stream->sender, FANWIRE_OK);
    }
    if (watch->doubt_ends_at && fw_now(env) + fw_watch_interval(stream) >= watch->doubt_ends_at) {
        watch->doubt_ends_at = 0;
        if ((sender = fw_stream_peer(stream, stream->sender)) && !sender->incarnation)
            fw_stream_stop(stream, FW_STOP_SENDER_LOST, stream->doubt);
    }
    if (fw_watch_passed(stream, watch->leaving_at, patience))
        fw_stream_depart(stream);
    if (!watch->starving)
        watch->fed_at = watch->ticks;
    else if (fw_watch_passed(stream, watch->fed_at, patience))
        fw_feeds_forsake(stream, FANWIRE_NOBODY);
}
