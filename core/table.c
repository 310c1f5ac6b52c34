/* Address tables: from a range of global addresses to the runs of a put or a get. */
#include "operation.h"

struct part {
    uint64_t start; /* in a mapping that is laid end to end */
    struct fw_handle handle;
};

struct mapping {
    uint64_t address, length, stripe;
    struct part *parts;
    size_t count;
};

struct fanwire_table {
    pthread_mutex_t lock;
    struct mapping *mappings; /* by rising address */
    size_t count;
};

/* Runs are counted in a first pass, when there is no `next`, and stored in a second. */
struct cutter {
    struct fw_run *next;
    size_t count;
    uint64_t pieces;
    fanwire_region *local;
    uint64_t local_offset;
};

fanwire_status fanwire_table_create(fanwire_table **table)
{
    if (!table)
        return fw_fail(FANWIRE_ERR_INVALID, "there is no place for the table");
    if (!(*table = calloc(1, sizeof(**table))))
        return fw_no_memory();
    pthread_mutex_init(&(*table)->lock, NULL);
    return FANWIRE_OK;
}

void fanwire_table_destroy(fanwire_table *table)
{
    if (!table)
        return;
    for (size_t i = 0; i < table->count; i++)
        free(table->mappings[i].parts);
    free(table->mappings);
    pthread_mutex_destroy(&table->lock);
    free(table);
}

/* How many mappings start at or below `address`. */
static size_t count_up_to(const fanwire_table *table, uint64_t address)
{
    size_t i = fw_search_starts(table->mappings, table->count, sizeof(struct mapping), address);

    return table->count && table->mappings[i].address <= address ? i + 1 : 0;
}

static fanwire_status find(const fanwire_table *table, uint64_t address, struct mapping **mapping)
{
    size_t count = count_up_to(table, address);

    if (!count || address - table->mappings[count - 1].address >= table->mappings[count - 1].length)
        return fw_fail(FANWIRE_ERR_NOT_FOUND, "nothing is mapped at %#jx", (uintmax_t)address);
    *mapping = &table->mappings[count - 1];
    return FANWIRE_OK;
}

static fanwire_status lay_out(struct mapping *mapping, const struct fanwire_handle *handles)
{
    for (size_t i = 0; i < mapping->count; i++) {
        struct part *part = &mapping->parts[i];

        if (fw_handle_unpack(&handles[i], &part->handle))
            return fw_fail(FANWIRE_ERR_INVALID, "handle %zu is not that of a region", i);
        if (mapping->stripe && (part->handle.length != mapping->parts[0].handle.length ||
                                part->handle.length % mapping->stripe))
            return fw_fail(FANWIRE_ERR_INVALID,
                           "region %zu has %ju bytes; all must have one multiple of the stripe", i,
                           (uintmax_t)part->handle.length);
        if (!fw_within(mapping->address + mapping->length, part->handle.length, UINT64_MAX))
            return fw_fail(FANWIRE_ERR_RANGE, "the mapping runs past the last address");
        part->start = mapping->length;
        mapping->length += part->handle.length;
    }
    return mapping->length ? FANWIRE_OK : fw_fail(FANWIRE_ERR_INVALID, "the regions are empty");
}

static fanwire_status insert(fanwire_table *table, const struct mapping *mapping)
{
    size_t at = count_up_to(table, mapping->address + mapping->length - 1);
    struct mapping *all = table->mappings;

    if (at && all[at - 1].address + all[at - 1].length > mapping->address)
        return fw_fail(FANWIRE_ERR_RANGE, "it would overlap the mapping at %#jx",
                       (uintmax_t)all[at - 1].address);
    if (!(all = realloc(all, (table->count + 1) * sizeof(*all))))
        return fw_no_memory();
    table->mappings = all;
    memmove(all + at + 1, all + at, (table->count++ - at) * sizeof(*all));
    all[at] = *mapping;
    return FANWIRE_OK;
}

fanwire_status fanwire_table_map(fanwire_table *table, uint64_t address,
                                 const struct fanwire_handle *handles, size_t count,
                                 uint64_t stripe)
{
    struct mapping mapping = {.address = address, .stripe = stripe, .count = count};
    fanwire_status status;

    if (!handles || !count || count > FANWIRE_MAX_RANGES)
        return fw_fail(count > FANWIRE_MAX_RANGES ? FANWIRE_ERR_LIMIT : FANWIRE_ERR_INVALID,
                       "a mapping needs 1 to %d handles", FANWIRE_MAX_RANGES);
    if (!(mapping.parts = malloc(count * sizeof(*mapping.parts))))
        return fw_no_memory();
    pthread_mutex_lock(&table->lock);
    if ((status = lay_out(&mapping, handles)) || (status = insert(table, &mapping)))
        free(mapping.parts);
    pthread_mutex_unlock(&table->lock);
    return status;
}

