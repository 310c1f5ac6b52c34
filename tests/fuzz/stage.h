/*
 * Runs a job of real contexts in the simulator while their messages are tampered with. Whatever
 * that leads to, once all have been cut off each must close, and leave nothing behind.
 */
#ifndef FUZZ_STAGE_H
#define FUZZ_STAGE_H

#include "tamper.h"
#include "tests/sim/sim.h"

enum { MAX_PLAYERS = 5, MAX_VARIANTS = 256 };

/* The input's first byte chooses the variant. Its other bits are the play's. */
enum { WITH_RDMA = 1 << 0, WITH_SHM = 1 << 1, FIRST_OF_PLAY = 1 << 2 };

struct play {
    unsigned layers; /* enum layer */
    unsigned players, variants;
    /* For each, from its open to its close. Players 0 and 1 share a host. */
    void (*act)(uint32_t id, unsigned variant);
};

extern const struct play play; /* each target has its own */

/* Evaluates to whether it worked, which it must in a rehearsal. */
#define TRY(call) stage_try(call, #call)
bool stage_try(fanwire_status status, const char *call);
extern bool stage_rehearsing;

/* For a member of a job of `size` that meets at rank 0. FANWIRE_NOBODY asks for an id. */
fanwire_config *stage_configure(uint32_t id, unsigned size);
/* Frees the configuration. Returns NULL if it fails. */
fanwire_context *stage_open(fanwire_config *config);
/* Makes progress until `ready`, and returns true; or until this player has been cut off. */
bool stage_wait(fanwire_context *context, bool (*ready)(void *user), void *user);
/* Counts this player in, and waits until so many have been. Counts start at 0 in each run. */
bool stage_meet(fanwire_context *context, unsigned count);
void stage_pause(fanwire_context *context, uint64_t duration);
/* As if it had been killed. It goes on, so that it can close. */
void stage_die(void);
/* Reads them all, for the sanitizer to see. */
void stage_look_at(const void *bytes, size_t length);

/* taps.c */
void taps_install(fanwire_context *context);
void taps_reset(void);

#endif
