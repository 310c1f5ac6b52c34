/* What a member does as a receiver. */
#include "schedule.h"

#define NAME "object %ju of %u"
#define NAMED(object) (uintmax_t)(object)->id, (object)->stream->seat->id

static void note_offer(struct member *member, struct object *object)
{
    size_t stream = object->stream - run.streams;

    if (object->id < member->next_offer[stream])
        sim_fail(NAME " is announced twice or out of order", NAMED(object));
    member->next_offer[stream] = object->id + 1;
    member->first_seen[stream] = least(member->first_seen[stream], object->id);
    copy_of(member, object)->state = OFFERED;
    if (!object->announced)
        faults_cue(ANNOUNCEMENT);
    object->announced = true;
}

static fanwire_status accept_into_buffer(struct member *member, struct copy *copy)
{
    struct buffer *buffer = copy->buffer =
        buffer_new(copy->info.length, spread(&member->random, 1, MAX_RANGES + 1), &member->random);
    struct iovec ranges[MAX_RANGES];

    if (member_may_register(member, buffer, FANWIRE_WRITE))
        return fanwire_group_accept_region(&copy->info, buffer->region,
                                           (uint8_t *)buffer->ranges->iov_base - buffer->memory,
                                           copy);
    memcpy(ranges, buffer->ranges, sizeof(ranges));
    ranges[buffer->count - 1].iov_len += below(&member->random, 2); /* room that must stay unused */
    return fanwire_group_accept(&copy->info, ranges, buffer->count, copy);
}

static void answer(struct member *member, struct copy *copy)
{
    struct object *object = check_object(member, &copy->info);
    bool declines = chance(&member->random, member->reluctance);
    struct fanwire_result result = {.message = fanwire_last_error()};

    copy->wants_view = chance(&member->random, run.favours_views ? 75 : 6);
    sim_say(declines || copy->answer_at ? SIM_STORY : SIM_DEBUG, "%s " NAME "%s",
            declines           ? "declines"
            : copy->wants_view ? "accepts a view of"
                               : "accepts",
            NAMED(object), copy->answer_at ? ", late" : "");
    result.status = declines           ? fanwire_group_decline(&copy->info)
                    : copy->wants_view ? fanwire_group_accept_view(&copy->info, copy)
                                       : accept_into_buffer(member, copy);
    copy->state = declines ? DECLINED : ACCEPTED;
    copy->refused = result.status;
    if (result.status)
        check_receiver_error(member, object, &result);
    run.active_at = sim.now;
}

void receiver_on_incoming(void *user, const struct fanwire_object *info)
{
    struct member *member = user;
    struct object *object = check_object(member, info);
    struct copy *copy = copy_of(member, object);

    note_offer(member, object);
    copy->info = *info;
    if (member->leaving)
        return;
    if (!chance(&member->random, member->slowness)) {
        answer(member, copy);
        return;
    }
    copy->answer_at =
        sim.now + (chance(&member->random, 50)
                       ? spread(&member->random, US, run.pace)
                       : spread(&member->random, run.patience / 2, run.timeout * 3 / 2));
    member->answer_at = least(member->answer_at, copy->answer_at);
}

static void check_view(const struct copy *copy, const struct object *object)
{
    if (object->length && (!copy->view || memcmp(copy->view, object->bytes, object->length) != 0))
        sim_fail("the view of " NAME " is missing or has wrong bytes", NAMED(object));
}

static void settle(struct member *member, struct object *object,
                   const struct fanwire_result *result)
{
    struct copy *copy = copy_of(member, object);
    size_t right = copy->buffer ? buffer_compare(copy->buffer, object->bytes) : object->length;

    sim_say(result->status ? SIM_STORY : SIM_DEBUG, "completes " NAME ": %s", NAMED(object),
            result->status ? result->message : "success");
    copy->held = copy->state == ACCEPTED && right == object->length;
    if (result->status)
        check_receiver_error(member, object, result);
    else if (copy->state != ACCEPTED || copy->refused)
        sim_fail(NAME " succeeds without having been accepted", NAMED(object));
    else if (right < object->length)
        sim_fail(NAME " has a wrong byte at %zu of %ju", NAMED(object), right,
                 (uintmax_t)object->length);
    else if (copy->wants_view)
        check_view(copy, object);
    copy->state = result->status ? FAILED : RECEIVED;
    member_retire(member, copy->buffer);
    run.tally->deliveries += !result->status;
    run.active_at = sim.now;
}

void receiver_on_completion(struct member *member, struct object *object,
                            const struct fanwire_object *info, const struct fanwire_result *result)
{
    size_t *next = &member->next_completion[object->stream - run.streams];
    struct copy *copy = copy_of(member, object);

    if (object->id < *next)
        sim_fail(NAME " completes twice or out of order", NAMED(object));
    *next = object->id + 1;
    if (copy->state == UNSEEN || (copy->state == DECLINED && !copy->refused))
        sim_fail(NAME " completes, though it was declined or never announced", NAMED(object));
    if (copy->state == ACCEPTED && !copy->refused && info->user != copy)
        sim_fail("the completion brings another `user` than the answer gave");
    copy->view = result->status ? NULL : info->view;
    settle(member, object, result);
    if (copy->view && chance(&member->random, 40)) {
        MUST(fanwire_view_release(member->context, copy->view));
        copy->view = NULL;
    }
}

/* Views must have outlasted whatever has happened since. Some are left to fanwire_close. */
void receiver_release_views(struct member *member)
{
    for (struct stream *stream = run.streams; stream < run.streams + run.stream_count; stream++) {
        for (struct object *it = stream->objects; it < stream->objects + stream->sent; it++) {
            const struct copy *copy = copy_of(member, it);

            if (copy->view)
                check_view(copy, it);
            if (copy->view && chance(&member->random, 70))
                MUST(fanwire_view_release(member->context, copy->view));
        }
    }
}

static void receive_broadcast(struct member *member, struct object *object)
{
    struct fanwire_result result = {.message = fanwire_last_error()};
    struct copy *copy = copy_of(member, object);

    member->next_offer[0]++;
    copy->state = ACCEPTED;
    copy->buffer = buffer_new(object->length, 1, &member->random);
    result.status =
        fanwire_broadcast(member->group, copy->buffer->ranges->iov_base, object->length);
    if (!result.status && !object->announced)
        faults_cue(ANNOUNCEMENT);
    object->announced |= !result.status;
    settle(member, object, &result);
}

uint64_t receiver_act(struct member *member)
{
    if (member->broadcasts && member != ROOT && !member->status &&
        member->next_offer[0] < run.streams[0].count - !run.finale) {
        receive_broadcast(member, &run.streams[0].objects[member->next_offer[0]]);
        return sim.now;
    }
    if (member->answer_at > sim.now)
        return member->answer_at;
    member->answer_at = NEVER;
    for (size_t i = 0; i < run.stream_count * MAX_OBJECTS; i++) {
        struct copy *copy = &member->copies[i / MAX_OBJECTS][i % MAX_OBJECTS];

        if (copy->state == OFFERED && copy->answer_at <= sim.now)
            answer(member, copy);
        else if (copy->state == OFFERED)
            member->answer_at = least(member->answer_at, copy->answer_at);
    }
    return member->answer_at;
}
