#include "spin.h"

#include <sched.h>
#include <sys/resource.h>

#define LEAST_SPIN (2 * FW_US)
#define MOST_SPIN (100 * FW_US)
#define PAYLOAD_SPIN (200 * FW_US)
#define SLOWEST_BYTE 1 /* nanoseconds, of a payload that is worth it */

/* A yield delays what arrives during it, so a thread with a processor to itself seldom does. */
#define LONE_YIELD (20 * FW_US)

/*
 * Among threads that all poll and yield, a spin costs each only its own turns, and every answer
 * takes some rounds. A longer round shows one that computes, from which only a sleeper can take
 * over.
 */
#define TURN (2 * FW_US)
#define LONGEST_ROUND (300 * FW_US)

enum { YIELDS_PER_LOOK = 16 };

static uint64_t own_share(struct fw_spin *spin, bool yielded, uint64_t time)
{
    if (!yielded)
        return time;
    spin->round = time < LONGEST_ROUND ? (3 * spin->round + time) / 4 : spin->round / 2;
    return time < LONGEST_ROUND ? fw_min(time, TURN) : time;
}

enum fw_pause fw_spin_choose(struct fw_spin *spin, struct fw_lull *lull, uint64_t now)
{
    bool expects_payload = spin->in_payload || spin->holds;

    if (lull->looked_at)
        lull->length += own_share(spin, lull->yielded, now - lull->looked_at);
    lull->looked_at = now;
    lull->yielded = false;
    if (expects_payload && !spin->payload_since)
        spin->payload_since = now;
    if (spin->never ||
        lull->length >= fw_max(spin->limit, expects_payload ? spin->payload_limit : 0))
        return FW_SLEEP;
    if (!spin->crowded && lull->length - lull->yielded_at < LONE_YIELD)
        return FW_POLL_AGAIN;
    lull->yielded_at = lull->length;
    lull->yielded = true;
    return FW_YIELD;
}

/* The kernel counts a yield that lets another thread run as an involuntary switch. */
bool fw_spin_yield(bool crowded)
{
    static thread_local struct {
        long switches;
        unsigned yields;
    } seen;
    struct rusage usage;

    sched_yield();
    if (crowded && ++seen.yields % YIELDS_PER_LOOK)
        return true;
    getrusage(RUSAGE_THREAD, &usage);
    crowded = usage.ru_nivcsw != seen.switches;
    seen.switches = usage.ru_nivcsw;
    return crowded;
}

/* Spin for as long as that has lately been seen to save a sleep. */
void fw_spin_count_sleep(struct fw_spin *spin, uint64_t slept)
{
    if (spin->crowded && spin->round > TURN)
        slept = slept * TURN / spin->round;
    spin->limit =
        slept < MOST_SPIN / 2 ? fw_min(2 * spin->limit + LEAST_SPIN, MOST_SPIN) : spin->limit / 2;
}

/* Spinning through the gaps of a slow link would cost much and gain little. */
void fw_spin_count_payload(struct fw_spin *spin, uint64_t now, size_t length)
{
    spin->payload_limit =
        now - spin->payload_since < length * SLOWEST_BYTE ? PAYLOAD_SPIN : spin->payload_limit / 4;
    spin->payload_since = 0;
}
