/* Lists of members. */
#include "allgather.h"

static fanwire_status check(struct fw_roster *roster, fanwire_context *context, uint32_t *scratch)
{
    roster->rank = FANWIRE_NOBODY;
    for (uint32_t i = 0; i < roster->count; i++) {
        if (!fw_control_knows(context->control, roster->ids[i]))
            return fw_fail(FANWIRE_ERR_INVALID, "the job has no member %u", roster->ids[i]);
        if (roster->ids[i] == context->self->id)
            roster->rank = i;
        scratch[i] = htole32(roster->ids[i]);
    }
    if (roster->rank == FANWIRE_NOBODY)
        return fw_fail(FANWIRE_ERR_INVALID, "the list of members lacks this one, %u",
                       context->self->id);
    roster->digest = fw_hash64(scratch, roster->count * sizeof(*scratch));
    qsort(scratch, roster->count, sizeof(*scratch), fw_compare_ids);
    for (uint32_t i = 1; i < roster->count; i++)
        if (scratch[i] == scratch[i - 1])
            return fw_fail(FANWIRE_ERR_INVALID, "the list of members has %u twice",
                           le32toh(scratch[i]));
    return FANWIRE_OK;
}

fanwire_status fw_roster_init(struct fw_roster *roster, fanwire_context *context,
                              const uint32_t *ids, size_t count)
{
    fanwire_status status;
    uint32_t *scratch;

    if (ids && (!count || count > FANWIRE_MAX_MEMBERS))
        return fw_fail(count ? FANWIRE_ERR_LIMIT : FANWIRE_ERR_INVALID,
                       "a list of members has 1 to %d entries, not %zu", FANWIRE_MAX_MEMBERS,
                       count);
    if (!ids)
        count = fw_control_members(context->control, &roster->ids);
    else if ((roster->ids = malloc(count * sizeof(*ids))))
        memcpy(roster->ids, ids, count * sizeof(*ids));
    roster->count = count;
    scratch = malloc(count * sizeof(*scratch));
    status = roster->ids && scratch ? check(roster, context, scratch) : fw_no_memory();
    free(scratch);
    if (status) {
        free(roster->ids);
        roster->ids = NULL;
    }
    return status;
}
