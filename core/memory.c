/* Memory that peers on this host can map. */
#include "region.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/mman.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25 /* since Linux 6.1 */
#endif

void fw_memory_free(const struct fw_memory *memory)
{
    if (memory->address)
        munmap(memory->address, memory->size);
    if (memory->fd >= 0)
        close(memory->fd);
}

/* A huge page can be mapped only at a multiple of its size. */
static void *map_aligned(int fd, size_t size, size_t page)
{
    uint8_t *room = mmap(NULL, size + page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), *start;
    int error;

    if (room == MAP_FAILED)
        return NULL;
    start = room + -(uintptr_t)room % page;
    if (mmap(start, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0) == MAP_FAILED) {
        error = errno;
        munmap(room, size + page);
        errno = error;
        return NULL;
    }
    if (start > room)
        munmap(room, start - room);
    munmap(start + size, room + page - start);
    return start;
}

/*
 * Sealed, so that no process that maps it can be given a SIGBUS by another. The size is a multiple
 * of `page`, or of the file's own if that is 0. Returns 0 or the error.
 */
static int create(size_t length, unsigned flags, size_t page, struct fw_memory *memory)
{
    struct stat file;
    int error;

    *memory =
        (struct fw_memory){.fd = memfd_create("fanwire", MFD_CLOEXEC | MFD_ALLOW_SEALING | flags)};
    if (memory->fd >= 0 && !fstat(memory->fd, &file)) {
        page = page ? page : (size_t)file.st_blksize;
        memory->size = (length + page - 1) / page * page;
        if (!ftruncate(memory->fd, (off_t)memory->size) &&
            !fcntl(memory->fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) &&
            (memory->address = map_aligned(memory->fd, memory->size, page)))
            return 0;
    }
    error = errno;
    fw_memory_free(memory);
    return error ? error : ENOMEM;
}

static size_t transparent_page_size(void)
{
    FILE *file = fopen("/sys/kernel/mm/transparent_hugepage/hpage_pmd_size", "re");
    char line[32];
    size_t size = file && fgets(line, sizeof(line), file) ? strtoul(line, NULL, 10) : 0;

    if (file)
        fclose(file);
    return size;
}

/* The kernel collapses only what has at least one small page. */
static int collapse(const struct fw_memory *memory, size_t page)
{
    int error = EAGAIN;

    for (size_t at = 0; at < memory->size; at += page)
        ((volatile uint8_t *)memory->address)[at] = 0;
    for (int tries = 0; tries < 8 && error == EAGAIN; tries++)
        error = madvise(memory->address, memory->size, MADV_COLLAPSE) ? errno : 0;
    return error;
}

static int create_contiguous(fanwire_context *context, size_t length, struct fw_memory *memory)
{
    size_t page;
    int error;

    if (!create(length, MFD_HUGETLB, 0, memory)) {
        fw_locality_place(&context->locality, memory->address, memory->size);
        return 0;
    }
    if (!(page = transparent_page_size()))
        return ENOTSUP;
    if ((error = create(length, 0, page, memory)))
        return error;
    fw_locality_place(&context->locality, memory->address, memory->size);
    if ((error = collapse(memory, page)))
        fw_memory_free(memory);
    return error;
}

fanwire_status fw_memory_allocate(fanwire_context *context, size_t length, bool contiguous,
                                  struct fw_memory *memory)
{
    int error = length > INT64_MAX / 2 ? ENOMEM
                : contiguous           ? create_contiguous(context, length, memory)
                                       : create(length, 0, sysconf(_SC_PAGESIZE), memory);

    if (error == EMFILE)
        return fw_fail(FANWIRE_ERR_SYSTEM, "cannot allocate shared memory: %s; raise `ulimit -n`",
                       strerror(error));
    if (error && contiguous)
        return fw_fail(FANWIRE_ERR_NO_MEMORY,
                       "cannot allocate %zu bytes of huge pages: the pool has too few, and none "
                       "can be made (%s); raise `sysctl vm.nr_hugepages`",
                       length, strerror(error));
    if (error)
        return fw_fail(FANWIRE_ERR_NO_MEMORY, "cannot allocate %zu bytes of shared memory: %s",
                       length, strerror(error));
    if (!contiguous)
        fw_locality_place(&context->locality, memory->address, length);
    return FANWIRE_OK;
}
