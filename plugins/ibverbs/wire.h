/* All that the ibverbs transport tells a peer, and the checks on what a peer tells it. No I/O. */
#ifndef FANWIRE_IBVERBS_WIRE_H
#define FANWIRE_IBVERBS_WIRE_H

#include <fanwire/plugin.h>
#include <infiniband/verbs.h>

/* Both ends count on these, so a change needs a new version of the address. */
enum {
    IB_MAX_PAYLOAD = 8 << 10,
    IB_MESSAGE_SIZE = IB_MAX_PAYLOAD + 128, /* holds the largest frame, or many small ones */
    IB_FRAME_PREFIX = 4,
    IB_CREDITS = 16,     /* messages and notices that may be on their way or unread */
    IB_CREDIT_BATCH = 8, /* the least that a message of credits alone returns */
    IB_MAX_READ_DEPTH = 16,
    IB_SEQUENCE_MASK = 0xffffff, /* of queue pair and packet numbers */
};

struct ib_address {
    union ibv_gid gid;
    enum ibv_gid_type type;
    enum ibv_mtu mtu;
    uint16_t lid;
    uint8_t read_depth; /* how many reads it serves at once */
    uint32_t qp_number, first_packet;
};

struct fanwire_rkey {
    uint64_t address, length;
    uint32_t key, rights;
};

/* A message is a send whose immediate holds its kind and the credits that it returns. */
enum ib_message_kind {
    IB_MESSAGE_HELLO = 1, /* the token */
    IB_MESSAGE_FRAMES,    /* one or more, end to end */
    IB_MESSAGE_CREDITS,   /* empty; the only kind that costs no credit */
};

void ib_address_encode(const struct ib_address *address, struct fanwire_blob *blob);
bool ib_address_decode(const struct fanwire_blob *blob, struct ib_address *address);

void ib_key_encode(const struct fanwire_rkey *key, struct fanwire_blob *blob);
bool ib_key_decode(const struct fanwire_blob *blob, struct fanwire_rkey *key);
bool ib_key_allows(const struct fanwire_rkey *key, enum fanwire_rights right, uint64_t offset,
                   uint32_t length);

uint32_t ib_immediate_encode(enum ib_message_kind kind, uint32_t credits);
bool ib_immediate_decode(uint32_t immediate, enum ib_message_kind *kind, uint32_t *credits);

uint32_t ib_frame_size(const struct fanwire_op *op);
void ib_frame_encode(const struct fanwire_op *op, uint8_t *bytes);
/* Returns where the payload starts, or NULL unless the `length` bytes begin with a whole frame. */
const uint8_t *ib_frame_decode(const uint8_t *bytes, size_t length, struct fanwire_frame *frame);

#endif
