/* Multicast that goes on when members die, lag, come and go. */
#include "party.h"

#define BIT(id) (1ULL << (id))

enum { UNTOUCHED = 0xee };
enum { OFFERED, STRUCK, SURVIVED, WOKEN, DONE, GO };

typedef struct fanwire_group_params params;

static struct party party;

/* On shm it has to be more than the ring. */
static size_t large(void)
{
    return job_is_on_basics() ? 9 * MIB + 1 : MIB + 1;
}

struct scenario {
    const char *algorithm;
    int signal;
    unsigned victim, second; /* the second, unless 0, is struck when it hears of the first */
};

static const struct scenario *scenario;

static uint64_t victims(void)
{
    return BIT(scenario->victim) | (scenario->second ? BIT(scenario->second) : 0);
}

/* Whoever comes after the victim holds back, so that the object cannot be complete too soon. */
static bool holds_back(const struct fanwire_object *object)
{
    unsigned next = scenario->victim + 1 < job_size ? scenario->victim + 1 : scenario->victim;

    return !object->id && (job_rank == next || job_rank == scenario->second);
}

static void await_some_bytes(struct party_object *object)
{
    double deadline = job_now() + 0.1;

    while (job_now() < deadline && !(object->bytes && *(volatile uint8_t *)object->bytes))
        usleep(100);
}

/* Returns whether this member is a survivor. A frozen one returns when it has been woken. */
static bool strike_in_mid_object(void)
{
    struct party_object *object = &party.objects[0];

    party.hesitates = holds_back;
    /* A kill must be dealt with at once, without the help of a timeout. */
    party_begin(&party,
                job_open(NULL, "timeout", scenario->signal == SIGKILL ? "1h" : job_short_timeout(),
                         "algorithm", scenario->algorithm, "block_size", "64k", NULL),
                (params){});
    OK(fanwire_group_flush(party.group));
    job_meet(GO);
    if (job_rank)
        job_wait_for(party.context, &object->offered);
    else
        party_send(&party, large());
    if (!scenario->victim) /* an announcement could die with it */
        job_meet(OFFERED);
    if (job_rank == scenario->victim)
        await_some_bytes(object);
    else if (job_rank && job_rank == scenario->second)
        party_await_set(&party, &party.failed, BIT(scenario->victim), true);
    if (victims() & BIT(job_rank)) {
        job_board->counters[STRUCK]++;
        job_signal(job_rank, scenario->signal);
        return false;
    }
    job_await(STRUCK, 1);
    if (job_rank && holds_back(&object->offer))
        party_accept(&party, 0);
    return true;
}

static bool has_stopped(void *)
{
    return fanwire_group_status(party.group);
}

static void check_that_the_woken_touch_nothing(void)
{
    int survivors = (int)job_size - __builtin_popcountll(victims());

    memset(party.objects[0].bytes, UNTOUCHED, large());
    if (++job_board->counters[SURVIVED] == survivors)
        job_signal(scenario->victim, SIGCONT);
    job_await(WOKEN, 1);
    CHECK(job_is_all(party.objects[0].bytes, large(), UNTOUCHED));
}

static void outlive_receivers(const void *argument)
{
    scenario = argument;
    if (!strike_in_mid_object()) {
        OK(fanwire_wait(party.context, has_stopped, NULL, -1));
        EXPECT(FANWIRE_ERR_PEER_FAILED, fanwire_group_status(party.group));
        SAYS("given up on");
        party_end(&party);
        job_board->counters[WOKEN]++;
        return;
    }
    OK(party_await(&party, 0));
    party_await_set(&party, &party.failed, victims(), true);
    if (scenario->signal == SIGSTOP)
        check_that_the_woken_touch_nothing();
    if (!job_rank)
        party_send(&party, large());
    OK(party_await(&party, 1));
    CHECK(!(party.objects[0].lacking & ~victims()) && !party.objects[1].lacking);
    CHECK(job_rank || scenario->victim + 1 < job_size || party.objects[0].lacking == victims());
    party_end(&party);
    CHECK(party.failed == victims() && party.failures == (unsigned)__builtin_popcountll(victims()));
}

