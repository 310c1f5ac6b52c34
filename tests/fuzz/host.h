/* The host of a plugin under test. Each payload gets memory of exactly its size. */
#ifndef FUZZ_HOST_H
#define FUZZ_HOST_H

#include "fuzz.h"

#include <sys/random.h>

enum { PIECE = 1000 }; /* the most that is placed at once */

static uint8_t *payload; /* of the frame that is arriving */

static fanwire_status host_fail(const struct fanwire_host *, fanwire_status status, const char *,
                                ...)
{
    return status;
}

static void host_random(const struct fanwire_host *, void *bytes, size_t length)
{
    REQUIRE(getrandom(bytes, length, 0) == (ssize_t)length);
}

/* Poll for one event at a time, so that there is one payload at a time. */
static void *host_place(const struct fanwire_host *, void *limit, const struct fanwire_frame *frame,
                        size_t offset, size_t *length)
{
    REQUIRE(frame->header_length <= FANWIRE_MAX_HEADER && offset < frame->payload_length &&
            frame->payload_length <= *(const size_t *)limit);
    if (!payload)
        payload = malloc(frame->payload_length);
    *length = frame->payload_length - offset < PIECE ? frame->payload_length - offset : PIECE;
    return payload + offset;
}

static void drop_payload(void)
{
    free(payload);
    payload = NULL;
}

/* An endpoint's `user` points to its device's max_payload. */
static const struct fanwire_host fuzz_host = {.size = sizeof(fuzz_host),
                                              .fail = host_fail,
                                              .random = host_random,
                                              .place = host_place,
                                              .copy = memcpy,
                                              .stage = memcpy};

#endif
