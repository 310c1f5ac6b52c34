/* The life of a group at one member, and the component's hooks. */
#include "protocol.h"

enum { DEFAULT_DEPTH = 16 };

struct fw_stream *fw_group_stream(fanwire_group *group, uint32_t sender)
{
    struct fw_stream *stream = fw_idmap_find(&group->by_sender, sender);

    if (stream || !(stream = fw_stream_new(group, sender)))
        return stream;
    if (group->fault.status)
        fw_stream_stop(stream, FW_STOP_HERE, &group->fault);
    else if (group->formed)
        fw_group_follow_root(group, stream);
    return stream;
}

void fw_group_stop(fanwire_group *group, const struct fw_fault *fault)
{
    struct fw_stream *stream;

    if (group->fault.status)
        return;
    group->fault = *fault;
    TAILQ_FOREACH (stream, &group->streams, link)
        fw_stream_stop(stream, FW_STOP_HERE, fault);
}

void fw_group_follow_root(fanwire_group *group, struct fw_stream *stream)
{
    const struct fw_seat *seat = fw_lineup_find(&group->main->lineup, stream->sender);
    struct fw_fault fault;

    if (stream == group->main || stream->replaced)
        return;
    if (fw_stream_is_ours(stream)) {
        fw_command_follow_root(stream);
    } else if (fw_seat_is_live(seat) && stream->nonce && stream->nonce != seat->nonce) {
        fw_stream_retire(stream);
    } else if (seat && !fw_seat_is_live(seat) && !stream->nonce) {
        stream->nonce = seat->nonce;
        fw_fault_of_seat(&fault, seat);
        fw_stream_stop(stream, FW_STOP_ORDERED, &fault);
    }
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
    fw_form_leave(group);
    FW_FOREACH_SAFE (stream, &group->streams, link)
        fw_stream_free(stream);
    fw_group_catch_up(group); /* which turns away what was waiting for it */
    fw_task_cancel(&group->task);
    fw_news_free(group);
    free(group);
}

static void tidy(struct fw_task *task)
{
    fanwire_group *group = FW_CONTAINER(task, fanwire_group, task);
    bool over = group->destroyed;

    if (group->callbacks)
        return;
    FW_FOREACH_SAFE (stream, &group->streams, link) {
        if (!fw_stream_is_over(stream))
            over = false;
        else if (stream->replaced)
            fw_stream_free(stream);
    }
    group->untidy = group->leaving;
    if (over)
        group_free(group);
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

/* Counted on from a random start, so that no two of one process are equal. Never 0. */
static uint32_t next_nonce(fanwire_context *context)
{
    struct fw_multicast *multicast = fw_multicast_of(context);

    if (!multicast->nonce)
        multicast->nonce = fw_random_id(&context->env);
    return multicast->nonce = multicast->nonce % UINT32_MAX + 1;
}

fanwire_status fw_group_new(fanwire_context *context, const struct fanwire_group_params *params,
                            fanwire_group **out)
{
    struct fw_multicast *multicast = fw_multicast_of(context);
    fanwire_group *namesake = fw_idmap_find(&multicast->by_number, params->number), *group;
    fanwire_status status;

    if (namesake && !namesake->leaving)
        return fw_fail(FANWIRE_ERR_INVALID, "this member is already in a group %u", params->number);
    if (!(group = malloc(sizeof(*group))))
        return fw_no_memory();
    *group = (fanwire_group){.number = params->number,
                             .context = context,
                             .namesake = namesake,
                             .params = *params,
                             .nonce = next_nonce(context),
                             .task.run = tidy,
                             .failed_ticket = FW_NEVER};
    TAILQ_INIT(&group->streams);
    TAILQ_INIT(&group->early);
    TAILQ_INIT(&group->open);
    apply_defaults(&context->env, &group->params);
    if (!fw_idmap_add(&multicast->by_number, group)) {
        free(group);
        return fw_no_memory();
    }
    LIST_INSERT_HEAD(&multicast->groups, group, link);
    if ((status = fw_form_start(group, params->members, params->count)))
        group_free(group);
    else
        *out = group;
    return status;
}

/* What is left then has been declined, and is relayed from our own memory. */
static bool has_let_go(void *argument)
{
    const fanwire_group *group = argument;
    const struct fw_stream *stream;
    const struct fw_object *object;

    TAILQ_FOREACH (stream, &group->streams, link) {
        if (stream->stop_due)
            return false;
        TAILQ_FOREACH (object, &stream->ending, ending_link)
            if (!fw_object_is_released(object) || !group->muted)
                return false;
    }
    return group->muted || !group->callbacks;
}

void fw_group_destroy(fanwire_group *group)
{
    struct fw_stream *stream;

    group->muted = fw_in_callback(group->context);
    if (group->leaving) { /* from a callback that the first destroy is running */
        fw_wait(group->context, has_let_go, group);
        return;
    }
    group->leaving = true;
    TAILQ_FOREACH (stream, &group->streams, link)
        fw_stream_leave(stream);
    fw_wait(group->context, has_let_go, group);
    group->destroyed = group->muted = group->untidy = true;
    fw_defer(group->context, &group->task);
}

static void peer_quiet(struct fw_peer *peer)
{
    fanwire_group *group;
    struct fw_stream *stream;

    LIST_FOREACH (group, &fw_multicast_of(peer->context)->groups, link)
        if ((stream = fw_idmap_find(&group->by_sender, peer->id)))
            fw_epoch_doubt(stream, peer);
}

static void peer_gone(struct fw_peer *peer)
{
    fanwire_group *group;
    struct fw_stream *stream;

    LIST_FOREACH (group, &fw_multicast_of(peer->context)->groups, link) {
        if (group->forming)
            fw_form_consider_loss(group, peer);
        TAILQ_FOREACH (stream, &group->streams, link)
            fw_stream_consider_loss(stream, peer);
    }
    fw_views_peer_gone(peer);
    if (peer->replaced)
        fw_form_forget(peer->context, peer);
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

static void set_up(fanwire_context *context)
{
    struct fw_multicast *multicast = fw_multicast_of(context);

    multicast->context = context;
    TAILQ_INIT(&multicast->letters);
    TAILQ_INIT(&multicast->shared);
}

static void shut_down(fanwire_context *context)
{
    fanwire_group *group;

    fw_multicast_of(context)->shutting_down = true;
    while ((group = first_in_use(context)))
        fw_group_destroy(group);
    fw_wait(context, none_is_winding_down, context);
}

static void release(fanwire_context *context)
{
    fw_form_forget(context, NULL);
    fw_views_free(context);
    fw_pool_free(&fw_multicast_of(context)->spare_objects);
}

const struct fw_component fw_multicast_component = {
    .state_size = sizeof(struct fw_multicast),
    .set_up = set_up,
    .receive = fw_multicast_receive,
    .receive_aside = fw_multicast_receive_aside,
    .notice = fw_intake_notice,
    .peer_quiet = peer_quiet,
    .peer_gone = peer_gone,
    .shut_down = shut_down,
    .release = release,
};
