/* The harness. Rank 0 keeps the time; the others check what they got and report to it. */
#include "perf.h"

#include <endian.h>
#include <getopt.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static const char usage[] =
    "usage: fanwire perf TEST [--sizes LIST] [--runs N] [--warmup N] [--count N] [--allocate] "
    "[--json]\n"
    "\n"
    "Run it on every member, with the same arguments. It prints the time of one operation, and\n"
    "checks every byte after every run.\n"
    "\n"
    "  mcast    from the send until rank 0 knows that every member holds the object\n"
    "  view     the same with shared delivery: the members of a host look at one copy\n"
    "  stream   many objects, sent without waiting for each\n"
    "  all      each member has a group, and sends its part of the bytes in that, all at once\n"
    "  barrier  of all members\n"
    "  put, get by rank 0 on rank 1's region, many at once\n"
    "  regions  rank 1 registers many, rank 0 reads each, and they are freed\n"
    "  send     a stream of messages from rank 0 to rank 1\n"
    "  ping     one message there, and one back; the time is that of one way\n"
    "  echo     the same, but the handlers answer: from the send until the handler has it\n"
    "\n"
    "  -s, --sizes LIST  such as 1MiB,16MiB; A-B stands for A, 4A, 16A, ... B\n"
    "  -n, --runs N      timed runs of each size (default 5, and more of short ones)\n"
    "  -w, --warmup N    untimed runs before them (default 1)\n"
    "  -c, --count N     operations in a run, if it has many (default 64 MiB, or 10,000)\n"
    "      --allocate    use the library's memory instead of malloc\n"
    "      --json        print JSON instead of a table\n"
    "\n"
    "CPU is the processor time of one operation, added up over all members.\n";

static const struct perf_test *const tests[] = {
    &perf_mcast, &perf_view,    &perf_stream, &perf_all,  &perf_barrier, &perf_put,
    &perf_get,   &perf_regions, &perf_send,   &perf_ping, &perf_echo};

enum { MAX_SIZES = 256, MAX_RUNS = 1000000, MAX_COUNT = 10000, RUN_BYTES = 64 << 20 };

struct harness {
    struct perf_job job;
    const struct perf_test *test;
    uint64_t sizes[MAX_SIZES], largest;
    unsigned size_count, runs, warmup, count;
    bool as_json;
    atomic_bool reporting; /* messages are reports now, and not the test's */
    uint64_t serial;       /* of the run, which gives its pattern */

    /* At rank 0: the members' reports on the present size. */
    uint32_t reports;
    double cpu;
    double first; /* seconds of the first run, be it a warm-up */
    json_t *carriers;
};

static bool add_size(struct harness *harness, uint64_t size)
{
    if (harness->size_count == MAX_SIZES) {
        cli_error("--sizes has more than %d sizes", MAX_SIZES);
        return false;
    }
    harness->sizes[harness->size_count++] = size;
    harness->largest = size > harness->largest ? size : harness->largest;
    return true;
}

static bool parse_sizes(struct harness *harness, char *list)
{
    for (char *last; (last = strsep(&list, ","));) {
        const char *first = strsep(&last, "-");
        uint64_t size, end;

        if (fanwire_parse_size(first, &size) || fanwire_parse_size(last ? last : first, &end)) {
            cli_error("--sizes: %s", fanwire_last_error());
            return false;
        }
        if (end < size) {
            cli_error("--sizes: the range %s-%s runs backward", first, last);
            return false;
        }
        for (; size != end; size = size > end / 4 ? end : size * 4 + !size)
            if (!add_size(harness, size))
                return false;
        if (!add_size(harness, end))
            return false;
    }
    return true;
}

/* Differs from word to word and from run to run, so that neither a misplaced nor a stale block
 * passes. */
static uint64_t pattern(uint64_t serial, size_t offset)
{
    return htole64((offset + 1) * 0x9e3779b97f4a7c15 + serial * 0x0101010101010101);
}

static void fill(uint8_t *buffer, size_t from, size_t end, uint64_t serial)
{
    for (size_t at = from; at < end; at += sizeof(uint64_t)) {
        uint64_t word = pattern(serial, at);

        memcpy(buffer + at, &word, sizeof(word)); /* the buffer has room for a whole last word */
    }
}

static bool check(const uint8_t *buffer, size_t length, uint64_t serial)
{
    for (size_t at = 0; at < length; at += sizeof(uint64_t)) {
        uint64_t word = pattern(serial, at);

        if (length - at >= sizeof(word) ? memcmp(buffer + at, &word, sizeof(word)) != 0
                                        : memcmp(buffer + at, &word, length - at) != 0) {
            cli_error("wrong data at offset %zu of %zu bytes", at, length);
            return false;
        }
    }
    return true;
}

