/* The public calls of multicast. */
#include "group.h"

/* An object's memory as the caller names it: ranges, or part of a region. */
struct buffer {
    const struct iovec *ranges;
    size_t count;
    bool in_region;
    fanwire_region *region;
    uint64_t offset;
};

static fanwire_status check_params(const struct fanwire_group_params *params)
{
    if ((unsigned)params->algorithm > FANWIRE_ALGORITHM_TREE)
        return fw_fail(FANWIRE_ERR_INVALID, "there is no algorithm %d", (int)params->algorithm);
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
    struct fanwire_group_params copy = {0};
    fanwire_status status;

    if (!context || !group || (params && !params->size))
        return fw_fail(
            FANWIRE_ERR_INVALID,
            "fanwire_group_create needs a context, a place for the group, and params->size");
    *group = NULL;
    if (params)
        fw_copy_sized(&copy, sizeof(copy), params, params->size);
    if ((status = check_params(&copy)))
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

static fanwire_status group_error(const fanwire_group *group)
{
    return fw_fail(group->fault.status, "group %u: %s", group->number, group->fault.reason);
}

/* Gives the object a region of its own, so that nothing meant for another can land in it. */
static fanwire_status open_buffer(fanwire_group *group, const struct buffer *buffer,
                                  uint64_t length, unsigned rights, fanwire_region **region)
{
    if (!buffer->in_region)
        return fw_region_wrap(group->context, buffer->ranges, buffer->count, rights, region);
    if (!buffer->region || buffer->region->context != group->context)
        return fw_fail(FANWIRE_ERR_INVALID, "the region is NULL, or belongs to another context");
    return fw_region_window(buffer->region, buffer->offset, length, rights, region);
}

static fanwire_status send_object(fanwire_group *group, const struct buffer *buffer,
                                  uint64_t length, uint64_t tag, void *user)
{
    struct fw_object *object;
    fanwire_region *region;
    fanwire_status status;

    if (!fw_group_sends(group))
        return fw_fail(FANWIRE_ERR_NOT_SENDER, "only member %u can send to group %u",
                       group->roster.ids[0], group->number);
    if (group->fault.status)
        return group_error(group);
    if (group->next - group->finished == group->depth)
        return fw_fail(FANWIRE_ERR_BUSY, "group %u has %u objects under way; wait for a completion",
                       group->number, group->depth);
    if ((status = open_buffer(group, buffer, length, 0, &region)))
        return status;
    if (!(object = fw_object_new(group, group->next))) {
        fw_region_revoke(region, false, NULL, NULL);
        return fw_no_memory();
    }
    object->state = FW_OBJECT_QUEUED;
    object->region = region;
    object->info.length = region->handle.length;
    object->info.tag = tag;
    object->info.user = user;
    group->volume += object->info.length;
    group->answered = ++group->next;
    fw_group_touch(group);
    return FANWIRE_OK;
}

fanwire_status fanwire_group_send(fanwire_group *group, const struct iovec *ranges, size_t count,
                                  uint64_t tag, void *user)
{
    struct buffer buffer = {.ranges = ranges, .count = count};

    fw_enter(group->context);
    return fw_leave(group->context, send_object(group, &buffer, 0, tag, user));
}

fanwire_status fanwire_group_send_region(fanwire_group *group, fanwire_region *region,
                                         uint64_t offset, uint64_t length, uint64_t tag, void *user)
{
    struct buffer buffer = {.in_region = true, .region = region, .offset = offset};

    fw_enter(group->context);
    return fw_leave(group->context, send_object(group, &buffer, length, tag, user));
}

/* A NULL buffer declines. */
static fanwire_status answer(fanwire_group *group, uint64_t id, const struct buffer *buffer,
                             void *user)
{
    struct fw_object *object = fw_group_object(group, id);
    fanwire_region *region = NULL;
    fanwire_status status;
    uint64_t room;

    if (id >= group->stop_at)
        return group_error(group);
    if (!object || object->state != FW_OBJECT_OFFERED)
        return fw_fail(FANWIRE_ERR_INVALID, "object %ju of group %u is not waiting for an answer",
                       (uintmax_t)id, group->number);
    if (buffer) {
        if ((status = open_buffer(group, buffer, object->info.length, FANWIRE_WRITE, &region)))
            return status;
        if ((room = region->handle.length) < object->info.length) {
            fw_region_revoke(region, false, NULL, NULL);
            return fw_fail(FANWIRE_ERR_RANGE,
                           "the object has %ju bytes, but the destination only %ju",
                           (uintmax_t)object->info.length, (uintmax_t)room);
        }
        fw_region_truncate(region, object->info.length);
        group->answered = fw_max(group->answered, id + 1);
    }
    object->info.user = user;
    fw_object_answer(object, region);
    return FANWIRE_OK;
}

fanwire_status fanwire_group_accept(fanwire_group *group, uint64_t id, const struct iovec *ranges,
                                    size_t count, void *user)
{
    struct buffer buffer = {.ranges = ranges, .count = count};

    fw_enter(group->context);
    return fw_leave(group->context, answer(group, id, &buffer, user));
}

fanwire_status fanwire_group_accept_region(fanwire_group *group, uint64_t id,
                                           fanwire_region *region, uint64_t offset, void *user)
{
    struct buffer buffer = {.in_region = true, .region = region, .offset = offset};

    fw_enter(group->context);
    return fw_leave(group->context, answer(group, id, &buffer, user));
}

fanwire_status fanwire_group_decline(fanwire_group *group, uint64_t id)
{
    fw_enter(group->context);
    return fw_leave(group->context, answer(group, id, NULL, NULL));
}

fanwire_status fanwire_group_status(fanwire_group *group)
{
    fanwire_status status;

    fw_enter(group->context);
    status = group->fault.status ? group_error(group) : FANWIRE_OK;
    fw_unlock(group->context);
    return status;
}

struct goal {
    fanwire_group *group;
    uint64_t end; /* one past the last object that is waited for */
};

/* With no thread to pass the acknowledgements on later, a relay must wait for them too. */
static bool is_finished(void *argument)
{
    const struct goal *goal = argument;
    const fanwire_group *group = goal->group;

    return !group->forming && group->finished >= goal->end &&
           (group->context->progress.has_thread ||
            group->reported >= fw_min(goal->end, group->stop_at));
}

static bool is_flushed(void *argument)
{
    const struct goal *goal = argument;

    return is_finished(argument) &&
           (!goal->group->callbacks || fw_in_callback(goal->group->context));
}

static fanwire_status outcome(const struct goal *goal)
{
    const fanwire_group *group = goal->group;

    return !group->instance || group->first_failed < goal->end ? group_error(group) : FANWIRE_OK;
}

fanwire_status fanwire_group_flush(fanwire_group *group)
{
    struct goal goal = {group, 0};

    fw_enter(group->context);
    goal.end = group->answered;
    fw_wait(group->context, is_flushed, &goal);
    return fw_leave(group->context, outcome(&goal));
}

static bool has_room(void *argument)
{
    const fanwire_group *group = argument;

    return group->fault.status || group->next - group->finished < group->depth;
}

static bool is_offered(void *argument)
{
    const struct goal *goal = argument;

    return fw_min(goal->group->next, goal->group->stop_at) >= goal->end ||
           goal->group->stop_at < goal->end;
}

static fanwire_status receive_next(struct goal *goal, const struct buffer *buffer)
{
    fanwire_group *group = goal->group;
    uint64_t id = group->claimed++, length;
    const struct fw_object *object;
    fanwire_status status;

    goal->end = id + 1;
    fw_wait(group->context, is_offered, goal);
    object = id < group->stop_at ? fw_group_object(group, id) : NULL;
    if (!object || (length = object->info.length) == buffer->ranges->iov_len)
        return answer(group, id, buffer, NULL);
    if ((status = answer(group, id, NULL, NULL)))
        return status;
    return fw_fail(FANWIRE_ERR_MISMATCH, "member %u sent %ju bytes, but this one expected %zu",
                   group->roster.ids[0], (uintmax_t)length, buffer->ranges->iov_len);
}

fanwire_status fanwire_broadcast(fanwire_group *group, void *data, size_t length)
{
    struct buffer buffer = {.ranges = &(struct iovec){data, length}, .count = 1};
    struct goal goal = {group, 0};
    fanwire_status status;

    if (group->params.incoming || (length && !data))
        return fw_fail(FANWIRE_ERR_INVALID,
                       "fanwire_broadcast needs data, and a group without an incoming callback");
    fw_enter(group->context);
    if (fw_group_sends(group)) {
        fw_wait(group->context, has_room, group);
        status = send_object(group, &buffer, 0, 0, NULL);
        goal.end = group->next;
    } else {
        status = receive_next(&goal, &buffer);
    }
    if (!status) {
        fw_wait(group->context, is_finished, &goal);
        status = outcome(&goal);
    }
    return fw_leave(group->context, status);
}
