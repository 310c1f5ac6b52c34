/* Regions and one-sided access. Part of <fanwire/fanwire.h>. */
#ifndef FANWIRE_REGION_H
#define FANWIRE_REGION_H

#include <fanwire/context.h>
#include <sys/uio.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct fanwire_region fanwire_region;

enum { FANWIRE_MAX_RANGES = 1 << 20 }; /* in one list */

/* ---- Regions --------------------------------------------------------------------------------- */

/*
 * Makes one region of the caller's ranges, laid end to end. `rights` (enum fanwire_rights) says
 * what peers may do; a destination of a multicast or a get needs FANWIRE_WRITE. The list is copied,
 * and the memory must stay until fanwire_region_free. Devices learn of it when they first need to.
 */
FANWIRE_EXPORT fanwire_status fanwire_region_register(fanwire_context *context,
                                                      const struct iovec *ranges, size_t count,
                                                      unsigned rights, fanwire_region **region);

/* Makes a region of fresh, zeroed memory at *address, which peers on this host can map. */
FANWIRE_EXPORT fanwire_status fanwire_region_allocate(fanwire_context *context, size_t length,
                                                      unsigned rights, void **address,
                                                      fanwire_region **region);

/*
 * Revokes the region and waits for this member's operations on it, and for a peer to take the bytes
 * of a get that are already on their way. Afterwards nothing touches its memory, not even a frozen
 * peer that wakes later, and allocated memory is gone. NULL is ignored.
 */
FANWIRE_EXPORT void fanwire_region_free(fanwire_region *region);

/* Names a region anywhere in the job. Plain bytes: carry it to peers by any means. */
struct fanwire_handle {
    uint8_t bytes[40];
};

FANWIRE_EXPORT void fanwire_region_handle(const fanwire_region *region,
                                          struct fanwire_handle *handle);

/*
 * Copies `length` bytes between a local region and the one that `remote` names, without its owner's
 * help. A put ends when the bytes are visible there. With `done`, returns at once, and unless it
 * returns an error calls `done` exactly once. With NULL, waits and returns the outcome.
 */
FANWIRE_EXPORT fanwire_status fanwire_put(fanwire_region *local, uint64_t local_offset,
                                          const struct fanwire_handle *remote,
                                          uint64_t remote_offset, uint64_t length,
                                          fanwire_done_fn *done, void *user);
FANWIRE_EXPORT fanwire_status fanwire_get(fanwire_region *local, uint64_t local_offset,
                                          const struct fanwire_handle *remote,
                                          uint64_t remote_offset, uint64_t length,
                                          fanwire_done_fn *done, void *user);

#ifdef __cplusplus
}
#endif

#endif
