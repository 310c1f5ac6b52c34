/*
 * Keeps the endpoint of a lane connected. The member with the lower id, or the caller of a guest,
 * is active: it offers one route after another over the control channel until a frame has crossed
 * each way. So two peers that start at once end with one endpoint, and a device that only looks
 * good gives way to the next.
 */
#include "component.h"
#include "region.h"

enum message {
    ASK,     /* active: send me your devices */
    DEVICES, /* passive */
    OFFER,   /* active: a route, and an address on it */
    ANSWER,  /* passive: an address */
    BROKEN,  /* either: this attempt is over */
    TICK,    /* active asks, passive echoes */
    NO_ROUTE,
    RAILS, /* passive: I have enough to send for more lanes */
};

/*
 * An attempt is timed in ticks that both sides must answer from their progress loops, not by the
 * clock: a peer that is busy computing has not shown that the route is bad.
 */
enum { TICKS = 8, TICKS_FOR_LAST_ROUTE = 32 };
#define LEAST_TICK (125 * FW_MS)

/* A route that has worked, or is the last, is given up once it has delivered nothing over this many
 * breaks, or a timeout. */
enum { STRIKES = 32 };

/* In place of the number of a device. */
enum { DETOUR = FW_MAX_WORKERS };

static bool is_active(const struct fw_lane *lane)
{
    const struct fw_peer *peer = lane->peer;

    return fw_is_guest(peer->id) ? peer->origin.called : lane->context->self->id < peer->id;
}

static void begin(struct fw_writer *out, const struct fw_lane *lane, enum message kind)
{
    fw_write8(out, FW_ASIDE_LINK);
    fw_write8(out, kind);
    fw_write8(out, lane->index);
    fw_write32(out, lane->link.attempt);
}

static void tell(const struct fw_lane *lane, const struct fw_writer *out)
{
    fw_control_send(lane->context->control, lane->peer->id, lane->peer->session, out->bytes,
                    out->length);
}

static void tell_only(const struct fw_lane *lane, enum message kind)
{
    struct fw_writer out = FW_WRITER(8);

    begin(&out, lane, kind);
    tell(lane, &out);
}

static void tick(struct fw_task *task)
{
    tell_only(FW_CONTAINER(task, struct fw_lane, link.tick.task), TICK);
}

static void start_timer(struct fw_lane *lane)
{
    uint64_t timeout = fw_number(&lane->context->env, FW_OPTION_TIMEOUT);

    lane->link.tick.task.run = tick;
    fw_timer_start(lane->context, &lane->link.tick,
                   fw_max(timeout / TICKS_FOR_LAST_ROUTE, LEAST_TICK));
}

void fw_link_drop(struct fw_lane *lane)
{
    struct fw_link *link = &lane->link;

    fw_timer_stop(lane->context, &link->tick);
    link->state = FW_LINK_DOWN;
    if (!link->ep || link->closing)
        return;
    fw_keys_forget(lane);
    link->closing = true;
    link->route.worker->plugin->ep_close(link->ep);
}

void fw_link_closed(struct fw_lane *lane)
{
    lane->link.ep = NULL;
    lane->link.closing = false;
    fw_grants_end(lane);
    fw_holds_end(lane);
    fw_peer_touch(lane->peer);
}

static void pass_over(struct fw_lane *lane, const char *reason)
{
    struct fw_link *link = &lane->link;
    const struct fw_device *device = link->route.worker->device;

    fw_routes_remember(lane->peer, "%s from %s to %s: %s", device->transport->name, device->name,
                       link->route.remote_name, reason);
    link->strikes = 0;
    link->next_route += !link->rail && link->route.remote != DETOUR;
    link->rail = NULL;
    /* A rail that has never worked has nothing to deliver, so it needs no other route. */
    if (lane->index && !lane->carrier)
        link->state = FW_LINK_UNWANTED;
}

static bool is_last_resort(const struct fw_lane *lane)
{
    return !lane->link.rail && lane->link.next_route + 1 == lane->peer->route_count;
}

void fw_link_forgive(struct fw_lane *lane)
{
    const struct fw_env *env = &lane->context->env;
    struct fw_link *link = &lane->link;

    if (link->strikes && link->state == FW_LINK_READY && STAILQ_EMPTY(&lane->channel.queue) &&
        !lane->load &&
        fw_now(env) - link->started_at >= fw_min(LEAST_TICK, fw_number(env, FW_OPTION_TIMEOUT) / 2))
        link->strikes = 0;
}

