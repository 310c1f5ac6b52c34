/*
 * Where messages are caught on their way out: the linker diverts two calls of the core here, and
 * each context has some entries of its copy of the simulated transport replaced.
 */
#include "components/components.h"
#include "core/control/internal.h"
#include "stage.h"

#include <sys/eventfd.h>

typeof(connection_send) __real_connection_send, __wrap_connection_send;
typeof(fw_channel_send) __real_fw_channel_send, __wrap_fw_channel_send;

/* ---- The control channel --------------------------------------------------------------------- */

/* An edited hello is also the one that its sender proves, as one that has the key could. */
static void carry_control(void *way, const struct message *message)
{
    struct connection *connection = way;

    if (message->kind <= CONTROL_CHALLENGE && message->length == HELLO_SIZE)
        memmove(connection->mine.bytes, message->bytes, HELLO_SIZE);
    __real_connection_send(connection, message->kind, message->bytes, message->length);
}

void __wrap_connection_send(struct connection *connection, enum control_frame kind,
                            const void *payload, size_t length)
{
    enum layer layer = kind <= CONTROL_REFUSAL ? LAYER_HANDSHAKE : LAYER_CONTROL;
    const uint8_t *bytes = payload;
    unsigned name = kind;

    if (kind == CONTROL_MESSAGE) {
        name |= bytes[0] << 8 | bytes[1] << 16;
        if (bytes[0] == FW_ASIDE_COMPONENT + FW_MULTICAST) {
            layer = LAYER_MULTICAST;
            name |= (unsigned)bytes[2] << 24; /* the kind of a letter */
        } else if (bytes[0] != FW_ASIDE_LINK && bytes[0] != FW_ASIDE_COMPONENT + FW_ENDPOINTS) {
            layer = LAYER_CHANNEL;
        }
    }
    tamper(layer, name, &(struct message){kind, 0, length, bytes}, carry_control, connection);
}

/* ---- Channels -------------------------------------------------------------------------------- */

static void carry_on_lane(void *lane, const struct message *message)
{
    struct fw_writer head = {.bytes = (uint8_t *)message->bytes, .length = message->head_length};

    __real_fw_channel_send(lane, message->kind, &head, message->bytes + head.length,
                           message->length - head.length);
}

void __wrap_fw_channel_send(struct fw_lane *lane, unsigned kind, const struct fw_writer *head,
                            const void *body, size_t length)
{
    struct fw_writer whole = FW_WRITER(MAX_TAMPERED);
    size_t head_length = head ? head->length : 0;
    bool multicast = kind == FW_FRAME_COMPONENT + FW_MULTICAST;

    fw_write(&whole, head ? head->bytes : NULL, head_length);
    fw_write(&whole, body, length);
    if (whole.bad)
        __real_fw_channel_send(lane, kind, head, body, length);
    else
        tamper(multicast ? LAYER_MULTICAST : LAYER_CHANNEL,
               1 << 7 | kind | (multicast ? whole.bytes[0] << 8 : 0),
               &(struct message){kind, head_length, whole.length, whole.bytes}, carry_on_lane,
               lane);
}

/* ---- The transport --------------------------------------------------------------------------- */

enum { MAX_ENDPOINTS = 4096, NOTICES = 1 << 8, CONTROL_HEADERS = 1 << 9 };

static const struct fanwire_plugin *const real = &fanwire_plugin;
static struct fanwire_ep *endpoints[MAX_ENDPOINTS]; /* those for data, in this run */
static size_t endpoint_count;
static struct fanwire_worker *door;

static bool is_for_data(const struct fanwire_ep *ep)
{
    for (size_t i = endpoint_count; i--;)
        if (endpoints[i] == ep)
            return true;
    return false;
}

/* Contexts have their own port by now, so one without a device is a connector's. */
static fanwire_status open_worker(const struct fanwire_host *host, const char *device,
                                  struct fanwire_worker **worker)
{
    fanwire_status status = real->open(host, device, worker);

    if (!device)
        door = *worker;
    return status;
}

/* The simulator would give both ports one descriptor, which cannot be watched twice. */
static bool arm(struct fanwire_worker *worker, int *fd)
{
    static int silent;
    bool idle = real->arm(worker, fd);

    if (worker == door)
        *fd = silent ? silent : (silent = eventfd(0, EFD_CLOEXEC));
    return idle;
}

static fanwire_status ep_create(struct fanwire_worker *worker, void *user, struct fanwire_ep **ep,
                                struct fanwire_blob *address)
{
    fanwire_status status = endpoint_count < MAX_ENDPOINTS
                                ? real->ep_create(worker, user, ep, address)
                                : fw_fail(FANWIRE_ERR_LIMIT, "too many endpoints");

    if (!status)
        endpoints[endpoint_count++] = *ep;
    return status;
}

/* The simulator trusts addresses: that of an endpoint is a pointer. */
static fanwire_status ep_connect(struct fanwire_ep *ep, const struct fanwire_blob *peer,
                                 enum fanwire_role role, const uint8_t token[FANWIRE_TOKEN_SIZE])
{
    void *other;

    memcpy(&other, peer->bytes, sizeof(other));
    if (peer->length != sizeof(other) || other == ep || !is_for_data(other))
        return fw_fail(FANWIRE_ERR_PROTOCOL, "the peer's address is malformed");
    return real->ep_connect(ep, peer, role, token);
}

static fanwire_status dial(struct fanwire_worker *worker, const char *address, void *user,
                           struct fanwire_ep **ep)
{
    const char *colon = strchr(address, ':');

    REQUIRE(colon);
    if (strtoul(colon + 1, NULL, 10) >= sim.node_count)
        return fw_fail(FANWIRE_ERR_UNREACHABLE, "there is no such node");
    return real->dial(worker, address, user, ep);
}

/* The simulator copies the header at once, and so the core can have it back as it was. */
static fanwire_status send_frame(struct fanwire_ep *ep, struct fanwire_op *op)
{
    typeof(op->send) intact = op->send;
    bool data = is_for_data(ep);
    fanwire_status status;

    op->send.header_length = tamper_in_place(
        data ? LAYER_FRAME : LAYER_HANDSHAKE, data ? op->send.header[0] : CONTROL_HEADERS,
        op->send.header, op->send.header_length, FANWIRE_MAX_HEADER);
    status = real->send(ep, op);
    op->send = intact;
    return status;
}

static fanwire_status write_natively(struct fanwire_ep *ep, struct fanwire_op *op)
{
    if (op->flags & FANWIRE_OP_NOTICE)
        tamper_in_place(LAYER_FRAME, NOTICES, &op->rma.notice, sizeof(op->rma.notice),
                        sizeof(op->rma.notice));
    return real->write(ep, op);
}

void taps_install(fanwire_context *context)
{
    struct fanwire_plugin *plugin = &context->catalog.control->plugin;

    REQUIRE(plugin->dial == real->dial); /* so nothing leaves this process */
    plugin->open = open_worker;
    plugin->arm = arm;
    plugin->ep_create = ep_create;
    plugin->ep_connect = ep_connect;
    plugin->dial = dial;
    plugin->send = send_frame;
    plugin->write = write_natively;
}

void taps_reset(void)
{
    endpoint_count = 0;
    door = NULL;
}
