/* Multicast between real processes, when nothing fails. */
#include "job.h"

#include <poll.h>
#include <pthread.h>
#include <sys/mman.h>

enum { GUARD = 64, UNTOUCHED = 0xee };

typedef struct fanwire_group_params params;

static void broadcast_and_check(fanwire_group *group, bool sends, size_t length, uint64_t seed)
{
    uint8_t *data = sends ? job_pattern(length + GUARD, seed) : malloc(length + GUARD);

    if (!sends)
        memset(data, UNTOUCHED, length + GUARD);
    OK(fanwire_broadcast(group, data, length));
    CHECK(job_has_pattern(data, length, seed));
    CHECK(sends || job_is_all(data + length, GUARD, UNTOUCHED));
    free(data);
}

static fanwire_group *create(fanwire_context *context, params wanted)
{
    fanwire_group *group;

    wanted.size = sizeof(wanted);
    OK(fanwire_group_create(context, &wanted, &group));
    return group;
}

static void remember(void *user, const struct fanwire_object *object,
                     const struct fanwire_result *result)
{
    OK(result->status);
    *(struct fanwire_object *)user = *object;
}

static void each_schedule(const void *)
{
    enum { BLOCK = 40 * KIB };
    static const size_t lengths[] = {0,         1,     KIB,       KIB + 1,
                                     BLOCK - 1, BLOCK, BLOCK + 1, 9 * BLOCK + 7};
    fanwire_context *context = job_open(NULL, NULL);
    static struct fanwire_object last;

    for (int algorithm = FANWIRE_ALGORITHM_AUTO; algorithm <= FANWIRE_ALGORITHM_TREE; algorithm++) {
        fanwire_group *group = create(context, (params){.algorithm = algorithm,
                                                        .block_size = algorithm ? BLOCK : 0,
                                                        .completion = remember,
                                                        .user = &last});

        for (size_t i = 0; i < COUNT(lengths); i++)
            broadcast_and_check(group, !job_rank, lengths[i], algorithm * 100 + i);
        fanwire_group_destroy(group);
        CHECK(last.id == COUNT(lengths) - 1 && last.sender == 0 && last.length == lengths[last.id]);
        CHECK(!algorithm || ((int)last.algorithm == algorithm && last.block_size == BLOCK));
    }
    job_close(context);
}

static void every_schedule_delivers_every_size(void **)
{
    static const unsigned sizes[] = {1, 2, 3, 4, 7, 12};

    for (size_t i = 0; i < COUNT(sizes); i++)
        job_run(sizes[i], each_schedule, NULL);
}

static void count_bytes(const void *argument)
{
    const size_t block = 64 * KIB, blocks = 32;
    fanwire_context *context = job_open(NULL, "algorithm", argument, "block_size", "64k", NULL);
    fanwire_group *group = create(context, (params){});
    uint64_t sent = 0;

    broadcast_and_check(group, !job_rank, blocks * block, 1);
    for (uint32_t peer = 0; peer < job_size; peer++)
        sent += job_peer(context, peer).bytes_sent / block;
    job_board->counters[0] += (int)sent;
    /* A pipeline of five has two more steps than blocks, in which the sender repeats its last. */
    CHECK(job_rank || sent == (strcmp(argument, "sequential") ? blocks + 2 : 4 * blocks));
    job_meet(1);
    CHECK((size_t)job_board->counters[0] == blocks * (job_size - 1));
    job_close(context);
}

static void the_options_choose_the_schedule_and_no_block_is_sent_twice(void **)
{
    job_run(5, count_bytes, "binomial");
    job_run(5, count_bytes, "sequential");
}

/* Cuts a buffer into ranges of random lengths, some empty, that lie apart and backward in `store`.
 */
static size_t scatter(struct iovec *ranges, uint8_t *store, size_t length, size_t largest,
                      uint64_t seed)
{
    uint8_t *end = store + 2 * length;
    size_t count = 0;

    for (size_t left = length; left; left -= ranges[count++].iov_len) {
        size_t part = job_random(&seed) % 8 ? job_random(&seed) % largest : 0;

        part = part < left ? part : left;
        end -= part + (part > 0);
        ranges[count] = (struct iovec){end, part};
    }
    return count;
}

