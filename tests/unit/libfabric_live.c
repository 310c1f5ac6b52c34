/* Two endpoints of libfabric's tcp provider in one process. The conformance suite has the rest. */
#include "unit.h"

#include <dlfcn.h>
#include <fanwire/plugin.h>
#include <rdma/fi_endpoint.h>
#include <string.h>
#include <time.h>

enum { MIB = 1 << 20, PATIENCE = 20 /* seconds */ };

static const struct fanwire_plugin *plugin;
static struct fanwire_worker *worker;
static struct fanwire_ep *eps[2];
static unsigned counts[FANWIRE_EVENT_ACCEPTED + 1];
static uint8_t *target;

static fanwire_status pass_on(const struct fanwire_host *, fanwire_status status, const char *, ...)
{
    return status;
}

static void fill(const struct fanwire_host *, void *bytes, size_t length)
{
    memset(bytes, 1, length);
}

/* A frame's header is its index, which says where it goes. */
static void *place(const struct fanwire_host *, void *, const struct fanwire_frame *frame,
                   size_t offset, size_t *length)
{
    *length = frame->payload_length - offset;
    return target + (size_t)frame->header[0] * MIB + offset;
}

static void *hold_two_in_three(const struct fanwire_host *table, void *user,
                               const struct fanwire_frame *frame, uint64_t index)
{
    assert_int_equal(frame->header[0], index);
    return index % 3 ? place(table, user, frame, 0, &(size_t){}) : NULL;
}

static const struct fanwire_host host = {.size = sizeof(host),
                                         .fail = pass_on,
                                         .random = fill,
                                         .place = place,
                                         .hold = hold_two_in_three,
                                         .copy = memcpy,
                                         .stage = memcpy};

static void await(enum fanwire_event_kind kind, unsigned count)
{
    struct fanwire_event event;

    for (time_t start = time(NULL); counts[kind] < count;) {
        assert_true(time(NULL) - start < PATIENCE);
        if (!plugin->poll(worker, &event, 1))
            continue;
        if (event.kind == FANWIRE_EVENT_RECEIVED)
            assert_int_equal(event.frame.header[0], counts[event.kind]);
        counts[event.kind]++;
    }
}

static void native_gives_the_providers_objects(void **)
{
    static const struct {
        const char *type;
        size_t class;
    } objects[] = {{"fid_fabric", FI_CLASS_FABRIC},
                   {"fid_domain", FI_CLASS_DOMAIN},
                   {"fid_cq", FI_CLASS_CQ},
                   {"fid_ep", FI_CLASS_EP}};

    for (size_t i = 0; i < sizeof(objects) / sizeof(objects[0]); i++) {
        const struct fid *fid = plugin->native(worker, objects[i].type);

        assert_non_null(fid);
        assert_int_equal(fid->fclass, objects[i].class);
    }
}

/* Bulks and small frames take different ways. */
static void mixed_frames_keep_their_order_and_their_bytes(void **)
{
    static const uint32_t lengths[] = {MIB, MIB, MIB, MIB, MIB, MIB, 70001, MIB, 9, MIB, MIB};
    enum { FRAMES = 44, KINDS = sizeof(lengths) / sizeof(lengths[0]) };
    uint8_t *source = calloc(FRAMES, MIB);
    struct fanwire_op ops[FRAMES];
    unsigned pending = 0;
    uint64_t seed = 1;

    assert_true(source && (target = calloc(FRAMES, MIB)));
    for (size_t i = 0; i < FRAMES; i++) {
        fanwire_status status;

        ops[i] = (struct fanwire_op){source + i * MIB, lengths[i % KINDS], .send = {1, {i}}};
        for (size_t at = 0; at < ops[i].length; at += 61)
            source[i * MIB + at] = unit_random(&seed);
        while ((status = plugin->send(eps[1], &ops[i])) == FANWIRE_AGAIN)
            await(FANWIRE_EVENT_WRITABLE, counts[FANWIRE_EVENT_WRITABLE] + 1);
        assert_true(status >= 0);
        pending += status == FANWIRE_PENDING;
    }
    await(FANWIRE_EVENT_RECEIVED, FRAMES);
    await(FANWIRE_EVENT_DONE, pending);
    assert_int_equal(memcmp(source, target, (size_t)FRAMES * MIB), 0);
    free(source);
    free(target);
}

static int connect_ends(void **)
{
    static const uint8_t token[FANWIRE_TOKEN_SIZE] = {1};
    void *module = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);
    struct fanwire_blob addresses[2];

    if (!(plugin = module ? dlsym(module, "fanwire_plugin") : NULL) ||
        plugin->open(&host, "lo:tcp", &worker))
        return 1;
    assert_null(plugin->native(worker, "fid_cq"));
    for (int i = 0; i < 2; i++)
        assert_int_equal(plugin->ep_create(worker, NULL, &eps[i], &addresses[i]), FANWIRE_OK);
    assert_int_equal(plugin->ep_connect(eps[0], &addresses[1], FANWIRE_PASSIVE, token), FANWIRE_OK);
    assert_int_equal(plugin->ep_connect(eps[1], &addresses[0], FANWIRE_ACTIVE, token), FANWIRE_OK);
    await(FANWIRE_EVENT_CONNECTED, 2);
    return 0;
}

static int close_ends(void **)
{
    plugin->ep_close(eps[0]);
    plugin->ep_close(eps[1]);
    await(FANWIRE_EVENT_CLOSED, 2);
    plugin->close(worker);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(native_gives_the_providers_objects),
        cmocka_unit_test(mixed_frames_keep_their_order_and_their_bytes),
    };

    return cmocka_run_group_tests(tests, connect_ends, close_ends);
}
