/* The life of one object at one member, from its announcement to its completion. */
#include "protocol.h"

static void drop_inline_copy(struct fw_object *object)
{
    if (object->inline_copy != object->few_bytes)
        free(object->inline_copy);
    object->inline_copy = NULL;
}

static void object_free(struct fw_object *object)
{
    fw_view_drop(object->view);
    fw_view_drop(object->store);
    drop_inline_copy(object);
    free(object->held.bits);
    free(object->lacking);
    fw_pool_give(&fw_multicast_of(object->stream->context)->spare_objects, object, sizeof(*object),
                 sizeof(*object));
}

/* `incoming` at a receiver, `delivered` at the sender. */
static void call_first(struct fw_task *task)
{
    struct fw_object *object = FW_CONTAINER(task, struct fw_object, first_call);
    struct fanwire_object info = object->info;
    fanwire_group *group = object->stream->group;
    bool ours = fw_stream_is_ours(object->stream), made = fw_group_begin_callback(group);

    info.lacking_count = 0;
    if (made)
        (ours ? group->params.delivered : group->params.incoming)(group->params.user, &info);
    fw_group_end_callback(group, made);
}

static void explain(const struct fw_object *object, struct fw_fault *fault)
{
    if (object->ending == FW_STOPPED)
        *fault = object->stream->fault;
    else
        fw_fault_of_skip(fault, object->stream, object->info.id);
}

static void call_last(struct fw_task *task)
{
    struct fw_object *object = FW_CONTAINER(task, struct fw_object, last_call);
    struct fanwire_result result = {sizeof(result), FANWIRE_OK, FANWIRE_NOBODY, ""};
    fanwire_group *group = object->stream->group;
    bool wanted = group->params.completion && object->answer != FW_DECLINED && !group->muted, made;
    struct fanwire_object info = object->info;
    uint32_t *lacking = object->lacking;
    struct fw_fault fault;

    if (object->ending) {
        explain(object, &fault);
        result = (struct fanwire_result){sizeof(result), fault.status, fault.suspect, fault.reason};
    } else if (wanted && object->answer == FW_VIEWED) {
        info.view = fw_view_hand_over(object);
    }
    info.lacking = lacking;
    object->lacking = NULL;
    object_free(object);
    if ((made = wanted && fw_group_begin_callback(group)))
        group->params.completion(group->params.user, &info, &result);
    free(lacking);
    fw_group_end_callback(group, made);
}

static bool make_room(struct fw_stream *stream, uint64_t id)
{
    size_t capacity = fw_max(stream->capacity, 4);
    struct fw_object **objects;

    if (id - stream->finished < stream->capacity)
        return true;
    while (id - stream->finished >= capacity)
        capacity *= 2;
    if (!(objects = calloc(capacity, sizeof(struct fw_object *))))
        return false;
    for (uint64_t at = stream->finished; at < stream->finished + stream->capacity; at++)
        objects[at & (capacity - 1)] = fw_stream_object(stream, at);
    free(stream->objects);
    stream->objects = objects;
    stream->capacity = capacity;
    return true;
}

static struct fw_object **slot_of(const struct fw_object *object)
{
    return &object->stream->objects[object->info.id & (object->stream->capacity - 1)];
}

struct fw_object *fw_object_new(struct fw_stream *stream, uint64_t id)
{
    struct fw_pool *spares = &fw_multicast_of(stream->context)->spare_objects;
    struct fw_object *object =
        make_room(stream, id) ? fw_pool_take(spares, sizeof(*object), sizeof(*object)) : NULL;

    if (!object) {
        fw_explain("out of memory");
        return NULL;
    }
    *object = (struct fw_object){
        .stream = stream,
        .info = {.size = sizeof(object->info),
                 .group = stream->group,
                 .id = id,
                 .sender = stream->sender},
        .first_call.run = call_first,
        .last_call.run = call_last,
    };
    return *slot_of(object) = object;
}

void fw_object_open(struct fw_object *object)
{
    fanwire_group *group = object->stream->group;

    object->ticket = ++group->tickets;
    TAILQ_INSERT_TAIL(&group->open, object, open);
}

