/* Finds plugin files, opens them, and asks for their devices. */
#include "catalog.h"
#include "value.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <link.h>

#define FILE_PREFIX "libfanwire_"
#define FILE_SUFFIX ".so"

#define pass_over(transport, ...) \
    snprintf((transport)->unusable, sizeof((transport)->unusable), __VA_ARGS__)

/* The length of NAME in libfanwire_NAME.so, or 0. */
static size_t name_length(const char *file)
{
    size_t length = strlen(file), affixes = strlen(FILE_PREFIX FILE_SUFFIX);

    if (length <= affixes || length - affixes >= FW_TRANSPORT_NAME ||
        strncmp(file, FILE_PREFIX, strlen(FILE_PREFIX)) != 0 ||
        strcmp(file + length - strlen(FILE_SUFFIX), FILE_SUFFIX) != 0)
        return 0;
    return length - affixes;
}

static int is_plugin_file(const struct dirent *entry)
{
    return name_length(entry->d_name) > 0;
}

static fanwire_status add_file(struct fw_catalog *catalog, const struct fw_env *env,
                               const char *directory, const char *file)
{
    struct fw_transport *transport = calloc(1, sizeof(*transport));

    if (!transport || asprintf(&transport->path, "%s/%s", directory, file) < 0) {
        free(transport);
        return fw_no_memory();
    }
    transport->env = env;
    memcpy(transport->name, file + strlen(FILE_PREFIX), name_length(file));
    fw_host_init(&transport->host, transport);
    TAILQ_INIT(&transport->devices);
    TAILQ_INSERT_TAIL(&catalog->transports, transport, link);
    return FANWIRE_OK;
}

static fanwire_status scan(struct fw_catalog *catalog, const struct fw_env *env,
                           const char *directory)
{
    struct dirent **files = NULL;
    int count = scandir(directory, &files, is_plugin_file, versionsort);
    fanwire_status status = FANWIRE_OK;

    if (count < 0)
        fw_log(env, FANWIRE_LOG_WARN, "cannot look for plugins in %s: %s", directory,
               strerror(errno));
    for (int i = 0; i < count; i++) {
        if (!status)
            status = add_file(catalog, env, directory, files[i]->d_name);
        free(files[i]);
    }
    free(files);
    return status;
}

fanwire_status fw_loader_scan(struct fw_catalog *catalog, const struct fw_env *env)
{
    const char *path = fw_text(env, FW_OPTION_PLUGIN_PATH);
    char *copy = strdup(path ? path : ""), *rest = copy, *directory;
    char beside[PATH_MAX];
    fanwire_status status = copy ? FANWIRE_OK : fw_no_memory();
    struct link_map *self = NULL;
    Dl_info info;

    while (!status && (directory = strsep(&rest, ":")))
        if (*(directory = fw_trim(directory)))
            status = scan(catalog, env, directory);
    free(copy);
    if (status)
        return status;

    /* Unlike the name from dladdr, the origin is absolute even if the host has changed directory.
     */
    if (dladdr1(fw_options, &info, (void **)&self, RTLD_DL_LINKMAP) && !*self->l_name)
        return FANWIRE_OK; /* it is linked into the program, for which dlinfo would crash */
    if (!self || dlinfo(self, RTLD_DI_ORIGIN, beside))
        return fw_fail(FANWIRE_ERR_SYSTEM, "cannot tell where libfanwire was loaded from");
    fw_append(beside, sizeof(beside), "/fanwire");
    return scan(catalog, env, beside);
}

/* Returns what the vtable lacks, or NULL. */
static const char *missing_entry(const struct fanwire_plugin *p)
{
    int memory =
        !!p->mr_reg + !!p->mr_dereg + !!p->rkey_export + !!p->rkey_import + !!p->rkey_release;
    int listening = !!p->listen + !!p->dial + !!p->adopt;

    if (!p->query || !p->open || !p->close)
        return "query, open or close";
    if (!p->ep_create || !p->ep_connect || !p->ep_close)
        return "ep_create, ep_connect or ep_close";
    if (!p->send || !p->poll)
        return "send or poll";
    if (memory % 5)
        return "some of the entries for memory";
    return listening % 3 ? "listen, dial or adopt" : NULL;
}

