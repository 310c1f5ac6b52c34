/*
 * `fanwire cast` on a slow disk, so that the system tests can act in the middle of a cast.
 *
 *     cast_slow read SRC DST    reads 2.5 MiB a second, after the first 8 MiB
 *     cast_slow sync SRC DST    creates the file "syncing", and syncs only once that is gone
 */
#include "contrib/cli/cli.h"

#include <fcntl.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool slow_read, slow_sync;

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved */
ssize_t pread(int fd, void *bytes, size_t length, off_t offset)
{
    if (slow_read && offset > 8 << 20)
        usleep(100000);
    return syscall(SYS_pread64, fd, bytes, length, offset);
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved */
int fsync(int fd)
{
    if (slow_sync) {
        slow_sync = false;
        close(open("syncing", O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
        while (!access("syncing", F_OK))
            usleep(10000);
    }
    return (int)syscall(SYS_fsync, fd);
}

int main(int argc, char **argv)
{
    if (argc < 2)
        return CLI_USAGE;
    slow_read = strcmp(argv[1], "read") == 0;
    slow_sync = strcmp(argv[1], "sync") == 0;
    return cli_cast(argc - 1, argv + 1);
}
