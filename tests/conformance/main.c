/* fanwire-conformance: the command line. */
#include "runner.h"

#include "core/value.h"

#include <err.h>
#include <fnmatch.h>
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    CANNOT_RUN = 2, /* exit status */
    MAX_TESTS = 256,
};

static const char usage[] =
    "usage: fanwire-conformance [OPTION...] PLUGIN [TEST...]\n"
    "       fanwire-conformance --list [TEST...]\n"
    "\n"
    "Tests a Fanwire transport against the contract of <fanwire/plugin.h>.\n"
    "PLUGIN is a path, or a name to look for in FANWIRE_PLUGIN_PATH and then among the installed\n"
    "plugins. TEST is a name or a pattern such as 'close_*'; one that starts with ^ excludes.\n"
    "\n"
    "  --list               print the names of the tests\n"
    "  --device NAME        the device to test; by default one from FANWIRE_DEVICES, or else\n"
    "                       one that stays on this host, or else that of highest priority\n"
    "  --peer-device NAME   the second side's, if it differs\n"
    "  --peer COMMAND       run the second side through COMMAND, such as\n"
    "                       'ssh node2 fanwire-conformance'\n"
    "  --format FORMAT      text (the default), tap or junit\n"
    "  --timeout TIME       how long any one wait may take (20s)\n"
    "  --check-token WHEN   whether a wrong token must be refused: yes, no, or auto (the\n"
    "                       default), which exempts devices that write or read natively\n"
    "  --verbose            show the plugin's log, for tests that pass too\n"
    "\n"
    "Exit status: 0 if no test failed, 1 if one did, 2 if none could be run.\n";

static const struct test *const groups[] = {
    module_tests, connect_tests,  frame_tests,  close_tests,  wake_tests,
    key_tests,    transfer_tests, access_tests, listen_tests, hygiene_tests,
};

struct request {
    struct job job;
    const char *peer_device, *peer_command;
    enum format format;
    bool list;
    const struct test *tests[MAX_TESTS];
    size_t count;
};

/* Returns NULL past the last. */
static const struct test *test_at(size_t index)
{
    for (size_t i = 0; i < COUNT(groups); i++)
        for (const struct test *test = groups[i]; test->name; test++)
            if (!index--)
                return test;
    return NULL;
}

const struct test *find_test(const char *name)
{
    const struct test *test = &probe;

    for (size_t i = 0; test && strcmp(test->name, name) != 0; i++)
        test = test_at(i);
    return test;
}

static bool matches(const char *pattern, const struct test *test)
{
    return !fnmatch(pattern + (*pattern == '^'), test->name, 0);
}

static bool is_selected(const struct test *test, char **patterns)
{
    bool restricted = false, included = false;

    for (; *patterns; patterns++) {
        if (**patterns == '^' && matches(*patterns, test))
            return false;
        restricted |= **patterns != '^';
        included |= matches(*patterns, test);
    }
    return included || !restricted;
}

static void select_tests(struct request *request, char **patterns)
{
    const struct test *test;

    for (char **pattern = patterns; *pattern; pattern++) {
        for (size_t i = 0; (test = test_at(i)) && !matches(*pattern, test);)
            i++;
        if (!test)
            errx(CANNOT_RUN, "no test matches '%s'; --list shows their names", *pattern);
    }
    for (size_t i = 0; i < MAX_TESTS && (test = test_at(i)); i++)
        if (is_selected(test, patterns))
            request->tests[request->count++] = test;
    if (!request->count)
        errx(CANNOT_RUN, "the patterns exclude every test");
}

static uint64_t parse(const char *name, enum fanwire_option_type type, const char *choices)
{
    const struct fanwire_option option = {.type = type, .choices = choices};
    char expected[128];
    uint64_t number;

    if (fw_parse_value(&option, optarg, &number) && (choices || number))
        return number;
    fw_describe_values(&option, expected, sizeof(expected));
    errx(CANNOT_RUN, "%s is '%s'; expected %s", name, optarg, expected);
}

static void parse_options(struct request *request, int argc, char **argv)
{
    static const struct option options[] = {
        {"check-token", required_argument, NULL, 'c'},
        {"device", required_argument, NULL, 'd'},
        {"format", required_argument, NULL, 'f'},
        {"help", no_argument, NULL, 'h'},
        {"list", no_argument, NULL, 'l'},
        {"peer", required_argument, NULL, 'p'},
        {"peer-device", required_argument, NULL, 'D'},
        {"serve", no_argument, NULL, 's'},
        {"timeout", required_argument, NULL, 't'},
        {"verbose", no_argument, NULL, 'v'},
        {0},
    };

    for (int letter; (letter = getopt_long(argc, argv, "hv", options, NULL)) != -1;) {
        switch (letter) {
        case 'c':
            request->job.token = parse("--check-token", FANWIRE_OPTION_CHOICE, "auto,yes,no");
            break;
        case 'd':
            request->job.device = optarg;
            break;
        case 'D':
            request->peer_device = optarg;
            break;
        case 'f':
            request->format = parse("--format", FANWIRE_OPTION_CHOICE, "text,tap,junit");
            break;
        case 'h':
            fputs(usage, stdout);
            exit(0);
        case 'l':
            request->list = true;
            break;
        case 'p':
            request->peer_command = optarg;
            request->job.two_hosts = true;
            break;
        case 's':
            exit(serve());
        case 't':
            request->job.patience = parse("--timeout", FANWIRE_OPTION_DURATION, NULL);
            break;
        case 'v':
            request->job.verbose = true;
            break;
        default:
            errx(CANNOT_RUN, "see --help");
        }
    }
}

static struct result run_one(const struct request *request, const struct test *test)
{
    struct job job = request->job;

    job.test = test;
    return run_test(&job, request->peer_device ? request->peer_device : job.device,
                    request->peer_command);
}

static int run_all(const struct request *request)
{
    static struct result results[MAX_TESTS], subject;
    bool failed = false;

    subject = run_one(request, &probe);
    if (subject.verdict != PASSED) {
        fputs(subject.text, stderr);
        errx(CANNOT_RUN, "cannot test %s", request->job.plugin);
    }
    report_start(request->format, subject.text, request->count);
    for (size_t i = 0; i < request->count; i++) {
        results[i] = run_one(request, request->tests[i]);
        report_test(request->format, i + 1, &results[i]);
        failed |= results[i].verdict == FAILED;
    }
    report_end(request->format, request->job.plugin, results, request->count);
    return failed;
}

int main(int argc, char **argv)
{
    struct request request = {
        .job = {.device = "", .patience = 20000 * MILLISECOND, .first = true},
    };
    int status = 0;

    signal(SIGCHLD, SIG_DFL);
    parse_options(&request, argc, argv);
    if (!request.list && !(request.job.plugin = argv[optind++])) {
        fputs(usage, stderr);
        return CANNOT_RUN;
    }
    select_tests(&request, argv + optind);
    if (!request.list)
        status = run_all(&request);
    for (size_t i = 0; request.list && i < request.count; i++)
        puts(request.tests[i]->name);
    if (fflush(stdout) || ferror(stdout))
        errx(CANNOT_RUN, "cannot write the report");
    return status;
}
