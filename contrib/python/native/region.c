/* Regions and their handles. */
#include "native.h"

#include <sys/mman.h>

bool region_settle(struct region *region, enum occasion occasion)
{
    struct resource *resource = &region->resource;
    struct tally *tally = &region->operations;
    bool good = true;

    if (occasion != AFTER_INTERRUPT)
        good = wait_for(resource, tally_is_zero, tally, NEVER, HEAR_SIGNALS) != INTERRUPTED;
    if (good && occasion != AFTER_INTERRUPT)
        return true;
    while (wait_for(resource, tally_is_zero, tally, now() + GRACE, DEFER_SIGNALS) == TIMED_OUT) {
        groups_release_region(region);
        tally_cut_off(tally, resource);
    }
    return good;
}

static bool drain(struct resource *resource, enum occasion occasion)
{
    return region_settle((struct region *)resource, occasion);
}

static void destroy(struct resource *resource)
{
    fanwire_region_free(((struct region *)resource)->native);
}

static bool finish(struct resource *resource, enum occasion occasion)
{
    struct region *region = (struct region *)resource;

    if (region->native) /* or else they are still being taken */
        pins_release(&region->pins);
    return occasion != ORDERLY || check_outcome(&region->unreported);
}

static const struct kind kind = {"region", drain, destroy, finish};

static struct region *region_new(struct context *context)
{
    struct region *region = resource_new(&region_type, &kind, context);

    if (region && !tally_init(&region->operations))
        Py_CLEAR(region);
    return region;
}

static PyObject *hand_over(struct region *region, bool good)
{
    if (good && resource_check(&region->resource)) {
        fanwire_region_handle(region->native, &region->handle);
        return (PyObject *)region;
    }
    resource_close(&region->resource, AFTER_ERROR);
    Py_DECREF(region);
    return NULL;
}

static bool take_memory(struct region *region, PyObject *buffers, unsigned rights)
{
    struct pins *pins = &region->pins;
    fanwire_status status;

    if (!pins_take(pins, buffers, rights & FANWIRE_WRITE) || !resource_check(&region->resource))
        return false;
    region->length = pins->length;
    IN_LIBRARY(&region->resource,
               status = fanwire_region_register(region->resource.library, pins->ranges, pins->count,
                                                rights, &region->native));
    return check_status(status);
}

PyObject *region_register(struct context *context, PyObject *args)
{
    struct region *region;
    PyObject *buffers;
    unsigned rights;

    if (!PyArg_ParseTuple(args, "OI", &buffers, &rights) || !(region = region_new(context)))
        return NULL;
    return hand_over(region, take_memory(region, buffers, rights));
}

/*
 * The library unmaps its memory with the region, and arrays that lie in it cannot be revoked. So
 * they get a second mapping of the same pages, which lasts as long as any of them.
 */
static bool allocate_memory(struct region *region, unsigned rights)
{
    fanwire_status status;
    void *address, *mapping = NULL;

    if (!resource_check(&region->resource))
        return false;
    IN_LIBRARY(&region->resource, {
        status = fanwire_region_allocate(region->resource.library, region->length, rights, &address,
                                         &region->native);
        if (!status)
            mapping = mremap(address, 0, region->length, MREMAP_MAYMOVE);
    });
    if (mapping == MAP_FAILED)
        return PyErr_NoMemory();
    region->mapping = mapping;
    return check_status(status);
}

PyObject *region_allocate(struct context *context, PyObject *args)
{
    struct region *region;
    uint64_t length = 0;
    PyObject *size;
    unsigned rights;

    if (!PyArg_ParseTuple(args, "OI", &size, &rights) ||
        !to_number(size, "length", PY_SSIZE_T_MAX, &length) || !(region = region_new(context)))
        return NULL;
    region->length = length;
    return hand_over(region, allocate_memory(region, rights));
}

bool region_check_writable(const struct region *region)
{
    return !region->pins.read_only ||
           PyErr_Format(PyExc_BufferError, "the region is read-only, and cannot be a destination");
}

static int get_buffer(PyObject *self, Py_buffer *view, int flags)
{
    struct region *region = (struct region *)self;

    view->obj = NULL;
    if (!resource_check(&region->resource))
        return -1;
    if (region->mapping)
        return PyBuffer_FillInfo(view, self, region->mapping, (Py_ssize_t)region->length, 0, flags);
    PyErr_SetString(PyExc_BufferError,
                    "a registered region is no buffer itself; use the buffers that it was made of");
    return -1;
}

