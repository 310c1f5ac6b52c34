/* What sending and receiving share: the caller's memory, held until the library is done with it. */
#include "native.h"

static void release_memory(struct transfer *transfer)
{
    pins_release(&transfer->pins);
    Py_CLEAR(transfer->region);
}

static void let_go(struct transfer *transfer)
{
    if (--transfer->holders)
        return;
    free(transfer->lacking);
    free(transfer);
}

static bool take_region(struct transfer *transfer, struct region *region, bool writable)
{
    if (region->resource.context != transfer->group->resource.context)
        return PyErr_Format(PyExc_ValueError, "the region belongs to another context");
    transfer->region = (struct region *)Py_NewRef(region);
    transfer->pins.length = region->length;
    return resource_check(&region->resource) && (!writable || region_check_writable(region));
}

struct transfer *transfer_new(struct group *group, PyObject *buffers, bool writable)
{
    struct transfer *transfer = malloc(sizeof(*transfer));
    bool taken;

    if (!transfer)
        return (void *)PyErr_NoMemory();
    memset(transfer, 0, offsetof(struct transfer, outcome.message));
    transfer->group = group;
    transfer->holders = 2;
    taken = Py_IS_TYPE(buffers, &region_type)
                ? take_region(transfer, (struct region *)buffers, writable)
                : pins_take(&transfer->pins, buffers, writable);
    if (!taken || !resource_check(&group->resource)) {
        release_memory(transfer);
        free(transfer);
        return NULL;
    }
    TAILQ_INSERT_TAIL(&group->transfers, transfer, link);
    return transfer;
}

bool transfer_may_start(struct transfer *transfer)
{
    if (!transfer->region || transfer->region->resource.state == OPEN)
        return true;
    transfer->region_gone = true;
    transfer->over = true;
    return false;
}

void transfer_started(struct transfer *transfer)
{
    if (transfer->region)
        transfer->region->operations.under_way++;
    transfer->group->background += transfer->background;
    transfer->started = true;
}

void transfer_complete(struct transfer *transfer, const struct fanwire_object *object,
                       const struct fanwire_result *result)
{
    size_t bytes = object->lacking_count * sizeof(*object->lacking);

    outcome_of_result(&transfer->outcome, result);
    if (transfer->background && result->status && result->status != FANWIRE_ERR_CANCELLED)
        transfer->group->lost = transfer->outcome;
    if (bytes && (transfer->lacking = malloc(bytes)))
        memcpy(transfer->lacking, object->lacking, bytes);
    transfer->lacking_count = object->lacking_count;
    if (transfer->region)
        transfer->region->operations.under_way--;
    transfer->group->background -= transfer->background;
    atomic_store_explicit(&transfer->over, true, memory_order_release);
}

bool transfer_is_over(void *transfer)
{
    return ((struct transfer *)transfer)->over;
}

bool transfer_check(const struct transfer *transfer, enum waited waited, const char *awaited)
{
    const struct resource *group = &transfer->group->resource;

    if (waited == GONE && transfer->over && !transfer->outcome.status && !transfer->region_gone)
        return true;
    if (!check_waited(group, waited, awaited))
        return false;
    if (transfer->region_gone)
        return refuse_closed("region");
    if (!transfer->over || !transfer->outcome.status)
        return true;
    transfer->group->has_raised |= transfer->outcome.status != FANWIRE_ERR_CANCELLED;
    return check_outcome(&transfer->outcome);
}

static struct transfer *first_unused(struct group *group)
{
    struct transfer *transfer;

    TAILQ_FOREACH (transfer, &group->transfers, link)
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot follow TAILQ_REMOVE to the head */
        if (transfer->over || group->resource.state == CLOSED)
            break;
    return transfer;
}

/* Releasing memory may run Python code, so each search starts afresh. */
void transfers_reap(struct group *group)
{
    for (struct transfer *transfer; (transfer = first_unused(group));) {
        TAILQ_REMOVE(&group->transfers, transfer, link);
        release_memory(transfer);
        let_go(transfer);
    }
}

void transfer_drop(struct transfer *transfer)
{
    struct group *group = transfer->group;

    if (!transfer->started)
        transfer->over = true;
    let_go(transfer);
    transfers_reap(group);
}
