/* The life of a stream at one member: its task, its reports, and how it stops. */
#include "protocol.h"

struct fw_child *fw_stream_child(struct fw_stream *stream, uint32_t id)
{
    for (unsigned i = 0; i < stream->layout.child_count; i++)
        if (stream->children[i].id == id)
            return &stream->children[i];
    return NULL;
}

uint64_t fw_stream_done_below(const struct fw_stream *stream)
{
    uint64_t done = UINT64_MAX;

    for (unsigned i = 0; i < stream->layout.child_count; i++)
        done = fw_min(done, stream->children[i].done);
    return done;
}

/* Whether the group can go on without this stream. */
static bool is_vital(const struct fw_stream *stream)
{
    const fanwire_group *group = stream->group;
    const struct fw_fault *fault = &stream->fault;

    if (group->params.flags & FANWIRE_GROUP_STRICT &&
        (fault->status != FANWIRE_ERR_PEER_LEFT || fault->suspect != stream->sender))
        return true;
    return fw_stream_is_ours(stream) ||
           (stream->stop == FW_STOP_DISMISSED && group->main->fault.status) ||
           (stream == group->main &&
            (!group->formed || !(group->params.flags & FANWIRE_GROUP_ANY_SENDER) ||
             fault->suspect == fw_group_self(group)));
}

void fw_stream_stop(struct fw_stream *stream, enum fw_stop stop, const struct fw_fault *fault)
{
    if (stream->fault.status)
        return;
    stream->fault = *fault;
    stream->stop = stop;
    stream->stop_due = true;
    stream->context->progress.news++;
    fw_stream_touch(stream);
    if (!stream->group->leaving && is_vital(stream))
        fw_group_stop(stream->group, fault);
}

void fw_stream_obey(struct fw_stream *stream, const struct fw_fault *fault)
{
    bool dismissed =
        fault->suspect == stream->context->self->id && fault->status != FANWIRE_ERR_MISMATCH;

    fw_stream_stop(stream, dismissed ? FW_STOP_DISMISSED : FW_STOP_ORDERED, fault);
}

void fw_stream_give_up(struct fw_stream *stream, fanwire_status status)
{
    uint32_t self = stream->context->self->id;
    struct fw_fault fault;

    fw_fault_set(&fault, status, self, "member %u: %s", self, fanwire_last_error());
    fw_stream_stop(stream, FW_STOP_HERE, &fault);
}

void fw_stream_depart(struct fw_stream *stream)
{
    uint32_t self = stream->context->self->id;
    struct fw_fault fault;

    fw_fault_set(&fault, FANWIRE_ERR_CANCELLED, self, "member %u has left the group", self);
    fw_stream_stop(stream, FW_STOP_HERE, &fault);
}

/*
 * Leaving at once would cost a new epoch, unless all below us are done too. So a member stays a
 * little to pass their word on, and to relay what it has declined.
 */
void fw_stream_leave(struct fw_stream *stream)
{
    bool stays = stream->epoch && !fw_stream_is_ours(stream);

    for (uint64_t id = stream->finished; stays && id < stream->next; id++)
        stays = fw_stream_object(stream, id)->answer == FW_DECLINED;
    stream->watch.leaving_at = stream->watch.ticks;
    if (!stays)
        fw_stream_depart(stream);
    fw_stream_touch(stream);
}

void fw_stream_retire(struct fw_stream *stream)
{
    struct fw_fault fault;

    fw_fault_set(&fault, FANWIRE_ERR_PEER_LEFT, stream->sender,
                 "member %u has left the group and come back", stream->sender);
    fw_stream_stop(stream, FW_STOP_ORDERED, &fault);
    fw_idmap_remove(&stream->group->by_sender, stream);
    stream->replaced = true;
    fw_stream_touch(stream);
}

static void lose_sender(struct fw_stream *stream, const struct fw_peer *peer)
{
    bool left = peer->status == FANWIRE_ERR_PEER_LEFT;
    struct fw_fault fault;

    /* The tree will tell why, behind whatever else the sender has said. */
    if (left && stream->epoch && stream->layout.parent != peer->id && !stream->watch.orphaned_at)
        return;
    fw_fault_of_peer(&fault, peer);
    if (!peer->incarnation && stream->watch.orphaned_at &&
        (!stream->doubt || stream->doubt->status == FANWIRE_ERR_PEER_LEFT) &&
        stream->finished == stream->next) /* nothing speaks against a clean exit */
        fw_fault_set(&fault, FANWIRE_ERR_PEER_LEFT, peer->id, "member %u is no longer there",
                     peer->id);
    fw_stream_stop(stream, left ? FW_STOP_ORDERED : FW_STOP_SENDER_LOST, &fault);
    if (peer->has_given_up && stream == stream->group->main && !stream->group->leaving)
        fw_group_stop(stream->group, &fault);
}

