/* The connector, between contexts that share nothing but the key. Rank 0 is the server. */
#include "ends.h"

#include <malloc.h>

enum { BOUND, FIRST, SECOND, THIRD };
enum { MOST = FANWIRE_MAX_PRIVATE_DATA };

static fanwire_context *context;
static fanwire_connector *connector;
static uint8_t *data[3]; /* of a call, an acceptance and a rejection */

static void set_up(fanwire_endpoint_fn *handler)
{
    context = ends_open(true);
    for (unsigned i = 0; i < COUNT(data); i++)
        data[i] = job_pattern(MOST + 1, 10 + i);
    OK(fanwire_connector_create(context, NULL, &connector));
    if (!job_rank) {
        OK(fanwire_connector_bind(connector, "127.0.0.1:0"));
        OK(fanwire_connector_listen(connector, handler, NULL));
        snprintf(job_board->text[0], sizeof(job_board->text[0]), "%s",
                 fanwire_connector_address(connector));
    }
    job_meet(BOUND);
}

static void tear_down(void)
{
    ends_close(context); /* which frees the connector */
    for (unsigned i = 0; i < COUNT(data); i++)
        free(data[i]);
}

static uint32_t call(uint32_t endpoint, size_t length, int timeout_ms)
{
    OK(fanwire_connector_connect(connector, job_board->text[0], data[0], length, timeout_ms,
                                 &endpoint));
    return endpoint;
}

static void expect_data(uint32_t endpoint, unsigned which, size_t length)
{
    struct fanwire_endpoint_info info = ends_info(context, endpoint);

    CHECK(info.length == length && !memcmp(info.data, data[which], length));
}

static uint32_t take_caller(size_t length)
{
    uint32_t caller;

    OK(fanwire_connector_next(connector, -1, &caller));
    expect_data(caller, 0, length);
    return caller;
}

static void serve_in_turn(void)
{
    uint32_t caller = take_caller(MOST), made, other;

    CHECK(ends_info(context, caller).state == FANWIRE_ENDPOINT_CALLER);
    EXPECT(FANWIRE_ERR_STATE, fanwire_send(context, caller, "hello", 5));
    EXPECT(FANWIRE_ERR_LIMIT, fanwire_connector_reject(connector, caller, data[2], MOST + 1));
    OK(fanwire_connector_reject(connector, caller, data[2], MOST));
    EXPECT(FANWIRE_ERR_INVALID, fanwire_connector_reject(connector, caller, NULL, 0));

    caller = take_caller(0);
    OK(fanwire_connector_accept(connector, caller, FANWIRE_NOBODY, data[1], MOST));
    EXPECT(FANWIRE_ERR_STATE, fanwire_connector_accept(connector, caller, FANWIRE_NOBODY, NULL, 0));
    ends_use(context, caller, 1);
    job_board->counters[FIRST]++;

    OK(fanwire_endpoint_create(context, NULL, &made));
    other = take_caller(256);
    EXPECT(FANWIRE_ERR_STATE, fanwire_connector_accept(connector, other, caller, NULL, 0));
    OK(fanwire_connector_accept(connector, other, made, data[1], 1));
    EXPECT(FANWIRE_ERR_INVALID, fanwire_endpoint_release(context, other));
    expect_data(made, 0, 256);
    OK(fanwire_endpoint_wait(context, made, -1));

    take_caller(1);
    OK(fanwire_connector_close(connector));
    job_board->counters[SECOND]++;
    ends_use(context, made, 1);
}

static void call_in_turn(void)
{
    uint32_t endpoint = call(FANWIRE_NOBODY, MOST, -1), made;

    EXPECT(FANWIRE_ERR_REFUSED, fanwire_endpoint_wait(context, endpoint, -1));
    SAYS("rejected");
    expect_data(endpoint, 2, MOST);

    endpoint = call(FANWIRE_NOBODY, 0, -1);
    ends_use(context, endpoint, 0);
    expect_data(endpoint, 1, MOST);
    job_await(FIRST, 1);

    OK(fanwire_endpoint_create(context, NULL, &made));
    CHECK(call(made, 256, -1) == made);
    EXPECT(FANWIRE_ERR_STATE,
           fanwire_connector_connect(connector, job_board->text[0], NULL, 0, -1, &made));
    OK(fanwire_endpoint_wait(context, made, -1));
    expect_data(made, 1, 1);

    EXPECT(FANWIRE_ERR_REFUSED, fanwire_endpoint_wait(context, call(FANWIRE_NOBODY, 1, -1), -1));
    SAYS("has been closed");
    job_await(SECOND, 1);
    EXPECT(FANWIRE_ERR_REFUSED, fanwire_endpoint_wait(context, call(FANWIRE_NOBODY, 0, -1), -1));
    SAYS("Connection refused"); /* by the kernel: the port is closed */
    ends_use(context, made, 0);
    ends_use(context, endpoint, 0);
}

