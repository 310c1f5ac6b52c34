/*
 * What the ibverbs transport promises beyond the contract of all transports. It needs two ports
 * that reach each other, and a user to whom the memlock limit applies.
 *
 *   ibverbs_live PLUGIN_FILE DEVICE DEVICE
 */
#include <dlfcn.h>
#include <fanwire/plugin.h>
#include <infiniband/verbs.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <time.h>

#include <cmocka.h>

enum {
    MAX_LINKS = 60,
    MAX_OPS = 64,
    AREA = 1 << 16,
};

/* One end of a connection, and what poll has reported of it. */
struct end {
    struct fanwire_ep *ep;
    struct fanwire_rkey *key;
    unsigned seen[FANWIRE_EVENT_ACCEPTED + 1], pending;
    struct fanwire_op ops[MAX_OPS];
    fanwire_status results[MAX_OPS];
};

static const struct fanwire_plugin *plugin;
static char **devices;
static char last_error[512];
static struct fanwire_worker *workers[2];
static struct fanwire_mr *regions[2];
static uint8_t areas[2][AREA];
static struct end ends[MAX_LINKS][2];

/* What has gone through ibv_post_send on the first worker. */
static struct {
    unsigned doorbells, requests, inlined, signalled;
} posts;
static int (*real_post_send)(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);

static int count_post_send(struct ibv_qp *qp, struct ibv_send_wr *chain, struct ibv_send_wr **bad)
{
    posts.doorbells++;
    for (const struct ibv_send_wr *request = chain; request; request = request->next) {
        posts.requests++;
        posts.inlined += !!(request->send_flags & IBV_SEND_INLINE);
        posts.signalled += !!(request->send_flags & IBV_SEND_SIGNALED);
    }
    return real_post_send(qp, chain, bad);
}

static void ignore(const struct fanwire_host *, enum fanwire_log_level, const char *, ...)
{
}

[[gnu::format(printf, 3, 4)]] static fanwire_status
remember(const struct fanwire_host *, fanwire_status status, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    vsnprintf(last_error, sizeof(last_error), format, args);
    va_end(args);
    return status;
}

static uint64_t option(const struct fanwire_host *, const char *name)
{
    if (strstr(name, "TIMEOUT"))
        return 500000000;
    return strstr(name, "GID") ? FANWIRE_AUTO : 0;
}

static void fill_randomly(const struct fanwire_host *, void *bytes, size_t length)
{
    assert_int_equal(getrandom(bytes, length, 0), length);
}

static void *drop(const struct fanwire_host *, void *, const struct fanwire_frame *frame,
                  size_t offset, size_t *length)
{
    *length = frame->payload_length - offset;
    return NULL;
}

static const struct fanwire_host host = {.size = sizeof(host),
                                         .log = ignore,
                                         .fail = remember,
                                         .number = option,
                                         .random = fill_randomly,
                                         .place = drop};

/* Frames and notices carry their own number. */
static void record(const struct fanwire_event *event)
{
    struct end *end = event->user;
    unsigned number = end->seen[event->kind]++;

    assert_true(event->kind == FANWIRE_EVENT_CLOSED || !end->seen[FANWIRE_EVENT_CLOSED]);
    if (event->kind == FANWIRE_EVENT_RECEIVED)
        assert_memory_equal(event->frame.header, &number, sizeof(number));
    if (event->kind == FANWIRE_EVENT_NOTICE)
        assert_int_equal(event->notice, number);
    if (event->kind == FANWIRE_EVENT_DONE) {
        assert_int_equal(end->results[event->op - end->ops], FANWIRE_PENDING);
        end->results[event->op - end->ops] = event->status;
        end->pending--;
    }
}

static void step(int side)
{
    struct fanwire_event events[5];
    size_t count = plugin->poll(workers[side], events, 5);

    for (size_t i = 0; i < count; i++)
        record(&events[i]);
}

#define WAIT_FOR(condition)                                                 \
    for (time_t deadline = time(NULL) + 60; !(condition); step(0), step(1)) \
    assert_true(time(NULL) < deadline)

