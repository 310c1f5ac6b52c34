/* Members that die, freeze, leave or are merely busy. */
#include "job.h"

#include <time.h>

enum { LENGTH = 12 * MIB, UNTOUCHED = 0xee };
enum { READY, FAILED, CHECKED, WOKEN };

struct scenario {
    unsigned victim;
    int signal;
    const char *algorithm;
};

struct watch {
    uint8_t *data;
    unsigned failures, completions;
    struct fanwire_result failure, completion;
    char message[1024];
    atomic_bool over;
};

static void take_it(void *user, const struct fanwire_object *object)
{
    const struct watch *watch = user;

    /* The last member holds back, so the object cannot be complete when the fault strikes. */
    if (job_rank != job_size - 1)
        fanwire_group_accept(object, &(struct iovec){watch->data, LENGTH}, 1, NULL);
    job_board->counters[READY]++;
}

static void on_completion(void *user, const struct fanwire_object *,
                          const struct fanwire_result *result)
{
    struct watch *watch = user;

    watch->completion = *result;
    watch->over = ++watch->completions && watch->failures;
}

static void on_failure(void *user, const struct fanwire_result *result)
{
    struct watch *watch = user;

    watch->failure = *result;
    snprintf(watch->message, sizeof(watch->message), "%s", result->message);
    watch->over = ++watch->failures && watch->completions;
}

static fanwire_group *watch_group(fanwire_context *context, struct watch *watch)
{
    struct fanwire_group_params params = {.size = sizeof(params),
                                          .flags = FANWIRE_GROUP_STRICT,
                                          .incoming = take_it,
                                          .completion = on_completion,
                                          .failure = on_failure,
                                          .user = watch};
    fanwire_group *group;

    watch->data = job_pattern(LENGTH, job_rank);
    OK(fanwire_group_create(context, &params, &group));
    return group;
}

static void check_names(const char *message, unsigned suspect)
{
    char name[32];

    snprintf(name, sizeof(name), "member %u ", suspect);
    CHECK(strstr(message, name));
}

static void survive(fanwire_group *group, struct watch *watch, const struct scenario *scenario)
{
    EXPECT(FANWIRE_ERR_PEER_FAILED, watch->failure.status);
    CHECK(watch->failure.suspect == scenario->victim);
    check_names(watch->message, scenario->victim);
    CHECK(watch->completion.status ? watch->completion.suspect == scenario->victim
                                   : job_rank && job_has_pattern(watch->data, LENGTH, 0));
    EXPECT(FANWIRE_ERR_PEER_FAILED, fanwire_group_status(group));
    EXPECT(job_rank ? FANWIRE_ERR_NOT_SENDER : FANWIRE_ERR_PEER_FAILED,
           fanwire_group_send(group, NULL, 0, 0, NULL));

    memset(watch->data, UNTOUCHED, LENGTH);
    if (++job_board->counters[FAILED] == (int)job_size - 1 && scenario->signal == SIGSTOP)
        job_signal(scenario->victim, SIGCONT);
    job_await(WOKEN, scenario->signal == SIGSTOP);
    CHECK(job_is_all(watch->data, LENGTH, UNTOUCHED));
}

static void struck_in_mid_object(const void *argument)
{
    const struct scenario *scenario = argument;
    static struct watch watch;
    /* A kill must be noticed at once, without the help of a timeout. */
    fanwire_context *context =
        job_open(NULL, "timeout", scenario->signal == SIGKILL ? "1h" : job_short_timeout(),
                 "algorithm", scenario->algorithm, NULL);
    fanwire_group *group = watch_group(context, &watch);

    if (!job_rank)
        OK(fanwire_group_send(group, &(struct iovec){watch.data, LENGTH}, 1, 0, NULL));
    if (job_rank == scenario->victim) {
        job_await(READY, (int)job_size - 1);
        job_signal(job_rank, scenario->signal);
        job_wait_for(context, &watch.over); /* it wakes to find that it has been given up */
        job_board->counters[WOKEN]++;
    } else {
        job_wait_for(context, &watch.over);
        survive(group, &watch, scenario);
    }
    job_close(context);
    CHECK((watch.failures == 1 || job_rank == scenario->victim) && watch.completions == 1);
}

