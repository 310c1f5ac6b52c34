/* Frames, writes and reads, from their post to their DONE. */
#include "libfabric.h"

#include <string.h>

enum {
    MAX_STAGED = 4, /* enough to keep both sides copying, and few enough to stay in the cache */
};

void lf_output_init(struct fanwire_ep *ep, struct lf_buffer *buffer, uint8_t *bytes)
{
    struct lf_output *out = &ep->out;
    struct lf_requests *lists[] = {&out->spare_messages, &out->spare_transfers, &out->queue,
                                   &out->landed,         &out->noticed,         &out->done};

    for (size_t i = 0; i < sizeof(lists) / sizeof(lists[0]); i++)
        STAILQ_INIT(lists[i]);
    for (size_t i = 0; i <= LF_WINDOW; i++) {
        struct lf_request *message = i < LF_WINDOW ? &out->messages[i] : &out->signal;

        *message = (struct lf_request){.ep = ep, .job = LF_SEND, .buffer = buffer};
        message->data = bytes + i * ep->worker->traits.message_size;
        message->descriptor = buffer->descriptor;
        if (i < LF_WINDOW)
            STAILQ_INSERT_TAIL(&out->spare_messages, message, link);
    }
    for (size_t i = 0; i < LF_TRANSFERS; i++) {
        out->transfers[i].ep = ep;
        STAILQ_INSERT_TAIL(&out->spare_transfers, &out->transfers[i], link);
    }
}

static void enqueue_message(struct lf_output *out, struct lf_request *message, enum lf_kind kind)
{
    message->kind = kind;
    message->length = LF_PREFIX_SIZE;
    out->open = kind == LF_RECORDS ? message : NULL;
    STAILQ_INSERT_TAIL(&out->queue, message, link);
}

/* Does nothing while the last signal is under way. */
void lf_signal(struct fanwire_ep *ep, enum lf_kind kind)
{
    struct lf_output *out = &ep->out;

    if (out->signalling)
        return;
    out->signalling = true;
    enqueue_message(out, &out->signal, kind);
    if (kind == LF_HELLO) {
        memcpy(out->signal.data + LF_PREFIX_SIZE, ep->token, sizeof(ep->token));
        out->signal.length += sizeof(ep->token);
    }
    ep->hello_due = ep->watch.ping_due = false;
}

static bool has_credit(const struct lf_output *out)
{
    return out->charged - out->consumed < LF_WINDOW && !STAILQ_EMPTY(&out->spare_messages);
}

static struct lf_request *new_message(struct lf_output *out, enum lf_kind kind)
{
    struct lf_request *message = lf_take(&out->spare_messages);

    out->charged++;
    enqueue_message(out, message, kind);
    return message;
}

/* A queued message that has room for a record, or NULL. */
static struct lf_request *room_for(struct fanwire_ep *ep, size_t size)
{
    struct lf_output *out = &ep->out;

    if (out->open && out->open->length + size <= ep->worker->traits.message_size)
        return out->open;
    return has_credit(out) ? new_message(out, LF_RECORDS) : NULL;
}

static fanwire_status refuse(struct fanwire_ep *ep)
{
    ep->out.refused = true;
    ep->out.worth_retrying = false;
    lf_flush_output(ep);
    return FANWIRE_AGAIN;
}

static fanwire_status check_post(const struct fanwire_ep *ep, const struct fanwire_op *op,
                                 uint64_t limit)
{
    const struct fanwire_host *host = ep->worker->host;

    if (ep->state != LF_LIVE)
        return host->fail(host, FANWIRE_ERR_ABORTED, "%s",
                          ep->status ? ep->reason : "the endpoint is not connected");
    if (op->length > limit)
        return host->fail(host, FANWIRE_ERR_LIMIT, "%s takes at most %ju bytes at once, not %u",
                          ep->worker->name, (uintmax_t)limit, op->length);
    return FANWIRE_OK;
}

static struct lf_request *new_transfer(struct fanwire_ep *ep, enum lf_job job,
                                       struct fanwire_op *op)
{
    struct lf_request *request = lf_take(&ep->out.spare_transfers);

