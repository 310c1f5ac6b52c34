#include "outbox.h"

#include "contrib/cli/cli.h"
#include "deadline.h"
#include "progress.h"

#include <stdlib.h>

enum {
    FIRST_WINDOW = 3,
    MAX_WEIGHT = 64 << 20,
    OBJECT_WEIGHT = 1024, /* about what the library keeps for each segment of a backlog */
    SPARE_SLOT = CAST_SLOTS,
    TICK_MS = 50,
};

static const double PATIENCE = 0.5; /* seconds, with rank 0's own writer */

static struct cast_recipe **recipe_of(const struct cast_outbox *outbox, uint64_t segment)
{
    return &outbox->recipes[segment % FANWIRE_MAX_BACKLOG];
}

static size_t weight_of(const struct cast_recipe *recipe)
{
    return cast_recipe_size(recipe) + OBJECT_WEIGHT;
}

static uint8_t *memory_of(const struct cast_outbox *outbox, unsigned slot)
{
    return outbox->ring->memory + (size_t)slot * CAST_MAX_SEGMENT;
}

void cast_outbox_open(struct cast_outbox *outbox, struct cast_ring *ring, fanwire_context *context,
                      struct fanwire_group_params *params, const struct cast_source *source)
{
    outbox->ring = ring;
    outbox->notes = cast_notes_new();
    outbox->recipes = calloc(FANWIRE_MAX_BACKLOG, sizeof(struct cast_recipe *));
    outbox->alone = fanwire_size(context) == 1;
    outbox->for_writer = outbox->for_laggards =
        (struct cast_rereader){.path = source->path, .source = source->fd, .fd = -1};
    for (unsigned i = 0; i < CAST_SLOTS; i++)
        outbox->slots[i] = i;
    cast_ring_open(ring, context, params, CAST_SLOTS + 1);
    if (!outbox->notes || !outbox->recipes)
        cast_ring_break(ring, "rank 0 is out of memory");
}

static void forget_before(struct cast_outbox *outbox, uint64_t end)
{
    for (; outbox->forgotten < end; outbox->forgotten++) {
        struct cast_recipe *recipe = *recipe_of(outbox, outbox->forgotten);

        outbox->weight -= weight_of(recipe);
        free(recipe);
    }
}

static void forget_and_unlock(struct cast_outbox *outbox)
{
    struct cast_ring *ring = outbox->ring;
    bool writer_is_last = outbox->writer != CAST_WRITER_GONE && ring->emptied < outbox->completed;

    forget_before(outbox, writer_is_last ? ring->emptied : outbox->completed);
    cast_ring_unlock_changed(ring);
}

void cast_outbox_close(struct cast_outbox *outbox)
{
    cast_ring_close(outbox->ring);
    forget_before(outbox, outbox->ring->filled);
    cast_rereader_close(&outbox->for_writer);
    cast_rereader_close(&outbox->for_laggards);
    free(outbox->recipes);
    free(outbox->notes);
}

void cast_outbox_delivered(struct cast_outbox *outbox, const struct fanwire_object *object)
{
    pthread_mutex_lock(&outbox->ring->lock);
    outbox->delivered++;
    outbox->bytes_delivered += object->length;
    cast_ring_unlock_changed(outbox->ring);
}

void cast_outbox_completed(struct cast_outbox *outbox)
{
    pthread_mutex_lock(&outbox->ring->lock);
    outbox->completed++;
    forget_and_unlock(outbox);
}

int cast_outbox_reread(struct cast_outbox *outbox, uint64_t segment, uint64_t offset, void *to,
                       size_t length)
{
    struct cast_error *error = &outbox->reread_error;
    bool said = error->text[0];

    if (!cast_recipe_follow(*recipe_of(outbox, segment), &outbox->for_laggards, offset, to, length,
                            error))
        return 0;
    if (!said)
        cast_say("%s", error->text);
    return -1;
}

/* The window opens gradually, so that the library plans few segments before it knows the link. */
static bool waits_for_members(const struct cast_outbox *outbox)
{
    uint64_t filled = outbox->ring->filled;
    uint64_t under_way = filled - outbox->delivered;

    return under_way == CAST_SLOTS || under_way >= FIRST_WINDOW + outbox->delivered ||
           filled - outbox->forgotten == FANWIRE_MAX_BACKLOG || outbox->weight >= MAX_WEIGHT;
}

