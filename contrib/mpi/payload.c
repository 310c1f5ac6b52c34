#include "payload.h"

#include <limits.h>
#include <pthread.h>

enum { BATCH = 1 << 30 };

/* The buffer may be MPI_BOTTOM, which is null. */
static char *displace(void *buffer, MPI_Count offset)
{
    return (char *)((uintptr_t)buffer + offset); /* NOLINT(performance-no-int-to-ptr) */
}

bool payload_in_place(const struct call *call, char **bytes)
{
    if (!host_is_run(call->type, call->count))
        return false;
    *bytes = displace(call->buffer, shape_of(call->type).start);
    return true;
}

static MPI_Datatype packed_type(MPI_Count size)
{
    int counts[] = {(int)(size / BATCH), (int)(size % BATCH)};
    MPI_Aint offsets[] = {0, size - size % BATCH};
    MPI_Datatype parts[] = {MPI_DATATYPE_NULL, MPI_PACKED}, type;

    PMPI_Type_contiguous(BATCH, MPI_PACKED, &parts[0]);
    PMPI_Type_create_struct(2, counts, offsets, parts, &type);
    PMPI_Type_free(&parts[0]);
    PMPI_Type_commit(&type);
    return type;
}

/*
 * MPI_Pack counts bytes in an int and cannot split an element, and MPICH's refuses MPI_BOTTOM. A
 * message to ourselves has neither limit.
 */
static int convert_by_message(const struct call *call, void *elements, int count, char *bytes,
                              MPI_Count size, bool pack)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* for collectives on MPI_COMM_SELF */
    MPI_Datatype packed;
    MPI_Comm self;
    int error;

    pthread_mutex_lock(&lock);
    error = PMPI_Comm_split(MPI_COMM_SELF, 0, 0, &self);
    pthread_mutex_unlock(&lock);
    if (error)
        return host_raise(call->comm, error);
    packed = packed_type(size);
    PMPI_Comm_set_errhandler(self, MPI_ERRORS_RETURN);
    error = pack ? PMPI_Sendrecv(elements, count, call->type, 0, 0, bytes, 1, packed, 0, 0, self,
                                 MPI_STATUS_IGNORE)
                 : PMPI_Sendrecv(bytes, 1, packed, 0, 0, elements, count, call->type, 0, 0, self,
                                 MPI_STATUS_IGNORE);
    PMPI_Type_free(&packed);
    PMPI_Comm_free(&self);
    return error ? host_raise(call->comm, error) : MPI_SUCCESS;
}

static int convert(const struct call *call, char *bytes, bool pack)
{
    struct shape shape = shape_of(call->type);
    MPI_Count batch = shape.size < BATCH ? BATCH / shape.size : 1;
    int error = MPI_SUCCESS;

    for (MPI_Count done = 0; done < call->count && !error; done += batch) {
        int count = (int)(call->count - done < batch ? call->count - done : batch), position = 0;
        char *elements = displace(call->buffer, done * shape.extent);
        char *packed = bytes + done * shape.size;
        MPI_Count size = count * shape.size;

        if (size > INT_MAX || !elements)
            error = convert_by_message(call, elements, count, packed, size, pack);
        else if (pack)
            error =
                PMPI_Pack(elements, count, call->type, packed, (int)size, &position, call->comm);
        else
            error =
                PMPI_Unpack(packed, (int)size, &position, elements, count, call->type, call->comm);
    }
    return error;
}

int payload_pack(const struct call *call, char *bytes)
{
    return convert(call, bytes, true);
}

int payload_unpack(const struct call *call, char *bytes)
{
    return convert(call, bytes, false);
}
