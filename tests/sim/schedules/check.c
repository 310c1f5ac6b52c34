/* What the library has promised, and what excuses it. */
#include "schedule.h"

#include <stdarg.h>

#define FOR_SEATS(each) \
    for (const struct seat *(each) = run.seats; (each) < run.seats + run.seat_count; (each)++)

/* ---- Excuses --------------------------------------------------------------------------------- */

/* A heartbeat may be an eighth of the timeout old when the silence begins. */
static bool may_lose_touch(const struct seat *a, const struct seat *b)
{
    return a != b && a->outage + b->outage + a->parted[b - run.seats] > run.timeout * 3 / 5;
}

/* It may be given up, though it lives: some sender may have been unable to reach it. */
static bool is_at_risk(const struct seat *seat)
{
    bool rootless = ROOT->process->dead || ROOT->leaving;

    for (size_t i = 0; i < run.stream_count && seat != run.seats; i++) {
        const struct seat *sender = run.streams[i].seat;
        /* While there is a root, nobody takes the word of a sender that was itself away. */
        bool believed = !i || rootless || !sender->written_off || seat->parted[sender - run.seats];

        if (believed && may_lose_touch(seat, sender))
            return true;
    }
    return false;
}

static bool is_cut_off(const struct seat *seat)
{
    FOR_SEATS (other)
        if (may_lose_touch(seat, other))
            return true;
    return false;
}

static bool may_lose_a_relay(void)
{
    FOR_MEMBERS (member)
        if (member->process->dead || member->seat->outage || is_at_risk(member->seat))
            return true;
    return false;
}

static bool is_in_trouble(const struct member *member)
{
    return member->process->dead || member->leaving || is_at_risk(member->seat);
}

/* How often its id may be reported. One that leaves before it is in may never have been met. */
static unsigned possible_failures(const struct seat *seat)
{
    unsigned count = seat->late;

    /* In a strict group, whichever end of a sender's broken link speaks first is believed. */
    if (seat->stream && run.flags & FANWIRE_GROUP_STRICT && is_cut_off(seat))
        count = 1;
    FOR_MEMBERS (member)
        if (member->seat == seat)
            count += member->process->dead || member->left_unformed || is_at_risk(seat) ||
                     (member->status && !member->formed);
    return count;
}

static bool group_may_stop(void)
{
    if (is_in_trouble(ROOT))
        return true;
    if (!(run.flags & FANWIRE_GROUP_STRICT))
        return false;
    FOR_MEMBERS (member)
        if (is_in_trouble(member))
            return true;
    FOR_SEATS (seat)
        if (seat->late)
            return true;
    return false;
}

static bool may_stop(const struct member *member)
{
    bool forsaken = member == ROOT; /* by all who are left */

    FOR_MEMBERS (other)
        forsaken &= other == member || is_in_trouble(other) || !other->formed;
    return forsaken || is_in_trouble(member) || group_may_stop();
}

static const struct member *sender_of(const struct stream *stream)
{
    FOR_MEMBERS (member)
        if (member->seat == stream->seat)
            return member;
    abort();
}

static bool may_be_skipped(const struct object *object)
{
    return object->cancelled || object->reread_failed ||
           (run.flags & FANWIRE_GROUP_LATEST_ONLY && object->id + 1 < object->stream->sent) ||
           is_in_trouble(sender_of(object->stream));
}

/* One that may have missed the forming is owed what a joiner is. */
static bool has_been_there(const struct member *member)
{
    return member->founder && !is_at_risk(member->seat);
}

static bool is_owed(const struct member *member, const struct object *object)
{
    size_t stream = object->stream - run.streams;

    return object->stream != member->seat->stream &&
           (has_been_there(member) || object->id >= member->first_seen[stream] ||
            (!stream && member->formed && object->id >= member->owed_from));
}

/* ---- What must never happen ------------------------------------------------------------------ */

struct copy *copy_of(struct member *member, const struct object *object)
{
    return &member->copies[object->stream - run.streams][object->id];
}

struct object *check_object(const struct member *member, const struct fanwire_object *info)
{
    struct stream *stream = run.streams;

