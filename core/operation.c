/* Runs the caller's puts and gets, with a window of transfers under way. */
#include "operation.h"

enum { WINDOW = 128 };

struct fw_slot {
    struct fw_transfer transfer;
    struct fw_operation *operation;
    SLIST_ENTRY(fw_slot) link;
};

static struct fw_operation *operation_of(const struct fw_request *request)
{
    return FW_CONTAINER(request, struct fw_operation, call.request);
}

static unsigned needed_right(const struct fw_operation *operation)
{
    return operation->kind == FW_PUT ? FANWIRE_WRITE : FANWIRE_READ;
}

static void blame(struct fw_operation *operation, const struct fw_transfer *transfer)
{
    struct fw_call *call = &operation->call;
    fanwire_status status = transfer->status;
    uint32_t owner = transfer->remote.owner;

    if (transfer->peer && status == transfer->peer->status)
        fw_call_fail(call, status, owner, "%s", fw_peer_reason(transfer->peer));
    else if (status == FANWIRE_ERR_ACCESS)
        fw_call_fail(call, status, owner,
                     "%s has freed the region, or it does not grant that right",
                     fw_name(owner).text);
    else if (status == FANWIRE_ERR_ABORTED)
        fw_call_fail(call, status, owner, "the link to %s broke; the operation may be repeated",
                     fw_name(owner).text);
    else
        fw_call_fail(call, status, owner, "%s: %s", fw_name(owner).text, fanwire_strerror(status));
}

static fanwire_status copy_within_context(const struct fw_operation *operation,
                                          const struct fw_transfer *transfer)
{
    fanwire_context *context = operation->call.context;
    fanwire_region *other;
    fanwire_status status = FANWIRE_ERR_ACCESS;

    if (transfer->remote.incarnation == context->self->incarnation)
        status = fw_region_find(context, transfer->remote.id, transfer->remote.generation,
                                needed_right(operation), transfer->remote_offset + transfer->length,
                                &other);
    for (uint64_t done = 0; !status && done < transfer->length;) {
        struct iovec span =
            fw_region_span(other, transfer->remote_offset + done, transfer->length - done);
        uint64_t offset = transfer->local_offset + done;

        if (transfer->kind == FW_PUT)
            fw_region_read(transfer->local, offset, span.iov_base, span.iov_len, memmove);
        else
            fw_region_write(transfer->local, offset, span.iov_base, span.iov_len, false);
        done += span.iov_len;
    }
    if (!status && operation->has_notice &&
        !fw_notice_receive(context, context->self->id, operation->notice))
        return FANWIRE_ERR_NO_MEMORY;
    return status;
}

static void on_done(struct fw_transfer *transfer);

/* Runs take turns, so that those of a striped range keep all their owners busy. */
static void take_piece(struct fw_operation *operation, struct fw_transfer *transfer)
{
    struct fw_run *run = STAILQ_FIRST(&operation->pending);

    *transfer = (struct fw_transfer){
        .kind = operation->kind,
        .local = run->local,
        .local_offset = run->local_offset,
        .remote = run->remote,
        .remote_offset = run->remote_offset,
        .length = run->stripe ? fw_min(run->first, run->length) : run->length,
        .done = on_done,
    };
    run->local_offset += transfer->length + run->gap;
    run->remote_offset += transfer->length;
    run->length -= transfer->length;
    run->first = run->stripe;
    STAILQ_REMOVE_HEAD(&operation->pending, link);
    if (run->length)
        STAILQ_INSERT_TAIL(&operation->pending, run, link);
}

/* If not, an empty put follows with it, so that the data need not give up a faster way. */
static bool can_carry_notice(const struct fw_peer *peer, const struct fw_transfer *transfer,
                             uint32_t notice)
{
    const struct fw_lane *lane = peer->lanes[0];
    const struct fw_key *key = fw_key_find(lane, &transfer->remote);
    uint32_t capabilities = lane->carrier ? lane->carrier->info.capabilities : 0;

    if (!transfer->length)
        return true;
    if (!lane->carrier || fw_transfer_is_striped(peer, transfer))
        return false;
    if (capabilities & FANWIRE_CAP_MAP)
        return key && !key->count;
    return !(capabilities & FANWIRE_CAP_WRITE) ||
           (capabilities & FANWIRE_CAP_NOTICE && !(notice & FW_COMPONENT_NOTICE));
}

/* Returns true if the slot is in use. */
static bool launch(struct fw_operation *operation, struct fw_transfer *transfer)
{
    fanwire_context *context = operation->call.context;
    uint32_t owner = transfer->remote.owner;
    struct fw_peer *peer;
    fanwire_status status;

    if (owner == context->self->id) {
        if ((transfer->status = copy_within_context(operation, transfer)))
            blame(operation, transfer);
        return false;
    }
    if ((status = fw_peer_require(context, owner, &peer))) {
        fw_call_fail(&operation->call, status, owner, "%s", fanwire_last_error());
        return false;
    }
    if (operation->has_notice && can_carry_notice(peer, transfer, operation->notice)) {
        transfer->has_notice = transfer->for_caller = true;
        transfer->notice = operation->notice;
        transfer->by_copy = operation->notice & FW_COMPONENT_NOTICE; /* even if the route changes */
    }
    peer->owed = true;
    fw_transfer_start(peer, transfer);
    return true;
}

