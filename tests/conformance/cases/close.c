/* How endpoints end: by ep_close, or with their peer. */
#include "../side.h"

static void close_works_before_connecting(void)
{
    link_close(link_create(side.workers[0]));
    for (int i = 0; i < 4; i++) {
        struct link *link = link_create(side.workers[0]);
        bool active = i % 2, polls = i / 2;

        link_swap_addresses(link);
        link->may_fail = true;
        if (side.first != active)
            link_start(link, FANWIRE_PASSIVE, i);
        freeze_second();
        if (side.first && active)
            link_start(link, FANWIRE_ACTIVE, i);
        if (side.first && polls)
            linger();
        if (side.first)
            link_close(link);
        thaw_second(0);
        meet();
        link_close(link);
    }
    exchange_frames(link_connect(), 3);
}

/* Leaves the first side with all the work that the plugin takes, and the second side frozen. */
static struct link *congest(void)
{
    struct link *link;

    side.shape = large_shape;
    link = link_connect();
    allow_failure(link);
    freeze_second();
    if (side.first)
        send_until_full(link);
    return link;
}

static void close_ends_pending_work(void)
{
    struct link *link = congest();

    if (side.first)
        link_close(link);
    thaw_second(0);
}

/* The payloads have been wiped by now, so a plugin that still reads them delivers a bad frame. */
static void closed_is_a_fence_for_sends(void)
{
    close_ends_pending_work();
    linger();
}

/* The second side freezes within a frame, and sends the rest once the first has closed. */
static void closed_is_a_fence_for_arrivals(void)
{
    struct link *link;

    side.shape = large_shape;
    side.hold_all = true;
    link = link_connect();
    allow_failure(link);
    meet_without_polling();
    if (!side.first)
        send_until_full(link);
    meet_without_polling();
    freeze_second();
    if (side.first) {
        linger();
        link_close(link);
    }
    thaw_second(0);
    linger();
    meet();
    check_dropped_arrivals();
}

static void closed_is_the_last_event(void)
{
    struct link *link = link_connect();

    allow_failure(link);
    if (side.first) {
        AWAIT(link->received, "a frame");
        link_close(link);
        meet();
    } else {
        send_frames(link, 1, 0);
        send_until_full(link);
        meet();
        try_send(link, 0);
    }
    linger();
}

static void close_spares_other_endpoints(void)
{
    struct link *before = link_connect(), *victim = link_connect(), *after = link_connect();

    allow_failure(victim);
    send_frames(before, 10, FANWIRE_OP_MORE);
    send_frames(after, 10, FANWIRE_OP_MORE);
    try_send(victim, FANWIRE_OP_MORE);
    link_close(victim);
    exchange_frames(before, 50);
    exchange_frames(after, 50);
    exchange_frames(link_connect(), 50);
}

static void post_and_await_failure(struct link *link)
{
    send_frames(link, 1, 0);
    AWAIT(link->failed, "FAILED after a post to a peer that has gone");
}

static void peer_close_is_reported(void)
{
    struct link *link = link_connect();

    allow_failure(link);
    if (!side.first)
        link_close(link);
    meet();
    if (side.first)
        post_and_await_failure(link);
}

static struct link *lose_peer(void)
{
    struct link *link = link_connect();

    exchange_frames(link, 3);
    allow_failure(link);
    kill_second();
    return link;
}

static void peer_death_is_reported_once(void)
{
    post_and_await_failure(lose_peer());
    linger();
}

static void peer_death_ends_pending_work(void)
{
    struct link *link = congest();

    thaw_second(0);
    kill_second();
    linger();
    link_close(link);
}

/* Whatever is received is checked, and the last frame that left the peer is only a part. */
static void peer_death_delivers_no_partial_frame(void)
{
    struct link *link;

    side.shape = large_shape;
    link = link_connect();
    allow_failure(link);
    meet_without_polling();
    if (!side.first)
        send_until_full(link);
    kill_second();
    post_and_await_failure(link);
}

static void peer_death_raises_no_signal(void)
{
    struct link *link = lose_peer();

    for (int i = 0; i < 100; i++)
        try_send(link, 0);
    linger();
}

static void post_after_failure_is_harmless(void)
{
    struct link *link = lose_peer();

    post_and_await_failure(link);
    for (int i = 0; i < 100; i++)
        try_send(link, i % 2 ? FANWIRE_OP_MORE : 0);
    linger();
}

const struct test close_tests[] = {
    TEST(close_works_before_connecting, 0),
    TEST(close_ends_pending_work, 0),
    TEST(closed_is_a_fence_for_sends, 0),
    TEST(closed_is_a_fence_for_arrivals, 0),
    TEST(closed_is_the_last_event, 0),
    TEST(close_spares_other_endpoints, 0),
    TEST(peer_close_is_reported, 0),
    TEST(peer_death_is_reported_once, 0),
    TEST(peer_death_ends_pending_work, 0),
    TEST(peer_death_delivers_no_partial_frame, 0),
    TEST(peer_death_raises_no_signal, 0),
    TEST(post_after_failure_is_harmless, 0),
    {0},
};
