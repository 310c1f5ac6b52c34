/* Put and get. */
#include "native.h"

/* Of a call that waits. */
struct access {
    struct region *region;
    atomic_bool over;
    struct outcome outcome;
};

static void on_awaited(void *user, const struct fanwire_result *result)
{
    struct access *access = user;

    outcome_of_result(&access->outcome, result);
    access->region->operations.under_way--;
    access->over = true;
}

static void on_unawaited(void *user, const struct fanwire_result *result)
{
    struct region *region = user;

    if (result->status && !region->unreported.status)
        outcome_of_result(&region->unreported, result);
    region->operations.under_way--;
}

static bool is_over(void *access)
{
    return ((struct access *)access)->over;
}

/* The library has no way to withdraw an access, so one whose owner is stuck is cut off. */
static bool await(struct access *access)
{
    struct region *region = access->region;
    struct resource *resource = &region->resource;
    enum waited waited = wait_for(resource, is_over, access, NEVER, HEAR_SIGNALS);

    if (waited == INTERRUPTED) {
        while (wait_for(resource, is_over, access, now() + GRACE, DEFER_SIGNALS) == TIMED_OUT)
            tally_cut_off(&region->operations, resource);
        return false;
    }
    return access->over ? check_outcome(&access->outcome) : resource_refuse(resource);
}

/* What the accesses of a list point to. */
struct target {
    struct fanwire_handle handle;
    uint32_t owner;
};

static PyObject *run(struct region *region, bool get, const struct fanwire_access *list,
                     size_t count, PyObject *wait)
{
    int waits = wait ? PyObject_IsTrue(wait) : true;
    fanwire_done_fn *done = waits ? on_awaited : on_unawaited;
    struct access access;
    void *user = waits ? (void *)&access : region;
    fanwire_status status;

    if (waits < 0 || !resource_check(&region->resource) || (get && !region_check_writable(region)))
        return NULL;
    for (size_t i = 0; i < count; i++)
        if (!tally_involve(&region->operations, ((const struct target *)list[i].remote)->owner, !i))
            return NULL;
    access.region = region;
    atomic_init(&access.over, false);
    region->operations.under_way++;
    IN_LIBRARY(&region->resource, status = (get ? fanwire_get_list : fanwire_put_list)(
                                      region->resource.library, list, count, done, user));
    if (status)
        region->operations.under_way--;
    return check_status(status) && (!waits || await(&access)) ? Py_NewRef(Py_None) : NULL;
}

static bool to_target(PyObject *value, struct target *target)
{
    struct fanwire_handle_info info = {};
    bool good = to_handle(value, &target->handle, &info);

    target->owner = info.owner;
    return good;
}

/* `values` are the offset, the remote offset and the length. */
static bool to_access(const struct region *region, const struct target *target,
                      PyObject *const *values, struct fanwire_access *access)
{
    *access = (struct fanwire_access){.local = region->native, .remote = &target->handle};
    if (!to_number(values[0], "offset", region->length, &access->local_offset))
        return false;
    access->length = region->length - access->local_offset;
    return to_number(values[1], "remote_offset", INT64_MAX, &access->remote_offset) &&
           to_number(values[2], "length", INT64_MAX, &access->length);
}

static PyObject *access_one(struct region *region, bool get, FAST_PARAMETERS)
{
    static const char *const names[] = {"remote", "offset", "remote_offset",
                                        "length", "wait",   NULL};
    PyObject *values[5] = {};
    struct fanwire_access access;
    struct target target;

    if (!parse_arguments(args, positional, keywords, names, 1, values) ||
        !to_target(values[0], &target) || !to_access(region, &target, values + 1, &access))
        return NULL;
    return run(region, get, &access, 1, values[4]);
}

static bool to_list(const struct region *region, PyObject *parts, struct fanwire_access *list,
                    struct target *targets)
{
    PyObject *remote = NULL;

    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(parts); i++) {
        PyObject *part = PyTuple_GET_ITEM(parts, i);

        if (!PyTuple_Check(part) || PyTuple_GET_SIZE(part) != 4) {
            PyErr_Format(PyExc_TypeError,
                         "part %zd is not a tuple (remote, offset, remote_offset, length)", i);
            return false;
        }
        if (remote != PyTuple_GET_ITEM(part, 0) &&
            !to_target(remote = PyTuple_GET_ITEM(part, 0), targets++))
            return false;
        if (!to_access(region, targets - 1, &PyTuple_GET_ITEM(part, 1), &list[i]))
            return false;
    }
    return true;
}

static PyObject *access_many(struct region *region, bool get, FAST_PARAMETERS)
{
    static const char *const names[] = {"parts", "wait", NULL};
    PyObject *values[2] = {}, *parts, *result = NULL;
    struct fanwire_access *list;
    size_t count;

    if (!parse_arguments(args, positional, keywords, names, 1, values) ||
        !(parts = PySequence_Tuple(values[0])))
        return NULL;
    count = PyTuple_GET_SIZE(parts);
    if (!(list = PyMem_Malloc(count * (sizeof(*list) + sizeof(struct target)))))
        PyErr_NoMemory();
    else if (to_list(region, parts, list, (struct target *)(list + count)))
        result = run(region, get, list, count, values[1]);
    PyMem_Free(list);
    Py_DECREF(parts);
    return result;
}

PyObject *region_put(struct region *region, FAST_PARAMETERS)
{
    return access_one(region, false, args, positional, keywords);
}

PyObject *region_get(struct region *region, FAST_PARAMETERS)
{
    return access_one(region, true, args, positional, keywords);
}

PyObject *region_put_list(struct region *region, FAST_PARAMETERS)
{
    return access_many(region, false, args, positional, keywords);
}

PyObject *region_get_list(struct region *region, FAST_PARAMETERS)
{
    return access_many(region, true, args, positional, keywords);
}

static bool is_flushed(void *argument)
{
    struct access *flush = argument;
    struct region *region = flush->region;

    if (region->operations.under_way)
        return false;
    flush->outcome = region->unreported;
    region->unreported.status = FANWIRE_OK;
    return true;
}

PyObject *region_flush(struct region *region, PyObject *Py_UNUSED(unused))
{
    struct access flush = {.region = region};
    enum waited waited = wait_for(&region->resource, is_flushed, &flush, NEVER, HEAR_SIGNALS);

    if (waited == INTERRUPTED) {
        region_settle(region, AFTER_INTERRUPT);
        wait_for(&region->resource, is_flushed, &flush, now(), DEFER_SIGNALS); /* drops the error */
    }
    if (!check_waited(&region->resource, waited, "a flush") || !check_outcome(&flush.outcome))
        return NULL;
    Py_RETURN_NONE;
}
