/* Distances and memory placement on a replayed machine. */
#include "core/locality.h"
#include "unit.h"

#include <hwloc.h>

/* Stands in for hwloc's, since the replayed nodes do not exist here. */
static char placed_on[FW_LIST_SIZE];

int hwloc_set_area_membind(hwloc_topology_t topology, const void *addr, size_t len,
                           hwloc_const_bitmap_t set, hwloc_membind_policy_t policy, int flags)
{
    hwloc_nodeset_t nodes = hwloc_bitmap_alloc();

    assert_true(addr == placed_on && len == 1 && policy == HWLOC_MEMBIND_BIND && !flags);
    hwloc_cpuset_to_nodeset(topology, set, nodes);
    hwloc_bitmap_list_snprintf(placed_on, sizeof(placed_on), nodes);
    hwloc_bitmap_free(nodes);
    return 0;
}

static struct fw_locality bound_to(int first, int last)
{
    struct fw_locality locality = {.bound = true};
    char path[4096];

    snprintf(path, sizeof(path), "%s/tests/topologies/four-nodes.xml", getenv("top_srcdir"));
    setenv("HWLOC_XMLFILE", path, 1);
    while (first <= last)
        CPU_SET(first++, &locality.binding);
    return locality;
}

static void check_distances(int first, int last, const enum fw_distance expected[4])
{
    static const char *const adapters[] = {"0000:10:00.0", "0000:20:00.0", "0000:30:00.0",
                                           "0000:40:00.0"};
    struct fw_locality locality = bound_to(first, last);

    for (int i = 0; i < 4; i++)
        assert_int_equal(fw_locality_distance(&locality, adapters[i]), expected[i]);
    assert_int_equal(fw_locality_distance(&locality, "ffff:ff:1f.7"), FW_ANYWHERE);
    assert_int_equal(fw_locality_distance(&locality, NULL), FW_ANYWHERE);
    fw_locality_free(&locality);
}

static void adapters_are_ranked_by_node_and_package(void **)
{
    check_distances(0, 0, (enum fw_distance[]){FW_NEAR, FW_PACKAGE, FW_FAR, FW_FAR});
    check_distances(6, 7, (enum fw_distance[]){FW_FAR, FW_FAR, FW_PACKAGE, FW_NEAR});
    check_distances(0, 3, (enum fw_distance[]){FW_ANYWHERE, FW_ANYWHERE, FW_FAR, FW_FAR});
}

static void memory_goes_to_the_nodes_of_the_thread(void **)
{
    struct fw_locality locality = bound_to(3, 4), unbound = {};

    fw_locality_place(&unbound, placed_on, 1);
    assert_string_equal(placed_on, "");
    assert_null(unbound.topology);
    fw_locality_place(&locality, placed_on, 1);
    assert_string_equal(placed_on, "1-2");
    fw_locality_free(&locality);
}

/* Eight ranks of one host, whose ids are `stride` apart, over four adapters. */
static void ranks_spread_evenly_however_they_were_dealt(void **)
{
    static const uint32_t strides[] = {1, 4, 8, 16, 64};

    for (size_t i = 0; i < FW_COUNT(strides); i++) {
        unsigned users[4] = {};

        for (uint32_t rank = 0; rank < 8; rank++)
            users[fw_locality_spread(rank * strides[i] + (strides[i] > 1 ? 3 : 24), 4)]++;
        assert_memory_equal(users, ((unsigned[]){2, 2, 2, 2}), sizeof(users));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(adapters_are_ranked_by_node_and_package),
        cmocka_unit_test(memory_goes_to_the_nodes_of_the_thread),
        cmocka_unit_test(ranks_spread_evenly_however_they_were_dealt),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
