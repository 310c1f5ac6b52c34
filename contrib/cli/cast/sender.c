/* Rank 0: reads SRC, and stays until it knows how the cast has ended for everyone. */
#include "member.h"

#include "contrib/cli/cli.h"
#include "progress.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static uint8_t *take(void *ring)
{
    return cast_ring_take(ring);
}

static void give(void *ring, size_t length, bool last)
{
    cast_ring_give(ring, length, last);
}

static void note(void *ring, const char *message)
{
    (void)ring;
    cast_say("%s", message);
}

struct sender {
    struct cast_member *member;
    struct cast_source source;
    struct cast_progress progress;
};

static void *read_source(void *argument)
{
    struct sender *sender = argument;
    struct cast_sink sink = {&sender->member->ring, take, give, note};

    cast_pack(&sender->source, &sink);
    return NULL;
}

/* Returns whether DST is SRC itself. An error is left in the source, for the stream to carry. */
static bool open_source(struct cast_source *source, const char *destination)
{
    if (cast_source_open(source))
        return false;
    if (cast_relate_path(destination, &source->identity) == CAST_SAME)
        return true;
    cast_check_outside(destination, &source->identity, &source->error);
    return false;
}

/* Once the whole stream is out, a member's end no longer stops the others. */
static void mark_the_gone(struct cast_member *member)
{
    const struct cast_ring *ring = &member->ring;

    for (uint32_t rank = 1; rank < member->roll.size; rank++) {
        struct fanwire_peer_info info = {.size = sizeof(info)};

        fanwire_peer_info(member->context, rank, &info);
        if ((info.status || rank == ring->suspect) &&
            cast_roll_mark(&member->roll, rank, CAST_FAILED))
            cast_say("rank %u is gone: %s", rank,
                     rank == ring->suspect ? ring->cause.text : fanwire_strerror(info.status));
    }
}

static bool was_cut_short(const struct cast_member *member)
{
    return member->interrupted || (member->ring.broken && !member->ring.all_delivered);
}

static bool is_over(const struct cast_member *member)
{
    const struct cast_roll *roll = &member->roll;

    if (was_cut_short(member))
        return member->ring.no_writer || member->writer_done;
    if (roll->counts[CAST_PENDING])
        return false;
    /* If nobody can write, there is no point in sending the rest. */
    return member->ring.all_delivered ||
           (roll->counts[CAST_FAILED] && roll->counts[CAST_COMPLETE] == member->ring.no_writer);
}

static void watch(struct sender *sender)
{
    struct cast_member *member = sender->member;
    const struct cast_ring *ring = &member->ring;

    while (!cast_wait(member, is_over)) {
        double delivered = (double)ring->bytes_delivered;
        double filled = (double)ring->bytes_filled;

        cast_progress_update(&sender->progress,
                             filled > delivered ? delivered / filled : filled > 0);
        if (ring->all_delivered && ring->broken)
            mark_the_gone(member);
    }
    if (was_cut_short(member))
        cast_say("%s", ring->cause.text);
}

static bool conclude(const struct sender *sender)
{
    const struct cast_roll *roll = &sender->member->roll;
    uint32_t complete = roll->counts[CAST_COMPLETE];
    double seconds = cli_now() - sender->member->start;
    double bytes = (double)sender->source.bytes;
    uint64_t files = sender->source.files;
    char *lacking;

    if (complete == roll->size && !sender->source.error.text[0]) {
        printf("cast %" PRIu64 " file%s, %s, to %u member%s in %.2f s (%s/s)\n", files,
               files == 1 ? "" : "s", cli_bytes(bytes).text, complete, complete == 1 ? "" : "s",
               seconds, cli_bytes(bytes / seconds).text);
        return true;
    }
    if (complete == roll->size)
        return false;
    lacking = cast_roll_lacking(roll);
    cast_say("%u of %u members did not confirm a complete copy: rank%s %s", roll->size - complete,
             roll->size, roll->size - complete == 1 ? "" : "s", lacking ? lacking : "unknown");
    free(lacking);
    return false;
}

bool cast_send(struct cast_member *member, const char *path)
{
    struct sender sender = {.member = member, .source = {.path = path, .fd = -1}};
    struct cast_ring *ring = &member->ring;
    pthread_t reader;
    bool reading;

    cast_ring_open(ring, member->context, open_source(&sender.source, member->unpacker.path));
    if (!sender.source.error.text[0])
        cast_progress_start(&sender.progress, &sender.source);
    reading = cast_start_thread(member, &reader, read_source, &sender);
    if (ring->no_writer)
        cast_roll_mark(&member->roll, 0, CAST_COMPLETE);
    else
        cast_start_writer(member);

    watch(&sender);

    sender.source.stop = true;
    cast_ring_break(ring, FANWIRE_NOBODY, "the cast is over");
    if (reading)
        pthread_join(reader, NULL);
    cast_join_writer(member);
    cast_progress_stop(&sender.progress);
    cast_source_close(&sender.source);
    return conclude(&sender);
}
