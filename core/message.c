/*
 * The caller's small messages, and the handlers for those of peers.
 *
 * A frame for each would bound the rate, so those of a stream are gathered in a bundle: records of
 * a 64-bit length and the bytes, padded to a multiple of 8.
 */
#include "peer.h"
#include "request.h"

enum { MAX_BACKLOG = 16 << 20, BUNDLE_SIZE = 16 << 10, WORD = sizeof(uint64_t) };

struct delivery {
    struct fw_task callback;
    fanwire_context *context;
    uint32_t from;
    size_t length;
    max_align_t data[];
};

enum { SMALL_DELIVERY = sizeof(struct delivery) + 64 };

struct notice {
    struct fw_task callback;
    fanwire_context *context;
    uint32_t from, value;
};

/* A message that waits for a restart. */
struct held {
    struct fw_request request;
    fanwire_context *context;
    uint32_t to;
    uint64_t incarnation; /* 0 if it is not known yet */
    size_t length;
    uint8_t data[];
};

static void call_notice_handler(struct fw_task *task)
{
    struct notice *notice = FW_CONTAINER(task, struct notice, callback);
    fanwire_context *context = notice->context;

    fw_unlock(context);
    context->notice_handler(context->notice_user, notice->from, notice->value);
    free(notice);
    fw_enter(context);
}

/* Returns false if memory is short. */
bool fw_notice_receive(fanwire_context *context, uint32_t from, uint32_t value)
{
    struct notice *notice;

    if (!context->notice_handler)
        return true;
    if (!(notice = malloc(sizeof(*notice))))
        return false;
    *notice = (struct notice){{.run = call_notice_handler}, context, from, value};
    fw_call_back(context, &notice->callback);
    return true;
}

static size_t record_size(size_t length)
{
    return WORD + (length + WORD - 1) / WORD * WORD;
}

static uint64_t record_length(const uint8_t *record)
{
    struct fw_reader in = fw_reader(record, WORD);

    return fw_read64(&in);
}

static void call_handler(struct fw_task *task)
{
    struct delivery *delivery = FW_CONTAINER(task, struct delivery, callback);
    fanwire_context *context = delivery->context;

    fw_unlock(context);
    context->handler(context->handler_user, delivery->from, delivery->data, delivery->length);
    fw_enter(context);
    fw_pool_give(&context->spare_deliveries, delivery, sizeof(*delivery) + delivery->length,
                 SMALL_DELIVERY);
}

static void call_handler_for_own(struct fw_task *task)
{
    struct delivery *delivery = FW_CONTAINER(task, struct delivery, callback);

    delivery->context->own_backlog -= sizeof(*delivery) + delivery->length;
    call_handler(task);
}

static void call_handler_for_each(struct fw_task *task)
{
    struct delivery *delivery = FW_CONTAINER(task, struct delivery, callback);
    fanwire_context *context = delivery->context;
    const uint8_t *record = (const uint8_t *)delivery->data, *end = record + delivery->length;

    fw_unlock(context);
    for (size_t length; record < end; record += record_size(length)) {
        length = record_length(record);
        context->handler(context->handler_user, delivery->from, record + WORD, length);
    }
    free(delivery);
    fw_enter(context);
}

[[gnu::cold, gnu::noinline]] static bool drop(fanwire_context *context, uint32_t from)
{
    fw_log(&context->env, FANWIRE_LOG_DEBUG, "no handler for a message from %s",
           fw_name(from).text);
    return true;
}

static bool deliver(fanwire_context *context, uint32_t from, void (*run)(struct fw_task *task),
                    const void *data, size_t length)
{
    struct delivery *delivery;

    if (!context->handler)
        return drop(context, from);
    if (length > FANWIRE_MAX_MESSAGE)
        return false;
    delivery = fw_pool_take(&context->spare_deliveries, sizeof(*delivery) + length, SMALL_DELIVERY);
    if (!delivery)
        return false;
    delivery->callback.queue = NULL;
    delivery->callback.run = run;
    delivery->context = context;
    delivery->from = from;
    delivery->length = length;
    if (length)
        memcpy(delivery->data, data, length);
    fw_call_back(context, &delivery->callback);
    return true;
}

