/*
 * Shared delivery. A host's leader keeps a large object in a store, a region that its readers map.
 * Stores are pooled and the mappings kept, since fresh pages cost several times more than a copy.
 */
#include "protocol.h"

#include <search.h>
#include <sys/mman.h>

enum {
    MAX_IDLE = 4,    /* stores in the pool */
    CHUNK = 4 << 20, /* copied in one turn of the task */
};

#define IDLE_TIME (10 * FW_SECOND)

struct loan {
    uint32_t reader, count;
};

struct fw_view {
    uint8_t *address; /* first, for the search */
    size_t length;
    fanwire_context *context;
    enum { HEAP, STORE, MAPPING } kind;
    TAILQ_ENTRY(fw_view) link; /* but for HEAP; the idle ones in the order of their last use */
    unsigned users;            /* objects, loans and shares */
    unsigned shares;           /* the caller's */
    bool spent;                /* it ends with its last user */

    fanwire_region *region;
    struct loan *loans; /* one for each reader that has ever mapped the store */
    size_t loan_count;
    uint64_t idle_since;

    struct fw_handle store; /* that is mapped */
    bool orphaned;          /* its leader has gone */
};

static int compare_addresses(const void *first, const void *second)
{
    uintptr_t a = *(const uintptr_t *)first, b = *(const uintptr_t *)second;

    return (a > b) - (a < b);
}

static struct fw_view *find_address(fanwire_context *context, const void *address)
{
    struct fw_view **found =
        tfind(&address, &fw_multicast_of(context)->by_address, compare_addresses);

    return found ? *found : NULL;
}

static void release_memory(const struct fw_view *view)
{
    if (view->kind == HEAP)
        free(view->address);
    else if (view->kind == STORE)
        fw_region_revoke(view->region, false, NULL, NULL);
    else
        munmap(view->address, view->length);
}

static void view_free(void *argument)
{
    struct fw_view *view = argument;

    release_memory(view);
    free(view->loans);
    free(view);
}

static struct fw_peer *met(fanwire_context *context, uint32_t id)
{
    return fw_peer_find(context, id);
}

static void destroy(struct fw_view *view)
{
    struct fw_multicast *multicast = fw_multicast_of(view->context);

    for (size_t i = 0; i < view->loan_count; i++)
        fw_tell_store(met(view->context, view->loans[i].reader), FW_RETIRED, NULL,
                      &view->region->handle);
    if (view->kind != HEAP)
        TAILQ_REMOVE(&multicast->shared, view, link);
    tdelete(view, &multicast->by_address, compare_addresses);
    view_free(view);
}

static void sweep(struct fw_task *task)
{
    struct fw_multicast *multicast = FW_CONTAINER(task, struct fw_multicast, sweep.task);
    uint64_t now = fw_now(&multicast->context->env);
    const struct fw_view *it;
    unsigned idle = 0;

    TAILQ_FOREACH (it, &multicast->shared, link)
        idle += it->kind == STORE && !it->users;
    FW_FOREACH_SAFE (view, &multicast->shared, link) {
        if (view->kind != STORE || view->users)
            continue;
        if (idle-- <= MAX_IDLE && now < view->idle_since + IDLE_TIME) {
            fw_timer_start(multicast->context, &multicast->sweep,
                           view->idle_since + IDLE_TIME - now);
            return;
        }
        destroy(view);
    }
}

static void drop_users(struct fw_view *view, unsigned count)
{
    struct fw_multicast *multicast = fw_multicast_of(view->context);

    if ((view->users -= count))
        return;
    if (view->spent) {
        destroy(view);
    } else if (view->kind == STORE) {
        view->idle_since = fw_now(&view->context->env);
        TAILQ_REMOVE(&multicast->shared, view, link);
        TAILQ_INSERT_TAIL(&multicast->shared, view, link);
        multicast->sweep.task.run = sweep;
        fw_defer(view->context, &multicast->sweep.task);
    }
}

void fw_view_drop(struct fw_view *view)
{
    if (!view)
        return;
    if (view->kind == MAPPING && !view->orphaned)
        fw_tell_store(met(view->context, view->store.owner), FW_RETURNED, NULL, &view->store);
    drop_users(view, 1);
}

