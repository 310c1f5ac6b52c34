#include "links.h"

#include "stream.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    BUCKET_BITS = 21,
};

/* A hash table whose chains run through an append-only log. Each node is followed by its path. */
struct node {
    uint64_t next; /* an offset in the log plus 1, or 0 */
    uint64_t device;
    uint64_t inode;
    uint64_t length;
};

struct cast_links {
    uint64_t buckets[1 << BUCKET_BITS];
    char path[CAST_MAX_PATH];
    uint64_t end; /* of the log */
    int spill;    /* holds the log from `memory` on */
    size_t memory;
    char log[];
};

struct cast_links *cast_links_new(size_t memory)
{
    struct cast_links *links = calloc(1, sizeof(*links) + memory);

    if (links) {
        links->spill = -1;
        links->memory = memory;
    }
    return links;
}

void cast_links_free(struct cast_links *links)
{
    if (links && links->spill >= 0)
        close(links->spill);
    free(links);
}

static uint64_t *bucket(struct cast_links *links, const struct stat *st)
{
    /* Inode numbers come in runs, which then touch few pages. */
    uint64_t hash = st->st_ino + ((st->st_ino >> BUCKET_BITS) + st->st_dev) * 0x9e3779b1;

    return &links->buckets[hash % (1 << BUCKET_BITS)];
}

/* Not in /tmp, which is often memory. */
static int open_spill(void)
{
    const char *directory = getenv("TMPDIR");
    char *path;
    int fd;

    if (asprintf(&path, "%s/fanwire-XXXXXX", directory && *directory ? directory : "/var/tmp") < 0)
        return -1;
    fd = mkostemp(path, O_CLOEXEC);
    if (fd >= 0)
        unlink(path);
    free(path);
    return fd;
}

static int whole(ssize_t moved, size_t length, int code)
{
    if (moved >= 0 && (size_t)moved != length)
        errno = code;
    return (size_t)moved == length ? 0 : -1;
}

static int store(struct cast_links *links, uint64_t offset, const void *bytes, size_t length)
{
    if (offset + length <= links->memory) {
        memcpy(links->log + offset, bytes, length);
        return 0;
    }
    if (links->spill < 0 && (links->spill = open_spill()) < 0)
        return -1;
    return whole(pwrite(links->spill, bytes, length, (off_t)offset), length, ENOSPC);
}

static int load(struct cast_links *links, uint64_t offset, void *bytes, size_t length)
{
    if (offset + length > links->memory)
        return whole(pread(links->spill, bytes, length, (off_t)offset), length, EIO);
    memcpy(bytes, links->log + offset, length);
    return 0;
}

int cast_links_add(struct cast_links *links, const struct stat *st, const char *path)
{
    uint64_t *head = bucket(links, st);
    struct node node = {*head, st->st_dev, st->st_ino, strlen(path) + 1};

    if (store(links, links->end, &node, sizeof(node)) ||
        store(links, links->end + sizeof(node), path, node.length))
        return -1;
    *head = links->end + 1;
    links->end += sizeof(node) + node.length;
    return 0;
}

int cast_links_find(struct cast_links *links, const struct stat *st, const char **path)
{
    struct node node;

    *path = NULL;
    for (uint64_t at = *bucket(links, st); at; at = node.next) {
        if (load(links, at - 1, &node, sizeof(node)))
            return -1;
        if (node.device == st->st_dev && node.inode == st->st_ino) {
            *path = links->path;
            return load(links, at - 1 + sizeof(node), links->path, node.length);
        }
    }
    return 0;
}
