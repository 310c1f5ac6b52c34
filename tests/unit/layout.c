/* Where members stand, with some of them gone. */
#include "components/multicast/layout.h"
#include "unit.h"

enum { MOST = 40 };

static struct fw_seat seats[MOST];
static struct fw_lineup lineup = {.seats = seats};

static void draw(uint64_t *seed, bool one_each)
{
    unsigned hosts = 1 + unit_random(seed) % 12;

    lineup.count = 2 + unit_random(seed) % (MOST - 1);
    for (uint32_t i = 0; i < lineup.count; i++)
        seats[i] = (struct fw_seat){
            .id = i,
            .host = one_each ? i : unit_random(seed) % hosts,
            .can_map = unit_random(seed) % 8,
            .state = i && !one_each && !(unit_random(seed) % 3) ? FANWIRE_MEMBER_LAGGING : 0};
}

static bool has_child(const struct fw_layout *layout, uint32_t id)
{
    for (unsigned i = 0; i < layout->child_count; i++)
        if (layout->children[i] == id)
            return true;
    return false;
}

static void check_place(const struct fw_layout *layouts, uint32_t id)
{
    const struct fw_circle *leaders = &layouts[0].circles[FW_BETWEEN_HOSTS];
    const struct fw_circle *host = &layouts[id].circles[FW_WITHIN_HOST];
    unsigned leaders_here = 0;

    assert_int_equal(host->ids[host->rank], id);
    for (uint32_t i = 0; i < leaders->count; i++) {
        assert_int_equal(layouts[id].circles[FW_BETWEEN_HOSTS].ids[i], leaders->ids[i]);
        if (seats[leaders->ids[i]].host == seats[id].host && ++leaders_here)
            assert_int_equal(leaders->ids[i], host->ids[0]);
    }
    assert_int_equal(leaders_here, 1);
    assert_true(!id || (fw_seat_is_healthy(&seats[layouts[id].parent]) &&
                        has_child(&layouts[layouts[id].parent], id)));
}

static void the_healthy_agree_on_one_leader_a_host_and_on_the_tree(void **)
{
    for (uint64_t round = 0, seed = 1; round < 500; round++) {
        struct fw_layout layouts[MOST];

        draw(&seed, false);
        for (uint32_t i = 0; i < lineup.count; i++)
            assert_true(fw_layout_init(&layouts[i], &lineup, &seats[i]));
        for (uint32_t i = 0; i < lineup.count; i++)
            if (fw_seat_is_healthy(&seats[i]))
                check_place(layouts, i);
        for (uint32_t i = 0; i < lineup.count; i++)
            fw_layout_free(&layouts[i]);
    }
}

static void only_the_last_moves_when_one_goes(void **)
{
    for (uint64_t round = 0, seed = 2; round < 100; round++) {
        const struct fw_circle *leaders;
        struct fw_layout layout;
        uint32_t gone;

        draw(&seed, true);
        gone = 1 + unit_random(&seed) % (lineup.count - 1);
        seats[gone].state = FANWIRE_MEMBER_FAILED;
        assert_true(fw_layout_init(&layout, &lineup, seats));
        leaders = &layout.circles[FW_BETWEEN_HOSTS];
        assert_int_equal(leaders->count, lineup.count - 1);
        for (uint32_t i = 0; i < leaders->count; i++)
            assert_int_equal(leaders->ids[i], i == gone ? lineup.count - 1 : i);
        fw_layout_free(&layout);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_healthy_agree_on_one_leader_a_host_and_on_the_tree),
        cmocka_unit_test(only_the_last_moves_when_one_goes),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
