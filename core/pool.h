/* Freed blocks of one size, kept for reuse: malloc would be a quarter of a small object's cost. */
#ifndef FW_POOL_H
#define FW_POOL_H

#include <stdlib.h>

#ifdef __SANITIZE_ADDRESS__
enum { FW_POOL_LIMIT = 0 }; /* reuse would hide a use after free */
#else
enum { FW_POOL_LIMIT = 256 };
#endif

/* Zero is an empty one. */
struct fw_pool {
    struct fw_spare {
        struct fw_spare *next;
    } *first;
    unsigned count;
};

/* Like malloc. Those of at most `small` bytes, the pool's one size, come from it. */
static inline void *fw_pool_take(struct fw_pool *pool, size_t size, size_t small)
{
    struct fw_spare *spare = pool->first;

    if (size > small || !spare)
        return malloc(size > small ? size : small);
    pool->first = spare->next;
    pool->count--;
    return spare;
}

/* With the sizes that it was taken with. A block may be freed instead. */
static inline void fw_pool_give(struct fw_pool *pool, void *block, size_t size, size_t small)
{
    struct fw_spare *spare = block;

    if (size > small || pool->count == FW_POOL_LIMIT) {
        free(block);
        return;
    }
    spare->next = pool->first;
    pool->first = spare;
    pool->count++;
}

static inline void fw_pool_free(struct fw_pool *pool)
{
    while (pool->first)
        free(fw_pool_take(pool, 0, 0));
}

#endif
