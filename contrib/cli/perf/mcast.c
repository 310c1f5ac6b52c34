/* From the send until the sender knows that every member holds the object. */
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

static bool run(struct perf_job *job, size_t length)
{
    return !fanwire_broadcast(group, job->buffer, length);
}

static void describe(json_t *result)
{
    fanwire_group_flush(group);
    json_object_set_new(
        result, "algorithm",
        json_string(last.block_size ? fanwire_algorithm_name(last.algorithm) : "inline"));
    json_object_set_new(result, "block_size", json_integer((json_int_t)last.block_size));
}

const struct perf_test perf_mcast = {"mcast", set_up, run, describe};
