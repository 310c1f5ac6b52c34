/* Exchange, registration, huge pages, and the end of a region. */
#include "job.h"

enum { LENGTH = 256 * KIB, ALL = FANWIRE_READ | FANWIRE_WRITE, UNTOUCHED = 0xee };
enum { FIRST, SECOND };

static struct fanwire_handle handles[3];

static bool is_on(const char *transport)
{
    return !strcmp(job_transport, transport);
}

static void exchanging(const void *)
{
    static const uint32_t order[] = {2, 0, 1};
    fanwire_context *context = job_open(NULL, NULL);
    struct job_memory memory = job_memory(context, 100 + job_rank, FANWIRE_READ, job_rank);
    struct job_memory back = job_memory(context, 200, 0, 9);
    struct fanwire_handle_info info = {.size = sizeof(info)};

    EXPECT(FANWIRE_ERR_INVALID, fanwire_exchange(context, NULL, 0, memory.region, NULL));
    EXPECT(FANWIRE_ERR_INVALID,
           fanwire_exchange(context, (uint32_t[]){job_rank, 7}, 2, NULL, handles));
    OK(fanwire_exchange(context, order, 3, job_rank ? memory.region : NULL, handles));
    EXPECT(FANWIRE_ERR_INVALID, fanwire_handle_query(&handles[1], &info));
    EXPECT(FANWIRE_ERR_INVALID, fanwire_handle_query(&handles[0], &(struct fanwire_handle_info){}));
    for (unsigned i = 0; i < 3; i += 2) {
        OK(fanwire_handle_query(&handles[i], &info));
        CHECK(info.owner == order[i] && info.length == 100 + order[i] &&
              info.rights == FANWIRE_READ);
        OK(fanwire_get(back.region, 0, &handles[i], 0, info.length, NULL, NULL));
        CHECK(job_has_pattern(back.bytes, info.length, order[i]));
    }
    OK(fanwire_barrier(context, NULL, 0));
    if (job_rank != 2) {
        EXPECT(FANWIRE_ERR_PEER_LEFT, fanwire_exchange(context, NULL, 0, NULL, handles));
        SAYS("member 2");
        job_board->counters[FIRST]++;
        job_await(FIRST, 2);
    }
    job_memory_free(&memory);
    job_memory_free(&back);
    job_close(context);
}

static void an_exchange_gives_the_handles_in_the_order_of_the_list(void **)
{
    job_run(3, exchanging, NULL);
}

static void registering(const void *)
{
    fanwire_context *context = job_open(NULL, NULL);
    uint8_t *bytes = job_pattern(LENGTH, job_rank);
    struct fanwire_handle old = {{0}};
    fanwire_region *region, *bad;

    for (unsigned i = 0; i < job_rounds(100); i++) {
        size_t length = LENGTH - i % 2 * LENGTH / 2;
        struct iovec ranges[] = {{bytes, length}, {NULL, 1}};

        EXPECT(FANWIRE_ERR_INVALID, fanwire_region_register(context, ranges, 2, ALL, &bad));
        EXPECT(FANWIRE_ERR_INVALID,
               fanwire_region_register(context, ranges, 1, FANWIRE_REGION_CONTIGUOUS, &bad));
        OK(fanwire_region_register(context, ranges, 1, ALL, &region));
        OK(fanwire_exchange(context, NULL, 0, region, handles));
        if (job_rank) {
            CHECK(!job_registrations(context)); /* not before it is needed */
            EXPECT(i ? FANWIRE_ERR_ACCESS : FANWIRE_ERR_INVALID,
                   fanwire_get(region, 0, &old, 0, 1, NULL, NULL));
            EXPECT(FANWIRE_ERR_RANGE, fanwire_get(region, 0, &handles[0], length, 1, NULL, NULL));
            memset(bytes, UNTOUCHED, length);
            OK(fanwire_get(region, 0, &handles[0], 0, length, NULL, NULL));
            CHECK(job_has_pattern(bytes, length, 0));
        }
        OK(fanwire_barrier(context, NULL, 0));
        CHECK(!is_on("ibverbs") || job_registrations(context));
        old = handles[0];
        fanwire_region_free(region);
        CHECK(!job_registrations(context));
    }
    job_close(context);
    free(bytes);
}

static void one_address_is_registered_again_and_again_at_other_sizes(void **)
{
    job_run(2, registering, NULL);
}

