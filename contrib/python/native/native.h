/*
 * fanwire._native: the C library as Python objects.
 *
 * No callback takes the GIL or touches a Python object, so the library never waits for the
 * interpreter. What callbacks share is touched only by them and by the `ready` of a wait, which the
 * library runs one at a time. Everything else is guarded by the GIL.
 *
 * Unless it says otherwise, a function that returns false or NULL has set an exception.
 */
#ifndef FANWIRE_PYTHON_NATIVE_H
#define FANWIRE_PYTHON_NATIVE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <fanwire/fanwire.h>
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

/* ---- module.c: errors and arguments ---------------------------------------------------------- */

extern PyObject *errors_module;

struct outcome {
    fanwire_status status;
    uint32_t suspect;
    char message[512];
};

/* These three need no GIL. The second keeps what a call has just returned on this thread. */
[[gnu::format(printf, 4, 5)]] void outcome_set(struct outcome *outcome, fanwire_status status,
                                               uint32_t suspect, const char *format, ...);
void outcome_of_call(struct outcome *outcome, fanwire_status status);
void outcome_of_result(struct outcome *outcome, const struct fanwire_result *result);

bool check_outcome(const struct outcome *outcome);
bool check_status(fanwire_status status);

#define FAST_PARAMETERS PyObject *const *args, Py_ssize_t positional, PyObject *keywords
#define METHOD(name, function, flags, doc) \
    {name, (PyCFunction)(void (*)(void))(function), flags, doc}
#define FAST_METHOD(name, function, doc) METHOD(name, function, METH_FASTCALL | METH_KEYWORDS, doc)

/* Sorts arguments into `values`, which start as NULL. The first `required` must be given. */
bool parse_arguments(FAST_PARAMETERS, const char *const *names, int required, PyObject **values);

/* These leave the result as it is for NULL or None. */
bool to_number(PyObject *value, const char *name, uint64_t limit, uint64_t *number);
bool to_member(PyObject *value, uint32_t *id);
bool to_deadline(PyObject *timeout, double *deadline);

/* Returns an array for PyMem_Free. */
uint32_t *to_members(PyObject *members, size_t *count);

/* ---- resource.c: what contexts, groups and regions share ------------------------------------- */

enum state {
    OPEN,
    DRAINING, /* takes no new work */
    SEALED,   /* no thread enters the library for it, and those inside are leaving */
    CLOSED,
};

/* Why something is closed, which says how much of its work is worth waiting for. */
enum occasion { ORDERLY, AFTER_ERROR, AFTER_INTERRUPT };

struct resource;

/* The steps of closing, in order. */
struct kind {
    const char *name;
    /* Ends its work, also if it fails. May run more than once, and on several threads. */
    bool (*drain)(struct resource *resource, enum occasion occasion);
    /* Runs once, without the GIL. May be NULL. */
    void (*destroy)(struct resource *resource);
    /* Runs once, when it is CLOSED, and so may run Python code. */
    bool (*finish)(struct resource *resource, enum occasion occasion);
};

struct resource {
    PyObject ob_base;
    const struct kind *kind;
    fanwire_context *library;
    struct context *context; /* a reference; NULL in a context itself */
    LIST_ENTRY(resource) link;
    _Atomic enum state state;
    unsigned calls; /* threads that are in the library for it */
    unsigned forks; /* that lay behind the process that made it */
};

extern PyTypeObject resource_type;

bool resources_init(void);
/* Returns an open resource. The context, unless it is NULL, closes it before itself. */
void *resource_new(PyTypeObject *type, const struct kind *kind, struct context *context);
/* Holds only until Python code runs or the GIL is released. */
bool resource_check(const struct resource *resource);
bool resource_refuse(const struct resource *resource);
bool refuse_closed(const char *name);
/* An exception that is already set stays, and makes it return false. */
bool resource_close(struct resource *resource, enum occasion occasion);
bool resource_is_inherited(const struct resource *resource);

/* Runs a statement without the GIL, while a resource that is not yet SEALED cannot be destroyed. */
#define IN_LIBRARY(resource, statement) \
    do {                                \
        PyThreadState *saved;           \
        (resource)->calls++;            \
        saved = PyEval_SaveThread();    \
        statement;                      \
        PyEval_RestoreThread(saved);    \
        (resource)->calls--;            \
    } while (0)

/* ---- wait.c: waiting so that Ctrl-C is heard ------------------------------------------------- */

#define NEVER HUGE_VAL
#define GRACE 0.25 /* seconds that work gets to end by itself after an interrupt */

double now(void);
/* Lets other threads run for a moment. */
void nap(void);

enum signals { HEAR_SIGNALS, DEFER_SIGNALS };

enum waited {
    READY,
    TIMED_OUT,
    GONE,        /* the resource is CLOSED */
    INTERRUPTED, /* a signal handler has raised an exception; the others set none */
};

/* Drives the library until `ready`, which runs without the GIL and counts as a callback. */
enum waited wait_for(struct resource *resource, bool (*ready)(void *), void *argument,
                     double deadline, enum signals signals);
/* Turns all but READY into an exception. */
bool check_waited(const struct resource *resource, enum waited waited, const char *awaited);

/* A call that cannot be interrupted, made on a thread of its own so that the wait for it can. */
struct errand {
    fanwire_status (*run)(struct errand *errand);
    void (*discard)(struct errand *errand); /* frees it, once it is both over and abandoned */
    pthread_t thread;
    atomic_bool claimed;
    struct outcome outcome;
};

bool errand_start(struct errand *errand);
enum waited errand_wait(struct errand *errand, double deadline, enum signals signals);
void errand_abandon(struct errand *errand);

