/* The life of an endpoint: its queue pair, its buffers, and how it ends. */
#include "ibverbs.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum {
    OUTPUT_SIZE = IB_RING_SIZE + IB_MESSAGE_SIZE,
    BUFFERS_SIZE = OUTPUT_SIZE + IB_RECEIVE_DEPTH * IB_MESSAGE_SIZE,
    WANTED_INLINE = 128,
};

/*
 * The fence. Unlike a flush, destroying the queue pair waits for nothing from the peer or from the
 * completion queue. Some drivers then discard its completions, so those are collected first. Others
 * leave late ones behind, which still point into the endpoint.
 */
static void stop(struct fanwire_ep *ep)
{
    const struct fanwire_host *host = ep->worker->host;
    int error;

    if (!ep->qp)
        return;
    ib_flush(ep->worker);
    ibv_modify_qp(ep->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
    ib_harvest(ep->worker);
    /* This fails only when the adapter is gone, which is a fence too. */
    if ((error = ibv_destroy_qp(ep->qp)))
        host->log(host, FANWIRE_LOG_WARN, "cannot destroy a queue pair: %s", strerror(error));
    ep->qp = NULL;
}

static void destroy(struct fanwire_ep *ep)
{
    if (ep->qp)
        ibv_destroy_qp(ep->qp);
    if (ep->mr)
        ibv_dereg_mr(ep->mr);
    if (ep->out.ring)
        munmap(ep->out.ring, BUFFERS_SIZE);
    ep->cq->vacancies++;
    LIST_REMOVE(ep, all);
    free(ep);
}

static fanwire_status make_buffers(struct fanwire_ep *ep)
{
    /* Pages of their own, since registration may hide them from a forked child. */
    uint8_t *bytes =
        mmap(NULL, BUFFERS_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (bytes == MAP_FAILED)
        return ep->worker->host->fail(ep->worker->host, FANWIRE_ERR_NO_MEMORY, "out of memory");
    ep->out.ring = bytes;
    ep->in.buffers = bytes + OUTPUT_SIZE;
    ep->mr = ibv_reg_mr(ep->worker->pd, bytes, BUFFERS_SIZE, IBV_ACCESS_LOCAL_WRITE);
    if (!ep->mr)
        return ib_refused(ep->worker->host, "register an endpoint's buffers", errno);
    for (int i = 0; i < IB_SEND_DEPTH; i++)
        ep->out.slots[i].ep = ep;
    for (int i = 0; i < IB_RECEIVE_DEPTH; i++)
        ep->in.slots[i] = (struct ib_slot){.ep = ep, .is_receive = true};
    return FANWIRE_OK;
}

/* No verb tells how much an adapter can send inline, short of refusing a queue pair. */
static struct ibv_qp *create_qp(struct fanwire_ep *ep)
{
    for (uint32_t size = WANTED_INLINE;; size -= 32) {
        struct ibv_qp_init_attr wish = {
            .qp_context = ep,
            .send_cq = ep->cq->verbs,
            .recv_cq = ep->cq->verbs,
            .cap = {.max_send_wr = IB_SEND_DEPTH,
                    .max_recv_wr = IB_RECEIVE_DEPTH,
                    .max_send_sge = 1,
                    .max_recv_sge = 1,
                    .max_inline_data = size},
            .qp_type = IBV_QPT_RC,
        };
        struct ibv_qp *qp = ibv_create_qp(ep->worker->pd, &wish);

        ep->out.max_inline = size;
        if (qp || !size)
            return qp;
    }
}

static fanwire_status make_qp(struct fanwire_ep *ep)
{
    struct fanwire_worker *worker = ep->worker;
    struct ibv_qp_attr init = {
        .qp_state = IBV_QPS_INIT,
        .pkey_index = worker->settings.pkey_index,
        .port_num = worker->port.number,
        .qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
    };
    uint32_t random;
    int error;

    ep->qp = create_qp(ep);
    if (!ep->qp)
        return ib_refused(worker->host, "create a queue pair", errno);
    error = ibv_modify_qp(ep->qp, &init,
                          IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    if (error)
        return ib_refused(worker->host, "set up a queue pair", error);
    worker->host->random(worker->host, &random, sizeof(random));
    ep->address = ib_address_of(&worker->port, ep->qp->qp_num, random);
    return FANWIRE_OK;
}

fanwire_status ib_ep_create(struct fanwire_worker *worker, void *user, struct fanwire_ep **out,
                            struct fanwire_blob *address)
{
    struct fanwire_ep *ep;
    struct ib_cq *cq;
    fanwire_status status;

    if ((status = ib_refresh_port(worker)) || (status = ib_find_cq(worker, &cq)))
        return status;
    ep = calloc(1, sizeof(*ep));
    if (!ep)
        return worker->host->fail(worker->host, FANWIRE_ERR_NO_MEMORY, "out of memory");
    ep->worker = worker;
    ep->user = user;
    ep->cq = cq;
    ep->out.credits = IB_CREDITS;
    cq->vacancies--;
    LIST_INSERT_HEAD(&worker->all, ep, all);
    if ((status = make_buffers(ep)) || (status = make_qp(ep))) {
        destroy(ep);
        return status;
    }
    ib_address_encode(&ep->address, address);
    *out = ep;
    return FANWIRE_OK;
}

static int start_qp(struct fanwire_ep *ep, const struct ib_address *peer)
{
    struct ibv_qp_attr path = ib_path(&ep->worker->port, &ep->worker->settings, &ep->address, peer);
    int error = ib_post_receives(ep);

    if (error)
        return error;
    path.qp_state = IBV_QPS_RTR;
    error = ibv_modify_qp(ep->qp, &path,
                          IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                              IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    if (error)
        return error;
    path.qp_state = IBV_QPS_RTS;
    return ibv_modify_qp(ep->qp, &path,
                         IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT |
                             IBV_QP_RNR_RETRY | IBV_QP_TIMEOUT);
}

/* The verbs succeed without a packet being sent, so a hello each way proves the path. */
fanwire_status ib_ep_connect(struct fanwire_ep *ep, const struct fanwire_blob *peer,
                             enum fanwire_role role, const uint8_t token[FANWIRE_TOKEN_SIZE])
{
    const struct fanwire_host *host = ep->worker->host;
    struct ib_address address;
    const char *why;
    int error;

    if (ep->state != IB_NEW)
        return host->fail(host, FANWIRE_ERR_INVALID, "the endpoint has been used already");
    if (!ib_address_decode(peer, &address))
        return host->fail(host, FANWIRE_ERR_PROTOCOL,
                          "the peer's ibverbs address is malformed or of another version");
    if ((why = ib_mismatch(&ep->address, &address)))
        return host->fail(host, FANWIRE_ERR_UNREACHABLE, "%s", why);
    if ((error = start_qp(ep, &address)))
        return host->fail(host, FANWIRE_ERR_UNREACHABLE,
                          "no path to the peer's port (%s); check that the two share a network, "
                          "or choose others with FANWIRE_DEVICES",
                          strerror(error));
    ep->state = IB_LIVE;
    ep->role = role;
    memcpy(ep->token, token, sizeof(ep->token));
    if (role == FANWIRE_ACTIVE)
        ib_send_hello(ep);
    return FANWIRE_OK;
}

/* Gives the endpoint a turn in the next poll. */
void ib_ep_schedule(struct fanwire_ep *ep)
{
    if (!ep->is_busy)
        TAILQ_INSERT_TAIL(&ep->worker->busy, ep, busy);
    ep->is_busy = true;
}

void ib_ep_close(struct fanwire_ep *ep)
{
    ep->state = IB_CLOSING;
    stop(ep);
    ib_ep_schedule(ep);
}

/* The queue pair stays until the endpoint's turn: destroying it waits for events being read. */
void ib_ep_fail(struct fanwire_ep *ep, fanwire_status status, const char *format, ...)
{
    va_list args;

    if (ep->state >= IB_FAILING)
        return;
    va_start(args, format);
    vsnprintf(ep->reason, sizeof(ep->reason), format, args);
    va_end(args);
    ep->status = status;
    ep->state = IB_FAILING;
    ib_ep_schedule(ep);
}

/*
 * Reports what is due. If that fills the batch there may be more, so the endpoint is scheduled
 * again. The completion queues have been emptied since the host last called ep_close.
 */
void ib_ep_take_turn(struct fanwire_ep *ep, struct ib_batch *batch)
{
    if (ep->state == IB_FAILING)
        stop(ep);
    /* The two queues go first in turn, so that neither can keep the other out of the batch. */
    if ((ep->output_first = !ep->output_first))
        ib_retire(ep, batch);
    if (ep->state == IB_CLOSING)
        ib_salvage_notices(ep, batch);
    else if (ep->state == IB_LIVE || ep->state == IB_FAILING)
        ib_receive(ep, batch);
    ib_retire(ep, batch);
    if (ep->state == IB_LIVE) {
        ib_return_credits(ep);
        ib_report_writable(ep, batch);
    }
    if (!ib_has_room(batch)) {
        ib_ep_schedule(ep);
    } else if (ep->state == IB_FAILING && !ep->qp) {
        ib_report(batch, ep, FANWIRE_EVENT_FAILED, ep->status)->reason = ep->reason;
        ep->state = IB_FAILED;
    } else if (ep->state == IB_CLOSING) {
        ib_report(batch, ep, FANWIRE_EVENT_CLOSED, FANWIRE_OK);
        destroy(ep);
    }
}