static bool strikes_out(struct fw_lane *lane)
{
    const struct fw_env *env = &lane->context->env;
    struct fw_link *link = &lane->link;

    fw_link_forgive(lane);
    if (!link->strikes++)
        link->struck_at = link->state == FW_LINK_CONNECTING ? link->started_at : fw_now(env);
    return link->strikes >= STRIKES ||
           fw_now(env) - link->struck_at >= fw_number(env, FW_OPTION_TIMEOUT);
}

static void end_attempt(struct fw_lane *lane, bool blame, const char *reason)
{
    const struct fw_device *device = lane->link.route.worker->device;
    bool give_up = blame && (!(lane->link.worked || is_last_resort(lane)) || strikes_out(lane));

    fw_log(&lane->context->env, give_up ? FANWIRE_LOG_INFO : FANWIRE_LOG_DEBUG,
           "%s: %s %s on %s: %s", fw_name(lane->peer->id).text,
           give_up ? "passing over" : "closing", device->transport->name, device->name, reason);
    fw_link_drop(lane);
    lane->link.worked &= !give_up;
    if (give_up && is_active(lane))
        pass_over(lane, reason);
    fw_peer_touch(lane->peer);
}

void fw_link_break(struct fw_lane *lane, bool blame, const char *reason)
{
    struct fw_writer out = FW_WRITER(16 + FW_MESSAGE_SIZE);
    char cause[FW_MESSAGE_SIZE];

    if (lane->link.state < FW_LINK_OFFERED)
        return;
    snprintf(cause, sizeof(cause), "%s (seen by member %u)", reason, lane->context->self->id);
    begin(&out, lane, BROKEN);
    fw_write8(&out, blame);
    fw_write_text(&out, cause);
    tell(lane, &out);
    end_attempt(lane, blame, cause);
}

static fanwire_status create_endpoint(struct fw_lane *lane, struct fanwire_blob *address)
{
    struct fw_worker *worker = lane->link.route.worker;
    fanwire_status status = fw_worker_open(lane->context, worker);
    struct fanwire_ep *ep;

    if (!status && !(status = worker->plugin->ep_create(worker->handle, lane, &ep, address)))
        lane->link.ep = ep;
    if (status == FANWIRE_ERR_NO_MEMORY && !worker->warned) {
        worker->warned = true;
        fw_log(&lane->context->env, FANWIRE_LOG_WARN, "cannot use %s: %s", worker->device->name,
               fanwire_last_error());
    }
    lane->channel.blocked = lane->channel.sync_due = false;
    return status;
}

static fanwire_status connect_endpoint(struct fw_lane *lane, const struct fanwire_blob *address)
{
    struct fw_link *link = &lane->link;
    struct fw_writer attempt = FW_WRITER(8);
    uint8_t token[FANWIRE_TOKEN_SIZE];

    begin(&attempt, lane, OFFER);
    fw_hash(token, lane->peer->secret, attempt.bytes, attempt.length);
    link->state = FW_LINK_CONNECTING;
    link->started_at = fw_now(&lane->context->env);
    return link->route.worker->plugin->ep_connect(
        link->ep, address, is_active(lane) ? FANWIRE_ACTIVE : FANWIRE_PASSIVE, token);
}

static void give_up_on_peer(struct fw_lane *lane, const char *failures)
{
    struct fw_writer out = FW_WRITER(16 + FW_MESSAGE_SIZE);
    char text[FW_MESSAGE_SIZE];

    snprintf(text, sizeof(text), "%s", failures ? failures : "");
    if (is_active(lane)) {
        begin(&out, lane, NO_ROUTE);
        fw_write_text(&out, text);
        tell(lane, &out);
    }
    fw_peer_fail(lane->peer, FANWIRE_ERR_UNREACHABLE, "no transport connects member %u to %s: %s",
                 lane->context->self->id, fw_name(lane->peer->id).text, text);
}

/* The control channel has tried each address of its own transport. */
static bool is_cut(const struct fw_peer *peer, const struct fw_route *route)
{
    return peer->detoured && route->worker->plugin == &peer->context->catalog.control->plugin;
}

/* Returns false, and fails the peer, if there is none. */
static bool choose_route(struct fw_lane *lane)
{
    struct fw_link *link = &lane->link;
    struct fw_peer *peer = lane->peer;
    const struct fw_route *route = link->rail;

    if (!route && link->next_route < peer->route_count)
        route = &peer->routes[link->next_route];
    if (route && !is_cut(peer, route))
        link->route = *route;
    else if (!peer->detoured)
        give_up_on_peer(lane, peer->failures);
    else if (fw_detour_worker(lane->context))
        link->route = (struct fw_route){
            .worker = lane->context->detour, .remote = DETOUR, .remote_name = "relay"};
    else
        fw_peer_out_of_memory(peer);
    return !peer->status;
}

