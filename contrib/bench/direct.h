/* What direct_compare.c needs of a library that is called directly. Any failure ends the process.
 */
#ifndef DIRECT_H
#define DIRECT_H

#include <stddef.h>
#include <stdint.h>

enum direct_op {
    DIRECT_SEND, /* a tagged message, into a receive that has been posted */
    DIRECT_WRITE,
    DIRECT_READ,
    DIRECT_RECEIVE,
};

enum { DIRECT_MAX_CARD = 4096 };

/* Connects the two members, and lets each reach the other's buffer. Returns the number of setups.
 */
unsigned direct_open(const char *provider, const char *device, uint8_t *buffer, size_t length);
void direct_close(void);

/* Chooses one of the library's setups for the calls that follow, and returns its name. */
const char *direct_use(unsigned setup);

/* The offset is the same in both buffers. */
void direct_post(enum direct_op op, size_t offset, size_t length);

/* Waits for all that has been posted, and until writes are visible at the peer. */
void direct_drain(void);

/* An empty message. Hearing one also drains. */
void direct_tell(void);
void direct_hear(void);

/* These two are direct_compare.c's. The first replaces `card` with the other member's. */
void direct_swap(void *card, size_t size);
void direct_on_poll(void);

#endif
