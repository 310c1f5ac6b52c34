/*
 * One rank's part in a cast. The main thread only watches; a writer thread empties the ring into
 * DST, and on rank 0 a reader thread fills it from SRC.
 *
 * Each member tells rank 0 when it has begun and how it has ended, in messages of one byte of enum
 * cast_outcome and then the cause as text. It stays until rank 0 leaves, so a member that leaves
 * sooner has failed.
 */
#ifndef FANWIRE_CAST_MEMBER_H
#define FANWIRE_CAST_MEMBER_H

#include "ring.h"
#include "roll.h"
#include "unpack.h"

#include <signal.h>

struct cast_member {
    fanwire_context *context;
    uint32_t rank;
    double start;
    sigset_t signals; /* those that end the cast, and are blocked */
    int interrupted;  /* by this signal; the main thread's own */
    struct cast_ring ring;
    struct cast_roll roll; /* rank 0 only */

    struct cast_unpacker unpacker;
    pthread_t writer;
    bool writer_started;
    atomic_bool writer_done;
    atomic_bool reported;
    bool complete; /* DST is; valid once the writer is done */
};

/* The context's message handler. */
void cast_on_message(void *user, uint32_t from, const void *data, size_t length);

/* Starts a thread, or breaks the ring. */
bool cast_start_thread(struct cast_member *member, pthread_t *thread, void *(*run)(void *),
                       void *argument);

void cast_start_writer(struct cast_member *member);
void cast_join_writer(struct cast_member *member);

/*
 * Makes progress until `over` says so, which it returns, or for a moment. A signal stops the ring
 * and the writer.
 */
bool cast_wait(struct cast_member *member, bool (*over)(const struct cast_member *member));

/* The two roles. Each returns whether it has succeeded. */
bool cast_send(struct cast_member *member, const char *source);
bool cast_receive(struct cast_member *member);

#endif
