/* Rank 0: reads SRC, and stays until it knows how the cast has ended for everyone. */
#include "member.h"

#include "contrib/cli/cli.h"
#include "outbox.h"
#include "progress.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static_assert(FANWIRE_MAX_MEMBERS <= 8 * CAST_MAX_WAITING, "a bit for each rank");

struct sender {
    struct cast_member *member;
    struct cast_source source;
    struct cast_outbox outbox;
    struct cast_progress progress;
    bool writes; /* DST is not SRC itself */
    bool surveys;
    atomic_bool reader_done;
};

static void write_off(struct cast_member *member, uint32_t rank, const char *cause)
{
    if (cast_roll_mark(&member->roll, rank, CAST_FAILED) && cause[0])
        cast_say("rank %u failed: %s", rank, cause);
}

static void note_lacks(struct cast_offers *offers, const struct cast_word *word)
{
    for (uint32_t i = 0; i < 8 * word->length; i++)
        if (word->bytes[i / 8] >> i % 8 & 1)
            cast_offers_mark(offers, word->first + i, CAST_LACKED);
}

void cast_sender_hear(struct cast_member *member, uint32_t from, const struct cast_word *word)
{
    struct cast_error cause;

    switch (word ? word->kind : CAST_WORD_NOTED) {
    case CAST_WORD_HELLO:
        return;
    case CAST_WORD_LACKS:
        note_lacks(member->offers, word);
        return;
    case CAST_WORD_LACKS_ALL:
        cast_offers_lack_all(member->offers);
        cast_roll_close(&member->roll);
        return;
    case CAST_WORD_ANSWERED:
        cast_roll_answer(&member->roll, from);
        return;
    case CAST_WORD_COMPLETE:
        cast_roll_mark(&member->roll, from, CAST_COMPLETE);
        break;
    case CAST_WORD_FAILED:
        cast_adopt_text(&cause, word->bytes, word->length);
        write_off(member, from, cause.text);
        break;
    default:
        write_off(member, from, "it is not running this version of cast");
    }
    if (from)
        cast_tell(member, from, &(struct cast_word){.kind = CAST_WORD_NOTED});
}

static void on_failure(void *user, const struct fanwire_result *result)
{
    struct sender *sender = user;

    if (result->suspect)
        write_off(sender->member, result->suspect, result->message);
}

static void on_membership(void *user, const struct fanwire_member *other)
{
    struct sender *sender = user;

    if (other->id && other->state == FANWIRE_MEMBER_LEFT)
        write_off(sender->member, other->id, "it has left before its copy was complete");
}

static void on_delivered(void *user, const struct fanwire_object *object)
{
    struct sender *sender = user;

    cast_outbox_delivered(&sender->outbox, object);
}

static int on_reread(void *user, const struct fanwire_object *object, uint64_t offset, void *to,
                     size_t length)
{
    struct sender *sender = user;

    return cast_outbox_reread(&sender->outbox, object->id, offset, to, length);
}

static void on_completion(void *user, const struct fanwire_object *object,
                          const struct fanwire_result *result)
{
    struct sender *sender = user;
    struct cast_member *member = sender->member;

    if (result->status) {
        cast_ring_break(&member->ring, result->message);
        return;
    }
    /* A laggard need not hear of a segment that it has been made to skip. */
    for (size_t i = 0; sender->outbox.reread_error.text[0] && i < object->lacking_count; i++)
        if (cast_roll_is_pending(&member->roll, object->lacking[i]))
            cast_tell(member, object->lacking[i], &(struct cast_word){.kind = CAST_WORD_CUT_OFF});
    cast_outbox_completed(&sender->outbox);
}

/* Those that answer the survey late get a pass of their own, with what only they lack. */
static void send_what_is_lacking(struct sender *sender, const struct cast_sink *sink)
{
    struct cast_roll *roll = &sender->member->roll;
    struct cast_source *source = &sender->source;
    uint8_t waiting[CAST_MAX_WAITING];
    struct cast_pass pass = {sender->member->offers, false, waiting, (roll->size + 7) / 8};

    cast_pack(source, &(struct cast_pass){.offers = pass.offers, .survey = true}, sink);
    cast_roll_gather(roll, waiting);
    cast_pack(source, &pass, sink);
    while (cast_roll_gather(roll, waiting) && !source->stop) {
        source->error.text[0] = '\0';
        cast_pack(source, &pass, sink);
    }
}

static void *read_source(void *argument)
{
    struct sender *sender = argument;
    struct cast_member *member = sender->member;
    struct cast_sink sink = cast_outbox_sink(&sender->outbox);

    if (sender->surveys)
        send_what_is_lacking(sender, &sink);
    else
        cast_pack(&sender->source, &(struct cast_pass){}, &sink);
    sender->reader_done = true;
    fanwire_wake(member->context);
    return NULL;
}

