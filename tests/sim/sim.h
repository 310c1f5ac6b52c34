/* What the modes of the simulator share. */
#ifndef SIM_H
#define SIM_H

#include "world/world.h"

#include <fanwire/fanwire.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MUST(call) ((call) ? sim_fail("%s: %s", #call, fanwire_last_error()) : (void)0)

/* context.c */
/* For the running process, which is member `id`. */
fanwire_config *context_configure(uint32_t id);
void context_set(fanwire_config *config, const char *option, const char *format, ...) PRINTF(3);
void context_add_member(fanwire_config *config, uint32_t id, size_t node);
/* Frees the configuration. */
fanwire_context *context_open(fanwire_config *config);
/* Sleeps until there is progress to make, or until `deadline`, and then takes one step. */
void context_turn(fanwire_context *context, uint64_t deadline);

/* schedules/run.c */
struct tally {
    uint64_t schedules, members, faults, deliveries, reports, events;
};

/* Returns a digest of all that has happened. */
uint64_t schedule_run(uint64_t seed, struct tally *tally);

/* scale.c */
struct scale_options {
    uint64_t members, length, objects;
    enum fanwire_algorithm algorithm;
    uint64_t rate;       /* of the links, if it is less than the devices say; or 0 */
    uint64_t kill, slow; /* a receiver's id, or 0 */
};

void scale_print_heading(void);
/* Returns whether the figures are within their bounds. */
bool scale_run(const struct scale_options *options);

#endif
