/*
 * A packet waits in its endpoint's queue, crosses the links, flies for the latency, and lands. If
 * the way is blocked it stalls until it is free, as under a protocol that retransmits.
 */
#include "fabric.h"

#include <math.h>
#include <string.h>

enum {
    OVERHEAD = 64, /* bytes on the wire for each packet */
    SMALL = 512,   /* up to this size a packet takes its time, but no share from others */
    MEMORY_LATENCY = 200,
};

static SLIST_HEAD(, fanwire_ep) endpoints;

static void land(struct packet *packet);
static void transmit(struct fanwire_ep *ep);

static struct packet *pop(struct packets *list)
{
    struct packet *packet = STAILQ_FIRST(list);

    if (packet)
        STAILQ_REMOVE_HEAD(list, link);
    return packet;
}

static void discard(struct packets *list)
{
    while (!STAILQ_EMPTY(list))
        sim_free(pop(list));
}

static void deliver(struct fanwire_ep *ep, struct packet *packet, enum fanwire_event_kind kind)
{
    packet->ep = ep;
    packet->event.kind = kind;
    STAILQ_INSERT_TAIL(&ep->worker->events, packet, link);
    sim_wake(ep->process);
}

static struct fanwire_event *raise_event(struct fanwire_ep *ep, enum fanwire_event_kind kind)
{
    struct packet *packet = sim_allocate(sizeof(*packet));

    deliver(ep, packet, kind);
    return &packet->event;
}

static void finish(struct fanwire_ep *owner, struct packet *packet, fanwire_status status)
{
    struct fanwire_event *event = raise_event(owner, FANWIRE_EVENT_DONE);

    event->op = packet->op;
    event->status = status;
    packet->op = NULL;
    TAILQ_REMOVE(&owner->pending, packet, pending);
}

static void abort_pending(struct fanwire_ep *ep)
{
    while (!TAILQ_EMPTY(&ep->pending))
        finish(ep, TAILQ_FIRST(&ep->pending), FANWIRE_ERR_ABORTED);
}

static bool is_local(const struct fanwire_ep *ep)
{
    return ep->node->host == ep->far->host;
}

static enum sim_cut cut_of(const struct fanwire_ep *ep)
{
    return sim.cut ? sim.cut(ep->node - sim.nodes, ep->far - sim.nodes) : SIM_WHOLE;
}

static bool is_blocked(const struct fanwire_ep *ep)
{
    enum sim_cut cut = cut_of(ep);

    return ep->far->silent || cut == SIM_DROPS_ALL ||
           (cut == SIM_DROPS_DATA && ep->device != CONTROL) ||
           (!is_local(ep) && (ep->node->host->unplugged || ep->far->host->unplugged));
}

static void arrive(struct sim_timer *timer)
{
    struct packet *packet = CONTAINER(timer, struct packet, timer);
    struct fanwire_ep *from = packet->from;

    if (!is_blocked(from)) {
        land(packet);
        return;
    }
    STAILQ_INSERT_TAIL(&from->stalled, packet, link);
    if (from->device != CONTROL && !from->broken && !from->retry.place)
        sim_timer_set(&from->retry, sim.now + sim.model.retry_time);
}

/* Only writes, reads and their answers may overtake. */
static void fly(struct packet *packet)
{
    struct fanwire_ep *ep = packet->from;
    uint64_t jitter = sim_random(&sim.random) % (sim.model.jitter + 1);
    uint64_t at = most(sim.now, packet->posted_at) +
                  (is_local(ep) ? MEMORY_LATENCY + jitter / 8 : sim.model.latency + jitter);

    if (packet->kind <= FRAME)
        at = ep->last_arrival = most(at, ep->last_arrival);
    packet->timer.fire = arrive;
    sim_timer_set(&packet->timer, at);
}

static void send_reset(struct fanwire_ep *ep)
{
    if (ep->peer && !ep->has_reset)
        fly(packet_new(ep, RESET, 0));
    ep->has_reset = true;
}

static void stop(struct fanwire_ep *ep)
{
    ep->broken = true;
    flow_stop(&ep->flow);
    sim_timer_stop(&ep->retry);
}

static void fail(struct fanwire_ep *ep, const char *reason)
{
    struct fanwire_event *event;

    if (ep->broken)
        return;
    stop(ep);
    if (sim.model.harsh)
        abort_pending(ep);
    event = raise_event(ep, FANWIRE_EVENT_FAILED);
    event->status = FANWIRE_ERR_PEER_FAILED;
    event->reason = reason;
}

static void give_up(struct sim_timer *timer)
{
    fail(CONTAINER(timer, struct fanwire_ep, retry), "too many retries");
}

