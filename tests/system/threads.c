/* Many threads use every part of one context at once. CI runs this under ThreadSanitizer too. */
#include "job.h"

#include <poll.h>
#include <pthread.h>

enum { SIZE = 3, TWINS = 2, SLOT = 96 * KIB, LASTING_GROUP = 1000, ROUNDS = 12 };

static fanwire_context *context;
static fanwire_group *lasting; /* every thread of every member may send to it */
static struct fanwire_handle targets[SIZE];
static atomic_uint notices, echoes, objects;
static atomic_bool finished;

static uint32_t neighbour(unsigned round)
{
    return (job_rank + round) % SIZE; /* now and then this member itself */
}

static size_t length_of(unsigned round)
{
    return (size_t[]){1, 3000, 70 * KIB, 600 * KIB}[round % 4] + round;
}

struct goal {
    const atomic_uint *counter;
    unsigned value;
};

static bool is_reached(void *argument)
{
    const struct goal *goal = argument;

    return *goal->counter >= goal->value;
}

static void wait_for(const atomic_uint *counter, unsigned value)
{
    OK(fanwire_wait(context, is_reached, &(struct goal){counter, value}, -1));
}

/* ---- Messages, answered from the handler ----------------------------------------------------- */

struct letter {
    unsigned twin, serial, echo;
};

enum { LETTERS = 20 * ROUNDS };

/* Callbacks never run side by side, so their state needs no lock. */
static void on_message(void *, uint32_t from, const void *data, size_t length)
{
    static unsigned next[SIZE][TWINS][2];
    struct letter letter = *(const struct letter *)data;

    CHECK(length == sizeof(letter) && letter.serial == next[from][letter.twin][letter.echo]++);
    if (letter.echo++)
        echoes++;
    else
        OK(fanwire_send(context, from, &letter, sizeof(letter)));
}

static void send_messages(unsigned twin)
{
    for (unsigned serial = 0; serial < LETTERS; serial++) {
        for (uint32_t peer = 0; peer < SIZE; peer++)
            OK(fanwire_send(context, peer, &(struct letter){twin, serial, 0},
                            sizeof(struct letter)));
        if (serial % 50 == 0)
            OK(fanwire_flush(context, neighbour(serial)));
    }
    wait_for(&echoes, TWINS * SIZE * LETTERS);
}

/* ---- Puts and gets, on regions that come and go ---------------------------------------------- */

struct round_trip {
    struct job_memory back;
    const struct fanwire_handle *target;
    uint64_t offset;
    struct job_outcome outcome;
};

static void on_notice(void *, uint32_t from, uint32_t notice)
{
    CHECK(notice == from);
    notices++;
}

static void fetch_it_back(void *user, const struct fanwire_result *result)
{
    struct round_trip *trip = user;

    OK(result->status);
    OK(fanwire_get(trip->back.region, 0, trip->target, trip->offset, SLOT, job_done,
                   &trip->outcome));
}

static void put_and_get(unsigned twin)
{
    for (unsigned round = 0; round < ROUNDS; round++) {
        struct job_memory out = job_memory(context, SLOT, 0, round + 1);
        struct round_trip trip = {.back = job_memory(context, SLOT, 0, 0),
                                  .target = &targets[neighbour(round)],
                                  .offset = (job_rank * TWINS + twin) * SLOT};

        OK(fanwire_put_notify(out.region, 0, trip.target, trip.offset, SLOT, job_rank,
                              fetch_it_back, &trip));
        OK(job_wait_done(context, &trip.outcome));
        CHECK(job_has_pattern(trip.back.bytes, SLOT, round + 1));
        job_memory_free(&out);
        job_memory_free(&trip.back);
    }
    wait_for(&notices, TWINS * ROUNDS);
}

/* ---- Buffers by id, exchanges and endpoints -------------------------------------------------- */

static void free_buffer(void *bytes, uint64_t id)
{
    CHECK(job_has_pattern(bytes, SLOT, id));
    free(bytes);
}

/* Each twin has its own order of the members, which keeps their collective calls apart. */
static void trade_buffers(unsigned twin)
{
    const uint32_t members[SIZE] = {twin, !twin, 2}, owner = neighbour(1);

    for (unsigned round = 0; round < ROUNDS / 2; round++) {
        uint64_t id = round * TWINS + twin;
        uint8_t *offered = job_pattern(SLOT, id);
        struct fanwire_handle handle, handles[SIZE];
        fanwire_region *region;
        uint32_t endpoint;
        void *bytes;

        OK(fanwire_buffer_publish(context, id, &(struct iovec){offered, SLOT}, 1, FANWIRE_READ,
                                  free_buffer, offered));
        OK(fanwire_region_allocate(context, SLOT, FANWIRE_READ, &bytes, &region));
        OK(fanwire_exchange(context, members, SIZE, region, handles));
        OK(fanwire_buffer_request(context, owner, id, &handle, NULL, NULL));
        OK(fanwire_endpoint_request(context, owner, NULL, NULL, &endpoint));
        OK(fanwire_endpoint_import(context, endpoint, &handle));
        OK(fanwire_get(region, 0, &handle, 0, SLOT, NULL, NULL));
        CHECK(job_has_pattern(bytes, SLOT, id));
        OK(fanwire_endpoint_release(context, endpoint));
        OK(fanwire_buffer_release(context, owner, id, NULL, NULL));
        fanwire_region_free(region);
    }
}

