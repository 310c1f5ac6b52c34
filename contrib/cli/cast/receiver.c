/* Every rank but 0: gives each segment a slot, and leaves as soon as rank 0 knows how it has ended.
 */
#include "member.h"

static const char missed[] =
    "this member has lagged, and rank 0 cannot read the source again as it was";

struct receiver {
    struct cast_member *member;
    struct cast_ring *ring;
    size_t lengths[CAST_SLOTS];
    uint64_t announced, accepted;
};

static uint64_t offset_of(uint64_t segment)
{
    return segment % CAST_SLOTS * CAST_MAX_SEGMENT;
}

/*
 * Gives the announced segments the slots that are free, and drops the lock that it is called with.
 * While there is none the library sets this member aside, and the others go on.
 */
static void accept_and_unlock(struct receiver *receiver)
{
    struct cast_ring *ring = receiver->ring;
    uint64_t first = receiver->accepted;
    uint64_t end = ring->emptied + CAST_SLOTS;

    if (end > receiver->announced)
        end = receiver->announced;
    receiver->accepted = end;
    pthread_mutex_unlock(&ring->lock);
    for (uint64_t id = first; id < end; id++) {
        fanwire_status status =
            fanwire_group_accept_region(&(struct fanwire_object){.group = ring->group, .id = id},
                                        ring->region, offset_of(id), NULL);

        if (status)
            cast_ring_break(ring, status == FANWIRE_ERR_CANCELLED ? missed : fanwire_last_error());
    }
}

static void on_incoming(void *user, const struct fanwire_object *object)
{
    struct receiver *receiver = user;
    struct cast_ring *ring = receiver->ring;

    receiver->member->started = true;
    if (object->length > CAST_MAX_SEGMENT || object->sender != 0)
        cast_ring_break(ring, "rank 0 is not running this version of cast");
    else if (object->id != receiver->announced)
        cast_ring_break(ring, receiver->announced
                                  ? missed
                                  : "it had begun before this member started; cast again");
    pthread_mutex_lock(&ring->lock);
    if (!ring->broken)
        receiver->announced++;
    accept_and_unlock(receiver);
}

static void on_completion(void *user, const struct fanwire_object *object,
                          const struct fanwire_result *result)
{
    struct receiver *receiver = user;
    struct cast_ring *ring = receiver->ring;

    if (result->status) {
        cast_ring_poll(ring);
        cast_ring_break(ring, result->status == FANWIRE_ERR_CANCELLED ? missed : result->message);
        return;
    }
    pthread_mutex_lock(&ring->lock);
    if (!ring->broken) {
        receiver->lengths[ring->filled % CAST_SLOTS] = object->length;
        cast_ring_count_filled(ring, object->tag == CAST_TAG_LAST);
    }
    cast_ring_unlock_changed(ring);
}

static const uint8_t *next(void *user, size_t *length, struct cast_error *)
{
    struct receiver *receiver = user;
    struct cast_ring *ring = receiver->ring;
    const uint8_t *segment;

    pthread_mutex_lock(&ring->lock);
    segment = cast_ring_await(ring) ? ring->memory + offset_of(ring->emptied) : NULL;
    *length = receiver->lengths[ring->emptied % CAST_SLOTS];
    pthread_mutex_unlock(&ring->lock);
    return segment;
}

static void release(void *user, bool last)
{
    struct receiver *receiver = user;

    if (last)
        return;
    pthread_mutex_lock(&receiver->ring->lock);
    receiver->ring->emptied++;
    accept_and_unlock(receiver);
}

void cast_receiver_hear(struct cast_member *member, const struct cast_word *word)
{
    member->started = true;
    if (word && word->kind == CAST_WORD_NOTED)
        member->excused = true;
    else if (word && word->kind == CAST_WORD_CUT_OFF)
        cast_ring_break(&member->ring, missed);
    else
        cast_ring_break(&member->ring, "rank 0 is not running this version of cast");
}

static bool may_leave(void *argument)
{
    const struct cast_member *member = argument;

    return member->writer_done && (member->excused || member->ring.stopped);
}

bool cast_receive(struct cast_member *member)
{
    struct receiver receiver = {.member = member, .ring = &member->ring};
    struct fanwire_group_params params = {
        .incoming = on_incoming,
        .completion = on_completion,
        .user = &receiver,
    };

    cast_ring_open(&member->ring, member->context, &params, CAST_SLOTS);
    member->listening = true;
    cast_start_writer(member, (struct cast_supply){&receiver, next, release});
    while (!cast_wait(member, may_leave, member))
        continue;
    cast_join_writer(member);
    cast_ring_close(&member->ring);
    return member->complete;
}
