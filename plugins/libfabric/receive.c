/*
 * Messages are admitted as soon as they arrive, which acts on signals and starts the receipt of
 * bulks, and are delivered when their turn comes.
 */
#include "libfabric.h"

#include <string.h>

enum { LONG_RUN = 4 << 20 }; /* bytes, after which a destination is taken to be in no cache */

/* A message is the first member of its slot. */
static struct lf_arrival *slot_of(struct lf_request *message)
{
    return (struct lf_arrival *)message;
}

static void recycle(struct lf_input *in, struct lf_request *message)
{
    message->finished = false;
    STAILQ_INSERT_TAIL(&in->queue, message, link);
}

void lf_input_init(struct fanwire_ep *ep, const struct lf_buffer *buffer, uint8_t *bytes)
{
    struct lf_input *in = &ep->in;

    STAILQ_INIT(&in->queue);
    STAILQ_INIT(&in->posted);
    STAILQ_INIT(&in->ready);
    for (size_t i = 0; i < LF_RECEIVES; i++) {
        struct lf_request *message = &in->slots[i].message;

        *message = (struct lf_request){.ep = ep, .job = LF_RECEIVE};
        message->data = bytes + i * ep->worker->traits.message_size;
        message->descriptor = buffer->descriptor;
        recycle(in, message);
    }
}

/* Moves *offset past the record. */
static bool read_record(const struct lf_request *message, uint32_t *offset,
                        struct lf_record *record)
{
    size_t size = lf_record_decode(message->data + *offset, message->length - *offset,
                                   message->kind == LF_RECORDS, record);

    *offset += size;
    return size;
}

static bool admit_records(struct lf_input *in, const struct lf_request *message)
{
    struct lf_record record;
    uint32_t offset = LF_PREFIX_SIZE;

    do {
        if (!read_record(message, &offset, &record))
            return false;
        in->frames += !record.is_notice;
    } while (offset < message->length);
    return true;
}

/* The host's memory is not registered, so it will do only for a provider that does not ask. */
static void *hold(const struct fanwire_ep *ep, const struct fanwire_frame *frame)
{
    const struct fanwire_host *host = ep->worker->host;

    if (ep->worker->traits.local_keys || !host->hold)
        return NULL;
    return host->hold(host, ep->user, frame, ep->in.frames);
}

/* The kernel copies into cold memory more slowly than into a stage and the host from there. */
static bool is_better_staged(struct fanwire_ep *ep, const struct lf_request *bulk)
{
    struct lf_input *in = &ep->in;

    in->run = (bulk->held == in->run_end ? in->run : 0) + bulk->length;
    in->run_end = bulk->held + bulk->length;
    return ep->worker->traits.provider->quirks & LF_SHARED_MEMORY && in->run > LONG_RUN;
}

static struct lf_request *expect_bulk(struct fanwire_ep *ep, const struct fanwire_frame *frame)
{
    struct lf_input *in = &ep->in;
    struct lf_request *bulk = &in->bulks[in->bulks_admitted % LF_WINDOW];

    *bulk = (struct lf_request){.ep = ep, .job = LF_RECEIVE_BULK, .length = frame->payload_length};
    bulk->key = lf_bulk_tag(ep, in->bulks_admitted++);
    bulk->data = bulk->held = hold(ep, frame);
    if ((!bulk->held || is_better_staged(ep, bulk)) && lf_stage_take(ep, bulk) && !bulk->held)
        lf_ep_fail(ep, FANWIRE_ERR_NO_MEMORY,
                   "no memory for a frame; the memlock limit may be too low (`ulimit -l`)");
    in->frames++;
    in->bulks_pending++;
    return bulk;
}

/* On a stream the payload follows at once, so its receive goes ahead of any other. */
static bool admit_bulk(struct fanwire_ep *ep, const struct lf_request *message)
{
    const struct lf_traits *traits = &ep->worker->traits;
    uint32_t offset = LF_PREFIX_SIZE;
    struct lf_request *bulk;
    struct lf_record record;

    if (!read_record(message, &offset, &record) || offset != message->length ||
        record.frame.payload_length <= traits->max_inline ||
        record.frame.payload_length > traits->max_payload)
        return false;
    bulk = expect_bulk(ep, &record.frame);
    STAILQ_INSERT_HEAD(&ep->in.queue, bulk, link);
    return true;
}

static void admit_hello(struct fanwire_ep *ep, const struct lf_request *message)
{
    if (message->length == LF_PREFIX_SIZE + sizeof(ep->token) &&
        !memcmp(message->data + LF_PREFIX_SIZE, ep->token, sizeof(ep->token)))
        lf_ep_greeted(ep);
    else
        lf_ep_fail(ep, FANWIRE_ERR_AUTH, "the peer sent the wrong token");
}

