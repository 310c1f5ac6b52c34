/* Where devices and memory lie, seen from the thread that opened the context. */
#ifndef FW_LOCALITY_H
#define FW_LOCALITY_H

#include "base.h"

#include <sched.h>

/* A thread that is not bound has nothing to choose, and then the topology is never loaded. */
struct fw_locality {
    cpu_set_t binding;
    bool bound, tried;
    struct hwloc_topology *topology;
    struct hwloc_bitmap_s *processors; /* the binding */
};

enum fw_distance {
    FW_NEAR,     /* the thread runs only on processors beside the device */
    FW_ANYWHERE, /* on some of them, or nothing is known */
    FW_PACKAGE,  /* on none, but in the same package */
    FW_FAR,
};

enum { FW_LIST_SIZE = 256 };

void fw_locality_init(struct fw_locality *locality);
void fw_locality_free(struct fw_locality *locality);

/* `pci` may be NULL. */
enum fw_distance fw_locality_distance(struct fw_locality *locality, const char *pci);
/* Returns false if the device's place is not known. */
bool fw_locality_describe(struct fw_locality *locality, const char *pci, char nodes[FW_LIST_SIZE],
                          char processors[FW_LIST_SIZE]);

/* Asks that untouched pages come from the thread's NUMA nodes, whichever process touches them
 * first. */
void fw_locality_place(struct fw_locality *locality, void *address, size_t length);

/* Which of `count` equally good devices a member takes. */
unsigned fw_locality_spread(uint32_t id, unsigned count);

#endif
