/* The module itself, its errors and its arguments. */
#include "native.h"

PyObject *errors_module;

void outcome_set(struct outcome *outcome, fanwire_status status, uint32_t suspect,
                 const char *format, ...)
{
    va_list args;

    outcome->status = status;
    outcome->suspect = suspect;
    va_start(args, format);
    vsnprintf(outcome->message, sizeof(outcome->message), format, args);
    va_end(args);
}

void outcome_of_result(struct outcome *outcome, const struct fanwire_result *result)
{
    outcome->status = result->status;
    outcome->suspect = result->suspect;
    if (result->status)
        snprintf(outcome->message, sizeof(outcome->message), "%s", result->message);
}

void outcome_of_call(struct outcome *outcome, fanwire_status status)
{
    struct fanwire_result result = {sizeof(result), status, FANWIRE_NOBODY,
                                    status ? fanwire_last_error() : ""};

    outcome_of_result(outcome, &result);
}

bool check_outcome(const struct outcome *outcome)
{
    PyObject *member, *error;

    if (!outcome->status)
        return true;
    member = outcome->suspect == FANWIRE_NOBODY ? Py_NewRef(Py_None)
                                                : PyLong_FromUnsignedLong(outcome->suspect);
    error = PyObject_CallMethod(errors_module, "from_library", "iyN", outcome->status,
                                outcome->message, member);
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    return false;
}

bool check_status(fanwire_status status)
{
    struct outcome outcome;

    outcome_of_call(&outcome, status);
    return check_outcome(&outcome);
}

/* CPython's own parser for this calling convention is private. */
bool parse_arguments(FAST_PARAMETERS, const char *const *names, int required, PyObject **values)
{
    for (Py_ssize_t i = 0; i < positional; i++) {
        if (!names[i])
            return PyErr_Format(PyExc_TypeError, "expected at most %zd arguments", i);
        values[i] = args[i];
    }
    for (Py_ssize_t i = 0; keywords && i < PyTuple_GET_SIZE(keywords); i++) {
        PyObject *keyword = PyTuple_GET_ITEM(keywords, i);
        int at = 0;

        while (names[at] && PyUnicode_CompareWithASCIIString(keyword, names[at]))
            at++;
        if (!names[at] || values[at])
            return PyErr_Format(PyExc_TypeError, "argument %R is %s", keyword,
                                names[at] ? "given twice" : "unknown");
        values[at] = args[positional + i];
    }
    for (int i = 0; i < required; i++)
        if (!values[i])
            return PyErr_Format(PyExc_TypeError, "argument '%s' is missing", names[i]);
    return true;
}

bool to_number(PyObject *value, const char *name, uint64_t limit, uint64_t *number)
{
    PyObject *integer;

    if (!value || value == Py_None)
        return true;
    if (!PyLong_CheckExact(value) && !PyIndex_Check(value))
        return PyErr_Format(PyExc_TypeError, "%s must be an integer, not %R", name, value);
    if (!(integer = PyNumber_Index(value)))
        return false;
    *number = PyLong_AsUnsignedLongLong(integer);
    Py_DECREF(integer);
    if (*number <= limit && (*number != UINT64_MAX || !PyErr_Occurred()))
        return true;
    PyErr_Clear();
    return PyErr_Format(PyExc_ValueError, "%s must be from 0 to %llu, not %R", name,
                        (unsigned long long)limit, value);
}

bool to_member(PyObject *value, uint32_t *id)
{
    uint64_t number = *id;

    if (!to_number(value, "a member's id", FANWIRE_FIRST_ENDPOINT - 1, &number))
        return false;
    *id = number;
    return true;
}

bool to_deadline(PyObject *timeout, double *deadline)
{
    double seconds;

    if (!timeout || timeout == Py_None)
        return true;
    if ((seconds = PyFloat_AsDouble(timeout)) == -1 && PyErr_Occurred())
        return false;
    if (!(seconds >= 0))
        return PyErr_Format(PyExc_ValueError, "timeout must be None or seconds, not %R", timeout);
    *deadline = now() + seconds;
    return true;
}

uint32_t *to_members(PyObject *members, size_t *count)
{
    PyObject *items = PySequence_Tuple(members);
    uint32_t *ids;

    if (!items)
        return NULL;
    *count = PyTuple_GET_SIZE(items);
    if (!(ids = PyMem_New(uint32_t, *count)))
        PyErr_NoMemory();
    for (size_t i = 0; ids && i < *count; i++) {
        ids[i] = FANWIRE_NOBODY;
        if (to_member(PyTuple_GET_ITEM(items, i), &ids[i]) && ids[i] == FANWIRE_NOBODY)
            PyErr_SetString(PyExc_TypeError, "a member's id must be an integer, not None");
        if (PyErr_Occurred()) {
            PyMem_Free(ids);
            ids = NULL;
        }
    }
    Py_DECREF(items);
    return ids;
}

static bool fill_in(PyObject *module)
{
    handle_type.tp_base = &PyBytes_Type;
    return (errors_module = PyImport_ImportModule("fanwire._errors")) && buffers_init() &&
           resources_init() && objects_init() && !PyModule_AddType(module, &resource_type) &&
           !PyModule_AddType(module, &context_type) && !PyModule_AddType(module, &group_type) &&
           !PyModule_AddType(module, &send_type) && !PyModule_AddType(module, object_type) &&
           !PyModule_AddType(module, &region_type) && !PyModule_AddType(module, &handle_type) &&
           !PyModule_AddStringConstant(module, "VERSION", fanwire_version());
}

PyMODINIT_FUNC PyInit__native(void)
{
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "fanwire._native",
                                     .m_size = -1};
    PyObject *module = PyModule_Create(&definition);

    if (module && !fill_in(module))
        Py_CLEAR(module);
    return module;
}
