/* Lists of members, and the faults that they pass among themselves. */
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

void fw_fault_set(struct fw_fault *fault, fanwire_status status, uint32_t suspect,
                  const char *format, ...)
{
    va_list args;

    fault->status = status;
    fault->suspect = suspect;
    va_start(args, format);
    vsnprintf(fault->reason, sizeof(fault->reason), format, args);
    va_end(args);
}

void fw_fault_of_peer(struct fw_fault *fault, const struct fw_peer *peer)
{
    fw_fault_set(fault, peer->status, peer->id, "%s", fw_peer_reason(peer));
}

void fw_fault_write(struct fw_writer *out, const struct fw_fault *fault)
{
    /* What is a cancellation here is a departure to the others. */
    fw_write_status(out,
                    fault->status == FANWIRE_ERR_CANCELLED ? FANWIRE_ERR_PEER_LEFT : fault->status);
    fw_write32(out, fault->suspect);
    fw_write_text(out, fault->reason);
}

void fw_fault_read(struct fw_reader *in, struct fw_fault *fault)
{
    fault->status = fw_read_status(in);
    fault->suspect = fw_read32(in);
    fw_read_text(in, fault->reason, sizeof(fault->reason));
    in->bad |= !fault->status;
}