static void send_report(struct fw_stream *stream, const struct fw_report *report)
{
    struct fw_stream_name name = fw_stream_name(stream);

    if (stream->command)
        fw_command_hear(stream, stream->sender, report);
    else
        fw_tell_report(fw_stream_peer(stream, stream->sender), &name, report);
}

void fw_stream_report(struct fw_stream *stream, enum fw_report_kind kind, uint32_t suspect,
                      fanwire_status status)
{
    send_report(stream, &(struct fw_report){.kind = kind,
                                            .epoch = stream->epoch,
                                            .suspect = suspect,
                                            .nonce = stream->group->nonce,
                                            .status = status});
}

static void lose(struct fw_stream *stream, const struct fw_peer *peer)
{
    struct fw_edge *edge;

    if (stream->command) {
        fw_command_consider_loss(stream, peer);
    } else if (peer->id == stream->sender) {
        lose_sender(stream, peer);
    } else if (!stream->lagging && (edge = fw_watch_edge(stream, peer->id)) &&
               !edge->reported_lost) {
        edge->reported_lost = true;
        fw_stream_report(stream, FW_REPORT_LOST, peer->id, peer->status);
    }
}

struct fw_peer *fw_stream_peer(struct fw_stream *stream, uint32_t id)
{
    struct fw_peer *peer = fw_peer_get(stream->context, id);

    if (!peer)
        fw_stream_give_up(stream, FANWIRE_ERR_NO_MEMORY);
    else if (peer->status && stream->command)
        fw_command_note_loss(stream, id);
    else if (peer->status && !stream->fault.status)
        lose(stream, peer);
    return peer && !peer->status ? peer : NULL;
}

/* A clean exit is no news unless something still depends on that member. */
static bool misses(struct fw_stream *stream, const struct fw_peer *peer)
{
    const struct fw_child *child = fw_stream_child(stream, peer->id);
    bool failed = peer->status != FANWIRE_ERR_PEER_LEFT;

    if (child && (failed || child->done < stream->announced))
        return true;
    for (uint64_t id = stream->finished; id < stream->announced; id++)
        if (fw_intake_is_fed_by(fw_stream_object(stream, id), peer->id) && failed)
            return true;
    return peer->id == stream->layout.parent && failed;
}

void fw_stream_consider_loss(struct fw_stream *stream, const struct fw_peer *peer)
{
    if (stream->fault.status || stream->renewing || !stream->group->formed)
        return;
    if (peer->id == stream->sender) {
        if (!stream->epoch || !peer->incarnation ||
            peer->incarnation == stream->lineup.seats[0].incarnation)
            lose_sender(stream, peer);
        return;
    }
    if (peer->id == stream->layout.parent)
        fw_epoch_orphan(stream, NULL);
    if (stream->command || misses(stream, peer))
        lose(stream, peer);
    fw_feeds_forsake(stream, peer->id);
    fw_stream_touch(stream);
}

/* In a strict group, another stream's failure stops this one too. */
static bool blames_another(const struct fw_stream *stream)
{
    return stream->group->params.flags & FANWIRE_GROUP_STRICT && stream->stop == FW_STOP_HERE &&
           stream->fault.suspect != stream->context->self->id;
}

fanwire_status fw_stream_excuse(const struct fw_stream *stream)
{
    return stream->fault.status == FANWIRE_ERR_CANCELLED || blames_another(stream)
               ? FANWIRE_ERR_PEER_LEFT
               : stream->fault.status;
}

/* If the sender cannot be told directly, it may still be alive and waiting for us. */
static void quit(struct fw_stream *stream)
{
    struct fw_peer *sender = fw_peer_get(stream->context, stream->sender);
    struct fw_stream_name name = fw_stream_name(stream);
    struct fw_report report = {.kind = FW_REPORT_QUIT,
                               .epoch = stream->epoch,
                               .suspect = stream->context->self->id,
                               .nonce = stream->group->nonce,
                               .status = fw_stream_excuse(stream),
                               .finished = stream->finished,
                               .reported = stream->report_due ? 0 : stream->reported};

    if (blames_another(stream))
        fw_tell_stop(sender, &name, 0, &stream->fault);
    fw_tell_report(sender, &name, &report);
    if (!(sender && sender->incarnation && !sender->status) &&
        stream->layout.parent != stream->sender)
        fw_tell_report(fw_peer_get(stream->context, stream->layout.parent), &name, &report);
}

static void spread_stop(struct fw_stream *stream)
{
    if (stream->command) {
        fw_command_stop(stream);
        return;
    }
    if (stream->stop == FW_STOP_ORDERED)
        fw_tell_children(stream, FW_STOP, &stream->fault);
    else if (stream->stop == FW_STOP_SENDER_LOST)
        fw_tell_children(stream, FW_DOUBT, &stream->fault);
    else
        for (unsigned i = 0; i < stream->layout.child_count; i++)
            fw_tell(stream, stream->children[i].id, FW_BYE, 0, 0);
    if (stream->epoch && stream->stop != FW_STOP_ORDERED && stream->stop != FW_STOP_DISMISSED)
        quit(stream);
}

