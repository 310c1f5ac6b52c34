/* The tests of the whole job. A multicast is timed until its sender knows that every member holds
 * it. */
#include "perf.h"

static fanwire_group *group;
static struct fanwire_object last;
static bool arrived;
static const void *view; /* that this member holds */

static void on_completion(void *, const struct fanwire_object *object,
                          const struct fanwire_result *result)
{
    arrived = !result->status;
    last = *object;
}

/* The time of a multicast that has lost a member would mean nothing. */
static bool create(struct perf_job *job, void (*incoming)(void *, const struct fanwire_object *))
{
    struct fanwire_group_params params = {.size = sizeof(params),
                                          .flags = FANWIRE_GROUP_STRICT,
                                          .incoming = incoming,
                                          .completion = on_completion};

    return !fanwire_group_create(job->context, &params, &group) && !fanwire_group_flush(group);
}

static bool set_up(struct perf_job *job)
{
    return create(job, NULL);
}

static bool broadcast(struct perf_job *job, size_t length, unsigned)
{
    return !fanwire_broadcast(group, job->buffer, length);
}

static void take_view(void *, const struct fanwire_object *object)
{
    fanwire_group_accept_view(object, NULL);
}

static bool set_up_views(struct perf_job *job)
{
    return create(job, take_view);
}

static bool renew_view(struct perf_job *job, size_t length)
{
    void *memory;

    arrived = false;
    if (view && fanwire_view_release(job->context, view))
        return false;
    view = NULL;
    if (job->rank || !job->allocate)
        return true;
    if (fanwire_view_allocate(job->context, length + sizeof(uint64_t), &memory))
        return false;
    view = job->buffer = memory;
    return true;
}

static bool has_arrived(void *)
{
    return arrived || fanwire_group_status(group);
}

static bool show(struct perf_job *job, size_t length, unsigned)
{
    if (!job->rank && fanwire_group_send(group, &(struct iovec){job->buffer, length}, 1, 0, NULL))
        return false;
    if (fanwire_wait(job->context, has_arrived, NULL, -1) || fanwire_group_status(group))
        return false;
    if (job->rank)
        job->buffer = (uint8_t *)(view = last.view);
    return true;
}

static void describe(json_t *result)
{
    const char *algorithm;

    fanwire_group_flush(group);
    algorithm = last.block_size ? fanwire_algorithm_name(last.algorithm) : "inline";
    if (last.ring && last.hosts == 1) {
        algorithm = "ring";
        last.block_size = 0;
    }
    json_object_set_new(result, "algorithm", json_string(algorithm));
    json_object_set_new(result, "block_size", json_integer((json_int_t)last.block_size));
}

static bool meet(struct perf_job *job, size_t, unsigned count)
{
    while (count--)
        if (fanwire_barrier(job->context, NULL, 0))
            return false;
    return true;
}

const struct perf_test perf_mcast = {
    .name = "mcast", .run = broadcast, .set_up = set_up, .describe = describe};
const struct perf_test perf_view = {.name = "view",
                                    .run = show,
                                    .set_up = set_up_views,
                                    .prepare = renew_view,
                                    .describe = describe};
const struct perf_test perf_barrier = {
    .name = "barrier", .source = FANWIRE_NOBODY, .repeats = true, .run = meet};
