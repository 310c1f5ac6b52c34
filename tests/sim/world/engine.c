/* The clock, the events that move it, and the story. */
#include "fabric.h"

#include <malloc.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MEMORY_RATE UINT64_C(20000000000)

struct sim_world sim;

/* A binary heap from index 1. Timers for one instant fire in the order in which they were set. */
static struct entry {
    uint64_t at, order;
    struct sim_timer *timer;
} *heap;
static size_t count, capacity;
static uint64_t order;

static bool sooner(const struct entry *a, const struct entry *b)
{
    return a->at != b->at ? a->at < b->at : a->order < b->order;
}

static void put(size_t place, struct entry entry)
{
    heap[place] = entry;
    entry.timer->place = place;
}

static void sift(size_t place, struct entry entry)
{
    for (; place > 1 && sooner(&entry, &heap[place / 2]); place /= 2)
        put(place, heap[place / 2]);
    for (size_t child; (child = 2 * place) <= count; place = child) {
        child += child < count && sooner(&heap[child + 1], &heap[child]);
        if (!sooner(&heap[child], &entry))
            break;
        put(place, heap[child]);
    }
    put(place, entry);
}

static void grow(void)
{
    struct entry *old = heap;

    capacity = most(2 * capacity, 256);
    heap = sim_allocate(capacity * sizeof(*heap));
    if (old)
        memcpy(heap, old, (count + 1) * sizeof(*heap));
    sim_free(old);
}

void sim_timer_set(struct sim_timer *timer, uint64_t at)
{
    if (count + 1 >= capacity)
        grow();
    sift(timer->place ? timer->place : ++count, (struct entry){most(at, sim.now), order++, timer});
}

void sim_timer_stop(struct sim_timer *timer)
{
    size_t place = timer->place;

    if (!place)
        return;
    timer->place = 0;
    if (place != count--)
        sift(place, heap[count + 1]);
}

bool sim_step(void)
{
    struct sim_timer *timer;

    if (!count)
        return false;
    timer = heap[1].timer;
    sim.now = heap[1].at;
    sim.events++;
    sim.digest = sim.digest * 31 + sim.now;
    sim_timer_stop(timer);
    timer->fire(timer);
    return true;
}

void sim_begin(uint64_t seed, const struct sim_model *model, size_t hosts, size_t nodes)
{
    sim = (struct sim_world){.now = EPOCH,
                             .random = seed,
                             .model = *model,
                             .node_count = nodes,
                             .verbosity = sim.verbosity,
                             .seed = sim.seed};
    sim.hosts = sim_allocate(hosts * sizeof(*sim.hosts));
    sim.nodes = sim_allocate(nodes * sizeof(*sim.nodes));
    for (size_t i = 0; i < 2 * hosts; i++) {
        sim_set_rate(&sim.hosts[i / 2].wire[i % 2], model->bandwidth);
        sim_set_rate(&sim.hosts[i / 2].memory[i % 2], MEMORY_RATE);
    }
}

void sim_end(void)
{
    plugin_end();
    while (sim_step())
        continue;
    wire_end();
    memory_end();
    sim_free(sim.hosts);
    sim_free(sim.nodes);
    sim_free(heap);
    heap = NULL;
    capacity = 0;
    if (sim.heap)
        sim_fail("the simulator has lost %zu bytes of its own", sim.heap);
}

/* SplitMix64. */
uint64_t sim_random(uint64_t *state)
{
    uint64_t z = *state += UINT64_C(0x9e3779b97f4a7c15);

    z = (z ^ z >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    z = (z ^ z >> 27) * UINT64_C(0x94d049bb133111eb);
    return z ^ z >> 31;
}

void *sim_allocate(size_t size)
{
    void *memory = calloc(1, size);

    if (!memory)
        sim_fail("out of memory");
    sim.heap += malloc_usable_size(memory);
    return memory;
}

void sim_free(void *memory)
{
    sim.heap -= malloc_usable_size(memory);
    free(memory);
}

[[gnu::format(printf, 2, 0)]] static void print(const char *prefix, const char *format,
                                                va_list args)
{
    uint64_t time = (sim.current ? sim_clock(sim.current) : sim.now) - EPOCH;

    printf("%12.4f ms %-11s %s", (double)time / MS, sim.current ? sim.current->name : "", prefix);
    vprintf(format, args);
    putchar('\n');
}

void sim_say(enum sim_verbosity level, const char *format, ...)
{
    va_list args;

    if (level > sim.verbosity)
        return;
    va_start(args, format);
    print("", format, args);
    va_end(args);
}

void sim_fail(const char *format, ...)
{
    va_list args;

    if (sim.seed)
        printf("seed %-7ju", (uintmax_t)sim.seed);
    va_start(args, format);
    print("FAILED: ", format, args);
    va_end(args);
    fflush(stdout);
    _exit(SIM_FAILED);
}
