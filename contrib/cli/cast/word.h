/* The messages between rank 0 and each other member: a byte for the kind, and what that needs. */
#ifndef FANWIRE_CAST_WORD_H
#define FANWIRE_CAST_WORD_H

#include <stddef.h>
#include <stdint.h>

enum {
    CAST_MAX_LACKS = 4096, /* bytes of bits in one word */
    CAST_MAX_WORD = 1 + 4 + CAST_MAX_LACKS,
};

enum cast_word_kind {
    /* To rank 0. */
    CAST_WORD_HELLO,     /* connects the two, so that each watches the other */
    CAST_WORD_LACKS,     /* first; as bytes, a bit for each offer from that one on */
    CAST_WORD_LACKS_ALL, /* DST is missing or empty */
    CAST_WORD_ANSWERED,  /* it has named all that it lacks */
    CAST_WORD_COMPLETE,
    CAST_WORD_FAILED, /* as bytes, why: up to CAST_MAX_TEXT */
    /* From it. */
    CAST_WORD_NOTED,   /* the member's outcome is on the roll, and it may leave */
    CAST_WORD_CUT_OFF, /* the member has missed a segment for good */
};

struct cast_word {
    enum cast_word_kind kind;
    uint32_t first;
    const uint8_t *bytes;
    size_t length;
};

/* Returns how many bytes it has written. */
size_t cast_word_encode(const struct cast_word *word, uint8_t out[CAST_MAX_WORD]);

/*
 * Returns false if the message is malformed. The word points into it, and has bits only for offers
 * below CAST_MAX_OFFERS.
 */
bool cast_word_decode(const uint8_t *message, size_t length, struct cast_word *word);

#endif
