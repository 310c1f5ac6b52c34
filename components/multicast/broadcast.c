/* The blocking form of a multicast. */
#include "api.h"

struct broadcast {
    struct fw_stream *stream;
    uint64_t id;
    struct fw_outcome outcome;
};

static bool may_send(void *argument)
{
    const struct fw_stream *stream = argument;

    return stream->fault.status || fw_api_has_room(stream);
}

static bool has_formed(void *argument)
{
    const fanwire_group *group = argument;

    return !group->forming;
}

static bool has_begun(void *argument)
{
    const struct fw_stream *stream = argument;

    return stream->fault.status || stream->epoch;
}

static bool is_offered(void *argument)
{
    const struct broadcast *call = argument;

    return call->stream->fault.status || call->stream->next > call->id;
}

static bool is_over(void *argument)
{
    const struct broadcast *call = argument;

    return call->outcome.over && fw_api_owes_nothing(call->stream, call->id + 1);
}

static fanwire_status await_object(struct fw_object *object)
{
    struct fw_stream *stream = object->stream;
    struct fw_fault fault;
    struct broadcast call = {stream, object->info.id, {.fault = &fault}};

    fault.status = FANWIRE_OK;
    object->outcome = &call.outcome;
    fw_wait(stream->context, is_over, &call);
    return fw_api_error(stream->group, &fault);
}

static fanwire_status send_and_wait(struct fw_stream *stream, const struct fw_buffer *buffer)
{
    fanwire_status status = fw_may_wait(stream->context);

    if (status)
        return status;
    fw_wait(stream->context, may_send, stream);
    if ((status = fw_api_error(stream->group, &stream->fault)) ||
        (status = fw_api_send(stream, buffer, 0, 0, NULL)))
        return status;
    return await_object(fw_stream_object(stream, stream->next - 1));
}

static fanwire_status receive_next(struct fw_stream *stream, const struct fw_buffer *buffer)
{
    struct broadcast call = {.stream = stream, .id = stream->claimed++};
    struct fw_object *object;
    fanwire_status status;

    fw_wait(stream->context, is_offered, &call);
    if (!(object = fw_api_find_offer(stream, call.id)))
        return fw_api_no_offer(stream, call.id);
    if (object->info.length == buffer->ranges->iov_len)
        return (status = fw_api_accept(object, buffer)) ? status : await_object(object);
    fw_object_answer(object, FW_DECLINED, NULL);
    return fw_fail(FANWIRE_ERR_MISMATCH, "member %u sent %ju bytes, but this one expected %zu",
                   stream->sender, (uintmax_t)object->info.length, buffer->ranges->iov_len);
}

static fanwire_status receive_and_wait(struct fw_stream *stream, const struct fw_buffer *buffer)
{
    bool skips = stream->group->params.flags & FANWIRE_GROUP_LATEST_ONLY;
    fanwire_status status;

    if (!stream->epoch) /* so that its sender's end is noticed */
        fw_epoch_orphan(stream, NULL);
    fw_wait(stream->context, has_begun, stream);
    do {
        if (skips)
            stream->claimed = fw_max(stream->claimed, stream->skipped);
        status = receive_next(stream, buffer);
    } while (skips && status == FANWIRE_ERR_CANCELLED && !stream->fault.status);
    return status;
}

static fanwire_status broadcast(fanwire_group *group, uint32_t sender,
                                const struct fw_buffer *buffer)
{
    struct fw_stream *stream;
    fanwire_status status;

    fw_wait(group->context, has_formed, group);
    if (!group->formed)
        return fw_api_error(group, &group->fault);
    if (!fw_lineup_find(&group->main->lineup, sender) && !fw_idmap_find(&group->by_sender, sender))
        return fw_fail(FANWIRE_ERR_INVALID, "group %u has no member %u", group->number, sender);
    if ((status = fw_api_find_stream(group, sender, &stream)))
        return status;
    stream->waiters++;
    status = (fw_stream_is_ours(stream) ? send_and_wait : receive_and_wait)(stream, buffer);
    if (!--stream->waiters && stream->fault.status)
        fw_stream_touch(stream);
    return status;
}

fanwire_status fanwire_broadcast_from(fanwire_group *group, uint32_t sender, void *data,
                                      size_t length)
{
    struct fw_buffer buffer = {.ranges = &(struct iovec){data, length}, .count = 1};

    if (group->params.incoming || (length && !data))
        return fw_fail(FANWIRE_ERR_INVALID,
                       "fanwire_broadcast needs data, and a group without an incoming callback");
    fw_enter(group->context);
    return fw_leave(group->context, broadcast(group, sender, &buffer));
}

fanwire_status fanwire_broadcast(fanwire_group *group, void *data, size_t length)
{
    return fanwire_broadcast_from(group, group->main->sender, data, length);
}
