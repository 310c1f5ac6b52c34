/* The life of an endpoint, and the calls that apply to any. */
#include "endpoint.h"
#include "core/operation.h"

static void describe(const struct fw_endpoint *endpoint, enum fanwire_endpoint_state state,
                     struct fanwire_endpoint_info *info)
{
    *info = (struct fanwire_endpoint_info){
        .size = sizeof(*info),
        .state = state,
        .status = state == FANWIRE_ENDPOINT_CLOSED ? endpoint->peer->status : FANWIRE_OK,
        .length = endpoint->length,
    };
    memcpy(info->data, endpoint->data, endpoint->length);
}

void fw_endpoint_report(const struct fw_endpoint *endpoint, enum fanwire_endpoint_state state,
                        fanwire_endpoint_fn *handler, void *user)
{
    fanwire_context *context = endpoint->peer->context;
    struct fanwire_endpoint_info info;
    uint32_t id = endpoint->id;

    describe(endpoint, state, &info);
    fw_unlock(context);
    handler(user, id, &info);
    fw_enter(context);
}

static void report(const struct fw_endpoint *endpoint, enum fanwire_endpoint_state state)
{
    const fanwire_context *context = endpoint->peer->context;

    fw_endpoint_report(endpoint, state, context->endpoint_handler, context->endpoint_user);
}

static void report_connected(struct fw_task *task)
{
    report(FW_CONTAINER(task, struct fw_endpoint, connected), FANWIRE_ENDPOINT_CONNECTED);
}

static void report_closed(struct fw_task *task)
{
    report(FW_CONTAINER(task, struct fw_endpoint, closed), FANWIRE_ENDPOINT_CLOSED);
}

static void enter(struct fw_endpoint *endpoint, enum fanwire_endpoint_state state,
                  struct fw_task *callback)
{
    fanwire_context *context = endpoint->peer->context;

    endpoint->state = state;
    context->progress.news++;
    if (endpoint->users && context->endpoint_handler && !context->closing)
        fw_call_back(context, callback);
}

static void time_out(struct fw_task *task)
{
    struct fw_endpoint *endpoint = FW_CONTAINER(task, struct fw_endpoint, deadline.task);

    fw_peer_fail(endpoint->peer, FANWIRE_ERR_TIMEOUT, "%s has not been %s in time",
                 fw_name(endpoint->id).text, endpoint->awaits_call ? "called" : "accepted");
}

void fw_endpoint_begin(struct fw_endpoint *endpoint, int timeout_ms)
{
    fanwire_context *context = endpoint->peer->context;

    endpoint->state = FANWIRE_ENDPOINT_CONNECTING;
    endpoint->peer->unused = false;
    fw_timer_start(context, &endpoint->deadline,
                   timeout_ms < 0 ? fw_number(&context->env, FW_OPTION_START_TIMEOUT)
                                  : timeout_ms * FW_MS);
}

struct fw_endpoint *fw_endpoint_wrap(struct fw_peer *peer)
{
    struct fw_endpoints *endpoints = fw_endpoints_of(peer->context);
    struct fw_endpoint *endpoint = malloc(sizeof(*endpoint));

    if (!endpoint)
        return NULL;
    *endpoint = (struct fw_endpoint){.id = peer->id,
                                     .peer = peer,
                                     .deadline.task.run = time_out,
                                     .connected.run = report_connected,
                                     .closed.run = report_closed,
                                     .member = FANWIRE_NOBODY};
    if (!fw_idmap_add(&endpoints->by_id, endpoint)) {
        free(endpoint);
        return NULL;
    }
    TAILQ_INSERT_TAIL(&endpoints->all, endpoint, link);
    fw_random(&peer->context->env, endpoint->token, FW_TOKEN);
    return endpoint;
}

fanwire_status fw_endpoint_device(fanwire_context *context, const char *name,
                                  char device[FW_FULL_NAME])
{
    struct fw_worker *worker;
    fanwire_status status = fw_worker_find(context, name ? name : "", &worker);

    if (!status)
        snprintf(device, FW_FULL_NAME, "%s", name ? name : "");
    return status;
}

fanwire_status fw_endpoint_new(fanwire_context *context, const char *device,
                               struct fw_endpoint **endpoint)
{
    char name[FW_FULL_NAME];
    struct fw_peer *peer;
    fanwire_status status;

    if ((status = fw_endpoint_device(context, device, name)) ||
        (status = fw_guest_new(context, &peer)))
        return status;
    if (!(*endpoint = fw_endpoint_wrap(peer))) {
        fw_guest_dismiss(peer);
        return fw_no_memory();
    }
    memcpy(peer->device, name, sizeof(name));
    (*endpoint)->users = 1;
    return FANWIRE_OK;
}

static void forget(struct fw_endpoint *endpoint)
{
    fanwire_context *context = endpoint->peer->context;

    fw_timer_stop(context, &endpoint->deadline);
    fw_task_cancel(&endpoint->connected);
    fw_task_cancel(&endpoint->closed);
    fw_connector_forget(endpoint);
    fw_idmap_remove(&fw_endpoints_of(context)->by_id, endpoint);
    TAILQ_REMOVE(&fw_endpoints_of(context)->all, endpoint, link);
    free(endpoint);
}

void fw_endpoint_free(struct fw_endpoint *endpoint)
{
    struct fw_peer *peer = endpoint->peer;

    endpoint->users = 0;
    fw_endpoint_unpark(endpoint);
    forget(endpoint);
    fw_guest_dismiss(peer);
}

static struct fw_endpoint *endpoint_of(const struct fw_peer *peer)
{
    return fw_idmap_find(&fw_endpoints_of(peer->context)->by_id, peer->id);
}

