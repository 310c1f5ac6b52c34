/*
 * Explicit endpoints and the connector. Part of <fanwire/fanwire.h>.
 *
 * Members need none of this: they are connected on first use. An endpoint is a connection of its
 * own, on chosen devices, to any context with the same key, be it in this job or not. Its id can be
 * used wherever a call takes a peer, from the moment that it starts to connect.
 *
 * Devices are named as for fanwire_native; NULL leaves the choice to Fanwire. No call here waits,
 * but for fanwire_endpoint_wait, fanwire_connector_next and fanwire_connector_destroy.
 */
#ifndef FANWIRE_ENDPOINT_H
#define FANWIRE_ENDPOINT_H

#include <fanwire/region.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    FANWIRE_MAX_PRIVATE_DATA = 1024,
    FANWIRE_MAX_CALLERS = 1024, /* that wait for one connector's answer */
};

enum fanwire_endpoint_state {
    FANWIRE_ENDPOINT_CREATED,
    FANWIRE_ENDPOINT_CALLER, /* has called a connector here, and waits for the answer */
    FANWIRE_ENDPOINT_CONNECTING,
    FANWIRE_ENDPOINT_CONNECTED,
    FANWIRE_ENDPOINT_CLOSED, /* for good; it is still to be released */
};

struct fanwire_endpoint_info {
    size_t size;
    enum fanwire_endpoint_state state;
    fanwire_status status; /* why it is closed; fanwire_peer_status has the words */
    size_t length;         /* of the private data of the other end's connect, accept or reject */
    uint8_t data[FANWIRE_MAX_PRIVATE_DATA];
};

typedef void fanwire_endpoint_fn(void *user, uint32_t endpoint,
                                 const struct fanwire_endpoint_info *info);

/*
 * Sets the callback for an endpoint that has become CONNECTED, which comes before its messages, or
 * CLOSED. It is not called for one that has been released since.
 */
FANWIRE_EXPORT void fanwire_config_set_endpoint_handler(fanwire_config *config,
                                                        fanwire_endpoint_fn *handler, void *user);

/* ---- Any endpoint ---------------------------------------------------------------------------- */

/* Fills in `info`, whose `size` the caller sets. A change of state makes fanwire_wait ask again. */
FANWIRE_EXPORT fanwire_status fanwire_endpoint_query(fanwire_context *context, uint32_t endpoint,
                                                     struct fanwire_endpoint_info *info);

/* Waits until it is connected, for at most `timeout_ms` (-1: no limit), or says why it closed. */
FANWIRE_EXPORT fanwire_status fanwire_endpoint_wait(fanwire_context *context, uint32_t endpoint,
                                                    int timeout_ms);

/*
 * Rewrites the handle of a region at the other end, so that one-sided calls with it go through the
 * endpoint. The result means something only in this context.
 */
FANWIRE_EXPORT fanwire_status fanwire_endpoint_import(fanwire_context *context, uint32_t endpoint,
                                                      struct fanwire_handle *handle);

/*
 * Closes it. What is outstanding ends with FANWIRE_ERR_CANCELLED, and at the other end with
 * FANWIRE_ERR_PEER_LEFT; to lose no message, call fanwire_flush first. A second call does nothing.
 */
FANWIRE_EXPORT fanwire_status fanwire_endpoint_disconnect(fanwire_context *context,
                                                          uint32_t endpoint);

/* Disconnects it and gives up its id; after fanwire_endpoint_request, only with its last user. */
FANWIRE_EXPORT fanwire_status fanwire_endpoint_release(fanwire_context *context, uint32_t endpoint);

/* ---- On request ------------------------------------------------------------------------------ */

/*
 * Gives the endpoint from `device` to `peer_device` of a member, which may be this one, and starts
 * to connect it if there is none that is open. Each call needs a fanwire_endpoint_release. The
 * member need not do anything, and its handlers see this member's id.
 */
FANWIRE_EXPORT fanwire_status fanwire_endpoint_request(fanwire_context *context, uint32_t member,
                                                       const char *device, const char *peer_device,
                                                       uint32_t *endpoint);

/* ---- Step by step ---------------------------------------------------------------------------- */

