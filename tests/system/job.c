#include "job.h"

#include <arpa/inet.h>
#include <dirent.h>
#include <glob.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>

struct job_board *job_board;
unsigned job_rank, job_size;
const char *job_transport;
int job_port;
double job_patience = 120;

double job_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

void job_fail(const char *file, int line, const char *what, fanwire_status status)
{
    fprintf(stderr, "%s:%d: rank %u: %s: %s (last error: %s)\n", file, line, job_rank, what,
            status ? fanwire_strerror(status) : "not as expected", fanwire_last_error());
    _exit(1);
}

void job_expect(fanwire_status expected, fanwire_status status, const char *file, int line,
                const char *what)
{
    if (status != expected)
        job_fail(file, line, what, status);
}

int job_reserve_port(void)
{
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {0}};
    int fd = socket(AF_INET, SOCK_STREAM, 0);

    CHECK(!setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)));
    CHECK(!bind(fd, (struct sockaddr *)&address, sizeof(address)));
    CHECK(!getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof(address)}));
    return ntohs(address.sin_port);
}

static void set_number(const char *name, const char *prefix, unsigned number)
{
    char text[64];

    snprintf(text, sizeof(text), "%s%u", prefix, number);
    setenv(name, text, 1);
}

static void become_member(unsigned rank)
{
    static const int caught_by_cmocka[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGSYS};

    for (size_t i = 0; i < COUNT(caught_by_cmocka); i++)
        signal(caught_by_cmocka[i], SIG_DFL);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    job_rank = rank;
    job_board->pids[rank] = getpid();
    set_number("FANWIRE_RANK", "", rank);
    set_number("FANWIRE_SIZE", "", job_size);
    set_number("FANWIRE_ROOT", "127.0.0.1:", job_port);
    set_number("FANWIRE_KEY", "the key of the job of process ", getppid());
    setenv("FANWIRE_TRANSPORTS", job_transport, 1);
}

/* Ever longer, since on an emulated processor frequent looks would leave no time for the work. */
static void nap(double since)
{
    double waited = job_now() - since;

    usleep(waited < 0.2 ? 500 + (useconds_t)(waited * 1e6 / 4) : 50000);
}

/* Returns the first rank to fail, the size if they hang, or -1. */
static int reap_all(pid_t *pids)
{
    double start = job_now();
    int status;

    for (unsigned left = job_size; left;) {
        nap(start);
        for (unsigned rank = 0; rank < job_size; rank++) {
            if (!pids[rank] || waitpid(pids[rank], &status, WNOHANG) <= 0)
                continue;
            pids[rank] = 0;
            left--;
            if (status &&
                !(job_board->doomed[rank] && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL)) {
                fprintf(stderr, "rank %u ended with status %#x\n", rank, status);
                return (int)rank;
            }
        }
        if (job_now() > start + job_patience)
            return (int)job_size;
    }
    return -1;
}

void job_run(unsigned size, void (*member)(const void *argument), const void *argument)
{
    pid_t pids[JOB_MAX_SIZE] = {};
    int culprit;

    memset(job_board, 0, sizeof(*job_board));
    job_size = size;
    fflush(NULL);
    for (unsigned rank = 0; rank < size; rank++) {
        pids[rank] = fork();
        assert_true(pids[rank] >= 0);
        if (!pids[rank]) {
            become_member(rank);
            member(argument);
            exit(0);
        }
    }
    culprit = reap_all(pids);
    for (unsigned rank = 0; rank < size; rank++)
        if (pids[rank] > 0 && !kill(pids[rank], SIGKILL))
            waitpid(pids[rank], NULL, 0);
    if (culprit >= 0)
        fail_msg("in a job of %u, %s", size,
                 culprit == (int)size ? "some member hangs" : "a member failed");
}

