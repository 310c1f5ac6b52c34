/*
 * Active messages come in no order, and a large one is only an offer, whose payload lands later.
 * A frame that is whole and next goes straight to the host; any other waits as an arrival.
 */
#include "ucx.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_AHEAD = 64 * UCX_WINDOW /* of the next frame to report; no sound peer comes near it */
};

struct ucx_arrival {
    TAILQ_ENTRY(ucx_arrival) link;
    enum fanwire_event_kind kind; /* notices come first, and then frames by their index */
    uint64_t number;
    void *request; /* while the payload is on its way */
    bool held;     /* the payload goes to the host's memory, not to `payload` */
    struct ucx_payload target;
    struct fanwire_frame frame;
    uint8_t payload[];
};

static void place(struct fanwire_ep *ep, const struct fanwire_frame *frame, const uint8_t *payload)
{
    const struct fanwire_host *host = ep->worker->host;

    for (size_t offset = 0, length; offset < frame->payload_length; offset += length) {
        void *to = host->place(host, ep->user, frame, offset, &length);

        if (to)
            host->copy(to, payload + offset, length);
    }
}

static void raise_received(struct fanwire_ep *ep, const struct fanwire_frame *frame)
{
    ucx_raise(ep, FANWIRE_EVENT_RECEIVED, FANWIRE_OK)->frame = *frame;
    if (!ep->received++)
        ucx_tidy_accepted(&ep->listener);
}

static struct ucx_arrival *arrival_new(struct fanwire_ep *ep, enum fanwire_event_kind kind,
                                       uint64_t number, size_t payload)
{
    struct ucx_arrival *arrival = malloc(sizeof(*arrival) + payload);

    if (arrival)
        *arrival = (struct ucx_arrival){.kind = kind, .number = number};
    else
        ucx_ep_fail(ep, FANWIRE_ERR_NO_MEMORY, "no memory for what has arrived");
    return arrival;
}

static void arrival_free(struct fanwire_ep *ep, struct ucx_arrival *arrival)
{
    TAILQ_REMOVE(&ep->arrivals, arrival, link);
    free(arrival);
}

/* The last arrival that is not after frame `index`, or NULL. */
static struct ucx_arrival *find_before(struct fanwire_ep *ep, uint64_t index)
{
    struct ucx_arrival *it = TAILQ_LAST(&ep->arrivals, ucx_arrivals);

    while (it && it->kind == FANWIRE_EVENT_RECEIVED && it->number > index)
        it = TAILQ_PREV(it, ucx_arrivals, link);
    return it;
}

static ucs_status_t reject(struct fanwire_ep *ep)
{
    ucx_ep_fail(ep, FANWIRE_ERR_PROTOCOL, "the peer sent a malformed frame");
    return UCS_OK;
}

static ucs_status_t keep_frame(struct fanwire_ep *ep, const struct fanwire_frame *frame,
                               uint64_t index, void *data, bool is_offer)
{
    const struct fanwire_host *host = ep->worker->host;
    struct ucx_arrival *arrival, *before = find_before(ep, index);
    const ucp_request_param_t typed = {.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE,
                                       .datatype = ep->worker->payload_type};
    size_t length = frame->payload_length;
    void *held, *request = NULL;

    if (before && before->kind == FANWIRE_EVENT_RECEIVED && before->number == index)
        return reject(ep);
    held = is_offer && length ? host->hold(host, ep->user, frame, index) : NULL;
    if (!(arrival = arrival_new(ep, FANWIRE_EVENT_RECEIVED, index, held ? 0 : length)))
        return UCS_OK;
    arrival->target =
        (struct ucx_payload){.bytes = held ? held : arrival->payload, .length = length};
    if (is_offer)
        request = ucx.ucp_am_recv_data_nbx(ep->engine, data, &arrival->target, 1, &typed);
    else if (length)
        memcpy(arrival->payload, data, length);
    if (UCS_PTR_IS_ERR(request)) {
        ucx_ep_break(ep, UCS_PTR_STATUS(request));
        free(arrival);
        return UCS_OK;
    }
    arrival->frame = *frame;
    arrival->held = held;
    arrival->request = request;
    if (before)
        TAILQ_INSERT_AFTER(&ep->arrivals, before, arrival, link);
    else
        TAILQ_INSERT_HEAD(&ep->arrivals, arrival, link);
    return is_offer ? UCS_INPROGRESS : UCS_OK;
}

/* What strangers send is dropped without a word. */
static bool admit(const struct fanwire_ep *ep, const void *header, size_t length, uint64_t *number)
{
    struct ucx_prefix prefix;

    if (ep->state != UCX_READY || length < UCX_PREFIX_SIZE)
        return false;
    prefix = ucx_read_prefix(header);
    *number = prefix.number;
    return prefix.tag == ep->tag;
}

