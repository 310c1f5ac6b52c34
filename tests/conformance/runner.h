/*
 * How the suite runs. Each test is one function, run by two fresh processes, its two sides. Each
 * side has a supervisor that times it and says how it ended. The runner itself never loads the
 * plugin, so nothing that a plugin does can spoil another test.
 */
#ifndef CONFORMANCE_RUNNER_H
#define CONFORMANCE_RUNNER_H

#include <fanwire/plugin.h>
#include <stdatomic.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define MILLISECOND UINT64_C(1000000)

/* What a test can need besides the bits of enum fanwire_capability. */
enum need {
    NEEDS_ARM = 1 << 16,
    NEEDS_KEYS = 1 << 17,
    NEEDS_LISTEN = 1 << 18,
    NEEDS_NATIVE = 1 << 19,
    NEEDS_TOKEN = 1 << 20,
    NEEDS_TRANSFER = 1 << 21, /* write or read */
    NEEDS_UNLOADED = 1 << 22, /* the test calls prepare itself */
};

struct test {
    const char *name;
    void (*run)(void);
    uint32_t needs;
};

/* clang-format off */
#define TEST(function, needs) {#function, function, needs}
/* clang-format on */

/* Each is ended by a test without a name. */
extern const struct test module_tests[], connect_tests[], frame_tests[], close_tests[],
    wake_tests[], key_tests[], transfer_tests[], access_tests[], listen_tests[], hygiene_tests[];

/* Only describes the device. Runs first, so that a plugin that cannot start is one error. */
extern const struct test probe;

enum token_check {
    TOKEN_AUTO,
    TOKEN_YES,
    TOKEN_NO,
};

/* What one side is to do. */
struct job {
    const struct test *test;
    const char *plugin;
    const char *device; /* "" to choose one */
    uint64_t patience;  /* nanoseconds that one wait may take */
    enum token_check token;
    bool first, two_hosts, verbose;
};

/* Also the exit status of a supervisor. */
enum verdict {
    PASSED = 0,
    FAILED = 1,
    ABANDONED = 76, /* the other side ended first, and has the reason */
    SKIPPED = 77,
};

struct result {
    const char *name;
    enum verdict verdict;
    double seconds;
    char *text; /* lines: why it failed or was skipped */
};

/* Memory that a side shares with its supervisor. The strings are literals. */
struct watch {
    _Atomic uint64_t deadline;
    const char *awaited, *entry;
    enum verdict verdict;
    bool finished, freezing, dying;
};
extern struct watch *watch;

/* main.c */
const struct test *find_test(const char *name);

/* launch.c */
struct result run_test(const struct job *job, const char *peer_device, const char *peer_command);
enum verdict serve(void);

/* supervise.c */
uint64_t now(void);
enum verdict supervise(const struct job *job);

/* side.c */
[[noreturn]] void run_side(const struct job *job);

/* channel.c: messages between the sides, apart from the plugin. Each is false at the end. */
extern int channel_in, channel_out;
bool channel_write(int fd, const struct fanwire_blob *message);
bool channel_read(int fd, struct fanwire_blob *message);
struct fanwire_blob text_message(const char *text);
struct fanwire_blob number_message(uint64_t number);
uint64_t message_number(const struct fanwire_blob *message);

/* report.c */
enum format {
    FORMAT_TEXT,
    FORMAT_TAP,
    FORMAT_JUNIT,
};
void report_start(enum format format, const char *subject, size_t count);
void report_test(enum format format, size_t number, const struct result *result);
void report_end(enum format format, const char *plugin, const struct result *results, size_t count);

#endif
