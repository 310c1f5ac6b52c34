#include "pack.h"

#include "links.h"
#include "place.h"
#include "walk.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

enum {
    FIRST_SEGMENT = 64 << 10, /* small, so that the wire starts at once; later ones double */
    CHUNK = CAST_MAX_SPAN,    /* is still in the cache when it is hashed and when it is written */
    PAGE = 4096,
    SURVEY_STRIDE = 8, /* a segment of digests covers this many times its limit, and then leaves */
    LINK_MEMORY = 16 << 20,
    READ = O_RDONLY | O_CLOEXEC | O_NOCTTY,
};

struct packer {
    struct cast_source *source;
    const struct cast_pass *pass;
    const struct cast_sink *sink;
    struct cast_walk walk;
    struct cast_links *links;
    uint64_t checksum;
    uint8_t *segment;
    size_t used;
    size_t limit;   /* of this segment, unless one record is larger */
    uint64_t stamp; /* of the file that is being read */
    uint32_t offer; /* its number, or CAST_NO_OFFER */
    uint64_t seed;
    uint8_t *scratch; /* for a survey */
    size_t digested;  /* bytes, for this segment */
    uint64_t problems;
    struct cast_error first_problem;
};

/* Does not hang on a FIFO that has taken a file's place, but waits for a file server's lease. */
static int open_to_read(int directory, const char *name, int flags)
{
    int fd = openat(directory, name, READ | O_NONBLOCK | flags);

    return fd < 0 && errno == EWOULDBLOCK ? openat(directory, name, READ | flags) : fd;
}

int cast_source_open(struct cast_source *source)
{
    struct stat st;

    if (stat(source->path, &st))
        return cast_fail_errno(&source->error, "read", source->path);
    if (!S_ISREG(st.st_mode) && !S_ISDIR(st.st_mode))
        return cast_fail(&source->error, "%s is neither a regular file nor a directory",
                         cast_quote(source->path).text);
    source->fd = open_to_read(AT_FDCWD, source->path, 0);
    if (source->fd < 0 || cast_identify(source->fd, &source->identity))
        return cast_fail_errno(&source->error, "read", source->path);
    return 0;
}

void cast_source_close(struct cast_source *source)
{
    if (source->fd >= 0)
        close(source->fd);
    source->fd = -1;
}

static void end_segment(struct packer *p)
{
    p->sink->give(p->sink->user, p->used, false);
    p->segment = NULL;
    p->used = p->digested = 0;
    if (p->limit < CAST_MAX_SEGMENT)
        p->limit *= 2;
}

/* Returns where the next `size` bytes go, or NULL once the packer is stopped. */
static uint8_t *reserve(struct packer *p, size_t size)
{
    if (p->source->stop)
        return NULL;
    if (p->used && (p->used + size > p->limit || p->digested >= SURVEY_STRIDE * p->limit))
        end_segment(p);
    if (!p->segment && !(p->segment = p->sink->take(p->sink->user))) {
        p->source->stop = true;
        return NULL;
    }
    return p->segment + p->used;
}

static void emit(struct packer *p, const struct cast_record *record)
{
    size_t size = cast_encoded_size(record);
    uint8_t *out = reserve(p, size);

    if (out) {
        cast_encode(&p->checksum, record, out);
        p->used += size;
    }
}

static void emit_mark(struct packer *p, enum cast_type type)
{
    emit(p, &(struct cast_record){.type = type});
}

static void emit_entry(struct packer *p, enum cast_type type, const char *name,
                       const struct stat *st, const char *target)
{
    struct cast_record record = {
        .type = type,
        .name = name,
        .attributes = {st->st_mode & CAST_MODE_BITS,
                       (uint64_t)st->st_size,
                       {st->st_atim, st->st_mtim}},
        .bytes = target,
        .length = strlen(target),
    };

    emit(p, &record);
}

/* What a survey runs into, the next pass does too. */
static void note(struct packer *p, const char *message)
{
    if (!p->pass->survey)
        p->sink->note(p->sink->user, message);
}

