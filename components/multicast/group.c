/* The life of a group at one member: forming, stopping, leaving. */
#include "group.h"

enum {
    DEFAULT_DEPTH = 16,
    CARD_SIZE = 8 + 1 + 8 + 4, /* what each member adds to the allgather */
};

struct card {
    struct fw_placement place;
    uint64_t nonce;
    uint32_t depth;
};

struct fw_neighbour *fw_group_neighbour(fanwire_group *group, uint32_t id)
{
    for (unsigned i = 0; i < group->neighbour_count; i++)
        if (group->neighbours[i].id == id)
            return &group->neighbours[i];
    return NULL;
}

uint64_t fw_group_done_below(const fanwire_group *group)
{
    uint64_t done = UINT64_MAX;

    for (unsigned i = 0; i < group->layout.child_count; i++)
        done = fw_min(done, group->neighbours[i].done);
    return done;
}

void fw_group_call_back(fanwire_group *group, struct fw_task *task)
{
    group->callbacks++;
    fw_call_back(group->context, task);
}

bool fw_group_begin_callback(fanwire_group *group)
{
    if (group->muted)
        return false;
    fw_unlock(group->context);
    return true;
}

void fw_group_end_callback(fanwire_group *group, bool made)
{
    if (made)
        fw_enter(group->context);
    if (!--group->callbacks && group->destroyed)
        fw_group_touch(group);
}

struct fanwire_result fw_group_result(const fanwire_group *group, char message[FW_MESSAGE_SIZE])
{
    memcpy(message, group->fault.reason, FW_MESSAGE_SIZE);
    return (struct fanwire_result){sizeof(struct fanwire_result), group->fault.status,
                                   group->fault.suspect, message};
}

static void call_failure(struct fw_task *task)
{
    fanwire_group *group = FW_CONTAINER(task, fanwire_group, failure);
    char message[FW_MESSAGE_SIZE];
    struct fanwire_result result = fw_group_result(group, message);
    bool made = fw_group_begin_callback(group);

    if (made)
        group->params.failure(group->params.user, &result);
    fw_group_end_callback(group, made);
}

void fw_group_stop(fanwire_group *group, uint64_t id, const struct fw_fault *fault)
{
    if (id >= group->stop_at)
        return;
    group->stop_at = id;
    group->fault = *fault;
    group->stop_due = true;
    group->context->progress.news++;
    fw_group_touch(group);
}

void fw_group_give_up(fanwire_group *group, fanwire_status status)
{
    uint32_t self = group->context->self->id;
    struct fw_fault fault;

    fw_fault_set(&fault, status, self, "member %u: %s", self, fanwire_last_error());
    fw_group_stop(group, 0, &fault);
}

static void stop_for(fanwire_group *group, const struct fw_peer *peer)
{
    struct fw_fault fault;

    fw_fault_of_peer(&fault, peer);
    fw_group_stop(group, 0, &fault);
}

/* One that has left in good order has said, along the tree, which objects that costs. */
struct fw_peer *fw_group_peer(fanwire_group *group, uint32_t id)
{
    struct fw_peer *peer = fw_peer_get(group->context, id);

    if (!peer)
        fw_group_give_up(group, FANWIRE_ERR_NO_MEMORY);
    else if (peer->status && peer->status != FANWIRE_ERR_PEER_LEFT)
        stop_for(group, peer);
    return peer && !peer->status ? peer : NULL;
}

static void carry_out_stop(fanwire_group *group)
{
    bool hurt = group->fault.status != FANWIRE_ERR_PEER_LEFT;

    group->stop_due = false;
    fw_tell_stop(group, false);
    for (uint64_t id = fw_max(group->stop_at, group->finished); id < group->next; id++) {
        fw_object_abort(fw_group_object(group, id));
        hurt = true;
    }
    if (hurt && !group->leaving && !group->failure_called && group->params.failure) {
        group->failure_called = true;
        fw_group_call_back(group, &group->failure);
    }
}

/* The first hop is measured while it connects, and no announcement could pass it sooner. */
static void announce_queued(fanwire_group *group)
{
    if (!group->instance || (group->neighbour_count && !group->neighbours[0].greeted))
        return;
    while (group->announced < fw_min(group->next, group->stop_at))
        fw_object_announce(fw_group_object(group, group->announced));
}

static void report_upward(fanwire_group *group)
{
    uint64_t done =
        fw_min(fw_min(group->finished, group->first_failed), fw_group_done_below(group));

    if (done <= group->reported)
        return;
    group->reported = done;
    if (!fw_group_sends(group))
        fw_tell_done(group);
}

