/* The public calls for regions and one-sided access. */
#include "transfer.h"

#define HANDLE_MAGIC UINT64_C(0x31656c646e616846)

struct request {
    struct fw_transfer transfer;
    struct fw_task callback;
    fanwire_context *context;
    fanwire_done_fn *done;
    void *user;
    bool over;
    char *reason; /* if the peer is gone */
};

static fanwire_status check_rights(unsigned rights, fanwire_region **region)
{
    if (rights & ~(unsigned)(FANWIRE_READ | FANWIRE_WRITE) || !region)
        return fw_fail(FANWIRE_ERR_INVALID,
                       "a region needs known rights and a place for the result");
    return FANWIRE_OK;
}

fanwire_status fanwire_region_register(fanwire_context *context, const struct iovec *ranges,
                                       size_t count, unsigned rights, fanwire_region **region)
{
    fanwire_status status = check_rights(rights, region);

    if (status)
        return status;
    fw_enter(context);
    if (!(status = fw_region_wrap(context, ranges, count, rights, region)))
        (*region)->lasting = true;
    fw_unlock(context);
    return status;
}

fanwire_status fanwire_region_allocate(fanwire_context *context, size_t length, unsigned rights,
                                       void **address, fanwire_region **region)
{
    fanwire_status status = check_rights(rights, region);

    if (status)
        return status;
    if (!length || !address)
        return fw_fail(FANWIRE_ERR_INVALID,
                       "an allocation needs a length and a place for its address");
    fw_enter(context);
    if (!(status = fw_region_allocate(context, length, rights, region)))
        *address = (*region)->ranges[0].address;
    fw_unlock(context);
    return status;
}

static bool is_set(void *flag)
{
    return *(const bool *)flag;
}

void fanwire_region_free(fanwire_region *region)
{
    fanwire_context *context;
    bool released = false;

    if (!region)
        return;
    context = region->context;
    fw_enter(context);
    fw_region_revoke(region, true, &released, NULL);
    fw_wait(context, is_set, &released);
    fw_leave(context, FANWIRE_OK);
}

void fanwire_region_handle(const fanwire_region *region, struct fanwire_handle *handle)
{
    struct fw_writer out = fw_writer(handle->bytes, sizeof(handle->bytes));

    fw_write64(&out, HANDLE_MAGIC);
    fw_write32(&out, region->handle.owner);
    fw_write32(&out, region->handle.id);
    fw_write32(&out, region->handle.generation);
    fw_write32(&out, region->handle.rights);
    fw_write64(&out, region->handle.incarnation);
    fw_write64(&out, region->handle.length);
}

static bool unpack(const struct fanwire_handle *packed, struct fw_handle *handle)
{
    struct fw_reader in = fw_reader(packed->bytes, sizeof(packed->bytes));
    uint64_t magic = fw_read64(&in);

    handle->owner = fw_read32(&in);
    handle->id = fw_read32(&in);
    handle->generation = fw_read32(&in);
    handle->rights = fw_read32(&in);
    handle->incarnation = fw_read64(&in);
    handle->length = fw_read64(&in);
    return magic == HANDLE_MAGIC && handle->incarnation;
}

static unsigned needed_right(const struct fw_transfer *transfer)
{
    return transfer->kind == FW_PUT ? FANWIRE_WRITE : FANWIRE_READ;
}

static fanwire_status check(struct fw_transfer *transfer, const struct fanwire_handle *remote)
{
    const struct fw_handle *local = &transfer->local->handle, *handle = &transfer->remote;

    if (!remote || !unpack(remote, &transfer->remote))
        return fw_fail(FANWIRE_ERR_INVALID, "that is not a handle from fanwire_region_handle");
    if (!fw_within(transfer->local_offset, transfer->length, local->length) ||
        !fw_within(transfer->remote_offset, transfer->length, handle->length))
        return fw_fail(FANWIRE_ERR_RANGE,
                       "%ju bytes do not fit at %ju of %ju here and at %ju of %ju at member %u",
                       (uintmax_t)transfer->length, (uintmax_t)transfer->local_offset,
                       (uintmax_t)local->length, (uintmax_t)transfer->remote_offset,
                       (uintmax_t)handle->length, handle->owner);
    if (!(handle->rights & needed_right(transfer)))
        return fw_fail(FANWIRE_ERR_ACCESS, "the region of member %u lacks %s", handle->owner,
                       transfer->kind == FW_PUT ? "FANWIRE_WRITE" : "FANWIRE_READ");
    if (transfer->kind == FW_GET && !(local->rights & FANWIRE_WRITE))
        return fw_fail(FANWIRE_ERR_ACCESS, "a destination's region needs FANWIRE_WRITE");
    return FANWIRE_OK;
}

