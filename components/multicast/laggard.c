/*
 * The sender's care of members that have been set aside. Each hears of objects directly and at its
 * own pace, asks for what it lacks, and is taken back once it keeps up.
 */
#include "protocol.h"

enum {
    FIRST_BACKOFF = 8, /* ticks between trials */
    LAST_BACKOFF = 128,
    MAX_DOUBLINGS = 10,
};

/* On trial, a member has recovered if it takes this much of what the healthy ones do. */
#define FAIR_SHARE 0.6
/* Without a trial: if it needs at most this multiple of their time, and the time to be sent to. */
#define FAIR_TIME 1.5

struct fw_laggard *fw_laggard_find(const struct fw_stream *stream, uint32_t id)
{
    return fw_idmap_find(&stream->command->by_id, id);
}

struct fw_laggard *fw_laggard_new(struct fw_stream *stream, struct fw_seat *seat,
                                  enum fw_report_kind reason, uint64_t done)
{
    const struct fw_env *env = &stream->context->env;
    struct fw_command *command = stream->command;
    struct fw_laggard *laggard = malloc(sizeof(*laggard));
    unsigned doublings = fw_min(seat->demotions, MAX_DOUBLINGS);

    if (laggard)
        *laggard = (struct fw_laggard){.id = seat->id,
                                       .reason = reason,
                                       .accuser = FANWIRE_NOBODY,
                                       .first = done,
                                       .done = done,
                                       .announced = FW_NEVER,
                                       .not_before = fw_now(env),
                                       .trial_at = stream->watch.ticks + FIRST_BACKOFF,
                                       .backoff = FIRST_BACKOFF};
    if (!laggard || !fw_idmap_add(&command->by_id, laggard)) {
        free(laggard);
        fw_stream_give_up(stream, fw_no_memory());
        return NULL;
    }
    /* Each return that fails costs the others another wait, so the next comes later. */
    laggard->not_before += fw_min(fw_number(env, FW_OPTION_PATIENCE), 60 * FW_SECOND) *
                           ((1U << doublings) - (reason != FW_REPORT_LOST));
    laggard->pardoned =
        !seat->demotions && (reason == FW_REPORT_LATE || reason == FW_REPORT_SILENT);
    if (reason != FW_REPORT_ORPHAN) {
        seat->demotions = doublings + 1;
        command->demoted++;
    }
    TAILQ_INSERT_TAIL(&command->laggards, laggard, link);
    fw_command_set_state(stream, seat, FANWIRE_MEMBER_LAGGING, true);
    return laggard;
}

static void cut_feeds(struct fw_stream *stream, const struct fw_laggard *laggard, uint64_t end)
{
    FW_FOREACH_SAFE (feed, &stream->feeds, link)
        if (feed->target.id == laggard->id && feed->object->info.id < end)
            fw_feed_cut(feed, false);
}

void fw_laggard_free(struct fw_stream *stream, struct fw_laggard *laggard)
{
    struct fw_command *command = stream->command;

    cut_feeds(stream, laggard, FW_NEVER);
    command->demoted -= laggard->reason != FW_REPORT_ORPHAN;
    fw_idmap_remove(&command->by_id, laggard);
    TAILQ_REMOVE(&command->laggards, laggard, link);
    free(laggard);
}

void fw_laggard_skip(struct fw_stream *stream, struct fw_laggard *laggard, uint64_t end)
{
    const struct fw_seat *seat = fw_lineup_find(&stream->command->draft, laggard->id);

    if (end <= laggard->done)
        return;
    for (; laggard->done < end; laggard->done++)
        fw_object_add_lacking(fw_stream_object(stream, laggard->done), seat);
    laggard->first = fw_max(laggard->first, end); /* that is no sign of life */
    cut_feeds(stream, laggard, end);
    fw_stream_touch(stream);
    if (laggard->announced == FW_NEVER)
        return; /* the lineup will say so */
    laggard->announced = fw_max(laggard->announced, end);
    fw_tell(stream, laggard->id, FW_SKIP, end, 0);
}

