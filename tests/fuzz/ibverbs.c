/* What the ibverbs transport accepts from a peer encodes to the same bytes again. */
#include "fuzz.h"
#include "plugins/ibverbs/wire.h"

static void check_frames(const uint8_t *bytes, const uint8_t *end)
{
    static uint8_t again[IB_MESSAGE_SIZE];
    struct fanwire_frame frame;

    for (const uint8_t *payload; (payload = ib_frame_decode(bytes, end - bytes, &frame));
         bytes = payload + frame.payload_length) {
        struct fanwire_op op = {.data = (void *)payload, .length = frame.payload_length};

        memcpy(op.send.header, frame.header, op.send.header_length = frame.header_length);
        ib_frame_encode(&op, again);
        REQUIRE(!memcmp(bytes, again, ib_frame_size(&op)));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct fanwire_blob blob = take_blob(&(struct input){data, size}), again;
    uint32_t immediate = take(&(struct input){data, size}, 4), credits;
    enum ib_message_kind kind;
    struct ib_address address;
    struct fanwire_rkey key;

    if (ib_address_decode(&blob, &address)) {
        ib_address_encode(&address, &again);
        REQUIRE(same_blob(&blob, &again));
    }
    if (ib_key_decode(&blob, &key)) {
        ib_key_encode(&key, &again);
        REQUIRE(same_blob(&blob, &again) && key.address + key.length > key.address);
        REQUIRE(!ib_key_allows(&key, FANWIRE_READ | FANWIRE_WRITE, key.length, 1));
    }
    if (ib_immediate_decode(immediate, &kind, &credits))
        REQUIRE(ib_immediate_encode(kind, credits) == immediate && credits <= IB_CREDITS);
    check_frames(data, data + size);
    return 0;
}
