/*
 * Keeps one endpoint connected to a peer. The member with the lower id is active: it offers one
 * route after another over the control channel until a frame has crossed each way. So two peers
 * that start at once end with one endpoint, and a device that only looks good gives way to the
 * next.
 */
#include "region.h"

enum message {
    ASK,     /* active: send me your devices */
    DEVICES, /* passive */
    OFFER,   /* active: a route, and an address on it */
    ANSWER,  /* passive: an address */
    BROKEN,  /* either: this attempt is over */
    TICK,    /* active asks, passive echoes */
    NO_ROUTE,
};

/*
 * An attempt is timed in ticks that both sides must answer from their progress loops, not by the
 * clock: a peer that is busy computing has not shown that the route is bad.
 */
enum {
    TICKS = 8,
    TICKS_FOR_LAST_ROUTE = 32
};
#define LEAST_TICK (125 * FW_MS)

/* A route that breaks this often without delivering anything is given up. */
enum {
    STRIKES = 3
};

static bool is_active(const struct fw_peer *peer)
{
    return peer->context->self->id < peer->id;
}

static void begin(struct fw_writer *out, const struct fw_peer *peer, enum message kind)
{
    fw_write8(out, kind);
    fw_write32(out, peer->link.attempt);
}

static void tell(const struct fw_peer *peer, const struct fw_writer *out)
{
    fw_control_send(peer->context->control, peer->id, peer->incarnation, out->bytes, out->length);
}

static void tell_only(const struct fw_peer *peer, enum message kind)
{
    struct fw_writer out = FW_WRITER(8);

    begin(&out, peer, kind);
    tell(peer, &out);
}

static void stop_timer(struct fw_peer *peer)
{
    if (peer->link.tick_at)
        TAILQ_REMOVE(&peer->context->connecting, peer, connecting);
    peer->link.tick_at = 0;
}

/* The delay is always the same, so the list stays in order of time. */
static void start_timer(struct fw_peer *peer)
{
    const struct fw_env *env = &peer->context->env;

    stop_timer(peer);
    peer->link.tick_at =
        fw_now(env) + fw_max(fw_number(env, FW_OPTION_TIMEOUT) / TICKS_FOR_LAST_ROUTE, LEAST_TICK);
    TAILQ_INSERT_TAIL(&peer->context->connecting, peer, connecting);
}

uint64_t fw_links_deadline(const fanwire_context *context)
{
    const struct fw_peer *first = TAILQ_FIRST(&context->connecting);

    return first ? first->link.tick_at : FW_NEVER;
}

void fw_links_tick(fanwire_context *context)
{
    while (!TAILQ_EMPTY(&context->connecting) &&
           fw_links_deadline(context) <= fw_now(&context->env)) {
        struct fw_peer *peer = TAILQ_FIRST(&context->connecting);

        stop_timer(peer);
        tell_only(peer, TICK);
    }
}

void fw_link_remember(struct fw_peer *peer, const char *format, ...)
{
    char *before = peer->link.failures, text[FW_MESSAGE_SIZE];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    if (asprintf(&peer->link.failures, "%s%s%s", before ? before : "", before ? "; " : "", text) <
        0)
        peer->link.failures = NULL;
    free(before);
}

void fw_link_drop(struct fw_peer *peer)
{
    struct fw_link *link = &peer->link;

    stop_timer(peer);
    link->state = FW_LINK_DOWN;
    if (!link->ep || link->closing)
        return;
    fw_keys_forget(peer);
    link->closing = true;
    link->route.worker->plugin->ep_close(link->ep);
}

void fw_link_closed(struct fw_peer *peer)
{
    peer->link.ep = NULL;
    peer->link.closing = false;
    fw_grants_end(peer);
    fw_holds_end(peer);
    fw_peer_touch(peer);
}

static void end_attempt(struct fw_peer *peer, bool blame, const char *reason)
{
    struct fw_link *link = &peer->link;
    bool give_up = blame && (link->state != FW_LINK_READY || ++link->strikes >= STRIKES);
    const struct fw_device *device = link->route.worker->device;

    fw_log(&peer->context->env, give_up ? FANWIRE_LOG_INFO : FANWIRE_LOG_DEBUG,
           "member %u: %s %s on %s: %s", peer->id, give_up ? "passing over" : "closing",
           device->transport->name, device->name, reason);
    if (give_up && is_active(peer)) {
        fw_link_remember(peer, "%s from %s to %s: %s", device->transport->name, device->name,
                         link->route.remote_name, reason);
        link->next_route++;
        link->strikes = 0;
    }
    fw_link_drop(peer);
    fw_peer_touch(peer);
}