static void pass_over_what_it_cannot_have(struct fw_stream *stream, struct fw_laggard *laggard)
{
    const struct fanwire_group_params *params = &stream->group->params;

    if (params->flags & FANWIRE_GROUP_LATEST_ONLY && stream->newest &&
        !(params->reread && laggard->asked == laggard->done + 1))
        fw_laggard_skip(stream, laggard, stream->newest - 1);
    while (laggard->done < stream->settled && fw_stream_object(stream, laggard->done)->unreadable)
        fw_laggard_skip(stream, laggard, laggard->done + 1);
}

static bool has_kept_up(const struct fw_stream *stream, const struct fw_laggard *laggard,
                        const struct fw_object *object)
{
    uint64_t now = fw_now(&stream->context->env), tick = fw_watch_interval(stream);
    uint64_t theirs = (object->settled_at ? object->settled_at : now) - object->announced_at;
    double fair =
        FAIR_TIME * (double)theirs + 1e9 * (double)object->info.length / fw_engine_rate(stream);

    /* A small object says nothing about a link. */
    if (laggard->reason == FW_REPORT_SLOW && theirs < tick / 2)
        return false;
    return (double)(now - object->announced_at) <=
           fair + (double)(laggard->reason == FW_REPORT_SLOW ? 0 : tick);
}

bool fw_laggard_on_done(struct fw_stream *stream, struct fw_laggard *laggard, uint64_t done)
{
    if (done > stream->command->begun)
        return false;
    if (done <= laggard->done)
        return true;
    laggard->done = done;
    laggard->keeps_up = has_kept_up(stream, laggard, fw_stream_object(stream, done - 1));
    cut_feeds(stream, laggard, done);
    pass_over_what_it_cannot_have(stream, laggard);
    return true;
}

/* A healthy member that has the object, and either shares the host or ends the chain. */
static uint32_t find_healthy_helper(const struct fw_object *object, const struct fw_seat *seat)
{
    const struct fw_stream *stream = object->stream;
    const struct fw_circle *leaders = &stream->layout.circles[FW_BETWEEN_HOSTS];
    uint32_t helper = object->plan.algorithm == FANWIRE_ALGORITHM_CHAIN
                          ? leaders->ids[leaders->count - 1]
                          : stream->sender;

    for (uint32_t i = 0; i < leaders->count; i++)
        if (fw_lineup_find(&stream->lineup, leaders->ids[i])->host == seat->host)
            helper = leaders->ids[i];
    return object->state == FW_OBJECT_RUNNING && helper != stream->sender ? helper : FANWIRE_NOBODY;
}

/* Laggards form chains in the order of their asking, and none follows one with a slower link. */
uint32_t fw_laggard_refer(struct fw_laggard *laggard, struct fw_object *object)
{
    struct fw_stream *stream = object->stream;
    bool slow = laggard->reason == FW_REPORT_SLOW;
    uint64_t *takers = object->part.last_taker;
    uint64_t taker = slow && takers[1] ? takers[1] : takers[0];
    const struct fw_laggard *ahead = taker ? fw_laggard_find(stream, taker - 1) : NULL;

    takers[slow] = (uint64_t)laggard->id + 1;
    laggard->asked = object->info.id + 1;
    if (ahead && ahead != laggard && ahead->done <= object->info.id)
        return ahead->id;
    return find_healthy_helper(object, fw_lineup_find(&stream->command->draft, laggard->id));
}

static bool may_return(const struct fw_stream *stream, const struct fw_laggard *laggard)
{
    const struct fw_peer *peer = fw_peer_find(stream->context, laggard->id);

    if (laggard->done < stream->settled || stream->settled < laggard->first)
        return false;
    if (peer && peer->detoured) /* its blocks from here would load the relay's link twice */
        return false;
    if (laggard->reason == FW_REPORT_ORPHAN)
        return true;
    return laggard->done > laggard->first &&
           (laggard->pardoned || ((laggard->keeps_up || laggard->standing == FW_CATCHING_UP) &&
                                  fw_now(&stream->context->env) >= laggard->not_before));
}

