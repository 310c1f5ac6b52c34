/* Contexts, their members, and the calls at which those meet. */
#include "native.h"

#include <structmember.h>

/* Opens a context, or closes one. */
struct passage {
    struct errand errand;
    fanwire_config *config;
    fanwire_context *library;
};

static fanwire_status run_open(struct errand *errand)
{
    struct passage *passage = (struct passage *)errand;

    return fanwire_open(passage->config, &passage->library);
}

static fanwire_status run_close(struct errand *errand)
{
    struct passage *passage = (struct passage *)errand;
    fanwire_context *library = passage->library;

    passage->library = NULL;
    return fanwire_close(library);
}

static void discard_passage(struct errand *errand)
{
    run_close(errand);
    fanwire_config_free(((struct passage *)errand)->config);
    free(errand);
}

/* Takes over `config` and *library. If the deadline passes, the call goes on in the background. */
static bool pass(fanwire_status (*run)(struct errand *), fanwire_config *config,
                 fanwire_context **library, double deadline)
{
    struct passage *passage = malloc(sizeof(*passage));
    enum waited waited;
    bool good;

    if (!passage) {
        fanwire_config_free(config);
        return PyErr_NoMemory();
    }
    *passage = (struct passage){{.run = run, .discard = discard_passage}, config, *library};
    *library = NULL;
    if (!errand_start(&passage->errand)) {
        discard_passage(&passage->errand);
        return false;
    }
    if ((waited = errand_wait(&passage->errand, deadline, HEAR_SIGNALS)) != READY) {
        errand_abandon(&passage->errand);
        return waited == TIMED_OUT;
    }
    good = check_outcome(&passage->errand.outcome);
    *library = passage->library;
    passage->library = NULL;
    discard_passage(&passage->errand);
    return good;
}

static bool drain(struct resource *resource, enum occasion occasion)
{
    struct context *context = (struct context *)resource;
    struct resource *child;
    bool good = true;

    tally_cut_off(&context->meetings, resource);
    while (context->meetings.under_way)
        nap();
    /* Groups come first, because a region waits for their transfers. */
    while (((child = LIST_FIRST(&context->groups)) || (child = LIST_FIRST(&context->regions))) &&
           !resource_is_inherited(resource)) {
        Py_INCREF(child);
        if (!(good = resource_close(child, occasion)) && !PyErr_ExceptionMatches(PyExc_Exception))
            occasion = AFTER_INTERRUPT;
        Py_DECREF(child);
    }
    return good;
}

static bool finish(struct resource *resource, enum occasion occasion)
{
    return pass(run_close, NULL, &resource->library,
                occasion == AFTER_INTERRUPT ? now() + GRACE : NEVER);
}

static const struct kind kind = {"context", drain, NULL, finish};

static bool configure(fanwire_config *config, PyObject *options, PyObject *addresses)
{
    const char *name, *text;
    PyObject *key, *value;

    for (Py_ssize_t at = 0; PyDict_Next(options, &at, &key, &value);)
        if (!PyArg_Parse(key, "s", &name) || !PyArg_Parse(value, "y", &text) ||
            !check_status(fanwire_config_set(config, name, text)))
            return false;
    for (Py_ssize_t at = 0; PyDict_Next(addresses, &at, &key, &value);) {
        uint32_t id = FANWIRE_NOBODY;

        if (!to_member(key, &id) || !PyArg_Parse(value, "s", &text) ||
            !check_status(fanwire_config_add_member(config, id, text)))
            return false;
    }
    return true;
}

/* Without an address map, ids are dense. */
static bool describe(struct context *context, PyObject *addresses)
{
    fanwire_context *library = context->resource.library;
    PyObject *ids = PyDict_GET_SIZE(addresses) ? Py_NewRef(addresses)
                                               : PyObject_CallFunction((PyObject *)&PyRange_Type,
                                                                       "I", fanwire_size(library));

    context->rank = fanwire_rank(library);
    context->job = ids ? PySet_New(ids) : NULL;
    Py_XDECREF(ids);
    return context->job && (context->address = PyUnicode_FromString(fanwire_address(library)));
}

