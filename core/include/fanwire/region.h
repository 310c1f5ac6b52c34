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

/* For fanwire_region_allocate, beside the rights: huge pages, each physically contiguous. */
enum { FANWIRE_REGION_CONTIGUOUS = 1 << 8 };

/* ---- Regions --------------------------------------------------------------------------------- */

/*
 * Makes one region of the caller's ranges, laid end to end. `rights` (enum fanwire_rights) says
 * what peers may do; a destination of a multicast needs FANWIRE_WRITE. The list is copied,
 * and the memory must stay until fanwire_region_free. Devices learn of it when they first need to.
 */
FANWIRE_EXPORT fanwire_status fanwire_region_register(fanwire_context *context,
                                                      const struct iovec *ranges, size_t count,
                                                      unsigned rights, fanwire_region **region);

/*
 * Makes a region of fresh, zeroed memory at *address, which peers on this host can map. `flags`
 * are the rights, and may include FANWIRE_REGION_CONTIGUOUS; if there are no huge pages to be had,
 * that fails.
 */
FANWIRE_EXPORT fanwire_status fanwire_region_allocate(fanwire_context *context, size_t length,
                                                      unsigned flags, void **address,
                                                      fanwire_region **region);

/*
 * Revokes the region and waits for this member's operations that still need it; those that a drain
 * holds are cancelled. Afterwards nothing touches its memory, not even a frozen peer that wakes
 * later, and allocated memory is gone. NULL is ignored.
 */
FANWIRE_EXPORT void fanwire_region_free(fanwire_region *region);

/* Names a region anywhere in the job. Plain bytes: carry it to peers by any means. */
struct fanwire_handle {
    uint8_t bytes[40];
};

FANWIRE_EXPORT void fanwire_region_handle(const fanwire_region *region,
                                          struct fanwire_handle *handle);

struct fanwire_handle_info {
    size_t size;
    uint32_t owner; /* or the endpoint that it has been imported to */
    unsigned rights;
    uint64_t length;
};

/* Fills in `info`, whose `size` the caller sets. Fails if the bytes are not a handle. */
FANWIRE_EXPORT fanwire_status fanwire_handle_query(const struct fanwire_handle *handle,
                                                   struct fanwire_handle_info *info);

/* ---- Put and get ----------------------------------------------------------------------------- */

/*
 * Copies `length` bytes between a local region and the one that `remote` names, without its owner's
 * help. A put ends when the bytes are visible there. With `done`, returns at once, and unless it
 * returns an error calls `done` exactly once. With NULL, waits and returns the outcome.
 * Operations are not ordered against each other, nor against messages.
 */
FANWIRE_EXPORT fanwire_status fanwire_put(fanwire_region *local, uint64_t local_offset,
                                          const struct fanwire_handle *remote,
                                          uint64_t remote_offset, uint64_t length,
                                          fanwire_done_fn *done, void *user);
FANWIRE_EXPORT fanwire_status fanwire_get(fanwire_region *local, uint64_t local_offset,
                                          const struct fanwire_handle *remote,
                                          uint64_t remote_offset, uint64_t length,
                                          fanwire_done_fn *done, void *user);

/* A put after which, once its bytes are visible, the owner's notice handler gets `notice`. */
FANWIRE_EXPORT fanwire_status fanwire_put_notify(fanwire_region *local, uint64_t local_offset,
                                                 const struct fanwire_handle *remote,
                                                 uint64_t remote_offset, uint64_t length,
                                                 uint32_t notice, fanwire_done_fn *done,
                                                 void *user);

struct fanwire_access {
    fanwire_region *local;
    uint64_t local_offset;
    const struct fanwire_handle *remote;
    uint64_t remote_offset, length;
};

/*
 * Many puts or gets, to any owners, with one end. The list is copied, and checked as a whole before
 * anything moves. After a later error, any of its parts may have been carried out.
 */
FANWIRE_EXPORT fanwire_status fanwire_put_list(fanwire_context *context,
                                               const struct fanwire_access *list, size_t count,
                                               fanwire_done_fn *done, void *user);
FANWIRE_EXPORT fanwire_status fanwire_get_list(fanwire_context *context,
                                               const struct fanwire_access *list, size_t count,
                                               fanwire_done_fn *done, void *user);

