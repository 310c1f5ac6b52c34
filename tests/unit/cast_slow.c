/*
 * `fanwire cast` on a slow disk, so that the system tests can act in the middle of a cast.
 *
 *     cast_slow read SRC DST     reads 2.5 MiB a second after 8 MiB, unless there is a file "hurry"
 *     cast_slow write SRC DST    creates the file "stalled", and writes only once that is gone
 *     cast_slow sync SRC DST     likewise, to sync
 *     cast_slow compare SRC DST  likewise, to read
 */
#include "contrib/cli/cli.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static const char *mode;

static void stall_at(const char *step)
{
    static atomic_bool has_stalled;

    if (strcmp(mode, step) != 0 || atomic_exchange(&has_stalled, true))
        return;
    close(open("stalled", O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
    while (!access("stalled", F_OK))
        usleep(10000);
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved */
ssize_t pread(int fd, void *bytes, size_t length, off_t offset)
{
    stall_at("compare");
    if (strcmp(mode, "read") == 0 && offset > 8 << 20 && access("hurry", F_OK))
        usleep(100000);
    return syscall(SYS_pread64, fd, bytes, length, offset);
}

ssize_t pwrite(int fd, const void *bytes, size_t length, off_t offset)
{
    stall_at("write");
    return syscall(SYS_pwrite64, fd, bytes, length, offset);
}

int fsync(int fd)
{
    stall_at("sync");
    return (int)syscall(SYS_fsync, fd);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

int main(int argc, char **argv)
{
    if (argc < 2)
        return CLI_USAGE;
    mode = argv[1];
    return cli_cast(argc - 1, argv + 1);
}