static void survivors_finish_whichever_receiver_is_killed(void **)
{
    static const char *const algorithms[] = {"auto", "chain", "binomial", "tree"};

    for (unsigned victim = 1; victim < 5; victim++)
        for (unsigned i = 0; i < COUNT(algorithms); i++)
            if (job_is_on_basics() || i == victim - 1)
                job_run(5, outlive_receivers,
                        &(struct scenario){algorithms[i], SIGKILL, victim, 0});
}

static void survivors_finish_when_another_is_killed_during_the_repair(void **)
{
    job_run(6, outlive_receivers, &(struct scenario){"binomial", SIGKILL, 1, 4});
    job_run(6, outlive_receivers, &(struct scenario){"auto", SIGKILL, 3, 1});
}

static void a_frozen_relay_is_left_behind_and_told_so_and_touches_nothing(void **)
{
    job_run(4, outlive_receivers, &(struct scenario){"chain", SIGSTOP, 1, 0});
    job_run(4, outlive_receivers, &(struct scenario){"auto", SIGSTOP, 2, 0});
}

static void outlive_sender(const void *argument)
{
    scenario = argument;
    strike_in_mid_object();
    CHECK(!party_await(&party, 0) || party.objects[0].status == FANWIRE_ERR_PEER_FAILED);
    party_await_set(&party, &party.failed, BIT(0), true);
    EXPECT(FANWIRE_ERR_PEER_FAILED, fanwire_group_status(party.group));
    party_end(&party);
    CHECK(party.failed == BIT(0) && party.failures == 1);
}

static void without_the_sender_each_gets_the_whole_object_or_a_failure(void **)
{
    job_run(5, outlive_sender, &(struct scenario){"binomial", SIGKILL, 0, 0});
    job_run(5, outlive_sender, &(struct scenario){"auto", SIGKILL, 0, 0});
}

enum { LAGGARD = 2, BACKLOG = 5 };

static bool dawdles(const struct fanwire_object *object)
{
    return job_rank == LAGGARD && object->id < BACKLOG;
}

/* On a busy machine others may be set aside too, for a moment. */
static void begin_with_laggard(params wanted)
{
    party.hesitates = dawdles;
    wanted.delivered = party_on_delivered;
    party_begin(&party, job_open(NULL, "patience", job_is_on_basics() ? "100ms" : "1s", NULL),
                wanted);
}

static void send_past_laggard(bool reuse)
{
    for (unsigned id = 0; id < BACKLOG; id++) {
        size_t length = id == 2 ? 100 : large() / (id + 1);
        struct party_object *object = party_send(&party, length);

        job_wait_for(party.context, &object->delivered);
        if (reuse)
            memset(object->bytes, UNTOUCHED, length);
    }
    CHECK(party.lagging & BIT(LAGGARD));
}

static void wait_for_laggard(const void *argument)
{
    bool rereads = argument;

    begin_with_laggard(
        (params){.depth = rereads ? 1 : 0, .reread = rereads ? party_on_reread : NULL});
    if (!job_rank) {
        send_past_laggard(rereads);
        CHECK(!party.objects[0].over);
    } else if (job_rank != LAGGARD) {
        OK(party_await(&party, BACKLOG - 1));
    }
    job_meet(DONE); /* so the healthy ones have everything before the laggard has anything */
    for (unsigned id = 0; id < BACKLOG; id++) {
        if (job_rank == LAGGARD) {
            job_wait_for(party.context, &party.objects[id].offered);
            OK(party_accept(&party, id));
        }
        OK(party_await(&party, id));
        CHECK(!party.objects[id].lacking);
    }
    if (!job_rank) {
        party_await_set(&party, &party.lagging, BIT(LAGGARD), false);
        CHECK(rereads == (party.rereads > 0));
        party_send(&party, large());
    }
    OK(party_await(&party, BACKLOG));
    party_end(&party);
    CHECK(!party.failures);
}

