/* What one side of an endpoint tells the other. */
#ifndef UCX_WIRE_H
#define UCX_WIRE_H

#include <fanwire/plugin.h>

/* The ids of the active messages. */
enum ucx_message {
    UCX_FRAME,
    UCX_NOTICE,
    UCX_ECHO, /* the notice has arrived, and will be raised even if the endpoint closes */
    UCX_GOODBYE,
};

enum { UCX_PREFIX_SIZE = 16 };

/* The start of every message's header. A frame's own header follows. */
struct ucx_prefix {
    uint64_t tag;    /* from the token: anyone can reach UCX's listeners */
    uint64_t number; /* a frame's index; or a notice, with the writer's slot in the upper half */
};

/* A registration, as its peers see it. */
struct ucx_extent {
    uint64_t address, length;
    uint32_t rights;
};

uint64_t ucx_tag_of(const uint8_t token[FANWIRE_TOKEN_SIZE]);
void ucx_write_prefix(uint8_t bytes[UCX_PREFIX_SIZE], struct ucx_prefix prefix);
struct ucx_prefix ucx_read_prefix(const uint8_t bytes[UCX_PREFIX_SIZE]);

/*
 * Blobs wrap what UCX has packed, with a checksum, since UCX unpacks it without looking at its
 * length. Writing fails if there is no room; reading returns the packed bytes, or NULL.
 */
bool ucx_write_address(struct fanwire_blob *blob, uint32_t transport, const void *packed,
                       size_t length);
const void *ucx_read_address(const struct fanwire_blob *blob, uint32_t *transport);
bool ucx_write_key(struct fanwire_blob *blob, const struct ucx_extent *extent, const void *packed,
                   size_t length);
const void *ucx_read_key(const struct fanwire_blob *blob, struct ucx_extent *extent);

#endif
