/* Which pairs of devices could join two peers, best first. */
#include "peer.h"

/*
 * Hosts with many interfaces have a great many pairs, and the hopeless ones each cost a timeout.
 * Past this many of a transport, only those that bring in a device at both ends are kept.
 */
enum { ROUTES_PER_TRANSPORT = 8 };

/* A rail adds little unless it has at least this share of the first lane's speed. */
enum { LEAST_SHARE = 4 };

struct remote_device {
    char transport[FW_TRANSPORT_NAME], name[FW_DEVICE_NAME];
    uint32_t capabilities;
    uint64_t network, bandwidth;
    unsigned distance, turn;
};

/* One that the peer may not use keeps its place, with a transport that nobody has. */
void fw_routes_describe(const struct fw_peer *peer, struct fw_writer *out)
{
    const fanwire_context *context = peer->context;

    fw_write64(out, context->self->host);
    fw_write8(out, fw_number(&context->env, FW_OPTION_RAILS));
    fw_write32(out, context->worker_count);
    for (size_t i = 0; i < context->worker_count; i++) {
        const struct fw_device *device = context->workers[i].device;

        fw_write_text(out, fw_device_is(device, peer->device) ? device->transport->name : "");
        fw_write_text(out, device->name);
        fw_write32(out, device->info.capabilities);
        fw_write64(out, device->info.network);
        fw_write64(out, device->info.bandwidth);
        fw_write8(out, context->workers[i].distance);
        fw_write8(out, context->workers[i].turn);
    }
}

static bool read_device(struct fw_reader *in, struct remote_device *device)
{
    fw_read_text(in, device->transport, sizeof(device->transport));
    fw_read_text(in, device->name, sizeof(device->name));
    device->capabilities = fw_read32(in);
    device->network = fw_read64(in);
    device->bandwidth = fw_read64(in);
    device->distance = fw_read8(in);
    device->turn = fw_read8(in);
    return !in->bad;
}

static bool can_pair(const struct fw_device *ours, const struct remote_device *theirs,
                     bool same_host)
{
    uint32_t local = ours->info.capabilities & FANWIRE_CAP_SAME_HOST;

    return !strcmp(ours->transport->name, theirs->transport) &&
           local == (theirs->capabilities & FANWIRE_CAP_SAME_HOST) && (same_host || !local);
}

#define PREFER_LESS(x, y) \
    if ((x) != (y))       \
    return (x) < (y) ? -1 : 1

int fw_device_compare(const struct fw_device *a, const struct fw_device *b)
{
    PREFER_LESS(a->transport->order, b->transport->order);
    PREFER_LESS(b->info.priority, a->info.priority);
    return 0;
}

static int compare_routes(const void *first, const void *second)
{
    const struct fw_route *a = first, *b = second;
    const struct fw_device *x = a->worker->device, *y = b->worker->device;

    PREFER_LESS(fw_device_compare(x, y), 0);
    PREFER_LESS(b->same_network, a->same_network);
    PREFER_LESS(x->order, y->order);
    PREFER_LESS(b->bandwidth, a->bandwidth);
    PREFER_LESS(a->distance, b->distance);
    PREFER_LESS(a->turn, b->turn);
    PREFER_LESS(b->same_name, a->same_name);
    PREFER_LESS(a->worker, b->worker);
    PREFER_LESS(a->remote, b->remote);
    return 0;
}

/* "eth0:v6" is another address of "eth0", whereas "mlx5_0:1" and "mlx5_0:2" are two ports. */
static bool same_port(const char *a, const char *b)
{
    size_t length = fw_min(strlen(a), strlen(b));

    return !strncmp(a, b, length) && strchr(":", a[length]) && strchr(":", b[length]);
}

static bool share_a_port(const struct fw_route *a, const struct fw_route *b)
{
    return a->worker->plugin == b->worker->plugin &&
           (same_port(a->worker->device->name, b->worker->device->name) ||
            same_port(a->remote_name, b->remote_name));
}

static bool could_be_rails(const struct fw_device *a, const struct fw_device *b)
{
    return a->transport == b->transport && !same_port(a->name, b->name) &&
           !((a->info.capabilities | b->info.capabilities) & FANWIRE_CAP_SAME_HOST);
}

bool fw_routes_may_stripe(const fanwire_context *context)
{
    for (size_t i = 0; i < context->worker_count; i++)
        for (size_t j = 0; j < i; j++)
            if (could_be_rails(context->workers[i].device, context->workers[j].device))
                return fw_number(&context->env, FW_OPTION_RAILS) > 1;
    return false;
}

