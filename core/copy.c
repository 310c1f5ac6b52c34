#include "copy.h"
#include "base.h"

enum {
    SHORT_COPY = 4096,
    LONG_RUN = 4 << 20, /* by now its start has left a processor's own cache */
    LEAST_RACED = 32 << 10,
    LAPS_PER_RACE = 128,
};

void fw_copy_race_count(struct fw_copy_race *race, size_t bytes, uint64_t time)
{
    enum fw_copy_way last = race->way;
    uint64_t cost, known = race->cost[last];

    race->time += time;
    if ((race->bytes += bytes) < FW_COPY_LAP)
        return;
    cost = race->time * FW_COPY_LAP / race->bytes + 1;
    if (last == FW_COPY_TO_PAST_CACHE) /* the reader pays for this one too */
        cost += cost / 8;
    race->time = race->bytes = 0;
    if (race->warm) /* one slow lap may have been preempted */
        race->cost[last] = known ? fw_min(cost, known + known / 8) : cost;
    race->laps++;
    for (enum fw_copy_way way = 0; way < FW_COPY_WAYS; way++) {
        if (way != last && !(race->laps % LAPS_PER_RACE))
            race->cost[way] = 0;
        if (race->cost[way] < race->cost[race->way])
            race->way = way;
    }
    race->warm = race->way == last;
}

#ifdef __x86_64__
#include <x86intrin.h>

enum {
    LINE = 64,
    AHEAD = 4096, /* the processor's own prefetching stops at each page */
};

/*
 * Each line is loaded before the one ahead of it is stored. A load waits for earlier stores to the
 * same place in another page, and malloc's blocks begin a few bytes later in a page than mapped
 * ones.
 */
[[gnu::target("avx2")]] static void copy_lines(__m256i *to, const __m256i_u *from, size_t lines,
                                               enum fw_copy_way way)
{
    __m256i low = from[0], high = from[1];

    for (; lines--; to += 2) {
        __m256i first = low, second = high;
        const void *ahead = (const void *)((uintptr_t)from + AHEAD); /* a prefetch cannot fault */

        if (lines) {
            from += 2;
            low = from[0];
            high = from[1];
        }
        if (way == FW_COPY_TO_PAST_CACHE) {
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

static void copy(uint8_t *to, const uint8_t *from, size_t length, enum fw_copy_way way)
{
    size_t done = 0;

    if (way != FW_COPY_PLAIN && length >= 16 * LINE && __builtin_cpu_supports("avx2")) {
        size_t head = -(uintptr_t)to % LINE, lines = (length - head) / LINE;

        memcpy(to, from, head);
        copy_lines((__m256i *)(to + head), (const __m256i_u *)(from + head), lines, way);
        done = head + lines * LINE;
    }
    memcpy(to + done, from + done, length - done);
}

void fw_copy_past_cache(void *to, const void *from, size_t length)
{
    copy(to, from, length, FW_COPY_TO_PAST_CACHE);
}

void *fw_copy_staged(void *to, const void *from, size_t length)
{
    static thread_local struct fw_copy_race race;
    uint64_t start;

    if (length < LEAST_RACED)
        return memcpy(to, from, length);
    start = __rdtsc();
    copy(to, from, length, race.way);
    fw_copy_race_count(&race, length, __rdtsc() - start);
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
