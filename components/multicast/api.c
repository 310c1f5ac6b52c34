/* The public calls of multicast, but for the blocking broadcast. */
#include "api.h"

enum {
    KNOWN_FLAGS = FANWIRE_GROUP_ANY_SENDER | FANWIRE_GROUP_STRICT | FANWIRE_GROUP_LATEST_ONLY |
                  FANWIRE_GROUP_JOIN,
};

/* Behind this many objects that are under way, small ones wait for company. */
enum { STREAM_FROM = 4 };

static fanwire_status check_params(const struct fanwire_group_params *params)
{
    if ((unsigned)params->algorithm > FANWIRE_ALGORITHM_TREE)
        return fw_fail(FANWIRE_ERR_INVALID, "there is no algorithm %d", (int)params->algorithm);
    if (params->flags & ~(unsigned)KNOWN_FLAGS)
        return fw_fail(FANWIRE_ERR_INVALID, "%#x has unknown group flags", params->flags);
    if (params->block_size &&
        (params->block_size < FW_MIN_BLOCK || params->block_size > FW_MAX_BLOCK))
        return fw_fail(FANWIRE_ERR_INVALID, "the block size is %ju; expected 1KiB to 1GiB, or 0",
                       (uintmax_t)params->block_size);
    if (params->depth > FANWIRE_MAX_DEPTH)
        return fw_fail(FANWIRE_ERR_LIMIT, "a depth of %u is over the limit of %d", params->depth,
                       FANWIRE_MAX_DEPTH);
    return FANWIRE_OK;
}

fanwire_status fanwire_group_create(fanwire_context *context,
                                    const struct fanwire_group_params *params,
                                    fanwire_group **group)
{
    struct fanwire_group_params copy = {};
    fanwire_status status;

    if (!context || !group)
        return fw_fail(FANWIRE_ERR_INVALID,
                       "fanwire_group_create needs a context, and a place for the group");
    *group = NULL;
    if ((params && (status = fw_take_in(&copy, sizeof(copy), params, "`params`"))) ||
        (status = check_params(&copy)))
        return status;
    fw_enter(context);
    if (fw_multicast_of(context)->shutting_down)
        status = fw_fail(FANWIRE_ERR_CANCELLED, "the context is being closed");
    else
        status = fw_group_new(context, &copy, group);
    return fw_leave(context, status);
}

void fanwire_group_destroy(fanwire_group *group)
{
    fanwire_context *context;

    if (!group)
        return;
    context = group->context;
    fw_enter(context);
    fw_group_destroy(group);
    fw_leave(context, FANWIRE_OK);
}

fanwire_status fw_api_error(const fanwire_group *group, const struct fw_fault *fault)
{
    fanwire_status status = fault->status;

    return status ? fw_fail(status, "group %u: %s", group->number, fault->reason) : FANWIRE_OK;
}

fanwire_status fanwire_group_status(fanwire_group *group)
{
    fanwire_status status;

    fw_enter(group->context);
    status = fw_api_error(group, &group->fault);
    fw_unlock(group->context);
    return status;
}

size_t fanwire_group_members(fanwire_group *group, struct fanwire_member *members, size_t capacity)
{
    const struct fw_lineup *lineup;
    size_t count;

    fw_enter(group->context);
    lineup = group->main->command ? &group->main->command->draft : &group->main->lineup;
    count = lineup->count;
    for (size_t i = 0; members && i < fw_min(count, capacity); i++)
        members[i] = (struct fanwire_member){lineup->seats[i].id, lineup->seats[i].state};
    fw_unlock(group->context);
    return count;
}

/* Gives the object a region of its own, so that nothing meant for another can land in it. */
static fanwire_status open_buffer(fanwire_group *group, const struct fw_buffer *buffer,
                                  uint64_t length, unsigned rights, fanwire_region **region)
{
    if (!buffer->in_region)
        return fw_region_wrap(group->context, buffer->ranges, buffer->count, rights, region);
    if (!buffer->region || buffer->region->context != group->context)
        return fw_fail(FANWIRE_ERR_INVALID, "the region is NULL, or belongs to another context");
    return fw_region_window(buffer->region, buffer->offset, length, rights, region);
}

/*
 * The start of a sound buffer that has `length` bytes in one piece; or NULL. An object that rides
 * inline needs no region then.
 */
static void *find_piece(const fanwire_group *group, const struct fw_buffer *buffer, uint64_t length,
                        unsigned rights)
{
    const fanwire_region *region = buffer->region;
    struct iovec piece = {};

    if (!buffer->in_region && buffer->count == 1 && buffer->ranges)
        piece = *buffer->ranges;
    else if (region && region->context == group->context && !(rights & ~region->handle.rights) &&
             buffer->offset < region->handle.length)
        piece = fw_region_span(region, buffer->offset, UINT64_MAX);
    return length && length <= piece.iov_len ? piece.iov_base : NULL;
}

