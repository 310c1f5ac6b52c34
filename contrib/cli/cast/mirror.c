#include "mirror.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

static bool matches(int fd, const struct cast_record *record)
{
    const struct timespec *mtime = &record->attributes.times[1];
    struct statx st;

    if (statx(fd, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_BASIC_STATS, &st))
        return false;
    if (record->type == CAST_DIRECTORY)
        return S_ISDIR(st.stx_mode);
    return !S_ISDIR(st.stx_mode) && st.stx_size == record->attributes.size &&
           st.stx_mtime.tv_sec == mtime->tv_sec && st.stx_mtime.tv_nsec == mtime->tv_nsec;
}

int cast_mirror_check(struct cast_mirror *mirror, const struct cast_record *record,
                      struct cast_error *error)
{
    const char *name = mirror->depth ? record->name : mirror->path;
    bool same;
    int fd;

    if (record->type == CAST_LEAVE)
        close(mirror->directories[--mirror->depth]);
    if (!record->name)
        return 0;
    if (mirror->depth)
        fd = openat(mirror->directories[mirror->depth - 1], name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    else
        fd = open(name, O_PATH | O_CLOEXEC);
    same = fd >= 0 && matches(fd, record);
    if (same && record->type == CAST_DIRECTORY)
        mirror->directories[mirror->depth++] = fd;
    else if (fd >= 0)
        close(fd);
    if (same)
        return 0;
    return cast_fail(error,
                     "%s looks like the source itself and is left alone, but %s differs; if it is "
                     "a clone, touch it and cast again",
                     cast_quote(mirror->path).text, cast_quote(name).text);
}

void cast_mirror_close(struct cast_mirror *mirror)
{
    while (mirror->depth)
        close(mirror->directories[--mirror->depth]);
}
