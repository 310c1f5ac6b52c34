/* The workers of the control channel: the context's own, and one for each port of a connector. */
#include "internal.h"

enum { BATCH = 32 };

static void port_free(struct fw_control *control, struct port *port)
{
    if (port->worker)
        control->plugin->close(port->worker);
    TAILQ_REMOVE(&control->ports, port, link);
    free(port);
}

static fanwire_status port_new(struct fw_control *control, struct port **out)
{
    struct port *port = calloc(1, sizeof(*port));
    struct fanwire_worker *worker;
    fanwire_status status;

    if (!port)
        return fw_no_memory();
    TAILQ_INSERT_TAIL(&control->ports, port, link);
    if (!(status = control->plugin->open(&control->host.table, NULL, &worker))) {
        port->worker = worker;
        status = fw_bell_watch_worker(&control->bell, control->plugin, worker);
    }
    if (status)
        port_free(control, port);
    else
        *out = port;
    return status;
}

/* Of several addresses, the first says where to listen. */
static fanwire_status listen_on(struct fw_control *control, struct port *port, const char *device,
                                const char *address, const char *near)
{
    const char *names[FW_MAX_DEVICES + 1] = {NULL}, *given = address ? address : near;
    struct fanwire_listen where = {.size = sizeof(where), .devices = names};
    const struct fw_device *it;
    char first[FW_MAX_ADDRESSES], found[FW_MAX_ADDRESSES];
    fanwire_status status;
    size_t count = 0;

    if (given) {
        snprintf(first, sizeof(first), "%.*s", (int)strcspn(given, "+"), given);
        *(address ? &where.address : &where.near) = first;
    }
    /* A device of another transport says nothing about the interface. */
    for (int any = 0; any < 2 && !count; any++)
        TAILQ_FOREACH (it, &control->host.transport->devices, link)
            if (it->for_control && (any || fw_device_is(it, device)))
                names[count++] = it->name;
    if (!(status = control->plugin->listen(port->worker, &where, found, sizeof(found))))
        memcpy(port->addresses, found, strlen(found) + 1);
    return status;
}

fanwire_status port_open_home(struct fw_control *control)
{
    return control->home ? FANWIRE_OK : port_new(control, &control->home);
}

fanwire_status port_listen_at_home(struct fw_control *control, const char *address,
                                   const char *near)
{
    fanwire_status status = port_open_home(control);

    if (status || *control->home->addresses)
        return status;
    return listen_on(control, control->home, "", address, near);
}

fanwire_status fw_control_bind(struct fw_control *control, const char *device, const char *address,
                               uint64_t *id, char addresses[FW_MAX_ADDRESSES])
{
    struct port *port;
    fanwire_status status;

    pthread_mutex_lock(&control->lock);
    if (!(status = control_need_key(control)) && !(status = port_new(control, &port))) {
        if ((status = listen_on(control, port, device, address, NULL))) {
            port_free(control, port);
        } else {
            *id = port->id = ++control->serial;
            memcpy(addresses, port->addresses, FW_MAX_ADDRESSES);
        }
    }
    control_unlock_and_wake(control);
    return status;
}

void fw_control_unbind(struct fw_control *control, uint64_t id)
{
    struct port *port;

    pthread_mutex_lock(&control->lock);
    TAILQ_FOREACH (port, &control->ports, link) {
        if (port->id != id)
            continue;
        port->closed = true;
        if (control->plugin->unlisten)
            control->plugin->unlisten(port->worker);
    }
    control_unlock_and_wake(control);
}

bool ports_poll(struct fw_control *control)
{
    bool moved = false;

    FW_FOREACH_SAFE (port, &control->ports, link) {
        struct fanwire_event events[BATCH];
        size_t count = control->plugin->poll(port->worker, events, BATCH);

        for (size_t i = 0; i < count; i++)
            connection_handle(control, port, &events[i]);
        moved |= count > 0;
        if (port->closed && !port->connections)
            port_free(control, port);
    }
    return moved;
}

uint64_t ports_arm(struct fw_control *control)
{
    const struct port *port;
    int fd;

    TAILQ_FOREACH (port, &control->ports, link) {
        if (!control->plugin->arm)
            return fw_now(control->env) + FW_MS;
        if (!control->plugin->arm(port->worker, &fd))
            return 0;
    }
    return FW_NEVER;
}

void ports_free(struct fw_control *control)
{
    FW_FOREACH_SAFE (port, &control->ports, link)
        port_free(control, port);
}
