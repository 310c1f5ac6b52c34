#include "compare.h"

#include "place.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <unistd.h>

enum {
    HOLE_SLACK = 4 << 20, /* of a hole, that a file system with huge pages may fill at its ends */
    CLAIM_MEMORY = 4 << 20,
};

static bool same_time(struct timespec a, struct timespec b)
{
    return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

static bool has_mode(const struct stat *st, const struct cast_attributes *attributes)
{
    return (st->st_mode & ALLPERMS) == attributes->mode;
}

bool cast_compare_begin(struct cast_comparison *c, int fd, const struct cast_attributes *attributes)
{
    const struct stat *st = &c->st;

    c->fd = fd;
    c->agreed = 0;
    if (!c->buffer && !(c->buffer = malloc(CAST_MAX_SPAN)))
        return false;
    if (fstat(fd, &c->st) || !S_ISREG(st->st_mode) || st->st_uid != geteuid() ||
        (uint64_t)st->st_size != attributes->size)
        return false;
    cast_spare_access_time(fd);
    /* Its other names may lie outside DST, even in SRC, so it must be right as it is. */
    return st->st_nlink == 1 ||
           (has_mode(st, attributes) && same_time(st->st_mtim, attributes->times[1]));
}

static bool read_span(struct cast_comparison *c, uint64_t offset, size_t length)
{
    c->agreed = offset + length;
    return pread(c->fd, c->buffer, length, (off_t)offset) == (ssize_t)length;
}

static bool is_hole_up_to(struct cast_comparison *c, uint64_t end)
{
    for (uint64_t filled = 0; c->agreed < end;) {
        off_t data = lseek(c->fd, (off_t)c->agreed, SEEK_DATA);
        size_t length;

        if (data < 0)
            return errno == ENXIO;
        if ((uint64_t)data >= end)
            break;
        length = end - (uint64_t)data < CAST_MAX_SPAN ? end - (uint64_t)data : CAST_MAX_SPAN;
        filled += length;
        if (filled > HOLE_SLACK || !read_span(c, (uint64_t)data, length) || c->buffer[0] ||
            memcmp(c->buffer, c->buffer + 1, length - 1) != 0)
            return false;
    }
    return true;
}

bool cast_compare_span(struct cast_comparison *c, const struct cast_record *record)
{
    bool data = record->type == CAST_DATA;
    size_t length = data ? record->length : record->span;
    uint8_t own[CAST_DIGEST_SIZE];

    if (length > CAST_MAX_SPAN || !is_hole_up_to(c, record->offset) ||
        !read_span(c, record->offset, length))
        return false;
    if (!data)
        cast_digest(c->seed, c->buffer, length, own);
    return memcmp(data ? c->buffer : own, record->bytes, record->length) == 0;
}

/* Each offer is a file of its own in SRC, so one file here can stand for only one of them. */
static bool claim(struct cast_comparison *c)
{
    const char *earlier;

    if (!c->claimed && !(c->claimed = cast_links_new(CLAIM_MEMORY)))
        return false;
    return !cast_links_find(c->claimed, &c->st, &earlier) && !earlier &&
           !cast_links_add(c->claimed, &c->st, "");
}

bool cast_compare_adopt(struct cast_comparison *c, const struct cast_attributes *attributes)
{
    const struct stat *st = &c->st;

    if (!is_hole_up_to(c, attributes->size) || !cast_has_stamp(c->fd, cast_stamp(st)))
        return false;
    if (st->st_nlink != 1)
        return claim(c);
    if (!has_mode(st, attributes) && fchmod(c->fd, attributes->mode))
        return false;
    return (same_time(st->st_atim, attributes->times[0]) &&
            same_time(st->st_mtim, attributes->times[1])) ||
           !futimens(c->fd, attributes->times);
}

/* A file with several names may be one that the survey has kept for another offer. */
bool cast_compare_is_promising(const struct cast_comparison *c,
                               const struct cast_attributes *attributes)
{
    return c->st.st_nlink == 1 && same_time(c->st.st_mtim, attributes->times[1]);
}

static int copy_extent(const struct cast_comparison *c, off_t start, off_t end, int to)
{
    if (lseek(to, start, SEEK_SET) < 0)
        return -1;
    while (start < end) {
        ssize_t moved = sendfile(to, c->fd, &start, (size_t)(end - start));

        if (!moved)
            errno = ESTALE;
        if (moved <= 0)
            return -1;
    }
    return 0;
}

int cast_compare_salvage(struct cast_comparison *c, uint64_t length, int to)
{
    struct stat now;

    for (off_t end = 0; end < (off_t)length;) {
        off_t start = lseek(c->fd, end, SEEK_DATA);

        if (start < 0 && errno == ENXIO)
            break;
        if (start < 0 || (end = lseek(c->fd, start, SEEK_HOLE)) < 0 ||
            copy_extent(c, start, end < (off_t)length ? end : (off_t)length, to))
            return -1;
    }
    if (ftruncate(to, (off_t)length) || fstat(c->fd, &now))
        return -1;
    errno = ESTALE;
    return !length || same_time(now.st_mtim, c->st.st_mtim) ? 0 : -1;
}

void cast_compare_destroy(struct cast_comparison *c)
{
    free(c->buffer);
    cast_links_free(c->claimed);
}