static void tell_caller_of_stop(struct fw_stream *stream)
{
    fanwire_group *group = stream->group;
    const struct fw_fault *fault = &stream->fault;
    const struct fw_seat *suspect = fw_lineup_find(&group->main->lineup, fault->suspect);

    if (fault->status == FANWIRE_ERR_PEER_LEFT &&
        !(stream->finished < stream->next && group->fault.status))
        return;
    /* It has died on its way out, after the root has taken its goodbye. */
    if (suspect && suspect->state == FANWIRE_MEMBER_LEFT && suspect->nonce == stream->nonce &&
        !group->fault.status)
        return;
    if (fault->suspect == stream->sender && stream->nonce)
        fw_news_of_failure(group, fault, stream->nonce);
    else if (!fw_idmap_find(&group->mourned, fault->suspect)) /* its successor may be seated */
        fw_news_of_failure(group, fault, suspect ? suspect->nonce : 0);
}

/* The other senders go on, and now have the last word on who is a member. */
static void outlive_root(fanwire_group *group)
{
    struct fw_stream *stream;

    TAILQ_FOREACH (stream, &group->streams, link) {
        if (stream->fault.status && stream->stop == FW_STOP_DISMISSED)
            fw_group_stop(group, &stream->fault);
        else if (stream != group->main)
            fw_epoch_tell_of_failures(stream);
    }
}

static void carry_out_stop(struct fw_stream *stream)
{
    fanwire_group *group = stream->group;

    stream->stop_due = false;
    if (stream->command)
        fw_command_publish_last(stream);
    tell_caller_of_stop(stream);
    if (stream == group->main && group->forming)
        fw_form_end(group, 0, &stream->fault);
    spread_stop(stream);
    fw_epoch_end(stream);
    fw_objects_abort(stream, stream->next, FW_STOPPED);
    fw_layout_free(&stream->layout);
    fw_group_catch_up(group);
    if (stream == group->main && !group->fault.status && !group->leaving)
        outlive_root(group);
}

static void report_upward(struct fw_stream *stream)
{
    uint64_t done = fw_min(stream->finished, fw_stream_done_below(stream));

    if (done > stream->reported || stream->report_due)
        fw_tell(stream, stream->layout.parent, FW_DONE, done, 0);
    stream->reported = done;
    stream->report_due = false;
}

static void run_receiver(struct fw_stream *stream)
{
    fw_engine_run(stream);
    fw_feeds_run(stream);
    fw_objects_finish(stream);
    report_upward(stream);
    fw_feeds_pull(stream);
    if (stream->group->leaving && stream->reported == stream->next)
        fw_stream_depart(stream);
}

bool fw_stream_is_over(const struct fw_stream *stream)
{
    return stream->fault.status && !stream->stop_due && TAILQ_EMPTY(&stream->ending) &&
           !stream->get_epoch && !stream->waiters;
}

static void advance(struct fw_task *task)
{
    struct fw_stream *stream = FW_CONTAINER(task, struct fw_stream, task);
    fanwire_group *group = stream->group;

    if (!stream->fault.status && stream == group->main && group->forming)
        fw_form_run(group);
    if (!stream->fault.status && stream->command)
        fw_command_run(stream);
    else if (!stream->fault.status && stream->epoch)
        run_receiver(stream);
    if (stream->stop_due)
        carry_out_stop(stream);
    fw_objects_complete(stream);
    fw_watch_arm(stream);
    if (stream->fault.status && (group->leaving || stream->replaced)) {
        group->untidy = true;
        fw_defer(stream->context, &group->task);
    }
}

struct fw_stream *fw_stream_new(fanwire_group *group, uint32_t sender)
{
    struct fw_stream *stream = calloc(1, sizeof(*stream));

    if (!stream)
        return NULL;
    stream->sender = sender;
    stream->group = group;
    stream->context = group->context;
    stream->task.run = advance;
    stream->layout.parent = FANWIRE_NOBODY;
    stream->watch.ticks = 1;
    TAILQ_INIT(&stream->ending);
    TAILQ_INIT(&stream->busy_puts);
    TAILQ_INIT(&stream->spare_puts);
    TAILQ_INIT(&stream->feeds);
    if (!fw_idmap_add(&group->by_sender, stream)) {
        free(stream);
        return NULL;
    }
    TAILQ_INSERT_TAIL(&group->streams, stream, link);
    return stream;
}

void fw_stream_free(struct fw_stream *stream)
{
    if (!stream->replaced)
        fw_idmap_remove(&stream->group->by_sender, stream);
    TAILQ_REMOVE(&stream->group->streams, stream, link);
    fw_task_cancel(&stream->task);
    fw_timer_stop(stream->context, &stream->watch.timer);
    FW_FOREACH_SAFE (put, &stream->spare_puts, link)
        free(put);
    fw_watch_reset(stream);
    fw_command_free(stream);
    fw_lineup_free(&stream->lineup);
    free(stream->obituaries);
    free(stream->objects);
    free(stream);
}
