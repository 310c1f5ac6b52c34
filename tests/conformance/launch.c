/*
 * Starts the two sides of a test and gathers what they say. A side on another host is started by
 * the user's own command, such as ssh, and talks over that command's standard input and output.
 * Nothing listens, so there is nothing for a stranger to reach.
 */
#include "runner.h"

#include <err.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define GREETING "fanwire-conformance 1"

enum {
    MAX_LINES = 200 /* of one side's output */
};

enum job_field {
    JOB_GREETING,
    JOB_TEST,
    JOB_PLUGIN,
    JOB_DEVICE,
    JOB_PATIENCE,
    JOB_TOKEN,
    JOB_VERBOSE,
    JOB_FIELDS,
};

struct process {
    pid_t pid;
    FILE *output;
    enum verdict verdict;
};

static void send_job(int fd, const struct job *job)
{
    const struct fanwire_blob fields[JOB_FIELDS] = {
        [JOB_GREETING] = text_message(GREETING),        [JOB_TEST] = text_message(job->test->name),
        [JOB_PLUGIN] = text_message(job->plugin),       [JOB_DEVICE] = text_message(job->device),
        [JOB_PATIENCE] = number_message(job->patience), [JOB_TOKEN] = number_message(job->token),
        [JOB_VERBOSE] = number_message(job->verbose),
    };

    for (int i = 0; i < JOB_FIELDS; i++)
        channel_write(fd, &fields[i]);
}

/* Moves the channel out of the way of whatever a plugin prints. */
static void take_channel(void)
{
    channel_in = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3);
    channel_out = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3);
    dup2(STDERR_FILENO, STDOUT_FILENO);
}

enum verdict serve(void)
{
    struct fanwire_blob fields[JOB_FIELDS];
    struct job job = {.two_hosts = true};

    take_channel();
    for (int i = 0; i < JOB_FIELDS; i++)
        if (!channel_read(channel_in, &fields[i]) || fields[i].length == FANWIRE_MAX_BLOB ||
            strcmp((char *)fields[JOB_GREETING].bytes, GREETING) != 0)
            errx(FAILED, "--serve takes its input from --peer, of the same version");
    job.test = find_test((char *)fields[JOB_TEST].bytes);
    if (!job.test)
        errx(FAILED, "this host's version of the suite lacks the test; install the same on both");
    job.plugin = (char *)fields[JOB_PLUGIN].bytes;
    job.device = (char *)fields[JOB_DEVICE].bytes;
    job.patience = message_number(&fields[JOB_PATIENCE]);
    job.token = message_number(&fields[JOB_TOKEN]);
    job.verbose = message_number(&fields[JOB_VERBOSE]);
    return supervise(&job);
}

static struct process start(const struct job *job, const int channel[2], const char *command)
{
    struct process process = {.output = fdopen(memfd_create("output", MFD_CLOEXEC), "a+")};
    char *line;

    fflush(stdout);
    if (!process.output || (process.pid = fork()) < 0)
        err(FAILED, "cannot start a process");
    if (process.pid)
        return process;

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(channel[job->first], STDIN_FILENO);
    dup2(channel[job->first], STDOUT_FILENO);
    dup2(fileno(process.output), STDERR_FILENO);
    close(channel[0]);
    close(channel[1]);
    if (!command) {
        take_channel();
        _exit(supervise(job));
    }
    if (asprintf(&line, "exec %s --serve", command) >= 0)
        execl("/bin/sh", "sh", "-c", line, (char *)NULL);
    warn("cannot run the command of --peer");
    _exit(FAILED);
}

/* A supervisor always ends. A command that leads to one may not, if the network has failed. */
static void finish(struct process *process, uint64_t deadline)
{
    int status = 0;

    while (!waitpid(process->pid, &status, deadline ? WNOHANG : 0)) {
        if (now() > deadline) {
            dprintf(fileno(process->output), "the command of --peer did not end\n");
            kill(process->pid, SIGKILL);
            deadline = 0;
        }
        poll(NULL, 0, 1);
    }
    process->verdict = WIFEXITED(status) ? WEXITSTATUS(status) : FAILED;
    if (process->verdict != PASSED && process->verdict != SKIPPED && process->verdict != ABANDONED)
        process->verdict = FAILED;
}

/* cmocka's own account of the one test that a side runs. */
static bool is_bookkeeping(const char *line)
{
    static const char *const starts[] = {"test: ", "success: ", "failure: ", "skip: ", "]\n"};

    for (size_t i = 0; i < COUNT(starts); i++)
        if (!strncmp(line, starts[i], strlen(starts[i])))
            return true;
    return false;
}

static void copy_output(const struct process *process, const char *label, FILE *text)
{
    char line[1024];

    if (fseek(process->output, 0, SEEK_SET))
        return;
    for (int lines = 0; fgets(line, sizeof(line), process->output);)
        if (!is_bookkeeping(line) && lines++ < MAX_LINES)
            fprintf(text, "%s%.*s\n", label, (int)strcspn(line, "\n"), line);
}

static enum verdict combine(enum verdict a, enum verdict b)
{
    if (a == FAILED || b == FAILED)
        return FAILED;
    if (a == SKIPPED || b == SKIPPED)
        return SKIPPED;
    return a == PASSED && b == PASSED ? PASSED : FAILED;
}

static char *gather(const struct job *job, const struct process sides[2], enum verdict verdict)
{
    char *text;
    size_t length;
    FILE *stream = open_memstream(&text, &length);

    if (!stream)
        err(FAILED, "open_memstream");
    if (verdict == SKIPPED) {
        copy_output(&sides[sides[0].verdict != SKIPPED], "", stream);
    } else if (verdict == FAILED || job->verbose || job->test == &probe) {
        copy_output(&sides[0], "first side: ", stream);
        copy_output(&sides[1], "second side: ", stream);
    }
    if (verdict == FAILED && sides[0].verdict != FAILED && sides[1].verdict != FAILED)
        fprintf(stream, "the channel between the sides broke\n");
    fclose(stream);
    return text;
}

struct result run_test(const struct job *job, const char *peer_device, const char *peer_command)
{
    struct result result = {.name = job->test->name};
    struct job second = *job;
    struct process sides[2];
    uint64_t started = now();
    int channel[2];

    second.first = false;
    second.device = peer_device;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, channel))
        err(FAILED, "socketpair");
    if (peer_command)
        send_job(channel[job->first], &second);
    sides[0] = start(job, channel, NULL);
    sides[1] = start(&second, channel, peer_command);
    close(channel[0]);
    close(channel[1]);

    finish(&sides[0], 0);
    finish(&sides[1], peer_command ? now() + 3 * job->patience : 0);
    result.seconds = (double)(now() - started) / 1e9;
    result.verdict = combine(sides[0].verdict, sides[1].verdict);
    result.text = gather(job, sides, result.verdict);
    fclose(sides[0].output);
    fclose(sides[1].output);
    return result;
}
