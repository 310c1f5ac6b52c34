/*
 * Preloaded into MPICH over UCX, which spins without ever yielding. With more ranks than processors
 * each of its steps would otherwise take a time slice.
 */
#include <dlfcn.h>
#include <sched.h>
#include <stdatomic.h>

typedef unsigned progress_fn(void *worker);

[[gnu::visibility("default")]] progress_fn ucp_worker_progress;

unsigned ucp_worker_progress(void *worker)
{
    static progress_fn *_Atomic real;
    unsigned events;

    if (!real)
        real = (progress_fn *)dlsym(RTLD_NEXT, "ucp_worker_progress");
    if (!(events = real(worker)))
        sched_yield();
    return events;
}
