/* Plays a schedule: the faults, a last object from each sender, and then everybody's exit. */
#include "schedule.h"

enum { MAX_EVENTS = 5000000, MAX_TIMEOUTS = 2000 };

/* The core spends at least this long on a route before it gives up. */
#define ROUTE_TIME (4 * SECOND)

struct schedule run;

static void ring(struct sim_timer *)
{
}

static void pass(uint64_t duration)
{
    static struct sim_timer alarm = {.fire = ring};
    const char *amiss;

    for (sim_timer_set(&alarm, sim.now + duration); alarm.place; sim_step()) {
        if (sim.events < MAX_EVENTS && sim.now < EPOCH + MAX_TIMEOUTS * run.timeout)
            continue;
        amiss = check_outstanding();
        sim_fail("livelock: after %ju events, %s", (uintmax_t)sim.events,
                 amiss ? amiss : "it still goes on");
    }
}

static void settle(void)
{
    uint64_t step = run.pace;
    const char *amiss;

    for (run.active_at = sim.now; (amiss = check_outstanding()); step *= 2) {
        if (sim.flows)
            run.active_at = sim.now;
        if (sim.now > run.active_at + run.start_timeout + 5 * run.timeout + 2 * ROUTE_TIME)
            sim_fail("hang since %.4f ms: %s", (double)(run.active_at - EPOCH) / MS, amiss);
        pass(step = least(step, run.timeout / 4));
    }
}

static void begin(uint64_t seed, struct tally *tally)
{
    memset(&run, 0, sizeof(run));
    run.random = seed;
    run.tally = tally;
    script_draw();
    sim_begin(sim_random(&run.random), &run.model, MAX_SEATS, run.seat_count);
    script_tell();
    for (struct seat *seat = run.seats; seat < run.seats + run.seat_count; seat++) {
        sim.nodes[seat - run.seats].host = &sim.hosts[seat->host];
        if (seat->start_at != NEVER)
            member_start(member_new(seat), EPOCH + seat->start_at);
    }
    faults_begin();
}

static void finale(void)
{
    sim_say(SIM_STORY, "the faults are over, and each sender sends its last object");
    run.finale = true;
    FOR_MEMBERS (member)
        sim_wake(member->process);
    settle();
}

static void dismiss_all(void)
{
    size_t first = below(&run.random, run.member_count);
    uint64_t gap = chance(&run.random, 50) ? 1 : run.pace / 4;

    sim_say(SIM_STORY, "all is well, and everybody leaves");
    faults_before_leaving();
    for (size_t i = 0; i < run.member_count; i++) {
        member_dismiss(run.members[(first + i) % run.member_count]);
        pass(below(&run.random, gap));
    }
    settle();
}

uint64_t schedule_run(uint64_t seed, struct tally *tally)
{
    begin(seed, tally);
    for (uint64_t step = run.pace; run.struck < run.fault_count || run.healing; step *= 2)
        pass(step = least(step, run.timeout / 4));
    settle();
    finale();
    /* Long enough for a false suspicion to come out. */
    if (chance(&run.random, 15)) {
        pass(run.timeout * 5 / 4);
        settle();
    }
    dismiss_all();
    faults_end();
    while (sim_step())
        continue;
    buffers_free();
    FOR_MEMBERS (member)
        sim_free(member);
    sim_end();
    tally->schedules++;
    tally->members += run.member_count;
    tally->faults += run.fault_count;
    tally->events += sim.events;
    return sim.digest;
}
