/*
 * Buffers by id. The owner answers from its progress loop and never waits, so peers that ask each
 * other at once cannot deadlock.
 */
#include "components/components.h"
#include "core/operation.h"

#include <search.h>

enum message { REQUEST, RELEASE, ANSWER };

/* Who is waiting for an answer: a peer, or else this context. */
struct asker {
    struct fw_peer *peer;
    uint32_t ticket;
    LIST_ENTRY(asker) link;
};

struct buffer {
    uint64_t id; /* first, for the search */
    TAILQ_ENTRY(buffer) link;
    fanwire_context *context;
    fanwire_region *region; /* NULL once it is being released */
    fanwire_released_fn *released;
    void *user;
    struct fw_task task;
    LIST_HEAD(, asker) releasers;
};

struct query {
    struct fw_call call;
    TAILQ_ENTRY(query) link;
    enum message kind;
    uint32_t owner, ticket;
    uint64_t id;
    struct fw_peer *peer;
    struct fanwire_handle *handle;
};

struct state {
    void *by_id;
    TAILQ_HEAD(, buffer) published, releasing;
    TAILQ_HEAD(, query) queries;
    uint32_t ticket;
};

static struct state *state_of(fanwire_context *context)
{
    return context->components[FW_BUFFERS];
}

static int compare_ids(const void *a, const void *b)
{
    uint64_t x = *(const uint64_t *)a, y = *(const uint64_t *)b;

    return (x > y) - (x < y);
}

static struct buffer *find(fanwire_context *context, uint64_t id)
{
    struct buffer **node = tfind(&id, &state_of(context)->by_id, compare_ids);

    return node ? *node : NULL;
}

static void end(struct query *query)
{
    TAILQ_REMOVE(&state_of(query->call.context)->queries, query, link);
    fw_call_end(&query->call);
}

/* `packed` is all zeros if there is no such buffer. Returns false if nobody has asked. */
static bool take_answer(fanwire_context *context, const struct asker *asker,
                        const struct fanwire_handle *packed)
{
    struct query *query;
    struct fw_handle handle;

    TAILQ_FOREACH (query, &state_of(context)->queries, link)
        if (query->ticket == asker->ticket && query->peer == asker->peer)
            break;
    if (!query)
        return false;
    if (query->kind == REQUEST && fw_handle_unpack(packed, &handle)) {
        fw_call_fail(&query->call, FANWIRE_ERR_NOT_FOUND, query->owner, "%s has no buffer %ju",
                     fw_name(query->owner).text, (uintmax_t)query->id);
    } else if (query->kind == REQUEST) {
        handle.owner = query->owner; /* which may be an endpoint */
        fw_handle_pack(&handle, query->handle);
    }
    end(query);
    return true;
}

static void answer(fanwire_context *context, const struct asker *asker, fanwire_region *region)
{
    struct fanwire_handle packed = {{0}};
    struct fw_writer head = FW_WRITER(5 + sizeof(packed));

    if (region)
        fanwire_region_handle(region, &packed);
    if (!asker->peer) {
        take_answer(context, asker, &packed);
        return;
    }
    if (region)
        fw_key_offer(asker->peer, region);
    fw_write8(&head, ANSWER);
    fw_write32(&head, asker->ticket);
    fw_write(&head, &packed, sizeof(packed));
    fw_send(asker->peer, FW_FRAME_COMPONENT + FW_BUFFERS, &head, NULL, 0);
}

static void call_released(struct fw_task *task)
{
    struct buffer *buffer = FW_CONTAINER(task, struct buffer, task);
    fanwire_context *context = buffer->context;

    fw_unlock(context);
    buffer->released(buffer->user, buffer->id);
    free(buffer);
    fw_enter(context);
}

