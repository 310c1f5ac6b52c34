#include "unpack.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    FLUSH_STEP = 8 << 20,    /* write-back starts after this much */
    FLUSH_WINDOW = 64 << 20, /* and may lag this far, which bounds the fsync at the end */
};

static int fail_at(struct cast_unpacker *u, const char *verb, const char *name)
{
    return cast_fail_errno(&u->error, verb, cast_directory_path(u->directory, name).text);
}

static int begin(struct cast_unpacker *u, const struct cast_record *record)
{
    const uint8_t *waiting = record->bytes;
    int fd;

    u->provisional =
        record->survey || (u->rank / 8 < record->length && waiting[u->rank / 8] >> u->rank % 8 & 1);
    u->comparison.seed = record->seed;
    u->source = record->source;
    u->relation = cast_relate_path(u->path, &u->source);
    u->mirror.path = u->path;
    if (u->relation != CAST_APART)
        return 0;
    if (record->survey && cast_is_vacant(u->path)) {
        u->vacant = true;
        u->lack(u->user, CAST_EVERY_OFFER);
        return 0;
    }
    if (strlen(cast_basename(u->path)) > CAST_MAX_NAME) {
        errno = ENAMETOOLONG;
        return cast_fail_errno(&u->error, "create", u->path);
    }
    fd = cast_open_parent(u->path, &u->source, &u->error);
    if (fd < 0)
        return -1;
    u->directory = u->holder = cast_directory_hold(fd, u->path);
    if (!u->holder || !(u->publisher = cast_publisher_start(u->descriptors, &u->stop)))
        return cast_fail_errno(&u->error, "create", u->path);
    return 0;
}

static int enter(struct cast_unpacker *u, const char *name, const struct cast_record *record)
{
    struct cast_directory *directory =
        cast_directory_enter(u->directory, name, &record->attributes);

    if (!directory && errno == ENOTDIR)
        return cast_fail(&u->error,
                         "cannot create the directory %s: a file or a symlink has that name; move "
                         "it away",
                         cast_quote(cast_directory_path(u->directory, name).text).text);
    if (!directory)
        return fail_at(u, "create the directory", name);
    if (directory->existed && cast_relate(&directory->identity, &u->source) != CAST_APART) {
        cast_directory_free(directory);
        return cast_fail(&u->error,
                         "the copy would overwrite the source at %s; choose a destination that "
                         "does not hold it",
                         cast_quote(cast_directory_path(u->directory, name).text).text);
    }
    if (directory->existed)
        cast_directory_sweep(directory);
    u->directory = directory;
    return 0;
}

static int leave(struct cast_unpacker *u)
{
    struct cast_item item = {.type = CAST_LEAVE, .directory = u->directory};

    u->directory = u->directory->parent;
    return cast_publish(u->publisher, &item, &u->error);
}

/* Says so before a large file has been written in vain, and never replaces /dev/null. */
static int prepare_lone_file(struct cast_unpacker *u, const char *name)
{
    struct stat st;

    if (fstatat(u->holder->fd, name, &st, 0) || S_ISREG(st.st_mode)) {
        cast_directory_sweep(u->holder);
        return 0;
    }
    if (!S_ISDIR(st.st_mode))
        return cast_fail(&u->error, "%s is a special file; choose another destination",
                         cast_quote(u->path).text);
    errno = EISDIR;
    return fail_at(u, "create", name);
}

static void drop_file(struct cast_unpacker *u)
{
    if (u->writing)
        cast_draft_close(u->directory, &u->file.draft);
    u->writing = false;
}

/* Takes up the file that has the name already, if that may do. */
static bool begin_comparing(struct cast_unpacker *u)
{
    struct cast_comparison *comparison = &u->comparison;
    bool fresh = u->directory != u->holder && !u->directory->existed;
    /* On a shared file system another rank may replace it meanwhile, and then it cannot be read. */
    bool steady = u->decoder.survey || u->directory->identity.local;
    int fd = fresh || !steady ? -1 : cast_open_existing(u->directory, u->file.name);

    if (fd < 0)
        return false;
    if (!cast_compare_begin(comparison, fd, &u->attributes) ||
        !(u->decoder.survey || cast_compare_is_promising(comparison, &u->attributes))) {
        close(fd);
        return false;
    }
    u->file.draft.fd = fd;
    u->file.kept = u->writing = true;
    return true;
}

