#include "fault.h"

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
