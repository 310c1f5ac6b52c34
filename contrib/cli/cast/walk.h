/* Goes through a tree by descriptors, so that no path is ever too long, and in bounded memory. */
#ifndef FANWIRE_CAST_WALK_H
#define FANWIRE_CAST_WALK_H

#include <stddef.h>

struct cast_walk {
    struct cast_level *level; /* the innermost open directory; NULL when the walk is over */
    unsigned depth;
    char *path;           /* of the entry or directory that was reported last */
    const char *relative; /* the part of an entry's path below the top */
};

struct cast_entry {
    int directory;
    const char *name;
    unsigned char type; /* DT_*, perhaps DT_UNKNOWN */
};

/* These return -1 and set errno on failure. `top` is only what paths start with. */
int cast_walk_init(struct cast_walk *walk, const char *top);

/* Goes into the top, or the entry that was reported last. Takes over `fd` if it succeeds. */
int cast_walk_enter(struct cast_walk *walk, int fd);

/* Returns 1 and an entry of the innermost directory, or leaves that directory and returns 0 or -1.
 */
int cast_walk_next(struct cast_walk *walk, struct cast_entry *entry);

void cast_walk_destroy(struct cast_walk *walk);

#endif
