/* listen, dial and adopt. The second side listens, on the device under test alone. */
#include "../side.h"

#include <netinet/in.h>
#include <stdio.h>
#include <unistd.h>

enum { CALLERS = 20 };

static struct fanwire_worker *worker;
static char address[FANWIRE_MAX_BLOB];

/* Keeps the first of the addresses. */
static void start_listener(const char *at)
{
    const char *const devices[] = {side.device->name, NULL};
    const struct fanwire_listen where = {.size = sizeof(where), .address = at, .devices = devices};
    char addresses[sizeof(address)];

    memset(addresses, JUNK, sizeof(addresses));
    require_ok(listen, worker, &where, addresses, sizeof(addresses));
    require(memchr(addresses, 0, sizeof(addresses)) && strchr(addresses, ':'),
            "listen stored no host:port");
    snprintf(address, sizeof(address), "%.*s", (int)strcspn(addresses, "+"), addresses);
}

static void set_up(void)
{
    struct fanwire_blob message;

    worker = open_worker(NULL);
    if (side.first) {
        hear(&message);
        snprintf(address, sizeof(address), "%.*s", (int)message.length, message.bytes);
    } else {
        start_listener(NULL);
        message = text_message(address);
        tell(&message);
    }
}

/* Callers may be accepted in any order, so all carry the same frames. */
static struct link *new_link(void)
{
    struct link *link = link_new();

    link->salt = 0;
    link->started = true;
    return link;
}

static struct link *dial(void)
{
    struct link *link = new_link();

    require_ok(dial, worker, address, link, &link->ep);
    return link;
}

static struct link *adopt(void)
{
    struct link *link = new_link();

    AWAIT(side.accepted_count, "ACCEPTED");
    link->ep = side.accepted[--side.accepted_count];
    link->connected = true;
    CALL(adopt, link->ep, link);
    return link;
}

static void call_and_talk(void)
{
    struct link *link = side.first ? dial() : adopt();

    link_greet(link, side.first);
    meet();
    exchange_frames(link, 100);
}

static void dial_reaches_a_listener(void)
{
    set_up();
    call_and_talk();
}

static struct shape control_shape(uint64_t index)
{
    return (struct shape){FANWIRE_MAX_HEADER - index % 2, 64 << 10};
}

static void dialled_endpoint_carries_64k(void)
{
    side.shape = control_shape;
    dial_reaches_a_listener();
}

/* An event before adopt could have no known `user`, which is always a failure. */
static void accepted_endpoint_waits_for_adopt(void)
{
    struct link *link = NULL;

    set_up();
    if (side.first)
        link = dial();
    else
        AWAIT(side.accepted_count, "ACCEPTED");
    meet();
    linger();
    if (link && link->connected)
        link_greet(link, true);
    meet();
    linger();
    link = link ? link : adopt();
    if (!link->greeted)
        link_greet(link, side.first);
    meet();
    exchange_frames(link, 5);
}

static void listener_takes_many_callers(void)
{
    side.capacity = 1;
    set_up();
    for (int i = 0; i < CALLERS; i++)
        (side.first ? dial : adopt)();
    for (int i = 0; i < CALLERS; i++)
        link_greet(&side.links[i], side.first);
    meet();
    for (int i = 0; i < CALLERS; i++)
        send_frames(&side.links[i], 2, 0);
    for (int i = 0; i < CALLERS; i++)
        await_frames(&side.links[i], 2);
}

static void caller_wakes_a_sleeper(void)
{
    set_up();
    side.sleepy = true;
    if (side.first)
        usleep(10000); /* lets the listener fall asleep */
    call_and_talk();
}

/* Only where the device stays on this host, since a fixed address may open every interface. */
static void listen_takes_a_given_address(void)
{
    char wanted[sizeof(address)];

    if (!(side.device->capabilities & FANWIRE_CAP_SAME_HOST) && !side.job->two_hosts)
        skip_for_lack_of("a device with FANWIRE_CAP_SAME_HOST, or --peer");
    set_up();
    call_and_talk();
    allow_failure(NULL);
    if (!side.first) {
        close_workers();
        worker = open_worker(NULL);
        start_listener(memcpy(wanted, address, sizeof(wanted)));
        require(!strcmp(address, wanted), "it was asked to listen at %s, not %s", wanted, address);
    }
    meet();
    call_and_talk();
}

static void require_dial_to_fail(const char *text)
{
    struct link *link = new_link();

    link->may_fail = true;
    if (CALL(dial, worker, text, link, &link->ep) < 0)
        link->ep = NULL;
    else
        AWAIT(link->failed || link->connected, "FAILED after a dial that cannot succeed");
    require(!link->connected, "a dial to '%s' connected", text);
}

/* The port is held by a socket that does not listen, so it can be nobody else's. */
static void hopeless_dial_fails(void)
{
    struct sockaddr_in held = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof(held);
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

    assert_return_code(bind(fd, (struct sockaddr *)&held, size), 0);
    assert_return_code(getsockname(fd, (struct sockaddr *)&held, &size), 0);
    worker = open_worker(NULL);
    require_dial_to_fail("");
    require_dial_to_fail(":");
    snprintf(address, sizeof(address), "127.0.0.1:%d", ntohs(held.sin_port));
    require_dial_to_fail(address);
    close(fd);
}

static void unlisten_spares_the_accepted(void)
{
    struct link *link;

    if (!side.plugin.unlisten)
        skip_for_lack_of("unlisten");
    set_up();
    link = side.first ? dial() : adopt();
    link_greet(link, side.first);
    if (!side.first)
        CALL(unlisten, worker);
    meet();
    if (side.first)
        require_dial_to_fail(address);
    meet();
    exchange_frames(link, 100);
}

const struct test listen_tests[] = {
    TEST(dial_reaches_a_listener, NEEDS_LISTEN),
    TEST(dialled_endpoint_carries_64k, NEEDS_LISTEN),
    TEST(accepted_endpoint_waits_for_adopt, NEEDS_LISTEN),
    TEST(listener_takes_many_callers, NEEDS_LISTEN),
    TEST(caller_wakes_a_sleeper, NEEDS_LISTEN | NEEDS_ARM),
    TEST(listen_takes_a_given_address, NEEDS_LISTEN),
    TEST(hopeless_dial_fails, NEEDS_LISTEN),
    TEST(unlisten_spares_the_accepted, NEEDS_LISTEN),
    {0},
};
