/* Registrations and keys, and the endpoints' own buffers. */
#include "libfabric.h"

#include <stdlib.h>
#include <sys/mman.h>

enum { HUGE_PAGE = 2 << 20 };

static fanwire_status no_memory(const struct fanwire_worker *worker, const char *what)
{
    return worker->host->fail(worker->host, FANWIRE_ERR_NO_MEMORY, "no memory for %s", what);
}

/* Where the keys are ours to choose, one comes up again only after all the others. */
static int register_range(struct fanwire_worker *worker, struct fanwire_ep *ep, void *address,
                          size_t length, uint64_t access, struct fid_mr **out)
{
    uint64_t key = worker->next_key++ & worker->traits.key_mask;
    struct fid_mr *fid;
    int result =
        fi_mr_reg(ep ? ep->domain : worker->domain, address, length, access, 0, key, 0, &fid, NULL);

    if (!result && worker->traits.endpoint_keys &&
        ((result = fi_mr_bind(fid, &ep->fid->fid, 0)) || (result = fi_mr_enable(fid))))
        fi_close(&fid->fid);
    *out = result ? NULL : fid;
    return result;
}

/* A cache gives itself away by answering twice with one key. */
bool lf_registrations_are_cached(struct fanwire_worker *worker)
{
    struct fid_mr *first = NULL, *second = NULL;
    void *bytes = malloc(1);
    bool distinct = bytes && !worker->traits.endpoint_keys &&
                    !register_range(worker, NULL, bytes, 1, FI_REMOTE_READ, &first) &&
                    !register_range(worker, NULL, bytes, 1, FI_REMOTE_READ, &second) &&
                    fi_mr_key(first) != fi_mr_key(second);

    LF_CLOSE(first);
    LF_CLOSE(second);
    free(bytes);
    return !distinct;
}

static uint8_t *map(size_t size)
{
    void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    return bytes == MAP_FAILED ? NULL : bytes;
}

static uint8_t *map_huge_page(void)
{
    uint8_t *bytes = map(2 * HUGE_PAGE);
    size_t lead = -(uintptr_t)bytes % HUGE_PAGE;

    if (!bytes)
        return NULL;
    if (lead)
        munmap(bytes, lead);
    munmap(bytes + lead + HUGE_PAGE, HUGE_PAGE - lead);
    madvise(bytes + lead, HUGE_PAGE, MADV_HUGEPAGE);
    return bytes + lead;
}

/* Takes over `bytes`, which is NULL if it could not be mapped. */
static fanwire_status adopt(struct fanwire_ep *ep, uint8_t *bytes, size_t size,
                            struct lf_buffer **out)
{
    struct fanwire_worker *worker = ep->worker;
    struct lf_buffer *buffer = bytes ? calloc(1, sizeof(*buffer)) : NULL;
    int result = 0;

    if (buffer && worker->traits.local_keys)
        result = register_range(worker, ep, bytes, size, FI_SEND | FI_RECV, &buffer->mr);
    if (!buffer || result) {
        if (bytes)
            munmap(bytes, size);
        free(buffer);
        return result ? lf_refused(worker, "register a buffer", result)
                      : no_memory(worker, "a buffer");
    }
    buffer->bytes = bytes;
    buffer->size = size;
    buffer->descriptor = buffer->mr ? fi_mr_desc(buffer->mr) : NULL;
    SLIST_INSERT_HEAD(&ep->buffers, buffer, all);
    *out = buffer;
    return FANWIRE_OK;
}

fanwire_status lf_buffer_new(struct fanwire_ep *ep, size_t size, struct lf_buffer **out)
{
    return adopt(ep, map(size), size, out);
}

/*
 * A peer that copies from our memory pins it page by page first, which on small pages takes nearly
 * as long as the copy. So those stages are cut from huge ones.
 */
static fanwire_status stage_new(struct fanwire_ep *ep, struct lf_buffer **out)
{
    size_t size = ep->worker->traits.max_payload;

    if (!(ep->worker->traits.provider->quirks & LF_SHARED_MEMORY) || HUGE_PAGE % size)
        return lf_buffer_new(ep, size, out);
    if (!ep->uncut_size && (ep->uncut = map_huge_page()))
        ep->uncut_size = HUGE_PAGE;
    if (!ep->uncut_size)
        return no_memory(ep->worker, "a buffer");
    ep->uncut_size -= size;
    return adopt(ep, ep->uncut + ep->uncut_size, size, out);
}

/* Points a bulk at a buffer of ours. */
fanwire_status lf_stage_take(struct fanwire_ep *ep, struct lf_request *request)
{
    struct lf_buffer *stage = SLIST_FIRST(&ep->spare_stages);
    fanwire_status status = stage ? FANWIRE_OK : stage_new(ep, &stage);

    if (!stage)
        return status;
    if (stage == SLIST_FIRST(&ep->spare_stages))
        SLIST_REMOVE_HEAD(&ep->spare_stages, spare);
    request->buffer = stage;
    request->data = stage->bytes;
    request->descriptor = stage->descriptor;
    return FANWIRE_OK;
}

void lf_stage_return(struct lf_request *request)
{
    SLIST_INSERT_HEAD(&request->ep->spare_stages, request->buffer, spare);
    request->buffer = NULL;
}

