/* The tests of two members: put, get and messages. */
#include "perf.h"

#include <stdlib.h>
#include <string.h>

static struct fanwire_handle remote;
static fanwire_context *context;
static uint32_t other;

/* Completions and messages: how many there have been, and how many have been waited for. */
static unsigned long events, awaited;
static bool broken;

static bool is_caught_up(void *)
{
    return events >= awaited || broken || fanwire_peer_status(context, other);
}

/* If the other member has gone, one more call fails with the reason. */
static bool await(unsigned count)
{
    awaited += count;
    if (fanwire_wait(context, is_caught_up, NULL, -1))
        return false;
    if (events < awaited)
        fanwire_send(context, other, NULL, 0);
    return events >= awaited && !broken;
}

static bool meet(struct perf_job *job)
{
    context = job->context;
    other = 1 - job->rank;
    return true;
}

static void on_handle(struct perf_job *, const void *data, size_t length)
{
    memcpy(&remote, data, length < sizeof(remote) ? length : sizeof(remote));
    events++;
}

static bool share_region(struct perf_job *job)
{
    struct fanwire_handle handle;

    fanwire_region_handle(job->region, &handle);
    return meet(job) && !fanwire_send(context, other, &handle, sizeof(handle)) && await(1);
}

static void on_done(void *, const struct fanwire_result *result)
{
    if (result->status && !broken)
        cli_error("%s", result->message);
    broken |= result->status != FANWIRE_OK;
    events++;
}

static bool access_remote(typeof(fanwire_put) *call, struct perf_job *job, size_t length,
                          unsigned count)
{
    for (unsigned i = 0; i < count && !job->rank; i++)
        if (call(job->region, 0, &remote, 0, length, on_done, NULL))
            return false;
    return job->rank || await(count);
}

static bool put(struct perf_job *job, size_t length, unsigned count)
{
    return access_remote(fanwire_put, job, length, count);
}

static bool get(struct perf_job *job, size_t length, unsigned count)
{
    return access_remote(fanwire_get, job, length, count);
}

static void on_data(struct perf_job *job, const void *data, size_t length)
{
    memcpy(job->buffer, data, length);
    events++;
}

static bool post(const struct perf_job *job, size_t length)
{
    fanwire_status status;

    while ((status = fanwire_send(context, other, job->buffer, length)) == FANWIRE_ERR_BUSY)
        fanwire_progress(context);
    return !status;
}

static bool stream(struct perf_job *job, size_t length, unsigned count)
{
    if (job->rank)
        return await(count) && post(job, 0);
    while (count--)
        if (!post(job, length))
            return false;
    return await(1);
}

/* `count` is that of the messages, so one that is odd ends with an empty answer. */
static bool ping(struct perf_job *job, size_t length, unsigned count)
{
    for (unsigned i = 0; i < count + count % 2; i++)
        if (!(i % 2 == job->rank ? post(job, i < count ? length : 0) : await(1)))
            return false;
    return true;
}

static unsigned unanswered; /* at rank 0 */

static void on_echo(struct perf_job *job, const void *data, size_t length)
{
    if (job->rank || --unanswered)
        broken |= fanwire_send(context, other, data, length) != FANWIRE_OK;
    on_data(job, data, length);
}

static bool echo(struct perf_job *job, size_t length, unsigned count)
{
    unsigned rounds = (count + 1) / 2;

    unanswered = rounds;
    return (job->rank || post(job, length)) && await(rounds);
}

/* At rank 0, a handle is the cue for a get; at rank 1, the answer says that all have ended. */
static void on_region(struct perf_job *job, const void *data, size_t length)
{
    struct fanwire_handle_info info = {.size = sizeof(info)};

    if (length != sizeof(struct fanwire_handle))
        events++;
    else if (fanwire_handle_query(data, &info) ||
             fanwire_get(job->region, 0, data, 0, info.length, on_done, NULL))
        on_done(NULL, &(struct fanwire_result){.status = FANWIRE_ERR_INVALID,
                                               .message = fanwire_last_error()});
}

static bool offer_regions(struct perf_job *job, size_t length, unsigned count)
{
    fanwire_region **regions = calloc(count, sizeof(fanwire_region *));
    struct fanwire_handle handle;
    bool good = regions;

    for (unsigned i = 0; good && i < count; i++) {
        good = !fanwire_region_register(context, &(struct iovec){job->buffer, length}, 1,
                                        FANWIRE_READ, &regions[i]);
        if (good)
            fanwire_region_handle(regions[i], &handle);
        good = good && !fanwire_send(context, other, &handle, sizeof(handle));
    }
    good = good && await(1);
    for (unsigned i = 0; regions && i < count; i++)
        fanwire_region_free(regions[i]);
    free((void *)regions);
    return good && post(job, 0);
}

static bool use_regions(struct perf_job *job, size_t length, unsigned count)
{
    return job->rank ? offer_regions(job, length, count) : await(count) && post(job, 0) && await(1);
}

const struct perf_test perf_regions = {.name = "regions",
                                       .source = 1,
                                       .pair = true,
                                       .repeats = true,
                                       .run = use_regions,
                                       .set_up = meet,
                                       .message = on_region};
const struct perf_test perf_put = {.name = "put",
                                   .pair = true,
                                   .repeats = true,
                                   .run = put,
                                   .set_up = share_region,
                                   .message = on_handle};
const struct perf_test perf_get = {.name = "get",
                                   .source = 1,
                                   .pair = true,
                                   .repeats = true,
                                   .run = get,
                                   .set_up = share_region,
                                   .message = on_handle};
const struct perf_test perf_send = {.name = "send",
                                    .pair = true,
                                    .repeats = true,
                                    .messages = true,
                                    .run = stream,
                                    .set_up = meet,
                                    .message = on_data};
const struct perf_test perf_ping = {.name = "ping",
                                    .pair = true,
                                    .repeats = true,
                                    .messages = true,
                                    .run = ping,
                                    .set_up = meet,
                                    .message = on_data};
const struct perf_test perf_echo = {.name = "echo",
                                    .pair = true,
                                    .repeats = true,
                                    .messages = true,
                                    .run = echo,
                                    .set_up = meet,
                                    .message = on_echo};