struct fw_announcement fw_object_describe(const struct fw_object *object)
{
    return (struct fw_announcement){.id = object->info.id,
                                    .length = object->info.length,
                                    .tag = object->info.tag,
                                    .plan = object->plan,
                                    .may_use_ring = object->may_use_ring,
                                    .resumed = object->resumed,
                                    .bytes = object->inline_copy};
}

static void pass_on(struct fw_stream *stream, const struct fw_announcement *news)
{
    stream->announced++;
    for (unsigned i = 0; i < stream->layout.child_count; i++)
        fw_tell_announce(stream, stream->children[i].id, news);
}

static bool rides_inline(const struct fw_object *object)
{
    return !object->plan.block_size && object->info.length;
}

static bool make_inline_copy(struct fw_object *object)
{
    if (object->info.length <= sizeof(object->few_bytes))
        object->inline_copy = object->few_bytes;
    else if (!(object->inline_copy = malloc(object->info.length)))
        fw_stream_give_up(object->stream, fw_no_memory());
    return object->inline_copy;
}

bool fw_object_take_bytes(struct fw_object *object, const void *bytes)
{
    if (!make_inline_copy(object))
        return false;
    memcpy(object->inline_copy, bytes, object->info.length);
    return true;
}

void fw_object_announce(struct fw_object *object)
{
    struct fw_stream *stream = object->stream;
    struct fw_announcement news;

    object->resumed = object->state != FW_OBJECT_QUEUED;
    if (object->resumed ? object->blocks : object->region != NULL)
        object->plan = fw_engine_plan(object);
    fw_log(&stream->context->env, FANWIRE_LOG_DEBUG,
           "group %u: object %ju of %ju bytes: %s, blocks of %ju, window %u", stream->group->number,
           (uintmax_t)object->info.id, (uintmax_t)object->info.length,
           fanwire_algorithm_name(object->plan.algorithm), (uintmax_t)object->plan.block_size,
           object->plan.window);
    if (!object->resumed) {
        if (object->region && rides_inline(object)) {
            if (!make_inline_copy(object))
                return;
            fw_region_read(object->region, 0, object->inline_copy, object->info.length, memcpy);
        }
        object->may_use_ring = object->plan.block_size && fw_ring_suits(object);
        object->state = FW_OBJECT_RUNNING;
        object->since = stream->watch.ticks;
        object->announced_at = fw_now(&stream->context->env);
    }
    fw_engine_prepare(object);
    object->held.prefix = object->blocks;
    news = fw_object_describe(object);
    pass_on(stream, &news);
}

static bool offer(struct fw_object *object, const struct fw_announcement *heard)
{
    struct fw_stream *stream = object->stream;

    object->info.length = heard->length;
    object->info.tag = heard->tag;
    object->plan = heard->plan;
    if (rides_inline(object) && !fw_object_take_bytes(object, heard->bytes))
        return false;
    stream->next++;
    stream->context->progress.news++;
    object->state = FW_OBJECT_OFFERED;
    object->since = stream->watch.ticks;
    if (stream->group->leaving) /* the caller is to hear nothing of it */
        object->answer = FW_DECLINED;
    else if (stream->group->params.incoming)
        fw_group_call_back(stream->group, &object->first_call);
    return true;
}

void fw_object_on_announce(struct fw_stream *stream, const struct fw_announcement *heard)
{
    struct fw_object *object = fw_stream_object(stream, heard->id);

    pass_on(stream, heard);
    if (heard->id < stream->finished) {
        fw_intake_refuse(stream, heard);
        return;
    }
    if (!object && !(object = fw_object_new(stream, heard->id))) {
        fw_stream_give_up(stream, FANWIRE_ERR_NO_MEMORY);
        return;
    }
    if (object->state == FW_OBJECT_EXPECTED && !offer(object, heard))
        return;
    if (object->plan.block_size)
        object->plan = heard->plan;
    object->may_use_ring = heard->may_use_ring;
    object->resumed = heard->resumed;
    fw_engine_prepare(object);
    if (object->state == FW_OBJECT_RUNNING)
        fw_intake_start(object);
    else if (stream->group->leaving)
        fw_stream_depart(stream);
}

