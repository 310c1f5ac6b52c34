/*
 * Inside a host, the leader copies each byte once into a ring that stays in the cache, and all the
 * others get it from there. The ring is an ordinary region, so their gets are copies through a
 * mapping. Each epoch has a fresh one, since a reader that has been left behind may yet look.
 *
 * An object that fits is put there at once. For a larger one the leader would have to wait for the
 * readers anyway, so it first hears what each of them wants.
 */
#include "core/copy.h"
#include "protocol.h"

enum {
    LEAST_FILL = 32 << 10,
    FILLS_PER_OBJECT = 8, /* at least, so that copying in and copying out overlap */
    SLOTS_PER_READER = 4,
};

static const struct fw_circle *host_of(const struct fw_stream *stream)
{
    return &stream->layout.circles[FW_WITHIN_HOST];
}

/* For one receiver, frames make the same two copies with fewer words; they lack only its head
 * start. */
bool fw_ring_suits(const struct fw_object *object)
{
    const struct fw_stream *stream = object->stream;
    uint64_t length = object->info.length;

    return stream->group->params.algorithm == FANWIRE_ALGORITHM_AUTO &&
           !(stream->lineup.count == 2 && length > 2 * LEAST_FILL && length <= FW_RING_SIZE);
}

void fw_ring_prepare(struct fw_object *object)
{
    const struct fw_circle *host = host_of(object->stream);
    struct fw_part *part = &object->part;

    part->by_claim = object->resumed || object->info.length > FW_RING_SIZE;
    part->in_ring = !host->rank || !part->by_claim;
    if (host->rank || !part->by_claim)
        return;
    part->ring_offset = object->info.length;
    if (!(part->claims = malloc(host->count * sizeof(*part->claims)))) {
        fw_stream_give_up(object->stream, fw_no_memory());
        return;
    }
    for (uint32_t rank = 0; rank < host->count; rank++)
        part->claims[rank] = FW_CLAIM_DUE;
}

static bool is_reader(const struct fw_stream *stream, uint32_t id, uint32_t rank)
{
    const struct fw_circle *host = host_of(stream);

    return !host->rank && rank && rank < host->count && host->ids[rank] == id;
}

bool fw_ring_on_claim(struct fw_object *object, uint32_t from, uint32_t rank, uint32_t claim)
{
    struct fw_part *part = &object->part;

    if (!is_reader(object->stream, from, rank) || !part->claims ||
        part->claims[rank] != FW_CLAIM_DUE ||
        (claim >= object->blocks && claim != FW_CLAIM_VIEW && claim != FW_CLAIM_NOTHING))
        return false;
    part->claims[rank] = claim;
    part->claim_count++;
    part->viewers += claim == FW_CLAIM_VIEW;
    if (claim < object->blocks)
        part->ring_offset = fw_min(part->ring_offset, claim * object->plan.block_size);
    return true;
}

static fanwire_status open_ring(struct fw_stream *stream)
{
    struct fw_ring *ring = &stream->ring;

    if (!ring->pending && !(ring->pending = calloc(host_of(stream)->count, sizeof(*ring->pending))))
        return fw_no_memory();
    return fw_region_allocate(stream->context, FW_RING_SIZE, FANWIRE_READ, &ring->region);
}

/*
 * A bit for each slot that the object may use. Few stay in the cache more surely, and do for a
 * leader that has to wait for its readers anyway; but each of those may be held up for a while.
 */
static unsigned slots_for(const struct fw_object *object)
{
    uint32_t few = SLOTS_PER_READER * (host_of(object->stream)->count - 1);
    bool waits =
        object->part.by_claim || (object->stream->command && object->info.length > FW_SLOT_SIZE);

    return (1U << (waits ? fw_min(few, FW_RING_SLOTS) : FW_RING_SLOTS)) - 1;
}

static unsigned free_slots(const struct fw_object *object)
{
    const struct fw_ring *ring = &object->stream->ring;
    unsigned slots = slots_for(object);

    for (uint32_t rank = 1; rank < host_of(object->stream)->count; rank++)
        slots &= ~ring->pending[rank];
    return slots;
}

static bool wants(const struct fw_object *object, uint32_t rank, uint64_t end)
{
    const struct fw_part *part = &object->part;

    return !part->by_claim || (part->claims[rank] < object->blocks &&
                               part->claims[rank] * object->plan.block_size < end);
}

/* One slot in each turn of the task, so that word of it leaves before the next is copied. */
static void fill_slot(struct fw_object *object)
{
    struct fw_stream *stream = object->stream;
    const struct fw_circle *host = host_of(stream);
    struct fw_ring *ring = &stream->ring;
    uint64_t length = object->info.length, offset = object->part.ring_offset;
    uint64_t fill =
        fw_min(fw_max(length / FILLS_PER_OBJECT / 4096 * 4096, LEAST_FILL), FW_SLOT_SIZE);
    struct fw_slot slot = {
        .object = object->info.id, .offset = offset, .length = fw_min(fill, length - offset)};
    unsigned choice;
    fanwire_status status;

    if (fw_object_extent(object) < offset + slot.length)
        return;
    if (!ring->region && (status = open_ring(stream))) {
        fw_stream_give_up(stream, status);
        return;
    }
    if (!(choice = free_slots(object)))
        return;
    slot.index = __builtin_ctz(choice);
    fw_region_read(object->region, offset,
                   ring->region->ranges[0].address + (size_t)slot.index * FW_SLOT_SIZE, slot.length,
                   fw_copy_staged);
    ring->filled++;
    object->part.ring_offset += slot.length;
    for (uint32_t rank = 1; rank < host->count; rank++) {
        if (!wants(object, rank, offset + slot.length))
            continue;
        ring->pending[rank] |= 1 << slot.index;
        fw_tell_slot(stream, host->ids[rank], &slot);
    }
    fw_stream_touch(stream);
}

