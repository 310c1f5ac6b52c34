/* The call and its answer, and the two ways in for which the library gives that answer. */
#include "endpoint.h"

#define INFO_MAGIC UINT64_C(0x316f666e69646e45)

enum message { CALL, ACCEPT, REJECT };

static_assert(sizeof(struct fanwire_connection_info) >= 8 + FW_TOKEN + 4 + FW_MAX_ADDRESSES,
              "the magic, the token and the addresses must fit");

/* `code` is a purpose or a status. */
static void tell(struct fw_peer *peer, enum message kind, unsigned code, const char *reason,
                 const void *data, size_t length)
{
    struct fw_writer out = FW_WRITER(16 + FW_MESSAGE_SIZE + FANWIRE_MAX_PRIVATE_DATA);

    fw_write8(&out, FW_ASIDE_COMPONENT + FW_ENDPOINTS);
    fw_write8(&out, kind);
    fw_write8(&out, code);
    fw_write_text(&out, reason);
    fw_write_counted(&out, data, length);
    fw_send_aside(peer, &out);
}

fanwire_status fw_endpoint_call(struct fw_endpoint *endpoint, const char *addresses,
                                enum fw_purpose purpose, const void *data, size_t length,
                                int timeout_ms)
{
    fanwire_status status = fw_control_call(endpoint->peer->context->control, endpoint->id,
                                            addresses, endpoint->member);

    if (status)
        return status;
    fw_endpoint_begin(endpoint, timeout_ms);
    tell(endpoint->peer, CALL, purpose, "", data, length);
    return FANWIRE_OK;
}

static void agree(struct fw_endpoint *endpoint)
{
    fw_timer_stop(endpoint->peer->context, &endpoint->deadline);
    endpoint->state = FANWIRE_ENDPOINT_CONNECTING;
    endpoint->awaits_call = false;
    fw_guest_admit(endpoint->peer);
}

void fw_endpoint_accept(struct fw_endpoint *caller, struct fw_endpoint *endpoint, const void *data,
                        size_t length)
{
    fw_connector_forget(caller);
    if (endpoint != caller) {
        endpoint->length = caller->length;
        memcpy(endpoint->data, caller->data, caller->length);
        fw_guest_merge(caller->peer, endpoint->peer);
        fw_endpoint_free(caller);
    }
    tell(endpoint->peer, ACCEPT, 0, "", data, length);
    agree(endpoint);
}

void fw_endpoint_reject(struct fw_endpoint *caller, fanwire_status status, const char *reason,
                        const void *data, size_t length)
{
    tell(caller->peer, REJECT, -status, reason, data, length);
    fw_endpoint_free(caller);
}

/* ---- On request ------------------------------------------------------------------------------ */

static void answer_for_member(struct fw_endpoint *caller)
{
    struct fw_peer *peer = caller->peer;
    char name[FW_FULL_NAME];
    fanwire_status status;

    snprintf(name, sizeof(name), "%.*s", (int)caller->length, (const char *)caller->data);
    if (fw_is_guest(peer->origin.member))
        status = fw_fail(FANWIRE_ERR_REFUSED, "it belongs to another job");
    else
        status = fw_endpoint_device(peer->context, name, peer->device);
    if (status) {
        fw_endpoint_reject(caller, status, fanwire_last_error(), NULL, 0);
        return;
    }
    peer->alias = peer->origin.member;
    fw_endpoint_accept(caller, caller, NULL, 0);
}

static fanwire_status call_member(struct fw_endpoint *endpoint)
{
    fanwire_context *context = endpoint->peer->context;
    bool self = endpoint->member == context->self->id;
    char door[FW_MAX_ADDRESSES];
    struct fw_peer *member;
    /* Watching the member tells a late one from a dead one. */
    fanwire_status status = self ? fw_control_door(context->control, door)
                                 : fw_peer_require(context, endpoint->member, &member);

    if (status)
        return status;
    return fw_endpoint_call(endpoint, self ? door : NULL, FW_FOR_MEMBER, endpoint->peer_device,
                            strlen(endpoint->peer_device), -1);
}

