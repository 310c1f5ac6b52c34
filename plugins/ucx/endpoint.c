/* The life of an endpoint. */
#include "ucx.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <time.h>

enum {
    /* Progress calls in one poll, while bytes move and nothing is there to report. */
    PROGRESS_ROUNDS = 64,
    /* For UCX to cancel its requests in good order, before its worker is destroyed regardless. */
    CANCEL_MS = 100,
};

static uint64_t milliseconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * UINT64_C(1000) + now.tv_nsec / 1000000;
}

static fanwire_status get_address(struct fanwire_ep *ep, struct fanwire_blob *address)
{
    const struct fanwire_host *host = ep->worker->host;
    ucp_address_t *packed;
    ucs_status_t status;
    size_t length;
    bool fits;

    if ((status = ucx_listen(ep)) ||
        (status = ucx.ucp_worker_get_address(ep->engine, &packed, &length)))
        return ucx_fail(host, "set up a worker", status);
    fits = ucx_write_address(address, ep->worker->transport->id, packed, length);
    ucx.ucp_worker_release_address(ep->engine, packed);
    return fits ? FANWIRE_OK
                : host->fail(host, FANWIRE_ERR_LIMIT, "UCX's address of %zu bytes is too long",
                             length);
}

static fanwire_status watch(struct fanwire_ep *ep)
{
    const struct fanwire_host *host = ep->worker->host;
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = ep};
    ucs_status_t status = ucx.ucp_worker_get_efd(ep->engine, &ep->engine_fd);

    if (status)
        return ucx_fail(host, "give a descriptor to wait on", status);
    if (epoll_ctl(ep->worker->epoll, EPOLL_CTL_ADD, ep->engine_fd, &event))
        return host->fail(host, FANWIRE_ERR_SYSTEM, "cannot watch UCX's descriptor: %s",
                          strerror(errno));
    return FANWIRE_OK;
}

static fanwire_status start_engine(struct fanwire_ep *ep, struct fanwire_blob *address)
{
    const ucp_worker_params_t params = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                        .thread_mode = UCS_THREAD_MODE_SERIALIZED};
    ucs_status_t error = ucx.ucp_worker_create(ep->worker->context, &params, &ep->engine);
    fanwire_status status;

    if (error)
        return ucx_fail(ep->worker->host, "make a worker", error);
    if ((status = get_address(ep, address)) || (status = watch(ep)))
        ucx.ucp_worker_destroy(ep->engine);
    return status;
}

fanwire_status ucx_ep_create(struct fanwire_worker *worker, void *user, struct fanwire_ep **out,
                             struct fanwire_blob *address)
{
    struct fanwire_ep *ep = calloc(1, sizeof(*ep));
    struct ucx_tidy tidy;
    fanwire_status status;

    if (!ep)
        return worker->host->fail(worker->host, FANWIRE_ERR_NO_MEMORY, "no memory for an endpoint");
    ep->worker = worker;
    ep->user = user;
    TAILQ_INIT(&ep->arrivals);
    ucx_tidy_begin(&tidy);
    status = start_engine(ep, address);
    ucx_tidy_end(&tidy, &ep->listener);
    if (status) {
        free(ep);
        return status;
    }
    TAILQ_INSERT_TAIL(&worker->all, ep, sibling);
    TAILQ_INSERT_TAIL(&worker->awake, ep, link);
    *out = ep;
    return FANWIRE_OK;
}

void ucx_ep_fail(struct fanwire_ep *ep, fanwire_status status, const char *reason)
{
    if (ep->failure)
        return;
    ep->failure = status;
    snprintf(ep->reason, sizeof(ep->reason), "%s", reason);
}

void ucx_ep_break(struct fanwire_ep *ep, ucs_status_t status)
{
    ucx_ep_fail(ep,
                status == UCS_ERR_UNREACHABLE ? FANWIRE_ERR_UNREACHABLE : FANWIRE_ERR_PEER_FAILED,
                ucx.ucs_status_string(status));
}

static void on_error(void *ep, ucp_ep_h, ucs_status_t status)
{
    ucx_ep_break(ep, status);
}

/*
 * The first frame makes UCP ask for the peer's name for the endpoint. If that request or
 * its reply has to wait for a socket, and the socket fails, UCX 1.13 aborts. A flush sends nothing,
 * and ends when the socket is connected, after which neither waits: the two ends share that socket,
 * and it is still empty. So the active side posts only after one.
 */
static void await_socket(struct fanwire_ep *ep)
{
    void *request = ucx.ucp_ep_flush_nbx(ep->handle, &(ucp_request_param_t){});

    if (UCS_PTR_IS_ERR(request))
        ucx_ep_break(ep, UCS_PTR_STATUS(request));
    else
        ep->dialling = request;
}

static bool is_dialling(struct fanwire_ep *ep)
{
    ucs_status_t status;

    if (!ep->dialling)
        return false;
    if ((status = ucx.ucp_request_check_status(ep->dialling)) == UCS_INPROGRESS)
        return true;
    ucx.ucp_request_free(ep->dialling);
    ep->dialling = NULL;
    if (status)
        ucx_ep_break(ep, status);
    return false;
}

fanwire_status ucx_ep_connect(struct fanwire_ep *ep, const struct fanwire_blob *peer,
                              enum fanwire_role role, const uint8_t token[FANWIRE_TOKEN_SIZE])
{
    const struct fanwire_host *host = ep->worker->host;
    uint32_t transport;
    const ucp_ep_params_t params = {
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                      UCP_EP_PARAM_FIELD_ERR_HANDLER,
        .address = ucx_read_address(peer, &transport),
        .err_mode = UCP_ERR_HANDLING_MODE_PEER,
        .err_handler = {on_error, ep},
    };
    struct ucx_tidy tidy;
    ucp_ep_h handle;
    ucs_status_t status;

