/*
 * One rank's part in a cast. The main thread only watches; a writer thread empties the ring into
 * DST, and on rank 0 a reader thread fills it from SRC.
 *
 * Beside the stream, each member tells rank 0 once how it has ended, and rank 0 tells the members
 * if it gives up. Such a message is one byte of enum cast_outcome and then the cause as text.
 */
#ifndef FANWIRE_CAST_MEMBER_H
#define FANWIRE_CAST_MEMBER_H

#include "ring.h"
#include "roll.h"
#include "unpack.h"

struct cast_member {
    fanwire_context *context;
    uint32_t rank;
    double start;
    int signals;     /* a signalfd */
    int wake;        /* an eventfd for the main thread */
    int interrupted; /* by this signal; the main thread's own */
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

/* Sends a message. It is lost if the peer is gone. */
void cast_tell(struct cast_member *member, uint32_t peer, enum cast_outcome outcome,
               const char *cause);

/* Starts a thread, or breaks the ring. */
bool cast_start_thread(struct cast_member *member, pthread_t *thread, void *(*run)(void *),
                       void *argument);

void cast_start_writer(struct cast_member *member);
void cast_join_writer(struct cast_member *member);

/* Sleeps until something has happened, or for a moment. A signal stops the ring and the writer. */
void cast_sleep(struct cast_member *member);

/* Returns why a peer is gone, or FANWIRE_OK. */
fanwire_status cast_peer_status(struct cast_member *member, uint32_t peer);

/* The two roles. Each returns whether it has succeeded. */
bool cast_send(struct cast_member *member, const char *source);
bool cast_receive(struct cast_member *member);

#endif
