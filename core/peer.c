/* The life of a peer, as the control channel reports it. */
#include "component.h"
#include "request.h"
#include "transfer.h"

/* Polls that may be spent on the last frames of a peer that has gone. */
enum { LAST_WORDS = 4096 };

struct fw_aside {
    STAILQ_ENTRY(fw_aside) link;
    size_t length;
    uint8_t bytes[];
};

void fw_send_aside(struct fw_peer *peer, const struct fw_writer *message)
{
    struct fw_aside *aside;

    if (peer->status)
        return;
    if (peer->incarnation) {
        fw_control_send(peer->context->control, peer->id, peer->incarnation, message->bytes,
                        message->length);
    } else if ((aside = malloc(sizeof(*aside) + message->length))) {
        aside->length = message->length;
        memcpy(aside->bytes, message->bytes, message->length);
        STAILQ_INSERT_TAIL(&peer->asides, aside, link);
    } else {
        fw_peer_out_of_memory(peer);
    }
}

static void flush_asides(struct fw_peer *peer)
{
    struct fw_aside *aside;

    while ((aside = STAILQ_FIRST(&peer->asides))) {
        STAILQ_REMOVE_HEAD(&peer->asides, link);
        if (peer->incarnation)
            fw_send_aside(peer,
                          &(struct fw_writer){.bytes = aside->bytes, .length = aside->length});
        free(aside);
    }
}

/* Returns false if it is malformed. */
static bool receive_aside(struct fw_peer *peer, struct fw_reader *message)
{
    unsigned kind = fw_read8(message), component = kind - FW_ASIDE_COMPONENT;

    if (kind == FW_ASIDE_LINK)
        return fw_link_receive(peer, message);
    return component < fw_component_count && fw_components[component]->receive_aside &&
           fw_components[component]->receive_aside(peer, message);
}

const char *fw_peer_reason(const struct fw_peer *peer)
{
    return peer->reason ? peer->reason : fanwire_strerror(peer->status);
}

void fw_peer_touch(struct fw_peer *peer)
{
    fw_defer(peer->context, &peer->task);
}

void fw_peer_fail(struct fw_peer *peer, fanwire_status status, const char *format, ...)
{
    char reason[FW_MESSAGE_SIZE];
    va_list args;

    if (peer->status)
        return;
    va_start(args, format);
    vsnprintf(reason, sizeof(reason), format, args);
    va_end(args);
    if (peer->bundle.length)
        fw_flush_remember(peer->context, peer->id, status, reason);
    peer->bundle.length = 0;
    peer->status = status;
    peer->reason = strdup(reason);
    fw_peer_touch(peer);
    if (status == FANWIRE_ERR_CANCELLED)
        return;
    fw_log(&peer->context->env,
           status == FANWIRE_ERR_PEER_LEFT ? FANWIRE_LOG_DEBUG : FANWIRE_LOG_INFO, "%s", reason);
    fw_control_expel(peer->context->control, peer->id, peer->incarnation, reason);
}

void fw_peer_out_of_memory(struct fw_peer *peer)
{
    fw_peer_fail(peer, FANWIRE_ERR_NO_MEMORY, "member %u ran out of memory for member %u",
                 peer->context->self->id, peer->id);
}

static void peer_free(struct fw_peer *peer)
{
    flush_asides(peer);
    fw_task_cancel(&peer->task);
    TAILQ_REMOVE(&peer->context->peers, peer, all);
    for (unsigned i = 0; i < peer->lane_count; i++) {
        free(peer->lanes[i]->channel.signal);
        free(peer->lanes[i]->channel.inbox.bytes);
        free(peer->lanes[i]->link.offer);
        free(peer->lanes[i]);
    }
    free(peer->bundle.bytes);
    free(peer->routes);
    free(peer->failures);
    free(peer->reason);
    free(peer);
}

static void mourn(struct fw_peer *peer)
{
    for (unsigned i = 0; i < peer->lane_count; i++)
        fw_link_drop(peer->lanes[i]);
    if (peer->mourned)
        return;
    peer->mourned = true;
    peer->context->progress.news++;
    for (size_t i = 0; i < fw_component_count; i++)
        if (fw_components[i]->peer_gone)
            fw_components[i]->peer_gone(peer);
}

bool fw_peer_has_endpoint(const struct fw_peer *peer)
{
    for (unsigned i = 0; i < peer->lane_count; i++)
        if (peer->lanes[i]->link.ep)
            return true;
    return false;
}

