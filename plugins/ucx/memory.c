/* Registrations and their keys. */
#include "ucx.h"

#include <stdlib.h>

struct fanwire_mr {
    ucp_context_h context;
    ucp_mem_h handle;
    struct ucx_extent extent;
};

static unsigned protection_of(const struct fanwire_memory *memory)
{
    bool writable = memory->rights & FANWIRE_WRITE;

    return UCP_MEM_MAP_PROT_LOCAL_READ |
           (writable || memory->local_write ? UCP_MEM_MAP_PROT_LOCAL_WRITE : 0) |
           (memory->rights & FANWIRE_READ ? UCP_MEM_MAP_PROT_REMOTE_READ : 0) |
           (writable ? UCP_MEM_MAP_PROT_REMOTE_WRITE : 0);
}

fanwire_status ucx_mr_reg(struct fanwire_worker *worker, const struct fanwire_memory *memory,
                          struct fanwire_mr **out)
{
    const struct fanwire_host *host = worker->host;
    const ucp_mem_map_params_t params = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                      UCP_MEM_MAP_PARAM_FIELD_PROT | UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
        .address = memory->address,
        .length = memory->length,
        .prot = protection_of(memory),
        .memory_type = UCS_MEMORY_TYPE_HOST,
    };
    struct fanwire_mr *mr;
    ucs_status_t status;

    if (memory->kind != FANWIRE_MEMORY_HOST)
        return host->fail(host, FANWIRE_ERR_UNSUPPORTED, "only host memory can be registered");
    if (!(mr = malloc(sizeof(*mr))))
        return host->fail(host, FANWIRE_ERR_NO_MEMORY, "no memory for a registration");
    mr->context = worker->context;
    mr->extent = (struct ucx_extent){(uintptr_t)memory->address, memory->length, memory->rights};
    if ((status = ucx.ucp_mem_map(mr->context, &params, &mr->handle))) {
        free(mr);
        return host->fail(host, FANWIRE_ERR_NO_MEMORY,
                          "UCX cannot pin %ju bytes: %s; see `ulimit -l`",
                          (uintmax_t)memory->length, ucx.ucs_status_string(status));
    }
    *out = mr;
    return FANWIRE_OK;
}

void ucx_mr_dereg(struct fanwire_mr *mr)
{
    ucx.ucp_mem_unmap(mr->context, mr->handle);
    free(mr);
}

ucp_mem_h ucx_mr_handle(const struct fanwire_mr *mr)
{
    return mr->handle;
}

fanwire_status ucx_rkey_export(struct fanwire_ep *ep, struct fanwire_mr *mr,
                               struct fanwire_blob *key)
{
    const struct fanwire_host *host = ep->worker->host;
    size_t length;
    void *packed;
    ucs_status_t status = ucx.ucp_rkey_pack(mr->context, mr->handle, &packed, &length);
    bool fits;

    if (status)
        return ucx_fail(host, "pack a key", status);
    fits = ucx_write_key(key, &mr->extent, packed, length);
    ucx.ucp_rkey_buffer_release(packed);
    return fits ? FANWIRE_OK
                : host->fail(host, FANWIRE_ERR_LIMIT, "UCX's key of %zu bytes is too long", length);
}

fanwire_status ucx_rkey_import(struct fanwire_ep *ep, const struct fanwire_blob *key,
                               struct fanwire_rkey **out, void **mapped)
{
    const struct fanwire_host *host = ep->worker->host;
    struct ucx_extent extent;
    const void *packed = ucx_read_key(key, &extent);
    struct fanwire_rkey *rkey;
    ucs_status_t status;

    if (!packed)
        return host->fail(host, FANWIRE_ERR_PROTOCOL, "the peer's key is malformed");
    if (!(rkey = malloc(sizeof(*rkey))))
        return host->fail(host, FANWIRE_ERR_NO_MEMORY, "no memory for a key");
    *rkey = (struct fanwire_rkey){.extent = extent, .users = 1};
    if ((status = ucx.ucp_ep_rkey_unpack(ep->handle, packed, &rkey->handle))) {
        free(rkey);
        return ucx_fail(host, "unpack a key", status);
    }
    *out = rkey;
    *mapped = NULL;
    return FANWIRE_OK;
}

void ucx_rkey_release(struct fanwire_rkey *rkey)
{
    if (--rkey->users)
        return;
    ucx.ucp_rkey_destroy(rkey->handle);
    free(rkey);
}
