/* Registrations and their keys. */
#include "ibverbs.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static unsigned access_for(const struct fanwire_memory *memory)
{
    unsigned access = memory->local_write ? IBV_ACCESS_LOCAL_WRITE : 0;

    if (memory->rights & FANWIRE_READ)
        access |= IBV_ACCESS_REMOTE_READ;
    if (memory->rights & FANWIRE_WRITE)
        access |= IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_LOCAL_WRITE;
    return access;
}

fanwire_status ib_mr_reg(struct fanwire_worker *worker, const struct fanwire_memory *memory,
                         struct fanwire_mr **out)
{
    const struct fanwire_host *host = worker->host;
    struct fanwire_mr *mr;
    char action[48];
    uint64_t iova;
    int error;

    if (memory->kind != FANWIRE_MEMORY_HOST)
        return host->fail(host, FANWIRE_ERR_UNSUPPORTED, "ibverbs registers only host memory");
    if (!memory->length || memory->length > worker->port.adapter.max_mr_size)
        return host->fail(host, FANWIRE_ERR_LIMIT, "the adapter registers 1 to %llu bytes at once",
                          (unsigned long long)worker->port.adapter.max_mr_size);
    mr = malloc(sizeof(*mr));
    if (!mr)
        return host->fail(host, FANWIRE_ERR_NO_MEMORY, "out of memory");
    iova = ib_choose_iova(&worker->port.adapter, &worker->iova_cursor, (uintptr_t)memory->address,
                          memory->length);
    mr->verbs =
        ibv_reg_mr_iova2(worker->pd, memory->address, memory->length, iova, access_for(memory));
    if (!mr->verbs) {
        error = errno;
        free(mr);
        snprintf(action, sizeof(action), "register %llu bytes", (unsigned long long)memory->length);
        return ib_refused(host, action, error);
    }
    mr->worker = worker;
    mr->key = (struct fanwire_rkey){iova, memory->length, mr->verbs->rkey, memory->rights};
    *out = mr;
    return FANWIRE_OK;
}

void ib_mr_dereg(struct fanwire_mr *mr)
{
    const struct fanwire_host *host = mr->worker->host;
    int error = ibv_dereg_mr(mr->verbs);

    if (error)
        host->log(host, FANWIRE_LOG_WARN, "cannot deregister memory: %s", strerror(error));
    free(mr);
}

fanwire_status ib_rkey_export(struct fanwire_ep *, struct fanwire_mr *mr, struct fanwire_blob *key)
{
    ib_key_encode(&mr->key, key);
    return FANWIRE_OK;
}

fanwire_status ib_rkey_import(struct fanwire_ep *ep, const struct fanwire_blob *key,
                              struct fanwire_rkey **rkey, void **mapped)
{
    const struct fanwire_host *host = ep->worker->host;
    struct fanwire_rkey decoded;

    if (!ib_key_decode(key, &decoded))
        return host->fail(host, FANWIRE_ERR_PROTOCOL, "the peer's ibverbs key is malformed");
    *rkey = malloc(sizeof(**rkey));
    if (!*rkey)
        return host->fail(host, FANWIRE_ERR_NO_MEMORY, "out of memory");
    **rkey = decoded;
    *mapped = NULL;
    return FANWIRE_OK;
}

void ib_rkey_release(struct fanwire_rkey *rkey)
{
    free(rkey);
}