fanwire_status fw_api_find_stream(fanwire_group *group, uint32_t sender, struct fw_stream **stream)
{
    if (sender != group->main->sender && !(group->params.flags & FANWIRE_GROUP_ANY_SENDER))
        return fw_fail(FANWIRE_ERR_NOT_SENDER, "only member %u can send to group %u",
                       group->main->sender, group->number);
    if (group->leaving)
        return fw_fail(FANWIRE_ERR_CANCELLED, "group %u is being destroyed", group->number);
    if (!(*stream = fw_group_stream(group, sender)))
        return fw_no_memory();
    return fw_api_error(group, &(*stream)->fault);
}

bool fw_api_has_room(const struct fw_stream *stream)
{
    const struct fanwire_group_params *params = &stream->group->params;
    const struct fw_object *ending = TAILQ_FIRST(&stream->ending);
    uint64_t completed = ending ? ending->info.id : stream->finished;

    return stream->next - (params->reread ? stream->delivered : completed) < params->depth &&
           stream->next - completed < FANWIRE_MAX_BACKLOG;
}

static void resume(struct fw_task *task)
{
    fw_stream_touch(FW_CONTAINER(task, struct fw_object, request.start)->stream);
}

static void lose_region(struct fw_request *request, const fanwire_region *region)
{
    struct fw_object *object = FW_CONTAINER(request, struct fw_object, request);

    if (object->region && object->region->root == region)
        fw_command_cancel(object->stream, object->info.id + 1);
}

fanwire_status fw_api_send(struct fw_stream *stream, const struct fw_buffer *buffer,
                           uint64_t length, uint64_t tag, void *user)
{
    fanwire_group *group = stream->group;
    struct fw_object *object;
    fanwire_region *region = NULL;
    fanwire_status status;
    const void *few;

    if (!fw_api_has_room(stream))
        return fw_fail(FANWIRE_ERR_BUSY, "group %u has %u objects under way; wait for a completion",
                       group->number, group->params.depth);
    if (buffer->count == 1 && buffer->ranges)
        length = buffer->ranges->iov_len;
    few = length <= FW_MIN_BLOCK ? find_piece(group, buffer, length, 0) : NULL;
    if (!few && (status = open_buffer(group, buffer, length, 0, &region)))
        return status;
    if (!(object = fw_object_new(stream, stream->next))) {
        if (region)
            fw_region_revoke(region, false, NULL, NULL);
        return FANWIRE_ERR_NO_MEMORY;
    }
    object->state = FW_OBJECT_QUEUED;
    object->plan = FW_INLINE_PLAN;
    object->region = region;
    object->info.length = region ? region->handle.length : length;
    object->info.tag = tag;
    object->info.user = user;
    object->request = (struct fw_request){.start.run = resume, .lose_region = lose_region};
    fw_request_begin(group->context, &object->request);
    if (few)
        fw_object_take_bytes(object, few);
    else
        fw_view_adopt(object, buffer->ranges, buffer->count);
    fw_object_open(object);
    stream->volume += object->info.length;
    stream->next++;
    fw_stream_touch(stream);
    return FANWIRE_OK;
}

static fanwire_status send(fanwire_group *group, const struct fw_buffer *buffer, uint64_t length,
                           uint64_t tag, void *user)
{
    struct fw_stream *stream;
    fanwire_status status;

    fw_enter(group->context);
    if (!(status = fw_api_find_stream(group, fw_group_self(group), &stream)))
        status = fw_api_send(stream, buffer, length, tag, user);
    if (status || stream->next - stream->settled <= STREAM_FROM ||
        fw_stream_object(stream, stream->next - 1)->info.length > FW_MIN_BLOCK)
        return fw_leave(group->context, status);
    return fw_leave_for_later(group->context);
}

fanwire_status fanwire_group_send(fanwire_group *group, const struct iovec *ranges, size_t count,
                                  uint64_t tag, void *user)
{
    return send(group, &(struct fw_buffer){.ranges = ranges, .count = count}, 0, tag, user);
}

fanwire_status fanwire_group_send_region(fanwire_group *group, fanwire_region *region,
                                         uint64_t offset, uint64_t length, uint64_t tag, void *user)
{
    return send(group, &(struct fw_buffer){.in_region = true, .region = region, .offset = offset},
                length, tag, user);
}

fanwire_status fanwire_group_cancel(fanwire_group *group, uint64_t id)
{
    struct fw_stream *stream;
    fanwire_status status;

    fw_enter(group->context);
    if (!(status = fw_api_find_stream(group, fw_group_self(group), &stream)) && id >= stream->next)
        status = fw_fail(FANWIRE_ERR_INVALID, "object %ju has not been sent to group %u",
                         (uintmax_t)id, group->number);
    if (!status)
        fw_command_cancel(stream, id + 1);
    return fw_leave(group->context, status);
}

struct fw_object *fw_api_find_offer(const struct fw_stream *stream, uint64_t id)
{
    struct fw_object *object = stream->fault.status ? NULL : fw_stream_object(stream, id);

    return object && object->state == FW_OBJECT_OFFERED ? object : NULL;
}

fanwire_status fw_api_no_offer(const struct fw_stream *stream, uint64_t id)
{
    struct fw_fault fault;

    if (stream->fault.status)
        return fw_api_error(stream->group, &stream->fault);
    if (id >= stream->skipped)
        return fw_fail(FANWIRE_ERR_INVALID, "object %ju of group %u is not waiting for an answer",
                       (uintmax_t)id, stream->group->number);
    fw_fault_of_skip(&fault, stream, id);
    return fw_api_error(stream->group, &fault);
}