void fw_laggards_review(struct fw_stream *stream)
{
    struct fw_command *command = stream->command;

    FW_FOREACH_SAFE (laggard, &command->laggards, link) {
        struct fw_seat *seat = fw_lineup_find(&command->draft, laggard->id);

        pass_over_what_it_cannot_have(stream, laggard);
        if (may_return(stream, laggard)) {
            fw_log(&stream->context->env, FANWIRE_LOG_INFO, "group %u: member %u keeps up",
                   stream->group->number, laggard->id);
            fw_laggard_free(stream, laggard);
            fw_command_set_state(stream, seat, FANWIRE_MEMBER_HEALTHY,
                                 stream->settled < command->begun);
        } else if (laggard->standing == FW_CATCHING_UP && laggard->done >= stream->settled) {
            laggard->standing = FW_WAITING;
        }
    }
}

void fw_laggards_publish(struct fw_stream *stream, const struct fw_bulletin *bulletin)
{
    struct fw_bulletin own = *bulletin;

    FW_FOREACH_SAFE (laggard, &stream->command->laggards, link) {
        const struct fw_seat *seat = fw_lineup_find(&stream->lineup, laggard->id);

        /* It may have been admitted while this lineup was taking effect. */
        if (!seat || seat->nonce != fw_lineup_find(&stream->command->draft, seat->id)->nonce)
            continue;
        own.floor = laggard->announced = laggard->done;
        laggard->asked = 0;
        fw_tell_lineup(stream, laggard->id, &own);
    }
}

void fw_laggards_announce(struct fw_stream *stream)
{
    FW_FOREACH_SAFE (laggard, &stream->command->laggards, link) {
        uint64_t end = fw_min(stream->announced, laggard->done + stream->group->params.depth);

        while (laggard->announced < end) {
            struct fw_announcement news =
                fw_object_describe(fw_stream_object(stream, laggard->announced++));

            fw_tell_announce(stream, laggard->id, &news);
        }
    }
}

/*
 * While the healthy keep the sender's link busy a laggard gets none of it, and so could never show
 * that it has recovered. If it takes its share in a trial, it is cheaper to let it catch up than to
 * go on sending everything twice.
 */
void fw_laggards_tick(struct fw_stream *stream)
{
    struct fw_command *command = stream->command;
    double capacity = fw_engine_rate(stream) * (double)fw_watch_interval(stream) / 1e9;
    struct fw_laggard *laggard;

    TAILQ_FOREACH (laggard, &command->laggards, link) {
        bool fast = (double)laggard->fed >= FAIR_SHARE * (double)command->sent &&
                    (double)(laggard->fed + command->sent) >= FAIR_SHARE * capacity;

        if (laggard->standing == FW_WAITING) {
            if (stream->watch.ticks >= laggard->trial_at && laggard->done < stream->settled)
                laggard->standing = FW_ON_TRIAL;
        } else if (fast) {
            laggard->standing = FW_CATCHING_UP;
        } else {
            laggard->standing = FW_WAITING;
            laggard->backoff = fw_min(2 * laggard->backoff, LAST_BACKOFF);
            laggard->trial_at = stream->watch.ticks + laggard->backoff;
        }
        laggard->fed = 0;
    }
    command->sent = 0;
}

uint64_t fw_laggards_done(const struct fw_stream *stream)
{
    const struct fw_laggard *laggard;
    uint64_t done = UINT64_MAX;

    TAILQ_FOREACH (laggard, &stream->command->laggards, link)
        done = fw_min(done, laggard->done);
    return done;
}

bool fw_laggards_have_the_link(const struct fw_stream *stream)
{
    const struct fw_laggard *laggard;

    TAILQ_FOREACH (laggard, &stream->command->laggards, link)
        if (laggard->standing == FW_CATCHING_UP)
            return true;
    return false;
}
