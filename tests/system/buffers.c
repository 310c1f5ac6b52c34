/* Buffers by id. */
#include "job.h"

#include <sys/wait.h>

#define BIG_ID (UINT64_C(1) << 40)

enum { LENGTH = 128 * KIB, ALL = FANWIRE_READ | FANWIRE_WRITE, UNTOUCHED = 0xee };
enum { FIRST, SECOND, THIRD };

static atomic_uint releases;
static atomic_bool any_released;

static void on_released(void *bytes, uint64_t id)
{
    CHECK(id >= BIG_ID);
    memset(bytes, UNTOUCHED, LENGTH);
    releases++;
    any_released = true;
}

static fanwire_status publish(fanwire_context *context, uint64_t id, uint8_t *bytes,
                              unsigned rights)
{
    return fanwire_buffer_publish(context, id, &(struct iovec){bytes, LENGTH}, 1, rights,
                                  on_released, bytes);
}

static void misuse(fanwire_context *context, uint8_t *bytes)
{
    struct fanwire_handle handle;

    EXPECT(FANWIRE_ERR_STATE, publish(context, BIG_ID, bytes, ALL));
    EXPECT(FANWIRE_ERR_INVALID, publish(context, 1, NULL, ALL));
    EXPECT(FANWIRE_ERR_INVALID, publish(context, 1, bytes, 64));
    EXPECT(FANWIRE_ERR_INVALID, fanwire_buffer_request(context, 0, BIG_ID, NULL, NULL, NULL));
    EXPECT(FANWIRE_ERR_INVALID, fanwire_buffer_request(context, 2, BIG_ID, &handle, NULL, NULL));
    EXPECT(FANWIRE_ERR_INVALID, fanwire_buffer_release(context, 2, BIG_ID, NULL, NULL));
    for (uint32_t owner = 0; owner < 2; owner++) {
        EXPECT(FANWIRE_ERR_NOT_FOUND,
               fanwire_buffer_request(context, owner, 0, &handle, NULL, NULL));
        SAYS("has no buffer 0");
        OK(fanwire_buffer_release(context, owner, 0, NULL, NULL));
    }
}

/* Both do everything to each other at the same moment. */
static void crossing(const void *)
{
    fanwire_context *context = job_open(NULL, NULL);
    struct job_memory back = job_memory(context, LENGTH, 0, 99);
    unsigned rounds = job_rounds(50), other = 1 - job_rank;
    uint8_t *bytes = NULL;

    for (unsigned i = 0; i < rounds; i++) {
        struct job_outcome outcome = {};
        struct fanwire_handle handle;

        free(bytes);
        OK(publish(context, BIG_ID, bytes = job_pattern(LENGTH, 2 * i + job_rank), FANWIRE_READ));
        CHECK(i || !job_registrations(context));
        if (!i)
            misuse(context, bytes);
        OK(fanwire_barrier(context, NULL, 0));
        for (uint32_t owner = 0; owner < 2; owner++) {
            OK(fanwire_buffer_request(context, owner ^ job_rank, BIG_ID, &handle, NULL, NULL));
            OK(fanwire_get(back.region, 0, &handle, 0, LENGTH, NULL, NULL));
            CHECK(job_has_pattern(back.bytes, LENGTH, 2 * i + (owner ^ job_rank)));
        }
        EXPECT(FANWIRE_ERR_ACCESS, fanwire_put(back.region, 0, &handle, 0, 1, NULL, NULL));
        OK(fanwire_barrier(context, NULL, 0));
        OK(fanwire_buffer_release(context, i % 2 ? job_rank : other, BIG_ID, job_done, &outcome));
        OK(fanwire_buffer_release(context, other, BIG_ID, NULL, NULL));
        OK(job_wait_done(context, &outcome));
        EXPECT(FANWIRE_ERR_ACCESS, fanwire_get(back.region, 0, &handle, 0, LENGTH, NULL, NULL));
        EXPECT(FANWIRE_ERR_NOT_FOUND,
               fanwire_buffer_request(context, other, BIG_ID, &handle, NULL, NULL));
        OK(fanwire_barrier(context, NULL, 0));
        job_wait_for(context, &any_released);
        any_released = false;
    }
    job_memory_free(&back);
    CHECK(releases == rounds && !job_registrations(context));
    OK(publish(context, BIG_ID, bytes, ALL));
    job_close(context);
    CHECK(releases == rounds + 1);
    free(bytes);
}

static void two_peers_request_and_release_from_each_other_at_once(void **)
{
    job_run(2, crossing, NULL);
}

static void write_until_refused(fanwire_context *context)
{
    struct job_memory memory = job_memory(context, LENGTH, 0, 1);
    struct fanwire_handle handle;
    fanwire_status status;

    OK(fanwire_buffer_request(context, 0, BIG_ID, &handle, NULL, NULL));
    while (!(status = fanwire_put(memory.region, 0, &handle, 0, LENGTH, NULL, NULL)) ||
           status == FANWIRE_ERR_ABORTED)
        job_board->counters[SECOND]++;
    EXPECT(FANWIRE_ERR_ACCESS, status);
    job_memory_free(&memory);
}

