/*
 * An object that rides with its announcement leaves the sender once for each child, and measures no
 * link. If the device has overstated its speed, blocks would do better; only a trial can tell.
 */
#include "stream.h"

enum way { INLINE, IN_BLOCKS, WAYS };

static unsigned class_of(const struct fw_object *object)
{
    return fw_ceil_log2(object->info.length) - fw_ceil_log2(FW_LEAST_TRIED) - 1;
}

static uint64_t lap_of(const struct fw_object *object)
{
    return (uint64_t)8 * FW_LEAST_TRIED << class_of(object);
}

double fw_trial_enter(struct fw_object *object)
{
    struct fw_stream *stream = object->stream;
    uint32_t hosts = stream->layout.circles[FW_BETWEEN_HOSTS].count;

    if (hosts <= 2 || object->info.length <= FW_LEAST_TRIED)
        return 0;
    object->race = &stream->trials.races[class_of(object)];
    if (object->race->way == INLINE)
        return 0;
    return 1e9 * (double)(fw_ceil_log2(hosts) * lap_of(object)) /
           (double)fw_max(object->race->cost[INLINE], object->race->cost[IN_BLOCKS]);
}

/* Of objects that overlap, each is charged the time since the last was done. */
void fw_trial_count(const struct fw_object *object)
{
    struct fw_trials *trials = &object->stream->trials;
    enum way way = object->blocks ? IN_BLOCKS : INLINE;
    uint64_t now = fw_now(&object->stream->context->env);
    uint64_t time = now - fw_max(object->announced_at, trials->last_done);

    trials->last_done = now;
    if (way == object->race->way)
        fw_race_count(object->race, WAYS, lap_of(object), object->info.length, time);
}
