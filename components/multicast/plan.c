/*
 * A step takes overhead + block / rate, and the last block trails the sender by some more steps.
 * Small blocks fill the pipeline sooner and large ones cost less each; the sum is least at
 *
 *     block = sqrt(volume * overhead * rate / trail)
 */
#include "plan.h"
#include "core/config.h"

#include <math.h>

enum {
    PAGE = 4096,
    METER_MEMORY = 512,   /* blocks */
    LEAST_WINDOW = 3,     /* one block arriving, one leaving, one ready to */
    BLOCKS_PER_RAIL = 16, /* so that the rails end close together */
};

/* A block whose overhead is this share of its time gains nothing from growing. */
#define NEGLIGIBLE (1.0 / 256)

/*
 * A chain has one flow on each link. In the binomial pipeline a block shares its link with those
 * under way to other peers, so that a hop takes it several steps, and flows that meet at a receiver
 * leave gaps elsewhere.
 */
#define SHARED_HOP 3.0
#define SHARED_RATE 0.98

/*
 * How long a member may be kept off its processor without its link falling idle. Where one flow has
 * the link to itself, there is no order among flows to keep, and a deep queue costs nothing.
 */
#define JITTER 1e-3
#define LONE_JITTER 10e-3

/* The nominal rate fills in for what the measurements lack of this many seconds. */
#define NOMINAL_WEIGHT 100e-6

void fw_meter_count(struct fw_meter *meter, uint64_t now, uint64_t bytes, bool others_under_way)
{
    if (meter->last) {
        meter->bytes += (double)bytes;
        meter->seconds += (double)(now - meter->last) / 1e9;
        meter->blocks++;
    }
    meter->last = others_under_way ? now : 0;
    if (meter->blocks == METER_MEMORY) {
        meter->bytes /= 2;
        meter->seconds /= 2;
        meter->blocks /= 2;
    }
}

double fw_meter_rate(const struct fw_meter *meter, double nominal)
{
    double weight = fmax(NOMINAL_WEIGHT - meter->seconds, 0);

    return (meter->bytes + nominal * weight) / (meter->seconds + weight);
}

static double hops_of(enum fanwire_algorithm algorithm, const struct fw_load *load)
{
    return (double)fw_schedule_steps(&(struct fw_schedule){algorithm, load->members, 1});
}

/* The steps by which the last block trails the sender. */
static double trail_of(enum fanwire_algorithm algorithm, const struct fw_load *load)
{
    double relays = fmax(hops_of(algorithm, load) - 1, 0);

    if (algorithm == FANWIRE_ALGORITHM_BINOMIAL)
        return relays * SHARED_HOP + load->extra_hops;
    return (algorithm == FANWIRE_ALGORITHM_CHAIN ? relays : 0) + load->extra_hops;
}

/* Objects that are queued behind each other fill the pipeline only once. */
static double volume_of(const struct fw_load *load)
{
    return (double)load->length + (double)load->others;
}

/* For the two schedules in which the sender sends each block once. */
static double time_of(const struct fw_plan *plan, const struct fw_load *load,
                      const struct fw_link_cost *cost)
{
    double block = (double)load->length / fw_plan_blocks(plan, load->length);
    double blocks = volume_of(load) / block, hops = hops_of(plan->algorithm, load);
    double rate = cost->rate * (plan->algorithm == FANWIRE_ALGORITHM_BINOMIAL ? SHARED_RATE : 1);
    double trail = fmin(trail_of(plan->algorithm, load), blocks * (hops - 1 + load->extra_hops));

    return (blocks + trail) * (cost->overhead + block / rate) + hops * cost->latency;
}

static uint64_t best_block(enum fanwire_algorithm algorithm, const struct fw_load *load,
                           const struct fw_link_cost *cost)
{
    double even = cost->overhead * cost->rate; /* takes as long on the wire as its overhead */
    double size = fmin(even / NEGLIGIBLE, FW_MAX_BLOCK), trail = trail_of(algorithm, load);

    if (trail > 0)
        size = fmin(size, sqrt(volume_of(load) * even / trail));
    if (cost->rails > 1)
        size = fmin(size, fmax(volume_of(load) / (BLOCKS_PER_RAIL * cost->rails), even));
    return fw_min(fw_max(1, (uint64_t)round(size / PAGE)) * PAGE, load->length);
}

static struct fw_plan shape(enum fanwire_algorithm algorithm, uint64_t block_size,
                            const struct fw_load *load, const struct fw_link_cost *cost)
{
    double jitter = algorithm == FANWIRE_ALGORITHM_CHAIN && cost->rails == 1 ? LONE_JITTER : JITTER;
    double under_way = cost->rate * (2 * (2 * cost->latency + cost->overhead) + jitter);
    struct fw_plan plan = {algorithm, block_size ? block_size : best_block(algorithm, load, cost),
                           0};

    plan.block_size = fw_max(plan.block_size, (load->length - 1) / FW_MAX_BLOCKS + 1);
    plan.window = (uint32_t)fmin(LEAST_WINDOW * cost->rails +
                                     under_way / (double)fw_min(plan.block_size, load->length),
                                 FW_MAX_WINDOW);
    return plan;
}

struct fw_plan fw_plan_cut(const struct fw_plan *wish, const struct fw_load *load,
                           const struct fw_link_cost *cost)
{
    struct fw_plan binomial, chain;

    if (wish->algorithm)
        return shape(wish->algorithm, wish->block_size, load, cost);
    binomial = shape(FANWIRE_ALGORITHM_BINOMIAL, wish->block_size, load, cost);
    chain = shape(FANWIRE_ALGORITHM_CHAIN, wish->block_size, load, cost);
    return time_of(&chain, load, cost) <= time_of(&binomial, load, cost) ? chain : binomial;
}

/* A leader copies an inline object for each of its host's members, and blocks once for all. */
static double most_inline(const struct fw_load *load)
{
    return load->ring_only ? PAGE : fmax(FW_MAX_INLINE / fmax(load->largest_host / 4.0, 1), PAGE);
}

struct fw_plan fw_plan_choose(const struct fw_plan *wish, const struct fw_load *load,
                              const struct fw_link_cost *cost)
{
    /* Blocks wait for word that the receiver is ready; in that time these bytes would be there. */
    double cheap = fmin(cost->rate * (cost->overhead + cost->latency), most_inline(load));

    if (load->length <= FW_MIN_BLOCK ||
        (!wish->algorithm && !wish->block_size && (double)load->length <= cheap))
        return FW_INLINE_PLAN;
    return fw_plan_cut(wish, load, cost);
}

bool fw_plan_is_valid(const struct fw_plan *plan, uint64_t length)
{
    if (plan->algorithm == FANWIRE_ALGORITHM_AUTO || plan->algorithm > FANWIRE_ALGORITHM_TREE)
        return false;
    if (!plan->block_size)
        return length <= FW_MAX_INLINE;
    return length && length <= INT64_MAX && (length - 1) / plan->block_size < FW_MAX_BLOCKS &&
           plan->window && plan->window <= FW_MAX_WINDOW;
}
