#include "tidy.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

void ucx_tidy_begin(struct ucx_tidy *tidy)
{
    sigset_t all;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &tidy->mask);
    descriptors_list(&tidy->before);
}

static bool is_new(const struct ucx_tidy *tidy, int fd)
{
    const int *numbers = tidy->before.numbers, *end = numbers + tidy->before.count;

    while (numbers < end && *numbers != fd)
        numbers++;
    return numbers == end;
}

/* Its segments, and the pipe that wakes its thread. A pipe that is meant for a child blocks. */
static bool is_file_of_ucx(int fd)
{
    char link[32], target[256] = "";

    snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
    return readlink(link, target, sizeof(target) - 1) > 0 &&
           (strstr(target, "/ucx_shm_") ||
            (!strncmp(target, "pipe:", strlen("pipe:")) && fcntl(fd, F_GETFL) & O_NONBLOCK));
}

static void note_if_listening(int fd, struct ucx_listener *listener)
{
    int listens = 0;
    socklen_t size = sizeof(listens);

    if (getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &size) || !listens)
        return;
    size = sizeof(listener->address);
    if (!getsockname(fd, (struct sockaddr *)&listener->address, &size))
        listener->length = size;
}

void ucx_tidy_end(const struct ucx_tidy *tidy, struct ucx_listener *listener)
{
    struct descriptors now;

    descriptors_list(&now);
    for (size_t i = 0; i < now.count; i++) {
        int fd = now.numbers[i];

        if (!is_new(tidy, fd))
            continue;
        if (is_file_of_ucx(fd))
            fcntl(fd, F_SETFD, FD_CLOEXEC);
        else if (listener)
            note_if_listening(fd, listener);
    }
    descriptors_claim_new(&tidy->before);
    pthread_sigmask(SIG_SETMASK, &tidy->mask, NULL);
}

void ucx_tidy_accepted(struct ucx_listener *listener)
{
    if (listener->length)
        descriptors_claim_connections(&listener->address, listener->length);
    listener->length = 0;
}
