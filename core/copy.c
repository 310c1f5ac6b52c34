/* A copy that does not first read its destination into the cache, nor leave it there. */
#include "region.h"

#ifdef __x86_64__
#include <immintrin.h>

enum { LINE = 64 };

[[gnu::target("avx2")]] static void stream_lines(uint8_t *to, const uint8_t *from, size_t length)
{
    for (size_t at = 0; at < length; at += sizeof(__m256i))
        _mm256_stream_si256((__m256i *)(to + at),
                            _mm256_loadu_si256((const __m256i_u *)(from + at)));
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
