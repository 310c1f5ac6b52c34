/* Receiving. Announcements queue until a caller comes with memory for them. */
#include "native.h"

struct offer {
    TAILQ_ENTRY(offer) link;
    struct fanwire_object object;
    struct outcome withdrawal; /* why it can no longer be had */
};

void offer_add(void *user, const struct fanwire_object *object)
{
    struct offer *offer = malloc(sizeof(*offer));
    struct group *group = user;

    if (!offer) {
        group->lost_offer = true;
        fanwire_group_decline(object);
        return;
    }
    offer->object = *object;
    offer->withdrawal.status = FANWIRE_OK;
    TAILQ_INSERT_TAIL(&group->offers, offer, link);
}

static void offer_free(struct group *group, struct offer *offer)
{
    TAILQ_REMOVE(&group->offers, offer, link);
    free(offer);
}

static struct offer *offer_find(struct group *group, const struct fanwire_object *object)
{
    struct offer *offer;

    TAILQ_FOREACH_REVERSE (offer, &group->offers, offers, link)
        if (offer->object.id == object->id && offer->object.sender == object->sender)
            break;
    return offer;
}

/* It keeps its place, so that the broadcast that it was meant for fails, and takes no later one. */
void offer_withdraw(struct group *group, const struct fanwire_object *object,
                    const struct fanwire_result *result)
{
    struct offer *offer = offer_find(group, object);

    if (offer && group->flags & FANWIRE_GROUP_LATEST_ONLY)
        offer_free(group, offer);
    else if (offer)
        outcome_of_result(&offer->withdrawal, result);
}

void offers_free(struct group *group)
{
    for (struct offer *next, *offer = TAILQ_FIRST(&group->offers); offer; offer = next) {
        next = TAILQ_NEXT(offer, link);
        free(offer);
    }
}

/* One call's wait for an object. */
struct reception {
    struct group *group;
    struct transfer *transfer;    /* NULL while it only looks */
    uint32_t sender;              /* of a broadcast; otherwise FANWIRE_NOBODY */
    bool chosen;                  /* only `object` will do */
    struct fanwire_object object; /* that was last looked at */
    struct outcome outcome;       /* why none can come */
};

static bool is_broadcast(const struct reception *reception)
{
    return reception->sender != FANWIRE_NOBODY;
}

static struct offer *next_offer(struct reception *reception)
{
    struct group *group = reception->group;
    struct offer *offer = TAILQ_FIRST(&group->offers);

    for (struct offer *next; offer; offer = next) {
        next = TAILQ_NEXT(offer, link);
        if (is_broadcast(reception) ? offer->object.sender == reception->sender
                                    : !offer->withdrawal.status)
            break;
        if (!is_broadcast(reception))
            offer_free(group, offer);
    }
    return offer;
}

/* A group in which anyone sends goes on without one sender, so its status says nothing. */
static void check_sender(struct group *group, uint32_t sender, struct outcome *outcome)
{
    size_t count = 0, at = 0;
    struct fanwire_member *members = group_list_members(group, &count);

    if (!members)
        return;
    while (at < count && members[at].id != sender)
        at++;
    if (count && at == count)
        outcome_set(outcome, FANWIRE_ERR_INVALID, sender, "the group has no member %u", sender);
    else if (count && members[at].state == FANWIRE_MEMBER_LEFT)
        outcome_set(outcome, FANWIRE_ERR_PEER_LEFT, sender, "member %u has left the group", sender);
    else if (count && members[at].state == FANWIRE_MEMBER_FAILED)
        outcome_set(outcome, FANWIRE_ERR_PEER_FAILED, sender, "member %u has failed", sender);
    else
        outcome_of_call(outcome, fanwire_peer_status(group->resource.library, sender));
    free(members);
}

static bool is_hopeless(struct reception *reception)
{
    struct group *group = reception->group;
    struct outcome *outcome = &reception->outcome;

    outcome_of_call(outcome, fanwire_group_status(group->native));
    if (!outcome->status && is_broadcast(reception) && group->flags & FANWIRE_GROUP_ANY_SENDER)
        check_sender(group, reception->sender, outcome);
    return outcome->status;
}

/* Returns true if there is an offer, or a reason why none will come. */
static bool look(struct reception *reception, struct offer **offer)
{
    struct group *group = reception->group;

    *offer = NULL;
    if (group->lost_offer) {
        group->lost_offer = false;
        outcome_set(&reception->outcome, FANWIRE_ERR_NO_MEMORY, FANWIRE_NOBODY,
                    "an object was declined for lack of memory");
        return true;
    }
    *offer = reception->chosen ? offer_find(group, &reception->object) : next_offer(reception);
    if (*offer)
        reception->object = (*offer)->object;
    return *offer || reception->chosen || is_hopeless(reception);
}