static void a_killed_member_fails_the_object_everywhere_and_is_named(void **)
{
    for (unsigned victim = 0; victim < 5; victim++)
        job_run(6, struck_in_mid_object,
                &(struct scenario){victim, SIGKILL, victim % 2 ? "chain" : "auto"});
    job_run(6, struck_in_mid_object, &(struct scenario){5, SIGKILL, "binomial"});
}

static void a_frozen_member_is_named_and_touches_nothing_when_it_wakes(void **)
{
    job_run(5, struck_in_mid_object, &(struct scenario){0, SIGSTOP, "auto"});
    job_run(5, struck_in_mid_object, &(struct scenario){1, SIGSTOP, "binomial"});
}

static const struct fanwire_group_params strict = {.size = sizeof(strict),
                                                   .flags = FANWIRE_GROUP_STRICT};

static void dying_before_the_group(const void *argument)
{
    fanwire_context *context = job_open(NULL, "timeout", "1h", NULL);
    unsigned victim = *(const unsigned *)argument;
    fanwire_group *group;

    /* Rank 0 learns of everyone, and so all addresses are out; the victim has met nobody else. */
    if (job_rank)
        OK(fanwire_barrier(context, (uint32_t[]){0, job_rank}, 2));
    for (uint32_t rank = 1; !job_rank && rank < job_size; rank++)
        OK(fanwire_barrier(context, (uint32_t[]){0, rank}, 2));
    job_meet(READY);
    if (job_rank == victim)
        job_signal(victim, SIGKILL);
    OK(fanwire_group_create(context, &strict, &group));
    EXPECT(FANWIRE_ERR_PEER_FAILED, fanwire_broadcast(group, NULL, 0));
    check_names(fanwire_last_error(), victim);
    EXPECT(FANWIRE_ERR_PEER_FAILED, fanwire_barrier(context, NULL, 0));
    check_names(fanwire_last_error(), victim);
    job_board->counters[FAILED]++;
    job_await(FAILED, (int)job_size - 1);
    job_close(context);
}

static void a_death_before_the_group_forms_is_named(void **)
{
    job_run(6, dying_before_the_group, &(unsigned){3});
}

static void leaving_while_needed(const void *argument)
{
    fanwire_context *context = job_open(NULL, "timeout", "1h", NULL);
    unsigned leaver = *(const unsigned *)argument;
    uint8_t *data = job_pattern(MIB, job_rank);
    fanwire_group *group;
    fanwire_status status;

    OK(fanwire_group_create(context, &strict, &group));
    OK(fanwire_broadcast(group, data, MIB));
    CHECK(job_has_pattern(data, MIB, 0));
    if (job_rank != leaver) {
        /* Those ahead of the leaver may still get the object. */
        while (!(status = fanwire_broadcast(group, data, MIB)))
            CHECK(job_rank);
        EXPECT(FANWIRE_ERR_PEER_LEFT, status);
        check_names(fanwire_last_error(), leaver);
    }
    job_close(context);
    free(data);
}

static void every_waiter_hears_of_a_member_that_leaves(void **)
{
    for (unsigned leaver = 0; leaver < 4; leaver++)
        job_run(4, leaving_while_needed, &leaver);
}

static void leaving_and_returning(const void *)
{
    fanwire_context *context = job_open(NULL, "timeout", "1h", NULL);
    fanwire_group *group;

    job_await(READY, job_rank ? 0 : 1);
    OK(fanwire_group_create(context, &strict, &group));
    if (!job_rank) { /* it forms, with what the other sent before leaving */
        EXPECT(FANWIRE_ERR_PEER_LEFT, fanwire_broadcast(group, NULL, 0));
        check_names(fanwire_last_error(), 1);
    }
    fanwire_group_destroy(group);
    OK(fanwire_group_create(context, &strict, &group));
    job_board->counters[READY]++;
    OK(fanwire_broadcast(group, NULL, 0));
    job_close(context);
}

static void a_member_that_is_forming_the_next_group_has_left_the_last(void **)
{
    job_run(2, leaving_and_returning, NULL);
}

