/*
 * Parts of regions that are lent to a plugin until a frame has landed in them. Only the closing of
 * the endpoint takes one back sooner.
 */
#include "region.h"

void *fw_hold(struct fw_lane *lane, uint64_t index, fanwire_region *region, uint64_t offset,
              size_t length)
{
    struct iovec span = fw_region_span(region, offset, length);
    struct fw_hold *hold, *before = TAILQ_LAST(&lane->access.holds, fw_hold_list);

    if (span.iov_len < length || !(hold = malloc(sizeof(*hold))))
        return NULL;
    *hold = (struct fw_hold){.region = region, .lane = lane, .index = index};
    while (before && before->index > index)
        before = TAILQ_PREV(before, fw_hold_list, of_lane);
    if (before)
        TAILQ_INSERT_AFTER(&lane->access.holds, before, hold, of_lane);
    else
        TAILQ_INSERT_HEAD(&lane->access.holds, hold, of_lane);
    TAILQ_INSERT_TAIL(&region->holds, hold, of_region);
    fw_region_hold(region);
    lane->context->progress.spin.holds++;
    return span.iov_base;
}

void fw_hold_free(struct fw_hold *hold)
{
    TAILQ_REMOVE(&hold->region->holds, hold, of_region);
    TAILQ_REMOVE(&hold->lane->access.holds, hold, of_lane);
    fw_region_drop(hold->region);
    hold->lane->context->progress.spin.holds--;
    free(hold);
}

void fw_holds_end(struct fw_lane *lane)
{
    FW_FOREACH_SAFE (hold, &lane->access.holds, of_lane)
        fw_hold_free(hold);
    lane->access.arrivals = 0;
}

/* The sender may be frozen, so its frame is not waited for: it is sent again, and refused. */
void fw_holds_revoke(const fanwire_region *region)
{
    const struct fw_hold *hold;

    TAILQ_FOREACH (hold, &region->holds, of_region)
        fw_link_break(hold->lane, false, "a buffer is being fenced");
}