/* What is there will not do. A survey asks for the file; otherwise a new one takes over. */
static int begin_writing(struct cast_unpacker *u)
{
    int old = u->file.kept ? u->file.draft.fd : -1;
    int result = 0;

    u->file.kept = false;
    u->writing = !u->decoder.survey && !cast_draft_open(u->directory, &u->file.draft);
    if (u->decoder.survey)
        u->lack(u->user, u->decoder.offers - 1);
    else if (!u->writing)
        result = fail_at(u, "create", u->file.name);
    else if (old >= 0 && cast_compare_salvage(&u->comparison, u->written, u->file.draft.fd))
        result = fail_at(u, "write", u->file.name);
    if (old >= 0)
        close(old);
    return result;
}

static int open_file(struct cast_unpacker *u, const char *name, const struct cast_record *record)
{
    if (u->directory == u->holder && prepare_lone_file(u, name))
        return -1;
    u->file = (struct cast_item){.type = CAST_FILE, .directory = u->directory};
    memcpy(u->file.name, name, strlen(name));
    u->attributes = record->attributes;
    u->written = u->flushing = u->flushed = 0;
    return begin_comparing(u) ? 0 : begin_writing(u);
}

static int flush_range(const struct cast_unpacker *u, uint64_t start, uint64_t end, unsigned flags)
{
    return sync_file_range(u->file.draft.fd, (off_t)start, (off_t)(end - start), flags);
}

/* Keeps the disk busy from the start, without rewriting a page that is still being filled. */
static int write_behind(struct cast_unpacker *u)
{
    uint64_t end = u->written - u->written % FLUSH_STEP;

    if (end <= u->flushing)
        return 0;
    if (flush_range(u, u->flushing, end, SYNC_FILE_RANGE_WRITE))
        return -1;
    u->flushing = end;
    if (end - u->flushed <= FLUSH_WINDOW)
        return 0;
    /* A write error that is reported here is not reported again by fsync. */
    if (flush_range(u, u->flushed, end - FLUSH_WINDOW, SYNC_FILE_RANGE_WAIT_AFTER))
        return -1;
    u->flushed = end - FLUSH_WINDOW;
    return 0;
}

static int write_data(struct cast_unpacker *u, const struct cast_record *record)
{
    const uint8_t *bytes = record->bytes;

    for (size_t done = 0; done < record->length;) {
        ssize_t wrote = pwrite(u->file.draft.fd, bytes + done, record->length - done,
                               (off_t)(record->offset + done));

        if (wrote < 0)
            return fail_at(u, "write", u->file.name);
        done += (size_t)wrote;
    }
    u->written = record->offset + record->length;
    if (u->file.bytes < FLUSH_WINDOW)
        u->file.bytes += record->length;
    return write_behind(u) ? fail_at(u, "write", u->file.name) : 0;
}

static int take_span(struct cast_unpacker *u, const struct cast_record *record)
{
    if (u->file.kept && cast_compare_span(&u->comparison, record)) {
        u->written = u->comparison.agreed;
        return 0;
    }
    if (u->file.kept && begin_writing(u))
        return -1;
    return u->writing ? write_data(u, record) : 0;
}

static int seal_file(struct cast_unpacker *u)
{
    int fd = u->file.draft.fd;

    if (u->written < u->attributes.size && ftruncate(fd, (off_t)u->attributes.size))
        return fail_at(u, "write", u->file.name);
    if (fchmod(fd, u->attributes.mode) || futimens(fd, u->attributes.times))
        return fail_at(u, "set the mode and times of", u->file.name);
    return 0;
}

