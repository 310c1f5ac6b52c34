#include "member.h"

#include "progress.h"

#include <string.h>

enum {
    TICK_MS = 100,
};

void cast_on_message(void *user, uint32_t from, const void *data, size_t length)
{
    struct cast_member *member = user;
    const uint8_t *bytes = data;
    struct cast_error cause;

    if (!length || (bytes[0] != CAST_COMPLETE && bytes[0] != CAST_FAILED))
        return;
    cast_adopt_text(&cause, bytes + 1, length - 1);
    if (cast_roll_mark(&member->roll, from, bytes[0]) && cause.text[0])
        cast_say("rank %u failed: %s", from, cause.text);
}

/* Closing would wait for a rank 0 that is owed a message and has not appeared, or never will. */
static void tell_rank_0(struct cast_member *member, enum cast_outcome outcome, const char *cause)
{
    const struct cast_ring *ring = &member->ring;
    uint8_t message[1 + CAST_MAX_TEXT] = {(uint8_t)outcome};
    size_t length = strnlen(cause, CAST_MAX_TEXT);

    memcpy(message + 1, cause, length);
    if (ring->started && !(ring->broken && ring->suspect == 0))
        fanwire_send(member->context, 0, message, 1 + length);
}

/* Only the first report counts. Rank 0 repeats the cause only if it is this member's own. */
static void report(struct cast_member *member, enum cast_outcome outcome, const char *cause,
                   bool own)
{
    if (atomic_exchange(&member->reported, true))
        return;
    if (outcome == CAST_FAILED && (member->rank || own))
        cast_say("%s", cause);
    tell_rank_0(member, outcome, own ? cause : "");
    cast_roll_mark(&member->roll, member->rank, outcome);
    fanwire_wake(member->context);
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
        /* From now on rank 0 watches us itself, and the last report need not wait to connect. */
        if (member->unpacker.decoder.state == CAST_AT_START)
            tell_rank_0(member, CAST_PENDING, "");
        failed = cast_unpack(&member->unpacker, segment, length);
        cast_ring_release(&member->ring);
    }
    finish_writing(member);
    /* A member that cannot write still relays, for the sake of the others. */
    while (cast_ring_next(&member->ring, &length))
        cast_ring_release(&member->ring);
    member->writer_done = true;
    fanwire_wake(member->context);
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

struct condition {
    struct cast_member *member;
    bool (*over)(const struct cast_member *member);
};

static bool is_met(void *argument)
{
    const struct condition *condition = argument;

    cast_ring_poll(&condition->member->ring);
    return condition->over(condition->member);
}

bool cast_wait(struct cast_member *member, bool (*over)(const struct cast_member *member))
{
    struct condition condition = {member, over};
    int signal;

    fanwire_wait(member->context, is_met, &condition, TICK_MS);
    signal = sigtimedwait(&member->signals, NULL, &(struct timespec){0});
    if (signal > 0 && !member->interrupted)
        interrupt(member, signal);
    return over(member);
}

static bool is_released(const struct cast_member *member)
{
    return member->writer_done && member->ring.broken;
}

bool cast_receive(struct cast_member *member)
{
    cast_ring_open(&member->ring, member->context, false);
    cast_start_writer(member);
    while (!cast_wait(member, is_released))
        continue;
    cast_join_writer(member);
    return member->complete;
}