    if (member->left)
        sim_fail("a callback comes after the group has been destroyed");
    while (stream->seat->id != info->sender && stream + 1 < run.streams + run.stream_count)
        stream++;
    if (stream->seat->id != info->sender || info->id >= stream->sent ||
        info->group != member->group || info->length != stream->objects[info->id].length ||
        info->tag != (sender_of(stream)->broadcasts ? 0 : ~info->id))
        sim_fail("object %ju of %u, with %ju bytes and tag %#jx, was never sent",
                 (uintmax_t)info->id, info->sender, (uintmax_t)info->length, (uintmax_t)info->tag);
    return &stream->objects[info->id];
}

void check_status(const struct member *member)
{
    if (!may_stop(member))
        sim_fail("the group has stopped for member %u, which is alive and reachable: %s",
                 member->seat->id, fanwire_last_error());
}

void check_report(struct member *member, const struct fanwire_result *result)
{
    const struct seat *seat = run.seats;
    unsigned possible, count;

    if (member->left || !result->status)
        sim_fail("a failure is reported after the group's end, or without an error");
    while (seat->id != result->suspect && seat + 1 < run.seats + run.seat_count)
        seat++;
    if (member->process->dead || is_at_risk(member->seat) ||
        (seat == member->seat && is_cut_off(seat))) {
        member->reports[seat - run.seats] += seat->id == result->suspect;
        return;
    }
    if (seat->id != result->suspect || result->status == FANWIRE_ERR_PEER_LEFT) {
        if (!group_may_stop())
            sim_fail("the group is said to stop, for no reason");
        return;
    }
    /* One that comes after the root has gone, or loses its relay then, cannot tell how it went. */
    if (seat == run.seats && ROOT->leaving && (!member->formed || may_lose_a_relay()))
        return;
    /* Cut off while the group forms, it may still join, and then fail again. */
    if (result->status == FANWIRE_ERR_TIMEOUT && is_at_risk(seat))
        member->absentees |= 1U << (seat - run.seats);
    possible = possible_failures(seat) + (member->absentees >> (seat - run.seats) & 1);
    /*
     * One that has closed looks dead to a sender that first calls it then. Another sender may do so
     * before the root's word reaches it; and the root, if the goodbye fell into an outage.
     */
    if (((member != ROOT && member->seat->stream) || seat->outage) && seat->member &&
        seat->member->leaving && !seat->member->context)
        possible++;
    count = ++member->reports[seat - run.seats];
    if (!possible)
        sim_fail("member %u is reported as failed, but it %s", seat->id,
                 seat->member && seat->member->leaving ? "has left in good order"
                                                       : "is alive and reachable");
    if (count > possible)
        sim_fail("member %u is reported as failed %u times", seat->id, count);
}

static bool is_vouched_for(const struct member *member, const struct object *object)
{
    return member->founder && object->holders >> (member->seat - run.seats) & 1;
}

void check_receiver_error(const struct member *member, const struct object *object,
                          const struct fanwire_result *result)
{
    if (is_in_trouble(member) || object->cancelled)
        return;
    if (is_vouched_for(member, object))
        sim_fail("object %ju fails (%s), but its sender was told that this member has it",
                 (uintmax_t)object->id, result->message);
    if (!may_stop(member) && !may_be_skipped(object))
        sim_fail("object %ju fails for no reason: %s", (uintmax_t)object->id, result->message);
}

void check_sender_error(const struct object *object, const struct fanwire_result *result)
{
    if (!may_stop(sender_of(object->stream)) &&
        !(object->cancelled && !object->delivered && result->status == FANWIRE_ERR_CANCELLED))
        sim_fail("its object %ju fails for no reason: %s", (uintmax_t)object->id, result->message);
}

/* Its completion may be yet to come, so the bytes decide. */
static bool holds(const struct copy *copy, const struct object *object)
{
    if (copy->state == ACCEPTED)
        return !copy->buffer || buffer_compare(copy->buffer, object->bytes) == object->length;
    return copy->state == DECLINED || copy->held;
}

