/* Rank 0's record of how the cast has ended for each member. Any thread may use it. */
#ifndef FANWIRE_CAST_ROLL_H
#define FANWIRE_CAST_ROLL_H

#include <stdbool.h>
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
};

/* Returns -1 if memory has run out. */
int cast_roll_init(struct cast_roll *roll, uint32_t size);
void cast_roll_destroy(struct cast_roll *roll);

/* Returns whether this is the first word on that member, which is the one that counts. */
bool cast_roll_mark(struct cast_roll *roll, uint32_t rank, enum cast_outcome outcome);

/* Returns those whose copy is not known to be complete, as "1, 2, 10-19", to be freed; or NULL. */
char *cast_roll_lacking(const struct cast_roll *roll);

#endif
