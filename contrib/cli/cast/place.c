#include "place.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>
#include <xxhash.h>

enum {
    SEARCH = O_PATH | O_DIRECTORY | O_CLOEXEC,
};

static uint64_t kernel;

static void read_boot_id(void)
{
    char id[36] = "";
    int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        return;
    if (read(fd, id, sizeof(id)) > 0)
        kernel = XXH3_64bits(id, sizeof(id));
    close(fd);
}

static bool is_local(uint32_t type)
{
    return type == EXT4_SUPER_MAGIC || type == XFS_SUPER_MAGIC || type == BTRFS_SUPER_MAGIC ||
           type == F2FS_SUPER_MAGIC || type == TMPFS_MAGIC || type == OVERLAYFS_SUPER_MAGIC;
}

int cast_identify(int fd, struct cast_identity *identity)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    struct statfs fs;
    struct statx st;

    pthread_once(&once, read_boot_id);
    /* A network file system would otherwise answer from its cache. */
    if (statx(fd, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_INO | STATX_CTIME, &st) ||
        fstatfs(fd, &fs))
        return -1;
    *identity = (struct cast_identity){
        .kernel = kernel,
        .device = (uint64_t)st.stx_dev_major << 32 | st.stx_dev_minor,
        .inode = st.stx_ino,
        .ctime = {.tv_sec = st.stx_ctime.tv_sec, .tv_nsec = st.stx_ctime.tv_nsec},
        .local = is_local((uint32_t)fs.f_type),
    };
    return 0;
}

uint64_t cast_stamp(const struct stat *st)
{
    const uint64_t marks[] = {st->st_dev,         st->st_ino,          st->st_size,
                              st->st_mtim.tv_sec, st->st_mtim.tv_nsec, st->st_ctim.tv_sec,
                              st->st_ctim.tv_nsec};

    return XXH3_64bits(marks, sizeof(marks));
}

bool cast_has_stamp(int fd, uint64_t stamp)
{
    struct stat st;

    return !fstat(fd, &st) && cast_stamp(&st) == stamp;
}

void cast_spare_access_time(int fd)
{
    fcntl(fd, F_SETFL, O_NOATIME);
}

bool cast_is_vacant(const char *path)
{
    DIR *directory = opendir(path);
    const struct dirent *entry;

    if (!directory)
        return errno == ENOENT;
    do
        entry = readdir(directory);
    while (entry && (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0));
    closedir(directory);
    return !entry;
}

enum cast_relation cast_relate(const struct cast_identity *a, const struct cast_identity *b)
{
    if (a->inode != b->inode)
        return CAST_APART;
    if (a->kernel && a->kernel == b->kernel && a->device == b->device)
        return CAST_SAME;
    /* Hosts made from one disk image agree on every inode, and yet share nothing. */
    if (a->local && b->local)
        return CAST_APART;
    if (a->ctime.tv_sec == b->ctime.tv_sec && a->ctime.tv_nsec == b->ctime.tv_nsec)
        return CAST_ALIKE;
    return CAST_APART;
}

enum cast_relation cast_relate_path(const char *path, const struct cast_identity *source)
{
    enum cast_relation relation = CAST_APART;
    struct cast_identity identity;
    int fd = open(path, O_PATH | O_CLOEXEC);

    if (fd < 0)
        return CAST_APART;
    if (!cast_identify(fd, &identity))
        relation = cast_relate(&identity, source);
    close(fd);
    return relation;
}

char *cast_expand(const char *pattern, uint32_t rank)
{
    char *path = malloc(strlen(pattern) * 5 + 1); /* two characters become ten at most */
    char *at = path;

    if (!path)
        return NULL;
    while (*pattern) {
        if (strncmp(pattern, "%r", 2) == 0) {
            at += sprintf(at, "%u", rank);
            pattern += 2;
        } else {
            *at++ = *pattern++;
        }
    }
    while (at > path + 1 && at[-1] == '/')
        at--;
    *at = '\0';
    return path;
}

const char *cast_basename(const char *path)
{
    const char *slash = strrchr(path, '/');

    if (!slash)
        return path;
    return slash[1] ? slash + 1 : ".";
}

/* Whether the directory is the source or lies below it. */
static bool within(int directory, const struct cast_identity *source)
{
    struct cast_identity here;
    struct cast_identity below = {};
    int fd = openat(directory, ".", SEARCH);
    bool found = false;

    while (fd >= 0) {
        int parent = -1;

        if (!cast_identify(fd, &here) &&
            (here.inode != below.inode || here.device != below.device)) {
            found = cast_relate(&here, source) != CAST_APART;
            parent = found ? -1 : openat(fd, "..", SEARCH);
            below = here;
        }
        close(fd);
        fd = parent;
    }
    return found;
}

static int refuse_inside(const char *path, struct cast_error *error)
{
    return cast_fail(error, "%s is inside the source; choose a destination outside it",
                     cast_quote(path).text);
}

/* Opens the next directory on the way to `path`, or returns `fd` if it is missing and stays so. */
static int descend(int fd, const char *name, bool make, const char *path,
                   const struct cast_identity *source, struct cast_error *error)
{
    int next = openat(fd, name, SEARCH);

    if (next >= 0)
        return next;
    if (!make)
        return fd;
    if (errno == ENOENT) {
        if (within(fd, source))
            return refuse_inside(path, error);
        if (!mkdirat(fd, name, 0777) || errno == EEXIST)
            next = openat(fd, name, SEARCH);
    }
    return next >= 0 ? next : cast_fail_errno(error, "make the directory that holds", path);
}

/* Goes down `path`, short of its last component, for as far as it exists or is to be made. */
static int approach(const char *path, bool make, const struct cast_identity *source,
                    struct cast_error *error)
{
    char *copy = strdup(path);
    int fd = copy ? open(path[0] == '/' ? "/" : ".", SEARCH) : -1;

    if (fd < 0)
        cast_fail_errno(error, "reach", path);
    for (char *name = copy, *slash; fd >= 0 && (slash = strchr(name, '/')); name = slash + 1) {
        int next;

        *slash = '\0';
        next = descend(fd, name[0] ? name : ".", make, path, source, error);
        if (next == fd)
            break;
        close(fd);
        fd = next;
    }
    free(copy);
    return fd;
}

/* An existing directory counts where it really is, for its name may be a symlink or "..". */
static bool lands_within(int parent, const char *path, const struct cast_identity *source)
{
    int fd = open(path, SEARCH);
    bool inside = within(fd >= 0 ? fd : parent, source);

    if (fd >= 0)
        close(fd);
    return inside;
}

int cast_open_parent(const char *path, const struct cast_identity *source, struct cast_error *error)
{
    int fd = approach(path, true, source, error);

    if (fd < 0 || !lands_within(fd, path, source))
        return fd;
    close(fd);
    return refuse_inside(path, error);
}

int cast_check_outside(const char *path, const struct cast_identity *source,
                       struct cast_error *error)
{
    struct cast_error unreachable = {""};
    int fd = approach(path, false, source, &unreachable);
    bool inside = fd >= 0 && lands_within(fd, path, source);

    if (fd >= 0)
        close(fd);
    return inside ? refuse_inside(path, error) : 0;
}
