/* Regions: their names, their memory and their registrations. */
#include "copy.h"
#include "transfer.h"

enum {
    NO_SLOT = 0, /* ids start at 1, so that a zeroed handle names nothing */
    MAX_SLOTS = 1 << 24,
    SMALL_REGION = sizeof(fanwire_region) + 2 * sizeof(struct fw_range),
    /* Registering a range costs about as much as copying this many bytes through frames. */
    WORTH_REGISTERING = 32 << 10,
    FEW_RANGES = 1024,
    MAX_REGISTERED_RANGES = 16384, /* their keys must fit in one message */
};

static fanwire_status grow_slots(fanwire_context *context)
{
    uint32_t first = fw_max(context->slot_count, 1), count = fw_max(2 * first, 64);
    struct fw_region_slot *slots;

    if (count > MAX_SLOTS)
        return fw_fail(FANWIRE_ERR_LIMIT, "a context can have at most %d regions", MAX_SLOTS - 1);
    if (!(slots = realloc(context->slots, count * sizeof(*slots))))
        return fw_no_memory();
    slots[NO_SLOT] = (struct fw_region_slot){};
    for (uint32_t id = first; id < count; id++)
        slots[id] = (struct fw_region_slot){.next_free = id + 1 < count ? id + 1 : NO_SLOT};
    context->slots = slots;
    context->slot_count = count;
    context->free_slot = first;
    return FANWIRE_OK;
}

static fanwire_status region_new(fanwire_context *context, size_t ranges, unsigned rights,
                                 fanwire_region **out)
{
    fanwire_status status = context->free_slot ? FANWIRE_OK : grow_slots(context);
    struct fw_region_slot *slot;
    fanwire_region *region;
    size_t size;

    if (status)
        return status;
    size = sizeof(*region) + (fw_max(ranges, 1) + 1) * sizeof(region->ranges[0]);
    if (!(region = fw_pool_take(&context->spare_regions, size, SMALL_REGION)))
        return fw_no_memory();
    slot = &context->slots[context->free_slot];
    *region = (fanwire_region){
        .context = context, .root = region, .users = 1, .memory.fd = -1, .size = size};
    region->ranges[0] = (struct fw_range){};
    region->handle = (struct fw_handle){.owner = context->self->id,
                                        .id = context->free_slot,
                                        .generation = ++slot->generation,
                                        .rights = rights,
                                        .incarnation = context->self->incarnation};
    TAILQ_INIT(&region->grants);
    TAILQ_INIT(&region->holds);
    TAILQ_INIT(&region->replies);
    context->free_slot = slot->next_free;
    *out = slot->region = region;
    return FANWIRE_OK;
}

static fanwire_status check_ranges(const struct iovec *ranges, size_t count)
{
    uint64_t total = 0;

    if (count > FANWIRE_MAX_RANGES)
        return fw_fail(FANWIRE_ERR_LIMIT, "%zu ranges are more than the limit of %d", count,
                       FANWIRE_MAX_RANGES);
    if (count && !ranges)
        return fw_fail(FANWIRE_ERR_INVALID, "the list of ranges is NULL");
    for (size_t i = 0; i < count; i++) {
        size_t length = ranges[i].iov_len;

        if (length && (!ranges[i].iov_base || !fw_within(total, length, INT64_MAX) ||
                       !fw_within((uintptr_t)ranges[i].iov_base, length, UINTPTR_MAX)))
            return fw_fail(FANWIRE_ERR_INVALID, "range %zu is NULL or impossibly long", i);
        total += length;
    }
    return FANWIRE_OK;
}

fanwire_status fw_region_wrap(fanwire_context *context, const struct iovec *ranges, size_t count,
                              unsigned rights, fanwire_region **out)
{
    fanwire_status status;
    fanwire_region *region;
    const uint8_t *end = NULL;

    if ((status = check_ranges(ranges, count)) ||
        (status = region_new(context, count, rights, &region)))
        return status;
    for (const struct iovec *range = ranges; count--; range++) {
        if (!range->iov_len)
            continue;
        if (range->iov_base != end)
            region->ranges[region->count++] =
                (struct fw_range){range->iov_base, region->handle.length};
        end = (const uint8_t *)range->iov_base + range->iov_len;
        region->handle.length += range->iov_len;
    }
    region->ranges[region->count] = (struct fw_range){NULL, region->handle.length};
    *out = region;
    return FANWIRE_OK;
}

