/* libfabric called directly: one reliable datagram endpoint, and a queue that is only polled. */
#include "direct.h"

#include <err.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <string.h>

enum { SIGNAL_TAG = 1, DATA_TAG = 2 };

static struct {
    char name[256];
    uint64_t address, key;
} card;

static struct fid_ep *ep;
static struct fid_cq *cq;
static fi_addr_t peer;
static uint8_t *bytes;
static size_t pending;

static void check(ssize_t result, const char *what)
{
    if (result < 0)
        errx(1, "%s: %s", what, fi_strerror((int)-result));
}

#define CHECK(call) check(call, #call)

static void progress(void)
{
    struct fi_cq_entry entries[16];
    ssize_t count = fi_cq_read(cq, entries, 16);

    direct_on_poll();
    if (count != -FI_EAGAIN) {
        check(count, "fi_cq_read");
        pending -= count;
    }
}

static bool posted(ssize_t result)
{
    if (result == -FI_EAGAIN) {
        progress();
        return false;
    }
    check(result, "a post");
    pending++;
    return true;
}

#define POST(call) while (!posted(call))

static struct fi_info *find(const char *provider, const char *domain)
{
    struct fi_info *hints = fi_allocinfo(), *info;

    if (!hints)
        errx(1, "out of memory");
    hints->caps = FI_TAGGED | FI_RMA;
    hints->ep_attr->type = FI_EP_RDM;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    hints->domain_attr->name = strdup(domain);
    hints->fabric_attr->prov_name = strdup(provider);
    CHECK(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
    fi_freeinfo(hints);
    return info;
}

unsigned direct_open(const char *provider, const char *device, uint8_t *buffer, size_t length)
{
    const uint64_t access = FI_WRITE | FI_READ | FI_REMOTE_WRITE | FI_REMOTE_READ;
    struct fi_info *info = find(provider, device);
    size_t size = sizeof(card.name);
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_mr *mr;

    bytes = buffer;
    CHECK(fi_fabric(info->fabric_attr, &fabric, NULL));
    CHECK(fi_domain(fabric, info, &domain, NULL));
    CHECK(fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_CONTEXT}, &cq, NULL));
    CHECK(fi_av_open(domain, &(struct fi_av_attr){}, &av, NULL));
    CHECK(fi_endpoint(domain, info, &ep, NULL));
    CHECK(fi_ep_bind(ep, &av->fid, 0));
    CHECK(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV));
    CHECK(fi_enable(ep));
    CHECK(fi_getname(&ep->fid, card.name, &size));
    CHECK(fi_mr_reg(domain, buffer, length, access, 0, 1, 0, &mr, NULL));
    card.address = info->domain_attr->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)buffer : 0;
    card.key = fi_mr_key(mr);
    direct_swap(&card, sizeof(card));
    CHECK(fi_av_insert(av, card.name, 1, &peer, 0, NULL));
    fi_freeinfo(info);
    return 1;
}

/* The shm provider's file outlasts a process that has not closed its endpoint. */
void direct_close(void)
{
    fi_close(&ep->fid);
}

const char *direct_use(unsigned)
{
    return "";
}

static ssize_t post(enum direct_op op, size_t offset, size_t length)
{
    struct fi_msg_rma message = {
        .msg_iov = &(struct iovec){bytes + offset, length},
        .iov_count = 1,
        .addr = peer,
        .rma_iov = &(struct fi_rma_iov){card.address + offset, length, card.key},
        .rma_iov_count = 1,
    };

    switch (op) {
    case DIRECT_SEND:
        return fi_tsend(ep, bytes + offset, length, NULL, peer, DATA_TAG + offset, NULL);
    case DIRECT_WRITE:
        return fi_writemsg(ep, &message, FI_COMPLETION | FI_DELIVERY_COMPLETE);
    case DIRECT_READ:
        return fi_readmsg(ep, &message, FI_COMPLETION);
    default:
        return fi_trecv(ep, bytes + offset, length, NULL, FI_ADDR_UNSPEC, DATA_TAG + offset, 0,
                        NULL);
    }
}

void direct_post(enum direct_op op, size_t offset, size_t length)
{
    POST(post(op, offset, length));
}

void direct_drain(void)
{
    while (pending)
        progress();
}

void direct_tell(void)
{
    ssize_t result;

    while ((result = fi_tinject(ep, NULL, 0, peer, SIGNAL_TAG)) == -FI_EAGAIN)
        progress();
    check(result, "fi_tinject");
}

void direct_hear(void)
{
    POST(fi_trecv(ep, NULL, 0, NULL, FI_ADDR_UNSPEC, SIGNAL_TAG, 0, NULL));
    direct_drain();
}
