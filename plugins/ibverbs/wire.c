#include "wire.h"

#include <endian.h>
#include <string.h>

enum {
    ADDRESS_MAGIC = 0x01424946, /* "FIB", version 1 */
    KEY_MAGIC = 0x014b4946,     /* "FIK", version 1 */
    FIRST_MULTICAST_LID = 0xc000,
};

struct [[gnu::packed]] wire_address {
    uint32_t magic, qp_number, first_packet;
    uint16_t lid;
    uint8_t type, mtu, read_depth;
    uint8_t gid[16];
};

struct [[gnu::packed]] wire_key {
    uint32_t magic, key, rights;
    uint64_t address, length;
};

static void pack(struct fanwire_blob *blob, const void *wire, uint32_t size)
{
    blob->length = size;
    memcpy(blob->bytes, wire, size);
}

static bool unpack(const struct fanwire_blob *blob, void *wire, uint32_t size)
{
    if (blob->length != size)
        return false;
    memcpy(wire, blob->bytes, size);
    return true;
}

void ib_address_encode(const struct ib_address *address, struct fanwire_blob *blob)
{
    struct wire_address wire = {
        .magic = htole32(ADDRESS_MAGIC),
        .qp_number = htole32(address->qp_number),
        .first_packet = htole32(address->first_packet),
        .lid = htole16(address->lid),
        .type = address->type,
        .mtu = address->mtu,
        .read_depth = address->read_depth,
    };

    memcpy(wire.gid, address->gid.raw, sizeof(wire.gid));
    pack(blob, &wire, sizeof(wire));
}

bool ib_address_decode(const struct fanwire_blob *blob, struct ib_address *address)
{
    struct wire_address wire;

    if (!unpack(blob, &wire, sizeof(wire)) || le32toh(wire.magic) != ADDRESS_MAGIC)
        return false;
    if (wire.type > IBV_GID_TYPE_ROCE_V2 || wire.mtu < IBV_MTU_256 || wire.mtu > IBV_MTU_4096 ||
        !wire.read_depth || wire.read_depth > IB_MAX_READ_DEPTH)
        return false;
    *address = (struct ib_address){
        .type = wire.type,
        .mtu = wire.mtu,
        .lid = le16toh(wire.lid),
        .read_depth = wire.read_depth,
        .qp_number = le32toh(wire.qp_number),
        .first_packet = le32toh(wire.first_packet),
    };
    memcpy(address->gid.raw, wire.gid, sizeof(wire.gid));
    if (address->type == IBV_GID_TYPE_IB && (!address->lid || address->lid >= FIRST_MULTICAST_LID))
        return false;
    /* Queue pairs 0 and 1 manage the fabric, and the highest number stands for multicast. */
    return address->qp_number > 1 && address->qp_number < IB_SEQUENCE_MASK &&
           address->first_packet <= IB_SEQUENCE_MASK;
}

void ib_key_encode(const struct fanwire_rkey *key, struct fanwire_blob *blob)
{
    struct wire_key wire = {
        .magic = htole32(KEY_MAGIC),
        .key = htole32(key->key),
        .rights = htole32(key->rights),
        .address = htole64(key->address),
        .length = htole64(key->length),
    };

    pack(blob, &wire, sizeof(wire));
}

bool ib_key_decode(const struct fanwire_blob *blob, struct fanwire_rkey *key)
{
    struct wire_key wire;

    if (!unpack(blob, &wire, sizeof(wire)) || le32toh(wire.magic) != KEY_MAGIC)
        return false;
    *key = (struct fanwire_rkey){
        .address = le64toh(wire.address),
        .length = le64toh(wire.length),
        .key = le32toh(wire.key),
        .rights = le32toh(wire.rights),
    };
    return key->length && key->length <= UINT64_MAX - key->address &&
           key->rights <= (FANWIRE_READ | FANWIRE_WRITE);
}

bool ib_key_allows(const struct fanwire_rkey *key, enum fanwire_rights right, uint64_t offset,
                   uint32_t length)
{
    return (key->rights & right) && offset <= key->length && length <= key->length - offset;
}

uint32_t ib_immediate_encode(enum ib_message_kind kind, uint32_t credits)
{
    return htole32(credits << 8 | kind);
}

bool ib_immediate_decode(uint32_t immediate, enum ib_message_kind *kind, uint32_t *credits)
{
    uint32_t number = le32toh(immediate) & 0xff;

    *credits = le32toh(immediate) >> 8;
    if (number < IB_MESSAGE_HELLO || number > IB_MESSAGE_CREDITS || *credits > IB_CREDITS)
        return false;
    *kind = number;
    return true;
}

uint32_t ib_frame_size(const struct fanwire_op *op)
{
    return IB_FRAME_PREFIX + op->send.header_length + op->length;
}

void ib_frame_encode(const struct fanwire_op *op, uint8_t *bytes)
{
    uint32_t prefix = htole32(op->length << 8 | op->send.header_length);

    bytes = mempcpy(bytes, &prefix, sizeof(prefix));
    bytes = mempcpy(bytes, op->send.header, op->send.header_length);
    if (op->length)
        memcpy(bytes, op->data, op->length);
}

const uint8_t *ib_frame_decode(const uint8_t *bytes, size_t length, struct fanwire_frame *frame)
{
    uint32_t prefix;

    if (length < sizeof(prefix))
        return NULL;
    memcpy(&prefix, bytes, sizeof(prefix));
    frame->header_length = le32toh(prefix) & 0xff;
    frame->payload_length = le32toh(prefix) >> 8;
    if (frame->header_length > FANWIRE_MAX_HEADER || frame->payload_length > IB_MAX_PAYLOAD ||
        frame->header_length + frame->payload_length > length - sizeof(prefix))
        return NULL;
    memcpy(frame->header, bytes + sizeof(prefix), frame->header_length);
    return bytes + sizeof(prefix) + frame->header_length;
}
