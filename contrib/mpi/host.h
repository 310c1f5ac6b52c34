/* What component.c and pmpi.c each supply to the code that they share. */
#ifndef MPI_HOST_H
#define MPI_HOST_H

#include <mpi.h>
#include <stdint.h>

/* The arguments of one MPI_Bcast. */
struct call {
    void *buffer;
    MPI_Count count;
    MPI_Datatype type;
    int root;
    MPI_Comm comm;
    void *host; /* for host_bcast */
};

/* The broadcast that MPI would have run without us. */
int host_bcast(const struct call *call);

/* Whether `count` elements lie in memory just as they are packed. In doubt, false. */
bool host_is_run(MPI_Datatype type, MPI_Count count);

/* Advances the program's other communication. Works while a communicator is being freed. */
void host_progress(void);

/* Sees to it that the communicator's error handler gets `code`, and returns it. */
int host_raise(MPI_Comm comm, int code);

/* Replaces each value by its least in MPI_COMM_WORLD. Works inside MPI_Init. */
int host_world_min(int64_t *values, int count);

#endif
