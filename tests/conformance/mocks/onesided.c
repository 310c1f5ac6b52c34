/*
 * Adds write, read and notices to the example transport, so that their tests run without RDMA.
 * Requests and replies are frames whose header starts with a zero, as none of the suite's does.
 */
#include "inner.h"

#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

enum kind {
    WRITE,
    READ,
    REPLY,
};

struct header {
    uint8_t zero, kind;
    bool denied;
    uint32_t flags, key, length, notice;
    uint64_t offset, id;
};

/* A request that awaits its reply, or a reply that awaits room. */
struct message {
    TAILQ_ENTRY(message) link;
    struct header header;
    struct fanwire_op *op;
    uint8_t bytes[];
};
TAILQ_HEAD(messages, message);

struct fanwire_ep {
    LIST_ENTRY(fanwire_ep) link;
    struct fanwire_worker *worker; /* the inner plugin's */
    struct fanwire_ep *inner;      /* NULL once it has been closed */
    void *user;
    bool closing;
    struct messages requests, replies;
};

struct fanwire_mr {
    LIST_ENTRY(fanwire_mr) link;
    struct fanwire_memory memory;
    uint32_t key;
};

struct fanwire_rkey {
    uint32_t key;
};

static LIST_HEAD(, fanwire_ep) eps;
static LIST_HEAD(, fanwire_mr) mrs;
static uint32_t serial;
static fanwire_found_fn *host_found;

static void *allocate(size_t size)
{
    void *bytes = calloc(1, size);

    if (!bytes)
        abort();
    return bytes;
}

static bool parse(const struct fanwire_frame *frame, struct header *header)
{
    memcpy(header, frame->header, sizeof(*header));
    return frame->header_length == sizeof(*header) && !header->zero;
}

static fanwire_status post(struct fanwire_ep *ep, const struct header *header, void *payload)
{
    struct fanwire_op op = {.data = payload, .length = payload ? header->length : 0};

    op.send.header_length = sizeof(*header);
    memcpy(op.send.header, header, sizeof(*header));
    return inner->send(ep->inner, &op);
}

/* Returns NULL if the request is not allowed. */
static uint8_t *target_of(const struct header *request)
{
    struct fanwire_mr *mr;

    LIST_FOREACH (mr, &mrs, link)
        if (mr->key == request->key &&
            mr->memory.rights & (request->kind == READ ? FANWIRE_READ : FANWIRE_WRITE) &&
            request->offset <= mr->memory.length &&
            request->length <= mr->memory.length - request->offset)
            return (uint8_t *)mr->memory.address + request->offset;
    return NULL;
}

static struct message *request_of(struct fanwire_ep *ep, const struct header *reply)
{
    struct message *request = TAILQ_FIRST(&ep->requests);

    while (request->header.id != reply->id)
        request = TAILQ_NEXT(request, link);
    return request;
}

static void *place(const struct fanwire_host *, void *user, const struct fanwire_frame *frame,
                   size_t offset, size_t *length)
{
    struct fanwire_ep *ep = user;
    struct header header;
    uint8_t *to;

    if (!parse(frame, &header))
        return host->place(host, ep->user, frame, offset, length);
    *length = frame->payload_length - offset;
    to = header.kind == REPLY ? request_of(ep, &header)->op->data : target_of(&header);
    return to ? to + offset : NULL;
}

static void add_capabilities(void *list, const struct fanwire_device *found)
{
    struct fanwire_device device = *found;

    device.capabilities |= FANWIRE_CAP_WRITE | FANWIRE_CAP_READ | FANWIRE_CAP_NOTICE;
    device.max_transfer = device.max_payload;
    device.max_region = UINT32_MAX;
    host_found(list, &device);
}

static fanwire_status query(const struct fanwire_host *table, bool named, fanwire_found_fn *found,
                            void *list)
{
    fanwire_status status = load_inner(table, "example");

    inner_host.place = place;
    host_found = found;
    return status ? status : inner->query(&inner_host, named, add_capabilities, list);
}

