#include "library.h"

#include "plugins/common/guarded_load.h"

#include <dlfcn.h>
#include <pthread.h>

struct ucx_library ucx;

#define SYMBOL(name) {#name, NULL, (void *)&ucx.name},
static const struct guarded_symbol symbols[] = {UCX_FUNCTIONS(SYMBOL){}};

/* UCX reads these once, in its constructors. */
static const char *const manners[] = {
    "UCX_HANDLE_ERRORS",
    "none", /* no handlers for SIGSEGV and the like */
    "UCX_DEBUG_SIGNO",
    "0", /* nor for SIGHUP */
    "UCX_MEM_EVENTS",
    "no", /* no patching of mmap and munmap */
    "UCX_LOG_LEVEL",
    "fatal", /* it would report every lost peer on standard output */
    "UCX_VFS_ENABLE",
    "no", /* no thread that waits for a monitoring daemon */
    NULL,
};

static fanwire_status load(const struct fanwire_host *host)
{
    unsigned major, minor, release;
    struct guard guard;
    fanwire_status status;

    if ((status = guard_check_memlock(host)) || (status = guard_enter(host, &guard, manners)))
        return status;
    status = guarded_load(host, "libucp.so.0", RTLD_LOCAL, symbols);
    guard_leave(&guard);
    if (status)
        return status;
    /* UCT's structures change from one release to the next under the same soname. */
    ucx.ucp_get_version(&major, &minor, &release);
    if (major != UCP_API_MAJOR || minor != UCP_API_MINOR)
        return host->fail(host, FANWIRE_ERR_UNSUPPORTED,
                          "it was built for UCX %d.%d and has found %u.%u; set LD_LIBRARY_PATH or "
                          "rebuild it",
                          UCP_API_MAJOR, UCP_API_MINOR, major, minor);
    return FANWIRE_OK;
}

fanwire_status ucx_load(const struct fanwire_host *host)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static bool loaded;
    fanwire_status status;

    pthread_mutex_lock(&lock);
    status = loaded ? FANWIRE_OK : load(host);
    loaded = !status;
    pthread_mutex_unlock(&lock);
    return status;
}

fanwire_status ucx_fail(const struct fanwire_host *host, const char *what, ucs_status_t status)
{
    return host->fail(host,
                      status == UCS_ERR_NO_MEMORY     ? FANWIRE_ERR_NO_MEMORY
                      : status == UCS_ERR_UNREACHABLE ? FANWIRE_ERR_UNREACHABLE
                                                      : FANWIRE_ERR_SYSTEM,
                      "UCX cannot %s: %s; UCX_LOG_LEVEL=diag tells more", what,
                      ucx.ucs_status_string(status));
}