static void on_fenced(struct fw_task *task)
{
    struct buffer *buffer = FW_CONTAINER(task, struct buffer, task);
    struct state *state = state_of(buffer->context);

    tdelete(buffer, &state->by_id, compare_ids);
    TAILQ_REMOVE(&state->releasing, buffer, link);
    buffer->task.run = call_released;
    if (buffer->released)
        fw_call_back(buffer->context, &buffer->task);
    for (struct asker *next, *it = LIST_FIRST(&buffer->releasers); it; it = next) {
        next = LIST_NEXT(it, link);
        answer(buffer->context, it, NULL);
        free(it);
    }
    if (!buffer->released)
        free(buffer);
}

static void withdraw(struct buffer *buffer)
{
    struct state *state = state_of(buffer->context);

    if (!buffer->region)
        return;
    TAILQ_REMOVE(&state->published, buffer, link);
    TAILQ_INSERT_TAIL(&state->releasing, buffer, link);
    fw_region_revoke(buffer->region, true, NULL, &buffer->task);
    buffer->region = NULL;
}

/* Returns false if memory is short. */
static bool serve(fanwire_context *context, const struct asker *asker, enum message kind,
                  uint64_t id)
{
    struct buffer *buffer = find(context, id);
    struct asker *releaser;

    if (kind == REQUEST || !buffer) {
        answer(context, asker, buffer ? buffer->region : NULL);
        return true;
    }
    if (!(releaser = malloc(sizeof(*releaser))))
        return false;
    *releaser = *asker;
    LIST_INSERT_HEAD(&buffer->releasers, releaser, link);
    withdraw(buffer);
    return true;
}

static bool receive(struct fw_peer *peer, struct fw_reader *head, struct fw_reader *)
{
    enum message kind = fw_read8(head);
    struct asker asker = {.peer = peer, .ticket = fw_read32(head)};
    struct fanwire_handle packed;
    uint64_t id;

    if (kind == ANSWER) {
        fw_read(head, &packed, sizeof(packed));
        return !head->bad && take_answer(peer->context, &asker, &packed);
    }
    id = fw_read64(head);
    return !head->bad && kind < ANSWER && serve(peer->context, &asker, kind, id);
}

static void start(struct fw_task *task)
{
    struct query *query = FW_CONTAINER(task, struct query, call.request.start);
    fanwire_context *context = query->call.context;
    struct fw_writer head = FW_WRITER(13);
    fanwire_status status;

    query->ticket = state_of(context)->ticket++;
    TAILQ_INSERT_TAIL(&state_of(context)->queries, query, link);
    if (query->owner == context->self->id) {
        if (serve(context, &(struct asker){.ticket = query->ticket}, query->kind, query->id))
            return;
        status = fw_no_memory();
    } else if (!(status = fw_peer_require(context, query->owner, &query->peer))) {
        fw_write8(&head, query->kind);
        fw_write32(&head, query->ticket);
        fw_write64(&head, query->id);
        fw_send(query->peer, FW_FRAME_COMPONENT + FW_BUFFERS, &head, NULL, 0);
        query->peer->owed = true;
        return;
    }
    fw_call_fail(&query->call, status, query->owner, "%s", fanwire_last_error());
    end(query);
}

static bool involves(const struct fw_request *request, uint32_t peer)
{
    return FW_CONTAINER(request, struct query, call.request)->owner == peer;
}

static fanwire_status ask(fanwire_context *context, const struct query *what)
{
    struct fw_peer *peer;
    struct query *query;
    fanwire_status status;

    if ((!what->call.done && (status = fw_may_wait(context))) ||
        (what->owner != context->self->id &&
         (status = fw_peer_require(context, what->owner, &peer))))
        return status;
    if (!(query = malloc(sizeof(*query))))
        return fw_no_memory();
    *query = *what;
    query->call.context = context;
    query->call.request = (struct fw_request){.start.run = start, .involves = involves};
    return fw_call_run(&query->call);
}

