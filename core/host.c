/* What the core does for a plugin. */
#include "catalog.h"
#include "copy.h"

static const struct fw_transport *transport_of(const struct fanwire_host *host)
{
    return ((const struct fw_host *)host)->transport;
}

FW_PRINTF(3)
static void host_log(const struct fanwire_host *host, enum fanwire_log_level level,
                     const char *format, ...)
{
    const struct fw_transport *transport = transport_of(host);
    char line[FW_MESSAGE_SIZE];
    va_list args;

    if ((int)level > transport->env->log_level)
        return;
    va_start(args, format);
    vsnprintf(line, sizeof(line), format, args);
    va_end(args);
    fw_log(transport->env, level, "%s: %s", transport->name, line);
}

FW_PRINTF(3)
static fanwire_status host_fail(const struct fanwire_host *, fanwire_status status,
                                const char *format, ...)
{
    va_list args;

    va_start(args, format);
    fw_vexplain(format, args);
    va_end(args);
    return status;
}

static const struct fw_value *value_of(const struct fanwire_host *host, const char *name)
{
    static const struct fw_value unset = {.number = FANWIRE_AUTO};
    const struct fw_transport *transport = transport_of(host);
    const struct fanwire_option *option = fw_option_find(transport->plugin.options, name);

    return option ? &transport->values[option - transport->plugin.options] : &unset;
}

static const char *host_text(const struct fanwire_host *host, const char *option)
{
    return value_of(host, option)->text;
}

static uint64_t host_number(const struct fanwire_host *host, const char *option)
{
    return value_of(host, option)->number;
}

static void host_random(const struct fanwire_host *host, void *bytes, size_t length)
{
    fw_random(transport_of(host)->env, bytes, length);
}

void fw_host_init(struct fw_host *host, const struct fw_transport *transport)
{
    host->transport = transport;
    host->table = (struct fanwire_host){
        .size = sizeof(host->table),
        .log = host_log,
        .fail = host_fail,
        .text = host_text,
        .number = host_number,
        .random = host_random,
        .copy = fw_copy_arrival,
        .stage = fw_copy_staged,
    };
}