/* The routes before the first lane's have failed. */
const struct fw_route *fw_routes_find_rail(const struct fw_peer *peer)
{
    const struct fw_link *first = &peer->lanes[0]->link;

    for (size_t i = first->next_route; i < peer->route_count; i++) {
        const struct fw_route *route = &peer->routes[i];
        bool adds = route->same_network &&
                    route->bandwidth >= first->route.bandwidth / LEAST_SHARE &&
                    could_be_rails(route->worker->device, first->route.worker->device);

        for (unsigned lane = 0; lane < peer->lane_count; lane++)
            adds &= !share_a_port(route, &peer->lanes[lane]->link.route);
        if (adds)
            return route;
    }
    return NULL;
}

void fw_routes_remember(struct fw_peer *peer, const char *format, ...)
{
    char *before = peer->failures, text[FW_MESSAGE_SIZE];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    if (asprintf(&peer->failures, "%s%s%s", before ? before : "", before ? "; " : "", text) < 0)
        peer->failures = NULL;
    free(before);
}

static size_t keep_the_best(struct fw_route *routes, size_t count)
{
    size_t kept = 0;

    qsort(routes, count, sizeof(*routes), compare_routes);
    for (size_t i = 0; i < count; i++) {
        size_t rivals = 0;

        routes[i].disjoint = routes[i].same_network;
        for (size_t j = 0; j < kept; j++) {
            rivals += routes[j].worker->plugin == routes[i].worker->plugin;
            routes[i].disjoint &= !routes[j].disjoint || !share_a_port(&routes[j], &routes[i]);
        }
        if (rivals < ROUTES_PER_TRANSPORT || routes[i].disjoint)
            routes[kept++] = routes[i];
    }
    return kept;
}

static void explain_no_route(struct fw_peer *peer, const char *theirs, bool same_host)
{
    const fanwire_context *context = peer->context;
    char ours[256] = "";

    for (size_t i = 0; i < context->worker_count; i++)
        if (fw_device_is(context->workers[i].device, peer->device))
            fw_append(ours, sizeof(ours), " %s/%s", context->workers[i].device->transport->name,
                      context->workers[i].device->name);
    fw_routes_remember(peer,
                       "they are on %s; one allows%s and the other%s; see FANWIRE_TRANSPORTS and "
                       "FANWIRE_DEVICES",
                       same_host ? "one host" : "different hosts", ours, theirs);
}

/* Returns false if the description is malformed. */
bool fw_routes_choose(struct fw_peer *peer, struct fw_reader *description)
{
    const fanwire_context *context = peer->context;
    bool same_host = fw_read64(description) == context->self->host;
    unsigned rails = fw_read8(description);
    uint32_t count = fw_read32(description);
    struct fw_route *routes;
    char list[256] = "";

    if (count > FW_MAX_WORKERS || peer->routes)
        return false;
    peer->max_lanes = fw_min(rails, fw_number(&context->env, FW_OPTION_RAILS));
    peer->routes = calloc(count * context->worker_count + 1, sizeof(*peer->routes));
    if (!peer->routes) {
        fw_peer_out_of_memory(peer);
        return true;
    }
    for (uint32_t remote = 0; remote < count; remote++) {
        struct remote_device theirs;

        if (!read_device(description, &theirs))
            return false;
        if (*theirs.transport)
            fw_append(list, sizeof(list), " %s/%s", theirs.transport, theirs.name);
        for (size_t i = 0; i < context->worker_count; i++) {
            const struct fanwire_device *ours = &context->workers[i].device->info;
            struct fw_route *route = &peer->routes[peer->route_count];

            if (!can_pair(context->workers[i].device, &theirs, same_host) ||
                !fw_device_is(context->workers[i].device, peer->device))
                continue;
            route->worker = &context->workers[i];
            route->remote = remote;
            route->bandwidth = fw_min(ours->bandwidth, theirs.bandwidth);
            route->distance = context->workers[i].distance + theirs.distance;
            route->turn = context->workers[i].turn + theirs.turn;
            route->same_network = ours->network == theirs.network;
            route->same_name = !strcmp(ours->name, theirs.name);
            memcpy(route->remote_name, theirs.name, sizeof(theirs.name));
            peer->route_count++;
        }
    }
    peer->route_count = keep_the_best(peer->routes, peer->route_count);
    if ((routes = realloc(peer->routes, (peer->route_count + 1) * sizeof(*routes))))
        peer->routes = routes;
    if (!peer->route_count)
        explain_no_route(peer, list, same_host);
    return !description->bad;
}
