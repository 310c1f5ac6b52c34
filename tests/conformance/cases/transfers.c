/* Writes, reads and notices that are allowed. The first side posts and the second is the target. */
#include "../side.h"

enum {
    SLOT = 200,
    SLOTS = 1500, /* more than most queues hold */
    GAP = 3,
};

static struct link *peer;
static struct region *region;
static struct transfer transfer;
static size_t notice_length;
static bool noticed[SLOTS];

/* The region that gives the bytes holds the pattern, and the one that takes them is blank. */
static void set_up(bool read, size_t length, uint32_t flags)
{
    bool takes = read == side.first;
    uint32_t rights =
        side.first ? (read ? REGION_LOCAL_WRITE : 0) : (read ? FANWIRE_READ : FANWIRE_WRITE);

    peer = peer ? peer : link_connect();
    region = region_new(length, rights | (takes ? REGION_BLANK : flags) | REGION_ODD);
    transfer = (struct transfer){.read = read, .local = region};
    transfer.flags = read ? 0 : FANWIRE_OP_REMOTE;
    if (side.first)
        transfer.key = key_import(peer);
    else
        key_export(peer, region);
}

static void post_range(size_t offset, size_t length)
{
    transfer.local_offset = transfer.offset = offset;
    transfer.length = length;
    if (side.first)
        post_transfer(&transfer);
}

/* Returns true on the side that has taken the bytes. */
static bool finish(void)
{
    await_done(peer);
    meet();
    return transfer.read == side.first;
}

static void require_moved(size_t offset, size_t length, const char *what)
{
    require_pattern(region, offset, length, REGION_SEED, offset, what);
}

/* Each range has blank bytes behind it, and comes from another offset than it goes to. */
static void move_odd_ranges(bool read)
{
    static const uint32_t lengths[] = {0, 1, 2, 7, 8, 63, 64, 65, 255, 1023, 4096, 4097, 70001};
    size_t to = 0;

    set_up(read, 100000, 0);
    for (size_t i = 0; side.first && i < COUNT(lengths); to += lengths[i++] + GAP) {
        transfer.local_offset = read ? to : i;
        transfer.offset = read ? i : to;
        transfer.length = MIN(lengths[i], side.max_transfer);
        post_transfer(&transfer);
    }
    post_range(region->length - 1, 1);
    post_range(region->length, 0);
    if (!finish())
        return;
    to = 0;
    for (size_t i = 0; i < COUNT(lengths); to += lengths[i++] + GAP) {
        size_t length = MIN(lengths[i], side.max_transfer);

        require_pattern(region, to, length, REGION_SEED, i, "after a transfer");
        require_blank(region, to + length, GAP, "behind a transfer");
    }
    require_moved(region->length - 1, 1, "at the end of the region");
}

static void write_moves_exactly_its_bytes(void)
{
    move_odd_ranges(false);
}

static void read_moves_exactly_its_bytes(void)
{
    move_odd_ranges(true);
}

static void move_all(bool read, size_t length, uint32_t flags)
{
    set_up(read, length, flags);
    post_range(0, length);
    if (finish())
        require_moved(0, length, "after a transfer");
    release_keys(peer);
    region_free(region);
}

static void move_the_most(bool read)
{
    move_all(read, MIN(MIN(side.max_transfer, side.max_region), LARGEST), 0);
}

static void largest_transfer_works(void)
{
    in_each_direction(move_the_most);
}

static void move_from_read_only_pages(bool read)
{
    move_all(read, MIN(side.max_transfer, 20000), REGION_READ_ONLY);
}

static void source_may_be_read_only(void)
{
    in_each_direction(move_from_read_only_pages);
}

static void flood(bool read)
{
    uint32_t flags;

    set_up(read, SLOTS * SLOT, 0);
    flags = transfer.flags;
    for (size_t i = 0; i < SLOTS; i++) {
        transfer.flags = flags | (i % 7 ? FANWIRE_OP_MORE : 0);
        post_range(i * SLOT, SLOT);
        if (i % 50 == 0)
            send_frames(peer, 1, i % 100 ? FANWIRE_OP_MORE : 0);
    }
    if (finish())
        require_moved(0, region->length, "after many transfers");
    exchange_frames(peer, 0);
}

static void transfers_complete_once_among_frames(void)
{
    in_each_direction(flood);
}

static void finished_write_frees_its_source(void)
{
    size_t length = MIN(side.max_transfer, 1 << 20);

    set_up(false, length, 0);
    transfer.flags = 0;
    post_range(0, length);
    await_done(peer);
    if (side.first)
        memset(region->bytes, JUNK, length);
    meet();
    if (side.first)
        return;
    AWAIT(!memchr(region->bytes, 0, length), "the bytes of a write that has completed");
    require_moved(0, length, "the source was used after the write had completed");
}

static bool completes_promptly(void)
{
    try_transfer(&transfer);
    linger();
    return !peer->pending && peer->status == FANWIRE_OK;
}

