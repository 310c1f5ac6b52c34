/* Drain and restart, local and of a group. */
#include "job.h"

#include <pthread.h>

enum { LENGTH = 64 * KIB, ALL = FANWIRE_READ | FANWIRE_WRITE, AHEAD = 64 };
enum { FIRST, SECOND, THIRD };

static fanwire_context *context;
static struct job_memory memory;
static struct fanwire_handle handles[4];
static atomic_ulong heard[4], notices;

static void on_message(void *, uint32_t from, const void *data, size_t length)
{
    CHECK(length >= sizeof(uint64_t) && *(const uint64_t *)data == heard[from]);
    heard[from]++;
}

static void on_notice(void *, uint32_t, uint32_t)
{
    notices++;
}

static void join(void)
{
    fanwire_config *config = fanwire_config_new();

    fanwire_config_set_message_handler(config, on_message, NULL);
    fanwire_config_set_notice_handler(config, on_notice, NULL);
    context = job_open(config, "timeout", "1h", NULL);
    memory = job_memory(context, 2 * LENGTH, ALL, job_rank);
    OK(fanwire_exchange(context, NULL, 0, memory.region, handles));
}

static void leave(void)
{
    job_close(context);
    free(memory.bytes);
}

static fanwire_status say(uint32_t to, uint64_t number)
{
    return fanwire_send(context, to, &number, sizeof(number));
}

static void await_heard(uint32_t from, uint64_t count)
{
    while (heard[from] < count)
        usleep(500);
}

static void wait_in_callback(void *outcome, const struct fanwire_result *result)
{
    EXPECT(FANWIRE_ERR_STATE, fanwire_put(memory.region, 0, &handles[1], 0, 1, NULL, NULL));
    job_done(outcome, result);
}

static void drain_in_callback(void *outcome, const struct fanwire_result *result)
{
    EXPECT(FANWIRE_ERR_STATE, fanwire_drain(context, NULL, NULL));
    job_done(outcome, result);
}

static void *put_and_wait(void *over)
{
    OK(fanwire_put(memory.region, 0, &handles[1], LENGTH, LENGTH, NULL, NULL));
    *(atomic_bool *)over = true;
    return NULL;
}

static void misuse_while_drained(void)
{
    struct job_memory doomed = job_memory(context, LENGTH, 0, 5);
    struct job_outcome outcome = {};
    struct fanwire_handle handle;

    EXPECT(FANWIRE_ERR_STATE, fanwire_drain(context, NULL, NULL));
    EXPECT(FANWIRE_ERR_STATE, fanwire_put(memory.region, 0, &handles[1], 0, 1, NULL, NULL));
    SAYS("fanwire_restart");
    EXPECT(FANWIRE_ERR_STATE, fanwire_buffer_request(context, 1, 0, &handle, NULL, NULL));
    OK(fanwire_flush(context, FANWIRE_NOBODY)); /* nothing is held yet */
    OK(fanwire_put(doomed.region, 0, &handles[1], 0, LENGTH, job_done, &outcome));
    EXPECT(FANWIRE_ERR_STATE, fanwire_flush(context, 1));
    job_memory_free(&doomed);
    EXPECT(FANWIRE_ERR_CANCELLED, job_wait_done(context, &outcome));
}

static void drain_alone(void)
{
    struct job_outcome before = {}, held = {}, drained = {};
    atomic_bool over = false;
    pthread_t thread;

    fanwire_restart(context);
    OK(say(1, 0));
    OK(fanwire_get(memory.region, LENGTH, &handles[1], 0, LENGTH, job_done, &before));
    OK(fanwire_drain(context, NULL, NULL));
    CHECK(before.over && job_has_pattern(memory.bytes + LENGTH, LENGTH, 1));
    misuse_while_drained();
    OK(say(0, 0));
    OK(say(1, 1));
    OK(fanwire_buffer_release(context, 1, 0, job_done, &held));
    CHECK(!pthread_create(&thread, NULL, put_and_wait, &over));
    OK(fanwire_barrier(context, NULL, 0));
    OK(fanwire_barrier(context, NULL, 0));
    CHECK(heard[1] <= 1 && !heard[0] && !held.over && !over);
    fanwire_restart(context);
    fanwire_restart(context);
    OK(job_wait_done(context, &held));
    CHECK(!pthread_join(thread, NULL));
    await_heard(0, 1);

    OK(fanwire_put(memory.region, 0, &handles[0], 0, 0, drain_in_callback, &held));
    OK(job_wait_done(context, &held));
    OK(fanwire_drain(context, wait_in_callback, &drained));
    OK(job_wait_done(context, &drained));
    OK(say(1, 2)); /* which the close sends */
}

static void holding(const void *)
{
    join();
    if (!job_rank) {
        drain_alone();
    } else {
        OK(fanwire_barrier(context, NULL, 0));
        OK(say(0, 0)); /* it is still served */
        OK(fanwire_flush(context, 0));
        OK(fanwire_get(memory.region, 0, &handles[0], 0, LENGTH, NULL, NULL));
        await_heard(0, 1);
        CHECK(heard[0] == 1 && job_has_pattern(memory.bytes, LENGTH, 0));
        CHECK(!job_has_pattern(memory.bytes + LENGTH, LENGTH, 0));
        OK(fanwire_barrier(context, NULL, 0));
        await_heard(0, 3);
        CHECK(job_has_pattern(memory.bytes + LENGTH, LENGTH, 0));
    }
    leave();
}

static void a_drain_holds_what_is_new_and_serves_peers(void **)
{
    job_run(2, holding, NULL);
}

