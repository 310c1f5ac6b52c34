/* Test data: a seed picks where to start in an endlessly repeated table of random bytes. */
#include "side.h"

enum {
    PERIOD = 8191 /* a prime, so that no power of two is mistaken for another */
};

/* The finaliser of SplitMix64. */
uint64_t scramble(uint64_t number)
{
    number += 0x9e3779b97f4a7c15;
    number = (number ^ number >> 30) * 0xbf58476d1ce4e5b9;
    number = (number ^ number >> 27) * 0x94d049bb133111eb;
    return number ^ number >> 31;
}

/* Returns PERIOD bytes. */
static const uint8_t *stretch(uint64_t seed, size_t offset)
{
    static uint8_t table[2 * PERIOD];

    if (!table[0])
        for (size_t i = 0; i < PERIOD; i++)
            table[i] = table[PERIOD + i] = 1 + scramble(i) % (JUNK - 1);
    return table + (seed % PERIOD * 1021 + offset) % PERIOD;
}

void pattern_fill(void *bytes, size_t length, uint64_t seed, size_t offset)
{
    for (size_t done = 0; done < length; done += PERIOD)
        memcpy((uint8_t *)bytes + done, stretch(seed, offset), MIN(length - done, PERIOD));
}

size_t pattern_match(const void *bytes, size_t length, uint64_t seed, size_t offset)
{
    const uint8_t *actual = bytes, *expected = stretch(seed, offset);
    size_t at = 0;

    while (length - at >= PERIOD && !memcmp(actual + at, expected, PERIOD))
        at += PERIOD;
    if (length - at < PERIOD && !memcmp(actual + at, expected, length - at))
        return length;
    while (at < length && actual[at] == expected[at % PERIOD])
        at++;
    return at;
}

size_t span_of(const void *bytes, size_t length, uint8_t value)
{
    const uint8_t *actual = bytes;
    size_t at = 0;

    if (length && *actual == value && !memcmp(actual, actual + 1, length - 1))
        return length;
    while (at < length && actual[at] == value)
        at++;
    return at;
}
