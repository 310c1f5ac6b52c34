/* The coll component for Open MPI 4. It takes over MPI_Bcast and keeps what it replaces. */
#include <ompi_config.h>

#include "bcast.h"

#include <ompi/communicator/communicator.h>
#include <ompi/datatype/ompi_datatype.h>
#include <ompi/mca/coll/base/coll_base_functions.h>
#include <ompi/mca/coll/coll.h>
#include <ompi/runtime/mpiruntime.h>
#include <opal/runtime/opal_progress.h>

#include <fanwire/types.h>

typedef struct {
    mca_coll_base_module_t super;
    mca_coll_base_module_bcast_fn_t next_bcast;
    mca_coll_base_module_t *next_module;
    struct bcast_state *state;
} fanwire_module_t;

FANWIRE_EXPORT extern mca_coll_base_component_t mca_coll_fanwire_component;

static int priority = 45; /* above tuned and han, below sync, which wraps the others */

int host_bcast(const struct call *call)
{
    const fanwire_module_t *module = call->host;

    return module->next_bcast(call->buffer, (int)call->count, call->type, call->root, call->comm,
                              module->next_module);
}

bool host_is_run(MPI_Datatype type, MPI_Count count)
{
    return ompi_datatype_is_contiguous_memory_layout(type, (int)count);
}

void host_progress(void)
{
    opal_progress();
}

/* MPI_Bcast hands what a module returns to the error handler. */
int host_raise(MPI_Comm, int code)
{
    return code;
}

/* The communicator's own collectives are still being chosen, and this one needs no module. */
int host_world_min(int64_t *values, int count)
{
    return ompi_coll_base_allreduce_intra_recursivedoubling(
        MPI_IN_PLACE, values, count, MPI_INT64_T, MPI_MIN, MPI_COMM_WORLD, NULL);
}

/* Open MPI broadcasts for its own ends too, as in the MPI_Init of a spawned process. */
static bool mpi_may_be_called(void)
{
    return ompi_mpi_state >= OMPI_MPI_STATE_INIT_COMPLETED &&
           ompi_mpi_state < OMPI_MPI_STATE_FINALIZE_PAST_COMM_SELF_DESTRUCT;
}

static int module_bcast(void *buffer, int count, MPI_Datatype type, int root, MPI_Comm comm,
                        mca_coll_base_module_t *super)
{
    fanwire_module_t *module = (fanwire_module_t *)super;
    size_t size;

    ompi_datatype_type_size(type, &size);
    if (bcast_passes(size * count) || !mpi_may_be_called())
        return module->next_bcast(buffer, count, type, root, comm, module->next_module);
    return bcast(&module->state, &(struct call){buffer, count, type, root, comm, module},
                 size * count);
}

/* Modules are enabled in rising order of priority, each overwriting what the last has set. */
static int module_enable(mca_coll_base_module_t *super, MPI_Comm comm)
{
    fanwire_module_t *module = (fanwire_module_t *)super;

    if (!comm->c_coll->coll_bcast_module)
        return OMPI_ERR_NOT_FOUND;
    module->next_bcast = comm->c_coll->coll_bcast;
    module->next_module = comm->c_coll->coll_bcast_module;
    OBJ_RETAIN(module->next_module);
    return comm == MPI_COMM_WORLD ? settings_agree(ompi_comm_rank(comm)) : OMPI_SUCCESS;
}

static void module_construct(fanwire_module_t *module)
{
    module->super.coll_module_enable = module_enable;
    module->super.coll_bcast = module_bcast;
    module->next_module = NULL;
    module->state = NULL;
}

static void module_destruct(fanwire_module_t *module)
{
    bcast_free(module->state);
    if (module->next_module)
        OBJ_RELEASE(module->next_module);
}

static OBJ_CLASS_INSTANCE(fanwire_module_t, mca_coll_base_module_t, module_construct,
                          module_destruct);

static int init_query(bool, bool)
{
    return OMPI_SUCCESS;
}

/* A world of one still reads the settings, for the processes that it may spawn. */
static mca_coll_base_module_t *comm_query(MPI_Comm comm, int *offer)
{
    fanwire_module_t *module;

    if (OMPI_COMM_IS_INTER(comm) || (ompi_comm_size(comm) == 1 && comm != MPI_COMM_WORLD))
        return NULL;
    *offer = priority;
    module = OBJ_NEW(fanwire_module_t);
    return module ? &module->super : NULL;
}

static int register_parameters(void)
{
    int index = mca_base_component_var_register(
        &mca_coll_fanwire_component.collm_version, "priority",
        "Priority of the fanwire coll component, which leaves to the next lower what that does as "
        "fast",
        MCA_BASE_VAR_TYPE_INT, NULL, 0, 0, OPAL_INFO_LVL_6, MCA_BASE_VAR_SCOPE_ALL_EQ, &priority);

    return index < 0 ? index : OMPI_SUCCESS;
}

static int close_component(void)
{
    bcast_finish();
    return OMPI_SUCCESS;
}

mca_coll_base_component_t mca_coll_fanwire_component = {
    .collm_version = {MCA_COLL_BASE_VERSION_2_0_0, .mca_component_name = "fanwire",
                      MCA_BASE_MAKE_VERSION(component, OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION,
                                            OMPI_RELEASE_VERSION),
                      .mca_close_component = close_component,
                      .mca_register_component_params = register_parameters},
    .collm_init_query = init_query,
    .collm_comm_query = comm_query,
};
