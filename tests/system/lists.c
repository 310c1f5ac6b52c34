/* Lists, notices, the flush, and address tables. */
#include "job.h"

enum { LENGTH = 256 * KIB, ALL = FANWIRE_READ | FANWIRE_WRITE, UNTOUCHED = 0xee };
enum { FIRST, SECOND };

static struct fanwire_handle handles[3];

static struct job_memory share(fanwire_context *context, size_t length)
{
    struct job_memory memory = job_memory(context, length, ALL, 100 + job_rank);

    OK(fanwire_exchange(context, NULL, 0, memory.region, handles));
    return memory;
}

static void try_bad_lists(fanwire_context *context, struct fanwire_access *list, size_t count)
{
    struct fanwire_access *last = &list[count - 1], good = *last;

    last->remote_offset = LENGTH - last->length + 1;
    EXPECT(FANWIRE_ERR_RANGE, fanwire_put_list(context, list, count, NULL, NULL));
    SAYS("part 299: ");
    *last = good;
    last->local_offset = UINT64_MAX;
    EXPECT(FANWIRE_ERR_RANGE, fanwire_put_list(context, list, count, job_done, NULL));
    *last = good;
    last->remote = &(struct fanwire_handle){{0}};
    EXPECT(FANWIRE_ERR_INVALID, fanwire_put_list(context, list, count, NULL, NULL));
    *last = good;
    last->local = NULL;
    EXPECT(FANWIRE_ERR_INVALID, fanwire_get_list(context, list, count, NULL, NULL));
    *last = good;
    EXPECT(FANWIRE_ERR_INVALID, fanwire_put_list(context, NULL, 1, NULL, NULL));
    EXPECT(FANWIRE_ERR_LIMIT, fanwire_put_list(context, list, FANWIRE_MAX_RANGES + 1, NULL, NULL));
    OK(fanwire_put_list(context, NULL, 0, NULL, NULL));
}

static void scattering(const void *)
{
    enum { PARTS = 300, PART = LENGTH / PARTS };
    static struct fanwire_access list[PARTS];
    fanwire_context *context = job_open(NULL, NULL);
    struct job_memory shared = share(context, LENGTH), own = job_memory(context, LENGTH, 0, 7);
    struct job_outcome outcome = {};

    for (size_t i = 0; i < PARTS; i++)
        list[i] =
            (struct fanwire_access){own.region, i * PART, &handles[i % 3], i / 3 * PART, PART};
    if (!job_rank)
        try_bad_lists(context, list, PARTS);
    OK(fanwire_barrier(context, NULL, 0));
    CHECK(job_has_pattern(shared.bytes, LENGTH, 100 + job_rank));
    OK(fanwire_barrier(context, NULL, 0));
    if (!job_rank)
        OK(fanwire_put_list(context, list, PARTS, NULL, NULL));
    OK(fanwire_barrier(context, NULL, 0));
    for (size_t i = job_rank; i < PARTS; i += 3)
        CHECK(!memcmp(shared.bytes + i / 3 * PART, own.bytes + i * PART, PART));

    /* The destination grants peers nothing, and at rank 0 has been a source. */
    memset(own.bytes, UNTOUCHED, LENGTH);
    OK(fanwire_get_list(context, list, PARTS, job_done, &outcome));
    OK(job_wait_done(context, &outcome));
    CHECK(job_has_pattern(own.bytes, PARTS * PART, 7));
    CHECK(job_is_all(own.bytes + PARTS * PART, LENGTH - PARTS * PART, UNTOUCHED));
    OK(fanwire_barrier(context, NULL, 0));
    job_memory_free(&shared);
    job_memory_free(&own);
    job_close(context);
}

static void a_list_is_checked_whole_and_reaches_many_owners(void **)
{
    job_run(3, scattering, NULL);
}

static const struct {
    uint32_t notice;
    size_t length;
} notices[] = {{0, LENGTH},          {1, 0},          {0x7fffffff, 4099},
               {0x80000000, LENGTH}, {UINT32_MAX, 1}, {5, LENGTH}};
static uint8_t *landing;
static atomic_uint noticed;
static atomic_bool all_noticed;

static void on_notice(void *, uint32_t from, uint32_t notice)
{
    unsigned index = noticed % COUNT(notices);

    CHECK(from == (noticed < COUNT(notices) ? 1 : 0) && notice == notices[index].notice);
    CHECK(job_has_pattern(landing, notices[index].length, noticed));
    all_noticed = ++noticed == 2 * COUNT(notices);
    job_board->counters[FIRST]++;
}