static PyObject *context_new(PyTypeObject *type, PyObject *Py_UNUSED(args),
                             PyObject *Py_UNUSED(keywords))
{
    struct context *context = resource_new(type, &kind, NULL);

    if (!context)
        return NULL;
    context->resource.state = CLOSED;
    if (!tally_init(&context->meetings))
        Py_CLEAR(context);
    return (PyObject *)context;
}

static PyObject *open_method(struct context *context, PyObject *args)
{
    PyObject *options, *addresses;
    fanwire_config *config;
    int environment;

    if (!PyArg_ParseTuple(args, "O!O!p", &PyDict_Type, &options, &PyDict_Type, &addresses,
                          &environment))
        return NULL;
    if (context->job)
        return PyErr_Format(PyExc_RuntimeError, "a context can be opened only once");
    if (!(config = fanwire_config_new()))
        return PyErr_NoMemory();
    if (!environment)
        fanwire_config_ignore_environment(config);
    if (!configure(config, options, addresses)) {
        fanwire_config_free(config);
        return NULL;
    }
    if (!pass(run_open, config, &context->resource.library, NEVER))
        return NULL;
    context->resource.state = OPEN;
    return describe(context, addresses) ? Py_NewRef(Py_None) : NULL;
}

/* ---- Members --------------------------------------------------------------------------------- */

fanwire_status context_remove(struct context *context, uint32_t id)
{
    fanwire_status status;
    PyObject *key;

    IN_LIBRARY(&context->resource, status = fanwire_remove_member(context->resource.library, id));
    if (!status && (key = PyLong_FromUnsignedLong(id))) {
        PySet_Discard(context->job, key);
        Py_DECREF(key);
    }
    return status;
}

static PyObject *remove_member(struct context *context, PyObject *member)
{
    uint32_t id = FANWIRE_NOBODY;

    if (!to_member(member, &id) || !resource_check(&context->resource) ||
        !check_status(context_remove(context, id)))
        return NULL;
    Py_RETURN_NONE;
}

static PyObject *add_member(struct context *context, FAST_PARAMETERS)
{
    static const char *const names[] = {"member", "address", NULL};
    PyObject *values[2] = {}, *key;
    const char *address = NULL;
    uint32_t id = FANWIRE_NOBODY;
    fanwire_status status;
    int failed;

    if (!parse_arguments(args, positional, keywords, names, 1, values) ||
        !to_member(values[0], &id) || (values[1] && !PyArg_Parse(values[1], "z", &address)) ||
        !resource_check(&context->resource))
        return NULL;
    IN_LIBRARY(&context->resource,
               status = fanwire_add_member(context->resource.library, id, address));
    if (!check_status(status) || !(key = PyLong_FromUnsignedLong(id)))
        return NULL;
    failed = PySet_Add(context->job, key);
    Py_DECREF(key);
    return failed ? NULL : Py_NewRef(Py_None);
}

/* ---- Barrier and exchange -------------------------------------------------------------------- */

struct meeting {
    struct errand errand;
    struct context *context;
    uint32_t *members;
    size_t count;
    struct region *region;
    struct fanwire_handle *handles; /* NULL for a barrier */
};

static void uncount(struct meeting *meeting)
{
    if (meeting->region)
        meeting->region->operations.under_way--;
    meeting->context->meetings.under_way--;
}

static fanwire_status run_meeting(struct errand *errand)
{
    struct meeting *it = (struct meeting *)errand;
    fanwire_context *library = it->context->resource.library;
    fanwire_status status =
        it->handles ? fanwire_exchange(library, it->members, it->count,
                                       it->region ? it->region->native : NULL, it->handles)
                    : fanwire_barrier(library, it->members, it->count);

    uncount(it);
    return status;
}

static bool enlist(struct meeting *meeting, struct resource *owner, struct tally *tally)
{
    for (size_t i = 0; i < meeting->count; i++)
        if (!tally_involve(tally, meeting->members[i], !i))
            return false;
    return resource_check(owner);
}

