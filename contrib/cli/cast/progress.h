/* The line that shows a terminal how far the cast has come. */
#ifndef FANWIRE_CAST_PROGRESS_H
#define FANWIRE_CAST_PROGRESS_H

#include "pack.h"

#include <pthread.h>

/* Starts zeroed. */
struct cast_progress {
    const struct cast_source *source; /* NULL unless the line is shown */
    pthread_t measurer;
    atomic_bool measured;
    uint64_t total_files, total_bytes;
    double time;      /* of the last update */
    double files;     /* done by then */
    double bytes;     /* likewise */
    double file_rate; /* smoothed */
    double byte_rate;
};

/* Does nothing, and nor do the others, unless stderr is a terminal. */
void cast_progress_start(struct cast_progress *progress, const struct cast_source *source);

/* `delivered` is the share, from 0 to 1, of what has been read that healthy members have got. */
void cast_progress_update(struct cast_progress *progress, double delivered);

/* The source must be stopped first. */
void cast_progress_stop(struct cast_progress *progress);

/* Like cli_error, but takes the line away first. Any thread may call it. */
[[gnu::format(printf, 1, 2)]] void cast_say(const char *format, ...);

#endif