static void run(struct fw_task *task)
{
    struct fw_peer *peer = FW_CONTAINER(task, struct fw_peer, task);

    if (!peer->status) {
        fw_bundle_send(peer);
        for (unsigned i = 0; i < peer->lane_count; i++) {
            fw_link_advance(peer->lanes[i]);
            fw_channel_flush(peer->lanes[i]);
        }
        return;
    }
    mourn(peer);
    if (fw_peer_has_endpoint(peer))
        return; /* buffers go back only behind the fence of its close */
    for (unsigned i = 0; i < peer->lane_count; i++) {
        fw_channel_abandon(peer->lanes[i]);
        fw_transfers_abandon(peer->lanes[i]);
    }
    if (peer->replaced && !peer->task.queue)
        peer_free(peer);
}

static bool add_lane(struct fw_peer *peer)
{
    struct fw_lane *lane = calloc(1, sizeof(*lane));

    if (!lane || !(lane->channel.signal = calloc(1, sizeof(*lane->channel.signal)))) {
        free(lane);
        return false;
    }
    lane->peer = peer;
    lane->context = peer->context;
    lane->index = peer->lane_count;
    TAILQ_INIT(&lane->channel.queue);
    TAILQ_INIT(&lane->access.waiting);
    TAILQ_INIT(&lane->access.replies);
    TAILQ_INIT(&lane->access.puts);
    TAILQ_INIT(&lane->access.gets);
    TAILQ_INIT(&lane->access.key_list);
    TAILQ_INIT(&lane->access.grants);
    TAILQ_INIT(&lane->access.holds);
    peer->lanes[peer->lane_count++] = lane;
    return true;
}

struct fw_lane *fw_peer_lane(struct fw_peer *peer, unsigned index)
{
    while (peer->lane_count <= index) {
        if (!add_lane(peer)) {
            fw_peer_out_of_memory(peer);
            return NULL;
        }
    }
    return peer->lanes[index];
}

static struct fw_peer *peer_new(fanwire_context *context, uint32_t id)
{
    struct fw_peer *peer = malloc(sizeof(*peer));

    if (peer) {
        *peer = (struct fw_peer){.id = id, .context = context, .task.run = run};
        STAILQ_INIT(&peer->asides);
        TAILQ_INSERT_TAIL(&context->peers, peer, all);
        if (add_lane(peer) && fw_idmap_add(&context->peers_by_id, peer))
            return peer;
        peer_free(peer);
    }
    fw_explain("out of memory");
    return NULL;
}

/* Frees the id of a peer that is gone, once the components know that it is. */
static void make_way(struct fw_peer *peer)
{
    peer->replaced = true;
    peer->mourned = false;
    mourn(peer);
    fw_idmap_remove(&peer->context->peers_by_id, peer);
    peer->context->last_found = NULL;
    fw_peer_touch(peer);
}

struct fw_peer *fw_peer_get(fanwire_context *context, uint32_t id)
{
    struct fw_peer *peer = fw_peer_find(context, id);
    fanwire_status status;

    if (peer || !(peer = peer_new(context, id)))
        return peer;
    if (context->closing)
        fw_peer_fail(peer, FANWIRE_ERR_CANCELLED, "the context is being closed");
    else if ((status = fw_control_want(context->control, id)))
        fw_peer_fail(peer, status, "%s", fanwire_last_error());
    return peer;
}

void fw_peer_renew(fanwire_context *context, uint32_t id, uint64_t incarnation)
{
    struct fw_peer *peer = fw_peer_find(context, id);

    if ((peer && (!peer->status || peer->incarnation == incarnation)) || context->closing)
        return;
    fw_control_renew(context->control, id, incarnation);
    if (peer)
        make_way(peer);
}

fanwire_status fw_peer_check(fanwire_context *context, uint32_t id)
{
    if (fw_peer_find(context, id) || fw_control_knows(context->control, id))
        return FANWIRE_OK;
    return fw_fail(FANWIRE_ERR_INVALID, "%s no %s", fw_is_guest(id) ? "there is" : "the job has",
                   fw_name(id).text);
}

fanwire_status fw_peer_require(fanwire_context *context, uint32_t id, struct fw_peer **peer)
{
    *peer = fw_peer_find(context, id);
    if (!*peer && fw_peer_check(context, id))
        return FANWIRE_ERR_INVALID;
    if (!*peer && !(*peer = fw_peer_get(context, id)))
        return FANWIRE_ERR_NO_MEMORY;
    if ((*peer)->status)
        return fw_fail((*peer)->status, "%s", fw_peer_reason(*peer));
    return FANWIRE_OK;
}