/* Sets the last error, if there is one to explain. */
static fanwire_status conclude(struct request *request)
{
    fanwire_status status = request->transfer.status;
    uint32_t owner = request->transfer.remote.owner;

    if (request->reason)
        fw_explain("%s", request->reason);
    else if (status == FANWIRE_ERR_ACCESS)
        fw_explain("member %u has freed the region, or it does not grant that right", owner);
    else if (status == FANWIRE_ERR_ABORTED)
        fw_explain("the endpoint to member %u broke; the operation may be repeated", owner);
    else if (status)
        fw_explain("member %u: %s", owner, fanwire_strerror(status));
    free(request->reason);
    return status;
}

static void call_back(struct fw_task *task)
{
    struct request *request = FW_CONTAINER(task, struct request, callback);
    fanwire_context *context = request->context;
    struct fanwire_result result = {sizeof(result), conclude(request), FANWIRE_NOBODY, ""};
    char message[FW_MESSAGE_SIZE];

    if (result.status) {
        snprintf(message, sizeof(message), "%s", fanwire_last_error());
        result.message = message;
        result.suspect = request->transfer.remote.owner;
    }
    fw_unlock(context);
    request->done(request->user, &result);
    free(request);
    fw_enter(context);
}

static void on_done(struct fw_transfer *transfer)
{
    struct request *request = FW_CONTAINER(transfer, struct request, transfer);

    if (transfer->status && transfer->peer && transfer->status == transfer->peer->status)
        request->reason = strdup(fw_peer_reason(transfer->peer));
    request->over = true;
    request->context->requests--;
    if (request->done)
        fw_call_back(request->context, &request->callback);
}

static fanwire_status copy_within_context(const struct fw_transfer *transfer)
{
    fanwire_context *context = transfer->local->context;
    fanwire_region *other;
    fanwire_status status = FANWIRE_ERR_ACCESS;

    if (transfer->remote.incarnation == context->self->incarnation)
        status = fw_region_find(context, transfer->remote.id, transfer->remote.generation,
                                needed_right(transfer), transfer->remote_offset + transfer->length,
                                &other);
    for (uint64_t done = 0; !status && done < transfer->length;) {
        struct iovec span =
            fw_region_span(other, transfer->remote_offset + done, transfer->length - done);
        uint64_t offset = transfer->local_offset + done;

        if (transfer->kind == FW_PUT)
            fw_region_read(transfer->local, offset, span.iov_base, span.iov_len);
        else
            fw_region_write(transfer->local, offset, span.iov_base, span.iov_len, false);
        done += span.iov_len;
    }
    return status;
}

static fanwire_status launch(struct request *request)
{
    struct fw_transfer *transfer = &request->transfer;
    fanwire_context *context = request->context;
    struct fw_peer *peer = NULL;
    fanwire_status status;

    if (transfer->remote.owner != context->self->id &&
        (status = fw_peer_require(context, transfer->remote.owner, &peer)))
        return status;
    context->requests++;
    if (peer) {
        peer->owed = true;
        fw_transfer_start(peer, transfer);
    } else {
        transfer->status = copy_within_context(transfer);
        on_done(transfer);
    }
    return FANWIRE_OK;
}

static fanwire_status run(int kind, fanwire_region *local, uint64_t local_offset,
                          const struct fanwire_handle *remote, uint64_t remote_offset,
                          uint64_t length, fanwire_done_fn *done, void *user)
{
    struct request waited = {
        .transfer = {.kind = kind,
                     .local = local,
                     .local_offset = local_offset,
                     .remote_offset = remote_offset,
                     .length = length,
                     .done = on_done},
        .callback.run = call_back,
        .done = done,
        .user = user,
    };
    struct request *request = &waited;
    fanwire_context *context;
    fanwire_status status;

    if (!local)
        return fw_fail(FANWIRE_ERR_INVALID, "the local region is NULL");
    if ((status = check(&waited.transfer, remote)))
        return status;
    context = waited.context = local->context;
    if (done) {
        if (!(request = malloc(sizeof(*request))))
            return fw_no_memory();
        *request = waited;
    }
    fw_enter(context);
    status = launch(request);
    if (status && done) {
        free(request);
    } else if (!status && !done) {
        fw_wait(context, is_set, &waited.over);
        status = conclude(&waited);
    }
    return fw_leave(context, status);
}

fanwire_status fanwire_put(fanwire_region *local, uint64_t local_offset,
                           const struct fanwire_handle *remote, uint64_t remote_offset,
                           uint64_t length, fanwire_done_fn *done, void *user)
{
    return run(FW_PUT, local, local_offset, remote, remote_offset, length, done, user);
}

fanwire_status fanwire_get(fanwire_region *local, uint64_t local_offset,
                           const struct fanwire_handle *remote, uint64_t remote_offset,
                           uint64_t length, fanwire_done_fn *done, void *user)
{
    return run(FW_GET, local, local_offset, remote, remote_offset, length, done, user);
}
