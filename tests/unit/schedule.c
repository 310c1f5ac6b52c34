/* Every schedule, for every group size, played step by step. */
#include "components/multicast/schedule.h"
#include "unit.h"

enum { MAX_MEMBERS = 130 };

static uint64_t stated_steps(const struct fw_schedule *schedule)
{
    uint64_t n = schedule->members, k = schedule->blocks, log = 0;

    while (1U << log < n)
        log++;
    if (n == 1)
        return 0;
    return schedule->algorithm == FANWIRE_ALGORITHM_SEQUENTIAL ? k * (n - 1)
           : schedule->algorithm == FANWIRE_ALGORITHM_TREE     ? k * log
           : schedule->algorithm == FANWIRE_ALGORITHM_CHAIN    ? k + n - 2
                                                               : k - 1 + log;
}

#define REQUIRE(condition)                                                                      \
    if (!(condition))                                                                           \
    fail_msg("algorithm %d, %u members, %u blocks, step %ju, rank %u: %s", schedule->algorithm, \
             schedule->members, schedule->blocks, (uintmax_t)step, rank, #condition)

/* `since` holds, for each member and block, the first step in which it may be forwarded; or 0. */
static bool play_move(const struct fw_schedule *schedule, uint64_t step, uint32_t rank,
                      uint64_t *since)
{
    struct fw_move send = fw_schedule_send(schedule, rank, step);
    struct fw_move receive = fw_schedule_receive(schedule, rank, step);
    uint64_t first, end, *mine = since + (size_t)rank * schedule->blocks;

    if (send.peer == FANWIRE_NOBODY && receive.peer == FANWIRE_NOBODY)
        return false;
    fw_schedule_span(schedule, rank, &first, &end);
    REQUIRE(step >= first && step < end);
    if (send.peer != FANWIRE_NOBODY) {
        struct fw_move other;

        REQUIRE(send.peer < schedule->members && send.block < schedule->blocks);
        REQUIRE(!rank || (mine[send.block] && mine[send.block] <= step));
        other = fw_schedule_receive(schedule, send.peer, step);
        REQUIRE(other.peer == rank && other.block == send.block);
    }
    if (receive.peer != FANWIRE_NOBODY) {
        REQUIRE(rank && receive.peer < schedule->members && receive.block < schedule->blocks);
        REQUIRE(fw_schedule_send(schedule, receive.peer, step).peer == rank);
        REQUIRE(!mine[receive.block]);
        mine[receive.block] = step + 1;
    }
    return true;
}

static void play(const struct fw_schedule *schedule)
{
    size_t cells = (size_t)schedule->members * schedule->blocks;
    uint64_t *since = calloc(cells, sizeof(*since)), used = 0;

    assert_int_equal(fw_schedule_steps(schedule), stated_steps(schedule));
    for (uint64_t step = 0; step < stated_steps(schedule) + 2; step++)
        for (uint32_t rank = 0; rank < schedule->members; rank++)
            if (play_move(schedule, step, rank, since))
                used = step + 1;
    assert_int_equal(used, stated_steps(schedule));
    for (size_t cell = schedule->blocks; cell < cells; cell++)
        assert_true(since[cell]);
    free(since);
}

static void play_all(enum fanwire_algorithm algorithm, uint32_t small, uint32_t large)
{
    uint64_t seed = algorithm;

    for (uint32_t members = 1; members <= MAX_MEMBERS; members++) {
        for (uint32_t blocks = 1; blocks <= small; blocks++)
            play(&(struct fw_schedule){algorithm, members, blocks});
        for (int i = 0; i < 2; i++)
            play(&(struct fw_schedule){algorithm, members, small + 1 + unit_random(&seed) % large});
    }
}

static void binomial_pipeline(void **)
{
    play_all(FANWIRE_ALGORITHM_BINOMIAL, 34, 300);
    play(&(struct fw_schedule){FANWIRE_ALGORITHM_BINOMIAL, FANWIRE_MAX_MEMBERS - 1, 3});
    play(&(struct fw_schedule){FANWIRE_ALGORITHM_BINOMIAL, FANWIRE_MAX_MEMBERS, 3});
}

static void chain(void **)
{
    play_all(FANWIRE_ALGORITHM_CHAIN, 12, 300);
}

static void tree(void **)
{
    play_all(FANWIRE_ALGORITHM_TREE, 12, 100);
}

static void sequential(void **)
{
    play_all(FANWIRE_ALGORITHM_SEQUENTIAL, 5, 12);
}

static void the_pipeline_needs_few_peers(void **)
{
    for (uint32_t members = 2; members <= MAX_MEMBERS; members++) {
        struct fw_schedule schedule = {FANWIRE_ALGORITHM_BINOMIAL, members, 64};
        unsigned log = fw_ceil_log2(members), most = members == 1U << log ? log : 2 * log;

        for (uint32_t rank = 0; rank < members; rank++) {
            bool met[MAX_MEMBERS] = {false};
            unsigned peers = 0;

            for (uint64_t step = 0; step < fw_schedule_steps(&schedule); step++) {
                uint32_t both[] = {fw_schedule_send(&schedule, rank, step).peer,
                                   fw_schedule_receive(&schedule, rank, step).peer};

                for (int i = 0; i < 2; i++)
                    if (both[i] != FANWIRE_NOBODY && !met[both[i]])
                        peers += met[both[i]] = true;
            }
            assert_in_range(peers, 1, most);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(binomial_pipeline),
        cmocka_unit_test(chain),
        cmocka_unit_test(tree),
        cmocka_unit_test(sequential),
        cmocka_unit_test(the_pipeline_needs_few_peers),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