fanwire_status fw_region_allocate(fanwire_context *context, size_t length, unsigned rights,
                                  fanwire_region **out)
{
    struct fw_memory memory;
    fanwire_status status =
        fw_memory_allocate(context, length, rights & FANWIRE_REGION_CONTIGUOUS, &memory);

    if (status)
        return status;
    status = fw_region_wrap(context, &(struct iovec){memory.address, length}, 1,
                            rights & ~FANWIRE_REGION_CONTIGUOUS, out);
    if (status) {
        fw_memory_free(&memory);
        return status;
    }
    (*out)->memory = memory;
    (*out)->lasting = true;
    return FANWIRE_OK;
}

fanwire_status fw_region_window(fanwire_region *root, uint64_t offset, uint64_t length,
                                unsigned rights, fanwire_region **out)
{
    fanwire_status status;

    if (!fw_within(offset, length, root->handle.length))
        return fw_fail(FANWIRE_ERR_RANGE,
                       "%ju bytes at offset %ju do not fit a region of %ju bytes",
                       (uintmax_t)length, (uintmax_t)offset, (uintmax_t)root->handle.length);
    if (rights & ~root->handle.rights)
        return fw_fail(FANWIRE_ERR_ACCESS, "a destination's region needs FANWIRE_WRITE");
    if ((status = region_new(root->context, 0, rights, out)))
        return status;
    (*out)->root = root;
    (*out)->base = offset;
    (*out)->handle.length = length;
    fw_region_hold(root);
    return FANWIRE_OK;
}

void fw_region_truncate(fanwire_region *region, uint64_t length)
{
    if (region->root == region) {
        region->count = length ? fw_region_index(region, length - 1) + 1 : 0;
        region->ranges[region->count].start = length;
    }
    region->handle.length = length;
}

static void unpin(struct fw_pin *pin, size_t count)
{
    pin->worker->registrations -= count;
    while (count)
        pin->worker->plugin->mr_dereg(pin->mrs[--count]);
}

static void region_free(fanwire_region *region)
{
    for (struct fw_pin *next, *pin = region->pins; pin; pin = next) {
        next = pin->next;
        unpin(pin, pin->usable ? region->count : 0);
        free(pin);
    }
    fw_memory_free(&region->memory);
    if (region->released)
        *region->released = true;
    if (region->on_release)
        fw_defer(region->context, region->on_release);
    fw_pool_give(&region->context->spare_regions, region, region->size, SMALL_REGION);
}

void fw_region_hold(fanwire_region *region)
{
    region->users++;
}

void fw_region_drop(fanwire_region *region)
{
    while (region && !--region->users) {
        fanwire_region *root = region->root == region ? NULL : region->root;

        region_free(region);
        region = root;
    }
}

void fw_region_revoke(fanwire_region *region, bool fence, bool *released, struct fw_task *task)
{
    fanwire_context *context = region->context;
    struct fw_region_slot *slot = &context->slots[region->handle.id];

    slot->region = NULL;
    slot->next_free = context->free_slot;
    context->free_slot = region->handle.id;
    region->released = released;
    region->on_release = task;
    /* Deregistration fences a root. A window shares its root's keys, so its endpoints must go. */
    fw_grants_revoke(region, fence && region->root != region);
    fw_holds_revoke(region);
    fw_replies_revoke(region);
    fw_region_drop(region);
}

void fw_regions_free(fanwire_context *context)
{
    for (uint32_t id = 0; id < context->slot_count; id++)
        if (context->slots[id].region)
            fw_region_revoke(context->slots[id].region, false, NULL, NULL);
    free(context->slots);
}

fanwire_status fw_region_find(fanwire_context *context, uint32_t id, uint32_t generation,
                              unsigned rights, uint64_t end, fanwire_region **out)
{
    fanwire_region *region = id < context->slot_count ? context->slots[id].region : NULL;

    if (!region || region->handle.generation != generation || rights & ~region->handle.rights)
        return FANWIRE_ERR_ACCESS;
    *out = region;
    return end <= region->handle.length ? FANWIRE_OK : FANWIRE_ERR_RANGE;
}