fanwire_status fanwire_buffer_request(fanwire_context *context, uint32_t owner, uint64_t id,
                                      struct fanwire_handle *handle, fanwire_done_fn *done,
                                      void *user)
{
    struct query query = {.call = {.done = done, .user = user},
                          .kind = REQUEST,
                          .owner = owner,
                          .id = id,
                          .handle = handle};

    if (!handle)
        return fw_fail(FANWIRE_ERR_INVALID, "there is no place for the handle");
    fw_enter(context);
    return fw_leave(context, ask(context, &query));
}

fanwire_status fanwire_buffer_release(fanwire_context *context, uint32_t owner, uint64_t id,
                                      fanwire_done_fn *done, void *user)
{
    struct query query = {
        .call = {.done = done, .user = user}, .kind = RELEASE, .owner = owner, .id = id};

    fw_enter(context);
    return fw_leave(context, ask(context, &query));
}

static fanwire_status publish(struct buffer *buffer, const struct iovec *ranges, size_t count,
                              unsigned rights)
{
    struct state *state = state_of(buffer->context);
    fanwire_status status;

    if (find(buffer->context, buffer->id))
        return fw_fail(FANWIRE_ERR_STATE, "there is a buffer %ju already; release it first",
                       (uintmax_t)buffer->id);
    if ((status = fw_check_rights(rights)) ||
        (status = fw_region_wrap(buffer->context, ranges, count, rights, &buffer->region)))
        return status;
    if (!tsearch(buffer, &state->by_id, compare_ids)) {
        fw_region_revoke(buffer->region, false, NULL, NULL);
        return fw_no_memory();
    }
    buffer->region->lasting = true;
    TAILQ_INSERT_TAIL(&state->published, buffer, link);
    return FANWIRE_OK;
}

fanwire_status fanwire_buffer_publish(fanwire_context *context, uint64_t id,
                                      const struct iovec *ranges, size_t count, unsigned rights,
                                      fanwire_released_fn *released, void *user)
{
    struct buffer *buffer = malloc(sizeof(*buffer));
    fanwire_status status;

    if (!buffer)
        return fw_no_memory();
    *buffer = (struct buffer){
        .id = id, .context = context, .released = released, .user = user, .task.run = on_fenced};
    fw_enter(context);
    if ((status = publish(buffer, ranges, count, rights)))
        free(buffer);
    fw_unlock(context);
    return status;
}

static void peer_gone(struct fw_peer *peer)
{
    struct state *state = state_of(peer->context);
    struct buffer *buffer;

    FW_FOREACH_SAFE (query, &state->queries, link) {
        if (query->peer == peer) {
            fw_call_fail(&query->call, peer->status, peer->id, "%s", fw_peer_reason(peer));
            end(query);
        }
    }
    TAILQ_FOREACH (buffer, &state->releasing, link) {
        for (struct asker *next, *it = LIST_FIRST(&buffer->releasers); it; it = next) {
            next = LIST_NEXT(it, link);
            if (it->peer == peer) {
                LIST_REMOVE(it, link);
                free(it);
            }
        }
    }
}

static void set_up(fanwire_context *context)
{
    TAILQ_INIT(&state_of(context)->published);
    TAILQ_INIT(&state_of(context)->releasing);
    TAILQ_INIT(&state_of(context)->queries);
}

static bool has_no_buffers(void *argument)
{
    struct state *state = argument;

    while (!TAILQ_EMPTY(&state->published))
        withdraw(TAILQ_FIRST(&state->published));
    return TAILQ_EMPTY(&state->releasing);
}

static void shut_down(fanwire_context *context)
{
    fw_wait(context, has_no_buffers, state_of(context));
}

/* Those that a callback has published since. */
static void release(fanwire_context *context)
{
    tdestroy(state_of(context)->by_id, free);
}

const struct fw_component fw_buffers_component = {
    .state_size = sizeof(struct state),
    .set_up = set_up,
    .receive = receive,
    .peer_gone = peer_gone,
    .shut_down = shut_down,
    .release = release,
};
