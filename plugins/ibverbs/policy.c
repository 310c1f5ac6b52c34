#include "policy.h"

#include <string.h>

enum {
    VENDOR_MELLANOX = 0x02c9,
    VENDOR_AMAZON = 0x1d0f,
    VENDOR_SOFT_ROCE = 0xffffff,
    FIRST_CQ_SIZE = 2048,
};

static uint64_t smaller(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

bool ib_gid_is_ipv4(const union ibv_gid *gid)
{
    static const uint8_t mapped[12] = {[10] = 0xff, [11] = 0xff};

    return !memcmp(gid->raw, mapped, sizeof(mapped));
}

/* Higher is better: RoCE v2 before v1, then IPv4, then routable IPv6, then link-local addresses. */
static int merit_of(const struct ibv_gid_entry *entry)
{
    const uint8_t *raw = entry->gid.raw;
    int version = entry->gid_type == IBV_GID_TYPE_ROCE_V2 ? 4 : 0;

    if (entry->gid_type == IBV_GID_TYPE_IB)
        return 0;
    if (ib_gid_is_ipv4(&entry->gid))
        return version + (raw[12] == 169 && raw[13] == 254 ? 0 : 3);
    return version + (raw[0] == 0xfe && (raw[1] & 0xc0) == 0x80 ? 1 : 2);
}

const struct ibv_gid_entry *ib_choose_gid(const struct ibv_gid_entry *table, size_t count,
                                          uint8_t port, uint64_t wanted_index)
{
    const struct ibv_gid_entry *best = NULL;

    for (size_t i = 0; i < count; i++) {
        const struct ibv_gid_entry *entry = &table[i];

        /* An unused InfiniBand entry may still show the subnet's prefix. */
        if (entry->port_num != port || !entry->gid.global.interface_id)
            continue;
        /* A path has only eight bits for the index. */
        if (entry->gid_index > UINT8_MAX ||
            (wanted_index != FANWIRE_AUTO && entry->gid_index != wanted_index))
            continue;
        if (!best || merit_of(entry) > merit_of(best) ||
            (merit_of(entry) == merit_of(best) && entry->gid_index < best->gid_index))
            best = entry;
    }
    return best;
}

static const char *adapter_unusable(const struct ib_port *port)
{
    const struct ibv_device_attr *adapter = &port->adapter;

    if (port->transport == IBV_TRANSPORT_IWARP)
        return "iWARP connects only through rdma_cm; use the libfabric transport";
    if (adapter->vendor_id == VENDOR_AMAZON)
        return "EFA has no reliable connected queue pairs; use the libfabric transport";
    if (port->transport != IBV_TRANSPORT_IB)
        return "it is neither InfiniBand nor RoCE; use the libfabric transport";
    if (adapter->max_qp_rd_atom < 1 || adapter->max_qp_init_rd_atom < 1)
        return "it has no one-sided reads; use another transport";
    if (adapter->max_qp_wr < IB_SEND_DEPTH || adapter->max_cqe < IB_COMPLETIONS_PER_EP ||
        port->link.max_msg_sz < IB_MESSAGE_SIZE)
        return "its queues or messages are too small; use another transport";
    return NULL;
}

const char *ib_unusable(const struct ib_port *port, const struct ib_settings *settings)
{
    const struct ibv_port_attr *link = &port->link;
    bool ethernet = link->link_layer == IBV_LINK_LAYER_ETHERNET;
    bool active = link->state == IBV_PORT_ACTIVE || link->state == IBV_PORT_ACTIVE_DEFER;
    const char *why = adapter_unusable(port);

    if (why)
        return why;
    if (ethernet && !active)
        return "the port is down; check the cable, and bring its interface up (`rdma link` names "
               "it)";
    if (!active && link->state != IBV_PORT_INIT && link->state != IBV_PORT_ARMED)
        return "the port is down; check the cable and the switch (see `ibstat`)";
    if (!ethernet && (!active || !link->lid))
        return "no subnet manager has set the port up; start one, such as opensm";
    if (!port->has_gid && settings->gid_index != FANWIRE_AUTO)
        return "FANWIRE_IBVERBS_GID_INDEX names an empty entry; unset it, or see `ibv_devinfo -v`";
    if (!port->has_gid)
        return "the port has no GID; give its interface an IP address in this network namespace";
    if (settings->pkey_index >= link->pkey_tbl_len)
        return "FANWIRE_IBVERBS_PKEY_INDEX is past the port's table; see `ibv_devinfo -v`";
    return NULL;
}

uint64_t ib_bandwidth(const struct ibv_port_attr *link)
{
    /* Each field has one bit set. The speeds are SDR, DDR, QDR, FDR10, FDR, EDR, HDR and NDR. */
    static const uint8_t lanes[8] = {1, 4, 8, 12, 2};
    static const uint64_t megabits[8] = {2500, 5000, 10000, 10000, 14000, 25000, 50000, 100000};

    if (!link->active_width || !link->active_speed)
        return 0;
    return lanes[__builtin_ctz(link->active_width)] * megabits[__builtin_ctz(link->active_speed)] *
           125000;
}

/* One step for each doubling past 3.125 Gbit/s, which tells the generations of links apart. */
int32_t ib_priority(uint64_t bandwidth)
{
    int32_t steps = 0;

    while (steps < 9 && bandwidth >= 781250000ULL << steps)
        steps++;
    return FANWIRE_PRIORITY_RDMA + steps;
}

uint64_t ib_network(const struct ibv_gid_entry *gid, unsigned prefix_bits)
{
    uint64_t hash = gid->gid_type + 1;

    for (unsigned bit = 0; bit < prefix_bits; bit++)
        hash = hash * 0x9e3779b97f4a7c15 + (gid->gid.raw[bit / 8] >> (7 - bit % 8) & 1);
    return hash ? hash : 1;
}

uint8_t ib_ack_timeout(uint64_t nanoseconds)
{
    uint8_t exponent = 1; /* 0 would mean for ever */

    while (exponent < 31 && 4096ULL << exponent < nanoseconds)
        exponent++;
    return exponent;
}

/* Adapters add an entry and round up to a power of two, and what they allocate is pinned. */
int ib_cq_entries(const struct ibv_device_attr *adapter, unsigned existing)
{
    return (int)smaller(((uint64_t)FIRST_CQ_SIZE << smaller(existing, 20)) - 1, adapter->max_cqe);
}

struct ib_address ib_address_of(const struct ib_port *port, uint32_t qp_number, uint32_t random)
{
    return (struct ib_address){
        .gid = port->gid.gid,
        .type = port->gid.gid_type,
        .mtu = port->link.active_mtu,
        .lid = port->link.lid,
        .read_depth = smaller(port->adapter.max_qp_rd_atom, IB_MAX_READ_DEPTH),
        .qp_number = qp_number,
        /* Numbers of queue pairs are reused; this keeps a former peer's packets out. */
        .first_packet = random & IB_SEQUENCE_MASK,
    };
}

const char *ib_mismatch(const struct ib_address *own, const struct ib_address *peer)
{
    if ((own->type == IBV_GID_TYPE_IB) != (peer->type == IBV_GID_TYPE_IB))
        return "one end is on InfiniBand and the other on RoCE; choose with FANWIRE_DEVICES";
    if (own->type != peer->type)
        return "the ends use different versions of RoCE; choose with FANWIRE_IBVERBS_GID_INDEX";
    if (own->type == IBV_GID_TYPE_ROCE_V2 &&
        ib_gid_is_ipv4(&own->gid) != ib_gid_is_ipv4(&peer->gid))
        return "one end uses IPv4 and the other IPv6; choose with FANWIRE_IBVERBS_GID_INDEX";
    return NULL;
}

struct ibv_qp_attr ib_path(const struct ib_port *port, const struct ib_settings *settings,
                           const struct ib_address *own, const struct ib_address *peer)
{
    struct ibv_qp_attr path = {
        .path_mtu = smaller(own->mtu, peer->mtu),
        .dest_qp_num = peer->qp_number,
        .rq_psn = peer->first_packet,
        .sq_psn = own->first_packet,
        .max_dest_rd_atomic = own->read_depth,
        .max_rd_atomic = smaller(port->adapter.max_qp_init_rd_atom, peer->read_depth),
        .timeout = settings->ack_timeout,
        /* 7 would mean for ever: for the first on Soft-RoCE, and for the second everywhere. */
        .retry_cnt = 6,
        .rnr_retry = 6,
        .min_rnr_timer = 12,
        .ah_attr = {.dlid = peer->lid, .sl = settings->service_level, .port_num = port->number},
    };

    if (own->type != IBV_GID_TYPE_IB || (port->link.flags & IBV_QPF_GRH_REQUIRED) ||
        own->gid.global.subnet_prefix != peer->gid.global.subnet_prefix) {
        path.ah_attr.is_global = 1;
        path.ah_attr.grh = (struct ibv_global_route){
            .dgid = peer->gid,
            .sgid_index = port->gid.gid_index,
            .hop_limit = 255,
            .traffic_class = settings->traffic_class,
        };
    }
    return path;
}

/*
 * Adapters reuse keys, so a revoked one could come to open a later registration of the same buffer.
 * It cannot if no two registrations share an address. Some drivers (hfi1, qib) mishandle any
 * address but the real one, so others get that. The low bits stay, for the sake of huge pages.
 */
uint64_t ib_choose_iova(const struct ibv_device_attr *adapter, uint64_t *cursor, uint64_t address,
                        uint64_t length)
{
    const uint64_t low = (1 << 30) - 1;
    uint64_t iova = *cursor + (address & low);

    if (adapter->vendor_id != VENDOR_MELLANOX && adapter->vendor_id != VENDOR_SOFT_ROCE)
        return address;
    *cursor = (((iova + length) | low) + 1) % (1ULL << 62);
    return iova;
}
