/*
 * Closing. The library lets nothing run beside the call that ends what it uses, whereas in Python
 * any thread, signal handler or finaliser may close anything at any time. So a thread counts as a
 * user only while it is inside the library, and never while it runs Python code.
 */
#include "native.h"

static unsigned forks;

static void count_fork(void)
{
    forks++;
}

bool resources_init(void)
{
    return !pthread_atfork(NULL, NULL, count_fork) || PyErr_NoMemory();
}

/* A child has a copy of the library's state, but neither its threads nor the right to speak. */
bool resource_is_inherited(const struct resource *resource)
{
    return resource->forks != forks;
}

static bool refuse(const char *format, const char *name)
{
    PyObject *type = PyObject_GetAttrString(errors_module, "ClosedError");

    if (type)
        PyErr_Format(type, format, name);
    Py_XDECREF(type);
    return false;
}

bool refuse_closed(const char *name)
{
    return refuse("the %s is closed", name);
}

bool resource_refuse(const struct resource *resource)
{
    if (!resource_is_inherited(resource))
        return refuse_closed(resource->kind->name);
    return refuse("the %s belongs to the parent process; open a new context after a fork",
                  resource->kind->name);
}

bool resource_check(const struct resource *resource)
{
    return (resource->state == OPEN && !resource_is_inherited(resource)) ||
           resource_refuse(resource);
}

void *resource_new(PyTypeObject *type, const struct kind *kind, struct context *context)
{
    struct resource *resource = (struct resource *)type->tp_alloc(type, 0);
    struct resources *siblings;

    if (!resource)
        return NULL;
    resource->kind = kind;
    resource->forks = forks;
    if (!context)
        return resource;
    if (!resource_check(&context->resource)) {
        resource->state = CLOSED;
        Py_DECREF(resource);
        return NULL;
    }
    resource->context = (struct context *)Py_NewRef(context);
    resource->library = context->resource.library;
    siblings = type == &group_type ? &context->groups : &context->regions;
    LIST_INSERT_HEAD(siblings, resource, link);
    return resource;
}

static void destroy(struct resource *resource)
{
    resource->state = SEALED;
    if (resource->calls)
        IN_LIBRARY(resource, fanwire_wake(resource->library));
    while (resource->calls)
        nap();
    if (resource->kind->destroy)
        IN_LIBRARY(resource, resource->kind->destroy(resource));
    if (resource->context)
        LIST_REMOVE(resource, link);
    resource->state = CLOSED;
}

struct exception {
    PyObject *type, *value, *traceback;
};

/* Takes the exception that is set, if any, and keeps it if it is the first. */
static void put_aside(struct exception *first)
{
    if (first->type)
        PyErr_Clear();
    else
        PyErr_Fetch(&first->type, &first->value, &first->traceback);
}

bool resource_close(struct resource *resource, enum occasion occasion)
{
    struct exception first = {};

    put_aside(&first);
    if (resource->state < SEALED && !resource_is_inherited(resource)) {
        resource->state = DRAINING;
        if (!resource->kind->drain(resource, occasion) && !PyErr_ExceptionMatches(PyExc_Exception))
            occasion = AFTER_INTERRUPT;
        put_aside(&first);
    }
    if (resource->state < SEALED && !resource_is_inherited(resource)) {
        destroy(resource);
        resource->kind->finish(resource, occasion);
        put_aside(&first);
    }
    while (resource->state != CLOSED && !resource_is_inherited(resource))
        nap();
    PyErr_Restore(first.type, first.value, first.traceback);
    return !first.type;
}

static PyObject *close_method(struct resource *resource, PyObject *Py_UNUSED(unused))
{
    return resource_close(resource, ORDERLY) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *enter(struct resource *resource, PyObject *Py_UNUSED(unused))
{
    return resource_check(resource) ? Py_NewRef(resource) : NULL;
}

static PyObject *leave(struct resource *resource, PyObject *args)
{
    PyObject *type, *value, *traceback;
    enum occasion occasion = AFTER_ERROR;

    if (!PyArg_ParseTuple(args, "OOO", &type, &value, &traceback))
        return NULL;
    if (type == Py_None || PyErr_GivenExceptionMatches(type, PyExc_SystemExit))
        occasion = ORDERLY;
    else if (PyErr_GivenExceptionMatches(type, PyExc_KeyboardInterrupt))
        occasion = AFTER_INTERRUPT;
    return resource_close(resource, occasion) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *is_closed(struct resource *resource, void *Py_UNUSED(unused))
{
    return PyBool_FromLong(resource->state != OPEN || resource_is_inherited(resource));
}

static void finalize(PyObject *self)
{
    struct exception raised = {};

    put_aside(&raised);
    if (!resource_close((struct resource *)self, raised.type ? AFTER_ERROR : ORDERLY))
        PyErr_WriteUnraisable(self);
    PyErr_Restore(raised.type, raised.value, raised.traceback);
}

/* Each type finalises, frees its own parts, and then calls this. */
static void dealloc(PyObject *self)
{
    struct context *context = ((struct resource *)self)->context;

    Py_TYPE(self)->tp_free(self);
    Py_XDECREF(context);
}

static PyMethodDef methods[] = {
    METHOD("close", close_method, METH_NOARGS,
           "close($self)\n--\n\n"
           "Wait for work in the background, then end it. Any thread may, any number of times."),
    METHOD("__enter__", enter, METH_NOARGS, NULL),
    METHOD("__exit__", leave, METH_VARARGS, NULL),
    {0},
};

static PyGetSetDef properties[] = {{.name = "closed", .get = (getter)is_closed}, {0}};

PyTypeObject resource_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "fanwire._native.Resource",
    .tp_basicsize = sizeof(struct resource),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_finalize = finalize,
    .tp_dealloc = dealloc,
    .tp_methods = methods,
    .tp_getset = properties,
};