static void copy_ranges(const struct iovec *ranges, size_t count, uint8_t *flat, bool gather)
{
    for (size_t i = 0; i < count; flat += ranges[i++].iov_len)
        memcpy(gather ? flat : ranges[i].iov_base, gather ? ranges[i].iov_base : flat,
               ranges[i].iov_len);
}

struct scattered {
    struct iovec ranges[20000];
    size_t count;
    atomic_bool done;
};

static void accept_scattered(void *user, const struct fanwire_object *object)
{
    struct scattered *into = user;

    CHECK(object->tag == UINT64_MAX - 1 && !object->user);
    EXPECT(FANWIRE_ERR_RANGE, fanwire_group_accept(object, into->ranges, into->count - 1, NULL));
    OK(fanwire_group_accept(object, into->ranges, into->count, into));
    EXPECT(FANWIRE_ERR_INVALID, fanwire_group_decline(object));
}

static void set_done(void *user, const struct fanwire_object *object,
                     const struct fanwire_result *result)
{
    OK(result->status);
    CHECK(object->user == user);
    ((struct scattered *)user)->done = true;
}

static void with_ranges(const void *argument)
{
    const size_t length = *(const size_t *)argument,
                 largest[] = {length / 4, 600, length / 3, length};
    static struct scattered mine;
    fanwire_context *context = job_open(NULL, NULL);
    uint8_t *store = calloc(2, length), *flat = job_pattern(length, job_rank + 1);
    fanwire_group *group;

    mine.count = scatter(mine.ranges, store, length, largest[job_rank], job_rank);
    copy_ranges(mine.ranges, mine.count, flat, false);
    group = create(context,
                   (params){.incoming = accept_scattered, .completion = set_done, .user = &mine});
    if (!job_rank)
        OK(fanwire_group_send(group, mine.ranges, mine.count, UINT64_MAX - 1, &mine));
    job_wait_for(context, &mine.done);
    copy_ranges(mine.ranges, mine.count, flat, true);
    CHECK(job_has_pattern(flat, length, 1));
    job_close(context);
    free(store);
    free(flat);
}

static void each_side_cuts_its_ranges_as_it_likes(void **)
{
    job_run(4, with_ranges, &(size_t){900});
    job_run(4, with_ranges, &(size_t){MIB + 13});
}

/* A stream of objects of mixed sizes through the slots of one region, answered in every way. */
enum { STREAM = 60, DEPTH = 4, SLOTS = 2 * DEPTH, SLOT = 300 * KIB };

struct stream {
    fanwire_context *context;
    fanwire_group *group;
    fanwire_region *region;
    uint8_t *memory;
    _Atomic uint64_t offered;
    uint64_t answered, sent, completed;
    atomic_bool done;
};

static size_t length_of(uint64_t id)
{
    return id % 3 ? job_random(&id) % SLOT : id;
}

static bool wants(uint64_t id)
{
    return id == STREAM - 1 || (id + job_rank) % 5;
}

static void send_more(struct stream *stream)
{
    for (; stream->sent < STREAM && stream->sent - stream->completed < DEPTH; stream->sent++) {
        size_t at = stream->sent % SLOTS * SLOT, length = length_of(stream->sent);
        uint8_t *data = job_pattern(length, stream->sent);

        memcpy(stream->memory + at, data, length);
        free(data);
        OK(fanwire_group_send_region(stream->group, stream->region, at, length, stream->sent * 7,
                                     NULL));
    }
}

static void answer_next(struct stream *stream, fanwire_group *group)
{
    struct fanwire_object object = {.group = group, .id = stream->answered++};

    OK(wants(object.id)
           ? fanwire_group_accept_region(&object, stream->region, object.id % SLOTS * SLOT, NULL)
           : fanwire_group_decline(&object));
}

