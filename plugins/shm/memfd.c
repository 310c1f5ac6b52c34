#include "memfd.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#endif

int shm_memfd_create(size_t size)
{
    int fd = memfd_create("fanwire-rings", MFD_CLOEXEC | MFD_ALLOW_SEALING);

    if (fd < 0)
        return -errno;
    if (ftruncate(fd, (off_t)size) ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)) {
        int error = errno;

        close(fd);
        return -error;
    }
    return fd;
}

int shm_memfd_check(int fd, uint64_t offset, uint64_t length)
{
    /* The seal comes first: until it is there, the size means nothing. */
    int seals = fcntl(fd, F_GET_SEALS);
    struct stat file;

    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &file))
        return -EBADF;
    if (!length || length > SIZE_MAX / 2 || offset > (uint64_t)file.st_size ||
        length > (uint64_t)file.st_size - offset)
        return -ERANGE;
    return 0;
}

int shm_memfd_map(int fd, uint64_t offset, uint64_t length, bool writable,
                  struct shm_mapping *mapping)
{
    int error = shm_memfd_check(fd, offset, length);
    struct statfs system;

    if (error)
        return error;
    if (fstatfs(fd, &system))
        return -errno;

    /* A file of huge pages can be mapped and unmapped only in whole ones. */
    size_t page = (size_t)system.f_bsize;
    size_t lead = offset % page;
    size_t size = (lead + length + page - 1) / page * page;
    char *base = mmap(NULL, size, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED, fd,
                      (off_t)(offset - lead));

    if (base == MAP_FAILED)
        return -errno;
    *mapping = (struct shm_mapping){.bytes = base + lead, .base = base, .size = size};
    return 0;
}

void shm_memfd_unmap(struct shm_mapping *mapping)
{
    if (mapping->base)
        munmap(mapping->base, mapping->size);
    *mapping = (struct shm_mapping){};
}

bool shm_memfd_populate(void *start, size_t length)
{
    size_t lead = (uintptr_t)start % (size_t)getpagesize();

    /*
     * Read faults map many pages at a time, and writably where the mapping allows. EINVAL is Linux
     * before 5.14, where the pages come on first touch.
     */
    return !madvise((char *)start - lead, lead + length, MADV_POPULATE_READ) || errno == EINVAL;
}
