#ifndef FANWIRE_CAST_DEADLINE_H
#define FANWIRE_CAST_DEADLINE_H

#include <time.h>

/* That long from now, on CLOCK_MONOTONIC. */
static inline struct timespec cast_deadline(long milliseconds)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    time.tv_nsec += milliseconds % 1000 * 1000000;
    time.tv_sec += milliseconds / 1000 + time.tv_nsec / 1000000000;
    time.tv_nsec %= 1000000000;
    return time;
}

#endif