static void group_free(fanwire_group *group)
{
    struct fw_multicast *multicast = fw_multicast_of(group->context);
    fanwire_group *newer = fw_idmap_find(&multicast->by_number, group->number);

    if (newer != group) {
        while (newer->namesake != group)
            newer = newer->namesake;
        newer->namesake = group->namesake;
    } else if (group->namesake) {
        fw_idmap_add(&multicast->by_number, group->namesake);
    } else {
        fw_idmap_remove(&multicast->by_number, group);
    }
    LIST_REMOVE(group, link);
    fw_task_cancel(&group->task);
    for (uint32_t i = 0; i < group->depth; i++)
        if (group->objects[i])
            fw_object_free(group->objects[i]);
    FW_FOREACH_SAFE (put, &group->spare_puts, link)
        free(put);
    fw_ring_free(&group->ring);
    fw_layout_free(&group->layout);
    free(group->objects);
    free(group->roster.ids);
    free(group);
}

static void advance(struct fw_task *task)
{
    fanwire_group *group = FW_CONTAINER(task, fanwire_group, task);

    if (group->stop_due)
        carry_out_stop(group);
    if (fw_group_sends(group))
        announce_queued(group);
    fw_engine_run(group);
    fw_objects_finish(group);
    report_upward(group);

    /* A member that has left still passes on the acknowledgements for the objects that it had. */
    if (group->destroyed && !group->callbacks && group->finished == group->next &&
        group->reported >= group->stop_at) {
        fw_tell_stop(group, true);
        group_free(group);
    }
}

static fanwire_status make_queue(fanwire_group *group, uint32_t depth)
{
    if (!(group->objects = calloc(depth, sizeof(struct fw_object *))))
        return fw_no_memory();
    group->depth = depth;
    return FANWIRE_OK;
}

static void write_card(const fanwire_group *group, struct fw_writer *card)
{
    fw_write64(card, group->context->self->host);
    fw_write8(card, fw_can_map(group->context));
    fw_write64(card, group->nonce);
    fw_write32(card, group->depth);
}

static struct card read_card(const uint8_t *cards, uint32_t rank)
{
    struct fw_reader in = fw_reader(cards + (size_t)rank * CARD_SIZE, CARD_SIZE);
    struct card card;

    card.place.host = fw_read64(&in);
    card.place.can_map = fw_read8(&in);
    card.nonce = fw_read64(&in);
    card.depth = fw_read32(&in);
    return card;
}

static fanwire_status read_cards(fanwire_group *group, const uint8_t *cards)
{
    const struct fw_roster *roster = &group->roster;
    struct fw_placement *places = malloc(roster->count * sizeof(*places));
    fanwire_status status = FANWIRE_OK;
    struct card sender = read_card(cards, 0);

    for (uint32_t i = 0; places && i < roster->count; i++)
        places[i] = read_card(cards, i).place;
    if (!places ||
        !fw_layout_init(&group->layout, roster->ids, places, roster->count, roster->rank))
        status = fw_no_memory();
    else if (!sender.nonce || !sender.depth || sender.depth > FANWIRE_MAX_DEPTH)
        status = fw_fail(FANWIRE_ERR_PROTOCOL, "the sender's settings are malformed");
    else if (!fw_group_sends(group))
        status = make_queue(group, sender.depth);
    if (!status)
        group->instance = sender.nonce;
    free(places);
    return status;
}

static void meet_neighbours(fanwire_group *group, const uint8_t *cards)
{
    const struct fw_layout *layout = &group->layout;

    fw_control_vouch(group->context->control, group->roster.ids, group->roster.count);
    for (unsigned i = 0; i < layout->child_count; i++)
        group->neighbours[group->neighbour_count++].id = layout->children[i];
    if (layout->parent != FANWIRE_NOBODY)
        group->neighbours[group->neighbour_count++].id = layout->parent;
    for (uint32_t rank = 0; rank < group->roster.count; rank++)
        if (fw_group_neighbour(group, group->roster.ids[rank]))
            fw_tell_hello(group, group->roster.ids[rank], read_card(cards, rank).nonce);
}

/*
 * Every member is watched by its neighbours in the tree, who tell the rest. Others care only while
 * they depend on it, for its link to them may fail alone.
 */
static void consider_loss(fanwire_group *group, const struct fw_peer *peer)
{
    struct fw_neighbour *neighbour = fw_group_neighbour(group, peer->id);

    if (neighbour && !neighbour->gone) {
        neighbour->gone = true;
        stop_for(group, peer);
    }
    for (uint64_t id = group->finished; id < group->next; id++) {
        const struct fw_object *object = fw_group_object(group, id);

        if (object->missing && fw_engine_is_fed_by(object, peer->id))
            fw_group_peer(group, peer->id);
    }
    fw_group_touch(group);
}

static void on_formed(void *user, const uint8_t *cards, const struct fw_fault *fault)
{
    fanwire_group *group = user;
    fanwire_status status;

    group->forming = NULL;
    group->context->progress.news++;
    if (!cards)
        fw_group_stop(group, 0, fault);
    else if ((status = read_cards(group, cards)))
        fw_group_give_up(group, status);
    else
        meet_neighbours(group, cards);
    fw_group_catch_up(group);
    for (unsigned i = 0; i < group->neighbour_count; i++) {
        const struct fw_peer *peer = fw_peer_get(group->context, group->neighbours[i].id);

        if (peer && peer->status)
            consider_loss(group, peer);
    }
    fw_group_touch(group);
}

