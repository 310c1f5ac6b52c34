/*
 * Feeding a member apart from the schedule: a laggard, or one whose feeder had finished before a
 * repair. It asks the sender, which may refer it to a helper. A helper never waits for it, and the
 * sender serves a laggard only while the others leave its link idle.
 */
#include "protocol.h"

/* Objects for which a laggard asks at a time, so that no round trip lies between them. */
enum { PULLS = 2 };

bool fw_feed_add(struct fw_object *object, struct fw_target *target)
{
    struct fw_feed *feed =
        object->feeds < object->stream->lineup.count ? malloc(sizeof(*feed)) : NULL;

    if (!feed)
        return false;
    *feed = (struct fw_feed){.object = object, .target = *target, .next = target->held.prefix};
    target->held.bits = NULL;
    TAILQ_INSERT_TAIL(&object->stream->feeds, feed, link);
    object->feeds++;
    return true;
}

void fw_feed_cut(struct fw_feed *feed, bool tell)
{
    struct fw_stream *stream = feed->object->stream;

    if (feed->puts) {
        FW_FOREACH_SAFE (put, &stream->busy_puts, link)
            if (put->purpose == FW_FOR_FEED && put->feed == feed)
                fw_put_cancel(put);
    }
    if (tell)
        fw_tell(stream, feed->target.id, FW_GONE, feed->object->info.id, 0);
    TAILQ_REMOVE(&stream->feeds, feed, link);
    feed->object->feeds--;
    free(feed->target.held.bits);
    free(feed);
}

/* The last blocks of one that has kept pace are worth a moment. */
bool fw_feeds_let_go(struct fw_object *object)
{
    struct fw_stream *stream = object->stream;

    if (!object->feeds)
        return true;
    FW_FOREACH_SAFE (feed, &stream->feeds, link) {
        if (feed->object != object)
            continue;
        if (!feed->last_since)
            feed->last_since = stream->watch.ticks;
        if (feed->next < object->blocks || !feed->puts || feed->last_since != stream->watch.ticks)
            fw_feed_cut(feed, true);
    }
    return !object->feeds;
}

static bool may_run(const struct fw_feed *feed)
{
    const struct fw_object *object = feed->object;
    const struct fw_stream *stream = object->stream;
    const struct fw_laggard *laggard;

    if (!stream->command)
        return object->state == FW_OBJECT_RUNNING && object->region;
    laggard = fw_laggard_find(stream, feed->target.id);
    return !object->unreadable && !(laggard && laggard->standing == FW_WAITING &&
                                    stream->puts[fw_stream_top_level(stream)]);
}

static void send_next(struct fw_feed *feed)
{
    const struct fw_stream *stream = feed->object->stream;
    struct fw_put *put = fw_put_new(feed->object, FW_FOR_FEED, &feed->target, feed->next);

    if (!put)
        return;
    put->feed = feed;
    feed->puts++;
    /* Frames can be withdrawn at no cost, where a native write takes the endpoint with it. */
    put->transfer.by_copy = put->repeated = !stream->command;
    if (stream->command && stream->group->params.reread)
        fw_put_start_from_copy(put);
    else
        fw_put_start(put);
}

void fw_feeds_run(struct fw_stream *stream)
{
    FW_FOREACH_SAFE (feed, &stream->feeds, link) {
        const struct fw_object *object = feed->object;

        if (!may_run(feed))
            continue;
        for (; feed->next < object->blocks && feed->puts < object->plan.window; feed->next++) {
            if (fw_blocks_have(&feed->target.held, feed->next))
                continue;
            if (!fw_blocks_have(&object->held, feed->next))
                break;
            send_next(feed);
        }
        if (feed->next >= object->blocks && !feed->puts)
            fw_feed_cut(feed, !object->blocks);
    }
}

void fw_feed_ask(struct fw_object *object, uint32_t source, bool insist)
{
    struct fw_stream *stream = object->stream;
    const struct fw_peer *peer = fw_peer_get(stream->context, source);

    if (!fw_intake_open(object))
        return;
    if (source != stream->sender && (!peer || peer->status)) {
        source = stream->sender;
        insist = true;
    }
    /* An earlier feeder's last blocks may complete it while the new one's are landing. */
    object->disturbed |=
        object->exposed || (object->part.pulling && object->part.source != stream->sender);
    object->part.pulling = true;
    object->part.source = source;
    object->part.in_ring &= fw_stream_leads_host(stream);
    stream->watch.fed_at = stream->watch.ticks;
    fw_tell_destination(object, source, FW_WANT, insist);
}

void fw_feeds_pull(struct fw_stream *stream)
{
    unsigned left = stream->group->params.flags & FANWIRE_GROUP_LATEST_ONLY ? 1 : PULLS;

    for (uint64_t id = stream->finished; stream->lagging && left && id < stream->announced; id++) {
        struct fw_object *object = fw_stream_object(stream, id);

        if (object->state != FW_OBJECT_RUNNING || !fw_intake_wants(object))
            continue;
        if (!object->part.pulling)
            fw_feed_ask(object, stream->sender, false);
        left--;
    }
}

void fw_feeds_forsake(struct fw_stream *stream, uint32_t source)
{
    for (uint64_t id = stream->finished; stream->lagging && id < stream->announced; id++) {
        struct fw_object *object = fw_stream_object(stream, id);
        const struct fw_part *part = &object->part;

        if (part->pulling && part->source != stream->sender && fw_intake_wants(object) &&
            (source == FANWIRE_NOBODY || source == part->source))
            fw_feed_ask(object, stream->sender, true);
    }
}
