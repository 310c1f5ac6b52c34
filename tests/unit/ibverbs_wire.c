/* What the ibverbs transport accepts from a peer. */
#include "plugins/ibverbs/wire.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static const struct ib_address good = {
    .gid.raw = {0xfe, 0x80, [15] = 9},
    .type = IBV_GID_TYPE_IB,
    .mtu = IBV_MTU_2048,
    .lid = 0x1234,
    .read_depth = 8,
    .qp_number = 0x050607,
    .first_packet = 0x0a0b0c,
};

static void an_address_has_fixed_bytes(void **)
{
    const uint8_t expected[33] = {'F', 'I', 'B',  1,    7, 6, 5, 0,    0xc,  0xb,
                                  0xa, 0,   0x34, 0x12, 0, 4, 8, 0xfe, 0x80, [32] = 9};
    struct fanwire_blob blob;
    struct ib_address decoded;

    ib_address_encode(&good, &blob);
    assert_int_equal(blob.length, sizeof(expected));
    assert_memory_equal(blob.bytes, expected, sizeof(expected));
    assert_true(ib_address_decode(&blob, &decoded));
    ib_address_encode(&decoded, &blob);
    assert_memory_equal(blob.bytes, expected, sizeof(expected));
}

#define ASSERT_REFUSED(field, value)                      \
    do {                                                  \
        struct ib_address address = good;                 \
        address.field = value;                            \
        ib_address_encode(&address, &blob);               \
        assert_false(ib_address_decode(&blob, &address)); \
    } while (0)

static void impossible_addresses_are_refused(void **)
{
    struct fanwire_blob blob;

    ASSERT_REFUSED(type, 3);
    ASSERT_REFUSED(mtu, 0);
    ASSERT_REFUSED(mtu, 6);
    ASSERT_REFUSED(lid, 0);
    ASSERT_REFUSED(lid, 0xc000);
    ASSERT_REFUSED(read_depth, 0);
    ASSERT_REFUSED(read_depth, IB_MAX_READ_DEPTH + 1);
    ASSERT_REFUSED(qp_number, 1);
    ASSERT_REFUSED(qp_number, IB_SEQUENCE_MASK);
    ASSERT_REFUSED(first_packet, IB_SEQUENCE_MASK + 1);
}

static void blobs_of_another_length_or_version_are_refused(void **)
{
    struct fanwire_rkey key = {.address = 4096, .length = 1};
    struct fanwire_blob address_blob, key_blob;
    struct ib_address address;

    ib_address_encode(&good, &address_blob);
    ib_key_encode(&key, &key_blob);
    for (uint32_t length = 0; length <= FANWIRE_MAX_BLOB + 1; length++) {
        struct fanwire_blob cut = address_blob;

        cut.length = length;
        assert_int_equal(ib_address_decode(&cut, &address), length == address_blob.length);
        cut = key_blob;
        cut.length = length;
        assert_int_equal(ib_key_decode(&cut, &key), length == key_blob.length);
    }
    address_blob.bytes[3]++;
    key_blob.bytes[3]++;
    assert_false(ib_address_decode(&address_blob, &address));
    assert_false(ib_key_decode(&key_blob, &key));
}

static void keys_bound_range_and_rights(void **)
{
    const struct fanwire_rkey sent = {1ULL << 40, 1ULL << 33, 0xdeadbeef, FANWIRE_READ};
    const struct fanwire_rkey bad[] = {{UINT64_MAX, 2, 0, 0}, {0, 0, 0, 0}, {0, 1, 0, 4}};
    struct fanwire_rkey key;
    struct fanwire_blob blob;

    ib_key_encode(&sent, &blob);
    assert_true(ib_key_decode(&blob, &key));
    assert_memory_equal(&key, &sent, sizeof(key));
    assert_true(ib_key_allows(&key, FANWIRE_READ, key.length - 5, 5));
    assert_true(ib_key_allows(&key, FANWIRE_READ, key.length, 0));
    assert_false(ib_key_allows(&key, FANWIRE_READ, key.length - 5, 6));
    assert_false(ib_key_allows(&key, FANWIRE_READ, UINT64_MAX, 2));
    assert_false(ib_key_allows(&key, FANWIRE_WRITE, 0, 1));
    for (size_t i = 0; i < sizeof(bad) / sizeof(bad[0]); i++) {
        ib_key_encode(&bad[i], &blob);
        assert_false(ib_key_decode(&blob, &key));
    }
}

static void immediates_are_checked(void **)
{
    enum ib_message_kind kind;
    uint32_t credits;

    assert_true(
        ib_immediate_decode(ib_immediate_encode(IB_MESSAGE_FRAMES, IB_CREDITS), &kind, &credits));
    assert_int_equal(kind, IB_MESSAGE_FRAMES);
    assert_int_equal(credits, IB_CREDITS);
    assert_false(ib_immediate_decode(0, &kind, &credits));
    assert_false(ib_immediate_decode(ib_immediate_encode(4, 0), &kind, &credits));
    assert_false(ib_immediate_decode(ib_immediate_encode(IB_MESSAGE_CREDITS, IB_CREDITS + 1), &kind,
                                     &credits));
}

static void only_whole_frames_within_the_limits_decode(void **)
{
    static uint8_t payload[IB_MAX_PAYLOAD + 1] = {1, 2, 3}, message[IB_MESSAGE_SIZE];
    struct fanwire_op op = {.data = payload,
                            .length = IB_MAX_PAYLOAD,
                            .send = {.header_length = FANWIRE_MAX_HEADER, .header = {4, 5, 6}}};
    struct fanwire_frame frame;
    const uint8_t *found;

    assert_true(ib_frame_size(&op) <= IB_MESSAGE_SIZE);
    ib_frame_encode(&op, message);
    for (size_t length = 0; length < ib_frame_size(&op); length++)
        assert_null(ib_frame_decode(message, length, &frame));
    found = ib_frame_decode(message, ib_frame_size(&op), &frame);
    assert_int_equal(frame.header_length, FANWIRE_MAX_HEADER);
    assert_int_equal(frame.payload_length, IB_MAX_PAYLOAD);
    assert_memory_equal(frame.header, op.send.header, FANWIRE_MAX_HEADER);
    assert_memory_equal(found, payload, IB_MAX_PAYLOAD);

    message[0] = FANWIRE_MAX_HEADER + 1;
    assert_null(ib_frame_decode(message, sizeof(message), &frame));
    op.length++;
    ib_frame_encode(&op, message);
    assert_null(ib_frame_decode(message, sizeof(message), &frame));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_address_has_fixed_bytes),
        cmocka_unit_test(impossible_addresses_are_refused),
        cmocka_unit_test(blobs_of_another_length_or_version_are_refused),
        cmocka_unit_test(keys_bound_range_and_rights),
        cmocka_unit_test(immediates_are_checked),
        cmocka_unit_test(only_whole_frames_within_the_limits_decode),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