static double cpu_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static bool failed(void)
{
    cli_error("%s", fanwire_last_error());
    return false;
}

static unsigned operations_per_run(const struct harness *harness, size_t length)
{
    size_t count = RUN_BYTES / (length + 1) + 1;

    if (!harness->test->repeats)
        return 1;
    return harness->count ? harness->count : count < MAX_COUNT ? count : MAX_COUNT;
}

/* The second barrier keeps early finishers from taking the processor to check their data. */
static bool run_once(struct harness *harness, size_t length, double *seconds, double *cpu)
{
    struct perf_job *job = &harness->job;
    unsigned count = operations_per_run(harness, length);
    double start, cpu_start;

    harness->serial++;
    if (harness->test->prepare && !harness->test->prepare(job, length))
        return failed();
    if (job->rank == harness->test->source)
        fill(job->buffer, 0, length, harness->serial);
    if (harness->test->source == PERF_EACH)
        fill(job->buffer, perf_part(job, job->rank, length), perf_part(job, job->rank + 1, length),
             harness->serial);
    if (fanwire_barrier(job->context, NULL, 0))
        return failed();
    cpu_start = cpu_now();
    start = cli_now();
    if (!harness->test->run(job, length, count))
        return failed();
    *seconds = (cli_now() - start) / count;
    if (fanwire_barrier(job->context, NULL, 0))
        return failed();
    *cpu = (cpu_now() - cpu_start) / count;
    if (!harness->first)
        harness->first = *seconds;
    return check(job->buffer, length, harness->serial);
}

static void on_message(void *user, uint32_t, const void *data, size_t length)
{
    struct harness *harness = user;
    json_t *report;

    if (!harness->reporting) {
        if (harness->test->message)
            harness->test->message(&harness->job, data, length);
        return;
    }
    report = json_loadb(data, length, 0, NULL);
    harness->cpu += json_number_value(json_object_get(report, "cpu"));
    perf_add_carriers(harness->carriers, json_object_get(report, "carriers"));
    harness->reports++;
    json_decref(report);
}

/* A member with wrong data never reports: it leaves. */
static bool all_are_heard(void *user)
{
    const struct harness *harness = user;
    struct fanwire_peer_info info = {.size = sizeof(info)};

    for (uint32_t peer = 1; peer < harness->job.size && harness->reports < harness->job.size;
         peer++)
        if (!fanwire_peer_query(harness->job.context, peer, &info) && info.status)
            return true;
    return harness->reports == harness->job.size;
}

static bool exchange_reports(struct harness *harness, double cpu, bool last)
{
    fanwire_context *context = harness->job.context;
    json_t *report =
        json_pack("{sf so*}", "cpu", cpu, "carriers", last ? perf_carriers(&harness->job) : NULL);
    char *text = json_dumps(report, JSON_COMPACT);
    bool good;

    harness->reporting = true;
    good = text && !fanwire_barrier(context, NULL, 0) &&
           !fanwire_send(context, 0, text, strlen(text)) &&
           (harness->job.rank || !fanwire_wait(context, all_are_heard, harness, -1));
    harness->reporting = false;
    good = good && !fanwire_barrier(context, NULL, 0);
    free(text);
    json_decref(report);
    return good || failed();
}

