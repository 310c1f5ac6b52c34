/* The bytes that one side of the libfabric transport gives the other. All are little-endian. */
#ifndef FANWIRE_LIBFABRIC_WIRE_H
#define FANWIRE_LIBFABRIC_WIRE_H

#include <fanwire/plugin.h>

enum {
    LF_PREFIX_SIZE = 12,
    LF_RECORD_SIZE = 5, /* without the header and the payload */
    LF_MAX_OVERHEAD = LF_PREFIX_SIZE + LF_RECORD_SIZE + FANWIRE_MAX_HEADER,
    LF_MAX_NAME = 256,
};

enum lf_kind {
    LF_RECORDS, /* frames and notices, for one credit */
    LF_BULK,    /* a frame whose payload follows as a message of its own */
    /* These are the signals, which are free. */
    LF_HELLO, /* the token */
    LF_NEWS,  /* nothing but the counts */
    LF_PING,  /* asks for news */
    LF_BYE,
};

/* Starts every message. The counts wrap. */
struct lf_prefix {
    enum lf_kind kind;
    uint32_t sequence; /* messages before this one */
    uint32_t consumed; /* credits returned so far */
};

struct lf_record {
    bool is_notice;
    uint32_t notice;
    struct fanwire_frame frame;
    const uint8_t *payload;
};

struct lf_address {
    uint32_t process;
    uint32_t length;
    uint8_t name[LF_MAX_NAME + 1]; /* the provider's; ended by a 0, as some names are text */
};

struct fanwire_rkey {
    uint64_t base, length, key;
    uint32_t rights;
};

void lf_prefix_encode(uint8_t *out, const struct lf_prefix *prefix);
bool lf_prefix_decode(const uint8_t *in, size_t length, struct lf_prefix *prefix);

/* These return the bytes written, or read; 0 if the record is malformed. */
size_t lf_frame_encode(uint8_t *out, const struct fanwire_op *op, bool with_payload);
size_t lf_notice_encode(uint8_t *out, uint32_t notice);
size_t lf_record_decode(const uint8_t *in, size_t length, bool with_payload,
                        struct lf_record *record);

void lf_address_encode(struct fanwire_blob *out, const struct lf_address *address);
bool lf_address_decode(const struct fanwire_blob *in, struct lf_address *address);

void lf_key_encode(struct fanwire_blob *out, const struct fanwire_rkey *key);
bool lf_key_decode(const struct fanwire_blob *in, struct fanwire_rkey *key);

#endif