static void advance(struct fw_operation *operation)
{
    struct fw_slot *slot;

    while (!operation->call.status && !STAILQ_EMPTY(&operation->pending) &&
           (slot = SLIST_FIRST(&operation->free_slots))) {
        take_piece(operation, &slot->transfer);
        if (launch(operation, &slot->transfer)) {
            SLIST_REMOVE_HEAD(&operation->free_slots, link);
            operation->busy++;
        }
    }
    if (operation->busy)
        return;
    for (size_t i = 0; i < operation->count; i++)
        fw_region_drop(operation->runs[i].local);
    fw_call_end(&operation->call);
}

static void on_done(struct fw_transfer *transfer)
{
    struct fw_slot *slot = FW_CONTAINER(transfer, struct fw_slot, transfer);
    struct fw_operation *operation = slot->operation;

    if (transfer->status)
        blame(operation, transfer);
    else if (transfer->has_notice)
        transfer->lane->sent_notices |= !transfer->by_copy;
    else if (operation->has_notice)
        STAILQ_INSERT_TAIL(&operation->pending, operation->runs, link);
    SLIST_INSERT_HEAD(&operation->free_slots, slot, link);
    operation->busy--;
    advance(operation);
}

static void start(struct fw_task *task)
{
    advance(FW_CONTAINER(task, struct fw_operation, call.request.start));
}

static void lose_region(struct fw_request *request, const fanwire_region *region)
{
    struct fw_operation *operation = operation_of(request);

    for (const struct fw_run *run = operation->runs; run < operation->runs + operation->count;
         run++) {
        if (run->local == region) {
            fw_call_fail(&operation->call, FANWIRE_ERR_CANCELLED, run->remote.owner,
                         "its local region was freed while a drain held it");
            advance(operation);
            return;
        }
    }
}

static bool involves(const struct fw_request *request, uint32_t peer)
{
    const struct fw_operation *operation = operation_of(request);

    for (size_t i = 0; i < operation->count; i++)
        if (operation->runs[i].remote.owner == peer)
            return true;
    return false;
}

struct fw_operation *fw_operation_new(fanwire_context *context, int kind, size_t count,
                                      uint64_t pieces, fanwire_done_fn *done, void *user)
{
    size_t slot_count = fw_min(pieces, WINDOW);
    struct fw_operation *operation = malloc(sizeof(*operation) + count * sizeof(struct fw_run) +
                                            slot_count * sizeof(struct fw_slot));
    struct fw_slot *slots;

    if (!operation)
        return NULL;
    *operation = (struct fw_operation){
        .call = {.request = {.start.run = start, .lose_region = lose_region, .involves = involves},
                 .context = context,
                 .done = done,
                 .user = user},
        .kind = kind,
        .count = count,
    };
    STAILQ_INIT(&operation->pending);
    slots = (struct fw_slot *)(operation->runs + count);
    for (size_t i = 0; i < slot_count; i++) {
        slots[i].operation = operation;
        SLIST_INSERT_HEAD(&operation->free_slots, &slots[i], link);
    }
    return operation;
}

static fanwire_status check(const struct fw_operation *operation, const struct fw_run *run)
{
    fanwire_context *context = operation->call.context;
    const struct fw_handle *remote = &run->remote;
    struct fw_peer *peer;

    if (run->local->context != context)
        return fw_fail(FANWIRE_ERR_INVALID, "the local region belongs to another context");
    if (!fw_within(run->remote_offset, run->length, remote->length))
        return fw_fail(FANWIRE_ERR_RANGE, "%ju bytes do not fit at %ju of the %ju of %s",
                       (uintmax_t)run->length, (uintmax_t)run->remote_offset,
                       (uintmax_t)remote->length, fw_name(remote->owner).text);
    if (!(remote->rights & needed_right(operation)))
        return fw_fail(FANWIRE_ERR_ACCESS, "the region of %s lacks %s", fw_name(remote->owner).text,
                       operation->kind == FW_PUT ? "FANWIRE_WRITE" : "FANWIRE_READ");
    return remote->owner == context->self->id ? FANWIRE_OK
                                              : fw_peer_require(context, remote->owner, &peer);
}

fanwire_status fw_operation_run(struct fw_operation *operation)
{
    fanwire_context *context = operation->call.context;
    fanwire_status status;

    fw_enter(context);
    status = operation->call.done ? FANWIRE_OK : fw_may_wait(context);
    for (size_t i = 0; i < operation->count && !status; i++)
        if ((status = check(operation, &operation->runs[i])) && operation->count > 1)
            fw_explain("part %zu: %s", i, fanwire_last_error());
    if (status) {
        free(operation);
        return fw_leave(context, status);
    }
    for (size_t i = 0; i < operation->count; i++) {
        fw_region_hold(operation->runs[i].local);
        STAILQ_INSERT_TAIL(&operation->pending, &operation->runs[i], link);
    }
    return fw_leave(context, fw_call_run(&operation->call));
}
