/* The receive queue: hellos, frames, notices and credits. */
#include "ibverbs.h"

#include <endian.h>
#include <string.h>

static uint8_t *buffer_of(const struct ib_input *in, uint64_t sequence)
{
    return in->buffers + sequence % IB_RECEIVE_DEPTH * IB_MESSAGE_SIZE;
}

/* Fills the receive queue. Returns 0 or an errno. */
int ib_post_receives(struct fanwire_ep *ep)
{
    struct ib_input *in = &ep->in;
    struct ibv_recv_wr requests[IB_RECEIVE_DEPTH], *refused;
    struct ibv_sge pieces[IB_RECEIVE_DEPTH];
    uint64_t count = in->consumed + IB_RECEIVE_DEPTH - in->posted;

    for (uint64_t i = 0; i < count; i++, in->posted++) {
        pieces[i] =
            (struct ibv_sge){(uintptr_t)buffer_of(in, in->posted), IB_MESSAGE_SIZE, ep->mr->lkey};
        requests[i] = (struct ibv_recv_wr){
            .wr_id = (uintptr_t)&in->slots[in->posted % IB_RECEIVE_DEPTH],
            .next = i + 1 < count ? &requests[i + 1] : NULL,
            .sg_list = &pieces[i],
            .num_sge = 1,
        };
    }
    return count ? ibv_post_recv(ep->qp, requests, &refused) : 0;
}

static fanwire_status take_hello(struct fanwire_ep *ep, const struct ib_slot *slot,
                                 struct ib_batch *batch)
{
    if (slot->receive.length != sizeof(ep->token) ||
        memcmp(buffer_of(&ep->in, ep->in.consumed), ep->token, sizeof(ep->token)) != 0)
        return FANWIRE_ERR_AUTH;
    ep->connected = true;
    if (ep->role == FANWIRE_PASSIVE && ep->state == IB_LIVE)
        ib_send_hello(ep);
    ib_report(batch, ep, FANWIRE_EVENT_CONNECTED, FANWIRE_OK);
    return FANWIRE_OK;
}

static void place(struct fanwire_ep *ep, const struct fanwire_frame *frame, const uint8_t *payload)
{
    const struct fanwire_host *host = ep->worker->host;

    for (size_t offset = 0, length; offset < frame->payload_length; offset += length) {
        void *target;

        length = frame->payload_length - offset;
        target = host->place(host, ep->user, frame, offset, &length);
        if (target)
            memcpy(target, payload + offset, length);
    }
}

/* Returns FANWIRE_AGAIN if the batch fills up before the message ends. */
static fanwire_status take_frames(struct fanwire_ep *ep, const struct ib_slot *slot,
                                  struct ib_batch *batch)
{
    struct ib_input *in = &ep->in;
    const uint8_t *message = buffer_of(in, in->consumed);

    while (in->offset < slot->receive.length) {
        const uint8_t *payload;
        struct fanwire_frame *frame;

        if (!ib_has_room(batch))
            return FANWIRE_AGAIN;
        frame = &batch->next->frame;
        payload = ib_frame_decode(message + in->offset, slot->receive.length - in->offset, frame);
        if (!payload)
            return FANWIRE_ERR_PROTOCOL;
        place(ep, frame, payload);
        in->offset = payload + frame->payload_length - message;
        ib_report(batch, ep, FANWIRE_EVENT_RECEIVED, FANWIRE_OK);
    }
    in->offset = 0;
    return FANWIRE_OK;
}

static void report_notice(struct fanwire_ep *ep, const struct ib_slot *slot, struct ib_batch *batch)
{
    ib_report(batch, ep, FANWIRE_EVENT_NOTICE, FANWIRE_OK)->notice =
        le32toh(slot->receive.immediate);
}

/* What the arrivals of one turn are worth, once their receives have been posted again. */
struct earnings {
    uint32_t ours, theirs;
};

static fanwire_status take(struct fanwire_ep *ep, const struct ib_slot *slot,
                           struct ib_batch *batch, struct earnings *credits)
{
    enum ib_message_kind kind;
    fanwire_status status = FANWIRE_OK;
    uint32_t returned;

    if (slot->receive.is_notice && ep->connected) {
        report_notice(ep, slot, batch);
        credits->theirs++;
        return FANWIRE_OK;
    }
    if (slot->receive.is_notice ||
        !ib_immediate_decode(slot->receive.immediate, &kind, &returned) ||
        ep->connected == (kind == IB_MESSAGE_HELLO) ||
        ep->out.credits + credits->ours + returned > IB_CREDITS)
        return FANWIRE_ERR_PROTOCOL;
    if (kind == IB_MESSAGE_HELLO)
        status = take_hello(ep, slot, batch);
    else if (kind == IB_MESSAGE_FRAMES)
        status = take_frames(ep, slot, batch);
    if (status)
        return status;
    credits->ours += returned;
    credits->theirs += kind != IB_MESSAGE_CREDITS;
    return FANWIRE_OK;
}

void ib_receive(struct fanwire_ep *ep, struct ib_batch *batch)
{
    struct ib_input *in = &ep->in;
    struct earnings credits = {};
    fanwire_status status = FANWIRE_OK;
    int error;

    while (!status && in->consumed < in->arrived && ib_has_room(batch)) {
        status = take(ep, &in->slots[in->consumed % IB_RECEIVE_DEPTH], batch, &credits);
        in->consumed += !status;
    }
    if (status < 0) {
        in->arrived = in->consumed;
        ib_ep_fail(ep, status, "the peer sent %s",
                   status == FANWIRE_ERR_AUTH ? "the wrong token" : "a malformed message");
    }
    if (ep->state == IB_LIVE && (error = ib_post_receives(ep)))
        ib_ep_fail(ep, FANWIRE_ERR_SYSTEM, "cannot post a receive: %s", strerror(error));
    ep->out.credits += credits.ours;
    in->owed += credits.theirs;
}

/* A close may lose frames but no notice, since its writer has been told that it has landed. */
void ib_salvage_notices(struct fanwire_ep *ep, struct ib_batch *batch)
{
    struct ib_input *in = &ep->in;

    for (; in->consumed < in->arrived && ib_has_room(batch); in->consumed++) {
        const struct ib_slot *slot = &in->slots[in->consumed % IB_RECEIVE_DEPTH];

        if (slot->receive.is_notice && ep->connected)
            report_notice(ep, slot, batch);
    }
}