static void answer(struct fanwire_ep *ep)
{
    ep->connected = true;
    fly(packet_new(ep, ANSWER, 0));
}

static void on_dial(struct fanwire_ep *caller)
{
    struct fanwire_worker *listener = caller->far->listener;
    struct fanwire_ep *ep;

    if (!listener) {
        fail(caller, "connection refused");
        return;
    }
    ep = caller->peer = ep_new(listener, NULL);
    ep->peer = caller;
    ep->far = caller->node;
    raise_event(ep, FANWIRE_EVENT_ACCEPTED)->ep = ep;
    answer(ep);
}

static void on_call(struct fanwire_ep *ep, struct fanwire_ep *caller)
{
    if (ep->peer != caller || memcmp(ep->token, caller->token, sizeof(ep->token)) != 0) {
        fail(caller, "the peer expects another caller");
        return;
    }
    raise_event(ep, FANWIRE_EVENT_CONNECTED);
    answer(ep);
}

static void turn_back(struct packet *packet, enum packet_kind kind)
{
    packet->kind = kind;
    packet->from = packet->from->peer;
}

static void conclude(struct fanwire_ep *ep, struct packet *packet, fanwire_status status)
{
    finish(ep, packet, status);
    if (status && sim.model.harsh) {
        fail(ep, "an access was denied");
        send_reset(ep);
    }
}

/* Returns whether the packet lives on. */
static bool receive(struct fanwire_ep *ep, struct packet *packet)
{
    if (packet->kind > FRAME && !packet->op)
        return false;
    switch (packet->kind) {
    case CALL:
        on_call(ep, packet->from);
        return false;
    case ANSWER:
        ep->connected = true;
        raise_event(ep, FANWIRE_EVENT_CONNECTED);
        return false;
    case RESET:
        fail(ep, "connection reset");
        return false;
    case FRAME:
        ep->process->frames++;
        deliver(ep, packet, FANWIRE_EVENT_RECEIVED);
        return true;
    case WRITE:
        packet->event.status = memory_access(packet);
        if (!packet->event.status && packet->op->flags & FANWIRE_OP_NOTICE)
            raise_event(ep, FANWIRE_EVENT_NOTICE)->notice = packet->op->rma.notice;
        turn_back(packet, RECEIPT);
        fly(packet);
        return true;
    case READ:
        turn_back(packet, REPLY);
        wire_post(packet);
        return true;
    case REPLY:
        conclude(ep, packet, memory_access(packet));
        return false;
    case RECEIPT:
        conclude(ep, packet, packet->event.status);
        return false;
    }
    return false;
}

static void land(struct packet *packet)
{
    static const char *const names[] = {"call",  "answer", "reset", "frame",
                                        "write", "read",   "reply", "receipt"};
    struct fanwire_ep *from = packet->from, *to = from->peer;

    sim_say(SIM_TRACE, "node %td to %td: %s %s, %u bytes", from->node - sim.nodes,
            from->far - sim.nodes, from->device == CONTROL ? "control" : "data",
            names[packet->kind], packet->length);
    if (cut_of(from) == SIM_REFUSES) {
        fail(from, "connection refused");
    } else if (!to) {
        if (!from->broken)
            on_dial(from);
    } else if (to->broken) {
        if (to->peer == from)
            send_reset(to);
        else
            fail(from, "connection refused");
    } else if ((to->peer == from || packet->kind == CALL) && receive(to, packet)) {
        return;
    }
    /* An operation that is lost stays pending until its endpoint closes. */
    if (packet->op)
        STAILQ_INSERT_TAIL(&from->lost, packet, link);
    else
        sim_free(packet);
}

static void transmitted(struct sim_timer *timer)
{
    struct fanwire_ep *ep = CONTAINER(timer, struct fanwire_ep, flow.timer);
    struct packet *packet = pop(&ep->queue);

    ep->sending = false;
    if (packet->kind == FRAME)
        ep->unread += OVERHEAD + packet->length;
    if (packet->kind == FRAME && packet->op) {
        memcpy(packet->payload, packet->op->data, packet->length);
        finish(ep, packet, FANWIRE_OK);
    }
    if (--ep->queued <= sim.model.queue / 2 && ep->refused) {
        ep->refused = false;
        raise_event(ep, FANWIRE_EVENT_WRITABLE);
    }
    fly(packet);
    transmit(ep);
}