static void overflowing(const void *)
{
    static uint64_t message[FANWIRE_MAX_MESSAGE / sizeof(uint64_t)];
    fanwire_status status;

    join();
    OK(fanwire_drain(context, NULL, NULL));
    while (!(status = fanwire_send(context, 0, message, sizeof(message))))
        message[0]++;
    EXPECT(FANWIRE_ERR_BUSY, status);
    CHECK(message[0] * sizeof(message) == 16 * MIB && !heard[0]);
    fanwire_restart(context);
    await_heard(0, message[0]);
    leave();
}

static void held_messages_have_a_limit(void **)
{
    job_run(1, overflowing, NULL);
}

static atomic_bool stopping;
static atomic_ulong puts_ended;
static uint64_t sent;

static void count_put(void *, const struct fanwire_result *result)
{
    OK(result->status);
    puts_ended++;
}

static void *keep_busy(void *)
{
    for (; !stopping; sent++) {
        while (sent - puts_ended > AHEAD && !stopping)
            usleep(100);
        for (uint32_t peer = 0; peer < job_size; peer++)
            OK(say(peer, sent));
        OK(fanwire_put_notify(memory.region, 0, &handles[(job_rank + 1) % 3], LENGTH,
                              sent % 2 * 4096, sent, count_put, NULL));
    }
    return NULL;
}

static uint64_t activity(void)
{
    return heard[0] + heard[1] + heard[2] + notices + puts_ended;
}

static void checkpointing(const void *)
{
    pthread_t thread;
    uint64_t quiet = 0;

    join();
    CHECK(!pthread_create(&thread, NULL, keep_busy, NULL));
    for (unsigned i = 0; i < job_rounds(30); i++) {
        if (i % 3 != 2) /* or else it comes before the last restart is through */
            await_heard(job_rank, heard[job_rank] + AHEAD);
        fanwire_set_interrupt_mode(context, i % 2);
        OK(fanwire_drain_all(context, NULL, 0, NULL, NULL));
        quiet = activity();
        if (i / 3 % 3 == job_rank)
            usleep(10000); /* the others have restarted long before */
        CHECK(activity() == quiet);
        fanwire_restart(context);
        if (i % 3 == 0) {
            OK(fanwire_drain(context, NULL, NULL));
            fanwire_restart(context);
        }
    }
    stopping = true;
    CHECK(!pthread_join(thread, NULL));
    memcpy(job_board->text[job_rank], &sent, sizeof(sent));
    OK(fanwire_drain_all(context, NULL, 0, NULL, NULL));
    for (uint32_t peer = 0; peer < job_size; peer++)
        CHECK(heard[peer] == *(uint64_t *)job_board->text[peer]);
    CHECK(puts_ended == sent && notices == heard[(job_rank + 2) % 3]);
    job_meet(FIRST);
    leave();
}

static void a_group_finds_quiet_points_under_steady_traffic(void **)
{
    job_run(3, checkpointing, NULL);
}

static void one_dies(const void *)
{
    join();
    OK(fanwire_drain_all(context, NULL, 0, NULL, NULL));
    job_meet(FIRST);
    if (job_rank == 1)
        job_signal(1, SIGKILL);
    if (job_rank) {
        job_await(SECOND, 1);
        usleep(100000);
        CHECK(!heard[0]);
    } else {
        OK(say(2, 0));
    }
    fanwire_restart(context);
    job_board->counters[SECOND]++;
    if (job_rank)
        await_heard(0, 1);
    job_board->counters[THIRD]++;
    job_await(THIRD, 2);
    EXPECT(FANWIRE_ERR_PEER_FAILED, fanwire_drain_all(context, NULL, 0, NULL, NULL));
    SAYS("member 1");
    fanwire_restart(context);
    OK(fanwire_get(memory.region, LENGTH, &handles[2 - job_rank], 0, LENGTH, NULL, NULL));
    OK(fanwire_barrier(context, (uint32_t[]){0, 2}, 2));
    leave();
}

static void a_death_does_not_let_the_early_disturb_the_late(void **)
{
    job_run(3, one_dies, NULL);
}

static void one_gives_up(const void *)
{
    struct job_outcome outcome = {};

    join();
    EXPECT(FANWIRE_ERR_INVALID, fanwire_drain_all(context, (uint32_t[]){7}, 1, NULL, NULL));
    if (job_rank) {
        OK(fanwire_drain_all(context, NULL, 0, job_done, &outcome));
        OK(say(0, 0));
        fanwire_restart(context);
        EXPECT(FANWIRE_ERR_CANCELLED, job_wait_done(context, &outcome));
    } else {
        await_heard(1, 1);
        fanwire_drain_all(context, NULL, 0, NULL, NULL); /* it may have got as far as to say yes */
        fanwire_restart(context);
    }
    OK(fanwire_drain_all(context, NULL, 0, NULL, NULL));
    fanwire_restart(context);
    OK(fanwire_get(memory.region, LENGTH, &handles[1 - job_rank], 0, LENGTH, NULL, NULL));
    OK(fanwire_barrier(context, NULL, 0));
    leave();
}

static void a_restart_cancels_a_drain_and_the_next_one_works(void **)
{
    job_run(2, one_gives_up, NULL);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_drain_holds_what_is_new_and_serves_peers),
        cmocka_unit_test(held_messages_have_a_limit),
        cmocka_unit_test(a_group_finds_quiet_points_under_steady_traffic),
        cmocka_unit_test(a_death_does_not_let_the_early_disturb_the_late),
        cmocka_unit_test(a_restart_cancels_a_drain_and_the_next_one_works),
    };

    return job_main(tests, COUNT(tests), argc, argv);
}
