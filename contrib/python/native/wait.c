/* Python runs signal handlers only when asked, with the GIL. So every wait is cut into slices. */
#include "native.h"

#include <signal.h>

enum { SLICE_MS = 50, NAP_US = 200, MS = 1000000, SECOND = 1000 * MS };

double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / SECOND;
}

void nap(void)
{
    PyThreadState *saved = PyEval_SaveThread();

    usleep(NAP_US);
    PyEval_RestoreThread(saved);
}

static int next_slice(double deadline)
{
    return deadline == NEVER ? SLICE_MS
                             : (int)ceil(fmax(0, fmin((deadline - now()) * 1000, SLICE_MS)));
}

struct question {
    const struct resource *resource;
    bool (*ready)(void *);
    void *argument;
    bool answer;
};

static bool ask(void *argument)
{
    struct question *question = argument;

    return question->resource->state >= SEALED ||
           (question->answer = question->ready(question->argument));
}

enum waited wait_for(struct resource *resource, bool (*ready)(void *), void *argument,
                     double deadline, enum signals signals)
{
    struct question question = {resource, ready, argument, false};

    while (resource->state < SEALED && !resource_is_inherited(resource)) {
        int slice = next_slice(deadline);

        IN_LIBRARY(resource, fanwire_wait(resource->library, ask, &question, slice));
        if (question.answer)
            return READY;
        if (signals == HEAR_SIGNALS && PyErr_CheckSignals())
            return INTERRUPTED;
        if (resource->state < SEALED && now() >= deadline)
            return TIMED_OUT;
    }
    while (resource->state != CLOSED && !resource_is_inherited(resource))
        nap();
    return GONE;
}

bool check_waited(const struct resource *resource, enum waited waited, const char *awaited)
{
    struct outcome late;

    if (waited == GONE)
        return resource_refuse(resource);
    if (waited != TIMED_OUT)
        return waited == READY;
    outcome_set(&late, FANWIRE_ERR_TIMEOUT, FANWIRE_NOBODY, "timed out waiting for %s", awaited);
    return check_outcome(&late);
}

static void *run_errand(void *argument)
{
    struct errand *errand = argument;

    outcome_of_call(&errand->outcome, errand->run(errand));
    if (atomic_exchange(&errand->claimed, true))
        errand->discard(errand);
    return NULL;
}

bool errand_start(struct errand *errand)
{
    sigset_t all, before;
    int error;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    error = pthread_create(&errand->thread, NULL, run_errand, errand);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return !error || PyErr_Format(PyExc_RuntimeError, "cannot start a thread: %s", strerror(error));
}

static bool join_within(pthread_t thread, int milliseconds)
{
    PyThreadState *saved = PyEval_SaveThread();
    struct timespec limit;
    int error;

    clock_gettime(CLOCK_REALTIME, &limit);
    limit.tv_nsec += milliseconds * MS;
    limit.tv_sec += limit.tv_nsec / SECOND;
    limit.tv_nsec %= SECOND;
    error = pthread_timedjoin_np(thread, NULL, &limit);
    PyEval_RestoreThread(saved);
    return !error;
}

enum waited errand_wait(struct errand *errand, double deadline, enum signals signals)
{
    while (!join_within(errand->thread, next_slice(deadline))) {
        if (signals == HEAR_SIGNALS && PyErr_CheckSignals())
            return INTERRUPTED;
        if (now() >= deadline)
            return TIMED_OUT;
    }
    return READY;
}

void errand_abandon(struct errand *errand)
{
    pthread_detach(errand->thread);
    if (atomic_exchange(&errand->claimed, true))
        errand->discard(errand);
}

bool tally_init(struct tally *tally)
{
    tally->newest = FANWIRE_NOBODY;
    return (tally->peers = PySet_New(NULL));
}

bool tally_involve(struct tally *tally, uint32_t peer, bool first)
{
    bool fresh = first && !tally->under_way;
    PyObject *id;
    int failed;

    if (peer == tally->newest && (!fresh || PySet_GET_SIZE(tally->peers) == 1))
        return true;
    if (fresh)
        PySet_Clear(tally->peers);
    if (!(id = PyLong_FromUnsignedLong(peer)))
        return false;
    failed = PySet_Add(tally->peers, id);
    tally->newest = failed ? FANWIRE_NOBODY : peer;
    Py_DECREF(id);
    return !failed;
}

bool tally_is_zero(void *tally)
{
    return !((struct tally *)tally)->under_way;
}

void tally_cut_off(struct tally *tally, struct resource *owner)
{
    struct context *context = owner->context ? owner->context : (struct context *)owner;

    while (tally->under_way && PySet_GET_SIZE(tally->peers) && owner->state < SEALED &&
           !resource_is_inherited(owner)) {
        PyObject *peer = PySet_Pop(tally->peers);
        uint32_t id = PyLong_AsUnsignedLong(peer);

        Py_DECREF(peer);
        tally->newest = FANWIRE_NOBODY;
        if (id != context->rank)
            context_remove(context, id);
    }
}
