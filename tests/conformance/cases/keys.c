/* Registration, keys and mappings. The second side owns the memory. */
#include "../side.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

enum {
    LENGTH = 10000,
    MANY = 32,
    SHARED = REGION_REMOTE | REGION_MEMFD,
};

/* Checks, by whatever means the device has, that a key leads to the pattern of `seed`. */
static void require_contents(struct key *key, uint64_t seed)
{
    struct transfer read = {.read = true, .key = key, .length = LENGTH};

    if (key->mapped) {
        require(pattern_match(key->mapped, LENGTH, seed, 0) == LENGTH,
                "a mapping does not show the bytes of its region");
    } else if (side.capabilities & FANWIRE_CAP_READ) {
        read.local = region_new(LENGTH, REGION_LOCAL_WRITE | REGION_BLANK);
        complete_transfer(&read);
        require_pattern(read.local, 0, LENGTH, seed, 0, "a key leads to other memory");
    }
}

static void keys_lead_to_their_regions(void)
{
    struct link *link = link_connect();
    struct key *keys[MANY];

    for (int i = 0; i < MANY; i++) {
        if (side.first) {
            keys[i] = key_import(link);
        } else {
            struct region *region = region_new(LENGTH, SHARED);

            pattern_fill(region->bytes, LENGTH, i, 0);
            key_export(link, region);
        }
    }
    for (int i = 0; side.first && i < MANY; i++)
        require_contents(keys[i], i);
}

static void region_outlives_endpoints(void)
{
    struct region *region = side.first ? NULL : region_new(LENGTH, SHARED);
    struct link *links[] = {link_connect(), link_connect(), NULL};

    for (size_t i = 0; i < COUNT(links); i++) {
        struct link *link = links[i] ? links[i] : link_connect();

        for (int copy = 0; copy < 2; copy++) {
            if (side.first)
                require_contents(key_import(link), REGION_SEED);
            else
                key_export(link, region);
        }
        allow_failure(link);
        link_close(link);
    }
}

static void malformed_key_is_refused(void)
{
    struct link *link = link_connect();
    struct fanwire_blob blob;

    if (side.first) {
        uint32_t length;

        hear(&blob);
        length = blob.length;
        for (int i = 0; i < 4; i++) {
            blob.length = (uint32_t[]){0, length - 1, FANWIRE_MAX_BLOB + 1, UINT32_MAX}[i];
            require(!key_try_import(link, &blob), "a key of %u bytes was accepted", blob.length);
        }
        require_contents(key_import(link), REGION_SEED);
    } else {
        struct region *region = region_new(LENGTH, SHARED);

        key_export(link, region);
        key_export(link, region);
    }
    exchange_frames(link, 3);
}

static void unused_keys_are_harmless(void)
{
    struct link *link = link_connect();
    struct fanwire_blob blob;

    for (int i = 0; i < 3; i++) {
        if (!side.first)
            key_export(link, region_new(LENGTH, SHARED));
        else if (i == 1)
            require_contents(key_import(link), REGION_SEED);
        else
            hear(&blob);
    }
    exchange_frames(link, 3);
}

/* Returns the region, on the second side, or where it is mapped, on the first. */
static void require_extent(const struct key *key, uint32_t rights)
{
    require(CALL(rkey_maps, key->rkey, 0, LENGTH, FANWIRE_READ) &&
                CALL(rkey_maps, key->rkey, 0, 1, FANWIRE_WRITE) == !!(rights & FANWIRE_WRITE),
            "rkey_maps is wrong about a mapping's rights");
    require(!CALL(rkey_maps, key->rkey, 1, LENGTH, FANWIRE_READ) &&
                !CALL(rkey_maps, key->rkey, UINT64_MAX, 2, FANWIRE_READ),
            "rkey_maps allows a range that leaves the mapping");
}

static uint8_t *map(struct link *link, uint32_t flags, struct region **region)
{
    struct key *key;

    if (!side.first) {
        *region = region_new(LENGTH, flags | REGION_MEMFD);
        key_export(link, *region);
        return (*region)->bytes;
    }
    key = key_import(link);
    require(key->mapped, "a region in a sealed memfd was not mapped");
    require_contents(key, REGION_SEED);
    if (side.plugin.rkey_maps)
        require_extent(key, flags);
    return key->mapped;
}

static void mapping_shares_the_memory(void)
{
    struct region *region;
    uint8_t *bytes = map(link_connect(), REGION_REMOTE, &region);

    for (int round = 0; round < 2; round++) {
        meet();
        if (side.first == !round)
            pattern_fill(bytes, LENGTH, round, 0);
        meet();
        require(pattern_match(bytes, LENGTH, round, 0) == LENGTH,
                "a store on one side of a mapping does not show on the other");
    }
}

/* The kernel does the store, so that a refusal is an error and not a signal. */
static void mapping_is_read_only_without_the_right(void)
{
    struct region *region;
    uint8_t *bytes = map(link_connect(), FANWIRE_READ, &region);
    int zeros = open("/dev/zero", O_RDONLY | O_CLOEXEC);

    require(!side.first || (read(zeros, bytes, 1) < 0 && errno == EFAULT),
            "a region without FANWIRE_WRITE is mapped writable");
    close(zeros);
}

static void mapping_outlives_its_owner(void)
{
    struct link *link = link_connect();
    struct region *region = NULL;
    uint8_t *bytes = map(link, REGION_REMOTE, &region);

    allow_failure(link);
    if (region)
        region_free(region);
    kill_second();
    send_frames(link, 1, 0);
    AWAIT(link->failed, "FAILED after a post to a peer that has gone");
    require(pattern_match(bytes, LENGTH, REGION_SEED, 0) == LENGTH,
            "a mapping changed when its owner went");
}

static void plain_memory_is_not_mapped(void)
{
    struct link *link = link_connect();
    struct fanwire_blob blob = {};
    struct key *key;

    if (side.first) {
        hear(&blob);
        key = blob.length ? key_try_import(link, &blob) : NULL;
        require(!key || !key->mapped, "memory without a descriptor was mapped");
    } else {
        struct region *region = region_allocate(LENGTH, REGION_REMOTE);

        if (region_try_register(region) || CALL(rkey_export, link->ep, region->mr, &blob))
            blob.length = 0;
        tell(&blob);
    }
    exchange_frames(link, 3);
}

const struct test key_tests[] = {
    TEST(keys_lead_to_their_regions, NEEDS_KEYS),
    TEST(region_outlives_endpoints, NEEDS_KEYS),
    TEST(malformed_key_is_refused, NEEDS_KEYS),
    TEST(unused_keys_are_harmless, NEEDS_KEYS),
    TEST(mapping_shares_the_memory, FANWIRE_CAP_MAP),
    TEST(mapping_is_read_only_without_the_right, FANWIRE_CAP_MAP),
    TEST(mapping_outlives_its_owner, FANWIRE_CAP_MAP),
    TEST(plain_memory_is_not_mapped, NEEDS_KEYS),
    {0},
};
