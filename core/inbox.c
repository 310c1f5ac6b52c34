#include "inbox.h"

static void drop_taken(struct fw_inbox *inbox)
{
    memmove(inbox->bytes, inbox->bytes + inbox->taken, inbox->placed - inbox->taken);
    inbox->position += inbox->taken;
    inbox->arrived -= inbox->taken;
    inbox->placed -= inbox->taken;
    inbox->taken = 0;
}

void *fw_inbox_place(struct fw_inbox *inbox, uint32_t position, size_t length, size_t limit)
{
    size_t at;

    if (inbox->taken)
        drop_taken(inbox);
    at = (uint32_t)(position - inbox->position);
    if (at < inbox->arrived || !fw_within(at, length, limit))
        return NULL;
    if (at + length > inbox->capacity) {
        size_t capacity = fw_max(at + length, 2 * inbox->capacity);
        uint8_t *bytes = realloc(inbox->bytes, capacity);

        if (!bytes)
            return NULL;
        inbox->bytes = bytes;
        inbox->capacity = capacity;
    }
    inbox->placed = fw_max(inbox->placed, at + length);
    return inbox->bytes + at;
}

bool fw_inbox_arrive(struct fw_inbox *inbox, uint32_t position, size_t length)
{
    if (!length)
        return true;
    if ((uint32_t)(position - inbox->position) != inbox->arrived ||
        inbox->arrived + length > inbox->placed)
        return false;
    inbox->arrived += length;
    return true;
}

struct fw_reader fw_inbox_take(struct fw_inbox *inbox)
{
    size_t start = inbox->taken;

    inbox->taken = inbox->arrived;
    return fw_reader(inbox->bytes ? inbox->bytes + start : NULL, inbox->arrived - start);
}