/* News of a peer's end travels apart from its data, and may overtake it. */
static void hear_last_words(struct fw_peer *peer)
{
    for (unsigned i = 0; i < peer->lane_count; i++) {
        const struct fw_link *link = &peer->lanes[i]->link;

        for (int polls = 0; polls < LAST_WORDS && link->state == FW_LINK_READY; polls++)
            if (!fw_worker_poll(link->route.worker))
                break;
    }
}

static void take_note(fanwire_context *context, const struct fw_note *note)
{
    struct fw_peer *peer = fw_peer_find(context, note->id);
    struct fw_reader message = fw_reader(note->data, note->length);

    if (peer && peer->status && note->kind == FW_NOTE_UP && !context->closing) {
        make_way(peer);
        peer = NULL;
    }
    if (!peer && !(peer = peer_new(context, note->id))) {
        fw_control_expel(context->control, note->id, note->incarnation, "out of memory");
    } else if (peer->status) {
        return;
    } else if (note->kind == FW_NOTE_UP) {
        peer->incarnation = note->incarnation;
        peer->threaded = note->threaded;
        memcpy(peer->secret, note->data, sizeof(peer->secret));
        flush_asides(peer);
        fw_peer_touch(peer);
    } else if (note->kind == FW_NOTE_DOWN) {
        hear_last_words(peer);
        fw_peer_fail(peer, note->status, "%s", (const char *)note->data);
    } else if (!receive_aside(peer, &message)) {
        fw_peer_fail(peer, FANWIRE_ERR_PROTOCOL, "member %u sent a malformed control message",
                     peer->id);
    }
}

bool fw_peers_take_notes(fanwire_context *context)
{
    struct fw_note *note;
    bool moved = false;

    while ((note = fw_control_take_note(context->control))) {
        take_note(context, note);
        free(note);
        moved = true;
    }
    return moved;
}

void fw_peers_free(fanwire_context *context)
{
    FW_FOREACH_SAFE (peer, &context->peers, all) {
        if (!peer->replaced)
            fw_idmap_remove(&context->peers_by_id, peer);
        peer_free(peer);
    }
    FW_FOREACH_SAFE (post, &context->spare_posts, link)
        free(post);
}

fanwire_status fanwire_add_member(fanwire_context *context, uint32_t id, const char *address)
{
    struct fw_peer *peer;
    fanwire_status status;

    fw_enter(context);
    status = fw_control_add(context->control, id, address);
    if (!status) {
        fw_peers_take_notes(context);
        peer = fw_peer_find(context, id);
        if (peer && peer->status)
            make_way(peer);
    }
    return fw_leave(context, status);
}

fanwire_status fanwire_peer_status(fanwire_context *context, uint32_t peer)
{
    const struct fw_peer *it;
    fanwire_status status;

    fw_enter(context);
    if (!(it = fw_peer_find(context, peer)))
        status = fw_peer_check(context, peer);
    else if ((status = it->status))
        fw_explain("%s", fw_peer_reason(it));
    fw_unlock(context);
    return status;
}

fanwire_status fanwire_peer_info(fanwire_context *context, uint32_t peer,
                                 struct fanwire_peer_info *info)
{
    struct fanwire_peer_info found = {0};
    const struct fw_peer *it;

    if (!info || info->size < sizeof(info->size))
        return fw_fail(FANWIRE_ERR_INVALID, "fanwire_peer_info: set info->size");
    if (!fw_control_knows(context->control, peer))
        return fw_fail(FANWIRE_ERR_INVALID, "the job has no member %u", peer);
    fw_enter(context);
    if ((it = fw_peer_find(context, peer))) {
        found.status = it->status;
        found.bytes_sent = it->bytes_sent;
        found.bytes_received = it->bytes_received;
        found.bytes_direct = it->bytes_direct;
        found.connections = it->connections;
    }
    for (unsigned i = 0; it && i < it->lane_count; i++) {
        const struct fw_device *carrier = it->lanes[i]->carrier;

        if (carrier && !i)
            fw_append(found.transport, sizeof(found.transport), "%s", carrier->transport->name);
        if (carrier)
            fw_append(found.device, sizeof(found.device), "%s%s", i ? "+" : "", carrier->name);
    }
    fw_unlock(context);
    found.size = info->size;
    fw_copy_sized(info, info->size, &found, sizeof(found));
    return FANWIRE_OK;
}
