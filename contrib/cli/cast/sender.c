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

static void mark_the_gone(struct cast_member *member)
{
    for (uint32_t rank = 1; rank < member->roll.size; rank++) {
        fanwire_status status = FANWIRE_OK;

        if (member->roll.outcomes[rank] == CAST_PENDING)
            status = cast_peer_status(member, rank);
        if (status && cast_roll_mark(&member->roll, rank, CAST_FAILED))
            cast_say("rank %u is gone: %s", rank, fanwire_strerror(status));
    }
}

static bool is_over(struct cast_member *member)
{
    const struct cast_ring *ring = &member->ring;
    const struct cast_roll *roll = &member->roll;

    if (member->interrupted)
        return true;
    /* Whoever has the whole stream finishes alone, and is worth waiting for. */
    if (ring->broken && !ring->all_delivered)
        return ring->no_writer || member->writer_done;
    return !roll->counts[CAST_PENDING] && (ring->all_delivered || !roll->counts[CAST_COMPLETE]);
}

static void watch(struct sender *sender)
{
    struct cast_member *member = sender->member;
    const struct cast_ring *ring = &member->ring;
    double checked = cli_now();

    while (!is_over(member)) {
        uint64_t delivered = ring->bytes_delivered;
        uint64_t filled = ring->bytes_filled;

        cast_progress_update(&sender->progress,
                             filled > delivered ? (double)delivered / (double)filled : filled > 0);
        cast_sleep(member);
        if (ring->all_delivered && cli_now() - checked > 0.05) {
            mark_the_gone(member);
            checked = cli_now();
        }
    }
}

/* Members that the library has nothing to tell, between two segments, learn the cause from us. */
static void give_up(struct cast_member *member)
{
    const struct cast_ring *ring = &member->ring;

    cast_say("%s", ring->cause.text);
    for (uint32_t rank = 1; ring->bytes_delivered && rank < member->roll.size; rank++)
        if (member->roll.outcomes[rank] == CAST_PENDING && rank != ring->suspect)
            cast_tell(member, rank, CAST_FAILED, ring->cause.text);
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

    ring->no_writer = open_source(&sender.source, member->unpacker.path);
    cast_ring_open(ring, member->context);
    if (!sender.source.error.text[0])
        cast_progress_start(&sender.progress, &sender.source);
    reading = cast_start_thread(member, &reader, read_source, &sender);
    if (ring->no_writer)
        cast_roll_mark(&member->roll, 0, CAST_COMPLETE);
    else
        cast_start_writer(member);

    watch(&sender);

    if (ring->broken && (member->interrupted || !ring->all_delivered))
        give_up(member);
    sender.source.stop = true;
    cast_ring_break(ring, FANWIRE_NOBODY, "the cast is over");
    if (reading)
        pthread_join(reader, NULL);
    cast_join_writer(member);
    cast_progress_stop(&sender.progress);
    cast_source_close(&sender.source);
    return conclude(&sender);
}