/* ---- Multicast ------------------------------------------------------------------------------- */

static void churn_groups(unsigned twin)
{
    for (unsigned round = 0; round < ROUNDS; round++) {
        uint32_t members[SIZE] = {round % SIZE, (round + 1) % SIZE, (round + 2) % SIZE};
        struct fanwire_group_params params = {
            .size = sizeof(params), .number = twin, .members = members, .count = SIZE};
        size_t length = length_of(round);
        uint8_t *data = job_pattern(length, job_rank);
        fanwire_group *group;

        OK(fanwire_group_create(context, &params, &group));
        OK(fanwire_broadcast(group, data, length));
        CHECK(job_has_pattern(data, length, members[0]));
        fanwire_group_destroy(group);
        free(data);
    }
}

static void on_incoming(void *, const struct fanwire_object *object)
{
    uint8_t *data = object->id % 3 ? malloc(object->length) : NULL;

    OK(data ? fanwire_group_accept(object, &(struct iovec){data, object->length}, 1, data)
            : fanwire_group_accept_view(object, NULL));
}

static void on_completion(void *, const struct fanwire_object *object,
                          const struct fanwire_result *result)
{
    static uint64_t next[SIZE];

    OK(result->status);
    CHECK(object->id == next[object->sender]++);
    CHECK(job_has_pattern(object->user ? object->user : object->view, object->length, object->tag));
    if (!object->user)
        OK(fanwire_view_release(context, object->view));
    free(object->user);
    objects++;
}

static void share_a_group(unsigned twin)
{
    for (unsigned round = 0; round < ROUNDS; round++) {
        size_t length = job_rank || twin || round % 6 ? length_of(round) : 5 * MIB;
        uint8_t *data = job_pattern(length, round);

        OK(fanwire_group_send(lasting, &(struct iovec){data, length}, 1, round, data));
        if (round % 4 == 3)
            OK(fanwire_group_flush(lasting));
    }
    wait_for(&objects, SIZE * TWINS * ROUNDS);
}

/* ---- The threads ----------------------------------------------------------------------------- */

static void *meddle(void *argument)
{
    for (unsigned turn = 0; !finished; turn++) {
        struct pollfd bell = {.fd = fanwire_fd(context), .events = POLLIN};
        struct fanwire_member members[SIZE];

        fanwire_set_interrupt_mode(context, turn % 4);
        CHECK(fanwire_size(context) == SIZE && job_peer(context, neighbour(turn)).size);
        CHECK(fanwire_group_members(lasting, members, SIZE) <= SIZE);
        OK(fanwire_group_status(lasting));
        job_registrations(context);
        fanwire_wake(context);
        fanwire_progress(context);
        poll(&bell, 1, fanwire_arm(context) != 0);
        usleep(500);
    }
    return argument;
}

struct worker {
    pthread_t thread;
    void (*work)(unsigned twin);
    unsigned twin;
};

static void *run_worker(void *argument)
{
    const struct worker *worker = argument;

    worker->work(worker->twin);
    return NULL;
}

static void run_threads(void)
{
    static void (*const works[])(unsigned twin) = {send_messages, put_and_get, trade_buffers,
                                                   churn_groups, share_a_group};
    struct worker workers[COUNT(works) * TWINS];
    pthread_t meddler;

    CHECK(!pthread_create(&meddler, NULL, meddle, NULL));
    for (unsigned i = 0; i < COUNT(workers); i++) {
        workers[i] = (struct worker){.work = works[i / TWINS], .twin = i % TWINS};
        CHECK(!pthread_create(&workers[i].thread, NULL, run_worker, &workers[i]));
    }
    for (unsigned i = 0; i < COUNT(workers); i++)
        pthread_join(workers[i].thread, NULL);
    OK(fanwire_barrier(context, (uint32_t[]){2, 1, 0}, SIZE));
    finished = true;
    pthread_join(meddler, NULL);
}

static void on_many_threads(const void *)
{
    struct fanwire_group_params params = {.size = sizeof(params),
                                          .number = LASTING_GROUP,
                                          .flags = FANWIRE_GROUP_ANY_SENDER,
                                          .incoming = on_incoming,
                                          .completion = on_completion};
    fanwire_config *config = fanwire_config_new();
    struct job_memory target;

    fanwire_config_set_message_handler(config, on_message, NULL);
    fanwire_config_set_notice_handler(config, on_notice, NULL);
    context =
        job_open(config, "timeout", "1h", "progress", job_rank == 2 ? "manual" : "thread", NULL);
    target = job_memory(context, SIZE * TWINS * SLOT, FANWIRE_READ | FANWIRE_WRITE, 0);
    OK(fanwire_exchange(context, NULL, 0, target.region, targets));
    OK(fanwire_group_create(context, &params, &lasting));
    run_threads();
    job_memory_free(&target);
    job_close(context);
}

static void threads_share_a_context(void **)
{
    job_run(SIZE, on_many_threads, NULL);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(threads_share_a_context)};

    return job_main(tests, COUNT(tests), argc, argv);
}
