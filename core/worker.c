/* The devices that carry data, and where their events go. */
#include "transfer.h"

enum {
    BATCH = 64
};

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

void fw_workers_free(fanwire_context *context)
{
    for (struct fw_worker *worker = context->open_workers; worker; worker = worker->next_open)
        worker->plugin->close(worker->handle);
    free(context->workers);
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
    struct fw_peer *peer = event->user;

    if (event->kind == FANWIRE_EVENT_DONE) {
        fw_channel_done(peer, event->op, event->status);
    } else if (event->kind == FANWIRE_EVENT_CLOSED) {
        fw_link_closed(peer);
    } else if (event->kind == FANWIRE_EVENT_NOTICE && !peer->status) {
        /* Also from an endpoint that is closing: unlike a frame, it will not be sent again. */
        fw_transfer_notice(peer, event->notice);
    } else if (peer->link.closing || peer->status) {
        return;
    } else if (event->kind == FANWIRE_EVENT_RECEIVED) {
        fw_channel_receive(peer, &event->frame);
    } else if (event->kind == FANWIRE_EVENT_WRITABLE) {
        peer->channel.blocked = false;
        fw_peer_touch(peer);
    } else if (event->kind == FANWIRE_EVENT_CONNECTED) {
        fw_link_connected(peer);
    } else if (event->kind == FANWIRE_EVENT_FAILED) {
        fw_link_break(peer, true, event->reason);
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
