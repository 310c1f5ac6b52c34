/*
 * How to make a segment again once its memory has been reused: its own bytes but for the contents
 * of files, and where in SRC those are. The checksums stay those of the first reading, so a change
 * that is not noticed here is noticed by whoever unpacks the segment.
 */
#ifndef FANWIRE_CAST_RECIPE_H
#define FANWIRE_CAST_RECIPE_H

#include "text.h"

#include <stdint.h>

struct cast_citation {
    size_t at, length; /* in the segment */
    const char *path;  /* from SRC; empty for SRC itself */
    uint64_t stamp;
    uint64_t offset; /* in the file */
};

/* Both are freed with free(). */
struct cast_notes;
struct cast_recipe;

/* These two return NULL if memory has run out. The second empties the notes. */
struct cast_notes *cast_notes_new(void);
struct cast_recipe *cast_recipe_make(struct cast_notes *notes, const uint8_t *segment,
                                     size_t length);

/* In the order of the segment. */
void cast_notes_add(struct cast_notes *notes, const struct cast_citation *citation);

/* The length of its segment, and the memory that it takes, which is at most a little more. */
size_t cast_recipe_length(const struct cast_recipe *recipe);
size_t cast_recipe_size(const struct cast_recipe *recipe);

/* One thread's access to SRC. */
struct cast_rereader {
    const char *path;
    int source;
    int fd; /* of the file that was read last; starts as -1 */
    uint64_t stamp;
};

/* Makes part of the segment. Fails if a file is no longer as it was. */
int cast_recipe_follow(const struct cast_recipe *recipe, struct cast_rereader *rereader,
                       size_t offset, uint8_t *to, size_t length, struct cast_error *error);

void cast_rereader_close(struct cast_rereader *rereader);

#endif