void fw_object_answer(struct fw_object *object, int answer, fanwire_region *region)
{
    struct fw_stream *stream = object->stream;
    fanwire_status status;

    object->state = FW_OBJECT_RUNNING;
    object->since = stream->watch.ticks;
    object->answer = answer;
    object->region = region;
    if (answer != FW_DECLINED)
        fw_object_open(object);
    fw_stream_touch(stream);
    if (object->blocks && object->info.id < stream->announced)
        fw_intake_start(object);
    else if (!object->blocks && answer == FW_VIEWED && (status = fw_view_open(object)))
        fw_stream_give_up(stream, status);
    else if (!object->blocks && object->region)
        fw_region_write(object->region, 0, object->inline_copy, object->info.length, false);
}

static void drop_schedule(struct fw_object *object)
{
    struct fw_part *part = &object->part;

    if (!object->blocks && !part->targets)
        return;
    while (part->target_count)
        free(part->targets[--part->target_count].held.bits);
    free(part->targets);
    free(part->claims);
    part->targets = NULL;
    part->claims = NULL;
    part->in_ring = false;
    for (int level = 0; level < FW_LEVELS; level++) {
        free(part->cursors[level].sends);
        part->cursors[level] = (struct fw_cursor){};
    }
}

static void cut_feeds(struct fw_object *object, bool tell)
{
    if (!object->feeds)
        return;
    FW_FOREACH_SAFE (feed, &object->stream->feeds, link)
        if (feed->object == object)
            fw_feed_cut(feed, tell);
}

static void cancel_puts(struct fw_object *object)
{
    if (!object->puts)
        return;
    FW_FOREACH_SAFE (put, &object->stream->busy_puts, link)
        if (put->object == object && put->purpose != FW_FOR_FEED)
            fw_put_cancel(put);
}

void fw_object_leave_epoch(struct fw_object *object)
{
    cut_feeds(object, false);
    drop_schedule(object);
    object->disturbed |= object->exposed || object->part.pulling;
    object->part = (struct fw_part){};
    if (object->state == FW_OBJECT_EXPECTED) {
        *slot_of(object) = NULL;
        object_free(object);
    }
}

static void let_go(struct fw_object *object)
{
    if (object->region)
        fw_region_revoke(object->region, object->ending || object->disturbed, &object->released,
                         &object->stream->task);
    object->releasing |= object->region != NULL;
    object->region = NULL;
}

void fw_object_settle(struct fw_object *object)
{
    struct fw_stream *stream = object->stream;

    stream->settled++;
    stream->announced = fw_max(stream->announced, stream->settled);
    stream->volume -= object->info.length;
    object->state = FW_OBJECT_SETTLED;
    drop_schedule(object);
    cancel_puts(object);
    if (object->ending)
        return;
    stream->newest = stream->settled;
    if (object->race && !object->resumed)
        fw_trial_count(object);
    if (!TAILQ_EMPTY(&stream->command->laggards))
        object->settled_at = fw_now(&stream->context->env);
    if (!stream->group->params.reread)
        return;
    let_go(object);
    if (object->inline_copy && object->info.length > FW_MIN_BLOCK) { /* a backlog keeps no bytes */
        drop_inline_copy(object);
        object->plan = (struct fw_plan){FANWIRE_ALGORITHM_CHAIN, object->info.length, 1};
        object->blocks = object->held.prefix = 1;
    }
}

void fw_object_add_lacking(struct fw_object *object, const struct fw_seat *seat)
{
    size_t count = object->info.lacking_count;
    uint32_t *lacking = object->lacking;

    for (size_t i = 0; seat->joined && i < count; i++)
        if (lacking[i] == seat->id)
            return;
    if (!(count & (count - 1)) && /* the array is full at each power of two */
        !(lacking = realloc(lacking, fw_max(2 * count, 1) * sizeof(*lacking)))) {
        fw_stream_give_up(object->stream, fw_no_memory());
        return;
    }
    object->lacking = lacking;
    lacking[object->info.lacking_count++] = seat->id;
}

