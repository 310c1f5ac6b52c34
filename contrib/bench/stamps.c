/*
 * stamps SIZE [slow|killed VICTIM]: broadcasts with no settings. Each member prints when it had
 * each object, or at rank 0 when it sent it, by the clock that test hosts share. There are two
 * objects if VICTIM is slow, and otherwise one. It is killed when it has half of the last.
 */
#include <fanwire/fanwire.h>

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static uint64_t *words, count, last;

static double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static uint64_t pattern(uint64_t object, uint64_t index)
{
    return (index + 1) * 0x9e3779b97f4a7c15 + object;
}

/* At a fifth of the rate, half of an object takes longer than the others need for all of it. */
static void *die_half_way(void *)
{
    while (*(volatile uint64_t *)&words[count / 2] != pattern(last, count / 2))
        usleep(1000);
    raise(SIGKILL);
    return NULL;
}

static void must(fanwire_status status)
{
    if (!status)
        return;
    fprintf(stderr, "stamps: %s\n", fanwire_last_error());
    exit(1);
}

static void transfer(fanwire_context *context, fanwire_group *group, uint64_t object)
{
    uint32_t rank = fanwire_rank(context);
    double start;

    for (uint64_t i = 0; i < count; i++)
        words[i] = rank ? 0 : pattern(object, i);
    must(fanwire_barrier(context, NULL, 0));
    start = now();
    must(fanwire_broadcast(group, words, count * sizeof(*words)));
    printf("{\"object\": %ju, \"rank\": %u, \"time\": %f}\n", (uintmax_t)object, rank,
           rank ? now() : start);
    fflush(stdout);
    usleep(300000); /* the hosts share their processors with those that are not yet done */
    for (uint64_t i = 0; i < count; i++) {
        if (words[i] != pattern(object, i)) {
            fprintf(stderr, "stamps: wrong data at rank %u\n", rank);
            exit(1);
        }
    }
}

int main(int argc, char **argv)
{
    fanwire_context *context;
    fanwire_group *group;
    pthread_t killer;

    if (argc != 2 && argc != 4)
        return 2;
    must(fanwire_parse_size(argv[1], &count));
    count /= sizeof(*words);
    last = argc == 4 && !strcmp(argv[2], "slow");
    if (!(words = calloc(count, sizeof(*words))))
        return 1;
    must(fanwire_open(NULL, &context));
    must(fanwire_group_create(context, NULL, &group));
    must(fanwire_group_flush(group));
    if (argc == 4 && strtoul(argv[3], NULL, 10) == fanwire_rank(context))
        pthread_create(&killer, NULL, die_half_way, NULL);
    for (uint64_t object = 0; object <= last; object++)
        transfer(context, group, object);
    must(fanwire_close(context));
    return 0;
}
