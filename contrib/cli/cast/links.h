/* The first name of each file that has several. What does not fit in memory goes to a file. */
#ifndef FANWIRE_CAST_LINKS_H
#define FANWIRE_CAST_LINKS_H

#include <stddef.h>
#include <sys/stat.h>

struct cast_links;

/* Keeps `memory` bytes of paths in memory. Returns NULL if there is none to be had. */
struct cast_links *cast_links_new(size_t memory);
void cast_links_free(struct cast_links *links);

/* These return -1 and set errno on failure. `path` is shorter than CAST_MAX_PATH. */
int cast_links_add(struct cast_links *links, const struct stat *st, const char *path);

/* Sets *path, until the next call, to what was added for this file, or else to NULL. */
int cast_links_find(struct cast_links *links, const struct stat *st, const char **path);

#endif