static fanwire_status request(fanwire_context *context, uint32_t member, const char *device,
                              const char *peer_device, uint32_t *id)
{
    struct fw_endpoint *it;
    fanwire_status status;

    TAILQ_FOREACH (it, &fw_endpoints_of(context)->all, link) {
        if (it->member == member && !it->peer->status && !strcasecmp(it->peer->device, device) &&
            !strcasecmp(it->peer_device, peer_device)) {
            it->users++;
            *id = it->id;
            return FANWIRE_OK;
        }
    }
    if ((status = fw_endpoint_new(context, device, &it)))
        return status;
    it->member = it->peer->alias = member;
    snprintf(it->peer_device, sizeof(it->peer_device), "%s", peer_device);
    if ((status = call_member(it)))
        fw_endpoint_free(it);
    else
        *id = it->id;
    return status;
}

fanwire_status fanwire_endpoint_request(fanwire_context *context, uint32_t member,
                                        const char *device, const char *peer_device,
                                        uint32_t *endpoint)
{
    if (!endpoint || fw_is_guest(member))
        return fw_fail(FANWIRE_ERR_INVALID, "a request needs a member, and a place for the result");
    if (peer_device && strlen(peer_device) >= FW_FULL_NAME)
        return fw_fail(FANWIRE_ERR_NOT_FOUND, "no device has so long a name");
    fw_enter(context);
    return fw_leave(context, request(context, member, device ? device : "",
                                     peer_device ? peer_device : "", endpoint));
}

/* ---- Step by step ---------------------------------------------------------------------------- */

/* The data of such a call are two tokens. */
static void answer_for_token(struct fw_endpoint *caller)
{
    struct fw_endpoint *it;

    TAILQ_FOREACH (it, &fw_endpoints_of(caller->peer->context)->all, link)
        if (it->users && !memcmp(it->token, caller->data, FW_TOKEN))
            break;
    caller->length = 0;
    caller->parked_at = 0;
    if (it && it->state == FANWIRE_ENDPOINT_CREATED) {
        caller->parked_at = it->id;
        it->has_parked = true;
    } else if (!it || memcmp(it->other_token, caller->data + FW_TOKEN, FW_TOKEN) != 0) {
        fw_endpoint_reject(caller, FANWIRE_ERR_REFUSED,
                           "the other endpoint has been released, or connected to another", NULL,
                           0);
    } else if (it->awaits_call) {
        fw_endpoint_accept(caller, it, NULL, 0);
    } else if (!memcmp(it->token, it->other_token, FW_TOKEN)) {
        caller->peer->alias = it->id;
        memcpy(caller->peer->device, it->peer->device, FW_FULL_NAME);
        fw_endpoint_accept(caller, caller, NULL, 0);
    } else {
        fw_endpoint_reject(caller, FANWIRE_ERR_REFUSED, "the other endpoint is closed", NULL, 0);
    }
}

void fw_endpoint_unpark(struct fw_endpoint *endpoint)
{
    if (!endpoint->has_parked)
        return;
    FW_FOREACH_SAFE (it, &fw_endpoints_of(endpoint->peer->context)->all, link)
        if (it->parked_at == endpoint->id && !it->peer->status)
            answer_for_token(it);
}

fanwire_status fanwire_endpoint_connection_info(fanwire_context *context, uint32_t endpoint,
                                                struct fanwire_connection_info *info)
{
    char door[FW_MAX_ADDRESSES];
    struct fw_endpoint *it;
    fanwire_status status;

