/*
 * Moves the blocks. Nothing runs in lock-step: of the next sends in its schedule, a member makes
 * the oldest whose block it holds and whose receiver is ready. Waiting for each in turn would add
 * the network's latency to every step. The window keeps the oldest first on the wire too, where the
 * flows to several peers share one link.
 */
#include "group.h"

#include <math.h>
#include <search.h>

/* Used until the link has been measured, if its device names no speed: 10 Gbit/s. */
#define ASSUMED_RATE 1.25e9

/* A block costs a frame and its answer, each of them sent and received. */
enum { FRAMES_PER_BLOCK = 4 };

/* The head of one object overlaps the tail of the one before. */
enum { OBJECTS_IN_VIEW = 2 };

enum { SHORT_VIEW = 8 };

static uint64_t block_length(const struct fw_object *object, uint32_t block)
{
    return fw_min(object->plan.block_size, object->info.length - block * object->plan.block_size);
}

static bool holds(const struct fw_object *object, uint32_t block)
{
    return block < object->prefix || (object->held && object->held[block / 8] & 1 << block % 8);
}

/* The level at which the sender's blocks leave it first. */
static enum fw_level top_level(const fanwire_group *group)
{
    return group->layout.circles[FW_BETWEEN_HOSTS].count > 1 ? FW_BETWEEN_HOSTS : FW_WITHIN_HOST;
}

struct fw_plan fw_engine_plan(const fanwire_group *group, uint64_t length)
{
    const struct fw_layout *layout = &group->layout;
    const struct fw_circle *circle = &layout->circles[top_level(group)];
    const struct fw_peer *peer =
        circle->count > 1 ? fw_peer_get(group->context, circle->ids[1]) : NULL;
    struct fw_plan wish = {group->params.algorithm, group->params.block_size, 0};
    struct fw_load load = {length, group->volume - length, circle->count,
                           top_level(group) == FW_BETWEEN_HOSTS && layout->largest_host > 1};
    struct fw_link_cost cost = {ASSUMED_RATE, 1e-6, 1e-6, 1};

    if (peer && peer->lanes[0]->link.route.bandwidth)
        cost.rate = (double)peer->lanes[0]->link.route.bandwidth;
    cost.rate = fw_meter_rate(&group->meter, cost.rate);
    if (peer) {
        cost.overhead =
            fmax(cost.overhead, FRAMES_PER_BLOCK * (double)peer->lanes[0]->channel.send_cost / 1e9);
        cost.rails = fw_rails_expected(peer);
        cost.latency = (double)peer->lanes[0]->link.round_trip / 2e9;
    }
    return fw_plan_choose(&wish, &load, &cost);
}

void fw_engine_prepare(struct fw_object *object)
{
    const struct fw_layout *layout = &object->group->layout;

    object->blocks = fw_plan_blocks(&object->plan, object->info.length);
    object->info.ring = object->blocks && object->may_use_ring && layout->ring &&
                        layout->circles[FW_WITHIN_HOST].count > 1;
    for (int level = 0; level < FW_LEVELS && object->blocks; level++) {
        const struct fw_circle *circle = &layout->circles[level];
        struct fw_cursor *cursor = &object->cursors[level];

        if (circle->rank == FANWIRE_NOBODY || (level == FW_WITHIN_HOST && object->info.ring))
            continue;
        cursor->schedule =
            (struct fw_schedule){object->plan.algorithm, circle->count, object->blocks};
        fw_schedule_span(&cursor->schedule, circle->rank, &cursor->step, &cursor->end);
    }
}

static bool leads_host(const fanwire_group *group)
{
    return group->layout.circles[FW_WITHIN_HOST].rank == 0;
}

/* Tops up the sends that are in view, and returns false if none is left. */
static bool look_ahead(struct fw_object *object, enum fw_level level)
{
    const struct fw_circle *circle = &object->group->layout.circles[level];
    struct fw_cursor *cursor = &object->cursors[level];
    /* In the other schedules only rails make blocks arrive out of the order in which they leave. */
    unsigned view =
        object->plan.algorithm == FANWIRE_ALGORITHM_BINOMIAL ? FW_LOOKAHEAD : SHORT_VIEW;

    for (; cursor->step < cursor->end && cursor->count < view; cursor->step++) {
        struct fw_move move = fw_schedule_send(&cursor->schedule, circle->rank, cursor->step);

        if (move.peer != FANWIRE_NOBODY)
            cursor->sends[cursor->count++] = (struct fw_move){circle->ids[move.peer], move.block};
    }
    return cursor->count;
}

