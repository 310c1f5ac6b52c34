/* A worker's verbs objects, and the vtable. */
#include "ibverbs.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

/* Finds or makes a completion queue with room for all that one more endpoint can complete. */
fanwire_status ib_find_cq(struct fanwire_worker *worker, struct ib_cq **out)
{
    struct ib_cq **link = &worker->cqs, *cq;
    unsigned existing = 0;
    int entries, error;

    for (; *link && !(*link)->vacancies; link = &(*link)->next)
        existing++;
    if ((*out = *link))
        return FANWIRE_OK;
    cq = calloc(1, sizeof(*cq));
    if (!cq)
        return worker->host->fail(worker->host, FANWIRE_ERR_NO_MEMORY, "out of memory");
    entries = ib_cq_entries(&worker->port.adapter, existing);
    cq->vacancies = entries / IB_COMPLETIONS_PER_EP;
    /* Processes spread their interrupts over the adapter's vectors. */
    cq->verbs = ibv_create_cq(worker->context, entries, cq, worker->channel,
                              getpid() % worker->context->num_comp_vectors);
    if (!cq->verbs) {
        error = errno;
        free(cq);
        return ib_refused(worker->host, "create a completion queue", error);
    }
    *out = *link = cq;
    return FANWIRE_OK;
}

static bool watch(struct fanwire_worker *worker, int fd)
{
    struct epoll_event event = {.events = EPOLLIN};

    return !fcntl(fd, F_SETFL, O_NONBLOCK) && !epoll_ctl(worker->epoll, EPOLL_CTL_ADD, fd, &event);
}

static fanwire_status equip(struct fanwire_worker *worker)
{
    struct ib_cq *cq;

    worker->pd = ibv_alloc_pd(worker->context);
    if (!worker->pd)
        return ib_refused(worker->host, "allocate a protection domain", errno);
    worker->channel = ibv_create_comp_channel(worker->context);
    if (!worker->channel)
        return ib_refused(worker->host, "create a completion channel", errno);
    worker->epoll = epoll_create1(EPOLL_CLOEXEC);
    if (worker->epoll < 0 || !watch(worker, worker->channel->fd) ||
        !watch(worker, worker->context->async_fd))
        return ib_refused(worker->host, "watch the adapter's descriptors", errno);
    return ib_find_cq(worker, &cq);
}

static void ib_close(struct fanwire_worker *worker)
{
    for (struct ib_cq *next, *cq = worker->cqs; cq; cq = next) {
        next = cq->next;
        ibv_destroy_cq(cq->verbs);
        free(cq);
    }
    if (worker->epoll >= 0)
        close(worker->epoll);
    if (worker->channel)
        ibv_destroy_comp_channel(worker->channel);
    if (worker->pd)
        ibv_dealloc_pd(worker->pd);
    if (worker->context)
        ibv_close_device(worker->context);
    free(worker);
}

static fanwire_status ib_open(const struct fanwire_host *host, const char *device,
                              struct fanwire_worker **out)
{
    struct fanwire_worker *worker;
    fanwire_status status;

    if (!device)
        return host->fail(host, FANWIRE_ERR_UNSUPPORTED, "ibverbs cannot listen or dial");
    worker = calloc(1, sizeof(*worker));
    if (!worker)
        return host->fail(host, FANWIRE_ERR_NO_MEMORY, "out of memory");
    worker->host = host;
    worker->epoll = -1;
    TAILQ_INIT(&worker->busy);
    status = ib_open_port(worker, device);
    if (!status)
        status = equip(worker);
    if (status)
        ib_close(worker);
    else
        *out = worker;
    return status;
}

static void *ib_native(struct fanwire_worker *worker, const char *type)
{
    if (!strcmp(type, "ibv_cq"))
        return worker->cqs->verbs;
    if (!strcmp(type, "ibv_comp_channel"))
        return worker->channel;
    if (!strcmp(type, "ibv_context"))
        return worker->context;
    return !strcmp(type, "ibv_pd") ? worker->pd : NULL;
}

const struct fanwire_plugin fanwire_plugin = {
    .abi_major = FANWIRE_PLUGIN_ABI,
    .struct_size = sizeof(struct fanwire_plugin),
    .name = "ibverbs",
    .options = ib_options,
    .query = ib_query,
    .open = ib_open,
    .close = ib_close,
    .ep_create = ib_ep_create,
    .ep_connect = ib_ep_connect,
    .ep_close = ib_ep_close,
    .send = ib_send,
    .poll = ib_poll,
    .arm = ib_arm,
    .mr_reg = ib_mr_reg,
    .mr_dereg = ib_mr_dereg,
    .rkey_export = ib_rkey_export,
    .rkey_import = ib_rkey_import,
    .rkey_release = ib_rkey_release,
    .write = ib_write,
    .read = ib_read,
    .native = ib_native,
};
