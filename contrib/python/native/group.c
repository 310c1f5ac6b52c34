/* Groups. */
#include "native.h"

static void on_delivered(void *Py_UNUSED(group), const struct fanwire_object *object)
{
    atomic_store_explicit(&((struct transfer *)object->user)->delivered, true,
                          memory_order_release);
}

static void on_completion(void *group, const struct fanwire_object *object,
                          const struct fanwire_result *result)
{
    if (object->user)
        transfer_complete(object->user, object, result);
    else
        offer_withdraw(group, object, result);
}

static bool has_sent_all(void *group)
{
    return !((struct group *)group)->background;
}

static bool drain(struct resource *resource, enum occasion occasion)
{
    return occasion != ORDERLY ||
           wait_for(resource, has_sent_all, resource, NEVER, HEAR_SIGNALS) != INTERRUPTED;
}

static void destroy(struct resource *resource)
{
    fanwire_group_destroy(((struct group *)resource)->native);
    offers_free((struct group *)resource);
}

static bool finish(struct resource *resource, enum occasion occasion)
{
    struct group *group = (struct group *)resource;

    transfers_reap(group);
    return occasion != ORDERLY || group->has_raised || check_outcome(&group->lost);
}

static const struct kind kind = {"group", drain, destroy, finish};

static bool uses(const struct group *group, const struct region *region)
{
    const struct transfer *transfer;

    TAILQ_FOREACH (transfer, &group->transfers, link)
        if (transfer->region == region && transfer->started && !transfer->over)
            return true;
    return false;
}

void groups_release_region(struct region *region)
{
    struct resources *groups = &region->resource.context->groups;

    for (struct resource *group = LIST_FIRST(groups); group;) {
        if (uses((struct group *)group, region)) {
            Py_INCREF(group);
            resource_close(group, AFTER_INTERRUPT);
            Py_DECREF(group);
            group = LIST_FIRST(groups);
        } else {
            group = LIST_NEXT(group, link);
        }
    }
}

static bool to_algorithm(const char *name, enum fanwire_algorithm *algorithm)
{
    for (*algorithm = 0; *algorithm <= FANWIRE_ALGORITHM_TREE; (*algorithm)++)
        if (!strcasecmp(name, fanwire_algorithm_name(*algorithm)))
            return true;
    return PyErr_Format(PyExc_ValueError,
                        "algorithm is '%s'; expected auto, binomial, chain, sequential or tree",
                        name);
}

static bool to_params(PyObject *args, struct fanwire_group_params *params)
{
    PyObject *members, *number_value, *depth_value, *block_size;
    int any_sender, strict, latest_only, join;
    uint64_t number = 0, depth = 0;
    const char *algorithm;

    if (!PyArg_ParseTuple(args, "OOppppOsO", &members, &number_value, &any_sender, &strict,
                          &latest_only, &join, &depth_value, &algorithm, &block_size) ||
        !to_number(number_value, "number", UINT32_MAX, &number) ||
        !to_number(depth_value, "depth", FANWIRE_MAX_DEPTH, &depth) ||
        !to_number(block_size, "block_size", UINT64_MAX, &params->block_size) ||
        !to_algorithm(algorithm, &params->algorithm))
        return false;
    params->number = number;
    params->depth = depth;
    params->flags = (any_sender ? FANWIRE_GROUP_ANY_SENDER : 0) |
                    (strict ? FANWIRE_GROUP_STRICT : 0) |
                    (latest_only ? FANWIRE_GROUP_LATEST_ONLY : 0) | (join ? FANWIRE_GROUP_JOIN : 0);
    return (params->members = to_members(members, &params->count));
}

static bool start(struct group *group, struct fanwire_group_params *params)
{
    fanwire_status status;

    TAILQ_INIT(&group->transfers);
    TAILQ_INIT(&group->offers);
    group->root = params->count ? params->members[0] : FANWIRE_NOBODY;
    group->flags = params->flags;
    params->user = group;
    IN_LIBRARY(&group->resource,
               status = fanwire_group_create(group->resource.library, params, &group->native));
    return check_status(status);
}

PyObject *group_create(struct context *context, PyObject *args)
{
    struct fanwire_group_params params = {.size = sizeof(params),
                                          .incoming = offer_add,
                                          .completion = on_completion,
                                          .delivered = on_delivered};
    struct group *group;

    if (!to_params(args, &params))
        return NULL;
    if ((group = resource_new(&group_type, &kind, context)) && !start(group, &params))
        Py_CLEAR(group);
    PyMem_Free((void *)params.members);
    return (PyObject *)group;
}

