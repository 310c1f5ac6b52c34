/* The blobs and headers of the ucx transport. */
#include "plugins/ucx/wire.h"
#include "unit.h"

static const uint8_t packed[FANWIRE_MAX_BLOB] = {1, 2, 3, 4, 5};

static void a_prefix_is_little_endian(void **)
{
    const uint8_t expected[UCX_PREFIX_SIZE] = {2, 1, [8] = 4, [15] = 3};
    uint8_t bytes[UCX_PREFIX_SIZE];

    ucx_write_prefix(bytes, (struct ucx_prefix){0x102, 0x0300000000000004});
    assert_memory_equal(bytes, expected, sizeof(bytes));
    assert_int_equal(ucx_read_prefix(bytes).tag, 0x102);
    assert_int_equal(ucx_read_prefix(bytes).number, 0x0300000000000004);
}

static void a_tag_depends_on_every_bit_of_the_token(void **)
{
    for (unsigned bit = 0; bit < 8 * FANWIRE_TOKEN_SIZE; bit++) {
        uint8_t token[FANWIRE_TOKEN_SIZE] = {};
        uint64_t before = ucx_tag_of(token);

        token[bit / 8] ^= 1 << bit % 8;
        assert_int_not_equal(ucx_tag_of(token), before);
    }
}

static void blobs_read_back_as_their_own_kind_only(void **)
{
    struct ucx_extent extent = {UINT64_MAX - 9, UINT64_C(5) << 32, FANWIRE_WRITE}, read;
    struct fanwire_blob address, key;
    uint32_t transport;

    assert_true(ucx_write_address(&address, 3, packed, 100));
    assert_true(ucx_write_key(&key, &extent, packed, 100));
    assert_null(ucx_read_address(&key, &transport));
    assert_null(ucx_read_key(&address, &read));
    assert_memory_equal(ucx_read_address(&address, &transport), packed, 100);
    assert_memory_equal(ucx_read_key(&key, &read), packed, 100);
    assert_int_equal(transport, 3);
    assert_int_equal(read.address, extent.address);
    assert_int_equal(read.length, extent.length);
    assert_int_equal(read.rights, extent.rights);
}

static void a_damaged_blob_is_refused(void **)
{
    struct fanwire_blob good = {}, bad;
    uint32_t transport;

    assert_true(ucx_write_address(&good, 1, packed, 40));
    for (unsigned bit = 0; bit < 8 * good.length; bit++) {
        bad = good;
        bad.bytes[bit / 8] ^= 1 << bit % 8;
        assert_null(ucx_read_address(&bad, &transport));
    }
    for (bad = good, bad.length = 0; bad.length <= FANWIRE_MAX_BLOB + 1; bad.length++)
        assert_int_equal(!ucx_read_address(&bad, &transport), bad.length != good.length);
}

static void what_does_not_fit_is_refused(void **)
{
    struct fanwire_blob blob;

    assert_true(ucx_write_address(&blob, 1, packed, FANWIRE_MAX_BLOB - 16));
    assert_int_equal(blob.length, FANWIRE_MAX_BLOB);
    assert_false(ucx_write_address(&blob, 1, packed, FANWIRE_MAX_BLOB - 15));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_prefix_is_little_endian),
        cmocka_unit_test(a_tag_depends_on_every_bit_of_the_token),
        cmocka_unit_test(blobs_read_back_as_their_own_kind_only),
        cmocka_unit_test(a_damaged_blob_is_refused),
        cmocka_unit_test(what_does_not_fit_is_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
