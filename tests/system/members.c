/* Members that are removed, added again, or come without a rank; and whom an exchange connects. */
#include "job.h"

enum { FIRST, SECOND, THIRD };

static atomic_uint heard;

static void on_message(void *, uint32_t, const void *, size_t)
{
    heard++;
}

static fanwire_config *listening(void)
{
    fanwire_config *config = fanwire_config_new();

    fanwire_config_set_message_handler(config, on_message, NULL);
    return config;
}

static void await_heard(unsigned count)
{
    while (heard < count)
        usleep(200);
}

static void remove_and_add(fanwire_context *context, unsigned round)
{
    OK(fanwire_remove_member(context, 1 - job_rank));
    CHECK(fanwire_size(context) == 1);
    EXPECT(FANWIRE_ERR_INVALID, fanwire_remove_member(context, 1 - job_rank));
    EXPECT(FANWIRE_ERR_INVALID, fanwire_send(context, 1 - job_rank, "", 0));
    OK(fanwire_barrier(context, NULL, 0));
    if (round % 4 >= 2)
        job_await(SECOND, (int)round / 4 * 2 + (int)round % 4 - 1);
    OK(fanwire_add_member(context, 1 - job_rank,
                          round % 8 < 4 ? NULL : job_board->text[1 - job_rank]));
    if (round % 4 < 2)
        OK(fanwire_send(context, 1 - job_rank, "", 0));
}

/* In half of the rounds the remover is back at once; in the others the removed one calls first. */
static void parting(const void *)
{
    fanwire_context *context = job_open(listening(), NULL);
    struct job_memory memory = job_memory(context, 200, FANWIRE_READ, job_rank);
    uint32_t other = 1 - job_rank;
    struct fanwire_handle handles[2];
    unsigned expected = 0;

    snprintf(job_board->text[job_rank], sizeof(job_board->text[0]), "%s", fanwire_address(context));
    EXPECT(FANWIRE_ERR_INVALID, fanwire_remove_member(context, job_rank));
    EXPECT(FANWIRE_ERR_INVALID, fanwire_add_member(context, 2, NULL));
    EXPECT(FANWIRE_ERR_INVALID, fanwire_add_member(context, FANWIRE_FIRST_ENDPOINT, "127.0.0.1:1"));
    EXPECT(FANWIRE_ERR_INVALID, fanwire_connect(context, 2, -1));
    OK(fanwire_exchange(context, NULL, 0, memory.region, handles));
    for (unsigned i = 0; i < (job_rounds(16) + 3) / 4 * 4; i++) {
        job_board->counters[FIRST]++;
        job_await(FIRST, 2 * (int)i + 2);
        if (i % 2 == job_rank) {
            remove_and_add(context, i);
        } else if (i % 4 < 2) {
            await_heard(++expected);
        } else {
            while (!fanwire_peer_status(context, other))
                usleep(200);
            EXPECT(FANWIRE_ERR_PEER_LEFT, fanwire_connect(context, other, -1));
            SAYS("has removed this one");
            OK(fanwire_add_member(context, other, NULL));
            EXPECT(FANWIRE_ERR_TIMEOUT, fanwire_connect(context, other, 10));
            job_board->counters[SECOND]++;
        }
        OK(fanwire_connect(context, other, -1));
        memset(memory.bytes + 100, 0, 100);
        OK(fanwire_get(memory.region, 100, &handles[other], 0, 100, NULL, NULL));
        CHECK(job_has_pattern(memory.bytes + 100, 100, other) && fanwire_size(context) == 2);
        OK(fanwire_barrier(context, NULL, 0));
    }
    job_memory_free(&memory);
    job_close(context);
}

static void a_member_is_removed_and_added_again_from_either_side(void **)
{
    job_run(2, parting, NULL);
}

