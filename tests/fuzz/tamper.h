/*
 * Turns the fuzzer's input into edits of the messages that real members send each other.
 *
 * A job is first rehearsed untouched, to learn which sorts of message it has and how many of each.
 * An edit names one of those, so that none misses and all before it are valid.
 */
#ifndef FUZZ_TAMPER_H
#define FUZZ_TAMPER_H

#include "fuzz.h"

enum layer {
    LAYER_HANDSHAKE = 1 << 0, /* also the headers of the control channel's frames */
    LAYER_CONTROL = 1 << 1,   /* the rendezvous, goodbyes, links and the connector */
    LAYER_FRAME = 1 << 2,     /* a channel's headers and pieces, and native notices */
    LAYER_CHANNEL = 1 << 3,   /* messages of the core, and of the other components */
    LAYER_MULTICAST = 1 << 4,
    LAYER_PACKED = 1 << 5, /* handles and connection info */
};

enum { MAX_SORTS = 64, MAX_TAMPERED = 2048 };

/* The sorts of message in a job. */
struct census {
    unsigned count;
    struct sort {
        enum layer layer;
        unsigned name, messages;
    } sorts[MAX_SORTS];
};

struct message {
    unsigned kind;
    size_t head_length, length; /* the head is the start of the bytes */
    const uint8_t *bytes;
};

/* How messages of a layer travel. Only those that have the same one can stand in for each other. */
typedef void carry_fn(void *way, const struct message *message);

/* Counts the messages of these layers into an empty census, and leaves them alone. */
void tamper_rehearse(struct census *census, unsigned layers);
/* Takes the edits from the rest of the input. */
void tamper_begin(const struct census *census, struct input *input);

/* Has it carried, edited or not, any number of times, and perhaps others with it. */
void tamper(enum layer layer, unsigned name, const struct message *message, carry_fn *carry,
            void *way);
/* For what must go once. Returns its new length, which is `capacity` at most. */
size_t tamper_in_place(enum layer layer, unsigned name, void *bytes, size_t length,
                       size_t capacity);

#endif
