/* A worker, and the plugin's table. */
#include "libfabric.h"

#include "plugins/common/descriptors.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

enum {
    CXI_SET_MR_MATCH_EVENTS = -(0xccc << 16) + 3, /* from fi_cxi_ext.h, which few systems have */
};

fanwire_status lf_refused(const struct fanwire_worker *worker, const char *action, int result)
{
    bool memory = result == -FI_ENOMEM;

    return worker->host->fail(worker->host, memory ? FANWIRE_ERR_NO_MEMORY : FANWIRE_ERR_SYSTEM,
                              "cannot %s on %s: %s; %s", action, worker->name, lf.strerror(-result),
                              memory ? "raise the memlock limit (`ulimit -l unlimited`)"
                                     : "FI_LOG_LEVEL=warn has libfabric say why");
}

/* NULL, or why deregistering would not keep a peer out. */
static const char *hole_in_fences(struct fanwire_worker *worker)
{
    unsigned quirks = worker->traits.provider->quirks;

    if (quirks & LF_MATCH_EVENTS)
        return fi_control(&worker->domain->fid, CXI_SET_MR_MATCH_EVENTS, &(bool){true})
                   ? "the provider cannot count match events; install a newer libfabric"
                   : NULL;
    if (quirks & LF_MAY_EMULATE && !lf_try_endpoint(worker))
        return "this adapter, or this version of libfabric, does them in software";
    if (lf_registrations_are_cached(worker))
        return "libfabric caches registrations; set FI_MR_CACHE_MAX_COUNT=0";
    return NULL;
}

static fanwire_status set_up(struct fanwire_worker *worker)
{
    const char *hole;
    int result;

    if ((worker->epoll = epoll_create1(EPOLL_CLOEXEC)) < 0 ||
        (worker->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)) < 0 ||
        epoll_ctl(worker->epoll, EPOLL_CTL_ADD, worker->timer,
                  &(struct epoll_event){.events = EPOLLIN}))
        return worker->host->fail(worker->host, FANWIRE_ERR_SYSTEM,
                                  "cannot make a wait descriptor: %s", strerror(errno));
    if ((result = lf.fabric(worker->info->fabric_attr, &worker->fabric, NULL)) ||
        (result = fi_domain(worker->fabric, worker->info, &worker->domain, NULL)))
        return lf_refused(worker, "open a domain", result);
    if (worker->traits.native && (hole = hole_in_fences(worker))) {
        worker->host->log(worker->host, FANWIRE_LOG_INFO, "no writes or reads on %s: %s",
                          worker->name, hole);
        worker->traits = lf_traits_of(worker->info, false);
    }
    return FANWIRE_OK;
}

fanwire_status lf_worker_new(const struct fanwire_host *host, const struct fi_info *info,
                             struct fanwire_worker **out)
{
    struct fanwire_worker *worker = calloc(1, sizeof(*worker));
    struct descriptors before;
    fanwire_status status;

    if (!worker || !(worker->info = lf.dupinfo(info))) {
        free(worker);
        return host->fail(host, FANWIRE_ERR_NO_MEMORY, "no memory for a worker");
    }
    /* Providers size their pools by these, and there is an endpoint for each peer. */
    worker->info->tx_attr->size = worker->info->rx_attr->size = LF_QUEUE_SIZE;
    worker->host = host;
    worker->traits = lf_traits_of(info, true);
    worker->epoll = worker->timer = -1;
    host->random(host, &worker->next_key, sizeof(worker->next_key));
    lf_device_name(info, worker->name);
    TAILQ_INIT(&worker->endpoints);

    descriptors_list(&before);
    status = set_up(worker);
    descriptors_claim_new(&before);
    if (status)
        lf_worker_free(worker);
    else
        *out = worker;
    return status;
}

void lf_worker_free(struct fanwire_worker *worker)
{
    if (worker->epoll >= 0)
        close(worker->epoll);
    if (worker->timer >= 0)
        close(worker->timer);
    LF_CLOSE(worker->domain);
    LF_CLOSE(worker->fabric);
    lf.freeinfo(worker->info);
    free(worker);
}

/* Every endpoint has a queue of its own, so these two are of any one that is open. */
static void *native(struct fanwire_worker *worker, const char *type)
{
    const struct fanwire_ep *ep;

    TAILQ_FOREACH (ep, &worker->endpoints, link) {
        if (ep->cq && !strcmp(type, "fid_cq"))
            return ep->cq;
        if (ep->fid && !strcmp(type, "fid_ep"))
            return ep->fid;
    }
    if (!strcmp(type, "fid_fabric"))
        return worker->fabric;
    return strcmp(type, "fid_domain") ? NULL : worker->domain;
}

const struct fanwire_plugin fanwire_plugin = {
    .abi_major = FANWIRE_PLUGIN_ABI,
    .struct_size = sizeof(fanwire_plugin),
    .name = "libfabric",
    .query = lf_query,
    .open = lf_open,
    .close = lf_worker_free,
    .ep_create = lf_ep_create,
    .ep_connect = lf_ep_connect,
    .ep_close = lf_ep_close,
    .send = lf_send,
    .poll = lf_poll,
    .arm = lf_arm,
    .mr_reg = lf_mr_reg,
    .mr_dereg = lf_mr_dereg,
    .rkey_export = lf_rkey_export,
    .rkey_import = lf_rkey_import,
    .rkey_release = lf_rkey_release,
    .write = lf_write,
    .read = lf_read,
    .native = native,
};
