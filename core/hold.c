/*
 * Parts of regions that are lent to a plugin until a frame has landed in them. Only the closing of
 * the endpoint takes one back sooner.
 */
#include "region.h"

struct fw_hold {
    TAILQ_ENTRY(fw_hold) of_region, of_peer;
    fanwire_region *region;
    struct fw_peer *peer;
    uint64_t index; /* of the frame, on the present endpoint */
};

void *fw_hold(struct fw_peer *peer, uint64_t index, fanwire_region *region, uint64_t offset,
              size_t length)
{
    struct iovec span = fw_region_span(region, offset, length);
    struct fw_hold *hold, *before = TAILQ_LAST(&peer->access.holds, fw_hold_list);

    if (span.iov_len < length || !(hold = malloc(sizeof(*hold))))
        return NULL;
    *hold = (struct fw_hold){.region = region, .peer = peer, .index = index};
    while (before && before->index > index)
        before = TAILQ_PREV(before, fw_hold_list, of_peer);
    if (before)
        TAILQ_INSERT_AFTER(&peer->access.holds, before, hold, of_peer);
    else
        TAILQ_INSERT_HEAD(&peer->access.holds, hold, of_peer);
    TAILQ_INSERT_TAIL(&region->holds, hold, of_region);
    fw_region_hold(region);
    return span.iov_base;
}

static void hold_free(struct fw_hold *hold)
{
    TAILQ_REMOVE(&hold->region->holds, hold, of_region);
    TAILQ_REMOVE(&hold->peer->access.holds, hold, of_peer);
    fw_region_drop(hold->region);
    free(hold);
}

void fw_holds_pass(struct fw_peer *peer)
{
    struct fw_hold *first = TAILQ_FIRST(&peer->access.holds);

    if (first && first->index == peer->access.arrivals)
        hold_free(first);
    peer->access.arrivals++;
}

void fw_holds_end(struct fw_peer *peer)
{
    FW_FOREACH_SAFE (hold, &peer->access.holds, of_peer)
        hold_free(hold);
    peer->access.arrivals = 0;
}

/* The sender may be frozen, so its frame is not waited for: it is sent again, and refused. */
void fw_holds_revoke(const fanwire_region *region)
{
    const struct fw_hold *hold;

    TAILQ_FOREACH (hold, &region->holds, of_region)
        fw_link_break(hold->peer, false, "a buffer is being fenced");
}