static bool is_announced(void *reception)
{
    struct offer *offer;

    return look(reception, &offer);
}

static bool has_declined(void *argument)
{
    struct reception *reception = argument;
    struct offer *offer = offer_find(reception->group, &reception->object);

    if (offer && !offer->withdrawal.status)
        fanwire_group_decline(&offer->object);
    if (offer)
        offer_free(reception->group, offer);
    return true;
}

static void answer(struct reception *reception, struct offer *offer)
{
    const struct fanwire_object *object = &offer->object;
    struct transfer *transfer = reception->transfer;
    struct outcome *outcome = &transfer->outcome;
    const struct pins *pins = &transfer->pins;

    if (offer->withdrawal.status) {
        *outcome = offer->withdrawal;
    } else if (is_broadcast(reception) && object->length != pins->length) {
        fanwire_group_decline(object);
        outcome_set(outcome, FANWIRE_ERR_MISMATCH, object->sender,
                    "member %u sent %ju bytes, but this one expected %ju", object->sender,
                    (uintmax_t)object->length, (uintmax_t)pins->length);
    } else {
        outcome_of_call(
            outcome,
            transfer->region
                ? fanwire_group_accept_region(object, transfer->region->native, 0, transfer)
                : fanwire_group_accept(object, pins->ranges, pins->count, transfer));
    }
    /* If the fault lies with the destination, the object still waits. */
    if (outcome->status != FANWIRE_ERR_RANGE && outcome->status != FANWIRE_ERR_ACCESS &&
        outcome->status != FANWIRE_ERR_NO_MEMORY && outcome->status != FANWIRE_ERR_LIMIT)
        offer_free(reception->group, offer);
    if (outcome->status)
        transfer->over = true;
    else
        transfer_started(transfer);
}

static bool has_arrived(void *argument)
{
    struct reception *reception = argument;
    struct transfer *transfer = reception->transfer;
    struct offer *offer;

    if (transfer->started || !transfer_may_start(transfer))
        return transfer->over;
    if (!look(reception, &offer))
        return false;
    if (offer)
        answer(reception, offer);
    else if (!reception->outcome.status)
        outcome_set(&transfer->outcome, FANWIRE_ERR_CANCELLED, FANWIRE_NOBODY, "skipped");
    return !transfer->started;
}

enum arrival { FAILED, ARRIVED, SKIPPED };

static bool was_skipped(const struct reception *reception)
{
    return reception->transfer->outcome.status == FANWIRE_ERR_CANCELLED &&
           (!is_broadcast(reception) || reception->group->flags & FANWIRE_GROUP_LATEST_ONLY);
}

static enum arrival receive_into(struct reception *reception, PyObject *buffers, double deadline)
{
    struct resource *resource = &reception->group->resource;
    struct transfer *transfer = transfer_new(reception->group, buffers, true);
    enum arrival arrival = FAILED;
    enum waited waited;

    if (!(reception->transfer = transfer))
        return FAILED;
    waited = wait_for(resource, has_arrived, reception, deadline, HEAR_SIGNALS);
    if (waited == TIMED_OUT && transfer->started)
        waited = wait_for(resource, has_arrived, reception, NEVER, HEAR_SIGNALS);
    /* The only way to take a destination back from the library. */
    if (waited == INTERRUPTED && transfer->started && !transfer->over)
        resource_close(resource, AFTER_INTERRUPT);
    if (waited == READY && was_skipped(reception))
        arrival = PyErr_CheckSignals() ? FAILED : SKIPPED;
    else if (transfer_check(transfer, waited, "an object") && check_outcome(&reception->outcome))
        arrival = ARRIVED;
    transfer_drop(transfer);
    return arrival;
}

static void begin(struct reception *reception, struct group *group, uint32_t sender)
{
    memset(reception, 0, offsetof(struct reception, outcome.message));
    reception->group = group;
    reception->sender = sender;
}

static bool check_sends(const struct group *group, uint32_t sender)
{
    struct outcome outcome;

    if (group->flags & FANWIRE_GROUP_ANY_SENDER)
        return true;
    if (sender == FANWIRE_NOBODY && group->root == group->resource.context->rank)
        outcome_set(&outcome, FANWIRE_ERR_INVALID, FANWIRE_NOBODY,
                    "this member is the group's only sender, so it has nothing to receive");
    else if (sender != FANWIRE_NOBODY && sender != group->root)
        outcome_set(&outcome, FANWIRE_ERR_NOT_SENDER, sender,
                    "only member %u can send to a group without any_sender", group->root);
    else
        return true;
    return check_outcome(&outcome);
}