static fanwire_status register_area(int side, void *address, unsigned rights)
{
    struct fanwire_memory memory = {sizeof(memory), address, AREA, rights, .fd = -1};

    if (regions[side])
        plugin->mr_dereg(regions[side]);
    regions[side] = NULL;
    return plugin->mr_reg(workers[side], &memory, &regions[side]);
}

static void connect_link(struct end link[2])
{
    const uint8_t token[FANWIRE_TOKEN_SIZE] = {1};
    struct fanwire_blob addresses[2], key;
    void *mapped;

    for (int side = 0; side < 2; side++)
        assert_int_equal(
            plugin->ep_create(workers[side], &link[side], &link[side].ep, &addresses[side]), 0);
    assert_int_equal(plugin->ep_connect(link[1].ep, &addresses[0], FANWIRE_PASSIVE, token), 0);
    assert_int_equal(plugin->ep_connect(link[0].ep, &addresses[1], FANWIRE_ACTIVE, token), 0);
    WAIT_FOR(link[0].seen[FANWIRE_EVENT_CONNECTED] && link[1].seen[FANWIRE_EVENT_CONNECTED]);
    for (int side = 0; side < 2; side++) {
        assert_int_equal(plugin->rkey_export(link[!side].ep, regions[!side], &key), 0);
        assert_int_equal(plugin->rkey_import(link[side].ep, &key, &link[side].key, &mapped), 0);
    }
}

static void close_end(struct end *end)
{
    if (end->key)
        plugin->rkey_release(end->key);
    plugin->ep_close(end->ep);
    WAIT_FOR(end->seen[FANWIRE_EVENT_CLOSED]);
    assert_int_equal(end->pending, 0);
    end->ep = NULL;
}

static fanwire_status send_frame(struct end *end, unsigned number, uint32_t length, unsigned flags)
{
    struct fanwire_op op = {areas[0], length, flags, .send.header_length = sizeof(number)};

    memcpy(op.send.header, &number, sizeof(number));
    return plugin->send(end->ep, &op);
}

static fanwire_status write_area(struct end link[2], int side, unsigned number, uint32_t length,
                                 unsigned flags)
{
    struct end *end = &link[side];
    struct fanwire_op *op = &end->ops[number % MAX_OPS];
    fanwire_status status;

    if (end->results[number % MAX_OPS] == FANWIRE_PENDING)
        return FANWIRE_AGAIN;
    *op = (struct fanwire_op){areas[side], length, flags,
                              .rma = {regions[side], end->key, 0, number}};
    status = end->results[number % MAX_OPS] = plugin->write(end->ep, op);
    end->pending += status == FANWIRE_PENDING;
    return status;
}

static void limit_memlock(rlim_t bytes)
{
    struct rlimit limit;

    assert_int_equal(getrlimit(RLIMIT_MEMLOCK, &limit), 0);
    limit.rlim_cur = bytes < limit.rlim_max ? bytes : limit.rlim_max;
    assert_int_equal(setrlimit(RLIMIT_MEMLOCK, &limit), 0);
}

static int set_up(void **)
{
    struct ibv_context *context;

    limit_memlock(RLIM_INFINITY);
    memset(ends, 0, sizeof(ends));
    for (int side = 0; side < 2; side++) {
        if (plugin->open(&host, devices[side], &workers[side]) ||
            register_area(side, areas[side], FANWIRE_READ | FANWIRE_WRITE))
            fail_msg("%s", last_error);
        memset(areas[side], side, AREA);
    }
    context = plugin->native(workers[0], "ibv_context");
    real_post_send = context->ops.post_send;
    context->ops.post_send = count_post_send;
    connect_link(ends[0]);
    memset(&posts, 0, sizeof(posts));
    return 0;
}