    if (!info)
        return fw_fail(FANWIRE_ERR_INVALID, "there is no place for the connection info");
    fw_enter(context);
    if (!(status = fw_endpoint_find(context, endpoint, &it)) &&
        !(status = fw_control_door(context->control, door))) {
        struct fw_writer out = fw_writer(memset(info, 0, sizeof(*info)), sizeof(*info));

        fw_write64(&out, INFO_MAGIC);
        fw_write(&out, it->token, FW_TOKEN);
        fw_write_text(&out, door);
    }
    return fw_leave(context, status);
}

/* The end with the lower token calls. */
static fanwire_status connect_to(struct fw_endpoint *endpoint,
                                 const struct fanwire_connection_info *other)
{
    struct fw_reader in = fw_reader(other, other ? sizeof(*other) : 0);
    uint64_t magic = fw_read64(&in);
    char addresses[FW_MAX_ADDRESSES];
    uint8_t tokens[2 * FW_TOKEN];
    fanwire_status status = FANWIRE_OK;

    fw_read(&in, tokens, FW_TOKEN);
    fw_read_text(&in, addresses, sizeof(addresses));
    if (in.bad || magic != INFO_MAGIC || fw_check_addresses("", addresses))
        return fw_fail(FANWIRE_ERR_INVALID, "that is not the connection info of an endpoint");
    memcpy(endpoint->other_token, tokens, FW_TOKEN);
    memcpy(tokens + FW_TOKEN, endpoint->token, FW_TOKEN);
    endpoint->awaits_call = memcmp(endpoint->token, endpoint->other_token, FW_TOKEN) > 0;
    if (endpoint->awaits_call)
        fw_endpoint_begin(endpoint, -1);
    else
        status = fw_endpoint_call(endpoint, addresses, FW_FOR_TOKEN, tokens, sizeof(tokens), -1);
    fw_endpoint_unpark(endpoint);
    return status;
}

fanwire_status fanwire_endpoint_connect(fanwire_context *context, uint32_t endpoint,
                                        const struct fanwire_connection_info *other)
{
    struct fw_endpoint *it;
    fanwire_status status;

    fw_enter(context);
    if (!(status = fw_endpoint_find_fresh(context, endpoint, &it)))
        status = connect_to(it, other);
    return fw_leave(context, status);
}

/* ---- What arrives ---------------------------------------------------------------------------- */

static bool on_call(struct fw_endpoint *caller, enum fw_purpose purpose)
{
    caller->state = FANWIRE_ENDPOINT_CALLER;
    if (purpose == FW_FOR_CONNECTOR || caller->peer->origin.port)
        fw_connector_take(caller);
    else if (purpose == FW_FOR_MEMBER)
        answer_for_member(caller);
    else if (purpose == FW_FOR_TOKEN && caller->length == 2 * FW_TOKEN)
        answer_for_token(caller);
    else
        return false;
    return true;
}

bool fw_endpoint_receive(struct fw_peer *peer, struct fw_reader *message)
{
    struct fw_endpoint *endpoint = fw_idmap_find(&fw_endpoints_of(peer->context)->by_id, peer->id);
    enum message kind = fw_read8(message);
    unsigned code = fw_read8(message);
    char reason[FW_MESSAGE_SIZE];

    /* Only a caller sends a call, and each side says one thing. */
    if (!peer->on_hold || (kind == CALL) == peer->origin.called || (kind == CALL) == !!endpoint)
        return false;
    if (!endpoint && !(endpoint = fw_endpoint_wrap(peer))) {
        fw_peer_out_of_memory(peer);
        return true;
    }
    fw_read_text(message, reason, sizeof(reason));
    endpoint->length = fw_read_counted(message, endpoint->data, sizeof(endpoint->data));
    if (message->bad)
        return false;
    if (kind == CALL)
        return on_call(endpoint, code);
    if (kind == ACCEPT)
        agree(endpoint);
    else if (kind == REJECT && code)
        fw_peer_fail(peer, -(int)code, "%s has been refused: %s", fw_name(peer->id).text, reason);
    return kind == ACCEPT || peer->status;
}
