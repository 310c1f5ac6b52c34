/* Regions: lists of ranges that read as one run of bytes, and the keys that let peers at them. */
#ifndef FW_REGION_H
#define FW_REGION_H

#include "peer.h"

struct fw_handle {
    uint32_t owner, id, generation, rights;
    uint64_t incarnation, length;
};

struct fw_range {
    uint8_t *address;
    uint64_t start; /* in the region */
};

/* A region's registrations with one device. */
struct fw_pin {
    struct fw_pin *next;
    struct fw_worker *worker;
    bool usable, local_write;
    struct fanwire_mr *mrs[]; /* one for each range */
};

/* Memory that the core has allocated. */
struct fw_memory {
    int fd; /* -1 if there is none */
    void *address;
    size_t size; /* whole pages */
};

struct fanwire_region {
    fanwire_context *context;
    struct fw_handle handle;
    /* A window shows part of its root under a name of its own. Any other region is its own root. */
    fanwire_region *root;
    uint64_t base;

    unsigned users; /* one until it is revoked, and one for each window, transfer, hold and fence */
    struct fw_task *on_release;
    bool *released;
    TAILQ_HEAD(, fw_grant) grants;
    struct fw_hold_list holds;
    TAILQ_HEAD(, fw_reply) replies;

    size_t size;  /* of this, with its ranges */
    bool lasting; /* it serves more than one operation, so registering it pays sooner */
    struct fw_memory memory;
    struct fw_pin *pins;
    size_t count;
    struct fw_range ranges[]; /* none empty, and one more that starts at the end */
};

/* region.c */
fanwire_status fw_region_wrap(fanwire_context *context, const struct iovec *ranges, size_t count,
                              unsigned rights, fanwire_region **out);
/* `rights` may include FANWIRE_REGION_CONTIGUOUS. */
fanwire_status fw_region_allocate(fanwire_context *context, size_t length, unsigned rights,
                                  fanwire_region **out);
fanwire_status fw_region_window(fanwire_region *root, uint64_t offset, uint64_t length,
                                unsigned rights, fanwire_region **out);
/* Shortens a region that nobody has used yet, so that the rest is neither reachable nor pinned. */
void fw_region_truncate(fanwire_region *region, uint64_t length);

/*
 * Takes the region's name away, and frees it when its last user has gone; then sets *released and
 * defers `task`, if given. With `fence`, that also waits until no peer can still be writing to a
 * window.
 */
void fw_region_revoke(fanwire_region *region, bool fence, bool *released, struct fw_task *task);
void fw_region_hold(fanwire_region *region);
void fw_region_drop(fanwire_region *region);
void fw_regions_free(fanwire_context *context);

/* The region that a peer names, if it grants `rights` up to `end`. */
fanwire_status fw_region_find(fanwire_context *context, uint32_t id, uint32_t generation,
                              unsigned rights, uint64_t end, fanwire_region **out);

/* Of `count` items that each begin with a rising uint64_t, the last that is not above `offset`. */
size_t fw_search_starts(const void *items, size_t count, size_t item_size, uint64_t offset);
/* Which range of the root holds the byte at `offset`. */
size_t fw_region_index(const fanwire_region *region, uint64_t offset);
/* The contiguous bytes at `offset`, `limit` at most, which is not 0. */
struct iovec fw_region_span(const fanwire_region *region, uint64_t offset, uint64_t limit);
void fw_region_read(const fanwire_region *region, uint64_t offset, void *to, uint64_t length,
                    typeof(memcpy) *copy);
/* With `stream`, past the cache: for bytes that nobody will read soon. */
void fw_region_write(fanwire_region *region, uint64_t offset, const void *from, uint64_t length,
                     bool stream);

/*
 * Registers the root with a device: once, or twice if it grants no FANWIRE_WRITE and only later is
 * wanted `to_fill` by a read. NULL if that cannot be done, or would not pay.
 */
const struct fw_pin *fw_region_pin(fanwire_region *region, struct fw_worker *worker, bool to_fill);

/* memory.c */
fanwire_status fw_memory_allocate(fanwire_context *context, size_t length, bool contiguous,
                                  struct fw_memory *memory);
void fw_memory_free(const struct fw_memory *memory);

/* keys.c */

/* What lets us reach one of the peer's regions directly, through the present endpoint. */
struct fw_key {
    uint32_t id, generation, rights;
    TAILQ_ENTRY(fw_key) link;
    size_t count; /* 0 if it can be reached only by copy */
    struct fw_key_part {
        uint64_t start;  /* in the region */
        uint64_t offset; /* of that byte in the registration */
        struct fanwire_rkey *rkey;
        uint8_t *mapped;
    } parts[]; /* and one more that starts at the end */
};

const struct fw_key *fw_key_find(const struct fw_lane *lane, const struct fw_handle *handle);
/*
 * Where the whole of the peer's region is mapped here; NULL if it cannot be, or its key has yet to
 * come, as it has after a get of a byte. The address lasts until the next poll or task.
 */
void *fw_key_mapping(const struct fw_peer *peer, const struct fw_handle *handle);
/* Sends the peer a key that it is about to need, which saves it asking. */
void fw_key_offer(struct fw_peer *peer, fanwire_region *region);
void fw_key_request(struct fw_lane *lane, const struct fw_handle *handle);
bool fw_key_receive(struct fw_lane *lane, unsigned kind, struct fw_reader *head,
                    struct fw_reader *body);
/* Before the endpoint closes, and after. */
void fw_keys_forget(struct fw_lane *lane);
void fw_grants_end(struct fw_lane *lane);
void fw_grants_revoke(fanwire_region *region, bool fence);

/* hold.c */

struct fw_hold {
    TAILQ_ENTRY(fw_hold) of_region, of_lane;
    fanwire_region *region;
    struct fw_lane *lane;
    uint64_t index; /* of the frame, on the present endpoint */
};

/* Lends bytes to the peer's endpoint for its frame `index`. NULL if they are not contiguous. */
void *fw_hold(struct fw_lane *lane, uint64_t index, fanwire_region *region, uint64_t offset,
              size_t length);
void fw_hold_free(struct fw_hold *hold);

/* The endpoint's next frame has arrived. */
static inline void fw_holds_pass(struct fw_lane *lane)
{
    struct fw_hold *first = TAILQ_FIRST(&lane->access.holds);

    if (first && first->index == lane->access.arrivals)
        fw_hold_free(first);
    lane->access.arrivals++;
}

/* The endpoint has closed. */
void fw_holds_end(struct fw_lane *lane);
void fw_holds_revoke(const fanwire_region *region);

#endif
