/*
 * The decisions that hardware punishes and Soft-RoCE forgives. They do no I/O, so that they can be
 * tested against adapters that are not at hand.
 */
#ifndef FANWIRE_IBVERBS_POLICY_H
#define FANWIRE_IBVERBS_POLICY_H

#include "wire.h"

enum {
    IB_SEND_DEPTH = 64,
    /*
     * Messages of credits alone cost none, so returning credits never waits for credits. Only this
     * many of them can be unread at once, since the credits in them cannot be spent meanwhile.
     */
    IB_RECEIVE_DEPTH = IB_CREDITS + IB_CREDITS / IB_CREDIT_BATCH,
    /* When a queue pair breaks, every request yields a completion, signalled or not. */
    IB_COMPLETIONS_PER_EP = IB_SEND_DEPTH + IB_RECEIVE_DEPTH,
};

/* What the site has set. */
struct ib_settings {
    uint64_t gid_index; /* or FANWIRE_AUTO */
    uint16_t pkey_index;
    uint8_t service_level, traffic_class;
    uint8_t ack_timeout; /* as ib_ack_timeout gives it */
};

/* What an adapter says of itself and of one of its ports. */
struct ib_port {
    enum ibv_transport_type transport;
    struct ibv_device_attr adapter;
    uint8_t number;
    struct ibv_port_attr link;
    bool has_gid;
    struct ibv_gid_entry gid;
};

/* Picks from an adapter's table, which has holes and mixes its ports. NULL if nothing will do. */
const struct ibv_gid_entry *ib_choose_gid(const struct ibv_gid_entry *table, size_t count,
                                          uint8_t port, uint64_t wanted_index);

/* NULL, or why the port cannot be used and what to do about it. */
const char *ib_unusable(const struct ib_port *port, const struct ib_settings *settings);

uint64_t ib_bandwidth(const struct ibv_port_attr *link);
int32_t ib_priority(uint64_t bandwidth);
bool ib_gid_is_ipv4(const union ibv_gid *gid);
/* Names the network of a GID whose first `prefix_bits`, of 128, its neighbours share. */
uint64_t ib_network(const struct ibv_gid_entry *gid, unsigned prefix_bits);

/* The smallest exponent n for which 4.096 us * 2^n covers the duration. */
uint8_t ib_ack_timeout(uint64_t nanoseconds);

/* How many entries to ask for in a worker's next completion queue, after `existing` others. */
int ib_cq_entries(const struct ibv_device_attr *adapter, unsigned existing);

struct ib_address ib_address_of(const struct ib_port *port, uint32_t qp_number, uint32_t random);

/* NULL, or why the two cannot talk and what to do about it. */
const char *ib_mismatch(const struct ib_address *own, const struct ib_address *peer);

/* The attributes that take a queue pair to "ready to receive" and on to "ready to send". */
struct ibv_qp_attr ib_path(const struct ib_port *port, const struct ib_settings *settings,
                           const struct ib_address *own, const struct ib_address *peer);

/* The address by which the adapter is to know a new registration. *cursor starts at 0. */
uint64_t ib_choose_iova(const struct ibv_device_attr *adapter, uint64_t *cursor, uint64_t address,
                        uint64_t length);

#endif