static int tear_down(void **)
{
    for (int i = 0; i < 2 * MAX_LINKS; i++)
        if (ends[i / 2][i % 2].ep)
            close_end(&ends[i / 2][i % 2]);
    for (int side = 0; side < 2; side++) {
        if (regions[side])
            plugin->mr_dereg(regions[side]);
        regions[side] = NULL;
        plugin->close(workers[side]);
    }
    return 0;
}

static void native_handles_belong_together(void **)
{
    struct ibv_cq *cq = plugin->native(workers[0], "ibv_cq");
    struct ibv_pd *pd = plugin->native(workers[0], "ibv_pd");

    assert_ptr_equal(cq->channel, plugin->native(workers[0], "ibv_comp_channel"));
    assert_ptr_equal(cq->context, plugin->native(workers[0], "ibv_context"));
    assert_ptr_equal(pd->context, cq->context);
    assert_null(plugin->native(workers[0], "fid_cq"));
}

static void small_frames_go_inline_and_mostly_unsignalled(void **)
{
    for (unsigned i = 0; i < 64; i++) {
        assert_int_equal(send_frame(ends[0], i, 8, 0), FANWIRE_OK);
        WAIT_FOR(ends[0][1].seen[FANWIRE_EVENT_RECEIVED] > i);
    }
    assert_int_equal(posts.inlined, 64);
    assert_int_equal(posts.signalled, 4);
}

static void a_batch_rings_one_doorbell(void **)
{
    for (unsigned i = 0; i < 200; i++)
        assert_int_equal(send_frame(ends[0], i, 8, FANWIRE_OP_MORE), FANWIRE_OK);
    for (unsigned i = 0; i < 10; i++)
        assert_int_equal(write_area(ends[0], 0, i, 1000, FANWIRE_OP_MORE), FANWIRE_PENDING);
    WAIT_FOR(!ends[0][0].pending && ends[0][1].seen[FANWIRE_EVENT_RECEIVED] == 200);
    assert_int_equal(posts.doorbells, 1);
    assert_int_equal(posts.requests, 1 + 10);
    assert_int_equal(posts.signalled, 1);
}

/* Bursts of frames and notices from one side, the other or both, which overrun the credits. */
static void credits_last_through_any_mix(void **)
{
    unsigned frames[2] = {}, notices[2] = {}, seed = 1;
    struct end *link = ends[0];

    for (int burst = 0; burst < 60; burst++) {
        int left[2] = {rand_r(&seed) % 3 * 20, rand_r(&seed) % 3 * 20};

        for (time_t deadline = time(NULL) + 60; left[0] || left[1];) {
            int side = rand_r(&seed) % 2, action = rand_r(&seed) % 16;
            unsigned flags = rand_r(&seed) % 2 ? FANWIRE_OP_MORE : 0;
            uint32_t length = 8192 >> rand_r(&seed) % 15;
            fanwire_status status;

            assert_true(time(NULL) < deadline);
            if (!action || !left[side]) {
                step(side);
                continue;
            }
            status = action % 2
                         ? send_frame(&link[side], frames[side], length, flags)
                         : write_area(link, side, notices[side], length, flags | FANWIRE_OP_NOTICE);
            assert_true(status >= 0);
            frames[side] += status == FANWIRE_OK;
            notices[side] += status == FANWIRE_PENDING;
            left[side] -= status != FANWIRE_AGAIN;
        }
    }
    for (int side = 0; side < 2; side++)
        WAIT_FOR(link[!side].seen[FANWIRE_EVENT_RECEIVED] == frames[side] &&
                 link[!side].seen[FANWIRE_EVENT_NOTICE] == notices[side] && !link[side].pending);
}

static void a_revoked_key_fails_one_write_and_aborts_the_rest(void **)
{
    struct end *link = ends[0];

    assert_int_equal(register_area(1, areas[1], FANWIRE_WRITE), FANWIRE_OK);
    for (unsigned i = 0; i < 5; i++)
        assert_int_equal(write_area(link, 0, i, AREA, FANWIRE_OP_MORE), FANWIRE_PENDING);
    WAIT_FOR(link[0].seen[FANWIRE_EVENT_FAILED] && link[1].seen[FANWIRE_EVENT_FAILED]);
    for (unsigned i = 0; i < 5; i++)
        assert_int_equal(link[0].results[i], i ? FANWIRE_ERR_ABORTED : FANWIRE_ERR_ACCESS);
    assert_null(memchr(areas[1], 0, AREA));
}

