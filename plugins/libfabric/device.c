/* Loads libfabric, and finds its devices. */
#include "libfabric.h"

#include "plugins/common/guarded_load.h"

#include <dlfcn.h>
#include <glob.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/param.h>

#define OLDEST_API FI_VERSION(1, 17)
/* From this version on EFA uses its adapter's RDMA unasked; later ones enlarge structs of ours. */
#define NEWEST_API FI_VERSION(1, 18)

struct lf_library lf;
static atomic_bool loaded;

/* libfabric and its dependencies read these once, when they start. */
static const char *const defaults[] = {
    "FI_MR_CACHE_MAX_COUNT", "0",        /* a cached registration stays open to peers */
    "FI_MR_CACHE_MONITOR",   "disabled", /* it would patch the C library's mmap */
    "IPATH_NO_BACKTRACE",    "1",        /* these two would take signals */
    "HFI_NO_BACKTRACE",      "1",        NULL,
};

static bool has_rdma_device(void)
{
    glob_t found;
    bool any = !glob("/sys/class/{infiniband,cxi}/*", GLOB_BRACE | GLOB_NOSORT, NULL, &found);

    globfree(&found);
    return any;
}

static fanwire_status load(const struct fanwire_host *host)
{
    const struct guarded_symbol symbols[] = {
        {"fi_version", NULL, (void *)&lf.version},
        {"fi_getinfo", NULL, (void *)&lf.getinfo},
        {"fi_dupinfo", NULL, (void *)&lf.dupinfo},
        {"fi_freeinfo", NULL, (void *)&lf.freeinfo},
        {"fi_fabric", NULL, (void *)&lf.fabric},
        {"fi_strerror", NULL, (void *)&lf.strerror},
        {0},
    };
    fanwire_status status = guarded_load(host, "libfabric.so.1", RTLD_LOCAL, symbols);

    if (!status && lf.version() < OLDEST_API)
        return host->fail(host, FANWIRE_ERR_UNSUPPORTED,
                          "libfabric %u.%u is too old; install 1.17 or later",
                          FI_MAJOR(lf.version()), FI_MINOR(lf.version()));
    return status;
}

static int find_entries(enum fi_ep_type type, struct fi_info **entries)
{
    struct fi_info *hints = lf.dupinfo(NULL);
    int result = -FI_ENOMEM;

    if (hints) {
        lf_make_hints(hints, type);
        result = lf.getinfo(MIN(lf.version(), NEWEST_API), NULL, NULL, 0, hints, entries);
        lf.freeinfo(hints);
    }
    if (result)
        *entries = NULL;
    return result;
}

static fanwire_status list_entries(const struct fanwire_host *host, struct fi_info **entries)
{
    int result = find_entries(FI_EP_RDM, entries);
    struct fi_info **end = entries;

    while (*end)
        end = &(*end)->next;
    find_entries(FI_EP_MSG, end);
    if (!*entries)
        return host->fail(
            host, FANWIRE_ERR_UNSUPPORTED,
            "no provider has reliable endpoints with RMA (%s); see `fi_info` and FI_PROVIDER",
            lf.strerror(-result));
    return FANWIRE_OK;
}

/*
 * Opens a device for a moment, to learn whether it keeps its fences. Providers that take signals do
 * it on their first endpoint, which this way is made under the guard.
 */
static bool try_out(const struct fanwire_host *host, const struct fi_info *info)
{
    struct fanwire_worker *worker;
    bool fenced;

    if (lf_worker_new(host, info, &worker))
        return false;
    if (worker->traits.provider->quirks & LF_PEER_COPIES)
        lf_try_endpoint(worker);
    fenced = worker->traits.native;
    lf_worker_free(worker);
    return fenced;
}

/* One device speaks for its provider, since a machine can have dozens and opening one is slow. */
static void report(const struct fanwire_host *host, bool named, struct fi_info *entries,
                   fanwire_found_fn *found, void *list)
{
    const char *tried = "";
    bool fenced = false;

    for (const struct fi_info *info = entries; info; info = info->next) {
        unsigned quirks = lf_provider_of(info)->quirks;
        struct lf_description description;

        lf_device_name(info, description.name);
        if (lf_choose(entries, description.name) != info)
            continue;
        if (strcmp(tried, info->fabric_attr->prov_name) != 0 && !lf_objection(info) &&
            quirks & (LF_ADAPTER_KEYS | LF_PEER_COPIES) && (named || quirks & LF_HARDWARE)) {
            tried = info->fabric_attr->prov_name;
            fenced = try_out(host, info);
        }
        lf_describe(info, fenced, &description);
        found(list, &description.device);
    }
}

fanwire_status lf_query(const struct fanwire_host *host, bool named, fanwire_found_fn *found,
                        void *list)
{
    struct fi_info *entries = NULL;
    struct guard guard;
    fanwire_status status;

    if (!named && !has_rdma_device())
        return host->fail(host, FANWIRE_ERR_UNSUPPORTED,
                          "this machine has no RDMA device; for libfabric's software providers, "
                          "name it in FANWIRE_TRANSPORTS");
    if ((status = guard_check_memlock(host)) || (status = guard_enter(host, &guard, defaults)))
        return status;
    if ((loaded || !(status = load(host))) && !(status = list_entries(host, &entries))) {
        report(host, named, entries, found, list);
        lf.freeinfo(entries);
        loaded = true;
    }
    guard_leave(&guard);
    return status;
}

static void ignore_device(void *, const struct fanwire_device *)
{
}

/* Takes no guard of its own: it runs beside the host's threads, whose changes that would undo. */
fanwire_status lf_open(const struct fanwire_host *host, const char *device,
                       struct fanwire_worker **out)
{
    struct fi_info *entries = NULL, *info;
    fanwire_status status = loaded ? FANWIRE_OK : lf_query(host, true, ignore_device, NULL);

    if (status || (status = list_entries(host, &entries)))
        return status;
    if (!device || !(info = lf_choose(entries, device)))
        status =
            host->fail(host, FANWIRE_ERR_INVALID,
                       "libfabric has no device '%s'; see `fanwire info`", device ? device : "");
    else if (lf_objection(info))
        status = host->fail(host, FANWIRE_ERR_UNSUPPORTED, "%s: %s", device, lf_objection(info));
    else
        status = lf_worker_new(host, info, out);
    lf.freeinfo(entries);
    return status;
}
