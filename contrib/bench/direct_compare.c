/*
 * Compares Fanwire over a plugin with the plugin's library called directly. The two take turns in
 * the same processes, on the same buffers, so that a change in the machine's speed meets both.
 *
 * A run moves freshly written bytes some number of times over, all posted at once, and lasts until
 * rank 0 knows that the last has arrived. The library gets the fastest of its ways: messages,
 * writes or reads, whole or in pieces. Each figure is the median of the ratios of neighbouring
 * runs.
 */
#include "direct.h"

#include <err.h>
#include <fanwire/fanwire.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

enum {
    MIB = 1 << 20,
    BUFFER_SIZE = 64 * MIB,
    DEPTH = 64, /* of the group */
    TRIALS = 3, /* of each of the library's ways */
    MAX_WAYS = 9,
    MAX_ROUNDS = 101,
};

static const struct load {
    const char *name;
    size_t length;
    unsigned copies, rounds;
    size_t pieces[3];
} loads[] = {
    {"64 × 1 MiB", MIB, 64, 31, {MIB, MIB / 4}},
    {"2 × 64 MiB", 64 * MIB, 2, 11, {64 * MIB, 8 * MIB, MIB}},
    {"1 × 1 MiB", MIB, 1, MAX_ROUNDS, {MIB, MIB / 4}},
};

struct way {
    double seconds; /* first, for `compare` */
    enum direct_op op;
    size_t piece;
};

enum test { PUT, GET, MULTICAST, DIRECT };

static fanwire_context *context;
static fanwire_region *region;
static fanwire_group *group;
static struct fanwire_handle remote;
static uint32_t rank;
static uint64_t *words;
static uint8_t their_card[DIRECT_MAX_CARD];
static const struct load *load;
static struct way way;
static double started, ended;
static bool meeting;

/* Completions and cards: how many there have been, and how many have been waited for. */
static atomic_ulong events;
static unsigned long awaited;

static void must(fanwire_status status)
{
    if (status)
        errx(1, "%s", fanwire_last_error());
}

static double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static bool is_caught_up(void *)
{
    return events >= awaited;
}

static void await(unsigned count)
{
    awaited += count;
    must(fanwire_wait(context, is_caught_up, NULL, 60000));
}

static void on_card(void *, uint32_t, const void *data, size_t length)
{
    memcpy(their_card, data, length < sizeof(their_card) ? length : sizeof(their_card));
    events++;
}

void direct_swap(void *card, size_t size)
{
    must(fanwire_send(context, !rank, card, size));
    await(1);
    memcpy(card, their_card, size);
    must(fanwire_barrier(context, NULL, 0));
}

static void on_done(void *, const struct fanwire_result *result)
{
    if (result->status)
        errx(1, "%s", result->message);
    events++;
}

static void on_incoming(void *, const struct fanwire_object *object)
{
    must(fanwire_group_accept_region(object, region, 0, NULL));
}

static void on_completion(void *user, const struct fanwire_object *,
                          const struct fanwire_result *result)
{
    on_done(user, result);
}

static void run_fanwire(enum test test)
{
    started = now();
    for (unsigned i = 0; i < load->copies && !rank; i++) {
        if (test == MULTICAST)
            must(fanwire_group_send_region(group, region, 0, load->length, 0, NULL));
        else
            must((test == PUT ? fanwire_put : fanwire_get)(region, 0, &remote, 0, load->length,
                                                           on_done, NULL));
    }
    if (!rank || test == MULTICAST)
        await(load->copies);
    ended = now();
}

static void post_all(enum direct_op op)
{
    for (unsigned i = 0; i < load->copies; i++)
        for (size_t offset = 0; offset < load->length; offset += way.piece)
            direct_post(op, offset, way.piece);
}

/* Until the other member has been heard, it may be in the barrier, waiting for a frame of ours. */
void direct_on_poll(void)
{
    if (meeting)
        fanwire_progress(context);
}

static void meet(void)
{
    meeting = true;
    direct_tell();
    direct_hear();
    meeting = false;
}

/* It runs as the condition of a wait, during which Fanwire's own thread keeps off the processors.
 */
static bool run_direct(void *)
{
    meet();
    if (rank) {
        if (way.op == DIRECT_SEND)
            post_all(DIRECT_RECEIVE);
        direct_tell();
        if (way.op == DIRECT_SEND) {
            direct_drain();
            direct_tell();
        }
        direct_hear();
    } else {
        direct_hear();
        started = now();
        post_all(way.op);
        (way.op == DIRECT_SEND ? direct_hear : direct_drain)();
        ended = now();
        direct_tell();
        direct_drain();
    }
    return true;
}

/* Returns the seconds that it took, at rank 0. */
static double run(enum test test)
{
    static uint64_t serial;
    bool is_source = rank == (test == GET || (test == DIRECT && way.op == DIRECT_READ));
    size_t count = load->length / sizeof(*words);
    uint64_t first = ++serial << 32, wrong = 0;

    for (size_t i = 0; is_source && i < count; i++)
        words[i] = first + i;
    /* After the first, one member may still be waking up. */
    for (int i = 0; i < 2; i++)
        must(fanwire_barrier(context, NULL, 0));
    if (test == DIRECT)
        must(fanwire_wait(context, run_direct, NULL, -1));
    else
        run_fanwire(test);
    must(fanwire_barrier(context, NULL, 0));
    for (size_t i = 0; !is_source && i < count; i++)
        wrong |= words[i] ^ (first + i);
    if (wrong)
        errx(1, "wrong data");
    return ended - started;
}

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *values, size_t count)
{
    qsort(values, count, sizeof(*values), compare);
    return values[count / 2];
}

