/* What becomes of operations and of their memory when a peer leaves, stalls or refuses. */
#include "job.h"

enum { LENGTH = 2 * MIB, UNTOUCHED = 0xee, QUEUED = 8 };
enum { PUBLISHED, STARTED, WOKEN };

static struct fanwire_handle *handle_of(unsigned rank)
{
    return (struct fanwire_handle *)job_board->text[rank];
}

static struct job_memory publish(fanwire_context *context)
{
    struct job_memory memory = job_memory(context, LENGTH, FANWIRE_READ | FANWIRE_WRITE, job_rank);

    fanwire_region_handle(memory.region, handle_of(job_rank));
    job_meet(PUBLISHED);
    return memory;
}

static void never_fails(void *, const struct fanwire_result *result)
{
    job_fail(__FILE__, __LINE__, result->message, result->status);
}

/* The one that leaves makes no progress before that, so all is still queued when it closes. */
static void leaving_a_queue(const void *)
{
    fanwire_context *context =
        job_open(NULL, "timeout", "1h", "progress", job_rank ? "manual" : "thread", NULL);
    struct job_memory memory = publish(context);
    struct job_outcome outcomes[QUEUED] = {};
    struct fanwire_handle handle;

    OK(fanwire_barrier(context, NULL, 0));
    if (job_rank) {
        job_await(STARTED, 1);
    } else {
        OK(fanwire_buffer_request(context, 1, 0, &handle, job_done, &outcomes[0]));
        for (size_t i = 1; i < QUEUED; i++)
            OK((i % 2 ? fanwire_put : fanwire_get)(memory.region, 0, handle_of(1), 0, LENGTH,
                                                   job_done, &outcomes[i]));
        job_board->counters[STARTED]++;
        EXPECT(FANWIRE_ERR_PEER_LEFT, fanwire_barrier(context, NULL, 0));
        for (size_t i = 0; i < QUEUED; i++)
            CHECK(job_wait_done(context, &outcomes[i]) != FANWIRE_ERR_PEER_FAILED);
        EXPECT(FANWIRE_ERR_PEER_LEFT, fanwire_peer_status(context, 1));
    }
    job_close(context);
    free(memory.bytes);
}

static void each_operation_on_a_peer_that_exits_gets_an_answer(void **)
{
    job_run(2, leaving_a_queue, NULL);
}

static void leaving_in_turn(const void *order)
{
    struct fanwire_group_params params = {.size = sizeof(params), .failure = never_fails};
    fanwire_context *context = job_open(NULL, "timeout", "1h", NULL);
    uint8_t *data = job_pattern(100 * KIB, job_rank);
    fanwire_group *group;

    OK(fanwire_group_create(context, &params, &group));
    OK(fanwire_broadcast(group, data, 100 * KIB));
    CHECK(job_has_pattern(data, 100 * KIB, 0));
    job_meet(PUBLISHED);
    job_await(STARTED, ((const char *)order)[job_rank] - '0');
    job_close(context);
    job_board->counters[STARTED]++;
    free(data);
}

static void members_leave_in_any_order_and_none_is_said_to_have_failed(void **)
{
    static const char *const turns[] = {"0000", "2013", "0123", "3210", "1302", "3021"};

    for (size_t i = 0; i < (job_is_on_basics() ? COUNT(turns) : 2); i++)
        job_run(4, leaving_in_turn, turns[i]);
}

static atomic_bool mourned;

static void mourn(void *victim, const struct fanwire_result *result)
{
    CHECK(result->suspect == *(unsigned *)victim && !mourned);
    EXPECT(FANWIRE_ERR_PEER_FAILED, result->status);
    mourned = true;
}

/* The last member holds back, so the group is still forming when the victim dies. */
static void dying_while_forming(const void *victim)
{
    struct fanwire_group_params params = {
        .size = sizeof(params), .failure = mourn, .user = (void *)victim};
    fanwire_context *context = job_open(NULL, "timeout", "1h", NULL);
    uint8_t *data = job_pattern(100 * KIB, job_rank);
    fanwire_group *group;

    OK(fanwire_barrier(context, NULL, 0));
    job_meet(PUBLISHED);
    job_await(STARTED, job_rank == job_size - 1);
    OK(fanwire_group_create(context, &params, &group));
    if (job_rank == *(const unsigned *)victim) {
        usleep(10000);
        job_board->counters[STARTED]++;
        job_signal(job_rank, SIGKILL);
    }
    OK(fanwire_broadcast(group, data, 100 * KIB));
    CHECK(job_has_pattern(data, 100 * KIB, 0));
    job_wait_for(context, &mourned);
    job_board->counters[WOKEN]++;
    job_await(WOKEN, (int)job_size - 1);
    job_close(context);
    free(data);
}

static void a_group_forms_without_one_that_dies_meanwhile_and_names_it(void **)
{
    job_run(4, dying_while_forming, &(unsigned){1});
}

