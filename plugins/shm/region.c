/*
 * Mapped regions. An export sends the region's file over the socket as a grant, and the key only
 * names that grant. The grant is mapped as it arrives, so that it holds no descriptor while it
 * waits for its import.
 */
#include <errno.h>
#include <stdlib.h>

#include "shm.h"

enum {
    MAX_WAITING_GRANTS = 32768,
    /* An import must not take long, nor commit all of a vast region that is hardly used. */
    MAX_POPULATED = 256 << 20,
};

struct fanwire_mr {
    int file;
    struct shm_message grant;
};

struct fanwire_rkey {
    STAILQ_ENTRY(fanwire_rkey) link;
    uint64_t key, length;
    bool writable;
    int error; /* why it could not be mapped */
    struct shm_mapping mapping;
};

fanwire_status shm_mr_reg(struct fanwire_worker *worker, const struct fanwire_memory *memory,
                          struct fanwire_mr **mr)
{
    const struct fanwire_host *host = worker->host;
    int error = shm_memfd_check(memory->fd, memory->offset, memory->length);

    if (memory->kind != FANWIRE_MEMORY_HOST || error == -EBADF)
        return host->fail(host, FANWIRE_ERR_UNSUPPORTED,
                          "peers can map only host memory that lies in a sealed memfd");
    if (error)
        return host->fail(host, FANWIRE_ERR_INVALID, "the region is empty or overruns its file");
    *mr = malloc(sizeof **mr);
    if (!*mr)
        return shm_fail(host, "cannot register a region", -ENOMEM);
    (*mr)->file = memory->fd;
    (*mr)->grant = (struct shm_message){.kind = SHM_GRANT,
                                        .rights = memory->rights,
                                        .offset = memory->offset,
                                        .length = memory->length};
    return FANWIRE_OK;
}

void shm_mr_dereg(struct fanwire_mr *mr)
{
    free(mr);
}

fanwire_status shm_rkey_export(struct fanwire_ep *ep, struct fanwire_mr *mr,
                               struct fanwire_blob *key)
{
    const struct fanwire_host *host = ep->worker->host;
    struct shm_message grant = mr->grant;

    if (ep->error)
        return host->fail(host, ep->error, "%s", ep->reason);
    if (ep->state != SHM_OPEN)
        return host->fail(host, FANWIRE_ERR_INVALID, "the endpoint is not connected");
    if (!(grant.rights & (FANWIRE_READ | FANWIRE_WRITE)))
        return host->fail(host, FANWIRE_ERR_ACCESS, "the region grants peers no right");
    host->random(host, &grant.key, sizeof grant.key);

    int error = shm_socket_send(ep->socket, &grant, mr->file);

    if (error == -EAGAIN || error == -ETOOMANYREFS)
        return host->fail(host, FANWIRE_ERR_BUSY,
                          "too many regions wait for the peer to poll; try later, or raise %s",
                          error == -EAGAIN ? "net.core.wmem_max" : "`ulimit -n`");
    if (error == -EPIPE || error == -ECONNRESET)
        return host->fail(host, FANWIRE_ERR_PEER_FAILED, "the peer has gone");
    if (error)
        return shm_fail(host, "cannot pass a region to the peer", error);

    uint64_t wire = htole64(grant.key);

    key->length = sizeof wire;
    memcpy(key->bytes, &wire, sizeof wire);
    return FANWIRE_OK;
}

void shm_keep_grant(struct fanwire_ep *ep, const struct shm_message *grant, int file)
{
    if (ep->grant_count == MAX_WAITING_GRANTS) {
        shm_ep_break(ep, FANWIRE_ERR_LIMIT, "too many of the peer's regions await import", 0);
        return;
    }

    struct fanwire_rkey *rkey = calloc(1, sizeof *rkey);

    if (!rkey) {
        shm_ep_break(ep, FANWIRE_ERR_NO_MEMORY, "cannot keep the peer's region", -ENOMEM);
        return;
    }
    rkey->key = grant->key;
    rkey->length = grant->length;
    rkey->writable = grant->rights & FANWIRE_WRITE;
    rkey->error = file < 0 ? file
                           : shm_memfd_map(file, grant->offset, grant->length, rkey->writable,
                                           &rkey->mapping);
    STAILQ_INSERT_TAIL(&ep->grants, rkey, link);
    ep->grant_count++;
}

static struct fanwire_rkey *take_oldest_grant(struct fanwire_ep *ep)
{
    struct fanwire_rkey *rkey = STAILQ_FIRST(&ep->grants);

    STAILQ_REMOVE_HEAD(&ep->grants, link);
    ep->grant_count--;
    return rkey;
}

void shm_drop_grants(struct fanwire_ep *ep, const struct fanwire_rkey *kept)
{
    while (STAILQ_FIRST(&ep->grants) != kept)
        shm_rkey_release(take_oldest_grant(ep));
}

/* A grant is sent before its key exists, so it is either here or in the socket. */
static struct fanwire_rkey *find_grant(struct fanwire_ep *ep, uint64_t key)
{
    struct fanwire_rkey **next = &STAILQ_FIRST(&ep->grants);

    while (*next || shm_ep_receive(ep)) {
        if (*next && (*next)->key == key)
            return *next;
        if (*next)
            next = &STAILQ_NEXT(*next, link);
    }
    return NULL;
}

fanwire_status shm_rkey_import(struct fanwire_ep *ep, const struct fanwire_blob *key,
                               struct fanwire_rkey **rkey, void **mapped)
{
    const struct fanwire_host *host = ep->worker->host;
    uint64_t wire;

    if (ep->state < SHM_JOINED)
        return host->fail(host, FANWIRE_ERR_INVALID, "the endpoint is not connected");
    if (key->length != sizeof wire)
        return host->fail(host, FANWIRE_ERR_PROTOCOL, "the region's key is malformed");
    memcpy(&wire, key->bytes, sizeof wire);

    struct fanwire_rkey *grant = find_grant(ep, le64toh(wire));

    if (!grant)
        return host->fail(host, FANWIRE_ERR_ACCESS,
                          "the key is not for this endpoint, or it or a later one was imported");
    shm_drop_grants(ep, grant);
    take_oldest_grant(ep);

    size_t size = grant->mapping.size < MAX_POPULATED ? grant->mapping.size : MAX_POPULATED;
    int error = grant->error;

    if (!error && !shm_memfd_populate(grant->mapping.base, size))
        error = -ENOMEM;
    if (error) {
        shm_rkey_release(grant);
        return shm_fail(host, "cannot map the peer's region", error);
    }
    *rkey = grant;
    *mapped = grant->mapping.bytes;
    return FANWIRE_OK;
}

bool shm_rkey_maps(const struct fanwire_rkey *rkey, uint64_t offset, uint64_t length,
                   uint32_t rights)
{
    return offset <= rkey->length && length <= rkey->length - offset &&
           (rkey->writable || !(rights & FANWIRE_WRITE));
}

void shm_rkey_release(struct fanwire_rkey *rkey)
{
    shm_memfd_unmap(&rkey->mapping);
    free(rkey);
}