static size_t list_ways(struct way ways[MAX_WAYS])
{
    size_t count = 0;

    for (enum direct_op op = DIRECT_SEND; op <= DIRECT_READ; op++)
        for (size_t i = 0; i < COUNT(load->pieces) && load->pieces[i]; i++)
            ways[count++] = (struct way){.op = op, .piece = load->pieces[i]};
    return count;
}

/* The fastest third stays in after each round, so that the time goes on telling the best apart. */
static void choose_way(void)
{
    struct way ways[MAX_WAYS], theirs[MAX_WAYS];

    for (size_t count = list_ways(ways); count > 1; count = (count + 2) / 3) {
        double seconds[MAX_WAYS][TRIALS];

        for (size_t i = 0; i < TRIALS * count; i++) {
            way = ways[i % count];
            seconds[i % count][i / count] = run(DIRECT);
        }
        for (size_t i = 0; i < count; i++)
            ways[i].seconds = median(seconds[i], TRIALS);
        qsort(ways, count, sizeof(*ways), compare);
        direct_swap(memcpy(theirs, ways, sizeof(ways)), sizeof(ways));
        if (rank)
            memcpy(ways, theirs, sizeof(ways));
    }
    way = ways[0];
}

static void measure(const char *name, const char *setup)
{
    static const char *const tests[] = {"put", "get", "multicast"};
    double ratios[DIRECT][MAX_ROUNDS], direct[MAX_ROUNDS], base;

    choose_way();
    for (unsigned round = 0; round < load->rounds; round++) {
        double seconds[DIRECT + 1];

        for (unsigned i = 0; i <= DIRECT; i++)
            seconds[(i + round) % (DIRECT + 1)] = run((i + round) % (DIRECT + 1));
        for (enum test test = PUT; test < DIRECT; test++)
            ratios[test][round] = seconds[DIRECT] / seconds[test];
        direct[round] = seconds[DIRECT];
    }
    if (rank)
        return;
    base = median(direct, load->rounds);
    printf("[\"%s%s, %s\", {\"Called directly\": %g", name, setup, load->name, base);
    for (enum test test = PUT; test < DIRECT; test++)
        printf(", \"Fanwire's %s\": %g", tests[test], base / median(ratios[test], load->rounds));
    puts("}]");
    fflush(stdout);
}

/* The library alone never yields, and would crawl whenever the two met on one processor. */
static void take_a_processor(void)
{
    cpu_set_t allowed, own;
    uint32_t seen = 0;

    CPU_ZERO(&own);
    sched_getaffinity(0, sizeof(allowed), &allowed);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &allowed) && seen++ == rank)
            CPU_SET(cpu, &own);
    if (sched_setaffinity(0, sizeof(own), &own))
        errx(1, "it takes 2 processors");
}

static void join(void)
{
    const struct fanwire_group_params params = {.size = sizeof(params),
                                                .depth = DEPTH,
                                                .incoming = on_incoming,
                                                .completion = on_completion};
    fanwire_config *config = fanwire_config_new();

    if (!config || !(words = aligned_alloc(MIB, BUFFER_SIZE)))
        errx(1, "out of memory");
    memset(words, 0xff, BUFFER_SIZE);
    fanwire_config_set_message_handler(config, on_card, NULL);
    must(fanwire_open(config, &context));
    fanwire_config_free(config);
    if (fanwire_size(context) != 2)
        errx(2, "it takes 2 members");
    rank = fanwire_rank(context);
    must(fanwire_region_register(context, &(struct iovec){words, BUFFER_SIZE}, 1,
                                 FANWIRE_READ | FANWIRE_WRITE, &region));
    fanwire_region_handle(region, &remote);
    direct_swap(&remote, sizeof(remote));
    must(fanwire_group_create(context, &params, &group));
    must(fanwire_group_flush(group));
}

int main(int argc, char **argv)
{
    struct fanwire_peer_info peer = {.size = sizeof(peer)};
    char name[sizeof(peer.transport) + sizeof(peer.device)];
    unsigned setups;

    if (argc != 3)
        errx(2, "usage: fanwire run -n 2 -- %s PROVIDER DEVICE; see contrib/bench/run.py", argv[0]);
    join();
    take_a_processor();
    must(fanwire_peer_query(context, !rank, &peer));
    snprintf(name, sizeof(name), "%s/%s", peer.transport, peer.device);
    setups = direct_open(argv[1], argv[2], (uint8_t *)words, BUFFER_SIZE);
    for (unsigned setup = 0; setup < setups; setup++)
        for (load = loads; load < loads + COUNT(loads); load++)
            measure(name, direct_use(setup));
    must(fanwire_barrier(context, NULL, 0));
    direct_close();
    fanwire_close(context);
    free(words);
    return 0;
}
