/* A barrier is an allgather of nothing. */
#include "components/exchange/allgather.h"

struct barrier {
    fanwire_context *context;
    const struct fw_roster *roster;
    bool over;
    struct fw_fault fault;
};

static void on_gathered(void *user, const uint8_t *items, const struct fw_fault *fault)
{
    struct barrier *barrier = user;

    (void)items;
    barrier->over = true;
    barrier->fault.status = fault->status;
    if (fault->status)
        barrier->fault = *fault;
}

/* Others wait for our messages too, and once we return there may be nobody here to post them. */
static bool is_over(void *argument)
{
    const struct barrier *barrier = argument;
    const struct fw_roster *roster = barrier->roster;

    for (uint32_t distance = 1; barrier->over && !barrier->fault.status && distance < roster->count;
         distance *= 2) {
        uint32_t id = roster->ids[(roster->rank + roster->count - distance) % roster->count];
        const struct fw_peer *peer = fw_peer_get(barrier->context, id);

        if (peer && !peer->status && peer->lanes[0]->channel.next)
            return false;
    }
    return barrier->over;
}

fanwire_status fanwire_barrier(fanwire_context *context, const uint32_t *members, size_t count)
{
    struct fw_roster roster;
    struct barrier barrier = {.context = context, .roster = &roster};
    struct fw_allgather *gather;
    fanwire_status status = fw_roster_init(&roster, context, members, count);

    if (status)
        return status;
    fw_enter(context);
    status = fw_allgather_start(context, &roster, fw_roster_topic(&roster, FW_TOPIC_BARRIER), NULL,
                                0, on_gathered, &barrier, &gather);
    if (!status)
        fw_wait(context, is_over, &barrier);
    if (barrier.fault.status)
        status = fw_fail(barrier.fault.status, "%s", barrier.fault.reason);
    free(roster.ids);
    return fw_leave(context, status);
}