static void notifying(const void *allocated)
{
    fanwire_config *config = fanwire_config_new();
    fanwire_context *context;
    struct job_memory target;

    fanwire_config_set_notice_handler(config, on_notice, NULL);
    context = job_open(config, NULL);
    target = job_memory(context, LENGTH, FANWIRE_WRITE, 99);
    landing = target.bytes;
    if (allocated)
        OK(fanwire_region_allocate(context, LENGTH, FANWIRE_WRITE, (void **)&landing,
                                   &target.region));
    OK(fanwire_exchange(context, NULL, 0, target.region, handles));
    for (unsigned i = 0; i < COUNT(notices); i++) { /* from the other, and then from itself */
        unsigned turn = job_rank ? i : COUNT(notices) + i;
        struct job_memory source = job_memory(context, LENGTH, 0, turn);

        job_await(FIRST, (int)turn);
        EXPECT(FANWIRE_ERR_RANGE,
               fanwire_put_notify(source.region, 0, &handles[0], 1, LENGTH, 9, NULL, NULL));
        OK(fanwire_put_notify(source.region, 0, &handles[0], 0, notices[i].length,
                              notices[i].notice, NULL, NULL));
        job_memory_free(&source);
    }
    if (!job_rank)
        job_wait_for(context, &all_noticed);
    if (job_rank && allocated && !strcmp(job_transport, "shm"))
        CHECK(job_peer(context, 0).bytes_direct == 3 * LENGTH + 4100);
    job_close(context);
    free(target.bytes);
}

static void a_notice_of_any_value_follows_its_bytes(void **)
{
    job_run(2, notifying, NULL);
    job_run(2, notifying, "allocated");
}

static void flush_as_writer(fanwire_context *context, const struct job_memory *own)
{
    enum { PART = LENGTH / 64 };
    struct job_outcome outcome = {};

    OK(fanwire_flush(context, FANWIRE_NOBODY));
    EXPECT(FANWIRE_ERR_INVALID, fanwire_flush(context, 3));
    job_signal(2, SIGSTOP);
    OK(fanwire_put(own->region, 0, &handles[2], 0, LENGTH, job_done, &outcome));
    for (size_t at = 0; at < LENGTH; at += PART)
        OK(fanwire_put(own->region, at, &handles[1], at, PART, fanwire_at_flush, NULL));
    OK(fanwire_flush(context, 1)); /* whatever becomes of the other */
    job_board->counters[FIRST]++;
    job_signal(2, SIGCONT);
    OK(fanwire_flush(context, FANWIRE_NOBODY));
    OK(job_wait_done(context, &outcome));

    job_await(SECOND, 1);
    OK(fanwire_barrier(context, (uint32_t[]){0, 1}, 2));
    OK(fanwire_put(own->region, 0, &handles[1], 0, 1, fanwire_at_flush, NULL));
    OK(fanwire_flush(context, 2));
    EXPECT(FANWIRE_ERR_ACCESS, fanwire_flush(context, 1));
    SAYS("member 1 has freed");
    OK(fanwire_flush(context, FANWIRE_NOBODY));
}

static void flushing(const void *)
{
    fanwire_context *context = job_open(NULL, "timeout", "1h", NULL);
    struct job_memory memory = share(context, LENGTH);

    if (!job_rank) {
        flush_as_writer(context, &memory);
    } else if (job_rank == 1) {
        job_await(FIRST, 1);
        CHECK(job_has_pattern(memory.bytes, LENGTH, 100));
        fanwire_region_free(memory.region);
        job_board->counters[SECOND]++;
        OK(fanwire_barrier(context, (uint32_t[]){0, 1}, 2));
    }
    OK(fanwire_barrier(context, NULL, 0));
    job_close(context);
    free(memory.bytes);
}

static void a_flush_waits_for_one_peer_and_reports_an_error_once(void **)
{
    job_run(3, flushing, NULL);
}

enum { STRIPE = 1000, SHARE = 70 * STRIPE, BASE = 1 << 30, SPAN = 6 * SHARE };

/* First interleaved over the start of each region, and then end to end over other regions. */
static void expect_location(fanwire_table *table, uint64_t at)
{
    struct fanwire_location location = {.size = sizeof(location)};
    bool striped = at < 3 * SHARE;

    OK(fanwire_table_find(table, BASE + at, &location));
    CHECK(location.owner == (striped ? at / STRIPE % 3 : at / SHARE - 3));
    CHECK(location.offset == (striped ? at / (3 * STRIPE) * STRIPE + at % STRIPE : at % SHARE));
    CHECK(location.length == (striped ? STRIPE - at % STRIPE : SHARE - at % SHARE));
}

