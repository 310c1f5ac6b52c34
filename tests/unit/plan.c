/* What `auto` chooses, and where members stand. */
#include "components/multicast/plan.h"
#include "components/multicast/layout.h"
#include "unit.h"

#define MIB (UINT64_C(1) << 20)

static const struct fw_plan anything;
static const struct fw_link_cost slow = {12.5e6, 25e-6, 100e-6, 1}; /* sockets at 100 Mbit/s */
static const struct fw_link_cost fast = {50e9, 1e-6, 2e-6, 1};      /* RDMA at 400 Gbit/s */

static struct fw_plan choose(uint64_t length, uint32_t members, const struct fw_link_cost *cost)
{
    return fw_plan_choose(&anything, &(struct fw_load){.length = length, .members = members}, cost);
}

/* The schedule's own count of steps, priced by the link, over the time of the bytes alone. */
static double over_wire_limit(uint64_t length, uint32_t members, const struct fw_link_cost *cost)
{
    struct fw_plan plan = choose(length, members, cost);
    struct fw_schedule schedule = {plan.algorithm, members, fw_plan_blocks(&plan, length)};
    double step = cost->overhead + (double)plan.block_size / cost->rate;
    double hops = (double)fw_schedule_steps(&(struct fw_schedule){plan.algorithm, members, 1});

    assert_true(plan.window * (double)plan.block_size >= 2 * cost->latency * cost->rate);
    return ((double)fw_schedule_steps(&schedule) * step + hops * cost->latency) /
           ((double)length / cost->rate);
}

static void auto_is_near_the_wire_limit_on_slow_and_fast_links(void **)
{
    static const uint32_t sizes[] = {2, 3, 12, 100, 1000};

    for (size_t i = 0; i < FW_COUNT(sizes); i++) {
        assert_true(over_wire_limit(64 * MIB, sizes[i], &slow) < 1.03);
        assert_true(over_wire_limit(4096 * MIB, sizes[i], &fast) < 1.03);
    }
}

static void auto_follows_the_group_and_the_link(void **)
{
    assert_int_equal(choose(64 * MIB, 4, &slow).algorithm, FANWIRE_ALGORITHM_CHAIN);
    assert_int_equal(choose(64 * MIB, 1000, &slow).algorithm, FANWIRE_ALGORITHM_BINOMIAL);
    assert_true(choose(64 * MIB, 16, &fast).block_size >
                8 * choose(64 * MIB, 16, &slow).block_size);
    assert_int_equal(choose(16384, 16, &fast).block_size, 0);
    assert_int_not_equal(choose(16384, 16, &slow).block_size, 0);
}

static void a_stream_is_planned_as_one(void **)
{
    struct fw_plan plan =
        fw_plan_choose(&anything, &(struct fw_load){MIB, 127 * MIB, 24, 0, false, 1}, &slow);

    assert_int_equal(choose(MIB, 24, &slow).algorithm, FANWIRE_ALGORITHM_BINOMIAL);
    assert_int_equal(plan.algorithm, FANWIRE_ALGORITHM_CHAIN);
    assert_int_equal(plan.block_size, choose(128 * MIB, 24, &slow).block_size);
}

static void the_meter_sees_through_latency_pauses_and_bursts(void **)
{
    struct fw_meter meter = {};
    uint64_t now = 1;

    fw_meter_count(&meter, now += 5000000, 65536, false);
    assert_float_equal(fw_meter_rate(&meter, 1e9), 1e9, 1);
    for (int rate = 100; rate >= 10; rate /= 10) { /* bytes in a microsecond */
        for (int object = 0; object < 40; object++, now += 1000000000)
            for (int block = 0; block <= 100; block++) /* which are reported in fours */
                fw_meter_count(&meter, now += block % 4 ? 0 : 4 * 50000000 / rate, 50000,
                               block < 100);
        assert_float_equal(fw_meter_rate(&meter, 1e9), rate * 1e6, rate * 2e4);
    }
}