static fanwire_status open_worker(const struct fanwire_host *, const char *device,
                                  struct fanwire_worker **worker)
{
    return inner->open(&inner_host, device, worker);
}

static void close_worker(struct fanwire_worker *worker)
{
    inner->close(worker);
}

static fanwire_status ep_create(struct fanwire_worker *worker, void *user, struct fanwire_ep **out,
                                struct fanwire_blob *address)
{
    struct fanwire_ep *ep = *out = allocate(sizeof(*ep));

    ep->worker = worker;
    ep->user = user;
    TAILQ_INIT(&ep->requests);
    TAILQ_INIT(&ep->replies);
    LIST_INSERT_HEAD(&eps, ep, link);
    return inner->ep_create(worker, ep, &ep->inner, address);
}

static fanwire_status ep_connect(struct fanwire_ep *ep, const struct fanwire_blob *peer,
                                 enum fanwire_role role, const uint8_t token[FANWIRE_TOKEN_SIZE])
{
    return inner->ep_connect(ep->inner, peer, role, token);
}

static void ep_close(struct fanwire_ep *ep)
{
    ep->closing = true;
}

static fanwire_status send_frame(struct fanwire_ep *ep, struct fanwire_op *op)
{
    return inner->send(ep->inner, op);
}

static fanwire_status start(struct fanwire_ep *ep, struct fanwire_op *op, enum kind kind)
{
    const struct header header = {
        .kind = kind,
        .flags = op->flags | (kind == READ ? FANWIRE_OP_REMOTE : 0),
        .key = op->rma.rkey->key,
        .length = op->length,
        .notice = op->rma.notice,
        .offset = op->rma.offset,
        .id = ++serial,
    };
    fanwire_status status = post(ep, &header, kind == WRITE ? op->data : NULL);
    struct message *request;

    if (status != FANWIRE_OK || !(header.flags & FANWIRE_OP_REMOTE))
        return status;
    request = allocate(sizeof(*request));
    request->header = header;
    request->op = op;
    TAILQ_INSERT_TAIL(&ep->requests, request, link);
    return FANWIRE_PENDING;
}

static fanwire_status start_write(struct fanwire_ep *ep, struct fanwire_op *op)
{
    return start(ep, op, WRITE);
}

static fanwire_status start_read(struct fanwire_ep *ep, struct fanwire_op *op)
{
    return start(ep, op, READ);
}

static void finish(struct fanwire_ep *ep, struct message *request, fanwire_status status,
                   struct fanwire_event *event)
{
    *event = (struct fanwire_event){FANWIRE_EVENT_DONE, status, ep->user, .op = request->op};
    TAILQ_REMOVE(&ep->requests, request, link);
    free(request);
}

/* Empties the queue if the endpoint is closing. */
static void send_replies(struct fanwire_ep *ep)
{
    for (struct message *next, *reply = TAILQ_FIRST(&ep->replies); reply; reply = next) {
        if (!ep->closing && post(ep, &reply->header, reply->bytes) == FANWIRE_AGAIN)
            return;
        next = TAILQ_NEXT(reply, link);
        TAILQ_REMOVE(&ep->replies, reply, link);
        free(reply);
    }
}

static void answer(struct fanwire_ep *ep, const struct header *request, const uint8_t *target)
{
    uint32_t length = target && request->kind == READ ? request->length : 0;
    struct message *reply = allocate(sizeof(*reply) + length);

    reply->header =
        (struct header){.kind = REPLY, .denied = !target, .length = length, .id = request->id};
    if (length)
        memcpy(reply->bytes, target, length);
    TAILQ_INSERT_TAIL(&ep->replies, reply, link);
}

