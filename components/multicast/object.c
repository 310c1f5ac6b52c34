/* The life of one object at one member, from its announcement to its completion. */
#include "group.h"

static void call_incoming(struct fw_task *task)
{
    struct fw_object *object = FW_CONTAINER(task, struct fw_object, incoming);
    struct fanwire_object info = object->info;
    fanwire_group *group = object->group;
    bool made = fw_group_begin_callback(group);

    if (made)
        group->params.incoming(group->params.user, &info);
    fw_group_end_callback(group, made);
}

static void call_completion(struct fw_task *task)
{
    struct fw_object *object = FW_CONTAINER(task, struct fw_object, completion);
    struct fanwire_result result = {sizeof(result), FANWIRE_OK, FANWIRE_NOBODY, ""};
    struct fanwire_object info = object->info;
    fanwire_group *group = object->group;
    char message[FW_MESSAGE_SIZE];
    bool made;

    if (object->failed)
        result = fw_group_result(group, message);
    fw_object_free(object);
    if ((made = fw_group_begin_callback(group)))
        group->params.completion(group->params.user, &info, &result);
    fw_group_end_callback(group, made);
}

struct fw_object *fw_object_new(fanwire_group *group, uint64_t id)
{
    struct fw_object *object = calloc(1, sizeof(*object));

    if (!object)
        return NULL;
    object->group = group;
    object->info = (struct fanwire_object){
        .size = sizeof(object->info), .group = group, .id = id, .sender = group->roster.ids[0]};
    object->incoming.run = call_incoming;
    object->completion.run = call_completion;
    group->objects[id % group->depth] = object;
    return object;
}

void fw_object_free(struct fw_object *object)
{
    object->group->callbacks -= object->incoming.queue != NULL;
    fw_task_cancel(&object->incoming);
    free(object->inline_copy);
    free(object->held);
    free(object->targets);
    free(object);
}

static void pass_on(struct fw_object *object, const void *inline_bytes)
{
    object->group->announced = object->info.id + 1;
    object->info.algorithm = object->plan.algorithm;
    object->info.block_size = object->plan.block_size;
    object->info.hosts = object->group->layout.circles[FW_BETWEEN_HOSTS].count;
    fw_engine_prepare(object);
    fw_tell_announce(object, inline_bytes);
}

static bool make_inline_copy(struct fw_object *object)
{
    if (object->plan.block_size || !object->info.length)
        return false;
    if (!(object->inline_copy = malloc(object->info.length)))
        fw_group_give_up(object->group, fw_no_memory());
    return object->inline_copy;
}

void fw_object_announce(struct fw_object *object)
{
    fanwire_group *group = object->group;

    object->plan = fw_engine_plan(group, object->info.length);
    fw_log(&group->context->env, FANWIRE_LOG_DEBUG,
           "group %u: object %ju of %ju bytes: %s, blocks of %ju, window %u", group->number,
           (uintmax_t)object->info.id, (uintmax_t)object->info.length,
           fanwire_algorithm_name(object->plan.algorithm), (uintmax_t)object->plan.block_size,
           object->plan.window);
    object->may_use_ring = group->params.algorithm == FANWIRE_ALGORITHM_AUTO;
    if (make_inline_copy(object))
        fw_region_read(object->region, 0, object->inline_copy, object->info.length);
    if (object->info.id >= group->stop_at)
        return;
    object->state = FW_OBJECT_RUNNING;
    pass_on(object, object->inline_copy);
    object->prefix = object->blocks;
}

void fw_object_on_announce(struct fw_object *object, const void *inline_bytes)
{
    fanwire_group *group = object->group;

    if (make_inline_copy(object))
        memcpy(object->inline_copy, inline_bytes, object->info.length);
    if (object->info.id >= group->stop_at)
        return;
    group->next++;
    object->state = FW_OBJECT_OFFERED;
    if (group->params.incoming)
        fw_group_call_back(group, &object->incoming);
    pass_on(object, inline_bytes);
}

bool fw_object_add_target(struct fw_object *object, const struct fw_target *target)
{
    size_t count = object->target_count;

    if (count == object->group->roster.count)
        return false;
    if (!(count & (count - 1))) { /* the array is full at each power of two */
        struct fw_target *targets =
            realloc(object->targets, fw_max(2 * count, 1) * sizeof(*targets));

        if (!targets)
            return false;
        object->targets = targets;
    }
    object->targets[object->target_count++] = *target;
    return true;
}

void fw_object_answer(struct fw_object *object, fanwire_region *region)
{
    fanwire_group *group = object->group;
    fanwire_status status = FANWIRE_OK;

    object->state = FW_OBJECT_RUNNING;
    object->region = region;
    object->declined = !region;
    fw_group_touch(group);
    if (!object->blocks) {
        if (region)
            fw_region_write(region, 0, object->inline_copy, object->info.length, false);
        return;
    }
    if (!region && fw_engine_forwards(object))
        status =
            fw_region_allocate(group->context, object->info.length, FANWIRE_WRITE, &object->region);
    if (status || (status = fw_engine_expect(object)))
        fw_group_give_up(group, status);
}

static void end(struct fw_object *object)
{
    object->state = FW_OBJECT_ENDING;
    fw_engine_forget(object);
    object->released = !object->region;
    if (object->region)
        fw_region_revoke(object->region, object->failed, &object->released, &object->group->task);
    object->region = NULL;
}

void fw_object_abort(struct fw_object *object)
{
    if (object->state == FW_OBJECT_ENDING || object->state == FW_OBJECT_EXPECTED)
        return;
    object->failed = true;
    end(object);
}

/* The sender's completion also speaks for everyone else. */
static bool is_complete(struct fw_object *object)
{
    const fanwire_group *group = object->group;

    return object->state == FW_OBJECT_RUNNING && object->info.id < group->stop_at &&
           fw_engine_is_done(object) &&
           (!fw_group_sends(group) || fw_group_done_below(group) > object->info.id);
}

void fw_objects_finish(fanwire_group *group)
{
    while (group->finished < group->next) {
        struct fw_object *object = fw_group_object(group, group->finished);

        if (is_complete(object))
            end(object);
        if (!object->released)
            return;
        if (object->failed)
            group->first_failed = fw_min(group->first_failed, group->finished);
        if (fw_group_sends(group))
            group->volume -= object->info.length;
        group->objects[group->finished++ % group->depth] = NULL;
        group->context->progress.news++;
        if (group->params.completion && !object->declined)
            fw_group_call_back(group, &object->completion);
        else
            fw_object_free(object);
    }
}