void check_lacking(struct object *object, const struct fanwire_object *info)
{
    FOR_MEMBERS (member) {
        const struct copy *copy = copy_of(member, object);
        bool listed = false, safe = has_been_there(member) && !may_stop(member) &&
                                    !may_lose_touch(member->seat, object->stream->seat) &&
                                    !is_at_risk(object->stream->seat);

        if (member->seat == object->stream->seat)
            continue;
        for (size_t i = 0; i < info->lacking_count; i++)
            listed |= info->lacking[i] == member->seat->id;
        if (listed && safe && !may_be_skipped(object))
            sim_fail("member %u is said to lack it, for no reason", member->seat->id);
        if (listed || !(safe || (copy->state != UNSEEN && !member->broadcasts)))
            continue;
        /* The list has ids, so it may speak of the member's successor. */
        if (!holds(copy, object) && member == member->seat->member)
            sim_fail("member %u does not hold it, and is not in `lacking`", member->seat->id);
        object->holders |= (uint32_t)safe << (member->seat - run.seats);
    }
}

/* ---- What must happen in the end ------------------------------------------------------------- */

PRINTF(1) static const char *text(const char *format, ...)
{
    static char lines[2][256];
    static unsigned turn;
    char *line = lines[turn++ % 2]; /* so that one text can quote the last */
    va_list args;

    va_start(args, format);
    vsnprintf(line, sizeof(lines[0]), format, args);
    va_end(args);
    return line;
}

const char *check_unfinished(const struct member *member)
{
    const struct stream *own = member->founder ? member->seat->stream : NULL;

    if (own && own->completed < own->sent)
        return text("its own object %zu is not complete", own->completed);
    for (size_t i = 0; i < run.stream_count; i++)
        for (size_t id = 0; id < run.streams[i].count; id++)
            if (member->copies[i][id].state == OFFERED || member->copies[i][id].state == ACCEPTED)
                return text("object %zu of %u is not complete", id, run.streams[i].seat->id);
    return NULL;
}

static const char *missing_object(struct member *member)
{
    for (const struct stream *it = run.streams; it < run.streams + run.stream_count; it++) {
        for (const struct object *object = it->objects; object < it->objects + it->sent; object++)
            if (copy_of(member, object)->state == UNSEEN && is_owed(member, object) &&
                !may_be_skipped(object) && !may_lose_touch(member->seat, it->seat))
                return text("object %ju of %u has not come", (uintmax_t)object->id, it->seat->id);
        if (sender_of(it) == member && it->sent < it->count)
            return text("object %zu cannot be sent", it->sent);
    }
    return NULL;
}

static const char *missing_report(const struct member *member)
{
    FOR_SEATS (seat) {
        bool failed = seat->listed && !seat->member;

        FOR_MEMBERS (other)
            failed |= other->seat == seat && (other->founder || member == ROOT) &&
                      (other->must_be_reported || ROOT->reports[seat - run.seats]);
        if (failed && run.flags & FANWIRE_GROUP_STRICT)
            return text("the strict group goes on without member %u", seat->id);
        if (failed && !member->reports[seat - run.seats])
            return text("the failure of member %u has not been reported", seat->id);
    }
    return NULL;
}

static const char *outstanding_at(struct member *member)
{
    const char *amiss;

    if (member->process->dead || member->must_leave)
        return member->process->ended || (member->left && member->successor) ? NULL
                                                                             : "it cannot leave";
    if (!member->formed && !member->status)
        return "the group has neither formed nor stopped";
    if (!run.finale)
        return NULL;
    if ((amiss = check_unfinished(member)) || member->status)
        return amiss;
    if (ROOT->process->dead || ROOT->leaving || ROOT->status)
        return run.flags & FANWIRE_GROUP_ANY_SENDER ? NULL : "the group goes on without its sender";
    if ((amiss = missing_object(member)) || !has_been_there(member))
        return amiss;
    return missing_report(member);
}

const char *check_outstanding(void)
{
    FOR_MEMBERS (member)
        member_observe(member);
    FOR_MEMBERS (member) {
        const char *amiss = outstanding_at(member);

        if (amiss)
            return text("at member %s, %s", member->process->name, amiss);
    }
    return NULL;
}
