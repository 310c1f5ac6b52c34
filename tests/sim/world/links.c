/*
 * Flows share links as a fluid. Each gets at least an equal share of its tighter link, no link ever
 * carries more than its rate, and what one flow cannot use goes to its neighbours. That is max-min
 * fairness, except that spare capacity is handed on only so far.
 */
#include "fabric.h"

#include <math.h>

enum { REACH = 2 }; /* links over which spare capacity is handed on */

#define TOLERANCE 1e-6

static int side_of(const struct sim_flow *flow, const struct sim_link *link)
{
    return flow->links[SIM_DOWN] == link;
}

#define FOR_FLOWS(flow, link) \
    for (struct sim_flow * (flow) = (link)->flows; flow; (flow) = (flow)->next[side_of(flow, link)])

static struct sim_link *other(const struct sim_flow *flow, const struct sim_link *link)
{
    return flow->links[!side_of(flow, link)];
}

/* What the flow's other link would let it have. */
static double bound(const struct sim_flow *flow, const struct sim_link *link)
{
    const struct sim_link *far = other(flow, link);

    return fmax(far->rate / far->count, flow->rate + far->rate - far->used);
}

static void schedule(struct sim_flow *flow)
{
    flow->since = sim.now;
    sim_timer_set(&flow->timer, sim.now + (uint64_t)ceil(fmax(flow->left, 0) / flow->rate));
}

static void set_rate(struct sim_flow *flow, double rate)
{
    if (fabs(rate - flow->rate) <= rate * TOLERANCE)
        return;
    flow->left -= flow->rate * (double)(sim.now - flow->since);
    flow->links[SIM_UP]->used += rate - flow->rate;
    flow->links[SIM_DOWN]->used += rate - flow->rate;
    flow->rate = rate;
    schedule(flow);
}

/* The rate of those flows that this link is the bottleneck of. */
static double water_level(const struct sim_link *link)
{
    double level = link->rate / link->count;

    for (unsigned before = link->count;;) {
        double left = link->rate;
        unsigned hungry = 0;

        FOR_FLOWS (flow, link) {
            double limit = bound(flow, link);

            hungry += limit >= level;
            left -= limit < level ? limit : 0;
        }
        if (!hungry || hungry >= before)
            return level;
        level = left / hungry;
        before = hungry;
    }
}

static void share(struct sim_link *link, int reach)
{
    double level;

    if (!link->count) {
        link->used = 0;
        return;
    }
    level = water_level(link);
    FOR_FLOWS (flow, link)
        set_rate(flow, fmin(level, bound(flow, link)));
    FOR_FLOWS (flow, link) {
        struct sim_link *far = other(flow, link);
        double load = far->used / far->rate;

        if (load > 1 + 100 * TOLERANCE || (reach > 0 && far->count > 1 && load < 0.99))
            share(far, reach - 1);
    }
}

void sim_set_rate(struct sim_link *link, uint64_t bytes_per_second)
{
    link->rate = (double)bytes_per_second / SECOND;
    share(link, REACH);
}

void flow_start(struct sim_flow *flow, struct sim_link *up, struct sim_link *down, uint64_t bytes)
{
    flow->links[SIM_UP] = up;
    flow->links[SIM_DOWN] = down;
    flow->left = (double)bytes;
    flow->rate = 0;
    for (int side = 0; side < 2; side++) {
        flow->next[side] = flow->links[side]->flows;
        flow->links[side]->flows = flow;
        flow->links[side]->count++;
    }
    sim.flows++;
    share(up, REACH - 1);
    share(down, REACH - 1);
}

void flow_continue(struct sim_flow *flow, uint64_t bytes)
{
    flow->left = (double)bytes;
    schedule(flow);
}

void flow_stop(struct sim_flow *flow)
{
    struct sim_link *links[2] = {flow->links[SIM_UP], flow->links[SIM_DOWN]};

    sim_timer_stop(&flow->timer);
    if (!links[SIM_UP])
        return;
    for (int side = 0; side < 2; side++) {
        struct sim_flow **it = &links[side]->flows;

        while (*it != flow)
            it = &(*it)->next[side];
        *it = flow->next[side];
        links[side]->count--;
        links[side]->used -= flow->rate;
        flow->links[side] = NULL;
    }
    sim.flows--;
    share(links[SIM_UP], REACH - 1);
    share(links[SIM_DOWN], REACH - 1);
}
