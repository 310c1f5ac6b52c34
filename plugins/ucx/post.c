/* Sends, writes and reads, from the post to DONE. UCX queues without limit, so the limit is here.
 */
#include "ucx.h"

#include <string.h>

enum {
    MAX_BYTES_PENDING = 4 << 20 /* of frames: a small one waits behind them */
};

static const ucp_request_param_t plain,
    eager = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS, .flags = UCP_AM_SEND_FLAG_EAGER},
    opening = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
               .flags = UCP_AM_SEND_FLAG_EAGER | UCP_AM_SEND_FLAG_REPLY};

static bool is_full(const struct fanwire_ep *ep)
{
    return ep->newest - ep->oldest == UCX_WINDOW || ep->bytes_pending >= MAX_BYTES_PENDING;
}

/*
 * Until FAILED has been raised a broken endpoint only seems full, lest the host close it with
 * frames still to be reported.
 */
static fanwire_status refuse(struct fanwire_ep *ep)
{
    if (ep->state == UCX_FAILED)
        return ep->worker->host->fail(ep->worker->host, FANWIRE_ERR_ABORTED, "%s", ep->reason);
    ep->blocked = true;
    return FANWIRE_AGAIN;
}

/* The next free slot, or NULL if the post must be refused. */
static struct ucx_post *begin(struct fanwire_ep *ep)
{
    ucx_wake(ep);
    return ep->failure || is_full(ep) ? NULL : &ep->posts[ep->newest % UCX_WINDOW];
}

static fanwire_status translate(struct fanwire_ep *ep, const struct ucx_post *post,
                                ucs_status_t status)
{
    if (!status)
        return FANWIRE_OK;
    /* That is how UCX reports an access error, to its cause and to all that were behind it. */
    if (status == UCS_ERR_CONNECTION_RESET && post->key && ep->worker->transport->is_rdma &&
        !ep->denied) {
        ep->denied = true;
        ucx_ep_fail(ep, FANWIRE_ERR_ACCESS, "the peer's adapter refused a key");
        return FANWIRE_ERR_ACCESS;
    }
    ucx_ep_break(ep, status);
    return FANWIRE_ERR_ABORTED;
}

static void drop_key(struct ucx_post *post)
{
    if (post->key)
        ucx_rkey_release(post->key);
    post->key = NULL;
}

void ucx_signal(struct fanwire_ep *ep, enum ucx_message id, uint8_t *header, uint64_t number)
{
    void *request;

    ucx_write_prefix(header, (struct ucx_prefix){ep->tag, number});
    request = ucx.ucp_am_send_nbx(ep->handle, id, header, UCX_PREFIX_SIZE, NULL, 0, &eager);
    if (UCS_PTR_IS_ERR(request))
        ucx_ep_break(ep, UCS_PTR_STATUS(request));
    else if (request)
        ucx.ucp_request_free(request);
}

/* UCX has done its part. */
static void conclude(struct fanwire_ep *ep, struct ucx_post *post, ucs_status_t status)
{
    uint64_t slot = post - ep->posts;

    post->request = NULL;
    post->status = translate(ep, post, status);
    post->awaits_echo = post->owes_notice && !status;
    post->owes_notice = false;
    drop_key(post);
    if (post->awaits_echo && !ep->failure)
        ucx_signal(ep, UCX_NOTICE, post->header, slot << 32 | post->op->rma.notice);
}

/* An error too is left to poll, which reports it behind the frames that have arrived. */
static fanwire_status track(struct fanwire_ep *ep, struct ucx_post *post, struct fanwire_op *op,
                            ucs_status_ptr_t result)
{
    post->op = op;
    post->weight = post->key ? 0 : op->length;
    if (UCS_PTR_IS_PTR(result))
        post->request = result;
    else
        conclude(ep, post, UCS_PTR_STATUS(result));
    if (!post->request && !post->status && !post->awaits_echo) {
        post->op = NULL;
        /* It counts toward the window, which so bounds what the peer must put back in order. */
        ep->newest += ep->newest != ep->oldest;
        return FANWIRE_OK;
    }
    ep->newest++;
    ep->bytes_pending += post->weight;
    return FANWIRE_PENDING;
}

/*
 * A frame that can be replied to needs UCP's wire-up, which so happens while the socket is empty.
 * Otherwise it would start only when the socket is first full, and wait there; see await_socket.
 */
static void *send_frame(struct fanwire_ep *ep, struct ucx_post *post, const struct fanwire_op *op)
{
    const struct fanwire_worker *worker = ep->worker;
    const ucp_request_param_t offer = {.op_attr_mask =
                                           UCP_OP_ATTR_FIELD_FLAGS | UCP_OP_ATTR_FIELD_DATATYPE,
                                       .flags = UCP_AM_SEND_FLAG_RNDV,
                                       .datatype = worker->payload_type};
    size_t header_length = UCX_PREFIX_SIZE + op->send.header_length;
    bool opens = worker->transport->is_socket && !ep->sent;

    ucx_write_prefix(post->header, (struct ucx_prefix){ep->tag, ep->sent++});
    memcpy(post->header + UCX_PREFIX_SIZE, op->send.header, op->send.header_length);
    if (op->length < worker->transport->rendezvous)
        return ucx.ucp_am_send_nbx(ep->handle, UCX_FRAME, post->header, header_length, op->data,
                                   op->length, opens ? &opening : &eager);
    post->payload = (struct ucx_payload){.bytes = op->data, .length = op->length};
    return ucx.ucp_am_send_nbx(ep->handle, UCX_FRAME, post->header, header_length, &post->payload,
                               1, &offer);
}