static void a_laggard_holds_nobody_up_and_gets_everything_and_is_taken_back(void **)
{
    job_run(6, wait_for_laggard, NULL);
    job_run(6, wait_for_laggard, "with reread");
}

static void cancel_for_laggard(const void *)
{
    begin_with_laggard((params){});
    if (!job_rank) {
        send_past_laggard(false);
        job_await(DONE, (int)job_size - 2);
        OK(fanwire_group_cancel(party.group, BACKLOG - 1));
        party_send(&party, large());
    } else if (job_rank != LAGGARD) {
        OK(party_await(&party, BACKLOG - 1));
        job_board->counters[DONE]++;
    }
    OK(party_await(&party, BACKLOG));
    for (unsigned id = 0; id < BACKLOG; id++) {
        EXPECT(job_rank == LAGGARD ? FANWIRE_ERR_CANCELLED : FANWIRE_OK, party_await(&party, id));
        CHECK(job_rank || party.objects[id].lacking == BIT(LAGGARD));
    }
    if (job_rank == LAGGARD)
        EXPECT(FANWIRE_ERR_CANCELLED, party_accept(&party, 0));
    job_meet(GO);
    party_end(&party);
}

static void the_sender_may_cancel_what_a_laggard_still_lacks(void **)
{
    job_run(6, cancel_for_laggard, NULL);
}

static void skip_to_newest(const void *)
{
    enum { VERSIONS = 12 };
    unsigned got = 0;

    party_begin(&party, job_open(NULL, "timeout", "1h", "patience", "100ms", NULL),
                (params){.flags = FANWIRE_GROUP_LATEST_ONLY, .delivered = party_on_delivered});
    OK(fanwire_group_flush(party.group));
    job_meet(GO);
    if (!job_rank) {
        job_freeze(LAGGARD);
        for (unsigned id = 0; id < VERSIONS; id++)
            job_wait_for(party.context, &party_send(&party, large() / 8)->delivered);
        OK(party_await(&party, VERSIONS - 2));
        CHECK(party.objects[VERSIONS - 2].lacking & BIT(LAGGARD));
        job_signal(LAGGARD, SIGCONT);
    }
    OK(party_await(&party, VERSIONS - 1));
    CHECK(!party.objects[VERSIONS - 1].lacking);
    for (unsigned id = 0; id < VERSIONS; id++)
        got += party.objects[id].over && !party.objects[id].status;
    CHECK(job_rank != LAGGARD || got <= 2); /* the first may have been on its way already */
    party_end(&party);
}

static void in_a_latest_only_group_a_laggard_skips_to_the_newest(void **)
{
    job_run(4, skip_to_newest, NULL);
}

enum { FOUNDERS = 3, BEFORE = 2, DURING = 3 };

static void visit(void)
{
    unsetenv("FANWIRE_RANK");
    unsetenv("FANWIRE_SIZE");
    job_await(GO, 1);
    party_begin(&party, job_open(NULL, NULL), (params){.flags = FANWIRE_GROUP_JOIN});
    CHECK(fanwire_rank(party.context) == FOUNDERS);
    OK(fanwire_group_flush(party.group));
    CHECK(fanwire_group_members(party.group, NULL, 0) == FOUNDERS + 1);
    job_board->counters[WOKEN]++;
    for (unsigned id = BEFORE; id < BEFORE + DURING; id++)
        OK(party_await(&party, id));
    CHECK(!party.objects[BEFORE - 1].offered);
    party_end(&party);
}

static void come_and_go(const void *)
{
    if (job_rank == FOUNDERS) {
        visit();
        return;
    }
    party_begin(&party, job_open(NULL, "size", "3", NULL), (params){});
    for (unsigned id = 0; id <= BEFORE + DURING; id++) {
        if (!job_rank && id == BEFORE) {
            job_board->counters[GO]++;
            job_await(WOKEN, 1);
        }
        if (!job_rank && id == BEFORE + DURING)
            party_await_set(&party, &party.left, BIT(FOUNDERS), true);
        if (!job_rank)
            party_send(&party, large() >> 4 * (id % 4));
        OK(party_await(&party, id));
        CHECK(!party.objects[id].lacking);
    }
    party_end(&party);
    CHECK(!party.failures);
}