fanwire_status fw_endpoint_find(fanwire_context *context, uint32_t id,
                                struct fw_endpoint **endpoint)
{
    *endpoint = fw_idmap_find(&fw_endpoints_of(context)->by_id, id);
    if (!*endpoint || !(*endpoint)->users)
        return fw_fail(FANWIRE_ERR_INVALID, "%#x is not an endpoint, or has been released", id);
    return FANWIRE_OK;
}

fanwire_status fw_endpoint_find_fresh(fanwire_context *context, uint32_t id,
                                      struct fw_endpoint **endpoint)
{
    fanwire_status status = fw_endpoint_find(context, id, endpoint);

    if (!status && (*endpoint)->state != FANWIRE_ENDPOINT_CREATED)
        return fw_fail(FANWIRE_ERR_STATE, "%s has been used; an endpoint connects only once",
                       fw_name(id).text);
    return status;
}

fanwire_status fanwire_endpoint_create(fanwire_context *context, const char *device,
                                       uint32_t *endpoint)
{
    struct fw_endpoint *it;
    fanwire_status status;

    if (!endpoint)
        return fw_fail(FANWIRE_ERR_INVALID, "there is no place for the endpoint");
    fw_enter(context);
    if (!(status = fw_endpoint_new(context, device, &it)))
        *endpoint = it->id;
    return fw_leave(context, status);
}

fanwire_status fanwire_endpoint_query(fanwire_context *context, uint32_t endpoint,
                                      struct fanwire_endpoint_info *info)
{
    struct fanwire_endpoint_info found;
    struct fw_endpoint *it;
    fanwire_status status;

    fw_enter(context);
    if (!(status = fw_endpoint_find(context, endpoint, &it)))
        describe(it, it->state, &found);
    fw_unlock(context);
    return status ? status : fw_fill_in(info, &found);
}

fanwire_status fanwire_endpoint_wait(fanwire_context *context, uint32_t endpoint, int timeout_ms)
{
    struct fw_endpoint *it;
    fanwire_status status;

    fw_enter(context);
    if (!(status = fw_endpoint_find(context, endpoint, &it)))
        status = fw_peer_await(context, endpoint, timeout_ms);
    return fw_leave(context, status);
}

static fanwire_status import(const struct fw_peer *peer, struct fanwire_handle *packed)
{
    struct fw_handle handle;

    if (fw_handle_unpack(packed, &handle))
        return FANWIRE_ERR_INVALID;
    if (peer->incarnation && peer->incarnation != handle.incarnation)
        return fw_fail(FANWIRE_ERR_INVALID, "the region is not at the other end of %s",
                       fw_name(peer->id).text);
    handle.owner = peer->id;
    fw_handle_pack(&handle, packed);
    return FANWIRE_OK;
}

fanwire_status fanwire_endpoint_import(fanwire_context *context, uint32_t endpoint,
                                       struct fanwire_handle *handle)
{
    struct fw_endpoint *it;
    fanwire_status status;

    fw_enter(context);
    if (!(status = fw_endpoint_find(context, endpoint, &it)))
        status = import(it->peer, handle);
    fw_unlock(context);
    return status;
}

fanwire_status fanwire_endpoint_disconnect(fanwire_context *context, uint32_t endpoint)
{
    struct fw_endpoint *it;
    fanwire_status status;

    fw_enter(context);
    if (!(status = fw_endpoint_find(context, endpoint, &it)))
        fw_peer_fail(it->peer, FANWIRE_ERR_CANCELLED, "%s has been disconnected",
                     fw_name(endpoint).text);
    return fw_leave(context, status);
}

fanwire_status fanwire_endpoint_release(fanwire_context *context, uint32_t endpoint)
{
    struct fw_endpoint *it;
    fanwire_status status;

    fw_enter(context);
    if (!(status = fw_endpoint_find(context, endpoint, &it)) && !--it->users)
        fw_endpoint_free(it);
    return fw_leave(context, status);
}

static void peer_connected(struct fw_peer *peer)
{
    struct fw_endpoint *endpoint = endpoint_of(peer);

    if (endpoint)
        enter(endpoint, FANWIRE_ENDPOINT_CONNECTED, &endpoint->connected);
}

/* Nobody would release what the application does not know of. */
static void peer_gone(struct fw_peer *peer)
{
    struct fw_endpoint *endpoint = endpoint_of(peer);

    if (endpoint && endpoint->users) {
        fw_timer_stop(peer->context, &endpoint->deadline);
        enter(endpoint, FANWIRE_ENDPOINT_CLOSED, &endpoint->closed);
        endpoint->awaits_call = false;
        fw_endpoint_unpark(endpoint);
    } else if (endpoint) {
        fw_endpoint_free(endpoint);
    } else if (fw_is_guest(peer->id)) {
        fw_guest_dismiss(peer);
    }
}

static void set_up(fanwire_context *context)
{
    TAILQ_INIT(&fw_endpoints_of(context)->all);
    TAILQ_INIT(&fw_endpoints_of(context)->connectors);
}

static void shut_down(fanwire_context *context)
{
    fanwire_connector *connector;

    TAILQ_FOREACH (connector, &fw_endpoints_of(context)->connectors, link)
        fw_connector_shut(connector);
}

static void release(fanwire_context *context)
{
    FW_FOREACH_SAFE (endpoint, &fw_endpoints_of(context)->all, link)
        forget(endpoint);
    FW_FOREACH_SAFE (connector, &fw_endpoints_of(context)->connectors, link)
        free(connector);
}

const struct fw_component fw_endpoints_component = {
    .state_size = sizeof(struct fw_endpoints),
    .set_up = set_up,
    .receive_aside = fw_endpoint_receive,
    .peer_connected = peer_connected,
    .peer_gone = peer_gone,
    .shut_down = shut_down,
    .release = release,
};
