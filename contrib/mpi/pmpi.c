/* The library for LD_PRELOAD: MPI's profiling interface, built once for each MPI. */
#include "bcast.h"

#include <fanwire/types.h>
#include <stdatomic.h>
#include <stdckdint.h>
#include <stdlib.h>

static int state_key = MPI_KEYVAL_INVALID;

/* Asking MPI about a communicator takes a tenth as long as the shortest broadcast that we time. */
static atomic_ulong freed_states;
static thread_local struct {
    MPI_Comm comm;
    struct bcast_state *state;
    int size;
    unsigned long freed_states; /* by then: a handle may have been used again since */
} recent;

int host_bcast(const struct call *call)
{
#if MPI_VERSION >= 4
    if (call->count != (int)call->count)
        return PMPI_Bcast_c(call->buffer, call->count, call->type, call->root, call->comm);
#endif
    return PMPI_Bcast(call->buffer, (int)call->count, call->type, call->root, call->comm);
}

static int query_request(void *, MPI_Status *)
{
    return MPI_SUCCESS;
}

static int free_request(void *)
{
    return MPI_SUCCESS;
}

static int cancel_request(void *, int)
{
    return MPI_SUCCESS;
}

/* Tests a request that cannot be complete. A probe that found a message would make no progress. */
void host_progress(void)
{
    MPI_Request request;
    int complete;

    if (PMPI_Grequest_start(query_request, free_request, cancel_request, NULL, &request))
        return;
    PMPI_Test(&request, &complete, MPI_STATUS_IGNORE);
    PMPI_Grequest_complete(request);
    PMPI_Request_free(&request);
}

int host_raise(MPI_Comm comm, int code)
{
    PMPI_Comm_call_errhandler(comm, code);
    return code;
}

int host_world_min(int64_t *values, int count)
{
    return PMPI_Allreduce(MPI_IN_PLACE, values, count, MPI_INT64_T, MPI_MIN, MPI_COMM_WORLD);
}

static int on_comm_free(MPI_Comm, int, void *state, void *)
{
    freed_states++;
    bcast_free(state);
    return MPI_SUCCESS;
}

static int on_finalize(MPI_Comm, int, void *, void *)
{
    freed_states++;
    bcast_finish();
    return PMPI_Comm_free_keyval(&state_key);
}

/* MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF, the oldest last. */
static int set_up(void)
{
    int error, key, rank;

    if ((error = PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_comm_free, &state_key, NULL)) ||
        (error = PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_finalize, &key, NULL)) ||
        (error = PMPI_Comm_set_attr(MPI_COMM_SELF, key, NULL)) ||
        (error = PMPI_Comm_free_keyval(&key)))
        return error;
    PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
    return settings_agree(rank);
}

FANWIRE_EXPORT int MPI_Init(int *argc, char ***argv)
{
    int error = PMPI_Init(argc, argv);

    return error ? error : set_up();
}

FANWIRE_EXPORT int MPI_Init_thread(int *argc, char ***argv, int required, int *provided)
{
    int error = PMPI_Init_thread(argc, argv, required, provided);

    return error ? error : set_up();
}

/* A call that is not valid goes to the host, which knows how to complain. */
static bool is_ours(const struct call *call)
{
    int inter, size;

    return state_key != MPI_KEYVAL_INVALID && call->comm != MPI_COMM_NULL &&
           call->buffer != MPI_IN_PLACE && !PMPI_Comm_test_inter(call->comm, &inter) && !inter &&
           !PMPI_Comm_size(call->comm, &size) && call->root >= 0 && call->root < size;
}

[[gnu::noinline]] static int consider(const struct call *call, uint64_t length)
{
    struct bcast_state *state = NULL;
    int error, found;

    if (recent.state && recent.comm == call->comm && recent.freed_states == freed_states &&
        call->buffer != MPI_IN_PLACE && call->root >= 0 && call->root < recent.size)
        return bcast(&(struct bcast_state *){recent.state}, call, length);
    if (!is_ours(call))
        return host_bcast(call);
    if ((error = PMPI_Comm_get_attr(call->comm, state_key, &state, &found)))
        return error;
    recent = (typeof(recent)){call->comm, found ? state : NULL, 0, freed_states};
    PMPI_Comm_size(call->comm, &recent.size);
    error = bcast(&state, call, length);
    if (state && !found) {
        int kept = PMPI_Comm_set_attr(call->comm, state_key, state);

        error = error ? error : kept;
    }
    return error;
}

/* Returns -1 if it is not a datatype. Asking MPI would slow the shortest broadcasts by 7%. */
static inline MPI_Count size_of(MPI_Datatype type)
{
    MPI_Count size;

    if (type == MPI_BYTE || type == MPI_CHAR)
        return 1;
    if (type == MPI_INT)
        return sizeof(int);
    if (type == MPI_DOUBLE)
        return sizeof(double);
    return type != MPI_DATATYPE_NULL && type && !PMPI_Type_size_x(type, &size) ? size : -1;
}

/* Whether the call needs a closer look. If so, stores its packed length. */
static inline bool stands_out(MPI_Count count, MPI_Datatype type, uint64_t *length)
{
    MPI_Count size = size_of(type);

    return count >= 0 && size >= 0 && !ckd_mul(length, count, size) && !bcast_passes(*length);
}

FANWIRE_EXPORT int MPI_Bcast(void *buffer, int count, MPI_Datatype type, int root, MPI_Comm comm)
{
    uint64_t length;

    if (!stands_out(count, type, &length))
        return PMPI_Bcast(buffer, count, type, root, comm);
    return consider(&(struct call){buffer, count, type, root, comm, NULL}, length);
}

#if MPI_VERSION >= 4
FANWIRE_EXPORT int MPI_Bcast_c(void *buffer, MPI_Count count, MPI_Datatype type, int root,
                               MPI_Comm comm)
{
    uint64_t length;

    if (!stands_out(count, type, &length))
        return PMPI_Bcast_c(buffer, count, type, root, comm);
    return consider(&(struct call){buffer, count, type, root, comm, NULL}, length);
}
#endif
