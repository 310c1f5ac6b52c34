#include "contest.h"

enum {
    SAMPLES = 3,         /* in a leg, of which the best counts: noise only ever adds */
    LONG_LEG = 20000000, /* nanoseconds after which noise no longer matters */
    FIRST_AT = 1 << 20,  /* bytes of one size, before which timing would not go unnoticed */
    PIECES = 16,         /* of a broadcast: more than a round has samples */
    LEAST_PIECE = 256 << 10,
    MOST_PIECE = 8 << 20, /* so that a route that is a hundred times slower does little harm */
    FIRST_PAUSE = 8,      /* broadcasts; each pause is four times the last */
    GROWING_PAUSES = 4,
    DILUTION = 100, /* a pause lasts this many times what a round wastes */
    MOST_PAUSE = 1 << 16,
    /* Percent of the host's time that Fanwire must beat. It gains with size, so pieces wrong it. */
    BAR = 85,
    BAR_FOR_PIECES = 125,
};

static uint64_t min(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static uint64_t max(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static uint64_t time_of(uint64_t cost, uint64_t length)
{
    return cost * (length / 1000);
}

struct contest *contest_enter(struct contests *all, uint64_t length, bool *timed)
{
    struct contest *contest = &all->classes[63 - __builtin_clzll(length / CONTEST_LEAST)];

    if (!contest->entered)
        contest->pause = FIRST_AT - 1;
    contest->entered = true;
    *timed = contest->pause < length;
    contest->pause -= min(contest->pause, length);
    if (!*timed && !all->started)
        all->spent += time_of(contest->cost[BY_HOST], length);
    return contest;
}

uint64_t contest_piece(const struct contest *contest, uint64_t length)
{
    uint64_t piece = min(length / PIECES, MOST_PIECE);

    return !contest->rounds && piece >= LEAST_PIECE ? piece : length;
}

static void begin_leg(struct contest *contest, enum route leg)
{
    contest->leg = leg;
    contest->samples = 0;
    contest->leg_time = 0;
}

/* Fanwire's leg is put off until the host has spent the price, and then it runs without a check. */
static bool end_host_leg(struct contests *all, struct contest *contest, const struct sample *sample)
{
    uint64_t cost = contest->cost[BY_HOST];

    begin_leg(contest, BY_FANWIRE);
    if (all->started)
        return true;
    all->spent += time_of(cost, sample->length - sample->piece);
    if (all->spent >= sample->price)
        return true;
    contest->pause = (sample->price - all->spent) * 1000 / cost;
    return false;
}

static void end_round(struct contest *contest, const struct sample *sample)
{
    uint64_t host = contest->cost[BY_HOST], fanwire = contest->cost[BY_FANWIRE];
    uint64_t bar = sample->piece < sample->length ? BAR_FOR_PIECES : BAR;
    uint64_t pause = (uint64_t)FIRST_PAUSE << 2 * min(contest->rounds++, GROWING_PAUSES);

    contest->winner = fanwire * 100 <= host * bar ? BY_FANWIRE : BY_HOST;
    /* While Fanwire wins, a round costs only some of the gain. */
    if (contest->winner == BY_HOST && sample->piece == sample->length)
        pause = max(pause, DILUTION * contest->samples * (max(fanwire, host) - host / 2) / host);
    contest->pause = min(pause, MOST_PAUSE) * sample->length;
    begin_leg(contest, BY_HOST);
}

bool contest_record(struct contests *all, struct contest *contest, const struct sample *sample)
{
    uint64_t cost = max(sample->time * 1000 / sample->piece, 1);
    uint64_t *best = &contest->cost[contest->leg];

    all->started |= contest->leg == BY_FANWIRE;
    if (all->started && !all->warm) { /* this one has made the connections */
        all->warm = true;
        return true;
    }
    *best = contest->samples++ ? min(*best, cost) : cost;
    contest->leg_time += time_of(*best, sample->piece);
    if (!all->started)
        all->spent += time_of(*best, sample->piece);
    if (contest->samples < SAMPLES && contest->leg_time < LONG_LEG)
        return true;
    if (contest->leg == BY_HOST)
        return end_host_leg(all, contest, sample);
    end_round(contest, sample);
    return false;
}

uint64_t contest_gain(const struct contest *contest, uint64_t length)
{
    uint64_t host = contest->cost[BY_HOST];

    return time_of(host - min(host, contest->cost[BY_FANWIRE]), length);
}
