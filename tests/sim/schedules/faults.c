/* Faults strike one after another, each at its cue, and most are undone later. */
#include "schedule.h"

#define TIME(duration) ((duration) == NEVER ? __builtin_inf() : (double)(duration) / MS)

static bool is_running(const struct member *member)
{
    return member && member->process->stack && !member->process->ended && !member->process->dead;
}

static void check_root_deadline(struct sim_timer *)
{
    FOR_MEMBERS (member) {
        const char *unfinished = member->broadcasts ? NULL : check_unfinished(member);

        member_observe(member);
        if (!(run.root_deadline_for >> (each - run.members) & 1) || !is_running(member) ||
            member->leaving || member->seat->outage)
            continue;
        if (unfinished || !member->status)
            sim_fail("the sender has been gone for too long, but at member %u %s", member->seat->id,
                     unfinished ? unfinished : "the group goes on");
    }
}

static void lose_root(void)
{
    if (run.root_deadline.fire || run.flags & FANWIRE_GROUP_ANY_SENDER)
        return;
    FOR_MEMBERS (member) {
        member_observe(member);
        run.root_deadline_for |= (uint64_t)(member->formed && member != ROOT)
                                 << (each - run.members);
    }
    /* If a relay falls silent just before it passes the news on: wait for that, and then call. */
    run.root_deadline.fire = check_root_deadline;
    sim_timer_set(&run.root_deadline, sim.now + run.timeout * (run.fault_count > 1 ? 70 : 21) / 20);
}

static void add_outage(struct seat *seat, uint64_t duration)
{
    seat->outage += duration;
    seat->written_off |= duration > 2 * run.timeout;
    if (seat == run.seats && seat->written_off)
        lose_root();
}

static void kill_member(const struct fault *fault)
{
    struct member *member = fault->seat->member;

    sim_say(SIM_STORY, "FAULT: member %u is killed%s; restart in %g ms", fault->seat->id,
            fault->silent ? " without a word" : "", TIME(fault->duration));
    member_observe(member);
    member->must_be_reported = member->formed && !member->leaving && !member->status;
    if (member == ROOT)
        lose_root();
    sim_kill(member->process, fault->silent);
    sim_wake(member->process);
    /* After a goodbye, its id belongs to the next job. */
    if (fault->duration != NEVER && !(member->leaving && !member->successor))
        member_start(member_new(fault->seat), sim.now + fault->duration);
}

static void leave(const struct fault *fault)
{
    struct member *member = fault->seat->member;

    sim_say(SIM_STORY, "FAULT: member %u is to leave; return in %g ms", fault->seat->id,
            TIME(fault->duration));
    member_dismiss(member);
    if (fault->duration == NEVER)
        return;
    member->successor = member_new(fault->seat);
    member->successor->process = member->process;
    member->successor->joins = true;
    member->successor->pause = fault->duration;
}

static void set_cut(const struct fault *fault, enum sim_cut cut)
{
    fault->seat->cuts[fault->other - run.seats] = fault->other->cuts[fault->seat - run.seats] = cut;
    sim_rewire();
}

static void part(const struct fault *fault)
{
    uint64_t *parted = &fault->seat->parted[fault->other - run.seats];

    *parted += fault->cut == SIM_REFUSES ? run.timeout : least(fault->duration, run.timeout);
    fault->other->parted[fault->seat - run.seats] = *parted;
}

/* Then a third member is there to relay, and the cut excuses nothing. */
static bool must_be_routed_around(const struct fault *cut)
{
    for (const struct fault *it = run.faults; it < run.faults + run.fault_count; it++)
        if (it != cut && it->kind != RESET && it->kind != SLOW)
            return false;
    FOR_MEMBERS (member) {
        member_observe(member);
        if (!member->formed || member->seat->late)
            return false;
    }
    return cut->cut == SIM_DROPS_ALL && run.member_count > 2;
}

static void cut(struct fault *fault)
{
    static const char *const words[] = {"", "drops data", "drops everything", "refuses"};

    sim_say(SIM_STORY, "FAULT: the link between %u and %u %s for %g ms", fault->seat->id,
            fault->other->id, words[fault->cut], TIME(fault->duration));
    if (must_be_routed_around(fault))
        run.bypassed = fault;
    else
        part(fault);
    set_cut(fault, fault->cut);
}

static void set_rate(const struct fault *fault, uint64_t rate)
{
    for (int direction = 0; direction < 2; direction++)
        if (fault->directions >> direction & 1)
            sim_set_rate(&sim.hosts[fault->seat->host].wire[direction], rate);
}

