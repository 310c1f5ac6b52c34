#include "schedule.h"

static const struct fw_move idle = {FANWIRE_NOBODY, 0};

/*
 * The binomial pipeline runs on the largest hypercube that fits. In step j, neighbours along
 * dimension j mod d exchange blocks. Each rank beyond the cube is the twin of a vertex: one of the
 * two sends for the vertex, while the other receives for it and hands its partner an older block.
 */
struct cube {
    unsigned dimensions;
    uint32_t size, twins, blocks;
    uint64_t step;
};

static uint32_t vertex_of(const struct cube *cube, uint32_t rank)
{
    return rank < cube->size ? rank : rank - cube->size + 1;
}

static bool has_twin(const struct cube *cube, uint32_t vertex)
{
    return vertex && vertex <= cube->twins;
}

/*
 * What a vertex receives along one of its set bits it must forward in the following steps, so the
 * twins swap roles after each of those.
 */
static uint32_t acting_for(const struct cube *cube, uint32_t vertex, bool sending)
{
    uint32_t passed = (1U << cube->step % cube->dimensions) - 1;
    uint64_t swaps = cube->step / cube->dimensions * __builtin_popcount(vertex) +
                     __builtin_popcount(vertex & passed);

    return has_twin(cube, vertex) && swaps % 2 == sending ? vertex + cube->size - 1 : vertex;
}

static struct fw_move move_of(const struct cube *cube, uint32_t peer, int64_t block)
{
    if (block < 0)
        return idle;
    return (struct fw_move){peer, block < cube->blocks ? block : cube->blocks - 1};
}

/* The block that `vertex` gets from its neighbour in this step; negative for none. */
static int64_t arriving_at(const struct cube *cube, uint32_t vertex)
{
    unsigned d = cube->dimensions, i = cube->step % d;
    uint64_t twice = (uint64_t)vertex << d | vertex;
    int64_t oldest = (int64_t)cube->step - d;

    if (!vertex)
        return -1;
    return vertex >> i & 1 ? oldest + __builtin_ctzll(twice >> (i + 1)) + 1 : oldest;
}

static struct fw_move binomial(const struct fw_schedule *schedule, uint32_t rank, uint64_t step,
                               bool sending)
{
    unsigned d = fw_floor_log2(schedule->members);
    struct cube cube = {d, 1U << d, schedule->members - (1U << d), schedule->blocks, step};
    uint32_t vertex = vertex_of(&cube, rank), neighbour = vertex ^ 1U << step % d;
    uint32_t partner = rank == vertex ? vertex + cube.size - 1 : vertex;

    if (acting_for(&cube, vertex, sending) != rank) /* the handover, from receiver to sender */
        return move_of(&cube, partner, (int64_t)step - d - 1);
    if (step ==
        (uint64_t)cube.blocks + d - 1) /* the extra step: the last block goes the other way */
        return has_twin(&cube, vertex) ? move_of(&cube, partner, cube.blocks - 1) : idle;
    return move_of(&cube, acting_for(&cube, neighbour, !sending),
                   arriving_at(&cube, sending ? neighbour : vertex));
}

static struct fw_move chain(const struct fw_schedule *schedule, uint32_t rank, uint64_t step,
                            bool sending)
{
    uint32_t from = sending ? rank : rank - 1;

    if (from >= schedule->members - 1 || step < from || step - from >= schedule->blocks)
        return idle;
    return (struct fw_move){sending ? rank + 1 : from, step - from};
}

static struct fw_move sequential(const struct fw_schedule *schedule, uint32_t rank, uint64_t step,
                                 bool sending)
{
    uint32_t to = step / schedule->blocks + 1;

    if (rank != (sending ? 0 : to))
        return idle;
    return (struct fw_move){sending ? to : 0, step % schedule->blocks};
}

static struct fw_move tree(const struct fw_schedule *schedule, uint32_t rank, uint64_t step,
                           bool sending)
{
    uint32_t holders = 1U << step / schedule->blocks, from = sending ? rank : rank - holders;

    if (from >= holders || from + holders >= schedule->members)
        return idle;
    return (struct fw_move){sending ? from + holders : from, step % schedule->blocks};
}

uint64_t fw_schedule_steps(const struct fw_schedule *schedule)
{
    uint64_t n = schedule->members, k = schedule->blocks;

    if (n == 1)
        return 0;
    switch (schedule->algorithm) {
    case FANWIRE_ALGORITHM_CHAIN:
        return k + n - 2;
    case FANWIRE_ALGORITHM_SEQUENTIAL:
        return k * (n - 1);
    case FANWIRE_ALGORITHM_TREE:
        return k * fw_ceil_log2(n);
    default:
        return k - 1 + fw_ceil_log2(n);
    }
}

void fw_schedule_span(const struct fw_schedule *schedule, uint32_t rank, uint64_t *first,
                      uint64_t *end)
{
    uint64_t k = schedule->blocks;

    *first = 0;
    *end = fw_schedule_steps(schedule);
    if (schedule->algorithm == FANWIRE_ALGORITHM_CHAIN && *end) {
        *first = rank ? rank - 1 : 0;
        *end = rank + k < *end ? rank + k : *end;
    } else if (schedule->algorithm == FANWIRE_ALGORITHM_SEQUENTIAL && rank) {
        *first = (rank - 1) * k;
        *end = rank * k;
    } else if (schedule->algorithm == FANWIRE_ALGORITHM_TREE && rank) {
        *first = fw_floor_log2(rank) * k;
    }
}

static struct fw_move move(const struct fw_schedule *schedule, uint32_t rank, uint64_t step,
                           bool sending)
{
    if (step >= fw_schedule_steps(schedule))
        return idle;
    switch (schedule->algorithm) {
    case FANWIRE_ALGORITHM_CHAIN:
        return chain(schedule, rank, step, sending);
    case FANWIRE_ALGORITHM_SEQUENTIAL:
        return sequential(schedule, rank, step, sending);
    case FANWIRE_ALGORITHM_TREE:
        return tree(schedule, rank, step, sending);
    default:
        return binomial(schedule, rank, step, sending);
    }
}

struct fw_move fw_schedule_send(const struct fw_schedule *schedule, uint32_t rank, uint64_t step)
{
    return move(schedule, rank, step, true);
}

struct fw_move fw_schedule_receive(const struct fw_schedule *schedule, uint32_t rank, uint64_t step)
{
    return move(schedule, rank, step, false);
}