void fw_link_reroute(struct fw_lane *lane)
{
    struct fw_link *link = &lane->link;
    const struct fw_peer *peer = lane->peer;

    if (!is_active(lane))
        return;
    if (!peer->detoured && link->next_route == peer->route_count)
        link->next_route = 0;
    link->strikes = 0;
    if (link->state >= FW_LINK_OFFERED &&
        (link->route.remote == DETOUR ? !peer->detoured : is_cut(peer, &link->route)))
        fw_link_break(lane, false, "the way to the peer has changed");
}

static void offer(struct fw_lane *lane)
{
    struct fw_link *link = &lane->link;
    struct fw_writer out = FW_WRITER(64 + FW_DEVICE_NAME + FANWIRE_MAX_BLOB);
    struct fanwire_blob address;

    if (!choose_route(lane))
        return;
    link->attempt++;
    link->state = FW_LINK_OFFERED;
    if (create_endpoint(lane, &address)) {
        end_attempt(lane, true, fanwire_last_error());
        return;
    }
    begin(&out, lane, OFFER);
    fw_write32(&out, link->route.remote);
    fw_write64(&out, link->route.bandwidth);
    fw_write_text(&out, link->route.worker->device->name);
    fw_write_counted(&out, address.bytes, address.length);
    tell(lane, &out);
}

static void answer(struct fw_lane *lane)
{
    struct fw_link *link = &lane->link;
    struct fw_writer out = FW_WRITER(16 + FANWIRE_MAX_BLOB);
    struct fanwire_blob address;

    link->route = link->offered;
    link->state = FW_LINK_OFFERED;
    if (create_endpoint(lane, &address) || connect_endpoint(lane, link->offer)) {
        fw_link_break(lane, true, fanwire_last_error());
    } else {
        begin(&out, lane, ANSWER);
        fw_write_counted(&out, address.bytes, address.length);
        tell(lane, &out);
    }
    free(link->offer);
    link->offer = NULL;
}

static void send_devices(struct fw_lane *lane)
{
    struct fw_writer out = fw_writer(malloc(FW_MAX_CONTROL_MESSAGE), FW_MAX_CONTROL_MESSAGE);

    if (!out.bytes) {
        fw_peer_out_of_memory(lane->peer);
        return;
    }
    begin(&out, lane, DEVICES);
    fw_routes_describe(lane->peer, &out);
    tell(lane, &out);
    free(out.bytes);
}

void fw_link_want(struct fw_lane *lane)
{
    if (lane->link.state == FW_LINK_UNWANTED)
        lane->link.state = FW_LINK_DOWN;
    fw_peer_touch(lane->peer);
}

static void add_rails(struct fw_peer *peer)
{
    const struct fw_route *route;
    struct fw_lane *lane;

    peer->rails = FW_RAILS_SETTLED;
    if (!is_active(peer->lanes[0])) {
        tell_only(peer->lanes[0], RAILS);
        return;
    }
    while (peer->lane_count < peer->max_lanes && (route = fw_routes_find_rail(peer)) &&
           (lane = fw_peer_lane(peer, peer->lane_count))) {
        lane->link.rail = route;
        lane->link.route = *route;
        fw_link_want(lane);
    }
}

void fw_link_advance(struct fw_lane *lane)
{
    struct fw_link *link = &lane->link;
    struct fw_peer *peer = lane->peer;

    if (link->state == FW_LINK_READY && peer->rails == FW_RAILS_WANTED)
        add_rails(peer);
    if (link->state != FW_LINK_DOWN || link->ep || !peer->incarnation || peer->on_hold)
        return;
    if (peer->routes)
        offer(lane);
    else if (link->offer)
        answer(lane);
    else if (!peer->introduced && is_active(lane))
        tell_only(lane, ASK);
    else if (!peer->introduced)
        send_devices(lane);
    peer->introduced = true;
}

/* The passive side may post only after the first frame. */
void fw_link_connected(struct fw_lane *lane)
{
    if (!is_active(lane))
        return;
    lane->link.started_at = fw_now(&lane->context->env);
    lane->channel.sync_due = true;
    fw_peer_touch(lane->peer);
}

