/* Applies FANWIRE_TRANSPORTS and FANWIRE_DEVICES, and catches misspelt options. */
#include "catalog.h"

#include <unistd.h>

#define PREFIX "FANWIRE_"

enum { MAX_NAMES = 256 };

/* "a,b" or "^a,b". */
struct name_list {
    char *text;
    const char *names[MAX_NAMES];
    int count;
    bool allows; /* the names are the only ones allowed, as opposed to excluded */
};

static fanwire_status parse_names(const struct fw_env *env, enum fw_option option,
                                  struct name_list *list)
{
    const char *value = fw_text(env, option) ? fw_text(env, option) : "^";
    char *rest, *name;

    list->allows = value[0] != '^';
    rest = list->text = strdup(value);
    if (!rest)
        return fw_no_memory();
    while ((name = strsep(&rest, ", \t\r\n"))) {
        if (*name == '^' && list->allows)
            return fw_fail(FANWIRE_ERR_INVALID,
                           "%s is '%s'; it must either allow or, with ^ in front, exclude",
                           fw_options[option].name, value);
        if (list->count == MAX_NAMES)
            return fw_fail(FANWIRE_ERR_LIMIT, "%s has more than %d names", fw_options[option].name,
                           MAX_NAMES);
        if (*(name += *name == '^'))
            list->names[list->count++] = name;
    }
    return FANWIRE_OK;
}

/* "mlx5_0" also stands for "mlx5_0:1". */
static bool matches(const char *given, const char *name)
{
    size_t length = strlen(given);

    return !strncasecmp(given, name, length) && (!name[length] || name[length] == ':');
}

bool fw_device_is(const struct fw_device *device, const char *given)
{
    size_t length = strlen(device->transport->name);

    if (!strncasecmp(given, device->transport->name, length) && given[length] == '/')
        given += length + 1;
    return !*given || matches(given, device->name);
}

/* The place of the first entry that stands for `name`, or -1. */
static int place_in(const struct name_list *list, const char *name)
{
    for (int i = 0; i < list->count; i++)
        if (matches(list->names[i], name))
            return i;
    return -1;
}

static bool works(const struct fw_transport *transport)
{
    return transport->tried && !*transport->unusable;
}

/* Of several files with one name, the first that is a sound plugin counts. */
static fanwire_status load(struct fw_catalog *catalog, struct fw_transport *transport,
                           const fanwire_config *config)
{
    fanwire_status status;

    for (struct fw_transport *it = TAILQ_FIRST(&catalog->transports); it != transport;
         it = TAILQ_NEXT(it, link)) {
        if (it->plugin.name && !strcmp(it->name, transport->name)) {
            snprintf(transport->unusable, sizeof(transport->unusable), "%s comes first", it->path);
            transport->tried = true;
            return FANWIRE_OK;
        }
    }
    status = fw_loader_load(transport, config);
    if (works(transport) && transport->plugin.listen &&
        (!catalog->control || transport->order < catalog->control->order))
        catalog->control = transport;
    return status;
}

/* Transports that may not carry data are loaded only in search of one for the control channel. */
static fanwire_status load_transports(struct fw_catalog *catalog, const struct name_list *list,
                                      const fanwire_config *config)
{
    struct fw_transport *transport;
    fanwire_status status = FANWIRE_OK;

    TAILQ_FOREACH (transport, &catalog->transports, link) {
        int place = place_in(list, transport->name);

        transport->named = list->allows && place >= 0;
        transport->for_data = list->allows == (place >= 0);
        transport->order = transport->named ? place : MAX_NAMES;
        if (transport->for_data && !status)
            status = load(catalog, transport, config);
    }
    TAILQ_FOREACH (transport, &catalog->transports, link)
        if (!catalog->control && !transport->tried && !status && fw_loader_can_listen(transport))
            status = load(catalog, transport, config);
    return status;
}

