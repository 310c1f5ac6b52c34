/*
 * Whether a file that is already in DST can stand for one that a survey offers. Any trouble just
 * means that it cannot.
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
bool cast_compare_span(struct cast_comparison *comparison, const struct cast_record *digest);

/* After the last digest. Gives the file its mode and times. */
bool cast_compare_adopt(struct cast_comparison *comparison,
                        const struct cast_attributes *attributes);

void cast_compare_destroy(struct cast_comparison *comparison);

#endif
