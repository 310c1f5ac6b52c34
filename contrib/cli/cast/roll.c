#include "roll.h"

#include "deadline.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    GRACE_MS = 500,
};

enum stage { SILENT, ANSWERED, SERVED };

int cast_roll_init(struct cast_roll *roll, uint32_t size)
{
    *roll = (struct cast_roll){
        .outcomes = calloc(size, sizeof(*roll->outcomes)),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
        .stages = calloc(size, sizeof(*roll->stages)),
    };
    if (!roll->outcomes || !roll->stages)
        return -1;
    roll->counts[CAST_PENDING] = roll->silent = roll->size = size;
    return 0;
}

void cast_roll_destroy(struct cast_roll *roll)
{
    free(roll->outcomes);
    free(roll->stages);
}

static void unlock_changed(struct cast_roll *roll)
{
    pthread_mutex_unlock(&roll->lock);
    pthread_cond_broadcast(&roll->changed);
}

bool cast_roll_is_pending(const struct cast_roll *roll, uint32_t rank)
{
    return rank < roll->size && roll->outcomes[rank] == CAST_PENDING;
}

bool cast_roll_mark(struct cast_roll *roll, uint32_t rank, enum cast_outcome outcome)
{
    bool first;

    pthread_mutex_lock(&roll->lock);
    first = cast_roll_is_pending(roll, rank);
    if (first) {
        roll->outcomes[rank] = outcome;
        roll->silent -= roll->stages[rank] == SILENT;
        roll->answered -= roll->stages[rank] == ANSWERED;
        /* In this order, so that the other counts are final once nobody is pending. */
        roll->counts[outcome]++;
        roll->counts[CAST_PENDING]--;
    }
    unlock_changed(roll);
    return first;
}

void cast_roll_answer(struct cast_roll *roll, uint32_t rank)
{
    pthread_mutex_lock(&roll->lock);
    if (cast_roll_is_pending(roll, rank) && roll->stages[rank] == SILENT) {
        roll->stages[rank] = ANSWERED;
        roll->silent--;
        roll->answered++;
    }
    unlock_changed(roll);
}

void cast_roll_close(struct cast_roll *roll)
{
    pthread_mutex_lock(&roll->lock);
    roll->closed = true;
    unlock_changed(roll);
}

static void await_answers(struct cast_roll *roll)
{
    struct timespec deadline;

    while (!roll->closed && roll->answered < roll->silent)
        pthread_cond_wait(&roll->changed, &roll->lock);
    deadline = cast_deadline(GRACE_MS);
    while (!roll->closed && roll->silent)
        if (pthread_cond_clockwait(&roll->changed, &roll->lock, CLOCK_MONOTONIC, &deadline))
            break;
}

bool cast_roll_gather(struct cast_roll *roll, uint8_t *waiting)
{
    bool needed;

    pthread_mutex_lock(&roll->lock);
    do
        await_answers(roll);
    while (!roll->closed && roll->silent && !roll->answered);
    needed = roll->answered || roll->silent;
    memset(waiting, 0, (roll->size + 7) / 8);
    /* One that has been given up on may still listen, and must not take the pass for enough. */
    for (uint32_t rank = 0; rank < roll->size; rank++) {
        if (roll->stages[rank] == SILENT && !roll->closed)
            waiting[rank / 8] |= 1 << rank % 8;
        else
            roll->stages[rank] = SERVED;
    }
    roll->answered = 0;
    if (roll->closed)
        roll->silent = 0;
    pthread_mutex_unlock(&roll->lock);
    return needed;
}

char *cast_roll_lacking(const struct cast_roll *roll)
{
    char *text = calloc((size_t)roll->size + 1, sizeof("4294967295, "));
    char *at = text;

    for (uint32_t rank = 0; text && rank < roll->size; rank++) {
        uint32_t last = rank;

        if (roll->outcomes[rank] == CAST_COMPLETE)
            continue;
        while (last + 1 < roll->size && roll->outcomes[last + 1] != CAST_COMPLETE)
            last++;
        at += sprintf(at, "%s%u", at == text ? "" : ", ", rank);
        /* Short runs are spelt out, so that a search for a rank finds it. */
        if (last - rank >= 8) {
            at += sprintf(at, "-%u", last);
            rank = last;
        }
    }
    return text;
}
