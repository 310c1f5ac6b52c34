/* Every field is a little-endian word of 64 bits. A blob is: checksum, fields, UCX's bytes. */
#include "wire.h"

#include "plugins/common/hash.h"

#include <endian.h>
#include <string.h>

enum {
    WORD = sizeof(uint64_t),
    ADDRESS_FIELDS = 1,
    KEY_FIELDS = 3,
    FORMAT = 1,
};

static void write_word(uint8_t *bytes, size_t index, uint64_t value)
{
    value = htole64(value);
    memcpy(bytes + index * WORD, &value, WORD);
}

static uint64_t read_word(const uint8_t *bytes, size_t index)
{
    uint64_t value;

    memcpy(&value, bytes + index * WORD, WORD);
    return le64toh(value);
}

uint64_t ucx_tag_of(const uint8_t token[FANWIRE_TOKEN_SIZE])
{
    uint64_t tag = 0;

    for (size_t i = 0; i < FANWIRE_TOKEN_SIZE / WORD; i++)
        tag = 3 * tag + read_word(token, i);
    return tag;
}

void ucx_write_prefix(uint8_t bytes[UCX_PREFIX_SIZE], struct ucx_prefix prefix)
{
    write_word(bytes, 0, prefix.tag);
    write_word(bytes, 1, prefix.number);
}

struct ucx_prefix ucx_read_prefix(const uint8_t bytes[UCX_PREFIX_SIZE])
{
    return (struct ucx_prefix){read_word(bytes, 0), read_word(bytes, 1)};
}

/* The seed tells addresses from keys, and this format from any other. */
static uint64_t checksum(const struct fanwire_blob *blob, size_t fields)
{
    uint64_t seed = hash_add(HASH_START, (uint8_t[]){FORMAT, fields}, 2);

    return hash_add(seed, blob->bytes + WORD, blob->length - WORD);
}

static bool seal(struct fanwire_blob *blob, size_t fields, const void *packed, size_t length)
{
    size_t start = (1 + fields) * WORD;

    if (length > FANWIRE_MAX_BLOB - start)
        return false;
    memcpy(blob->bytes + start, packed, length);
    blob->length = start + length;
    write_word(blob->bytes, 0, checksum(blob, fields));
    return true;
}

static const void *unseal(const struct fanwire_blob *blob, size_t fields)
{
    size_t start = (1 + fields) * WORD;

    if (blob->length <= start || blob->length > FANWIRE_MAX_BLOB ||
        read_word(blob->bytes, 0) != checksum(blob, fields))
        return NULL;
    return blob->bytes + start;
}

bool ucx_write_address(struct fanwire_blob *blob, uint32_t transport, const void *packed,
                       size_t length)
{
    write_word(blob->bytes, 1, transport);
    return seal(blob, ADDRESS_FIELDS, packed, length);
}

const void *ucx_read_address(const struct fanwire_blob *blob, uint32_t *transport)
{
    *transport = read_word(blob->bytes, 1);
    return unseal(blob, ADDRESS_FIELDS);
}

bool ucx_write_key(struct fanwire_blob *blob, const struct ucx_extent *extent, const void *packed,
                   size_t length)
{
    write_word(blob->bytes, 1, extent->address);
    write_word(blob->bytes, 2, extent->length);
    write_word(blob->bytes, 3, extent->rights);
    return seal(blob, KEY_FIELDS, packed, length);
}

const void *ucx_read_key(const struct fanwire_blob *blob, struct ucx_extent *extent)
{
    extent->address = read_word(blob->bytes, 1);
    extent->length = read_word(blob->bytes, 2);
    extent->rights = read_word(blob->bytes, 3);
    return unseal(blob, KEY_FIELDS);
}
