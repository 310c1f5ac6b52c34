/* Copies of more than the cache holds. */
#ifndef FW_COPY_H
#define FW_COPY_H

#include <stddef.h>

/* Does not first read its destination into the cache, nor leave it there. */
void fw_copy_past_cache(void *to, const void *from, size_t length);

/* Like memcpy, but goes past the cache once this thread has copied much end to end. */
void *fw_copy_arrival(void *to, const void *from, size_t length);

/* Like memcpy, into a buffer that is reused and that another processor is about to read. */
void *fw_copy_staged(void *to, const void *from, size_t length);

#endif
