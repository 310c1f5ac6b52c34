/*
 * Finds the members that hold the others up. While a stream has work here, a timer ticks; each tick
 * looks at whom we are waiting for, and a wait that adds up to FANWIRE_PATIENCE goes to the sender.
 * Only somebody who is kept waiting complains, so members that are all late together are left be.
 */
#include "protocol.h"

#include <search.h>

enum {
    TICKS_PER_PATIENCE = 8,
    CONNECTING_LENIENCY = 4, /* silence counts this much less while an endpoint is being made */
};

#define LONGEST_TICK (125 * FW_MS / 2)

static uint64_t patience_of(const struct fw_stream *stream)
{
    return fw_number(&stream->context->env, FW_OPTION_PATIENCE);
}

uint64_t fw_watch_interval(const struct fw_stream *stream)
{
    return fw_min(patience_of(stream) / TICKS_PER_PATIENCE, LONGEST_TICK);
}

bool fw_watch_passed(const struct fw_stream *stream, uint64_t since, uint64_t time)
{
    uint64_t ticks = stream->watch.ticks;

    return since && ticks > since && (ticks - since - 1) * fw_watch_interval(stream) >= time;
}

struct fw_edge *fw_watch_edge(struct fw_stream *stream, uint32_t id)
{
    struct fw_watch *watch = &stream->watch;
    struct fw_edge *edge = fw_idmap_find(&watch->edges, id);

    if (edge)
        return edge;
    if ((edge = calloc(1, sizeof(*edge))))
        edge->id = id;
    if (!edge || !fw_idmap_add(&watch->edges, edge)) {
        free(edge);
        fw_stream_give_up(stream, fw_no_memory());
        return NULL;
    }
    SLIST_INSERT_HEAD(&watch->edge_list, edge, link);
    return edge;
}

/* Adds to a wait, less the ticks at which there was none. Returns true if that is too long. */
static bool prolong(const struct fw_stream *stream, struct fw_wait *wait, uint64_t more,
                    uint64_t limit)
{
    uint64_t ticks = stream->watch.ticks;

    if (wait->tick == ticks)
        return false;
    wait->time -= fw_min(wait->time, (ticks - wait->tick - 1) * fw_watch_interval(stream));
    wait->time += more;
    wait->tick = ticks;
    if (wait->time < limit)
        return false;
    wait->time = 0;
    return true;
}

/* Whether anything would be gained, here or at the sender, by going on without someone. */
static bool is_kept_waiting(const struct fw_stream *stream)
{
    const struct fw_object *oldest = fw_stream_object(stream, stream->finished);

    return stream->impatient || (!stream->command && oldest && oldest->state == FW_OBJECT_RUNNING);
}

/* A member whose library runs confirms frames, whatever its caller does. */
static void listen_to(struct fw_stream *stream, uint32_t id, bool ping)
{
    struct fw_peer *peer = fw_stream_peer(stream, id);
    struct fw_edge *edge = peer && id != stream->sender ? fw_watch_edge(stream, id) : NULL;
    struct fw_lane *lane = peer ? peer->lanes[0] : NULL;
    uint64_t more = fw_watch_interval(stream);
    uint32_t signs;

    if (!edge)
        return;
    signs = lane->channel.confirmed + lane->channel.received;
    if (lane->link.state != FW_LINK_READY)
        more /= CONNECTING_LENIENCY;
    if (edge->asked_at == stream->watch.ticks - 1 && edge->signs == signs &&
        (peer->threaded || is_kept_waiting(stream)) &&
        prolong(stream, &edge->silence, more, patience_of(stream)))
        fw_stream_report(stream, FW_REPORT_SILENT, id, FANWIRE_OK);
    if (ping && STAILQ_EMPTY(&lane->channel.queue))
        fw_tell(stream, id, FW_PING, 0, 0);
    if (!STAILQ_EMPTY(&lane->channel.queue)) {
        fw_channel_hurry(lane);
        edge->asked_at = stream->watch.ticks;
        edge->signs = signs;
    }
}

/* Another is given longer than we are, since word of the object may be stuck above it. */
static void wait_for(struct fw_stream *stream, uint32_t id)
{
    struct fw_edge *edge = fw_watch_edge(stream, id);
    bool self = id == stream->context->self->id;

    if (edge && prolong(stream, &edge->lateness, fw_watch_interval(stream),
                        patience_of(stream) * (self ? 2 : 3) / 2))
        fw_stream_report(stream, FW_REPORT_LATE, id, FANWIRE_OK);
}

static bool has_aged(const struct fw_object *object)
{
    return fw_watch_passed(object->stream, object->since, 1);
}

static void watch_readers(struct fw_object *object)
{
    struct fw_stream *stream = object->stream;
    const struct fw_circle *host = &stream->layout.circles[FW_WITHIN_HOST];
    bool kept = is_kept_waiting(stream);

    for (uint32_t rank = 1; rank < host->count; rank++)
        kept |= !fw_ring_waits_for(object, rank);
    for (uint32_t rank = 1; rank < host->count; rank++) {
        if (!fw_ring_waits_for(object, rank))
            continue;
        listen_to(stream, host->ids[rank], true);
        if (kept)
            wait_for(stream, host->ids[rank]);
    }
}

