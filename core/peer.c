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
        fw_control_send(peer->context->control, peer->id, peer->session, message->bytes,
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
    if (kind == FW_ASIDE_DETOUR)
        return fw_detour_receive(peer, message);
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
    if (status != FANWIRE_ERR_CANCELLED) {
        fw_log(&peer->context->env,
               status == FANWIRE_ERR_PEER_LEFT ? FANWIRE_LOG_DEBUG : FANWIRE_LOG_INFO, "%s",
               reason);
        fw_control_expel(peer->context->control, peer->id, peer->session, reason);
    }
    if (fw_is_guest(peer->id))
        fw_control_hang_up(peer->context->control, peer->id, false);
}

void fw_peer_out_of_memory(struct fw_peer *peer)
{
    fw_peer_fail(peer, FANWIRE_ERR_NO_MEMORY, "member %u ran out of memory for %s",
                 peer->context->self->id, fw_name(peer->id).text);
}

static void peer_free(struct fw_peer *peer)
{
    if (fw_is_guest(peer->id)) {
        fw_control_hang_up(peer->context->control, peer->id, true);
        fw_flush_forget(peer->context, peer->id);
    }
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
    STAILQ_INIT(&lane->channel.queue);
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

struct fw_peer *fw_peer_new(fanwire_context *context, uint32_t id)
{
    struct fw_peer *peer = malloc(sizeof(*peer));

    if (peer) {
        *peer = (struct fw_peer){.id = id, .context = context, .task.run = run, .alias = id};
        peer->on_hold = peer->unused = fw_is_guest(id);
        STAILQ_INIT(&peer->asides);
        TAILQ_INSERT_TAIL(&context->peers, peer, all);
        if (add_lane(peer) && fw_idmap_add(&context->peers_by_id, peer))
            return peer;
        peer_free(peer);
    }
    fw_explain("out of memory");
    return NULL;
}

/* The components are told first. */
void fw_peer_dismiss(struct fw_peer *peer)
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

    if (peer || !(peer = fw_peer_new(context, id)))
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
        fw_peer_dismiss(peer);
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
    if ((*peer)->unused)
        return fw_fail(FANWIRE_ERR_STATE, "%s must first connect or be accepted", fw_name(id).text);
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

void fw_peer_meet(struct fw_peer *peer, uint64_t incarnation, uint64_t session, bool threaded,
                  const uint8_t secret[FW_HASH_SIZE])
{
    peer->incarnation = incarnation;
    peer->session = session;
    peer->threaded = threaded;
    memcpy(peer->secret, secret, sizeof(peer->secret));
    flush_asides(peer);
    fw_peer_touch(peer);
}

static void take_note(fanwire_context *context, const struct fw_note *note)
{
    struct fw_peer *peer = fw_peer_find(context, note->id);
    struct fw_reader message = fw_reader(note->data, note->length);

    /* A guest has no successor, and only one that has called can be new. */
    if (fw_is_guest(note->id) &&
        (peer ? peer->status != FANWIRE_OK : note->kind != FW_NOTE_UP || note->origin.called))
        return;
    if (peer && peer->status && note->kind == FW_NOTE_UP && !context->closing) {
        fw_peer_dismiss(peer);
        peer = NULL;
    }
    if (!peer && !(peer = fw_peer_new(context, note->id))) {
        fw_control_expel(context->control, note->id, note->session, "out of memory");
    } else if (peer->status) {
        return;
    } else if (note->kind == FW_NOTE_UP) {
        peer->origin = note->origin;
        peer->detoured = note->detoured;
        fw_peer_meet(peer, note->incarnation, note->session, note->threaded, note->data);
    } else if (note->kind == FW_NOTE_REROUTED) {
        peer->detoured = note->detoured;
        for (unsigned i = 0; i < peer->lane_count; i++)
            fw_link_reroute(peer->lanes[i]);
    } else if (note->kind == FW_NOTE_QUIET) {
        for (size_t i = 0; i < fw_component_count; i++)
            if (fw_components[i]->peer_quiet)
                fw_components[i]->peer_quiet(peer);
    } else if (note->kind == FW_NOTE_DOWN) {
        hear_last_words(peer);
        peer->has_given_up = note->has_given_up;
        fw_peer_fail(peer, note->status, "%s", (const char *)note->data);
    } else if (!receive_aside(peer, &message)) {
        fw_peer_fail(peer, FANWIRE_ERR_PROTOCOL, "%s sent a malformed control message",
                     fw_name(peer->id).text);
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
            fw_peer_dismiss(peer);
    }
    return fw_leave(context, status);
}

fanwire_status fanwire_remove_member(fanwire_context *context, uint32_t id)
{
    struct fw_peer *peer;
    fanwire_status status;

    fw_enter(context);
    if (!(status = fw_control_remove(context->control, id))) {
        fw_peers_take_notes(context);
        if ((peer = fw_peer_find(context, id))) {
            fw_peer_fail(peer, FANWIRE_ERR_CANCELLED, "member %u has been removed", id);
            fw_peer_dismiss(peer);
        }
    }
    return fw_leave(context, status);
}

struct awaited {
    fanwire_context *context;
    uint32_t id;
    fanwire_status status;
};

static bool is_settled(void *argument)
{
    struct awaited *awaited = argument;
    struct fw_peer *peer;

    if ((awaited->status = fw_peer_require(awaited->context, awaited->id, &peer)))
        return true;
    if (peer->lanes[0]->link.state == FW_LINK_UNWANTED)
        fw_link_want(peer->lanes[0]);
    return peer->counters.connections;
}

fanwire_status fw_peer_await(fanwire_context *context, uint32_t id, int timeout_ms)
{
    struct awaited awaited = {context, id, FANWIRE_OK};

    if (!fw_wait_until(context, is_settled, &awaited, fw_deadline(context, timeout_ms)))
        return fw_fail(FANWIRE_ERR_TIMEOUT, "%s is not connected after %d ms", fw_name(id).text,
                       timeout_ms);
    return awaited.status;
}

fanwire_status fanwire_connect(fanwire_context *context, uint32_t member, int timeout_ms)
{
    if (member == context->self->id)
        return FANWIRE_OK;
    fw_enter(context);
    return fw_leave(context, fw_peer_await(context, member, timeout_ms));
}
