/* The life of an endpoint. The active side says hello, and the passive side answers. */
#include "libfabric.h"

#include "plugins/common/descriptors.h"

#include <errno.h>
#include <fcntl.h>
#include <rdma/fi_cm.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

/* Options that the headers of libfabric 1.17 lack, and that a newer library may have. */
enum {
    OPT_SHARED_MEMORY_PERMITTED = 11,
    OPT_EFA_EMULATED_READ = -(0xefa << 16) + 1,
    OPT_EFA_EMULATED_WRITE = -(0xefa << 16) + 2,
};

static bool may_be_set(struct fid_ep *fid, int option)
{
    bool value = true;
    size_t size = sizeof(value);

    return fi_getopt(&fid->fid, FI_OPT_ENDPOINT, option, &value, &size) || value;
}

/* Returns true if the provider promises to leave writes and reads to the adapter. */
static bool forbid_emulation(const struct fanwire_worker *worker, struct fid_ep *fid)
{
    return !(worker->traits.provider->quirks & LF_MAY_EMULATE) ||
           (!fi_setopt(&fid->fid, FI_OPT_ENDPOINT, OPT_SHARED_MEMORY_PERMITTED, &(bool){false},
                       sizeof(bool)) &&
            !may_be_set(fid, OPT_EFA_EMULATED_READ) && !may_be_set(fid, OPT_EFA_EMULATED_WRITE));
}

/* Makes one of the provider's endpoints for a moment. Returns false if that would emulate RMA. */
bool lf_try_endpoint(struct fanwire_worker *worker)
{
    struct fid_ep *fid;
    bool native;

    if (fi_endpoint(worker->domain, worker->info, &fid, NULL))
        return false;
    native = forbid_emulation(worker, fid);
    fi_close(&fid->fid);
    return native;
}

/*
 * Only registrations make a domain worth sharing. The tcp provider's would go on serving a
 * half-accepted connection of an endpoint that has been closed.
 */
static int open_domain(struct fanwire_ep *ep)
{
    const struct fanwire_worker *worker = ep->worker;

    if (!worker->traits.native)
        return fi_domain(worker->fabric, worker->info, &ep->domain, NULL);
    ep->domain = worker->domain;
    return 0;
}

/* Some providers give all queues one descriptor, which an epoll takes again only as a copy. */
static int open_cq(struct fanwire_ep *ep)
{
    const struct fanwire_worker *worker = ep->worker;
    struct fi_cq_attr attr = {
        .size = 2 * LF_QUEUE_SIZE, .format = FI_CQ_FORMAT_MSG, .wait_obj = FI_WAIT_FD};
    int fd;

    if (worker->traits.provider->quirks & LF_NO_WAIT ||
        fi_cq_open(ep->domain, &attr, &ep->cq, NULL)) {
        attr.wait_obj = FI_WAIT_NONE;
        return fi_cq_open(ep->domain, &attr, &ep->cq, NULL);
    }
    if (!fi_control(&ep->cq->fid, FI_GETWAIT, &fd) &&
        (ep->wait = fcntl(fd, F_DUPFD_CLOEXEC, 0)) < 0)
        return -errno;
    return 0;
}

/* Puts the queue's descriptor in the worker's epoll, or takes it out. */
void lf_ep_set_watched(struct fanwire_ep *ep, bool watched)
{
    if (ep->wait >= 0 && ep->watched != watched &&
        !epoll_ctl(ep->worker->epoll, watched ? EPOLL_CTL_ADD : EPOLL_CTL_DEL, ep->wait,
                   &(struct epoll_event){.events = EPOLLIN}))
        ep->watched = watched;
}

/* Makes the provider's endpoint. `partner` is its address vector, or the queue of its events. */
int lf_ep_open(struct fanwire_ep *ep, struct fi_info *info, struct fid *partner)
{
    int result = fi_endpoint(ep->domain, info, &ep->fid, NULL);

    if (result)
        return result;
    if (!forbid_emulation(ep->worker, ep->fid) && ep->worker->traits.native)
        return -FI_EOPNOTSUPP;
    if ((result = fi_ep_bind(ep->fid, partner, 0)) ||
        (result = fi_ep_bind(ep->fid, &ep->cq->fid, FI_TRANSMIT | FI_RECV)))
        return result;
    return fi_enable(ep->fid);
}

static int open_datagrams(struct fanwire_ep *ep)
{
    struct fi_info *info = ep->worker->info;
    struct fi_av_attr attr = {.type = info->domain_attr->av_type, .count = 1};
    int result = fi_av_open(ep->domain, &attr, &ep->av, NULL);

    ep->can_send = true;
    return result ? result : lf_ep_open(ep, info, &ep->av->fid);
}

static int enable(struct fanwire_ep *ep)
{
    const struct fanwire_worker *worker = ep->worker;
    size_t length = LF_MAX_NAME;
    int result;

    if ((result = open_domain(ep)) || (result = open_cq(ep)) ||
        (result = worker->traits.connected ? lf_listen(ep) : open_datagrams(ep)) ||
        (result =
             fi_getname(ep->fid ? &ep->fid->fid : &ep->listener->fid, ep->address.name, &length)))
        return result;
    ep->address.length = length;
    ep->address.process = getpid();
    return worker->traits.provider->quirks & LF_SHARED_MEMORY
               ? lf_gates_create(&ep->gates, &ep->address)
               : 0;
}

fanwire_status lf_ep_create(struct fanwire_worker *worker, void *user, struct fanwire_ep **out,
                            struct fanwire_blob *address)
{
    struct fanwire_ep *ep = calloc(1, sizeof(*ep));
    size_t size = worker->traits.message_size;
    struct descriptors before;
    struct lf_buffer *buffer = NULL;
    fanwire_status status;
    int result;