static void try_bad_mappings(fanwire_table *table, const struct job_memory *own)
{
    struct fanwire_location location = {.size = sizeof(location)};

    EXPECT(FANWIRE_ERR_RANGE, fanwire_table_map(table, BASE - SHARE + 1, handles, 1, 0));
    EXPECT(FANWIRE_ERR_RANGE, fanwire_table_map(table, BASE + SPAN - 1, handles, 1, 0));
    EXPECT(FANWIRE_ERR_RANGE, fanwire_table_map(table, UINT64_MAX - SHARE, handles, 2, 0));
    EXPECT(FANWIRE_ERR_INVALID, fanwire_table_map(table, 0, handles, 3, STRIPE + 1));
    EXPECT(FANWIRE_ERR_INVALID, fanwire_table_map(table, 0, handles, 0, 0));
    EXPECT(FANWIRE_ERR_INVALID, fanwire_table_map(table, 0, &(struct fanwire_handle){{1}}, 1, 0));
    EXPECT(FANWIRE_ERR_NOT_FOUND, fanwire_table_unmap(table, BASE + 1));
    EXPECT(FANWIRE_ERR_NOT_FOUND, fanwire_table_find(table, BASE - 1, &location));
    EXPECT(FANWIRE_ERR_NOT_FOUND, fanwire_table_find(table, BASE + SPAN, &location));
    EXPECT(FANWIRE_ERR_NOT_FOUND,
           fanwire_table_put(table, own->region, 0, BASE + 1, SPAN, NULL, NULL));
    EXPECT(FANWIRE_ERR_RANGE, fanwire_table_put(table, own->region, 1, BASE, SPAN, NULL, NULL));
}

static void get_anywhere(fanwire_table *table, const struct job_memory *own)
{
    uint8_t *whole = job_pattern(SPAN, 1);
    uint64_t seed = job_rank;

    for (unsigned i = job_rounds(200); i--;) {
        uint64_t at = job_random(&seed) % SPAN, most = i % 2 ? SPAN : 8 * STRIPE;
        uint64_t length = job_random(&seed) % (most < SPAN - at ? most : SPAN - at);

        expect_location(table, at);
        memset(own->bytes, UNTOUCHED, length + 1);
        OK(fanwire_table_get(table, own->region, 0, BASE + at, length, NULL, NULL));
        CHECK(!memcmp(own->bytes, whole + at, length) && own->bytes[length] == UNTOUCHED);
    }
    free(whole);
}

static void addressing(const void *)
{
    fanwire_context *context = job_open(NULL, NULL);
    struct job_memory own = job_memory(context, SPAN, 0, 1), striped, plain;
    struct job_outcome outcome = {};
    fanwire_table *table;

    OK(fanwire_table_create(&table));
    plain = share(context, SHARE);
    OK(fanwire_table_map(table, BASE + 3 * SHARE, handles, 3, 0));
    striped = share(context, SHARE);
    OK(fanwire_table_map(table, BASE, handles, 3, STRIPE));
    try_bad_mappings(table, &own);
    if (job_rank == 1)
        OK(fanwire_table_put(table, own.region, 0, BASE, SPAN, NULL, NULL));
    OK(fanwire_barrier(context, NULL, 0));
    for (size_t i = 0; i < SHARE / STRIPE; i++)
        CHECK(!memcmp(striped.bytes + i * STRIPE, own.bytes + (3 * i + job_rank) * STRIPE, STRIPE));
    CHECK(!memcmp(plain.bytes, own.bytes + (3 + job_rank) * SHARE, SHARE));
    get_anywhere(table, &own);

    OK(fanwire_table_get(table, own.region, 0, BASE, SPAN, job_done, &outcome));
    OK(fanwire_table_unmap(table, BASE));
    EXPECT(FANWIRE_ERR_NOT_FOUND, fanwire_table_get(table, own.region, 0, BASE, 1, NULL, NULL));
    expect_location(table, 3 * SHARE);
    fanwire_table_destroy(table);
    OK(job_wait_done(context, &outcome));
    CHECK(job_has_pattern(own.bytes, SPAN, 1));
    OK(fanwire_barrier(context, NULL, 0));
    job_memory_free(&own);
    job_memory_free(&striped);
    job_memory_free(&plain);
    job_close(context);
}

static void a_table_spreads_a_range_over_its_owners(void **)
{
    job_run(3, addressing, NULL);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_list_is_checked_whole_and_reaches_many_owners),
        cmocka_unit_test(a_notice_of_any_value_follows_its_bytes),
        cmocka_unit_test(a_flush_waits_for_one_peer_and_reports_an_error_once),
        cmocka_unit_test(a_table_spreads_a_range_over_its_owners),
    };

    return job_main(tests, COUNT(tests), argc, argv);
}
