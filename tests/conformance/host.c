/* The suite as a plugin's host: finding and loading it, the host table, devices and workers. */
#include "side.h"

#include "core/value.h"

#include <dlfcn.h>
#include <stdio.h>
#include <sys/random.h>
#include <unistd.h>

/* From the directory of the installed program. */
#ifndef RELATIVE_PLUGIN_DIR
#define RELATIVE_PLUGIN_DIR "../lib/fanwire"
#endif

[[gnu::format(printf, 3, 4)]] static void
host_log(const struct fanwire_host *, enum fanwire_log_level level, const char *format, ...)
{
    char line[1024];
    va_list args;

    va_start(args, format);
    vsnprintf(line, sizeof(line), format, args);
    va_end(args);
    if (side.job->verbose || level <= FANWIRE_LOG_WARN)
        print_error("log: %s\n", line);
}

[[gnu::format(printf, 3, 4)]] static fanwire_status
host_fail(const struct fanwire_host *table, fanwire_status status, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    vsnprintf(side.explanation, sizeof(side.explanation), format, args);
    va_end(args);
    host_log(table, FANWIRE_LOG_DEBUG, "%s fails: %s", watch->entry, side.explanation);
    return side.explained = status;
}

static const char *option_value(const char *name, uint64_t *number)
{
    const struct fanwire_option *option = side.plugin.options;
    const char *text = getenv(name);
    char expected[256];

    while (option && option->name && strcmp(option->name, name) != 0)
        option++;
    require(option && option->name, "the plugin asked for %s, which it does not declare", name);
    if (!text || !*text)
        text = option->preset;
    if (fw_parse_value(option, text, number))
        return text;
    fw_describe_values(option, expected, sizeof(expected));
    violation("%s is '%s'; expected %s", name, text, expected);
}

static const char *host_text(const struct fanwire_host *, const char *option)
{
    uint64_t number;

    return option_value(option, &number);
}

static uint64_t host_number(const struct fanwire_host *, const char *option)
{
    uint64_t number;

    option_value(option, &number);
    return number;
}

static void host_random(const struct fanwire_host *, void *bytes, size_t length)
{
    assert_int_equal(getrandom(bytes, length, 0), length);
}

const struct fanwire_host host = {
    .size = sizeof(host),
    .log = host_log,
    .fail = host_fail,
    .text = host_text,
    .number = host_number,
    .random = host_random,
    .place = place,
    .hold = hold,
    .copy = memcpy,
    .stage = memcpy,
};

static bool is_in(const char *directory, size_t length, const char *name)
{
    snprintf(side.path, sizeof(side.path), "%.*s/libfanwire_%s.so", (int)length, directory, name);
    return length && !access(side.path, F_OK);
}

static void find_plugin(const char *name)
{
    char program[PATH_MAX] = "", installed[PATH_MAX];

    if (strchr(name, '/') || strstr(name, ".so")) {
        snprintf(side.path, sizeof(side.path), "%s%s", strchr(name, '/') ? "" : "./", name);
        return;
    }
    for (const char *list = getenv("FANWIRE_PLUGIN_PATH"); list && *list; list += *list == ':') {
        size_t length = strcspn(list, ":");

        if (is_in(list, length, name))
            return;
        list += length;
    }
    require(realpath("/proc/self/exe", program), "cannot find this program; is /proc mounted?");
    snprintf(installed, sizeof(installed), "%.*s" RELATIVE_PLUGIN_DIR,
             (int)(basename(program) - program), program);
    require(is_in(installed, strlen(installed), name),
            "there is no libfanwire_%s.so in FANWIRE_PLUGIN_PATH or in %s; give its path", name,
            installed);
}

