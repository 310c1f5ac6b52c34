#include "stage.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#define CURTAIN (4 * SECOND)
#define HANG (60 * SECOND)

enum { MAX_EVENTS = 100000, MAX_ALLOCATION = 64 << 20 };

static const struct sim_model base_model = {
    .harsh = true,
    .bandwidth = 1250000000,
    .control_floor = 100 << 20,
    .latency = 5 * US,
    .post_cost = US / 4,
    .retry_time = SECOND,
    .max_payload = 64 << 10,
    .max_transfer = 1 << 20,
    .copy_limit = 256,
    .queue = 16,
    .window = 1 << 20,
};

bool stage_rehearsing;
static struct sim_process players[MAX_PLAYERS];
static unsigned variant, met;

/* A peer may announce an object of any size, and here there is to be no memory for it. */
FANWIRE_EXPORT const char *__asan_default_options(void);
const char *__asan_default_options(void)
{
    return "allocator_may_return_null=1:max_allocation_size_mb=64:quarantine_size_mb=32";
}

/* The simulator fails with this call, after which the fuzzer could not save the input. */
FANWIRE_EXPORT void _exit(int status)
{
    if (status == SIM_FAILED)
        abort();
    for (;;)
        syscall(SYS_exit_group, status);
}

static void ignore(int)
{
}

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerInitialize(int *, char ***)
{
    signal(SIGXFSZ, ignore);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){MAX_ALLOCATION, MAX_ALLOCATION});
    if (getenv("FUZZ_VERBOSE"))
        sim.verbosity = SIM_DEBUG;
    return 0;
}

bool stage_try(fanwire_status status, const char *call)
{
    if (status)
        sim_say(SIM_STORY, "%s: %s", call, fanwire_last_error());
    if (status && stage_rehearsing && !sim.current->dead)
        sim_fail("with nothing tampered with, %s: %s", call, fanwire_last_error());
    return !status;
}

/* Node 0 is nobody's, since a port is never 0. */
fanwire_config *stage_configure(uint32_t id, unsigned size)
{
    fanwire_config *config = context_configure(id % FANWIRE_NOBODY);

    if (id == FANWIRE_NOBODY)
        MUST(fanwire_config_set(config, "rank", ""));
    else
        context_set(config, "size", "%u", size);
    context_set(config, "root", SIM_ADDRESS, (size_t)1);
    context_set(config, "timeout", "1s");
    context_set(config, "start_timeout", "2s");
    context_set(config, "patience", "50ms");
    return config;
}

fanwire_context *stage_open(fanwire_config *config)
{
    fanwire_context *context;

    if (TRY(fanwire_open(config, &context)))
        taps_install(context);
    fanwire_config_free(config);
    return context;
}

bool stage_wait(fanwire_context *context, bool (*ready)(void *user), void *user)
{
    while (!ready(user) && !sim.current->dead)
        context_turn(context, NEVER);
    return !sim.current->dead;
}

static bool have_met(void *count)
{
    return met >= *(unsigned *)count;
}

bool stage_meet(fanwire_context *context, unsigned count)
{
    met++;
    for (unsigned id = 0; id < play.players; id++)
        sim_wake(&players[id]);
    return stage_wait(context, have_met, &count);
}

void stage_pause(fanwire_context *context, uint64_t duration)
{
    for (uint64_t end = sim_clock(sim.current) + duration; sim_clock(sim.current) < end;)
        context_turn(context, end);
}

void stage_die(void)
{
    if (!sim.current->dead)
        sim_kill(sim.current, false);
}

void stage_look_at(const void *bytes, size_t length)
{
    static uint8_t copy[4096];

    for (size_t at = 0; at < length; at += sizeof(copy))
        memcpy(copy, (const uint8_t *)bytes + at, least(sizeof(copy), length - at));
    __asm__ volatile("" : : "r"(copy) : "memory");
}

static void enter(struct sim_process *player)
{
    play.act(player - players, variant);
}

static const struct sim_process *find_unfinished(void)
{
    for (unsigned id = 0; id < play.players; id++)
        if (!players[id].ended)
            return &players[id];
    return NULL;
}

/* Returns one that has not ended, or NULL. */
static const struct sim_process *run_for(uint64_t duration)
{
    uint64_t end = sim.now + duration, events = sim.events + MAX_EVENTS;

    while (find_unfinished() && sim.now < end && sim.events < events && sim_step())
        continue;
    return find_unfinished();
}

static void perform(void)
{
    struct sim_model model = base_model;
    const struct sim_process *stuck;

    model.rdma = variant & WITH_RDMA;
    model.shm = variant & WITH_SHM;
    sim_begin(1, &model, play.players, play.players + 1);
    taps_reset();
    met = 0;
    sim.nodes[0].host = sim.hosts;
    for (unsigned id = 0; id < play.players; id++) {
        players[id] = (struct sim_process){.node = &sim.nodes[id + 1], .body = enter};
        players[id].node->host = &sim.hosts[id > 1 ? id : 0];
        snprintf(players[id].name, sizeof(players[id].name), "player %u", id);
        sim_spawn(&players[id]);
    }
    if ((stuck = run_for(CURTAIN)) && stage_rehearsing)
        sim_fail("with nothing tampered with, %s does not finish", stuck->name);
    for (unsigned id = 0; id < play.players; id++) {
        if (!players[id].ended && !players[id].dead)
            sim_kill(&players[id], false);
        sim_wake(&players[id]);
    }
    if ((stuck = run_for(HANG)))
        sim_fail("hang: %s does not end, though all have been cut off", stuck->name);
    sim_end();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct census censuses[MAX_VARIANTS];
    struct input input = {data, size};

    variant = take(&input, 1) % play.variants;
    if (!censuses[variant].count) {
        stage_rehearsing = true;
        tamper_rehearse(&censuses[variant], play.layers);
        perform();
        stage_rehearsing = false;
        sim_say(SIM_STORY, "that was the rehearsal of variant %u", variant);
    }
    tamper_begin(&censuses[variant], &input);
    perform();
    return 0;
}
