/* Option values and addresses, as people type them. */
#include "core/config.h"
#include "core/value.h"
#include "unit.h"

struct sample {
    const char *text;
    uint64_t value;
};

static void check(bool (*parse)(const char *, uint64_t *), const struct sample *good,
                  const char *const *bad)
{
    uint64_t value;

    for (; good->text; good++)
        if (!parse(good->text, &value) || value != good->value)
            fail_msg("'%s' was misread", good->text);
    for (; *bad; bad++)
        if (parse(*bad, &value))
            fail_msg("'%s' was taken for %ju", *bad, (uintmax_t)value);
}

static void sizes(void **)
{
    check(fw_parse_size,
          (struct sample[]){{"0", 0},
                            {"4096", 4096},
                            {"64k", 65536},
                            {"64 KB", 65536},
                            {"1MiB", 1 << 20},
                            {" 1.5 mib\r\n", 3 << 19},
                            {".5G", 1 << 29},
                            {"5GiB", 5ULL << 30},
                            {"010", 10},
                            {NULL, 0}},
          (const char *[]){"", "k", "-1", "1,5M", "1.5", "1..5k", "0x10", "1e6", "nan", "64 k b",
                           "1Mbit", "99999999999999999999", "9000000T", NULL});
}

static void durations(void **)
{
    check(fw_parse_duration,
          (struct sample[]){{"10s", 10 * FW_SECOND},
                            {"10", 10 * FW_SECOND},
                            {"0.25", 250 * FW_MS},
                            {"250MS", 250 * FW_MS},
                            {"5m", 300 * FW_SECOND},
                            {"2 minutes ", 120 * FW_SECOND},
                            {"1h", 3600 * FW_SECOND},
                            {NULL, 0}},
          (const char *[]){"", "s", "-5s", "1m30s", "ten", "1 fortnight", "9999999999h", NULL});
}

static void numbers(void **)
{
    check(fw_parse_number,
          (struct sample[]){{"7", 7}, {" 08\n", 8}, {"4294967295", UINT32_MAX}, {NULL, 0}},
          (const char *[]){"", "-1", "4294967296", "1k", "1.5", "1 2", NULL});
}

static void the_setter_checks_like_the_environment(void **)
{
    fanwire_config *config = fanwire_config_new();

    assert_int_equal(fanwire_config_set(config, "block-size", " AUTO "), FANWIRE_OK);
    assert_int_equal(fanwire_config_set(config, "Fanwire_Algorithm", "Chain"), FANWIRE_OK);
    assert_int_equal(fanwire_config_set(config, "algorithm", "ring"), FANWIRE_ERR_INVALID);
    assert_string_equal(
        fanwire_last_error(),
        "FANWIRE_ALGORITHM is 'ring'; expected one of auto,binomial,chain,sequential,tree");
    assert_int_equal(fanwire_config_set(config, "block_size", "12"), FANWIRE_ERR_INVALID);
    assert_string_equal(fanwire_last_error(), "FANWIRE_BLOCK_SIZE is '12'; expected 1KiB to 1GiB");
    assert_int_equal(fanwire_config_set(config, "key", "secret"), FANWIRE_ERR_INVALID);
    assert_null(strstr(fanwire_last_error(), "secret"));
    fanwire_config_free(config);
}

static void the_names_of_algorithms_match_their_option(void **)
{
    uint64_t number;

    for (int algorithm = 0; algorithm <= FANWIRE_ALGORITHM_TREE; algorithm++) {
        assert_true(fw_parse_value(&fw_options[FW_OPTION_ALGORITHM],
                                   fanwire_algorithm_name(algorithm), &number));
        assert_int_equal(number, algorithm);
    }
}

static void addresses(void **)
{
    static const char *const good[] = {"a:1", "node-7.example:65535", "[::1]:0",
                                       "a:1+[fe80::1%eth0]:2"};
    static const char *const bad[] = {"",     "a",      "a:",    ":1",   "a:65536", "a:-1", "a:1+",
                                      "+a:1", "::1:80", "[::1]", "[::1", "a b:1",   "a:1x"};

    for (size_t i = 0; i < FW_COUNT(good); i++)
        assert_int_equal(fw_check_member(0, good[i]), FANWIRE_OK);
    for (size_t i = 0; i < FW_COUNT(bad); i++)
        assert_int_equal(fw_check_member(0, bad[i]), FANWIRE_ERR_INVALID);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes),
        cmocka_unit_test(durations),
        cmocka_unit_test(numbers),
        cmocka_unit_test(the_setter_checks_like_the_environment),
        cmocka_unit_test(the_names_of_algorithms_match_their_option),
        cmocka_unit_test(addresses),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