static void undo(struct sim_timer *timer)
{
    static const char *const words[FAULT_KINDS] = {[FREEZE] = "wakes",
                                                   [UNPLUG] = "is plugged in",
                                                   [CUT] = "has its link back",
                                                   [SLOW] = "is fast again"};
    struct fault *fault = CONTAINER(timer, struct fault, timer);

    sim_say(SIM_STORY, "FAULT OVER: member %u %s", fault->seat->id, words[fault->kind]);
    if (fault->kind == FREEZE) {
        sim_thaw(fault->frozen);
    } else if (fault->kind == SLOW) {
        set_rate(fault, run.model.bandwidth);
    } else if (fault->kind == CUT) {
        set_cut(fault, SIM_WHOLE);
    } else {
        sim.hosts[fault->seat->host].unplugged--;
        sim_rewire();
    }
    if ((fault->kind == FREEZE || fault->kind == UNPLUG) && fault->seat->host == run.seats->host &&
        !ROOT->process->dead)
        sim_timer_stop(&run.root_deadline);
    run.healing--;
    run.active_at = sim.now;
}

/* Returns whether there is something to undo. */
static bool inflict(struct fault *fault)
{
    static const char *const directions[] = {"", "uplink", "downlink", "link"};
    struct seat *seat = fault->seat;
    struct member *member = seat->member;

    switch (fault->kind) {
    case KILL:
        if (is_running(member))
            kill_member(fault);
        return false;
    case LEAVE:
        if (is_running(member) && !member->must_leave)
            leave(fault);
        return false;
    case JOIN:
        member_start(member_new(seat), sim.now);
        return false;
    case RESET:
        sim_say(SIM_STORY, "FAULT: a data endpoint of member %u is reset", seat->id);
        if (is_running(member))
            sim_reset_one(member->process);
        return false;
    case FREEZE:
        if (!is_running(member))
            return false;
        sim_say(SIM_STORY, "FAULT: member %u is frozen for %g ms", seat->id, TIME(fault->duration));
        fault->frozen = member->process;
        fault->frozen->frozen++;
        add_outage(seat, fault->duration);
        return true;
    case UNPLUG:
        sim_say(SIM_STORY, "FAULT: host %zu, with member %u, is unplugged for %g ms", seat->host,
                seat->id, TIME(fault->duration));
        sim.hosts[seat->host].unplugged++;
        for (struct seat *it = run.seats; it < run.seats + run.seat_count; it++)
            if (it->host == seat->host)
                add_outage(it, fault->duration);
        return true;
    case CUT:
        cut(fault);
        return true;
    default:
        sim_say(SIM_STORY, "FAULT: the %s of host %zu, with member %u, has %g MB/s for %g ms",
                directions[fault->directions], seat->host, seat->id, (double)fault->rate / 1e6,
                TIME(fault->duration));
        set_rate(fault, fault->rate);
        return true;
    }
}

static void strike(struct sim_timer *timer);

/* A cue may never come. */
static void await_next(void)
{
    struct fault *fault = &run.faults[run.struck];

    if (!(run.awaiting_cue = run.struck < run.fault_count))
        return;
    fault->timer.fire = strike;
    sim_timer_set(&fault->timer,
                  sim.now + (run.struck ? 0 : run.start_timeout) + run.timeout * 5 / 4);
    faults_cue(AT_ONCE);
}

static void strike(struct sim_timer *timer)
{
    struct fault *fault = CONTAINER(timer, struct fault, timer);

    if (inflict(fault) && fault->duration != NEVER) {
        run.healing++;
        timer->fire = undo;
        sim_timer_set(timer, sim.now + fault->duration);
    }
    if (fault->hurries) {
        run.streams[0].next_at = 0;
        sim_wake(ROOT->process);
    }
    run.struck++;
    run.active_at = sim.now;
    await_next();
}

void faults_cue(enum cue cue)
{
    struct fault *fault = &run.faults[run.struck];

    if (!run.awaiting_cue || fault->cue != cue)
        return;
    run.awaiting_cue = false;
    sim_timer_set(&fault->timer, sim.now + fault->delay);
}

static enum sim_cut cut_between(size_t a, size_t b)
{
    return run.seats[a].cuts[b];
}

void faults_begin(void)
{
    sim.cut = cut_between;
    await_next();
}

void faults_before_leaving(void)
{
    if (run.bypassed) /* its relay may leave first */
        part(run.bypassed);
}

void faults_end(void)
{
    sim_timer_stop(&run.root_deadline);
}
