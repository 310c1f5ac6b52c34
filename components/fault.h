/* Why something that involves several members has ended early, as they tell each other. */
#ifndef FW_FAULT_H
#define FW_FAULT_H

#include "components.h"

struct fw_fault {
    fanwire_status status;
    uint32_t suspect;
    char reason[FW_MESSAGE_SIZE];
};

void fw_fault_set(struct fw_fault *fault, fanwire_status status, uint32_t suspect,
                  const char *format, ...) FW_PRINTF(4);
void fw_fault_of_peer(struct fw_fault *fault, const struct fw_peer *peer);
void fw_fault_write(struct fw_writer *out, const struct fw_fault *fault);
void fw_fault_read(struct fw_reader *in, struct fw_fault *fault);
enum { FW_FAULT_SIZE = 9 + FW_MESSAGE_SIZE };

#endif