/* ---- Exchange -------------------------------------------------------------------------------- */

/*
 * Waits until all of `members` (NULL: the whole job, by rising id) have called it with the same
 * list, and stores the handle of each one's region in the list's order. A member that passes NULL
 * for `region` has a handle of zeros.
 */
FANWIRE_EXPORT fanwire_status fanwire_exchange(fanwire_context *context, const uint32_t *members,
                                               size_t count, const fanwire_region *region,
                                               struct fanwire_handle *handles);

/* ---- Buffers by id --------------------------------------------------------------------------- */

typedef void fanwire_released_fn(void *user, uint64_t id);

/*
 * Offers memory, as for fanwire_region_register, to any peer that asks for `id`. It must stay until
 * the release has ended, or the context is closed; then `released`, which may be NULL, is called.
 * Fails with FANWIRE_ERR_STATE while the id is in use.
 */
FANWIRE_EXPORT fanwire_status fanwire_buffer_publish(fanwire_context *context, uint64_t id,
                                                     const struct iovec *ranges, size_t count,
                                                     unsigned rights, fanwire_released_fn *released,
                                                     void *user);

/*
 * Asks a peer, or this member, for a buffer, and stores its handle in *handle before the call ends.
 * The owner registers it only now. An id that is unknown or released gives FANWIRE_ERR_NOT_FOUND.
 * `done` is as for fanwire_put.
 */
FANWIRE_EXPORT fanwire_status fanwire_buffer_request(fanwire_context *context, uint32_t owner,
                                                     uint64_t id, struct fanwire_handle *handle,
                                                     fanwire_done_fn *done, void *user);

/*
 * Withdraws a buffer from everyone; its owner or any peer may. It ends once nobody can touch the
 * memory, not even a frozen peer that wakes later. An unknown id is no error.
 */
FANWIRE_EXPORT fanwire_status fanwire_buffer_release(fanwire_context *context, uint32_t owner,
                                                     uint64_t id, fanwire_done_fn *done,
                                                     void *user);

/* ---- Address tables -------------------------------------------------------------------------- */

/* Maps global addresses to regions. It is local, and belongs to no context. */
typedef struct fanwire_table fanwire_table;

FANWIRE_EXPORT fanwire_status fanwire_table_create(fanwire_table **table);
/* Operations that are under way go on, as they do after fanwire_table_unmap. NULL is ignored. */
FANWIRE_EXPORT void fanwire_table_destroy(fanwire_table *table);

/*
 * Maps regions from `address` on: end to end if `stripe` is 0, and otherwise taking `stripe` bytes
 * of each in turn, for which all must have one length that is a multiple of it. An overlap with
 * another mapping fails with FANWIRE_ERR_RANGE.
 */
FANWIRE_EXPORT fanwire_status fanwire_table_map(fanwire_table *table, uint64_t address,
                                                const struct fanwire_handle *handles, size_t count,
                                                uint64_t stripe);
/* Undoes the fanwire_table_map with that `address`. */
FANWIRE_EXPORT fanwire_status fanwire_table_unmap(fanwire_table *table, uint64_t address);

struct fanwire_location {
    size_t size;
    uint32_t owner;
    struct fanwire_handle handle;
    uint64_t offset; /* in that region */
    uint64_t length; /* up to the end of the stripe or the region */
};

/* Fills in `location`, whose `size` the caller sets, or fails with FANWIRE_ERR_NOT_FOUND. */
FANWIRE_EXPORT fanwire_status fanwire_table_find(fanwire_table *table, uint64_t address,
                                                 struct fanwire_location *location);

/*
 * Like fanwire_put_list and fanwire_get_list, for a range that may span owners and mappings. If any
 * of it is not mapped, they fail with FANWIRE_ERR_NOT_FOUND and nothing moves.
 */
FANWIRE_EXPORT fanwire_status fanwire_table_put(fanwire_table *table, fanwire_region *local,
                                                uint64_t local_offset, uint64_t address,
                                                uint64_t length, fanwire_done_fn *done, void *user);
FANWIRE_EXPORT fanwire_status fanwire_table_get(fanwire_table *table, fanwire_region *local,
                                                uint64_t local_offset, uint64_t address,
                                                uint64_t length, fanwire_done_fn *done, void *user);

#ifdef __cplusplus
}
#endif

#endif
