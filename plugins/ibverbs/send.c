/* The send queue: frames, writes and reads, chained and selectively signalled. */
#include "ibverbs.h"

#include <endian.h>
#include <string.h>

/*
 * A request is signalled after this much, so a full queue or ring always has a completion to come,
 * and a large write ends without waiting for the rest of its chain.
 */
enum {
    SIGNAL_REQUESTS = IB_SEND_DEPTH / 4,
    SIGNAL_BYTES = IB_RING_SIZE / 4,
};

static unsigned shortage(const struct ib_output *out)
{
    return (out->posted - out->retired == IB_SEND_DEPTH ? IB_QUEUE : 0) |
           (!out->credits ? IB_CREDIT : 0) |
           (out->ring_head - out->ring_tail > IB_RING_SIZE - IB_MESSAGE_SIZE ? IB_RING : 0);
}

static bool is_inline(const struct fanwire_ep *ep, enum ibv_wr_opcode opcode, uint32_t length)
{
    return length && length <= ep->out.max_inline && opcode != IBV_WR_RDMA_READ;
}

static void choose_signals(struct ib_chain *chain, struct ib_output *out)
{
    bool op_waits = false;

    for (unsigned i = 0; i < chain->length; i++) {
        struct ibv_send_wr *request = &chain->requests[i];

        op_waits |= request->opcode != IBV_WR_SEND_WITH_IMM;
        out->quiet_bytes += chain->pieces[i].length;
        if (++out->quiet_requests >= SIGNAL_REQUESTS || out->quiet_bytes >= SIGNAL_BYTES ||
            (op_waits && i + 1 == chain->length)) {
            request->send_flags |= IBV_SEND_SIGNALED;
            out->quiet_requests = out->quiet_bytes = 0;
            op_waits = false;
        }
    }
}

/* Posts what has been held back. */
void ib_flush(struct fanwire_worker *worker)
{
    struct ib_chain *chain = &worker->chain;
    struct fanwire_ep *ep = chain->ep;
    struct ibv_send_wr *refused;
    int error;

    if (!ep)
        return;
    choose_signals(chain, &ep->out);
    for (unsigned i = 0; i < chain->length; i++) {
        struct ibv_send_wr *request = &chain->requests[i];
        uint32_t length = chain->pieces[i].length;

        request->next = i + 1 < chain->length ? request + 1 : NULL;
        request->num_sge = length > 0; /* some adapters take a length of 0 for 2 GiB */
        if (is_inline(ep, request->opcode, length))
            request->send_flags |= IBV_SEND_INLINE;
    }
    error = ibv_post_send(ep->qp, chain->requests, &refused);
    chain->ep = NULL;
    chain->length = 0;
    chain->open = false;
    if (error)
        ib_ep_fail(ep, FANWIRE_ERR_SYSTEM, "cannot post to the queue pair: %s", strerror(error));
}

/* Takes a slot and adds a request for it to the chain. */
static struct ibv_send_wr *append(struct fanwire_ep *ep, enum ibv_wr_opcode opcode,
                                  struct fanwire_op *op)
{
    struct ib_chain *chain = &ep->worker->chain;
    struct ib_slot *slot = &ep->out.slots[ep->out.posted++ % IB_SEND_DEPTH];
    struct ibv_send_wr *request;

    if (chain->ep != ep || chain->length == IB_CHAIN_LENGTH)
        ib_flush(ep->worker);
    slot->send.op = op;
    slot->send.ring_end = ep->out.ring_head;
    slot->send.denied = false;
    request = &chain->requests[chain->length];
    request->wr_id = (uintptr_t)slot;
    request->sg_list = &chain->pieces[chain->length++];
    request->opcode = opcode;
    request->send_flags = 0;
    *request->sg_list = (struct ibv_sge){};
    chain->ep = ep;
    chain->open = false;
    return request;
}

static void begin_message(struct fanwire_ep *ep, enum ib_message_kind kind)
{
    struct ibv_send_wr *request = append(ep, IBV_WR_SEND_WITH_IMM, NULL);

    request->imm_data = ib_immediate_encode(kind, ep->in.owed);
    request->sg_list->addr = (uintptr_t)(ep->out.ring + ep->out.ring_head % IB_RING_SIZE);
    request->sg_list->lkey = ep->mr->lkey;
    ep->in.owed = 0;
    ep->out.credits -= kind != IB_MESSAGE_CREDITS;
    ep->worker->chain.open = kind == IB_MESSAGE_FRAMES;
}

/* Lengthens the message at the end of the chain, and returns where the new bytes go. */
static uint8_t *extend_message(struct fanwire_ep *ep, uint32_t size)
{
    struct ib_output *out = &ep->out;
    struct ibv_sge *piece = &ep->worker->chain.pieces[ep->worker->chain.length - 1];
    uint8_t *bytes = out->ring + (out->ring_head - piece->length) % IB_RING_SIZE + piece->length;

    piece->length += size;
    out->ring_head += size;
    out->slots[(out->posted - 1) % IB_SEND_DEPTH].send.ring_end = out->ring_head;
    return bytes;
}

void ib_send_hello(struct fanwire_ep *ep)
{
    begin_message(ep, IB_MESSAGE_HELLO);
    memcpy(extend_message(ep, sizeof(ep->token)), ep->token, sizeof(ep->token));
    ib_flush(ep->worker);
}

/* A full send queue drains without the peer's help, and this is tried again when it does. */
void ib_return_credits(struct fanwire_ep *ep)
{
    if (ep->in.owed < IB_CREDIT_BATCH || (shortage(&ep->out) & IB_QUEUE))
        return;
    begin_message(ep, IB_MESSAGE_CREDITS);
    ib_flush(ep->worker);
}

