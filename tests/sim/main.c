/*
 * The simulator's command line. Schedules run in child processes, since one that fails cannot be
 * cleaned up; the parent then replays it with its story, and goes on with the next.
 */
#include "sim.h"

#include <dirent.h>
#include <execinfo.h>
#include <getopt.h>
#include <malloc.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
size_t __sanitizer_get_current_allocated_bytes(void);
enum { DEFAULT_COUNT = 1000 };
#else
enum { DEFAULT_COUNT = 2000 };
#endif

enum {
    MAX_JOBS = 64,
    STUCK_SECONDS = 20, /* of processor time, for one schedule */
    REPEAT_EVERY = 64,  /* schedules, to see that it replays */
};

static const char usage[] =
    "usage: sim [--from SEED] [--count N] [--jobs N] [--failures N] [--brief]\n"
    "       sim --seed SEED [-v | -vv]\n"
    "       sim --scale MEMBERS,... [--size SIZE] [--objects N] [--algorithm NAME]\n"
    "           [--rate BYTES] [--kill ID] [--slow ID] [-v | -vv]\n";

static struct {
    uint64_t from, count, jobs, failures;
    bool single, brief;
    unsigned verbose;
    char *members;
    struct scale_options scale;
} options = {
    .from = 1, .count = DEFAULT_COUNT, .jobs = 1, .failures = 1, .scale = {0, 1 << 30, 2, 0, 0, 0}};

/* Shared with the children. */
static struct job {
    pid_t pid;
    uint64_t seed;
    struct tally tally;
} *jobs;

static size_t count_descriptors(void)
{
    DIR *directory = opendir("/proc/self/fd");
    size_t count = 0;

    if (!directory)
        sim_fail("cannot list the descriptors: %m");
    while (readdir(directory))
        count++;
    closedir(directory);
    return count;
}

/* A search for leaks is slow, so it runs only when the heap has grown. */
static void check_heap(void)
{
#ifdef __SANITIZE_ADDRESS__
    static size_t known;
    size_t size = __sanitizer_get_current_allocated_bytes();

    if (size > known && __lsan_do_recoverable_leak_check())
        sim_fail("leak: see the report above");
    known = size;
#endif
}

static void on_signal(int number)
{
    void *frames[32];

    /* NOLINTBEGIN(bugprone-signal-handler): the process is lost anyway */
    fflush(stdout);
    backtrace_symbols_fd(frames, backtrace(frames, COUNT(frames)), STDOUT_FILENO);
    sim_fail("%s", number == SIGVTALRM ? "livelock: stuck in a loop" : strsignal(number));
    /* NOLINTEND(bugprone-signal-handler) */
}

static void run_one(uint64_t seed, struct tally *tally)
{
    size_t descriptors = count_descriptors();
    uint64_t digest;

    setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value.tv_sec = STUCK_SECONDS}, NULL);
    digest = schedule_run(seed, tally);
    if (count_descriptors() != descriptors)
        sim_fail("leak: %zu descriptors", count_descriptors() - descriptors);
    check_heap();
    if (!options.single && !(seed % REPEAT_EVERY) &&
        schedule_run(seed, &(struct tally){}) != digest)
        sim_fail("a second run has taken another course");
}

static int replay(uint64_t seed)
{
    struct tally tally = {};

    options.single = true;
    sim.verbosity = least(SIM_STORY + options.verbose, SIM_TRACE);
    run_one(seed, &tally);
    printf("seed %ju has passed, in %ju events\n", (uintmax_t)seed, (uintmax_t)tally.events);
    return EXIT_SUCCESS;
}

static pid_t split(void)
{
    pid_t pid = fork();

    if (pid < 0)
        sim_fail("cannot fork: %m");
    return pid;
}

static void start_job(struct job *job)
{
    pid_t pid = split();

    if (pid) {
        job->pid = pid;
        return;
    }
    for (; job->seed - options.from < options.count; job->seed += options.jobs) {
        sim.seed = job->seed;
        run_one(job->seed, &job->tally);
    }
    _exit(EXIT_SUCCESS);
}

static void report(uint64_t seed)
{
    pid_t pid;

    if (options.brief)
        return;
    printf("\n---- The story of seed %ju ----\n", (uintmax_t)seed);
    if (!(pid = split()))
        _exit(replay(seed));
    waitpid(pid, NULL, 0);
    printf("---- For the library's log too: sim --seed %ju -v ----\n\n", (uintmax_t)seed);
}

static void summarise(uint64_t failures)
{
    struct tally sum = {};

    for (const struct job *job = jobs; job < jobs + options.jobs; job++) {
        sum.schedules += job->tally.schedules;
        sum.members += job->tally.members;
        sum.faults += job->tally.faults;
        sum.deliveries += job->tally.deliveries;
        sum.reports += job->tally.reports;
        sum.events += job->tally.events;
    }
    printf("%ju schedules passed and %ju failed: %ju members, %ju faults, %ju objects received, "
           "%ju failures reported, %ju events\n",
           (uintmax_t)sum.schedules, (uintmax_t)failures, (uintmax_t)sum.members,
           (uintmax_t)sum.faults, (uintmax_t)sum.deliveries, (uintmax_t)sum.reports,
           (uintmax_t)sum.events);
}

