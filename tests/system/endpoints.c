/* Endpoints on request, and step by step. */
#include "ends.h"

enum { FIRST, SECOND };

/* "transport/device" of the one that a connection between the members has found to work. */
static void name_device(fanwire_context *context, char *name, size_t capacity)
{
    struct fanwire_peer_info peer;

    OK(fanwire_connect(context, 1 - job_rank, -1));
    peer = job_peer(context, 1 - job_rank);
    snprintf(name, capacity, "%s/%s", peer.transport, peer.device);
}

static void request_badly(fanwire_context *context)
{
    uint32_t endpoint;

    EXPECT(FANWIRE_ERR_INVALID, fanwire_endpoint_request(context, 2, NULL, NULL, &endpoint));
    EXPECT(FANWIRE_ERR_INVALID, fanwire_endpoint_request(context, 0, NULL, NULL, NULL));
    EXPECT(FANWIRE_ERR_NOT_FOUND, fanwire_endpoint_request(context, 0, "none", NULL, &endpoint));
    SAYS("no device 'none'");
    OK(fanwire_endpoint_request(context, 0, NULL, "none", &endpoint));
    EXPECT(FANWIRE_ERR_NOT_FOUND, fanwire_endpoint_wait(context, endpoint, -1));
    SAYS("member 0 has no device 'none'");
    OK(fanwire_endpoint_release(context, endpoint));
    EXPECT(FANWIRE_ERR_INVALID, fanwire_endpoint_release(context, 0));
}

static void requesting(const void *)
{
    fanwire_context *context = ends_open(false);
    uint32_t other = 1 - job_rank, first, again, own;
    struct job_memory memory = job_memory(context, 100, FANWIRE_READ, job_rank);
    struct fanwire_handle handles[2];
    uint64_t received;
    char device[320];

    OK(fanwire_exchange(context, NULL, 0, memory.region, handles));
    name_device(context, device, sizeof(device));
    request_badly(context);
    OK(fanwire_endpoint_request(context, other, device, device, &first));
    OK(fanwire_endpoint_request(context, other, device, device, &again));
    CHECK(first == again);
    ends_use(context, first, other);
    ends_await(&ends_log.messages, 1);
    CHECK(ends_log.from == other && ends_info(context, first).state == FANWIRE_ENDPOINT_CONNECTED);
    CHECK(job_peer(context, other).bytes_sent < ENDS_LENGTH);
    EXPECT(FANWIRE_ERR_INVALID, fanwire_barrier(context, (uint32_t[]){job_rank, first}, 2));

    OK(fanwire_endpoint_release(context, again));
    EXPECT(FANWIRE_ERR_INVALID, fanwire_endpoint_import(context, first, &handles[job_rank]));
    OK(fanwire_endpoint_import(context, first, &handles[other]));
    received = job_peer(context, first).bytes_received;
    OK(fanwire_get(memory.region, 50, &handles[other], 0, 50, NULL, NULL));
    CHECK(job_has_pattern(memory.bytes + 50, 50, other));
    CHECK(job_peer(context, first).bytes_received >= received + 50);
    OK(fanwire_endpoint_release(context, first));
    EXPECT(FANWIRE_ERR_INVALID, fanwire_endpoint_release(context, first));
    EXPECT(FANWIRE_ERR_INVALID, fanwire_get(memory.region, 0, &handles[other], 0, 1, NULL, NULL));

    OK(fanwire_endpoint_request(context, job_rank, NULL, NULL, &own));
    ends_use(context, own, job_rank);
    OK(fanwire_barrier(context, NULL, 0));
    CHECK(fanwire_size(context) == 2);
    job_memory_free(&memory);
    ends_close(context);
}

static void a_requested_endpoint_is_shared_and_carries_its_own_traffic(void **)
{
    job_run(2, requesting, NULL);
}

/* Both have two transports, and the better one is not the one that is asked for. */
static void choosing(const void *)
{
    const char *better = strcmp(job_transport, "tcp") ? "tcp" : "shm";
    char both[64], wanted[64];
    fanwire_context *context;
    uint32_t endpoint;

    snprintf(both, sizeof(both), "%s,%s", better, job_transport);
    snprintf(wanted, sizeof(wanted), "%s/", job_transport);
    setenv("FANWIRE_TRANSPORTS", both, 1);
    context = ends_open(false);
    OK(fanwire_barrier(context, NULL, 0));
    CHECK(!strcmp(job_peer(context, 1 - job_rank).transport, better));
    OK(fanwire_endpoint_request(context, 1 - job_rank, job_rank ? wanted : NULL,
                                job_rank ? NULL : wanted, &endpoint));
    ends_use(context, endpoint, 1 - job_rank);
    snprintf(both, sizeof(both), "%s/", better);
    OK(fanwire_endpoint_request(context, 1 - job_rank, wanted, both, &endpoint));
    EXPECT(FANWIRE_ERR_UNREACHABLE, fanwire_endpoint_wait(context, endpoint, -1));
    OK(fanwire_barrier(context, NULL, 0));
    ends_close(context);
}

