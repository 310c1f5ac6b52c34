/*
 * Finds the fastest of a few ways to do a job that repeats, by timing laps of it. Each way gets a
 * lap to settle and a lap that counts; then the best goes on, and now and then the others try
 * again.
 */
#ifndef FW_RACE_H
#define FW_RACE_H

#include <stdint.h>

enum { FW_MAX_WAYS = 3 };

/* Zero is a fresh one. */
struct fw_race {
    unsigned way;               /* to take next */
    uint64_t cost[FW_MAX_WAYS]; /* the time of a lap; 0 if it is to be tried */
    uint64_t bytes, time;       /* of this lap */
    unsigned laps;
    bool warm; /* the last lap went the same way */
};

/* Counts bytes that went by race->way. A lap has `lap` of them; the time is in any unit. */
void fw_race_count(struct fw_race *race, unsigned ways, uint64_t lap, uint64_t bytes,
                   uint64_t time);

#endif
