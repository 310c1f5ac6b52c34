/*
 * An end that goes at any point of UCX's wire-up on tcp. UCX 1.13 aborts the process if the
 * connection fails while one of its own wire-up messages is queued.
 */
#include "unit.h"

#include <dlfcn.h>
#include <fanwire/plugin.h>
#include <time.h>
#include <unistd.h>

enum { MAX_STEPS = 5, PATIENCE = 10 /* seconds */ };

struct end {
    struct fanwire_worker *worker;
    struct fanwire_ep *ep;
    struct fanwire_blob address;
    struct fanwire_op op;
    bool is_active, has_posted, closing, closed, failed;
};

static const struct fanwire_plugin *plugin;
static struct fanwire_worker *workers[2];

static fanwire_status pass_on(const struct fanwire_host *, fanwire_status status, const char *, ...)
{
    return status;
}

static void ignore(const struct fanwire_host *, enum fanwire_log_level, const char *, ...)
{
}

static const struct fanwire_host host = {.size = sizeof(host), .log = ignore, .fail = pass_on};

/* Each end posts one frame, as soon as it may. The pause is for UCX's thread, which accepts. */
static void step(struct end *end)
{
    struct fanwire_event event;

    usleep(100);
    if (!plugin->poll(end->worker, &event, 1))
        return;
    end->failed |= event.kind == FANWIRE_EVENT_FAILED;
    end->closed |= event.kind == FANWIRE_EVENT_CLOSED;
    if (!end->closing &&
        event.kind == (end->is_active ? FANWIRE_EVENT_CONNECTED : FANWIRE_EVENT_RECEIVED)) {
        plugin->send(end->ep, &end->op);
        end->has_posted = true;
    }
}

static void step_until(struct end *end, const bool *goal)
{
    for (time_t start = time(NULL); !*goal; step(end))
        assert_true(time(NULL) - start < PATIENCE);
}

static void close_end(struct end *end)
{
    end->closing = true;
    plugin->ep_close(end->ep);
    step_until(end, &end->closed);
}

/*
 * Below its highest set bit, each bit of `schedule` says which end takes a step. With a `lead`,
 * both take so many before the active one has connected.
 */
static void play(unsigned schedule, unsigned victim, unsigned lead)
{
    static const uint8_t token[FANWIRE_TOKEN_SIZE] = {1};
    struct end ends[2] = {{.worker = workers[0]}, {.worker = workers[1], .is_active = true}};
    struct end *survivor = &ends[!victim];

    for (int i = 0; i < 2; i++)
        assert_int_equal(plugin->ep_create(workers[i], NULL, &ends[i].ep, &ends[i].address), 0);
    assert_int_equal(plugin->ep_connect(ends[0].ep, &ends[1].address, FANWIRE_PASSIVE, token), 0);
    for (unsigned i = 0; i < 2 * lead; i++)
        step(&ends[i % 2]);
    assert_int_equal(plugin->ep_connect(ends[1].ep, &ends[0].address, FANWIRE_ACTIVE, token), 0);
    for (; schedule > 1; schedule >>= 1)
        step(&ends[schedule & 1]);
    close_end(&ends[victim]);
    for (int i = 0; i < MAX_STEPS; i++)
        step(survivor);
    if (survivor->is_active || survivor->has_posted)
        step_until(survivor, &survivor->failed);
    close_end(survivor);
}

static void the_other_end_lives_to_hear_of_it(void **)
{
    for (unsigned schedule = 1; schedule < 2U << MAX_STEPS; schedule++)
        for (unsigned victim = 0; victim < 2; victim++)
            for (unsigned lead = 0; lead <= 2; lead++)
                play(schedule, victim, lead);
}

static void native_gives_the_worker_of_an_endpoint(void **)
{
    struct end end = {.worker = workers[0]};
    void *library = dlopen("libucp.so.0", RTLD_NOW | RTLD_NOLOAD), *engine;
    int (*get_descriptor)(void *, int *) = dlsym(library, "ucp_worker_get_efd");
    int fd = -1;

    assert_int_equal(plugin->ep_create(end.worker, NULL, &end.ep, &end.address), 0);
    assert_non_null(engine = plugin->native(end.worker, "ucp_worker"));
    assert_true(!get_descriptor(engine, &fd) && fd >= 0);
    close_end(&end);
    assert_null(plugin->native(end.worker, "ucp_worker"));
}

static int open_workers(void **)
{
    void *module = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);

    plugin = module ? dlsym(module, "fanwire_plugin") : NULL;
    return !plugin || plugin->open(&host, "lo", &workers[0]) ||
           plugin->open(&host, "lo", &workers[1]);
}

static int close_workers(void **)
{
    plugin->close(workers[0]);
    plugin->close(workers[1]);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_other_end_lives_to_hear_of_it),
        cmocka_unit_test(native_gives_the_worker_of_an_endpoint),
    };

    return cmocka_run_group_tests(tests, open_workers, close_workers);
}
