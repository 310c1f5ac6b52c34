/* The receiving side of an object: where its blocks go, who sends them, and which have come. */
#include "protocol.h"

#include <search.h>

/* Runs that overlap count as equal, so that one search finds both an owner and a clash. */
static int compare_notices(const void *first, const void *second)
{
    const struct fw_notices *a = first, *b = second;

    if ((uint64_t)a->first + a->count <= b->first)
        return -1;
    return (uint64_t)b->first + b->count <= a->first;
}

/* Numbers are handed out in turn, so that a late notice does not meet a new object. */
static fanwire_status reserve_notices(struct fw_object *object)
{
    struct fw_multicast *multicast = fw_multicast_of(object->stream->context);
    struct fw_notices *wanted = &object->notices, **found;

    object->held.bytes = object->blocks / 8 + 1;
    if (!(object->held.bits = calloc(object->held.bytes, 1))) {
        object->held.bytes = 0;
        return fw_no_memory();
    }
    wanted->count = object->blocks;
    for (int wraps = 0; wraps < 2;) {
        if (multicast->next_notice < FW_COMPONENT_NOTICE ||
            multicast->next_notice > UINT32_MAX - wanted->count) {
            multicast->next_notice = FW_COMPONENT_NOTICE;
            wraps++;
        }
        wanted->first = multicast->next_notice;
        if (!(found = tsearch(wanted, &multicast->by_notice, compare_notices)))
            break;
        multicast->next_notice = (*found)->first + (*found)->count;
        if (*found == wanted)
            return FANWIRE_OK;
    }
    wanted->count = 0;
    return fw_fail(FANWIRE_ERR_NO_MEMORY, "too many blocks are expected at once");
}

static fanwire_status make_destination(struct fw_object *object)
{
    if (object->region)
        return FANWIRE_OK;
    if (object->answer == FW_VIEWED)
        return fw_view_open(object);
    return fw_region_allocate(object->stream->context, object->info.length, FANWIRE_WRITE,
                              &object->region);
}

bool fw_intake_open(struct fw_object *object)
{
    fanwire_status status = make_destination(object);

    if (status || (!object->held.bits && (status = reserve_notices(object))))
        fw_stream_give_up(object->stream, status);
    return !status;
}

bool fw_intake_wants(const struct fw_object *object)
{
    return !fw_object_is_whole(object) &&
           (object->answer != FW_DECLINED || (object->region && !object->stream->lagging));
}

bool fw_intake_is_fed_by(const struct fw_object *object, uint32_t id)
{
    for (unsigned i = 0; i < object->part.feeder_count; i++)
        if (object->part.feeders[i] == id)
            return true;
    return false;
}

static void find_feeders(struct fw_object *object)
{
    enum fw_level level = fw_stream_leads_host(object->stream) ? FW_BETWEEN_HOSTS : FW_WITHIN_HOST;
    const struct fw_circle *circle = &object->stream->layout.circles[level];
    struct fw_schedule schedule = fw_engine_schedule(object, level);
    unsigned most =
        schedule.algorithm == FANWIRE_ALGORITHM_BINOMIAL ? fw_ceil_log2(circle->count) : 1;
    struct fw_part *part = &object->part;
    uint64_t step, end;

    fw_schedule_span(&schedule, circle->rank, &step, &end);
    for (; step < end && part->feeder_count < most; step++) {
        struct fw_move move = fw_schedule_receive(&schedule, circle->rank, step);

        if (move.peer != FANWIRE_NOBODY && !fw_intake_is_fed_by(object, circle->ids[move.peer]))
            part->feeders[part->feeder_count++] = circle->ids[move.peer];
    }
}

static void start_with_ring(struct fw_object *object)
{
    struct fw_stream *stream = object->stream;
    struct fw_part *part = &object->part;
    bool shares = part->by_claim && object->answer == FW_VIEWED && !object->region;
    fanwire_status status;

    part->feeders[part->feeder_count++] = stream->layout.circles[FW_WITHIN_HOST].ids[0];
    if (!fw_intake_wants(object))
        fw_tell_claim(object, FW_CLAIM_NOTHING);
    else if (shares)
        fw_tell_claim(object, FW_CLAIM_VIEW);
    else if ((status = make_destination(object)))
        fw_stream_give_up(stream, status);
    else
        fw_tell_claim(object, object->held.prefix);
}

void fw_intake_start(struct fw_object *object)
{
    struct fw_stream *stream = object->stream;

    if (!object->blocks || stream->lagging)
        return;
    if (object->info.ring && !fw_stream_leads_host(stream)) {
        start_with_ring(object);
        return;
    }
    if ((fw_intake_wants(object) || (!fw_object_is_whole(object) && fw_engine_forwards(object))) &&
        !fw_intake_open(object))
        return;
    object->exposed |= fw_intake_wants(object);
    find_feeders(object);
    for (unsigned i = 0; i < object->part.feeder_count; i++)
        fw_tell_destination(object, object->part.feeders[i], FW_READY, false);
}

void fw_intake_refuse(struct fw_stream *stream, const struct fw_announcement *heard)
{
    struct fw_object ghost = {.stream = stream,
                              .info = {.id = heard->id, .length = heard->length},
                              .plan = heard->plan,
                              .may_use_ring = heard->may_use_ring,
                              .resumed = heard->resumed};

    fw_engine_prepare(&ghost);
    ghost.held.prefix = ghost.blocks;
    fw_intake_start(&ghost);
    free(ghost.part.claims);
}

static void advance_prefix(struct fw_object *object)
{
    while (object->held.prefix < object->blocks &&
           fw_blocks_have(&object->held, object->held.prefix))
        object->held.prefix++;
    object->stream->watch.starving = false;
    fw_stream_touch(object->stream);
}

void fw_intake_extend(struct fw_object *object, uint64_t end)
{
    uint32_t blocks = end == object->info.length ? object->blocks : end / object->plan.block_size;

    object->held.prefix = fw_max(object->held.prefix, blocks);
    advance_prefix(object);
}

void fw_intake_notice(struct fw_peer *peer, uint32_t notice)
{
    struct fw_object **found = tfind(&(struct fw_notices){notice, 1},
                                     &fw_multicast_of(peer->context)->by_notice, compare_notices);
    struct fw_object *object = found ? *found : NULL;
    uint32_t block = object ? notice - object->notices.first : 0;

    if (!object || fw_blocks_have(&object->held, block))
        return;
    object->held.bits[block / 8] |= 1 << block % 8;
    advance_prefix(object);
    fw_pace_count_arrival(object, fw_block_length(object, block));
}

void fw_intake_forget(struct fw_object *object)
{
    struct fw_stream *stream = object->stream;

    if (object->notices.count)
        tdelete(&object->notices, &fw_multicast_of(stream->context)->by_notice, compare_notices);
    if (stream->get_epoch && stream->get.local == object->region)
        fw_transfer_cancel(&stream->get, true);
}
