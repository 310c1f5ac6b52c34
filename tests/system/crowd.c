/* Many real processes at once. */
#include "job.h"

#ifdef __SANITIZE_ADDRESS__ /* under which a process costs ten times as much */
enum { CROWD = 40 };
#else
enum { CROWD = 256 };
#endif

static void in_a_crowd(const void *)
{
    static const size_t lengths[] = {100, 256 * KIB + 1};
    /* With so many on a few processors, any of them may go without for a long time. */
    fanwire_context *context = job_open(NULL, "timeout", "1h", "wait", "interrupt", NULL);
    fanwire_group *group;

    OK(fanwire_group_create(context, NULL, &group));
    for (size_t i = 0; i < COUNT(lengths); i++) {
        uint8_t *data = job_pattern(lengths[i], job_rank + i);

        OK(fanwire_broadcast(group, data, lengths[i]));
        CHECK(job_has_pattern(data, lengths[i], i));
        free(data);
    }
    CHECK(fanwire_group_members(group, NULL, 0) == CROWD);
    job_close(context);
}

static void a_crowd_forms_a_group_and_multicasts(void **)
{
    job_run(CROWD, in_a_crowd, NULL);
}

enum { STARTED, CHECKED };

static atomic_uint greetings;
static atomic_bool greeted_by_all;

static void on_greeting(void *, uint32_t from, const void *data, size_t length)
{
    CHECK(length == sizeof(from) && !memcmp(data, &from, length));
    greeted_by_all = ++greetings == job_size;
}

static fanwire_config *with_greetings(void)
{
    fanwire_config *config = fanwire_config_new();

    fanwire_config_set_message_handler(config, on_greeting, NULL);
    return config;
}

static void all_pairs(const void *)
{
    fanwire_context *context = job_open(with_greetings(), NULL);

    job_meet(STARTED);
    for (uint32_t peer = 0; peer < job_size; peer++)
        OK(fanwire_send(context, peer, &job_rank, sizeof(job_rank)));
    job_wait_for(context, &greeted_by_all);
    for (uint32_t peer = 0; peer < job_size; peer++)
        CHECK(job_peer(context, peer).connections == (peer != job_rank));
    job_meet(CHECKED);
    job_close(context);
}

static void all_pairs_connect_at_once_and_end_with_one_endpoint(void **)
{
    job_run(job_is_on_basics() ? 32 : 5, all_pairs, NULL);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_crowd_forms_a_group_and_multicasts),
        cmocka_unit_test(all_pairs_connect_at_once_and_end_with_one_endpoint),
    };

    return job_main(tests, COUNT(tests), argc, argv);
}
