#include "settings.h"
#include "contest.h"
#include "host.h"

#include <dlfcn.h>
#include <fanwire/fanwire.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PREFIX "FANWIRE_MPI"
#define THRESHOLD PREFIX "_THRESHOLD"
#define REPORT PREFIX "_REPORT"

/* Of each, the least that any rank offers counts. */
enum { VALID, THRESHOLD_BYTES, QUIET, HOST_MEMORY_ONLY, OFFERS };
enum { REPORT_AT_FIRST = 1, REPORT_AT_ALL };

struct settings settings = {.least = UINT64_MAX};
static int world_rank;

void say(const char *format, ...)
{
    char line[1024];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(line, sizeof(line), format, arguments);
    va_end(arguments);
    fprintf(stderr, "fanwire %d: %s\n", world_rank, line);
}

/* Leaves *value alone if the variable is unset, blank or "auto". */
static bool read_option(const char *name, int64_t *value)
{
    const char *text = secure_getenv(name);
    fanwire_config *config = text ? fanwire_config_new() : NULL;
    bool valid = !text || !fanwire_config_set(config, name, text);
    uint64_t number;

    if (!valid)
        say("%s; all broadcasts are left to MPI", fanwire_last_error());
    else if (text && !fanwire_parse_size(text, &number))
        *value = number < INT64_MAX ? (int64_t)number : INT64_MAX - 1;
    fanwire_config_free(config);
    return valid;
}

/* The library warns of these when it starts, which for want of the right name it may never do. */
static void warn_of_misspellings(void)
{
    for (char **variable = environ; *variable; variable++) {
        if (!strncasecmp(*variable, PREFIX, strlen(PREFIX)) &&
            strncmp(*variable, THRESHOLD "=", sizeof(THRESHOLD)) != 0 &&
            strncmp(*variable, REPORT "=", sizeof(REPORT)) != 0) {
            fanwire_inspect(NULL,
                            &(struct fanwire_inspector){.size = sizeof(struct fanwire_inspector)});
            return;
        }
    }
}

/* Then a buffer may lie where only the host can reach it. Which of these exist varies by build. */
static bool host_takes_gpu_memory(void)
{
    static const char *const queries[] = {"MPIX_Query_cuda_support", "MPIX_Query_rocm_support",
                                          "MPIX_Query_hip_support", "MPIX_Query_ze_support"};

    for (size_t i = 0; i < sizeof(queries) / sizeof(*queries); i++) {
        int (*query)(void) = (int (*)(void))dlsym(RTLD_DEFAULT, queries[i]);

        if (query && query())
            return true;
    }
    return false;
}

int settings_agree(int rank)
{
    int64_t offers[OFFERS] = {[THRESHOLD_BYTES] = INT64_MAX}, report = 0;
    int error;

    world_rank = rank;
    if (!world_rank)
        warn_of_misspellings();
    offers[VALID] = read_option(THRESHOLD, &offers[THRESHOLD_BYTES]);
    offers[VALID] &= read_option(REPORT, &report);
    offers[QUIET] = -report;
    offers[HOST_MEMORY_ONLY] = !host_takes_gpu_memory();
    if ((error = host_world_min(offers, OFFERS)))
        return error;

    report = -offers[QUIET];
    settings.report = report >= (world_rank ? REPORT_AT_ALL : REPORT_AT_FIRST);
    settings.forced = offers[THRESHOLD_BYTES] != INT64_MAX;
    if (!offers[VALID])
        return MPI_SUCCESS;
    if (settings.forced)
        settings.least = offers[THRESHOLD_BYTES] ? offers[THRESHOLD_BYTES] : 1;
    else if (offers[HOST_MEMORY_ONLY])
        settings.least = CONTEST_LEAST;
    else if (!world_rank)
        say("this MPI accepts GPU memory, so all broadcasts are left to it; if the program "
            "broadcasts only host memory, set " THRESHOLD);
    return MPI_SUCCESS;
}
