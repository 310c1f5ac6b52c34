/*
 * A host framework that links nothing of Fanwire's. It opens the library privately and multicasts
 * from its own event loop, which never waits inside Fanwire: a timer of its own paces the sender
 * and tells the receivers when to answer.
 */
#include <dlfcn.h>
#include <fanwire/fanwire.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : give_up(#condition))

static const size_t lengths[] = {1, 3000, 100000, (9 << 20) + 1, 0, 1 << 20};

enum { OBJECTS = sizeof(lengths) / sizeof(*lengths) };

static const struct fanwire_api *api;
static fanwire_context *context;
static fanwire_group *group;
static struct fanwire_object offers[OBJECTS];
static unsigned offered, begun, completed;

[[noreturn]] static void give_up(const char *condition)
{
    fprintf(stderr, "not true: %s (%s)\n", condition, api ? api->last_error() : dlerror());
    exit(1);
}

static unsigned char byte_at(size_t offset, uint64_t tag)
{
    return offset % 251 + tag;
}

static void on_incoming(void *, const struct fanwire_object *object)
{
    CHECK(gettid() == getpid() && offered < OBJECTS);
    offers[offered++] = *object;
}

static void on_completion(void *, const struct fanwire_object *object,
                          const struct fanwire_result *result)
{
    unsigned char *bytes = object->user;

    CHECK(gettid() == getpid() && !result->status && !object->lacking_count);
    CHECK(object->tag == completed && object->length == lengths[completed]);
    for (size_t i = 0; i < object->length; i++)
        CHECK(bytes[i] == byte_at(i, object->tag));
    free(bytes);
    completed++;
}

static void on_tick(void)
{
    bool sender = api->rank(context) == 0;
    struct iovec range;

    if (begun == (sender ? OBJECTS : offered))
        return;
    range = (struct iovec){calloc(lengths[begun] + 1, 1), lengths[begun]};
    CHECK(range.iov_base);
    for (size_t i = 0; sender && i < range.iov_len; i++)
        ((unsigned char *)range.iov_base)[i] = byte_at(i, begun);
    CHECK(!(sender ? api->group_send(group, &range, 1, begun, range.iov_base)
                   : api->group_accept(&offers[begun], &range, 1, range.iov_base)));
    begun++;
}

static void join(void)
{
    struct fanwire_group_params params = {
        .size = sizeof(params), .incoming = on_incoming, .completion = on_completion};
    fanwire_config *config = api->config_new();

    CHECK(!api->config_set(config, "progress", "manual") && !api->open(config, &context));
    api->config_free(config);
    CHECK(!api->group_create(context, &params, &group));
}

/* The timer stops with the last answer, so from then on only Fanwire's descriptor wakes the loop.
 */
static void run_loop(void)
{
    int epoll = epoll_create1(EPOLL_CLOEXEC), timer = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK);
    struct epoll_event event = {.events = EPOLLIN};
    uint64_t ticks;

    CHECK(!timerfd_settime(timer, 0, &(struct itimerspec){{0, 2000000}, {0, 2000000}}, NULL));
    CHECK(!epoll_ctl(epoll, EPOLL_CTL_ADD, timer, &event));
    CHECK(!epoll_ctl(epoll, EPOLL_CTL_ADD, api->fd(context), &event));
    for (api->progress(context); completed < OBJECTS; api->progress(context)) {
        epoll_wait(epoll, &event, 1, api->arm(context));
        if (read(timer, &ticks, sizeof(ticks)) > 0)
            on_tick();
        if (begun == OBJECTS)
            timerfd_settime(timer, 0, &(struct itimerspec){}, NULL);
    }
    close(timer);
    close(epoll);
}

int main(int argc, char **argv)
{
    void *library = argc == 2 ? dlopen(argv[1], RTLD_NOW | RTLD_LOCAL) : NULL;
    typeof(fanwire_get_api) *get_api;

    CHECK(library && (get_api = (typeof(get_api))dlsym(library, "fanwire_get_api")));
    CHECK((api = get_api(FANWIRE_API_VERSION)) && api->struct_size >= sizeof(*api));
    join();
    run_loop();
    CHECK(!dlsym(RTLD_DEFAULT, "fanwire_get_api"));
    printf("rank %u has %u objects\n", api->rank(context), completed);
    CHECK(!api->close(context));
    return dlclose(library);
}
