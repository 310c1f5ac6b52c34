/* The connector: a port of the control channel, whose callers the application answers. */
#include "endpoint.h"

void fw_connector_forget(struct fw_endpoint *caller)
{
    if (!caller->connector)
        return;
    fw_task_cancel(&caller->arrival);
    TAILQ_REMOVE(&caller->connector->callers, caller, of_connector);
    caller->connector->caller_count--;
    caller->connector = NULL;
}

static void announce(struct fw_task *task)
{
    struct fw_endpoint *caller = FW_CONTAINER(task, struct fw_endpoint, arrival);
    const fanwire_connector *connector = caller->connector;
    struct fw_endpoints *endpoints = fw_endpoints_of(connector->context);

    caller->users = 1;
    endpoints->calling_back = connector;
    fw_endpoint_report(caller, FANWIRE_ENDPOINT_CALLER, connector->handler, connector->user);
    endpoints->calling_back = NULL;
}

void fw_connector_take(struct fw_endpoint *caller)
{
    fanwire_context *context = caller->peer->context;
    fanwire_connector *it;

    TAILQ_FOREACH (it, &fw_endpoints_of(context)->connectors, link)
        if (it->state == FW_LISTENING && it->port == caller->peer->origin.port)
            break;
    if (!it || it->caller_count == FANWIRE_MAX_CALLERS) {
        fw_endpoint_reject(caller, FANWIRE_ERR_REFUSED,
                           it ? "too many callers are waiting" : "no connector listens there", NULL,
                           0);
        return;
    }
    caller->connector = it;
    caller->arrival.run = announce;
    TAILQ_INSERT_TAIL(&it->callers, caller, of_connector);
    it->caller_count++;
    context->progress.news++;
    if (it->handler)
        fw_call_back(context, &caller->arrival);
}

void fw_connector_shut(fanwire_connector *connector)
{
    FW_FOREACH_SAFE (caller, &connector->callers, of_connector)
        fw_endpoint_reject(caller, FANWIRE_ERR_REFUSED, "the connector has been closed", NULL, 0);
    if (connector->state == FW_BOUND || connector->state == FW_LISTENING)
        fw_control_unbind(connector->context->control, connector->port);
    connector->state = FW_SHUT;
}

static fanwire_status check_open(const fanwire_connector *connector)
{
    return connector->state == FW_SHUT ? fw_fail(FANWIRE_ERR_STATE, "the connector is closed")
                                       : FANWIRE_OK;
}

static fanwire_status check_state(const fanwire_connector *connector, unsigned wanted)
{
    static const char *const too_early[] = {"is not bound; call fanwire_connector_bind first",
                                            "does not listen; call fanwire_connector_listen first"};
    static const char *const too_late[] = {"", "is bound already", "listens already", "is closed"};

    if (connector->state == wanted)
        return FANWIRE_OK;
    return fw_fail(FANWIRE_ERR_STATE, "the connector %s",
                   (connector->state < wanted ? too_early : too_late)[connector->state]);
}

static fanwire_status check_data(const void *data, size_t length)
{
    if (length > FANWIRE_MAX_PRIVATE_DATA)
        return fw_fail(FANWIRE_ERR_LIMIT, "%zu bytes of private data are over the limit of %d",
                       length, FANWIRE_MAX_PRIVATE_DATA);
    return length && !data ? fw_fail(FANWIRE_ERR_INVALID, "the private data is NULL") : FANWIRE_OK;
}

fanwire_status fanwire_connector_create(fanwire_context *context, const char *device,
                                        fanwire_connector **connector)
{
    fanwire_connector *it;
    fanwire_status status;

    if (!connector)
        return fw_fail(FANWIRE_ERR_INVALID, "there is no place for the connector");
    if (!(it = calloc(1, sizeof(*it))))
        return fw_no_memory();
    it->context = context;
    TAILQ_INIT(&it->callers);
    fw_enter(context);
    if ((status = fw_endpoint_device(context, device, it->device))) {
        free(it);
    } else {
        TAILQ_INSERT_TAIL(&fw_endpoints_of(context)->connectors, it, link);
        *connector = it;
    }
    return fw_leave(context, status);
}

fanwire_status fanwire_connector_bind(fanwire_connector *connector, const char *address)
{
    fanwire_context *context = connector->context;
    fanwire_status status;

    if (address && (status = fw_check_addresses("the connector", address)))
        return status;
    fw_enter(context);
    if (!(status = check_state(connector, FW_UNBOUND)) &&
        !(status = fw_control_bind(context->control, connector->device, address, &connector->port,
                                   connector->address)))
        connector->state = FW_BOUND;
    return fw_leave(context, status);
}

const char *fanwire_connector_address(const fanwire_connector *connector)
{
    return connector->address;
}

fanwire_status fanwire_connector_listen(fanwire_connector *connector, fanwire_endpoint_fn *handler,
                                        void *user)
{
    fanwire_status status;

    fw_enter(connector->context);
    if (!(status = check_state(connector, FW_BOUND))) {
        connector->state = FW_LISTENING;
        connector->handler = handler;
        connector->user = user;
    }
    return fw_leave(connector->context, status);
}

static struct fw_endpoint *first_unseen(const fanwire_connector *connector)
{
    struct fw_endpoint *caller;

    TAILQ_FOREACH (caller, &connector->callers, of_connector)
        if (!caller->users)
            break;
    return caller;
}

static bool has_news(void *connector)
{
    return ((fanwire_connector *)connector)->state != FW_LISTENING || first_unseen(connector);
}