    *request = (struct lf_request){.ep = ep, .job = job, .op = op, .status = FANWIRE_ERR_ABORTED};
    request->data = op->data;
    request->length = op->length;
    return request;
}

static void recycle_transfer(struct lf_output *out, struct lf_request *request)
{
    request->op = NULL;
    STAILQ_INSERT_HEAD(&out->spare_transfers, request, link);
    out->worth_retrying = true;
}

static fanwire_status send_bulk(struct fanwire_ep *ep, struct fanwire_op *op)
{
    const struct lf_traits *traits = &ep->worker->traits;
    struct lf_output *out = &ep->out;
    struct lf_request *bulk, *message;
    fanwire_status status;

    if (!has_credit(out) || STAILQ_EMPTY(&out->spare_transfers) ||
        (traits->stage_sends && out->bulks_pending == MAX_STAGED))
        return refuse(ep);
    bulk = new_transfer(ep, LF_SEND_BULK, op);
    if (traits->stage_sends) {
        if ((status = lf_stage_take(ep, bulk))) {
            recycle_transfer(out, bulk);
            return status;
        }
        ep->worker->host->stage(bulk->data, op->data, op->length);
        bulk->op = NULL;
    }
    out->bulks_pending++;
    bulk->key = lf_bulk_tag(ep, out->bulks++);
    message = new_message(out, LF_BULK);
    message->length += lf_frame_encode(message->data + message->length, op, false);
    STAILQ_INSERT_TAIL(&out->queue, bulk, link);
    lf_flush_output(ep);
    return traits->stage_sends ? FANWIRE_OK : FANWIRE_PENDING;
}

fanwire_status lf_send(struct fanwire_ep *ep, struct fanwire_op *op)
{
    const struct lf_traits *traits = &ep->worker->traits;
    fanwire_status status = check_post(ep, op, traits->max_payload);
    struct lf_request *message;

    if (status)
        return status;
    if (op->length > traits->max_inline)
        return send_bulk(ep, op);
    if (!(message = room_for(ep, LF_RECORD_SIZE + op->send.header_length + op->length)))
        return refuse(ep);
    message->length += lf_frame_encode(message->data + message->length, op, true);
    if (!(op->flags & FANWIRE_OP_MORE))
        lf_flush_output(ep);
    return FANWIRE_OK;
}

static void finish_transfer(struct lf_output *out, struct lf_request *request)
{
    request->status = FANWIRE_OK;
    STAILQ_INSERT_TAIL(&out->done, request, link);
}

static void land(struct lf_output *out, struct lf_request *request)
{
    if (request->job == LF_WRITE && request->op->flags & FANWIRE_OP_NOTICE)
        STAILQ_INSERT_TAIL(&out->landed, request, link);
    else
        finish_transfer(out, request);
}

/* The adapter would refuse these too, but at the price of the endpoint. */
static bool is_allowed(const struct fanwire_op *op, uint32_t right)
{
    const struct fanwire_rkey *key = op->rma.rkey;

    return key->rights & right && op->rma.offset <= key->length &&
           op->length <= key->length - op->rma.offset;
}

static fanwire_status transfer(struct fanwire_ep *ep, struct fanwire_op *op, enum lf_job job)
{
    const struct fanwire_worker *worker = ep->worker;
    fanwire_status status = check_post(ep, op, worker->traits.max_transfer);
    struct fid_mr *local = NULL;
    struct lf_request *request;

    if (status)
        return status;
    if (!is_allowed(op, job == LF_WRITE ? FANWIRE_WRITE : FANWIRE_READ))
        return worker->host->fail(worker->host, FANWIRE_ERR_ACCESS,
                                  "the key does not grant that access to that range");
    if (STAILQ_EMPTY(&ep->out.spare_transfers))
        return refuse(ep);
    /* A provider that needs no local key would register the buffer anew for each transfer. */
    if (op->length && (status = lf_bind(op->rma.mr, ep, &local)))
        return status;
    request = new_transfer(ep, job, op);
    request->descriptor = local ? fi_mr_desc(local) : NULL;
    request->address = op->rma.rkey->base + op->rma.offset;
    request->key = op->rma.rkey->key;
    if (op->length)
        STAILQ_INSERT_TAIL(&ep->out.queue, request, link);
    else
        land(&ep->out, request);
    lf_advance_output(ep);
    return FANWIRE_PENDING;
}

