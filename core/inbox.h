/*
 * Holds the payloads of a peer's messages from `place` until their events are handled. A frame's
 * header gives its payload's position in the stream of all payloads, so placing needs no state.
 */
#ifndef FW_INBOX_H
#define FW_INBOX_H

#include "wire.h"

#include <fanwire/plugin.h>

struct fw_inbox {
    uint8_t *bytes;
    size_t capacity;
    uint32_t position; /* of bytes[0] in the stream */
    size_t taken, arrived, placed;
};

/* Where the payload goes; NULL if memory is short or more than `limit` bytes would be waiting. */
void *fw_inbox_place(struct fw_inbox *inbox, uint32_t position, size_t length, size_t limit);

/* Counts a frame's payload as there. False if it was dropped or is not the next. */
bool fw_inbox_arrive(struct fw_inbox *inbox, uint32_t position, size_t length);

/* Hands out all that has arrived. It lasts until the next poll. */
struct fw_reader fw_inbox_take(struct fw_inbox *inbox);

#endif