static int close_file(struct cast_unpacker *u)
{
    if (u->file.kept && !cast_compare_adopt(&u->comparison, &u->attributes) && begin_writing(u))
        return -1;
    if (!u->writing)
        return 0;
    if (!u->file.kept && seal_file(u))
        return -1;
    u->writing = false;
    return cast_publish(u->publisher, &u->file, &u->error);
}

static int add_link(struct cast_unpacker *u, const struct cast_record *record)
{
    struct cast_item item = {
        .type = record->type,
        .directory = u->directory,
        .target = strndup(record->bytes, record->length),
        .times = {record->attributes.times[0], record->attributes.times[1]},
    };

    if (!item.target)
        return fail_at(u, "create", record->name);
    memcpy(item.name, record->name, strlen(record->name));
    return cast_publish(u->publisher, &item, &u->error);
}

static int end(struct cast_unpacker *u, const struct cast_record *record)
{
    struct cast_error reason;

    if (!record->length || u->provisional) /* the next stream tries again */
        return 0;
    cast_adopt_text(&reason, record->bytes, record->length);
    u->sender_failed = true;
    return cast_fail(&u->error, "rank 0 could not send everything: %s", reason.text);
}

static int write_record(struct cast_unpacker *u, const struct cast_record *record)
{
    const char *name = u->directory == u->holder ? cast_basename(u->path) : record->name;

    switch (record->type) {
    case CAST_DIRECTORY:
        return enter(u, name, record);
    case CAST_LEAVE:
        return leave(u);
    case CAST_FILE:
        return open_file(u, name, record);
    case CAST_DATA:
    case CAST_DIGEST:
        return take_span(u, record);
    case CAST_CLOSE:
        return close_file(u);
    case CAST_DROP:
    case CAST_SKIP:
        drop_file(u);
        return 0;
    default:
        /* Every stream has all links, and the file that one leads to may be yet to come. */
        return u->provisional ? 0 : add_link(u, record);
    }
}

static int apply(struct cast_unpacker *u, const struct cast_record *record)
{
    if (record->type == CAST_BEGIN)
        return begin(u, record);
    if (record->type == CAST_END)
        return end(u, record);
    if (u->relation == CAST_ALIKE)
        return cast_mirror_check(&u->mirror, record, &u->error);
    return u->relation == CAST_SAME || u->vacant ? 0 : write_record(u, record);
}

int cast_unpack(struct cast_unpacker *u, const uint8_t *segment, size_t length)
{
    for (const uint8_t *at = segment; at < segment + length;) {
        struct cast_record record;
        const char *wrong = cast_decode(&u->decoder, &at, segment + length, &record);

        if (wrong)
            return cast_fail(&u->error, "the stream from rank 0 is unusable: %s", wrong);
        if (u->stop || apply(u, &record))
            return -1;
    }
    return 0;
}

/* DST changed last, so on a file system with a journal this makes every name durable. */
static int sync_names(struct cast_unpacker *u)
{
    int fd = open(u->path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    int result = 0;

    if (fd < 0) /* its mode may forbid that */
        return 0;
    if (fsync(fd) && errno != EINVAL)
        result = cast_fail_errno(&u->error, "write", u->path);
    close(fd);
    return result;
}

int cast_unpack_finish(struct cast_unpacker *u)
{
    drop_file(u);
    while (u->directory != u->holder)
        leave(u);
    if (u->publisher)
        cast_publisher_finish(u->publisher, &u->error);
    if (u->holder)
        cast_directory_free(u->holder);
    cast_mirror_close(&u->mirror);
    cast_compare_destroy(&u->comparison);
    if (u->error.text[0] || u->stop || u->decoder.state != CAST_ENDED)
        return -1;
    return u->relation == CAST_APART && !u->provisional ? sync_names(u) : 0;
}

void cast_unpack_restart(struct cast_unpacker *u)
{
    size_t lasting = offsetof(struct cast_unpacker, error);

    memset((char *)u + lasting, 0, sizeof(*u) - lasting);
}
