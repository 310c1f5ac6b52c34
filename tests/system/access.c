/* Regions, put and get, and small messages. */
#include "job.h"

enum { LENGTH = 3 * MIB + 5, UNTOUCHED = 0xee };
enum { PUBLISHED, FIRST, SECOND };

struct memory {
    uint8_t *bytes;
    fanwire_region *region;
    bool allocated;
};

static struct memory make(fanwire_context *context, bool allocated, unsigned rights, uint64_t seed)
{
    struct memory memory = {.bytes = job_pattern(LENGTH, seed), .allocated = allocated};
    void *address;

    if (!allocated) {
        OK(fanwire_region_register(context, &(struct iovec){memory.bytes, LENGTH}, 1, rights,
                                   &memory.region));
        return memory;
    }
    OK(fanwire_region_allocate(context, LENGTH, rights, &address, &memory.region));
    CHECK(job_is_all(address, LENGTH, 0));
    memcpy(address, memory.bytes, LENGTH);
    free(memory.bytes);
    memory.bytes = address;
    return memory;
}

static void unmake(struct memory *memory)
{
    fanwire_region_free(memory->region);
    if (!memory->allocated)
        free(memory->bytes);
}

static struct fanwire_handle *handle_of(unsigned place)
{
    return (struct fanwire_handle *)job_board->text[place];
}

static void both_ways(const void *allocated)
{
    static const size_t lengths[] = {0, 1, 4095, 64 * KIB + 1, LENGTH - 10};
    fanwire_context *context = job_open(NULL, NULL);
    struct memory shared = make(context, allocated, FANWIRE_READ | FANWIRE_WRITE, 100);
    struct memory own = make(context, false, FANWIRE_WRITE, job_rank);
    struct memory back = make(context, false, FANWIRE_WRITE, 200);

    fanwire_region_handle(shared.region, handle_of(job_rank));
    job_meet(PUBLISHED);
    for (unsigned distance = 0; distance < 2; distance++) { /* to ourselves, then to the other */
        const struct fanwire_handle *remote = handle_of(job_rank ^ distance);

        for (size_t i = 0; i < COUNT(lengths); i++) {
            memset(back.bytes, UNTOUCHED, LENGTH);
            OK(fanwire_put(own.region, 0, remote, 7, lengths[i], NULL, NULL));
            OK(fanwire_get(back.region, 3, remote, 7, lengths[i], NULL, NULL));
            CHECK(job_has_pattern(back.bytes + 3, lengths[i], job_rank));
            CHECK(job_is_all(back.bytes, 3, UNTOUCHED) &&
                  job_is_all(back.bytes + 3 + lengths[i], 7, UNTOUCHED));
        }
        job_meet(FIRST + distance);
    }
    CHECK(job_has_pattern(shared.bytes, 7, 100) &&
          job_has_pattern(shared.bytes + 7, LENGTH - 10, 1 - job_rank));
    if (!strcmp(job_transport, "ibverbs") || (!strcmp(job_transport, "shm") && allocated))
        CHECK(job_peer(context, 1 - job_rank).bytes_direct > 2 * (LENGTH - 10));
    else if (!strcmp(job_transport, "tcp") || !strcmp(job_transport, "shm"))
        CHECK(!job_peer(context, 1 - job_rank).bytes_direct);
    unmake(&shared);
    unmake(&own);
    unmake(&back);
    job_close(context);
}

static void put_and_get_move_exactly_their_bytes(void **)
{
    job_run(2, both_ways, NULL);
    job_run(2, both_ways, "allocated");
}

struct tally {
    unsigned left;
    atomic_bool done;
};

static void count_down(void *user, const struct fanwire_result *result)
{
    struct tally *tally = user;

    OK(result->status);
    tally->done = !--tally->left;
}