static bool has_network(const struct fw_transport *transport)
{
    const struct fw_device *device;

    TAILQ_FOREACH (device, &transport->devices, link)
        if (device->info.network || !(device->info.capabilities & FANWIRE_CAP_SAME_HOST))
            return true;
    return false;
}

/*
 * A list of allowed devices does not bind a transport that uses no network, nor the control channel
 * unless it names one of that transport's interfaces.
 */
static void choose_devices(struct fw_transport *transport, const struct name_list *list)
{
    struct fw_device *device;
    bool mentioned = false, any = false, bound = has_network(transport);

    TAILQ_FOREACH (device, &transport->devices, link)
        mentioned |= place_in(list, device->name) >= 0;
    TAILQ_FOREACH (device, &transport->devices, link) {
        int place = place_in(list, device->name);
        bool allowed = list->allows ? place >= 0 || !bound : place < 0;
        const char *why = device->info.unusable;

        device->order = list->allows && place >= 0 ? place : MAX_NAMES;
        device->for_control = !why && (allowed || !mentioned);
        if (!why && !allowed)
            why = "FANWIRE_DEVICES rules it out";
        if (!why && device->info.capabilities & FANWIRE_CAP_ONLY_NAMED && !transport->named)
            why = "it is used only if FANWIRE_TRANSPORTS names its transport";
        if (why && !device->info.unusable) {
            fw_append(device->unusable, sizeof(device->unusable), "%s", why);
            device->info.unusable = device->unusable;
        }
        device->for_data = transport->for_data && !why;
        any |= device->for_data;
        if (why && transport->for_data)
            fw_log(transport->env, FANWIRE_LOG_INFO, "passing over %s device %s: %s",
                   transport->name, device->name, why);
    }
    if (transport->for_data && !any) {
        fw_append(transport->unusable, sizeof(transport->unusable), "it has no usable device");
        TAILQ_FOREACH (device, &transport->devices, link)
            fw_append(transport->unusable, sizeof(transport->unusable), "; %s: %s", device->name,
                      device->unusable);
    }
}

static fanwire_status check_transport_name(const struct fw_catalog *catalog, const char *name,
                                           bool must_work)
{
    const struct fw_transport *transport, *found = NULL;
    char choices[256] = "";

    TAILQ_FOREACH (transport, &catalog->transports, link) {
        if (matches(name, transport->name) && (!must_work || works(transport)))
            return FANWIRE_OK;
        if (matches(name, transport->name) && !found)
            found = transport;
        if (!*transport->unusable)
            fw_append(choices, sizeof(choices), "%s%s", *choices ? ", " : "", transport->name);
    }
    return fw_fail(FANWIRE_ERR_INVALID,
                   "FANWIRE_TRANSPORTS names '%s', %s%.400s. The choices are: %s", name,
                   found ? "which cannot be used: " : "which is not installed",
                   found ? found->unusable : "", choices);
}

static fanwire_status check_device_name(const struct fw_catalog *catalog, const char *name)
{
    const struct fw_transport *transport;
    const struct fw_device *device;
    char choices[400] = "";

    TAILQ_FOREACH (transport, &catalog->transports, link) {
        TAILQ_FOREACH (device, &transport->devices, link) {
            if (matches(name, device->name))
                return FANWIRE_OK;
            fw_append(choices, sizeof(choices), "%s%s", *choices ? ", " : "", device->name);
        }
    }
    return fw_fail(
        FANWIRE_ERR_INVALID,
        "FANWIRE_DEVICES names '%s', which no allowed transport has. The choices are: %s", name,
        choices);
}

static fanwire_status check_something_is_left(const struct fw_catalog *catalog)
{
    const struct fw_transport *transport;
    char reasons[512] = "";

    if (!catalog->control)
        return fw_fail(FANWIRE_ERR_UNSUPPORTED,
                       "no plugin can carry the control channel; see `fanwire info`, and check "
                       "that the directory fanwire/ lies beside libfanwire.so");
    TAILQ_FOREACH (transport, &catalog->transports, link) {
        if (transport->for_data && works(transport))
            return FANWIRE_OK;
        fw_append(reasons, sizeof(reasons), " %s: %s.", transport->name,
                  transport->for_data ? transport->unusable : "FANWIRE_TRANSPORTS rules it out");
    }
    return fw_fail(FANWIRE_ERR_INVALID, "no transport is left for data.%s", reasons);
}

