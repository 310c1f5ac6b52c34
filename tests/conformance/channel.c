/* The side channel. A message is a little-endian length and FANWIRE_MAX_BLOB bytes. */
#include "runner.h"

#include <endian.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int channel_in = -1, channel_out = -1;

static bool move(int fd, struct fanwire_blob *message, bool out)
{
    for (size_t done = 0; done < sizeof(*message);) {
        char *rest = (char *)message + done;
        size_t length = sizeof(*message) - done;
        ssize_t moved = out ? write(fd, rest, length) : read(fd, rest, length);

        if (moved > 0)
            done += moved;
        else if (!moved || errno != EINTR)
            return false;
    }
    return true;
}

bool channel_write(int fd, const struct fanwire_blob *message)
{
    struct fanwire_blob wire = {.length = htole32(message->length)};

    memcpy(wire.bytes, message->bytes, message->length);
    return move(fd, &wire, true);
}

bool channel_read(int fd, struct fanwire_blob *message)
{
    if (!move(fd, message, false))
        return false;
    message->length = le32toh(message->length);
    if (message->length > FANWIRE_MAX_BLOB)
        return false;
    memset(message->bytes + message->length, 0, FANWIRE_MAX_BLOB - message->length);
    return true;
}

struct fanwire_blob text_message(const char *text)
{
    struct fanwire_blob message = {.length = strnlen(text, FANWIRE_MAX_BLOB - 1)};

    memcpy(message.bytes, text, message.length);
    return message;
}

struct fanwire_blob number_message(uint64_t number)
{
    struct fanwire_blob message = {.length = sizeof(number)};

    number = htole64(number);
    memcpy(message.bytes, &number, sizeof(number));
    return message;
}

uint64_t message_number(const struct fanwire_blob *message)
{
    uint64_t number;

    memcpy(&number, message->bytes, sizeof(number));
    return le64toh(number);
}