static PyObject *get_handle(struct region *region, void *Py_UNUSED(unused))
{
    return resource_check(&region->resource) ? handle_new(&region->handle) : NULL;
}

static PyObject *get_length(struct region *region, void *Py_UNUSED(unused))
{
    return PyLong_FromUnsignedLongLong(region->length);
}

static void dealloc(PyObject *self)
{
    struct region *region = (struct region *)self;

    if (PyObject_CallFinalizerFromDealloc(self))
        return;
    pins_release(&region->pins);
    if (region->mapping)
        munmap(region->mapping, region->length);
    Py_XDECREF(region->operations.peers);
    resource_type.tp_dealloc(self);
}

#define ONE "($self, remote, offset=0, remote_offset=0, length=None, wait=True)\n--\n\n"
#define MANY "($self, parts, wait=True)\n--\n\n"

static PyMethodDef methods[] = {
    FAST_METHOD("put", region_put,
                "put" ONE "Copy bytes to the region that a handle names; by default, all from "
                "`offset` on."),
    FAST_METHOD("get", region_get,
                "get" ONE "Copy bytes from the region that a handle names; by default, as many as "
                "fit from `offset` on."),
    FAST_METHOD("put_list", region_put_list,
                "put_list" MANY "Put each (remote, offset, remote_offset, length)."),
    FAST_METHOD("get_list", region_get_list,
                "get_list" MANY "Get each (remote, offset, remote_offset, length)."),
    METHOD("flush", region_flush, METH_NOARGS,
           "flush($self)\n--\n\nWait for the calls with wait=False, and raise their first error."),
    {0},
};

static PyGetSetDef properties[] = {
    {.name = "handle", .get = (getter)get_handle, .doc = "Names it anywhere in the job."},
    {.name = "length", .get = (getter)get_length, .doc = "In bytes."},
    {0},
};

PyTypeObject region_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "fanwire.Region",
    .tp_doc = "Memory for puts and gets, from Context.register or Context.allocate.",
    .tp_base = &resource_type,
    .tp_basicsize = sizeof(struct region),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = dealloc,
    .tp_as_buffer = &(PyBufferProcs){.bf_getbuffer = get_buffer},
    .tp_methods = methods,
    .tp_getset = properties,
};

/* ---- Handles --------------------------------------------------------------------------------- */

PyObject *handle_new(const struct fanwire_handle *handle)
{
    return PyObject_CallFunction((PyObject *)&handle_type, "y#", handle->bytes,
                                 (Py_ssize_t)sizeof(handle->bytes));
}

bool to_handle(PyObject *value, struct fanwire_handle *handle, struct fanwire_handle_info *info)
{
    if (!PyBytes_Check(value))
        return PyErr_Format(PyExc_TypeError, "expected the handle of a region, not %s",
                            Py_TYPE(value)->tp_name);
    if (PyBytes_GET_SIZE(value) != sizeof(handle->bytes))
        return PyErr_Format(PyExc_ValueError, "a handle has %zu bytes, not %zd",
                            sizeof(handle->bytes), PyBytes_GET_SIZE(value));
    memcpy(handle->bytes, PyBytes_AS_STRING(value), sizeof(handle->bytes));
    info->size = sizeof(*info);
    return check_status(fanwire_handle_query(handle, info));
}

static PyObject *get_owner(PyObject *self, void *Py_UNUSED(unused))
{
    struct fanwire_handle_info info = {};
    struct fanwire_handle handle;

    return to_handle(self, &handle, &info) ? PyLong_FromUnsignedLong(info.owner) : NULL;
}

static PyObject *get_remote_length(PyObject *self, void *Py_UNUSED(unused))
{
    struct fanwire_handle_info info = {};
    struct fanwire_handle handle;

    return to_handle(self, &handle, &info) ? PyLong_FromUnsignedLongLong(info.length) : NULL;
}

static PyGetSetDef handle_properties[] = {
    {.name = "owner", .get = get_owner, .doc = "The id of the member that has the region."},
    {.name = "length", .get = get_remote_length, .doc = "Of the region, in bytes."},
    {0},
};

PyTypeObject handle_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "fanwire.Handle",
    .tp_doc = "Bytes that name a region anywhere in the job. Carry them by any means.",
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_getset = handle_properties,
};