/* Takes the memory that `model` describes, also on failure. */
static fanwire_status enter(const struct fw_view *model, struct fw_view **out)
{
    struct fw_multicast *multicast = fw_multicast_of(model->context);
    struct fw_view *view = malloc(sizeof(*view));

    if (view) {
        *view = *model;
        view->users = 1;
    }
    if (view && tsearch(view, &multicast->by_address, compare_addresses)) {
        if (view->kind != HEAP)
            TAILQ_INSERT_TAIL(&multicast->shared, view, link);
        *out = view;
        return FANWIRE_OK;
    }
    release_memory(model);
    free(view);
    return fw_no_memory();
}

static fanwire_status take_store(fanwire_context *context, size_t length, struct fw_view **out)
{
    struct fw_view model = {.length = length, .context = context, .kind = STORE}, *view;
    fanwire_status status;

    TAILQ_FOREACH_REVERSE (view, &fw_multicast_of(context)->shared, fw_view_list, link) {
        if (view->kind == STORE && !view->users && view->length >= length &&
            view->length / 2 <= length) {
            view->users = 1;
            *out = view;
            return FANWIRE_OK;
        }
    }
    if ((status = fw_region_allocate(context, length, FANWIRE_READ | FANWIRE_WRITE, &model.region)))
        return status;
    model.address = model.region->ranges[0].address;
    return enter(&model, out);
}

fanwire_status fw_view_open(struct fw_object *object)
{
    fanwire_context *context = object->stream->context;
    uint64_t length = object->info.length;
    struct fw_view model = {.length = length, .context = context, .kind = HEAP, .spent = true};
    fanwire_status status;

    if (length > FW_RING_SIZE) {
        if ((status = take_store(context, length, &object->view)))
            return status;
        return fw_region_window(object->view->region, 0, length, FANWIRE_WRITE, &object->region);
    }
    if (!(model.address = malloc(fw_max(length, 1))))
        return fw_no_memory();
    if ((status = enter(&model, &object->view)))
        return status;
    return fw_region_wrap(context, &(struct iovec){model.address, length}, 1, FANWIRE_WRITE,
                          &object->region);
}

void fw_view_adopt(struct fw_object *object, const struct iovec *ranges, size_t count)
{
    struct fw_view *view =
        count == 1 ? find_address(object->stream->context, ranges->iov_base) : NULL;

    if (view && view->kind == STORE && view->shares && ranges->iov_len <= view->length) {
        view->users++;
        object->view = view;
    }
}

static struct loan *find_loan(const struct fw_view *store, uint32_t reader)
{
    for (size_t i = 0; i < store->loan_count; i++)
        if (store->loans[i].reader == reader)
            return &store->loans[i];
    return NULL;
}

static void lend(struct fw_object *object, struct fw_view *store, uint32_t reader)
{
    struct fw_peer *peer = fw_stream_peer(object->stream, reader);
    struct loan *loan = find_loan(store, reader), *loans;

    if (!peer)
        return;
    if (!loan) {
        if (!(loans = realloc(store->loans, (store->loan_count + 1) * sizeof(*loans)))) {
            fw_stream_give_up(object->stream, fw_no_memory());
            return;
        }
        store->loans = loans;
        loan = &loans[store->loan_count++];
        *loan = (struct loan){reader, 0};
    }
    loan->count++;
    store->users++;
    fw_key_offer(peer, store->region);
    fw_tell_store(peer, FW_SHOWN, object, &store->region->handle);
}

/* Returns true once the store has all of it. */
static bool fill_store(struct fw_object *object)
{
    uint64_t end = fw_min(fw_object_extent(object), object->stored + CHUNK);
    fanwire_status status;

    if (!object->store &&
        (status = take_store(object->stream->context, object->info.length, &object->store))) {
        fw_stream_give_up(object->stream, status);
        return false;
    }
    while (object->stored < end) {
        struct iovec span = fw_region_span(object->region, object->stored, end - object->stored);

        fw_region_write(object->store->region, object->stored, span.iov_base, span.iov_len,
                        object->info.length >= FW_STREAM_FROM);
        object->stored += span.iov_len;
        fw_stream_touch(object->stream);
    }
    return object->stored == object->info.length;
}

bool fw_view_show(struct fw_object *object)
{
    const struct fw_circle *host = &object->stream->layout.circles[FW_WITHIN_HOST];
    bool in_place = object->view && object->view->kind == STORE;

    if (!(in_place ? fw_object_is_whole(object) : fill_store(object)))
        return false;
    for (uint32_t rank = 1; rank < host->count; rank++)
        if (object->part.claims[rank] == FW_CLAIM_VIEW)
            lend(object, in_place ? object->view : object->store, host->ids[rank]);
    return true;
}

