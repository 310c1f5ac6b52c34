/*
 * Reliable, ordered frames to a peer. Both sides count frames, and every header says how many have
 * been received. A frame is kept until that count covers it, so after a reconnection the rest is
 * sent again. The same count is the credit that bounds what is under way.
 *
 * A header is: kind, flags, that count, [position of the body in the inbox's stream,] the head.
 */
#include "component.h"
#include "request.h"
#include "transfer.h"

enum flag {
    CONTINUED = 1 << 0, /* the next frame has more of this body */
    CONFIRM = 1 << 1,   /* answer without waiting for traffic of your own */
    WITHDRAWN = 1 << 2, /* a piece that has lost its payload */
};

enum {
    FLAGS_AT = 1,
    COUNT_AT = 2,
    WINDOW = 4096,            /* frames */
    FRAGMENT = 64 << 10,      /* of a body */
    REPORT_BYTES = 256 << 10, /* of bodies, which the sender holds copies of */
    BATCH_BYTES = 64 << 10,   /* of pieces that are made ahead of their posting */
    BATCH_FRAMES = 32,
    INBOX_LIMIT = 2 * FW_MAX_BODY,
    PROBE_BYTES = 256,
    SMALL_POST = sizeof(struct fw_post) + 64,
};

/* A probe's confirmation goes ahead of the answer to its frame, so they grow rarer. */
#define FIRST_PROBE_PAUSE FW_MS
#define LAST_PROBE_PAUSE (100 * FW_MS)

struct header {
    unsigned kind, flags;
    uint32_t received, position;
    struct fw_reader head;
};

static bool is_piece(unsigned kind)
{
    return kind == FW_FRAME_PUT || kind == FW_FRAME_GOT;
}

static bool is_message(const struct fw_post *post)
{
    return post->op.send.header[0] == FW_FRAME_USER || post->op.send.header[0] == FW_FRAME_BUNDLE;
}

static inline void decode(const struct fanwire_frame *frame, struct header *header)
{
    struct fw_reader in = fw_reader(frame->header, frame->header_length);

    header->kind = fw_read8(&in);
    header->flags = fw_read8(&in);
    header->received = fw_read32(&in);
    header->position = frame->payload_length && !is_piece(header->kind) ? fw_read32(&in) : 0;
    header->head.bytes = in.bytes; /* a copy of the whole would stall on the stores to its parts */
    header->head.left = in.left;
    header->head.bad = in.bad;
}

static void encode(struct fw_channel *channel, struct fw_post *post, unsigned kind, unsigned flags,
                   const struct fw_writer *head)
{
    struct fw_writer out = fw_writer(post->op.send.header, FANWIRE_MAX_HEADER);

    fw_write8(&out, kind);
    fw_write8(&out, flags);
    fw_write32(&out, 0);
    if (post->body_length)
        fw_write32(&out, channel->position);
    if (head)
        fw_write(&out, head->bytes, head->length);
    post->op.send.header_length = out.length;
    channel->position += post->body_length;
}

/* Posts with little or no body are recycled, so that the data path does not allocate. */
struct fw_post *fw_post_new(struct fw_lane *lane, size_t body_length)
{
    struct fw_post *post =
        fw_pool_take(&lane->context->spare_posts, sizeof(*post) + body_length, SMALL_POST);

    if (!post) {
        fw_peer_out_of_memory(lane->peer);
        return NULL;
    }
    post->op.data = post->body;
    post->op.length = post->body_length = body_length;
    post->transfer = NULL;
    post->native = post->in_plugin = post->confirmed = post->withdrawn = false;
    return post;
}

void fw_post_free(struct fw_lane *lane, struct fw_post *post)
{
    fw_pool_give(&lane->context->spare_posts, post, sizeof(*post) + post->body_length, SMALL_POST);
}

static void release(struct fw_lane *lane, struct fw_post *post, fanwire_status status)
{
    struct fw_transfer *transfer = post->transfer;

    fw_post_free(lane, post);
    if (transfer)
        fw_transfer_piece_done(transfer, status);
}

/* Samples err only upward, through preemption and queues: fall at once, and rise slowly when idle.
 */
