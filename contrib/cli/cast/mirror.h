/*
 * For a DST that looks like SRC seen through a shared file system. Writing could damage SRC, and
 * doing nothing would be wrong if it is only a clone, so it is compared with the stream instead.
 */
#ifndef FANWIRE_CAST_MIRROR_H
#define FANWIRE_CAST_MIRROR_H

#include "stream.h"
#include "text.h"

struct cast_mirror {
    const char *path;
    unsigned depth;
    int directories[CAST_MAX_DEPTH];
};

/* Fails unless the record's entry is there with the same type, size and time. */
int cast_mirror_check(struct cast_mirror *mirror, const struct cast_record *record,
                      struct cast_error *error);

void cast_mirror_close(struct cast_mirror *mirror);

#endif
