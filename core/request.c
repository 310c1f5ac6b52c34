/* The list of requests, and the flush. */
#include "request.h"
#include "transfer.h"

struct fw_flush {
    LIST_ENTRY(fw_flush) link;
    uint32_t peer;
    uint64_t serial; /* of the first request that it does not wait for */
    size_t left;
};

struct fw_failure {
    TAILQ_ENTRY(fw_failure) link;
    uint32_t peer;
    fanwire_status status;
    char reason[];
};

/* An empty put to no region. Its refusal shows that the peer has handled what came before it. */
struct marker {
    struct fw_request request;
    struct fw_transfer transfer;
};

void fw_requests_init(fanwire_context *context)
{
    TAILQ_INIT(&context->requests.running);
    TAILQ_INIT(&context->requests.held);
    TAILQ_INIT(&context->requests.failures);
}

void fw_requests_free(fanwire_context *context)
{
    fw_flush_forget(context, FANWIRE_NOBODY);
}

static void move(struct fw_request *request, struct fw_request_list *list)
{
    if (request->list)
        TAILQ_REMOVE(request->list, request, link);
    request->list = list;
    if (list)
        TAILQ_INSERT_TAIL(list, request, link);
}

bool fw_request_begin(fanwire_context *context, struct fw_request *request)
{
    struct fw_requests *requests = &context->requests;

    request->serial = requests->serial++;
    move(request, requests->holding ? &requests->held : &requests->running);
    return !requests->holding;
}

static bool awaits(const struct fw_flush *flush, const struct fw_request *request)
{
    return request->serial < flush->serial && request->involves &&
           (flush->peer == FANWIRE_NOBODY || request->involves(request, flush->peer));
}

void fw_request_end(fanwire_context *context, struct fw_request *request)
{
    struct fw_requests *requests = &context->requests;
    struct fw_flush *flush;

    if (!request->list)
        return;
    fw_task_cancel(&request->start);
    move(request, NULL);
    LIST_FOREACH (flush, &requests->flushes, link)
        flush->left -= awaits(flush, request);
    if (requests->on_idle && TAILQ_EMPTY(&requests->running))
        fw_defer(context, requests->on_idle);
}

fanwire_status fw_may_wait(const fanwire_context *context)
{
    const struct fw_requests *requests = &context->requests;

    if (requests->needs_restart &&
        (fw_in_callback(context) ||
         (requests->has_drainer && pthread_equal(requests->drainer, pthread_self()))))
        return fw_fail(FANWIRE_ERR_STATE, "a drain holds new requests, so this wait would never "
                                          "end; call fanwire_restart first, or pass a callback");
    return FANWIRE_OK;
}

/* One that ends may take others along, so the list is rotated instead of walked. */
void fw_requests_lose_region(fanwire_region *region)
{
    struct fw_request_list *held = &region->context->requests.held;
    struct fw_request *request;
    struct fw_request end = {};

    move(&end, held);
    while ((request = TAILQ_FIRST(held)) != &end) {
        move(request, held);
        if (request->lose_region)
            request->lose_region(request, region);
    }
    move(&end, NULL);
}

void fw_requests_release(fanwire_context *context, uint64_t serial)
{
    struct fw_requests *requests = &context->requests;
    struct fw_request *request;

    while ((request = TAILQ_FIRST(&requests->held)) && request->serial < serial) {
        move(request, &requests->running);
        fw_defer(context, &request->start);
    }
    requests->holding = serial != FW_NEVER;
}

static bool marks(const struct fw_request *request, uint32_t peer)
{
    return FW_CONTAINER(request, struct marker, request)->transfer.peer->id == peer;
}

static void on_marked(struct fw_transfer *transfer)
{
    struct marker *marker = FW_CONTAINER(transfer, struct marker, transfer);

    fw_request_end(transfer->peer->context, &marker->request);
    free(marker);
}

static void mark(struct fw_lane *lane)
{
    struct fw_requests *requests = &lane->context->requests;
    struct marker *marker = calloc(1, sizeof(*marker));

    if (!marker) {
        fw_peer_out_of_memory(lane->peer);
        return;
    }
    marker->request.involves = marks;
    marker->request.serial = requests->serial++;
    move(&marker->request, &requests->running);
    marker->transfer.done = on_marked;
    fw_transfer_enqueue(lane, &marker->transfer);
}