static void track_least(const struct fw_lane *lane, uint64_t *estimate, uint64_t sample)
{
    if (!*estimate || sample < *estimate)
        *estimate = sample;
    else if (!lane->load)
        *estimate += (fw_min(sample, 2 * *estimate) - *estimate) / 8;
}

static void retire_oldest(struct fw_lane *lane, fanwire_status status)
{
    struct fw_channel *channel = &lane->channel;
    struct fw_post *post = STAILQ_FIRST(&channel->queue);

    STAILQ_REMOVE_HEAD(&channel->queue, link);
    channel->confirmed++;
    channel->backlog -= sizeof(*post) + post->body_length;
    post->confirmed = true;
    if (post == channel->probing) {
        track_least(lane, &lane->link.round_trip, fw_now(&lane->context->env) - channel->probed_at);
        channel->probing = NULL;
    }
    if (!post->in_plugin)
        release(lane, post, status);
}

static bool confirm(struct fw_lane *lane, uint32_t received)
{
    struct fw_channel *channel = &lane->channel;

    if (received - channel->confirmed > channel->posted - channel->confirmed)
        return false;
    if (received == channel->confirmed)
        return true;
    channel->behind = false;
    if (channel->posted - channel->confirmed == WINDOW)
        fw_peer_touch(lane->peer);
    lane->link.strikes = 0;
    lane->context->deliveries++;
    while (channel->confirmed != received)
        retire_oldest(lane, FANWIRE_OK);
    return true;
}

/* See is_plain_answer. */
static void catch_up(struct fw_lane *lane)
{
    if (lane->channel.behind)
        confirm(lane, lane->channel.confirmed + 1);
}

static void enqueue(struct fw_lane *lane, struct fw_post *post)
{
    struct fw_channel *channel = &lane->channel;

    fw_link_forgive(lane);
    STAILQ_INSERT_TAIL(&channel->queue, post, link);
    if (!channel->next)
        channel->next = post;
    channel->queued++;
    channel->lone = false;
    channel->backlog += sizeof(*post) + post->body_length;
}

void fw_channel_send(struct fw_lane *lane, unsigned kind, const struct fw_writer *head,
                     const void *body, size_t length)
{
    /* It may be sent, or sent again, over any route that the two have. */
    size_t most = fw_min(lane->context->least_payload, FRAGMENT), offset = 0;

    if (lane->peer->bundle.length)
        fw_bundle_send(lane->peer);
    do {
        size_t part = fw_min(length - offset, most);
        struct fw_post *post = lane->peer->status ? NULL : fw_post_new(lane, part);

        if (!post)
            return;
        if (part)
            memcpy(post->body, (const uint8_t *)body + offset, part);
        offset += part;
        encode(&lane->channel, post, kind, offset < length ? CONTINUED : 0,
               offset < length ? NULL : head);
        enqueue(lane, post);
    } while (offset < length);
    fw_link_want(lane);
}

void fw_send_piece(struct fw_lane *lane, unsigned kind, const struct fw_writer *head,
                   struct fw_transfer *transfer, struct iovec payload, bool urgent)
{
    struct fw_post *post = fw_post_new(lane, 0);

    if (!post)
        return;
    encode(&lane->channel, post, kind, urgent ? CONFIRM : 0, head);
    post->op.data = payload.iov_base;
    post->op.length = payload.iov_len;
    post->transfer = transfer;
    transfer->pieces++;
    enqueue(lane, post);
}

static void strip(struct fw_post *post)
{
    struct fw_transfer *transfer = post->transfer;

    post->op.send.header[FLAGS_AT] |= WITHDRAWN;
    post->op.length = 0;
    post->transfer = NULL;
    post->withdrawn = false;
    fw_transfer_piece_done(transfer, FANWIRE_OK);
}

void fw_channel_withdraw(struct fw_lane *lane, const struct fw_transfer *transfer)
{
    struct fw_post *post;

    STAILQ_FOREACH (post, &lane->channel.queue, link) {
        if (post->transfer != transfer)
            continue;
        post->withdrawn = true;
        if (!post->in_plugin)
            strip(post);
    }
}

