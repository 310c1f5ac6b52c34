#include "ring.h"

void cast_ring_unlock_changed(struct cast_ring *ring)
{
    pthread_mutex_unlock(&ring->lock);
    pthread_cond_broadcast(&ring->changed);
}

void cast_ring_break(struct cast_ring *ring, const char *cause)
{
    pthread_mutex_lock(&ring->lock);
    if (!ring->broken) {
        cast_fail(&ring->cause, "%s", cause);
        ring->broken = true;
    }
    cast_ring_unlock_changed(ring);
    fanwire_wake(ring->context);
}

void cast_ring_check(struct cast_ring *ring, fanwire_status status)
{
    if (status)
        cast_ring_break(ring, fanwire_last_error());
}

void cast_ring_open(struct cast_ring *ring, fanwire_context *context,
                    struct fanwire_group_params *params, size_t slots)
{
    unsigned rights = fanwire_rank(context) ? FANWIRE_READ | FANWIRE_WRITE : FANWIRE_READ;
    void *memory = NULL;

    *ring = (struct cast_ring){
        .context = context,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
    };
    params->size = sizeof(*params);
    params->depth = CAST_SLOTS;
    cast_ring_check(ring, fanwire_region_allocate(context, slots * CAST_MAX_SEGMENT, rights,
                                                  &memory, &ring->region));
    ring->memory = memory;
    if (!ring->broken)
        cast_ring_check(ring, fanwire_group_create(context, params, &ring->group));
}

void cast_ring_poll(struct cast_ring *ring)
{
    if (ring->stopped || !ring->group || !fanwire_group_status(ring->group))
        return;
    ring->stopped = true;
    cast_ring_break(ring, fanwire_last_error());
}

void cast_ring_close(struct cast_ring *ring)
{
    fanwire_group_destroy(ring->group);
    fanwire_region_free(ring->region);
}

void cast_ring_count_filled(struct cast_ring *ring, bool last)
{
    ring->filled++;
    if (last)
        ring->whole = ring->filled;
}

bool cast_ring_await(struct cast_ring *ring)
{
    while (ring->emptied == ring->filled && !ring->broken)
        pthread_cond_wait(&ring->changed, &ring->lock);
    /* A stream that is all here is worth finishing, whatever has become of the others. */
    return !ring->broken || ring->emptied < ring->whole;
}
