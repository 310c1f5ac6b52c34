/*
 * One rank's part in a cast. The main thread only watches; a writer thread empties the ring into
 * DST, and on rank 0 a reader thread fills it from SRC.
 *
 * Each member tells rank 0 what it lacks and how it has ended. It stays until rank 0 has noted
 * that, so one that leaves sooner has failed.
 */
#ifndef FANWIRE_CAST_MEMBER_H
#define FANWIRE_CAST_MEMBER_H

#include "offers.h"
#include "ring.h"
#include "roll.h"
#include "unpack.h"
#include "word.h"

#include <signal.h>

/* Where the writer gets its segments. */
struct cast_supply {
    void *user;
    /* Waits for the next. Returns NULL if the ring is broken, or with an error. */
    const uint8_t *(*next)(void *user, size_t *length, struct cast_error *error);
    /* The writer is done with that one; or, if `last`, with all that there will be. */
    void (*release)(void *user, bool last);
};

struct cast_member {
    fanwire_context *context;
    uint32_t rank;
    double start;
    sigset_t signals; /* those that end the cast, and are blocked */
    int interrupted;  /* by this signal; the main thread's own */
    struct cast_ring ring;
    struct cast_roll roll;      /* rank 0 only */
    struct cast_offers *offers; /* likewise */

    struct cast_supply supply;
    struct cast_unpacker unpacker;
    pthread_t writer;
    bool writer_started;
    atomic_bool writer_done;
    bool complete; /* DST is; valid once the writer is done */

    /* What the writer has found lacking and has yet to tell. */
    uint32_t first_lack;
    size_t lacks_length;
    uint8_t lacks[CAST_MAX_LACKS];

    atomic_bool listening; /* the rest is set up for words */
    atomic_bool started;   /* rank 0 is known to be there */
    atomic_bool reported;
    atomic_bool excused; /* from waiting for rank 0 to note the report */
};

/* The context's message handler. */
void cast_on_message(void *user, uint32_t from, const void *data, size_t length);

/* Sends a word; rank 0 may address itself. */
fanwire_status cast_tell(struct cast_member *member, uint32_t to, const struct cast_word *word);

/* Starts a thread, or breaks the ring. */
bool cast_start_thread(struct cast_member *member, pthread_t *thread, void *(*run)(void *),
                       void *argument);

void cast_start_writer(struct cast_member *member, struct cast_supply supply);
void cast_join_writer(struct cast_member *member);

/*
 * Makes progress until `over` says so, which it returns, or for a moment. A signal stops the ring
 * and the writer.
 */
bool cast_wait(struct cast_member *member, bool (*over)(void *argument), void *argument);

/* The two roles. Each returns whether it has succeeded. */
bool cast_send(struct cast_member *member, const char *path);
bool cast_receive(struct cast_member *member);

/* What each makes of a word, which is NULL if the message was malformed. */
void cast_sender_hear(struct cast_member *member, uint32_t from, const struct cast_word *word);
void cast_receiver_hear(struct cast_member *member, const struct cast_word *word);

#endif
