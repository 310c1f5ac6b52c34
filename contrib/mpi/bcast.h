/* MPI_Bcast, for component.c and pmpi.c. */
#ifndef MPI_BCAST_H
#define MPI_BCAST_H

#include "host.h"
#include "settings.h"

/* What is kept for a communicator, from its first broadcast that Fanwire might carry. */
struct bcast_state;

/* Whether a broadcast can go straight to the host. This is all that a short one pays for. */
static inline bool bcast_passes(uint64_t length)
{
    return length < settings.least && !settings.report;
}

/*
 * For a call with valid arguments on an intracommunicator, whose data is `length` bytes when
 * packed. *state is the communicator's, and NULL at first.
 */
int bcast(struct bcast_state **state, const struct call *call, uint64_t length);

/* When the communicator is freed. NULL is ignored. */
void bcast_free(struct bcast_state *state);

/* When MPI ends: closes what communicators that were never freed still hold, and reports. */
void bcast_finish(void);

#endif
