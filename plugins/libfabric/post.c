/* Hands an endpoint's queues to the provider, as far as it takes them. */
#include "libfabric.h"

#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

static ssize_t post_send(struct fanwire_ep *ep, struct lf_request *request, uint64_t tag)
{
    if (ep->worker->traits.connected)
        return fi_send(ep->fid, request->data, request->length, request->descriptor, ep->peer,
                       request);
    return fi_tsend(ep->fid, request->data, request->length, request->descriptor, ep->peer, tag,
                    request);
}

static ssize_t post_receive(struct fanwire_ep *ep, struct lf_request *request, size_t length,
                            uint64_t tag)
{
    if (ep->worker->traits.connected)
        return fi_recv(ep->fid, request->data, length, request->descriptor, FI_ADDR_UNSPEC,
                       request);
    return fi_trecv(ep->fid, request->data, length, request->descriptor, FI_ADDR_UNSPEC, tag, 0,
                    request);
}

static ssize_t post_message(struct fanwire_ep *ep, struct lf_request *request)
{
    struct lf_input *in = &ep->in;
    ssize_t result;

    lf_prefix_encode(request->data,
                     &(struct lf_prefix){request->kind, ep->out.sequence, in->consumed});
    result = post_send(ep, request, ep->tag);
    if (!result) {
        ep->out.sequence++;
        in->reported = in->consumed;
        in->news_wanted = false;
    }
    return result;
}

/* By default a write may complete before the target has it, and no later message waits for it. */
static ssize_t post_write(struct fanwire_ep *ep, struct lf_request *request)
{
    bool remote = request->op->flags & (FANWIRE_OP_REMOTE | FANWIRE_OP_NOTICE);
    struct fi_msg_rma message = {
        .msg_iov = &(struct iovec){request->data, request->length},
        .desc = &request->descriptor,
        .iov_count = 1,
        .addr = ep->peer,
        .rma_iov = &(struct fi_rma_iov){request->address, request->length, request->key},
        .rma_iov_count = 1,
        .context = request,
    };

    return fi_writemsg(ep->fid, &message, FI_COMPLETION | (remote ? FI_DELIVERY_COMPLETE : 0));
}

static ssize_t post(struct fanwire_ep *ep, struct lf_request *request)
{
    switch (request->job) {
    case LF_RECEIVE:
        return post_receive(ep, request, ep->worker->traits.message_size, ep->tag);
    case LF_RECEIVE_BULK:
        return post_receive(ep, request, request->length, request->key);
    case LF_SEND:
        return post_message(ep, request);
    case LF_SEND_BULK:
        return post_send(ep, request, request->key);
    case LF_WRITE:
        return post_write(ep, request);
    default:
        return fi_read(ep->fid, request->data, request->length, request->descriptor, ep->peer,
                       request->address, request->key, request);
    }
}

/* Returns the first request of the queue if the provider has taken it. */
static struct lf_request *post_first(struct fanwire_ep *ep, struct lf_requests *queue)
{
    ssize_t result;

    if (STAILQ_EMPTY(queue) || !lf_ep_enter(ep))
        return NULL;
    result = post(ep, STAILQ_FIRST(queue));
    lf_gates_leave(&ep->gates);
    if (result && result != -FI_EAGAIN)
        lf_ep_fail(ep, lf_verdict(ep->worker->traits.provider, false, (int)-result, 0),
                   "%s refused an operation: %s", ep->worker->name, lf.strerror((int)-result));
    return result ? NULL : lf_take(queue);
}

bool lf_has_receives_to_post(const struct fanwire_ep *ep)
{
    return !STAILQ_EMPTY(&ep->in.queue) &&
           (!ep->worker->traits.one_receive || STAILQ_EMPTY(&ep->in.posted));
}

void lf_flush_input(struct fanwire_ep *ep)
{
    struct lf_input *in = &ep->in;
    struct lf_request *request;

    while (lf_has_receives_to_post(ep) && (request = post_first(ep, &in->queue)))
        if (request->job == LF_RECEIVE)
            STAILQ_INSERT_TAIL(&in->posted, request, link);
}

void lf_flush_output(struct fanwire_ep *ep)
{
    struct lf_output *out = &ep->out;

    for (struct lf_request *request; ep->can_send && (request = post_first(ep, &out->queue));) {
        if (request == out->open)
            out->open = NULL;
        if (request->buffer)
            request->buffer->readers++;
        out->posted++;
        ep->watch.stalled_since = 0;
        ep->worker->busy = true;
    }
}
