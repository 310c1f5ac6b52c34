/*
 * A rank for a launcher to start. It takes the steps that its arguments name, and then prints
 * "rank R of N is done".
 *
 *   open, alone, ignore  open a further context: as it comes, with launcher=none, or with the
 *                        environment ignored
 *   set=NAME=VALUE       set an option for the next context
 *   send                 broadcast in each open context, and check the data
 *   close                close them all
 *   die=R                rank R is killed once all have met; the others go on a second later
 *   child                a forked child tries to open a context, and exits
 *   mpi=LIBRARY          load it and call MPI_Init; later, mpi_barrier and mpi_finalize
 */
#include <dlfcn.h>
#include <err.h>
#include <fanwire/fanwire.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_CONTEXTS = 8, MPICH_WORLD = 0x44000000 };

static fanwire_context *contexts[MAX_CONTEXTS];
static fanwire_group *groups[MAX_CONTEXTS];
static fanwire_config *config;
static unsigned count, rank, size;
static void *mpi;

static void check(fanwire_status status)
{
    if (status)
        errx(1, "%s", fanwire_last_error());
}

static void open_context(void)
{
    if (count == MAX_CONTEXTS)
        errx(2, "too many contexts");
    check(fanwire_open(config, &contexts[count]));
    check(fanwire_group_create(contexts[count], NULL, &groups[count]));
    rank = fanwire_rank(contexts[count]);
    size = fanwire_size(contexts[count++]);
    fanwire_config_free(config);
    config = fanwire_config_new();
}

/* The data differs with WORD, so that jobs which got mixed up would notice. */
static void broadcast(void)
{
    static char data[1 << 20], expected[sizeof(data)];
    static int serial;

    for (unsigned i = 0; i < count; i++) {
        memset(expected, ++serial, sizeof(expected));
        snprintf(expected, sizeof(expected), "%s", getenv("WORD") ? getenv("WORD") : "");
        if (fanwire_rank(contexts[i]) == 0)
            memcpy(data, expected, sizeof(data));
        check(fanwire_broadcast(groups[i], data, sizeof(data)));
        if (memcmp(data, expected, sizeof(data)) != 0)
            errx(1, "rank %u got wrong data", rank);
    }
}

static void close_all(void)
{
    while (count)
        check(fanwire_close(contexts[--count]));
}

/* The pause is the launcher's chance to kill the survivors. */
static void die(unsigned victim)
{
    fanwire_status status = fanwire_barrier(contexts[0], NULL, 0);

    if (rank == victim) {
        check(status);
        raise(SIGKILL);
    }
    while (!fanwire_connect(contexts[0], victim, -1) && !fanwire_peer_status(contexts[0], victim))
        usleep(10000);
    sleep(getenv("PAUSE") ? strtoul(getenv("PAUSE"), NULL, 10) : 1);
}

static void try_in_child(void)
{
    fanwire_context *context;
    pid_t child = fork();

    if (!child) {
        if (fanwire_open(NULL, &context))
            warnx("child: %s", fanwire_last_error());
        exit(0);
    }
    waitpid(child, NULL, 0);
}

/* As Python does, it comes by MPI at run time, and so one program serves both kinds. */
static void start_mpi(const char *library)
{
    if (!(mpi = dlopen(library, RTLD_NOW | RTLD_GLOBAL)))
        errx(2, "%s", dlerror());
    if (((int (*)(void *, void *))dlsym(mpi, "MPI_Init"))(NULL, NULL))
        errx(1, "MPI_Init failed");
}

static void mpi_barrier(void)
{
    void *world = dlsym(mpi, "ompi_mpi_comm_world"), *barrier = dlsym(mpi, "MPI_Barrier");

    if (world ? ((int (*)(void *))barrier)(world) : ((int (*)(int))barrier)(MPICH_WORLD))
        errx(1, "MPI_Barrier failed");
}

static void take_step(char *rest)
{
    const char *step = strsep(&rest, "=");

    if (!strcmp(step, "open")) {
        open_context();
    } else if (!strcmp(step, "alone")) {
        check(fanwire_config_set(config, "launcher", "none"));
        open_context();
    } else if (!strcmp(step, "ignore")) {
        fanwire_config_ignore_environment(config);
        open_context();
    } else if (!strcmp(step, "set") && rest) {
        const char *name = strsep(&rest, "=");

        check(fanwire_config_set(config, name, rest));
    } else if (!strcmp(step, "send")) {
        broadcast();
    } else if (!strcmp(step, "close")) {
        close_all();
    } else if (!strcmp(step, "die") && rest) {
        die(strtoul(rest, NULL, 10));
    } else if (!strcmp(step, "child")) {
        try_in_child();
    } else if (!strcmp(step, "mpi")) {
        start_mpi(rest);
    } else if (!strcmp(step, "mpi_barrier")) {
        mpi_barrier();
    } else if (!strcmp(step, "mpi_finalize")) {
        ((int (*)(void))dlsym(mpi, "MPI_Finalize"))();
    } else {
        errx(2, "unknown step '%s'", step);
    }
}

int main(int argc, char **argv)
{
    config = fanwire_config_new();
    for (int i = 1; i < argc; i++)
        take_step(argv[i]);
    close_all();
    fanwire_config_free(config);
    printf("rank %u of %u is done\n", rank, size);
    return 0;
}
