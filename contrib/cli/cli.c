#include "cli.h"

#include <errno.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>

static _Atomic uint32_t own_rank = FANWIRE_NOBODY;

void cli_error(const char *format, ...)
{
    char message[8192];
    uint32_t rank = own_rank;
    va_list args;

    va_start(args, format);
    vsnprintf(message, sizeof(message), format, args);
    va_end(args);
    if (rank == FANWIRE_NOBODY)
        fprintf(stderr, "%s: %s\n", program_invocation_name, message);
    else
        fprintf(stderr, "%s: rank %u: %s\n", program_invocation_name, rank, message);
}

static void log_line(void *, enum fanwire_log_level level, const char *message)
{
    cli_error("%s%s", level == FANWIRE_LOG_WARN ? "warning: " : "", message);
}

fanwire_config *cli_config(void)
{
    fanwire_config *config = fanwire_config_new();

    if (!config) {
        cli_error("out of memory");
        exit(CLI_FAILED);
    }
    fanwire_config_set_log(config, log_line, NULL);
    return config;
}

size_t cli_raise_descriptor_limit(void)
{
    struct rlimit limit;

    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    getrlimit(RLIMIT_NOFILE, &limit);
    return limit.rlim_cur;
}

fanwire_context *cli_open(fanwire_config *config)
{
    fanwire_context *context = NULL;
    const char *rank = getenv("FANWIRE_RANK");

    if (rank) /* the library may have something to say before it can be asked */
        own_rank = strtoul(rank, NULL, 10);
    cli_raise_descriptor_limit();
    if (fanwire_open(config, &context))
        cli_error("%s", fanwire_last_error());
    else if (fanwire_size(context) > 1)
        own_rank = fanwire_rank(context);
    fanwire_config_free(config);
    return context;
}

bool cli_number(const char *option, const char *text, unsigned least, unsigned most,
                unsigned *value)
{
    char *end;
    long long number = strtoll(text, &end, 10);

    if (end == text || *end || number < least || number > most) {
        cli_error("%s is '%s'; expected a number from %u to %u", option, text, least, most);
        return false;
    }
    *value = number;
    return true;
}

double cli_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

struct cli_text cli_bytes(double bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
    struct cli_text out;
    size_t unit = 0;

    for (; bytes >= 1024 && unit < 5; unit++)
        bytes /= 1024;
    snprintf(out.text, sizeof(out.text), "%.*f %s", unit ? 1 : 0, bytes, units[unit]);
    return out;
}
