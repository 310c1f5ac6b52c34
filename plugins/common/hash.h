/* FNV-1a. It tells accidents apart, and is no defence against a forger. */
#ifndef FANWIRE_PLUGINS_HASH_H
#define FANWIRE_PLUGINS_HASH_H

#include <stddef.h>
#include <stdint.h>

#define HASH_START UINT64_C(0xcbf29ce484222325)

static inline uint64_t hash_add(uint64_t hash, const void *bytes, size_t length)
{
    for (size_t i = 0; i < length; i++)
        hash = (hash ^ ((const uint8_t *)bytes)[i]) * 0x100000001b3;
    return hash;
}

#endif
