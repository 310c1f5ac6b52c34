/*
 * Runs the schedule. Nothing is in lock-step: of its next sends, a member makes the oldest whose
 * block it holds and whose receiver is ready. Waiting for each in turn would add the network's
 * latency to every step. The window keeps the oldest first on the wire too, where the flows to
 * several peers share one link.
 *
 * After a repair the schedule starts from its first step again, and passes over every block that
 * its receiver had by then.
 */
#include "stream.h"

#include <math.h>

/* Used until the link has been measured, if its device names no speed: 10 Gbit/s. */
#define ASSUMED_RATE 1.25e9

/*
 * Until blocks have flowed, the rate is the device's word and the costs are those of a few frames
 * that had to wake their receivers, or were preempted. All of that errs toward large blocks, and an
 * object keeps its block size for good; so only a share of those costs is believed.
 */
#define COLD_OVERHEAD (1.0 / 16)
#define COLD_LATENCY (1.0 / 4)
#define MOST_COLD_OVERHEAD 20e-6

/* A block costs a frame and its answer, each of them sent and received. */
enum { FRAMES_PER_BLOCK = 4 };

/* The head of one object overlaps the tail of the one before. */
enum { OBJECTS_IN_VIEW = 2 };

enum { SHORT_VIEW = 8 };

static const struct fw_peer *first_hop(const struct fw_stream *stream)
{
    const struct fw_circle *circle = &stream->layout.circles[fw_stream_top_level(stream)];

    return circle->count > 1 ? fw_peer_find(stream->context, circle->ids[1]) : NULL;
}

double fw_engine_nominal_rate(const struct fw_stream *stream)
{
    const struct fw_peer *peer = first_hop(stream);

    return peer && peer->lanes[0]->link.route.bandwidth
               ? (double)peer->lanes[0]->link.route.bandwidth
               : ASSUMED_RATE;
}

double fw_engine_rate(const struct fw_stream *stream)
{
    return fw_meter_rate(&stream->meter, fw_engine_nominal_rate(stream));
}

struct fw_plan fw_engine_plan(struct fw_object *object)
{
    const struct fw_stream *stream = object->stream;
    const struct fanwire_group_params *params = &stream->group->params;
    const struct fw_peer *peer = first_hop(stream);
    enum fw_level top = fw_stream_top_level(stream);
    uint64_t length = object->info.length;
    struct fw_plan wish = {params->algorithm,
                           object->blocks ? object->plan.block_size : params->block_size, 0};
    struct fw_load load = {length,
                           stream->volume - length,
                           stream->layout.circles[top].count,
                           top == FW_BETWEEN_HOSTS && stream->layout.largest_host > 1,
                           top == FW_WITHIN_HOST && stream->layout.ring,
                           stream->layout.largest_host};
    struct fw_link_cost cost = {fw_engine_rate(stream), 1e-6, 1e-6, 1};
    struct fw_plan plan;

    if (peer && peer->lanes[0]->link.route.worker) {
        const struct fw_link *link = &peer->lanes[0]->link;
        double overhead = FRAMES_PER_BLOCK * (double)link->route.worker->send_cost / 1e9;

        cost.rails = fw_rails_expected(peer);
        cost.latency = (double)link->round_trip / 2e9;
        if (stream->meter.seconds == 0 && length > FW_MAX_INLINE) {
            overhead = fmin(overhead * COLD_OVERHEAD, MOST_COLD_OVERHEAD);
            cost.latency *= COLD_LATENCY;
        }
        cost.overhead = fmax(cost.overhead, overhead);
    }
    plan = fw_plan_choose(&wish, &load, &cost);
    if (plan.block_size || !(cost.rate = fw_trial_enter(object)))
        return plan;
    return fw_plan_cut(&wish, &load, &cost);
}

struct fw_schedule fw_engine_schedule(const struct fw_object *object, enum fw_level level)
{
    return (struct fw_schedule){object->plan.algorithm, object->stream->layout.circles[level].count,
                                object->blocks};
}

void fw_engine_prepare(struct fw_object *object)
{
    const struct fw_layout *layout = &object->stream->layout;

    object->blocks = fw_plan_blocks(&object->plan, object->info.length);
    object->info.algorithm = object->plan.algorithm;
    object->info.block_size = object->plan.block_size;
    object->info.hosts = layout->circles[FW_BETWEEN_HOSTS].count;
    object->info.ring = object->blocks && object->may_use_ring && layout->ring &&
                        layout->circles[FW_WITHIN_HOST].count > 1;
    if (!object->blocks)
        return;
    object->stream->scheduled = fw_max(object->stream->scheduled, object->info.id + 1);
    if (object->info.ring)
        fw_ring_prepare(object);
    for (int level = 0; level < FW_LEVELS; level++) {
        struct fw_schedule schedule = fw_engine_schedule(object, level);
        struct fw_cursor *cursor = &object->part.cursors[level];
        uint32_t rank = layout->circles[level].rank;

        if (rank != FANWIRE_NOBODY && !(level == FW_WITHIN_HOST && object->info.ring))
            fw_schedule_span(&schedule, rank, &cursor->step, &cursor->end);
    }
}