static void in_turn(const void *)
{
    set_up(NULL);
    (job_rank ? call_in_turn : serve_in_turn)();
    job_meet(THIRD);
    tear_down();
}

static void private_data_goes_with_call_acceptance_and_rejection(void **)
{
    job_run(2, in_turn, NULL);
}

static void use_out_of_order(void)
{
    uint32_t id = FANWIRE_NOBODY;
    fanwire_connector *second;

    EXPECT(FANWIRE_ERR_NOT_FOUND, fanwire_connector_create(context, "none", &second));
    OK(fanwire_connector_create(context, NULL, &second));
    CHECK(!*fanwire_connector_address(second));
    EXPECT(FANWIRE_ERR_STATE, fanwire_connector_listen(second, NULL, NULL));
    SAYS("fanwire_connector_bind");
    EXPECT(FANWIRE_ERR_STATE, fanwire_connector_next(second, -1, &id));
    EXPECT(FANWIRE_ERR_INVALID, fanwire_connector_bind(second, "no port"));
    EXPECT(FANWIRE_ERR_SYSTEM, fanwire_connector_bind(second, job_board->text[0]));
    SAYS("choose another port");
    OK(fanwire_connector_bind(second, NULL));
    EXPECT(FANWIRE_ERR_STATE, fanwire_connector_bind(second, NULL));
    EXPECT(FANWIRE_ERR_STATE, fanwire_connector_accept(second, id, id, NULL, 0));
    SAYS("fanwire_connector_listen");
    EXPECT(FANWIRE_ERR_INVALID, fanwire_connector_connect(second, "", NULL, 0, -1, &id));
    EXPECT(FANWIRE_ERR_INVALID,
           fanwire_connector_connect(second, job_board->text[0], NULL, 1, -1, &id));
    EXPECT(FANWIRE_ERR_LIMIT,
           fanwire_connector_connect(second, job_board->text[0], data[0], MOST + 1, -1, &id));
    OK(fanwire_connector_connect(connector, fanwire_connector_address(second), NULL, 0, -1, &id));
    EXPECT(FANWIRE_ERR_REFUSED, fanwire_endpoint_wait(context, id, -1));
    SAYS("no connector listens");
    OK(fanwire_connector_close(second));
    EXPECT(FANWIRE_ERR_STATE, fanwire_connector_close(second));
    EXPECT(FANWIRE_ERR_STATE, fanwire_connector_listen(second, NULL, NULL));
    EXPECT(FANWIRE_ERR_STATE,
           fanwire_connector_connect(second, job_board->text[0], NULL, 0, -1, &id));
    SAYS("is closed");
    fanwire_connector_destroy(second);
    fanwire_connector_destroy(NULL);
}

static void call_with_another_key(void)
{
    fanwire_context *stranger = job_open(NULL, "key", "not the key of the server", NULL);
    uint32_t endpoint = FANWIRE_NOBODY;
    fanwire_connector *its;

    OK(fanwire_connector_create(stranger, NULL, &its));
    OK(fanwire_connector_connect(its, job_board->text[0], NULL, 0, -1, &endpoint));
    EXPECT(FANWIRE_ERR_AUTH, fanwire_endpoint_wait(stranger, endpoint, -1));
    SAYS("FANWIRE_KEY");
    OK(fanwire_close(stranger));
}