static size_t huge_kib(void)
{
    FILE *file = fopen("/proc/self/smaps_rollup", "re");
    size_t total = 0;
    char line[256];

    CHECK(file);
    while (fgets(line, sizeof(line), file))
        if (strstr(line, "ShmemPmdMapped:") || strstr(line, "_Hugetlb:"))
            total += strtoul(strchr(line, ':') + 1, NULL, 10);
    fclose(file);
    return total;
}

/* Whether there are huge pages is up to the machine; either answer must be honest. */
static void contiguous(const void *)
{
    enum { HUGE = 3 * MIB + 1 };
    fanwire_context *context = job_open(NULL, NULL);
    struct job_memory source = job_memory(context, LENGTH, 0, job_rank);
    fanwire_region *region = NULL;
    uint8_t *bytes;
    fanwire_status status;

    EXPECT(FANWIRE_ERR_NO_MEMORY,
           fanwire_region_allocate(context, SIZE_MAX, FANWIRE_REGION_CONTIGUOUS, (void **)&bytes,
                                   &region));
    status = fanwire_region_allocate(context, HUGE, ALL | FANWIRE_REGION_CONTIGUOUS,
                                     (void **)&bytes, &region);
    if (status) {
        EXPECT(FANWIRE_ERR_NO_MEMORY, status);
        SAYS("vm.nr_hugepages");
        printf("There are no huge pages here.\n");
        OK(fanwire_region_allocate(context, HUGE, ALL, (void **)&bytes, &region));
    }
    CHECK(job_is_all(bytes, HUGE, 0) && (status || huge_kib() * KIB >= HUGE));
    OK(fanwire_exchange(context, NULL, 0, region, handles));
    OK(fanwire_put(source.region, 0, &handles[1 - job_rank], HUGE - LENGTH, LENGTH, NULL, NULL));
    EXPECT(FANWIRE_ERR_RANGE, fanwire_put(source.region, 0, &handles[0], HUGE, 1, NULL, NULL));
    OK(fanwire_barrier(context, NULL, 0));
    CHECK(job_has_pattern(bytes + HUGE - LENGTH, LENGTH, 1 - job_rank));
    job_memory_free(&source);
    job_close(context);
    CHECK(!huge_kib());
}

static void contiguous_memory_lies_in_huge_pages(void **)
{
    job_run(2, contiguous, NULL);
}

/* Whatever a get delivers is from before the region was freed. */
static void freed_under_a_reader(const void *)
{
    size_t length = is_on("ibverbs") ? MIB : 24 * MIB; /* more than sockets hold */
    fanwire_context *context = job_open(NULL, "timeout", "1h", NULL);
    struct job_memory memory = job_memory(context, length, FANWIRE_READ, 0);
    struct job_outcome outcome = {};
    fanwire_status status;

    OK(fanwire_exchange(context, NULL, 0, memory.region, handles));
    if (job_rank) {
        OK(fanwire_get(memory.region, 0, &handles[0], 0, 1, NULL, NULL));
        OK(fanwire_get(memory.region, 0, &handles[0], 0, length, job_done, &outcome));
        job_board->counters[FIRST]++;
        job_signal(1, SIGSTOP);
        status = job_wait_done(context, &outcome);
        CHECK(!status || status == FANWIRE_ERR_ACCESS || status == FANWIRE_ERR_ABORTED);
        CHECK(job_has_pattern(memory.bytes, length, 0));
    } else {
        job_await(FIRST, 1);
        usleep(50000);
        fanwire_region_free(memory.region);
        memset(memory.bytes, UNTOUCHED, length);
        CHECK(!job_registrations(context));
        for (; !job_board->counters[SECOND]; usleep(1000))
            job_signal(1, SIGCONT);
    }
    job_board->counters[SECOND]++;
    OK(fanwire_barrier(context, NULL, 0));
    job_close(context);
    free(memory.bytes);
}

static void freeing_a_region_does_not_wait_for_a_frozen_reader(void **)
{
    job_run(2, freed_under_a_reader, NULL);
}

