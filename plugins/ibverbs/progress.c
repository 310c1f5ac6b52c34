/* Completions, the adapter's own events, and sleep. */
#include "ibverbs.h"

#include <string.h>

enum {
    HARVEST_SIZE = 32,
};

static void fail_all(struct fanwire_worker *worker, const char *why)
{
    struct fanwire_ep *ep;

    LIST_FOREACH (ep, &worker->all, all)
        ib_ep_fail(ep, FANWIRE_ERR_SYSTEM, "%s failed (%s); see `dmesg`",
                   ibv_get_device_name(worker->context->device), why);
}

static void note_async_event(struct fanwire_worker *worker, const struct ibv_async_event *event)
{
    const char *what = ibv_event_type_str(event->event_type);

    switch (event->event_type) {
    case IBV_EVENT_QP_ACCESS_ERR:
        ib_ep_fail(event->element.qp->qp_context, FANWIRE_ERR_ABORTED,
                   "the peer used a key that has been revoked");
        break;
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
        ib_ep_fail(event->element.qp->qp_context, FANWIRE_ERR_ABORTED, "the queue pair broke (%s)",
                   what);
        break;
    case IBV_EVENT_CQ_ERR:
    case IBV_EVENT_DEVICE_FATAL:
        fail_all(worker, what);
        break;
    default:
        /* Connections outlast a short loss of the link, and a long one fails their requests. */
        worker->host->log(worker->host,
                          event->event_type == IBV_EVENT_PORT_ERR ? FANWIRE_LOG_INFO
                                                                  : FANWIRE_LOG_DEBUG,
                          "%s reports: %s", ibv_get_device_name(worker->context->device), what);
    }
}

/* Each is acknowledged at once, or destroying what it is about would block. */
static void read_events(struct fanwire_worker *worker)
{
    struct ibv_async_event event;
    struct ibv_cq *cq;
    void *unused;

    while (!ibv_get_cq_event(worker->channel, &cq, &unused))
        ibv_ack_cq_events(cq, 1);
    while (!ibv_get_async_event(worker->context, &event)) {
        note_async_event(worker, &event);
        ibv_ack_async_event(&event);
    }
}

static void note_error(struct fanwire_ep *ep, enum ibv_wc_status status)
{
    switch (status) {
    case IBV_WC_REM_ACCESS_ERR:
        ib_ep_fail(ep, FANWIRE_ERR_ACCESS, "a key was used after its owner had revoked it");
        break;
    case IBV_WC_RETRY_EXC_ERR:
        if (ep->connected)
            ib_ep_fail(
                ep, FANWIRE_ERR_PEER_FAILED,
                "the peer's queue pair no longer answers: it is closed, or the link is down");
        else
            ib_ep_fail(ep, FANWIRE_ERR_UNREACHABLE,
                       "the peer's port does not answer; check that the two share a network, or "
                       "choose others with FANWIRE_DEVICES or FANWIRE_IBVERBS_GID_INDEX");
        break;
    case IBV_WC_WR_FLUSH_ERR:
        ib_ep_fail(ep, FANWIRE_ERR_ABORTED,
                   "the adapter stopped the queue pair; the peer may have used a revoked key");
        break;
    default:
        ib_ep_fail(ep, FANWIRE_ERR_ABORTED, "the queue pair broke (%s)", ibv_wc_status_str(status));
    }
}

/* Requests complete in order, so one completion stands for the unsignalled ones before it. */
static void note_sent(struct ib_slot *slot, enum ibv_wc_status status)
{
    struct ib_output *out = &slot->ep->out;

    if (status != IBV_WC_SUCCESS && status != IBV_WC_REM_ACCESS_ERR)
        return;
    out->completed += ((uint64_t)(slot - out->slots) - out->completed) % IB_SEND_DEPTH + 1;
    slot->send.denied = status == IBV_WC_REM_ACCESS_ERR;
}

static void note_arrival(struct ib_slot *slot, const struct ibv_wc *completion)
{
    struct ib_input *in = &slot->ep->in;

    /* After a message that was refused, none may be delivered. */
    if (slot != &in->slots[in->arrived % IB_RECEIVE_DEPTH])
        return;
    slot->receive.length = completion->byte_len;
    slot->receive.immediate = completion->wc_flags & IBV_WC_WITH_IMM ? completion->imm_data : 0;
    slot->receive.is_notice = completion->opcode == IBV_WC_RECV_RDMA_WITH_IMM;
    in->arrived++;
}

/* Of a completion that failed, only the id and the status are valid. */
static void note_completion(const struct ibv_wc *completion)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): verbs carry the pointer as an integer */
    struct ib_slot *slot = (struct ib_slot *)(uintptr_t)completion->wr_id;

    if (completion->status != IBV_WC_SUCCESS)
        note_error(slot->ep, completion->status);
    if (!slot->is_receive)
        note_sent(slot, completion->status);
    else if (completion->status == IBV_WC_SUCCESS)
        note_arrival(slot, completion);
    ib_ep_schedule(slot->ep);
}

/*
 * Empties every completion queue, which ends because nothing is posted meanwhile. After that no
 * completion refers to an endpoint that had been stopped before, and it can be freed.
 */
void ib_harvest(struct fanwire_worker *worker)
{
    struct ibv_wc completions[HARVEST_SIZE];
    int count;

    ib_flush(worker);
    for (struct ib_cq *cq = worker->cqs; cq; cq = cq->next) {
        do {
            count = ibv_poll_cq(cq->verbs, HARVEST_SIZE, completions);
            for (int i = 0; i < count; i++)
                note_completion(&completions[i]);
        } while (count == HARVEST_SIZE);
        if (count < 0)
            fail_all(worker, "its completion queue cannot be read");
    }
}

size_t ib_poll(struct fanwire_worker *worker, struct fanwire_event *events, size_t capacity)
{
    struct ib_batch batch = {events, events + capacity};
    struct fanwire_ep *ep;

    ib_harvest(worker);
    while (ib_has_room(&batch) && (ep = TAILQ_FIRST(&worker->busy))) {
        TAILQ_REMOVE(&worker->busy, ep, busy);
        ep->is_busy = false;
        ib_ep_take_turn(ep, &batch);
    }
    return batch.next - events;
}

/* The system calls are here, so that poll needs none. */
bool ib_arm(struct fanwire_worker *worker, int *fd)
{
    *fd = worker->epoll;
    if (!TAILQ_EMPTY(&worker->busy))
        return false;
    read_events(worker);
    for (struct ib_cq *cq = worker->cqs; cq; cq = cq->next) {
        int error = ibv_req_notify_cq(cq->verbs, 0);

        if (error)
            fail_all(worker, strerror(error));
    }
    /* What completed before the request raises no event. */
    ib_harvest(worker);
    return TAILQ_EMPTY(&worker->busy);
}
