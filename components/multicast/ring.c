/*
 * Inside a host, the leader copies each byte once into a ring that stays in the cache, and all the
 * others get it from there. The ring is an ordinary region, so their gets are copies through a
 * mapping.
 */
#include "group.h"

enum {
    SLOT_SIZE = 256 << 10,
    LEAST_FILL = 32 << 10,
    FILLS_PER_OBJECT = 8, /* at least, so that copying in and copying out overlap */
    STREAM_FROM =
        8 << 20, /* a destination of this size would only push the ring out of the cache */
};

static uint64_t slot_offset(uint32_t count)
{
    return (uint64_t)(count % FW_RING_SLOTS) * SLOT_SIZE;
}

static fanwire_status open_ring(fanwire_group *group)
{
    struct fw_ring *ring = &group->ring;

    if (!ring->taken &&
        !(ring->taken = calloc(group->layout.circles[FW_WITHIN_HOST].count, sizeof(*ring->taken))))
        return fw_no_memory();
    return fw_region_allocate(group->context, (size_t)FW_RING_SLOTS * SLOT_SIZE, FANWIRE_READ,
                              &ring->region);
}

static bool has_room(const fanwire_group *group)
{
    for (uint32_t i = 1; i < group->layout.circles[FW_WITHIN_HOST].count; i++)
        if (group->ring.filled - group->ring.taken[i] == FW_RING_SLOTS)
            return false;
    return true;
}

/* One slot in each turn of the task, so that word of it leaves before the next is copied. */
bool fw_ring_fill(struct fw_object *object)
{
    fanwire_group *group = object->group;
    const struct fw_circle *host = &group->layout.circles[FW_WITHIN_HOST];
    struct fw_ring *ring = &group->ring;
    uint64_t length = object->info.length;
    uint64_t fill = fw_min(fw_max(length / FILLS_PER_OBJECT / 4096 * 4096, LEAST_FILL), SLOT_SIZE);
    struct fw_slot slot = {object->info.id, object->ring_offset,
                           fw_min(fill, length - object->ring_offset)};
    fanwire_status status;

    if (!slot.length)
        return true;
    if (object->state != FW_OBJECT_RUNNING ||
        object->prefix * object->plan.block_size < slot.offset + slot.length)
        return false;
    if (!ring->region && (status = open_ring(group))) {
        fw_group_give_up(group, status);
        return false;
    }
    if (!has_room(group))
        return false;
    fw_region_read(object->region, slot.offset,
                   ring->region->ranges[0].address + slot_offset(ring->filled++), slot.length);
    object->ring_offset += slot.length;
    for (uint32_t i = 1; i < host->count; i++)
        fw_tell_slot(group, host->ids[i], &slot);
    fw_group_touch(group);
    return false;
}

bool fw_ring_on_taken(fanwire_group *group, uint32_t from, uint32_t rank, uint32_t count)
{
    const struct fw_circle *host = &group->layout.circles[FW_WITHIN_HOST];
    struct fw_ring *ring = &group->ring;

    if (!ring->region || rank >= host->count || host->ids[rank] != from ||
        ring->filled - count > FW_RING_SLOTS)
        return false;
    ring->taken[rank] = count;
    return true;
}

bool fw_ring_on_slot(fanwire_group *group, const struct fw_handle *handle,
                     const struct fw_slot *slot)
{
    struct fw_ring *ring = &group->ring;

    if (handle->owner != group->layout.circles[FW_WITHIN_HOST].ids[0] || slot->length > SLOT_SIZE ||
        ring->filled - ring->emptied == FW_RING_SLOTS)
        return false;
    ring->handle = *handle;
    ring->slots[ring->filled++ % FW_RING_SLOTS] = *slot;
    return true;
}

static void on_got(struct fw_transfer *get)
{
    fanwire_group *group = FW_CONTAINER(get, fanwire_group, ring.get);
    struct fw_ring *ring = &group->ring;
    struct fw_object *object =
        fw_group_object(group, ring->slots[ring->emptied % FW_RING_SLOTS].object);

    if (get->status == FANWIRE_ERR_ABORTED) {
        fw_transfer_repeat_by_copy(get);
        return;
    }
    /* After any other error the leader has gone or stopped, and word of that is on its way. */
    if (!get->status)
        object->missing -= get->length;
    ring->getting = false;
    ring->emptied++;
    fw_tell_taken(group);
    fw_group_touch(group);
}

static void get_slot(fanwire_group *group, struct fw_object *object, const struct fw_slot *slot)
{
    struct fw_peer *leader = fw_group_peer(group, group->ring.handle.owner);
    struct fw_ring *ring = &group->ring;

    if (!leader)
        return;
    if (!object->info.ring || slot->offset != object->info.length - object->missing ||
        slot->length > object->missing) {
        if (!ring->get.status)
            fw_peer_fail(leader, FANWIRE_ERR_PROTOCOL, "member %u filled its ring out of order",
                         leader->id);
        return;
    }
    ring->getting = true;
    ring->get = (struct fw_transfer){.kind = FW_GET,
                                     .local = object->region,
                                     .local_offset = slot->offset,
                                     .remote = ring->handle,
                                     .remote_offset = slot_offset(ring->emptied),
                                     .length = slot->length,
                                     .stream = object->info.length >= STREAM_FROM,
                                     .done = on_got};
    fw_transfer_start(leader, &ring->get);
}

void fw_ring_empty(fanwire_group *group)
{
    struct fw_ring *ring = &group->ring;

    while (!ring->taken && !ring->getting && ring->emptied != ring->filled) {
        const struct fw_slot *slot = &ring->slots[ring->emptied % FW_RING_SLOTS];
        struct fw_object *object = fw_group_object(group, slot->object);

        if (object && object->declined) {
            object->missing -= fw_min(slot->length, object->missing);
        } else if (slot->object >= group->finished && slot->object < group->stop_at) {
            if (object && object->state == FW_OBJECT_RUNNING)
                get_slot(group, object, slot);
            return;
        }
        ring->emptied++;
        fw_tell_taken(group);
    }
}

void fw_ring_free(struct fw_ring *ring)
{
    if (ring->region)
        fw_region_revoke(ring->region, false, NULL, NULL);
    free(ring->taken);
}