    if (!params.address)
        return host->fail(host, FANWIRE_ERR_PROTOCOL, "the peer's address is malformed");
    if (transport != ep->worker->transport->id)
        return host->fail(host, FANWIRE_ERR_UNREACHABLE, "the peer's device is of another kind");
    ucx_wake(ep);
    ucx_tidy_begin(&tidy);
    status = ucx.ucp_ep_create(ep->engine, &params, &handle);
    ucx_tidy_end(&tidy, NULL);
    if (status)
        return ucx_fail(host, "connect", status);
    ep->handle = handle;
    ep->tag = ucx_tag_of(token);
    ep->state = UCX_CONNECTING;
    if (role == FANWIRE_ACTIVE && ep->worker->transport->is_socket)
        await_socket(ep);
    return FANWIRE_OK;
}

void ucx_ep_close(struct fanwire_ep *ep)
{
    const ucp_request_param_t force = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                       .flags = UCP_EP_CLOSE_FLAG_FORCE};
    void *request;

    ucx_wake(ep);
    ep->state = UCX_CLOSING;
    ep->close_deadline = milliseconds() + CANCEL_MS;
    if (!ep->handle)
        return;
    /*
     * Over shared memory, UCX notices only the end of the peer's process. A socket's end it sees,
     * and there a goodbye must not start a wire-up.
     */
    if (!ep->failure && (ep->received || !ep->worker->transport->is_socket))
        ucx_signal(ep, UCX_GOODBYE, ep->goodbye, 0);
    request = ucx.ucp_ep_close_nbx(ep->handle, &force);
    ep->close_request = UCS_PTR_IS_PTR(request) ? request : NULL;
}

static bool is_cancelling(struct fanwire_ep *ep)
{
    return (ep->close_request &&
            ucx.ucp_request_check_status(ep->close_request) == UCS_INPROGRESS) ||
           is_dialling(ep) || ucx_posts_busy(ep) || ucx_arrivals_busy(ep);
}

static void fence(struct fanwire_ep *ep)
{
    if (ep->close_request)
        ucx.ucp_request_free(ep->close_request);
    if (ep->dialling)
        ucx.ucp_request_free(ep->dialling);
    ucx_posts_abandon(ep);
    ucx_arrivals_abandon(ep);
    /* Closing it is not enough while a child of the host has a copy. */
    epoll_ctl(ep->worker->epoll, EPOLL_CTL_DEL, ep->engine_fd, NULL);
    ucx.ucp_worker_destroy(ep->engine);
    ep->engine = NULL;
    ucx_arrivals_drop_frames(ep);
}

static void report_connected(struct fanwire_ep *ep)
{
    if (ep->state != UCX_CONNECTING || !ucx_has_room(ep->worker) || is_dialling(ep) || ep->failure)
        return;
    ucx_raise(ep, FANWIRE_EVENT_CONNECTED, FANWIRE_OK);
    ep->state = UCX_READY;
}

static void report(struct fanwire_ep *ep)
{
    report_connected(ep);
    ucx_arrivals_report(ep);
    ucx_posts_report(ep);
    if (ep->failure && (ep->state == UCX_READY || ep->state == UCX_CONNECTING) &&
        ucx_has_room(ep->worker)) {
        ucx_raise(ep, FANWIRE_EVENT_FAILED, ep->failure)->reason = ep->reason;
        ep->state = UCX_FAILED;
    }
}

/*
 * A socket's requests are cancelled at once, but it stays open for input. UCX 1.13 would go on to
 * answer the peer's wire-up through an endpoint of its own, or to send, and crashes in either.
 */
static bool is_winding_down(struct fanwire_ep *ep)
{
    return !ep->worker->transport->is_socket &&
           (ucx.ucp_worker_progress(ep->engine) || is_cancelling(ep)) &&
           milliseconds() < ep->close_deadline;
}

static void poll_closing(struct fanwire_ep *ep)
{
    if (ep->engine) {
        if (is_winding_down(ep))
            return;
        if (is_cancelling(ep))
            ep->worker->host->log(ep->worker->host, FANWIRE_LOG_DEBUG,
                                  "destroying a worker with requests that UCX did not cancel");
        fence(ep);
    }
    report(ep);
    if (!ucx_has_room(ep->worker))
        return;
    ucx_raise(ep, FANWIRE_EVENT_CLOSED, FANWIRE_OK);
    TAILQ_REMOVE(&ep->worker->all, ep, sibling);
    TAILQ_REMOVE(&ep->worker->awake, ep, link);
    free(ep);
}

void ucx_ep_poll(struct fanwire_ep *ep)
{
    const struct fanwire_worker *worker = ep->worker;
    const struct fanwire_event *start = worker->next_event;
    unsigned rounds = 0;

    if (ep->state == UCX_CLOSING) {
        poll_closing(ep);
        return;
    }
    report_connected(ep);
    /* What waits goes first: leaving the rest with UCX is what holds the sender back. */
    ucx_arrivals_report(ep);
    for (bool moved = true; moved && worker->next_event == start && rounds < PROGRESS_ROUNDS;) {
        moved = ucx.ucp_worker_progress(ep->engine);
        rounds += moved;
        report(ep);
    }
    ep->idle_polls = rounds || worker->next_event != start ? 0 : ep->idle_polls + 1;
}
