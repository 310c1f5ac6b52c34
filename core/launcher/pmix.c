/*
 * A client of PMIx, whose library is loaded on first use. It counts PMIx_Init and PMIx_Finalize, so
 * MPI in the same process is not disturbed. Ours is finalized only when the process ends, since a
 * server need not take a client back.
 */
#include "launcher.h"

#ifdef PMIX_LIBDIR

#include <dlfcn.h>
#include <errno.h>
#include <pmix.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

#define SONAME "libpmix.so.2"
#define CALLS(X) X(Init) X(Finalize) X(Put) X(Commit) X(Fence_nb) X(Get) X(Error_string)

static struct {
#define DECLARE(name) typeof(PMIx_##name) *(name);
    CALLS(DECLARE)
    char unusable[256];
    pmix_proc_t self;
    pid_t process; /* 0 until PMIx_Init */
    sem_t fenced;
    atomic_int fence_status;
    bool fencing, second;
} pmix;

/* By its name first: that finds the copy that the process has, or that its MPI would load. */
static void load(void)
{
    void *library = dlopen(SONAME, RTLD_NOW);

    if (!library)
        library = dlopen(PMIX_LIBDIR "/" SONAME, RTLD_NOW);
#define FIND(name) &&(pmix.name = dlsym(library, "PMIx_" #name))
    if (!(library CALLS(FIND)))
        snprintf(pmix.unusable, sizeof(pmix.unusable), "cannot load PMIx: %s", dlerror());
}

bool fw_pmix_is_usable(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, load);
    return !*pmix.unusable;
}

static fanwire_status check(const char *call, pmix_status_t status)
{
    if (status != PMIX_SUCCESS)
        return fw_fail(FANWIRE_ERR_SYSTEM, "%s has failed: %s", call, pmix.Error_string(status));
    return FANWIRE_OK;
}

/* mpirun takes a rank that ends without this for dead, and rightly so one that gave up a fence. */
static void finalize(void)
{
    if (pmix.process == getpid() && !pmix.fencing)
        pmix.Finalize(NULL, 0);
}

static fanwire_status initialize(void)
{
    sigset_t all, before;
    pmix_status_t status;

    if (!fw_pmix_is_usable())
        return fw_fail(FANWIRE_ERR_UNSUPPORTED, "%s", pmix.unusable);
    if (!secure_getenv("PMIX_NAMESPACE"))
        return fw_fail(FANWIRE_ERR_UNSUPPORTED, "it offers no PMIx (PMIX_NAMESPACE is not set)");
    /* Its thread must not take the host's signals. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    status = pmix.Init(&pmix.self, NULL, 0);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (status == PMIX_SUCCESS) {
        pmix.process = getpid();
        sem_init(&pmix.fenced, 0, 0);
        fw_stay_loaded();
        atexit(finalize);
    }
    return check("PMIx_Init", status);
}

/* The caller frees the value. */
static fanwire_status look_up(pmix_rank_t rank, const char *name, pmix_data_type_t type,
                              pmix_value_t **value)
{
    pmix_proc_t owner = pmix.self;
    pmix_key_t key = "";
    fanwire_status status;

    owner.rank = rank;
    snprintf(key, sizeof(key), "%s", name);
    if ((status = check("PMIx_Get", pmix.Get(&owner, key, NULL, 0, value))) ||
        (*value)->type == type)
        return status;
    free(*value);
    return fw_fail(FANWIRE_ERR_PROTOCOL, "PMIx holds %s with the wrong type", name);
}

/* Servers lose count of a rank that has come twice, and then its fence may never end. */
static bool has_predecessor(void)
{
    static const pmix_info_t at_once = {.key = PMIX_IMMEDIATE,
                                        .value = {.type = PMIX_BOOL, .data.flag = true}};
    const pmix_key_t key = "fanwire-0";
    pmix_value_t *value;

    if (pmix.Get(&pmix.self, key, &at_once, 1, &value) != PMIX_SUCCESS)
        return false;
    if (value->type == PMIX_STRING)
        free(value->data.string);
    free(value);
    return true;
}

static fanwire_status pmix_connect(uint64_t, uint32_t *size)
{
    pmix_value_t *value;
    fanwire_status status;

    if (!pmix.process) {
        if ((status = initialize()))
            return status;
        pmix.second = has_predecessor();
    }
    if (pmix.second)
        return fw_fail(FANWIRE_ERR_STATE, "an earlier program of this rank has met through it");
    if ((status = look_up(PMIX_RANK_WILDCARD, PMIX_JOB_SIZE, PMIX_UINT32, &value)))
        return status;
    *size = value->data.uint32;
    free(value);
    if (*size > FANWIRE_MAX_MEMBERS)
        return fw_fail(FANWIRE_ERR_LIMIT, "a job has at most %d members", FANWIRE_MAX_MEMBERS);
    return FANWIRE_OK;
}

static fanwire_status pmix_put(uint32_t round, uint32_t, const char *text)
{
    pmix_value_t value = {.type = PMIX_STRING, .data.string = (char *)text};
    pmix_key_t key = "";
    fanwire_status status;

    snprintf(key, sizeof(key), "fanwire-%u", round);
    status = check("PMIx_Put", pmix.Put(PMIX_GLOBAL, key, &value));
    return status ? status : check("PMIx_Commit", pmix.Commit());
}

static void on_fence(pmix_status_t status, void *)
{
    pmix.fence_status = status;
    sem_post(&pmix.fenced);
}

/* PMIX_TIMEOUT is optional for servers, so the time is kept here. */
static fanwire_status pmix_fence(uint64_t timeout)
{
    static const pmix_info_t collect = {.key = PMIX_COLLECT_DATA,
                                        .value = {.type = PMIX_BOOL, .data.flag = true}};
    pmix_status_t status = pmix.Fence_nb(NULL, 0, &collect, 1, on_fence, NULL);
    struct timespec deadline;

    if (status != PMIX_SUCCESS)
        return status == PMIX_OPERATION_SUCCEEDED ? FANWIRE_OK : check("PMIx_Fence", status);
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    timeout += deadline.tv_nsec;
    deadline.tv_sec += (time_t)(timeout / FW_SECOND);
    deadline.tv_nsec = (long)(timeout % FW_SECOND);
    pmix.fencing = true;
    while (sem_clockwait(&pmix.fenced, CLOCK_MONOTONIC, &deadline))
        if (errno != EINTR)
            return fw_fail(FANWIRE_ERR_TIMEOUT, "PMIx_Fence has not ended");
    pmix.fencing = false;
    return check("PMIx_Fence", pmix.fence_status);
}

static fanwire_status pmix_get(uint32_t round, uint32_t rank, char *text, size_t capacity)
{
    pmix_value_t *value;
    fanwire_status status;
    char name[32];

    snprintf(name, sizeof(name), "fanwire-%u", round);
    if ((status = look_up(rank, name, PMIX_STRING, &value)))
        return status;
    snprintf(text, capacity, "%s", value->data.string ? value->data.string : "");
    free(value->data.string);
    free(value);
    return FANWIRE_OK;
}

const struct fw_store fw_pmix_store = {pmix_connect, pmix_put, pmix_fence, pmix_get};

#else

bool fw_pmix_is_usable(void)
{
    return false;
}

static fanwire_status refuse(uint64_t, uint32_t *)
{
    return fw_fail(FANWIRE_ERR_UNSUPPORTED, "Fanwire was built without PMIx (libpmix-dev)");
}

const struct fw_store fw_pmix_store = {.connect = refuse};

#endif
