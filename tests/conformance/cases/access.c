/* Writes and reads that must not get through: bad keys, rights and ranges, and fences. */
#include "../side.h"

enum {
    LENGTH = 5000,
    BURST = 16,
    BLOCK = 64 << 10,
};

static struct link *peer;
static struct region *region;
static struct transfer transfer;

/* Whichever region would take the bytes is blank. Each call makes a new link, which may break. */
static void set_up(bool read, bool posts, size_t length, uint32_t rights)
{
    uint32_t flags = (posts ? REGION_LOCAL_WRITE : rights) | (read == posts ? REGION_BLANK : 0);

    peer = link_connect();
    region = region_new(length, flags | REGION_ODD);
    transfer = (struct transfer){.read = read, .local = region};
    transfer.length = MIN(length, side.max_transfer);
    transfer.flags = read ? 0 : FANWIRE_OP_REMOTE;
    if (posts)
        transfer.key = key_import(peer);
    else
        key_export(peer, region);
    allow_failure(peer);
}

static void require_untouched(const char *what)
{
    if (region->flags & REGION_BLANK)
        require_blank(region, 0, region->length, what);
    else
        require_pattern(region, 0, region->length, REGION_SEED, 0, what);
    require_margins(region);
}

static void require_denied(const char *what)
{
    if (side.first) {
        fanwire_status status = complete_transfer(&transfer);

        require(status == FANWIRE_ERR_ACCESS, "%s %s ended with %d, not FANWIRE_ERR_ACCESS",
                transfer.read ? "a read" : "a write", what, status);
    }
    meet();
    require_untouched(what);
    link_close(peer);
}

static void lack_the_right(bool read)
{
    set_up(read, side.first, LENGTH, read ? FANWIRE_WRITE : FANWIRE_READ);
    require_denied("without the right");
}

static void missing_right_is_denied(void)
{
    in_each_direction(lack_the_right);
}

static void overstep(bool read)
{
    static const uint64_t offsets[] = {LENGTH - 99, LENGTH, UINT64_C(1) << 32, UINT64_MAX - 49};

    for (size_t i = 0; i < COUNT(offsets); i++) {
        set_up(read, side.first, LENGTH, REGION_REMOTE);
        transfer.offset = offsets[i];
        transfer.length = 100;
        require_denied("out of range");
    }
}

static void bad_range_is_denied(void)
{
    in_each_direction(overstep);
}

static void use_revoked_key(bool read)
{
    for (int again = 0; again < 2; again++) {
        set_up(read, side.first, LENGTH, REGION_REMOTE);
        if (!side.first)
            region_deregister(region);
        if (!side.first && again)
            check_ok(region_try_register(region), __FILE__, __LINE__);
        meet();
        require_denied(again ? "with the key of an earlier registration" : "with a revoked key");
    }
}

static void revoked_key_is_denied(void)
{
    in_each_direction(use_revoked_key);
}

static void denied_write_gives_no_notice(void)
{
    set_up(false, side.first, LENGTH, REGION_REMOTE);
    if (!side.first)
        region_deregister(region);
    meet();
    transfer.flags |= FANWIRE_OP_NOTICE;
    if (side.first)
        complete_transfer(&transfer);
    meet();
    linger();
}

static void denial_spares_other_endpoints(void)
{
    struct link *other = link_connect();

    use_revoked_key(!(side.capabilities & FANWIRE_CAP_WRITE));
    exchange_frames(other, 20);
}

/* The region is read-only, so no lie about its rights or bounds may get a write through. */
static void damaged_key_grants_nothing(void)
{
    for (uint32_t round = 0; round < 8; round++) {
        struct fanwire_blob blob;

        set_up(false, side.first, LENGTH, FANWIRE_READ);
        if (side.first) {
            hear(&blob);
            for (uint32_t i = round; i < blob.length; i += 8)
                blob.bytes[i] ^= FANWIRE_WRITE;
            transfer.key = key_try_import(peer, &blob);
            require(!transfer.key || complete_transfer(&transfer) < 0,
                    "a write with a damaged key succeeded");
        } else {
            key_export(peer, region);
        }
        meet();
        require_untouched("with a damaged key");
        link_close(peer);
    }
}

