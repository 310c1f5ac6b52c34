/* Copies past the cache, and the race that chooses among them. */
#include "core/copy.h"
#include "core/race.h"
#include "unit.h"

#include <string.h>

enum { MOST = 100000, MARGIN = 128, LAP = 1 << 20, PIECE = LAP / 16 };

/* Enough bytes pass for the staged copy to have tried each of its ways. */
static void each_way_copies_exactly_its_bytes(void **)
{
    static uint8_t from[MOST + MARGIN], to[MOST + 2 * MARGIN], expected[sizeof(to)];
    uint64_t seed = 1;

    for (size_t i = 0; i < sizeof(from); i++)
        from[i] = unit_random(&seed);
    for (int i = 0; i < 2000; i++) {
        size_t length = unit_random(&seed) % (i % 4 ? MOST : 2000);
        size_t source = unit_random(&seed) % MARGIN, target = unit_random(&seed) % MARGIN;

        memset(to, i, sizeof(to));
        memset(expected, i, sizeof(to));
        memcpy(expected + target, from + source, length);
        if (i % 3)
            fw_copy_staged(to + target, from + source, length);
        else
            fw_copy_past_cache(to + target, from + source, length);
        assert_int_equal(memcmp(to, expected, sizeof(to)), 0);
    }
}

/* Returns how many of the laps went the way `best`, which takes half as long as the others. */
static unsigned run_laps(struct fw_race *race, unsigned laps, unsigned best)
{
    unsigned pieces = 0;

    for (unsigned i = 0; i < 16 * laps; i++) {
        pieces += race->way == best;
        fw_race_count(race, FW_MAX_WAYS, LAP, PIECE, race->way == best ? 1000 : 2000);
    }
    return pieces / 16;
}

static void the_race_finds_the_fastest_way_and_follows_it(void **)
{
    struct fw_race race = {};

    for (int turn = 0; turn < 2 * FW_MAX_WAYS; turn++) {
        run_laps(&race, 150, turn % FW_MAX_WAYS);
        assert_in_range(run_laps(&race, 1000, turn % FW_MAX_WAYS), 950, 1000);
    }
}

static void one_preempted_lap_does_not_change_the_way(void **)
{
    struct fw_race race = {};

    run_laps(&race, 20, 1);
    fw_race_count(&race, FW_MAX_WAYS, LAP, LAP, 10000000);
    assert_int_equal(run_laps(&race, 20, 1), 20);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_way_copies_exactly_its_bytes),
        cmocka_unit_test(the_race_finds_the_fastest_way_and_follows_it),
        cmocka_unit_test(one_preempted_lap_does_not_change_the_way),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
