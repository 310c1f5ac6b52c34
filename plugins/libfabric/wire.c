#include "wire.h"

#include <endian.h>
#include <string.h>

enum {
    ADDRESS_MAGIC = 0x3166616c, /* "laf1": the last character is the version */
    ADDRESS_SIZE = 12,          /* without the name */
    KEY_SIZE = 28,
    NOTICE_MARK = 0xff, /* in place of a header's length */
};

static void store(uint8_t *out, uint64_t value, size_t size)
{
    value = htole64(value);
    memcpy(out, &value, size);
}

static uint64_t load(const uint8_t *in, size_t size)
{
    uint64_t value = 0;

    memcpy(&value, in, size);
    return le64toh(value);
}

void lf_prefix_encode(uint8_t *out, const struct lf_prefix *prefix)
{
    store(out, prefix->kind, 4);
    store(out + 4, prefix->sequence, 4);
    store(out + 8, prefix->consumed, 4);
}

bool lf_prefix_decode(const uint8_t *in, size_t length, struct lf_prefix *prefix)
{
    if (length < LF_PREFIX_SIZE || load(in, 4) > LF_BYE)
        return false;
    *prefix = (struct lf_prefix){load(in, 4), load(in + 4, 4), load(in + 8, 4)};
    return true;
}

size_t lf_frame_encode(uint8_t *out, const struct fanwire_op *op, bool with_payload)
{
    size_t size = LF_RECORD_SIZE + op->send.header_length;

    out[0] = op->send.header_length;
    store(out + 1, op->length, 4);
    memcpy(out + LF_RECORD_SIZE, op->send.header, op->send.header_length);
    if (!with_payload || !op->length)
        return size;
    memcpy(out + size, op->data, op->length);
    return size + op->length;
}

size_t lf_notice_encode(uint8_t *out, uint32_t notice)
{
    out[0] = NOTICE_MARK;
    store(out + 1, notice, 4);
    return LF_RECORD_SIZE;
}

size_t lf_record_decode(const uint8_t *in, size_t length, bool with_payload,
                        struct lf_record *record)
{
    struct fanwire_frame *frame = &record->frame;
    uint64_t size;

    if (length < LF_RECORD_SIZE)
        return 0;
    record->is_notice = in[0] == NOTICE_MARK;
    record->notice = frame->payload_length = load(in + 1, 4);
    if (record->is_notice)
        return with_payload ? LF_RECORD_SIZE : 0;
    frame->header_length = in[0];
    size = (uint64_t)LF_RECORD_SIZE + in[0] + (with_payload ? frame->payload_length : 0);
    if (in[0] > FANWIRE_MAX_HEADER || size > length)
        return 0;
    memcpy(frame->header, in + LF_RECORD_SIZE, in[0]);
    record->payload = in + LF_RECORD_SIZE + in[0];
    return size;
}

void lf_address_encode(struct fanwire_blob *out, const struct lf_address *address)
{
    store(out->bytes, ADDRESS_MAGIC, 4);
    store(out->bytes + 4, address->process, 4);
    store(out->bytes + 8, address->length, 4);
    memcpy(out->bytes + ADDRESS_SIZE, address->name, address->length);
    out->length = ADDRESS_SIZE + address->length;
}

bool lf_address_decode(const struct fanwire_blob *in, struct lf_address *address)
{
    if (in->length <= ADDRESS_SIZE || in->length > ADDRESS_SIZE + LF_MAX_NAME ||
        load(in->bytes, 4) != ADDRESS_MAGIC || load(in->bytes + 8, 4) != in->length - ADDRESS_SIZE)
        return false;
    *address = (struct lf_address){load(in->bytes + 4, 4), in->length - ADDRESS_SIZE, {0}};
    memcpy(address->name, in->bytes + ADDRESS_SIZE, address->length);
    return true;
}

void lf_key_encode(struct fanwire_blob *out, const struct fanwire_rkey *key)
{
    store(out->bytes, key->base, 8);
    store(out->bytes + 8, key->length, 8);
    store(out->bytes + 16, key->key, 8);
    store(out->bytes + 24, key->rights, 4);
    out->length = KEY_SIZE;
}

bool lf_key_decode(const struct fanwire_blob *in, struct fanwire_rkey *key)
{
    if (in->length != KEY_SIZE)
        return false;
    *key = (struct fanwire_rkey){load(in->bytes, 8), load(in->bytes + 8, 8),
                                 load(in->bytes + 16, 8), load(in->bytes + 24, 4)};
    return key->length <= UINT64_MAX - key->base;
}