[[gnu::flatten]] bool fw_message_receive(fanwire_context *context, uint32_t from, const void *data,
                                         size_t length)
{
    return deliver(context, from, call_handler, data, length);
}

bool fw_bundle_receive(fanwire_context *context, uint32_t from, const uint8_t *data, size_t length)
{
    if (length % WORD)
        return false;
    for (size_t at = 0; at < length; at += record_size(record_length(data + at)))
        if (record_length(data + at) > length - at - WORD)
            return false;
    return deliver(context, from, call_handler_for_each, data, length);
}

void fw_bundle_send(struct fw_peer *peer)
{
    size_t length = peer->bundle.length;

    peer->bundle.length = 0;
    if (length)
        fw_send(peer, FW_FRAME_BUNDLE, NULL, peer->bundle.bytes, length);
}

static inline void append(struct fw_writer *bundle, const void *data, size_t length)
{
    uint8_t *record = bundle->bytes + bundle->length;
    uint64_t word = htole64(length);

    bundle->length += record_size(length);
    memset(record + record_size(length) - WORD, 0, WORD);
    memcpy(record, &word, WORD);
    if (length)
        memcpy(record + WORD, data, length);
}

static bool has_room(const struct fw_writer *bundle, size_t length)
{
    return record_size(length) <= bundle->capacity - bundle->length;
}

/* Starts a bundle, which the peer's task sends. Returns false if the message is to go alone. */
static bool begin_bundle(struct fw_peer *peer, const void *data, size_t length)
{
    struct fw_writer *bundle = &peer->bundle;

    if (length > BUNDLE_SIZE / 4 || !fw_stream_goes_on(peer->context))
        return false;
    if (!bundle->bytes && !(bundle->bytes = malloc(BUNDLE_SIZE)))
        return false;
    bundle->capacity = BUNDLE_SIZE;
    if (bundle->length) {
        fw_bundle_send(peer);
        fw_channel_flush(peer->lanes[0]);
    }
    if (peer->status)
        return false;
    append(bundle, data, length);
    peer->owed = peer->lanes[0]->sent_messages = true;
    fw_peer_touch(peer);
    return true;
}

/* `peer` is NULL for ourselves. */
static fanwire_status post(fanwire_context *context, struct fw_peer *peer, const void *data,
                           size_t length)
{
    if (!peer) {
        if (!deliver(context, context->self->id, call_handler_for_own, data, length))
            return fw_no_memory();
        context->own_backlog += context->handler ? sizeof(struct delivery) + length : 0;
        return FANWIRE_OK;
    }
    if (length <= FW_MAX_HEAD)
        fw_send(peer, FW_FRAME_USER, &(struct fw_writer){.bytes = (void *)data, .length = length},
                NULL, 0);
    else
        fw_send(peer, FW_FRAME_USER, NULL, data, length);
    peer->owed = peer->lanes[0]->sent_messages = true;
    return peer->status ? fw_fail(peer->status, "%s", fw_peer_reason(peer)) : FANWIRE_OK;
}

static fanwire_status find(fanwire_context *context, uint32_t id, struct fw_peer **peer)
{
    *peer = NULL;
    return id == context->self->id ? FANWIRE_OK : fw_peer_require(context, id, peer);
}

static void release(struct fw_task *task)
{
    struct held *held = FW_CONTAINER(task, struct held, request.start);
    fanwire_context *context = held->context;
    struct fw_peer *peer;
    fanwire_status status = find(context, held->to, &peer);

    if (!status && peer && held->incarnation && held->incarnation != peer->incarnation)
        status = fw_fail(FANWIRE_ERR_PEER_FAILED, "member %u has been replaced", held->to);
    if (status || (status = post(context, peer, held->data, held->length)))
        fw_flush_remember(context, held->to, status, fanwire_last_error());
    context->requests.held_bytes -= sizeof(*held) + held->length;
    fw_request_end(context, &held->request);
    free(held);
}