static void many_at_once(const void *)
{
    enum { PIECES = 6000, PIECE = LENGTH / PIECES, ALL = PIECES * PIECE };
    fanwire_context *context = job_open(NULL, NULL);
    struct memory source = make(context, false, FANWIRE_READ, job_rank);
    struct memory fetched = make(context, false, FANWIRE_WRITE, 10);
    struct memory pushed = make(context, false, FANWIRE_WRITE, 11);
    static struct tally tally = {.left = 2 * PIECES};

    fanwire_region_handle(source.region, handle_of(job_rank));
    fanwire_region_handle(pushed.region, handle_of(2 + job_rank));
    job_meet(PUBLISHED);
    for (size_t at = 0; at < ALL; at += PIECE) {
        OK(fanwire_get(fetched.region, at, handle_of(1 - job_rank), at, PIECE, count_down, &tally));
        OK(fanwire_put(source.region, at, handle_of(3 - job_rank), at, PIECE, count_down, &tally));
    }
    job_wait_for(context, &tally.done);
    OK(fanwire_barrier(context, NULL, 0));
    CHECK(job_has_pattern(fetched.bytes, ALL, 1 - job_rank));
    CHECK(job_has_pattern(pushed.bytes, ALL, 1 - job_rank));
    job_close(context); /* which frees the regions */
    free(source.bytes);
    free(fetched.bytes);
    free(pushed.bytes);
}

static void thousands_of_operations_cross_without_deadlock(void **)
{
    job_run(2, many_at_once, NULL);
}

/* The owner must check for itself whatever a handle claims. */
static struct fanwire_handle forged(unsigned place, size_t at, uint8_t value)
{
    struct fanwire_handle handle = *handle_of(place);

    handle.bytes[at] = value == handle.bytes[at] ? ~value : value;
    return handle;
}

static void try_what_is_forbidden(struct memory *own)
{
    enum { GENERATION = 16, RIGHTS = 20, INCARNATION = 25, SIZE = 36 };
    struct fanwire_handle handle = {{0}};

    EXPECT(FANWIRE_ERR_INVALID, fanwire_put(own->region, 0, &handle, 0, 1, NULL, NULL));
    EXPECT(FANWIRE_ERR_ACCESS, fanwire_put(own->region, 0, handle_of(0), 0, 1, NULL, NULL));
    EXPECT(FANWIRE_ERR_ACCESS, fanwire_get(own->region, 0, handle_of(1), 0, 1, NULL, NULL));
    EXPECT(FANWIRE_ERR_RANGE, fanwire_put(own->region, 0, handle_of(1), 1, LENGTH, NULL, NULL));
    EXPECT(FANWIRE_ERR_RANGE, fanwire_put(own->region, 1, handle_of(1), 0, LENGTH, NULL, NULL));
    EXPECT(FANWIRE_ERR_RANGE, fanwire_put(own->region, 0, handle_of(1), UINT64_MAX, 2, NULL, NULL));

    handle = forged(0, RIGHTS, FANWIRE_READ | FANWIRE_WRITE);
    EXPECT(FANWIRE_ERR_ACCESS, fanwire_put(own->region, 0, &handle, 0, LENGTH, NULL, NULL));
    handle = forged(1, RIGHTS, FANWIRE_READ | FANWIRE_WRITE);
    EXPECT(FANWIRE_ERR_ACCESS, fanwire_get(own->region, 0, &handle, 0, LENGTH, NULL, NULL));
    handle = forged(1, GENERATION, 77);
    EXPECT(FANWIRE_ERR_ACCESS, fanwire_put(own->region, 0, &handle, 0, LENGTH, NULL, NULL));
    handle = forged(1, INCARNATION, 77);
    EXPECT(FANWIRE_ERR_ACCESS, fanwire_put(own->region, 0, &handle, 0, LENGTH, NULL, NULL));
    handle = forged(1, SIZE, 1);
    EXPECT(FANWIRE_ERR_RANGE, fanwire_put(own->region, 0, &handle, 1, LENGTH, NULL, NULL));
    handle = forged(0, SIZE, 1);
    EXPECT(FANWIRE_ERR_RANGE, fanwire_get(own->region, 0, &handle, 1, LENGTH, NULL, NULL));
    CHECK(job_has_pattern(own->bytes, LENGTH, 5));
}

