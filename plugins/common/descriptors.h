/*
 * Fabric libraries open descriptors that survive an exec, so that a host's child would keep their
 * connections and ports alive. These calls find them and mark them close-on-exec.
 */
#ifndef FANWIRE_DESCRIPTORS_H
#define FANWIRE_DESCRIPTORS_H

#include <stddef.h>

/* The descriptors that an exec would leave open. A process with more than these wants no help. */
struct descriptors {
    size_t count;
    int numbers[256];
};

/* Call these two closely around a call of the library's. Files and pipes are never claimed. */
void descriptors_list(struct descriptors *list);
void descriptors_claim_new(const struct descriptors *before);

/* Claims the sockets that have `address`, a sockaddr, at either end. Other bytes match nothing. */
void descriptors_claim_connections(const void *address, size_t length);

#endif
