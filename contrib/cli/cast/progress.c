#include "progress.h"

#include "contrib/cli/cli.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define ERASE "\033[K"

static const double INTERVAL = 0.19; /* seconds between updates, at least */
static const double SMOOTHING = 3;   /* seconds that the rate looks back, roughly */

/* Even on other ranks, which may share rank 0's terminal. */
static void erase(void)
{
    if (isatty(STDERR_FILENO))
        fputs(ERASE, stderr);
}

void cast_say(const char *format, ...)
{
    char message[4096];
    va_list args;

    va_start(args, format);
    vsnprintf(message, sizeof(message), format, args);
    va_end(args);
    flockfile(stderr);
    erase();
    cli_error("%s", message);
    funlockfile(stderr);
}

/* The cursor stays at the start, so that what other ranks print replaces the line. */
static void draw(const char *line)
{
    struct winsize window;
    int width = !ioctl(STDERR_FILENO, TIOCGWINSZ, &window) && window.ws_col ? window.ws_col : 80;

    fprintf(stderr, "%.*s" ERASE "\r", width - 1, line);
}

/* On a thread of its own, so that the first byte need not wait for a count of the whole tree. */
static void *measure(void *argument)
{
    struct cast_progress *progress = argument;

    cast_measure(progress->source, &progress->total_files, &progress->total_bytes);
    progress->measured = true;
    return NULL;
}

void cast_progress_start(struct cast_progress *progress, const struct cast_source *source)
{
    if (!isatty(STDERR_FILENO))
        return;
    progress->source = source;
    progress->time = cli_now();
    if (pthread_create(&progress->measurer, NULL, measure, progress))
        progress->source = NULL;
}

static double smooth(double rate, double amount, double seconds)
{
    double weight = rate > 0 ? seconds / (seconds + SMOOTHING) : 1;

    return rate + weight * ((amount > 0 ? amount : 0) / seconds - rate);
}

/* The work in bytes, where a file costs about as much again as this many. */
static double work(double files, double bytes)
{
    return files * 16384 + bytes;
}

static void describe(const struct cast_progress *p, char *line, size_t size)
{
    double done = work(p->files, p->bytes);
    double total = p->measured ? work((double)p->total_files, (double)p->total_bytes) : 0;
    double rate = work(p->file_rate, p->byte_rate);
    uint64_t left;

    if (!(total > 0 && rate > 0)) {
        snprintf(line, size, "%s, %s/s", cli_bytes(p->bytes).text, cli_bytes(p->byte_rate).text);
        return;
    }
    /* Hard links are measured once for each name, and the source may have grown. */
    if (total < done)
        total = done;
    left = (uint64_t)((total - done) / (rate > 1 ? rate : 1) + 0.5);
    snprintf(line, size, "%3d%%  %s of %s, %s/s, %" PRIu64 ":%02u left", (int)(100 * done / total),
             cli_bytes(p->bytes).text, cli_bytes((double)p->total_bytes).text,
             cli_bytes(p->byte_rate).text, left / 60, (unsigned)(left % 60));
}

void cast_progress_update(struct cast_progress *progress, double delivered)
{
    double seconds = cli_now() - progress->time;
    char line[128] = "waiting for the other members";
    double files, bytes;
    size_t start;

    if (!progress->source || seconds < INTERVAL)
        return;
    files = delivered * (double)progress->source->files;
    bytes = delivered * (double)progress->source->bytes;
    progress->file_rate = smooth(progress->file_rate, files - progress->files, seconds);
    progress->byte_rate = smooth(progress->byte_rate, bytes - progress->bytes, seconds);
    progress->files = files;
    progress->bytes = bytes;
    progress->time += seconds;
    if (delivered > 0) {
        start = (size_t)(stpcpy(line, progress->source->surveying ? "comparing: " : "") - line);
        describe(progress, line + start, sizeof(line) - start);
    }
    draw(line);
}

void cast_progress_stop(struct cast_progress *progress)
{
    if (!progress->source)
        return;
    pthread_join(progress->measurer, NULL);
    progress->source = NULL;
    erase();
}
