/* Slurm's node lists, and the addresses at which a job meets on the first node. */
#include "core/launcher/launcher.h"
#include "tests/unit/unit.h"

static void first_names(void **)
{
    static const char *const samples[][2] = {
        {"node7", "node7"},
        {"b,a", "b"},
        {"host[0-2]", "host0"},
        {"gpu[008-015,020],login1", "gpu008"},
        {"login1,gpu[008-015]", "login1"},
        {"n[9,3-4]", "n9"},
        {"rack[2-3]-n[07-12].ib.example", "rack2-n07.ib.example"},
        {"10.1.0.[17-40]", "10.1.0.17"},
        {"[1-4]a", "1a"},
        {"Big_Mem[1] other\r\n", "Big_Mem1"},
        {" n1\r\n", "n1"},
        {"n[00000000000000000000001-99999999999999999999999]", "n00000000000000000000001"},
    };
    char host[FW_MAX_HOST_NAME];

    for (size_t i = 0; i < FW_COUNT(samples); i++) {
        assert_int_equal(fw_first_node(samples[i][0], host), FANWIRE_OK);
        assert_string_equal(host, samples[i][1]);
    }
}

static void malformed_lists(void **)
{
    static const char *const samples[] = {"",       " ",      ",a",       "n[",    "n[]",    "n[1",
                                          "n[1-",   "n[1-]",  "n[-1]",    "n[1,]", "n[a-c]", "n]",
                                          "n[[1]]", "n[1 2]", "n[1-2-3]", "a:1+b", "(null)"};
    char host[FW_MAX_HOST_NAME];

    for (size_t i = 0; i < FW_COUNT(samples); i++)
        if (fw_first_node(samples[i], host) != FANWIRE_ERR_INVALID)
            fail_msg("'%s' was taken for '%s'", samples[i], host);
}

static void the_longest_name(void **)
{
    char list[FW_MAX_HOST_NAME + 16] = "", host[FW_MAX_HOST_NAME], addresses[FW_MAX_ADDRESSES];

    memset(list, 'n', 251);
    fw_append(list, sizeof(list), "[10-99]");
    assert_int_equal(fw_first_node(list, host), FANWIRE_OK);
    assert_int_equal(strlen(host), 253);
    fw_meeting_addresses(1, host, addresses);
    assert_int_equal(fw_check_addresses("rank 0", addresses), FANWIRE_OK);
    assert_int_equal(strlen(addresses), 253 + strlen(":20001"));
    fw_append(list, sizeof(list), "x");
    assert_int_equal(fw_first_node(list, host), FANWIRE_ERR_LIMIT);
}

static void ports_stay_in_their_range(void **)
{
    char addresses[FW_MAX_ADDRESSES];

    fw_meeting_addresses(0, "h", addresses);
    assert_string_equal(addresses, "h:20000+h:20000+h:20000+h:20000");
    fw_meeting_addresses(((UINT64_C(3) * 7000 + 2) * 7000 + 1) * 7000 + 6999, "[::1]", addresses);
    assert_string_equal(addresses, "[::1]:26999+[::1]:20001+[::1]:20002+[::1]:20003");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(first_names),
        cmocka_unit_test(malformed_lists),
        cmocka_unit_test(the_longest_name),
        cmocka_unit_test(ports_stay_in_their_range),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
