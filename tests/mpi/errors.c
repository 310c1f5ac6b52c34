/* What reaches a communicator's error handler. */
#include "cases.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static int handled, handled_code;

static void on_error(MPI_Comm *, int *code, ...)
{
    handled++;
    handled_code = *code;
}

/* A communicator on which Fanwire has started. */
static MPI_Comm watched(void)
{
    MPI_Errhandler handler;
    MPI_Comm comm;

    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_create_errhandler(on_error, &handler);
    MPI_Comm_set_errhandler(comm, handler);
    MPI_Errhandler_free(&handler);
    carry(comm, 0, 1);
    return comm;
}

/* The class of what a call has returned, which the handler must have had exactly once. */
static int outcome(int code)
{
    int class;

    CHECK(handled == (code != MPI_SUCCESS) && (!handled || handled_code == code));
    handled = 0;
    expected += code == MPI_SUCCESS;
    MPI_Error_class(code, &class);
    return class;
}

void test_bad_arguments(void)
{
    MPI_Comm comm = watched();
    char bytes[8];

    CHECK(outcome(MPI_Bcast(bytes, 8, MPI_BYTE, size, comm)) == MPI_ERR_ROOT);
    CHECK(outcome(MPI_Bcast(bytes, 8, MPI_BYTE, MPI_ROOT, comm)) == MPI_ERR_ROOT);
    CHECK(outcome(MPI_Bcast(bytes, -8, MPI_BYTE, 0, comm)) == MPI_ERR_COUNT);
    CHECK(outcome(MPI_Bcast(bytes, 8, MPI_DATATYPE_NULL, 0, comm)) == MPI_ERR_TYPE);
    CHECK(outcome(MPI_Bcast(NULL, 8, MPI_BYTE, 0, comm)) == MPI_ERR_BUFFER);
    carry(comm, 1, MIB);
    MPI_Comm_free(&comm);
}

void test_mismatch(void)
{
    MPI_Comm comm = watched();
    unsigned char *bytes = allocate(MIB);

    for (int length = 100; length <= MIB; length *= 100) {
        bytes[length - 1] = !rank;
        CHECK(outcome(MPI_Bcast(bytes, length - (rank == 1), MPI_BYTE, 0, comm)) ==
              (rank == 1 ? MPI_ERR_TRUNCATE : MPI_SUCCESS));
        CHECK(bytes[length - 1] == (rank != 1));
    }
    carry(comm, 1, MIB);
    free(bytes);
    MPI_Comm_free(&comm);
}

/* The root sends one byte 2^49 times over, which no machine has the memory to pack. */
void test_no_memory(void)
{
    MPI_Comm comm = watched();
    MPI_Datatype same, type;
    char byte = 0;

    MPI_Type_vector(1 << 24, 1, 0, MPI_BYTE, &same);
    MPI_Type_create_resized(same, 0, 0, &type);
    MPI_Type_commit(&type);
    CHECK(outcome(rank ? MPI_Bcast(&byte, 1, MPI_BYTE, 0, comm)
                       : MPI_Bcast(&byte, 1 << 25, type, 0, comm)) ==
          (rank ? MPI_ERR_OTHER : MPI_ERR_NO_MEM));
    MPI_Type_free(&type);
    MPI_Type_free(&same);
    carry(comm, 0, MIB);
    MPI_Comm_free(&comm);
}

static bool is_stopped(int process)
{
    char path[64], state = 0;
    FILE *file;

    snprintf(path, sizeof(path), "/proc/%d/stat", process);
    CHECK((file = fopen(path, "r")) && fscanf(file, "%*d (%*[^)]) %c", &state) == 1);
    fclose(file);
    return state == 'T';
}

/* Launchers end a job when a rank dies, so here one falls silent, and is woken afterwards. */
static void freeze(int victim, int root)
{
    MPI_Comm comm = watched(), others;
    unsigned char *bytes = allocate(8 * MIB);
    int process = rank == victim ? getpid() : 0;

    bytes[8 * MIB - 1] = rank + 1;
    MPI_Comm_split(MPI_COMM_WORLD, rank == victim, rank, &others);
    MPI_Allreduce(MPI_IN_PLACE, &process, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    if (rank == victim) {
        raise(SIGSTOP);
    } else {
        while (!is_stopped(process))
            usleep(1000);
        /* A rank that has got the data need not know yet. */
        if (!outcome(MPI_Bcast(bytes, 8 * MIB, MPI_BYTE, root, comm)))
            CHECK(rank != root && bytes[8 * MIB - 1] == root + 1);
        CHECK(outcome(MPI_Bcast(bytes, 8 * MIB, MPI_BYTE, root, comm)) == MPI_ERR_OTHER);
        MPI_Barrier(others);
        kill(process, SIGCONT);
    }
    MPI_Comm_free(&comm);
    MPI_Comm_free(&others);
    free(bytes);
}

void test_frozen(void)
{
    freeze(size - 1, size - 1);
    freeze(size - 1, 1);
    freeze(0, 1);
    carry(MPI_COMM_WORLD, 0, MIB);
}
