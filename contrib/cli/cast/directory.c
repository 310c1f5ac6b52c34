#include "directory.h"

#include "place.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    MAX_TRIES = 100, /* against ranks that share the directory and undo what we have just done */
};

struct short_name {
    char text[48];
};

static struct short_name temporary_name(uint64_t writer, uint64_t number)
{
    struct short_name name;

    snprintf(name.text, sizeof(name.text), ".fanwire-%016" PRIx64 "-%" PRIx64 ".part", writer,
             number);
    return name;
}

static uint64_t next_temporary(void)
{
    static _Atomic uint64_t count;

    return ++count;
}

static bool is_temporary(const char *name)
{
    static const char prefix[] = ".fanwire-";
    uint64_t writer;
    char *end;

    if (strncmp(name, prefix, strlen(prefix)) != 0)
        return false;
    writer = strtoull(name + strlen(prefix), &end, 16);
    return *end && strcmp(name, temporary_name(writer, strtoull(end + 1, NULL, 16)).text) == 0;
}

static struct short_name proc_name(int fd)
{
    struct short_name name;

    snprintf(name.text, sizeof(name.text), "/proc/self/fd/%d", fd);
    return name;
}

static void close_quietly(int fd)
{
    int code = errno;

    close(fd);
    errno = code;
}

/*
 * After a failed call, says whether to repeat it because the directory was read-only and now is
 * not. An earlier cast may have left it so, and a rank that shares it may seal it at any moment.
 */
static bool unlocked(const struct cast_directory *directory, unsigned *tries)
{
    if (errno != EACCES || !directory->parent || ++*tries > MAX_TRIES)
        return false;
    if (!fchmod(directory->fd, directory->attributes.mode | S_IRWXU))
        return true;
    errno = EACCES;
    return false;
}

/* Makes a call that changes `directory`, and yields its result. */
#define IN(directory, call)                                            \
    ({                                                                 \
        unsigned tries_ = 0;                                           \
        int result_;                                                   \
        while ((result_ = (call)) < 0 && unlocked(directory, &tries_)) \
            continue;                                                  \
        result_;                                                       \
    })

static struct cast_directory *wrap(int fd, const char *name, size_t length)
{
    struct cast_directory *directory = calloc(1, sizeof(*directory) + length + 1);

    if (!directory) {
        close_quietly(fd);
        return NULL;
    }
    directory->fd = fd;
    memcpy(directory->name, name, length);
    return directory;
}

struct cast_directory *cast_directory_hold(int fd, const char *path)
{
    const char *slash = strrchr(path, '/');
    struct cast_directory *directory = wrap(fd, path, slash ? (size_t)(slash + 1 - path) : 0);

    if (directory && (cast_identify(fd, &directory->identity) ||
                      getrandom(&directory->writer, sizeof(directory->writer), 0) < 0)) {
        cast_directory_free(directory);
        return NULL;
    }
    return directory;
}

static int open_directory(const struct cast_directory *parent, const char *name)
{
    /* DST itself may be a symlink. */
    int flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC | (parent->parent ? O_NOFOLLOW : 0);
    int fd = openat(parent->fd, name, flags);

    for (int tries = 0; fd < 0 && errno == EACCES && tries < MAX_TRIES; tries++) {
        if (IN(parent, fchmodat(parent->fd, name, S_IRWXU, AT_SYMLINK_NOFOLLOW))) {
            errno = EACCES;
            break;
        }
        fd = openat(parent->fd, name, flags);
    }
    return fd;
}

struct cast_directory *cast_directory_enter(struct cast_directory *parent, const char *name,
                                            const struct cast_attributes *attributes)
{
    bool existed = IN(parent, mkdirat(parent->fd, name, S_IRWXU)) != 0;
    struct cast_directory *directory;
    int fd;

    if (existed && errno != EEXIST)
        return NULL;
    fd = open_directory(parent, name);
    if (fd < 0 || !(directory = wrap(fd, name, strlen(name))))
        return NULL;
    directory->parent = parent;
    directory->identity = parent->identity;
    directory->attributes = *attributes;
    directory->writer = parent->writer;
    directory->existed = existed;
    if (existed && cast_identify(fd, &directory->identity)) {
        cast_directory_free(directory);
        return NULL;
    }
    return directory;
}