/* An error is left in the source, for the stream to carry. */
static void open_source(struct sender *sender, const char *destination)
{
    struct cast_source *source = &sender->source;

    sender->writes =
        cast_source_open(source) || cast_relate_path(destination, &source->identity) != CAST_SAME;
    if (sender->writes && !source->error.text[0])
        cast_check_outside(destination, &source->identity, &source->error);
    sender->surveys = !source->error.text[0] && !(sender->writes && cast_is_vacant(destination));
}

static bool is_over(void *argument)
{
    const struct sender *sender = argument;
    const struct cast_member *member = sender->member;
    const struct cast_roll *roll = &member->roll;

    if (member->ring.broken)
        return !sender->writes || member->writer_done;
    /* If nobody can write, there is no point in sending the rest. */
    return !roll->counts[CAST_PENDING] && (sender->reader_done || roll->counts[CAST_FAILED]);
}

/* The neighbours that would notice a member's death may finish and leave before it. */
static void keep_an_eye_on_all(struct cast_member *member)
{
    for (uint32_t rank = 1; rank < member->roll.size; rank++)
        if (cast_roll_is_pending(&member->roll, rank))
            fanwire_connect(member->context, rank, 0);
}

static void watch(struct sender *sender)
{
    struct cast_member *member = sender->member;
    bool formed = false;

    while (!cast_wait(member, is_over, sender)) {
        double delivered = (double)sender->outbox.bytes_delivered;
        double filled = (double)sender->outbox.bytes_filled;

        cast_progress_update(&sender->progress,
                             filled > delivered ? delivered / filled : filled > 0);
        if (!formed && delivered > 0)
            keep_an_eye_on_all(member);
        formed = delivered > 0;
    }
    if (member->ring.broken)
        cast_say("%s", member->ring.cause.text);
}

static const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

static void summarize(const struct sender *sender)
{
    const struct cast_source *source = &sender->source;
    uint32_t members = sender->member->roll.size;
    uint64_t skipped = source->skipped_files;
    uint64_t files = source->files - skipped;
    double bytes = (double)(source->bytes - source->skipped_bytes);
    double seconds = cli_now() - sender->member->start;

    printf("cast %" PRIu64 " file%s, %s, to %u member%s in %.2f s (%s/s)", files, plural(files),
           cli_bytes(bytes).text, members, plural(members), seconds,
           cli_bytes(bytes / seconds).text);
    if (skipped)
        printf("; skipped %" PRIu64 " file%s, %s, that every member had", skipped, plural(skipped),
               cli_bytes((double)source->skipped_bytes).text);
    putchar('\n');
}

static bool conclude(const struct sender *sender, bool cut_short)
{
    const struct cast_roll *roll = &sender->member->roll;
    uint32_t missing = roll->size - roll->counts[CAST_COMPLETE];
    char *lacking;

    if (!missing && (sender->source.error.text[0] || cut_short))
        return false;
    if (!missing) {
        summarize(sender);
        return true;
    }
    lacking = cast_roll_lacking(roll);
    cast_say("%u of %u members did not confirm a complete copy: rank%s %s", missing, roll->size,
             plural(missing), lacking ? lacking : "unknown");
    free(lacking);
    return false;
}

bool cast_send(struct cast_member *member, const char *path)
{
    struct sender sender = {.member = member, .source = {.path = path, .fd = -1}};
    struct fanwire_group_params params = {
        .completion = on_completion,
        .failure = on_failure,
        .user = &sender,
        .delivered = on_delivered,
        .reread = on_reread,
        .membership = on_membership,
    };
    bool reading, cut_short, succeeded;
    pthread_t reader;

    open_source(&sender, member->unpacker.path);
    member->listening = member->started = true;
    cast_outbox_open(&sender.outbox, &member->ring, member->context, &params, &sender.source);
    if (!sender.source.error.text[0])
        cast_progress_start(&sender.progress, &sender.source);
    reading = cast_start_thread(member, &reader, read_source, &sender);
    if (sender.writes) {
        cast_start_writer(
            member, (struct cast_supply){&sender.outbox, cast_outbox_next, cast_outbox_release});
    } else {
        cast_outbox_release(&sender.outbox, true);
        cast_roll_mark(&member->roll, 0, CAST_COMPLETE);
    }

    watch(&sender);

    cut_short = member->ring.broken && !sender.reader_done;
    sender.source.stop = true;
    cast_ring_break(&member->ring, "the cast is over");
    cast_roll_close(&member->roll);
    if (reading)
        pthread_join(reader, NULL);
    cast_join_writer(member);
    cast_progress_stop(&sender.progress);
    succeeded = conclude(&sender, cut_short);
    cast_outbox_close(&sender.outbox);
    cast_source_close(&sender.source);
    return succeeded;
}
