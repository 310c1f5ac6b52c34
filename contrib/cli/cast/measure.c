/* Counts what a pass will, for the progress line. */
#include "pack.h"
#include "walk.h"

#include <fcntl.h>
#include <unistd.h>

static void measure_directory(struct cast_walk *walk, int parent, const char *name)
{
    int fd = openat(parent, name, O_RDONLY | O_CLOEXEC | O_DIRECTORY | O_NOFOLLOW);

    if (fd >= 0 && cast_walk_enter(walk, fd))
        close(fd);
}

void cast_measure(const struct cast_source *source, uint64_t *files, uint64_t *bytes)
{
    struct cast_entry entry;
    struct cast_walk walk;
    struct stat st;

    *files = *bytes = 0;
    if (fstat(source->fd, &st) || cast_walk_init(&walk, ""))
        return;
    if (S_ISDIR(st.st_mode)) {
        measure_directory(&walk, source->fd, ".");
    } else {
        *files = 1;
        *bytes = cast_stored_bytes(&st);
    }
    while (walk.level && !source->stop) {
        if (cast_walk_next(&walk, &entry) <= 0 ||
            fstatat(entry.directory, entry.name, &st, AT_SYMLINK_NOFOLLOW))
            continue;
        if (S_ISDIR(st.st_mode))
            measure_directory(&walk, entry.directory, entry.name);
        *files += S_ISREG(st.st_mode) || S_ISLNK(st.st_mode);
        *bytes += S_ISREG(st.st_mode) ? cast_stored_bytes(&st) : 0;
    }
    cast_walk_destroy(&walk);
}
