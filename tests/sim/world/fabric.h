/* What the files of the simulated transport share. */
#ifndef SIM_FABRIC_H
#define SIM_FABRIC_H

#include "world.h"

enum device { CONTROL, NETWORK, MEMORY, DEVICE_COUNT };

/* Bytes that cross two links. */
struct sim_flow {
    struct sim_timer timer; /* fires when they have */
    struct sim_link *links[2];
    struct sim_flow *next[2];
    double left, rate;
    uint64_t since;
};

/* Something on its way to the peer or, in a worker's queue, to the host. */
struct packet {
    struct sim_timer timer;
    STAILQ_ENTRY(packet) link;
    enum packet_kind { CALL, ANSWER, RESET, FRAME, WRITE, READ, REPLY, RECEIPT } kind;
    struct fanwire_ep *from;

    struct fanwire_op *op; /* NULL once it has ended */
    TAILQ_ENTRY(packet) pending;
    struct fanwire_mr *target;
    uint64_t posted_at;
    uint32_t length, placed;

    struct fanwire_ep *ep; /* whose event it is */
    struct fanwire_event event;
    uint8_t payload[];
};

STAILQ_HEAD(packets, packet);

struct fanwire_worker {
    const struct fanwire_host *host;
    struct sim_process *process;
    enum device device;
    struct packets events;
    unsigned endpoints, registrations;
};

/* Endpoints and registrations last until the run ends, so that a stale use can be named. */
struct fanwire_ep {
    struct fanwire_worker *worker;
    struct sim_process *process; /* valid until `broken` */
    struct sim_node *node, *far;
    enum device device;
    void *user;
    struct fanwire_ep *peer;
    LIST_ENTRY(fanwire_ep) of_process;
    SLIST_ENTRY(fanwire_ep) of_world;
    uint8_t token[FANWIRE_TOKEN_SIZE];
    bool connected, closing, broken, has_reset, refused, sending;

    struct packets queue, stalled, lost;
    TAILQ_HEAD(, packet) pending;
    unsigned queued, keys;
    uint64_t unread, last_arrival;
    struct sim_flow flow;
    struct sim_timer retry, close;
    SLIST_HEAD(, fanwire_rkey) grants; /* that it has yet to import */
};

struct fanwire_mr {
    struct fanwire_worker *worker;
    struct fanwire_memory memory;
    bool revoked;
    SLIST_ENTRY(fanwire_mr) of_world;
};

struct fanwire_rkey {
    struct fanwire_mr *mr;
    struct fanwire_ep *ep;
    uint64_t name;
    void *mapped;
    SLIST_ENTRY(fanwire_rkey) link;
};

/* process.c */
/* Fails if a process goes on polling without ever sleeping. */
void process_count_poll(void);

/* links.c */
void flow_start(struct sim_flow *flow, struct sim_link *up, struct sim_link *down, uint64_t bytes);
/* More bytes over the same links, after the timer has fired. */
void flow_continue(struct sim_flow *flow, uint64_t bytes);
void flow_stop(struct sim_flow *flow);

/* wire.c */
struct fanwire_ep *ep_new(struct fanwire_worker *worker, void *user);
struct packet *packet_new(struct fanwire_ep *from, enum packet_kind kind, size_t payload);
void wire_post(struct packet *packet);
/* The peer has polled a frame, or never will. */
void wire_consume(struct packet *packet);
void wire_close(struct fanwire_ep *ep);
void wire_end(void);

/* memory.c */
fanwire_status memory_register(struct fanwire_worker *worker, const struct fanwire_memory *memory,
                               struct fanwire_mr **mr);
void memory_deregister(struct fanwire_mr *mr);
fanwire_status memory_export(struct fanwire_ep *ep, struct fanwire_mr *mr,
                             struct fanwire_blob *key);
fanwire_status memory_import(struct fanwire_ep *ep, const struct fanwire_blob *key,
                             struct fanwire_rkey **rkey, void **mapped);
void memory_release(struct fanwire_rkey *rkey);
bool memory_maps(const struct fanwire_rkey *rkey, uint64_t offset, uint64_t length,
                 uint32_t rights);
void memory_drop_grants(struct fanwire_ep *ep);
/* Carries out a write or read, if its key allows. */
fanwire_status memory_access(const struct packet *packet);
void memory_end(void);

/* plugin.c */
void plugin_end(void);

#endif
