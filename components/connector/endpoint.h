/*
 * Explicit endpoints. Each is a guest of the core, whose links are on hold until the caller's CALL
 * has been answered with ACCEPT over the control connection. The three ways in differ only in who
 * gives that answer.
 */
#ifndef FW_ENDPOINT_H
#define FW_ENDPOINT_H

#include "components/components.h"

enum { FW_TOKEN = 16 };

enum fw_purpose {
    FW_FOR_CONNECTOR,
    FW_FOR_MEMBER, /* names the device that the member is to use */
    FW_FOR_TOKEN,  /* the token of the endpoint that is wanted, and the caller's own */
};

struct fw_endpoint {
    uint32_t id;
    TAILQ_ENTRY(fw_endpoint) link;
    struct fw_peer *peer;
    enum fanwire_endpoint_state state;
    unsigned users; /* that have yet to release it; 0 if the application does not know of it */
    struct fw_timer deadline;
    struct fw_task connected, closed, arrival; /* callbacks */
    size_t length;
    uint8_t data[FANWIRE_MAX_PRIVATE_DATA]; /* from the other end */

    uint32_t member; /* on request; otherwise FANWIRE_NOBODY */
    char peer_device[FW_FULL_NAME];

    uint8_t token[FW_TOKEN], other_token[FW_TOKEN];
    bool awaits_call; /* step by step, with the higher token */
    bool has_parked;
    uint32_t parked_at; /* the endpoint whose fanwire_endpoint_connect this caller is waiting for */

    fanwire_connector *connector; /* whose answer it is waiting for */
    TAILQ_ENTRY(fw_endpoint) of_connector;
};

struct fanwire_connector {
    fanwire_context *context;
    TAILQ_ENTRY(fanwire_connector) link;
    enum { FW_UNBOUND, FW_BOUND, FW_LISTENING, FW_SHUT } state;
    char device[FW_FULL_NAME], address[FW_MAX_ADDRESSES];
    uint64_t port;
    fanwire_endpoint_fn *handler;
    void *user;
    TAILQ_HEAD(, fw_endpoint) callers;
    size_t caller_count;
};

struct fw_endpoints {
    struct fw_idmap by_id;
    TAILQ_HEAD(, fw_endpoint) all;
    TAILQ_HEAD(, fanwire_connector) connectors;
    const fanwire_connector *calling_back; /* whose handler is running */
};

static inline struct fw_endpoints *fw_endpoints_of(fanwire_context *context)
{
    return context->components[FW_ENDPOINTS];
}

/* endpoint.c */
/* For a guest that has called. NULL if memory is short. */
struct fw_endpoint *fw_endpoint_wrap(struct fw_peer *peer);
fanwire_status fw_endpoint_new(fanwire_context *context, const char *device,
                               struct fw_endpoint **endpoint);
void fw_endpoint_free(struct fw_endpoint *endpoint);
/* One that the application knows of. */
fanwire_status fw_endpoint_find(fanwire_context *context, uint32_t id,
                                struct fw_endpoint **endpoint);
/* Likewise, and it has never been used. */
fanwire_status fw_endpoint_find_fresh(fanwire_context *context, uint32_t id,
                                      struct fw_endpoint **endpoint);
/* Checks the application's name for a device, and copies it. */
fanwire_status fw_endpoint_device(fanwire_context *context, const char *name,
                                  char device[FW_FULL_NAME]);
/* Calls `handler` without the lock. */
void fw_endpoint_report(const struct fw_endpoint *endpoint, enum fanwire_endpoint_state state,
                        fanwire_endpoint_fn *handler, void *user);
void fw_endpoint_begin(struct fw_endpoint *endpoint, int timeout_ms);

/* handshake.c */
/* Calls `addresses` or, if that is NULL, endpoint->member. */
fanwire_status fw_endpoint_call(struct fw_endpoint *endpoint, const char *addresses,
                                enum fw_purpose purpose, const void *data, size_t length,
                                int timeout_ms);
/* The connection goes to `endpoint`, which may be the caller itself; if not, the caller is freed.
 */
void fw_endpoint_accept(struct fw_endpoint *caller, struct fw_endpoint *endpoint, const void *data,
                        size_t length);
/* Frees the caller. */
void fw_endpoint_reject(struct fw_endpoint *caller, fanwire_status status, const char *reason,
                        const void *data, size_t length);
/* Answers the callers that are parked at an endpoint which has begun to connect, or has closed. */
void fw_endpoint_unpark(struct fw_endpoint *endpoint);
bool fw_endpoint_receive(struct fw_peer *peer, struct fw_reader *message);

/* connector.c */
void fw_connector_take(struct fw_endpoint *caller);
void fw_connector_forget(struct fw_endpoint *caller);
void fw_connector_shut(fanwire_connector *connector);

#endif