fanwire_status fanwire_table_unmap(fanwire_table *table, uint64_t address)
{
    struct mapping *it;
    fanwire_status status = FANWIRE_OK;

    pthread_mutex_lock(&table->lock);
    if (find(table, address, &it) || it->address != address) {
        status = fw_fail(FANWIRE_ERR_NOT_FOUND, "no mapping starts at %#jx", (uintmax_t)address);
    } else {
        free(it->parts);
        memmove(it, it + 1, (table->mappings + --table->count - it) * sizeof(*it));
    }
    pthread_mutex_unlock(&table->lock);
    return status;
}

/* The bytes from `at` in the mapping to the end of their stripe or region. */
static struct fw_run locate(const struct mapping *mapping, uint64_t at)
{
    uint64_t stripe = mapping->stripe;
    const struct part *part =
        &mapping
             ->parts[stripe ? at / stripe % mapping->count
                            : fw_search_starts(mapping->parts, mapping->count, sizeof(*part), at)];
    struct fw_run run = {.remote = part->handle};

    run.remote_offset =
        stripe ? at / stripe / mapping->count * stripe + at % stripe : at - part->start;
    run.length = stripe ? stripe - at % stripe : part->handle.length - run.remote_offset;
    return run;
}

fanwire_status fanwire_table_find(fanwire_table *table, uint64_t address,
                                  struct fanwire_location *location)
{
    struct fanwire_location found = {.size = sizeof(found)};
    struct mapping *mapping;
    fanwire_status status;

    pthread_mutex_lock(&table->lock);
    if (!(status = find(table, address, &mapping))) {
        struct fw_run run = locate(mapping, address - mapping->address);

        fw_handle_pack(&run.remote, &found.handle);
        found.owner = run.remote.owner;
        found.offset = run.remote_offset;
        found.length = run.length;
    }
    pthread_mutex_unlock(&table->lock);
    return status ? status : fw_fill_in(location, &found);
}

/* The stripes of one region are contiguous there, so each region needs only one run. */
static void cut_mapping(struct cutter *cutter, const struct mapping *mapping, uint64_t at,
                        uint64_t length)
{
    uint64_t stripe = mapping->stripe, lap = stripe * mapping->count;

    for (uint64_t done = 0, runs = 0; done < length && runs < mapping->count; runs++) {
        struct fw_run run = locate(mapping, at + done);
        uint64_t first = fw_min(run.length, length - done), after = length - done - first;

        run.local = cutter->local;
        run.local_offset = cutter->local_offset + done;
        run.length = run.first = first;
        if (stripe && after > lap - stripe) {
            uint64_t rest = after - (lap - stripe); /* from the start of its second stripe */

            run.length += rest / lap * stripe + fw_min(rest % lap, stripe);
            run.stripe = mapping->count > 1 ? stripe : 0;
            run.gap = lap - stripe;
            cutter->pieces += rest / lap + 1;
        }
        if (cutter->next)
            *cutter->next++ = run;
        cutter->count++;
        cutter->pieces++;
        done += first;
    }
    cutter->local_offset += length;
}

static fanwire_status cut(const fanwire_table *table, struct cutter *cutter, uint64_t address,
                          uint64_t length)
{
    while (length) {
        struct mapping *mapping;
        uint64_t at, part;

        if (find(table, address, &mapping))
            return FANWIRE_ERR_NOT_FOUND;
        at = address - mapping->address;
        part = fw_min(length, mapping->length - at);
        cut_mapping(cutter, mapping, at, part);
        address += part;
        length -= part;
    }
    return FANWIRE_OK;
}

static fanwire_status run(fanwire_table *table, int kind, fanwire_region *local,
                          uint64_t local_offset, uint64_t address, uint64_t length,
                          fanwire_done_fn *done, void *user)
{
    struct cutter counter = {.local = local, .local_offset = local_offset}, cutter = counter;
    struct fw_operation *operation = NULL;
    fanwire_status status = fw_check_local(local, local_offset, length);

    if (status)
        return status;
    pthread_mutex_lock(&table->lock);
    if (!(status = cut(table, &counter, address, length)))
        operation =
            fw_operation_new(local->context, kind, counter.count, counter.pieces, done, user);
    if (operation) {
        cutter.next = operation->runs;
        cut(table, &cutter, address, length);
    }
    pthread_mutex_unlock(&table->lock);
    return operation ? fw_operation_run(operation) : status ? status : fw_no_memory();
}

fanwire_status fanwire_table_put(fanwire_table *table, fanwire_region *local, uint64_t local_offset,
                                 uint64_t address, uint64_t length, fanwire_done_fn *done,
                                 void *user)
{
    return run(table, FW_PUT, local, local_offset, address, length, done, user);
}

fanwire_status fanwire_table_get(fanwire_table *table, fanwire_region *local, uint64_t local_offset,
                                 uint64_t address, uint64_t length, fanwire_done_fn *done,
                                 void *user)
{
    return run(table, FW_GET, local, local_offset, address, length, done, user);
}
