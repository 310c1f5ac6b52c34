#include "publish.h"

#include "deadline.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    BATCH_BYTES = 64 << 20,
    BATCH_MS = 1000,    /* that a whole file waits for company */
    TARGET_WEIGHT = 16, /* counts targets as that many times their size, to bound their memory */
    FSYNC_COST = 256 << 10, /* about what a disk writes in the time that one more fsync takes */
    FEW_FILES = 8,
};

struct cast_publisher {
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    const atomic_bool *stop;
    uint64_t added, taken, done; /* items so far */
    uint64_t bytes;              /* of those that are added and not taken */
    bool finishing;
    atomic_bool failed;
    struct cast_error error; /* the thread's own until `failed` */
    size_t capacity;
    struct cast_item items[];
};

static struct cast_item *item_at(struct cast_publisher *p, uint64_t index)
{
    return &p->items[index % p->capacity];
}

static bool wanted(const struct cast_publisher *p)
{
    return !p->failed && !*p->stop;
}

static void fail(struct cast_publisher *p, const char *verb, const struct cast_item *item)
{
    if (p->failed)
        return;
    cast_fail_errno(&p->error, verb, cast_directory_path(item->directory, item->name).text);
    p->failed = true;
}

/* What the whole machine has yet to write; as much as can be if that is unknown. */
static uint64_t dirty_bytes(void)
{
    FILE *file = fopen("/proc/meminfo", "re");
    uint64_t total = 0;
    char line[128];

    if (!file)
        return UINT64_MAX;
    while (fgets(line, sizeof(line), file))
        if (strncmp(line, "Dirty:", 6) == 0 || strncmp(line, "Writeback:", 10) == 0)
            total += strtoull(strchr(line, ':') + 1, NULL, 10) << 10;
    fclose(file);
    return total;
}

/* One syncfs beats an fsync for each file, unless it has to wait for much that others wrote. */
static bool sync_together(struct cast_publisher *p, uint64_t first, uint64_t end)
{
    uint64_t files = 0;
    uint64_t bytes = 0;

    for (uint64_t i = first; i < end; i++) {
        files += item_at(p, i)->type == CAST_FILE;
        bytes += item_at(p, i)->bytes;
    }
    return files > FEW_FILES && dirty_bytes() < bytes + files * FSYNC_COST;
}

static void sync_batch(struct cast_publisher *p, uint64_t first, uint64_t end)
{
    bool together = sync_together(p, first, end);
    const struct cast_identity *synced = NULL;

    /* With all writes under way, the first fsync's journal commit serves the others. */
    for (uint64_t i = first; i < end && !together && wanted(p); i++)
        if (item_at(p, i)->type == CAST_FILE)
            sync_file_range(item_at(p, i)->draft.fd, 0, 0, SYNC_FILE_RANGE_WRITE);
    for (uint64_t i = first; i < end && wanted(p); i++) {
        const struct cast_item *item = item_at(p, i);
        const struct cast_identity *place = &item->directory->identity;
        int fd = item->draft.fd;

        if (item->type != CAST_FILE)
            continue;
        /* Network and FUSE file systems may not pass a syncfs on. */
        if (together && place->local && (!synced || synced->device != place->device)) {
            together = !syncfs(fd);
            synced = together ? place : NULL;
        }
        /* Before Linux 5.8, syncfs kept write errors to itself: ask each file. */
        if (synced && synced->device == place->device
                ? sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WAIT_AFTER)
                : fsync(fd))
            fail(p, "write", item);
    }
}

static int make_entry(struct cast_item *item)
{
    if (item->type == CAST_FILE)
        return cast_draft_name(item->directory, &item->draft, item->name);
    if (item->type == CAST_SYMLINK)
        return cast_make_symlink(item->directory, item->name, item->target, item->times);
    return cast_make_link(item->directory, item->name, item->target);
}

static void settle(struct cast_publisher *p, struct cast_item *item)
{
    if (item->type == CAST_LEAVE) {
        /* Even after a failure, for it may have been read-only before we came. */
        if (cast_directory_seal(item->directory))
            fail(p, "set the mode and times of", item);
        cast_directory_free(item->directory);
        return;
    }
    if (wanted(p) && !item->kept && make_entry(item))
        fail(p, "create", item);
    if (item->type == CAST_FILE)
        cast_draft_close(item->directory, &item->draft);
    free(item->target);
}

/* Half the capacity, so that the next batch fills while this one is synced. */
static bool batch_full(const struct cast_publisher *p)
{
    return p->added - p->taken >= p->capacity / 2 || p->bytes >= BATCH_BYTES;
}

/* Returns false when there will be no more. */
static bool take_batch(struct cast_publisher *p)
{
    struct timespec deadline = cast_deadline(BATCH_MS);
    bool more;

    pthread_mutex_lock(&p->lock);
    p->done = p->taken;
    while (!p->finishing && !batch_full(p))
        if (pthread_cond_clockwait(&p->changed, &p->lock, CLOCK_MONOTONIC, &deadline))
            break;
    more = !p->finishing || p->taken < p->added;
    p->taken = p->added;
    p->bytes = 0;
    pthread_cond_broadcast(&p->changed);
    pthread_mutex_unlock(&p->lock);
    return more;
}

static void *run(void *argument)
{
    struct cast_publisher *p = argument;

    while (take_batch(p)) {
        sync_batch(p, p->done, p->taken);
        for (uint64_t i = p->done; i < p->taken; i++)
            settle(p, item_at(p, i));
    }
    return NULL;
}

struct cast_publisher *cast_publisher_start(size_t capacity, const atomic_bool *stop)
{
    struct cast_publisher *p = calloc(1, sizeof(*p) + capacity * sizeof(p->items[0]));
    int code;

    if (!p)
        return NULL;
    p->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    p->changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    p->stop = stop;
    p->capacity = capacity;
    code = pthread_create(&p->thread, NULL, run, p);
    if (!code)
        return p;
    free(p);
    errno = code;
    return NULL;
}

static int outcome(const struct cast_publisher *p, struct cast_error *error)
{
    return p->failed ? cast_fail(error, "%s", p->error.text) : 0;
}

int cast_publish(struct cast_publisher *p, const struct cast_item *item, struct cast_error *error)
{
    pthread_mutex_lock(&p->lock);
    while (batch_full(p))
        pthread_cond_wait(&p->changed, &p->lock);
    *item_at(p, p->added++) = *item;
    p->bytes += item->target ? strlen(item->target) * TARGET_WEIGHT : item->bytes;
    if (batch_full(p))
        pthread_cond_broadcast(&p->changed);
    pthread_mutex_unlock(&p->lock);
    return outcome(p, error);
}

int cast_publisher_finish(struct cast_publisher *p, struct cast_error *error)
{
    int result;

    pthread_mutex_lock(&p->lock);
    p->finishing = true;
    pthread_cond_broadcast(&p->changed);
    pthread_mutex_unlock(&p->lock);
    pthread_join(p->thread, NULL);
    result = outcome(p, error);
    free(p);
    return result;
}
