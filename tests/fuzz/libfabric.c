/* What the libfabric transport accepts from a peer encodes to the same bytes again. */
#include "fuzz.h"
#include "plugins/libfabric/wire.h"

static void check_message(const uint8_t *bytes, size_t left)
{
    uint8_t *again = malloc(left);
    struct lf_prefix prefix;
    struct lf_record record;

    if (!lf_prefix_decode(bytes, left, &prefix)) {
        free(again);
        return;
    }
    lf_prefix_encode(again, &prefix);
    for (size_t size = LF_PREFIX_SIZE; size;) {
        struct fanwire_op op = {};

        REQUIRE(size <= left && !memcmp(bytes, again, size));
        bytes += size;
        left -= size;
        size = lf_record_decode(bytes, left, prefix.kind != LF_BULK, &record);
        if (size && record.is_notice) {
            REQUIRE(lf_notice_encode(again, record.notice) == size);
        } else if (size) {
            op.data = (void *)record.payload;
            op.length = record.frame.payload_length;
            op.send.header_length = record.frame.header_length;
            memcpy(op.send.header, record.frame.header, op.send.header_length);
            REQUIRE(lf_frame_encode(again, &op, prefix.kind != LF_BULK) == size);
        }
    }
    free(again);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct fanwire_blob blob = take_blob(&(struct input){data, size}), again;
    struct lf_address address;
    struct fanwire_rkey key;

    if (lf_address_decode(&blob, &address)) {
        lf_address_encode(&again, &address);
        REQUIRE(same_blob(&blob, &again) && !address.name[address.length]);
    }
    if (lf_key_decode(&blob, &key)) {
        lf_key_encode(&again, &key);
        REQUIRE(same_blob(&blob, &again) && key.base + key.length >= key.base);
    }
    check_message(data, size);
    return 0;
}
