/* Registrations and keys. Rights and ranges are checked when an access lands. */
#include "fabric.h"

#include <string.h>
#include <sys/mman.h>

static SLIST_HEAD(, fanwire_mr) registrations;
static uint64_t exports;

fanwire_status memory_register(struct fanwire_worker *worker, const struct fanwire_memory *memory,
                               struct fanwire_mr **mr)
{
    if (worker->device == MEMORY && memory->fd < 0)
        return worker->host->fail(worker->host, FANWIRE_ERR_UNSUPPORTED, "it has no descriptor");
    *mr = sim_allocate(sizeof(**mr));
    (*mr)->worker = worker;
    (*mr)->memory = *memory;
    SLIST_INSERT_HEAD(&registrations, *mr, of_world);
    worker->registrations++;
    return FANWIRE_OK;
}

void memory_deregister(struct fanwire_mr *mr)
{
    if (mr->revoked)
        sim_fail("a registration is ended twice");
    mr->revoked = true;
    mr->worker->registrations--;
}

static void *map(const struct fanwire_memory *memory)
{
    void *mapped =
        mmap(NULL, memory->length, PROT_READ | (memory->rights & FANWIRE_WRITE ? PROT_WRITE : 0),
             MAP_SHARED, memory->fd, (off_t)memory->offset);

    if (mapped == MAP_FAILED)
        sim_fail("cannot map a region: %m");
    return mapped;
}

/* The mapping is made at once, so that it outlives the registration as a passed file would. */
fanwire_status memory_export(struct fanwire_ep *ep, struct fanwire_mr *mr, struct fanwire_blob *key)
{
    struct fanwire_rkey *grant;

    if (mr->revoked || ep->closing)
        sim_fail("a key is exported after mr_dereg or ep_close");
    key->length = sizeof(exports);
    memcpy(key->bytes, (uint64_t[]){++exports}, sizeof(exports));
    if (ep->peer->broken)
        return FANWIRE_OK;
    grant = sim_allocate(sizeof(*grant));
    grant->mr = mr;
    grant->name = exports;
    grant->mapped = ep->device == MEMORY ? map(&mr->memory) : NULL;
    SLIST_INSERT_HEAD(&ep->peer->grants, grant, link);
    return FANWIRE_OK;
}

fanwire_status memory_import(struct fanwire_ep *ep, const struct fanwire_blob *key,
                             struct fanwire_rkey **rkey, void **mapped)
{
    struct fanwire_rkey *grant;

    SLIST_FOREACH (grant, &ep->grants, link)
        if (key->length == sizeof(grant->name) && !memcmp(key->bytes, &grant->name, key->length))
            break;
    if (!grant)
        return ep->worker->host->fail(ep->worker->host, FANWIRE_ERR_ACCESS,
                                      "the key is not for this endpoint");
    SLIST_REMOVE(&ep->grants, grant, fanwire_rkey, link);
    grant->ep = ep;
    ep->keys++;
    *rkey = grant;
    *mapped = grant->mapped;
    return FANWIRE_OK;
}

void memory_release(struct fanwire_rkey *rkey)
{
    if (rkey->ep)
        rkey->ep->keys--;
    if (rkey->mapped)
        munmap(rkey->mapped, rkey->mr->memory.length);
    sim_free(rkey);
}

void memory_drop_grants(struct fanwire_ep *ep)
{
    struct fanwire_rkey *grant;

    while ((grant = SLIST_FIRST(&ep->grants))) {
        SLIST_REMOVE_HEAD(&ep->grants, link);
        memory_release(grant);
    }
}

static bool covers(const struct fanwire_mr *mr, uint64_t offset, uint64_t length)
{
    return !mr->revoked && offset <= mr->memory.length && length <= mr->memory.length - offset;
}

bool memory_maps(const struct fanwire_rkey *rkey, uint64_t offset, uint64_t length, uint32_t rights)
{
    const struct fanwire_memory *memory = &rkey->mr->memory;

    return offset <= memory->length && length <= memory->length - offset &&
           !(rights & FANWIRE_WRITE & ~memory->rights);
}

fanwire_status memory_access(const struct packet *packet)
{
    const struct fanwire_op *op = packet->op;
    const struct fanwire_mr *local = op->rma.mr, *target = packet->target;
    bool writes = packet->kind == WRITE;
    uint8_t *remote;

    if (op->length &&
        !covers(local, (uint8_t *)op->data - (uint8_t *)local->memory.address, op->length))
        sim_fail("the local side of a pending write or read is not registered");
    if (!covers(target, op->rma.offset, op->length) ||
        !(target->memory.rights & (writes ? FANWIRE_WRITE : FANWIRE_READ)))
        return FANWIRE_ERR_ACCESS;
    remote = (uint8_t *)target->memory.address + op->rma.offset;
    if (op->length && !sim.model.hollow)
        memcpy(writes ? remote : op->data, writes ? op->data : remote, op->length);
    return FANWIRE_OK;
}

void memory_end(void)
{
    struct fanwire_mr *mr;

    while ((mr = SLIST_FIRST(&registrations))) {
        SLIST_REMOVE_HEAD(&registrations, of_world);
        sim_free(mr);
    }
}
