/* The transport's entries. They also hold the host to its side of the contract. */
#include "fabric.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* The kernel limits how many nested epoll sets may watch one descriptor. */
enum { NODES_PER_DESCRIPTOR = 128, MAX_NODES = 1 << 16 };

static const char *const names[DEVICE_COUNT] = {[NETWORK] = "network", [MEMORY] = "memory"};

/* The scheduler wakes processes itself, so these never become readable and can be shared. */
static int descriptors[MAX_NODES / NODES_PER_DESCRIPTOR][DEVICE_COUNT];
static unsigned workers;

static fanwire_status query(const struct fanwire_host *host, bool, fanwire_found_fn *found,
                            void *list)
{
    struct fanwire_device device = {
        .size = sizeof(device),
        .name = names[NETWORK],
        .capabilities =
            sim.model.rdma ? FANWIRE_CAP_WRITE | FANWIRE_CAP_READ | FANWIRE_CAP_NOTICE : 0,
        .priority = FANWIRE_PRIORITY_RDMA,
        .network = 1,
        .bandwidth = sim.model.bandwidth,
        .max_payload = sim.model.max_payload,
        .max_transfer = sim.model.max_transfer,
    };

    if (!sim.current)
        return host->fail(host, FANWIRE_ERR_UNSUPPORTED, "it works only inside the simulator");
    found(list, &device);
    device.name = names[MEMORY];
    device.capabilities = FANWIRE_CAP_SAME_HOST | FANWIRE_CAP_MAP;
    device.priority = FANWIRE_PRIORITY_MEMORY;
    device.network = device.bandwidth = 0;
    if (sim.model.shm)
        found(list, &device);
    return FANWIRE_OK;
}

static fanwire_status open_worker(const struct fanwire_host *host, const char *device,
                                  struct fanwire_worker **opened)
{
    struct fanwire_worker *worker = *opened = sim_allocate(sizeof(*worker));

    worker->host = host;
    worker->process = sim.current;
    worker->device = !device ? CONTROL : strcmp(device, names[MEMORY]) ? NETWORK : MEMORY;
    STAILQ_INIT(&worker->events);
    workers++;
    return FANWIRE_OK;
}

static void drop_event(struct fanwire_worker *worker)
{
    struct packet *packet = STAILQ_FIRST(&worker->events);

    STAILQ_REMOVE_HEAD(&worker->events, link);
    if (packet->event.kind == FANWIRE_EVENT_RECEIVED)
        wire_consume(packet);
    sim_free(packet);
}

static void close_worker(struct fanwire_worker *worker)
{
    const struct packet *packet;

    if (worker->process->node->listener == worker)
        worker->process->node->listener = NULL;
    for (; (packet = STAILQ_FIRST(&worker->events)); drop_event(worker)) {
        if (packet->event.kind == FANWIRE_EVENT_ACCEPTED) {
            wire_close(packet->ep);
            worker->endpoints--;
        }
    }
    if (worker->endpoints || worker->registrations)
        sim_fail("leak: a worker is closed with %u endpoints and %u registrations",
                 worker->endpoints, worker->registrations);
    sim_free(worker);
    workers--;
}

void plugin_end(void)
{
    if (workers)
        sim_fail("leak: %u workers were never closed", workers);
    for (size_t i = 0; i * NODES_PER_DESCRIPTOR < sim.node_count; i++) {
        for (int device = 0; device < DEVICE_COUNT; device++) {
            if (descriptors[i][device])
                close(descriptors[i][device]);
            descriptors[i][device] = 0;
        }
    }
}

static fanwire_status refuse(const struct fanwire_worker *worker, fanwire_status status)
{
    return worker->host->fail(worker->host, status, "%s",
                              worker->process->dead ? "this process has been killed"
                                                    : "the endpoint has failed");
}

/* An address is the endpoint itself: nothing but the host under test carries it. */
static fanwire_status ep_create(struct fanwire_worker *worker, void *user, struct fanwire_ep **ep,
                                struct fanwire_blob *address)
{
    if (worker->process->dead)
        return refuse(worker, FANWIRE_ERR_SYSTEM);
    *ep = ep_new(worker, user);
    address->length = sizeof(void *);
    memcpy(address->bytes, (void *)ep, sizeof(void *));
    return FANWIRE_OK;
}

static fanwire_status ep_connect(struct fanwire_ep *ep, const struct fanwire_blob *peer,
                                 enum fanwire_role role, const uint8_t token[FANWIRE_TOKEN_SIZE])
{
    if (ep->closing || ep->peer || peer->length != sizeof(void *))
        sim_fail("ep_connect comes twice, after ep_close, or with a malformed address");
    memcpy((void *)&ep->peer, peer->bytes, sizeof(void *));
    memcpy(ep->token, token, sizeof(ep->token));
    ep->far = ep->peer->node;
    if (role == FANWIRE_ACTIVE)
        wire_post(packet_new(ep, CALL, 0));
    return FANWIRE_OK;
}

static void ep_close(struct fanwire_ep *ep)
{
    if (ep->closing || ep->keys)
        sim_fail("an endpoint is closed twice, or before its keys are released");
    wire_close(ep);
}

