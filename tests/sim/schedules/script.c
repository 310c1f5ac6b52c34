/* Draws a schedule from its seed. */
#include "schedule.h"

#include <math.h>

#define RANDOM (&run.random)
#define PICK(...) \
    ((const uint64_t[]){__VA_ARGS__})[below(RANDOM, COUNT(((const uint64_t[]){__VA_ARGS__})))]

enum { SHARED_VIEW = 4 << 20 }; /* the members of a host share a view of what is longer */

uint64_t below(uint64_t *random, uint64_t limit)
{
    return sim_random(random) % limit;
}

bool chance(uint64_t *random, unsigned per_cent)
{
    return below(random, 100) < per_cent;
}

uint64_t spread(uint64_t *random, uint64_t low, uint64_t high)
{
    double power = (double)below(random, 1 << 20) / (1 << 20);

    return (uint64_t)((double)low * pow((double)most(high, low) / (double)low, power));
}

static void draw_model(void)
{
    struct sim_model *model = &run.model;

    run.timeout = PICK(100 * MS, SECOND, 10 * SECOND);
    run.start_timeout = run.timeout * PICK(3, 4);
    run.patience = run.timeout / PICK(2, 5, 20, 20, 50);
    model->rdma = chance(RANDOM, 50);
    model->shm = chance(RANDOM, 75);
    model->harsh = chance(RANDOM, 50);
    model->bandwidth = PICK(12500000, 125000000, 1250000000, 12500000000);
    model->control_floor = (200 << 10) * SECOND / run.timeout;
    model->latency = spread(RANDOM, US, least(500 * US, run.timeout / 1000));
    model->jitter = model->latency * PICK(0, 1, 4, 16) / 4;
    model->post_cost = PICK(100, 300, 2000);
    model->wake_cost = PICK(0, US, 20 * US);
    model->close_time = model->rdma ? model->latency * PICK(0, 1, 8) : 0;
    model->retry_time = run.timeout * PICK(1, 4, 8) / 4;
    model->max_payload = PICK(8 << 10, 64 << 10, 1 << 20);
    model->max_transfer = PICK(24 << 10, 1 << 30, 1 << 30);
    model->copy_limit = PICK(0, 256, 16 << 10);
    model->queue = PICK(1, 4, 64);
    model->window = PICK(4 << 10, 256 << 10, 4 << 20);
}

static void draw_group(void)
{
    run.flags |= chance(RANDOM, 20) ? FANWIRE_GROUP_ANY_SENDER : 0;
    run.flags |= chance(RANDOM, 8) ? FANWIRE_GROUP_STRICT : 0;
    run.flags |= chance(RANDOM, 15) ? FANWIRE_GROUP_LATEST_ONLY : 0;
    run.depth = PICK(0, 0, 1, 2, 4);
    run.favours_views = chance(RANDOM, 2);
    run.allows_broadcast = !(run.flags & ~FANWIRE_GROUP_STRICT) && chance(RANDOM, 20);
    if (run.favours_views)
        return;
    run.algorithm = chance(RANDOM, 50) ? FANWIRE_ALGORITHM_AUTO : 1 + below(RANDOM, 4);
    run.block_size = PICK(0, 0, 1024, 5000, 32 << 10);
}

static struct seat *add_seat(void)
{
    struct seat *seat = &run.seats[run.seat_count];

    /* The low bits keep them apart. */
    seat->id = run.ids[run.seat_count] =
        (below(RANDOM, PICK(1, 1, 3, 3, 30, 30, 30, 1 << 26)) << 5) + run.seat_count;
    seat->host = run.host_count < MAX_SEATS ? below(RANDOM, run.host_count) : run.seat_count;
    seat->start_at = NEVER;
    run.seat_count++;
    return seat;
}