static void end(struct fw_object *object)
{
    struct fw_stream *stream = object->stream;

    if (fw_stream_is_ours(stream) && object->state != FW_OBJECT_SETTLED)
        stream->volume -= object->info.length;
    cut_feeds(object, !stream->command);
    cancel_puts(object);
    drop_schedule(object);
    fw_intake_forget(object);
    object->state = FW_OBJECT_ENDING;
    let_go(object);
    *slot_of(object) = NULL;
    stream->finished++;
    TAILQ_INSERT_TAIL(&stream->ending, object, ending_link);
}

void fw_objects_abort(struct fw_stream *stream, uint64_t id, int ending)
{
    if (id > stream->finished && ending == FW_CANCELLED)
        stream->skipped = id;
    while (stream->finished < fw_min(id, stream->next)) {
        struct fw_object *object = fw_stream_object(stream, stream->finished);

        if (!object->ending)
            object->ending = ending;
        end(object);
    }
    for (uint64_t at = stream->finished; at < fw_min(id, stream->finished + stream->capacity); at++)
        if (fw_stream_object(stream, at))
            fw_object_leave_epoch(fw_stream_object(stream, at));
    stream->next = fw_max(stream->next, id);
    stream->finished = fw_max(stream->finished, id);
    stream->delivered = fw_max(stream->delivered, id);
    stream->settled = fw_max(stream->settled, id);
    stream->announced = fw_max(stream->announced, id);
    fw_stream_touch(stream);
}

static void tell_waiter(struct fw_object *object)
{
    if (!object->outcome)
        return;
    if (object->ending)
        explain(object, object->outcome->fault);
    object->outcome->over = true;
    object->outcome = NULL;
}

static void deliver(struct fw_stream *stream)
{
    const struct fanwire_group_params *params = &stream->group->params;

    for (; stream->delivered < stream->settled; stream->delivered++) {
        struct fw_object *object = fw_stream_object(stream, stream->delivered);

        if (object->ending)
            continue;
        if (!fw_object_is_released(object))
            return;
        if (params->delivered)
            fw_group_call_back(stream->group, &object->first_call);
        if (params->reread)
            tell_waiter(object);
        stream->context->progress.news++;
    }
}

static bool is_complete(struct fw_object *object)
{
    return object->state == FW_OBJECT_RUNNING && !fw_intake_wants(object) &&
           !object->part.in_ring && !object->scheduled_puts && !fw_engine_forwards(object) &&
           fw_feeds_let_go(object);
}

void fw_objects_finish(struct fw_stream *stream)
{
    uint64_t limit = stream->announced;

    if (stream->command) {
        deliver(stream);
        limit =
            fw_min(fw_min(stream->delivered, stream->command->doom_at), fw_laggards_done(stream));
    }
    while (stream->finished < limit &&
           (stream->command || is_complete(fw_stream_object(stream, stream->finished))))
        end(fw_stream_object(stream, stream->finished));
}

void fw_objects_complete(struct fw_stream *stream)
{
    fanwire_group *group = stream->group;

    FW_FOREACH_SAFE (object, &stream->ending, ending_link) {
        bool calls =
            object->first_call.queue || (group->params.completion && object->answer != FW_DECLINED);

        if (!fw_object_is_released(object) || object->puts)
            return;
        TAILQ_REMOVE(&stream->ending, object, ending_link);
        if (object->ticket)
            TAILQ_REMOVE(&group->open, object, open);
        if (object->ticket && object->ending == FW_STOPPED &&
            object->ticket < group->failed_ticket) {
            group->failed_ticket = object->ticket;
            group->failed = stream->fault;
        }
        tell_waiter(object);
        stream->context->progress.news++;
        if (calls)
            fw_group_call_back(group, &object->last_call);
        fw_request_end(stream->context, &object->request);
        if (!calls)
            object_free(object);
    }
}