static fanwire_status post(struct fanwire_ep *ep, struct fanwire_op *op, enum packet_kind kind)
{
    uint32_t limit = kind != FRAME           ? sim.model.max_transfer
                     : ep->device == CONTROL ? UINT32_MAX
                                             : sim.model.max_payload;
    struct packet *packet;

    if (ep->closing || !ep->connected || op->length > limit)
        sim_fail("a post comes before CONNECTED, after ep_close, or with too many bytes");
    if (ep->broken && sim.model.harsh)
        return refuse(ep->worker, FANWIRE_ERR_ABORTED);
    if (ep->queued >= sim.model.queue) {
        ep->refused = true;
        return FANWIRE_AGAIN;
    }
    sim_charge(ep->process, sim.model.post_cost);
    packet = packet_new(ep, kind, kind == FRAME ? op->length : 0);
    packet->length = op->length;
    packet->posted_at = sim_clock(ep->process);
    if (kind == FRAME) {
        ep->process->frames++;
        packet->event.frame.payload_length = op->length;
        packet->event.frame.header_length = op->send.header_length;
        memcpy(packet->event.frame.header, op->send.header, op->send.header_length);
    } else if (op->rma.rkey->ep == ep) {
        packet->target = op->rma.rkey->mr;
    } else {
        sim_fail("a key is used on another endpoint than its own");
    }
    if (kind != FRAME || op->length > sim.model.copy_limit) {
        packet->op = op;
        TAILQ_INSERT_TAIL(&ep->pending, packet, pending);
    } else if (op->length) {
        memcpy(packet->payload, op->data, op->length);
    }
    wire_post(packet);
    return packet->op ? FANWIRE_PENDING : FANWIRE_OK;
}

static fanwire_status post_frame(struct fanwire_ep *ep, struct fanwire_op *op)
{
    return post(ep, op, FRAME);
}

static fanwire_status post_write(struct fanwire_ep *ep, struct fanwire_op *op)
{
    return post(ep, op, WRITE);
}

static fanwire_status post_read(struct fanwire_ep *ep, struct fanwire_op *op)
{
    return post(ep, op, READ);
}

/* Now and then it stops halfway, as a stream does, and returns false. */
static bool place(const struct fanwire_host *host, struct packet *packet, bool may_pause)
{
    uint32_t end = packet->length;

    if (may_pause && !packet->placed && end > 1024 && !(sim_random(&sim.random) % 4))
        end /= 2;
    while (packet->placed < end) {
        size_t length;
        void *to =
            host->place(host, packet->ep->user, &packet->event.frame, packet->placed, &length);

        if (!length || length > packet->length - packet->placed)
            sim_fail("`place` has answered with a length of %zu", length);
        length = least(length, end - packet->placed);
        if (to)
            memcpy(to, packet->payload + packet->placed, length);
        packet->placed += length;
    }
    return end == packet->length;
}

static size_t poll_worker(struct fanwire_worker *worker, struct fanwire_event *events,
                          size_t capacity)
{
    struct packet *packet;
    size_t count = 0;

    process_count_poll();
    while (count < capacity && (packet = STAILQ_FIRST(&worker->events))) {
        enum fanwire_event_kind kind = packet->event.kind;

        if (kind == FANWIRE_EVENT_RECEIVED && !place(worker->host, packet, count))
            break;
        events[count] = packet->event;
        events[count++].user = packet->ep->user;
        worker->endpoints -= kind == FANWIRE_EVENT_CLOSED;
        drop_event(worker);
        if (kind == FANWIRE_EVENT_ACCEPTED)
            break; /* it must be adopted before its next event */
    }
    return count;
}

static bool arm(struct fanwire_worker *worker, int *fd)
{
    int *shared =
        &descriptors[(worker->process->node - sim.nodes) / NODES_PER_DESCRIPTOR][worker->device];

    if (!*shared)
        *shared = eventfd(0, EFD_CLOEXEC);
    *fd = *shared;
    return STAILQ_EMPTY(&worker->events);
}

static fanwire_status listen_at(struct fanwire_worker *worker, const struct fanwire_listen *,
                                char *addresses, size_t capacity)
{
    struct sim_node *node = worker->process->node;

    if (!worker->process->dead)
        node->listener = worker;
    snprintf(addresses, capacity, SIM_ADDRESS, (size_t)(node - sim.nodes));
    return FANWIRE_OK;
}

static fanwire_status dial(struct fanwire_worker *worker, const char *address, void *user,
                           struct fanwire_ep **ep)
{
    size_t node = strtoul(address + strcspn(address, ":") + 1, NULL, 10);

    if (node >= sim.node_count)
        sim_fail("the host dials '%s', which it was never given", address);
    if (worker->process->dead)
        return refuse(worker, FANWIRE_ERR_UNREACHABLE);
    *ep = ep_new(worker, user);
    (*ep)->far = &sim.nodes[node];
    wire_post(packet_new(*ep, CALL, 0));
    return FANWIRE_OK;
}

static void adopt(struct fanwire_ep *ep, void *user)
{
    ep->user = user;
}

const struct fanwire_plugin fanwire_plugin = {
    .abi_major = FANWIRE_PLUGIN_ABI,
    .struct_size = sizeof(fanwire_plugin),
    .name = "sim",
    .query = query,
    .open = open_worker,
    .close = close_worker,
    .ep_create = ep_create,
    .ep_connect = ep_connect,
    .ep_close = ep_close,
    .send = post_frame,
    .poll = poll_worker,
    .arm = arm,
    .mr_reg = memory_register,
    .mr_dereg = memory_deregister,
    .rkey_export = memory_export,
    .rkey_import = memory_import,
    .rkey_release = memory_release,
    .write = post_write,
    .read = post_read,
    .listen = listen_at,
    .dial = dial,
    .adopt = adopt,
    .rkey_maps = memory_maps,
};
