/* Opening and closing a context. */
#include "component.h"
#include "region.h"
#include "request.h"

/* How long a closing member waits for one that it has only just begun to call. */
#define CALLING_GRACE (250 * FW_MS)

static void context_free(fanwire_context *context)
{
    for (size_t i = 0; i < fw_component_count; i++) {
        if (context->components[i] && fw_components[i]->release)
            fw_components[i]->release(context);
        free(context->components[i]);
    }
    fw_regions_free(context);
    fw_peers_free(context);
    fw_requests_free(context);
    fw_pool_free(&context->spare_posts);
    fw_pool_free(&context->spare_deliveries);
    fw_pool_free(&context->spare_regions);
    fw_workers_free(context);
    if (context->control)
        fw_control_close(context->control);
    fw_progress_free(context);
    fw_locality_free(&context->locality);
    fw_catalog_free(&context->catalog);
    fw_env_free(&context->env);
    free(context);
}

static fanwire_status set_up(fanwire_context *context, const fanwire_config *config)
{
    fanwire_status status;

    fw_locality_init(&context->locality);
    context->handler = config->handler;
    context->handler_user = config->handler_user;
    context->notice_handler = config->notice_handler;
    context->notice_user = config->notice_user;
    context->endpoint_handler = config->endpoint_handler;
    context->endpoint_user = config->endpoint_user;
    fw_requests_init(context);
    TAILQ_INIT(&context->peers);
    TAILQ_INIT(&context->timers);
    if ((status = fw_progress_init(context)) || (status = fw_env_init(&context->env, config)) ||
        (status = fw_catalog_init(&context->catalog, &context->env, config)) ||
        (status = fw_workers_init(context)))
        return status;
    for (size_t i = 0; i < fw_component_count; i++) {
        if (!(context->components[i] = calloc(1, fw_components[i]->state_size)))
            return fw_no_memory();
        if (fw_components[i]->set_up)
            fw_components[i]->set_up(context);
    }
    status = fw_control_open(&context->env, &context->catalog, config, &context->progress.bell,
                             &context->control);
    if (status)
        return status;
    context->self = fw_control_self(context->control);
    context->has_notes = fw_control_has_notes(context->control);
    fw_workers_rank(context);
    return FANWIRE_OK;
}

fanwire_status fanwire_open(const fanwire_config *config, fanwire_context **context)
{
    fanwire_context *opened;
    fanwire_status status;
    char error[FW_MESSAGE_SIZE];

    if (!context)
        return fw_fail(FANWIRE_ERR_INVALID, "fanwire_open: there is no place for the context");
    *context = NULL;
    if (!(opened = calloc(1, sizeof(*opened) + fw_component_count * sizeof(void *))))
        return fw_no_memory();
    if ((status = set_up(opened, fw_config_or_default(config)))) {
        context_free(opened);
        return status;
    }
    *context = opened; /* before the thread can run a callback that looks there */
    if (!(status = fw_progress_start(opened)))
        return FANWIRE_OK;
    snprintf(error, sizeof(error), "%s", fanwire_last_error());
    fanwire_close(opened);
    *context = NULL;
    return fw_fail(status, "%s", error);
}

static bool has_unconfirmed(const struct fw_peer *peer)
{
    for (unsigned i = 0; i < peer->lane_count && !peer->status; i++)
        if (!STAILQ_EMPTY(&peer->lanes[i]->channel.queue))
            return true;
    return false;
}

static bool all_are_met(void *argument)
{
    const fanwire_context *context = argument;
    const struct fw_peer *peer;

    TAILQ_FOREACH (peer, &context->peers, all)
        if ((has_unconfirmed(peer) && !peer->incarnation) ||
            (!peer->status && !STAILQ_EMPTY(&peer->asides)))
            return false;
    return true;
}

/* What the caller has sent to a member that has yet to start is worth waiting for. */
static bool none_owed_is_absent(void *argument)
{
    const fanwire_context *context = argument;
    const struct fw_peer *peer;

    TAILQ_FOREACH (peer, &context->peers, all)
        if ((peer->owed || peer->awaits_us) && !peer->status && !peer->incarnation)
            return false;
    return true;
}

