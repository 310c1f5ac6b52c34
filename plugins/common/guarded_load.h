/*
 * Loads a library that takes liberties with its process, and takes them back.
 *
 * Fabric libraries install signal handlers and set environment variables, from their constructors
 * and from some of their calls. Whatever happens to either between guard_enter and guard_leave is
 * undone, whichever thread did it, so keep that stretch short.
 */
#ifndef FANWIRE_GUARDED_LOAD_H
#define FANWIRE_GUARDED_LOAD_H

#include <fanwire/plugin.h>
#include <signal.h>

struct guard {
    struct sigaction actions[NSIG];
    stack_t signal_stack;
    char **environment;
};

/* A function to look up, and the function pointer that receives it. */
struct guarded_symbol {
    const char *name;
    const char *version; /* NULL for the default */
    void *pointer;
};

/*
 * `defaults` is NULL, or names and values in turn, ended by NULL: variables that hold until
 * guard_leave unless the user has set them. A plugin's guards exclude each other and do not nest.
 * After a failure there is nothing to leave.
 */
fanwire_status guard_enter(const struct fanwire_host *host, struct guard *guard,
                           const char *const *defaults);
void guard_leave(struct guard *guard);

/* Fails if libibverbs, which a fabric library starts for any device, would print a warning. */
fanwire_status guard_check_memlock(const struct fanwire_host *host);

/*
 * Inside a guard, opens `file` for the life of the process and looks up `symbols`, which end with
 * one without a name. `scope` is RTLD_LOCAL or RTLD_GLOBAL.
 */
fanwire_status guarded_load(const struct fanwire_host *host, const char *file, int scope,
                            const struct guarded_symbol *symbols);

#endif
