/* Lists of members. */
#include "allgather.h"

static fanwire_status check_list(fanwire_context *context, uint32_t *ids, size_t count)
{
    qsort(ids, count, sizeof(*ids), fw_compare_ids);
    for (size_t i = 0; i < count; i++) {
        if (!fw_control_knows(context->control, ids[i]))
            return fw_fail(FANWIRE_ERR_INVALID, "the job has no member %u", ids[i]);
        if (i && ids[i] == ids[i - 1])
            return fw_fail(FANWIRE_ERR_INVALID, "the list of members has %u twice", ids[i]);
    }
    return FANWIRE_OK;
}

/* The whole job's list is right as it is. */
static fanwire_status check(struct fw_roster *roster, fanwire_context *context, bool given,
                            uint32_t *scratch)
{
    size_t size = roster->count * sizeof(*scratch);

    if (given && check_list(context, memcpy(scratch, roster->ids, size), roster->count))
        return FANWIRE_ERR_INVALID;
    roster->rank = FANWIRE_NOBODY;
    for (uint32_t i = 0; i < roster->count; i++) {
        if (roster->ids[i] == context->self->id)
            roster->rank = i;
        scratch[i] = htole32(roster->ids[i]);
    }
    if (roster->rank == FANWIRE_NOBODY)
        return fw_fail(FANWIRE_ERR_INVALID, "the list of members lacks this one, %u",
                       context->self->id);
    roster->digest = fw_hash64(scratch, size);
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
    status = roster->ids && scratch ? check(roster, context, ids, scratch) : fw_no_memory();
    free(scratch);
    if (status) {
        free(roster->ids);
        roster->ids = NULL;
    }
    return status;
}