static const char *relative_path(const struct packer *p)
{
    return p->walk.depth ? p->walk.relative : "";
}

/* The entry that the walk is at stays out of the copy, which therefore fails. Returns -1. */
static int leave_out(struct packer *p, const char *verb, const char *why)
{
    struct cast_error error = {""};

    if (why)
        cast_fail(&error, "cannot %s %s: %s", verb, cast_quote(p->walk.path).text, why);
    else
        cast_fail_errno(&error, verb, p->walk.path);
    note(p, error.text);
    if (!p->problems++)
        p->first_problem = error;
    return -1;
}

static int unreadable(struct packer *p)
{
    return leave_out(p, "read", NULL);
}

static int changed(struct packer *p)
{
    return leave_out(p, "copy", "it changed while it was read; cast again when it is at rest");
}

/* Stops as soon as somebody is known to lack the file. */
static int digest_extent(struct packer *p, int fd, off_t offset, off_t end)
{
    while (offset < end) {
        uint8_t digest[CAST_DIGEST_SIZE];
        ssize_t got;

        if (p->source->stop || cast_offers_is_lacked(p->pass->offers, p->offer))
            return -1;
        got = pread(fd, p->scratch, (size_t)(end - offset < CHUNK ? end - offset : CHUNK), offset);
        if (got <= 0)
            return -1;
        cast_digest(p->seed, p->scratch, (size_t)got, digest);
        emit(p, &(struct cast_record){.type = CAST_DIGEST,
                                      .offset = (uint64_t)offset,
                                      .span = (uint32_t)got,
                                      .bytes = digest,
                                      .length = sizeof(digest)});
        p->digested += (size_t)got;
        p->source->bytes += (uint64_t)got;
        offset += got;
    }
    return 0;
}

/* Reads straight into the segment, and in whole pages, which receivers write fastest. */
static int send_extent(struct packer *p, int fd, off_t offset, off_t end)
{
    while (offset < end) {
        size_t length = (size_t)(end - offset < CHUNK ? end - offset : CHUNK);
        uint8_t *out = reserve(p, CAST_DATA_HEADER + (length < PAGE ? length : PAGE));
        struct cast_record record = {.type = CAST_DATA, .offset = (uint64_t)offset};
        size_t room = p->limit - p->used - CAST_DATA_HEADER;
        ssize_t got;

        if (!out)
            return -1;
        got =
            pread(fd, out + CAST_DATA_HEADER, length > room ? room - room % PAGE : length, offset);
        if (got <= 0)
            return got ? unreadable(p) : changed(p);
        record.bytes = out + CAST_DATA_HEADER;
        record.length = (size_t)got;
        p->sink->cite(p->sink->user,
                      &(struct cast_citation){p->used + CAST_DATA_HEADER, record.length,
                                              relative_path(p), p->stamp, record.offset});
        emit(p, &record);
        p->source->bytes += (uint64_t)got;
        offset += got;
    }
    return 0;
}

static int pack_extent(struct packer *p, int fd, off_t offset, off_t end)
{
    return (p->pass->survey ? digest_extent : send_extent)(p, fd, offset, end);
}

static int pack_contents(struct packer *p, int fd, const struct stat *st)
{
    if (st->st_size <= CHUNK && st->st_blocks * 512 >= st->st_size)
        return pack_extent(p, fd, 0, st->st_size);
    for (off_t end = 0; end < st->st_size;) {
        off_t start = lseek(fd, end, SEEK_DATA);

        if (start < 0 && errno == ENXIO)
            break;
        if (start < end) /* the file system does not know its holes */
            return pack_extent(p, fd, end, st->st_size);
        end = lseek(fd, start, SEEK_HOLE);
        if (end <= start || end > st->st_size)
            end = st->st_size;
        if (pack_extent(p, fd, start, end))
            return -1;
    }
    return 0;
}

