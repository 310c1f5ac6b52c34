/*
 * mpi_bcast TEST RUNS COUNT BYTES...
 *
 * What `fanwire perf` does, with nothing but MPI and with the same JSON. Rank 0 times each run
 * until it knows that all ranks have finished.
 *
 *   mcast    one MPI_Bcast
 *   stream   COUNT of them, back to back
 *   all      each rank has a part, which all the others get: MPI_Allgather
 *   comms    makes COUNT communicators, broadcasts on each, and frees them
 *
 * With BESIDE=1 each run is paired with one through PMPI_Bcast, which passes a preloaded library
 * by.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { MAX_RUNS = 1000, MAX_COMMUNICATORS = 1000 };

/* A peer that needs longer than this for its runs gets fewer. */
#define ENOUGH_SECONDS 1.0

static unsigned char *buffer;
static int rank, size, count;
static typeof(MPI_Bcast) *bcast = MPI_Bcast;

static double cpu_now(void)
{
    return (double)clock() / CLOCKS_PER_SEC;
}

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void stream(int length)
{
    for (int i = 0; i < count; i++)
        bcast(buffer, length, MPI_BYTE, 0, MPI_COMM_WORLD);
}

static void all(int length)
{
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_BYTE, buffer, length / size, MPI_BYTE, MPI_COMM_WORLD);
}

static void comms(int length)
{
    static MPI_Comm copies[MAX_COMMUNICATORS];

    for (int i = 0; i < count; i++) {
        MPI_Comm_dup(MPI_COMM_WORLD, &copies[i]);
        bcast(buffer, length, MPI_BYTE, 0, copies[i]);
    }
    for (int i = 0; i < count; i++)
        MPI_Comm_free(&copies[i]);
}

/* Returns rank 0's time at every rank, and adds this rank's processor time to *cpu. */
static double run(void (*test)(int), int length, double *cpu)
{
    static unsigned char serial;
    int part = test == all ? length / size : rank ? 0 : length, done = 1, all_done;
    double seconds;

    memset(buffer + (test == all ? rank * part : 0), ++serial, part);
    MPI_Barrier(MPI_COMM_WORLD);
    *cpu -= cpu_now();
    seconds = -MPI_Wtime();
    test(length);
    MPI_Reduce(&done, &all_done, 1, MPI_INT, MPI_MIN, 0, MPI_COMM_WORLD);
    seconds = rank ? 0 : seconds + MPI_Wtime();
    *cpu += cpu_now();
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    if (buffer[0] != serial || memcmp(buffer, buffer + 1, length - 1) != 0)
        MPI_Abort(MPI_COMM_WORLD, 1);
    return seconds;
}

static double median(double *values, int length)
{
    qsort(values, length, sizeof(*values), compare);
    return (values[length / 2] + values[(length - 1) / 2]) / 2;
}

static double run_without(void (*test)(int), int length)
{
    double seconds, cpu = 0;

    bcast = PMPI_Bcast;
    seconds = run(test, length, &cpu);
    bcast = MPI_Bcast;
    return seconds;
}

static void measure(void (*test)(int), int length, int most_runs)
{
    double times[MAX_RUNS], shares[MAX_RUNS] = {}, cpu = 0, spent = 0;
    double first = run(test, length, &cpu), seconds;
    int runs = 0;

    for (cpu = 0; runs < most_runs && spent < ENOUGH_SECONDS; runs++) {
        spent += times[runs] = run(test, length, &cpu);
        if (getenv("BESIDE"))
            shares[runs] = run_without(test, length) / times[runs];
    }
    MPI_Allreduce(MPI_IN_PLACE, &cpu, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    seconds = median(times, runs) / count;
    if (!rank)
        printf("{\"bytes\": %d, \"median_seconds\": %g, \"first_seconds\": %g, "
               "\"cpu_seconds\": %g, \"beside_seconds\": %g}",
               length, seconds, first / count, cpu / runs / count, seconds * median(shares, runs));
}

static int number(const char *text, long most)
{
    long value = strtol(text, NULL, 10);

    if (value < 1 || value > most) {
        fprintf(stderr, "mpi_bcast: '%s' is not a number from 1 to %ld\n", text, most);
        exit(2);
    }
    return (int)value;
}

int main(int argc, char **argv)
{
    static char output[1 << 16];
    void (*test)(int);

    if (argc < 5) {
        fputs("usage: mpi_bcast mcast|stream|all|comms RUNS COUNT BYTES...\n", stderr);
        return 2;
    }
    test = !strcmp(argv[1], "all") ? all : !strcmp(argv[1], "comms") ? comms : stream;
    count = number(argv[3], test == comms ? MAX_COMMUNICATORS : 1 << 30);
    setvbuf(stdout, output, _IOFBF, sizeof(output)); /* in one piece, whatever MPI prints */
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int i = 4; i < argc; i++) {
        int length = number(argv[i], 2000000000);

        if (!(buffer = malloc(length)))
            return MPI_Abort(MPI_COMM_WORLD, 1);
        memset(buffer, 0xff, length);
        if (!rank)
            fputs(i == 4 ? "{\"results\": [" : ", ", stdout);
        measure(test, length, number(argv[2], MAX_RUNS));
        free(buffer);
    }
    if (!rank)
        puts("]}");
    fflush(stdout);
    return MPI_Finalize();
}