void fw_channel_hurry(struct fw_lane *lane)
{
    catch_up(lane);
    lane->channel.lone = false;
    if (lane->channel.hurry || lane->channel.hurried == lane->channel.queued)
        return;
    lane->channel.hurry = true;
    fw_peer_touch(lane->peer);
}

/* Now and then, a small frame on a quiet channel is timed, and so is its confirmation. */
static uint64_t start_probe(struct fw_lane *lane, struct fw_post *post)
{
    struct fw_channel *channel = &lane->channel;
    uint64_t now;

    if (post != channel->next || post->op.length > PROBE_BYTES || channel->probing ||
        is_message(post))
        return 0;
    if ((now = fw_now(&lane->context->env)) <
        channel->probed_at + FIRST_PROBE_PAUSE + channel->probe_delay)
        return 0;
    post->op.send.header[FLAGS_AT] |= CONFIRM;
    return now;
}

/* Returns false if the plugin did not take it. */
static bool post_frame(struct fw_lane *lane, struct fw_post *post, bool more)
{
    struct fw_channel *channel = &lane->channel;
    uint32_t received = htole32(channel->received);
    uint64_t start = more ? 0 : start_probe(lane, post);
    fanwire_status status;

    memcpy(post->op.send.header + COUNT_AT, &received, sizeof(received));
    post->op.flags = more ? FANWIRE_OP_MORE : 0;
    status = lane->link.route.worker->plugin->send(lane->link.ep, &post->op);
    if (status == FANWIRE_AGAIN) {
        channel->blocked = true;
        return false;
    }
    if (status < 0) {
        fw_link_break(lane, true, fanwire_last_error());
        return false;
    }
    if (start) {
        track_least(lane, &lane->link.route.worker->send_cost, fw_now(&lane->context->env) - start);
        channel->probing = post;
        channel->probed_at = start;
        channel->probe_delay =
            fw_min(channel->probe_delay + FIRST_PROBE_PAUSE / 2, LAST_PROBE_PAUSE);
    }
    post->in_plugin = status == FANWIRE_PENDING;
    channel->reported = channel->received;
    channel->unreported = 0;
    channel->ack_due = false;
    return true;
}

static bool post_signal(struct fw_lane *lane, enum fw_frame_kind kind, unsigned flags)
{
    struct fw_post *signal = lane->channel.signal;

    if (signal->in_plugin)
        return false;
    encode(&lane->channel, signal, kind, flags, NULL);
    return post_frame(lane, signal, false);
}

static bool can_post(const struct fw_lane *lane)
{
    return lane->link.state == FW_LINK_READY && !lane->channel.blocked && !lane->peer->status;
}

static bool has_credit(const struct fw_channel *channel)
{
    return channel->posted - channel->confirmed < WINDOW;
}

static void advance(struct fw_lane *lane, const struct fw_post *post)
{
    FW_ADD(lane, bytes_sent, post->body_length);
    lane->channel.next = STAILQ_NEXT(post, link);
    lane->channel.posted++;
}

/* Pieces are made only as fast as they leave, so that a message never waits behind a whole
 * transfer. */
static void refill(struct fw_lane *lane)
{
    struct fw_channel *channel = &lane->channel;
    uint64_t start = lane->peer->counters.bytes_sent;

    while (can_post(lane) && channel->queued - channel->posted < BATCH_FRAMES &&
           (!channel->next || lane->peer->counters.bytes_sent - start < BATCH_BYTES) &&
           fw_transfers_pump(lane))
        continue;
}

void fw_channel_unblock(struct fw_lane *lane)
{
    lane->channel.blocked = false;
    fw_peer_touch(lane->peer);
}

