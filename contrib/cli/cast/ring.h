/*
 * The segments that are under way, and the group that carries them. Rank 0 fills them, the library
 * moves them, and each rank's writer empties them, all on different threads.
 */
#ifndef FANWIRE_CAST_RING_H
#define FANWIRE_CAST_RING_H

#include "text.h"

#include <fanwire/fanwire.h>
#include <pthread.h>
#include <stdatomic.h>

enum {
    CAST_SLOTS = 16,
};

struct cast_ring {
    bool no_writer; /* nothing will call cast_ring_next */

    fanwire_context *context;
    fanwire_group *group;
    fanwire_region *region;
    uint8_t *memory;
    bool sender;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    size_t lengths[CAST_SLOTS];
    uint64_t filled, emptied;     /* segments so far */
    uint64_t announced, accepted; /* at a receiver */
    uint64_t delivered;           /* at the sender */
    bool ended;                   /* the last segment is filled */

    atomic_bool started; /* rank 0 has been heard from */
    _Atomic uint64_t bytes_filled, bytes_delivered;
    atomic_bool all_delivered;
    atomic_bool broken; /* no more segments will come; the next two are then set for good */
    struct cast_error cause;
    uint32_t suspect;
};

/* Joins the job's group, or breaks the ring. */
void cast_ring_open(struct cast_ring *ring, fanwire_context *context, bool no_writer);
void cast_ring_close(struct cast_ring *ring);

/* Breaks the ring if a member has left, which between two segments no callback tells. */
void cast_ring_poll(struct cast_ring *ring);

/* Ends all waiting. Only the first call counts. */
void cast_ring_break(struct cast_ring *ring, uint32_t suspect, const char *cause);

/* For the packer: see struct cast_sink. */
uint8_t *cast_ring_take(struct cast_ring *ring);
void cast_ring_give(struct cast_ring *ring, size_t length, bool last);

/* For the writer: waits for the next segment, which lasts until it is released. NULL: no more. */
const uint8_t *cast_ring_next(struct cast_ring *ring, size_t *length);
void cast_ring_release(struct cast_ring *ring);

#endif