static void slow_completion(void *, const struct fanwire_object *object,
                            const struct fanwire_result *result)
{
    OK(result->status);
    if (job_rank == 2 && !object->id)
        usleep((useconds_t)(job_short_seconds() * 1.5e6));
}

static void computing(const void *)
{
    struct fanwire_group_params params = {.size = sizeof(params), .completion = slow_completion};
    fanwire_context *context = job_open(NULL, "timeout", job_short_timeout(), "progress",
                                        job_rank == 1 ? "manual" : "thread", NULL);
    uint8_t *data = job_pattern(LENGTH, job_rank);
    fanwire_group *group;

    OK(fanwire_group_create(context, &params, &group));
    for (int round = 0; round < 2; round++) {
        if (job_rank == 1 && round)
            usleep((useconds_t)(job_short_seconds() * 1.5e6));
        OK(fanwire_broadcast(group, data, LENGTH));
    }
    CHECK(job_has_pattern(data, LENGTH, 0));
    job_close(context);
    free(data);
}

static void a_member_that_computes_or_dwells_in_a_callback_is_not_suspected(void **)
{
    job_run(3, computing, NULL);
}

/* The other is alive but makes no progress, so that no endpoint comes about. */
static void closing_on_a_busy_peer(const void *)
{
    fanwire_context *context =
        job_open(NULL, "timeout", job_short_timeout(), "progress", "manual", NULL);
    clock_t before = clock();

    job_await(CHECKED, (int)job_rank);
    if (!job_rank)
        OK(fanwire_send(context, 1, "", 0));
    EXPECT(job_rank ? FANWIRE_OK : FANWIRE_ERR_TIMEOUT, fanwire_close(context));
    CHECK(job_rank || (double)(clock() - before) / CLOCKS_PER_SEC < job_short_seconds() / 4);
    job_board->counters[CHECKED]++;
}

enum { BACKLOG = 200 };

static void dwell_on_the_first(void *, uint32_t from, const void *data, size_t length)
{
    CHECK(from == 0 && job_is_all(data, length, 0));
    if (!job_board->counters[READY]++)
        usleep((useconds_t)(job_short_seconds() * 2.2e6));
}

static void closing_on_a_long_callback(const void *)
{
    static const char message[FANWIRE_MAX_MESSAGE];
    fanwire_config *config = fanwire_config_new();
    fanwire_context *context;

    fanwire_config_set_message_handler(config, dwell_on_the_first, NULL);
    context = job_open(config, "timeout", job_short_timeout(), NULL);
    for (int i = 0; i < BACKLOG && !job_rank; i++)
        OK(fanwire_send(context, 1, message, sizeof(message)));
    job_await(READY, job_rank ? BACKLOG : 0);
    job_close(context);
}

static void closing_loses_no_message_to_a_long_callback(void **)
{
    job_run(2, closing_on_a_long_callback, NULL);
}

static void a_member_sleeps_while_it_waits_to_close(void **)
{
    job_run(2, closing_on_a_busy_peer, NULL);
}

/* Of six members, 0 and 3 need no endpoint to each other until 3 answers an object. */
static void declining_to_a_busy_feeder(const void *)
{
    fanwire_context *context = job_open(NULL, "timeout", job_short_timeout(), "algorithm",
                                        "sequential", "progress", job_rank ? "" : "manual", NULL);
    uint8_t *data = job_pattern(MIB, job_rank);
    fanwire_group *group;

    OK(fanwire_group_create(context, NULL, &group));
    OK(fanwire_broadcast(group, NULL, 0));
    if (job_rank) {
        EXPECT(job_rank == 3 ? FANWIRE_ERR_MISMATCH : FANWIRE_OK,
               fanwire_broadcast(group, data, MIB - (job_rank == 3)));
        CHECK(job_rank == 3 || job_has_pattern(data, MIB, 0));
    } else {
        OK(fanwire_group_send(group, &(struct iovec){data, MIB}, 1, 0, NULL));
        job_await(CHECKED, 1);
        OK(fanwire_group_flush(group));
    }
    job_close(context);
    job_board->counters[CHECKED]++;
    free(data);
}

static void a_member_may_decline_and_leave_before_its_feeder_listens(void **)
{
    job_run(6, declining_to_a_busy_feeder, NULL);
}