static bool all_is_confirmed(void *argument)
{
    fanwire_context *context = argument;
    struct fw_peer *peer;
    bool confirmed =
        TAILQ_EMPTY(&context->requests.running) && TAILQ_EMPTY(&context->progress.callbacks);

    TAILQ_FOREACH (peer, &context->peers, all) {
        if (!peer->incarnation)
            continue;
        for (unsigned i = 0; i < peer->lane_count && has_unconfirmed(peer); i++)
            fw_channel_hurry(peer->lanes[i]);
        confirmed &= !has_unconfirmed(peer);
    }
    return confirmed;
}

/* A peer that has yet to confirm something of the caller's, with a thread of its own or without. */
static const struct fw_peer *find_creditor(const fanwire_context *context, bool threaded)
{
    const struct fw_peer *peer;

    TAILQ_FOREACH (peer, &context->peers, all)
        if (peer->owed && peer->threaded == threaded && has_unconfirmed(peer))
            break;
    return peer;
}

/*
 * A live peer with a thread will take what it is owed, however long its callback runs. One without
 * may be waiting for this call to return, so it is given up once nothing has moved for a whole
 * timeout. Returns such a peer's id, or FANWIRE_NOBODY.
 */
static uint32_t deliver_the_rest(fanwire_context *context)
{
    const struct fw_env *env = &context->env;
    const struct fw_peer *peer;
    uint64_t deliveries;

    fw_wait(context, none_owed_is_absent, context);
    fw_wait_until(context, all_are_met, context, fw_now(env) + CALLING_GRACE);
    do
        deliveries = context->deliveries;
    while (!fw_wait_until(context, all_is_confirmed, context,
                          fw_now(env) + fw_number(env, FW_OPTION_TIMEOUT)) &&
           (deliveries != context->deliveries || find_creditor(context, true)));
    peer = find_creditor(context, false);
    return peer ? peer->id : FANWIRE_NOBODY;
}

/* So that nobody takes a message for lost that has arrived. */
static void confirm_the_rest(fanwire_context *context)
{
    struct fw_peer *peer;

    TAILQ_FOREACH (peer, &context->peers, all) {
        struct fw_channel *channel = &peer->lanes[0]->channel;

        channel->ack_due |= channel->reported != channel->received;
        fw_channel_flush(peer->lanes[0]);
    }
}

static bool has_left(void *argument)
{
    const fanwire_context *context = argument;

    return fw_control_has_left(context->control);
}

static bool all_is_over(void *argument)
{
    fanwire_context *context = argument;
    struct fw_peer *peer;
    bool over = true;

    TAILQ_FOREACH (peer, &context->peers, all) {
        fw_peer_fail(peer, FANWIRE_ERR_CANCELLED, "the context has been closed");
        over &= !fw_peer_has_endpoint(peer);
    }
    return over && TAILQ_EMPTY(&context->progress.tasks) &&
           TAILQ_EMPTY(&context->progress.callbacks);
}

fanwire_status fanwire_close(fanwire_context *context)
{
    uint32_t unserved;

    if (!context)
        return FANWIRE_OK;
    fw_enter(context);
    if (fw_in_callback(context))
        return fw_leave(context,
                        fw_fail(FANWIRE_ERR_INVALID, "a callback cannot close its own context"));
    fw_progress_stop(context);
    for (size_t i = 0; i < fw_component_count; i++)
        if (fw_components[i]->shut_down)
            fw_components[i]->shut_down(context);
    unserved = deliver_the_rest(context);
    confirm_the_rest(context);

    context->closing = true;
    fw_control_leave(context->control);
    fw_wait(context, has_left, context);
    fw_wait(context, all_is_over, context);
    fw_unlock(context);
    context_free(context);
    if (unserved != FANWIRE_NOBODY)
        return fw_fail(FANWIRE_ERR_TIMEOUT,
                       "member %u has made no progress, and may lack what was last sent to it",
                       unserved);
    return FANWIRE_OK;
}

uint32_t fanwire_rank(const fanwire_context *context)
{
    return context->self->id;
}

uint32_t fanwire_size(fanwire_context *context)
{
    return fw_control_members(context->control, NULL);
}

const char *fanwire_address(const fanwire_context *context)
{
    return context->self->address;
}
