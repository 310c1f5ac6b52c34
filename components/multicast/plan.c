/*
 * A step takes overhead + block / rate, and the last block trails the sender by some more. Small
 * blocks fill the pipeline sooner and large ones cost less each; the sum is least at
 *
 *     block = sqrt(length * overhead * rate / trail)
 */
#include "plan.h"
#include "core/config.h"

#include <math.h>

enum {
    PAGE = 4096
};

/* A block whose overhead is this share of its time gains nothing from growing. */
#define NEGLIGIBLE (1.0 / 256)

/*
 * A chain has one flow on each link. In the binomial pipeline a block shares its link with those
 * under way to other peers, so that a hop takes it this many steps; the steady rate is the same.
 */
#define SHARING 3.0

/* How long a member may be kept off its processor without its link falling idle. */
#define JITTER 1e-3

static double hops_of(enum fanwire_algorithm algorithm, uint32_t members)
{
    return (double)fw_schedule_steps(&(struct fw_schedule){algorithm, members, 1});
}

/* The steps by which the last block trails the sender. */
static double trail_of(enum fanwire_algorithm algorithm, uint32_t members, unsigned extra_hops)
{
    double relays = fmax(hops_of(algorithm, members) - 1, 0);

    if (algorithm == FANWIRE_ALGORITHM_BINOMIAL)
        return relays * SHARING + extra_hops;
    return (algorithm == FANWIRE_ALGORITHM_CHAIN ? relays : 0) + extra_hops;
}

/* For the two schedules in which the sender sends each block once. */
static double time_of(const struct fw_plan *plan, uint64_t length, uint32_t members,
                      unsigned extra_hops, const struct fw_link_cost *cost)
{
    double blocks = fw_plan_blocks(plan, length);
    double step = cost->overhead + (double)length / blocks / cost->rate;
    double trail = fmin(trail_of(plan->algorithm, members, extra_hops),
                        blocks * (hops_of(plan->algorithm, members) - 1 + extra_hops));

    return (blocks + trail) * step + hops_of(plan->algorithm, members) * cost->latency;
}

static struct fw_plan shape(enum fanwire_algorithm algorithm, uint64_t block_size, uint64_t length,
                            uint32_t members, unsigned extra_hops, const struct fw_link_cost *cost)
{
    double trail = trail_of(algorithm, members, extra_hops);
    double size = fmin(cost->overhead * cost->rate / NEGLIGIBLE, FW_MAX_BLOCK);
    double under_way = cost->rate * (2 * (2 * cost->latency + cost->overhead) + JITTER);

    if (trail > 0)
        size = fmin(size, sqrt((double)length * cost->overhead * cost->rate / trail));
    if (!block_size)
        block_size = fw_max(1, (uint64_t)(size / PAGE + 0.5)) * PAGE;
    block_size = fw_max(block_size, (length - 1) / FW_MAX_BLOCKS + 1);
    return (struct fw_plan){algorithm, block_size,
                            (uint32_t)fmin(3 + under_way / (double)block_size, FW_MAX_WINDOW)};
}

struct fw_plan fw_plan_choose(const struct fw_plan *wish, uint64_t length, uint32_t members,
                              unsigned extra_hops, const struct fw_link_cost *cost)
{
    /* Blocks wait for word that the receiver is ready; in that time these bytes would be there. */
    double cheap = fmin(cost->rate * (cost->overhead + cost->latency), FW_MAX_INLINE);
    struct fw_plan binomial, chain;

    if (length <= FW_MIN_BLOCK ||
        (!wish->algorithm && !wish->block_size && (double)length <= cheap))
        return (struct fw_plan){FANWIRE_ALGORITHM_TREE, 0, 0};
    if (wish->algorithm)
        return shape(wish->algorithm, wish->block_size, length, members, extra_hops, cost);
    binomial =
        shape(FANWIRE_ALGORITHM_BINOMIAL, wish->block_size, length, members, extra_hops, cost);
    chain = shape(FANWIRE_ALGORITHM_CHAIN, wish->block_size, length, members, extra_hops, cost);
    if (time_of(&chain, length, members, extra_hops, cost) <=
        time_of(&binomial, length, members, extra_hops, cost))
        return chain;
    return binomial;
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
