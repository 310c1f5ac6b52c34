/* What a member does as a sender. */
#include "schedule.h"

static void complete(struct member *member, struct object *object,
                     const struct fanwire_result *result)
{
    if (object->id != object->stream->completed++)
        sim_fail("its object %ju completes twice or out of order", (uintmax_t)object->id);
    if (result->status)
        check_sender_error(object, result);
    member_retire(member, object->buffer);
    run.active_at = sim.now;
}

void sender_on_completion(struct member *member, struct object *object,
                          const struct fanwire_object *info, const struct fanwire_result *result)
{
    char lacking[MAX_SEATS * 12] = "";

    for (size_t i = 0; i < least(info->lacking_count, MAX_SEATS); i++)
        snprintf(lacking + strlen(lacking), 12, " %u", info->lacking[i]);
    sim_say(SIM_STORY, "completes its object %ju (%s, blocks of %ju%s): %s%s%s",
            (uintmax_t)info->id, fanwire_algorithm_name(info->algorithm),
            (uintmax_t)info->block_size, info->ring ? ", ring" : "",
            result->status ? result->message : "success", *lacking ? "; lacking" : "", lacking);
    if (info->user != object)
        sim_fail("the completion brings another `user` than the send gave");
    if (!result->status && object->stream->hears_delivered && !object->delivered)
        sim_fail("the object has succeeded without `delivered`");
    if (!result->status)
        check_lacking(object, info);
    complete(member, object, result);
}

void sender_on_delivered(void *user, const struct fanwire_object *info)
{
    struct object *object = check_object(user, info);

    sim_say(SIM_STORY, "has delivered its object %ju", (uintmax_t)info->id);
    if (object->delivered || object->id < object->stream->completed)
        sim_fail("`delivered` comes twice, or after the completion");
    object->delivered = true;
    if (object->stream->rereads)
        member_retire(user, object->buffer);
}

int sender_on_reread(void *user, const struct fanwire_object *info, uint64_t offset, void *to,
                     size_t length)
{
    struct object *object = check_object(user, info);

    sim_say(object->unreadable ? SIM_STORY : SIM_DEBUG, "%s %zu bytes at %ju of object %ju",
            object->unreadable ? "cannot reread" : "rereads", length, (uintmax_t)offset,
            (uintmax_t)info->id);
    if (object->id < object->stream->completed || offset + length > object->length)
        sim_fail("`reread` comes after the completion, or for bytes outside the object");
    object->reread_failed = object->unreadable;
    if (object->unreadable)
        return -1;
    memcpy(to, object->bytes + offset, length);
    return 0;
}

static void broadcast(struct member *member, struct object *object)
{
    struct fanwire_result result = {.message = fanwire_last_error()};

    sim_say(SIM_STORY, "broadcasts object %ju, %ju bytes", (uintmax_t)object->id,
            (uintmax_t)object->length);
    object->buffer = buffer_new(object->length, 1, &member->random);
    buffer_fill(object->buffer, object->bytes);
    object->stream->sent++;
    result.status =
        fanwire_broadcast(member->group, object->buffer->ranges->iov_base, object->length);
    complete(member, object, &result);
}

static fanwire_status send_view(struct member *member, struct object *object)
{
    struct iovec range = {NULL, object->length};
    fanwire_status status;

    MUST(fanwire_view_allocate(member->context, range.iov_len, &range.iov_base));
    memcpy(range.iov_base, object->bytes, range.iov_len);
    status = fanwire_group_send(member->group, &range, 1, ~object->id, object);
    MUST(fanwire_view_release(member->context, range.iov_base));
    return status;
}

static fanwire_status send_buffer(struct member *member, struct object *object)
{
    struct buffer *buffer = object->buffer;

    if (!buffer) {
        buffer = object->buffer =
            buffer_new(object->length, spread(&member->random, 1, MAX_RANGES + 1), &member->random);
        buffer_fill(buffer, object->bytes);
        member_may_register(member, buffer, 0);
    }
    if (buffer->region)
        return fanwire_group_send_region(member->group, buffer->region,
                                         (uint8_t *)buffer->ranges->iov_base - buffer->memory,
                                         object->length, ~object->id, object);
    return fanwire_group_send(member->group, buffer->ranges, buffer->count, ~object->id, object);
}

/* Returns false if the group has not taken it. */
static bool send_next(struct member *member, struct object *object)
{
    struct stream *stream = object->stream;
    bool as_view =
        object->length && !object->buffer && chance(&member->random, run.favours_views ? 40 : 4);
    fanwire_status status = as_view ? send_view(member, object) : send_buffer(member, object);

    if (status == FANWIRE_ERR_BUSY && stream->sent == stream->completed)
        sim_fail("the group is busy, though all its objects are complete");
    if (status && status != FANWIRE_ERR_BUSY && !fanwire_group_status(member->group))
        sim_fail("a send has failed with '%s', but the group goes on", fanwire_strerror(status));
    if (status)
        return false;
    sim_say(SIM_STORY, "sends object %ju, %ju bytes%s", (uintmax_t)object->id,
            (uintmax_t)object->length, as_view ? ", from a view" : "");
    stream->sent++;
    if (object->cancel_after != NEVER)
        object->cancel_at = sim.now + object->cancel_after;
    return true;
}

static uint64_t cancel_what_is_due(struct member *member, struct stream *stream)
{
    uint64_t next = NEVER;

    for (size_t id = stream->completed; id < stream->sent; id++) {
        if (stream->objects[id].cancel_at > sim.now) {
            next = least(next, stream->objects[id].cancel_at);
            continue;
        }
        sim_say(SIM_STORY, "cancels up to object %zu", id);
        stream->objects[id].cancel_at = NEVER;
        for (size_t i = stream->completed; i <= id; i++)
            stream->objects[i].cancelled = true;
        if (fanwire_group_cancel(member->group, id) && !fanwire_group_status(member->group))
            sim_fail("a cancel has failed, but the group goes on");
    }
    return next;
}

uint64_t sender_act(struct member *member)
{
    struct stream *stream = member->seat->stream;

    if (!stream || !member->founder || member->status)
        return NEVER;
    while (stream->sent < stream->count - !run.finale) {
        if (stream->next_at > sim.now)
            return least(stream->next_at, cancel_what_is_due(member, stream));
        if (member->broadcasts)
            broadcast(member, &stream->objects[stream->sent]);
        else if (!send_next(member, &stream->objects[stream->sent]))
            break;
        stream->next_at = sim.now + stream->objects[stream->sent % MAX_OBJECTS].gap;
        if (member->broadcasts)
            return sim.now;
    }
    return cancel_what_is_due(member, stream);
}