void load_plugin(void)
{
    const struct fanwire_plugin *table;

    find_plugin(side.job->plugin);
    side.module = dlopen(side.path, RTLD_NOW | RTLD_LOCAL);
    require(side.module, "%s", dlerror());
    table = dlsym(side.module, "fanwire_plugin");
    require(table, "%s does not export fanwire_plugin", side.path);
    require(table->abi_major == FANWIRE_PLUGIN_ABI,
            "the plugin has ABI %u and the suite has %d; build it against this version's header",
            table->abi_major, FANWIRE_PLUGIN_ABI);
    memset(&side.plugin, 0, sizeof(side.plugin));
    memcpy(&side.plugin, table, MIN(table->struct_size, sizeof(side.plugin)));
    require(side.plugin.name && side.plugin.query && side.plugin.open && side.plugin.close &&
                side.plugin.ep_create && side.plugin.ep_connect && side.plugin.ep_close &&
                side.plugin.send && side.plugin.poll,
            "the name or a required entry is NULL, or lies past struct_size");
}

static const char *copy_text(const char *text)
{
    return text ? memcpy(allocate(strlen(text) + 1), text, strlen(text)) : NULL;
}

static void found(void *list, const struct fanwire_device *device)
{
    struct fanwire_device *copy = &side.devices[side.device_count];

    require(list == side.devices, "query did not pass `list` on to `found`");
    require(device->size > offsetof(struct fanwire_device, max_region) && device->name,
            "a device lacks its size or its name");
    if (side.device_count == MAX_DEVICES)
        return;
    side.device_count++;
    *copy = *device;
    copy->name = copy_text(device->name);
    copy->unusable = copy_text(device->unusable);
    copy->pci = copy_text(device->pci);
}

void query_devices(bool named)
{
    while (side.device_count) {
        struct fanwire_device *device = &side.devices[--side.device_count];

        free((char *)device->name);
        free((char *)device->unusable);
        free((char *)device->pci);
    }
    require_ok(query, &host, named, found, side.devices);
}

/* "mlx5_0" stands for "mlx5_0:1" too. */
static bool is_listed(const char *list, const char *name)
{
    for (size_t length; *list; list += length + (list[length] == ',')) {
        list += strspn(list, "^ ");
        length = strcspn(list, ", ");
        if (length && !strncmp(list, name, length) && (!name[length] || name[length] == ':'))
            return true;
    }
    return false;
}

/* Higher is better, and below 0 will not do. */
static int64_t merit(const struct fanwire_device *device)
{
    const char *allowed = getenv("FANWIRE_DEVICES");
    bool local = device->capabilities & FANWIRE_CAP_SAME_HOST;
    bool listed = allowed && is_listed(allowed, device->name);

    if (device->unusable || (local && side.job->two_hosts))
        return -1;
    if (*side.job->device)
        return is_listed(side.job->device, device->name) ? !strcmp(side.job->device, device->name)
                                                         : -1;
    if (listed && *allowed == '^')
        return -1;
    return ((int64_t)(2 * listed + local) << 32) + MAX(device->priority, 0);
}

void choose_device(void)
{
    const struct fanwire_device *end = side.devices + side.device_count;

    side.device = NULL;
    for (const struct fanwire_device *it = side.devices; it < end; it++)
        if (merit(it) > (side.device ? merit(side.device) : -1))
            side.device = it;
    if (side.device)
        return;
    for (const struct fanwire_device *it = side.devices; it < end; it++)
        print_error("device %s: %s\n", it->name,
                    it->unusable                               ? it->unusable
                    : it->capabilities & FANWIRE_CAP_SAME_HOST ? "usable within this host"
                                                               : "usable");
    violation("no device fits; see --device, --peer-device and FANWIRE_DEVICES");
}

struct fanwire_worker *open_worker(const char *device)
{
    struct fanwire_worker *worker = NULL;

    assert_in_range(side.worker_count, 0, MAX_WORKERS - 1);
    require_ok(open, &host, device, &worker);
    return side.workers[side.worker_count++] = worker;
}

void close_workers(void)
{
    close_links();
    free_regions();
    while (side.worker_count)
        CALL(close, side.workers[--side.worker_count]);
}