static void draw_seats(void)
{
    bool staggered = chance(RANDOM, 25), absences = chance(RANDOM, 12);

    run.listed_count = run.favours_views ? 3 + below(RANDOM, 3) : spread(RANDOM, 2, 25);
    run.listed_count += run.listed_count < 4 ? below(RANDOM, 4) : 0;
    run.host_count = run.favours_views    ? 1 + below(RANDOM, 2)
                     : chance(RANDOM, 45) ? MAX_SEATS
                                          : 1 + below(RANDOM, run.listed_count / 2 + 1);
    for (size_t i = 0; i < run.listed_count; i++) {
        struct seat *seat = add_seat();

        seat->listed = true;
        seat->late = i && absences && chance(RANDOM, 25);
        if (!seat->late)
            seat->start_at = staggered ? spread(RANDOM, US, run.timeout) : 0;
        else if (chance(RANDOM, 50))
            seat->start_at = run.start_timeout - run.timeout / 8 + below(RANDOM, run.timeout);
    }
}

static uint64_t draw_length(bool first)
{
    uint64_t block = run.block_size ? run.block_size : 16 << 10;
    uint64_t longest = least(40 * block, (2 << 20) / run.listed_count);

    if (run.favours_views && (first || chance(RANDOM, 10)))
        return SHARED_VIEW + 1 + below(RANDOM, 1 << 18);
    switch (below(RANDOM, 10)) {
    case 0:
        return PICK(0, 0, 1);
    case 1:
    case 2:
        return spread(RANDOM, 1, 4096);
    case 3:
        return block * (1 + below(RANDOM, 3)) - 1 + below(RANDOM, 3);
    default:
        return spread(RANDOM, longest / 16, longest);
    }
}

static void draw_stream(struct seat *seat)
{
    struct stream *stream = seat->stream = &run.streams[run.stream_count++];
    bool cancels = !run.allows_broadcast && chance(RANDOM, 20);
    bool unreadable = !run.allows_broadcast && chance(RANDOM, 20);

    stream->seat = seat;
    stream->count = run.favours_views ? 3 : spread(RANDOM, 2, chance(RANDOM, 5) ? MAX_OBJECTS : 9);
    stream->rereads = chance(RANDOM, 40);
    stream->hears_delivered = stream->rereads || chance(RANDOM, 40);
    for (size_t id = 0; id < stream->count; id++) {
        struct object *object = &stream->objects[id];

        *object = (struct object){.stream = stream, .id = id, .cancel_at = NEVER};
        object->length = draw_length(!id);
        object->bytes = buffer_content(RANDOM);
        run.pace = most(run.pace, 2 * object->length * SECOND / run.model.bandwidth +
                                      30 * (run.model.latency + run.model.wake_cost));
        object->gap = chance(RANDOM, 55)   ? 0
                      : chance(RANDOM, 70) ? spread(RANDOM, US, 2 * run.pace)
                                           : spread(RANDOM, run.patience / 4, run.timeout);
        object->cancel_after = cancels && chance(RANDOM, 30)
                                   ? spread(RANDOM, US, PICK(run.pace, 4 * run.patience))
                                   : NEVER;
        object->unreadable = unreadable && chance(RANDOM, 40);
    }
}

static void draw_streams(void)
{
    draw_stream(&run.seats[0]);
    for (int i = 1; i < MAX_STREAMS && run.flags & FANWIRE_GROUP_ANY_SENDER; i++) {
        struct seat *seat = &run.seats[below(RANDOM, run.listed_count)];

        if (!seat->stream && !seat->late)
            draw_stream(seat);
    }
}

/* Well within the timeout, close to it, or well past it. */
static uint64_t draw_outage(void)
{
    switch (below(RANDOM, 8)) {
    case 0:
        return run.timeout * 3 / 4 + below(RANDOM, run.timeout / 2);
    case 1:
    case 2:
    case 3:
        return run.timeout * 5 / 2;
    default:
        return spread(RANDOM, run.patience / 8, run.timeout / 2);
    }
}

