/*
 * Times MPI_Bcast as `fanwire perf mcast` times a multicast, and prints the median in seconds.
 *
 * The end is the latest of the ranks' clocks, so all must run on one machine. Unlike Fanwire's
 * figure, this leaves out the time for the root to learn of it.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { RUNS = 3 };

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

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double run(unsigned char *buffer, int length, int rank, int serial, double *cpu)
{
    double start, end, last;

    memset(buffer, rank ? 0 : serial, length);
    MPI_Barrier(MPI_COMM_WORLD);
    *cpu = -cpu_now();
    start = now();
    MPI_Bcast(buffer, length, MPI_BYTE, 0, MPI_COMM_WORLD);
    end = now();
    *cpu += cpu_now();
    MPI_Allreduce(&end, &last, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    MPI_Allreduce(MPI_IN_PLACE, cpu, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    for (int i = 0; i < length; i++)
        if (buffer[i] != serial)
            MPI_Abort(MPI_COMM_WORLD, 1);
    return last - start;
}

int main(int argc, char **argv)
{
    int length = argc == 2 ? (int)strtol(argv[1], NULL, 10) : 0, rank;
    unsigned char *buffer = length > 0 ? malloc(length) : NULL;
    double times[RUNS], cpu;

    if (!buffer) {
        fputs("usage: mpi_bcast BYTES\n", stderr);
        return 2;
    }
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    run(buffer, length, rank, 1, &cpu);
    for (int i = 0; i < RUNS; i++)
        times[i] = run(buffer, length, rank, i + 2, &cpu);
    qsort(times, RUNS, sizeof(*times), compare);
    if (!rank)
        printf("{\"median_seconds\": %f, \"cpu_seconds\": %f}\n", times[RUNS / 2], cpu);
    free(buffer);
    return MPI_Finalize();
}
