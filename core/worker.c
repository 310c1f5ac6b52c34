/* The devices that carry data, and where their events go. */
#include "transfer.h"

enum { BATCH = 64 };

fanwire_status fw_workers_init(fanwire_context *context)
{
    const struct fw_transport *transport;
    const struct fw_device *device;
    size_t count = 0;

    TAILQ_FOREACH (transport, &context->catalog.transports, link)
        count += transport->device_count;
    if (!(context->workers = calloc(count + 1, sizeof(*context->workers))))
        return fw_no_memory();
    context->least_payload = UINT32_MAX;
    TAILQ_FOREACH (transport, &context->catalog.transports, link) {
        TAILQ_FOREACH (device, &transport->devices, link) {
            struct fw_worker *worker = &context->workers[context->worker_count];

            if (!device->for_data || context->worker_count == FW_MAX_WORKERS)
                continue;
            worker->device = device;
            worker->plugin = &transport->plugin;
            worker->host = transport->host;
            worker->host.table.place = fw_channel_place;
            worker->host.table.hold = fw_channel_hold;
            context->least_payload = fw_min(context->least_payload, device->info.max_payload);
            context->worker_count++;
        }
    }
    return FANWIRE_OK;
}

static bool are_rivals(const struct fw_worker *a, const struct fw_worker *b)
{
    const struct fanwire_device *x = &a->device->info, *y = &b->device->info;

    return a->plugin == b->plugin && x->pci && y->pci && x->priority == y->priority &&
           x->bandwidth == y->bandwidth && a->distance == b->distance;
}

void fw_workers_rank(fanwire_context *context)
{
    struct fw_worker *workers = context->workers, *end = workers + context->worker_count;
    size_t adapters = 0;

    context->may_stripe = fw_routes_may_stripe(context);
    for (const struct fw_worker *it = workers; it < end; it++)
        adapters += it->device->info.pci != NULL;
    for (struct fw_worker *it = workers; it < end; it++)
        it->distance =
            fw_locality_distance(&context->locality, adapters > 1 ? it->device->info.pci : NULL);
    for (struct fw_worker *it = workers; it < end; it++) {
        unsigned before = 0, count = 0;

        for (const struct fw_worker *other = workers; other < end; other++) {
            before += other < it && are_rivals(other, it);
            count += are_rivals(other, it);
        }
        if (count)
            it->turn = (before + count - fw_locality_spread(context->self->id, count)) % count;
    }
}

fanwire_status fw_worker_open(fanwire_context *context, struct fw_worker *worker)
{
    struct fanwire_worker *handle;
    fanwire_status status;

    if (worker->handle)
        return FANWIRE_OK;
    if ((status = worker->plugin->open(&worker->host.table, worker->device->name, &handle)))
        return status;
    if ((status = fw_bell_watch_worker(&context->progress.bell, worker->plugin, handle))) {
        worker->plugin->close(handle);
        return status;
    }
    worker->handle = handle;
    worker->next_open = context->open_workers;
    context->open_workers = worker;
    return FANWIRE_OK;
}

fanwire_status fw_worker_find(fanwire_context *context, const char *name, struct fw_worker **worker)
{
    char choices[512] = "";

    *worker = NULL;
    for (struct fw_worker *it = context->workers; it < context->workers + context->worker_count;
         it++) {
        fw_append(choices, sizeof(choices), " %s/%s", it->device->transport->name,
                  it->device->name);
        if (strlen(name) < FW_FULL_NAME && fw_device_is(it->device, name) &&
            (!*worker || fw_device_compare(it->device, (*worker)->device) < 0))
            *worker = it;
    }
    if (!*worker)
        return fw_fail(FANWIRE_ERR_NOT_FOUND, "member %u has no device '%.100s'; it allows%s",
                       context->self->id, name, choices);
    return FANWIRE_OK;
}

void fw_workers_free(fanwire_context *context)
{
    for (struct fw_worker *worker = context->open_workers; worker; worker = worker->next_open)
        worker->plugin->close(worker->handle);
    free(context->workers);
    free(context->detour);
}

bool fw_can_map(const fanwire_context *context)
{
    const struct fw_device *best = NULL;

    for (size_t i = 0; i < context->worker_count; i++)
        if (!best || fw_device_compare(context->workers[i].device, best) < 0)
            best = context->workers[i].device;
    return best && best->info.capabilities & FANWIRE_CAP_MAP;
}

static void handle(const struct fanwire_event *event)
{
    struct fw_lane *lane = event->user;

    if (event->kind == FANWIRE_EVENT_DONE) {
        fw_channel_done(lane, event->op, event->status);
    } else if (event->kind == FANWIRE_EVENT_CLOSED) {
        fw_link_closed(lane);
    } else if (event->kind == FANWIRE_EVENT_NOTICE && !lane->peer->status) {
        /* Also from an endpoint that is closing: unlike a frame, it will not be sent again. */
        fw_transfer_notice(lane->peer, event->notice, !(event->notice & FW_COMPONENT_NOTICE));
    } else if (lane->link.closing || lane->peer->status) {
        return;
    } else if (event->kind == FANWIRE_EVENT_RECEIVED) {
        fw_channel_receive(lane, &event->frame);
    } else if (event->kind == FANWIRE_EVENT_WRITABLE) {
        fw_channel_unblock(lane);
    } else if (event->kind == FANWIRE_EVENT_CONNECTED) {
        fw_link_connected(lane);
    } else if (event->kind == FANWIRE_EVENT_FAILED) {
        fw_link_break(lane, true, event->reason);
    }
}

bool fw_worker_poll(struct fw_worker *worker)
{
    struct fanwire_event events[BATCH];
    size_t count = worker->plugin->poll(worker->handle, events, BATCH);

    for (size_t i = 0; i < count; i++)
        handle(&events[i]);
    return count;
}

[[gnu::flatten]] bool fw_workers_poll(fanwire_context *context, unsigned tries)
{
    struct fw_progress *progress = &context->progress;
    bool moved = progress->landed = false;

    do {
        for (struct fw_worker *it = context->open_workers; it; it = it->next_open)
            moved |= fw_worker_poll(it);
        moved |= progress->landed;
    } while (!moved && --tries && !progress->lock.contenders);
    return moved;
}