static int compare_times(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static json_t *summarise(struct harness *harness, size_t length, double *times, unsigned runs)
{
    json_t *result;

    qsort(times, runs, sizeof(*times), compare_times);
    result =
        json_pack("{sI si sf sf sf sf}", "bytes", (json_int_t)length, "runs", runs,
                  "median_seconds", (times[runs / 2] + times[(runs - 1) / 2]) / 2, "best_seconds",
                  times[0], "first_seconds", harness->first, "cpu_seconds", harness->cpu / runs);
    if (harness->test->describe)
        harness->test->describe(result);
    harness->cpu = harness->first = 0;
    harness->reports = 0;
    return result;
}

static bool measure(struct harness *harness, unsigned index, json_t *results)
{
    size_t length = harness->sizes[index];
    unsigned runs = harness->runs                                ? harness->runs
                    : length <= 65536 && !harness->test->repeats ? 51
                                                                 : 5;
    double *times = calloc(runs, sizeof(*times)), cpu = 0, total = 0;
    bool good = times;

    for (unsigned i = 0; good && i < harness->warmup; i++)
        good = run_once(harness, length, times, &cpu);
    for (unsigned i = 0; good && i < runs; i++) {
        good = run_once(harness, length, &times[i], &cpu);
        total += cpu;
    }
    good = good && exchange_reports(harness, total, index + 1 == harness->size_count);
    if (good && !harness->job.rank) {
        json_array_append_new(results, summarise(harness, length, times, runs));
        if (!harness->as_json)
            perf_print_result(json_array_get(results, index));
    }
    free(times);
    return good;
}

static bool measure_all(struct harness *harness)
{
    bool prints = !harness->job.rank,
         good = !harness->test->set_up || harness->test->set_up(&harness->job) || failed();
    json_t *report = json_pack("{ss si s[] sO}", "test", harness->test->name, "members",
                               harness->job.size, "results", "carriers", harness->carriers);

    if (good && prints && !harness->as_json)
        perf_print_heading(report);
    for (unsigned i = 0; good && i < harness->size_count; i++)
        good = measure(harness, i, json_object_get(report, "results"));
    if (good && prints && harness->as_json) {
        json_dumpf(report, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(6));
        putchar('\n');
    } else if (good && prints) {
        perf_print_carriers(harness->carriers);
    }
    json_decref(report);
    return good;
}

/* *plain is what must be freed after the context. */
static bool make_buffer(struct harness *harness, void **plain)
{
    struct perf_job *job = &harness->job;
    struct iovec range = {NULL, harness->largest + sizeof(uint64_t)};
    unsigned rights = FANWIRE_READ | FANWIRE_WRITE;

    if (!job->allocate && !(range.iov_base = *plain = malloc(range.iov_len))) {
        cli_error("cannot allocate %s", cli_bytes((double)range.iov_len).text);
        return false;
    }
    if (job->allocate ? fanwire_region_allocate(job->context, range.iov_len, rights,
                                                &range.iov_base, &job->region)
                      : fanwire_region_register(job->context, &range, 1, rights, &job->region))
        return failed();
    job->buffer =
        memset(range.iov_base, 0xff, range.iov_len); /* page faults are not what is measured */
    return true;
}

static int run_job(struct harness *harness)
{
    struct perf_job *job = &harness->job;
    fanwire_config *config = cli_config();
    void *plain = NULL;
    bool good = false;

    fanwire_config_set_message_handler(config, on_message, harness);
    if (!(job->context = cli_open(config)))
        return CLI_FAILED;
    job->rank = fanwire_rank(job->context);
    job->size = fanwire_size(job->context);
    harness->carriers = json_object();
    if (harness->test->pair && job->size != 2)
        cli_error("%s takes 2 members, not %u", harness->test->name, job->size);
    else
        good = make_buffer(harness, &plain) && measure_all(harness);
    fanwire_close(job->context);
    json_decref(harness->carriers);
    free(plain);
    return good ? 0 : CLI_FAILED;
}

static bool settle_sizes(struct harness *harness)
{
    const struct perf_test *test = harness->test;
    char bulk[] = "16-64MiB", messages[] = "8-64KiB";

    if (test->source == FANWIRE_NOBODY) {
        harness->size_count = harness->largest = 0;
        return add_size(harness, 0);
    }
    if (test->messages && harness->largest > FANWIRE_MAX_MESSAGE) {
        cli_error("a message has at most %s", cli_bytes(FANWIRE_MAX_MESSAGE).text);
        return false;
    }
    return harness->size_count || parse_sizes(harness, test->messages ? messages : bulk);
}

int cli_perf(int argc, char **argv)
{
    static const struct option options[] = {
        {"sizes", required_argument, NULL, 's'},  {"runs", required_argument, NULL, 'n'},
        {"warmup", required_argument, NULL, 'w'}, {"count", required_argument, NULL, 'c'},
        {"json", no_argument, NULL, 'j'},         {"allocate", no_argument, NULL, 'a'},
        {"help", no_argument, NULL, 'h'},         {NULL, 0, NULL, 0}};
    struct harness harness = {.warmup = 1};
    int option;

    while ((option = getopt_long(argc, argv, "s:n:w:c:h", options, NULL)) != -1) {
        if (option == 'h') {
            fputs(usage, stdout);
            return 0;
        }
        harness.as_json |= option == 'j';
        harness.job.allocate |= option == 'a';
        if (option == '?' || (option == 's' && !parse_sizes(&harness, optarg)) ||
            (option == 'n' && !cli_number("--runs", optarg, 1, MAX_RUNS, &harness.runs)) ||
            (option == 'c' && !cli_number("--count", optarg, 1, MAX_RUNS, &harness.count)) ||
            (option == 'w' && !cli_number("--warmup", optarg, 0, MAX_RUNS, &harness.warmup)))
            return CLI_USAGE;
    }
    for (size_t i = 0; optind + 1 == argc && i < sizeof(tests) / sizeof(tests[0]); i++)
        if (!strcmp(argv[optind], tests[i]->name))
            harness.test = tests[i];
    if (!harness.test) {
        if (optind + 1 == argc)
            cli_error("there is no test '%s'", argv[optind]);
        fputs(usage, stderr);
        return CLI_USAGE;
    }
    return settle_sizes(&harness) ? run_job(&harness) : CLI_USAGE;
}