/* Returns the nearest right name, or NULL if `name` is right or belongs to an unloaded plugin. */
static const char *correction(const struct fw_catalog *catalog, const char *name)
{
    const struct fw_transport *transport;
    const char *best = NULL, *rest = name + strlen(PREFIX);
    size_t distance = 0;

    fw_option_nearest(fw_options, name, &best, &distance);
    TAILQ_FOREACH (transport, &catalog->transports, link) {
        size_t length = strlen(transport->name);

        if (!transport->tried && !strncasecmp(rest, transport->name, length) && rest[length] == '_')
            return NULL;
        fw_option_nearest(transport->plugin.options, name, &best, &distance);
    }
    return strcmp(best, name) ? best : NULL;
}

/* Whoever sets a variable is addressing the library, so this warning is shown by default. */
static void warn_of_misspellings(const struct fw_catalog *catalog, const struct fw_env *env)
{
    for (char **variable = environ; variable && *variable; variable++) {
        char name[128], line[FW_MESSAGE_SIZE];
        const char *right;

        snprintf(name, sizeof(name), "%.*s", (int)strcspn(*variable, "="), *variable);
        if (strncasecmp(name, PREFIX, strlen(PREFIX)) != 0 || !(right = correction(catalog, name)))
            continue;
        snprintf(line, sizeof(line), "%s is not an option; did you mean %s?", name, right);
        fw_log_line(env, FANWIRE_LOG_WARN, line);
    }
}

static fanwire_status check_spelling(const struct fw_catalog *catalog, const struct fw_env *env,
                                     const fanwire_config *config)
{
    const struct fw_setting *setting;
    const char *right;

    if (!config->ignore_environment && env->log_level != FANWIRE_LOG_ERROR)
        warn_of_misspellings(catalog, env);
    TAILQ_FOREACH (setting, &config->settings, link)
        if ((right = correction(catalog, setting->name)))
            return fw_fail(FANWIRE_ERR_INVALID, "%s is not an option; did you mean %s?",
                           setting->name, right);
    return FANWIRE_OK;
}

fanwire_status fw_catalog_init(struct fw_catalog *catalog, const struct fw_env *env,
                               const fanwire_config *config)
{
    struct name_list transports = {}, devices = {};
    struct fw_transport *transport;
    fanwire_status status;

    TAILQ_INIT(&catalog->transports);
    if ((status = parse_names(env, FW_OPTION_TRANSPORTS, &transports)) ||
        (status = parse_names(env, FW_OPTION_DEVICES, &devices)) ||
        (status = fw_loader_scan(catalog, env)) ||
        (status = load_transports(catalog, &transports, config)))
        goto out;
    TAILQ_FOREACH (transport, &catalog->transports, link) {
        if (works(transport))
            choose_devices(transport, &devices);
        else if (transport->for_data)
            fw_log(env, FANWIRE_LOG_INFO, "passing over %s: %s", transport->name,
                   transport->unusable);
    }
    status = check_spelling(catalog, env, config);
    for (int i = 0; i < devices.count && devices.allows && !status; i++)
        status = check_device_name(catalog, devices.names[i]);
    for (int i = 0; i < transports.count && !status; i++)
        status = check_transport_name(catalog, transports.names[i], transports.allows);
    if (!status)
        status = check_something_is_left(catalog);
out:
    free(transports.text);
    free(devices.text);
    return status;
}

void fw_catalog_free(struct fw_catalog *catalog)
{
    FW_FOREACH_SAFE (transport, &catalog->transports, link)
        fw_loader_unload(transport);
}
