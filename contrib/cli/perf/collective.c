/* The tests of the whole job. A multicast is timed until its sender knows that every member holds
 * it. */
#include "perf.h"

static fanwire_group *group;
static struct fanwire_object last;

static void on_completion(void *user, const struct fanwire_object *object,
                          const struct fanwire_result *result)
{
    (void)user;
    (void)result;
    last = *object;
}

static bool set_up(struct perf_job *job)
{
    struct fanwire_group_params params = {.size = sizeof(params), .completion = on_completion};

    return !fanwire_group_create(job->context, &params, &group) && !fanwire_group_flush(group);
}

static bool broadcast(struct perf_job *job, size_t length, unsigned count)
{
    (void)count;
    return !fanwire_broadcast(group, job->buffer, length);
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

static bool meet(struct perf_job *job, size_t length, unsigned count)
{
    (void)length;
    while (count--)
        if (fanwire_barrier(job->context, NULL, 0))
            return false;
    return true;
}

const struct perf_test perf_mcast = {
    .name = "mcast", .run = broadcast, .set_up = set_up, .describe = describe};
const struct perf_test perf_barrier = {
    .name = "barrier", .source = FANWIRE_NOBODY, .repeats = true, .run = meet};
