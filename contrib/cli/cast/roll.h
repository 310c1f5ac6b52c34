/*
 * Rank 0's record of who has answered the survey, and of how the cast has ended for each member.
 * Any thread may use it.
 */
#ifndef FANWIRE_CAST_ROLL_H
#define FANWIRE_CAST_ROLL_H

#include <pthread.h>
#include <stdint.h>

enum cast_outcome {
    CAST_PENDING,
    CAST_COMPLETE,
    CAST_FAILED,
};

struct cast_roll {
    uint32_t size;
    _Atomic uint32_t counts[CAST_FAILED + 1]; /* of members, by outcome */
    _Atomic uint8_t *outcomes;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    uint8_t *stages;
    uint32_t silent, answered; /* of the pending members for which no pass has been meant */
    bool closed;
};

/* Returns -1 if memory has run out. */
int cast_roll_init(struct cast_roll *roll, uint32_t size);
void cast_roll_destroy(struct cast_roll *roll);

/* Returns whether this is the first word on that member, which is the one that counts. */
bool cast_roll_mark(struct cast_roll *roll, uint32_t rank, enum cast_outcome outcome);

bool cast_roll_is_pending(const struct cast_roll *roll, uint32_t rank);

void cast_roll_answer(struct cast_roll *roll, uint32_t rank);

/* No further answer matters: the next pass is for everyone. */
void cast_roll_close(struct cast_roll *roll);

/*
 * Waits until the members that still need a pass have answered, or half of them have and the rest
 * have had a moment more. Sets a bit in `waiting` for each rank that the pass will not satisfy, and
 * returns whether it is for anyone.
 */
bool cast_roll_gather(struct cast_roll *roll, uint8_t *waiting);

/* Returns those whose copy is not known to be complete, as "1, 2, 10-19", to be freed; or NULL. */
char *cast_roll_lacking(const struct cast_roll *roll);

#endif