static int run_schedules(void)
{
    uint64_t failures = 0;
    struct job *job;
    int status;

    jobs = mmap(NULL, MAX_JOBS * sizeof(*jobs), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
                -1, 0);
    if (jobs == MAP_FAILED)
        sim_fail("cannot share memory: %m");
    for (job = jobs; job < jobs + options.jobs; job++) {
        job->seed = options.from + (job - jobs);
        start_job(job);
    }
    for (pid_t pid; failures < options.failures && (pid = wait(&status)) > 0;) {
        for (job = jobs; job->pid != pid; job++)
            continue;
        job->pid = 0;
        if (!status)
            continue;
        if (!WIFEXITED(status) || WEXITSTATUS(status) != SIM_FAILED)
            printf("seed %ju has crashed\n", (uintmax_t)job->seed);
        report(job->seed);
        job->seed += options.jobs;
        if (++failures < options.failures)
            start_job(job);
    }
    for (job = jobs; job < jobs + options.jobs; job++)
        if (job->pid && !kill(job->pid, SIGKILL))
            waitpid(job->pid, NULL, 0);
    summarise(failures);
    return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}

[[noreturn]] static void refuse(const char *text)
{
    fprintf(stderr, "sim: '%s' is not allowed here\n%s", text, usage);
    exit(2);
}

static uint64_t number(const char *text, uint64_t low, uint64_t high)
{
    uint64_t value;

    if (fanwire_parse_size(text, &value) || value < low || value > high)
        refuse(text);
    return value;
}

static int run_scale(void)
{
    struct rlimit files;
    bool good = true;

    /* A context has four descriptors. */
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    sim.verbosity = options.verbose ? least(SIM_STORY + options.verbose, SIM_TRACE) : SIM_QUIET;
    scale_print_heading();
    for (const char *item; (item = strsep(&options.members, ","));) {
        options.scale.members =
            number(item, 2 + most(options.scale.kill, options.scale.slow), FANWIRE_MAX_MEMBERS);
        good &= scale_run(&options.scale);
    }
    return good ? EXIT_SUCCESS : EXIT_FAILURE;
}

static enum fanwire_algorithm algorithm(const char *name)
{
    for (enum fanwire_algorithm it = 0; it <= FANWIRE_ALGORITHM_TREE; it++)
        if (!strcmp(name, fanwire_algorithm_name(it)))
            return it;
    refuse(name);
}

static void parse(int argc, char **argv)
{
    const struct {
        const char *name;
        uint64_t *value, low, high;
    } numbers[] = {
        {"seed", &options.from, 1, INT64_MAX},
        {"from", &options.from, 1, INT64_MAX},
        {"count", &options.count, 1, INT64_MAX},
        {"jobs", &options.jobs, 1, MAX_JOBS},
        {"failures", &options.failures, 1, INT64_MAX},
        {"size", &options.scale.length, 1, UINT64_C(1) << 40},
        {"objects", &options.scale.objects, 2, 1000},
        {"rate", &options.scale.rate, 1000, UINT64_C(12500000000)},
        {"kill", &options.scale.kill, 1, FANWIRE_MAX_MEMBERS},
        {"slow", &options.scale.slow, 1, FANWIRE_MAX_MEMBERS},
    };
    struct option table[COUNT(numbers) + 4] = {{"brief", no_argument, NULL, 'b'},
                                               {"scale", required_argument, NULL, 's'},
                                               {"algorithm", required_argument, NULL, 'a'}};

    for (int i = 0; i < (int)COUNT(numbers); i++)
        table[3 + i] = (struct option){numbers[i].name, required_argument, NULL, i};
    for (int key; (key = getopt_long(argc, argv, "v", table, NULL)) >= 0;) {
        if (key < (int)COUNT(numbers))
            *numbers[key].value = number(optarg, numbers[key].low, numbers[key].high);
        else if (key == 's')
            options.members = optarg;
        else if (key == 'a')
            options.scale.algorithm = algorithm(optarg);
        else if (key == '?')
            refuse(argv[optind - 1]);
        options.single |= !key;
        options.brief |= key == 'b';
        options.verbose += key == 'v';
    }
    if (optind < argc)
        refuse(argv[optind]);
}

int main(int argc, char **argv)
{
    parse(argc, argv);
    setlinebuf(stdout);
    /* Fresh pages for each schedule would cost more than the schedule. */
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, 256 << 20);
    signal(SIGVTALRM, on_signal);
#ifndef __SANITIZE_ADDRESS__
    signal(SIGSEGV, on_signal);
    signal(SIGABRT, on_signal);
#endif
    if (options.members)
        return run_scale();
    return options.single ? replay(options.from) : run_schedules();
}
