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

/* Like malloc, for the pool's one size. A block that is not given back may be freed. */
static inline void *fw_pool_take(struct fw_pool *pool, size_t size)
{
    struct fw_spare *spare = pool->first;

    if (!spare)
        return malloc(size);
    pool->first = spare->next;
    pool->count--;
    return spare;
}

static inline void fw_pool_give(struct fw_pool *pool, void *block)
{
    struct fw_spare *spare = block;

    if (pool->count == FW_POOL_LIMIT) {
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
        free(fw_pool_take(pool, 0));
}

#endif
