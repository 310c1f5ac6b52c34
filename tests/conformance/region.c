/* Registered memory, keys to the other side's, and writes and reads between them. */
#include "side.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MAX_REGIONS = 128 };

static struct region regions[MAX_REGIONS];
static struct key keys[MAX_REGIONS];
static size_t region_count, key_count;

static int sealed_file(size_t size)
{
    int fd = memfd_create("region", MFD_CLOEXEC | MFD_ALLOW_SEALING);

    assert_return_code(fd, 0);
    assert_return_code(ftruncate(fd, size), 0);
    assert_return_code(fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL), 0);
    return fd;
}

struct region *region_allocate(size_t length, uint32_t flags)
{
    struct region *region = &regions[region_count];
    size_t page = getpagesize(), size = roundup(length, page) + 3 * page;
    bool can_transfer = side.capabilities & NEEDS_TRANSFER;

    assert_in_range(region_count++, 0, MAX_REGIONS - 1);
    *region = (struct region){.length = length, .size = size, .flags = flags};
    region->fd = flags & REGION_MEMFD ? sealed_file(size) : -1;
    region->base = mmap(NULL, size, PROT_READ | PROT_WRITE,
                        region->fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, region->fd, 0);
    require(region->base != MAP_FAILED, "the suite cannot map %zu bytes", size);
    region->bytes = region->base + page + (flags & REGION_ODD && can_transfer ? 13 : 0);
    if (!(flags & REGION_BLANK))
        pattern_fill(region->bytes, length, REGION_SEED, 0);
    if (flags & REGION_READ_ONLY)
        assert_return_code(mprotect(region->base, size, PROT_READ), 0);
    return region;
}

fanwire_status region_try_register(struct region *region)
{
    const struct fanwire_memory memory = {
        .size = sizeof(memory),
        .address = region->bytes,
        .length = region->length,
        .rights = region->flags & REGION_REMOTE,
        .local_write = region->flags & REGION_LOCAL_WRITE,
        .kind = FANWIRE_MEMORY_HOST,
        .fd = region->fd,
        .offset = region->fd < 0 ? 0 : region->bytes - region->base,
    };
    fanwire_status status = CALL(mr_reg, side.workers[0], &memory, &region->mr);

    if (status != FANWIRE_OK)
        region->mr = NULL;
    return status;
}

struct region *region_new(size_t length, uint32_t flags)
{
    struct region *region = region_allocate(length, flags);
    fanwire_status status = region_try_register(region);

    if (status == FANWIRE_ERR_NO_MEMORY && length > 4 << 20)
        skip_for_lack_of("more memory that can be pinned; raise `ulimit -l`");
    check_ok(status, __FILE__, __LINE__);
    return region;
}

void region_deregister(struct region *region)
{
    if (region->mr)
        CALL(mr_dereg, region->mr);
    region->mr = NULL;
}

void region_free(struct region *region)
{
    if (!region->base)
        return;
    region_deregister(region);
    require_margins(region);
    munmap(region->base, region->size);
    require(region->fd < 0 || !close(region->fd), "the plugin closed a region's descriptor");
    region->base = NULL;
}

void free_regions(void)
{
    while (region_count)
        region_free(&regions[--region_count]);
    key_count = 0;
}

void require_pattern(const struct region *region, size_t offset, size_t length, uint64_t seed,
                     size_t from, const char *what)
{
    size_t right = pattern_match(region->bytes + offset, length, seed, from);

    require(right == length, "%s: byte %zu of %zu is wrong", what, right, length);
}

void require_blank(const struct region *region, size_t offset, size_t length, const char *what)
{
    size_t blank = span_of(region->bytes + offset, length, 0);

    require(blank == length, "%s: byte %zu of the region was written", what, offset + blank);
}

void require_margins(const struct region *region)
{
    size_t before = region->bytes - region->base, after = region->size - before - region->length;

    require(span_of(region->base, before, 0) == before &&
                span_of(region->bytes + region->length, after, 0) == after,
            "memory outside a region was written");
}

void key_export(struct link *link, const struct region *region)
{
    struct fanwire_blob blob;

    memset(&blob, JUNK, sizeof(blob));
    require_ok(rkey_export, link->ep, region->mr, &blob);
    require(blob.length <= FANWIRE_MAX_BLOB, "rkey_export gave a key of %u bytes", blob.length);
    tell(&blob);
}

struct key *key_try_import(struct link *link, const struct fanwire_blob *blob)
{
    struct key *key = &keys[key_count];
    void *mapped = key;
    fanwire_status status;

    assert_in_range(key_count, 0, MAX_REGIONS - 1);
    status = CALL(rkey_import, link->ep, blob, &key->rkey, &mapped);
    require(status <= 0, "rkey_import returned %d", status);
    if (status != FANWIRE_OK)
        return NULL;
    require(mapped != key, "rkey_import did not set *mapped");
    key->link = link;
    key->mapped = mapped;
    key_count++;
    return key;
}

struct key *key_import(struct link *link)
{
    struct fanwire_blob blob;
    struct key *key;

    hear(&blob);
    key = key_try_import(link, &blob);
    require(key, "rkey_import refused a good key: %s", side.explanation);
    return key;
}

void release_keys(const struct link *link)
{
    for (struct key *key = keys; key < keys + key_count; key++) {
        if (key->link == link) {
            CALL(rkey_release, key->rkey);
            key->link = NULL;
        }
    }
}

fanwire_status try_transfer(const struct transfer *transfer)
{
    struct post *post = post_new(0);

    post->op.data = transfer->local->bytes + transfer->local_offset;
    post->op.length = transfer->length;
    post->op.flags = transfer->flags;
    post->op.rma.mr = transfer->local->mr;
    post->op.rma.rkey = transfer->key->rkey;
    post->op.rma.offset = transfer->offset;
    post->op.rma.notice = transfer->notice;
    watch->entry = transfer->read ? "read" : "write";
    return post_submit(transfer->key->link, post,
                       transfer->read ? side.plugin.read : side.plugin.write);
}

fanwire_status post_transfer(const struct transfer *transfer)
{
    struct link *link = transfer->key->link;
    uint64_t deadline = now() + side.job->patience;
    fanwire_status status;

    while ((status = try_transfer(transfer)) == FANWIRE_AGAIN && !link->failed) {
        await_writable(link);
        require(now() < deadline, "an operation is refused however often WRITABLE comes");
    }
    return status;
}

/* The link must be idle. If it breaks, the operation may end only when it is closed. */
fanwire_status complete_transfer(const struct transfer *transfer)
{
    struct link *link = transfer->key->link;

    post_transfer(transfer);
    await_done(link);
    if (link->pending)
        link_close(link);
    return link->status;
}

void in_each_direction(void (*run)(bool read))
{
    if (side.capabilities & FANWIRE_CAP_WRITE)
        run(false);
    if (side.capabilities & FANWIRE_CAP_READ)
        run(true);
}