static void notices_that_have_landed_outlast_a_close(void **)
{
    struct end *link = ends[0];

    for (unsigned i = 0; i < 7; i++) {
        assert_int_equal(send_frame(link, i, 8, 0), FANWIRE_OK);
        assert_int_equal(write_area(link, 0, i, 8, FANWIRE_OP_NOTICE), FANWIRE_PENDING);
    }
    for (time_t deadline = time(NULL) + 60; link[0].pending; step(0))
        assert_true(time(NULL) < deadline);
    close_end(&link[1]);
    assert_int_equal(link[1].seen[FANWIRE_EVENT_NOTICE], 7);
}

/* More than one completion queue's worth, with every request flushed and none polled meanwhile. */
static void many_endpoints_break_at_once(void **)
{
    for (int i = 1; i < MAX_LINKS; i++)
        connect_link(ends[i]);
    assert_int_equal(register_area(1, areas[1], FANWIRE_WRITE), FANWIRE_OK);
    for (int i = 0; i < MAX_LINKS; i++)
        for (unsigned n = 0; n < MAX_OPS; n++)
            assert_true(write_area(ends[i], 0, n, 1, FANWIRE_OP_MORE) > 0);
    for (int i = 0; i < MAX_LINKS; i += 2)
        close_end(&ends[i][0]);
    for (int i = 1; i < MAX_LINKS; i += 2) {
        WAIT_FOR(ends[i][0].seen[FANWIRE_EVENT_FAILED]);
        assert_int_equal(ends[i][0].results[0], FANWIRE_ERR_ACCESS);
        assert_int_equal(ends[i][0].pending, 0);
    }
}

static void thirty_endpoints_fit_in_8_mib(void **)
{
    struct fanwire_blob address;
    fanwire_status status = FANWIRE_OK;
    int count = 0;

    limit_memlock(8 << 20);
    while (!status && ++count < MAX_LINKS)
        status = plugin->ep_create(workers[0], ends[count], &ends[count][0].ep, &address);
    assert_true(count >= 30);
    assert_int_equal(status, FANWIRE_ERR_NO_MEMORY);
    assert_non_null(strstr(last_error, "8192 KiB of locked memory; raise the memlock limit"));
}

static void a_read_only_source_can_be_registered(void **)
{
    void *source = mmap(NULL, AREA, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    assert_true(register_area(0, source, FANWIRE_WRITE) < 0);
    assert_int_equal(register_area(0, source, FANWIRE_READ), FANWIRE_OK);
    munmap(source, AREA);
}

#define LIVE_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        LIVE_TEST(native_handles_belong_together),
        LIVE_TEST(small_frames_go_inline_and_mostly_unsignalled),
        LIVE_TEST(a_batch_rings_one_doorbell),
        LIVE_TEST(credits_last_through_any_mix),
        LIVE_TEST(a_revoked_key_fails_one_write_and_aborts_the_rest),
        LIVE_TEST(notices_that_have_landed_outlast_a_close),
        LIVE_TEST(many_endpoints_break_at_once),
        LIVE_TEST(thirty_endpoints_fit_in_8_mib),
        LIVE_TEST(a_read_only_source_can_be_registered),
    };
    void *module = argc == 4 ? dlopen(argv[1], RTLD_NOW) : NULL;

    if (!module || !(plugin = dlsym(module, "fanwire_plugin"))) {
        fprintf(stderr, "%s\n",
                argc == 4 ? dlerror() : "usage: ibverbs_live PLUGIN_FILE DEVICE DEVICE");
        return 2;
    }
    devices = argv + 2;
    return cmocka_run_group_tests(tests, NULL, NULL);
}
