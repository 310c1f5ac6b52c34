/* The cost model behind `auto`. Pure functions. */
#ifndef FW_PLAN_H
#define FW_PLAN_H

#include "schedule.h"

enum {
    FW_MAX_BLOCKS = 1 << 20, /* of one object; a larger one gets larger blocks */
    FW_MAX_INLINE = 64 << 10,
    FW_MAX_WINDOW = 1024,
};

/* What the sender has measured of its first hop. */
struct fw_link_cost {
    double rate;     /* bytes per second */
    double overhead; /* seconds of work for each block, whatever its size */
    double latency;  /* seconds for one hop */
    unsigned rails;  /* that share the rate, a block at a time */
};

/*
 * Measures a link by the gaps between the ends of blocks that were under way together, so that
 * neither latency nor pauses count. Zero is a fresh one.
 */
struct fw_meter {
    double bytes, seconds;
    unsigned blocks;
    uint64_t last; /* when a block last ended with others under way; or 0 */
};

void fw_meter_count(struct fw_meter *meter, uint64_t now, uint64_t bytes, bool others_under_way);
/* Bytes per second: `nominal`, until there is better evidence. */
double fw_meter_rate(const struct fw_meter *meter, double nominal);

/* How one object travels. The sender decides, and announces it. */
struct fw_plan {
    enum fanwire_algorithm algorithm;
    uint64_t block_size; /* 0: it rides with the announcement */
    uint32_t window;     /* how many blocks a member may have under way */
};

#define FW_INLINE_PLAN ((struct fw_plan){FANWIRE_ALGORITHM_TREE, 0, 0})

struct fw_load {
    uint64_t length;       /* of the object */
    uint64_t others;       /* bytes of the objects that are queued before and behind it */
    uint32_t members;      /* among which the schedule runs */
    unsigned extra_hops;   /* that each block then makes inside a host */
    bool ring_only;        /* all are on one host, where blocks wait for nobody */
    uint32_t largest_host; /* its members */
};

/* Fills in whatever `wish` leaves at zero. */
struct fw_plan fw_plan_choose(const struct fw_plan *wish, const struct fw_load *load,
                              const struct fw_link_cost *cost);
/* Likewise, but always in blocks. The length is not 0. */
struct fw_plan fw_plan_cut(const struct fw_plan *wish, const struct fw_load *load,
                           const struct fw_link_cost *cost);

/* For a plan that a peer has announced. */
bool fw_plan_is_valid(const struct fw_plan *plan, uint64_t length);

static inline uint32_t fw_plan_blocks(const struct fw_plan *plan, uint64_t length)
{
    return plan->block_size && length ? (length - 1) / plan->block_size + 1 : 0;
}

#endif