static bool meet(struct meeting *meeting)
{
    struct context *context = meeting->context;
    struct region *region = meeting->region;

    if (!enlist(meeting, &context->resource, &context->meetings) ||
        (region && !enlist(meeting, &region->resource, &region->operations)))
        return false;
    context->meetings.under_way++;
    if (region)
        region->operations.under_way++;
    meeting->errand.run = run_meeting;
    if (!errand_start(&meeting->errand)) {
        uncount(meeting);
        return false;
    }
    if (errand_wait(&meeting->errand, NEVER, HEAR_SIGNALS) != READY) {
        tally_cut_off(&context->meetings, &context->resource);
        errand_wait(&meeting->errand, NEVER, DEFER_SIGNALS);
        return false;
    }
    return !meeting->errand.outcome.status ||
           (resource_check(&context->resource) && check_outcome(&meeting->errand.outcome));
}

static PyObject *barrier(struct context *context, PyObject *members)
{
    struct meeting meeting = {.context = context};
    bool good = (meeting.members = to_members(members, &meeting.count)) && meet(&meeting);

    PyMem_Free(meeting.members);
    return good ? Py_NewRef(Py_None) : NULL;
}

static PyObject *list_handles(const struct meeting *meeting)
{
    static const struct fanwire_handle none;
    PyObject *list = PyList_New(0);

    for (size_t i = 0; list && i < meeting->count; i++) {
        PyObject *handle;

        if (!memcmp(&meeting->handles[i], &none, sizeof(none)))
            continue;
        if (!(handle = handle_new(&meeting->handles[i])) || PyList_Append(list, handle))
            Py_CLEAR(list);
        Py_XDECREF(handle);
    }
    return list;
}

static PyObject *exchange(struct context *context, PyObject *args)
{
    struct meeting meeting = {.context = context};
    PyObject *region, *members, *list = NULL;

    if (!PyArg_ParseTuple(args, "OO", &region, &members))
        return NULL;
    if (region != Py_None && !Py_IS_TYPE(region, &region_type))
        return PyErr_Format(PyExc_TypeError, "expected a Region or None, not %s",
                            Py_TYPE(region)->tp_name);
    meeting.region = region == Py_None ? NULL : (struct region *)region;
    if (!(meeting.members = to_members(members, &meeting.count)))
        return NULL;
    if (!(meeting.handles = PyMem_New(struct fanwire_handle, meeting.count)))
        PyErr_NoMemory();
    else if (meet(&meeting))
        list = list_handles(&meeting);
    PyMem_Free(meeting.handles);
    PyMem_Free(meeting.members);
    return list;
}

static void dealloc(PyObject *self)
{
    struct context *context = (struct context *)self;

    if (PyObject_CallFinalizerFromDealloc(self))
        return;
    Py_XDECREF(context->meetings.peers);
    Py_XDECREF(context->address);
    Py_XDECREF(context->job);
    resource_type.tp_dealloc(self);
}

static PyMethodDef methods[] = {
    METHOD("_open", open_method, METH_VARARGS, NULL),
    METHOD("_group", group_create, METH_VARARGS, NULL),
    METHOD("_register", region_register, METH_VARARGS, NULL),
    METHOD("_allocate", region_allocate, METH_VARARGS, NULL),
    METHOD("_barrier", barrier, METH_O, NULL),
    METHOD("_exchange", exchange, METH_VARARGS, NULL),
    FAST_METHOD("add_member", add_member,
                "add_member($self, member, address=None)\n--\n\n"
                "Add a member at 'host:port', or let one that was removed or is gone back in."),
    METHOD("remove_member", remove_member, METH_O,
           "remove_member($self, member, /)\n--\n\n"
           "Cancel what is outstanding with a member, and take it out of the job."),
    {0},
};

static PyMemberDef members[] = {
    {"rank", T_UINT, offsetof(struct context, rank), READONLY, "This member's id."},
    {"address", T_OBJECT_EX, offsetof(struct context, address), READONLY, "Where it listens."},
    {"_job", T_OBJECT_EX, offsetof(struct context, job), READONLY, NULL},
    {0},
};

PyTypeObject context_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "fanwire._native.Context",
    .tp_base = &resource_type,
    .tp_basicsize = sizeof(struct context),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_new = context_new,
    .tp_dealloc = dealloc,
    .tp_methods = methods,
    .tp_members = members,
};