/* A writer holds a lock on its temporary file, and has any other kind for a moment only. */
static bool abandoned(int directory, const char *name)
{
    enum { MOMENT = 60 };
    struct stat st;
    bool unowned;
    int fd;

    if (fstatat(directory, name, &st, AT_SYMLINK_NOFOLLOW))
        return false;
    fd = S_ISREG(st.st_mode) ? openat(directory, name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC) : -1;
    if (fd < 0)
        return time(NULL) - st.st_ctime > MOMENT;
    unowned = !flock(fd, LOCK_SH | LOCK_NB);
    close(fd);
    return unowned;
}

void cast_directory_sweep(struct cast_directory *directory)
{
    int fd = openat(directory->fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *stream = fd >= 0 ? fdopendir(fd) : NULL;

    if (!stream) {
        if (fd >= 0)
            close(fd);
        return;
    }
    for (const struct dirent *entry; (entry = readdir(stream));)
        if (is_temporary(entry->d_name) && abandoned(fd, entry->d_name))
            IN(directory, unlinkat(fd, entry->d_name, 0));
    closedir(stream);
}

int cast_directory_seal(const struct cast_directory *directory)
{
    if (!fchmod(directory->fd, directory->attributes.mode) &&
        !futimens(directory->fd, directory->attributes.times))
        return 0;
    /* Someone else's directory may take our files, and still not our mode. */
    return errno == EPERM && directory->existed ? 0 : -1;
}

void cast_directory_free(struct cast_directory *directory)
{
    close_quietly(directory->fd);
    free(directory);
}

static char *prepend(const char *start, char *at, const char *text)
{
    for (size_t length = strlen(text); length && at > start;)
        *--at = text[--length];
    return at;
}

struct cast_path cast_directory_path(const struct cast_directory *directory, const char *name)
{
    struct cast_path path;
    char *end = path.text + sizeof(path.text) - 1;
    char *at = prepend(path.text, end, name);

    *end = '\0';
    for (; directory; directory = directory->parent) {
        if (directory->parent && at != end)
            at = prepend(path.text, at, "/");
        at = prepend(path.text, at, directory->name);
    }
    memmove(path.text, at, (size_t)(end - at) + 1);
    return path;
}

int cast_open_existing(const struct cast_directory *directory, const char *name)
{
    struct stat st;

    if (IN(directory, fstatat(directory->fd, name, &st, AT_SYMLINK_NOFOLLOW)))
        return -1;
    if (S_ISREG(st.st_mode))
        return openat(directory->fd, name,
                      O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    errno = EINVAL;
    return -1;
}

/* Without a lock manager this fails, and so does the test in abandoned(), which is safe. */
static void claim(int fd)
{
    flock(fd, LOCK_EX);
}

static int open_named(const struct cast_directory *directory, struct cast_draft *draft)
{
    for (int tries = 0; tries < MAX_TRIES; tries++) {
        uint64_t number = next_temporary();
        struct short_name name = temporary_name(directory->writer, number);
        struct stat st;

        draft->fd = IN(directory, openat(directory->fd, name.text,
                                         O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
        if (draft->fd < 0)
            return -1;
        claim(draft->fd);
        /* Another rank's sweep may have come between the two. */
        if (!fstatat(directory->fd, name.text, &st, AT_SYMLINK_NOFOLLOW) || errno != ENOENT) {
            draft->temporary = number;
            return 0;
        }
        close_quietly(draft->fd);
    }
    draft->fd = -1;
    return -1;
}

int cast_draft_open(const struct cast_directory *directory, struct cast_draft *draft)
{
    draft->temporary = 0;
    draft->fd = IN(directory, openat(directory->fd, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600));
    if (draft->fd >= 0)
        return 0;
    return errno == EOPNOTSUPP ? open_named(directory, draft) : -1;
}

/* Before Linux 6.10 the quick way takes a privilege. */
static int link_descriptor(int fd, int directory, const char *name)
{
    if (!linkat(fd, "", directory, name, AT_EMPTY_PATH))
        return 0;
    if (errno != ENOENT)
        return -1;
    return linkat(AT_FDCWD, proc_name(fd).text, directory, name, AT_SYMLINK_FOLLOW);
}

static void remove_temporary(const struct cast_directory *directory, const char *temporary)
{
    int code = errno;

    IN(directory, unlinkat(directory->fd, temporary, 0));
    errno = code;
}

static int move(const struct cast_directory *directory, const char *temporary, const char *name)
{
    if (!IN(directory, renameat(directory->fd, temporary, directory->fd, name)))
        return 0;
    remove_temporary(directory, temporary);
    return -1;
}

int cast_draft_name(const struct cast_directory *directory, struct cast_draft *draft,
                    const char *name)
{
    uint64_t number = draft->temporary;
    struct short_name temporary;

    if (!number && !IN(directory, link_descriptor(draft->fd, directory->fd, name)))
        return 0;
    if (!number && errno != EEXIST)
        return -1;
    /* A link cannot replace, so even a nameless file needs a temporary name for that. */
    temporary = temporary_name(directory->writer, number ? number : next_temporary());
    if (!number) {
        claim(draft->fd);
        if (IN(directory, link_descriptor(draft->fd, directory->fd, temporary.text)))
            return -1;
    }
    draft->temporary = 0;
    return move(directory, temporary.text, name);
}

void cast_draft_close(const struct cast_directory *directory, struct cast_draft *draft)
{
    /* Closed first, or NFS would keep it under yet another name. */
    if (draft->fd >= 0)
        close_quietly(draft->fd);
    if (draft->temporary)
        remove_temporary(directory, temporary_name(directory->writer, draft->temporary).text);
    *draft = (struct cast_draft){.fd = -1};
}

/* What a shared file system says when a name is replaced between its lookup and its use. */
static bool was_replaced(void)
{
    return errno == ENOENT || errno == ESTALE;
}

/* A rank that shares DST and has replaced the symlink sets the same times itself. */
static int date_symlink(const struct cast_directory *directory, const char *name,
                        const struct timespec times[2])
{
    int result = IN(directory, utimensat(directory->fd, name, times, AT_SYMLINK_NOFOLLOW));

    return result && was_replaced() ? 0 : result;
}

int cast_make_symlink(const struct cast_directory *directory, const char *name, const char *target,
                      const struct timespec times[2])
{
    struct short_name temporary;

    if (!IN(directory, symlinkat(target, directory->fd, name)))
        return date_symlink(directory, name, times);
    if (errno != EEXIST)
        return -1;
    temporary = temporary_name(directory->writer, next_temporary());
    if (IN(directory, symlinkat(target, directory->fd, temporary.text)) ||
        move(directory, temporary.text, name))
        return -1;
    return date_symlink(directory, name, times);
}

/* Opens an entry as it is, even in a directory that has been sealed against searching. */
static int open_entry(int directory, const char *name)
{
    const int flags = O_PATH | O_NOFOLLOW | O_CLOEXEC;
    int fd = openat(directory, name, flags);
    struct stat st;

    if (fd >= 0 || errno != EACCES)
        return fd;
    if (fstat(directory, &st) || chmod(proc_name(directory).text, st.st_mode | S_IXUSR))
        return -1;
    fd = openat(directory, name, flags);
    chmod(proc_name(directory).text, st.st_mode);
    return fd;
}

/* A symlink on the way is opened as such, and so fails the next step with ENOTDIR. */
static int open_first(const struct cast_directory *directory, const char *path)
{
    char name[CAST_MAX_NAME + 1];
    int fd;

    while (directory->parent->parent)
        directory = directory->parent;
    fd = directory->fd;
    do {
        size_t length = strcspn(path, "/");
        int above = fd;

        snprintf(name, sizeof(name), "%.*s", (int)length, path);
        fd = open_entry(above, name);
        if (above != directory->fd)
            close_quietly(above);
        path += length;
    } while (fd >= 0 && *path++);
    return fd;
}

/* Returns 1 if `name` is that file already. */
static int link_over(const struct cast_directory *directory, int fd, const char *name)
{
    struct short_name temporary;
    struct stat wanted, found;

    if (!IN(directory, link_descriptor(fd, directory->fd, name)))
        return 0;
    if (errno != EEXIST || fstat(fd, &wanted) ||
        IN(directory, fstatat(directory->fd, name, &found, AT_SYMLINK_NOFOLLOW)))
        return -1;
    if (found.st_dev == wanted.st_dev && found.st_ino == wanted.st_ino)
        return 1;
    temporary = temporary_name(directory->writer, next_temporary());
    if (IN(directory, link_descriptor(fd, directory->fd, temporary.text)) ||
        move(directory, temporary.text, name))
        return -1;
    /* A rename between two names of one file leaves both. */
    remove_temporary(directory, temporary.text);
    return 0;
}

int cast_make_link(const struct cast_directory *directory, const char *name, const char *first)
{
    int result = 0;

    /* Ranks that share DST replace `first` too: go on until both names are seen to agree. */
    for (int tries = 0; tries < MAX_TRIES && result != 1; tries++) {
        int fd = open_first(directory, first);

        result = fd < 0 ? -1 : link_over(directory, fd, name);
        if (fd >= 0)
            close_quietly(fd);
        if (result < 0 && !was_replaced())
            return -1;
    }
    return result < 0 ? -1 : 0;
}
