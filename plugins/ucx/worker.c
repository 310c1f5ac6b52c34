/* Workers: polling, sleeping, and the table of entries. */
#include "ucx.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

enum {
    /* After so many an endpoint is armed, so that polling costs nothing for those that are quiet.
     */
    IDLE_POLLS = 4096,
    /* In mid-payload it is not armed before so many: the host sees no event while bytes flow. */
    EXPECTANT_POLLS = 256,
    WAKE_BATCH = 64,
};

static void close_worker(struct fanwire_worker *worker)
{
    if (worker->payload_type)
        ucx.ucp_dt_destroy(worker->payload_type);
    if (worker->context)
        ucx.ucp_cleanup(worker->context);
    if (worker->epoll >= 0)
        close(worker->epoll);
    free(worker);
}

static fanwire_status open_worker(const struct fanwire_host *host, const char *device,
                                  struct fanwire_worker **out)
{
    struct fanwire_worker *worker = calloc(1, sizeof(*worker));
    fanwire_status status;

    if (!worker)
        return host->fail(host, FANWIRE_ERR_NO_MEMORY, "no memory for a worker");
    worker->host = host;
    TAILQ_INIT(&worker->all);
    TAILQ_INIT(&worker->awake);
    if ((worker->epoll = epoll_create1(EPOLL_CLOEXEC)) < 0)
        status = host->fail(host, FANWIRE_ERR_SYSTEM, "cannot make an epoll descriptor: %s",
                            strerror(errno));
    else if (!(status = ucx_open_device(worker, device)))
        status = ucx_payload_type_new(worker);
    if (status)
        close_worker(worker);
    else
        *out = worker;
    return status;
}

void ucx_wake(struct fanwire_ep *ep)
{
    ep->idle_polls = 0;
    if (!ep->asleep)
        return;
    ep->asleep = false;
    ep->worker->sleepers--;
    TAILQ_INSERT_TAIL(&ep->worker->awake, ep, link);
}

/* UCX may be armed only after a progress call that did nothing. */
static bool put_to_sleep(struct fanwire_ep *ep)
{
    if (ep->idle_polls < (TAILQ_EMPTY(&ep->arrivals) && !ep->bytes_pending ? 1 : EXPECTANT_POLLS))
        return false;
    if (ucx.ucp_worker_arm(ep->engine) != UCS_OK) {
        ep->idle_polls = 0;
        return false;
    }
    ep->asleep = true;
    ep->worker->sleepers++;
    TAILQ_REMOVE(&ep->worker->awake, ep, link);
    return true;
}

static void wake_those_with_news(struct fanwire_worker *worker)
{
    struct epoll_event ready[WAKE_BATCH];
    int count = epoll_wait(worker->epoll, ready, WAKE_BATCH, 0);

    for (int i = 0; i < count; i++) {
        struct fanwire_ep *ep = ready[i].data.ptr;

        if (ep->asleep)
            ucx_wake(ep);
    }
}

/* Each endpoint goes to the back of the queue, so that a busy one cannot starve the others. */
static size_t poll_worker(struct fanwire_worker *worker, struct fanwire_event *events,
                          size_t capacity)
{
    const struct fanwire_ep *last;
    bool more;

    if (worker->sleepers)
        wake_those_with_news(worker);
    worker->next_event = events;
    worker->end_of_events = events + capacity;
    last = TAILQ_LAST(&worker->awake, ucx_endpoints);
    for (more = last; more && ucx_has_room(worker);) {
        struct fanwire_ep *ep = TAILQ_FIRST(&worker->awake);

        more = ep != last;
        TAILQ_REMOVE(&worker->awake, ep, link);
        TAILQ_INSERT_TAIL(&worker->awake, ep, link);
        if (ep->idle_polls < IDLE_POLLS || !put_to_sleep(ep))
            ucx_ep_poll(ep);
    }
    return worker->next_event - events;
}

static bool arm(struct fanwire_worker *worker, int *fd)
{
    *fd = worker->epoll;
    while (!TAILQ_EMPTY(&worker->awake))
        if (!put_to_sleep(TAILQ_FIRST(&worker->awake)))
            return false;
    return true;
}

/* Every endpoint has a UCP worker of its own; this is that of the oldest. */
static void *native(struct fanwire_worker *worker, const char *type)
{
    const struct fanwire_ep *ep;

    TAILQ_FOREACH (ep, &worker->all, sibling)
        if (ep->state != UCX_CLOSING && !strcmp(type, "ucp_worker"))
            return ep->engine;
    return strcmp(type, "ucp_context") ? NULL : worker->context;
}

const struct fanwire_plugin fanwire_plugin = {
    .abi_major = FANWIRE_PLUGIN_ABI,
    .struct_size = sizeof(fanwire_plugin),
    .name = "ucx",
    .query = ucx_query,
    .open = open_worker,
    .close = close_worker,
    .ep_create = ucx_ep_create,
    .ep_connect = ucx_ep_connect,
    .ep_close = ucx_ep_close,
    .send = ucx_send,
    .poll = poll_worker,
    .arm = arm,
    .mr_reg = ucx_mr_reg,
    .mr_dereg = ucx_mr_dereg,
    .rkey_export = ucx_rkey_export,
    .rkey_import = ucx_rkey_import,
    .rkey_release = ucx_rkey_release,
    .write = ucx_write,
    .read = ucx_read,
    .native = native,
};
