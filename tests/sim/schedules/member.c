/* The program that each member runs. */
#include "schedule.h"

static void on_completion(void *user, const struct fanwire_object *info,
                          const struct fanwire_result *result)
{
    struct member *member = user;
    struct object *object = check_object(member, info);

    if (object->stream == member->seat->stream)
        sender_on_completion(member, object, info, result);
    else
        receiver_on_completion(member, object, info, result);
}

static void on_failure(void *user, const struct fanwire_result *result)
{
    sim_say(SIM_STORY, "hears of a failure (%s, suspect %u): %s", fanwire_strerror(result->status),
            result->suspect, result->message);
    run.tally->reports++;
    run.active_at = sim.now;
    check_report(user, result);
    faults_cue(NEWS);
}

static void on_membership(void *user, const struct fanwire_member *news)
{
    static const char *const states[] = {"is healthy", "lags", "has left", "has failed"};
    const struct member *member = user;

    if (member->left || (size_t)news->state >= COUNT(states))
        sim_fail("a membership callback comes after the group's end, or with state %d",
                 news->state);
    sim_say(member->seat->stream ? SIM_STORY : SIM_DEBUG, "hears that member %u %s", news->id,
            states[news->state]);
    faults_cue(NEWS);
}

void member_observe(struct member *member)
{
    if (!member->group || member->leaving || member->status)
        return;
    if (!member->formed && fanwire_group_members(member->group, NULL, 0)) {
        member->formed = true;
        member->owed_from = run.streams[0].sent;
        sim_say(SIM_DEBUG, "member %u is in the group", member->seat->id);
    }
    if ((member->status = fanwire_group_status(member->group))) {
        sim_say(SIM_STORY, "the group has stopped for member %u: %s", member->seat->id,
                fanwire_last_error());
        check_status(member);
    }
}

bool member_may_register(struct member *member, struct buffer *buffer, unsigned rights)
{
    if (buffer->count > 1 || chance(&member->random, 55))
        return false;
    MUST(fanwire_region_register(member->context, &(struct iovec){buffer->memory, buffer->size}, 1,
                                 rights, &buffer->region));
    return true;
}

/* The other regions stay, and with them the keys that a stale write could use. */
void member_retire(struct member *member, struct buffer *buffer)
{
    if (!buffer || buffer->retired)
        return;
    buffer_retire(buffer);
    if (buffer->region && chance(&member->random, 40))
        member->spent = buffer;
}

static void open_context(struct member *member)
{
    fanwire_config *config = context_configure(member->seat->id);

    context_set(config, "timeout", "%juus", (uintmax_t)(run.timeout / US));
    context_set(config, "start_timeout", "%juus", (uintmax_t)(run.start_timeout / US));
    context_set(config, "patience", "%juus", (uintmax_t)(run.patience / US));
    for (size_t i = 0; i < run.seat_count; i++)
        context_add_member(config, run.ids[i], i);
    member->context = context_open(config);
}

static void create_group(struct member *member)
{
    const struct stream *stream = member->founder ? member->seat->stream : NULL;
    struct fanwire_group_params params = {.size = sizeof(params),
                                          .number = 7,
                                          .members = run.ids,
                                          .count = run.listed_count,
                                          .flags = run.flags,
                                          .depth = run.depth,
                                          .algorithm = run.algorithm,
                                          .block_size = run.block_size,
                                          .failure = on_failure,
                                          .membership = on_membership,
                                          .user = member};

    if (member->joins)
        params.flags |= FANWIRE_GROUP_JOIN;
    if (!member->broadcasts) {
        params.incoming = receiver_on_incoming;
        params.completion = on_completion;
        params.delivered = stream && stream->hears_delivered ? sender_on_delivered : NULL;
        params.reread = stream && stream->rereads ? sender_on_reread : NULL;
    }
    sim_say(member->founder && !member->broadcasts ? SIM_DEBUG : SIM_STORY, "%s the group%s",
            member->joins ? "joins" : "creates", member->broadcasts ? ", to broadcast" : "");
    MUST(fanwire_group_create(member->context, &params, &member->group));
    if (chance(&member->random, 15) && !fanwire_group_flush(member->group) &&
        !fanwire_group_members(member->group, NULL, 0))
        sim_fail("a flush has returned before the group formed");
}