bool fw_engine_forwards(struct fw_object *object)
{
    return (object->info.ring && leads_host(object->group) &&
            object->ring_offset < object->info.length) ||
           look_ahead(object, FW_BETWEEN_HOSTS) || look_ahead(object, FW_WITHIN_HOST);
}

bool fw_engine_is_done(struct fw_object *object)
{
    return !object->missing && !object->puts && !fw_engine_forwards(object);
}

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
    struct fw_multicast *multicast = fw_multicast_of(object->group->context);
    struct fw_notices *wanted = &object->notices, **found;

    wanted->count = object->blocks;
    for (int wraps = 0; wraps < 2;) {
        multicast->next_notice |= FW_COMPONENT_NOTICE;
        if (multicast->next_notice > UINT32_MAX - wanted->count) {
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

static void find_feeders(struct fw_object *object)
{
    enum fw_level level = leads_host(object->group) ? FW_BETWEEN_HOSTS : FW_WITHIN_HOST;
    const struct fw_circle *circle = &object->group->layout.circles[level];
    const struct fw_schedule *schedule = &object->cursors[level].schedule;
    uint64_t step, end;

    for (fw_schedule_span(schedule, circle->rank, &step, &end); step < end; step++) {
        struct fw_move move = fw_schedule_receive(schedule, circle->rank, step);

        if (move.peer != FANWIRE_NOBODY && !fw_engine_is_fed_by(object, circle->ids[move.peer]))
            object->feeders[object->feeder_count++] = circle->ids[move.peer];
    }
}

bool fw_engine_is_fed_by(const struct fw_object *object, uint32_t id)
{
    for (unsigned i = 0; i < object->feeder_count; i++)
        if (object->feeders[i] == id)
            return true;
    return false;
}

fanwire_status fw_engine_expect(struct fw_object *object)
{
    fanwire_group *group = object->group;
    fanwire_status status;

    object->missing = object->region ? object->info.length : 0;
    if (object->info.ring && !leads_host(group)) {
        /* Even if declined: the ring stalls for everyone unless we pass over each of its slots. */
        object->missing = object->info.length;
        object->feeders[object->feeder_count++] = group->layout.circles[FW_WITHIN_HOST].ids[0];
        fw_group_peer(group, object->feeders[0]);
        return FANWIRE_OK;
    }
    if (object->region && !(object->held = calloc(object->blocks / 8 + 1, 1)))
        return fw_no_memory();
    if (object->region && (status = reserve_notices(object)))
        return status;
    find_feeders(object);
    for (unsigned i = 0; i < object->feeder_count; i++) {
        struct fw_peer *peer = fw_group_peer(group, object->feeders[i]);

        if (peer && object->region)
            fw_key_offer(peer, object->region);
        else if (peer)
            peer->awaits_us = true;
        fw_tell_ready(object, object->feeders[i]);
    }
    return FANWIRE_OK;
}

void fw_engine_forget(struct fw_object *object)
{
    fanwire_group *group = object->group;

    if (object->notices.count)
        tdelete(&object->notices, &fw_multicast_of(group->context)->by_notice, compare_notices);
    if (!object->puts)
        return;
    FW_FOREACH_SAFE (put, &group->busy_puts, link)
        if (put->object == object)
            fw_transfer_cancel(&put->transfer, true);
}

void fw_engine_notice(struct fw_peer *peer, uint32_t notice)
{
    struct fw_object **found = tfind(&(struct fw_notices){notice, 1},
                                     &fw_multicast_of(peer->context)->by_notice, compare_notices);
    struct fw_object *object = found ? *found : NULL;
    uint32_t block = object ? notice - object->notices.first : 0;

    if (!object || holds(object, block))
        return;
    object->held[block / 8] |= 1 << block % 8;
    object->missing -= block_length(object, block);
    while (object->prefix < object->blocks && holds(object, object->prefix))
        object->prefix++;
    fw_group_touch(object->group);
}

static void on_put_done(struct fw_transfer *transfer)
{
    struct fw_put *put = FW_CONTAINER(transfer, struct fw_put, transfer);
    struct fw_object *object = put->object;
    fanwire_group *group = object->group;
    struct fw_peer *peer = transfer->peer;

    /* A copy cannot be cut off, and is refused only by a member that no longer wants the block. */
    if (transfer->status && !peer->status && object->state == FW_OBJECT_RUNNING && !put->repeated) {
        put->repeated = true;
        fw_transfer_repeat_by_copy(transfer);
        return;
    }
    TAILQ_REMOVE(&group->busy_puts, put, link);
    TAILQ_INSERT_HEAD(&group->spare_puts, put, link);
    group->puts[put->level]--;
    object->puts--;
    if (fw_group_sends(group) && put->level == top_level(group) && !transfer->status)
        fw_meter_count(&group->meter, fw_now(&group->context->env), transfer->length,
                       group->puts[put->level]);
    if (transfer->status && peer->status && !peer->replaced)
        fw_group_peer(group, peer->id);
    fw_group_touch(group);
}

static void start_put(struct fw_object *object, enum fw_level level, const struct fw_target *target,
                      uint32_t block)
{
    fanwire_group *group = object->group;
    struct fw_peer *peer = fw_group_peer(group, target->id);
    struct fw_put *put = TAILQ_FIRST(&group->spare_puts);
    uint64_t offset = block * object->plan.block_size;

    if (!peer)
        return;
    if (put) {
        TAILQ_REMOVE(&group->spare_puts, put, link);
    } else if (!(put = malloc(sizeof(*put)))) {
        fw_group_give_up(group, fw_no_memory());
        return;
    }
    *put = (struct fw_put){.object = object, .level = level};
    put->transfer = (struct fw_transfer){
        .kind = FW_PUT,
        .local = object->region,
        .local_offset = offset,
        .remote = {.id = target->region, .generation = target->generation},
        .remote_offset = offset,
        .length = block_length(object, block),
        .has_notice = true,
        .notice = target->first_notice + block,
        .done = on_put_done,
    };
    TAILQ_INSERT_TAIL(&group->busy_puts, put, link);
    group->puts[level]++;
    object->puts++;
    fw_transfer_start(peer, &put->transfer);
}

static const struct fw_target *find_target(const struct fw_object *object, uint32_t id)
{
    static const struct fw_target unwanted = {0};
    const struct fw_peer *peer;

    for (size_t i = 0; i < object->target_count; i++)
        if (object->targets[i].id == id)
            return &object->targets[i];
    /* One that has declined may have left before we got round to hearing it. */
    peer = fw_idmap_find(&object->group->context->peers_by_id, id);
    return peer && peer->status == FANWIRE_ERR_PEER_LEFT ? &unwanted : NULL;
}

static void send_blocks(struct fw_object *object, enum fw_level level)
{
    struct fw_cursor *cursor = &object->cursors[level];
    const unsigned *puts = &object->group->puts[level];

    for (unsigned i = 0; object->state == FW_OBJECT_RUNNING && *puts < object->plan.window &&
                         look_ahead(object, level) && i < cursor->count;) {
        struct fw_move move = cursor->sends[i];
        bool held = holds(object, move.block);
        const struct fw_target *target = held || !i ? find_target(object, move.peer) : NULL;

        if (!target || (target->region && !held)) {
            i++;
            continue;
        }
        if (target->region)
            start_put(object, level, target, move.block);
        memmove(&cursor->sends[i], &cursor->sends[i + 1], (--cursor->count - i) * sizeof(move));
    }
}

static void run_level(fanwire_group *group, enum fw_level level)
{
    uint64_t *oldest = &group->sending[level], end = fw_min(group->announced, group->stop_at);

    *oldest = fw_max(*oldest, group->finished);
    for (uint64_t id = *oldest; id < fw_min(end, *oldest + OBJECTS_IN_VIEW); id++) {
        struct fw_object *object = fw_group_object(group, id);

        if (level == FW_WITHIN_HOST && object->info.ring && leads_host(group) &&
            !fw_ring_fill(object))
            return;
        send_blocks(object, level);
        if (id == *oldest && !look_ahead(object, level))
            ++*oldest;
    }
}

void fw_engine_run(fanwire_group *group)
{
    run_level(group, FW_BETWEEN_HOSTS);
    run_level(group, FW_WITHIN_HOST);
    fw_ring_empty(group);
}