/* Turns an inner event into one for the host, or returns false. */
static bool translate(struct fanwire_event *event)
{
    struct fanwire_ep *ep = event->user;
    struct header header;
    const uint8_t *target;

    event->user = ep->user;
    if (event->kind == FANWIRE_EVENT_CLOSED) {
        LIST_REMOVE(ep, link);
        free(ep);
        return true;
    }
    if (event->kind != FANWIRE_EVENT_RECEIVED || !parse(&event->frame, &header))
        return true;
    if (header.kind == REPLY) {
        finish(ep, request_of(ep, &header), header.denied ? FANWIRE_ERR_ACCESS : FANWIRE_OK, event);
        return true;
    }
    target = target_of(&header);
    if (header.flags & FANWIRE_OP_REMOTE)
        answer(ep, &header, target);
    event->kind = FANWIRE_EVENT_NOTICE;
    event->notice = header.notice;
    return target && header.flags & FANWIRE_OP_NOTICE;
}

static size_t poll_worker(struct fanwire_worker *worker, struct fanwire_event *events,
                          size_t capacity)
{
    struct fanwire_ep *ep;
    size_t count, kept = 0;

    LIST_FOREACH (ep, &eps, link) {
        if (ep->worker != worker || !ep->closing || !ep->inner)
            continue;
        if (!TAILQ_EMPTY(&ep->requests)) {
            finish(ep, TAILQ_FIRST(&ep->requests), FANWIRE_ERR_ABORTED, events);
            return 1;
        }
        send_replies(ep);
        inner->ep_close(ep->inner);
        ep->inner = NULL;
    }
    count = inner->poll(worker, events, capacity);
    for (size_t i = 0; i < count; i++)
        if (translate(&events[i]))
            events[kept++] = events[i];
    LIST_FOREACH (ep, &eps, link)
        send_replies(ep);
    return kept;
}

static bool arm(struct fanwire_worker *worker, int *fd)
{
    bool safe = inner->arm(worker, fd);
    struct fanwire_ep *ep;

    LIST_FOREACH (ep, &eps, link)
        safe &= !ep->closing;
    return safe;
}

static fanwire_status mr_reg(struct fanwire_worker *, const struct fanwire_memory *memory,
                             struct fanwire_mr **out)
{
    struct fanwire_mr *mr = *out = allocate(sizeof(*mr));

    mr->memory = *memory;
    mr->key = ++serial;
    LIST_INSERT_HEAD(&mrs, mr, link);
    return FANWIRE_OK;
}

static void mr_dereg(struct fanwire_mr *mr)
{
    LIST_REMOVE(mr, link);
    free(mr);
}

static fanwire_status rkey_export(struct fanwire_ep *, struct fanwire_mr *mr,
                                  struct fanwire_blob *key)
{
    key->length = sizeof(mr->key);
    memcpy(key->bytes, &mr->key, sizeof(mr->key));
    return FANWIRE_OK;
}

static fanwire_status rkey_import(struct fanwire_ep *, const struct fanwire_blob *key,
                                  struct fanwire_rkey **rkey, void **mapped)
{
    if (key->length != sizeof(**rkey))
        return host->fail(host, FANWIRE_ERR_PROTOCOL, "the key is malformed");
    *rkey = memcpy(allocate(sizeof(**rkey)), key->bytes, sizeof(**rkey));
    *mapped = NULL;
    return FANWIRE_OK;
}

static void rkey_release(struct fanwire_rkey *rkey)
{
    free(rkey);
}

const struct fanwire_plugin fanwire_plugin = {
    .abi_major = FANWIRE_PLUGIN_ABI,
    .struct_size = sizeof(struct fanwire_plugin),
    .name = "onesided",
    .write = start_write,
    .read = start_read,
    .mr_reg = mr_reg,
    .mr_dereg = mr_dereg,
    .rkey_export = rkey_export,
    .rkey_import = rkey_import,
    .rkey_release = rkey_release,
    .query = query,
    .open = open_worker,
    .close = close_worker,
    .ep_create = ep_create,
    .ep_connect = ep_connect,
    .ep_close = ep_close,
    .send = send_frame,
    .poll = poll_worker,
    .arm = arm,
};
