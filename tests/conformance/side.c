/* One side of a test: its run under cmocka, its waits, and its talk with the other side. */
#include "side.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

enum {
    SPINS = 32,  /* empty polls before each nap */
    NAP = 50000, /* nanoseconds */
    LINGER_POLLS = 100,
    LINGER_MS = 20,
};

struct side side;

static const struct {
    uint32_t bit;
    const char *name;
} features[] = {
    {FANWIRE_CAP_WRITE, "FANWIRE_CAP_WRITE"},
    {FANWIRE_CAP_READ, "FANWIRE_CAP_READ"},
    {FANWIRE_CAP_NOTICE, "FANWIRE_CAP_NOTICE"},
    {FANWIRE_CAP_MAP, "FANWIRE_CAP_MAP"},
    {NEEDS_TRANSFER, "FANWIRE_CAP_WRITE or FANWIRE_CAP_READ"},
    {NEEDS_KEYS, "FANWIRE_CAP_WRITE, FANWIRE_CAP_READ or FANWIRE_CAP_MAP"},
    {NEEDS_ARM, "the arm entry"},
    {NEEDS_LISTEN, "the listen entry"},
    {NEEDS_NATIVE, "the native entry"},
    {NEEDS_TOKEN, "a device that strangers can reach (--check-token yes)"},
};

static const int crashes[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGSYS};
static struct sigaction crash_actions[COUNT(crashes)];

[[noreturn]] static void finish(enum verdict verdict)
{
    watch->verdict = verdict;
    watch->finished = true;
    if (verdict == PASSED)
        exit(verdict); /* destructors and leak checkers have their say */
    _exit(verdict);
}

void fail_at(const char *file, int line, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    vprint_error(format, args);
    va_end(args);
    print_error("\n");
    _fail(basename(file), line);
    finish(FAILED);
}

void skip_for_lack_of(const char *what)
{
    print_error("needs %s\n", what);
    watch->verdict = SKIPPED;
    skip();
    finish(SKIPPED);
}

void check_ok(fanwire_status status, const char *file, int line)
{
    if (status != FANWIRE_OK)
        fail_at(file, line, "%s returned %d: %s", watch->entry, status, side.explanation);
}

void *allocate(size_t size)
{
    void *bytes = calloc(1, size);

    require(bytes, "the suite is out of memory");
    return bytes;
}

void start_waiting(const char *what)
{
    watch->awaited = what;
    watch->deadline = now() + side.job->patience;
}

/* Lets the plugin say that it is safe to sleep. */
static bool arm_workers(struct pollfd *fds)
{
    for (size_t i = 0; i < side.worker_count; i++) {
        fds[i].events = POLLIN;
        if (!CALL(arm, side.workers[i], &fds[i].fd))
            return false;
    }
    return true;
}

/* One poll, and a rest if there is nothing to do. Returns what the channel has of `wanted`. */
static bool step_for(short wanted)
{
    static unsigned idle;
    struct pollfd fds[1 + MAX_WORKERS] = {{side.alone ? -1 : channel_in, wanted, 0}};

    if (side.sleepy && arm_workers(fds + 1))
        poll(fds, 1 + side.worker_count, -1);
    else if (idle >= SPINS || wanted & POLLIN)
        ppoll(fds, 1, &(struct timespec){.tv_nsec = idle >= SPINS ? NAP : 0}, NULL);
    idle = poll_workers() ? 0 : idle + 1;
    return fds[0].revents;
}

void step(void)
{
    if (step_for(POLLRDHUP))
        finish(ABANDONED);
}

void linger(void)
{
    uint64_t end = now() + LINGER_MS * MILLISECOND;
    bool sleepy = side.sleepy;
    int polls = 0;

    side.sleepy = false;
    AWAIT(polls++ >= LINGER_POLLS && now() >= end, "poll to return");
    side.sleepy = sleepy;
}

void tell(const struct fanwire_blob *message)
{
    struct pollfd end = {.fd = channel_in, .events = POLLRDHUP};

    /* Where it can be seen coming, an ended channel must not look like the plugin's SIGPIPE. */
    if (poll(&end, 1, 0) > 0 || !channel_write(channel_out, message))
        finish(ABANDONED);
}

/* If the other side hangs, its own time runs out first, and it has the better account. */
static void start_listening(void)
{
    start_waiting("the other side");
    watch->deadline += side.job->patience;
}