static void the_device_of_either_end_decides_the_route(void **)
{
    job_run(2, choosing, NULL);
}

static struct fanwire_device_info device_at(fanwire_context *context, size_t index)
{
    struct fanwire_device_info info = {.size = sizeof(info)};

    fanwire_device_query(context, index, &info);
    return info;
}

/* Both ends are in one context, so its counters show them both. */
static void use_pair(fanwire_context *context, size_t own, size_t other)
{
    struct fanwire_device_info from = device_at(context, own), to = device_at(context, other);
    uint32_t endpoint;

    OK(fanwire_endpoint_request(context, 0, from.device, to.device, &endpoint));
    ends_use(context, endpoint, 0);
    CHECK(!strcmp(job_peer(context, endpoint).device, from.device));
    CHECK(device_at(context, own).connections == from.connections + 1 + (own == other));
    CHECK(device_at(context, other).connections == to.connections + 1 + (own == other));
}

/* Only adapters are sure to reach each other. */
static void pairing(const void *)
{
    bool adapters = !strcmp(job_transport, "ibverbs") || !strcmp(job_transport, "flaky");
    fanwire_context *context = ends_open(true);
    size_t count = 1;

    while (adapters && *device_at(context, count).device)
        count++;
    for (size_t i = 0; i < count * count; i++)
        use_pair(context, i / count, i % count);
    printf("%zu pairs of devices\n", count * count);
    ends_close(context);
}

static void each_pair_of_devices_has_its_own_endpoint(void **)
{
    job_run(1, pairing, NULL);
}

static uint32_t create(fanwire_context *context, struct fanwire_connection_info *info)
{
    uint32_t endpoint;

    OK(fanwire_endpoint_create(context, NULL, &endpoint));
    OK(fanwire_endpoint_connection_info(context, endpoint, info));
    CHECK(ends_info(context, endpoint).state == FANWIRE_ENDPOINT_CREATED);
    return endpoint;
}

static struct fanwire_connection_info *posted_by(unsigned rank)
{
    return (struct fanwire_connection_info *)job_board->text[rank];
}

static void meet(unsigned *meetings)
{
    job_board->counters[FIRST]++;
    job_await(FIRST, 2 * (int)++*meetings);
}

/* Which end calls is random, so over the rounds the late one is both. */
static void stepping(const void *)
{
    fanwire_context *context = ends_open(true);
    unsigned meetings = 0, other = 1 - job_rank;

    for (unsigned i = 0; i < job_rounds(16); i++) {
        uint32_t endpoint = create(context, posted_by(job_rank));

        EXPECT(FANWIRE_ERR_STATE, fanwire_send(context, endpoint, "hello", 5));
        EXPECT(FANWIRE_ERR_STATE, fanwire_endpoint_wait(context, endpoint, -1));
        EXPECT(FANWIRE_ERR_INVALID, fanwire_endpoint_connect(context, endpoint, posted_by(2)));
        meet(&meetings);
        if (job_rank)
            job_await(SECOND, (int)i + 1);
        OK(fanwire_endpoint_connect(context, endpoint, posted_by(other)));
        EXPECT(FANWIRE_ERR_STATE, fanwire_endpoint_connect(context, endpoint, posted_by(other)));
        if (!job_rank) {
            EXPECT(FANWIRE_ERR_TIMEOUT, fanwire_endpoint_wait(context, endpoint, 5));
            CHECK(ends_info(context, endpoint).state == FANWIRE_ENDPOINT_CONNECTING);
            job_board->counters[SECOND]++;
        }
        ends_use(context, endpoint, other);
        ends_await(&ends_log.messages, i + 1);
        CHECK(ends_log.from == endpoint && ends_log.connected == i + 1);
        meet(&meetings);
        if (i % 2 == job_rank) {
            OK(fanwire_endpoint_disconnect(context, endpoint));
            OK(fanwire_endpoint_disconnect(context, endpoint));
        }
        ends_await(&ends_log.closed, i + 1);
        CHECK(ends_log.status ==
              (i % 2 == job_rank ? FANWIRE_ERR_CANCELLED : FANWIRE_ERR_PEER_LEFT));
        EXPECT(ends_log.status, fanwire_send(context, endpoint, "hello", 5));
        OK(fanwire_endpoint_release(context, endpoint));
    }
    ends_close(context);
}

