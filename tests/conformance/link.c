/* Endpoints: their set-up and end, and the rules that every event must keep. */
#include "side.h"

static const char *const kinds[] = {"CONNECTED", "RECEIVED", "NOTICE", "DONE",
                                    "WRITABLE",  "FAILED",   "CLOSED", "ACCEPTED"};

struct link *link_of(void *user, const char *what)
{
    size_t index = ((uintptr_t)user - (uintptr_t)side.links) / sizeof(struct link);

    require(index < side.link_count && user == &side.links[index],
            "%s came with a `user` that belongs to no endpoint", what);
    require(!side.links[index].closed, "%s came after CLOSED", what);
    return user;
}

static void on_failed(struct link *link, const struct fanwire_event *event)
{
    require(!link->failed, "FAILED came twice");
    require(event->status < 0 && event->reason && *event->reason,
            "FAILED came without an error or without a reason");
    require(link->may_fail, "the endpoint failed with %d: %s", event->status, event->reason);
    link->failed = true;
}

static void on_closed(struct link *link)
{
    require(link->closing, "CLOSED came without ep_close");
    require(!link->pending, "CLOSED came while %zu operations were pending", link->pending);
    drop_arrivals(link);
    link->closed = true;
}

static void on_event(const struct fanwire_event *event)
{
    struct link *link;

    require((size_t)event->kind < COUNT(kinds), "an event has the unknown kind %d", event->kind);
    if (event->kind == FANWIRE_EVENT_ACCEPTED) {
        require(side.plugin.listen && side.accepted_count < MAX_LINKS, "ACCEPTED came unasked");
        side.accepted[side.accepted_count++] = event->ep;
        return;
    }
    link = link_of(event->user, kinds[event->kind]);
    switch (event->kind) {
    case FANWIRE_EVENT_CONNECTED:
        require(link->started && !link->failed, "CONNECTED came unasked, or after FAILED");
        require(!link->connected, "CONNECTED came for an endpoint that was connected");
        link->connected = true;
        break;
    case FANWIRE_EVENT_RECEIVED:
        require(link->connected, "RECEIVED came before CONNECTED");
        frame_received(link, &event->frame);
        break;
    case FANWIRE_EVENT_NOTICE:
        require(link->connected && side.on_notice, "NOTICE came for no write that should give one");
        side.on_notice(event->notice);
        link->notices++;
        break;
    case FANWIRE_EVENT_DONE:
        post_done(link, event);
        break;
    case FANWIRE_EVENT_WRITABLE:
        link->writable++;
        break;
    case FANWIRE_EVENT_FAILED:
        on_failed(link, event);
        break;
    default:
        on_closed(link);
    }
}

static size_t poll_worker(struct fanwire_worker *worker)
{
    struct fanwire_event events[2 * MAX_BATCH];
    size_t count;

    memset(events, JUNK, (side.capacity + 1) * sizeof(*events));
    side.polling = true;
    count = CALL(poll, worker, events, side.capacity);
    side.polling = false;
    settle_piece();
    require(count <= side.capacity &&
                span_of(&events[side.capacity], sizeof(*events), JUNK) == sizeof(*events),
            "poll went past its capacity of %zu", side.capacity);
    for (size_t i = 0; i < count; i++)
        on_event(&events[i]);
    return count;
}

size_t poll_workers(void)
{
    size_t count = 0;

    for (size_t i = 0; i < side.worker_count; i++)
        count += poll_worker(side.workers[i]);
    return count;
}

struct link *link_new(void)
{
    struct link *link = &side.links[side.link_count];

    assert_in_range(side.link_count, 0, MAX_LINKS - 1);
    *link = (struct link){.salt = side.link_count++};
    TAILQ_INIT(&link->posts);
    TAILQ_INIT(&link->arrivals);
    TAILQ_INIT(&link->held);
    return link;
}

struct link *link_create(struct fanwire_worker *worker)
{
    struct link *link = link_new();

    memset(&link->address, JUNK, sizeof(link->address));
    require_ok(ep_create, worker, link, &link->ep, &link->address);
    require(link->address.length <= FANWIRE_MAX_BLOB, "ep_create gave an address of %u bytes",
            link->address.length);
    return link;
}

void link_swap_addresses(struct link *link)
{
    tell(&link->address);
    hear(&link->peer_address);
}

fanwire_status link_start(struct link *link, enum fanwire_role role, uint64_t token_seed)
{
    /* Static, so that a plugin that keeps these pointers reads junk and not a dead stack. */
    static uint8_t token[FANWIRE_TOKEN_SIZE];
    static struct fanwire_blob peer;
    fanwire_status status;

    peer = link->peer_address;
    pattern_fill(token, sizeof(token), ~token_seed, 0);
    status = CALL(ep_connect, link->ep, &peer, role, token);
    memset(token, JUNK, sizeof(token));
    memset(&peer, JUNK, sizeof(peer));
    require(status == FANWIRE_OK || (status < 0 && link->may_fail), "ep_connect returned %d: %s",
            status, side.explanation);
    link->started = status == FANWIRE_OK;
    return status;
}

void link_start_in_turn(struct link *link, bool active)
{
    if (!active)
        link_start(link, FANWIRE_PASSIVE, link->salt);
    meet();
    if (active)
        link_start(link, FANWIRE_ACTIVE, link->salt);
}

/* The first frame, which lets the passive side post. It is not counted. */
void link_greet(struct link *link, bool active)
{
    if (active) {
        AWAIT(link->connected, "CONNECTED");
        send_frames(link, 1, 0);
        link->greeted = true;
        link->sent = 0;
    } else {
        AWAIT(link->greeted, "the first frame");
    }
}

struct link *link_connect(void)
{
    struct link *link = link_create(side.workers[0]);

    link_swap_addresses(link);
    link_start_in_turn(link, side.first);
    link_greet(link, side.first);
    await_done(link);
    meet();
    return link;
}

void link_begin_close(struct link *link)
{
    if (link->closing || !link->ep)
        return;
    release_keys(link);
    link->closing = link->may_fail = true;
    CALL(ep_close, link->ep);
}

void link_close(struct link *link)
{
    link_begin_close(link);
    AWAIT(link->closed || !link->ep, "CLOSED");
}

void close_links(void)
{
    for (size_t i = 0; i < side.link_count; i++)
        link_begin_close(&side.links[i]);
    for (size_t i = 0; i < side.link_count; i++)
        link_close(&side.links[i]);
    check_dropped_arrivals();
}

void allow_failure(struct link *link)
{
    for (size_t i = 0; i < side.link_count; i++)
        side.links[i].may_fail |= !link || link == &side.links[i];
    meet();
}