void fw_channel_flush(struct fw_lane *lane)
{
    struct fw_channel *channel = &lane->channel;

    if (channel->sync_due && lane->link.state >= FW_LINK_CONNECTING && !channel->blocked)
        channel->sync_due = !post_signal(lane, FW_FRAME_SYNC, 0);
    if (channel->sync_due)
        return;
    while (can_post(lane) && has_credit(channel)) {
        struct fw_post *post;

        if (!channel->next)
            refill(lane);
        post = channel->next;
        if (!post || !can_post(lane) || !post_frame(lane, post, STAILQ_NEXT(post, link)))
            break;
        advance(lane, post);
    }
    if (channel->hurry && !channel->next && can_post(lane) &&
        post_signal(lane, FW_FRAME_ACK, CONFIRM)) {
        channel->hurry = false;
        channel->hurried = channel->queued;
    }
    if (channel->ack_due && can_post(lane))
        post_signal(lane, FW_FRAME_ACK, 0);
}

[[gnu::flatten]] bool fw_channel_send_now(struct fw_lane *lane, unsigned kind, const void *head,
                                          size_t length)
{
    struct fw_channel *channel = &lane->channel;
    struct fw_post *post;
    bool posted;

    if (channel->next || channel->sync_due || !can_post(lane) || !has_credit(channel) ||
        !(post = fw_post_new(lane, 0)))
        return false;
    encode(channel, post, kind, 0, &(struct fw_writer){.bytes = (void *)head, .length = length});
    posted = post_frame(lane, post, false);
    enqueue(lane, post);
    if (posted)
        advance(lane, post);
    catch_up(lane);
    channel->lone = posted;
    return true;
}

void fw_channel_abandon(struct fw_lane *lane)
{
    const struct fw_peer *peer = lane->peer;
    const struct fw_post *post;

    catch_up(lane);
    STAILQ_FOREACH (post, &lane->channel.queue, link)
        if (is_message(post))
            fw_flush_remember(lane->context, peer->id, peer->status, fw_peer_reason(peer));
    lane->channel.next = NULL;
    while (!STAILQ_EMPTY(&lane->channel.queue))
        retire_oldest(lane, peer->status);
}

/* A frame that failed stays in the queue, for the next endpoint. */
void fw_channel_done(struct fw_lane *lane, struct fanwire_op *op, fanwire_status status)
{
    struct fw_post *post = FW_CONTAINER(op, struct fw_post, op);

    post->in_plugin = false;
    if (post->native && !status) {
        lane->link.strikes = 0;
        lane->context->deliveries++;
    }
    if (post->native || post->confirmed) {
        release(lane, post, post->native ? status : FANWIRE_OK);
        return;
    }
    if (post->withdrawn)
        strip(post);
    if (status)
        fw_link_break(lane, true, fanwire_strerror(status));
    else if (post == lane->channel.signal)
        fw_peer_touch(lane->peer);
}

[[gnu::noinline]] static bool on_sync(struct fw_lane *lane, uint32_t received)
{
    struct fw_channel *channel = &lane->channel;

    if (lane->link.state != FW_LINK_CONNECTING || !confirm(lane, received))
        return false;
    channel->posted = channel->confirmed;
    channel->next = STAILQ_FIRST(&channel->queue);
    channel->hurry |=
        channel->hurried - channel->confirmed - 1 < channel->queued - channel->confirmed;
    fw_link_synced(lane);
    return true;
}

static bool deliver(struct fw_lane *lane, struct header *header, struct fw_reader *body,
                    size_t length)
{
    unsigned component = header->kind - FW_FRAME_COMPONENT;

    switch (header->kind) {
    case FW_FRAME_PUT:
    case FW_FRAME_GOT:
    case FW_FRAME_PUT_DONE:
    case FW_FRAME_GET:
        return fw_emulate_receive(lane, header->kind, &header->head, length,
                                  header->flags & WITHDRAWN);
    case FW_FRAME_KEY_REQUEST:
    case FW_FRAME_KEY:
    case FW_FRAME_KEY_DROP:
        return fw_key_receive(lane, header->kind, &header->head, body);
    case FW_FRAME_USER:
        if (!body->left)
            body = &header->head;
        return fw_message_receive(lane->context, lane->peer->alias, body->bytes, body->left);
    case FW_FRAME_BUNDLE:
        return fw_bundle_receive(lane->context, lane->peer->alias, body->bytes, body->left);
    default:
        return component < fw_component_count && fw_components[component]->receive &&
               fw_components[component]->receive(lane->peer, &header->head, body);
    }
}