static void take_the_second(void *user, const struct fanwire_object *object)
{
    const struct watch *watch = user;

    if (!object->id)
        return;
    OK(fanwire_group_accept(object, &(struct iovec){watch->data, LENGTH}, 1, NULL));
    job_await(FAILED, 1);
    usleep(100000); /* a destroy that does not wait has then returned */
}

static void destroy_and_free(void *user, const struct fanwire_object *object,
                             const struct fanwire_result *result)
{
    struct watch *watch = user;

    CHECK(result->status);
    if (!job_rank)
        job_board->counters[FAILED]++;
    fanwire_group_destroy(object->group);
    free(watch->data);
    watch->over = true;
}

static void destroying_within_close(const void *)
{
    static struct watch watch;
    struct fanwire_group_params params = {.size = sizeof(params),
                                          .algorithm = FANWIRE_ALGORITHM_CHAIN,
                                          .block_size = LENGTH,
                                          .incoming = take_the_second,
                                          .completion = destroy_and_free,
                                          .user = &watch};
    fanwire_context *context = job_open(NULL, NULL);
    fanwire_group *group;

    watch.data = job_pattern(LENGTH, job_rank);
    OK(fanwire_group_create(context, &params, &group));
    if (job_rank) {
        job_wait_for(context, &watch.over);
    } else {
        OK(fanwire_group_send(group, NULL, 0, 0, NULL));
        OK(fanwire_group_send(group, &(struct iovec){watch.data, LENGTH}, 1, 0, NULL));
        while (job_peer(context, 1).bytes_sent < KIB)
            usleep(500);
    }
    job_close(context);
    CHECK(watch.over);
}

/* A sanitizer sees it if the second object's source is read after the first one's completion. */
static void a_destroy_from_a_callback_of_close_waits_for_all_memory(void **)
{
    job_run(2, destroying_within_close, NULL);
}

static void forking(const void *)
{
    fanwire_context *context = job_open(NULL, "timeout", job_short_timeout(), NULL);
    uint8_t *data = job_pattern(LENGTH, job_rank);
    fanwire_group *group;

    OK(fanwire_group_create(context, NULL, &group));
    OK(fanwire_broadcast(group, NULL, 0));
    if (job_rank) {
        OK(fanwire_broadcast(group, data, LENGTH));
        CHECK(job_has_pattern(data, LENGTH, 0));
        EXPECT(FANWIRE_ERR_PEER_FAILED, fanwire_broadcast(group, data, 1));
        check_names(fanwire_last_error(), 0);
        job_board->counters[CHECKED]++;
        job_close(context);
        free(data);
        return;
    }
    OK(fanwire_group_send(group, &(struct iovec){data, LENGTH}, 1, 0, NULL));
    if (!fork()) { /* it holds every socket until the other has noticed its parent's death */
        alarm(60);
        job_await(CHECKED, 1);
        _exit(0);
    }
    OK(fanwire_group_flush(group));
    job_signal(0, SIGKILL);
}

static void a_fork_neither_spoils_a_transfer_nor_hides_a_death(void **)
{
    job_run(2, forking, NULL);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_killed_member_fails_the_object_everywhere_and_is_named),
        cmocka_unit_test(a_frozen_member_is_named_and_touches_nothing_when_it_wakes),
        cmocka_unit_test(a_death_before_the_group_forms_is_named),
        cmocka_unit_test(every_waiter_hears_of_a_member_that_leaves),
        cmocka_unit_test(a_member_that_is_forming_the_next_group_has_left_the_last),
        cmocka_unit_test(a_member_that_computes_or_dwells_in_a_callback_is_not_suspected),
        cmocka_unit_test(closing_loses_no_message_to_a_long_callback),
        cmocka_unit_test(a_member_sleeps_while_it_waits_to_close),
        cmocka_unit_test(a_member_may_decline_and_leave_before_its_feeder_listens),
        cmocka_unit_test(a_destroy_from_a_callback_of_close_waits_for_all_memory),
        cmocka_unit_test(a_fork_neither_spoils_a_transfer_nor_hides_a_death),
    };

    return job_main(tests, COUNT(tests), argc, argv);
}
