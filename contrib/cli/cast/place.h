/* Where DST is, and how it lies to SRC, which may be on another host. */
#ifndef FANWIRE_CAST_PLACE_H
#define FANWIRE_CAST_PLACE_H

#include "stream.h"
#include "text.h"

#include <sys/stat.h>

enum cast_relation {
    CAST_APART,
    CAST_ALIKE, /* the same file through a shared file system, or else a clone of it */
    CAST_SAME,
};

/* Returns -1 and sets errno on failure. `fd` may have been opened with O_PATH. */
int cast_identify(int fd, struct cast_identity *identity);

/* Differs between files, and after any change to one that the file system has recorded. */
uint64_t cast_stamp(const struct stat *st);
bool cast_has_stamp(int fd, uint64_t stamp);

/* Keeps reading from changing the access time, if this user may. */
void cast_spare_access_time(int fd);

/* Whether there is nothing at `path`, or an empty directory. */
bool cast_is_vacant(const char *path);

enum cast_relation cast_relate(const struct cast_identity *a, const struct cast_identity *b);

/* How what `path` leads to lies to the source. What does not exist is apart. */
enum cast_relation cast_relate_path(const char *path, const struct cast_identity *source);

/* Returns `pattern` with the rank for each %r and no trailing slash, to be freed; or NULL. */
char *cast_expand(const char *pattern, uint32_t rank);

/* The last component of an expanded path. */
const char *cast_basename(const char *path);

/*
 * Returns an O_PATH descriptor of the directory that is to hold `path`, and makes it if it is
 * missing. Fails, before making anything, if `path` is inside the source.
 */
int cast_open_parent(const char *path, const struct cast_identity *source,
                     struct cast_error *error);

/* Fails if `path` is inside the source. Changes nothing. */
int cast_check_outside(const char *path, const struct cast_identity *source,
                       struct cast_error *error);

#endif
