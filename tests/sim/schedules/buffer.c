/* The members' memory. It is kept until the run ends, so that a late write cannot go unseen. */
#include "schedule.h"

#include <sanitizer/asan_interface.h>

enum { GUARD = 16, FRESH = 0xa5, SCRIBBLE = 0xdd, SHIFTS = 1 << 20 };

static SLIST_HEAD(, buffer) buffers;

/* Every object is some stretch of one block of noise. */
const uint8_t *buffer_content(uint64_t *random)
{
    static uint64_t noise[(MAX_LENGTH + SHIFTS) / sizeof(uint64_t)], state;

    if (!state)
        for (size_t i = 0; i < COUNT(noise); i++)
            noise[i] = sim_random(&state);
    return (const uint8_t *)noise + below(random, SHIFTS);
}

struct buffer *buffer_new(size_t length, size_t ranges, uint64_t *random)
{
    struct buffer *buffer = sim_allocate(sizeof(*buffer));
    uint8_t *at;

    buffer->length = length;
    buffer->count = ranges;
    buffer->size = length + (ranges + 1) * GUARD;
    if (!(at = buffer->memory = malloc(buffer->size)))
        sim_fail("out of memory");
    memset(at, FRESH, buffer->size);
    for (size_t i = 0; i < ranges; i++) {
        size_t part = i + 1 == ranges ? length : below(random, length + 1);

        buffer->ranges[i] = (struct iovec){at + GUARD, part};
        at += GUARD + part;
        length -= part;
    }
    SLIST_INSERT_HEAD(&buffers, buffer, link);
    return buffer;
}

void buffer_fill(struct buffer *buffer, const uint8_t *bytes)
{
    for (size_t i = 0; i < buffer->count; bytes += buffer->ranges[i++].iov_len)
        memcpy(buffer->ranges[i].iov_base, bytes, buffer->ranges[i].iov_len);
}

size_t buffer_compare(const struct buffer *buffer, const uint8_t *bytes)
{
    size_t offset = 0;

    for (size_t i = 0; i < buffer->count; offset += buffer->ranges[i++].iov_len) {
        const uint8_t *at = buffer->ranges[i].iov_base;

        if (!memcmp(at, bytes + offset, buffer->ranges[i].iov_len))
            continue;
        while (*at++ == bytes[offset])
            offset++;
        break;
    }
    return offset;
}

static bool is_all(const uint8_t *bytes, size_t length, uint8_t value)
{
    return *bytes == value && !memcmp(bytes, bytes + 1, length - 1);
}

void buffer_retire(struct buffer *buffer)
{
    bool intact = is_all(buffer->memory, GUARD, FRESH);

    if (buffer->retired)
        return;
    for (const struct iovec *it = buffer->ranges; it < buffer->ranges + buffer->count; it++)
        intact &= is_all((uint8_t *)it->iov_base + it->iov_len, GUARD, FRESH);
    if (!intact)
        sim_fail("bytes beside an object of %zu bytes have been written", buffer->length);
    buffer->retired = true;
    memset(buffer->memory, SCRIBBLE, buffer->size);
    ASAN_POISON_MEMORY_REGION(buffer->memory, buffer->size);
}

void buffers_free(void)
{
    struct buffer *buffer;

    while ((buffer = SLIST_FIRST(&buffers))) {
        ASAN_UNPOISON_MEMORY_REGION(buffer->memory, buffer->size);
        if (buffer->retired && !is_all(buffer->memory, buffer->size, SCRIBBLE))
            sim_fail("a buffer of %zu bytes was written after its completion", buffer->length);
        SLIST_REMOVE_HEAD(&buffers, link);
        free(buffer->memory);
        sim_free(buffer);
    }
}