static struct fw_view *find_store(fanwire_context *context, int kind,
                                  const struct fw_handle *handle)
{
    struct fw_view *view;

    TAILQ_FOREACH (view, &fw_multicast_of(context)->shared, link) {
        const struct fw_handle *its = view->kind == STORE ? &view->region->handle : &view->store;

        if ((int)view->kind == kind && !view->orphaned && its->owner == handle->owner &&
            its->id == handle->id && its->generation == handle->generation)
            break;
    }
    return view;
}

/* The transport's mapping ends with its endpoint, so the view is a second one of the same pages. */
static bool map(struct fw_peer *leader, const struct fw_handle *store, struct fw_view **out)
{
    struct fw_view model = {
        .length = store->length, .context = leader->context, .kind = MAPPING, .store = *store};
    void *mapped;

    if ((*out = find_store(leader->context, MAPPING, store)))
        return ++(*out)->users;
    if (!(mapped = fw_key_mapping(leader, store)) ||
        (model.address = mremap(mapped, 0, store->length, MREMAP_MAYMOVE)) == MAP_FAILED)
        return false;
    mprotect(model.address, store->length, PROT_READ);
    return !enter(&model, out);
}

void fw_view_on_shown(struct fw_peer *leader, struct fw_object *object,
                      const struct fw_handle *store)
{
    bool wanted = object && object->state == FW_OBJECT_RUNNING && object->answer == FW_VIEWED &&
                  !object->view && object->info.length <= store->length;
    fanwire_status status;

    if (!wanted || !map(leader, store, &object->view)) {
        fw_tell_store(leader, FW_RETURNED, NULL, store);
        if (wanted)
            fw_feed_ask(object, object->stream->sender, true);
        return;
    }
    /* After a repair it may have to pass the object on. */
    status =
        fw_region_wrap(leader->context, &(struct iovec){object->view->address, object->info.length},
                       1, 0, &object->region);
    if (status)
        fw_stream_give_up(object->stream, status);
    else
        fw_intake_extend(object, object->info.length);
}

void fw_view_on_returned(struct fw_peer *reader, const struct fw_handle *store)
{
    struct fw_view *view = find_store(reader->context, STORE, store);
    struct loan *loan = view ? find_loan(view, reader->id) : NULL;

    if (loan && loan->count) {
        loan->count--;
        drop_users(view, 1);
    }
}

static void orphan(struct fw_view *mapping)
{
    mapping->spent = mapping->orphaned = true;
    drop_users(mapping, 0);
}

void fw_view_on_retired(struct fw_peer *leader, const struct fw_handle *store)
{
    struct fw_view *view = find_store(leader->context, MAPPING, store);

    if (view)
        orphan(view);
}

/* A reader that has been given up may only be frozen, so what it holds is never written again. */
void fw_views_peer_gone(struct fw_peer *peer)
{
    FW_FOREACH_SAFE (view, &fw_multicast_of(peer->context)->shared, link) {
        struct loan *loan = find_loan(view, peer->id);
        unsigned count = loan ? loan->count : 0;

        if (view->kind == MAPPING && view->store.owner == peer->id)
            orphan(view);
        else if (loan)
            *loan = view->loans[--view->loan_count];
        if (count) {
            view->spent = true;
            drop_users(view, count);
        }
    }
}

const void *fw_view_hand_over(struct fw_object *object)
{
    struct fw_view *view = object->view;

    object->view = NULL;
    view->shares++;
    return view->address;
}

void fw_views_free(fanwire_context *context)
{
    struct fw_multicast *multicast = fw_multicast_of(context);

    fw_timer_stop(context, &multicast->sweep);
    tdestroy(multicast->by_address, view_free);
}

fanwire_status fanwire_view_allocate(fanwire_context *context, size_t length, void **address)
{
    struct fw_view *view;
    fanwire_status status;

    if (!length || !address)
        return fw_fail(FANWIRE_ERR_INVALID, "a view needs a length and a place for its address");
    fw_enter(context);
    if (!(status = take_store(context, length, &view))) {
        view->shares++;
        *address = view->address;
    }
    return fw_leave(context, status);
}

fanwire_status fanwire_view_release(fanwire_context *context, const void *view)
{
    fanwire_status status = FANWIRE_OK;
    struct fw_view *found;

    fw_enter(context);
    if ((found = find_address(context, view)) && found->shares) {
        found->shares--;
        fw_view_drop(found);
    } else {
        status = fw_fail(FANWIRE_ERR_INVALID, "that is not a view of this context, or no longer");
    }
    return fw_leave(context, status);
}