static void take_part(struct member *member)
{
    while (member_observe(member), !member->must_leave && !member->process->dead) {
        uint64_t deadline = sender_act(member);

        deadline = least(deadline, receiver_act(member));
        if (member->spent) {
            fanwire_region *region = member->spent->region;

            member->spent = NULL;
            fanwire_region_free(region);
        } else if (!member->must_leave && !member->process->dead) {
            context_turn(member->context, deadline);
        }
    }
}

static void close_context(struct member *member)
{
    sim_say(SIM_DEBUG, "closes its context");
    fanwire_close(member->context);
    member->context = NULL;
}

static void leave(struct member *member)
{
    const char *unfinished;

    if (member == ROOT && run.stream_count == 1 && chance(&member->random, 40))
        fanwire_group_flush(member->group);
    member_observe(member);
    member->leaving = true;
    member->left_unformed = !member->formed;
    sim_say(member->process->dead || run.finale ? SIM_DEBUG : SIM_STORY, "leaves");
    if (member->successor || chance(&member->random, 50)) {
        fanwire_group_destroy(member->group);
        member->left = true;
        receiver_release_views(member);
    } else {
        receiver_release_views(member);
        close_context(member);
    }
    member->left = true;
    if ((unfinished = check_unfinished(member)))
        sim_fail("the group is gone, but %s", unfinished);
}

static void body(struct sim_process *process)
{
    struct member *member = CONTAINER(process, struct member, own_process);

    for (open_context(member);; member = member->successor) {
        uint64_t until = sim.now + member->pause;

        while (sim_clock(process) < until)
            context_turn(member->context, until);
        create_group(member);
        take_part(member);
        leave(member);
        if (!member->successor)
            break;
        member->successor->context = member->context;
    }
    if (member->context)
        close_context(member);
    run.active_at = sim.now;
}

static void start(struct sim_timer *timer)
{
    struct member *member = CONTAINER(timer, struct member, start);

    /* From now on, what is sent to an earlier process at this address is answered with a reset. */
    member->process->node->silent = false;
    sim_rewire();
    sim_spawn(member->process);
    run.active_at = sim.now;
}

void member_start(struct member *member, uint64_t at)
{
    struct sim_process *process = member->process = &member->own_process;
    unsigned lives = 0;

    FOR_MEMBERS (other)
        lives += other->seat == member->seat && other != member;
    snprintf(process->name, sizeof(process->name), "%u%.*s", member->seat->id, lives, "''''''''");
    process->node = &sim.nodes[member->seat - run.seats];
    process->body = body;
    member->start.fire = start;
    sim_timer_set(&member->start, at);
}

struct member *member_new(struct seat *seat)
{
    struct member *member = run.members[run.member_count++] = sim_allocate(sizeof(*member));
    uint64_t *random = &member->random;

    member->seat = seat;
    member->random = sim_random(&run.random);
    member->founder = seat->listed && !seat->late && !seat->member;
    member->joins = !seat->listed || (seat->member && chance(random, 50));
    member->broadcasts = run.allows_broadcast && member->founder && chance(random, 50);
    member->slowness = chance(random, 15) ? 50 : 0;
    member->reluctance = chance(random, 15) ? 40 : 0;
    member->answer_at = NEVER;
    for (size_t i = 0; i < MAX_STREAMS; i++)
        member->first_seen[i] = MAX_OBJECTS;
    return seat->member = member;
}

void member_dismiss(struct member *member)
{
    member->must_leave = true;
    sim_wake(member->process);
}