static bool waits_for_writer(const struct cast_outbox *outbox)
{
    return outbox->writer == CAST_WRITER_FOLLOWS &&
           outbox->ring->filled - outbox->ring->emptied == CAST_SLOTS;
}

/* The writer may be stuck in the slot that is needed next, so it keeps that one. */
static void leave_writer_behind(struct cast_outbox *outbox)
{
    uint8_t *slot = &outbox->slots[outbox->ring->emptied % CAST_SLOTS];

    outbox->writer = CAST_WRITER_LAGS;
    outbox->writer_slot = *slot;
    *slot = SPARE_SLOT;
}

static void bear_with_writer(struct cast_outbox *outbox)
{
    struct cast_ring *ring = outbox->ring;
    double start = cli_now();
    struct timespec deadline = cast_deadline(TICK_MS);

    if (outbox->held_up >= PATIENCE) {
        leave_writer_behind(outbox);
        return;
    }
    pthread_cond_clockwait(&ring->changed, &ring->lock, CLOCK_MONOTONIC, &deadline);
    outbox->held_up += cli_now() - start;
}

static uint8_t *take(void *user)
{
    struct cast_outbox *outbox = user;
    struct cast_ring *ring = outbox->ring;
    uint8_t *segment;

    pthread_mutex_lock(&ring->lock);
    while (!ring->broken && (waits_for_members(outbox) || waits_for_writer(outbox))) {
        if (waits_for_writer(outbox) && outbox->delivered == ring->filled && !outbox->alone)
            bear_with_writer(outbox);
        else
            pthread_cond_wait(&ring->changed, &ring->lock);
    }
    segment = ring->broken ? NULL : memory_of(outbox, outbox->slots[ring->filled % CAST_SLOTS]);
    pthread_mutex_unlock(&ring->lock);
    return segment;
}

static void give(void *user, size_t length, bool last)
{
    struct cast_outbox *outbox = user;
    struct cast_ring *ring = outbox->ring;
    unsigned slot = outbox->slots[ring->filled % CAST_SLOTS];
    struct cast_recipe *recipe = cast_recipe_make(outbox->notes, memory_of(outbox, slot), length);

    if (!recipe) {
        cast_ring_break(ring, "rank 0 is out of memory");
        return;
    }
    pthread_mutex_lock(&ring->lock);
    *recipe_of(outbox, ring->filled) = recipe;
    outbox->weight += weight_of(recipe);
    outbox->bytes_filled += length;
    cast_ring_count_filled(ring, last);
    cast_ring_unlock_changed(ring);
    cast_ring_check(ring, fanwire_group_send_region(ring->group, ring->region,
                                                    (uint64_t)slot * CAST_MAX_SEGMENT, length,
                                                    last ? CAST_TAG_LAST : 0, NULL));
}

static void note(void *, const char *message)
{
    cast_say("%s", message);
}

static void cite(void *user, const struct cast_citation *citation)
{
    struct cast_outbox *outbox = user;

    cast_notes_add(outbox->notes, citation);
}

struct cast_sink cast_outbox_sink(struct cast_outbox *outbox)
{
    return (struct cast_sink){outbox, take, give, note, cite};
}

const uint8_t *cast_outbox_next(void *user, size_t *length, struct cast_error *error)
{
    struct cast_outbox *outbox = user;
    struct cast_ring *ring = outbox->ring;
    const struct cast_recipe *recipe;
    uint8_t *segment;
    bool lags;

    pthread_mutex_lock(&ring->lock);
    recipe = cast_ring_await(ring) ? *recipe_of(outbox, ring->emptied) : NULL;
    lags = outbox->writer == CAST_WRITER_LAGS;
    segment =
        memory_of(outbox, lags ? outbox->writer_slot : outbox->slots[ring->emptied % CAST_SLOTS]);
    pthread_mutex_unlock(&ring->lock);
    if (!recipe)
        return NULL;
    *length = cast_recipe_length(recipe);
    return lags && cast_recipe_follow(recipe, &outbox->for_writer, 0, segment, *length, error)
               ? NULL
               : segment;
}

void cast_outbox_release(void *user, bool last)
{
    struct cast_outbox *outbox = user;

    pthread_mutex_lock(&outbox->ring->lock);
    if (last)
        outbox->writer = CAST_WRITER_GONE;
    else
        outbox->ring->emptied++;
    forget_and_unlock(outbox);
}
