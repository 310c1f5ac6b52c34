/* The allgather as a call that waits, and with it the exchange of regions. */
#include "allgather.h"
#include "core/region.h"

struct meeting {
    fanwire_context *context;
    const struct fw_roster *roster;
    size_t item_size;
    void *items;
    bool over;
    struct fw_fault fault;
};

static void on_gathered(void *user, const uint8_t *items, const struct fw_fault *fault)
{
    struct meeting *meeting = user;

    if (items && meeting->item_size)
        memcpy(meeting->items, items, meeting->roster->count * meeting->item_size);
    meeting->over = true;
    meeting->fault.status = fault->status;
    if (fault->status)
        meeting->fault = *fault;
}

/* Others wait for our messages too, and once we return there may be nobody here to post them. */
static bool is_over(void *argument)
{
    const struct meeting *meeting = argument;
    const struct fw_roster *roster = meeting->roster;

    for (uint32_t distance = 1; meeting->over && !meeting->fault.status && distance < roster->count;
         distance *= 2) {
        uint32_t id = roster->ids[(roster->rank + roster->count - distance) % roster->count];
        const struct fw_peer *peer = fw_peer_get(meeting->context, id);

        if (peer && !peer->status && peer->lanes[0]->channel.next)
            return false;
    }
    return meeting->over;
}

fanwire_status fw_allgather_and_wait(fanwire_context *context, const uint32_t *members,
                                     size_t count, enum fw_topic_kind kind, const void *item,
                                     size_t item_size, void *items)
{
    struct fw_roster roster;
    struct meeting meeting = {
        .context = context, .roster = &roster, .item_size = item_size, .items = items};
    struct fw_allgather *gather;
    fanwire_status status = fw_roster_init(&roster, context, members, count);

    if (status)
        return status;
    fw_enter(context);
    status = fw_allgather_start(context, &roster, fw_roster_topic(&roster, kind), item, item_size,
                                on_gathered, &meeting, &gather);
    if (!status)
        fw_wait(context, is_over, &meeting);
    if (meeting.fault.status)
        status = fw_fail(meeting.fault.status, "%s", meeting.fault.reason);
    free(roster.ids);
    return fw_leave(context, status);
}

fanwire_status fanwire_exchange(fanwire_context *context, const uint32_t *members, size_t count,
                                const fanwire_region *region, struct fanwire_handle *handles)
{
    struct fanwire_handle mine = {{0}};

    if (!handles || (region && region->context != context))
        return fw_fail(FANWIRE_ERR_INVALID,
                       "an exchange needs a region of its context, and a place for the handles");
    if (region)
        fanwire_region_handle(region, &mine);
    return fw_allgather_and_wait(context, members, count, FW_TOPIC_EXCHANGE, &mine, sizeof(mine),
                                 handles);
}
