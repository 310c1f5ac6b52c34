/* A Fanwire context and group for one communicator. Every wait here keeps MPI progressing. */
#ifndef MPI_CARRIER_H
#define MPI_CARRIER_H

#include "host.h"

/* Of one process at a time: each has two threads, some descriptors and perhaps a ring. */
enum { CARRIER_LIMIT = 16 };

struct carrier;

/* Collective. If any rank cannot take part, one says why and all get NULL. */
struct carrier *carrier_open(MPI_Comm comm);

/* Not collective. NULL is ignored. */
void carrier_close(struct carrier *carrier);

/*
 * Collective. Returns MPI_SUCCESS, or an error class for the caller to raise, having said why. A
 * rank that cannot supply the bytes passes NULL, so that the others do not wait for it, and gets
 * MPI_ERR_BUFFER.
 */
int carrier_bcast(struct carrier *carrier, int root, void *bytes, uint64_t length);

#endif
