/* send, place and poll. */
#include "../side.h"

static void frames_arrive_once_and_in_order(void)
{
    exchange_frames(link_connect(), 1000);
}

static struct shape every_header(uint64_t index)
{
    return (struct shape){index / 3 % (FANWIRE_MAX_HEADER + 1), index % 3 * 29};
}

static void header_has_any_length(void)
{
    side.shape = every_header;
    exchange_frames(link_connect(), 3 * (FANWIRE_MAX_HEADER + 1));
}

/* 0 to 129, and then each power of two from 256 to 128 Ki with its neighbours. */
static struct shape every_payload(uint64_t index)
{
    uint64_t past = index - 130;
    uint64_t payload = index < 130 ? index : (256 << past / 3 % 10) + past % 3 - 1;

    return (struct shape){8 + index % 2, MIN(payload, side.max_payload)};
}

static void payload_has_any_length_and_alignment(void)
{
    side.shape = every_payload;
    exchange_frames(link_connect(), 160);
}

static struct shape nothing(uint64_t)
{
    return (struct shape){0, 0};
}

static void empty_frames_arrive(void)
{
    side.shape = nothing;
    exchange_frames(link_connect(), 1000);
}

static struct shape fullest(uint64_t index)
{
    return (struct shape){index % 2 ? 0 : FANWIRE_MAX_HEADER, MIN(side.max_payload, LARGEST)};
}

static void largest_frame_arrives(void)
{
    side.shape = fullest;
    exchange_frames(link_connect(), 2);
}

static struct shape too_full(uint64_t index)
{
    return (struct shape){8 + index % 2, MIN(side.device->max_payload, LARGEST) + 1};
}

static void oversized_frame_is_not_cut(void)
{
    struct link *link;

    side.shape = too_full;
    link = link_connect();
    allow_failure(link);
    if (side.first && side.device->max_payload == side.max_payload)
        send_frames(link, 1, 0);
    await_frames(link, swap_number(link->sent));
}

/* The frozen peer makes the plugin keep whatever it has not copied. */
static void send_against_frozen_peer(struct shape (*shape)(uint64_t), bool until_writable)
{
    struct link *link;
    uint64_t writable;

    side.shape = shape;
    link = link_connect();
    freeze_second();
    if (side.first)
        send_until_full(link);
    writable = link->writable;
    thaw_second(0);
    if (side.first && until_writable && link->status == FANWIRE_AGAIN)
        AWAIT(link->writable > writable, "WRITABLE after FANWIRE_AGAIN");
    exchange_frames(link, 3);
}

static struct shape small_and_large(uint64_t index)
{
    return index % 4 ? mixed_shape(index) : large_shape(index);
}

static void finished_send_frees_its_memory(void)
{
    send_against_frozen_peer(small_and_large, false);
}

static void pending_send_is_done_once(void)
{
    send_against_frozen_peer(large_shape, false);
    linger();
}

static void again_is_followed_by_writable(void)
{
    send_against_frozen_peer(small_shape, true);
}

static void full_endpoint_holds_up_no_other(void)
{
    struct link *full, *other;

    side.shape = large_shape;
    full = link_connect();
    other = link_create(side.first ? side.workers[0] : open_worker(side.device->name));
    link_swap_addresses(other);
    link_start_in_turn(other, side.first);
    link_greet(other, side.first);
    if (!side.first) { /* leaves the first worker unpolled */
        struct fanwire_worker *neglected = side.workers[0];

        side.workers[0] = side.workers[1];
        side.workers[1] = neglected;
        side.worker_count = 1;
    }
    meet();
    if (side.first)
        send_until_full(full);
    exchange_frames(other, 3);
    side.worker_count += !side.first;
    exchange_frames(full, 0);
}

static void both_sides_flood_at_once(void)
{
    struct link *link;

    side.shape = large_shape;
    link = link_connect();
    meet_without_polling();
    exchange_frames(link, MIN(1000, (8 << 20) / large_shape(0).payload));
}

static void held_frames_leave_on_poll(void)
{
    struct link *links[] = {link_connect(), link_connect()};

    for (uint64_t burst = 1; burst < 200; burst = 3 * burst + 1) {
        for (int i = 0; i < 3; i++)
            send_frames(links[i % 2], burst, FANWIRE_OP_MORE);
        send_frames(links[0], burst % 2, 0);
        exchange_frames(links[0], 0);
        exchange_frames(links[1], 0);
    }
}

static struct shape short_shape(uint64_t index)
{
    return (struct shape){4, index % 16 ? index * 7 % 200 : MIN(side.max_payload, 10000)};
}

static void place_may_answer_in_pieces(void)
{
    struct link *link;

    side.shape = short_shape;
    side.piece = side.first ? 1 : 37;
    link = link_connect();
    exchange_frames(link, 50);
}

static void place_may_drop_bytes(void)
{
    side.drop = true;
    exchange_frames(link_connect(), 200);
}

/* The sender pauses with a frame half sent, so that the receiver's poll ends inside it. */
static void place_answer_lapses(void)
{
    struct link *link;

    side.shape = large_shape;
    side.piece = large_shape(0).payload;
    link = link_connect();
    freeze_second();
    if (side.first)
        send_until_full(link);
    thaw_second(0);
    if (!side.first)
        linger();
    meet_without_polling();
    exchange_frames(link, 2);
}

static void hold_may_grant_or_decline(void)
{
    side.shape = small_and_large;
    exchange_frames(link_connect(), 24);
}

static void poll_respects_its_capacity(void)
{
    struct link *links[3];

    side.capacity = 1;
    for (size_t i = 0; i < COUNT(links); i++)
        links[i] = link_connect();
    for (size_t i = 0; i < 150; i++)
        send_frames(links[i % COUNT(links)], 2, 0);
    for (size_t i = 0; i < COUNT(links); i++)
        exchange_frames(links[i], 0);
}

const struct test frame_tests[] = {
    TEST(frames_arrive_once_and_in_order, 0),
    TEST(header_has_any_length, 0),
    TEST(payload_has_any_length_and_alignment, 0),
    TEST(empty_frames_arrive, 0),
    TEST(largest_frame_arrives, 0),
    TEST(oversized_frame_is_not_cut, 0),
    TEST(finished_send_frees_its_memory, 0),
    TEST(pending_send_is_done_once, 0),
    TEST(again_is_followed_by_writable, 0),
    TEST(full_endpoint_holds_up_no_other, 0),
    TEST(both_sides_flood_at_once, 0),
    TEST(held_frames_leave_on_poll, 0),
    TEST(place_may_answer_in_pieces, 0),
    TEST(place_may_drop_bytes, 0),
    TEST(place_answer_lapses, 0),
    TEST(hold_may_grant_or_decline, 0),
    TEST(poll_respects_its_capacity, 0),
    {0},
};
