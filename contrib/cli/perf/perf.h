/* fanwire perf: a harness that sizes, repeats, checks and reports, and the tests that it runs. */
#ifndef FANWIRE_PERF_H
#define FANWIRE_PERF_H

#include "contrib/cli/cli.h"

#include <jansson.h>

struct perf_job {
    fanwire_context *context;
    uint32_t rank, size;
    uint8_t *buffer; /* the source's is full of the pattern, which the others' must end up with */
    fanwire_region *region; /* of the buffer */
    bool allocate;          /* memory is to be the library's */
};

/* As a source: each member has a part of the data. */
#define PERF_EACH (FANWIRE_NOBODY - 1)

/* Where the part of that rank starts, at a whole word. */
static inline size_t perf_part(const struct perf_job *job, uint32_t rank, size_t length)
{
    return rank == job->size ? length
                             : length / job->size / sizeof(uint64_t) * sizeof(uint64_t) * rank;
}

/* Calls that return false have left their reason in fanwire_last_error. */
struct perf_test {
    const char *name;
    uint32_t source; /* the rank that has the data, or FANWIRE_NOBODY if there is none */
    bool pair;       /* it takes two members */
    bool repeats;    /* a run is many operations, unless they are large */
    bool messages;   /* its sizes are limited as theirs are */

    /* The part that is timed, at rank 0. Every member runs it. */
    bool (*run)(struct perf_job *job, size_t length, unsigned count);
    /* The rest may be NULL. */
    bool (*set_up)(struct perf_job *job);
    /* Before each run. Like `run`, it may put other memory in place of the buffer. */
    bool (*prepare)(struct perf_job *job, size_t length);
    /* Gets what the others send during set-up and runs. */
    void (*message)(struct perf_job *job, const void *data, size_t length);
    /* At rank 0: adds what is worth knowing about the last run to a result. */
    void (*describe)(json_t *result);
};

extern const struct perf_test perf_mcast, perf_view, perf_stream, perf_all, perf_barrier, perf_put,
    perf_get, perf_regions, perf_send, perf_ping, perf_echo;

/* report.c */
/* What this member has sent so far, by transport and device. */
json_t *perf_carriers(const struct perf_job *job);
void perf_add_carriers(json_t *total, const json_t *more);
void perf_print_heading(const json_t *report);
void perf_print_result(const json_t *result);
void perf_print_carriers(const json_t *carriers);

#endif