FANWIRE_EXPORT fanwire_status fanwire_endpoint_create(fanwire_context *context, const char *device,
                                                      uint32_t *endpoint);

/* Plain bytes: carry them to the other end by any means. */
struct fanwire_connection_info {
    uint8_t bytes[544];
};

/* A context that was opened alone starts to listen, on any port. */
FANWIRE_EXPORT fanwire_status fanwire_endpoint_connection_info(
    fanwire_context *context, uint32_t endpoint, struct fanwire_connection_info *info);

/*
 * Each end calls this with the other's info, in any order, within FANWIRE_START_TIMEOUT. With its
 * own info, an endpoint is connected to itself.
 */
FANWIRE_EXPORT fanwire_status fanwire_endpoint_connect(fanwire_context *context, uint32_t endpoint,
                                                       const struct fanwire_connection_info *other);

/* ---- The connector --------------------------------------------------------------------------- */

typedef struct fanwire_connector fanwire_connector;

/* Its endpoints use `device`, unless they were made beforehand on one of their own. */
FANWIRE_EXPORT fanwire_status fanwire_connector_create(fanwire_context *context, const char *device,
                                                       fanwire_connector **connector);

/*
 * Takes a port, once. `address` is "host:port", where the port may be 0, or NULL for any. Only a
 * loopback host narrows the interfaces. A connector that only connects needs no port.
 */
FANWIRE_EXPORT fanwire_status fanwire_connector_bind(fanwire_connector *connector,
                                                     const char *address);

/* Where it is bound, in the form that fanwire_connector_connect takes; "" before that. */
FANWIRE_EXPORT const char *fanwire_connector_address(const fanwire_connector *connector);

/*
 * Starts to take callers; until then they are refused. Each is an endpoint in the state CALLER,
 * which is passed to `handler` or, if that is NULL, left for fanwire_connector_next. It must be
 * accepted or rejected, at any time and from any thread.
 */
FANWIRE_EXPORT fanwire_status fanwire_connector_listen(fanwire_connector *connector,
                                                       fanwire_endpoint_fn *handler, void *user);

/* Waits for a caller, for at most `timeout_ms` (-1: until the connector is closed). */
FANWIRE_EXPORT fanwire_status fanwire_connector_next(fanwire_connector *connector, int timeout_ms,
                                                     uint32_t *caller);

/*
 * Calls a connector. *endpoint is one from fanwire_endpoint_create, or FANWIRE_NOBODY to have one
 * made. It closes with FANWIRE_ERR_REFUSED if nobody listens or it is rejected, with
 * FANWIRE_ERR_AUTH for another key, and with FANWIRE_ERR_TIMEOUT if it has not been accepted within
 * `timeout_ms` (-1: FANWIRE_START_TIMEOUT).
 */
FANWIRE_EXPORT fanwire_status fanwire_connector_connect(fanwire_connector *connector,
                                                        const char *address, const void *data,
                                                        size_t length, int timeout_ms,
                                                        uint32_t *endpoint);

/*
 * The connection goes to `endpoint`, from fanwire_endpoint_create, and the caller's id is given up;
 * or with FANWIRE_NOBODY, the caller's id is the endpoint's. A caller that has gone is released,
 * and the call fails with the reason.
 */
FANWIRE_EXPORT fanwire_status fanwire_connector_accept(fanwire_connector *connector,
                                                       uint32_t caller, uint32_t endpoint,
                                                       const void *data, size_t length);
/* Also releases the caller. */
FANWIRE_EXPORT fanwire_status fanwire_connector_reject(fanwire_connector *connector,
                                                       uint32_t caller, const void *data,
                                                       size_t length);

/*
 * Gives up the port and rejects the callers that wait. Its endpoints live on. After this, every
 * call but fanwire_connector_destroy fails with FANWIRE_ERR_STATE, a second close too.
 */
FANWIRE_EXPORT fanwire_status fanwire_connector_close(fanwire_connector *connector);

/*
 * Closes it if need be, and waits for its handler unless called from a callback. fanwire_close
 * frees those that are left. NULL is ignored.
 */
FANWIRE_EXPORT void fanwire_connector_destroy(fanwire_connector *connector);

#ifdef __cplusplus
}
#endif

#endif
