#include "member.h"

#include "progress.h"

#include <string.h>

enum {
    TICK_MS = 100,
};

void cast_on_message(void *user, uint32_t from, const void *data, size_t length)
{
    struct cast_member *member = user;
    struct cast_word word;
    const struct cast_word *heard = cast_word_decode(data, length, &word) ? &word : NULL;

    if (!member->listening)
        return;
    if (member->rank == 0)
        cast_sender_hear(member, from, heard);
    else if (from == 0)
        cast_receiver_hear(member, heard);
}

fanwire_status cast_tell(struct cast_member *member, uint32_t to, const struct cast_word *word)
{
    uint8_t message[CAST_MAX_WORD];

    if (to != member->rank)
        return fanwire_send(member->context, to, message, cast_word_encode(word, message));
    cast_sender_hear(member, to, word);
    return FANWIRE_OK;
}

/* Closing would wait for a rank 0 that is owed a message and has not appeared, or never will. */
static bool tell_rank_0(struct cast_member *member, const struct cast_word *word)
{
    return member->started && !(member->rank && member->ring.stopped) &&
           !cast_tell(member, 0, word);
}

/* Only the first report counts. Rank 0 repeats the cause unless it is its own. */
static void report(struct cast_member *member, enum cast_word_kind kind, const char *cause,
                   bool from_rank_0)
{
    struct cast_word word = {.kind = kind, .bytes = (const uint8_t *)cause};

    if (atomic_exchange(&member->reported, true))
        return;
    if (kind == CAST_WORD_FAILED && (member->rank || !from_rank_0))
        cast_say("%s", cause);
    if (member->rank && !from_rank_0)
        word.length = strnlen(cause, CAST_MAX_TEXT);
    if (!tell_rank_0(member, &word))
        member->excused = true;
    fanwire_wake(member->context);
}

/* With part of an answer missing, rank 0 would leave out files that are needed here. */
static void answer(struct cast_member *member, const struct cast_word *word)
{
    if (!tell_rank_0(member, word))
        cast_fail(&member->unpacker.error, "the copy is incomplete: cannot answer member 0");
}

static void tell_lacks(struct cast_member *member)
{
    if (!member->lacks_length)
        return;
    answer(member, &(struct cast_word){CAST_WORD_LACKS, member->first_lack, member->lacks,
                                       member->lacks_length});
    memset(member->lacks, 0, member->lacks_length);
    member->lacks_length = 0;
}

static void lack(void *user, uint32_t offer)
{
    struct cast_member *member = user;

    if (offer == CAST_EVERY_OFFER) {
        answer(member, &(struct cast_word){.kind = CAST_WORD_LACKS_ALL});
        return;
    }
    if (offer - member->first_lack >= 8 * CAST_MAX_LACKS)
        tell_lacks(member);
    if (!member->lacks_length)
        member->first_lack = offer - offer % 8;
    member->lacks_length = (offer - member->first_lack) / 8 + 1;
    member->lacks[member->lacks_length - 1] |= 1 << offer % 8;
}

static int write_stream(struct cast_member *member)
{
    const struct cast_supply *supply = &member->supply;
    struct cast_unpacker *unpacker = &member->unpacker;
    const uint8_t *segment;
    bool failed = false;
    size_t length;

    while (!failed && unpacker->decoder.state != CAST_ENDED &&
           (segment = supply->next(supply->user, &length, &unpacker->error))) {
        if (member->ring.emptied == 0)
            tell_rank_0(member, &(struct cast_word){.kind = CAST_WORD_HELLO});
        failed = cast_unpack(unpacker, segment, length);
        supply->release(supply->user, false);
        tell_lacks(member);
        failed = failed || unpacker->error.text[0];
    }
    if (!failed && unpacker->decoder.survey && unpacker->decoder.state == CAST_ENDED)
        answer(member, &(struct cast_word){.kind = CAST_WORD_ANSWERED});
    return cast_unpack_finish(unpacker);
}

static void *write_destination(void *argument)
{
    struct cast_member *member = argument;
    struct cast_unpacker *unpacker = &member->unpacker;
    struct cast_error error = {""};

    while ((member->complete = !write_stream(member)) && unpacker->provisional)
        cast_unpack_restart(unpacker);
    member->supply.release(member->supply.user, true);
    if (member->complete) {
        report(member, CAST_WORD_COMPLETE, "", false);
    } else if (unpacker->error.text[0]) {
        report(member, CAST_WORD_FAILED, unpacker->error.text, unpacker->sender_failed);
    } else {
        cast_fail(&error, "the copy is incomplete: %s", member->ring.cause.text);
        report(member, CAST_WORD_FAILED, error.text, member->rank == 0);
    }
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
    cast_ring_break(&member->ring, error.text);
    return false;
}

void cast_start_writer(struct cast_member *member, struct cast_supply supply)
{
    member->supply = supply;
    member->unpacker.rank = member->rank;
    member->unpacker.lack = lack;
    member->unpacker.user = member;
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
    if (member->reported)
        member->excused = true;
    cast_fail(&own, "interrupted by %s", name);
    cast_fail(&cause, "rank %u was %s", member->rank, own.text);
    if (member->rank)
        report(member, CAST_WORD_FAILED, own.text, false);
    cast_ring_break(&member->ring, cause.text);
    member->unpacker.stop = true;
}

struct condition {
    struct cast_ring *ring;
    bool (*over)(void *argument);
    void *argument;
};

static bool is_met(void *argument)
{
    const struct condition *condition = argument;

    cast_ring_poll(condition->ring);
    return condition->over(condition->argument);
}

bool cast_wait(struct cast_member *member, bool (*over)(void *argument), void *argument)
{
    struct condition condition = {&member->ring, over, argument};
    int signal;

    fanwire_wait(member->context, is_met, &condition, TICK_MS);
    signal = sigtimedwait(&member->signals, NULL, &(struct timespec){});
    if (signal > 0)
        interrupt(member, signal);
    return over(argument);
}