fanwire_status fw_api_accept(struct fw_object *object, const struct fw_buffer *buffer)
{
    fanwire_group *group = object->stream->group;
    fanwire_region *region;
    fanwire_status status;
    uint64_t room;
    void *piece;

    if (!object->blocks &&
        (piece = find_piece(group, buffer, object->info.length, FANWIRE_WRITE))) {
        memcpy(piece, object->inline_copy, object->info.length);
        fw_object_answer(object, FW_ACCEPTED, NULL);
        return FANWIRE_OK;
    }
    if ((status = open_buffer(group, buffer, object->info.length, FANWIRE_WRITE, &region)))
        return status;
    if ((room = region->handle.length) < object->info.length) {
        fw_region_revoke(region, false, NULL, NULL);
        return fw_fail(FANWIRE_ERR_RANGE, "the object has %ju bytes, but the destination only %ju",
                       (uintmax_t)object->info.length, (uintmax_t)room);
    }
    fw_region_truncate(region, object->info.length);
    fw_object_answer(object, FW_ACCEPTED, region);
    return FANWIRE_OK;
}

static fanwire_status answer(const struct fanwire_object *offer, int how,
                             const struct fw_buffer *buffer, void *user)
{
    fanwire_group *group = offer ? offer->group : NULL;
    const struct fw_stream *stream;
    struct fw_object *object = NULL;
    fanwire_status status = FANWIRE_OK;

    if (!group)
        return fw_fail(FANWIRE_ERR_INVALID, "that is not an object from an incoming callback");
    if (how == FW_VIEWED && !group->params.completion)
        return fw_fail(FANWIRE_ERR_INVALID, "a view needs a completion callback to receive it");
    fw_enter(group->context);
    if (!(stream = fw_idmap_find(&group->by_sender, offer->sender)))
        status = fw_fail(FANWIRE_ERR_INVALID, "member %u has sent nothing to group %u",
                         offer->sender, group->number);
    else if (!(object = fw_api_find_offer(stream, offer->id)))
        status = fw_api_no_offer(stream, offer->id);
    else if (how == FW_ACCEPTED)
        status = fw_api_accept(object, buffer);
    else
        fw_object_answer(object, how, NULL);
    if (object && !status)
        object->info.user = user;
    /* One acknowledgement will do for a run of callbacks. */
    if (!object || status || object->blocks || !fw_more_callbacks_follow(group->context))
        return fw_leave(group->context, status);
    return fw_leave_for_later(group->context);
}

fanwire_status fanwire_group_accept(const struct fanwire_object *object, const struct iovec *ranges,
                                    size_t count, void *user)
{
    return answer(object, FW_ACCEPTED, &(struct fw_buffer){.ranges = ranges, .count = count}, user);
}

fanwire_status fanwire_group_accept_region(const struct fanwire_object *object,
                                           fanwire_region *region, uint64_t offset, void *user)
{
    return answer(object, FW_ACCEPTED,
                  &(struct fw_buffer){.in_region = true, .region = region, .offset = offset}, user);
}

fanwire_status fanwire_group_accept_view(const struct fanwire_object *object, void *user)
{
    return answer(object, FW_VIEWED, NULL, user);
}

fanwire_status fanwire_group_decline(const struct fanwire_object *object)
{
    return answer(object, FW_DECLINED, NULL, NULL);
}

bool fw_api_owes_nothing(const struct fw_stream *stream, uint64_t end)
{
    return stream->context->progress.has_thread || stream->fault.status ||
           fw_stream_is_ours(stream) || stream->reported >= end;
}

struct flush {
    fanwire_group *group;
    uint64_t ticket;
};

static bool is_flushed(void *argument)
{
    const struct flush *flush = argument;
    const fanwire_group *group = flush->group;
    const struct fw_object *oldest = TAILQ_FIRST(&group->open);
    const struct fw_stream *stream;

    if (group->forming || (oldest && oldest->ticket <= flush->ticket))
        return false;
    TAILQ_FOREACH (stream, &group->streams, link)
        if (!fw_api_owes_nothing(stream, stream->finished))
            return false;
    return !group->callbacks || fw_in_callback(group->context);
}

fanwire_status fanwire_group_flush(fanwire_group *group)
{
    fanwire_status status = FANWIRE_OK;
    const struct fw_object *object;
    struct flush flush;

    fw_enter(group->context);
    flush = (struct flush){group, group->tickets};
    TAILQ_FOREACH (object, &group->open, open)
        if (!status && fw_request_is_held(group->context, &object->request))
            status = fw_may_wait(group->context);
    if (status)
        return fw_leave(group->context, status);
    fw_wait(group->context, is_flushed, &flush);
    if (!group->formed)
        status = fw_api_error(group, &group->fault);
    else if (group->failed_ticket <= flush.ticket)
        status = fw_api_error(group, &group->failed);
    return fw_leave(group->context, status);
}