static fanwire_status next(fanwire_connector *connector, int timeout_ms, uint32_t *id)
{
    fanwire_context *context = connector->context;
    struct fw_endpoint *caller;

    if (connector->handler)
        return fw_fail(FANWIRE_ERR_STATE, "the connector passes its callers to a handler");
    if (!fw_wait_until(context, has_news, connector, fw_deadline(context, timeout_ms)))
        return fw_fail(FANWIRE_ERR_TIMEOUT, "nobody has called within %d ms", timeout_ms);
    if (!(caller = first_unseen(connector)))
        return check_state(connector, FW_LISTENING);
    caller->users = 1;
    *id = caller->id;
    return FANWIRE_OK;
}

fanwire_status fanwire_connector_next(fanwire_connector *connector, int timeout_ms,
                                      uint32_t *caller)
{
    if (!caller)
        return fw_fail(FANWIRE_ERR_INVALID, "there is no place for the caller");
    fw_enter(connector->context);
    return fw_leave(connector->context, next(connector, timeout_ms, caller));
}

static void lend_device(const fanwire_connector *connector, struct fw_endpoint *endpoint)
{
    if (!*endpoint->peer->device)
        memcpy(endpoint->peer->device, connector->device, FW_FULL_NAME);
}

static fanwire_status call(fanwire_connector *connector, const char *address, const void *data,
                           size_t length, int timeout_ms, uint32_t *id)
{
    bool made = *id != FANWIRE_NOBODY;
    struct fw_endpoint *endpoint;
    fanwire_status status;

    if ((status = check_open(connector)) || (status = check_data(data, length)) ||
        (status = fw_check_addresses("the connector", address)) ||
        (status = made ? fw_endpoint_find_fresh(connector->context, *id, &endpoint)
                       : fw_endpoint_new(connector->context, NULL, &endpoint)))
        return status;
    status = fw_endpoint_call(endpoint, address, FW_FOR_CONNECTOR, data, length, timeout_ms);
    if (!status) {
        lend_device(connector, endpoint);
        fw_endpoint_unpark(endpoint);
        *id = endpoint->id;
    } else if (!made) {
        fw_endpoint_free(endpoint);
    }
    return status;
}

fanwire_status fanwire_connector_connect(fanwire_connector *connector, const char *address,
                                         const void *data, size_t length, int timeout_ms,
                                         uint32_t *endpoint)
{
    if (!address || !endpoint)
        return fw_fail(FANWIRE_ERR_INVALID, "a call needs an address and a place for the endpoint");
    fw_enter(connector->context);
    return fw_leave(connector->context,
                    call(connector, address, data, length, timeout_ms, endpoint));
}

static fanwire_status find_caller(const fanwire_connector *connector, uint32_t id,
                                  struct fw_endpoint **caller)
{
    fanwire_status status;

    if ((status = check_state(connector, FW_LISTENING)) ||
        (status = fw_endpoint_find(connector->context, id, caller)))
        return status;
    if ((*caller)->connector != connector)
        return fw_fail(FANWIRE_ERR_STATE, "%s is not waiting for this connector's answer",
                       fw_name(id).text);
    return FANWIRE_OK;
}

static fanwire_status admit(fanwire_connector *connector, uint32_t caller_id, uint32_t id,
                            const void *data, size_t length)
{
    struct fw_endpoint *caller, *endpoint = NULL;
    fanwire_status status;

    if ((status = check_data(data, length)) ||
        (status = find_caller(connector, caller_id, &caller)) ||
        (id != FANWIRE_NOBODY &&
         (status = fw_endpoint_find_fresh(connector->context, id, &endpoint))))
        return status;
    if ((status = caller->peer->status)) {
        fw_explain("%s", fw_peer_reason(caller->peer));
        fw_endpoint_free(caller);
        return status;
    }
    endpoint = endpoint ? endpoint : caller;
    lend_device(connector, endpoint);
    fw_endpoint_accept(caller, endpoint, data, length);
    fw_endpoint_unpark(endpoint);
    return FANWIRE_OK;
}

fanwire_status fanwire_connector_accept(fanwire_connector *connector, uint32_t caller,
                                        uint32_t endpoint, const void *data, size_t length)
{
    fw_enter(connector->context);
    return fw_leave(connector->context, admit(connector, caller, endpoint, data, length));
}

fanwire_status fanwire_connector_reject(fanwire_connector *connector, uint32_t caller,
                                        const void *data, size_t length)
{
    struct fw_endpoint *it;
    fanwire_status status;

    fw_enter(connector->context);
    if (!(status = check_data(data, length)) && !(status = find_caller(connector, caller, &it)))
        fw_endpoint_reject(it, FANWIRE_ERR_REFUSED, "the connector has rejected it", data, length);
    return fw_leave(connector->context, status);
}

fanwire_status fanwire_connector_close(fanwire_connector *connector)
{
    fanwire_status status;

    fw_enter(connector->context);
    status = check_open(connector);
    fw_connector_shut(connector);
    return fw_leave(connector->context, status);
}

static bool is_quiet(void *argument)
{
    const fanwire_connector *connector = argument;

    return fw_endpoints_of(connector->context)->calling_back != connector ||
           fw_in_callback(connector->context);
}

void fanwire_connector_destroy(fanwire_connector *connector)
{
    fanwire_context *context;

    if (!connector)
        return;
    context = connector->context;
    fw_enter(context);
    fw_connector_shut(connector);
    fw_wait(context, is_quiet, connector);
    TAILQ_REMOVE(&fw_endpoints_of(context)->connectors, connector, link);
    free(connector);
    fw_leave(context, FANWIRE_OK);
}
