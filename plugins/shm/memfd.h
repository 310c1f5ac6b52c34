/* Memory files that cannot shrink, so that touching a mapping of one never raises SIGBUS. */
#ifndef SHM_MEMFD_H
#define SHM_MEMFD_H

#include <stddef.h>
#include <stdint.h>

struct shm_mapping {
    void *bytes; /* the first that was asked for */
    void *base;  /* of the whole pages around them; NULL if nothing is mapped */
    size_t size;
};

/* Those that return int give a negative errno on failure. */

/* Returns the descriptor of a sealed file of zeros. */
int shm_memfd_create(size_t size);

/* -EBADF unless the file is sealed against shrinking, -ERANGE unless it holds the range. */
int shm_memfd_check(int fd, uint64_t offset, uint64_t length);

/* Checks and maps. The descriptor may be closed afterwards. */
int shm_memfd_map(int fd, uint64_t offset, uint64_t length, bool writable,
                  struct shm_mapping *mapping);
void shm_memfd_unmap(struct shm_mapping *mapping);

/* Faults in part of a mapping. False if the pages cannot be had. */
bool shm_memfd_populate(void *start, size_t length);

#endif