static int run_on(const char *transport, const struct CMUnitTest *tests, size_t count, int argc,
                  char **argv)
{
    if (!job_board) {
        job_board = mmap(NULL, sizeof(*job_board), PROT_READ | PROT_WRITE,
                         MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        job_port = job_reserve_port();
    }
    if (argc > 1 && argv[1][0] == '^')
        cmocka_set_skip_filter(argv[1] + 1);
    else if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    job_transport = transport;
    printf("On %s:\n", transport);
    return _cmocka_run_group_tests(transport, tests, count, NULL, NULL) != 0;
}

int job_main_once(const struct CMUnitTest *tests, size_t count, int argc, char **argv)
{
    setenv("FANWIRE_DEVICES", "lo", 1);
    return run_on("tcp", tests, count, argc, argv);
}

int job_main(const struct CMUnitTest *tests, size_t count, int argc, char **argv)
{
    const char *chosen = getenv("FANWIRE_TRANSPORTS");
    int failed;

    if (chosen)
        return run_on(chosen, tests, count, argc, argv);
    failed = job_main_once(tests, count, argc, argv);
    return run_on("shm", tests, count, argc, argv) || failed;
}

fanwire_context *job_open(fanwire_config *config, ...)
{
    fanwire_context *context;
    const char *name;
    va_list args;

    config = config ? config : fanwire_config_new();
    va_start(args, config);
    while ((name = va_arg(args, const char *)))
        OK(fanwire_config_set(config, name, va_arg(args, const char *)));
    va_end(args);
    OK(fanwire_open(config, &context));
    fanwire_config_free(config);
    return context;
}

struct fanwire_peer_info job_peer(fanwire_context *context, uint32_t peer)
{
    struct fanwire_peer_info info = {.size = sizeof(info)};

    OK(fanwire_peer_query(context, peer, &info));
    return info;
}

void job_close(fanwire_context *context)
{
    for (uint32_t peer = 0; peer < job_size; peer++) {
        struct fanwire_peer_info info = job_peer(context, peer);

        CHECK(*info.transport ? !strcmp(info.transport, job_transport)
                              : !info.bytes_sent && !info.bytes_received);
    }
    OK(fanwire_close(context));
}

const char *job_short_timeout(void)
{
    const char *given = getenv("FANWIRE_TIMEOUT");

    return given ? given : "1s";
}

double job_short_seconds(void)
{
    return strtod(job_short_timeout(), NULL);
}

bool job_is_on_basics(void)
{
    return !strcmp(job_transport, "tcp") || !strcmp(job_transport, "shm");
}

unsigned job_rounds(unsigned rounds)
{
    return job_is_on_basics() ? rounds : rounds / 100 + 3;
}

uint64_t job_registrations(fanwire_context *context)
{
    struct fanwire_device_info info = {.size = sizeof(info)};
    uint64_t count = 0;

    for (size_t i = 0; !fanwire_device_query(context, i, &info); i++)
        count += info.registrations;
    return count;
}

struct job_memory job_memory(fanwire_context *context, size_t length, unsigned rights,
                             uint64_t seed)
{
    struct job_memory memory = {.bytes = job_pattern(length, seed)};

    OK(fanwire_region_register(context, &(struct iovec){memory.bytes, length}, 1, rights,
                               &memory.region));
    return memory;
}

void job_memory_free(struct job_memory *memory)
{
    fanwire_region_free(memory->region);
    free(memory->bytes);
}

void job_done(void *outcome, const struct fanwire_result *result)
{
    struct job_outcome *it = outcome;

    CHECK(!it->over && !result->status == !*result->message);
    it->status = result->status;
    it->over = true;
}

fanwire_status job_wait_done(fanwire_context *context, struct job_outcome *outcome)
{
    job_wait_for(context, &outcome->over);
    outcome->over = false;
    return outcome->status;
}

void job_await(unsigned counter, int value)
{
    for (double start = job_now(); job_board->counters[counter] < value;)
        nap(start);
}

void job_meet(unsigned counter)
{
    job_board->counters[counter]++;
    job_await(counter, (int)job_size);
}

void job_signal(unsigned rank, int signal)
{
    if (signal == SIGKILL)
        job_board->doomed[rank] = true;
    CHECK(job_board->pids[rank] > 0 && !kill(job_board->pids[rank], signal));
}

static bool has_stopped(const char *path)
{
    FILE *file = fopen(path, "re");
    char line[512];
    bool stopped = !file || (fgets(line, sizeof(line), file) && strstr(line, ") T "));

    if (file)
        fclose(file);
    return stopped;
}

void job_freeze(unsigned rank)
{
    char pattern[64];
    glob_t threads;

    job_signal(rank, SIGSTOP);
    snprintf(pattern, sizeof(pattern), "/proc/%d/task/*/stat", job_board->pids[rank]);
    CHECK(!glob(pattern, 0, NULL, &threads));
    for (size_t i = 0; i < threads.gl_pathc; i++)
        while (!has_stopped(threads.gl_pathv[i]))
            usleep(100);
    globfree(&threads);
}

static bool is_set(void *flag)
{
    return *(const atomic_bool *)flag;
}

void job_wait_for(fanwire_context *context, const atomic_bool *flag)
{
    OK(fanwire_wait(context, is_set, (void *)flag, -1));
}

int job_count_entries(const char *directory)
{
    DIR *stream = opendir(directory);
    int count = 0;

    CHECK(stream);
    while (readdir(stream))
        count++;
    closedir(stream);
    return count;
}

uint64_t job_random(uint64_t *state)
{
    uint64_t x = *state += 0x9e3779b97f4a7c15;

    x = (x ^ x >> 31) * 0xbf58476d1ce4e5b9;
    return x ^ x >> 29;
}

uint8_t *job_pattern(size_t length, uint64_t seed)
{
    uint64_t *words = malloc(length + sizeof(*words));

    CHECK(words);
    seed <<= 40;
    for (size_t i = 0; i <= length / sizeof(*words); i++)
        words[i] = job_random(&seed);
    return (uint8_t *)words;
}

bool job_has_pattern(const void *bytes, size_t length, uint64_t seed)
{
    uint8_t *expected = job_pattern(length, seed);
    bool same = !length || !memcmp(bytes, expected, length);

    free(expected);
    return same;
}

bool job_is_all(const void *bytes, size_t length, uint8_t value)
{
    const uint8_t *first = bytes;

    return !length || (*first == value && !memcmp(first, first + 1, length - 1));
}
