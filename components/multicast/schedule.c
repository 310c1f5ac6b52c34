#include "schedule.h"

static const struct fw_move idle = {FANWIRE_NOBODY, 0};

/* A block past the end stands for the last, and a negative one for none. */
static struct fw_move move_of(const struct fw_schedule *schedule, uint32_t peer, int64_t block)
{
    if (block < 0)
        return idle;
    return (struct fw_move){peer, block < schedule->blocks ? block : schedule->blocks - 1};
}

/* The binomial pipeline for 2^d members. In step j, neighbours along dimension j mod d exchange. */
static struct fw_move hypercube(const struct fw_schedule *schedule, uint32_t rank, uint64_t step,
                                bool sending)
{
    unsigned d = fw_floor_log2(schedule->members), i = step % d;
    uint32_t neighbour = rank ^ 1U << i, to = sending ? neighbour : rank;
    uint64_t twice = (uint64_t)to << d | to;
    int64_t block = (int64_t)step - d;

    if (to >> i & 1)
        block += __builtin_ctzll(twice >> (i + 1)) + 1;
    return to ? move_of(schedule, neighbour, block) : idle;
}

/*
 * For other numbers, Träff's schedule on a circulant graph (arXiv 2407.18004). Steps come in phases
 * of q = ⌈log₂ n⌉. In step k of each, every rank sends to the one that is skips[k] ahead, so that
 * all links are used alike. A phase brings a rank one block that the root has sent in that phase,
 * its base, and those that it lacks of the phase before.
 */
enum { MAX_SKIPS = 32 };

struct circulant {
    unsigned q;
    int64_t skips[MAX_SKIPS + 2]; /* halves of n, rounded up; skips[q] is n */

    /* The search for one rank's blocks, along sums of ever smaller skips. */
    int64_t goal, limit;
    uint64_t unused; /* a bit for each skip */
    unsigned found, blocks[MAX_SKIPS + 1];
};

/* The least of the skips that add up to the rank, the largest being taken first. */
static unsigned base_of(const struct circulant *graph, uint32_t rank)
{
    unsigned k = graph->q;

    for (int64_t rest = rank; rest && k;)
        if (graph->skips[--k] <= rest)
            rest -= graph->skips[k];
    return k;
}

static bool is_before_sender(const struct circulant *graph, int64_t at, unsigned step)
{
    return at <= graph->goal - graph->skips[step];
}

/*
 * Each step's block is the base of a rank at or behind that step's sender, and as close to it as
 * has one that is still lacking.
 */
/* NOLINTNEXTLINE(misc-no-recursion): at most q deep */
static void find_blocks(struct circulant *graph, int64_t from, unsigned most)
{
    for (unsigned k = most + 1; k-- && is_before_sender(graph, from, graph->found + 1);) {
        int64_t at = from + graph->skips[k];

        if (!(graph->unused >> k & 1) || !is_before_sender(graph, at, graph->found) ||
            at >= graph->limit)
            continue;
        find_blocks(graph, at, k);
        if (is_before_sender(graph, from, graph->found + 1) && at < graph->limit) {
            graph->limit = at;
            graph->blocks[graph->found++] = k;
            graph->unused &= ~(UINT64_C(1) << k);
        }
    }
}

static struct fw_move circulant(const struct fw_schedule *schedule, uint32_t rank, uint64_t step,
                                bool sending)
{
    uint32_t n = schedule->members, peer, to;
    struct circulant graph = {.q = fw_ceil_log2(n), .limit = 2 * (int64_t)n};
    unsigned q = graph.q, lead = (q - (schedule->blocks - 1) % q) % q; /* so that it ends a phase */
    unsigned k = (step + lead) % q, base;

    graph.skips[q + 1] = INT64_MAX;
    graph.skips[q] = n;
    for (unsigned i = q; i--;)
        graph.skips[i] = (graph.skips[i + 1] + 1) / 2;
    peer = (sending ? rank + graph.skips[k] : rank + n - graph.skips[k]) % n;
    if (!(to = sending ? peer : rank))
        return idle;
    base = base_of(&graph, to);
    graph.goal = (int64_t)n + to;
    graph.unused = ~(UINT64_C(1) << base);
    find_blocks(&graph, 0, q);
    return move_of(schedule, peer,
                   (int64_t)step - k +
                       (graph.blocks[k] == q ? base : (int64_t)graph.blocks[k] - q));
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
        return schedule->members & (schedule->members - 1)
                   ? circulant(schedule, rank, step, sending)
                   : hypercube(schedule, rank, step, sending);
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