static void transmit(struct fanwire_ep *ep)
{
    const struct packet *packet = STAILQ_FIRST(&ep->queue);
    struct sim_link *up, *down;
    uint64_t bytes;
    double rate;

    if (ep->sending || ep->broken)
        return;
    if (!packet || ep->unread >= sim.model.window) {
        flow_stop(&ep->flow);
        return;
    }
    ep->sending = true;
    up = is_local(ep) ? &ep->node->host->memory[SIM_UP] : &ep->node->host->wire[SIM_UP];
    down = is_local(ep) ? &ep->far->host->memory[SIM_DOWN] : &ep->far->host->wire[SIM_DOWN];
    bytes = OVERHEAD + (packet->kind == READ ? 0 : packet->length);
    if (ep->flow.links[SIM_UP]) {
        flow_continue(&ep->flow, bytes);
    } else if (bytes > SMALL && ep->device != CONTROL) {
        flow_start(&ep->flow, up, down, bytes);
    } else {
        rate = fmin(up->rate / (up->count + 1), down->rate / (down->count + 1));
        if (ep->device == CONTROL)
            rate = fmax(rate, (double)sim.model.control_floor / SECOND);
        sim_timer_set(&ep->flow.timer, sim.now + (uint64_t)((double)bytes / rate));
    }
}

void wire_post(struct packet *packet)
{
    struct fanwire_ep *ep = packet->from;

    STAILQ_INSERT_TAIL(&ep->queue, packet, link);
    ep->queued++;
    transmit(ep);
}

void wire_consume(struct packet *packet)
{
    packet->from->unread -= OVERHEAD + packet->length;
    transmit(packet->from);
}

struct packet *packet_new(struct fanwire_ep *from, enum packet_kind kind, size_t payload)
{
    struct packet *packet = sim_allocate(sizeof(*packet) + payload);

    packet->kind = kind;
    packet->from = from;
    return packet;
}

static void closed(struct sim_timer *timer)
{
    struct fanwire_ep *ep = CONTAINER(timer, struct fanwire_ep, close);

    stop(ep);
    abort_pending(ep);
    memory_drop_grants(ep);
    if (!ep->process->dead)
        send_reset(ep);
    ep->process->endpoints[ep->device != CONTROL]--;
    LIST_REMOVE(ep, of_process);
    raise_event(ep, FANWIRE_EVENT_CLOSED);
}

/* An adapter goes on working for a while, in both directions. */
void wire_close(struct fanwire_ep *ep)
{
    ep->closing = true;
    if (ep->device == NETWORK && sim.model.close_time)
        sim_timer_set(&ep->close, sim.now + sim_random(&sim.random) % sim.model.close_time);
    else
        closed(&ep->close);
}

struct fanwire_ep *ep_new(struct fanwire_worker *worker, void *user)
{
    struct fanwire_ep *ep = sim_allocate(sizeof(*ep));

    ep->worker = worker;
    ep->process = worker->process;
    ep->node = ep->process->node;
    ep->device = worker->device;
    ep->user = user;
    ep->flow.timer.fire = transmitted;
    ep->retry.fire = give_up;
    ep->close.fire = closed;
    STAILQ_INIT(&ep->queue);
    STAILQ_INIT(&ep->stalled);
    STAILQ_INIT(&ep->lost);
    TAILQ_INIT(&ep->pending);
    LIST_INSERT_HEAD(&ep->process->eps, ep, of_process);
    SLIST_INSERT_HEAD(&endpoints, ep, of_world);
    ep->process->endpoints[ep->device != CONTROL]++;
    worker->endpoints++;
    return ep;
}

void sim_kill(struct sim_process *process, bool silently)
{
    struct fanwire_ep *ep;

    process->dead = true;
    process->node->listener = NULL;
    process->node->silent = silently;
    LIST_FOREACH (ep, &process->eps, of_process) {
        fail(ep, "this process has been killed");
        if (!silently)
            send_reset(ep);
    }
}

void sim_reset_one(struct sim_process *process)
{
    struct fanwire_ep *ep, *chosen = NULL;
    unsigned seen = 0;

    LIST_FOREACH (ep, &process->eps, of_process)
        if (ep->device != CONTROL && ep->peer && !ep->broken && !(sim_random(&sim.random) % ++seen))
            chosen = ep;
    if (!chosen)
        return;
    fail(chosen, "a fault has reset it");
    send_reset(chosen);
}

void sim_rewire(void)
{
    struct fanwire_ep *ep;

    SLIST_FOREACH (ep, &endpoints, of_world) {
        if (STAILQ_EMPTY(&ep->stalled) || is_blocked(ep))
            continue;
        sim_timer_stop(&ep->retry);
        while (!STAILQ_EMPTY(&ep->stalled))
            land(pop(&ep->stalled));
    }
}

void wire_end(void)
{
    struct fanwire_ep *ep;

    while ((ep = SLIST_FIRST(&endpoints))) {
        SLIST_REMOVE_HEAD(&endpoints, of_world);
        discard(&ep->queue);
        discard(&ep->stalled);
        discard(&ep->lost);
        sim_free(ep);
    }
}