fanwire_status lf_write(struct fanwire_ep *ep, struct fanwire_op *op)
{
    return transfer(ep, op, LF_WRITE);
}

fanwire_status lf_read(struct fanwire_ep *ep, struct fanwire_op *op)
{
    return transfer(ep, op, LF_READ);
}

/* Returns false if the peer claims more than it was sent. */
bool lf_take_counts(struct fanwire_ep *ep, const struct lf_prefix *prefix)
{
    struct lf_output *out = &ep->out;

    if (prefix->consumed - out->consumed > out->charged - out->consumed)
        return false;
    out->worth_retrying |= out->consumed != prefix->consumed;
    out->consumed = prefix->consumed;
    /* A write that has ended well is not repeated, so its notice must be past losing by then. */
    while (!STAILQ_EMPTY(&out->noticed) &&
           (int32_t)(out->consumed - STAILQ_FIRST(&out->noticed)->credit) >= 0)
        finish_transfer(out, lf_take(&out->noticed));
    return true;
}

/* The provider has completed a request of the output. */
void lf_sent(struct lf_request *request)
{
    struct lf_output *out = &request->ep->out;

    out->posted--;
    out->bulks_pending -= request->job == LF_SEND_BULK;
    if (request->buffer)
        request->buffer->readers--;
    if (request == &out->signal) {
        out->signalling = false;
    } else if (request->job == LF_SEND) {
        STAILQ_INSERT_HEAD(&out->spare_messages, request, link);
        out->worth_retrying = true;
    } else if (request->op) {
        land(out, request);
    } else {
        lf_stage_return(request);
        recycle_transfer(out, request);
    }
}

static bool has_news(const struct fanwire_ep *ep)
{
    const struct lf_input *in = &ep->in;

    return in->news_wanted || in->consumed - in->reported >= LF_WINDOW / 2;
}

/* Sends the notices and signals that are due, and whatever was held back. */
void lf_advance_output(struct fanwire_ep *ep)
{
    struct lf_output *out = &ep->out;
    struct lf_request *message;

    if (ep->hello_due)
        lf_signal(ep, LF_HELLO);
    while (!STAILQ_EMPTY(&out->landed) && (message = room_for(ep, LF_RECORD_SIZE))) {
        struct lf_request *write = lf_take(&out->landed);

        message->length += lf_notice_encode(message->data + message->length, write->op->rma.notice);
        write->credit = out->charged;
        STAILQ_INSERT_TAIL(&out->noticed, write, link);
    }
    lf_flush_output(ep);
    if (ep->state == LF_LIVE && (ep->watch.ping_due || has_news(ep))) {
        lf_signal(ep, ep->watch.ping_due ? LF_PING : LF_NEWS);
        lf_flush_output(ep);
    }
}

static void report_done(struct lf_batch *batch, struct lf_request *request)
{
    lf_report(batch, request->ep, FANWIRE_EVENT_DONE, request->status)->op = request->op;
    request->op = NULL;
}

void lf_report_output(struct fanwire_ep *ep, struct lf_batch *batch)
{
    struct lf_output *out = &ep->out;

    for (struct lf_request *request; lf_has_room(batch) && (request = lf_take(&out->done));) {
        report_done(batch, request);
        recycle_transfer(out, request);
    }
    if (out->refused && out->worth_retrying && lf_has_room(batch)) {
        out->refused = false;
        lf_report(batch, ep, FANWIRE_EVENT_WRITABLE, FANWIRE_OK);
    }
}

/* Ends the operations of a stopped endpoint. Returns true if the batch has room after the last. */
bool lf_abandon_output(struct fanwire_ep *ep, struct lf_batch *batch)
{
    for (size_t i = 0; i < LF_TRANSFERS && lf_has_room(batch); i++)
        if (ep->out.transfers[i].op)
            report_done(batch, &ep->out.transfers[i]);
    return lf_has_room(batch);
}
