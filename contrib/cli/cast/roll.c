#include "roll.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

int cast_roll_init(struct cast_roll *roll, uint32_t size)
{
    roll->outcomes = calloc(size, sizeof(*roll->outcomes));
    if (!roll->outcomes)
        return -1;
    roll->counts[CAST_PENDING] = size;
    roll->size = size;
    return 0;
}

void cast_roll_destroy(struct cast_roll *roll)
{
    free(roll->outcomes);
}

bool cast_roll_mark(struct cast_roll *roll, uint32_t rank, enum cast_outcome outcome)
{
    uint8_t pending = CAST_PENDING;

    if (rank >= roll->size ||
        !atomic_compare_exchange_strong(&roll->outcomes[rank], &pending, outcome))
        return false;
    /* In this order, so that the other counts are final once nobody is pending. */
    roll->counts[outcome]++;
    roll->counts[CAST_PENDING]--;
    return true;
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