void fw_link_break(struct fw_peer *peer, bool blame, const char *reason)
{
    struct fw_writer out = FW_WRITER(16 + FW_MESSAGE_SIZE);
    char cause[FW_MESSAGE_SIZE];

    if (peer->link.state < FW_LINK_OFFERED)
        return;
    snprintf(cause, sizeof(cause), "%s (seen by member %u)", reason, peer->context->self->id);
    begin(&out, peer, BROKEN);
    fw_write8(&out, blame);
    fw_write_text(&out, cause);
    tell(peer, &out);
    end_attempt(peer, blame, cause);
}

static fanwire_status create_endpoint(struct fw_peer *peer, struct fanwire_blob *address)
{
    struct fw_worker *worker = peer->link.route.worker;
    fanwire_status status = fw_worker_open(peer->context, worker);
    struct fanwire_ep *ep;

    if (!status && !(status = worker->plugin->ep_create(worker->handle, peer, &ep, address)))
        peer->link.ep = ep;
    if (status == FANWIRE_ERR_NO_MEMORY && !worker->warned) {
        worker->warned = true;
        fw_log(&peer->context->env, FANWIRE_LOG_WARN, "cannot use %s: %s", worker->device->name,
               fanwire_last_error());
    }
    peer->channel.blocked = peer->channel.sync_due = false;
    return status;
}

static fanwire_status connect_endpoint(struct fw_peer *peer, const struct fanwire_blob *address)
{
    struct fw_link *link = &peer->link;
    uint32_t attempt = htole32(link->attempt);
    uint8_t token[FANWIRE_TOKEN_SIZE];

    fw_hash(token, peer->secret, &attempt, sizeof(attempt));
    link->state = FW_LINK_CONNECTING;
    link->started_at = fw_now(&peer->context->env);
    return link->route.worker->plugin->ep_connect(
        link->ep, address, is_active(peer) ? FANWIRE_ACTIVE : FANWIRE_PASSIVE, token);
}

static void give_up_on_peer(struct fw_peer *peer, const char *failures)
{
    struct fw_writer out = FW_WRITER(16 + FW_MESSAGE_SIZE);
    char text[FW_MESSAGE_SIZE];

    snprintf(text, sizeof(text), "%s", failures ? failures : "");
    if (is_active(peer)) {
        begin(&out, peer, NO_ROUTE);
        fw_write_text(&out, text);
        tell(peer, &out);
    }
    fw_peer_fail(peer, FANWIRE_ERR_UNREACHABLE, "no transport connects member %u to member %u: %s",
                 peer->context->self->id, peer->id, text);
}

static void offer(struct fw_peer *peer)
{
    struct fw_link *link = &peer->link;
    struct fw_writer out = FW_WRITER(64 + FW_DEVICE_NAME + FANWIRE_MAX_BLOB);
    struct fanwire_blob address;

    if (link->next_route == link->route_count) {
        give_up_on_peer(peer, link->failures);
        return;
    }
    link->route = link->routes[link->next_route];
    link->attempt++;
    link->state = FW_LINK_OFFERED;
    if (create_endpoint(peer, &address)) {
        end_attempt(peer, true, fanwire_last_error());
        return;
    }
    begin(&out, peer, OFFER);
    fw_write32(&out, link->route.remote);
    fw_write64(&out, link->route.bandwidth);
    fw_write_text(&out, link->route.worker->device->name);
    fw_write_counted(&out, address.bytes, address.length);
    tell(peer, &out);
}

static void answer(struct fw_peer *peer)
{
    struct fw_link *link = &peer->link;
    struct fw_writer out = FW_WRITER(16 + FANWIRE_MAX_BLOB);
    struct fanwire_blob address;

    link->route = link->offered;
    link->state = FW_LINK_OFFERED;
    if (create_endpoint(peer, &address) || connect_endpoint(peer, link->offer)) {
        fw_link_break(peer, true, fanwire_last_error());
    } else {
        begin(&out, peer, ANSWER);
        fw_write_counted(&out, address.bytes, address.length);
        tell(peer, &out);
    }
    free(link->offer);
    link->offer = NULL;
}

static void send_devices(struct fw_peer *peer)
{
    struct fw_writer out = fw_writer(malloc(FW_MAX_CONTROL_MESSAGE), FW_MAX_CONTROL_MESSAGE);

    if (!out.bytes) {
        fw_peer_out_of_memory(peer);
        return;
    }
    begin(&out, peer, DEVICES);
    fw_routes_describe(peer->context, &out);
    tell(peer, &out);
    free(out.bytes);
}