/* If the write completes while the target is frozen, the bytes are there before it polls again. */
static void remote_completion_means_visible(void)
{
    set_up(false, SLOT, 0);
    meet();
    freeze_second();
    transfer.length = SLOT;
    if (thaw_second(side.first && completes_promptly()) && !side.first)
        require_moved(0, SLOT, "a write with FANWIRE_OP_REMOTE completed too early");
    post_range(0, SLOT);
    if (finish())
        require_moved(0, SLOT, "a write with FANWIRE_OP_REMOTE completed too early");
}

/* Slot 0 has the notice 0, slot 1 has UINT32_MAX, and so on down. */
static void check_notice(uint32_t notice)
{
    uint32_t slot = -notice;

    require(slot < SLOTS, "NOTICE came with %#x, which no write carried", notice);
    require(!noticed[slot], "NOTICE came twice for one write");
    noticed[slot] = true;
    require_moved(slot * notice_length, notice_length, "NOTICE came before the data");
}

static void set_up_notices(size_t length, size_t count)
{
    notice_length = length;
    side.on_notice = side.first ? NULL : check_notice;
    set_up(false, length * count + 1, 0);
    transfer.flags = FANWIRE_OP_NOTICE;
}

static void write_with_notices(size_t from, size_t end)
{
    for (size_t slot = from; slot < end; slot++) {
        transfer.notice = -(uint32_t)slot;
        post_range(slot * notice_length, notice_length);
    }
    await_done(peer);
    AWAIT(side.first || peer->notices >= end, "NOTICE");
}

static void notice_follows_its_data(void)
{
    set_up_notices(MIN(side.max_transfer, 100000), 20);
    write_with_notices(0, 20);
}

static void each_notice_arrives_once(void)
{
    size_t slot = 0;

    set_up_notices(8, SLOTS);
    freeze_second();
    for (transfer.length = 8; side.first && slot < SLOTS; slot++) {
        transfer.notice = -(uint32_t)slot;
        transfer.local_offset = transfer.offset = slot * 8;
        if (try_transfer(&transfer) == FANWIRE_AGAIN)
            break;
    }
    write_with_notices(thaw_second(slot), SLOTS);
    linger();
}

static void empty_write_carries_a_notice(void)
{
    set_up_notices(0, 3);
    write_with_notices(0, 3);
}

/* The target is frozen for the first round. In the second it polls, as some libraries need. */
static void notice_outlasts_close(void)
{
    for (int round = 0; round < 2; round++) {
        bool completed;

        peer = NULL;
        set_up_notices(SLOT, 2);
        allow_failure(peer);
        transfer.flags |= FANWIRE_OP_REMOTE;
        transfer.notice = -(uint32_t)round;
        transfer.local_offset = transfer.offset = round * SLOT;
        transfer.length = SLOT;
        if (round) {
            completed = swap_number(side.first && complete_transfer(&transfer) == FANWIRE_OK);
        } else {
            freeze_second();
            completed = thaw_second(side.first && completes_promptly());
        }
        link_close(peer);
        require(side.first || !completed || peer->notices,
                "the notice of a write that had completed was lost by ep_close");
    }
}

static void notice_wakes_a_sleeper(void)
{
    set_up_notices(SLOT, 50);
    side.sleepy = true;
    for (size_t slot = 0; slot < 50; slot++) {
        write_with_notices(slot, slot + 1);
        meet();
    }
}

static void move_while_asleep(bool read)
{
    side.sleepy = true;
    for (int i = 0; i < 10; i++)
        move_all(read, MIN(side.max_transfer, 1U << 2 * i), 0);
}

static void transfers_work_between_sleepers(void)
{
    in_each_direction(move_while_asleep);
}

const struct test transfer_tests[] = {
    TEST(write_moves_exactly_its_bytes, FANWIRE_CAP_WRITE),
    TEST(read_moves_exactly_its_bytes, FANWIRE_CAP_READ),
    TEST(largest_transfer_works, NEEDS_TRANSFER),
    TEST(source_may_be_read_only, NEEDS_TRANSFER),
    TEST(transfers_complete_once_among_frames, NEEDS_TRANSFER),
    TEST(transfers_work_between_sleepers, NEEDS_TRANSFER | NEEDS_ARM),
    TEST(finished_write_frees_its_source, FANWIRE_CAP_WRITE),
    TEST(remote_completion_means_visible, FANWIRE_CAP_WRITE),
    TEST(notice_follows_its_data, FANWIRE_CAP_NOTICE),
    TEST(each_notice_arrives_once, FANWIRE_CAP_NOTICE),
    TEST(empty_write_carries_a_notice, FANWIRE_CAP_NOTICE),
    TEST(notice_outlasts_close, FANWIRE_CAP_NOTICE),
    TEST(notice_wakes_a_sleeper, FANWIRE_CAP_NOTICE | NEEDS_ARM),
    {0},
};