static PyObject *broadcast(struct group *group, FAST_PARAMETERS)
{
    static const char *const names[] = {"buffers", "sender", NULL};
    PyObject *values[2] = {};
    uint32_t sender = group->root;

    if (!parse_arguments(args, positional, keywords, names, 1, values) ||
        !to_member(values[1], &sender))
        return NULL;
    return sender == group->resource.context->rank ? send_and_wait(group, values[0], 0)
                                                   : receive_exactly(group, values[0], sender);
}

/* ---- Members --------------------------------------------------------------------------------- */

struct fanwire_member *group_list_members(struct group *group, size_t *count)
{
    struct fanwire_member *members = NULL;
    size_t capacity;

    *count = fanwire_group_members(group->native, NULL, 0);
    do {
        free(members);
        capacity = *count + 1;
        members = malloc(capacity * sizeof(*members));
    } while (members &&
             (*count = fanwire_group_members(group->native, members, capacity)) > capacity);
    return members;
}

struct census {
    struct group *group;
    struct fanwire_member *members;
    size_t count;
    struct outcome outcome;
};

static bool has_formed(void *argument)
{
    struct census *census = argument;
    fanwire_group *group = census->group->native;

    if (fanwire_group_members(group, NULL, 0)) {
        census->members = group_list_members(census->group, &census->count);
        return true;
    }
    outcome_of_call(&census->outcome, fanwire_group_status(group));
    return census->outcome.status;
}

static PyObject *describe(const struct fanwire_member *members, size_t count)
{
    static const char *const states[] = {[FANWIRE_MEMBER_HEALTHY] = "healthy",
                                         [FANWIRE_MEMBER_LAGGING] = "lagging",
                                         [FANWIRE_MEMBER_LEFT] = "left",
                                         [FANWIRE_MEMBER_FAILED] = "failed"};
    PyObject *all;

    if (!members)
        return PyErr_NoMemory();
    all = PyDict_New();
    for (size_t i = 0; all && i < count; i++) {
        PyObject *one = Py_BuildValue("{Is}", members[i].id, states[members[i].state]);

        if (!one || PyDict_Update(all, one))
            Py_CLEAR(all);
        Py_XDECREF(one);
    }
    return all;
}

static PyObject *members(struct group *group, FAST_PARAMETERS)
{
    static const char *const names[] = {"timeout", NULL};
    struct census census = {.group = group};
    PyObject *timeout = NULL, *all = NULL;
    double deadline = NEVER;
    enum waited waited;

    if (!parse_arguments(args, positional, keywords, names, 0, &timeout) ||
        !to_deadline(timeout, &deadline))
        return NULL;
    waited = wait_for(&group->resource, has_formed, &census, deadline, HEAR_SIGNALS);
    if (check_waited(&group->resource, waited, "the group to form") &&
        check_outcome(&census.outcome))
        all = describe(census.members, census.count);
    free(census.members);
    return all;
}

static PyObject *get_root(struct group *group, void *Py_UNUSED(unused))
{
    return PyLong_FromUnsignedLong(group->root);
}

static void dealloc(PyObject *self)
{
    if (!PyObject_CallFinalizerFromDealloc(self))
        resource_type.tp_dealloc(self);
}

static PyMethodDef methods[] = {
    FAST_METHOD("broadcast", broadcast,
                "broadcast($self, buffers, sender=None)\n--\n\n"
                "Send the buffers at the sender, by default the root, and fill them elsewhere.\n\n"
                "Returns, at the sender, the ids of the members that may lack them."),
    FAST_METHOD("send", group_send,
                "send($self, buffers, tag=0)\n--\n\n"
                "Send the buffers as one object, and return the ids of those that may lack it."),
    FAST_METHOD("start_send", group_start_send,
                "start_send($self, buffers, tag=0)\n--\n\n"
                "Queue an object and return a Send. The buffers must not change until it is done."),
    FAST_METHOD("receive", group_receive,
                "receive($self, into=None, timeout=None)\n--\n\n"
                "Receive the next object, and return it as an Object.\n\n"
                "`into` is buffers that are long enough; or a function that is given the\n"
                "announced Object and returns them, or None to decline it. The default is a new\n"
                "bytearray. `timeout` limits the wait for an announcement."),
    FAST_METHOD("members", members,
                "members($self, timeout=None)\n--\n\n"
                "Wait until the group has formed, and return each member's state by its id."),
    {0},
};

static PyGetSetDef properties[] = {
    {.name = "root", .get = (getter)get_root, .doc = "The id of its first member."},
    {0},
};

PyTypeObject group_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "fanwire.Group",
    .tp_doc = "Members that objects are multicast to, from Context.group.",
    .tp_base = &resource_type,
    .tp_basicsize = sizeof(struct group),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = dealloc,
    .tp_methods = methods,
    .tp_getset = properties,
};
