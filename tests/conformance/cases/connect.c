/* From ep_create to CONNECTED. */
#include "../side.h"

enum { MANY = 40 };

static void connect_works_in_either_role(void)
{
    for (int round = 0; round < 2; round++) {
        struct link *link = link_create(side.workers[0]);
        bool active = side.first == !round;

        link_swap_addresses(link);
        link_start_in_turn(link, active);
        link_greet(link, active);
        meet();
        exchange_frames(link, 5);
    }
}

/* The passive side sleeps through the set-up, so that all of it may fall into one poll. */
static void connected_comes_before_frames(void)
{
    struct link *link = link_create(side.workers[0]);

    link_swap_addresses(link);
    if (!side.first)
        link_start(link, FANWIRE_PASSIVE, 0);
    freeze_second();
    if (side.first) {
        link_start(link, FANWIRE_ACTIVE, 0);
        linger();
        if (link->connected && try_send(link, 0) != FANWIRE_AGAIN) {
            link->greeted = true;
            link->sent = 0;
        }
    }
    thaw_second(0);
    if (!link->greeted)
        link_greet(link, side.first);
    meet();
    exchange_frames(link, 5);
}

static void connect_works_within_a_process(void)
{
    struct fanwire_worker *workers[] = {side.workers[0], open_worker(side.device->name)};

    for (size_t i = 0; i < COUNT(workers); i++) {
        struct link *active = link_create(workers[0]), *passive = link_create(workers[i]);

        active->peer_address = passive->address;
        passive->peer_address = active->address;
        passive->salt = active->salt;
        link_start(passive, FANWIRE_PASSIVE, i);
        link_start(active, FANWIRE_ACTIVE, i);
        link_greet(active, true);
        link_greet(passive, false);
        send_frames(active, 10, 0);
        send_frames(passive, 10, 0);
        await_frames(active, 10);
        await_frames(passive, 10);
    }
}

static void many_endpoints_share_a_worker(void)
{
    struct link *links = side.links;

    for (int i = 0; i < MANY; i++)
        link_swap_addresses(link_create(side.workers[0]));
    for (int i = side.first; i < MANY; i += 2)
        link_start(&links[i], FANWIRE_PASSIVE, i);
    meet();
    for (int i = MANY - 1 - side.first; i >= 0; i -= 2)
        link_start(&links[i], FANWIRE_ACTIVE, i);
    for (int i = !side.first; i < MANY; i += 2)
        link_greet(&links[i], true);
    for (int i = side.first; i < MANY; i += 2)
        link_greet(&links[i], false);
    meet();
    for (int i = 0; i < 8 * MANY; i++)
        send_frames(&links[i % MANY], 1, 0);
    for (int i = 0; i < MANY; i++)
        await_frames(&links[i], 8);
}

/* Only the length is spoilt. Other bytes could make a good address of someone else's. */
static void malformed_address_is_refused(void)
{
    for (int i = 0; i < 8; i++) {
        struct link *link = link_create(side.workers[0]);
        uint32_t lengths[] = {0, 0, FANWIRE_MAX_BLOB + 1, UINT32_MAX};

        link_swap_addresses(link);
        lengths[1] = link->peer_address.length - 1;
        link->peer_address.length = lengths[i / 2];
        link->may_fail = true;
        if (link_start(link, i % 2 ? FANWIRE_PASSIVE : FANWIRE_ACTIVE, i) == FANWIRE_OK)
            AWAIT(link->failed || link->connected, "FAILED after a malformed address");
        require(!link->connected, "an address of %u bytes was accepted", lengths[i / 2]);
    }
    exchange_frames(link_connect(), 3);
}

static void wrong_token_is_not_admitted(void)
{
    struct link *link = link_create(side.workers[0]);

    link_swap_addresses(link);
    link->may_fail = true;
    if (!side.first)
        link_start(link, FANWIRE_PASSIVE, 1);
    meet();
    if (side.first)
        link_start(link, FANWIRE_ACTIVE, 2);
    for (int round = 0; round < 4; round++) {
        if (side.first && link->connected && !link->failed && !link->sent)
            try_send(link, 0);
        linger();
        meet();
    }
    require(!link->greeted, "a frame arrived from a peer with the wrong token");
}

const struct test connect_tests[] = {
    TEST(connect_works_in_either_role, 0),
    TEST(connected_comes_before_frames, 0),
    TEST(connect_works_within_a_process, 0),
    TEST(many_endpoints_share_a_worker, 0),
    TEST(malformed_address_is_refused, 0),
    TEST(wrong_token_is_not_admitted, NEEDS_TOKEN),
    {0},
};