static void a_stranger_joins_with_the_address_and_the_key_and_leaves_again(void **)
{
    job_run(FOUNDERS + 1, come_and_go, NULL);
}

/* Its first call is still for the first object, and must not be given another. */
static void come_late(const void *)
{
    fanwire_context *context;
    fanwire_group *group;

    if (job_rank == 1)
        job_await(GO, 1);
    context = job_open(NULL, "start_timeout", job_rank ? "1h" : job_short_timeout(), NULL);
    OK(fanwire_group_create(context, NULL, &group));
    for (unsigned round = 0; round < 2; round++) {
        unsigned value = job_rank ? 9 : round;

        if (!job_rank && round) {
            job_board->counters[GO]++;
            job_await(DONE, 1);
        }
        if (job_rank == 1 && !round) {
            EXPECT(FANWIRE_ERR_CANCELLED, fanwire_broadcast(group, &value, sizeof(value)));
            job_board->counters[DONE]++;
        } else {
            OK(fanwire_broadcast(group, &value, sizeof(value)));
            CHECK(value == round);
        }
    }
    job_close(context);
}

static void the_group_forms_without_an_absent_member_who_may_come_late(void **)
{
    job_run(3, come_late, NULL);
}

static atomic_uint epochs;

static void count_epochs(void *, enum fanwire_log_level, const char *message)
{
    epochs += strstr(message, ": epoch ") != NULL;
}

static bool always(const struct fanwire_object *)
{
    return true;
}

/* Each leaves in mid-object, once the sender has seen the one before go. */
static void leave_one_by_one(const void *)
{
    fanwire_config *config = fanwire_config_new();
    unsigned last = job_size - 1;

    fanwire_config_set_log(config, count_epochs, NULL);
    party.hesitates = always;
    party_begin(&party, job_open(config, "log", "debug", "patience", "1h", NULL), (params){});
    if (job_rank)
        job_wait_for(party.context, &party.objects[0].offered);
    else
        party_send(&party, MIB);
    job_meet(OFFERED);
    job_await(GO, (int)job_rank);
    for (unsigned rank = 1; !job_rank && rank <= last; rank++) {
        job_board->counters[GO]++;
        party_await_set(&party, &party.left, rank < last ? BIT(rank) : 0, true);
    }
    if (job_rank == last)
        OK(party_accept(&party, 0));
    if (!job_rank || job_rank == last)
        OK(party_await(&party, 0));
    CHECK(job_rank || (epochs > 1 && epochs < 14));
    party_end(&party);
}

static void leavers_do_not_start_an_epoch_each(void **)
{
    job_run(job_is_on_basics() ? 21 : 4, leave_one_by_one, NULL);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(survivors_finish_whichever_receiver_is_killed),
        cmocka_unit_test(survivors_finish_when_another_is_killed_during_the_repair),
        cmocka_unit_test(a_frozen_relay_is_left_behind_and_told_so_and_touches_nothing),
        cmocka_unit_test(without_the_sender_each_gets_the_whole_object_or_a_failure),
        cmocka_unit_test(a_laggard_holds_nobody_up_and_gets_everything_and_is_taken_back),
        cmocka_unit_test(the_sender_may_cancel_what_a_laggard_still_lacks),
        cmocka_unit_test(in_a_latest_only_group_a_laggard_skips_to_the_newest),
        cmocka_unit_test(a_stranger_joins_with_the_address_and_the_key_and_leaves_again),
        cmocka_unit_test(the_group_forms_without_an_absent_member_who_may_come_late),
        cmocka_unit_test(leavers_do_not_start_an_epoch_each),
    };

    return job_main(tests, COUNT(tests), argc, argv);
}
