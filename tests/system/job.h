/* Runs a test as a job of real processes on loopback. */
#ifndef TEST_JOB_H
#define TEST_JOB_H

#include <fanwire/fanwire.h>

#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define KIB ((size_t)1024)
#define MIB (1024 * KIB)

/* In a member: ends it, and so fails the test, unless the condition holds. */
#define CHECK(condition) ((condition) ? (void)0 : job_fail(__FILE__, __LINE__, #condition, 0))
#define EXPECT(status, call) job_expect(status, call, __FILE__, __LINE__, #call)
#define OK(call) EXPECT(FANWIRE_OK, call)
/* The last error has these words. */
#define SAYS(words) CHECK(strstr(fanwire_last_error(), words))

enum { JOB_MAX_SIZE = 256 };

/* Memory that all members share, zeroed for each job. */
struct job_board {
    atomic_int pids[JOB_MAX_SIZE];
    atomic_bool doomed[JOB_MAX_SIZE]; /* it may be killed without failing the test */
    atomic_int counters[16];
    char text[JOB_MAX_SIZE][640];
};

extern struct job_board *job_board;
extern unsigned job_rank, job_size;
extern const char *job_transport;
extern int job_port;        /* of FANWIRE_ROOT */
extern double job_patience; /* seconds after which a job counts as hung */

/*
 * Runs the tests on the transport that FANWIRE_TRANSPORTS names, or else on tcp and on shm. An
 * argument is a pattern of tests to run or, after ^, to leave out.
 */
int job_main(const struct CMUnitTest *tests, size_t count, int argc, char **argv);
/* For tests in which the transport does not matter. */
int job_main_once(const struct CMUnitTest *tests, size_t count, int argc, char **argv);

/* Forks `size` members with FANWIRE_RANK and the rest set, and fails unless all return. */
void job_run(unsigned size, void (*member)(const void *argument), const void *argument);

[[noreturn]] void job_fail(const char *file, int line, const char *what, fanwire_status status);
void job_expect(fanwire_status expected, fanwire_status status, const char *file, int line,
                const char *what);

/* Opens a context with options given as name, value, ..., NULL. Frees `config`, which may be NULL.
 */
fanwire_context *job_open(fanwire_config *config, ...);
/* Closes it, after checking that only the transport under test has carried anything. */
void job_close(fanwire_context *context);
struct fanwire_peer_info job_peer(fanwire_context *context, uint32_t peer);

/* A short FANWIRE_TIMEOUT for tests that must sit one out, unless the environment has its own. */
const char *job_short_timeout(void);
double job_short_seconds(void);

/* On tcp or shm. */
bool job_is_on_basics(void);
/* All of `rounds` on those; on the others, which may run on an emulator, a few. */
unsigned job_rounds(unsigned rounds);
/* Of the ranges that are registered with any of its devices. */
uint64_t job_registrations(fanwire_context *context);

/* A region of `length` bytes of a pattern, from malloc. */
struct job_memory {
    uint8_t *bytes;
    fanwire_region *region;
};
struct job_memory job_memory(fanwire_context *context, size_t length, unsigned rights,
                             uint64_t seed);
void job_memory_free(struct job_memory *memory);

/* For job_done, as the `done` of a call. */
struct job_outcome {
    fanwire_status status;
    atomic_bool over;
};
void job_done(void *outcome, const struct fanwire_result *result);
fanwire_status job_wait_done(fanwire_context *context, struct job_outcome *outcome);

/* Waits, outside the library, until a counter of the board has reached `value`. */
void job_await(unsigned counter, int value);
/* Counts this member in, and waits for all the others. */
void job_meet(unsigned counter);
void job_signal(unsigned rank, int signal);
/* Sends SIGSTOP, and waits until all of its threads have stopped. */
void job_freeze(unsigned rank);
/* Drives the context until the flag is set. */
void job_wait_for(fanwire_context *context, const atomic_bool *flag);
double job_now(void);
/* A port on loopback that stays reserved while this process lives. */
int job_reserve_port(void);
int job_count_entries(const char *directory);

/* Bytes that depend on their offset and on the seed. */
uint8_t *job_pattern(size_t length, uint64_t seed);
bool job_has_pattern(const void *bytes, size_t length, uint64_t seed);
bool job_is_all(const void *bytes, size_t length, uint8_t value);
uint64_t job_random(uint64_t *state);

#endif