static void on_stream_incoming(void *user, const struct fanwire_object *object)
{
    struct stream *stream = user;

    CHECK(object->id == stream->offered++ && object->tag == object->id * 7);
    CHECK(object->length == length_of(object->id));
    if (job_rank % 2)
        answer_next(stream, object->group);
}

static void on_stream_completion(void *user, const struct fanwire_object *object,
                                 const struct fanwire_result *result)
{
    struct stream *stream = user;

    OK(result->status);
    while (job_rank && !wants(stream->completed))
        stream->completed++;
    CHECK(object->id == stream->completed++);
    CHECK(job_has_pattern(stream->memory + object->id % SLOTS * SLOT, object->length, object->id));
    stream->done = stream->completed == STREAM;
    if (!job_rank)
        send_more(stream);
}

static bool start_stream(void *user)
{
    struct stream *stream = user;

    send_more(stream);
    EXPECT(FANWIRE_ERR_BUSY, fanwire_group_send(stream->group, NULL, 0, 0, NULL));
    return true;
}

static bool has_unanswered(void *user)
{
    const struct stream *stream = user;

    return stream->offered > stream->answered;
}

static void in_a_stream(const void *argument)
{
    static struct stream stream;
    struct iovec all = {calloc(SLOTS, SLOT), (size_t)SLOTS * SLOT};

    stream.context =
        job_open(NULL, "algorithm", argument, "wait", job_rank == 2 ? "interrupt" : "", NULL);
    stream.memory = all.iov_base;
    OK(fanwire_region_register(stream.context, &all, 1, job_rank ? FANWIRE_WRITE : 0,
                               &stream.region));
    stream.group = create(stream.context, (params){.depth = job_rank ? 0 : DEPTH,
                                                   .incoming = on_stream_incoming,
                                                   .completion = on_stream_completion,
                                                   .user = &stream});
    if (!job_rank) {
        OK(fanwire_wait(stream.context, start_stream, &stream, -1));
        job_board->counters[0]++;
    }
    while (job_rank && job_rank % 2 == 0 && stream.answered < STREAM) {
        job_await(0, 1);
        OK(fanwire_wait(stream.context, has_unanswered, &stream, -1));
        answer_next(&stream, stream.group);
    }
    job_wait_for(stream.context, &stream.done);
    fanwire_group_destroy(stream.group);
    fanwire_region_free(stream.region);
    job_close(stream.context);
    free(all.iov_base);
}

static void queued_objects_arrive_in_order_whether_taken_now_later_or_not(void **)
{
    job_run(6, in_a_stream, "auto");
    job_run(6, in_a_stream, "binomial");
    job_run(3, in_a_stream, "chain");
}

struct own_group {
    fanwire_context *context;
    uint32_t sender;
};

static void *run_own_group(void *argument)
{
    const struct own_group *own = argument;
    uint32_t members[3];
    bool member = false;

    for (uint32_t i = 0; i < 3; i++)
        member |= (members[i] = (own->sender + 2 * i) % job_size) == job_rank;
    for (uint64_t round = 0; member && round < 5; round++) {
        fanwire_group *group =
            create(own->context, (params){.number = own->sender, .members = members, .count = 3});

        broadcast_and_check(group, own->sender == job_rank, 100 * KIB * round + 5,
                            own->sender + 10 * round);
        OK(fanwire_barrier(own->context, members, 3));
        fanwire_group_destroy(group);
    }
    return NULL;
}

static void in_many_groups(const void *argument)
{
    fanwire_context *context = job_open(NULL, "progress", argument, NULL);
    struct own_group groups[5];
    pthread_t threads[5];

    for (uint32_t i = 0; i < 5; i++) {
        groups[i] = (struct own_group){context, i};
        CHECK(!pthread_create(&threads[i], NULL, run_own_group, &groups[i]));
    }
    for (uint32_t i = 0; i < 5; i++)
        pthread_join(threads[i], NULL);
    job_close(context);
}

static void overlapping_groups_run_on_many_threads_and_reuse_their_numbers(void **)
{
    job_run(5, in_many_groups, "thread");
    job_run(5, in_many_groups, "manual");
}

