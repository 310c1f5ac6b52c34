/* A barrier is an allgather of nothing. */
#include "components/exchange/allgather.h"

fanwire_status fanwire_barrier(fanwire_context *context, const uint32_t *members, size_t count)
{
    return fw_allgather_and_wait(context, members, count, FW_TOPIC_BARRIER, NULL, 0, NULL);
}
