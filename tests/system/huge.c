/* Lengths around 2^31 and 2^32. The middle of each object passes through one small buffer. */
#include "job.h"

enum { PART = 16 * MIB, EDGE = 4099 };

struct object {
    struct iovec ranges[300];
    size_t count;
    uint8_t *head, *middle, *tail;
    uint64_t length;
    atomic_bool done;
};

static void on_incoming(void *user, const struct fanwire_object *offer)
{
    const struct object *object = user;

    CHECK(offer->length == object->length);
    OK(fanwire_group_accept(offer, object->ranges, object->count, NULL));
}

static void on_completion(void *user, const struct fanwire_object *,
                          const struct fanwire_result *result)
{
    OK(result->status);
    ((struct object *)user)->done = true;
}

static void member(const void *argument)
{
    static struct object object;
    struct fanwire_group_params params = {.size = sizeof(params),
                                          .incoming = on_incoming,
                                          .completion = on_completion,
                                          .user = &object};
    fanwire_context *context = job_open(NULL, NULL);
    fanwire_group *group;

    object.length = *(const uint64_t *)argument;
    object.head = job_pattern(EDGE, 1 + 3 * job_rank);
    object.middle = job_pattern(PART, 2 + 3 * job_rank);
    object.tail = job_pattern(EDGE + 8, 3 + 3 * job_rank);
    memset(object.tail + EDGE, 0, 8);
    object.ranges[object.count++] = (struct iovec){object.head, EDGE};
    for (uint64_t left = object.length - 2 * EDGE; left;
         left -= object.ranges[object.count++].iov_len)
        object.ranges[object.count] = (struct iovec){object.middle, left < PART ? left : PART};
    object.ranges[object.count++] = (struct iovec){object.tail, EDGE + (job_rank ? 8 : 0)};

    OK(fanwire_group_create(context, &params, &group));
    if (!job_rank)
        OK(fanwire_group_send(group, object.ranges, object.count, 0, NULL));
    job_wait_for(context, &object.done);
    CHECK(job_has_pattern(object.head, EDGE, 1) && job_has_pattern(object.middle, PART, 2));
    CHECK(job_has_pattern(object.tail, EDGE, 3) && job_is_all(object.tail + EDGE, 8, 0));
    job_close(context);
}

static void lengths_past_32_bits_are_exact(void **)
{
    static const uint64_t lengths[] = {(1ULL << 31) - 1, (1ULL << 31) + 1, (1ULL << 32) + 1};

    for (size_t i = 0; i < COUNT(lengths); i++)
        job_run(2, member, &lengths[i]);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(lengths_past_32_bits_are_exact)};

    return job_main(tests, COUNT(tests), argc, argv);
}