/* The library stays mapped for good: fabric libraries leave threads and handlers behind. */
static void open_library(struct fw_transport *transport)
{
    const struct fanwire_plugin *found;
    struct fanwire_plugin plugin;

    transport->library = dlopen(transport->path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!transport->library) {
        pass_over(transport, "it cannot be loaded: %s", dlerror());
        return;
    }
    found = dlsym(transport->library, "fanwire_plugin");
    if (!found) {
        pass_over(transport, "it does not export the symbol fanwire_plugin");
        return;
    }
    if (found->abi_major != FANWIRE_PLUGIN_ABI) {
        pass_over(transport, "it was built for plugin ABI %u, not %d; rebuild it", found->abi_major,
                  FANWIRE_PLUGIN_ABI);
        return;
    }
    fw_copy_sized(&plugin, sizeof(plugin), found, found->struct_size);
    if (missing_entry(&plugin))
        pass_over(transport, "its vtable lacks %s", missing_entry(&plugin));
    else if (!plugin.name || strcmp(plugin.name, transport->name) != 0)
        pass_over(transport, "it calls itself '%s', unlike its file",
                  plugin.name ? plugin.name : "");
    else
        transport->plugin = plugin;
}

static const char *flaw_of(const struct fanwire_device *info, const struct fanwire_plugin *plugin)
{
    uint32_t claims = info->capabilities;

    if (info->max_payload < FANWIRE_MIN_PAYLOAD)
        return "its max_payload is too small";
    if ((claims & (FANWIRE_CAP_WRITE | FANWIRE_CAP_READ | FANWIRE_CAP_MAP) && !plugin->mr_reg) ||
        (claims & FANWIRE_CAP_WRITE && !plugin->write) ||
        (claims & FANWIRE_CAP_READ && !plugin->read) ||
        (claims & (FANWIRE_CAP_WRITE | FANWIRE_CAP_READ) && !info->max_transfer))
        return "it claims a capability that its plugin lacks";
    return NULL;
}

static void add_device(void *list, const struct fanwire_device *found)
{
    struct fw_transport *transport = list;
    struct fw_device *device;
    struct fanwire_device *info;
    const char *unusable;

    if (transport->device_count == FW_MAX_DEVICES || !(device = calloc(1, sizeof(*device))))
        return;
    info = &device->info;
    fw_copy_sized(info, sizeof(*info), found, found->size);
    unusable = info->unusable ? info->unusable : flaw_of(info, &transport->plugin);
    fw_append(device->name, sizeof(device->name), "%s", info->name ? info->name : "");
    fw_append(device->pci, sizeof(device->pci), "%s", info->pci ? info->pci : "");
    fw_append(device->unusable, sizeof(device->unusable), "%s", unusable ? unusable : "");
    info->size = sizeof(*info);
    info->name = device->name;
    info->pci = info->pci ? device->pci : NULL;
    info->unusable = unusable ? device->unusable : NULL;
    device->transport = transport;
    transport->device_count++;
    TAILQ_INSERT_TAIL(&transport->devices, device, link);
}

bool fw_loader_can_listen(const struct fw_transport *transport)
{
    struct fw_transport trial = {.path = transport->path};

    memcpy(trial.name, transport->name, sizeof(trial.name));
    open_library(&trial);
    if (trial.library)
        dlclose(trial.library);
    return trial.plugin.listen;
}

fanwire_status fw_loader_load(struct fw_transport *transport, const fanwire_config *config)
{
    fanwire_status status;

    transport->tried = true;
    open_library(transport);
    if (*transport->unusable) {
        fw_log(transport->env, FANWIRE_LOG_WARN, "passing over %s: %s", transport->path,
               transport->unusable);
        return FANWIRE_OK;
    }
    if ((status = fw_values_load(config, transport->plugin.options, &transport->values)))
        return status;
    fw_explain("it gives no reason");
    status =
        transport->plugin.query(&transport->host.table, transport->named, add_device, transport);
    if (status == FANWIRE_ERR_INVALID)
        return status;
    if (status)
        pass_over(transport, "%s", fanwire_last_error());
    else if (!transport->device_count)
        pass_over(transport, "it has no device on this machine");
    return FANWIRE_OK;
}

void fw_loader_unload(struct fw_transport *transport)
{
    FW_FOREACH_SAFE (device, &transport->devices, link)
        free(device);
    fw_values_free(transport->plugin.options, transport->values);
    if (transport->library)
        dlclose(transport->library);
    free(transport->path);
    free(transport);
}