static void watch_targets(struct fw_stream *stream, enum fw_level level)
{
    uint64_t id = stream->sending[level];
    struct fw_object *object = id < stream->announced ? fw_stream_object(stream, id) : NULL;
    const struct fw_cursor *cursor;

    if (!object || object->state != FW_OBJECT_RUNNING || !has_aged(object))
        return;
    if (level == FW_WITHIN_HOST && object->part.in_ring && fw_stream_leads_host(stream))
        watch_readers(object);
    cursor = &object->part.cursors[level];
    for (unsigned i = 0; i < cursor->count; i++) {
        struct fw_move move = cursor->sends[i];

        if (fw_engine_target(object, move.peer))
            continue;
        listen_to(stream, move.peer, true);
        if (is_kept_waiting(stream) &&
            (fw_blocks_have(&object->held, move.block) || !fw_intake_wants(object)))
            wait_for(stream, move.peer);
    }
}

static void watch_self(struct fw_stream *stream)
{
    for (uint64_t id = stream->finished; id < stream->announced; id++) {
        const struct fw_object *object = fw_stream_object(stream, id);
        bool awaited = stream->impatient || object->part.claim_count;

        if (object->state != FW_OBJECT_OFFERED)
            continue;
        for (size_t i = 0; i < object->part.target_count; i++)
            awaited |= object->part.targets[i].region != 0;
        if (awaited && has_aged(object))
            wait_for(stream, stream->context->self->id);
        return;
    }
}

static void watch_feeders(struct fw_stream *stream)
{
    const struct fw_object *object =
        stream->finished < stream->announced ? fw_stream_object(stream, stream->finished) : NULL;

    if (!object || !stream->watch.starving || !(fw_intake_wants(object) || object->part.in_ring))
        return;
    for (unsigned i = 0; i < object->part.feeder_count; i++)
        listen_to(stream, object->part.feeders[i], true);
}

static void look_around(struct fw_stream *stream, uint64_t now)
{
    bool sending = stream->puts[FW_BETWEEN_HOSTS] || stream->puts[FW_WITHIN_HOST];
    uint64_t expected = stream->command ? stream->announced : stream->finished;
    const struct fw_put *put;

    for (unsigned i = 0; i < stream->layout.child_count; i++) {
        const struct fw_child *child = &stream->children[i];

        if (child->done < stream->announced || !child->greeted)
            listen_to(stream, child->id, !sending && child->done < expected);
    }
    TAILQ_FOREACH (put, &stream->busy_puts, link)
        if (put->purpose < FW_FOR_FEED && put->started_at + fw_watch_interval(stream) < now)
            listen_to(stream, put->to, true);
    watch_targets(stream, FW_BETWEEN_HOSTS);
    watch_targets(stream, FW_WITHIN_HOST);
    if (!stream->command) {
        watch_feeders(stream);
        watch_self(stream);
    }
}

static void tick(struct fw_task *task)
{
    struct fw_stream *stream = FW_CONTAINER(task, struct fw_stream, watch.timer.task);
    struct fw_watch *watch = &stream->watch;
    uint64_t now = fw_now(&stream->context->env);

    watch->ticks++;
    fw_puts_force(stream);
    if (now > watch->due_at + fw_watch_interval(stream)) /* we were the one to be held up */
        fw_pace_forget(stream);
    if (!stream->fault.status)
        fw_epoch_tick(stream);
    if (!stream->fault.status && stream->epoch && !stream->lagging) {
        look_around(stream, now);
        fw_pace_judge(stream);
    }
    if (!stream->fault.status && stream->command)
        fw_laggards_tick(stream);
    watch->starving = true;
    watch->filled = stream->ring.filled;
    fw_stream_touch(stream);
}

static bool has_work(const struct fw_stream *stream)
{
    const struct fw_watch *watch = &stream->watch;

    if (stream->fault.status)
        return !TAILQ_EMPTY(&stream->busy_puts);
    return !TAILQ_EMPTY(&stream->busy_puts) || (watch->orphaned_at && !watch->calling) ||
           watch->doubt_ends_at || watch->leaving_at ||
           (stream->epoch &&
            (stream->command ? stream->finished : stream->reported) < stream->next);
}

void fw_watch_arm(struct fw_stream *stream)
{
    struct fw_timer *timer = &stream->watch.timer;

    if (timer->at || timer->task.queue || !has_work(stream))
        return;
    timer->task.run = tick;
    fw_timer_start(stream->context, timer, fw_watch_interval(stream));
    stream->watch.due_at = timer->at;
}

void fw_watch_reset(struct fw_stream *stream)
{
    struct fw_watch *watch = &stream->watch;

    tdestroy(watch->edges.root, free);
    watch->edges.root = NULL;
    SLIST_INIT(&watch->edge_list);
    fw_pace_forget(stream);
    watch->orphaned_at = watch->doubt_ends_at = 0;
    watch->calling = false;
    free(stream->doubt);
    stream->doubt = NULL;
}
