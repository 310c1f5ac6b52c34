#include "race.h"
#include "base.h"

enum { LAPS_PER_RACE = 128 };

void fw_race_count(struct fw_race *race, unsigned ways, uint64_t lap, uint64_t bytes, uint64_t time)
{
    unsigned last = race->way;
    uint64_t cost, known = race->cost[last];

    race->time += time;
    if ((race->bytes += bytes) < lap)
        return;
    cost = (uint64_t)((double)race->time * (double)lap / (double)race->bytes) + 1;
    race->time = race->bytes = 0;
    if (race->warm) /* one slow lap may have been preempted */
        race->cost[last] = known ? fw_min(cost, known + known / 8 + 1) : cost;
    race->laps++;
    for (unsigned way = 0; way < ways; way++) {
        if (way != last && !(race->laps % LAPS_PER_RACE))
            race->cost[way] = 0;
        if (race->cost[way] < race->cost[race->way])
            race->way = way;
    }
    race->warm = race->way == last;
}
