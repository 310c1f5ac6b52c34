/*
 * Finds slow links between hosts. Rates change with the load, so only things that were measured
 * together are compared: in a chain, how fast blocks leave and how fast they come; in the binomial
 * pipeline, how long they take to each neighbour; and at the head of a chain, which has nothing to
 * compare with, the first hop and a short probe of another.
 */
#include "command.h"

#include <math.h>

/* Eighths of FANWIRE_PATIENCE for which the link must have been busy. */
enum { RELAY_EVIDENCE = 2, SENDER_EVIDENCE = 1 };

#define SLOW_SHARE 0.4 /* of the rate at which blocks come */
#define SLOW_LATENCY 6 /* times that to the best neighbour */
#define PROBE_GAIN 2.2 /* times the rate of the first hop */
#define PROBE_TIME 8e-3

enum { LEAST_PROBE = 512 << 10, LEAST_PROBE_PUTS = 8, MOST_PROBE_PUTS = 256 };

/* Only the gaps between things that were under way together count, so that pauses do not. */
static void count(struct fw_flow *flow, uint64_t now, uint64_t bytes, bool more)
{
    if (flow->last) {
        flow->bytes += bytes;
        flow->time += now - flow->last;
    }
    flow->last = more ? now : 0;
}

static double rate_of(const struct fw_flow *flow)
{
    return 1e9 * (double)flow->bytes / (double)fw_max(flow->time, 1);
}

void fw_pace_count_arrival(struct fw_object *object, uint64_t bytes)
{
    struct fw_stream *stream = object->stream;

    count(&stream->watch.in, fw_now(&stream->context->env), bytes, !fw_object_is_whole(object));
}

void fw_pace_count_put(const struct fw_put *put)
{
    struct fw_stream *stream = put->object->stream;
    struct fw_watch *watch = &stream->watch;
    uint64_t now = fw_now(&stream->context->env), length = put->transfer.length;
    bool first_hop = stream->command && put->purpose == (int)fw_stream_top_level(stream);
    bool more = stream->puts[put->purpose];
    struct fw_edge *edge;

    if (first_hop)
        stream->command->sent += length;
    /* A trial's blocks may be so small that they show only their overhead. */
    if (put->object->race) {
        stream->meter.last = watch->out.last = 0;
        return;
    }
    if (first_hop)
        fw_meter_count(&stream->meter, now, length, more);
    if (put->purpose != (int)FW_BETWEEN_HOSTS)
        return;
    if (watch->algorithm != put->object->plan.algorithm)
        fw_pace_forget(stream);
    watch->algorithm = put->object->plan.algorithm;
    watch->last_target = put->to;
    count(&watch->out, now, length, more);
    if (watch->algorithm == FANWIRE_ALGORITHM_BINOMIAL && (edge = fw_watch_edge(stream, put->to))) {
        edge->latency += now - fw_min(put->started_at, now);
        edge->puts++;
    }
}

void fw_pace_count_probe(const struct fw_put *put)
{
    struct fw_stream *stream = put->object->stream;
    struct fw_watch *watch = &stream->watch;
    double rate;

    count(&watch->probe, fw_now(&stream->context->env), put->transfer.length, watch->probes);
    if (watch->probes || put->transfer.status != FANWIRE_ERR_ACCESS || !watch->probe.time)
        return;
    if ((rate = rate_of(&watch->probe)) < PROBE_GAIN * watch->uplink_rate)
        return;
    /* The next plan must not be made for the slow link, and the next first hop may be slow too. */
    stream->meter = (struct fw_meter){.bytes = rate * PROBE_TIME, .seconds = PROBE_TIME};
    watch->uplink_rate = rate;
    fw_stream_report(stream, FW_REPORT_SLOW, watch->last_target, FANWIRE_OK);
}

/* Puts that name no region, so that their bytes cross the link and are dropped. */
static void probe(struct fw_stream *stream, struct fw_object *object, double rate)
{
    const struct fw_circle *leaders = &stream->layout.circles[FW_BETWEEN_HOSTS];
    struct fw_target target = {.id = leaders->ids[1U << fw_floor_log2(leaders->count - 1)]};
    uint64_t total = fw_max((uint64_t)(rate * PROBE_TIME), LEAST_PROBE);
    uint64_t piece = fw_min(total / LEAST_PROBE_PUTS, object->info.length);

    stream->watch.uplink_rate = rate;
    stream->watch.probe = (struct fw_flow){};
    for (uint64_t left = fw_min(total / piece, MOST_PROBE_PUTS); left; left--) {
        struct fw_put *put = fw_put_new(object, FW_FOR_PROBE, &target, 0);

        if (!put)
            return;
        stream->watch.probes++;
        put->transfer.length = piece;
        put->transfer.by_copy = true;
        fw_put_start(put);
    }
}

static void judge_first_hop(struct fw_stream *stream)
{
    struct fw_watch *watch = &stream->watch;
    struct fw_object *object = fw_stream_object(stream, stream->sending[FW_BETWEEN_HOSTS]);
    double rate = rate_of(&watch->out);
    double known = watch->uplink_rate ? watch->uplink_rate : fw_engine_nominal_rate(stream);

    if (watch->probes)
        return;
    if (rate * PROBE_GAIN > known)
        watch->uplink_rate = fmax(watch->uplink_rate, rate);
    else if (object && object->state == FW_OBJECT_RUNNING && object->blocks &&
             stream->layout.circles[FW_BETWEEN_HOSTS].count > 2)
        probe(stream, object, rate);
}

static void judge_neighbours(struct fw_stream *stream)
{
    const struct fw_edge *edge, *worst = NULL;
    uint64_t most = 0, least = UINT64_MAX;

    SLIST_FOREACH(edge, &stream->watch.edge_list, link)
    {
        uint64_t latency = edge->puts ? edge->latency / edge->puts : 0;

        if (latency > most) {
            most = latency;
            worst = edge;
        }
        if (edge->puts > 1)
            least = fw_min(least, latency);
    }
    /* Unless its blocks took up the window for much of the time, it does no harm. */
    if (worst && most / SLOW_LATENCY > least && worst->latency > 2 * stream->watch.out.time)
        fw_stream_report(stream, FW_REPORT_SLOW, worst->id, FANWIRE_OK);
}

void fw_pace_judge(struct fw_stream *stream)
{
    struct fw_watch *watch = &stream->watch;
    uint64_t eighth = fw_number(&stream->context->env, FW_OPTION_PATIENCE) / 8;
    bool chain = watch->algorithm == FANWIRE_ALGORITHM_CHAIN;

    if (watch->out.time < eighth * (chain && stream->command ? SENDER_EVIDENCE : RELAY_EVIDENCE))
        return;
    if (watch->algorithm == FANWIRE_ALGORITHM_BINOMIAL)
        judge_neighbours(stream);
    else if (chain && stream->command)
        judge_first_hop(stream);
    else if (chain && watch->in.time && rate_of(&watch->out) < SLOW_SHARE * rate_of(&watch->in))
        fw_stream_report(stream, FW_REPORT_SLOW, watch->last_target, FANWIRE_OK);
    fw_pace_forget(stream);
}

void fw_pace_forget(struct fw_stream *stream)
{
    struct fw_edge *edge;

    stream->watch.in = stream->watch.out = (struct fw_flow){};
    SLIST_FOREACH(edge, &stream->watch.edge_list, link)
    edge->latency = edge->puts = 0;
}