    if (!ep)
        return worker->host->fail(worker->host, FANWIRE_ERR_NO_MEMORY, "no memory for an endpoint");
    ep->worker = worker;
    ep->user = user;
    ep->wait = -1;
    ep->peer = FI_ADDR_NOTAVAIL;
    TAILQ_INSERT_TAIL(&worker->endpoints, ep, link);

    descriptors_list(&before);
    result = enable(ep);
    descriptors_claim_new(&before);
    status = result ? lf_refused(worker, "make an endpoint", result)
                    : lf_buffer_new(ep, (LF_RECEIVES + LF_WINDOW + 1) * size, &buffer);
    if (!buffer) {
        lf_ep_stop(ep);
        lf_ep_free(ep);
        return status;
    }
    lf_input_init(ep, buffer, buffer->bytes);
    lf_output_init(ep, buffer, buffer->bytes + LF_RECEIVES * size);
    lf_address_encode(address, &ep->address);
    *out = ep;
    return FANWIRE_OK;
}

/* Within one process, the shm provider learns where a peer's memory is only from its first word. */
static bool speaks_first(const struct fanwire_ep *ep)
{
    return ep->role == FANWIRE_ACTIVE || ep->gates.one_process;
}

fanwire_status lf_ep_connect(struct fanwire_ep *ep, const struct fanwire_blob *peer,
                             enum fanwire_role role, const uint8_t token[FANWIRE_TOKEN_SIZE])
{
    const struct fanwire_worker *worker = ep->worker;
    const struct fanwire_host *host = worker->host;
    struct lf_address *address = &ep->peer_address;
    int result;

    if (!lf_address_decode(peer, address) ||
        (worker->info->addr_format != FI_ADDR_STR && address->length != ep->address.length))
        return host->fail(host, FANWIRE_ERR_PROTOCOL,
                          "the peer's address is malformed, or of another kind than %s has",
                          worker->name);
    if ((result = lf_gates_join(&ep->gates, address, role, FI_MAJOR(lf.version()) < 2)))
        return host->fail(host, FANWIRE_ERR_UNREACHABLE,
                          "cannot reach the shared memory of process %u: %s", address->process,
                          strerror(-result));
    memcpy(ep->token, token, sizeof(ep->token));
    ep->tag = lf_tag(&worker->traits, token);
    ep->role = role;
    ep->state = LF_CONNECTING;
    ep->hello_due = speaks_first(ep);
    if (worker->traits.connected)
        return role == FANWIRE_ACTIVE ? lf_dial(ep) : FANWIRE_OK;
    lf_flush_input(ep);
    lf_advance_output(ep);
    return FANWIRE_OK;
}

/* Whether the provider may be called now. If so, lf_gates_leave must follow. */
bool lf_ep_enter(struct fanwire_ep *ep)
{
    if (!lf_is_up(ep) || !ep->fid || !lf_gates_enter(&ep->gates))
        return false;
    if (!ep->av || ep->peer != FI_ADDR_NOTAVAIL ||
        fi_av_insert(ep->av, ep->peer_address.name, 1, &ep->peer, 0, NULL) == 1)
        return true;
    lf_gates_leave(&ep->gates);
    lf_ep_fail(ep, FANWIRE_ERR_UNREACHABLE, "%s cannot resolve the peer's address",
               ep->worker->name);
    return false;
}

void lf_ep_greeted(struct fanwire_ep *ep)
{
    const struct lf_address *listener =
        ep->role == FANWIRE_PASSIVE ? &ep->address : &ep->peer_address;

    ep->state = LF_LIVE;
    ep->connected_due = true;
    ep->hello_due |= !speaks_first(ep);
    lf_gates_unlink(&ep->gates, &ep->address);
    descriptors_claim_connections(listener->name, listener->length);
}

void lf_ep_fail(struct fanwire_ep *ep, fanwire_status status, const char *format, ...)
{
    va_list args;

    if (ep->state >= LF_FAILING)
        return;
    ep->status = ep->state != LF_LIVE && status == FANWIRE_ERR_PEER_FAILED ? FANWIRE_ERR_UNREACHABLE
                                                                           : status;
    ep->state = LF_FAILING;
    va_start(args, format);
    vsnprintf(ep->reason, sizeof(ep->reason), format, args);
    va_end(args);
}

void lf_ep_close(struct fanwire_ep *ep)
{
    /* The farewell only hastens what the peer's pings would find out. */
    if (ep->state == LF_LIVE && !ep->hello_due &&
        !(ep->worker->traits.provider->quirks & LF_CLOSE_WAITS)) {
        lf_signal(ep, LF_BYE);
        lf_flush_output(ep);
    }
    ep->state = LF_CLOSING;
    lf_ep_stop(ep);
}

/* The fence. The provider drops what it holds of ours, without completions. */
void lf_ep_stop(struct fanwire_ep *ep)
{
    ep->peer_gone |= lf_gates_deserted(&ep->gates);
    lf_gates_close(&ep->gates, &ep->address);
    lf_ep_set_watched(ep, false);
    if (ep->wait >= 0)
        close(ep->wait);
    if (ep->worker->traits.endpoint_keys)
        lf_deregister_all(ep);
    LF_CLOSE(ep->fid);
    lf_stop_listening(ep);
    LF_CLOSE(ep->cq);
    ep->wait = -1;
}

void lf_ep_free(struct fanwire_ep *ep)
{
    TAILQ_REMOVE(&ep->worker->endpoints, ep, link);
    lf_deregister_all(ep);
    lf_free_buffers(ep);
    LF_CLOSE(ep->av);
    if (ep->domain != ep->worker->domain)
        LF_CLOSE(ep->domain);
    free(ep);
}
