/* Opens and drives a context in a simulated process. */
#include "sim.h"

#include <stdarg.h>

static uint64_t virtual_now(void *user)
{
    return sim_clock(user);
}

static void seeded_random(void *, void *bytes, size_t length)
{
    while (length)
        ((uint8_t *)bytes)[--length] = sim_random(&sim.random);
}

static void virtual_sleep(void *user, int fd, int64_t timeout)
{
    sim_sleep(fd, timeout < 0 ? NEVER : sim_clock(user) + timeout);
}

static void log_line(void *, enum fanwire_log_level level, const char *message)
{
    sim_say(level <= FANWIRE_LOG_WARN ? SIM_STORY : SIM_DEBUG, "  | %s", message);
}

void context_set(fanwire_config *config, const char *option, const char *format, ...)
{
    char value[64];
    va_list args;

    va_start(args, format);
    vsnprintf(value, sizeof(value), format, args);
    va_end(args);
    MUST(fanwire_config_set(config, option, value));
}

fanwire_config *context_configure(uint32_t id)
{
    static const char *const levels[] = {"error", "warn", "debug", "trace"};
    struct fanwire_platform platform = {.size = sizeof(platform),
                                        .user = sim.current,
                                        .now = virtual_now,
                                        .random = seeded_random,
                                        .sleep = virtual_sleep,
                                        .host = 1 + (sim.current->node->host - sim.hosts)};
    fanwire_config *config = fanwire_config_new();

    if (!config)
        sim_fail("out of memory");
    fanwire_config_ignore_environment(config);
    fanwire_config_set_log(config, log_line, NULL);
    MUST(fanwire_config_set_platform(config, &platform));
    MUST(fanwire_config_set(config, "plugin_path", LIBRARY));
    MUST(fanwire_config_set(config, "transports", "sim"));
    MUST(fanwire_config_set(config, "key", "the key of a simulated job"));
    MUST(fanwire_config_set(config, "log", levels[sim.verbosity]));
    context_set(config, "rank", "%u", id);
    return config;
}

void context_add_member(fanwire_config *config, uint32_t id, size_t node)
{
    char address[32];

    snprintf(address, sizeof(address), SIM_ADDRESS, node);
    MUST(fanwire_config_add_member(config, id, address));
}

fanwire_context *context_open(fanwire_config *config)
{
    fanwire_context *context;

    MUST(fanwire_open(config, &context));
    fanwire_config_free(config);
    return context;
}

void context_turn(fanwire_context *context, uint64_t deadline)
{
    int wait = fanwire_arm(context);

    if (wait)
        sim_sleep(fanwire_fd(context),
                  wait < 0 ? deadline : least(deadline, sim_clock(sim.current) + wait * MS));
    fanwire_progress(context);
}