/* Returns false if the message is malformed. */
static bool admit(struct fanwire_ep *ep, struct lf_request *message)
{
    struct lf_input *in = &ep->in;
    struct lf_prefix prefix;

    if (!lf_prefix_decode(message->data, message->length, &prefix))
        return false;
    /* A provider may drop a connection with what was in it, and quietly make another. */
    if (prefix.sequence != in->sequence++) {
        lf_ep_fail(ep, FANWIRE_ERR_ABORTED, "the provider lost a message");
        return true;
    }
    if ((prefix.kind == LF_HELLO) != (ep->state == LF_CONNECTING) || !lf_take_counts(ep, &prefix))
        return false;
    message->kind = prefix.kind;
    if (prefix.kind == LF_RECORDS || prefix.kind == LF_BULK) {
        struct lf_arrival *slot = slot_of(message);

        slot->offset = LF_PREFIX_SIZE;
        slot->has_notice = false;
        if (in->arrived++ - in->consumed >= LF_WINDOW || /* the peer had no credit */
            !(prefix.kind == LF_BULK ? admit_bulk(ep, message) : admit_records(in, message)))
            return false;
        STAILQ_INSERT_TAIL(&in->ready, message, link);
        return true;
    }
    if (prefix.kind == LF_HELLO)
        admit_hello(ep, message);
    else if (prefix.kind == LF_BYE)
        lf_ep_fail(ep, FANWIRE_ERR_PEER_FAILED, "the peer closed its endpoint");
    ep->peer_gone = prefix.kind == LF_BYE;
    in->news_wanted |= prefix.kind == LF_PING;
    recycle(in, message);
    return true;
}

/* Receives are filled in order, but need not complete in order. */
static bool can_admit(const struct fanwire_ep *ep)
{
    const struct lf_request *first = STAILQ_FIRST(&ep->in.posted);

    return lf_is_up(ep) && first && first->finished;
}

/* Stops after the hello, since the host must hear of that before it is asked about any frame. */
void lf_admit(struct fanwire_ep *ep)
{
    while (can_admit(ep) && !ep->connected_due) {
        ep->watch.ping_at = 0;
        if (!admit(ep, lf_take(&ep->in.posted)))
            lf_ep_fail(ep, FANWIRE_ERR_PROTOCOL, "the peer sent a malformed message");
    }
}

static void place(const struct fanwire_ep *ep, const struct fanwire_frame *frame,
                  const uint8_t *payload)
{
    const struct fanwire_host *host = ep->worker->host;
    size_t done = 0;

    while (done < frame->payload_length) {
        size_t length = frame->payload_length - done;
        void *to = host->place(host, ep->user, frame, done, &length);

        if (to)
            host->copy(to, payload + done, length);
        done += length;
    }
}

static void deliver_bulk(struct fanwire_ep *ep, const struct fanwire_frame *frame)
{
    struct lf_request *bulk = &ep->in.bulks[ep->in.bulks_delivered++ % LF_WINDOW];

    if (!bulk->buffer)
        return;
    if (bulk->held)
        ep->worker->host->copy(bulk->held, bulk->data, bulk->length);
    else
        place(ep, frame, bulk->data);
    lf_stage_return(bulk);
}

static void deliver_record(struct fanwire_ep *ep, struct lf_arrival *slot, struct lf_batch *batch)
{
    struct lf_record record;

    if (!read_record(&slot->message, &slot->offset, &record))
        return;
    if (record.is_notice) {
        lf_report(batch, ep, FANWIRE_EVENT_NOTICE, FANWIRE_OK)->notice = record.notice;
        slot->has_notice = true;
        return;
    }
    if (slot->message.kind == LF_RECORDS)
        place(ep, &record.frame, record.payload);
    else
        deliver_bulk(ep, &record.frame);
    lf_report(batch, ep, FANWIRE_EVENT_RECEIVED, FANWIRE_OK)->frame = record.frame;
}

static bool can_deliver(const struct fanwire_ep *ep)
{
    const struct lf_input *in = &ep->in;
    const struct lf_request *first = STAILQ_FIRST(&in->ready);

    return first &&
           (first->kind == LF_RECORDS || in->bulks[in->bulks_delivered % LF_WINDOW].finished);
}

void lf_deliver(struct fanwire_ep *ep, struct lf_batch *batch)
{
    struct lf_input *in = &ep->in;

    while (lf_has_room(batch) && can_deliver(ep)) {
        struct lf_arrival *slot = slot_of(STAILQ_FIRST(&in->ready));

        deliver_record(ep, slot, batch);
        if (slot->offset == slot->message.length) {
            recycle(in, lf_take(&in->ready));
            in->consumed++;
            in->news_wanted |= slot->has_notice;
        }
    }
}

bool lf_has_input(const struct fanwire_ep *ep)
{
    return can_admit(ep) || can_deliver(ep);
}