static void released_under_a_writer(const void *)
{
    fanwire_context *context = job_open(NULL, "timeout", "1h", NULL);
    uint8_t *bytes = job_pattern(LENGTH, 0);

    OK(publish(context, BIG_ID, bytes, FANWIRE_WRITE));
    job_meet(FIRST);
    if (job_rank == 1) {
        write_until_refused(context);
    } else if (job_rank == 2) {
        job_await(SECOND, 3);
        job_signal(1, SIGSTOP);
        OK(fanwire_buffer_release(context, 0, BIG_ID, NULL, NULL));
    } else {
        job_wait_for(context, &any_released);
        job_signal(1, SIGCONT);
    }
    OK(fanwire_barrier(context, NULL, 0));
    CHECK(job_rank || job_is_all(bytes, LENGTH, UNTOUCHED));
    job_close(context);
    free(bytes);
}

static void a_release_by_a_third_member_fences_a_frozen_writer(void **)
{
    job_run(3, released_under_a_writer, NULL);
}

static void owner_dies(const void *)
{
    fanwire_context *context =
        job_open(NULL, "timeout", "1h", "progress", job_rank ? "manual" : "thread", NULL);
    struct job_outcome outcome = {};
    struct fanwire_handle handle;

    OK(fanwire_barrier(context, NULL, 0));
    job_meet(FIRST);
    if (job_rank)
        pause();
    OK(fanwire_buffer_request(context, 1, BIG_ID, &handle, job_done, &outcome));
    OK(fanwire_buffer_release(context, 1, BIG_ID, fanwire_at_flush, NULL));
    job_signal(1, SIGKILL);
    EXPECT(FANWIRE_ERR_PEER_FAILED, job_wait_done(context, &outcome));
    EXPECT(FANWIRE_ERR_PEER_FAILED, fanwire_flush(context, 1));
    SAYS("member 1");
    job_close(context);
}

static void a_request_ends_when_the_owner_dies(void **)
{
    job_run(2, owner_dies, NULL);
}

/* Each comes without a rank, so it is a member that the owner has never heard of. */
static void read_and_die(void)
{
    fanwire_context *context = job_open(NULL, NULL);
    struct job_memory memory = job_memory(context, LENGTH, 0, 99);
    struct fanwire_handle handle;

    OK(fanwire_buffer_request(context, 0, BIG_ID, &handle, NULL, NULL));
    OK(fanwire_get(memory.region, 0, &handle, 0, LENGTH, NULL, NULL));
    CHECK(job_has_pattern(memory.bytes, LENGTH, 0));
    for (int i = 0; i < 64; i++)
        OK(fanwire_get(memory.region, 0, &handle, 0, LENGTH, fanwire_at_flush, NULL));
    raise(SIGKILL);
}

static void start_readers(void)
{
    unsetenv("FANWIRE_RANK");
    unsetenv("FANWIRE_SIZE");
    for (unsigned i = 0; i < job_rounds(100); i++) {
        pid_t reader = fork();
        int status;

        if (!reader)
            read_and_die();
        CHECK(waitpid(reader, &status, 0) == reader && WIFSIGNALED(status) &&
              WTERMSIG(status) == SIGKILL);
        job_board->counters[SECOND]++;
        job_await(THIRD, 1);
    }
}

static void await_death(fanwire_context *context, uint32_t id)
{
    while (!fanwire_peer_status(context, id))
        usleep(1000);
    EXPECT(FANWIRE_ERR_PEER_FAILED, fanwire_peer_status(context, id));
}

static void serving_the_doomed(const void *)
{
    fanwire_context *context;
    uint8_t *bytes;
    int descriptors;

    if (job_rank) {
        job_await(FIRST, 1);
        start_readers();
        return;
    }
    context = job_open(NULL, "size", "1", "timeout", "1h", NULL);
    OK(publish(context, BIG_ID, bytes = job_pattern(LENGTH, 0), FANWIRE_READ));
    job_board->counters[FIRST]++;
    job_await(SECOND, 1);
    await_death(context, 1);
    descriptors = job_count_entries("/proc/self/fd");
    job_board->counters[THIRD]++;
    job_await(SECOND, (int)job_rounds(100));
    await_death(context, job_rounds(100));
    CHECK(job_registrations(context) <= 1 && job_count_entries("/proc/self/fd") < descriptors + 10);
    OK(fanwire_buffer_release(context, 0, BIG_ID, NULL, NULL));
    CHECK(!job_registrations(context));
    OK(fanwire_close(context));
    free(bytes);
}

static void readers_that_die_without_a_word_leave_nothing_pinned(void **)
{
    job_run(2, serving_the_doomed, NULL);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(two_peers_request_and_release_from_each_other_at_once),
        cmocka_unit_test(a_release_by_a_third_member_fences_a_frozen_writer),
        cmocka_unit_test(a_request_ends_when_the_owner_dies),
        cmocka_unit_test(readers_that_die_without_a_word_leave_nothing_pinned),
    };

    return job_main(tests, COUNT(tests), argc, argv);
}
