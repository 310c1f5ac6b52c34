/*
 * The memory of the segments that are under way, and the group that carries them. Rank 0 fills
 * them, the library moves them, and each rank's writer empties them, all on different threads.
 */
#ifndef FANWIRE_CAST_RING_H
#define FANWIRE_CAST_RING_H

#include "stream.h"
#include "text.h"

#include <fanwire/fanwire.h>
#include <pthread.h>
#include <stdatomic.h>

enum {
    CAST_SLOTS = 16,
    CAST_TAG_LAST = 1, /* of a stream that is no survey */
};

struct cast_ring {
    fanwire_context *context;
    fanwire_group *group;
    fanwire_region *region;
    uint8_t *memory;

    pthread_mutex_t lock; /* also for what each role keeps beside the ring */
    pthread_cond_t changed;
    uint64_t filled, emptied; /* segments so far */
    uint64_t whole;           /* up to the last with CAST_TAG_LAST */

    atomic_bool stopped; /* the group has */
    atomic_bool broken;  /* no more segments will come; the cause is then set for good */
    struct cast_error cause;
};

/* Joins the job's group, or breaks the ring. */
void cast_ring_open(struct cast_ring *ring, fanwire_context *context,
                    struct fanwire_group_params *params, size_t slots);
void cast_ring_close(struct cast_ring *ring);

/* Breaks the ring if the group has stopped, which between two segments no callback tells. */
void cast_ring_poll(struct cast_ring *ring);

/* Ends all waiting. Only the first call counts. */
void cast_ring_break(struct cast_ring *ring, const char *cause);

/* Breaks the ring if a call to the library has failed. */
void cast_ring_check(struct cast_ring *ring, fanwire_status status);

/* The rest need the lock, which the last one drops. */
void cast_ring_count_filled(struct cast_ring *ring, bool last);

/* For the writer: waits until segment number `emptied` is there, or returns false. */
bool cast_ring_await(struct cast_ring *ring);

void cast_ring_unlock_changed(struct cast_ring *ring);

#endif