/* Ranks 0 and 1 are the job. The others start first, and wait for rank 0. */
static void joining(const void *)
{
    fanwire_context *context;
    uint32_t id;

    if (job_rank >= 2) {
        unsetenv("FANWIRE_RANK");
        unsetenv("FANWIRE_SIZE");
    } else {
        setenv("FANWIRE_SIZE", "2", 1);
        usleep(20000);
    }
    context = job_open(listening(), NULL);
    id = fanwire_rank(context);
    CHECK(job_rank < 2 ? id == job_rank : id == 2 || id == 3);
    CHECK(!(atomic_fetch_or(&job_board->counters[THIRD], 1 << id) & 1 << id));
    for (uint32_t peer = 0; peer < 4; peer++) {
        while (fanwire_peer_status(context, peer) == FANWIRE_ERR_INVALID)
            usleep(200); /* for the directory */
        OK(fanwire_send(context, peer, "", 0));
    }
    await_heard(4);
    CHECK(fanwire_size(context) == 2);
    EXPECT(id < 2 ? FANWIRE_OK : FANWIRE_ERR_INVALID, fanwire_barrier(context, NULL, 0));
    OK(fanwire_barrier(context, (uint32_t[]){3, 2, 1, 0}, 4));
    job_close(context);
}

static void a_process_without_a_rank_is_given_a_fresh_one(void **)
{
    job_run(4, joining, NULL);
}

static void turned_away(const void *)
{
    fanwire_config *config = fanwire_config_new();
    fanwire_context *context, *root;

    unsetenv("FANWIRE_RANK");
    unsetenv("FANWIRE_SIZE");
    OK(fanwire_config_set(config, "start_timeout", "50ms"));
    EXPECT(FANWIRE_ERR_TIMEOUT, fanwire_open(config, &context));
    SAYS("without FANWIRE_RANK");
    root = job_open(NULL, "rank", "0", "size", "1", NULL);
    OK(fanwire_config_set(config, "start_timeout", "1h"));
    OK(fanwire_config_set(config, "key", "not the key of this job"));
    EXPECT(FANWIRE_ERR_AUTH, fanwire_open(config, &context));
    fanwire_config_free(config);
    OK(fanwire_close(root));
}

static void it_gets_none_without_a_root_or_without_the_key(void **)
{
    job_run(1, turned_away, NULL);
}

static uint32_t sparse_id(unsigned rank)
{
    return FANWIRE_FIRST_ENDPOINT - 1 - rank * 250000007U;
}

static void sparse(const void *)
{
    fanwire_config *config = fanwire_config_new();
    struct fanwire_handle_info info = {.size = sizeof(info)};
    struct fanwire_handle handles[JOB_MAX_SIZE];
    fanwire_context *context;
    struct job_memory memory;
    unsigned connected = 0;
    char id[16];

    snprintf(id, sizeof(id), "%u", sparse_id(job_rank));
    unsetenv("FANWIRE_SIZE");
    OK(fanwire_config_add_member(config, sparse_id(job_rank), "127.0.0.1:0"));
    context = job_open(config, "rank", id, NULL);
    snprintf(job_board->text[job_rank], sizeof(job_board->text[0]), "%s", fanwire_address(context));
    job_meet(FIRST);
    for (unsigned rank = 0; rank < job_size; rank++)
        OK(fanwire_add_member(context, sparse_id(rank), job_board->text[rank]));
    memory = job_memory(context, 100 + job_rank, FANWIRE_READ, job_rank);
    OK(fanwire_exchange(context, NULL, 0, memory.region, handles));
    OK(fanwire_drain_all(context, NULL, 0, NULL, NULL));
    for (unsigned rank = 0; rank < job_size; rank++) {
        OK(fanwire_handle_query(&handles[job_size - 1 - rank], &info));
        CHECK(info.owner == sparse_id(rank) && info.length == 100 + rank);
        connected += job_peer(context, sparse_id(rank)).connections;
    }
    CHECK(connected <= 2 * (unsigned)__builtin_ctz(job_size) - 1);
    job_meet(SECOND);
    job_memory_free(&memory);
    OK(fanwire_close(context));
}

static void an_exchange_among_sparse_ids_takes_log_n_connections(void **)
{
    job_run(job_is_on_basics() ? 16 : 4, sparse, NULL);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_member_is_removed_and_added_again_from_either_side),
        cmocka_unit_test(a_process_without_a_rank_is_given_a_fresh_one),
        cmocka_unit_test(it_gets_none_without_a_root_or_without_the_key),
        cmocka_unit_test(an_exchange_among_sparse_ids_takes_log_n_connections),
    };

    return job_main(tests, COUNT(tests), argc, argv);
}
