#include "policy.h"

#include "plugins/common/hash.h"

#include <endian.h>
#include <netinet/in.h>
#include <rdma/fi_errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

enum {
    NATIVE_PAYLOAD = 8 << 10,   /* with its header, it fits one packet of EFA */
    SHARED_MESSAGE = 4 << 10,   /* the most that the shm provider takes without a system call */
    STAGED_PAYLOAD = 256 << 10, /* so that the copy is still in the cache when it is read */
    SHARED_PAYLOAD = 512 << 10, /* the stages of one sender then fill a huge page */
    BULK_PAYLOAD = 1 << 20,
    MAX_TRANSFER = 1 << 30,
    LEAST_TAG_BITS = 32,
};

#define BIT(n) (UINT32_C(1) << (n))

/* The row without a name is for all other providers, of which the worst is assumed. */
static const struct lf_provider providers[] = {
    /* C_RC_PERM_VIOLATION, C_RC_OP_VIOLATION, C_RC_ENTRY_NOT_FOUND, C_RC_PTLTE_NOT_FOUND */
    {"cxi", LF_HARDWARE | LF_ADAPTER_KEYS | LF_MATCH_EVENTS, 5,
     BIT(5) | BIT(6) | BIT(18) | BIT(26)},
    /* EFA_IO_COMP_STATUS_REMOTE_ERROR_BAD_ADDRESS */
    {"efa",
     LF_HARDWARE | LF_ADAPTER_KEYS | LF_MAY_EMULATE | LF_PEER_COPIES | LF_NO_WAIT | LF_CLOSE_WAITS,
     5, BIT(7)},
    {"opx", LF_HARDWARE | LF_PEER_COPIES | LF_NO_WAIT, 5, 0},
    /* IBV_WC_REM_ACCESS_ERR */
    {"verbs", LF_HARDWARE | LF_ADAPTER_KEYS | LF_CONNECTED, 1, BIT(10)},
    {"shm", LF_SHARED_MEMORY | LF_PEER_COPIES | LF_NO_WAIT, 5, 0},
    {"tcp", LF_CONNECTED | LF_STREAM, 2, 0},
    {"net", LF_NO_WAIT, 1, 0},
    {"sockets", LF_IGNORED, 0, 0},
    {"udp", LF_IGNORED, 0, 0},
    {NULL, LF_PEER_COPIES | LF_NO_WAIT, 0, 0},
};

void lf_make_hints(struct fi_info *hints, enum fi_ep_type type)
{
    hints->caps = FI_RMA | (type == FI_EP_MSG ? FI_MSG : FI_TAGGED);
    /* No write carries completion data, so it does not matter that one would use up a receive. */
    hints->mode = FI_CONTEXT | FI_CONTEXT2 | FI_RX_CQ_DATA;
    hints->ep_attr->type = type;
    hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
    hints->domain_attr->mr_mode =
        FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
    /* A provider's own thread would touch memory behind the back of a fence. */
    hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
}

static bool provider_is(const struct fi_info *info, const char *name)
{
    return !strcmp(info->fabric_attr->prov_name, name);
}

const struct lf_provider *lf_provider_of(const struct fi_info *info)
{
    const struct lf_provider *provider = providers;

    while (provider->name && !provider_is(info, provider->name))
        provider++;
    return provider;
}

void lf_device_name(const struct fi_info *info, char name[LF_NAME_SIZE])
{
    const char *domain = info->domain_attr->name;
    size_t length = strlen(domain);

    if (length > strlen("-rdm") && !strcmp(domain + length - strlen("-rdm"), "-rdm"))
        length -= strlen("-rdm");
    if (provider_is(info, domain))
        snprintf(name, LF_NAME_SIZE, "%s", domain);
    else
        snprintf(name, LF_NAME_SIZE, "%.*s:%s", (int)length, domain, info->fabric_attr->prov_name);
}

static const struct sockaddr *ip_address(const struct fi_info *info, int family)
{
    const struct sockaddr *address = info->src_addr;
    uint32_t format = family == AF_INET ? FI_SOCKADDR_IN : FI_SOCKADDR_IN6;

    return address && (info->addr_format == format || info->addr_format == FI_SOCKADDR) &&
                   address->sa_family == family
               ? address
               : NULL;
}