fanwire_status ucx_send(struct fanwire_ep *ep, struct fanwire_op *op)
{
    struct ucx_post *post = begin(ep);

    if (op->length > ep->worker->transport->max_payload ||
        op->send.header_length > FANWIRE_MAX_HEADER)
        return ep->worker->host->fail(ep->worker->host, FANWIRE_ERR_LIMIT, "the frame is too long");
    if (!post)
        return refuse(ep);
    return track(ep, post, op, send_frame(ep, post, op));
}

/* A put's completion only frees its source. A flush ends when the put has landed, or failed. */
static void *flush_behind(struct fanwire_ep *ep, void *put)
{
    if (UCS_PTR_IS_ERR(put))
        return put;
    if (put)
        ucx.ucp_request_free(put);
    return ucx.ucp_ep_flush_nbx(ep->handle, &plain);
}

/* Rights and bounds are checked here, since UCX may register more than it was asked to. */
static fanwire_status transfer(struct fanwire_ep *ep, struct fanwire_op *op, uint32_t right)
{
    struct fanwire_rkey *key = op->rma.rkey;
    const struct ucx_extent *extent = &key->extent;
    const ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_MEMH,
                                       .memh = ucx_mr_handle(op->rma.mr)};
    uint64_t address = extent->address + op->rma.offset;
    struct ucx_post *post = begin(ep);
    void *result;

    if (!(extent->rights & right) || op->rma.offset > extent->length ||
        op->length > extent->length - op->rma.offset)
        return ep->worker->host->fail(ep->worker->host, FANWIRE_ERR_ACCESS,
                                      "the key does not grant that range or that right");
    if (!post)
        return refuse(ep);
    post->key = key;
    key->users++;
    if (right == FANWIRE_READ) {
        result = ucx.ucp_get_nbx(ep->handle, op->data, op->length, address, key->handle, &param);
    } else {
        result = ucx.ucp_put_nbx(ep->handle, op->data, op->length, address, key->handle, &param);
        if (op->flags & (FANWIRE_OP_REMOTE | FANWIRE_OP_NOTICE))
            result = flush_behind(ep, result);
        post->owes_notice = op->flags & FANWIRE_OP_NOTICE;
    }
    return track(ep, post, op, result);
}

fanwire_status ucx_write(struct fanwire_ep *ep, struct fanwire_op *op)
{
    return transfer(ep, op, FANWIRE_WRITE);
}

fanwire_status ucx_read(struct fanwire_ep *ep, struct fanwire_op *op)
{
    return transfer(ep, op, FANWIRE_READ);
}

static bool is_over(struct fanwire_ep *ep, struct ucx_post *post)
{
    ucs_status_t status;

    if (post->request) {
        if ((status = ucx.ucp_request_check_status(post->request)) == UCS_INPROGRESS)
            return false;
        ucx.ucp_request_free(post->request);
        conclude(ep, post, status);
    }
    if (post->awaits_echo && (ep->failure || ep->state == UCX_CLOSING)) {
        post->awaits_echo = false;
        post->status = FANWIRE_ERR_ABORTED;
    }
    return !post->awaits_echo;
}

void ucx_posts_report(struct fanwire_ep *ep)
{
    for (unsigned i = ep->oldest; i != ep->newest && ucx_has_room(ep->worker); i++) {
        struct ucx_post *post = &ep->posts[i % UCX_WINDOW];

        if (post->op && is_over(ep, post)) {
            ucx_raise(ep, FANWIRE_EVENT_DONE, post->status)->op = post->op;
            ep->bytes_pending -= post->weight;
            post->op = NULL;
        }
        ep->oldest += i == ep->oldest && !post->op;
    }
    if (ep->blocked && ep->state == UCX_READY && !ep->failure && !is_full(ep) &&
        ucx_has_room(ep->worker)) {
        ucx_raise(ep, FANWIRE_EVENT_WRITABLE, FANWIRE_OK);
        ep->blocked = false;
    }
}

bool ucx_posts_busy(const struct fanwire_ep *ep)
{
    for (unsigned i = ep->oldest; i != ep->newest; i++) {
        void *request = ep->posts[i % UCX_WINDOW].request;

        if (request && ucx.ucp_request_check_status(request) == UCS_INPROGRESS)
            return true;
    }
    return false;
}

void ucx_posts_abandon(struct fanwire_ep *ep)
{
    for (unsigned i = ep->oldest; i != ep->newest; i++) {
        struct ucx_post *post = &ep->posts[i % UCX_WINDOW];

        if (!post->request)
            continue;
        ucx.ucp_request_free(post->request);
        post->request = NULL;
        post->status = FANWIRE_ERR_ABORTED;
        drop_key(post);
    }
}
