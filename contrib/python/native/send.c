/* Sending. An object is queued inside the wait for it, so the GIL is released only once. */
#include "native.h"

/* Returns false while the group's queue is full. */
static bool has_started(void *argument)
{
    struct transfer *transfer = argument;
    struct group *group = transfer->group;
    const struct pins *pins = &transfer->pins;
    fanwire_status status;

    if (transfer->started || !transfer_may_start(transfer))
        return true;
    status = transfer->region ? fanwire_group_send_region(group->native, transfer->region->native,
                                                          0, pins->length, transfer->tag, transfer)
                              : fanwire_group_send(group->native, pins->ranges, pins->count,
                                                   transfer->tag, transfer);
    if (status == FANWIRE_ERR_BUSY)
        return false;
    if (status) {
        outcome_of_call(&transfer->outcome, status);
        transfer->over = true;
    } else {
        transfer->id = group->sent++;
        transfer_started(transfer);
    }
    return true;
}

static bool has_ended(void *transfer)
{
    return has_started(transfer) && transfer_is_over(transfer);
}

static void cancel(struct transfer *transfer)
{
    struct group *group = transfer->group;
    struct resource *resource = &group->resource;

    if (!transfer->started || transfer->over)
        return;
    if (resource->state < SEALED && !resource_is_inherited(resource))
        IN_LIBRARY(resource, fanwire_group_cancel(group->native, transfer->id));
    wait_for(resource, transfer_is_over, transfer, NEVER, DEFER_SIGNALS);
}

static PyObject *list_lacking(const struct transfer *transfer)
{
    PyObject *ids = transfer->lacking_count && !transfer->lacking
                        ? PyErr_NoMemory()
                        : PyTuple_New((Py_ssize_t)transfer->lacking_count);

    for (size_t i = 0; ids && transfer->lacking && i < transfer->lacking_count; i++) {
        PyObject *id = PyLong_FromUnsignedLong(transfer->lacking[i]);

        if (id)
            PyTuple_SET_ITEM(ids, i, id);
        else
            Py_CLEAR(ids);
    }
    return ids;
}

PyObject *send_and_wait(struct group *group, PyObject *buffers, uint64_t tag)
{
    struct transfer *transfer = transfer_new(group, buffers, false);
    PyObject *lacking = NULL;
    enum waited waited;

    if (!transfer)
        return NULL;
    transfer->tag = tag;
    waited = wait_for(&group->resource, has_ended, transfer, NEVER, HEAR_SIGNALS);
    cancel(transfer);
    if (transfer_check(transfer, waited, "a send"))
        lacking = list_lacking(transfer);
    transfer_drop(transfer);
    return lacking;
}

static bool parse_send(FAST_PARAMETERS, PyObject **buffers, uint64_t *tag)
{
    static const char *const names[] = {"buffers", "tag", NULL};
    PyObject *values[2] = {};

    if (!parse_arguments(args, positional, keywords, names, 1, values))
        return false;
    *buffers = values[0];
    *tag = 0;
    return to_number(values[1], "tag", UINT64_MAX, tag);
}

PyObject *group_send(struct group *group, FAST_PARAMETERS)
{
    PyObject *buffers;
    uint64_t tag;

    return parse_send(args, positional, keywords, &buffers, &tag)
               ? send_and_wait(group, buffers, tag)
               : NULL;
}

/* ---- In the background ----------------------------------------------------------------------- */

struct send {
    PyObject ob_base;
    struct transfer *transfer; /* with a reference to its group */
};

PyObject *group_start_send(struct group *group, FAST_PARAMETERS)
{
    struct transfer *transfer;
    struct send *send = NULL;
    enum waited waited;
    PyObject *buffers;
    uint64_t tag;

    if (!parse_send(args, positional, keywords, &buffers, &tag) ||
        !(transfer = transfer_new(group, buffers, false)))
        return NULL;
    transfer->tag = tag;
    transfer->background = true;
    waited = wait_for(&group->resource, has_started, transfer, NEVER, HEAR_SIGNALS);
    if (!transfer_check(transfer, waited, "room") ||
        !(send = PyObject_New(struct send, &send_type))) {
        cancel(transfer);
        transfer_drop(transfer);
        return NULL;
    }
    send->transfer = transfer;
    Py_INCREF(group);
    transfers_reap(group);
    return (PyObject *)send;
}

static bool is_delivered(void *transfer)
{
    return ((struct transfer *)transfer)->delivered || transfer_is_over(transfer);
}

static bool await(struct transfer *transfer, bool (*ready)(void *), FAST_PARAMETERS)
{
    static const char *const names[] = {"timeout", NULL};
    enum waited waited = READY;
    PyObject *timeout = NULL;
    double deadline = NEVER;

    if (!parse_arguments(args, positional, keywords, names, 0, &timeout) ||
        !to_deadline(timeout, &deadline))
        return false;
    if (!ready(transfer))
        waited = wait_for(&transfer->group->resource, ready, transfer, deadline, HEAR_SIGNALS);
    transfers_reap(transfer->group);
    return transfer_check(transfer, waited, "the members to receive the object");
}

static PyObject *wait_method(struct send *send, FAST_PARAMETERS)
{
    return await(send->transfer, transfer_is_over, args, positional, keywords)
               ? list_lacking(send->transfer)
               : NULL;
}

static PyObject *wait_delivered(struct send *send, FAST_PARAMETERS)
{
    return await(send->transfer, is_delivered, args, positional, keywords) ? Py_NewRef(Py_None)
                                                                           : NULL;
}

static PyObject *cancel_method(struct send *send, PyObject *Py_UNUSED(unused))
{
    cancel(send->transfer);
    transfers_reap(send->transfer->group);
    Py_RETURN_NONE;
}

static PyObject *is_done(struct send *send, void *Py_UNUSED(unused))
{
    bool over = send->transfer->over;

    transfers_reap(send->transfer->group);
    return PyBool_FromLong(over);
}

static void dealloc(PyObject *self)
{
    struct transfer *transfer = ((struct send *)self)->transfer;
    struct group *group = transfer->group;

    transfer_drop(transfer);
    Py_TYPE(self)->tp_free(self);
    Py_DECREF(group);
}

static PyMethodDef methods[] = {
    FAST_METHOD("wait", wait_method,
                "wait($self, timeout=None)\n--\n\n"
                "Wait until it is done, and return the ids of the members that may lack it."),
    FAST_METHOD("wait_delivered", wait_delivered,
                "wait_delivered($self, timeout=None)\n--\n\n"
                "Wait until the healthy members hold it. Laggards may still need the buffers."),
    METHOD("cancel", cancel_method, METH_NOARGS,
           "cancel($self)\n--\n\n"
           "Give up what is left of this object and of those before it. Then it is done."),
    {0},
};

static PyGetSetDef properties[] = {
    {.name = "done", .get = (getter)is_done, .doc = "Whether the buffers may be changed again."},
    {0},
};

PyTypeObject send_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "fanwire.Send",
    .tp_doc = "An object on its way, from Group.start_send.",
    .tp_basicsize = sizeof(struct send),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = dealloc,
    .tp_methods = methods,
    .tp_getset = properties,
};