static void forbidden(const void *allocated)
{
    fanwire_context *context = job_open(NULL, NULL);
    struct memory first =
        make(context, allocated, job_rank ? FANWIRE_WRITE : FANWIRE_READ, 5 * job_rank);
    struct memory second = make(context, allocated, FANWIRE_WRITE, 1);

    if (!job_rank) {
        fanwire_region_handle(first.region, handle_of(0));
        fanwire_region_handle(second.region, handle_of(1));
    }
    OK(fanwire_barrier(context, NULL, 0));
    if (job_rank) {
        try_what_is_forbidden(&first);
        OK(fanwire_get(first.region, 0, handle_of(0), 0, LENGTH, NULL, NULL));
    }
    OK(fanwire_barrier(context, NULL, 0));
    CHECK(job_has_pattern(first.bytes, LENGTH, 0) && job_has_pattern(second.bytes, LENGTH, 1));

    /* The new region takes the old one's id, and perhaps its address. */
    unmake(&first);
    first = make(context, allocated, FANWIRE_READ | FANWIRE_WRITE, 9);
    OK(fanwire_barrier(context, NULL, 0));
    if (job_rank) {
        EXPECT(FANWIRE_ERR_ACCESS,
               fanwire_get(first.region, 0, handle_of(0), 0, LENGTH, NULL, NULL));
        SAYS("member 0 has freed");
        OK(fanwire_put(first.region, 0, handle_of(1), 0, LENGTH, NULL, NULL));
    }
    OK(fanwire_barrier(context, NULL, 0));
    CHECK(job_has_pattern(second.bytes, LENGTH, job_rank ? 1 : 9));
    unmake(&first);
    unmake(&second);
    job_close(context);
}

static void what_is_forbidden_fails_alone_and_touches_nothing(void **)
{
    job_run(2, forbidden, NULL);
    job_run(2, forbidden, "allocated");
}

static void freed_under_a_writer(const void *)
{
    fanwire_context *context = job_open(NULL, "timeout", "1h", NULL);
    struct memory memory = make(context, false, FANWIRE_WRITE, job_rank);
    fanwire_status status;

    fanwire_region_handle(memory.region, handle_of(job_rank));
    job_meet(PUBLISHED);
    if (job_rank) {
        while (!(status = fanwire_put(memory.region, 0, handle_of(0), 0, LENGTH, NULL, NULL)) ||
               status == FANWIRE_ERR_ABORTED)
            job_board->counters[FIRST]++;
        EXPECT(FANWIRE_ERR_ACCESS, status);
        fanwire_region_free(memory.region);
    } else {
        job_await(FIRST, 3);
        job_signal(1, SIGSTOP);
        fanwire_region_free(memory.region);
        memset(memory.bytes, UNTOUCHED, LENGTH);
        job_signal(1, SIGCONT);
    }
    OK(fanwire_barrier(context, NULL, 0)); /* the peers still get on */
    CHECK(job_rank || job_is_all(memory.bytes, LENGTH, UNTOUCHED));
    job_close(context);
    free(memory.bytes);
}

static void freeing_a_region_fences_a_frozen_writer(void **)
{
    for (int i = 0; i < 3; i++)
        job_run(2, freed_under_a_writer, NULL);
}

static void owner_dies(const void *)
{
    fanwire_context *context = job_open(NULL, "timeout", "1h", NULL);
    struct memory memory = make(context, false, FANWIRE_READ | FANWIRE_WRITE, job_rank);
    fanwire_status status;

    fanwire_region_handle(memory.region, handle_of(job_rank));
    job_meet(PUBLISHED);
    if (job_rank) {
        job_await(FIRST, 3);
        job_signal(1, SIGKILL);
    }
    /* A dying process may lose its registrations before its sockets. */
    while (!(status = fanwire_get(memory.region, 0, handle_of(1), 0, LENGTH, NULL, NULL)) ||
           status == FANWIRE_ERR_ABORTED || status == FANWIRE_ERR_ACCESS)
        job_board->counters[FIRST]++;
    EXPECT(FANWIRE_ERR_PEER_FAILED, status);
    SAYS("member 1");
    unmake(&memory);
    job_close(context);
}

