/*
 * Connection management, for providers whose endpoints are connected. An endpoint
 * listens from the start, since its role is not known yet, and admits the holder of the token.
 */
#include "libfabric.h"

#include <rdma/fi_cm.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_PRIVATE_DATA = 256 };

int lf_listen(struct fanwire_ep *ep)
{
    const struct fanwire_worker *worker = ep->worker;
    int result;

    if ((result = fi_eq_open(worker->fabric, &(struct fi_eq_attr){.size = 8}, &ep->eq, NULL)) ||
        (result = fi_passive_ep(worker->fabric, worker->info, &ep->listener, NULL)) ||
        (result = fi_pep_bind(ep->listener, &ep->eq->fid, 0)))
        return result;
    return fi_listen(ep->listener);
}

/* The receives are posted before the peer can send. */
static int open_connection(struct fanwire_ep *ep, struct fi_info *info)
{
    int result = lf_ep_open(ep, info, &ep->eq->fid);

    if (!result)
        lf_flush_input(ep);
    return result;
}

fanwire_status lf_dial(struct fanwire_ep *ep)
{
    struct fi_info info = *ep->worker->info;
    int result;

    info.dest_addr = ep->peer_address.name;
    info.dest_addrlen = ep->peer_address.length;
    if ((result = open_connection(ep, &info)) ||
        (result = fi_connect(ep->fid, info.dest_addr, ep->token, sizeof(ep->token))))
        return lf_refused(ep->worker, "connect", result);
    return FANWIRE_OK;
}

static void answer(struct fanwire_ep *ep, const struct fi_eq_cm_entry *request, size_t size)
{
    struct fi_info *info = request->info;
    int result;

    if (!lf_is_up(ep) || ep->fid || size < sizeof(*request) + sizeof(ep->token) ||
        memcmp(request->data, ep->token, sizeof(ep->token)) != 0) {
        fi_reject(ep->listener, info->handle, NULL, 0);
    } else {
        info->tx_attr->size = info->rx_attr->size = LF_QUEUE_SIZE;
        if ((result = open_connection(ep, info)) || (result = fi_accept(ep->fid, NULL, 0)))
            lf_ep_fail(ep, FANWIRE_ERR_UNREACHABLE, "%s cannot accept a connection: %s",
                       ep->worker->name, lf.strerror(-result));
    }
    lf.freeinfo(info);
}

/* Handles one event. An error of the listener's may be about a stranger, and is passed over. */
void lf_tend_connection(struct fanwire_ep *ep)
{
    union {
        struct fi_eq_cm_entry entry;
        uint8_t bytes[sizeof(struct fi_eq_cm_entry) + MAX_PRIVATE_DATA];
    } event;
    struct fi_eq_err_entry error = {};
    uint32_t kind;
    ssize_t size = fi_eq_read(ep->eq, &kind, &event, sizeof(event), 0);

    if (size == -FI_EAVAIL && fi_eq_readerr(ep->eq, &error, 0) > 0 &&
        error.fid != &ep->listener->fid)
        lf_ep_fail(ep, FANWIRE_ERR_PEER_FAILED, "the connection on %s failed: %s", ep->worker->name,
                   lf.strerror(abs(error.err)));
    if (size <= 0)
        return;
    ep->worker->busy = true;
    if (kind == FI_CONNREQ)
        answer(ep, &event.entry, size);
    else if (kind == FI_CONNECTED)
        ep->can_send = true;
    else if (kind == FI_SHUTDOWN)
        lf_ep_fail(ep, FANWIRE_ERR_PEER_FAILED, "the peer closed the connection");
}

/* A caller that is not turned away leaks its socket. One read accepts it, and the next hears it. */
void lf_stop_listening(struct fanwire_ep *ep)
{
    for (int i = 0; i < 2 && ep->listener && ep->address.length; i++)
        lf_tend_connection(ep);
    LF_CLOSE(ep->listener);
    LF_CLOSE(ep->eq);
}