static void in_an_event_loop(const void *)
{
    static struct scattered mine = {.count = 2};
    fanwire_context *context = job_open(NULL, "progress", "manual", NULL);
    uint8_t *data = job_pattern(3 * MIB, job_rank);
    fanwire_group *group = create(
        context, (params){.incoming = accept_scattered, .completion = set_done, .user = &mine});

    mine.ranges[0] = (struct iovec){data, MIB};
    mine.ranges[1] = (struct iovec){data + MIB, 2 * MIB};
    if (!job_rank)
        OK(fanwire_group_send(group, mine.ranges, 2, UINT64_MAX - 1, &mine));
    usleep(50000);
    CHECK(!mine.done); /* nothing moves behind the host's back */
    while (fanwire_progress(context), !mine.done)
        poll(&(struct pollfd){fanwire_fd(context), POLLIN, 0}, 1, fanwire_arm(context));
    CHECK(job_has_pattern(data, 3 * MIB, 0));
    job_close(context);
    free(data);
}

static void a_host_drives_progress_from_its_own_loop(void **)
{
    job_run(4, in_an_event_loop, NULL);
}

static void from_read_only_memory(const void *)
{
    uint8_t *pages = mmap(NULL, MIB, job_rank ? PROT_READ | PROT_WRITE : PROT_READ,
                          MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    fanwire_context *context = job_open(NULL, NULL);

    if (job_rank)
        memset(pages, 1, MIB);
    OK(fanwire_broadcast(create(context, (params){}), pages, MIB));
    CHECK(job_is_all(pages, MIB, 0));
    job_close(context);
}

static void the_source_may_be_read_only(void **)
{
    job_run(3, from_read_only_memory, NULL);
}

static void expect_refusal(fanwire_context *context, fanwire_status status, const char *words,
                           params wanted)
{
    fanwire_group *group;

    wanted.size = sizeof(wanted);
    EXPECT(status, fanwire_group_create(context, &wanted, &group));
    SAYS(words);
}

static void with_mistakes(const void *)
{
    fanwire_context *context = job_open(NULL, NULL);
    fanwire_group *group = create(context, (params){});
    uint32_t other = 1 - job_rank;
    char bytes[2000] = {};

    expect_refusal(context, FANWIRE_ERR_INVALID, "already", (params){});
    expect_refusal(context, FANWIRE_ERR_INVALID, "lacks",
                   (params){.number = 1, .members = &other, .count = 1});
    expect_refusal(context, FANWIRE_ERR_INVALID, "twice",
                   (params){.number = 1, .members = (uint32_t[]){0, 1, 0}, .count = 3});
    expect_refusal(context, FANWIRE_ERR_INVALID, "no member 2",
                   (params){.number = 1, .members = (uint32_t[]){0, 1, 2}, .count = 3});
    expect_refusal(context, FANWIRE_ERR_INVALID, "block size",
                   (params){.number = 1, .block_size = 1});
    expect_refusal(context, FANWIRE_ERR_LIMIT, "depth", (params){.number = 1, .depth = 100000});
    EXPECT(job_rank ? FANWIRE_ERR_NOT_SENDER : FANWIRE_ERR_INVALID,
           fanwire_group_send(group, &(struct iovec){NULL, 1}, 1, 0, NULL));
    EXPECT(FANWIRE_ERR_INVALID,
           fanwire_group_accept(&(struct fanwire_object){.group = group, .id = 99}, NULL, 0, NULL));

    EXPECT(job_rank ? FANWIRE_ERR_MISMATCH : FANWIRE_OK,
           fanwire_broadcast(group, bytes, sizeof(bytes) - job_rank));
    broadcast_and_check(group, !job_rank, 5000, 3);

    group = create(context,
                   (params){.number = 1, .members = (uint32_t[]){job_rank, other}, .count = 2});
    EXPECT(FANWIRE_ERR_MISMATCH, fanwire_group_flush(group));
    SAYS("different lists");
    fanwire_group_destroy(group);
    broadcast_and_check(create(context, (params){.number = 1}), !job_rank, 5000, 4);
    job_close(context);
}

static void each_mistake_has_its_error_and_the_context_goes_on(void **)
{
    job_run(2, with_mistakes, NULL);
}

static void leave_on_completion(void *user, const struct fanwire_object *object,
                                const struct fanwire_result *result)
{
    set_done(user, object, result);
    fanwire_group_destroy(object->group);
}

static void never_called(void *, const struct fanwire_result *result)
{
    job_fail(__FILE__, __LINE__, result->message, result->status);
}

/* Rank 3 is a leaf, and answers only after its parent has left. */
static void accept_last(void *user, const struct fanwire_object *object)
{
    if (job_rank == 3)
        job_await(0, 1);
    accept_scattered(user, object);
}

static void leaving_early(const void *)
{
    static struct scattered mine = {.count = 1};
    fanwire_context *context = job_open(NULL, NULL);
    fanwire_group *group;

    mine.ranges[0] = (struct iovec){job_pattern(100, job_rank), 100};
    group = create(context, (params){.incoming = accept_last,
                                     .completion = leave_on_completion,
                                     .failure = never_called,
                                     .user = &mine});
    if (!job_rank)
        OK(fanwire_group_send(group, mine.ranges, 1, UINT64_MAX - 1, &mine));
    job_wait_for(context, &mine.done);
    CHECK(job_has_pattern(mine.ranges[0].iov_base, 100, 0));
    job_board->counters[0] += job_rank == 1;
    job_close(context);
}

static void a_relay_may_leave_from_its_callback_before_the_others_are_done(void **)
{
    job_run(5, leaving_early, NULL);
}

/* The object is several times the size of a host's ring, and is taken after the other has left. */
static void declining_and_leaving(const void *)
{
    const size_t length = 12 * MIB;
    fanwire_context *context = job_open(NULL, NULL);
    fanwire_group *group = create(context, (params){});

    if (job_rank == 2) {
        EXPECT(FANWIRE_ERR_MISMATCH, fanwire_broadcast(group, NULL, 0));
        fanwire_group_destroy(group);
        job_board->counters[0]++;
    } else if (job_rank) {
        job_await(0, 1);
        broadcast_and_check(group, false, length, 1);
    } else {
        broadcast_and_check(group, true, length, 1);
    }
    job_close(context);
}

static void a_member_that_declines_and_leaves_holds_nobody_up(void **)
{
    job_run(3, declining_and_leaving, NULL);
}

static void from_a_later_release(const void *)
{
    struct {
        struct fanwire_group_params known;
        uint64_t later;
    } grown = {{.size = sizeof(grown)}, 1};
    fanwire_context *context = job_open(NULL, NULL);
    fanwire_group *group;

    EXPECT(FANWIRE_ERR_UNSUPPORTED, fanwire_group_create(context, &grown.known, &group));
    SAYS("too new");
    grown.later = 0;
    OK(fanwire_group_create(context, &grown.known, &group));
    job_close(context);
}

static void a_parameter_that_is_not_known_is_refused_if_it_is_set(void **)
{
    job_run(1, from_a_later_release, NULL);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_schedule_delivers_every_size),
        cmocka_unit_test(the_options_choose_the_schedule_and_no_block_is_sent_twice),
        cmocka_unit_test(each_side_cuts_its_ranges_as_it_likes),
        cmocka_unit_test(queued_objects_arrive_in_order_whether_taken_now_later_or_not),
        cmocka_unit_test(overlapping_groups_run_on_many_threads_and_reuse_their_numbers),
        cmocka_unit_test(a_host_drives_progress_from_its_own_loop),
        cmocka_unit_test(the_source_may_be_read_only),
        cmocka_unit_test(each_mistake_has_its_error_and_the_context_goes_on),
        cmocka_unit_test(a_relay_may_leave_from_its_callback_before_the_others_are_done),
        cmocka_unit_test(a_member_that_declines_and_leaves_holds_nobody_up),
        cmocka_unit_test(a_parameter_that_is_not_known_is_refused_if_it_is_set),
    };

    return job_main(tests, COUNT(tests), argc, argv);
}