static void strangers_connect_step_by_step_in_any_order(void **)
{
    job_run(2, stepping, NULL);
}

static void within_one_context(const void *)
{
    struct fanwire_connection_info infos[3];
    fanwire_context *context = ends_open(true);
    uint32_t a = create(context, &infos[0]), b = create(context, &infos[1]);
    uint32_t loop = create(context, &infos[2]);

    EXPECT(FANWIRE_ERR_NOT_FOUND, fanwire_endpoint_create(context, "none", &a));
    OK(fanwire_endpoint_connect(context, a, &infos[1]));
    OK(fanwire_send(context, a, "hello", 5)); /* it waits for the other end */
    OK(fanwire_endpoint_connect(context, b, &infos[0]));
    ends_await(&ends_log.messages, 1);
    CHECK(ends_log.from == b);
    ends_use(context, b, 0);
    OK(fanwire_endpoint_connect(context, loop, &infos[2]));
    ends_use(context, loop, 0);
    ends_await(&ends_log.messages, 3);
    CHECK(ends_log.from == loop);
    ends_close(context);
}

static void a_context_connects_to_itself(void **)
{
    job_run(1, within_one_context, NULL);
}

/* The one that would call is refused, and the one that would be called waits in vain. */
static void jilted(const void *)
{
    struct fanwire_connection_info gone, mine;
    fanwire_context *context;
    uint32_t endpoints[8];

    setenv("FANWIRE_START_TIMEOUT", "200ms", 1);
    context = ends_open(true);
    for (size_t i = 0; i < COUNT(endpoints); i++) {
        uint32_t other = create(context, &gone);

        endpoints[i] = create(context, &mine);
        OK(fanwire_endpoint_connect(context, endpoints[i], &gone));
        OK(fanwire_endpoint_release(context, other));
    }
    for (size_t i = 0; i < COUNT(endpoints); i++) {
        fanwire_status status = fanwire_endpoint_wait(context, endpoints[i], -1);

        CHECK(status == FANWIRE_ERR_REFUSED || status == FANWIRE_ERR_TIMEOUT);
    }
    ends_close(context);
}

static void connecting_to_a_released_endpoint_ends(void **)
{
    job_run(1, jilted, NULL);
}

static void cut_off(const void *)
{
    struct job_outcome first = {}, second = {};
    struct fanwire_handle handle;
    fanwire_context *context;
    uint32_t ours, theirs;
    char any[64];

    setenv("FANWIRE_TIMEOUT", "1h", 1);
    context = ends_open(false);
    job_meet(FIRST);
    if (job_rank)
        pause();
    snprintf(any, sizeof(any), "%s/", job_transport);
    OK(fanwire_endpoint_request(context, 1, NULL, NULL, &ours));
    OK(fanwire_endpoint_request(context, 1, any, NULL, &theirs));
    ends_use(context, ours, 1);
    ends_use(context, theirs, 1);
    job_freeze(1);
    OK(fanwire_buffer_request(context, ours, ENDS_BUFFER, &handle, job_done, &first));
    OK(fanwire_buffer_request(context, theirs, ENDS_BUFFER, &handle, job_done, &second));
    OK(fanwire_endpoint_disconnect(context, ours));
    EXPECT(FANWIRE_ERR_CANCELLED, job_wait_done(context, &first));
    job_signal(1, SIGKILL);
    EXPECT(FANWIRE_ERR_PEER_FAILED, job_wait_done(context, &second));
    CHECK(ends_info(context, theirs).status == FANWIRE_ERR_PEER_FAILED);
    ends_close(context);
}

static void what_is_outstanding_ends_with_a_disconnect_or_a_death(void **)
{
    job_run(2, cut_off, NULL);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_requested_endpoint_is_shared_and_carries_its_own_traffic),
        cmocka_unit_test(the_device_of_either_end_decides_the_route),
        cmocka_unit_test(each_pair_of_devices_has_its_own_endpoint),
        cmocka_unit_test(strangers_connect_step_by_step_in_any_order),
        cmocka_unit_test(a_context_connects_to_itself),
        cmocka_unit_test(connecting_to_a_released_endpoint_ends),
        cmocka_unit_test(what_is_outstanding_ends_with_a_disconnect_or_a_death),
    };

    return job_main(tests, COUNT(tests), argc, argv);
}
