/* For plugins that wrap another, which they find through LD_LIBRARY_PATH. */
#ifndef MOCKS_INNER_H
#define MOCKS_INNER_H

#include <dlfcn.h>
#include <fanwire/plugin.h>
#include <stdio.h>

static const struct fanwire_plugin *inner;
static const struct fanwire_host *host; /* the real one */
static struct fanwire_host inner_host;  /* what the inner plugin is given */

static inline fanwire_status load_inner(const struct fanwire_host *table, const char *name)
{
    char file[64];
    void *module;

    host = table;
    inner_host = *table;
    snprintf(file, sizeof(file), "libfanwire_%s.so", name);
    module = dlopen(file, RTLD_NOW | RTLD_LOCAL);
    inner = module ? dlsym(module, "fanwire_plugin") : NULL;
    return inner ? FANWIRE_OK : host->fail(host, FANWIRE_ERR_SYSTEM, "%s", dlerror());
}

#endif