/* A generator is used up by the first attempt. */
static PyObject *make_repeatable(PyObject *buffers)
{
    return PyIter_Check(buffers) ? PySequence_Tuple(buffers) : Py_NewRef(buffers);
}

static bool receive_next(struct reception *reception, PyObject *into, double deadline)
{
    PyObject *buffers = make_repeatable(into);
    enum arrival arrival = buffers ? SKIPPED : FAILED;

    while (arrival == SKIPPED)
        arrival = receive_into(reception, buffers, deadline);
    Py_XDECREF(buffers);
    return arrival == ARRIVED;
}

PyObject *receive_exactly(struct group *group, PyObject *buffers, uint32_t sender)
{
    struct reception reception;

    begin(&reception, group, sender);
    return check_sends(group, sender) && receive_next(&reception, buffers, NEVER) ? PyTuple_New(0)
                                                                                  : NULL;
}

/* ---- Objects of any length ------------------------------------------------------------------- */

PyTypeObject *object_type;

bool objects_init(void)
{
    static PyStructSequence_Field fields[] = {
        {"sender", "Its member id."},
        {"id", "0, 1, 2, ... in the order of its sender's sending."},
        {"tag", "What the sender gave."},
        {"length", "In bytes."},
        {"data", "The buffers that it was received into; None until then."},
        {0},
    };
    static PyStructSequence_Desc description = {"fanwire.Object", "What a sender has sent.", fields,
                                                5};

    return (object_type = PyStructSequence_NewType(&description));
}

static PyObject *describe(const struct fanwire_object *object, PyObject *data)
{
    const uint64_t numbers[] = {object->sender, object->id, object->tag, object->length};
    PyObject *result = PyStructSequence_New(object_type);

    for (int i = 0; result && i <= 4; i++) {
        PyObject *field = i < 4 ? PyLong_FromUnsignedLongLong(numbers[i]) : Py_NewRef(data);

        if (field)
            PyStructSequence_SetItem(result, i, field);
        else
            Py_CLEAR(result);
    }
    return result;
}

static PyObject *choose_destination(PyObject *chooser, const struct fanwire_object *object)
{
    PyObject *announced, *buffers;

    if (chooser == Py_None && object->length > PY_SSIZE_T_MAX)
        return PyErr_NoMemory();
    if (chooser == Py_None)
        return PyByteArray_FromStringAndSize(NULL, (Py_ssize_t)object->length);
    if (!(announced = describe(object, Py_None)))
        return NULL;
    buffers = PyObject_CallOneArg(chooser, announced);
    Py_DECREF(announced);
    return buffers;
}

static bool await(struct reception *reception, bool (*ready)(void *), double deadline)
{
    struct resource *resource = &reception->group->resource;

    return check_waited(resource, wait_for(resource, ready, reception, deadline, HEAR_SIGNALS),
                        "an object") &&
           check_outcome(&reception->outcome);
}

static PyObject *receive_chosen(struct reception *reception, PyObject *chooser, double deadline)
{
    PyObject *buffers, *result = NULL;
    enum arrival arrival = SKIPPED;

    while (arrival == SKIPPED) {
        reception->chosen = false;
        if (!await(reception, is_announced, deadline) ||
            !(buffers = choose_destination(chooser, &reception->object)))
            return NULL;
        reception->chosen = true;
        if (buffers != Py_None)
            arrival = receive_into(reception, buffers, NEVER);
        else if (!await(reception, has_declined, NEVER))
            arrival = FAILED;
        if (arrival == ARRIVED)
            result = describe(&reception->object, buffers);
        Py_DECREF(buffers);
    }
    return result;
}

PyObject *group_receive(struct group *group, FAST_PARAMETERS)
{
    static const char *const names[] = {"into", "timeout", NULL};
    PyObject *values[2] = {}, *into;
    struct reception reception;
    double deadline = NEVER;

    if (!parse_arguments(args, positional, keywords, names, 0, values) ||
        !to_deadline(values[1], &deadline) || !check_sends(group, FANWIRE_NOBODY))
        return NULL;
    begin(&reception, group, FANWIRE_NOBODY);
    into = values[0] ? values[0] : Py_None;
    if (into == Py_None || PyCallable_Check(into))
        return receive_chosen(&reception, into, deadline);
    return receive_next(&reception, into, deadline) ? describe(&reception.object, into) : NULL;
}
