/* Puts and gets of any size: native, through a mapping, or emulated with frames. */
#ifndef FW_TRANSFER_H
#define FW_TRANSFER_H

#include "region.h"

enum { FW_MAX_NATIVE = 1 << 30 }; /* bytes in one native operation */

/* Set in the notices of components, and in none of the caller's that a native write carries. */
#define FW_COMPONENT_NOTICE UINT32_C(0x80000000)

/* The caller owns it, fills in the first part and zeroes the rest. */
struct fw_transfer {
    enum { FW_PUT, FW_GET, FW_REPLY } kind;
    fanwire_region *local;
    uint64_t local_offset;
    struct fw_handle remote; /* an incarnation of 0 stands for the present one */
    uint64_t remote_offset, length;
    bool has_notice; /* put: the target's components get `notice` once all has landed */
    bool for_caller; /* its notice handler does instead */
    uint32_t notice;
    bool by_copy; /* never native or mapped */
    bool stream;  /* get: as for fw_region_write */
    /* Runs once, never inside fw_transfer_start, with `status` set. May free the transfer. */
    void (*done)(struct fw_transfer *transfer);

    fanwire_status status;
    struct fw_peer *peer;
    struct fw_lane *lane;
    TAILQ_ENTRY(fw_transfer) link;
    struct fw_transfer_list *list;
    uint64_t remote_end; /* of the whole, if this is a chunk: an overrun is to touch nothing */
    uint64_t issued;
    unsigned pieces; /* that borrow its memory */
    uint32_t ticket;
    uint32_t asked; /* for its key, on this attempt of the link */
};

/* stripe.c. Transfers are not ordered against each other, nor against messages. */
void fw_transfer_start(struct fw_peer *peer, struct fw_transfer *transfer);
bool fw_transfer_is_striped(const struct fw_peer *peer, const struct fw_transfer *transfer);
bool fw_lane_in_use(const struct fw_lane *lane);
/* How many lanes a large transfer can expect to have. */
unsigned fw_rails_expected(const struct fw_peer *peer);

/* transfer.c */
void fw_transfer_enqueue(struct fw_lane *lane, struct fw_transfer *transfer);
/* From `done`: starts it over, by the one way that no endpoint's failure can cut off. */
void fw_transfer_repeat_by_copy(struct fw_transfer *transfer);
/*
 * Ends a put or get with FANWIRE_ERR_CANCELLED and without the peer's help: before it returns, or
 * once the plugin has let go of its memory. With `force`, the endpoint is closed to make it do so.
 */
void fw_transfer_cancel(struct fw_transfer *transfer, bool force);

/* For the channel. Issues one more piece, if any is ready. */
bool fw_transfers_pump(struct fw_lane *lane);
void fw_transfer_piece_done(struct fw_transfer *transfer, fanwire_status status);
void fw_transfers_abandon(struct fw_lane *lane);
/* There will be no key for this region. */
void fw_transfers_do_without_key(struct fw_lane *lane, uint32_t id, uint32_t generation);
void fw_transfer_notice(struct fw_peer *peer, uint32_t notice, bool for_caller);

/* Moves a transfer to another of its peer's lists; on none, it ends with its last piece. */
void fw_transfer_move(struct fw_transfer *transfer, struct fw_transfer_list *list);
/* Takes it off its list with `status`, unless it has an error already. */
void fw_transfer_end(struct fw_transfer *transfer, fanwire_status status);

/* emulate.c */
bool fw_emulate_issue(struct fw_transfer *transfer);
/* Takes a revoked region back from the answers to gets, even if their readers are frozen. */
void fw_replies_revoke(fanwire_region *region);
/* The region in which a piece of `length` bytes lands, from *start on; NULL if it is dropped. */
fanwire_region *fw_emulate_target(struct fw_lane *lane, unsigned kind, struct fw_reader *head,
                                  size_t length, uint64_t *start);
bool fw_emulate_receive(struct fw_lane *lane, unsigned kind, struct fw_reader *head, size_t length,
                        bool withdrawn);

#endif
