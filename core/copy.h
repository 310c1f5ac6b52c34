/* Copies of more than the cache holds. */
#ifndef FW_COPY_H
#define FW_COPY_H

#include <stddef.h>
#include <stdint.h>

/* Does not first read its destination into the cache, nor leave it there. */
void fw_copy_past_cache(void *to, const void *from, size_t length);

/* Like memcpy, but goes past the cache once this thread has copied much end to end. */
void *fw_copy_arrival(void *to, const void *from, size_t length);

/* Like memcpy, into a buffer that is reused and that another processor is about to read. */
void *fw_copy_staged(void *to, const void *from, size_t length);

/*
 * Which way stages fastest depends on whether the two processors share a cache, and on what else
 * fills it. A virtual machine hides the first, and changes it; so the ways are timed.
 */
enum fw_copy_way { FW_COPY_PLAIN, FW_COPY_FROM_PAST_CACHE, FW_COPY_TO_PAST_CACHE, FW_COPY_WAYS };

enum { FW_COPY_LAP = 4 << 20 }; /* bytes, after which the caches show only the present way */

/* Zero is a fresh one. */
struct fw_copy_race {
    enum fw_copy_way way;        /* to take next */
    uint64_t cost[FW_COPY_WAYS]; /* of a lap; 0 if it is to be tried */
    uint64_t bytes, time;        /* of this lap */
    unsigned laps;
    bool warm; /* the last lap went the same way */
};

void fw_copy_race_count(struct fw_copy_race *race, size_t bytes, uint64_t time);

#endif
