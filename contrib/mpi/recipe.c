/* host_is_run for the PMPI library, which has only the calls that made a datatype to go by. */
#include "payload.h"

#include <stdlib.h>

enum { MOST_DEPTH = 32 };

/* How a derived datatype was made: see MPI_Type_get_contents. */
struct recipe {
    int combiner, int_count, address_count, type_count;
    int *ints;
    MPI_Aint *addresses;
    MPI_Datatype *types;
};

/* Returns false for a type made by one of MPI 4's large-count calls, which has another format. */
static bool read_envelope(MPI_Datatype type, struct recipe *recipe)
{
#if MPI_VERSION >= 4
    MPI_Count ints, addresses, large, types;

    PMPI_Type_get_envelope_c(type, &ints, &addresses, &large, &types, &recipe->combiner);
    if (large)
        return false;
#endif
    return !PMPI_Type_get_envelope(type, &recipe->int_count, &recipe->address_count,
                                   &recipe->type_count, &recipe->combiner);
}

static bool is_predefined(const struct recipe *recipe)
{
    return !recipe->type_count;
}

static bool read_contents(MPI_Datatype type, struct recipe *recipe)
{
    recipe->ints = calloc(recipe->int_count + 1, sizeof(*recipe->ints));
    recipe->addresses = calloc(recipe->address_count + 1, sizeof(*recipe->addresses));
    recipe->types = calloc(recipe->type_count, sizeof(MPI_Datatype));
    if (recipe->ints && recipe->addresses && recipe->types &&
        !PMPI_Type_get_contents(type, recipe->int_count, recipe->address_count, recipe->type_count,
                                recipe->ints, recipe->addresses, recipe->types))
        return true;
    recipe->type_count = 0;
    return false;
}

static void free_contents(struct recipe *recipe)
{
    for (int i = 0; i < recipe->type_count; i++) {
        struct recipe part;

        if (!read_envelope(recipe->types[i], &part) || !is_predefined(&part))
            PMPI_Type_free(&recipe->types[i]);
    }
    free(recipe->ints);
    free(recipe->addresses);
    free(recipe->types);
}

static bool is_run(MPI_Datatype type, MPI_Count count, int depth);

static bool fields_follow_on(const struct recipe *recipe, MPI_Count next, int depth)
{
    for (int i = 0; i < recipe->type_count; i++) {
        struct shape field = shape_of(recipe->types[i]);
        int count = recipe->ints[i + 1];

        if (!count || !field.size)
            continue;
        if (recipe->addresses[i] + field.start != next || !is_run(recipe->types[i], count, depth))
            return false;
        next += count * field.size;
    }
    return true;
}

static bool makes_run(const struct recipe *recipe, const struct shape *whole, int depth)
{
    MPI_Datatype part = recipe->types[0];
    const int *ints = recipe->ints;

    switch (recipe->combiner) {
    case MPI_COMBINER_DUP:
    case MPI_COMBINER_RESIZED:
        return is_run(part, 1, depth);
    case MPI_COMBINER_CONTIGUOUS:
        return is_run(part, ints[0], depth);
    case MPI_COMBINER_VECTOR:
        return (ints[0] == 1 || ints[1] == ints[2]) &&
               is_run(part, (MPI_Count)ints[0] * ints[1], depth);
    case MPI_COMBINER_HVECTOR:
        return (ints[0] == 1 || ints[1] * shape_of(part).size == recipe->addresses[0]) &&
               is_run(part, ints[1], depth);
    case MPI_COMBINER_STRUCT:
        return fields_follow_on(recipe, whole->start, depth);
    default:
        return false;
    }
}

/* Having no gaps is not enough: a type may list its bytes in any order, or some of them twice. */
static bool is_run(MPI_Datatype type, MPI_Count count, int depth)
{
    struct shape shape = shape_of(type);
    struct recipe recipe;
    MPI_Count span, unused;
    bool run;

    PMPI_Type_get_true_extent_x(type, &unused, &span);
    if (span != shape.size || (count > 1 && shape.extent != shape.size) || depth > MOST_DEPTH ||
        !read_envelope(type, &recipe))
        return false;
    if (is_predefined(&recipe))
        return true;
    run = read_contents(type, &recipe) && makes_run(&recipe, &shape, depth + 1);
    free_contents(&recipe);
    return run;
}

bool host_is_run(MPI_Datatype type, MPI_Count count)
{
    return is_run(type, count, 0);
}
