/* The public calls that fill in a configuration. */
#include "config.h"
#include "value.h"

#include <ctype.h>

#define PREFIX "FANWIRE_"

const fanwire_config *fw_config_or_default(const fanwire_config *config)
{
    static const fanwire_config empty;

    return config ? config : &empty;
}

fanwire_config *fanwire_config_new(void)
{
    fanwire_config *config = calloc(1, sizeof(*config));

    if (config) {
        TAILQ_INIT(&config->settings);
        TAILQ_INIT(&config->addresses);
    }
    return config;
}

static void free_setting(struct fw_setting *setting)
{
    free(setting->name);
    free(setting->value);
    free(setting);
}

void fanwire_config_free(fanwire_config *config)
{
    if (!config)
        return;
    FW_FOREACH_SAFE (setting, &config->settings, link)
        free_setting(setting);
    FW_FOREACH_SAFE (address, &config->addresses, link)
        free(address);
    free(config);
}

/* "block-size" becomes "FANWIRE_BLOCK_SIZE". */
static char *variable_name(const char *name)
{
    char *full;

    if (asprintf(&full, "%s%s", strncasecmp(name, PREFIX, strlen(PREFIX)) ? PREFIX : "", name) < 0)
        return NULL;
    for (char *c = full; *c; c++)
        *c = (char)(*c == '-' ? '_' : toupper((unsigned char)*c));
    return full;
}

fanwire_status fanwire_config_set(fanwire_config *config, const char *name, const char *value)
{
    const struct fanwire_option *option;
    struct fw_setting *setting;
    fanwire_status status = FANWIRE_OK;
    uint64_t number;

    if (!config || !name || !value)
        return fw_fail(FANWIRE_ERR_INVALID, "fanwire_config_set: an argument is NULL");
    setting = calloc(1, sizeof(*setting));
    if (!setting)
        return fw_no_memory();
    setting->name = variable_name(name);
    setting->value = fw_trimmed_copy(value);
    if (!setting->name || !setting->value)
        status = fw_no_memory();
    else if (*setting->value && (option = fw_option_find(fw_options, setting->name)))
        status = fw_option_check(option, setting->value, &number);
    if (status)
        free_setting(setting);
    else
        TAILQ_INSERT_TAIL(&config->settings, setting, link);
    return status;
}

void fanwire_config_ignore_environment(fanwire_config *config)
{
    config->ignore_environment = true;
}

/* An IPv6 address needs its brackets: "::1:80" could be read in two ways. */
static bool is_address(const char *text, size_t length)
{
    size_t host = text[0] == '[' ? strcspn(text, "]+") + 1 : strcspn(text, ":+");
    size_t digits;

    if (!host || host + 1 >= length || text[host] != ':' || strcspn(text, " \t\r\n,") < length)
        return false;
    digits = strspn(text + host + 1, "0123456789");
    return host + 1 + digits == length && digits <= 5 &&
           strtoul(text + host + 1, NULL, 10) <= UINT16_MAX;
}

fanwire_status fw_check_addresses(const char *owner, const char *addresses)
{
    if (strlen(addresses) >= FW_MAX_ADDRESSES)
        return fw_fail(FANWIRE_ERR_LIMIT, "the address of %s is longer than %d bytes", owner,
                       FW_MAX_ADDRESSES - 1);
    for (const char *text = addresses;; text++) {
        size_t length = strcspn(text, "+");

        if (!is_address(text, length))
            return fw_fail(FANWIRE_ERR_INVALID,
                           "the address of %s is '%s'; expected host:port or [IPv6]:port", owner,
                           addresses);
        text += length;
        if (!*text)
            return FANWIRE_OK;
    }
}

fanwire_status fw_check_member(uint32_t id, const char *addresses)
{
    if (fw_is_guest(id) || !addresses)
        return fw_fail(FANWIRE_ERR_INVALID, "a member needs an id below %u and an address",
                       FANWIRE_FIRST_ENDPOINT);
    return fw_check_addresses(fw_name(id).text, addresses);
}

fanwire_status fanwire_config_add_member(fanwire_config *config, uint32_t id, const char *address)
{
    fanwire_status status = fw_check_member(id, address);
    struct fw_address *entry;

    if (status)
        return status;
    entry = malloc(sizeof(*entry) + strlen(address) + 1);
    if (!entry)
        return fw_no_memory();
    entry->id = id;
    memcpy(entry->text, address, strlen(address) + 1);
    TAILQ_INSERT_TAIL(&config->addresses, entry, link);
    return FANWIRE_OK;
}

void fanwire_config_set_allgather(fanwire_config *config, fanwire_allgather_fn *allgather,
                                  void *user)
{
    config->allgather = allgather;
    config->allgather_user = user;
}

void fanwire_config_set_log(fanwire_config *config, fanwire_log_fn *log, void *user)
{
    config->log = log;
    config->log_user = user;
}

void fanwire_config_set_message_handler(fanwire_config *config, fanwire_message_fn *handler,
                                        void *user)
{
    config->handler = handler;
    config->handler_user = user;
}

void fanwire_config_set_notice_handler(fanwire_config *config, fanwire_notice_fn *handler,
                                       void *user)
{
    config->notice_handler = handler;
    config->notice_user = user;
}

void fanwire_config_set_endpoint_handler(fanwire_config *config, fanwire_endpoint_fn *handler,
                                         void *user)
{
    config->endpoint_handler = handler;
    config->endpoint_user = user;
}

fanwire_status fanwire_config_set_platform(fanwire_config *config,
                                           const struct fanwire_platform *platform)
{
    struct fanwire_platform copy;
    fanwire_status status = fw_take_in(&copy, sizeof(copy), platform, "the platform");

    if (status)
        return status;
    if (!copy.now || !copy.random || !copy.sleep)
        return fw_fail(FANWIRE_ERR_INVALID, "a platform needs now, random and sleep");
    config->platform = copy;
    return FANWIRE_OK;
}
