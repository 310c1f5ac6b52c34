/* A broadcast's data as one run of bytes, on which ranks agree whatever their datatypes. */
#ifndef MPI_PAYLOAD_H
#define MPI_PAYLOAD_H

#include "host.h"

struct shape {
    MPI_Count size, extent, start; /* `start` is where its lowest byte lies */
};

static inline struct shape shape_of(MPI_Datatype type)
{
    struct shape shape;
    MPI_Count unused;

    PMPI_Type_size_x(type, &shape.size);
    PMPI_Type_get_extent_x(type, &unused, &shape.extent);
    PMPI_Type_get_true_extent_x(type, &shape.start, &unused);
    return shape;
}

/* Whether the program's buffer already is that run. If so, stores where it begins. */
bool payload_in_place(const struct call *call, char **bytes);

/* Copy all of the program's buffer to `bytes`, or back. They return an error that has been raised.
 */
int payload_pack(const struct call *call, char *bytes);
int payload_unpack(const struct call *call, char *bytes);

#endif
