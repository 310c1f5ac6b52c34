/* The caller's small messages. */
#include "peer.h"

enum { MAX_BACKLOG = 16 << 20 };

struct delivery {
    struct fw_task callback;
    fanwire_context *context;
    uint32_t from;
    size_t length;
    max_align_t data[];
};

static void call_handler(struct fw_task *task)
{
    struct delivery *delivery = FW_CONTAINER(task, struct delivery, callback);
    fanwire_context *context = delivery->context;

    fw_unlock(context);
    context->handler(context->handler_user, delivery->from, delivery->data, delivery->length);
    free(delivery);
    fw_enter(context);
}

/* Returns false if it is too long, or memory is short. */
bool fw_message_receive(fanwire_context *context, uint32_t from, const void *data, size_t length)
{
    struct delivery *delivery;

    if (!context->handler) {
        fw_log(&context->env, FANWIRE_LOG_DEBUG, "no handler for a message from member %u", from);
        return true;
    }
    if (length > FANWIRE_MAX_MESSAGE || !(delivery = malloc(sizeof(*delivery) + length)))
        return false;
    *delivery = (struct delivery){{.run = call_handler}, context, from, length};
    if (length)
        memcpy(delivery->data, data, length);
    fw_call_back(context, &delivery->callback);
    return true;
}

static fanwire_status queue(fanwire_context *context, uint32_t id, const void *data, size_t length)
{
    struct fw_peer *peer;
    fanwire_status status;

    if (id == context->self->id)
        return fw_message_receive(context, id, data, length) ? FANWIRE_OK : fw_no_memory();
    if ((status = fw_peer_require(context, id, &peer)))
        return status;
    if (peer->lanes[0]->channel.backlog >= MAX_BACKLOG)
        return fw_fail(FANWIRE_ERR_BUSY, "member %u has yet to take earlier messages", id);
    if (length <= FW_MAX_HEAD)
        fw_send(peer, FW_FRAME_USER, &(struct fw_writer){.bytes = (void *)data, .length = length},
                NULL, 0);
    else
        fw_send(peer, FW_FRAME_USER, NULL, data, length);
    peer->owed = true;
    return peer->status ? fw_fail(peer->status, "%s", fw_peer_reason(peer)) : FANWIRE_OK;
}

fanwire_status fanwire_send(fanwire_context *context, uint32_t peer, const void *data,
                            size_t length)
{
    if (length > FANWIRE_MAX_MESSAGE)
        return fw_fail(FANWIRE_ERR_LIMIT, "a message of %zu bytes is over the limit of %d", length,
                       FANWIRE_MAX_MESSAGE);
    if (length && !data)
        return fw_fail(FANWIRE_ERR_INVALID, "the message is NULL");
    fw_enter(context);
    return fw_leave(context, queue(context, peer, data, length));
}
