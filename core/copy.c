#include "copy.h"
#include "race.h"

#include <string.h>

enum {
    SHORT_COPY = 4096,
    LONG_RUN = 4 << 20, /* by now its start has left a processor's own cache */
};

#ifdef __x86_64__
#include <x86intrin.h>

enum {
    LINE = 64,
    AHEAD = 4096, /* the processor's own prefetching stops at each page */
    LEAST_RACED = 32 << 10,
};

enum way { PLAIN, FROM_PAST_CACHE, TO_PAST_CACHE, WAYS };

/*
 * Each line is loaded before the last is stored. A load waits for earlier stores to the
 * same place in another page, and malloc's blocks begin a few bytes later in a page than mapped
 * ones.
 */
[[gnu::target("avx2")]] static void copy_lines(__m256i *to, const __m256i_u *from, size_t lines,
                                               enum way way)
{
    __m256i low = from[0], high = from[1];

    for (; lines--; to += 2) {
        __m256i first = low, second = high;
        /* NOLINTNEXTLINE(performance-no-int-to-ptr): a prefetch may pass the end */
        const void *ahead = (const void *)((uintptr_t)from + AHEAD);

        if (lines) {
            from += 2;
            low = from[0];
            high = from[1];
        }
        if (way == TO_PAST_CACHE) {
            __builtin_prefetch(ahead);
            _mm256_stream_si256(to, first);
            _mm256_stream_si256(to + 1, second);
        } else {
            __builtin_prefetch(ahead, 0, 0);
            to[0] = first;
            to[1] = second;
        }
    }
    _mm_sfence();
}

static void copy(uint8_t *to, const uint8_t *from, size_t length, enum way way)
{
    size_t done = 0;

    if (way != PLAIN && length >= 16 * LINE && __builtin_cpu_supports("avx2")) {
        size_t head = -(uintptr_t)to % LINE, lines = (length - head) / LINE;

        memcpy(to, from, head);
        copy_lines((__m256i *)(to + head), (const __m256i_u *)(from + head), lines, way);
        done = head + lines * LINE;
    }
    memcpy(to + done, from + done, length - done);
}

void fw_copy_past_cache(void *to, const void *from, size_t length)
{
    copy(to, from, length, TO_PAST_CACHE);
}

/*
 * Which way is fastest depends on whether the two processors share a cache, and on what else fills
 * it. A virtual machine hides the first, and changes it; so the ways are timed.
 */
void *fw_copy_staged(void *to, const void *from, size_t length)
{
    static thread_local struct fw_race race;
    uint64_t start, time;

    if (length < LEAST_RACED)
        return memcpy(to, from, length);
    start = __rdtsc();
    copy(to, from, length, race.way);
    time = __rdtsc() - start;
    if (race.way == TO_PAST_CACHE) /* the reader pays for this one too */
        time += time / 8;
    fw_race_count(&race, WAYS, LONG_RUN, length, time);
    return to;
}
#else
void fw_copy_past_cache(void *to, const void *from, size_t length)
{
    memcpy(to, from, length);
}

void *fw_copy_staged(void *to, const void *from, size_t length)
{
    return memcpy(to, from, length);
}
#endif

void *fw_copy_arrival(void *to, const void *from, size_t length)
{
    static thread_local struct {
        const void *end;
        size_t length;
    } run;

    if (length < SHORT_COPY)
        return memcpy(to, from, length);
    run.length = ((uintptr_t)to - (uintptr_t)run.end <= SHORT_COPY ? run.length : 0) + length;
    run.end = (uint8_t *)to + length;
    if (run.length <= LONG_RUN)
        return memcpy(to, from, length);
    fw_copy_past_cache(to, from, length);
    return to;
}
