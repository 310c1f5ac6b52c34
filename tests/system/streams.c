/* Messages that follow each other closely, and so travel in bundles. */
#include "job.h"

#include <pthread.h>

enum { THREADS = 3, BURST = 300 };
enum { HEARD, FIRST, BLOCKED };

static fanwire_context *context;
static uint64_t next[THREADS];

static size_t length_of(uint64_t index)
{
    return index % 997 == 5 ? 5000 : 2 * sizeof(uint64_t) + index % 23;
}

static void on_message(void *, uint32_t from, const void *data, size_t length)
{
    const uint64_t *words = data;

    if (from == job_rank) { /* keeps the thread until the peer has all of a burst */
        job_board->counters[BLOCKED]++;
        job_await(HEARD, 2 * BURST);
        return;
    }
    CHECK(!((uintptr_t)data % 8) && words[0] < THREADS && words[1] == next[words[0]]++);
    CHECK(length == length_of(words[1]) && job_is_all(words + 2, length - 16, (uint8_t)words[1]));
    job_board->counters[HEARD]++;
}

static void join(void)
{
    fanwire_config *config = fanwire_config_new();

    fanwire_config_set_message_handler(config, on_message, NULL);
    context = job_open(config, NULL);
    OK(fanwire_barrier(context, NULL, 0));
}

static void burst(uint64_t *counter, unsigned count)
{
    uint64_t words[1024] = {counter - next};
    fanwire_status status;

    for (; count--; ++*counter) {
        words[1] = *counter;
        memset(words + 2, (uint8_t)*counter, length_of(*counter) - 16);
        while ((status = fanwire_send(context, 0, words, length_of(*counter))) == FANWIRE_ERR_BUSY)
            usleep(100);
        OK(status);
    }
}

static void *pour(void *counter)
{
    burst(counter, job_rounds(1000) * BURST);
    return NULL;
}

static void pouring(const void *)
{
    int total = (int)(THREADS * job_rounds(1000) * BURST);
    int count = job_rank ? THREADS : 0;
    pthread_t threads[THREADS];

    join();
    for (int i = 0; i < count; i++)
        CHECK(!pthread_create(&threads[i], NULL, pour, &next[i]));
    for (bool interrupt = true; job_board->counters[HEARD] < total; interrupt = !interrupt) {
        fanwire_set_interrupt_mode(context, interrupt);
        usleep(2000);
    }
    for (int i = 0; i < count; i++)
        CHECK(!pthread_join(threads[i], NULL));
    job_close(context);
}

static void threads_keep_their_order_while_the_mode_is_switched(void **)
{
    job_run(2, pouring, NULL);
}

static void burst_beside_a_callback(void)
{
    OK(fanwire_send(context, 1, "", 0));
    job_await(BLOCKED, 1);
    burst(next, 20);
    job_await(HEARD, BURST + 20);
}

static void falling_silent(const void *)
{
    join();
    if (job_rank) {
        burst(next, BURST);
        job_await(HEARD, BURST);
        if (job_is_on_basics()) /* others may need a poll to send anything at all */
            burst_beside_a_callback();
        job_board->counters[HEARD] = 2 * BURST;
        burst(next, BURST);
    } else {
        job_await(HEARD, 3 * BURST);
    }
    job_close(context);
}

static void the_end_of_a_burst_leaves_without_another_call(void **)
{
    job_run(2, falling_silent, NULL);
}

static void unheard(const void *)
{
    fanwire_config *config = fanwire_config_new();

    context = job_open(config, "progress", job_rank ? "thread" : "manual", "timeout", "1h", NULL);
    OK(fanwire_barrier(context, NULL, 0));
    job_meet(FIRST);
    if (!job_rank)
        pause();
    burst(next, BURST);
    job_signal(0, SIGKILL);
    EXPECT(FANWIRE_ERR_PEER_FAILED, fanwire_flush(context, FANWIRE_NOBODY));
    SAYS("member 0");
    OK(fanwire_flush(context, FANWIRE_NOBODY));
    job_close(context);
}

static void a_flush_reports_messages_that_are_lost(void **)
{
    job_run(2, unheard, NULL);
}

static atomic_bool greeted;

static void on_greeting(void *, uint32_t, const void *, size_t)
{
    greeted = true;
}

static void answer_and_fall_silent(const void *)
{
    enum { CLOSED = 15 };
    fanwire_config *config = fanwire_config_new();

    fanwire_config_set_message_handler(config, on_greeting, NULL);
    context = job_open(config, "progress", "manual", NULL);
    OK(fanwire_barrier(context, NULL, 0));
    for (int round = 0; round < 2; round++) {
        if (!job_rank)
            OK(fanwire_send(context, 1, "?", 1));
        job_wait_for(context, &greeted);
        greeted = false;
        if (job_rank)
            OK(fanwire_send(context, 0, "!", 1));
    }
    /* Some transports need polls to get the answer out. */
    while (job_rank && !job_is_on_basics() && !job_board->counters[CLOSED])
        fanwire_progress(context);
    job_await(CLOSED, (int)job_rank);
    OK(fanwire_close(context));
    job_board->counters[CLOSED]++;
}

static void an_answer_confirms_the_message_before_it(void **)
{
    job_run(2, answer_and_fall_silent, NULL);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_keep_their_order_while_the_mode_is_switched),
        cmocka_unit_test(the_end_of_a_burst_leaves_without_another_call),
        cmocka_unit_test(a_flush_reports_messages_that_are_lost),
        cmocka_unit_test(an_answer_confirms_the_message_before_it),
    };

    return job_main(tests, COUNT(tests), argc, argv);
}
