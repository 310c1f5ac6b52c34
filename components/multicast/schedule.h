/* Who sends which block to whom, and when. Pure functions; rank 0 starts with every block. */
#ifndef FW_SCHEDULE_H
#define FW_SCHEDULE_H

#include <fanwire/fanwire.h>

static inline unsigned fw_floor_log2(uint32_t n)
{
    return 31 - __builtin_clz(n);
}

static inline unsigned fw_ceil_log2(uint32_t n)
{
    return n > 1 ? fw_floor_log2(n - 1) + 1 : 0;
}

struct fw_schedule {
    enum fanwire_algorithm algorithm; /* not auto */
    uint32_t members, blocks;         /* at least 1 */
};

struct fw_move {
    uint32_t peer; /* a rank, or FANWIRE_NOBODY for an idle step */
    uint32_t block;
};

uint64_t fw_schedule_steps(const struct fw_schedule *schedule);

/* `rank` is idle outside the steps from *first up to but excluding *end. */
void fw_schedule_span(const struct fw_schedule *schedule, uint32_t rank, uint64_t *first,
                      uint64_t *end);

/* In each step a member sends at most one block and receives at most one. */
struct fw_move fw_schedule_send(const struct fw_schedule *schedule, uint32_t rank, uint64_t step);
struct fw_move fw_schedule_receive(const struct fw_schedule *schedule, uint32_t rank,
                                   uint64_t step);

#endif
