/*
 * The tcp transport under another name and a higher priority, with the fault that FLAKY names. It
 * is read straight from the environment because some faults lie in the vtable itself.
 */
#define fanwire_plugin fanwire_vtable /* so that the symbol can be defined without const */
#include <fanwire/plugin.h>
#undef fanwire_plugin

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct fanwire_vtable tcp;
static const char *fault;
static const struct fanwire_host *the_host;

FANWIRE_EXPORT struct fanwire_vtable fanwire_plugin;

static bool is(const char *name)
{
    return !strcmp(fault, name);
}

/* With ADAPTERS=N, loopback poses as that many adapters on the PCI bus. */
static int adapters(void)
{
    const char *count = getenv("ADAPTERS");

    return count ? count[0] - '0' : 0;
}

struct listing {
    fanwire_found_fn *found;
    void *list;
};

static void promote(void *list, const struct fanwire_device *device)
{
    const struct listing *listing = list;
    struct fanwire_device copy = *device;

    copy.priority = FANWIRE_PRIORITY_MEMORY + 9;
    copy.max_payload = 3000;
    if (strcmp(device->name, "lo") != 0)
        return;
    if (!adapters())
        listing->found(listing->list, &copy);
    for (int i = 0; i < adapters(); i++) {
        char name[16], pci[16];

        snprintf(name, sizeof(name), "nic%d", i);
        snprintf(pci, sizeof(pci), "0000:%d0:00.0", i + 1);
        copy.name = name;
        copy.pci = pci;
        copy.capabilities = 0;
        listing->found(listing->list, &copy);
    }
}

static fanwire_status query(const struct fanwire_host *host, bool named, fanwire_found_fn *found,
                            void *list)
{
    the_host = host;
    if (is("query"))
        return host->fail(host, FANWIRE_ERR_UNSUPPORTED, "level %s is not enough",
                          host->text(host, "FANWIRE_FLAKY_LEVEL"));
    return tcp.query(host, named, promote, &(struct listing){found, list});
}

static fanwire_status open_worker(const struct fanwire_host *host, const char *device,
                                  struct fanwire_worker **worker)
{
    return is("open") || is(device) ? host->fail(host, FANWIRE_ERR_SYSTEM, "the device is on fire")
                                    : tcp.open(host, "lo", worker);
}

static fanwire_status ep_connect(struct fanwire_ep *ep, const struct fanwire_blob *peer,
                                 enum fanwire_role role, const uint8_t token[FANWIRE_TOKEN_SIZE])
{
    return is("silent") ? FANWIRE_OK : tcp.ep_connect(ep, peer, role, token);
}

static fanwire_status send_frame(struct fanwire_ep *ep, struct fanwire_op *op)
{
    static unsigned frames;

    if ((is("breaks") && !(op->flags & FANWIRE_OP_MORE) && ++frames % 37 == 0) ||
        (is("large") && op->length > 1000))
        return the_host->fail(the_host, FANWIRE_ERR_ABORTED, "the cable is loose");
    return tcp.send(ep, op);
}

[[gnu::constructor]] static void build_vtable(void)
{
    static const struct fanwire_option options[] = {
        {"FANWIRE_FLAKY_LEVEL", FANWIRE_OPTION_NUMBER, "3", "Has no effect.", NULL}, {0}};
    const char *named = getenv("FLAKY");

    fault = named ? named : "";
    fanwire_plugin = tcp =
        *(struct fanwire_vtable *)dlsym(dlopen(TCP_PLUGIN, RTLD_NOW), "fanwire_plugin");
    fanwire_plugin.abi_major += is("abi");
    fanwire_plugin.name = is("name") ? "other" : "flaky";
    fanwire_plugin.options = options;
    fanwire_plugin.query = query;
    fanwire_plugin.open = open_worker;
    fanwire_plugin.ep_connect = ep_connect;
    fanwire_plugin.send = is("entry") ? NULL : send_frame;
    /* As if built before the optional entries were added: even waiting must be emulated. */
    fanwire_plugin.struct_size =
        is("old") ? offsetof(struct fanwire_vtable, arm) : offsetof(struct fanwire_vtable, listen);
}
