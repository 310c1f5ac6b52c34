/*
 * Rank 0's side of the ring. A slot is reused as soon as the healthy members have its segment.
 * Those that lag, among which rank 0's own writer may be, get it from its recipe.
 */
#ifndef FANWIRE_CAST_OUTBOX_H
#define FANWIRE_CAST_OUTBOX_H

#include "pack.h"
#include "ring.h"

/* Starts zeroed. */
struct cast_outbox {
    struct cast_ring *ring;
    struct cast_notes *notes;
    struct cast_recipe **recipes; /* of the segments from `forgotten` on */
    size_t weight;                /* of those, in bytes */
    uint64_t delivered, completed, forgotten;
    uint8_t slots[CAST_SLOTS]; /* which of the ring's each segment under way has */

    enum {
        CAST_WRITER_FOLLOWS, /* it empties the slots */
        CAST_WRITER_LAGS,    /* it has one of its own, and fills that itself */
        CAST_WRITER_GONE,
    } writer;
    uint8_t writer_slot;
    double held_up; /* seconds for which the others have waited for nothing but the writer */
    bool alone;

    struct cast_rereader for_writer, for_laggards;
    struct cast_error reread_error; /* the first for a laggard; for callbacks only */
    _Atomic uint64_t bytes_filled, bytes_delivered;
};

/* Opens the ring. The callbacks in `params` are to pass their news on to the next three. */
void cast_outbox_open(struct cast_outbox *outbox, struct cast_ring *ring, fanwire_context *context,
                      struct fanwire_group_params *params, const struct cast_source *source);
void cast_outbox_delivered(struct cast_outbox *outbox, const struct fanwire_object *object);
void cast_outbox_completed(struct cast_outbox *outbox);
int cast_outbox_reread(struct cast_outbox *outbox, uint64_t segment, uint64_t offset, void *to,
                       size_t length);
void cast_outbox_close(struct cast_outbox *outbox);

struct cast_sink cast_outbox_sink(struct cast_outbox *outbox);

/* For rank 0's writer, with the outbox as `user`: see struct cast_supply. */
const uint8_t *cast_outbox_next(void *user, size_t *length, struct cast_error *error);
void cast_outbox_release(void *user, bool last);

#endif