static void mark_peer(struct fw_peer *peer, bool notices)
{
    for (unsigned i = 0; i < peer->lane_count; i++) {
        struct fw_lane *lane = peer->lanes[i];

        if (lane->sent_messages || (notices && lane->sent_notices)) {
            lane->sent_messages = lane->sent_notices = false;
            mark(lane);
        }
    }
}

bool fw_requests_settle(fanwire_context *context)
{
    struct fw_peer *peer;

    if (TAILQ_EMPTY(&context->requests.running))
        TAILQ_FOREACH (peer, &context->peers, all)
            mark_peer(peer, true);
    return TAILQ_EMPTY(&context->requests.running);
}

static struct fw_failure *find_failure(fanwire_context *context, uint32_t peer)
{
    struct fw_failure *failure;

    TAILQ_FOREACH (failure, &context->requests.failures, link)
        if (peer == FANWIRE_NOBODY || failure->peer == peer)
            break;
    return failure;
}

void fw_flush_remember(fanwire_context *context, uint32_t peer, fanwire_status status,
                       const char *reason)
{
    struct fw_failure *failure;

    if (find_failure(context, peer))
        return;
    if (!(failure = malloc(sizeof(*failure) + strlen(reason) + 1))) {
        context->requests.forgot_failure = true;
        return;
    }
    failure->peer = peer;
    failure->status = status;
    memcpy(failure->reason, reason, strlen(reason) + 1);
    TAILQ_INSERT_TAIL(&context->requests.failures, failure, link);
}

void fw_flush_forget(fanwire_context *context, uint32_t peer)
{
    FW_FOREACH_SAFE (failure, &context->requests.failures, link) {
        if (peer == FANWIRE_NOBODY || failure->peer == peer) {
            TAILQ_REMOVE(&context->requests.failures, failure, link);
            free(failure);
        }
    }
}

static size_t count_awaited(const struct fw_flush *flush, const struct fw_request_list *list)
{
    const struct fw_request *request;
    size_t count = 0;

    TAILQ_FOREACH (request, list, link)
        count += awaits(flush, request);
    return count;
}

static bool is_flushed(void *argument)
{
    return !((const struct fw_flush *)argument)->left;
}

static void wait_for(fanwire_context *context, struct fw_flush *flush)
{
    flush->left = count_awaited(flush, &context->requests.running) +
                  count_awaited(flush, &context->requests.held);
    LIST_INSERT_HEAD(&context->requests.flushes, flush, link);
    fw_wait(context, is_flushed, flush);
    LIST_REMOVE(flush, link);
}

static void mark_and_wait(fanwire_context *context, struct fw_flush *flush)
{
    struct fw_peer *peer;

    if (flush->peer == FANWIRE_NOBODY)
        TAILQ_FOREACH (peer, &context->peers, all)
            mark_peer(peer, false);
    else if ((peer = fw_peer_find(context, flush->peer)))
        mark_peer(peer, false);
    flush->serial = context->requests.serial;
    wait_for(context, flush);
}

static fanwire_status flush_peer(fanwire_context *context, uint32_t peer)
{
    struct fw_flush flush = {.peer = peer, .serial = context->requests.serial};
    const struct fw_failure *failure;
    fanwire_status status = FANWIRE_OK;

    if (peer != FANWIRE_NOBODY && (status = fw_peer_check(context, peer)))
        return status;
    /* Messages that are held can be marked only once they have been sent. */
    if (count_awaited(&flush, &context->requests.held)) {
        if ((status = fw_may_wait(context)))
            return status;
        wait_for(context, &flush);
    }
    mark_and_wait(context, &flush);
    if ((failure = find_failure(context, peer)))
        status = fw_fail(failure->status, "%s", failure->reason);
    else if (context->requests.forgot_failure)
        status = fw_no_memory();
    context->requests.forgot_failure &= failure != NULL;
    fw_flush_forget(context, peer);
    return status;
}

fanwire_status fanwire_flush(fanwire_context *context, uint32_t peer)
{
    fw_enter(context);
    return fw_leave(context, flush_peer(context, peer));
}