static void every_plan_is_valid_and_honours_the_wish(void **)
{
    uint64_t seed = 1;

    for (int i = 0; i < 100000; i++) {
        uint64_t length = (unit_random(&seed) << 22 | i) >> unit_random(&seed) % 63;
        struct fw_plan wish = {unit_random(&seed) % 5, i % 2 ? 0 : 1024 << unit_random(&seed) % 21,
                               0};
        struct fw_link_cost cost = {(double)(1 + (unit_random(&seed) >> i % 40)),
                                    1e-6 * (1 + i % 999), 1e-7 * (i % 100003), 1 + i % 3};
        struct fw_plan plan = fw_plan_choose(
            &wish,
            &(struct fw_load){length, i % 3 * length, 1 + unit_random(&seed) % FANWIRE_MAX_MEMBERS,
                              i % 2, i % 5 == 0, i % 100},
            &cost);

        assert_true(fw_plan_is_valid(&plan, length));
        if (plan.block_size && wish.algorithm)
            assert_int_equal(plan.algorithm, wish.algorithm);
        if (plan.block_size && wish.block_size && length / wish.block_size < FW_MAX_BLOCKS)
            assert_int_equal(plan.block_size, wish.block_size);
    }
}

enum { MEMBERS = 70 };

static void check_tree(const struct fw_layout *layouts, const uint32_t *ids,
                       const struct fw_seat *places, uint32_t count)
{
    unsigned edges = 0, entries[MEMBERS] = {};

    assert_int_equal(layouts[0].parent, FANWIRE_NOBODY);
    for (uint32_t rank = 0; rank < count; rank++) {
        for (unsigned i = 0; i < layouts[rank].child_count; i++, edges++) {
            uint32_t child = (layouts[rank].children[i] - 5) / 3;

            assert_true(child > rank);
            assert_int_equal(layouts[child].parent, ids[rank]);
            entries[places[child].host] += places[child].host != places[rank].host;
        }
    }
    assert_int_equal(edges, count - 1);
    for (uint32_t rank = 0; rank < count; rank++)
        assert_int_equal(entries[places[rank].host], places[rank].host != places[0].host);
}

static void each_host_has_one_leader_however_ranks_are_placed(void **)
{
    uint64_t seed = 2;

    for (uint32_t count = 1; count <= MEMBERS; count++) {
        struct fw_layout layouts[MEMBERS];
        struct fw_seat places[MEMBERS];
        struct fw_lineup lineup = {count, places, NULL};
        uint32_t ids[MEMBERS], hosts = count < MEMBERS ? 1 + unit_random(&seed) % count : 1;
        uint32_t unmapped = count < MEMBERS ? 7 : count; /* the last has a deep, wide tree */

        for (uint32_t rank = 0; rank < count; rank++) {
            ids[rank] = 3 * rank + 5;
            places[rank] = (struct fw_seat){
                .id = ids[rank], .host = unit_random(&seed) % hosts, .can_map = rank != unmapped};
        }
        for (uint32_t rank = 0; rank < count; rank++) {
            const struct fw_circle *circles = layouts[rank].circles;

            assert_true(fw_layout_init(&layouts[rank], &lineup, &places[rank]));
            assert_int_equal(circles[FW_BETWEEN_HOSTS].ids[0], ids[0]);
            assert_int_equal(circles[FW_WITHIN_HOST].ids[circles[FW_WITHIN_HOST].rank], ids[rank]);
            assert_int_equal(circles[FW_WITHIN_HOST].rank == 0,
                             circles[FW_BETWEEN_HOSTS].rank != FANWIRE_NOBODY);
            assert_int_equal(layouts[rank].ring,
                             count <= unmapped || places[rank].host != places[unmapped].host);
        }
        check_tree(layouts, ids, places, count);
        for (uint32_t rank = 0; rank < count; rank++)
            fw_layout_free(&layouts[rank]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(auto_is_near_the_wire_limit_on_slow_and_fast_links),
        cmocka_unit_test(auto_follows_the_group_and_the_link),
        cmocka_unit_test(a_stream_is_planned_as_one),
        cmocka_unit_test(the_meter_sees_through_latency_pauses_and_bursts),
        cmocka_unit_test(every_plan_is_valid_and_honours_the_wish),
        cmocka_unit_test(each_host_has_one_leader_however_ranks_are_placed),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