static void apply_defaults(const struct fw_env *env, struct fanwire_group_params *params)
{
    if (!params->algorithm)
        params->algorithm = fw_number(env, FW_OPTION_ALGORITHM);
    if (!params->block_size && fw_number(env, FW_OPTION_BLOCK_SIZE) != FANWIRE_AUTO)
        params->block_size = fw_number(env, FW_OPTION_BLOCK_SIZE);
    if (!params->depth)
        params->depth = DEFAULT_DEPTH;
}

fanwire_status fw_group_new(fanwire_context *context, const struct fanwire_group_params *params,
                            fanwire_group **out)
{
    struct fw_multicast *multicast = fw_multicast_of(context);
    fanwire_group *namesake = fw_idmap_find(&multicast->by_number, params->number), *group;
    struct fw_writer card = FW_WRITER(CARD_SIZE);
    fanwire_status status;

    if (namesake && !namesake->leaving)
        return fw_fail(FANWIRE_ERR_INVALID, "this member is already in a group %u", params->number);
    if (!(group = malloc(sizeof(*group))))
        return fw_no_memory();
    *group = (fanwire_group){.number = params->number,
                             .context = context,
                             .namesake = namesake,
                             .params = *params,
                             .nonce = fw_random_id(&context->env),
                             .task.run = advance,
                             .failure.run = call_failure,
                             .stop_at = FW_NEVER,
                             .first_failed = FW_NEVER};
    TAILQ_INIT(&group->early);
    TAILQ_INIT(&group->busy_puts);
    TAILQ_INIT(&group->spare_puts);
    apply_defaults(&context->env, &group->params);
    if (!fw_idmap_add(&multicast->by_number, group)) {
        free(group);
        return fw_no_memory();
    }
    LIST_INSERT_HEAD(&multicast->groups, group, link);

    status = fw_roster_init(&group->roster, context, params->members, params->count);
    if (!status && fw_group_sends(group))
        status = make_queue(group, group->params.depth);
    write_card(group, &card);
    if (!status)
        status = fw_allgather_start(context, &group->roster, group->number, card.bytes, CARD_SIZE,
                                    on_formed, group, &group->forming);
    if (status)
        group_free(group);
    else
        *out = group;
    return status;
}

static bool has_let_go(void *argument)
{
    const fanwire_group *group = argument;

    /* What is left below `stop_at` has been declined, and is relayed from our own memory. */
    return (group->finished == group->next || group->stop_at >= group->next) && !group->stop_due &&
           (group->muted || !group->callbacks);
}

void fw_group_destroy(fanwire_group *group)
{
    uint32_t self = group->context->self->id;
    uint64_t stop_at = group->next;
    struct fw_fault fault;

    group->muted = fw_in_callback(group->context);
    if (group->leaving) { /* from a callback that the first destroy is running */
        fw_wait(group->context, has_let_go, group);
        return;
    }
    group->leaving = true;
    for (uint64_t id = group->finished; id < group->next; id++)
        if (!fw_group_object(group, id)->declined)
            stop_at = group->finished;
    fw_fault_set(&fault, FANWIRE_ERR_CANCELLED, self, "member %u has left the group", self);
    fw_group_stop(group, stop_at, &fault);
    if (group->forming) {
        fw_allgather_abandon(group->forming, &fault);
        group->forming = NULL;
        fw_group_catch_up(group);
    }
    fw_wait(group->context, has_let_go, group);
    group->destroyed = group->muted = true;
    fw_group_touch(group);
}

static void peer_gone(struct fw_peer *peer)
{
    fanwire_group *group;

    LIST_FOREACH (group, &fw_multicast_of(peer->context)->groups, link)
        consider_loss(group, peer);
}

static fanwire_group *first_in_use(fanwire_context *context)
{
    fanwire_group *group;

    LIST_FOREACH (group, &fw_multicast_of(context)->groups, link)
        if (!group->leaving)
            break;
    return group;
}

static bool none_is_winding_down(void *argument)
{
    fanwire_context *context = argument;

    return LIST_EMPTY(&fw_multicast_of(context)->groups);
}

static void shut_down(fanwire_context *context)
{
    fanwire_group *group;

    fw_multicast_of(context)->shutting_down = true;
    while ((group = first_in_use(context)))
        fw_group_destroy(group);
    fw_wait(context, none_is_winding_down, context);
}

const struct fw_component fw_multicast_component = {
    .state_size = sizeof(struct fw_multicast),
    .receive = fw_multicast_receive,
    .notice = fw_engine_notice,
    .peer_gone = peer_gone,
    .shut_down = shut_down,
};