static void an_operation_ends_when_its_target_dies(void **)
{
    job_run(2, owner_dies, NULL);
}

enum { MESSAGES = 5000 };

static size_t message_length(uint64_t index)
{
    return index % 500 == 1 ? FANWIRE_MAX_MESSAGE : index % 130;
}

static unsigned heard[3];
static atomic_bool heard_all;

static void on_message(void *, uint32_t from, const void *data, size_t length)
{
    CHECK(length == message_length(heard[from]) &&
          job_has_pattern(data, length, heard[from] * 3 + from));
    heard[from]++;
    heard_all = heard[0] + heard[1] + heard[2] == 3 * MESSAGES;
}

static void chatting(const void *)
{
    fanwire_config *config = fanwire_config_new();
    fanwire_context *context;

    fanwire_config_set_message_handler(config, on_message, NULL);
    context = job_open(config, NULL);
    EXPECT(FANWIRE_ERR_LIMIT, fanwire_send(context, 0, heard, FANWIRE_MAX_MESSAGE + 1));
    EXPECT(FANWIRE_ERR_INVALID, fanwire_send(context, 3, "", 0));
    for (uint64_t i = 0; i < MESSAGES; i++) {
        uint8_t *data = job_pattern(message_length(i), i * 3 + job_rank);

        OK(fanwire_send(context, 1, data, message_length(i)));
        free(data);
    }
    if (job_rank == 1) /* the others close at once, with their messages still queued */
        job_wait_for(context, &heard_all);
    job_close(context);
}

static void messages_arrive_once_and_in_order_even_if_the_sender_closes(void **)
{
    job_run(3, chatting, NULL);
}

static void count_message(void *, uint32_t, const void *, size_t)
{
    job_board->counters[FIRST]++;
}

static void listening(const void *)
{
    enum { ROUNDS = 1500 };
    fanwire_config *config = fanwire_config_new();
    fanwire_context *context;

    fanwire_config_set_message_handler(config, count_message, NULL);
    context = job_open(config, NULL);
    for (int i = 0; job_rank && i < ROUNDS; i++) {
        OK(fanwire_send(context, 0, "", 0));
        for (; job_board->counters[FIRST] == i; usleep(50))
            OK(job_peer(context, 0).status);
    }
    job_await(FIRST, ROUNDS);
    job_close(context);
}

/* Where endpoints break, only the arrivals show that the route works. */
static void messages_keep_reaching_a_member_that_sends_none(void **)
{
    job_run(2, listening, NULL);
}

static void flooding_itself(const void *)
{
    static const char data[FANWIRE_MAX_MESSAGE];
    fanwire_config *config = fanwire_config_new();
    fanwire_context *context;
    int sent = 0;

    fanwire_config_set_message_handler(config, count_message, NULL);
    context = job_open(config, "progress", "manual", NULL);
    while (sent < 1000 && !fanwire_send(context, 0, data, sizeof(data)))
        sent++;
    CHECK(sent == 16 * MIB / sizeof(data));
    EXPECT(FANWIRE_ERR_BUSY, fanwire_send(context, 0, data, 1));
    while (job_board->counters[FIRST] < sent)
        fanwire_progress(context);
    OK(fanwire_send(context, 0, data, sizeof(data)));
    job_close(context);
}

static void messages_to_oneself_have_the_same_limit(void **)
{
    job_run(1, flooding_itself, NULL);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(put_and_get_move_exactly_their_bytes),
        cmocka_unit_test(thousands_of_operations_cross_without_deadlock),
        cmocka_unit_test(what_is_forbidden_fails_alone_and_touches_nothing),
        cmocka_unit_test(freeing_a_region_fences_a_frozen_writer),
        cmocka_unit_test(an_operation_ends_when_its_target_dies),
        cmocka_unit_test(messages_arrive_once_and_in_order_even_if_the_sender_closes),
        cmocka_unit_test(messages_keep_reaching_a_member_that_sends_none),
        cmocka_unit_test(messages_to_oneself_have_the_same_limit),
    };

    return job_main(tests, COUNT(tests), argc, argv);
}
