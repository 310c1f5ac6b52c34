/* The public calls for regions and one-sided access. */
#include "operation.h"

#define HANDLE_MAGIC UINT64_C(0x31656c646e616846)

fanwire_status fw_check_rights(unsigned rights)
{
    if (rights & ~(unsigned)(FANWIRE_READ | FANWIRE_WRITE))
        return fw_fail(FANWIRE_ERR_INVALID, "%#x is not a set of rights", rights);
    return FANWIRE_OK;
}

static fanwire_status check_rights(unsigned rights, fanwire_region **region)
{
    return region ? fw_check_rights(rights)
                  : fw_fail(FANWIRE_ERR_INVALID, "there is no place for the region");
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

fanwire_status fanwire_region_allocate(fanwire_context *context, size_t length, unsigned flags,
                                       void **address, fanwire_region **region)
{
    fanwire_status status = check_rights(flags & ~FANWIRE_REGION_CONTIGUOUS, region);

    if (status)
        return status;
    if (!length || !address)
        return fw_fail(FANWIRE_ERR_INVALID,
                       "an allocation needs a length and a place for its address");
    fw_enter(context);
    if (!(status = fw_region_allocate(context, length, flags, region)))
        *address = (*region)->ranges[0].address;
    fw_unlock(context);
    return status;
}

void fanwire_region_free(fanwire_region *region)
{
    fanwire_context *context;
    bool released = false;

    if (!region)
        return;
    context = region->context;
    fw_enter(context);
    fw_requests_lose_region(region);
    fw_region_revoke(region, true, &released, NULL);
    fw_wait(context, fw_is_set, &released);
    fw_leave(context, FANWIRE_OK);
}

void fw_handle_pack(const struct fw_handle *handle, struct fanwire_handle *packed)
{
    struct fw_writer out = fw_writer(packed->bytes, sizeof(packed->bytes));

    fw_write64(&out, HANDLE_MAGIC);
    fw_write32(&out, handle->owner);
    fw_write32(&out, handle->id);
    fw_write32(&out, handle->generation);
    fw_write32(&out, handle->rights);
    fw_write64(&out, handle->incarnation);
    fw_write64(&out, handle->length);
}

fanwire_status fw_handle_unpack(const struct fanwire_handle *packed, struct fw_handle *handle)
{
    struct fw_reader in = fw_reader(packed, packed ? sizeof(packed->bytes) : 0);
    uint64_t magic = fw_read64(&in);

    handle->owner = fw_read32(&in);
    handle->id = fw_read32(&in);
    handle->generation = fw_read32(&in);
    handle->rights = fw_read32(&in);
    handle->incarnation = fw_read64(&in);
    handle->length = fw_read64(&in);
    if (magic != HANDLE_MAGIC || !handle->incarnation)
        return fw_fail(FANWIRE_ERR_INVALID, "that is not the handle of a region");
    return FANWIRE_OK;
}

void fanwire_region_handle(const fanwire_region *region, struct fanwire_handle *handle)
{
    fw_handle_pack(&region->handle, handle);
}

fanwire_status fanwire_handle_query(const struct fanwire_handle *handle,
                                    struct fanwire_handle_info *info)
{
    struct fw_handle it;
    fanwire_status status = fw_handle_unpack(handle, &it);
    struct fanwire_handle_info found = {sizeof(found), it.owner, it.rights, it.length};

    return status ? status : fw_fill_in(info, &found);
}

fanwire_status fw_check_local(const fanwire_region *local, uint64_t offset, uint64_t length)
{
    if (!local)
        return fw_fail(FANWIRE_ERR_INVALID, "the local region is NULL");
    if (!fw_within(offset, length, local->handle.length))
        return fw_fail(FANWIRE_ERR_RANGE, "%ju bytes do not fit at %ju of the %ju here",
                       (uintmax_t)length, (uintmax_t)offset, (uintmax_t)local->handle.length);
    return FANWIRE_OK;
}

static fanwire_status make_run(const struct fanwire_access *access, struct fw_run *run)
{
    fanwire_status status = fw_check_local(access->local, access->local_offset, access->length);

    *run = (struct fw_run){.local = access->local,
                           .local_offset = access->local_offset,
                           .remote_offset = access->remote_offset,
                           .length = access->length};
    return status ? status : fw_handle_unpack(access->remote, &run->remote);
}

static fanwire_status run_list(fanwire_context *context, int kind,
                               const struct fanwire_access *list, size_t count,
                               const uint32_t *notice, fanwire_done_fn *done, void *user)
{
    struct fw_operation *operation;
    fanwire_status status;

    if (count > FANWIRE_MAX_RANGES)
        return fw_fail(FANWIRE_ERR_LIMIT, "a list of %zu parts is over the limit of %d", count,
                       FANWIRE_MAX_RANGES);
    if (count && !list)
        return fw_fail(FANWIRE_ERR_INVALID, "the list is NULL");
    if (!(operation = fw_operation_new(context, kind, count, count, done, user)))
        return fw_no_memory();
    for (size_t i = 0; i < count; i++) {
        if ((status = make_run(&list[i], &operation->runs[i]))) {
            free(operation);
            return count > 1 ? fw_fail(status, "part %zu: %s", i, fanwire_last_error()) : status;
        }
    }
    operation->has_notice = notice;
    operation->notice = notice ? *notice : 0;
    return fw_operation_run(operation);
}

static fanwire_status run_one(int kind, struct fanwire_access access, const uint32_t *notice,
                              fanwire_done_fn *done, void *user)
{
    return run_list(access.local ? access.local->context : NULL, kind, &access, 1, notice, done,
                    user);
}

fanwire_status fanwire_put(fanwire_region *local, uint64_t local_offset,
                           const struct fanwire_handle *remote, uint64_t remote_offset,
                           uint64_t length, fanwire_done_fn *done, void *user)
{
    struct fanwire_access access = {local, local_offset, remote, remote_offset, length};

    return run_one(FW_PUT, access, NULL, done, user);
}

fanwire_status fanwire_get(fanwire_region *local, uint64_t local_offset,
                           const struct fanwire_handle *remote, uint64_t remote_offset,
                           uint64_t length, fanwire_done_fn *done, void *user)
{
    struct fanwire_access access = {local, local_offset, remote, remote_offset, length};

    return run_one(FW_GET, access, NULL, done, user);
}

fanwire_status fanwire_put_notify(fanwire_region *local, uint64_t local_offset,
                                  const struct fanwire_handle *remote, uint64_t remote_offset,
                                  uint64_t length, uint32_t notice, fanwire_done_fn *done,
                                  void *user)
{
    struct fanwire_access access = {local, local_offset, remote, remote_offset, length};

    return run_one(FW_PUT, access, &notice, done, user);
}

fanwire_status fanwire_put_list(fanwire_context *context, const struct fanwire_access *list,
                                size_t count, fanwire_done_fn *done, void *user)
{
    return run_list(context, FW_PUT, list, count, NULL, done, user);
}

fanwire_status fanwire_get_list(fanwire_context *context, const struct fanwire_access *list,
                                size_t count, fanwire_done_fn *done, void *user)
{
    return run_list(context, FW_GET, list, count, NULL, done, user);
}
