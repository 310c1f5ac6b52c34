/* What the caller can learn of peers and devices. */
#include "peer.h"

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

static void describe(const struct fw_peer *peer, struct fanwire_peer_info *info)
{
    info->status = peer->status;
    info->bytes_sent = peer->counters.bytes_sent;
    info->bytes_received = peer->counters.bytes_received;
    info->bytes_direct = peer->counters.bytes_direct;
    info->connections = peer->counters.connections;
    for (unsigned i = 0; i < peer->lane_count; i++) {
        const struct fw_device *carrier = peer->lanes[i]->carrier;

        if (carrier && !i)
            fw_append(info->transport, sizeof(info->transport), "%s", carrier->transport->name);
        if (carrier)
            fw_append(info->device, sizeof(info->device), "%s%s", i ? "+" : "", carrier->name);
    }
}

fanwire_status fanwire_peer_query(fanwire_context *context, uint32_t peer,
                                  struct fanwire_peer_info *info)
{
    struct fanwire_peer_info found = {.size = sizeof(found)};
    const struct fw_peer *it;
    fanwire_status status;

    fw_enter(context);
    status = fw_peer_check(context, peer);
    if ((it = fw_peer_find(context, peer)))
        describe(it, &found);
    fw_unlock(context);
    return status ? status : fw_fill_in(info, &found);
}

fanwire_status fanwire_device_query(fanwire_context *context, size_t index,
                                    struct fanwire_device_info *info)
{
    struct fanwire_device_info found = {.size = sizeof(found)};
    const struct fw_worker *worker;

    if (index >= context->worker_count)
        return fw_fail(FANWIRE_ERR_NOT_FOUND, "there are only %zu devices", context->worker_count);
    worker = &context->workers[index];
    fw_append(found.transport, sizeof(found.transport), "%s", worker->device->transport->name);
    fw_append(found.device, sizeof(found.device), "%s", worker->device->name);
    fw_enter(context);
    found.bytes_sent = worker->counters.bytes_sent;
    found.bytes_received = worker->counters.bytes_received;
    found.bytes_direct = worker->counters.bytes_direct;
    found.connections = worker->counters.connections;
    found.registrations = worker->registrations;
    fw_unlock(context);
    return fw_fill_in(info, &found);
}

static fanwire_status find_native(fanwire_context *context, const char *device, const char *type,
                                  void **handle)
{
    struct fw_worker *worker;
    fanwire_status status;

    if ((status = fw_worker_find(context, device, &worker)) ||
        (status = fw_worker_open(context, worker)))
        return status;
    if (!(*handle = worker->plugin->native ? worker->plugin->native(worker->handle, type) : NULL))
        return fw_fail(FANWIRE_ERR_UNSUPPORTED, "%s/%s has no handle of the type '%s'",
                       worker->device->transport->name, worker->device->name, type);
    return FANWIRE_OK;
}

fanwire_status fanwire_native(fanwire_context *context, const char *device, const char *type,
                              void **handle)
{
    if (!type || !handle)
        return fw_fail(FANWIRE_ERR_INVALID, "a native handle needs a type and a place");
    fw_enter(context);
    return fw_leave(context, find_native(context, device ? device : "", type, handle));
}
