/*
 * Wraps a sound plugin and adds one defect, for defects.sh to show that the suite catches it. The
 * handles are the inner plugin's. Defects that keep state assume a test with one endpoint.
 */
#include "inner.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const struct fanwire_option options[] = {
    {"FANWIRE_FAULTY_INNER", FANWIRE_OPTION_TEXT, "example", "The plugin to wrap.", NULL},
    {"FANWIRE_FAULTY_DEFECT", FANWIRE_OPTION_TEXT, "none", "What to do wrong.", NULL},
    {0},
};

static const char *defect;
static fanwire_found_fn *host_found;
static void *last_user;
static uint32_t address_length;
static struct fanwire_event extra; /* for the next poll, if it has a user */
static bool falsely_closed, really_closed, hold_asked;
static uint64_t received;
static uint8_t *held;

static bool has(const char *name)
{
    return !strcmp(defect, name);
}

/* These variants use the host's hold, and take one event to a poll so that they know the index. */
static bool holds(void)
{
    return !strncmp(defect, "holds", strlen("holds"));
}

static uint8_t *held_payload(void *user, const struct fanwire_frame *frame)
{
    if (!hold_asked || has("holds_twice"))
        held = host->hold(host, user, frame, received + (has("holds_wrong_index") && received));
    hold_asked = true;
    return held;
}

static void *place(const struct fanwire_host *, void *user, const struct fanwire_frame *frame,
                   size_t offset, size_t *length)
{
    static struct fanwire_frame asked;
    static size_t start, end;
    static uint8_t *answer;

    if (holds() && held_payload(user, frame)) {
        *length = frame->payload_length - offset;
        return held + offset;
    }
    if (has("keeps_answer") && offset > start && offset < end &&
        !memcmp(asked.header, frame->header, frame->header_length)) {
        *length = end - offset;
        return answer + (offset - start);
    }
    answer = host->place(host, user, frame, offset, length);
    asked = *frame;
    start = offset;
    end = offset + *length;
    if (has("overruns_answer") && end < frame->payload_length)
        ++*length;
    return answer;
}

static void found(void *list, const struct fanwire_device *real)
{
    struct fanwire_device device = *real;

    if (has("overstates_limit"))
        device.max_payload++;
    if (has("claims_only_notice"))
        device.capabilities |= FANWIRE_CAP_NOTICE;
    host_found(list, &device);
}

static fanwire_status query(const struct fanwire_host *table, bool named, fanwire_found_fn *report,
                            void *list)
{
    fanwire_status status = load_inner(table, table->text(table, options[0].name));

    defect = table->text(table, options[1].name);
    inner_host.place = place;
    host_found = report;
    if (has("takes_signal"))
        signal(SIGPIPE, SIG_IGN);
    if (has("sets_variable"))
        setenv("FAULTY", "1", true);
    return status ? status : inner->query(&inner_host, named, found, list);
}

static void *idle(void *unused)
{
    pause();
    return unused;
}

static fanwire_status open_worker(const struct fanwire_host *, const char *device,
                                  struct fanwire_worker **worker)
{
    pthread_t thread;

    if (has("leaks_thread"))
        pthread_create(&thread, NULL, idle, NULL);
    if (has("lacks_cloexec"))
        open("/dev/null", O_RDONLY);
    return inner->open(&inner_host, device, worker);
}

static void close_worker(struct fanwire_worker *worker)
{
    inner->close(worker);
}

static fanwire_status ep_create(struct fanwire_worker *worker, void *user, struct fanwire_ep **ep,
                                struct fanwire_blob *address)
{
    static void *volatile leak;
    fanwire_status status = inner->ep_create(worker, user, ep, address);

    last_user = user;
    address_length = address->length;
    if (has("leaks_descriptor"))
        open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (has("leaks_heap"))
        leak = malloc(100);
    (void)leak;
    return status;
}

static fanwire_status ep_connect(struct fanwire_ep *ep, const struct fanwire_blob *peer,
                                 enum fanwire_role role, const uint8_t token[FANWIRE_TOKEN_SIZE])
{
    static const uint8_t no_token[FANWIRE_TOKEN_SIZE];
    struct fanwire_blob address = *peer;

    if (has("trusts_address"))
        address.length = address_length;
    return inner->ep_connect(ep, &address, role, has("ignores_token") ? no_token : token);
}