static void draw_fault(struct fault *fault, bool first)
{
    fault->kind = PICK(KILL, KILL, KILL, KILL, FREEZE, FREEZE, FREEZE, UNPLUG, CUT, CUT, RESET,
                       RESET, SLOW, SLOW, LEAVE, LEAVE, JOIN, JOIN);
    if (fault->kind == JOIN && run.seat_count == MAX_SEATS)
        fault->kind = RESET;
    fault->seat = fault->kind == JOIN ? add_seat()
                  : chance(RANDOM, 7) ? run.seats
                                      : &run.seats[1 + below(RANDOM, run.seat_count - 1)];
    fault->other = &run.seats[(fault->seat - run.seats + 1 + below(RANDOM, run.seat_count - 1)) %
                              run.seat_count];
    fault->cue = first ? PICK(AT_ONCE, ANNOUNCEMENT, ANNOUNCEMENT, ANNOUNCEMENT)
                       : PICK(AT_ONCE, AT_ONCE, ANNOUNCEMENT, NEWS, NEWS);
    fault->delay = chance(RANDOM, 50) ? below(RANDOM, run.pace) : spread(RANDOM, 100, run.pace);
    if (fault->cue == AT_ONCE && !first)
        fault->delay += PICK(0, 0, 0, run.patience, run.timeout);
    fault->hurries = chance(RANDOM, 50);
    fault->silent = chance(RANDOM, 25);
    fault->cut = PICK(SIM_DROPS_DATA, SIM_DROPS_ALL, SIM_DROPS_ALL, SIM_REFUSES);
    fault->directions = 1 + below(RANDOM, 3);
    fault->rate =
        most(least(run.model.bandwidth / 4, (uint64_t)((double)run.model.bandwidth *
                                                       (double)run.pace / (double)run.patience) /
                                                spread(RANDOM, 1, 16)),
             run.model.control_floor);
    fault->duration = draw_outage();
    if (fault->kind == KILL || fault->kind == LEAVE)
        fault->duration = fault->seat == run.seats || chance(RANDOM, 55)
                              ? NEVER
                              : spread(RANDOM, US, 2 * run.timeout);
    if ((fault->kind == CUT || fault->kind == SLOW) && chance(RANDOM, 50))
        fault->duration = NEVER;
}

void script_draw(void)
{
    draw_model();
    draw_group();
    draw_seats();
    draw_streams();
    run.fault_count = PICK(0, 1, 1, 1, 2, 2, 2, 3, 3, 4, 5, MAX_FAULTS);
    for (size_t i = 0; i < run.fault_count; i++)
        draw_fault(&run.faults[i], !i);
}

void script_tell(void)
{
    const struct sim_model *model = &run.model;

    sim_say(SIM_STORY, "network: %s%s, %g MB/s, latency %g us, queue %u, window %u",
            model->rdma ? "native writes" : "frames only", model->shm ? ", shared memory" : "",
            (double)model->bandwidth / 1e6, (double)model->latency / US, model->queue,
            model->window);
    sim_say(SIM_STORY, "timeout %g ms, start timeout %g ms, patience %g ms",
            (double)run.timeout / MS, (double)run.start_timeout / MS, (double)run.patience / MS);
    sim_say(SIM_STORY, "group: %s, blocks of %ju, depth %u%s%s%s",
            fanwire_algorithm_name(run.algorithm), (uintmax_t)run.block_size, run.depth,
            run.flags & FANWIRE_GROUP_ANY_SENDER ? ", any sender" : "",
            run.flags & FANWIRE_GROUP_STRICT ? ", strict" : "",
            run.flags & FANWIRE_GROUP_LATEST_ONLY ? ", latest only" : "");
    for (const struct seat *seat = run.seats; seat < run.seats + run.seat_count; seat++)
        sim_say(SIM_STORY, "node %td: member %u on host %zu%s%s%s", seat - run.seats, seat->id,
                seat->host, seat->stream ? ", sends" : "",
                seat->stream && seat->stream->rereads ? " and rereads" : "",
                !seat->listed             ? ", not listed"
                : seat->start_at == NEVER ? ", absent"
                : seat->late              ? ", late"
                                          : "");
}
