/*
 * Keeps the two ends of a connection from being inside the shm provider at the same time.
 *
 * Before libfabric 2 that provider may spin on a lock that its peer holds throughout a copy, so a
 * peer that is frozen or killed there would hang us; and two ends in one process share a mapping,
 * which the first to close takes from under the other. Each end has a gate in shared memory, and
 * passes both, without waiting, around every call.
 */
#ifndef FANWIRE_LIBFABRIC_GATE_H
#define FANWIRE_LIBFABRIC_GATE_H

#include "wire.h"

struct lf_gate;

/* All zeros for an endpoint of any other provider, which may always enter. */
struct lf_gates {
    struct lf_gate *own, *peers;
    bool own_first;
    bool one_process;
    bool in_use; /* else the ends need no keeping apart, and the gates only show who has left */
    uint32_t process;
    int watch; /* a descriptor of the peer's process, while `peers` is set */
};

/* These two return 0 or a negative errno. */
int lf_gates_create(struct lf_gates *gates, const struct lf_address *own);
int lf_gates_join(struct lf_gates *gates, const struct lf_address *peer, enum fanwire_role role,
                  bool provider_locks);

/* Once the peer has joined, takes away the names of our files, so that none can be left behind. */
void lf_gates_unlink(const struct lf_gates *gates, const struct lf_address *own);

bool lf_gates_enter(const struct lf_gates *gates);
void lf_gates_leave(const struct lf_gates *gates);

/* Whether the peer has closed its end, or has ended. */
bool lf_gates_deserted(const struct lf_gates *gates);

/* Comes before the provider's endpoint is closed. */
void lf_gates_close(struct lf_gates *gates, const struct lf_address *own);

#endif