void fw_link_synced(struct fw_lane *lane)
{
    struct fw_link *link = &lane->link;

    fw_timer_stop(lane->context, &link->tick);
    link->state = FW_LINK_READY;
    link->worked = true;
    lane->agreed |= is_active(lane);
    lane->channel.ack_due |= is_active(lane) && lane->index;
    link->round_trip = fw_now(&lane->context->env) - link->started_at;
    lane->channel.sync_due = !is_active(lane);
    lane->channel.hurry |= link->strikes > 0; /* only a confirmed frame clears them */
    FW_ADD(lane, connections, 1);
    if (lane->carrier != link->route.worker->device) {
        lane->carrier = link->route.worker->device;
        fw_log(&lane->context->env, FANWIRE_LOG_INFO, "%s: using %s from %s to %s",
               fw_name(lane->peer->id).text, lane->carrier->transport->name, lane->carrier->name,
               link->route.remote_name);
    }
    for (size_t i = 0; i < fw_component_count && lane->peer->counters.connections == 1; i++)
        if (fw_components[i]->peer_connected)
            fw_components[i]->peer_connected(lane->peer);
    fw_peer_touch(lane->peer);
}

static bool on_offer(struct fw_lane *lane, uint32_t attempt, struct fw_reader *in)
{
    struct fw_link *link = &lane->link;
    uint32_t device = fw_read32(in);

    if (!link->offer && !(link->offer = malloc(sizeof(*link->offer)))) {
        fw_peer_out_of_memory(lane->peer);
        return true;
    }
    link->offered.bandwidth = fw_read64(in);
    fw_read_text(in, link->offered.remote_name, sizeof(link->offered.remote_name));
    link->offer->length = fw_read_counted(in, link->offer->bytes, sizeof(link->offer->bytes));
    if (in->bad || (device >= lane->context->worker_count && device != DETOUR))
        return false;
    link->offered.worker =
        device == DETOUR ? fw_detour_worker(lane->context) : &lane->context->workers[device];
    if (!link->offered.worker)
        fw_peer_out_of_memory(lane->peer);
    link->attempt = attempt;
    fw_link_drop(lane);
    fw_peer_touch(lane->peer);
    return true;
}

static bool on_answer(struct fw_lane *lane, struct fw_reader *in)
{
    struct fanwire_blob address;

    address.length = fw_read_counted(in, address.bytes, sizeof(address.bytes));
    if (in->bad || lane->link.state != FW_LINK_OFFERED)
        return false;
    lane->link.ticks = 0;
    start_timer(lane);
    if (connect_endpoint(lane, &address))
        fw_link_break(lane, true, fanwire_last_error());
    return true;
}

static void on_tick(struct fw_lane *lane)
{
    struct fw_link *link = &lane->link;

    if (!is_active(lane))
        tell_only(lane, TICK);
    else if (link->state != FW_LINK_CONNECTING)
        return;
    else if (++link->ticks < (is_last_resort(lane) ? TICKS_FOR_LAST_ROUTE : TICKS))
        start_timer(lane);
    else
        fw_link_break(lane, true, "nothing gets through");
}

static bool handle(struct fw_lane *lane, enum message kind, struct fw_reader *message)
{
    uint32_t attempt = fw_read32(message);
    bool current = attempt == lane->link.attempt && lane->link.state >= FW_LINK_OFFERED;
    char text[FW_MESSAGE_SIZE];
    bool blame;

    switch (kind) {
    case ASK:
        fw_link_want(lane);
        return !is_active(lane);
    case DEVICES:
        fw_link_want(lane);
        return is_active(lane) && fw_routes_choose(lane->peer, message);
    case OFFER:
        return !is_active(lane) && on_offer(lane, attempt, message);
    case ANSWER:
        return is_active(lane) && (!current || on_answer(lane, message));
    case BROKEN:
        blame = fw_read8(message);
        fw_read_text(message, text, sizeof(text));
        if (current)
            end_attempt(lane, blame, text);
        return !message->bad;
    case TICK:
        if (current)
            on_tick(lane);
        return true;
    case RAILS:
        if (lane->peer->rails == FW_RAILS_UNWANTED)
            lane->peer->rails = FW_RAILS_WANTED;
        fw_peer_touch(lane->peer);
        return is_active(lane);
    case NO_ROUTE:
        fw_read_text(message, text, sizeof(text));
        give_up_on_peer(lane, text);
        return true;
    }
    return false;
}

/* Returns false if the message is malformed. */
bool fw_link_receive(struct fw_peer *peer, struct fw_reader *message)
{
    enum message kind = fw_read8(message);
    unsigned index = fw_read8(message);
    struct fw_lane *lane;

    if (index >= (kind == OFFER ? FW_MAX_RAILS : peer->lane_count))
        return false;
    lane = fw_peer_lane(peer, index);
    return !lane || handle(lane, kind, message);
}
