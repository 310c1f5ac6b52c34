/* Plain buffers are taken here. All others, and the words for a refusal, are for _buffers.py. */
#include "native.h"

static PyObject *adapt, *items_of;

bool buffers_init(void)
{
    PyObject *module = PyImport_ImportModule("fanwire._buffers");
    bool good = module && (adapt = PyObject_GetAttrString(module, "adapt")) &&
                (items_of = PyObject_GetAttrString(module, "items_of"));

    Py_XDECREF(module);
    return good;
}

static bool take_plain(PyObject *item, bool writable, Py_buffer *view)
{
    if (!PyObject_CheckBuffer(item))
        return false;
    if (PyObject_GetBuffer(item, view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT)) {
        PyErr_Clear();
        return false;
    }
    /* The format 'O' stands for pointers to Python objects. */
    if (!(writable && view->readonly) && !(view->format && strchr(view->format, 'O')))
        return true;
    PyBuffer_Release(view);
    return false;
}

static bool take_owned(PyObject *triple, Py_buffer *view)
{
    unsigned long long address;
    Py_ssize_t length;
    PyObject *owner;

    return PyArg_ParseTuple(triple, "OKn", &owner, &address, &length) &&
           /* NOLINTNEXTLINE(performance-no-int-to-ptr): that is how a tensor gives it */
           !PyBuffer_FillInfo(view, owner, (void *)(uintptr_t)address, length, 0, PyBUF_SIMPLE);
}

static bool take_adapted(PyObject *item, bool writable, PyObject *source, size_t index,
                         Py_buffer *view)
{
    PyObject *adapted =
        PyObject_CallFunction(adapt, "OOOn", item, writable ? Py_True : Py_False, source, index);
    int flags = PyBUF_C_CONTIGUOUS | (writable ? PyBUF_WRITABLE : 0);
    bool taken = adapted && (PyTuple_Check(adapted) ? take_owned(adapted, view)
                                                    : !PyObject_GetBuffer(adapted, view, flags));

    Py_XDECREF(adapted);
    return taken;
}

static bool take(struct pins *pins, PyObject *item, bool writable, PyObject *source)
{
    Py_buffer *view = &pins->views[pins->count];

    if (!take_plain(item, writable, view) &&
        !take_adapted(item, writable, source, pins->count, view))
        return false;
    pins->ranges[pins->count++] = (struct iovec){view->buf, view->len};
    pins->length += view->len;
    pins->read_only |= view->readonly;
    return true;
}

static bool take_all(struct pins *pins, PyObject *items, bool writable, PyObject *source)
{
    Py_ssize_t count = PyTuple_GET_SIZE(items);

    if (!(pins->views = PyMem_Malloc(count * (sizeof(Py_buffer) + sizeof(struct iovec)))))
        return PyErr_NoMemory();
    pins->ranges = (struct iovec *)(pins->views + count);
    for (Py_ssize_t i = 0; i < count; i++)
        if (!take(pins, PyTuple_GET_ITEM(items, i), writable, source))
            return false;
    return true;
}

bool pins_take(struct pins *pins, PyObject *source, bool writable)
{
    PyObject *items;
    bool taken;

    if (PyObject_CheckBuffer(source)) {
        pins->views = &pins->only_view;
        pins->ranges = &pins->only_range;
        return take(pins, source, writable, source);
    }
    items = PyList_Check(source) || PyTuple_Check(source) ? PySequence_Tuple(source)
                                                          : PyObject_CallOneArg(items_of, source);
    taken = items && take_all(pins, items, writable, source);
    Py_XDECREF(items);
    return taken;
}

void pins_release(struct pins *pins)
{
    Py_buffer *views = pins->views;
    size_t count = pins->count;

    pins->views = NULL; /* a release may run Python code, which may come here again */
    pins->count = 0;
    for (size_t i = 0; i < count; i++)
        PyBuffer_Release(&views[i]);
    if (views != &pins->only_view)
        PyMem_Free(views);
}
