#include "walk.h"

#include "place.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Not a DIR, whose buffer grows to 1 MiB on network file systems: too much for each level. */
struct cast_level {
    struct cast_level *parent;
    int fd;
    size_t path_length;
    size_t at, filled;
    alignas(struct dirent64) char entries[8192];
};

int cast_walk_init(struct cast_walk *walk, const char *top)
{
    size_t length = strlen(top);

    while (length > 1 && top[length - 1] == '/')
        length--;
    *walk = (struct cast_walk){.path = malloc(length + CAST_MAX_PATH + 1)};
    if (!walk->path)
        return -1;
    memcpy(walk->path, top, length);
    walk->path[length] = '\0';
    walk->relative = walk->path + length + 1;
    return 0;
}

int cast_walk_enter(struct cast_walk *walk, int fd)
{
    struct cast_level *level;

    if (walk->depth == CAST_MAX_DEPTH) {
        errno = ELOOP;
        return -1;
    }
    level = malloc(sizeof(*level));
    if (!level)
        return -1;
    cast_spare_access_time(fd);
    level->parent = walk->level;
    level->fd = fd;
    level->path_length = strlen(walk->path);
    level->at = level->filled = 0;
    walk->level = level;
    walk->depth++;
    return 0;
}

static void leave(struct cast_walk *walk)
{
    struct cast_level *level = walk->level;
    int code = errno;

    walk->path[level->path_length] = '\0';
    walk->level = level->parent;
    walk->depth--;
    close(level->fd);
    free(level);
    errno = code;
}

static int read_entry(struct cast_level *level, struct cast_entry *entry)
{
    const struct dirent64 *next;

    if (level->at == level->filled) {
        ssize_t got = getdents64(level->fd, level->entries, sizeof(level->entries));

        if (got <= 0)
            return (int)got;
        level->at = 0;
        level->filled = (size_t)got;
    }
    next = (const struct dirent64 *)(level->entries + level->at);
    level->at += next->d_reclen;
    *entry = (struct cast_entry){level->fd, next->d_name, next->d_type};
    if (strlen(entry->name) <= CAST_MAX_NAME)
        return 1;
    errno = ENAMETOOLONG;
    return -1;
}

int cast_walk_next(struct cast_walk *walk, struct cast_entry *entry)
{
    char *end = walk->path + walk->level->path_length;
    int found;

    do
        found = read_entry(walk->level, entry);
    while (found > 0 && (strcmp(entry->name, ".") == 0 || strcmp(entry->name, "..") == 0));
    if (found > 0) {
        *end = '/';
        memcpy(end + 1, entry->name, strlen(entry->name) + 1);
    } else {
        leave(walk);
    }
    return found;
}

void cast_walk_destroy(struct cast_walk *walk)
{
    while (walk->level)
        leave(walk);
    free(walk->path);
}
