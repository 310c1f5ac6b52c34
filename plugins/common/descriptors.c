#include "plugins/common/descriptors.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

#define CAPACITY(list) (sizeof((list)->numbers) / sizeof((list)->numbers[0]))

void descriptors_list(struct descriptors *list)
{
    DIR *directory = opendir("/proc/self/fd");

    list->count = 0;
    if (!directory)
        return;
    for (struct dirent *entry; list->count < CAPACITY(list) && (entry = readdir(directory));) {
        int fd = (int)strtol(entry->d_name, NULL, 10);

        if (*entry->d_name != '.' && fcntl(fd, F_GETFD) == 0)
            list->numbers[list->count++] = fd;
    }
    closedir(directory);
}

static bool is_listed(const struct descriptors *list, int fd)
{
    for (size_t i = 0; i < list->count; i++)
        if (list->numbers[i] == fd)
            return true;
    return false;
}

/* Sockets, and the likes of epoll, which have no type. The rest may be another thread's. */
static bool may_be_the_librarys(int fd)
{
    struct stat status;

    return !fstat(fd, &status) && (S_ISSOCK(status.st_mode) || !(status.st_mode & S_IFMT));
}

void descriptors_claim_new(const struct descriptors *before)
{
    struct descriptors now;

    if (before->count == CAPACITY(before))
        return;
    descriptors_list(&now);
    for (size_t i = 0; i < now.count; i++)
        if (!is_listed(before, now.numbers[i]) && may_be_the_librarys(now.numbers[i]))
            fcntl(now.numbers[i], F_SETFD, FD_CLOEXEC);
}

static bool has_end(int fd, bool far, const void *address, size_t length)
{
    struct sockaddr_storage end;
    struct sockaddr *name = (struct sockaddr *)&end;
    socklen_t size = sizeof(end);

    return !(far ? getpeername(fd, name, &size) : getsockname(fd, name, &size)) && size == length &&
           !memcmp(name, address, length);
}

void descriptors_claim_connections(const void *address, size_t length)
{
    struct descriptors now;

    descriptors_list(&now);
    for (size_t i = 0; i < now.count; i++)
        if (has_end(now.numbers[i], false, address, length) ||
            has_end(now.numbers[i], true, address, length))
            fcntl(now.numbers[i], F_SETFD, FD_CLOEXEC);
}
