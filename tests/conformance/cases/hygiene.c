/* What a plugin leaves behind in its host's process. */
#include "../side.h"

#include <dirent.h>
#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

enum { MAX_ROUNDS = 10 };

/* There when the suite is built with a sanitizer, whose allocator mallinfo2 knows nothing of. */
[[gnu::weak]] size_t __sanitizer_get_current_allocated_bytes(void);

/* Frames, keys and a transfer, on an endpoint that stays open. */
static struct link *use_everything(void)
{
    struct link *link = link_connect();

    exchange_frames(link, 30);
    if (side.capabilities & NEEDS_KEYS) {
        struct transfer transfer = {.read = side.capabilities & FANWIRE_CAP_READ, .length = 100};

        transfer.local = region_new(8192, REGION_REMOTE | REGION_LOCAL_WRITE | REGION_MEMFD);
        key_export(link, transfer.local);
        transfer.key = key_import(link);
        if (side.capabilities & NEEDS_TRANSFER)
            complete_transfer(&transfer);
    }
    allow_failure(link);
    return link;
}

static void cycle_endpoints(void)
{
    struct link *link = use_everything();

    link_create(side.workers[0]);
    try_send(link, 0);
    close_links();
    free_regions();
    meet();
}

static void cycle_worker(void)
{
    open_worker(side.device->name);
    cycle_endpoints();
    close_workers();
}

/* Counts the numbered entries of a directory in /proc, after showing each to `visit`. */
static size_t for_each_in(const char *path, void (*visit)(int number))
{
    DIR *directory = opendir(path);
    size_t count = 0;

    require(directory, "cannot list %s", path);
    for (const struct dirent *entry; (entry = readdir(directory));) {
        if (*entry->d_name == '.')
            continue;
        if (visit)
            visit((int)strtol(entry->d_name, NULL, 10));
        count++;
    }
    closedir(directory);
    return count;
}

static size_t descriptors(void)
{
    return for_each_in("/proc/self/fd", NULL);
}

static size_t threads(void)
{
    return for_each_in("/proc/self/task", NULL);
}

/* glibc counts its per-thread cache as in use, so the cache is filled before each reading. */
static size_t heap_bytes(void)
{
    struct mallinfo2 heap;

    if (__sanitizer_get_current_allocated_bytes)
        return __sanitizer_get_current_allocated_bytes();
    for (size_t size = 24; size <= 1032; size += 16) {
        void *volatile blocks[16];

        for (size_t i = 0; i < COUNT(blocks); i++)
            blocks[i] = malloc(size);
        for (size_t i = 0; i < COUNT(blocks); i++)
            free(blocks[i]);
    }
    heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

/* A sanitizer holds on to private mappings that have been freed. */
static size_t mapped_bytes(void)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    char line[PATH_MAX + 128], *rest;
    size_t total = 0;

    require(maps, "cannot read /proc/self/maps");
    while (fgets(line, sizeof(line), maps)) {
        size_t start = strtoull(line, &rest, 16), end = strtoull(rest + 1, &rest, 16);

        if (rest[4] == 's' || (!__sanitizer_get_current_allocated_bytes && !strchr(rest, '[')))
            total += end - start;
    }
    fclose(maps);
    return total;
}

/* Libraries keep pools and caches, so only what grows in every round is a leak. */
static void require_no_growth(void (*cycle)(void))
{
    static const struct {
        const char *name;
        size_t (*measure)(void);
    } meters[] = {{"descriptors", descriptors},
                  {"threads", threads},
                  {"bytes of heap", heap_bytes},
                  {"bytes of mappings", mapped_bytes}};
    size_t readings[COUNT(meters)] = {}, growth[COUNT(meters)];
    unsigned growing = (1 << COUNT(meters)) - 1;

    for (int round = 0; round < MAX_ROUNDS && swap_number(growing) | growing; round++) {
        cycle();
        for (size_t i = 0; i < COUNT(meters); i++) {
            size_t reading = meters[i].measure();

            if (round && reading <= readings[i])
                growing &= ~(1U << i);
            growth[i] = reading - readings[i];
            readings[i] = reading;
        }
    }
    for (size_t i = 0; i < COUNT(meters); i++)
        if (growing & 1U << i)
            print_error("the last round added %zu %s\n", growth[i], meters[i].name);
    require(!growing, "each of %d rounds leaks", MAX_ROUNDS);
}

static void endpoints_leak_nothing(void)
{
    require_no_growth(cycle_endpoints);
}

static void workers_leak_nothing(void)
{
    close_workers();
    require_no_growth(cycle_worker);
}

static void set_close_on_exec(int fd)
{
    fcntl(fd, F_SETFD, FD_CLOEXEC);
}

static void require_close_on_exec(int fd)
{
    char path[64], target[PATH_MAX] = "";

    snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
    require(fcntl(fd, F_GETFD) || readlink(path, target, sizeof(target) - 1) < 0,
            "descriptor %d (%s) is not close-on-exec", fd, target);
}

static void descriptors_close_on_exec(void)
{
    for_each_in("/proc/self/fd", set_close_on_exec);
    prepare();
    use_everything();
    link_create(side.workers[0]);
    for_each_in("/proc/self/fd", require_close_on_exec);
}

static void signals_are_left_alone(void)
{
    struct sigaction before[NSIG] = {}, after;
    sigset_t mask_before, mask_after;

    pthread_sigmask(SIG_SETMASK, NULL, &mask_before);
    for (int number = 1; number < NSIG; number++)
        sigaction(number, NULL, &before[number]);
    prepare();
    use_everything();
    pthread_sigmask(SIG_SETMASK, NULL, &mask_after);
    for (int number = 1; number < NSIG; number++) {
        require(sigaction(number, NULL, &after) || after.sa_handler == before[number].sa_handler,
                "the handler of signal %d (%s) was changed", number, strsignal(number));
        require(sigismember(&mask_before, number) == sigismember(&mask_after, number),
                "signal %d (%s) was blocked or unblocked", number, strsignal(number));
    }
}

static bool is_among(const char *variable, char *const *list)
{
    while (*list && strcmp(*list, variable) != 0)
        list++;
    return *list;
}

/* glibc never frees or overwrites the text of a variable, so the pointers are copy enough. */
static void environment_is_left_alone(void)
{
    size_t count = 0;
    char **before;

    while (environ[count])
        count++;
    before = memcpy(allocate((count + 1) * sizeof(char *)), environ, count * sizeof(char *));
    prepare();
    use_everything();
    for (char **it = environ; *it; it++)
        require(is_among(*it, before), "%.*s was set", (int)strcspn(*it, "="), *it);
    for (char **it = before; *it; it++)
        require(is_among(*it, environ), "%.*s was unset", (int)strcspn(*it, "="), *it);
    free(before);
}

const struct test hygiene_tests[] = {
    TEST(endpoints_leak_nothing, 0),
    TEST(workers_leak_nothing, 0),
    TEST(descriptors_close_on_exec, NEEDS_UNLOADED),
    TEST(signals_are_left_alone, NEEDS_UNLOADED),
    TEST(environment_is_left_alone, NEEDS_UNLOADED),
    {0},
};
