/* UCX unpacks whatever it is given, so only an intact blob of the right kind may get through. */
#include "fuzz.h"
#include "plugins/ucx/wire.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct input input = {data, size};
    bool is_key = take(&input, 1) % 2;
    size_t place = take(&input, 2), cut = take(&input, 2);
    uint8_t damage = take(&input, 1);
    struct ucx_extent extent = {take(&input, 8), 1, FANWIRE_READ};
    struct fanwire_blob blob = {};
    const void *key, *address;
    uint32_t transport = 1;

    if (!input.left || !(is_key ? ucx_write_key(&blob, &extent, input.data, input.left)
                                : ucx_write_address(&blob, transport, input.data, input.left)))
        return 0;
    blob.bytes[place % blob.length] ^= damage;
    blob.length -= cut;
    key = ucx_read_key(&blob, &extent);
    address = ucx_read_address(&blob, &transport);
    REQUIRE(!(is_key ? address : key));
    if (damage || cut)
        REQUIRE(!key && !address);
    else
        REQUIRE(!memcmp(is_key ? key : address, input.data, input.left));
    return 0;
}