static void misusing(const void *)
{
    uint32_t endpoint, caller;

    set_up(NULL);
    use_out_of_order();
    call_with_another_key();
    EXPECT(FANWIRE_ERR_STATE, fanwire_connector_listen(connector, NULL, NULL));
    EXPECT(FANWIRE_ERR_TIMEOUT, fanwire_connector_next(connector, 1, &caller));

    endpoint = call(FANWIRE_NOBODY, 0, 20); /* nobody takes it */
    EXPECT(FANWIRE_ERR_TIMEOUT, fanwire_endpoint_wait(context, endpoint, -1));
    CHECK(ends_info(context, endpoint).state == FANWIRE_ENDPOINT_CLOSED);
    endpoint = call(FANWIRE_NOBODY, 5, -1);
    do
        OK(fanwire_connector_next(connector, -1, &caller));
    while (ends_info(context, caller).length != 5);
    OK(fanwire_endpoint_release(context, endpoint));
    while (!fanwire_peer_status(context, caller))
        usleep(100);
    EXPECT(FANWIRE_ERR_PEER_LEFT,
           fanwire_connector_accept(connector, caller, FANWIRE_NOBODY, NULL, 0));
    EXPECT(FANWIRE_ERR_INVALID, fanwire_endpoint_release(context, caller));

    /* The port of a closed connector can be had again, even under a live connection. */
    endpoint = call(FANWIRE_NOBODY, 0, -1);
    OK(fanwire_connector_accept(connector, take_caller(0), FANWIRE_NOBODY, NULL, 0));
    fanwire_connector_destroy(connector);
    OK(fanwire_connector_create(context, NULL, &connector));
    OK(fanwire_connector_bind(connector, job_board->text[0]));
    ends_use(context, endpoint, 0);
    tear_down();
}

static void each_misuse_has_a_clear_result(void **)
{
    job_run(1, misusing, NULL);
}

static uint32_t last_caller;

static void on_caller(void *, uint32_t caller, const struct fanwire_endpoint_info *info)
{
    CHECK(info->state == FANWIRE_ENDPOINT_CALLER);
    if (info->length) {
        OK(fanwire_connector_reject(connector, caller, NULL, 0));
        return;
    }
    if (last_caller)
        OK(fanwire_endpoint_release(context, last_caller));
    last_caller = caller;
    OK(fanwire_connector_accept(connector, caller, FANWIRE_NOBODY, NULL, 0));
}

#ifdef __SANITIZE_ADDRESS__
size_t __sanitizer_get_current_allocated_bytes(void);
#define heap_in_use __sanitizer_get_current_allocated_bytes
#else
static size_t heap_in_use(void)
{
    return mallinfo2().uordblks;
}
#endif

static void come_and_go(unsigned rounds, unsigned meeting)
{
    for (unsigned i = 0; job_rank && i < rounds; i++) {
        uint32_t endpoint = call(FANWIRE_NOBODY, i % 10 == 1, -1);

        if (i % 10 == 1)
            EXPECT(FANWIRE_ERR_REFUSED, fanwire_endpoint_wait(context, endpoint, -1));
        else
            ends_use(context, endpoint, 0);
        OK(fanwire_endpoint_release(context, endpoint));
    }
    job_meet(meeting);
}

static void churning(const void *)
{
    unsigned rounds = job_rounds(1100);
    int descriptors;
    size_t heap;

    set_up(on_caller);
    EXPECT(FANWIRE_ERR_STATE, fanwire_connector_next(connector, -1, &(uint32_t){}));
    come_and_go(3 + rounds / 4, FIRST); /* malloc counts what its threads keep for reuse */
    descriptors = job_count_entries("/proc/self/fd");
    heap = heap_in_use();
    job_meet(SECOND);
    come_and_go(rounds, THIRD);
    /* The last to go may take a moment. Other transports' libraries have pools of their own. */
    for (int tries = 0; job_count_entries("/proc/self/fd") > descriptors + 2 ||
                        (job_is_on_basics() && heap_in_use() > heap + 48 * KIB);
         usleep(1000))
        CHECK(++tries < 20000);
    tear_down();
}

static void a_thousand_connections_leave_nothing_behind(void **)
{
    job_run(2, churning, NULL);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(private_data_goes_with_call_acceptance_and_rejection),
        cmocka_unit_test(each_misuse_has_a_clear_result),
        cmocka_unit_test(a_thousand_connections_leave_nothing_behind),
    };

    return job_main(tests, COUNT(tests), argc, argv);
}