static bool is_loopback(const struct fi_info *info)
{
    const struct sockaddr_in *v4 = (const void *)ip_address(info, AF_INET);
    const struct sockaddr_in6 *v6 = (const void *)ip_address(info, AF_INET6);

    return (v4 && ntohl(v4->sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET) ||
           (v6 && IN6_IS_ADDR_LOOPBACK(&v6->sin6_addr));
}

static bool is_connected(const struct fi_info *info)
{
    return info->ep_attr->type == FI_EP_MSG;
}

/*
 * 0 for an entry that is of no use, such as the layered "tcp;ofi_rxm". RxM takes over 30 MiB for
 * each endpoint, and crashes if one is closed while a message arrives.
 */
static int merit(const struct fi_info *info)
{
    const struct sockaddr_in6 *v6 = (const void *)ip_address(info, AF_INET6);
    unsigned quirks = lf_provider_of(info)->quirks;

    if (quirks & LF_IGNORED || strchr(info->fabric_attr->prov_name, ';') ||
        is_connected(info) != !!(quirks & LF_CONNECTED) ||
        info->ep_attr->protocol == FI_PROTO_RDMA_CM_IB_XRC)
        return 0;
    return !v6 ? 2 : !IN6_IS_ADDR_LINKLOCAL(&v6->sin6_addr);
}

struct fi_info *lf_choose(struct fi_info *list, const char *name)
{
    struct fi_info *best = NULL;
    char other[LF_NAME_SIZE];

    for (; list; list = list->next) {
        lf_device_name(list, other);
        if (!strcmp(name, other) && merit(list) > (best ? merit(best) : 0))
            best = list;
    }
    return best;
}

/* The format's leading zeros are the bits that the provider keeps for itself. */
static uint64_t tag_mask(const struct fi_info *info)
{
    uint64_t format = info->ep_attr->mem_tag_format;

    return format ? UINT64_MAX >> __builtin_clzll(format) : UINT64_MAX;
}

static uint32_t message_size(const struct fi_info *info)
{
    return lf_provider_of(info)->quirks & LF_SHARED_MEMORY ? SHARED_MESSAGE
                                                           : NATIVE_PAYLOAD + LF_MAX_OVERHEAD;
}

const char *lf_objection(const struct fi_info *info)
{
    const struct fi_link_attr *link = info->nic ? info->nic->link_attr : NULL;

    if (link && link->state == FI_LINK_DOWN)
        return "its link is down; check the cable and the switch";
    if (info->ep_attr->max_msg_size < message_size(info))
        return "its messages are too short; see max_msg_size in `fi_info -v`";
    if (MIN(info->tx_attr->size, info->rx_attr->size) < LF_QUEUE_SIZE)
        return "its queues have fewer than 64 entries; raise the provider's TX_SIZE and RX_SIZE";
    if (!is_connected(info) && __builtin_popcountll(tag_mask(info)) < LEAST_TAG_BITS)
        return "its tags have fewer than 32 bits, too few to keep strangers out";
    return NULL;
}

struct lf_traits lf_traits_of(const struct fi_info *info, bool fenced)
{
    const struct lf_provider *provider = lf_provider_of(info);
    int mode = info->domain_attr->mr_mode;
    size_t key_size = info->domain_attr->mr_key_size;
    struct lf_traits traits = {
        .provider = provider,
        .connected = is_connected(info),
        .native = fenced && provider->quirks & LF_ADAPTER_KEYS && key_size <= sizeof(uint64_t),
        .local_keys = mode & FI_MR_LOCAL,
        .endpoint_keys = mode & FI_MR_ENDPOINT,
        .virtual_address = mode & FI_MR_VIRT_ADDR,
        .stage_sends = mode & FI_MR_LOCAL || provider->quirks & LF_PEER_COPIES,
        .one_receive = provider->quirks & LF_STREAM,
        .message_size = message_size(info),
        .max_inline = message_size(info) - LF_MAX_OVERHEAD,
        .max_transfer = MIN(info->ep_attr->max_msg_size, MAX_TRANSFER),
        .tag_mask = tag_mask(info),
        .key_mask = key_size && key_size < 8 ? (UINT64_C(1) << 8 * key_size) - 1 : UINT64_MAX,
    };
    uint32_t bulk = provider->quirks & LF_SHARED_MEMORY ? SHARED_PAYLOAD
                    : traits.stage_sends                ? STAGED_PAYLOAD
                                                        : BULK_PAYLOAD;
    bool has_bulks = !traits.native && (!traits.connected || traits.one_receive);

    traits.max_payload = has_bulks ? MIN(bulk, traits.max_transfer) : traits.max_inline;
    return traits;
}

/* A fabric is named for its IP subnet, its InfiniBand subnet or its provider. */
static uint64_t network_of(const struct fi_info *info)
{
    char text[2 * LF_NAME_SIZE];

    snprintf(text, sizeof(text), "%s %s", info->fabric_attr->prov_name, info->fabric_attr->name);
    return hash_add(HASH_START, text, strlen(text));
}

static void describe_adapter(const struct fid_nic *nic, struct lf_description *out)
{
    if (nic->link_attr)
        out->device.bandwidth = nic->link_attr->speed / 8;
    if (nic->bus_attr && nic->bus_attr->bus_type == FI_BUS_PCI) {
        const struct fi_pci_attr *pci = &nic->bus_attr->attr.pci;

        snprintf(out->pci, sizeof(out->pci), "%04x:%02x:%02x.%x", pci->domain_id, pci->bus_id,
                 pci->device_id, pci->function_id);
        out->device.pci = out->pci;
    }
}

void lf_describe(const struct fi_info *info, bool fenced, struct lf_description *out)
{
    struct lf_traits traits = lf_traits_of(info, fenced);
    bool hardware = traits.provider->quirks & LF_HARDWARE;
    struct fanwire_device *device = &out->device;

    lf_device_name(info, out->name);
    *device = (struct fanwire_device){
        .size = sizeof(*device),
        .name = out->name,
        .unusable = lf_objection(info),
        .capabilities = hardware ? 0 : FANWIRE_CAP_ONLY_NAMED,
        .priority = traits.provider->rank +
                    (hardware ? FANWIRE_PRIORITY_PORTABLE_RDMA : FANWIRE_PRIORITY_SOCKETS),
        .network = network_of(info),
        .max_payload = traits.max_payload,
    };
    if (traits.provider->quirks & LF_SHARED_MEMORY || is_loopback(info))
        device->capabilities |= FANWIRE_CAP_SAME_HOST;
    if (traits.native) {
        device->capabilities |= FANWIRE_CAP_WRITE | FANWIRE_CAP_READ | FANWIRE_CAP_NOTICE;
        device->max_transfer = traits.max_transfer;
        device->max_region = SIZE_MAX; /* libfabric states no limit; mr_reg fails past it */
    }
    if (info->nic)
        describe_adapter(info->nic, out);
}

uint64_t lf_access_flags(const struct fanwire_memory *memory)
{
    return FI_WRITE | (memory->local_write ? FI_READ : 0) |
           (memory->rights & FANWIRE_READ ? FI_REMOTE_READ : 0) |
           (memory->rights & FANWIRE_WRITE ? FI_REMOTE_WRITE : 0);
}

uint64_t lf_tag(const struct lf_traits *traits, const uint8_t token[FANWIRE_TOKEN_SIZE])
{
    uint64_t bits;

    memcpy(&bits, token, sizeof(bits));
    return le64toh(bits) << LF_CHANNEL_BITS & traits->tag_mask;
}

fanwire_status lf_verdict(const struct lf_provider *provider, bool one_sided, int error,
                          int provider_error)
{
    bool denied = error == FI_EACCES || error == FI_ENOKEY || error == FI_EKEYREJECTED ||
                  ((unsigned)provider_error < 32 && provider->denials & BIT(provider_error));

    if (one_sided && denied)
        return FANWIRE_ERR_ACCESS;
    switch (error) {
    case FI_ETRUNC:
        return FANWIRE_ERR_PROTOCOL;
    case FI_ENOMEM:
        return FANWIRE_ERR_NO_MEMORY;
    case FI_ECANCELED:
        return FANWIRE_ERR_ABORTED;
    default:
        return FANWIRE_ERR_PEER_FAILED;
    }
}