static bool is_for(const struct fw_request *request, uint32_t peer)
{
    return FW_CONTAINER(request, struct held, request)->to == peer;
}

static fanwire_status hold(fanwire_context *context, const struct fw_peer *peer, const void *data,
                           size_t length)
{
    struct held *held;

    if (context->requests.held_bytes >= MAX_BACKLOG)
        return fw_fail(FANWIRE_ERR_BUSY, "a drain holds %d MiB of messages; call fanwire_restart",
                       MAX_BACKLOG >> 20);
    if (!(held = malloc(sizeof(*held) + length)))
        return fw_no_memory();
    *held = (struct held){.request = {.start.run = release, .involves = is_for},
                          .context = context,
                          .to = peer ? peer->id : context->self->id,
                          .incarnation = peer ? peer->incarnation : 0,
                          .length = length};
    if (length)
        memcpy(held->data, data, length);
    context->requests.held_bytes += sizeof(*held) + length;
    fw_request_begin(context, &held->request);
    return FANWIRE_OK;
}

/* Also ends the call. */
[[gnu::noinline]] static fanwire_status queue(fanwire_context *context, uint32_t id,
                                              const void *data, size_t length)
{
    struct fw_peer *peer;
    fanwire_status status = find(context, id, &peer);

    if (status)
        return fw_leave(context, status);
    if (context->requests.holding)
        return fw_leave(context, hold(context, peer, data, length));
    if ((peer ? peer->lanes[0]->channel.backlog : context->own_backlog) >= MAX_BACKLOG)
        return fw_leave(context, fw_fail(FANWIRE_ERR_BUSY, "%s has yet to take earlier messages",
                                         fw_name(id).text));
    if (peer && begin_bundle(peer, data, length))
        return fw_leave_for_later(context);
    status = post(context, peer, data, length);
    if (peer && !status)
        fw_channel_flush(peer->lanes[0]); /* sooner than its task would */
    return fw_leave(context, status);
}

/* The first since the caller's last wait may well be a request or an answer. */
static bool send_now(struct fw_peer *peer, const void *data, size_t length)
{
    struct fw_progress *progress = &peer->context->progress;
    struct fw_lane *lane = peer->lanes[0];

    if (length > FW_MAX_HEAD || progress->stream.sends || progress->stream.flowing ||
        lane->channel.backlog >= MAX_BACKLOG ||
        !fw_channel_send_now(lane, FW_FRAME_USER, data, length))
        return false;
    fw_stream_goes_on(peer->context);
    peer->owed = lane->sent_messages = true;
    return true;
}

[[gnu::flatten]] fanwire_status fanwire_send(fanwire_context *context, uint32_t peer,
                                             const void *data, size_t length)
{
    struct fw_peer *to;

    if (length > FANWIRE_MAX_MESSAGE)
        return fw_fail(FANWIRE_ERR_LIMIT, "a message of %zu bytes is over the limit of %d", length,
                       FANWIRE_MAX_MESSAGE);
    if (length && !data)
        return fw_fail(FANWIRE_ERR_INVALID, "the message is NULL");
    fw_enter(context);
    if (!(to = fw_peer_find(context, peer)) || context->requests.holding)
        return queue(context, peer, data, length);
    if (!to->bundle.length && send_now(to, data, length))
        return fw_leave(context, FANWIRE_OK);
    /* A bundle is there only until the next task runs, so little can have changed since. */
    if (!to->bundle.length || !has_room(&to->bundle, length))
        return queue(context, peer, data, length);
    append(&to->bundle, data, length);
    context->progress.stream.sends++;
    fw_unlock(context);
    return FANWIRE_OK;
}
