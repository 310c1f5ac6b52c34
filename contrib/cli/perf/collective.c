/* The tests of the whole job. A multicast is timed until its sender knows that every member holds
 * it. */
#include "perf.h"

#include <stdlib.h>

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

/* Objects that this member has completed, how many it waits for, and how many it has seen. */
static unsigned long completed, expected, seen;
static fanwire_status trouble;

static void count_completion(void *, const struct fanwire_object *, const struct fanwire_result *)
{
    completed++;
}

static void note_failure(void *, const struct fanwire_result *result)
{
    cli_error("%s", result->message);
    trouble = result->status;
}

/* The tag is the offset. */
static void take_in_place(void *user, const struct fanwire_object *object)
{
    fanwire_group_accept_region(object, ((struct perf_job *)user)->region, object->tag, NULL);
}

/* A group for each of the first `senders` members, in which it is the root. */
static bool create_each(struct perf_job *job, uint32_t senders)
{
    uint32_t *members = calloc(job->size, sizeof(*members));
    struct fanwire_group_params params = {.size = sizeof(params),
                                          .members = members,
                                          .count = job->size,
                                          .flags = FANWIRE_GROUP_STRICT,
                                          .incoming = take_in_place,
                                          .completion = count_completion,
                                          .failure = note_failure,
                                          .user = job};
    bool good = members;

    for (fanwire_group *made; good && params.number < senders; params.number++) {
        for (uint32_t i = 0; i < job->size; i++)
            members[i] = (params.number + i) % job->size;
        good = !fanwire_group_create(job->context, &params, &made) && !fanwire_group_flush(made);
        if (good && params.number == job->rank)
            group = made;
    }
    free(members);
    return good;
}

static bool has_caught_up(void *)
{
    return (seen = completed) >= expected || trouble;
}

static bool await_objects(struct perf_job *job, unsigned long total)
{
    expected = total;
    return !fanwire_wait(job->context, has_caught_up, NULL, -1) && !trouble;
}

static bool set_up_stream(struct perf_job *job)
{
    return create_each(job, 1);
}

static bool send_stream(struct perf_job *job, size_t length, unsigned count)
{
    unsigned long end = expected + count;

    for (unsigned sent = 0; sent < count && !job->rank;) {
        fanwire_status status = fanwire_group_send_region(group, job->region, 0, length, 0, NULL);

        if (!status)
            sent++;
        else if (status != FANWIRE_ERR_BUSY || !await_objects(job, seen + 1))
            return false;
    }
    return await_objects(job, end);
}

static bool set_up_all(struct perf_job *job)
{
    return create_each(job, job->size);
}

static bool send_part(struct perf_job *job, size_t length, unsigned)
{
    size_t from = perf_part(job, job->rank, length), end = perf_part(job, job->rank + 1, length);

    return !fanwire_group_send_region(group, job->region, from, end - from, from, NULL) &&
           await_objects(job, expected + job->size) && !fanwire_barrier(job->context, NULL, 0);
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
const struct perf_test perf_stream = {
    .name = "stream", .repeats = true, .run = send_stream, .set_up = set_up_stream};
const struct perf_test perf_all = {
    .name = "all", .source = PERF_EACH, .run = send_part, .set_up = set_up_all};
const struct perf_test perf_barrier = {
    .name = "barrier", .source = FANWIRE_NOBODY, .repeats = true, .run = meet};