static void post_burst(void)
{
    transfer.length = MIN(BLOCK, side.max_transfer);
    for (size_t i = 0; i < BURST && !peer->failed; i++) {
        transfer.local_offset = transfer.offset = i * BLOCK;
        try_transfer(&transfer);
    }
}

/*
 * The second side freezes with transfers under way. The first raises a fence and gives the memory
 * to other use; then the second wakes and carries on.
 */
static void fence_out_frozen_peer(bool read, bool by_closing)
{
    set_up(read, !side.first, BURST * BLOCK, REGION_REMOTE);
    if (!side.first)
        post_burst();
    freeze_second();
    if (side.first) {
        if (by_closing)
            link_close(peer);
        else
            region_deregister(region);
        memset(region->bytes, JUNK, region->length);
    }
    thaw_second(0);
    if (!side.first) {
        linger();
        post_burst();
        linger();
        link_close(peer);
        require(!memchr(region->bytes, JUNK, region->length), "memory was read through a fence");
    }
    meet();
    require(!side.first || span_of(region->bytes, region->length, JUNK) == region->length,
            "memory was written through a fence");
    link_close(peer);
    region_free(region);
}

static void fence_by_deregistering(bool read)
{
    fence_out_frozen_peer(read, false);
}

static void dereg_is_a_fence(void)
{
    in_each_direction(fence_by_deregistering);
}

static void fence_by_closing(bool read)
{
    fence_out_frozen_peer(read, true);
}

static void closed_is_a_fence_for_the_peer(void)
{
    in_each_direction(fence_by_closing);
}

static void close_with_own_transfers(bool read)
{
    set_up(read, side.first, BURST * BLOCK, REGION_REMOTE);
    freeze_second();
    if (side.first) {
        post_burst();
        link_close(peer);
        memset(region->bytes, JUNK, region->length);
    }
    thaw_second(0);
    linger();
    meet();
    require(side.first ? span_of(region->bytes, region->length, JUNK) == region->length
                       : !memchr(region->bytes, JUNK, region->length),
            "a transfer used its local memory after CLOSED");
    link_close(peer);
    region_free(region);
}

static void closed_is_a_fence_for_own_transfers(void)
{
    in_each_direction(close_with_own_transfers);
}

static void release_early(bool read)
{
    set_up(read, side.first, LENGTH, REGION_REMOTE);
    transfer.flags |= FANWIRE_OP_MORE;
    if (side.first) {
        post_transfer(&transfer);
        release_keys(peer);
        await_done(peer);
        require(!peer->pending && peer->status == FANWIRE_OK,
                "a transfer failed because its key was released");
    }
    meet();
    require_pattern(region, 0, transfer.length, REGION_SEED, 0, "after rkey_release");
}

static void key_may_be_released_while_in_use(void)
{
    in_each_direction(release_early);
}

static void transfer_to_dead_peer_fails(void)
{
    set_up(!(side.capabilities & FANWIRE_CAP_WRITE), side.first, LENGTH, REGION_REMOTE);
    kill_second();
    require(complete_transfer(&transfer) != FANWIRE_OK, "a transfer to a dead peer succeeded");
}

const struct test access_tests[] = {
    TEST(key_may_be_released_while_in_use, NEEDS_TRANSFER),
    TEST(missing_right_is_denied, NEEDS_TRANSFER),
    TEST(bad_range_is_denied, NEEDS_TRANSFER),
    TEST(revoked_key_is_denied, NEEDS_TRANSFER),
    TEST(damaged_key_grants_nothing, FANWIRE_CAP_WRITE),
    TEST(denied_write_gives_no_notice, FANWIRE_CAP_NOTICE),
    TEST(denial_spares_other_endpoints, NEEDS_TRANSFER),
    TEST(transfer_to_dead_peer_fails, NEEDS_TRANSFER),
    TEST(dereg_is_a_fence, NEEDS_TRANSFER),
    TEST(closed_is_a_fence_for_the_peer, NEEDS_TRANSFER),
    TEST(closed_is_a_fence_for_own_transfers, NEEDS_TRANSFER),
    {0},
};