size_t fw_search_starts(const void *items, size_t count, size_t item_size, uint64_t offset)
{
    size_t low = 0;

    while (count - low > 1) {
        size_t middle = low + (count - low) / 2;

        if (*(const uint64_t *)((const char *)items + middle * item_size) <= offset)
            low = middle;
        else
            count = middle;
    }
    return low;
}

size_t fw_region_index(const fanwire_region *region, uint64_t offset)
{
    const fanwire_region *root = region->root;

    return fw_search_starts(&root->ranges[0].start, root->count, sizeof(root->ranges[0]),
                            region->base + offset);
}

struct iovec fw_region_span(const fanwire_region *region, uint64_t offset, uint64_t limit)
{
    const struct fw_range *range = &region->root->ranges[fw_region_index(region, offset)];
    uint64_t at = region->base + offset;

    return (struct iovec){range->address + (at - range->start), fw_min(limit, range[1].start - at)};
}

void fw_region_read(const fanwire_region *region, uint64_t offset, void *to, uint64_t length,
                    typeof(memcpy) *copy)
{
    for (uint64_t done = 0; done < length;) {
        struct iovec span = fw_region_span(region, offset + done, length - done);

        copy((uint8_t *)to + done, span.iov_base, span.iov_len);
        done += span.iov_len;
    }
}

void fw_region_write(fanwire_region *region, uint64_t offset, const void *from, uint64_t length,
                     bool stream)
{
    for (uint64_t done = 0; done < length;) {
        struct iovec span = fw_region_span(region, offset + done, length - done);

        if (stream)
            fw_copy_past_cache(span.iov_base, (const uint8_t *)from + done, span.iov_len);
        else
            memmove(span.iov_base, (const uint8_t *)from + done, span.iov_len);
        done += span.iov_len;
    }
}

static bool worth_pinning(const fanwire_region *root, const struct fw_worker *worker)
{
    if (!root->count || root->count > MAX_REGISTERED_RANGES)
        return false;
    if (!(worker->device->info.capabilities & (FANWIRE_CAP_WRITE | FANWIRE_CAP_READ)))
        return root->memory.fd >= 0 && worker->device->info.capabilities & FANWIRE_CAP_MAP;
    return (root->lasting && root->count <= FEW_RANGES) ||
           root->handle.length / root->count >= WORTH_REGISTERING;
}

static fanwire_status register_range(const fanwire_region *root, struct fw_pin *pin, size_t i)
{
    const struct fw_worker *worker = pin->worker;
    struct fanwire_memory memory = {
        .size = sizeof(memory),
        .address = root->ranges[i].address,
        .length = root->ranges[i + 1].start - root->ranges[i].start,
        .rights = root->handle.rights,
        .local_write = pin->local_write,
        .fd = root->memory.fd,
    };

    if (worker->device->info.max_region && memory.length > worker->device->info.max_region)
        return fw_fail(FANWIRE_ERR_LIMIT, "the device takes at most %ju bytes in one range",
                       (uintmax_t)worker->device->info.max_region);
    return worker->plugin->mr_reg(worker->handle, &memory, &pin->mrs[i]);
}

const struct fw_pin *fw_region_pin(fanwire_region *region, struct fw_worker *worker, bool to_fill)
{
    fanwire_region *root = region->root;
    struct fw_pin *pin;
    size_t done = 0;

    for (pin = root->pins; pin; pin = pin->next)
        if (pin->worker == worker && (pin->local_write || !to_fill))
            return pin->usable ? pin : NULL;
    if (!worth_pinning(root, worker) ||
        !(pin = malloc(sizeof(*pin) + root->count * sizeof(struct fanwire_mr *))))
        return NULL;
    pin->worker = worker;
    pin->local_write = to_fill || root->handle.rights & FANWIRE_WRITE;
    pin->next = root->pins;
    root->pins = pin;
    while (done < root->count && !register_range(root, pin, done))
        done++;
    worker->registrations += done;
    pin->usable = done == root->count;
    if (pin->usable)
        return pin;
    fw_log(&root->context->env, worker->warned ? FANWIRE_LOG_DEBUG : FANWIRE_LOG_WARN,
           "copying, because memory cannot be registered with %s: %s", worker->device->name,
           fanwire_last_error());
    worker->warned = true;
    unpin(pin, done);
    return NULL;
}