/* An adapter may serve a frozen process, so these go on until one is caught by the timeout. */
static void outwait(fanwire_context *context, struct job_memory *memory)
{
    fanwire_status status;

    OK(fanwire_get(memory->region, 0, handle_of(1), 0, 1, NULL, NULL));
    job_freeze(1);
    do {
        fanwire_put(memory->region, LENGTH / 2, handle_of(1), LENGTH / 2, LENGTH / 2,
                    fanwire_at_flush, NULL);
        status = fanwire_get(memory->region, 0, handle_of(1), 0, LENGTH / 2, NULL, NULL);
    } while (!status || status == FANWIRE_ERR_ABORTED);
    EXPECT(FANWIRE_ERR_PEER_FAILED, status);
    SAYS("member 1 is frozen");
    fanwire_flush(context, 1);
    memset(memory->bytes, UNTOUCHED, LENGTH);
    job_board->counters[STARTED]++;
    job_signal(1, SIGCONT);
    job_await(WOKEN, 1);
    CHECK(job_is_all(memory->bytes, LENGTH, UNTOUCHED));
}

static bool is_given_up(void *context)
{
    return fanwire_peer_status(context, 0);
}

static void timing_out(const void *)
{
    static const uint8_t reused[16] = {[0 ... 15] = UNTOUCHED};
    fanwire_context *context = job_open(NULL, "timeout", job_short_timeout(), NULL);
    struct job_memory memory = publish(context);

    if (job_rank) {
        job_await(STARTED, 1);
        OK(fanwire_wait(context, is_given_up, context, -1));
    } else {
        outwait(context, &memory);
    }
    job_close(context);
    CHECK(!job_rank || !memmem(memory.bytes, LENGTH, reused, sizeof(reused)));
    job_board->counters[WOKEN]++;
    free(memory.bytes);
}

static void the_memory_of_an_operation_that_timed_out_is_neither_written_nor_read(void **)
{
    job_run(2, timing_out, NULL);
}

static atomic_uint heard;

static void count_in_order(void *, uint32_t from, const void *data, size_t length)
{
    CHECK(from == 1 && length == sizeof(unsigned) && *(const unsigned *)data == heard++);
}

static void put_until_refused(fanwire_context *context, const struct job_memory *memory,
                              const struct fanwire_handle *target, unsigned *sent)
{
    fanwire_status status;

    do {
        for (int i = 0; i < 3; i++, ++*sent)
            OK(fanwire_send(context, 0, sent, sizeof(*sent)));
        status = fanwire_put(memory->region, 0, target, 0, 64 * KIB, NULL, NULL);
        job_board->counters[STARTED] += !status;
    } while (!status || status == FANWIRE_ERR_ABORTED);
    EXPECT(FANWIRE_ERR_ACCESS, status);
}

/* Where access is native, revoking a key under a writer breaks the endpoint. */
static void revoking_among_messages(const void *)
{
    fanwire_config *config = fanwire_config_new();
    fanwire_context *context;
    unsigned sent = 0;

    fanwire_config_set_message_handler(config, count_in_order, NULL);
    context = job_open(config, "timeout", "1h", NULL);
    for (unsigned round = 0; round < job_rounds(20); round++) {
        struct job_memory memory = job_memory(context, 64 * KIB, FANWIRE_WRITE, 0);
        int puts = job_board->counters[STARTED];
        struct fanwire_handle handles[2];

        OK(fanwire_exchange(context, NULL, 0, memory.region, handles));
        if (job_rank)
            put_until_refused(context, &memory, &handles[0], &sent);
        else
            job_await(STARTED, puts + 2);
        job_memory_free(&memory);
    }
    job_board->counters[WOKEN] += (int)sent;
    OK(fanwire_barrier(context, NULL, 0));
    while (!job_rank && (int)heard < job_board->counters[WOKEN])
        usleep(500);
    job_close(context);
}

static void no_message_is_lost_when_a_key_is_revoked_under_a_writer(void **)
{
    job_run(2, revoking_among_messages, NULL);
}

/* No timer is due for minutes, so a sleeper that is not woken makes the job hang. */
static void idling(const void *)
{
    fanwire_context *context = job_open(NULL, "timeout", "10h", "wait", "interrupt", NULL);

    OK(fanwire_barrier(context, NULL, 0));
    job_await(STARTED, (int)job_rank);
    usleep(50000);
    job_close(context);
    job_board->counters[STARTED]++;
}

static void an_idle_context_in_interrupt_mode_closes_without_waiting(void **)
{
    job_run(2, idling, NULL);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_operation_on_a_peer_that_exits_gets_an_answer),
        cmocka_unit_test(members_leave_in_any_order_and_none_is_said_to_have_failed),
        cmocka_unit_test(a_group_forms_without_one_that_dies_meanwhile_and_names_it),
        cmocka_unit_test(the_memory_of_an_operation_that_timed_out_is_neither_written_nor_read),
        cmocka_unit_test(no_message_is_lost_when_a_key_is_revoked_under_a_writer),
        cmocka_unit_test(an_idle_context_in_interrupt_mode_closes_without_waiting),
    };

    return job_main(tests, COUNT(tests), argc, argv);
}