/* Operations that the library cannot withdraw, and the peers that they may be waiting for. */
struct tally {
    atomic_size_t under_way;
    PyObject *peers; /* a set */
    uint32_t newest;
};

bool tally_init(struct tally *tally);
/* Call it for each peer of an operation, and then count that, with no Python code in between. */
bool tally_involve(struct tally *tally, uint32_t peer, bool first);
bool tally_is_zero(void *tally);
/* Ends the operations by removing their peers from the job. Leaves any exception as it is. */
void tally_cut_off(struct tally *tally, struct resource *owner);

/* ---- buffers.c: Python's memory as ranges ---------------------------------------------------- */

/* While it is pinned, memory can be neither freed nor resized. It must not be moved. */
struct pins {
    size_t count;
    uint64_t length;
    bool read_only; /* any of it */
    Py_buffer *views, only_view;
    struct iovec *ranges, only_range;
};

bool buffers_init(void);
/* Takes one buffer, or many. `pins` starts zeroed, and is to be released also after a failure. */
bool pins_take(struct pins *pins, PyObject *source, bool writable);
void pins_release(struct pins *pins);

/* ---- context.c, region.c, access.c ----------------------------------------------------------- */

struct context {
    struct resource resource;
    LIST_HEAD(resources, resource) groups, regions;
    struct tally meetings; /* barriers and exchanges */
    uint32_t rank;
    PyObject *address;
    PyObject *job; /* the set of its members' ids */
};

struct region {
    struct resource resource;
    fanwire_region *native;
    struct fanwire_handle handle;
    uint64_t length;
    struct pins pins;
    void *mapping; /* of allocated memory */
    struct tally operations;
    struct outcome unreported; /* the first error of a call that did not wait */
};

extern PyTypeObject context_type, region_type, handle_type;

/* Sets no exception. */
fanwire_status context_remove(struct context *context, uint32_t id);

PyObject *region_register(struct context *context, PyObject *args);
PyObject *region_allocate(struct context *context, PyObject *args);
bool region_check_writable(const struct region *region);
/* Waits for its operations. After an interrupt, it ends them. */
bool region_settle(struct region *region, enum occasion occasion);
PyObject *handle_new(const struct fanwire_handle *handle);
bool to_handle(PyObject *value, struct fanwire_handle *handle, struct fanwire_handle_info *info);

PyObject *region_put(struct region *region, FAST_PARAMETERS);
PyObject *region_get(struct region *region, FAST_PARAMETERS);
PyObject *region_put_list(struct region *region, FAST_PARAMETERS);
PyObject *region_get_list(struct region *region, FAST_PARAMETERS);
PyObject *region_flush(struct region *region, PyObject *unused);

/* ---- group.c, transfer.c, send.c, receive.c -------------------------------------------------- */

/* One object on its way out of or into the caller's memory. */
struct transfer {
    TAILQ_ENTRY(transfer) link;
    struct group *group;
    unsigned holders; /* the group's list, and whoever waits for it */
    bool background;  /* from start_send */
    struct pins pins;
    struct region *region; /* a reference, instead of pins */

    atomic_bool started, delivered, over;
    bool region_gone;
    uint64_t id, tag; /* of a send */
    uint32_t *lacking;
    size_t lacking_count;
    struct outcome outcome;
};

struct group {
    struct resource resource;
    fanwire_group *native;
    uint32_t root;
    unsigned flags;
    TAILQ_HEAD(, transfer) transfers;
    bool has_raised; /* the error of a transfer, so that closing need not */

    /* For callbacks alone. */
    TAILQ_HEAD(offers, offer) offers;
    bool lost_offer;
    uint64_t sent, background; /* objects: in all, and from start_send and under way */
    struct outcome lost;       /* the error of one from start_send */
};

extern PyTypeObject group_type, send_type, *object_type;

PyObject *group_create(struct context *context, PyObject *args);
/* Closes the groups that have a transfer under way in the region. */
void groups_release_region(struct region *region);
/* Needs no GIL, and sets no exception. Returns an array for free(). */
struct fanwire_member *group_list_members(struct group *group, size_t *count);

struct transfer *transfer_new(struct group *group, PyObject *buffers, bool writable);
/* In a `ready`: whether the library may be given its memory. If not, the transfer is over. */
bool transfer_may_start(struct transfer *transfer);
/* In a `ready`: the library has been given its memory. */
void transfer_started(struct transfer *transfer);
void transfer_complete(struct transfer *transfer, const struct fanwire_object *object,
                       const struct fanwire_result *result);
bool transfer_is_over(void *transfer);
/* Raises what the wait for a transfer, or the transfer itself, has ended with. */
bool transfer_check(const struct transfer *transfer, enum waited waited, const char *awaited);
/* Gives back the memory of transfers that are over. */
void transfers_reap(struct group *group);
/* The caller lets go of it. */
void transfer_drop(struct transfer *transfer);

PyObject *send_and_wait(struct group *group, PyObject *buffers, uint64_t tag);
PyObject *group_send(struct group *group, FAST_PARAMETERS);
PyObject *group_start_send(struct group *group, FAST_PARAMETERS);

bool objects_init(void);
void offer_add(void *user, const struct fanwire_object *object);
void offer_withdraw(struct group *group, const struct fanwire_object *object,
                    const struct fanwire_result *result);
void offers_free(struct group *group);
PyObject *receive_exactly(struct group *group, PyObject *buffers, uint32_t sender);
PyObject *group_receive(struct group *group, FAST_PARAMETERS);

#endif