/* Rank 1 comes by the transport under test, and rank 2 by another. */
static void mixing(const void *)
{
    const char *other = is_on("tcp") ? "shm" : "tcp";
    char both[64];
    fanwire_context *context;
    struct job_memory own;
    fanwire_region *region;
    uint8_t *bytes;

    snprintf(both, sizeof(both), "%s,%s", job_transport, other);
    if (job_rank == 2)
        setenv("FANWIRE_DEVICES", "lo", 1);
    context = job_open(NULL, "transports",
                       !job_rank       ? both
                       : job_rank == 1 ? job_transport
                                       : other,
                       NULL);
    own = job_memory(context, 2 * LENGTH, 0, job_rank);
    OK(fanwire_region_allocate(context, 3 * LENGTH, ALL, (void **)&bytes, &region));
    fanwire_region_handle(region, (struct fanwire_handle *)job_board->text[job_rank]);
    job_meet(FIRST);
    memcpy(handles, job_board->text[0], sizeof(handles[0]));
    for (unsigned i = 0; job_rank && i < job_rounds(20); i++) {
        OK(fanwire_put(own.region, 0, handles, job_rank * LENGTH, LENGTH, NULL, NULL));
        memset(own.bytes + LENGTH, UNTOUCHED, LENGTH);
        OK(fanwire_get(own.region, LENGTH, handles, job_rank * LENGTH, LENGTH, NULL, NULL));
        CHECK(job_has_pattern(own.bytes + LENGTH, LENGTH, job_rank));
    }
    job_meet(SECOND);
    for (uint32_t peer = 1; !job_rank && peer < 3; peer++) {
        CHECK(job_has_pattern(bytes + peer * LENGTH, LENGTH, peer));
        CHECK(!strcmp(job_peer(context, peer).transport, peer == 1 ? job_transport : other));
    }
    job_memory_free(&own);
    OK(fanwire_close(context));
}

static void one_region_serves_peers_on_different_transports_at_once(void **)
{
    job_run(3, mixing, NULL);
}

static void counting(const void *)
{
    static const char *const verbs[] = {"ibv_cq", "ibv_comp_channel", "ibv_context", "ibv_pd"};
    fanwire_context *context = job_open(NULL, NULL);
    struct job_memory memory = job_memory(context, LENGTH, ALL, 0);
    struct fanwire_device_info info = {.size = sizeof(info)};
    uint64_t sent = 0, received = 0, direct = 0;
    struct fanwire_peer_info peer;
    size_t count = 0;
    void *handle;

    for (size_t i = 0; i < COUNT(verbs); i++)
        EXPECT(is_on("ibverbs") ? FANWIRE_OK : FANWIRE_ERR_UNSUPPORTED,
               fanwire_native(context, NULL, verbs[i], &handle));
    EXPECT(FANWIRE_ERR_NOT_FOUND, fanwire_native(context, "nothing", "ibv_cq", &handle));
    SAYS(job_transport);
    EXPECT(FANWIRE_ERR_INVALID, fanwire_native(context, NULL, NULL, &handle));
    OK(fanwire_exchange(context, NULL, 0, memory.region, handles));
    if (job_rank) {
        OK(fanwire_put(memory.region, 0, &handles[0], 0, LENGTH, NULL, NULL));
        OK(fanwire_get(memory.region, 0, &handles[0], 0, LENGTH / 2, NULL, NULL));
        for (; !fanwire_device_query(context, count, &info); count++) {
            CHECK(!strcmp(info.transport, job_transport));
            sent += info.bytes_sent;
            received += info.bytes_received;
            direct += info.bytes_direct;
        }
        EXPECT(FANWIRE_ERR_NOT_FOUND, fanwire_device_query(context, count, &info));
        peer = job_peer(context, 0);
        CHECK(sent == peer.bytes_sent && received == peer.bytes_received &&
              direct == peer.bytes_direct);
        CHECK(sent - LENGTH < 4096 && received - LENGTH / 2 < 4096);
        CHECK(!is_on("ibverbs") || direct == LENGTH + LENGTH / 2);
    }
    job_meet(FIRST);
    job_memory_free(&memory);
    job_close(context);
}

static void devices_have_counters_and_native_handles(void **)
{
    job_run(2, counting, NULL);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_exchange_gives_the_handles_in_the_order_of_the_list),
        cmocka_unit_test(one_address_is_registered_again_and_again_at_other_sizes),
        cmocka_unit_test(contiguous_memory_lies_in_huge_pages),
        cmocka_unit_test(freeing_a_region_does_not_wait_for_a_frozen_reader),
        cmocka_unit_test(one_region_serves_peers_on_different_transports_at_once),
        cmocka_unit_test(devices_have_counters_and_native_handles),
    };

    return job_main(tests, COUNT(tests), argc, argv);
}
