/* What the libfabric transport accepts from a peer. */
#include "plugins/libfabric/wire.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

static void a_prefix_has_fixed_bytes(void **)
{
    const uint8_t expected[LF_PREFIX_SIZE] = {1, 0, 0, 0, 2, 1, 0, 0, 3, 0, 0, 0x80};
    struct lf_prefix prefix = {LF_BULK, 0x102, 0x80000003}, decoded;
    uint8_t bytes[LF_PREFIX_SIZE];

    lf_prefix_encode(bytes, &prefix);
    assert_memory_equal(bytes, expected, sizeof(expected));
    assert_true(lf_prefix_decode(bytes, sizeof(bytes), &decoded));
    assert_memory_equal(&decoded, &prefix, sizeof(prefix));
    assert_false(lf_prefix_decode(bytes, sizeof(bytes) - 1, &decoded));
    bytes[0] = LF_BYE + 1;
    assert_false(lf_prefix_decode(bytes, sizeof(bytes), &decoded));
}

static void records_have_fixed_bytes(void **)
{
    struct fanwire_op op = {.data = "xyz", .length = 3, .send = {2, "ab"}};
    struct lf_record record;
    uint8_t bytes[16];

    assert_int_equal(lf_frame_encode(bytes, &op, true), 10);
    assert_memory_equal(bytes, "\2\3\0\0\0abxyz", 10);
    assert_int_equal(lf_record_decode(bytes, 10, true, &record), 10);
    assert_ptr_equal(record.payload, bytes + 7);
    assert_int_equal(lf_record_decode(bytes, 9, true, &record), 0);
    assert_int_equal(lf_record_decode(bytes, 7, false, &record), 7);

    assert_int_equal(lf_notice_encode(bytes, 0x04030201), 5);
    assert_memory_equal(bytes, "\xff\1\2\3\4", 5);
    assert_int_equal(lf_record_decode(bytes, 5, true, &record), 5);
    assert_true(record.is_notice && record.notice == 0x04030201);
    assert_int_equal(lf_record_decode(bytes, 5, false, &record), 0);
}

static void no_record_reaches_past_its_message(void **)
{
    unsigned seed = 1, accepted = 0;

    for (int round = 0; round < 20000; round++) {
        size_t length = 1 + rand_r(&seed) % 300, size;
        uint8_t *bytes = malloc(length);
        struct lf_record record;

        assert_non_null(bytes);
        for (size_t i = 0; i < length; i++)
            bytes[i] = (uint8_t[]){0, 0, 0xff, rand_r(&seed)}[rand_r(&seed) % 4];
        size = lf_record_decode(bytes, length, true, &record);
        assert_true(size <= length);
        if (size && !record.is_notice) {
            assert_true(record.frame.header_length <= FANWIRE_MAX_HEADER);
            assert_ptr_equal(record.payload + record.frame.payload_length, bytes + size);
            accepted++;
        }
        free(bytes);
    }
    assert_true(accepted > 100);
}

static void a_name_always_ends(void **)
{
    struct lf_address address = {.process = 7, .length = LF_MAX_NAME};
    struct fanwire_blob blob;

    memset(address.name, 'x', sizeof(address.name));
    lf_address_encode(&blob, &address);
    assert_memory_equal(blob.bytes, "laf1\7\0\0\0\0\1\0\0x", 13);
    assert_true(lf_address_decode(&blob, &address));
    assert_int_equal(strlen((char *)address.name), LF_MAX_NAME);
    blob.length++;
    blob.bytes[8]++;
    assert_false(lf_address_decode(&blob, &address));
}

static void a_key_whose_range_wraps_is_refused(void **)
{
    struct fanwire_rkey key = {UINT64_MAX - 10, 10, 0x1122334455667788, FANWIRE_READ}, decoded;
    struct fanwire_blob blob;

    lf_key_encode(&blob, &key);
    assert_true(lf_key_decode(&blob, &decoded));
    assert_true(decoded.base == key.base && decoded.key == key.key && decoded.rights == key.rights);
    key.length++;
    lf_key_encode(&blob, &key);
    assert_false(lf_key_decode(&blob, &decoded));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_prefix_has_fixed_bytes),
        cmocka_unit_test(records_have_fixed_bytes),
        cmocka_unit_test(no_record_reaches_past_its_message),
        cmocka_unit_test(a_name_always_ends),
        cmocka_unit_test(a_key_whose_range_wraps_is_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