/*
 * A peer that copies from our memory by itself may wake at any time and finish a send. It must find
 * nothing there, so such a buffer gives up its pages but keeps its addresses.
 */
void lf_free_buffers(struct fanwire_ep *ep)
{
    bool haunted = ep->worker->traits.provider->quirks & LF_PEER_COPIES && !ep->peer_gone;

    for (struct lf_buffer *buffer; (buffer = SLIST_FIRST(&ep->buffers));) {
        SLIST_REMOVE_HEAD(&ep->buffers, all);
        if (haunted && buffer->readers) /* NOLINTNEXTLINE(bugprone-unused-return-value): it stays */
            (void)mmap(buffer->bytes, buffer->size, PROT_NONE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0);
        else
            munmap(buffer->bytes, buffer->size);
        free(buffer);
    }
    if (ep->uncut_size)
        munmap(ep->uncut, ep->uncut_size);
}

/* The registration through which `ep` reaches the memory; made now if there is none. */
fanwire_status lf_bind(struct fanwire_mr *mr, struct fanwire_ep *ep, struct fid_mr **fid)
{
    struct lf_binding *binding;
    int result;

    LIST_FOREACH (binding, &mr->bindings, of_mr) {
        if (!binding->ep || binding->ep == ep) {
            *fid = binding->fid;
            return FANWIRE_OK;
        }
    }
    if (!(binding = calloc(1, sizeof(*binding))))
        return no_memory(mr->worker, "a registration");
    if ((result = register_range(mr->worker, ep, mr->address, mr->length, mr->access, fid))) {
        free(binding);
        return lf_refused(mr->worker, "register memory", result);
    }
    binding->ep = ep;
    binding->fid = *fid;
    LIST_INSERT_HEAD(&mr->bindings, binding, of_mr);
    if (ep)
        LIST_INSERT_HEAD(&ep->bindings, binding, of_ep);
    return FANWIRE_OK;
}

static void unbind(struct lf_binding *binding)
{
    LIST_REMOVE(binding, of_mr);
    if (binding->ep)
        LIST_REMOVE(binding, of_ep);
    fi_close(&binding->fid->fid);
    free(binding);
}

/* Under FI_MR_ENDPOINT this must come before the endpoint is closed, and otherwise after. */
void lf_deregister_all(struct fanwire_ep *ep)
{
    struct lf_buffer *buffer;

    for (struct lf_binding *next, *binding = LIST_FIRST(&ep->bindings); binding; binding = next) {
        next = LIST_NEXT(binding, of_ep);
        unbind(binding);
    }
    SLIST_FOREACH(buffer, &ep->buffers, all)
    LF_CLOSE(buffer->mr);
}

fanwire_status lf_mr_reg(struct fanwire_worker *worker, const struct fanwire_memory *memory,
                         struct fanwire_mr **out)
{
    struct fanwire_mr *mr;
    struct fid_mr *fid;
    fanwire_status status;

    if (!worker->traits.native || memory->kind != FANWIRE_MEMORY_HOST)
        return worker->host->fail(
            worker->host, FANWIRE_ERR_UNSUPPORTED,
            "%s does not write or read such memory; FANWIRE_LOG=info says why", worker->name);
    if (!(mr = malloc(sizeof(*mr))))
        return no_memory(worker, "a registration");
    *mr = (struct fanwire_mr){.worker = worker,
                              .address = memory->address,
                              .length = memory->length,
                              .access = lf_access_flags(memory),
                              .rights = memory->rights};
    if (!worker->traits.endpoint_keys && (status = lf_bind(mr, NULL, &fid))) {
        free(mr);
        return status;
    }
    *out = mr;
    return FANWIRE_OK;
}

void lf_mr_dereg(struct fanwire_mr *mr)
{
    for (struct lf_binding *next, *binding = LIST_FIRST(&mr->bindings); binding; binding = next) {
        next = LIST_NEXT(binding, of_mr);
        unbind(binding);
    }
    free(mr);
}

fanwire_status lf_rkey_export(struct fanwire_ep *ep, struct fanwire_mr *mr,
                              struct fanwire_blob *key)
{
    const struct fanwire_worker *worker = ep->worker;
    uint64_t base = worker->traits.virtual_address ? (uintptr_t)mr->address : 0;
    struct fid_mr *fid = NULL;
    fanwire_status status;

    if (!ep->fid)
        return worker->host->fail(worker->host, FANWIRE_ERR_ABORTED, "%s", ep->reason);
    status = lf_bind(mr, ep, &fid);
    if (fid)
        lf_key_encode(key, &(struct fanwire_rkey){base, mr->length, fi_mr_key(fid), mr->rights});
    return status;
}

fanwire_status lf_rkey_import(struct fanwire_ep *ep, const struct fanwire_blob *key,
                              struct fanwire_rkey **rkey, void **mapped)
{
    const struct fanwire_host *host = ep->worker->host;
    struct fanwire_rkey decoded;

    if (!lf_key_decode(key, &decoded))
        return host->fail(host, FANWIRE_ERR_PROTOCOL, "the peer's key is malformed");
    if (!(*rkey = malloc(sizeof(**rkey))))
        return no_memory(ep->worker, "a key");
    **rkey = decoded;
    *mapped = NULL;
    return FANWIRE_OK;
}

void lf_rkey_release(struct fanwire_rkey *rkey)
{
    free(rkey);
}
