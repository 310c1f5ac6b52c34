/*
 * One member on each host, on a 100 Gbit/s fabric with native writes. The objects lie in address
 * space that nothing touches: the library does all its work, but no payload moves.
 */
#include "sim.h"

#include <malloc.h>
#include <math.h>
#include <sys/mman.h>

#define RATE UINT64_C(12500000000)
#define SLOWDOWN 10
#define MAX_RATIO 1.10
#define KILLED_RATIO 1.25 /* over the first object, which has met no trouble */
#define MISLED_RATIO 1.6  /* of a small object: a chain of 8 takes 18 steps for 12 pages */
#define JUDGED_LENGTH (UINT64_C(1) << 30) /* from here on, MAX_RATIO applies */
#define LIMIT (600 * SECOND)

/* Allowed for each doubling of the group. */
enum { ENDPOINTS_PER_LEVEL = 4, FRAMES_PER_LEVEL = 12 };

static const struct sim_model model = {
    .rdma = true,
    .hollow = true,
    .bandwidth = RATE,
    .latency = 2 * US,
    .jitter = US / 2,
    .post_cost = US / 4,
    .wake_cost = US,
    .retry_time = SECOND,
    .max_payload = 64 << 10,
    .max_transfer = 1 << 30,
    .copy_limit = 256,
    .queue = 128,
    .window = 4 << 20,
};

static struct {
    struct scale_options options;
    struct sim_process *processes;
    struct iovec range;
    struct sim_timer midway;
    size_t running, base_heap;
    uint64_t received, completed, held_at;
    bool over;

    double first, later, last, frames, heap;
    double mean_endpoints[2];
    unsigned most_endpoints[2];
} run;

static uint64_t wire_time(void)
{
    return (uint64_t)((double)run.options.length * SECOND /
                      (double)(run.options.rate ? run.options.rate : RATE));
}

static size_t library_heap(void)
{
    struct mallinfo2 info = mallinfo2();

    return info.uordblks + info.hblkhd - sim.heap;
}

static bool is_victim(uint64_t id)
{
    return id && (id == run.options.kill || id == run.options.slow);
}

/* Halfway through the second object. */
static void midway(struct sim_timer *)
{
    run.heap = (double)(ssize_t)(library_heap() - run.base_heap) / (double)run.options.members;
    if (run.options.kill)
        sim_kill(&run.processes[run.options.kill], false);
    if (run.options.slow)
        for (int direction = 0; direction < 2; direction++)
            sim_set_rate(&sim.hosts[run.options.slow].wire[direction], RATE / SLOWDOWN);
}

static void on_incoming(void *, const struct fanwire_object *object)
{
    if (fanwire_group_accept(object, &run.range, 1, NULL) && !sim.current->dead)
        sim_fail("accept: %s", fanwire_last_error());
}

static void on_completion(void *, const struct fanwire_object *object,
                          const struct fanwire_result *result)
{
    uint64_t id = sim.current - run.processes;

    if (result->status && !sim.current->dead)
        sim_fail("object %ju: %s", (uintmax_t)object->id, result->message);
    if (!id) {
        run.completed++;
        sim_say(SIM_STORY, "object %ju is complete: %s, blocks of %ju", (uintmax_t)object->id,
                fanwire_algorithm_name(object->algorithm), (uintmax_t)object->block_size);
    } else if (!is_victim(id)) {
        run.received++;
        run.held_at = sim_clock(sim.current);
        sim_wake(run.processes);
    }
}

static void count_endpoints(void)
{
    for (size_t i = 0; i < 2 * run.options.members; i++) {
        unsigned count = run.processes[i / 2].endpoints[i % 2];

        run.mean_endpoints[i % 2] += (double)count / (double)run.options.members;
        run.most_endpoints[i % 2] = most(run.most_endpoints[i % 2], count);
    }
}