static void ep_close(struct fanwire_ep *ep)
{
    if (has("crashes"))
        raise(SIGABRT);
    if (has("exits"))
        _exit(0);
    if (has("blocks"))
        pause();
    if (has("closes_in_name_only"))
        extra = (struct fanwire_event){.kind = FANWIRE_EVENT_CLOSED, .user = last_user};
    else
        inner->ep_close(ep);
}

/* Reports a send as finished while the inner plugin still borrows its payload. */
static fanwire_status send_and_forget(struct fanwire_ep *ep, const struct fanwire_op *op)
{
    static struct fanwire_op copies[2];
    static bool turn;
    fanwire_status status;

    copies[turn] = *op;
    status = inner->send(ep, &copies[turn]);
    turn ^= status == FANWIRE_PENDING;
    return status == FANWIRE_PENDING ? FANWIRE_OK : status;
}

static fanwire_status send_damaged(struct fanwire_ep *ep, struct fanwire_op *op)
{
    uint8_t *last = (uint8_t *)op->data + op->length - 1;
    fanwire_status status;

    *last ^= 1;
    status = inner->send(ep, op);
    *last ^= 1;
    return status;
}

static fanwire_status send_frame(struct fanwire_ep *ep, struct fanwire_op *op)
{
    static unsigned count;
    bool now_and_then = ++count % 100 == 0;

    if ((has("loses_frame") && now_and_then) ||
        (has("loses_empty_frame") && !op->length && !op->send.header_length) ||
        (has("never_flushes") && op->flags & FANWIRE_OP_MORE))
        return FANWIRE_OK;
    if (has("repeats_frame") && now_and_then)
        inner->send(ep, op);
    if (has("damages_one_length") && op->length == 4097)
        return send_damaged(ep, op);
    return has("finishes_early") ? send_and_forget(ep, op) : inner->send(ep, op);
}

static bool is_hidden(const struct fanwire_event *event)
{
    switch (event->kind) {
    case FANWIRE_EVENT_WRITABLE:
        return has("never_writable");
    case FANWIRE_EVENT_FAILED:
        return has("never_fails");
    case FANWIRE_EVENT_NOTICE:
        return has("loses_notice");
    case FANWIRE_EVENT_DONE:
        return has("finishes_early") || (has("forgets_aborted") && event->status);
    default:
        return false;
    }
}

static void spoil(struct fanwire_event *event)
{
    really_closed |= event->kind == FANWIRE_EVENT_CLOSED;
    if (event->kind == FANWIRE_EVENT_RECEIVED) {
        received++;
        hold_asked = false;
        held = NULL;
    }
    if ((has("done_twice") && event->kind == FANWIRE_EVENT_DONE) ||
        (has("fails_twice") && event->kind == FANWIRE_EVENT_FAILED) ||
        (has("notices_twice") && event->kind == FANWIRE_EVENT_NOTICE))
        extra = *event;
    if (has("speaks_after_closed") && event->kind == FANWIRE_EVENT_CLOSED)
        extra = (struct fanwire_event){.kind = FANWIRE_EVENT_WRITABLE, .user = event->user};
    if (has("speaks_before_adopt") && event->kind == FANWIRE_EVENT_ACCEPTED)
        extra = (struct fanwire_event){.kind = FANWIRE_EVENT_WRITABLE, .user = event->ep};
    if (has("raises_sigpipe") && event->kind == FANWIRE_EVENT_FAILED)
        raise(SIGPIPE);
    if (has("cuts_notice") && event->kind == FANWIRE_EVENT_NOTICE)
        event->notice &= 0xffffff;
}

static size_t poll_worker(struct fanwire_worker *worker, struct fanwire_event *events,
                          size_t capacity)
{
    size_t count, kept = 0;

    if (extra.user) {
        falsely_closed = extra.kind == FANWIRE_EVENT_CLOSED;
        events[0] = extra;
        extra.user = NULL;
        return 1;
    }
    if (has("holds_past_closed") && really_closed && held) {
        *held = 1;
        held = NULL;
    }
    count = inner->poll(worker, events, holds() ? 1 : capacity + has("overruns_batch"));
    for (size_t i = 0; i < count && !falsely_closed; i++) {
        spoil(&events[i]);
        if (!is_hidden(&events[i]))
            events[kept++] = events[i];
    }
    if (has("reorders") && kept > 1 && events[0].kind == events[1].kind) {
        struct fanwire_event first = events[0];

        events[0] = events[1];
        events[1] = first;
    }
    return kept;
}

