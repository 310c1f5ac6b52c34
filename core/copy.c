#include "copy.h"

#include <stdint.h>
#include <string.h>

enum {
    SHORT_COPY = 4096,
    LONG_RUN = 4 << 20, /* by now its start has left a processor's own cache */
};

#ifdef __x86_64__
#include <immintrin.h>

enum {
    LINE = 64,
    AHEAD = 2048, /* the processor's own prefetching stops at each page */
};

[[gnu::target("avx2")]] static void stream_lines(uint8_t *to, const uint8_t *from, size_t length)
{
    for (size_t at = 0; at < length; at += LINE) {
        __m256i low = _mm256_loadu_si256((const __m256i_u *)(from + at));
        __m256i high = _mm256_loadu_si256((const __m256i_u *)(from + at) + 1);

        if (at + AHEAD < length)
            __builtin_prefetch(from + at + AHEAD);
        _mm256_stream_si256((__m256i *)(to + at), low);
        _mm256_stream_si256((__m256i *)(to + at) + 1, high);
    }
    _mm_sfence();
}
#endif

void fw_copy_past_cache(void *to, const void *from, size_t length)
{
    size_t done = 0;

#ifdef __x86_64__
    if (length >= 16 * LINE && __builtin_cpu_supports("avx2")) {
        size_t head = -(uintptr_t)to % LINE, lines = (length - head) / LINE * LINE;

        memcpy(to, from, head);
        stream_lines((uint8_t *)to + head, (const uint8_t *)from + head, lines);
        done = head + lines;
    }
#endif
    memcpy((uint8_t *)to + done, (const uint8_t *)from + done, length - done);
}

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