/* Each object is timed until the last healthy member holds it. */
static void send_objects(fanwire_context *context, fanwire_group *group)
{
    uint64_t healthy = run.options.members - 1 - !!run.options.kill - !!run.options.slow;

    MUST(fanwire_group_flush(group));
    for (uint64_t i = 0; i < run.options.objects; i++) {
        uint64_t start = sim_clock(sim.current), frames = sim.current->frames;
        double ratio;

        if (i == 1)
            sim_timer_set(&run.midway, start + wire_time() / 2);
        MUST(fanwire_group_send(group, &run.range, 1, 0, NULL));
        while (run.completed <= i || run.received < (i + 1) * healthy)
            context_turn(context, NEVER);
        ratio = (double)(run.held_at - start) / (double)wire_time();
        if (ratio < 1)
            sim_fail("an object has arrived faster than the wire allows");
        run.last = ratio;
        if (!i) {
            run.first = ratio;
        } else {
            run.later = fmax(run.later, ratio);
            run.frames = fmax(run.frames, (double)(sim.current->frames - frames));
        }
    }
    count_endpoints();
    run.over = true;
    for (size_t i = 0; i < run.options.members; i++)
        sim_wake(&run.processes[i]);
}

static void member(struct sim_process *process)
{
    struct fanwire_group_params params = {.size = sizeof(params),
                                          .algorithm = run.options.algorithm,
                                          .incoming = on_incoming,
                                          .completion = on_completion};
    uint32_t id = process - run.processes;
    fanwire_config *config = context_configure(id);
    fanwire_context *context;
    fanwire_group *group;

    for (uint32_t i = 0; i < run.options.members; i++)
        context_add_member(config, i, i);
    context = context_open(config);
    MUST(fanwire_group_create(context, &params, &group));
    if (!id)
        send_objects(context, group);
    while (!run.over && !process->dead)
        context_turn(context, NEVER);
    fanwire_close(context);
    run.running--;
}

void scale_print_heading(void)
{
    puts(
        "simulated  time / wire limit  data endpoints  control endpoints  heap per    sender's\n"
        "  members     first    later     mean   most       mean    most    member  frames/object");
}

static bool within(const char *what, double value, double limit)
{
    if (value > limit)
        printf("FAILED: %s is %.3f, over the limit of %.3f\n", what, value, limit);
    return value <= limit;
}

static bool judge(void)
{
    double levels = ceil(log2((double)run.options.members));
    bool good = true;

    if (run.options.slow || run.options.algorithm)
        return true;
    if (run.options.kill)
        return within("the time with a death over the wire limit", run.later,
                      run.first * KILLED_RATIO);
    if (run.options.rate)
        return within("the last object's time over the wire limit", run.last, MISLED_RATIO);
    if (run.options.length >= JUDGED_LENGTH)
        good &= within("the time over the wire limit", fmax(run.first, run.later), MAX_RATIO);
    good &= within("the most endpoints of a member",
                   (double)most(run.most_endpoints[SIM_DATA], run.most_endpoints[SIM_CONTROL]),
                   ENDPOINTS_PER_LEVEL * levels);
    good &= within("the sender's frames per object", run.frames, FRAMES_PER_LEVEL * levels);
    return good;
}

bool scale_run(const struct scale_options *options)
{
    size_t count = options->members;

    memset(&run, 0, sizeof(run));
    run.options = *options;
    run.midway.fire = midway;
    run.range.iov_len = options->length;
    run.range.iov_base = mmap(NULL, options->length, PROT_READ | PROT_WRITE,
                              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    sim_begin(count, &model, count, count);
    if (run.range.iov_base == MAP_FAILED)
        sim_fail("cannot map the object: %m");
    for (size_t i = 0; options->rate && i < 2 * count; i++)
        sim_set_rate(&sim.hosts[i / 2].wire[i % 2], options->rate);
    run.processes = sim_allocate(count * sizeof(*run.processes));
    run.base_heap = library_heap();
    for (; run.running < count; run.running++) {
        struct sim_process *process = &run.processes[run.running];

        snprintf(process->name, sizeof(process->name), "%zu", run.running);
        process->node = &sim.nodes[run.running];
        process->node->host = &sim.hosts[run.running];
        process->body = member;
        sim_spawn(process);
    }
    while (run.running)
        if (!sim_step() || sim.now > LIMIT)
            sim_fail("hang: the sender has completed %ju objects", (uintmax_t)run.completed);
    sim_timer_stop(&run.midway);
    sim_free(run.processes);
    sim_end();
    munmap(run.range.iov_base, options->length);

    printf("%9zu %9.3f %8.3f %8.1f %6u %10.1f %7u %5.0f KiB %14.0f\n", count, run.first, run.later,
           run.mean_endpoints[SIM_DATA], run.most_endpoints[SIM_DATA],
           run.mean_endpoints[SIM_CONTROL], run.most_endpoints[SIM_CONTROL], run.heap / 1024,
           run.frames);
    return judge();
}