static fanwire_status check(struct fanwire_ep *ep, bool within_limits)
{
    const struct fanwire_host *host = ep->worker->host;

    if (ep->state >= IB_FAILING)
        return host->fail(host, FANWIRE_ERR_ABORTED, "the endpoint is broken: %s", ep->reason);
    if (!ep->connected)
        return host->fail(host, FANWIRE_ERR_INVALID, "the endpoint is not connected");
    if (!within_limits)
        return host->fail(host, FANWIRE_ERR_LIMIT, "the operation is past the device's limits");
    return FANWIRE_OK;
}

static bool must_wait(struct fanwire_ep *ep, unsigned needs)
{
    unsigned missing = shortage(&ep->out) & needs;

    ep->out.awaited |= missing;
    if (missing)
        ib_flush(ep->worker);
    return missing;
}

static fanwire_status end_post(struct fanwire_ep *ep, const struct fanwire_op *op,
                               fanwire_status status)
{
    if (!(op->flags & FANWIRE_OP_MORE))
        ib_flush(ep->worker);
    return status;
}

fanwire_status ib_send(struct fanwire_ep *ep, struct fanwire_op *op)
{
    const struct ib_chain *chain = &ep->worker->chain;
    fanwire_status status =
        check(ep, op->length <= IB_MAX_PAYLOAD && op->send.header_length <= FANWIRE_MAX_HEADER);
    uint32_t size = ib_frame_size(op);

    if (status)
        return status;
    if (chain->ep != ep || !chain->open ||
        chain->pieces[chain->length - 1].length + size > IB_MESSAGE_SIZE) {
        if (must_wait(ep, IB_QUEUE | IB_CREDIT | IB_RING))
            return FANWIRE_AGAIN;
        begin_message(ep, IB_MESSAGE_FRAMES);
    }
    ib_frame_encode(op, extend_message(ep, size));
    return end_post(ep, op, FANWIRE_OK);
}

/* Inline bytes are fetched by the processor, and others by the adapter, under its own address. */
static struct ibv_sge local_side(const struct fanwire_ep *ep, const struct fanwire_op *op,
                                 enum ibv_wr_opcode opcode)
{
    const struct fanwire_mr *mr = op->rma.mr;
    struct ibv_sge piece = {.addr = (uintptr_t)op->data, .length = op->length};

    if (!is_inline(ep, opcode, op->length)) {
        piece.addr += mr->key.address - (uintptr_t)mr->verbs->addr;
        piece.lkey = mr->verbs->lkey;
    }
    return piece;
}

static fanwire_status transfer(struct fanwire_ep *ep, struct fanwire_op *op,
                               enum ibv_wr_opcode opcode, enum fanwire_rights right)
{
    const struct fanwire_host *host = ep->worker->host;
    const struct fanwire_rkey *key = op->rma.rkey;
    bool notice = opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
    fanwire_status status =
        check(ep, op->length <= ep->worker->port.link.max_msg_sz && op->length <= IB_MAX_TRANSFER);
    struct ibv_send_wr *request;

    if (status)
        return status;
    /* The peer's adapter would refuse it too, but only by breaking the connection. */
    if (!ib_key_allows(key, right, op->rma.offset, op->length))
        return host->fail(host, FANWIRE_ERR_ACCESS, "the key does not grant that range or right");
    if (!op->length && !notice)
        return end_post(ep, op, FANWIRE_OK);
    if (must_wait(ep, notice ? IB_QUEUE | IB_CREDIT : IB_QUEUE))
        return FANWIRE_AGAIN;
    request = append(ep, opcode, op);
    request->imm_data = htole32(op->rma.notice);
    request->wr.rdma.remote_addr = key->address + op->rma.offset;
    request->wr.rdma.rkey = key->key;
    if (op->length)
        *request->sg_list = local_side(ep, op, opcode);
    ep->out.credits -= notice;
    return end_post(ep, op, FANWIRE_PENDING);
}

/* A write completes when the peer's adapter has acknowledged it, so all are FANWIRE_OP_REMOTE. */
fanwire_status ib_write(struct fanwire_ep *ep, struct fanwire_op *op)
{
    return transfer(ep, op,
                    op->flags & FANWIRE_OP_NOTICE ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_RDMA_WRITE,
                    FANWIRE_WRITE);
}

fanwire_status ib_read(struct fanwire_ep *ep, struct fanwire_op *op)
{
    return transfer(ep, op, IBV_WR_RDMA_READ, FANWIRE_READ);
}

/* Frees the slots of requests that have completed and, once the queue pair is gone, of the rest. */
void ib_retire(struct fanwire_ep *ep, struct ib_batch *batch)
{
    struct ib_output *out = &ep->out;
    uint64_t end = ep->qp ? out->completed : out->posted;

    for (; out->retired < end && ib_has_room(batch); out->retired++) {
        const struct ib_slot *slot = &out->slots[out->retired % IB_SEND_DEPTH];
        fanwire_status status = out->retired < out->completed ? FANWIRE_OK : FANWIRE_ERR_ABORTED;

        if (slot->send.denied)
            status = FANWIRE_ERR_ACCESS;
        if (slot->send.op)
            ib_report(batch, ep, FANWIRE_EVENT_DONE, status)->op = slot->send.op;
        out->ring_tail = slot->send.ring_end;
    }
}

void ib_report_writable(struct fanwire_ep *ep, struct ib_batch *batch)
{
    unsigned regained = ep->out.awaited & ~shortage(&ep->out);

    if (!regained || !ib_has_room(batch))
        return;
    ep->out.awaited &= ~regained;
    ib_report(batch, ep, FANWIRE_EVENT_WRITABLE, FANWIRE_OK);
}
