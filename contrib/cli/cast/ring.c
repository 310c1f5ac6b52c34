#include "ring.h"

#include "stream.h"

enum {
    TAG_LAST = 1,
    FIRST_WINDOW = 3,
};

static uint64_t offset_of(uint64_t segment)
{
    return segment % CAST_SLOTS * CAST_MAX_SEGMENT;
}

static void unlock_changed(struct cast_ring *ring)
{
    pthread_mutex_unlock(&ring->lock);
    pthread_cond_broadcast(&ring->changed);
}

void cast_ring_break(struct cast_ring *ring, uint32_t suspect, const char *cause)
{
    pthread_mutex_lock(&ring->lock);
    if (!ring->broken) {
        cast_fail(&ring->cause, "%s", cause);
        ring->suspect = suspect;
        ring->broken = true;
    }
    unlock_changed(ring);
    fanwire_wake(ring->context);
}

static void check(struct cast_ring *ring, fanwire_status status)
{
    if (status)
        cast_ring_break(ring, FANWIRE_NOBODY, fanwire_last_error());
}

/* Gives the announced segments the slots that are free. Drops the lock that it is called with. */
static void accept_and_unlock(struct cast_ring *ring)
{
    uint64_t first = ring->accepted;
    uint64_t end = ring->emptied + CAST_SLOTS;

    if (end > ring->announced)
        end = ring->announced;
    ring->accepted = end;
    pthread_mutex_unlock(&ring->lock);
    for (uint64_t id = first; id < end; id++)
        check(ring,
              fanwire_group_accept_region(&(struct fanwire_object){.group = ring->group, .id = id},
                                          ring->region, offset_of(id), NULL));
}

static void on_incoming(void *user, const struct fanwire_object *object)
{
    struct cast_ring *ring = user;

    if (object->length > CAST_MAX_SEGMENT) {
        cast_ring_break(ring, object->sender, "rank 0 is not running this version of cast");
        return;
    }
    ring->started = true;
    pthread_mutex_lock(&ring->lock);
    if (!ring->broken)
        ring->announced++;
    accept_and_unlock(ring);
}

static void on_failure(void *user, const struct fanwire_result *result)
{
    cast_ring_break(user, result->suspect, result->message);
}

static void fill(struct cast_ring *ring, size_t length, bool last)
{
    pthread_mutex_lock(&ring->lock);
    if (!ring->broken) {
        ring->lengths[ring->filled++ % CAST_SLOTS] = length;
        ring->bytes_filled += length;
        ring->ended = last;
    }
    unlock_changed(ring);
}

static void on_completion(void *user, const struct fanwire_object *object,
                          const struct fanwire_result *result)
{
    struct cast_ring *ring = user;

    if (result->status) {
        on_failure(ring, result);
    } else if (!ring->sender) {
        fill(ring, object->length, object->tag == TAG_LAST);
    } else {
        pthread_mutex_lock(&ring->lock);
        ring->delivered++;
        ring->bytes_delivered += object->length;
        ring->all_delivered = object->tag == TAG_LAST;
        unlock_changed(ring);
    }
}

void cast_ring_open(struct cast_ring *ring, fanwire_context *context, bool no_writer)
{
    struct fanwire_group_params params = {
        .size = sizeof(params),
        .flags = FANWIRE_GROUP_STRICT,
        .depth = CAST_SLOTS,
        .incoming = on_incoming,
        .completion = on_completion,
        .failure = on_failure,
        .user = ring,
    };
    void *memory = NULL;

    *ring = (struct cast_ring){
        .context = context,
        .sender = fanwire_rank(context) == 0,
        .no_writer = no_writer,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
    };
    check(ring, fanwire_region_allocate(context, (size_t)CAST_SLOTS * CAST_MAX_SEGMENT,
                                        ring->sender ? FANWIRE_READ : FANWIRE_READ | FANWIRE_WRITE,
                                        &memory, &ring->region));
    ring->memory = memory;
    if (!ring->broken)
        check(ring, fanwire_group_create(context, &params, &ring->group));
}

void cast_ring_poll(struct cast_ring *ring)
{
    if (!ring->broken)
        check(ring, fanwire_group_status(ring->group));
}

void cast_ring_close(struct cast_ring *ring)
{
    fanwire_group_destroy(ring->group);
    fanwire_region_free(ring->region);
}

/* The window opens gradually, so that the library plans few segments before it knows the link. */
static bool is_full(const struct cast_ring *ring)
{
    uint64_t under_way = ring->filled - ring->delivered;

    return under_way == CAST_SLOTS || under_way >= FIRST_WINDOW + ring->delivered ||
           (!ring->no_writer && ring->filled - ring->emptied == CAST_SLOTS);
}

uint8_t *cast_ring_take(struct cast_ring *ring)
{
    uint8_t *segment;

    pthread_mutex_lock(&ring->lock);
    while (!ring->broken && is_full(ring))
        pthread_cond_wait(&ring->changed, &ring->lock);
    segment = ring->broken ? NULL : ring->memory + offset_of(ring->filled);
    pthread_mutex_unlock(&ring->lock);
    return segment;
}

void cast_ring_give(struct cast_ring *ring, size_t length, bool last)
{
    check(ring, fanwire_group_send_region(ring->group, ring->region, offset_of(ring->filled),
                                          length, last ? TAG_LAST : 0, NULL));
    fill(ring, length, last);
}

const uint8_t *cast_ring_next(struct cast_ring *ring, size_t *length)
{
    const uint8_t *segment = NULL;

    pthread_mutex_lock(&ring->lock);
    while (ring->emptied == ring->filled && !ring->ended && !ring->broken)
        pthread_cond_wait(&ring->changed, &ring->lock);
    /* A stream that is all here is worth finishing, whatever has become of the others. */
    if (ring->emptied < ring->filled && (ring->ended || !ring->broken)) {
        segment = ring->memory + offset_of(ring->emptied);
        *length = ring->lengths[ring->emptied % CAST_SLOTS];
    }
    pthread_mutex_unlock(&ring->lock);
    return segment;
}

void cast_ring_release(struct cast_ring *ring)
{
    pthread_mutex_lock(&ring->lock);
    ring->emptied++;
    accept_and_unlock(ring);
    pthread_cond_broadcast(&ring->changed);
}
