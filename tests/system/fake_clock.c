/* Two contexts in one thread, on a clock that moves only when the test moves it. */
#include "job.h"

#define MS UINT64_C(1000000)
#define SECOND (1000 * MS)

static struct world {
    uint64_t now, seed;
    fanwire_context *contexts[2];
    bool paused[2];
    fanwire_group *groups[2];
    uint8_t *data[2];
    unsigned completions[2];
    struct fanwire_result failures[2];
} world;

enum { LENGTH = 700001 };

/* Runs whoever is not paused until nothing is left to do at this instant. */
static void settle(void)
{
    for (int quiet = 0; quiet < 3; quiet++)
        for (int i = 0; i < 2; i++)
            if (world.contexts[i] && !world.paused[i] &&
                (fanwire_progress(world.contexts[i]) || !fanwire_arm(world.contexts[i])))
                quiet = 0;
}

static void pass(uint64_t time)
{
    for (uint64_t end = world.now + time; settle(), world.now < end;)
        world.now += 50 * MS;
}

static uint64_t fake_now(void *)
{
    return world.now;
}

static void fake_random(void *, void *bytes, size_t length)
{
    while (length)
        ((uint8_t *)bytes)[--length] = job_random(&world.seed);
}

/* While one context waits, the other gets its turn. */
static void fake_sleep(void *user, int, int64_t)
{
    int other = user == &world.contexts[0];

    if (!world.contexts[other] || world.paused[other] || !fanwire_progress(world.contexts[other]))
        world.now += MS;
}

static void on_incoming(void *, const struct fanwire_object *object)
{
    fanwire_group_accept(object, &(struct iovec){world.data[1], LENGTH}, 1, NULL);
}

static void on_completion(void *user, const struct fanwire_object *,
                          const struct fanwire_result *result)
{
    world.completions[user == &world.groups[1]] += !result->status;
}

static void on_failure(void *user, const struct fanwire_result *result)
{
    world.failures[user == &world.groups[1]] = *result;
}

static const uint32_t ids[2] = {70000, 5};

static void start(int i)
{
    struct fanwire_platform platform = {sizeof(platform), &world.contexts[i], fake_now,
                                        fake_random,      fake_sleep,         0};
    struct fanwire_group_params params = {.size = sizeof(params),
                                          .members = ids,
                                          .count = 2,
                                          .incoming = on_incoming,
                                          .completion = on_completion,
                                          .failure = on_failure,
                                          .user = &world.groups[i]};
    fanwire_config *config = fanwire_config_new();
    static int ports[2];
    char address[32];

    fanwire_config_ignore_environment(config);
    OK(fanwire_config_set_platform(config, &platform));
    for (int member = 0; member < 2; member++) {
        ports[member] = ports[member] ? ports[member] : job_reserve_port();
        snprintf(address, sizeof(address), "127.0.0.1:%d", ports[member]);
        OK(fanwire_config_add_member(config, ids[member], address));
    }
    world.contexts[i] =
        job_open(config, "rank", i ? "5" : "70000", "key", "a key for the fake clock", "transports",
                 job_transport, "devices", strcmp(job_transport, "tcp") ? "" : "lo", NULL);
    world.data[i] = job_pattern(LENGTH, i);
    OK(fanwire_group_create(world.contexts[i], &params, &world.groups[i]));
}

static void send_one(void)
{
    OK(fanwire_group_send(world.groups[0], &(struct iovec){world.data[0], LENGTH}, 1, 0, NULL));
}

static int begin(void **)
{
    world = (struct world){.now = SECOND, .seed = getpid()};
    return 0;
}

static int end(void **)
{
    for (int i = 0; i < 2; i++) {
        OK(fanwire_close(world.contexts[i]));
        world.contexts[i] = NULL;
        free(world.data[i]);
    }
    return 0;
}

static void a_multicast_needs_no_thread_and_no_time(void **)
{
    start(0);
    start(1);
    send_one();
    settle();
    assert_int_equal(world.now, SECOND);
    assert_int_equal(world.completions[0], 1);
    assert_int_equal(world.completions[1], 1);
    assert_true(job_has_pattern(world.data[1], LENGTH, 0));
    assert_string_equal(job_peer(world.contexts[0], ids[1]).transport, job_transport);
    assert_int_equal(job_peer(world.contexts[1], ids[0]).connections,
                     1); /* though both called at once */
    assert_int_equal(job_count_entries("/proc/self/task"), 2 + 1);
}

static void members_may_start_minutes_apart_and_then_idle(void **)
{
    start(0);
    send_one();
    pass(290 * SECOND);
    start(1);
    pass(600 * SECOND);
    assert_int_equal(world.completions[0], 1);
    assert_int_equal(world.failures[0].status, FANWIRE_OK);
    assert_int_equal(world.failures[1].status, FANWIRE_OK);
}

static void an_absent_member_is_named_after_the_start_timeout(void **)
{
    start(0);
    pass(299 * SECOND);
    assert_int_equal(world.failures[0].status, FANWIRE_OK);
    pass(SECOND);
    assert_int_equal(world.failures[0].status, FANWIRE_ERR_TIMEOUT);
    assert_int_equal(world.failures[0].suspect, ids[1]);
}

static void silence_is_death_at_the_timeout_and_the_dead_are_told(void **)
{
    start(0);
    start(1);
    pass(3 * SECOND);
    world.paused[1] = true;
    send_one();
    pass(8500 * MS);
    assert_int_equal(world.failures[0].status, FANWIRE_OK);
    pass(1500 * MS);
    assert_int_equal(world.failures[0].status, FANWIRE_ERR_PEER_FAILED);
    assert_int_equal(world.failures[0].suspect, ids[1]);

    world.paused[1] = false;
    settle();
    assert_int_equal(fanwire_group_status(world.groups[1]), FANWIRE_ERR_PEER_FAILED);
    assert_non_null(strstr(fanwire_last_error(), "has given up on this one"));
}

static void members_that_were_paused_together_suspect_nobody(void **)
{
    start(0);
    start(1);
    pass(SECOND);
    world.now += 3600 * SECOND;
    send_one();
    pass(20 * SECOND);
    assert_int_equal(world.completions[0], 1);
    assert_int_equal(world.failures[0].status, FANWIRE_OK);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_multicast_needs_no_thread_and_no_time, begin, end),
        cmocka_unit_test_setup_teardown(members_may_start_minutes_apart_and_then_idle, begin, end),
        cmocka_unit_test_setup_teardown(an_absent_member_is_named_after_the_start_timeout, begin,
                                        end),
        cmocka_unit_test_setup_teardown(silence_is_death_at_the_timeout_and_the_dead_are_told,
                                        begin, end),
        cmocka_unit_test_setup_teardown(members_that_were_paused_together_suspect_nobody, begin,
                                        end),
    };

    return job_main(tests, COUNT(tests), argc, argv);
}
