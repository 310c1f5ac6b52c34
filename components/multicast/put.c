/* One block on its way to one member, for the schedule, a feed or a probe. */
#include "command.h"

/* Stops counting it for its purpose. */
static void detach(struct fw_put *put)
{
    struct fw_stream *stream = put->object->stream;

    if (put->purpose < FW_FOR_FEED) {
        stream->puts[put->purpose]--;
        put->object->scheduled_puts--;
    } else if (put->purpose == FW_FOR_FEED) {
        put->feed->puts--;
    } else if (put->purpose == FW_FOR_PROBE) {
        stream->watch.probes--;
    }
    fw_stream_touch(stream);
}

static void retire(struct fw_put *put)
{
    struct fw_stream *stream = put->object->stream;

    TAILQ_REMOVE(&stream->busy_puts, put, link);
    TAILQ_INSERT_HEAD(&stream->spare_puts, put, link);
    put->object->puts--;
    free(put->copy);
}

static void count(const struct fw_put *put)
{
    struct fw_stream *stream = put->object->stream;
    struct fw_laggard *laggard;

    if (put->purpose == FW_FOR_PROBE) {
        fw_pace_count_probe(put);
    } else if (put->transfer.status) {
        return;
    } else if (put->purpose < FW_FOR_FEED) {
        fw_pace_count_put(put);
    } else if (put->purpose == FW_FOR_FEED && stream->command &&
               (laggard = fw_laggard_find(stream, put->to))) {
        laggard->fed += put->transfer.length;
    }
}

static void on_done(struct fw_transfer *transfer)
{
    struct fw_put *put = FW_CONTAINER(transfer, struct fw_put, transfer);
    const struct fw_peer *peer = transfer->peer;

    /* A copy cannot be cut off, and is refused only by a member that no longer wants the block. */
    if (transfer->status && !peer->status && put->purpose <= FW_FOR_FEED && !put->repeated) {
        put->repeated = true;
        fw_transfer_repeat_by_copy(transfer);
        return;
    }
    detach(put);
    count(put);
    if (transfer->status && peer->status && !peer->replaced && put->purpose < FW_FOR_FEED)
        fw_stream_peer(put->object->stream, put->to);
    if (put->copy)
        fw_region_revoke(transfer->local, false, NULL, NULL);
    retire(put);
}

struct fw_put *fw_put_new(struct fw_object *object, int purpose, const struct fw_target *target,
                          uint32_t block)
{
    struct fw_stream *stream = object->stream;
    struct fw_put *put = TAILQ_FIRST(&stream->spare_puts);
    uint64_t offset = block * object->plan.block_size;

    if (put) {
        TAILQ_REMOVE(&stream->spare_puts, put, link);
    } else if (!(put = malloc(sizeof(*put)))) {
        fw_stream_give_up(stream, fw_no_memory());
        return NULL;
    }
    *put = (struct fw_put){.object = object, .purpose = purpose, .to = target->id, .block = block};
    put->transfer = (struct fw_transfer){
        .kind = FW_PUT,
        .local = object->region,
        .local_offset = offset,
        .remote = {.id = target->region, .generation = target->generation},
        .remote_offset = offset,
        .length = fw_block_length(object, block),
        .has_notice = true,
        .notice = target->first_notice + block,
        .done = on_done,
    };
    TAILQ_INSERT_TAIL(&stream->busy_puts, put, link);
    object->puts++;
    if (purpose < FW_FOR_FEED) {
        stream->puts[purpose]++;
        object->scheduled_puts++;
    }
    return put;
}

static void drop(struct fw_put *put)
{
    detach(put);
    retire(put);
}

void fw_put_start(struct fw_put *put)
{
    struct fw_stream *stream = put ? put->object->stream : NULL;
    struct fw_peer *peer;
    fanwire_status status;

    if (!put)
        return;
    peer = put->purpose < FW_FOR_FEED ? fw_stream_peer(stream, put->to)
                                      : fw_peer_get(stream->context, put->to);
    if (!peer || peer->status) {
        drop(put);
        return;
    }
    if (put->copy) {
        put->transfer.local_offset = 0;
        status = fw_region_wrap(stream->context, &(struct iovec){put->copy, put->transfer.length},
                                1, 0, &put->transfer.local);
        if (status) {
            fw_stream_give_up(stream, status);
            drop(put);
            return;
        }
    }
    put->started_at = fw_now(&stream->context->env) | 1;
    fw_transfer_start(peer, &put->transfer);
}

static void reread(struct fw_task *task)
{
    struct fw_put *put = FW_CONTAINER(task, struct fw_put, reread);
    struct fanwire_object info = put->object->info;
    struct fw_stream *stream = put->object->stream;
    fanwire_group *group = stream->group;
    bool made = fw_group_begin_callback(group), failed = true;

    info.lacking_count = 0;
    if (made)
        failed = group->params.reread(group->params.user, &info, put->transfer.remote_offset,
                                      put->copy, put->transfer.length);
    fw_group_end_callback(group, made);
    put->object->unreadable |= failed;
    if (failed || put->purpose == FW_FOR_NOTHING)
        drop(put);
    else
        fw_put_start(put);
}

void fw_put_start_from_copy(struct fw_put *put)
{
    struct fw_object *object = put->object;

    put->transfer.by_copy = put->repeated = true; /* not worth registering */
    if (!(put->copy = malloc(put->transfer.length))) {
        fw_stream_give_up(object->stream, fw_no_memory());
        drop(put);
    } else if (object->region) {
        fw_region_read(object->region, put->transfer.local_offset, put->copy, put->transfer.length,
                       memcpy);
        fw_put_start(put);
    } else {
        put->reread.run = reread;
        fw_group_call_back(object->stream->group, &put->reread);
    }
}

void fw_put_cancel(struct fw_put *put)
{
    fanwire_group *group = put->object->stream->group;

    if (put->purpose == FW_FOR_NOTHING)
        return;
    detach(put);
    put->purpose = FW_FOR_NOTHING;
    if (put->started_at) {
        fw_transfer_cancel(&put->transfer, false);
    } else if (put->reread.queue) {
        fw_task_cancel(&put->reread);
        fw_group_end_callback(group, false);
        retire(put);
    }
}

void fw_puts_force(struct fw_stream *stream)
{
    FW_FOREACH_SAFE (put, &stream->busy_puts, link) {
        if (put->purpose != FW_FOR_NOTHING || !put->started_at)
            continue;
        if (put->overdue)
            fw_transfer_cancel(&put->transfer, true);
        else
            put->overdue = true;
    }
}
