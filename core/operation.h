/* The caller's puts and gets. One, a list and a range of a table are all lists of runs. */
#ifndef FW_OPERATION_H
#define FW_OPERATION_H

#include "request.h"
#include "transfer.h"

/* Bytes that are contiguous at the remote end. */
struct fw_run {
    fanwire_region *local;
    struct fw_handle remote;
    uint64_t local_offset, remote_offset, length;
    /* Unless `stripe` is 0, it skips `gap` local bytes after `first`, and then after each stripe.
     */
    uint64_t first, stripe, gap;
    STAILQ_ENTRY(fw_run) link;
};

struct fw_operation {
    struct fw_call call;
    int kind; /* FW_PUT or FW_GET */
    bool has_notice;
    uint32_t notice;

    STAILQ_HEAD(, fw_run) pending;
    SLIST_HEAD(, fw_slot) free_slots;
    size_t busy; /* slots */
    size_t count;
    struct fw_run runs[];
};

/* For the caller to fill in the runs. `pieces` is at least as many as they make. NULL: no memory.
 */
struct fw_operation *fw_operation_new(fanwire_context *context, int kind, size_t count,
                                      uint64_t pieces, fanwire_done_fn *done, void *user);
/* Checks the whole, and goes on as fw_call_run. Expects the lock not to be held. */
fanwire_status fw_operation_run(struct fw_operation *operation);

/* access.c */
void fw_handle_pack(const struct fw_handle *handle, struct fanwire_handle *packed);
fanwire_status fw_handle_unpack(const struct fanwire_handle *packed, struct fw_handle *handle);
fanwire_status fw_check_rights(unsigned rights);
fanwire_status fw_check_local(const fanwire_region *local, uint64_t offset, uint64_t length);

#endif