static bool top_up(struct fw_object *object, enum fw_level level)
{
    const struct fw_circle *circle = &object->stream->layout.circles[level];
    struct fw_schedule schedule = fw_engine_schedule(object, level);
    struct fw_cursor *cursor = &object->part.cursors[level];
    /* In the other schedules only rails make blocks arrive out of the order in which they leave. */
    unsigned view =
        object->plan.algorithm == FANWIRE_ALGORITHM_BINOMIAL ? FW_LOOKAHEAD : SHORT_VIEW;

    if (!cursor->sends && !(cursor->sends = calloc(FW_LOOKAHEAD, sizeof(*cursor->sends)))) {
        fw_stream_give_up(object->stream, fw_no_memory());
        return false;
    }
    for (; cursor->step < cursor->end && cursor->count < view; cursor->step++) {
        struct fw_move move = fw_schedule_send(&schedule, circle->rank, cursor->step);

        if (move.peer != FANWIRE_NOBODY)
            cursor->sends[cursor->count++] = (struct fw_move){circle->ids[move.peer], move.block};
    }
    return cursor->count;
}

/* Tops up the sends that are in view, and returns false if none is left. */
static inline bool look_ahead(struct fw_object *object, enum fw_level level)
{
    const struct fw_cursor *cursor = &object->part.cursors[level];

    return cursor->step < cursor->end ? top_up(object, level) : cursor->count;
}

bool fw_engine_forwards(struct fw_object *object)
{
    return (object->part.in_ring && fw_stream_leads_host(object->stream)) ||
           look_ahead(object, FW_BETWEEN_HOSTS) || look_ahead(object, FW_WITHIN_HOST);
}

/* Blocks of the last epoch that were still on their way when the target took stock. */
static bool count_in_flight(const struct fw_object *object, struct fw_target *target)
{
    struct fw_blocks *held = &target->held;
    uint32_t bytes = fw_max(object->blocks / 8 + 1, held->bytes);
    uint8_t *bits = realloc(held->bits, bytes);
    const struct fw_put *put;

    if (!bits)
        return false;
    memset(bits + held->bytes, 0, bytes - held->bytes);
    *held = (struct fw_blocks){held->prefix, bytes, bits};
    TAILQ_FOREACH (put, &object->stream->busy_puts, link)
        if (put->object == object && put->to == target->id && put->purpose < FW_FOR_FEED &&
            put->transfer.remote.id == target->region &&
            put->transfer.remote.generation == target->generation)
            bits[put->block / 8] |= 1 << put->block % 8;
    return true;
}

bool fw_engine_add_target(struct fw_object *object, struct fw_target *target)
{
    struct fw_part *part = &object->part;
    size_t count = part->target_count;
    struct fw_target *targets = part->targets;

    if (count == object->stream->lineup.count ||
        (object->stream->epoch > 1 && object->scheduled_puts && !count_in_flight(object, target)))
        return false;
    if (!(count & (count - 1)) && /* the array is full at each power of two */
        !(targets = realloc(targets, fw_max(2 * count, 1) * sizeof(*targets))))
        return false;
    part->targets = targets;
    targets[part->target_count++] = *target;
    target->held.bits = NULL;
    return true;
}

const struct fw_target *fw_engine_target(const struct fw_object *object, uint32_t id)
{
    static const struct fw_target unwanted = {};
    const struct fw_peer *peer;

    for (size_t i = 0; i < object->part.target_count; i++)
        if (object->part.targets[i].id == id)
            return &object->part.targets[i];
    /* One that has declined may have left before we got round to hearing it. */
    peer = fw_peer_find(object->stream->context, id);
    return peer && peer->status == FANWIRE_ERR_PEER_LEFT ? &unwanted : NULL;
}

static void send_blocks(struct fw_object *object, enum fw_level level)
{
    struct fw_cursor *cursor = &object->part.cursors[level];
    const unsigned *puts = &object->stream->puts[level];

    for (unsigned i = 0; object->state == FW_OBJECT_RUNNING && *puts < object->plan.window &&
                         look_ahead(object, level) && i < cursor->count;) {
        struct fw_move move = cursor->sends[i];
        bool held = fw_blocks_have(&object->held, move.block);
        const struct fw_target *target = held || !i ? fw_engine_target(object, move.peer) : NULL;
        bool wanted = target && target->region && !fw_blocks_have(&target->held, move.block);

        if (!target || (wanted && !held)) {
            i++;
            continue;
        }
        if (wanted)
            fw_put_start(fw_put_new(object, level, target, move.block));
        memmove(&cursor->sends[i], &cursor->sends[i + 1], (--cursor->count - i) * sizeof(move));
    }
}

static void run_level(struct fw_stream *stream, enum fw_level level, uint64_t first)
{
    uint64_t *oldest = &stream->sending[level];

    *oldest = fw_max(*oldest, first);
    for (uint64_t id = *oldest; id < fw_min(stream->announced, *oldest + OBJECTS_IN_VIEW); id++) {
        struct fw_object *object = fw_stream_object(stream, id);

        if (level == FW_WITHIN_HOST && fw_stream_leads_host(stream) && !fw_ring_fill(object))
            return;
        send_blocks(object, level);
        if (id == *oldest && !look_ahead(object, level))
            ++*oldest;
    }
}

void fw_engine_run(struct fw_stream *stream)
{
    uint64_t first = stream->command ? stream->settled : stream->finished;

    for (int level = 0; level < FW_LEVELS && first < stream->scheduled; level++)
        run_level(stream, level, first);
    if (stream->ring.emptied != stream->ring.filled)
        fw_ring_empty(stream);
}
