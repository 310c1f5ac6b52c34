/* What to make of a provider's description of itself. Nothing here calls libfabric. */
#ifndef FANWIRE_LIBFABRIC_POLICY_H
#define FANWIRE_LIBFABRIC_POLICY_H

#include "wire.h"

#include <rdma/fabric.h>

enum {
    LF_WINDOW = 16,              /* credits: what the peer has yet to consume */
    LF_RECEIVES = LF_WINDOW + 4, /* the rest are for signals, which need no credit */
    LF_TRANSFERS = 32,           /* writes, reads and bulk payloads under way */
    LF_QUEUE_SIZE = 64,          /* holds all of the above, in either direction */
    LF_CHANNEL_BITS = 5,         /* of a tag: 0 for messages, 1 to LF_WINDOW for bulk payloads */
    LF_NAME_SIZE = 64,
};

enum lf_quirk {
    LF_HARDWARE = 1 << 0,      /* it drives an RDMA adapter */
    LF_ADAPTER_KEYS = 1 << 1,  /* the adapter checks the key of every packet */
    LF_PEER_COPIES = 1 << 2,   /* a peer on this host may read a sender's memory by itself */
    LF_STREAM = 1 << 3,        /* a message waits in its socket until there is a receive for it */
    LF_NO_WAIT = 1 << 4,       /* it has no wait descriptor that can be relied on */
    LF_SHARED_MEMORY = 1 << 5, /* its endpoints are files, and it notices no death */
    LF_MAY_EMULATE = 1 << 6,   /* EFA: RMA may be done in software, or through shared memory */
    LF_MATCH_EVENTS = 1 << 7,  /* CXI: closing a registration waits for writers only on request */
    LF_CONNECTED = 1 << 8,     /* its connected endpoints are used */
    LF_IGNORED = 1 << 9,
    LF_CLOSE_WAITS = 1 << 10, /* closing an endpoint waits for its sends */
};

struct lf_provider {
    const char *name;
    unsigned quirks;  /* enum lf_quirk */
    int rank;         /* among providers of its kind; the highest is preferred */
    uint32_t denials; /* a bit for each of its own error numbers that means a bad key */
};

/* How a worker uses its device. */
struct lf_traits {
    const struct lf_provider *provider;
    bool connected;       /* endpoints are, and messages have no tags */
    bool native;          /* writes and reads are offered */
    bool local_keys;      /* local buffers need registering too */
    bool endpoint_keys;   /* a registration serves one endpoint */
    bool virtual_address; /* remote memory is named by address, not by offset */
    bool stage_sends;     /* bulk payloads leave from a copy */
    bool one_receive;     /* is posted at a time, so that a bulk needs no tag to find its place */
    uint32_t message_size;
    uint32_t max_inline; /* a larger payload travels apart from its header, as a bulk */
    uint32_t max_payload;
    uint64_t max_transfer;
    uint64_t tag_mask, key_mask;
};

/* Fills in a blank description with what the transport needs and what it can put up with. */
void lf_make_hints(struct fi_info *hints, enum fi_ep_type type);

const struct lf_provider *lf_provider_of(const struct fi_info *info);

/* "DOMAIN:PROVIDER", or one word if the two are the same. */
void lf_device_name(const struct fi_info *info, char name[LF_NAME_SIZE]);

/* The best of the entries that describe the device, or NULL. */
struct fi_info *lf_choose(struct fi_info *list, const char *name);

/* NULL, or why the device cannot be used. */
const char *lf_objection(const struct fi_info *info);

/* `fenced`: the open device has shown that closing a registration revokes it. */
struct lf_traits lf_traits_of(const struct fi_info *info, bool fenced);

struct lf_description {
    struct fanwire_device device; /* points into this struct */
    char name[LF_NAME_SIZE], pci[16];
};

void lf_describe(const struct fi_info *info, bool fenced, struct lf_description *out);

uint64_t lf_access_flags(const struct fanwire_memory *memory);

/* The tag of an endpoint's messages. Without the token, nobody can send one that is received. */
uint64_t lf_tag(const struct lf_traits *traits, const uint8_t token[FANWIRE_TOKEN_SIZE]);

/* What a failed completion means. */
fanwire_status lf_verdict(const struct lf_provider *provider, bool one_sided, int error,
                          int provider_error);

#endif