static int read_file(struct packer *p, int fd, const char *name, const struct stat *st)
{
    bool failed;

    cast_spare_access_time(fd);
    emit_entry(p, CAST_FILE, name, st, "");
    failed = pack_contents(p, fd, st) || (!cast_has_stamp(fd, p->stamp) && changed(p));
    emit_mark(p, failed ? CAST_DROP : CAST_CLOSE);
    return failed ? -1 : 0;
}

/* Even one that is not read to its end stays the first of its names. */
static int offer_file(struct packer *p, int fd, const char *name, const struct stat *st)
{
    p->offer = cast_offers_add(p->pass->offers, relative_path(p), p->stamp);
    if (p->offer != CAST_NO_OFFER && read_file(p, fd, name, st))
        cast_offers_mark(p->pass->offers, p->offer, CAST_LACKED);
    return 0;
}

static int pass_over_file(struct packer *p, const struct stat *st, bool sent_before)
{
    if (!p->walk.depth)
        emit_mark(p, CAST_SKIP);
    p->source->bytes += cast_stored_bytes(st);
    p->source->skipped_files += !sent_before;
    p->source->skipped_bytes += sent_before ? 0 : cast_stored_bytes(st);
    return 0;
}

static int pack_file(struct packer *p, int fd, const char *name, const struct stat *st)
{
    struct cast_offers *offers = p->pass->offers;

    p->stamp = cast_stamp(st);
    if (p->pass->survey)
        return offer_file(p, fd, name, st);
    p->offer = offers ? cast_offers_find(offers, relative_path(p), p->stamp) : CAST_NO_OFFER;
    if (p->offer != CAST_NO_OFFER && !cast_offers_is_lacked(offers, p->offer))
        return pass_over_file(p, st, cast_offers_was_sent(offers, p->offer));
    if (read_file(p, fd, name, st))
        return -1;
    if (p->offer != CAST_NO_OFFER)
        cast_offers_mark(offers, p->offer, CAST_SENT);
    return 0;
}

static int pack_symlink(struct packer *p, int fd, const char *name, const struct stat *st)
{
    char target[CAST_MAX_TARGET + 1];
    ssize_t length = readlinkat(fd, "", target, sizeof(target));

    if (length < 0)
        return unreadable(p);
    if (!length || length > CAST_MAX_TARGET)
        return leave_out(p, "copy", "its target is empty or longer than 4095 bytes");
    target[length] = '\0';
    emit_entry(p, CAST_SYMLINK, name, st, target);
    return 0;
}

/* Sends a file or a symlink: in full under its first name, and as a link under any other. */
static int pack_leaf(struct packer *p, int fd, const char *name, const struct stat *st)
{
    bool linked = st->st_nlink > 1 && p->walk.depth;
    const char *first = NULL;

    if (p->pass->survey && S_ISLNK(st->st_mode))
        return 0;
    if (linked && !p->links)
        p->links = cast_links_new(LINK_MEMORY);
    if (linked && (!p->links || cast_links_find(p->links, st, &first)))
        return leave_out(p, "look up the hard links of", NULL);
    if (first && !p->pass->survey)
        emit_entry(p, CAST_LINK, name, st, first);
    if (!first && (S_ISLNK(st->st_mode) ? pack_symlink : pack_file)(p, fd, name, st))
        return -1;
    p->source->files++;
    if (linked && !first && cast_links_add(p->links, st, p->walk.relative))
        return leave_out(p, "keep a note in TMPDIR of the hard links of", NULL);
    return 0;
}

/* Takes over `fd`. */
static void pack_open(struct packer *p, int fd, const char *name)
{
    struct stat st;

    if (fd < 0) {
        unreadable(p);
        return;
    }
    if (fstat(fd, &st)) {
        unreadable(p);
    } else if (S_ISREG(st.st_mode) || S_ISLNK(st.st_mode)) {
        pack_leaf(p, fd, name, &st);
    } else if (!S_ISDIR(st.st_mode)) {
        changed(p);
    } else if (cast_walk_enter(&p->walk, fd)) {
        leave_out(p, "enter", errno == ELOOP ? "a tree may have at most 4096 levels" : NULL);
    } else {
        emit_entry(p, CAST_DIRECTORY, name, &st, "");
        return;
    }
    close(fd);
}

