#include "plugins/common/guarded_load.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* The strings themselves need no copy: the C library never frees or rewrites one. */
static char **copy_environment(void)
{
    size_t count = 0;
    while (environ && environ[count])
        count++;
    char **copy = (char **)calloc(count + 1, sizeof(*copy));
    for (size_t i = 0; copy && i < count; i++)
        copy[i] = environ[i];
    return copy;
}

static char *find_variable(char **environment, const char *entry)
{
    size_t length = strcspn(entry, "=") + 1;
    for (; environment && *environment; environment++)
        if (strncmp(*environment, entry, length) == 0)
            return *environment;
    return NULL;
}

/* Writes only what differs, since other threads may be reading the environment. */
static void restore_environment(char **saved)
{
    for (size_t i = 0; environ && environ[i];) {
        const char *entry = environ[i];
        if (!find_variable(saved, entry)) {
            char *name = strndup(entry, strcspn(entry, "="));
            if (name)
                unsetenv(name);
            free(name);
        }
        if (environ[i] == entry)
            i++;
    }
    for (char **entry = saved; *entry; entry++)
        if (find_variable(saved, *entry) == *entry && find_variable(environ, *entry) != *entry)
            putenv(*entry);
}

static void restore_signals(const struct guard *guard)
{
    for (int number = 1; number < NSIG; number++) {
        const struct sigaction *saved = &guard->actions[number];
        struct sigaction now;
        /* Setting an unchanged action again could discard a pending signal. */
        if (sigaction(number, NULL, &now) == 0 &&
            (now.sa_handler != saved->sa_handler || now.sa_flags != saved->sa_flags))
            sigaction(number, saved, NULL);
    }
    sigaltstack(&guard->signal_stack, NULL);
}

fanwire_status guard_enter(const struct fanwire_host *host, struct guard *guard,
                           const char *const *defaults)
{
    pthread_mutex_lock(&lock);
    *guard = (struct guard){.environment = copy_environment()};
    if (!guard->environment) {
        pthread_mutex_unlock(&lock);
        return host->fail(host, FANWIRE_ERR_NO_MEMORY, "no memory for a copy of the environment");
    }
    for (int number = 1; number < NSIG; number++)
        sigaction(number, NULL, &guard->actions[number]);
    sigaltstack(NULL, &guard->signal_stack);

    for (; defaults && *defaults; defaults += 2) {
        if (setenv(defaults[0], defaults[1], 0) != 0) {
            guard_leave(guard);
            return host->fail(host, FANWIRE_ERR_NO_MEMORY, "no memory to set %s", defaults[0]);
        }
    }
    return FANWIRE_OK;
}

void guard_leave(struct guard *guard)
{
    restore_signals(guard);
    restore_environment(guard->environment);
    free((void *)guard->environment);
    pthread_mutex_unlock(&lock);
}

fanwire_status guard_check_memlock(const struct fanwire_host *host)
{
    struct rlimit limit;

    if (!geteuid() || getrlimit(RLIMIT_MEMLOCK, &limit) || limit.rlim_cur > 32 << 10)
        return FANWIRE_OK;
    return host->fail(host, FANWIRE_ERR_NO_MEMORY,
                      "cannot start within %ju KiB of locked memory; raise the memlock limit "
                      "(`ulimit -l`)",
                      (uintmax_t)limit.rlim_cur >> 10);
}

fanwire_status guarded_load(const struct fanwire_host *host, const char *file, int scope,
                            const struct guarded_symbol *symbols)
{
    /* Unloading would leave its threads, exit handlers and hooks pointing at nothing. */
    void *library = dlopen(file, RTLD_NOW | RTLD_NODELETE | scope);
    if (!library)
        return host->fail(host, FANWIRE_ERR_UNSUPPORTED, "%s; install it or set LD_LIBRARY_PATH",
                          dlerror());
    for (; symbols->name; symbols++) {
        void *found = symbols->version ? dlvsym(library, symbols->name, symbols->version)
                                       : dlsym(library, symbols->name);
        if (!found)
            return host->fail(host, FANWIRE_ERR_UNSUPPORTED, "%s lacks %s; install a newer one",
                              file, symbols->name);
        memcpy(symbols->pointer, (void *)&found, sizeof(found));
    }
    return FANWIRE_OK;
}
