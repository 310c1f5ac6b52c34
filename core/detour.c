/*
 * The last resort of a lane whose peer is reached only through a third member: a transport that
 * sends its frames as messages of the control channel, and so takes the same way round.
 */
#include "peer.h"

enum {
    CHUNK = 32 << 10,
    OVERHEAD = 32 + FANWIRE_MAX_HEADER, /* of a message */
    WINDOW = 1 << 20, /* bytes that the peer has not confirmed, and so that a relay may hold */
};

enum message { CHUNK_OF_FRAME, CREDIT };

struct fw_detour {
    struct fw_worker worker; /* first, to be freed by */
    struct fw_device device;
    struct fw_transport transport;
};

struct fanwire_ep {
    struct fw_lane *lane;
    struct fw_task closed;
    uint32_t sent, confirmed, received, reported; /* bytes of messages */
    uint32_t placed;                              /* of the frame that is arriving */
    uint8_t scratch[OVERHEAD + CHUNK];
};

static struct fw_writer begin(struct fanwire_ep *ep, enum message kind)
{
    struct fw_writer out = fw_writer(ep->scratch, sizeof(ep->scratch));

    fw_write8(&out, FW_ASIDE_DETOUR);
    fw_write8(&out, kind);
    fw_write8(&out, ep->lane->index);
    fw_write32(&out, ep->lane->link.attempt);
    return out;
}

static void report_closed(struct fw_task *task)
{
    struct fanwire_ep *ep = FW_CONTAINER(task, struct fanwire_ep, closed);

    fw_link_closed(ep->lane);
    free(ep);
}

static fanwire_status ep_create(struct fanwire_worker *, void *lane, struct fanwire_ep **ep,
                                struct fanwire_blob *address)
{
    if (!(*ep = calloc(1, sizeof(**ep))))
        return fw_no_memory();
    (*ep)->lane = lane;
    (*ep)->closed.run = report_closed;
    address->length = 0;
    return FANWIRE_OK;
}

static fanwire_status ep_connect(struct fanwire_ep *ep, const struct fanwire_blob *,
                                 enum fanwire_role, const uint8_t[FANWIRE_TOKEN_SIZE])
{
    fw_link_connected(ep->lane);
    return FANWIRE_OK;
}

static void ep_close(struct fanwire_ep *ep)
{
    fw_defer(ep->lane->context, &ep->closed);
}

/* Of any length, since it may have been cut for the lane's last device. */
static fanwire_status send_frame(struct fanwire_ep *ep, struct fanwire_op *op)
{
    uint32_t offset = 0;

    if (ep->sent - ep->confirmed >= WINDOW)
        return FANWIRE_AGAIN;
    do {
        struct fw_writer out = begin(ep, CHUNK_OF_FRAME);
        uint32_t length = fw_min(op->length - offset, CHUNK);

        fw_write32(&out, op->length);
        fw_write_counted(&out, op->send.header, op->send.header_length);
        if (length)
            fw_write(&out, (const uint8_t *)op->data + offset, length);
        fw_send_aside(ep->lane->peer, &out);
        ep->sent += OVERHEAD + length;
        offset += length;
    } while (offset < op->length);
    return FANWIRE_OK;
}

/* Its events come with the control channel's notes. */
static size_t poll_nothing(struct fanwire_worker *, struct fanwire_event *, size_t)
{
    return 0;
}

struct fw_worker *fw_detour_worker(fanwire_context *context)
{
    struct fw_detour *detour;

    if (context->detour || !(detour = malloc(sizeof(*detour))))
        return context->detour;
    *detour = (struct fw_detour){
        .worker = {.device = &detour->device,
                   .plugin = &detour->transport.plugin,
                   .handle = (struct fanwire_worker *)detour},
        .device = {.transport = &detour->transport,
                   .info.max_payload = fw_min(context->least_payload, CHUNK),
                   .name = "relay"},
        .transport = {.name = "detour",
                      .plugin = {.ep_create = ep_create,
                                 .ep_connect = ep_connect,
                                 .ep_close = ep_close,
                                 .send = send_frame,
                                 .poll = poll_nothing}},
    };
    return context->detour = &detour->worker;
}

static bool on_chunk(struct fanwire_ep *ep, struct fw_reader *in)
{
    struct fanwire_frame frame = {.payload_length = fw_read32(in)};

    frame.header_length = fw_read_counted(in, frame.header, sizeof(frame.header));
    if (in->bad || !fw_within(ep->placed, in->left, frame.payload_length))
        return false;
    ep->received += OVERHEAD + in->left;
    for (size_t length; in->left; in->bytes += length, in->left -= length) {
        void *to = fw_channel_place(NULL, ep->lane, &frame, ep->placed, &length);

        length = fw_min(length, in->left);
        if (to)
            memcpy(to, in->bytes, length);
        ep->placed += length;
    }
    if (ep->received - ep->reported >= WINDOW / 4) {
        struct fw_writer out = begin(ep, CREDIT);

        fw_write32(&out, ep->reported = ep->received);
        fw_send_aside(ep->lane->peer, &out);
    }
    if (ep->placed == frame.payload_length) {
        ep->placed = 0;
        fw_channel_receive(ep->lane, &frame);
    }
    return true;
}

bool fw_detour_receive(struct fw_peer *peer, struct fw_reader *message)
{
    enum message kind = fw_read8(message);
    unsigned index = fw_read8(message);
    uint32_t attempt = fw_read32(message);
    struct fw_lane *lane = index < peer->lane_count ? peer->lanes[index] : NULL;

    if (!lane || message->bad)
        return false;
    if (attempt != lane->link.attempt || lane->link.state < FW_LINK_CONNECTING)
        return true;
    if (lane->link.route.worker != peer->context->detour)
        return false;
    if (kind == CHUNK_OF_FRAME)
        return on_chunk(lane->link.ep, message);
    lane->link.ep->confirmed = fw_read32(message);
    fw_channel_unblock(lane);
    return kind == CREDIT && !message->bad;
}