static bool arm(struct fanwire_worker *worker, int *fd)
{
    return (inner->arm(worker, fd) || has("always_sleeps")) && !has("never_sleeps");
}

static fanwire_status mr_reg(struct fanwire_worker *worker, const struct fanwire_memory *memory,
                             struct fanwire_mr **mr)
{
    struct fanwire_memory wider = *memory;

    if (has("ignores_rights"))
        wider.rights = FANWIRE_READ | FANWIRE_WRITE;
    if (has("ignores_bounds"))
        wider.length += 1000;
    return inner->mr_reg(worker, &wider, mr);
}

static void mr_dereg(struct fanwire_mr *mr)
{
    if (!has("never_revokes"))
        inner->mr_dereg(mr);
}

static fanwire_status rkey_export(struct fanwire_ep *ep, struct fanwire_mr *mr,
                                  struct fanwire_blob *key)
{
    return inner->rkey_export(ep, mr, key);
}

static fanwire_status rkey_import(struct fanwire_ep *ep, const struct fanwire_blob *key,
                                  struct fanwire_rkey **rkey, void **mapped)
{
    static uint8_t copy[10000];
    fanwire_status status = inner->rkey_import(ep, key, rkey, mapped);

    if (has("maps_a_copy") && !status)
        *mapped = memcpy(copy, *mapped, sizeof(copy));
    return status;
}

static void rkey_release(struct fanwire_rkey *rkey)
{
    if (!has("leaks_mapping"))
        inner->rkey_release(rkey);
}

static fanwire_status start_write(struct fanwire_ep *ep, struct fanwire_op *op)
{
    struct fanwire_op copy = *op;

    if (has("notices_early") && op->flags & FANWIRE_OP_NOTICE)
        copy.length = 0;
    else if (has("ignores_remote"))
        copy.flags &= ~FANWIRE_OP_REMOTE;
    else
        return inner->write(ep, op);
    return inner->write(ep, &copy);
}

static fanwire_status start_read(struct fanwire_ep *ep, struct fanwire_op *op)
{
    uint64_t offset = op->rma.offset;
    fanwire_status status;

    if (has("aligns_reads"))
        op->rma.offset &= ~UINT64_C(7);
    status = inner->read(ep, op);
    op->rma.offset = offset;
    return status;
}

static fanwire_status start_listening(struct fanwire_worker *worker,
                                      const struct fanwire_listen *where, char *addresses,
                                      size_t capacity)
{
    struct fanwire_listen any_port = *where;

    any_port.address = NULL;
    return inner->listen(worker, has("ignores_port") ? &any_port : where, addresses, capacity);
}

static fanwire_status dial(struct fanwire_worker *worker, const char *address, void *user,
                           struct fanwire_ep **ep)
{
    return inner->dial(worker, address, user, ep);
}

static void unlisten(struct fanwire_worker *worker)
{
    if (!has("keeps_listening"))
        inner->unlisten(worker);
}

static void adopt(struct fanwire_ep *ep, void *user)
{
    inner->adopt(ep, user);
}

static void *native(struct fanwire_worker *worker, const char *type)
{
    return has("any_native_type") || !strcmp(type, "worker") ? worker : NULL;
}

const struct fanwire_plugin fanwire_plugin = {
    .abi_major = FANWIRE_PLUGIN_ABI,
    .struct_size = sizeof(struct fanwire_plugin),
    .name = "faulty",
    .options = options,
    .query = query,
    .open = open_worker,
    .close = close_worker,
    .ep_create = ep_create,
    .ep_connect = ep_connect,
    .ep_close = ep_close,
    .send = send_frame,
    .poll = poll_worker,
    .arm = arm,
    .mr_reg = mr_reg,
    .mr_dereg = mr_dereg,
    .rkey_export = rkey_export,
    .rkey_import = rkey_import,
    .rkey_release = rkey_release,
    .write = start_write,
    .read = start_read,
    .listen = start_listening,
    .dial = dial,
    .adopt = adopt,
    .native = native,
    .unlisten = unlisten,
};
