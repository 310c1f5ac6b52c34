/*
 * The shared-memory transport.
 *
 * Two endpoints share a sealed memfd with a ring for each direction, and a Unix socket. The socket
 * carries that file and those of regions, wakes a sleeper, and tells of the peer's end. It is the
 * only descriptor that an endpoint keeps.
 */
#ifndef SHM_SHM_H
#define SHM_SHM_H

#include <sys/queue.h>

#include "memfd.h"
#include "ring.h"
#include "socket.h"

enum shm_state {
    SHM_CREATED,
    SHM_LISTENING,     /* passive */
    SHM_AWAIT_HELLO,   /* passive */
    SHM_DIALLING,      /* active: the peer's backlog was full */
    SHM_GREETING,      /* active: this user had too many descriptors in flight */
    SHM_AWAIT_WELCOME, /* active */
    SHM_JOINED,        /* CONNECTED is due */
    SHM_OPEN,
    SHM_FAILED, /* and the host has been told */
    SHM_CLOSED, /* CLOSED is due */
};

struct fanwire_ep {
    enum shm_state state;
    /* Once set, the socket is gone, and FAILED follows the frames that have arrived. */
    fanwire_status error;
    bool refused;        /* a post got FANWIRE_AGAIN, so WRITABLE is owed */
    bool doorbell_due;   /* frames were written since the last look at the peer's flag */
    bool bulk_populated; /* that of the outgoing ring */
    struct ring_reader in;
    struct ring_writer out;
    void *user;
    struct fanwire_worker *worker;

    int socket;
    struct shm_mapping rings;
    struct shm_name peer;
    uint8_t token[FANWIRE_TOKEN_SIZE];
    STAILQ_HEAD(, fanwire_rkey) grants; /* received and not yet imported, oldest first */
    size_t grant_count;
    char reason[160];
};

struct fanwire_worker {
    const struct fanwire_host *host;
    struct fanwire_ep **eps;
    size_t ep_count;
    size_t ep_capacity;
    size_t turn; /* the endpoint that the next poll starts with */
    int epoll;
    bool armed;
    unsigned polls_to_look; /* until the next look at the sockets; 0 leaves it to the clock */
    uint64_t looked_at;     /* on the coarse clock */
};

/* connection.c */
fanwire_status shm_ep_create(struct fanwire_worker *worker, void *user, struct fanwire_ep **created,
                             struct fanwire_blob *address);
fanwire_status shm_ep_connect(struct fanwire_ep *ep, const struct fanwire_blob *peer,
                              enum fanwire_role role, const uint8_t token[FANWIRE_TOKEN_SIZE]);
void shm_ep_close(struct fanwire_ep *ep);
/* Ends the connection. The first reason stands; `error` is a negative errno to add to it, or 0. */
void shm_ep_break(struct fanwire_ep *ep, fanwire_status status, const char *reason, int error);
/* Handles one message from the socket. False if there was none. */
bool shm_ep_receive(struct fanwire_ep *ep);
void shm_look_at_sockets(struct fanwire_worker *worker);
/* Explains the negative errno `error` to the host. */
fanwire_status shm_fail(const struct fanwire_host *host, const char *what, int error);

/* progress.c */
fanwire_status shm_send(struct fanwire_ep *ep, struct fanwire_op *op);
size_t shm_poll(struct fanwire_worker *worker, struct fanwire_event *events, size_t capacity);
bool shm_arm(struct fanwire_worker *worker, int *fd);

/* region.c */
fanwire_status shm_mr_reg(struct fanwire_worker *worker, const struct fanwire_memory *memory,
                          struct fanwire_mr **mr);
void shm_mr_dereg(struct fanwire_mr *mr);
fanwire_status shm_rkey_export(struct fanwire_ep *ep, struct fanwire_mr *mr,
                               struct fanwire_blob *key);
fanwire_status shm_rkey_import(struct fanwire_ep *ep, const struct fanwire_blob *key,
                               struct fanwire_rkey **rkey, void **mapped);
bool shm_rkey_maps(const struct fanwire_rkey *rkey, uint64_t offset, uint64_t length,
                   uint32_t rights);
void shm_rkey_release(struct fanwire_rkey *rkey);
/* `file` is as shm_socket_receive gave it, and stays the caller's. */
void shm_keep_grant(struct fanwire_ep *ep, const struct shm_message *grant, int file);
/* Releases those ahead of `kept`; all, if it is NULL. */
void shm_drop_grants(struct fanwire_ep *ep, const struct fanwire_rkey *kept);

#endif
