/*
 * Whether a file that is already in DST can stand for one of the stream. Any trouble just means
 * that it cannot.
 */
#ifndef FANWIRE_CAST_COMPARE_H
#define FANWIRE_CAST_COMPARE_H

#include "links.h"
#include "stream.h"

/* Starts zeroed but for the seed. */
struct cast_comparison {
    uint64_t seed;
    uint8_t *buffer;
    struct cast_links *claimed; /* kept files that have several names */
    int fd;
    struct stat st;
    uint64_t agreed; /* the bytes before this are right */
};

/* Each returns false once the file is known not to do. `fd` stays the caller's. */
bool cast_compare_begin(struct cast_comparison *comparison, int fd,
                        const struct cast_attributes *attributes);
bool cast_compare_span(struct cast_comparison *comparison, const struct cast_record *record);

/* After the last DIGEST or DATA. Gives the file its mode and times. */
bool cast_compare_adopt(struct cast_comparison *comparison,
                        const struct cast_attributes *attributes);

/*
 * After a survey a file comes because somebody lacks it. Whether it looks as if that is someone
 * else, so that comparing is likely to spare writing.
 */
bool cast_compare_is_promising(const struct cast_comparison *comparison,
                               const struct cast_attributes *attributes);

/* Copies the first `length` bytes, which have been found right, to `to`; or sets errno. */
int cast_compare_salvage(struct cast_comparison *comparison, uint64_t length, int to);

void cast_compare_destroy(struct cast_comparison *comparison);

#endif
