/*
 * Times MPI_Bcast, with nothing but MPI, and prints JSON.
 *
 *   mpi_bcast BYTES          as `fanwire perf mcast` times a multicast: the median of 3, after a
 *                            warm-up. The end is the latest of the ranks' clocks, so all must run
 * on one machine. mpi_bcast sweep BYTES    the mean for each power of 4 up to BYTES, at the slowest
 * rank: with a barrier before each call, and back to back. mpi_bcast comms BYTES    the time to
 * make 1,000 communicators, broadcast on each and free them.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { RUNS = 3, WARM_UPS = 10, COMMUNICATORS = 1000 };

#define SERIES_SECONDS 0.01

static unsigned char *buffer;
static int rank;

static double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static double cpu_now(void)
{
    return (double)clock() / CLOCKS_PER_SEC;
}

static double most(double value)
{
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return value;
}

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void fill(int length, int serial)
{
    memset(buffer, rank ? 0 : serial, length);
}

static void check(int length, int serial)
{
    if (buffer[0] != serial || memcmp(buffer, buffer + 1, length - 1) != 0)
        MPI_Abort(MPI_COMM_WORLD, 1);
}

static double run(int length, int serial, double *cpu)
{
    double start, end;

    fill(length, serial);
    MPI_Barrier(MPI_COMM_WORLD);
    *cpu = -cpu_now();
    start = now();
    MPI_Bcast(buffer, length, MPI_BYTE, 0, MPI_COMM_WORLD);
    end = now();
    *cpu += cpu_now();
    end = most(end);
    MPI_Allreduce(MPI_IN_PLACE, cpu, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    check(length, serial);
    return end - start;
}

static void time_one_size(int length)
{
    double times[RUNS], cpu, first = run(length, 1, &cpu);

    for (int i = 0; i < RUNS; i++)
        times[i] = run(length, i + 2, &cpu);
    qsort(times, RUNS, sizeof(*times), compare);
    if (!rank)
        printf("{\"median_seconds\": %f, \"first_seconds\": %f, \"cpu_seconds\": %f}\n",
               times[RUNS / 2], first, cpu);
}

/* Barriers are counted, since without them a call's time may be hidden in the next one. */
static double series(int length, int calls, bool apart)
{
    double start, mean;

    fill(length, 1);
    MPI_Barrier(MPI_COMM_WORLD);
    start = now();
    for (int i = 0; i < calls; i++) {
        MPI_Bcast(buffer, length, MPI_BYTE, 0, MPI_COMM_WORLD);
        if (apart)
            MPI_Barrier(MPI_COMM_WORLD);
    }
    mean = most((now() - start) / calls);
    check(length, 1);
    return mean;
}

static void sweep(int most_bytes)
{
    for (long length = 1; length <= most_bytes; length *= 4) {
        int calls = WARM_UPS + (int)(SERIES_SECONDS / series((int)length, WARM_UPS, true));
        double apart, streamed;

        calls = WARM_UPS + (int)(SERIES_SECONDS / series((int)length, calls, true));
        apart = series((int)length, calls, true);
        streamed = series((int)length, calls, false);
        if (!rank)
            printf("{\"bytes\": %ld, \"apart\": %g, \"streamed\": %g}\n", length, apart, streamed);
    }
}

static double time_communicators(int length)
{
    static MPI_Comm comms[COMMUNICATORS];
    double start;

    fill(length, 1);
    MPI_Barrier(MPI_COMM_WORLD);
    start = now();
    for (int i = 0; i < COMMUNICATORS; i++) {
        MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
        MPI_Bcast(buffer, length, MPI_BYTE, 0, comms[i]);
    }
    for (int i = 0; i < COMMUNICATORS; i++)
        MPI_Comm_free(&comms[i]);
    return most(now() - start);
}

static void communicators(int length)
{
    double times[RUNS];

    for (int i = 0; i < RUNS; i++)
        times[i] = time_communicators(length);
    check(length, 1);
    qsort(times, RUNS, sizeof(*times), compare);
    if (!rank)
        printf("{\"bytes\": %d, \"communicators\": %g}\n", length, times[RUNS / 2]);
}

int main(int argc, char **argv)
{
    int length = argc > 1 ? (int)strtol(argv[argc - 1], NULL, 10) : 0;
    void (*test)(int) = argc == 2 ? time_one_size : NULL;

    if (argc == 3 && !strcmp(argv[1], "sweep"))
        test = sweep;
    if (argc == 3 && !strcmp(argv[1], "comms"))
        test = communicators;
    if (!test || length <= 0 || !(buffer = malloc(length))) {
        fputs("usage: mpi_bcast [sweep|comms] BYTES\n", stderr);
        return 2;
    }
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    test(length);
    free(buffer);
    return MPI_Finalize();
}