static void pack_entry(struct packer *p, const struct cast_entry *entry)
{
    unsigned type = entry->type;
    struct cast_error skipped = {""};
    struct stat st;

    if (type == DT_UNKNOWN) {
        if (fstatat(entry->directory, entry->name, &st, AT_SYMLINK_NOFOLLOW)) {
            unreadable(p);
            return;
        }
        type = IFTODT(st.st_mode);
    }
    if (type == DT_REG || type == DT_DIR || type == DT_LNK) {
        int flags = O_NOFOLLOW | (type == DT_LNK ? O_PATH : 0);

        pack_open(p, open_to_read(entry->directory, entry->name, flags), entry->name);
        return;
    }
    cast_fail(&skipped, "skipping %s: it is a %s", cast_quote(p->walk.path).text,
              type == DT_FIFO ? "FIFO" : (type == DT_SOCK ? "socket" : "device"));
    note(p, skipped.text);
}

static bool is_in_vain(const struct packer *p)
{
    return p->source->stop || (p->pass->survey && cast_offers_all_lacked(p->pass->offers));
}

static void pack_source(struct packer *p, struct cast_error *reason)
{
    struct cast_source *source = p->source;
    struct cast_entry entry;

    emit(p, &(struct cast_record){.type = CAST_BEGIN,
                                  .source = source->identity,
                                  .survey = p->pass->survey,
                                  .seed = p->seed,
                                  .bytes = p->pass->waiting,
                                  .length = p->pass->waiting_length});
    lseek(source->fd, 0, SEEK_SET); /* an earlier pass has read the directory */
    pack_open(p, fcntl(source->fd, F_DUPFD_CLOEXEC, 0), "");
    while (p->walk.level && !is_in_vain(p)) {
        int found = cast_walk_next(&p->walk, &entry);

        if (found < 0)
            unreadable(p);
        if (found > 0)
            pack_entry(p, &entry);
        else
            emit_mark(p, CAST_LEAVE);
    }
    if (p->problems > 1)
        cast_fail(reason, "%" PRIu64 " entries are left out; the first: %s", p->problems,
                  p->first_problem.text);
    else if (p->problems)
        *reason = p->first_problem;
}

static int prepare(struct packer *p)
{
    struct cast_source *source = p->source;

    source->files = source->bytes = source->skipped_files = source->skipped_bytes = 0;
    source->surveying = p->pass->survey;
    if (cast_walk_init(&p->walk, source->path))
        return -1;
    if (!p->pass->survey)
        return 0;
    /* With a fresh seed, two files that once had the same digest do not have it again. */
    p->scratch = malloc(CHUNK);
    return !p->scratch || getrandom(&p->seed, sizeof(p->seed), 0) < 0 ? -1 : 0;
}

void cast_pack(struct cast_source *source, const struct cast_pass *pass,
               const struct cast_sink *sink)
{
    struct packer p = {.source = source, .pass = pass, .sink = sink, .limit = FIRST_SEGMENT};
    struct cast_error unheeded = {"the survey ends here"};
    struct cast_error *reason = &source->error;

    if (prepare(&p))
        cast_fail_errno(reason, "read", source->path);
    if (reason->text[0]) {
        sink->note(sink->user, reason->text);
    } else {
        reason = pass->survey ? &unheeded : reason;
        pack_source(&p, reason);
    }
    emit(&p, &(struct cast_record){
                 .type = CAST_END, .bytes = reason->text, .length = strlen(reason->text)});
    if (!source->stop)
        sink->give(sink->user, p.used, !pass->survey);
    free(p.scratch);
    cast_links_free(p.links);
    cast_walk_destroy(&p.walk);
}

uint64_t cast_stored_bytes(const struct stat *st)
{
    return (uint64_t)(st->st_blocks * 512 < st->st_size ? st->st_blocks * 512 : st->st_size);
}