bool fw_ring_fill(struct fw_object *object)
{
    struct fw_part *part = &object->part;

    if (!part->in_ring)
        return true;
    if (object->state != FW_OBJECT_RUNNING ||
        (part->by_claim && part->claim_count + 1 < host_of(object->stream)->count))
        return false;
    if (part->viewers && fw_view_show(object))
        part->viewers = 0;
    if (part->ring_offset < object->info.length)
        fill_slot(object);
    else
        part->in_ring = part->viewers;
    return !part->in_ring;
}

bool fw_ring_waits_for(const struct fw_object *object, uint32_t rank)
{
    const struct fw_stream *stream = object->stream;
    const struct fw_ring *ring = &stream->ring;
    const struct fw_part *part = &object->part;

    return (part->claims && part->claims[rank] == FW_CLAIM_DUE) ||
           (ring->filled == stream->watch.filled && ring->pending &&
            !(slots_for(object) & ~ring->pending[rank]));
}

bool fw_ring_on_taken(struct fw_stream *stream, uint32_t from, uint32_t rank, unsigned index)
{
    if (!stream->ring.pending || !is_reader(stream, from, rank) || index >= FW_RING_SLOTS)
        return false;
    stream->ring.pending[rank] &= ~(1 << index);
    return true;
}

bool fw_ring_on_slot(struct fw_stream *stream, const struct fw_handle *handle,
                     const struct fw_slot *slot)
{
    struct fw_ring *ring = &stream->ring;

    if (stream->lagging || stream->command || handle->owner != host_of(stream)->ids[0] ||
        slot->length > FW_SLOT_SIZE || slot->index >= FW_RING_SLOTS ||
        ring->filled - ring->emptied == FW_RING_SLOTS)
        return false;
    ring->handle = *handle;
    ring->slots[ring->filled++ % FW_RING_SLOTS] = *slot;
    return true;
}

static const struct fw_slot *next_slot(const struct fw_ring *ring)
{
    return &ring->slots[ring->emptied % FW_RING_SLOTS];
}

static void pass_slot(struct fw_stream *stream, struct fw_object *object)
{
    const struct fw_slot *slot = next_slot(&stream->ring);

    if (object) {
        object->part.ring_offset = slot->offset + slot->length;
        object->part.in_ring &= object->part.ring_offset < object->info.length;
    }
    stream->ring.emptied++;
    fw_tell_taken(stream, slot->index);
}

static void on_got(struct fw_transfer *get)
{
    struct fw_stream *stream = FW_CONTAINER(get, struct fw_stream, get);
    bool current = stream->get_epoch == stream->epoch && stream->ring.filled;
    struct fw_object *object =
        current ? fw_stream_object(stream, next_slot(&stream->ring)->object) : NULL;

    if (object && object->region != get->local)
        object = NULL;
    if (object && get->status == FANWIRE_ERR_ABORTED) {
        fw_transfer_repeat_by_copy(get);
        return;
    }
    stream->get_epoch = 0;
    fw_stream_touch(stream);
    if (object && !get->status)
        fw_intake_extend(object, get->local_offset + get->length);
    /* Then the leader has gone, or gone on to a new epoch, and word of that is on its way. */
    if (object && get->status && !fw_object_is_whole(object))
        stream->ring.broken = true;
    else if (current)
        pass_slot(stream, object);
}

static void get_slot(struct fw_stream *stream, struct fw_object *object, const struct fw_slot *slot)
{
    struct fw_peer *leader = fw_stream_peer(stream, stream->ring.handle.owner);

    if (!leader)
        return;
    if (!object->region ||
        slot->offset > fw_max(object->part.ring_offset, fw_object_extent(object)) ||
        !fw_within(slot->offset, slot->length, object->info.length)) {
        fw_peer_fail(leader, FANWIRE_ERR_PROTOCOL, "member %u filled its ring out of order",
                     leader->id);
        return;
    }
    stream->get_epoch = stream->epoch;
    stream->get = (struct fw_transfer){.kind = FW_GET,
                                       .local = object->region,
                                       .local_offset = slot->offset,
                                       .remote = stream->ring.handle,
                                       .remote_offset = (uint64_t)slot->index * FW_SLOT_SIZE,
                                       .length = slot->length,
                                       .stream = object->info.length >= FW_STREAM_FROM,
                                       .done = on_got};
    fw_transfer_start(leader, &stream->get);
}

void fw_ring_empty(struct fw_stream *stream)
{
    struct fw_ring *ring = &stream->ring;

    while (!ring->pending && !stream->get_epoch && !ring->broken && ring->emptied != ring->filled) {
        const struct fw_slot *slot = next_slot(ring);
        struct fw_object *object = fw_stream_object(stream, slot->object);

        if (slot->object >= stream->announced || (object && object->state != FW_OBJECT_RUNNING))
            return;
        if (object && fw_intake_wants(object)) {
            get_slot(stream, object, slot);
            return;
        }
        pass_slot(stream, object);
    }
}

void fw_ring_reset(struct fw_stream *stream)
{
    struct fw_ring *ring = &stream->ring;

    if (ring->region)
        fw_region_revoke(ring->region, false, NULL, NULL);
    free(ring->pending);
    *ring = (struct fw_ring){};
    if (stream->get_epoch)
        fw_transfer_cancel(&stream->get, true);
}
