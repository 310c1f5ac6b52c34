#include "member.h"

#include "progress.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <unistd.h>

enum {
    TICK_MS = 100,
};

void cast_on_message(void *user, uint32_t from, const void *data, size_t length)
{
    struct cast_member *member = user;
    const uint8_t *bytes = data;
    struct cast_error cause;

    if (!length)
        return;
    cast_adopt_text(&cause, bytes + 1, length - 1);
    if (from == 0)
        cast_ring_break(&member->ring, FANWIRE_NOBODY, cause.text);
    else if (bytes[0] == CAST_COMPLETE)
        cast_roll_mark(&member->roll, from, CAST_COMPLETE);
    else if (cast_roll_mark(&member->roll, from, CAST_FAILED) && cause.text[0])
        cast_say("rank %u failed: %s", from, cause.text);
    eventfd_write(member->wake, 1);
}

void cast_tell(struct cast_member *member, uint32_t peer, enum cast_outcome outcome,
               const char *cause)
{
    uint8_t message[1 + CAST_MAX_TEXT] = {(uint8_t)outcome};
    size_t length = strnlen(cause, CAST_MAX_TEXT);

    memcpy(message + 1, cause, length);
    fanwire_send(member->context, peer, message, 1 + length);
}

/* Only the first report counts. Rank 0 is told the cause only if it is this member's own. */
static void report(struct cast_member *member, enum cast_outcome outcome, const char *cause,
                   bool own)
{
    if (atomic_exchange(&member->reported, true))
        return;
    if (outcome == CAST_FAILED && (member->rank || own))
        cast_say("%s", cause);
    if (member->rank)
        cast_tell(member, 0, outcome, own ? cause : "");
    else
        cast_roll_mark(&member->roll, 0, outcome);
    eventfd_write(member->wake, 1);
}

static void finish_writing(struct cast_member *member)
{
    struct cast_unpacker *unpacker = &member->unpacker;
    struct cast_error error = {""};

    member->complete = !cast_unpack_finish(unpacker);
    if (member->complete) {
        report(member, CAST_COMPLETE, "", true);
    } else if (unpacker->error.text[0]) {
        report(member, CAST_FAILED, unpacker->error.text, !unpacker->sender_failed);
    } else {
        cast_fail(&error, "the copy is incomplete: %s",
                  member->ring.broken ? member->ring.cause.text : "the stream ends too early");
        report(member, CAST_FAILED, error.text, false);
    }
}

static void *write_destination(void *argument)
{
    struct cast_member *member = argument;
    const uint8_t *segment;
    bool failed = false;
    size_t length;

    while (!failed && (segment = cast_ring_next(&member->ring, &length))) {
        failed = cast_unpack(&member->unpacker, segment, length);
        cast_ring_release(&member->ring);
    }
    finish_writing(member);
    /* A member that cannot write still relays, for the sake of the others. */
    while (cast_ring_next(&member->ring, &length))
        cast_ring_release(&member->ring);
    member->writer_done = true;
    eventfd_write(member->wake, 1);
    return NULL;
}

bool cast_start_thread(struct cast_member *member, pthread_t *thread, void *(*run)(void *),
                       void *argument)
{
    struct cast_error error = {""};
    int code = pthread_create(thread, NULL, run, argument);

    if (!code)
        return true;
    cast_fail(&error, "rank %u cannot start a thread: %s", member->rank, strerror(code));
    cast_ring_break(&member->ring, member->rank, error.text);
    return false;
}

void cast_start_writer(struct cast_member *member)
{
    member->writer_started = cast_start_thread(member, &member->writer, write_destination, member);
    if (!member->writer_started)
        write_destination(member); /* which finds the ring broken, and says so */
}

void cast_join_writer(struct cast_member *member)
{
    if (member->writer_started)
        pthread_join(member->writer, NULL);
}

static void interrupt(struct cast_member *member, int signal)
{
    const char *name = signal == SIGINT ? "SIGINT" : (signal == SIGTERM ? "SIGTERM" : "SIGHUP");
    struct cast_error own = {""};
    struct cast_error cause = {""};

    member->interrupted = signal;
    cast_fail(&own, "interrupted by %s", name);
    cast_fail(&cause, "rank %u was %s", member->rank, own.text);
    if (member->rank)
        report(member, CAST_FAILED, own.text, true);
    cast_ring_break(&member->ring, member->rank, cause.text);
    member->unpacker.stop = true;
}

void cast_sleep(struct cast_member *member)
{
    struct pollfd fds[] = {{member->wake, POLLIN, 0}, {member->signals, POLLIN, 0}};
    struct signalfd_siginfo info;
    eventfd_t count;

    poll(fds, 2, TICK_MS);
    eventfd_read(member->wake, &count);
    if (read(member->signals, &info, sizeof(info)) > 0 && !member->interrupted)
        interrupt(member, (int)info.ssi_signo);
}

fanwire_status cast_peer_status(struct cast_member *member, uint32_t peer)
{
    struct fanwire_peer_info info = {.size = sizeof(info)};

    return fanwire_peer_info(member->context, peer, &info) ? FANWIRE_OK : info.status;
}

bool cast_receive(struct cast_member *member)
{
    cast_ring_open(&member->ring, member->context);
    cast_start_writer(member);
    while (!member->writer_done) {
        cast_sleep(member);
        /* Others leave when they have everything, but rank 0 stays until we have reported. */
        if (cast_peer_status(member, 0) == FANWIRE_ERR_PEER_LEFT)
            cast_ring_break(&member->ring, 0, "rank 0 has left");
    }
    cast_join_writer(member);
    return member->complete;
}