void fw_link_want(struct fw_peer *peer)
{
    if (peer->link.state == FW_LINK_UNWANTED)
        peer->link.state = FW_LINK_DOWN;
    fw_peer_touch(peer);
}

void fw_link_advance(struct fw_peer *peer)
{
    struct fw_link *link = &peer->link;

    if (link->state != FW_LINK_DOWN || link->ep || !peer->incarnation)
        return;
    if (link->routes)
        offer(peer);
    else if (link->offer)
        answer(peer);
    else if (!link->introduced && is_active(peer))
        tell_only(peer, ASK);
    else if (!link->introduced)
        send_devices(peer);
    link->introduced = true;
}

/* The passive side may post only after the first frame. */
void fw_link_connected(struct fw_peer *peer)
{
    if (!is_active(peer))
        return;
    peer->link.started_at = fw_now(&peer->context->env);
    peer->channel.sync_due = true;
    fw_peer_touch(peer);
}

void fw_link_synced(struct fw_peer *peer)
{
    struct fw_link *link = &peer->link;

    stop_timer(peer);
    link->state = FW_LINK_READY;
    link->round_trip = fw_now(&peer->context->env) - link->started_at;
    peer->channel.sync_due = !is_active(peer);
    peer->connections++;
    if (peer->carrier != link->route.worker->device) {
        peer->carrier = link->route.worker->device;
        fw_log(&peer->context->env, FANWIRE_LOG_INFO, "member %u: using %s from %s to %s", peer->id,
               peer->carrier->transport->name, peer->carrier->name, link->route.remote_name);
    }
    fw_peer_touch(peer);
}

static bool on_offer(struct fw_peer *peer, uint32_t attempt, struct fw_reader *in)
{
    struct fw_link *link = &peer->link;
    uint32_t device = fw_read32(in);

    if (!link->offer && !(link->offer = malloc(sizeof(*link->offer)))) {
        fw_peer_out_of_memory(peer);
        return true;
    }
    link->offered.bandwidth = fw_read64(in);
    fw_read_text(in, link->offered.remote_name, sizeof(link->offered.remote_name));
    link->offer->length = fw_read_counted(in, link->offer->bytes, sizeof(link->offer->bytes));
    if (in->bad || device >= peer->context->worker_count)
        return false;
    link->offered.worker = &peer->context->workers[device];
    link->attempt = attempt;
    fw_link_drop(peer);
    fw_peer_touch(peer);
    return true;
}

static bool on_answer(struct fw_peer *peer, struct fw_reader *in)
{
    struct fanwire_blob address;

    address.length = fw_read_counted(in, address.bytes, sizeof(address.bytes));
    if (in->bad || peer->link.state != FW_LINK_OFFERED)
        return false;
    peer->link.ticks = 0;
    start_timer(peer);
    if (connect_endpoint(peer, &address))
        fw_link_break(peer, true, fanwire_last_error());
    return true;
}

static void on_tick(struct fw_peer *peer)
{
    struct fw_link *link = &peer->link;
    bool last = link->next_route + 1 == link->route_count;

    if (!is_active(peer))
        tell_only(peer, TICK);
    else if (link->state != FW_LINK_CONNECTING)
        return;
    else if (++link->ticks < (last ? TICKS_FOR_LAST_ROUTE : TICKS))
        start_timer(peer);
    else
        fw_link_break(peer, true, "nothing gets through");
}

/* Returns false if the message is malformed. */
bool fw_link_receive(struct fw_peer *peer, struct fw_reader *message)
{
    enum message kind = fw_read8(message);
    uint32_t attempt = fw_read32(message);
    bool current = attempt == peer->link.attempt && peer->link.state >= FW_LINK_OFFERED;
    char text[FW_MESSAGE_SIZE];
    bool blame;

    switch (kind) {
    case ASK:
        fw_link_want(peer);
        return !is_active(peer);
    case DEVICES:
        fw_link_want(peer);
        return is_active(peer) && fw_routes_choose(peer, message);
    case OFFER:
        return !is_active(peer) && on_offer(peer, attempt, message);
    case ANSWER:
        return is_active(peer) && (!current || on_answer(peer, message));
    case BROKEN:
        blame = fw_read8(message);
        fw_read_text(message, text, sizeof(text));
        if (current)
            end_attempt(peer, blame, text);
        return !message->bad;
    case TICK:
        if (current)
            on_tick(peer);
        return true;
    case NO_ROUTE:
        fw_read_text(message, text, sizeof(text));
        give_up_on_peer(peer, text);
        return true;
    }
    return false;
}