/*
 * A message that confirms only the last one of ours, which nobody waits for. It is probably about
 * to be answered, and the bookkeeping can come after that.
 */
static bool is_plain_answer(const struct fw_channel *channel, const struct header *header)
{
    return header->kind == FW_FRAME_USER && channel->lone && header->received == channel->posted &&
           channel->posted == channel->confirmed + 1;
}

static bool receive(struct fw_lane *lane, const struct fanwire_frame *frame)
{
    struct fw_channel *channel = &lane->channel;
    struct header header;
    struct fw_reader body = {};

    decode(frame, &header);
    if (header.head.bad)
        return false;
    if (header.kind == FW_FRAME_SYNC)
        return on_sync(lane, header.received);
    if (lane->link.state != FW_LINK_READY)
        return false;
    if (is_plain_answer(channel, &header))
        channel->behind = true;
    else if (!confirm(lane, header.received))
        return false;

    lane->agreed = true;
    channel->received += header.kind != FW_FRAME_ACK;
    channel->unreported += frame->payload_length;
    FW_ADD(lane, bytes_received, frame->payload_length);
    if (header.flags & CONFIRM || channel->received - channel->reported >= WINDOW / 4 ||
        (channel->unreported >= REPORT_BYTES && !is_piece(header.kind))) {
        channel->ack_due = true;
        fw_peer_touch(lane->peer);
    }
    if (header.kind == FW_FRAME_ACK)
        return true;
    lane->link.strikes = 0;
    if (frame->payload_length && !is_piece(header.kind)) {
        if (!fw_inbox_arrive(&channel->inbox, header.position, frame->payload_length))
            return false;
        if (header.flags & CONTINUED)
            return true;
        body = fw_inbox_take(&channel->inbox);
    }
    return deliver(lane, &header, &body, frame->payload_length);
}

[[gnu::flatten]] void fw_channel_receive(struct fw_lane *lane, const struct fanwire_frame *frame)
{
    fw_spin_count_frame(&lane->context->progress.spin, &lane->context->env, frame->payload_length);
    fw_holds_pass(lane);
    if (!receive(lane, frame))
        fw_peer_fail(lane->peer, FANWIRE_ERR_PROTOCOL,
                     "a frame from %s is malformed, or there is no memory for it",
                     fw_name(lane->peer->id).text);
}

/* The plugin asks anew in every poll, which is what makes revoking a region a fence. */
static void *place_piece(struct fw_lane *lane, struct header *header, size_t offset, size_t *length)
{
    uint64_t start;
    const fanwire_region *region =
        fw_emulate_target(lane, header->kind, &header->head, offset + *length, &start);
    struct iovec span = {NULL, *length};

    if (region)
        span = fw_region_span(region, start + offset, *length);
    *length = span.iov_len;
    return span.iov_base;
}

void *fw_channel_place(const struct fanwire_host *, void *user, const struct fanwire_frame *frame,
                       size_t offset, size_t *length)
{
    struct fw_lane *lane = user;
    struct header header;
    uint8_t *place;

    decode(frame, &header);
    *length = frame->payload_length - offset;
    if (lane->link.closing || header.head.bad)
        return NULL;
    lane->context->progress.landed = lane->context->progress.spin.in_payload = true;
    if (is_piece(header.kind))
        return place_piece(lane, &header, offset, length);
    place =
        fw_inbox_place(&lane->channel.inbox, header.position, frame->payload_length, INBOX_LIMIT);
    return place ? place + offset : NULL;
}

/* The inbox moves as it grows, so only pieces are held. */
void *fw_channel_hold(const struct fanwire_host *, void *user, const struct fanwire_frame *frame,
                      uint64_t index)
{
    struct fw_lane *lane = user;
    struct header header;
    fanwire_region *region;
    uint64_t start;

    decode(frame, &header);
    if (lane->link.closing || header.head.bad || !is_piece(header.kind))
        return NULL;
    region = fw_emulate_target(lane, header.kind, &header.head, frame->payload_length, &start);
    return region ? fw_hold(lane, index, region, start, frame->payload_length) : NULL;
}