static ucs_status_t on_frame(void *argument, const void *header, size_t header_length, void *data,
                             size_t length, const ucp_am_recv_param_t *param)
{
    bool is_offer = param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV;
    struct fanwire_ep *ep = argument;
    struct fanwire_frame frame;
    uint64_t index;

    if (!admit(ep, header, header_length, &index))
        return UCS_OK;
    header_length -= UCX_PREFIX_SIZE;
    if (header_length > FANWIRE_MAX_HEADER || length > UCX_MAX_PAYLOAD ||
        index - ep->received >= MAX_AHEAD)
        return reject(ep);
    frame.payload_length = length;
    frame.header_length = header_length;
    memcpy(frame.header, (const uint8_t *)header + UCX_PREFIX_SIZE, header_length);
    if (is_offer || index != ep->received || !ucx_has_room(ep->worker) ||
        !TAILQ_EMPTY(&ep->arrivals))
        return keep_frame(ep, &frame, index, data, is_offer);
    place(ep, &frame, data);
    raise_received(ep, &frame);
    return UCS_OK;
}

static unsigned slot_of(uint64_t notice)
{
    return (notice >> 32) % UCX_WINDOW;
}

static ucs_status_t on_notice(void *argument, const void *header, size_t header_length, void *,
                              size_t, const ucp_am_recv_param_t *)
{
    struct fanwire_ep *ep = argument;
    struct ucx_arrival *arrival;
    uint64_t notice;

    if (!admit(ep, header, header_length, &notice) ||
        !(arrival = arrival_new(ep, FANWIRE_EVENT_NOTICE, (uint32_t)notice, 0)))
        return UCS_OK;
    TAILQ_INSERT_HEAD(&ep->arrivals, arrival, link);
    ucx_signal(ep, UCX_ECHO, ep->echoes[slot_of(notice)], notice);
    return UCS_OK;
}

static ucs_status_t on_echo(void *argument, const void *header, size_t header_length, void *,
                            size_t, const ucp_am_recv_param_t *)
{
    struct fanwire_ep *ep = argument;
    uint64_t notice;

    if (admit(ep, header, header_length, &notice))
        ep->posts[slot_of(notice)].awaits_echo = false;
    return UCS_OK;
}

static ucs_status_t on_goodbye(void *ep, const void *header, size_t header_length, void *, size_t,
                               const ucp_am_recv_param_t *)
{
    uint64_t unused;

    if (admit(ep, header, header_length, &unused))
        ucx_ep_fail(ep, FANWIRE_ERR_PEER_FAILED, "the peer has closed the endpoint");
    return UCS_OK;
}

ucs_status_t ucx_listen(struct fanwire_ep *ep)
{
    static const ucp_am_recv_callback_t handlers[] = {[UCX_FRAME] = on_frame,
                                                      [UCX_NOTICE] = on_notice,
                                                      [UCX_ECHO] = on_echo,
                                                      [UCX_GOODBYE] = on_goodbye};
    ucp_am_handler_param_t param = {
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                      UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
        .flags = UCP_AM_FLAG_WHOLE_MSG,
        .arg = ep,
    };
    ucs_status_t status = UCS_OK;

    for (; param.id < sizeof(handlers) / sizeof(handlers[0]) && !status; param.id++) {
        param.cb = handlers[param.id];
        status = ucx.ucp_worker_set_am_recv_handler(ep->engine, &param);
    }
    return status;
}

static bool is_due(struct fanwire_ep *ep, struct ucx_arrival *arrival)
{
    ucs_status_t status;

    if (arrival->kind == FANWIRE_EVENT_NOTICE)
        return true;
    if (arrival->number != ep->received || ep->state != UCX_READY)
        return false;
    status = arrival->request ? ucx.ucp_request_check_status(arrival->request) : UCS_OK;
    if (status < 0)
        ucx_ep_break(ep, status);
    return !status;
}

void ucx_arrivals_report(struct fanwire_ep *ep)
{
    struct ucx_arrival *next, *it = TAILQ_FIRST(&ep->arrivals);

    for (; it && ucx_has_room(ep->worker) && is_due(ep, it); it = next) {
        next = TAILQ_NEXT(it, link);
        if (it->request)
            ucx.ucp_request_free(it->request);
        if (it->kind == FANWIRE_EVENT_NOTICE) {
            ucx_raise(ep, FANWIRE_EVENT_NOTICE, FANWIRE_OK)->notice = it->number;
        } else {
            if (!it->held)
                place(ep, &it->frame, it->payload);
            raise_received(ep, &it->frame);
        }
        arrival_free(ep, it);
    }
}

bool ucx_arrivals_busy(const struct fanwire_ep *ep)
{
    const struct ucx_arrival *it;

    TAILQ_FOREACH (it, &ep->arrivals, link)
        if (it->request && ucx.ucp_request_check_status(it->request) == UCS_INPROGRESS)
            return true;
    return false;
}

void ucx_arrivals_abandon(struct fanwire_ep *ep)
{
    const struct ucx_arrival *it;

    TAILQ_FOREACH (it, &ep->arrivals, link)
        if (it->request)
            ucx.ucp_request_free(it->request);
}

void ucx_arrivals_drop_frames(struct fanwire_ep *ep)
{
    for (struct ucx_arrival *next, *it = TAILQ_FIRST(&ep->arrivals); it; it = next) {
        next = TAILQ_NEXT(it, link);
        if (it->kind == FANWIRE_EVENT_RECEIVED)
            arrival_free(ep, it);
    }
}