static void hear_without_polling(struct fanwire_blob *message)
{
    start_listening();
    if (!channel_read(channel_in, message))
        finish(ABANDONED);
}

void hear(struct fanwire_blob *message)
{
    for (start_listening(); !step_for(POLLIN);)
        continue;
    hear_without_polling(message);
}

static uint64_t swap(uint64_t mine, void (*receive)(struct fanwire_blob *))
{
    struct fanwire_blob message = number_message(mine);

    tell(&message);
    receive(&message);
    return message_number(&message);
}

uint64_t swap_number(uint64_t mine)
{
    return swap(mine, hear);
}

void meet(void)
{
    swap(0, hear);
}

void meet_without_polling(void)
{
    swap(0, hear_without_polling);
}

void freeze_second(void)
{
    struct fanwire_blob message;

    if (side.first) {
        hear(&message); /* from the second side's supervisor */
    } else {
        watch->freezing = true;
        raise(SIGSTOP);
    }
}

uint64_t thaw_second(uint64_t news)
{
    struct fanwire_blob message = number_message(news);

    if (side.first)
        tell(&message);
    else
        hear_without_polling(&message);
    return message_number(&message);
}

void kill_second(void)
{
    struct fanwire_blob message;

    meet_without_polling();
    if (!side.first) {
        watch->dying = true;
        raise(SIGKILL);
    }
    start_listening();
    require(!channel_read(channel_in, &message), "the sides are out of step");
    side.alone = true;
}

static uint32_t own_features(void)
{
    const struct fanwire_plugin *plugin = &side.plugin;
    uint32_t own = side.device->capabilities & UINT16_MAX;
    bool transfers = own & (FANWIRE_CAP_WRITE | FANWIRE_CAP_READ);
    bool token = side.job->token == TOKEN_AUTO ? !transfers : side.job->token == TOKEN_YES;

    return own | NEEDS_UNLOADED | (transfers ? NEEDS_TRANSFER : 0) |
           (transfers || own & FANWIRE_CAP_MAP ? NEEDS_KEYS : 0) | (token ? NEEDS_TOKEN : 0) |
           (plugin->arm ? NEEDS_ARM : 0) | (plugin->listen ? NEEDS_LISTEN : 0) |
           (plugin->native ? NEEDS_NATIVE : 0);
}

static uint64_t agree_on_limit(uint64_t mine)
{
    uint64_t theirs = swap(mine, hear_without_polling);

    return MIN(mine, theirs);
}

void prepare(void)
{
    load_plugin();
    query_devices(true);
    choose_device();
    side.capabilities = own_features() & swap(own_features(), hear_without_polling);
    side.max_payload = agree_on_limit(side.device->max_payload);
    side.max_transfer = agree_on_limit(side.device->max_transfer);
    side.max_region = agree_on_limit(side.device->max_region);
    for (size_t i = 0; i < COUNT(features); i++)
        if (side.job->test->needs & features[i].bit & ~side.capabilities)
            skip_for_lack_of(features[i].name);
    open_worker(side.device->name);
}

static void describe(void)
{
    print_error("%s, device %s\n", side.path, side.device->name);
}

const struct test probe = TEST(describe, 0);

static void run_case(void **)
{
    /* Undoes cmocka's handlers: the supervisor, or a sanitizer, says more about a crash. */
    for (size_t i = 0; i < COUNT(crashes); i++)
        sigaction(crashes[i], &crash_actions[i], NULL);
    if (!(side.job->test->needs & NEEDS_UNLOADED))
        prepare();
    side.job->test->run();

    side.sleepy = false;
    if (!side.alone) {
        meet();
        allow_failure(NULL);
    }
    side.alone = true;
    close_workers();
    start_waiting("the process to exit");
}

void run_side(const struct job *job)
{
    const struct CMUnitTest tests[] = {{.name = job->test->name, .test_func = run_case}};

    side.job = job;
    side.first = job->first;
    side.shape = mixed_shape;
    side.capacity = MAX_BATCH;
    for (size_t i = 0; i < COUNT(crashes); i++)
        sigaction(crashes[i], NULL, &crash_actions[i]);
    setenv("CMOCKA_MESSAGE_OUTPUT", "subunit", true);
    finish(cmocka_run_group_tests(tests, NULL, NULL) ? FAILED : watch->verdict);
}
