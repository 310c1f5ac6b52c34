/* The parent of one side: ends it if it hangs, wakes it if it froze itself, and judges its end. */
#include "runner.h"

#include <err.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

struct watch *watch;

uint64_t now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000 * MILLISECOND + time.tv_nsec;
}

/* Tells the other side that this one has stopped, and lets it go on when the answer comes. */
static void keep_frozen(const struct job *job, pid_t side)
{
    struct pollfd answer = {.fd = channel_in, .events = POLLIN};

    if (channel_write(channel_out, &(struct fanwire_blob){}))
        poll(&answer, 1, (int)(4 * job->patience / MILLISECOND));
    watch->freezing = false;
    watch->deadline = now() + job->patience;
    kill(side, SIGCONT);
}

static enum verdict judge(int status)
{
    if (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL && watch->dying)
        return PASSED;
    if (WIFEXITED(status) && watch->finished && WEXITSTATUS(status) == (int)watch->verdict)
        return watch->verdict;
    if (WIFSIGNALED(status))
        fprintf(stderr, "killed by signal %d (%s)", WTERMSIG(status), strsignal(WTERMSIG(status)));
    else
        fprintf(stderr, "exited with status %d", WEXITSTATUS(status));
    fprintf(stderr, "; the last entry called was %s\n", watch->entry);
    return FAILED;
}

static enum verdict wait_for(const struct job *job, pid_t side, const sigset_t *child_signal)
{
    const struct timespec tick = {.tv_nsec = 100 * MILLISECOND};
    int status;

    while (now() < watch->deadline) {
        if (waitpid(side, &status, WNOHANG | WUNTRACED) != side)
            sigtimedwait(child_signal, NULL, &tick);
        else if (!WIFSTOPPED(status))
            return judge(status);
        else if (watch->freezing)
            keep_frozen(job, side);
    }
    fprintf(stderr, "timed out waiting for %s; the last entry called was %s\n", watch->awaited,
            watch->entry);
    kill(side, SIGKILL);
    waitpid(side, NULL, 0);
    return FAILED;
}

enum verdict supervise(const struct job *job)
{
    sigset_t signals;
    pid_t side;

    watch = mmap(NULL, sizeof(*watch), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (watch == MAP_FAILED)
        err(FAILED, "mmap");
    watch->awaited = "the plugin to load";
    watch->entry = "none";
    watch->deadline = now() + job->patience;

    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    sigprocmask(SIG_SETMASK, &signals, NULL);
    if ((side = fork()) < 0)
        err(FAILED, "fork");
    if (side)
        return wait_for(job, side, &signals);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    sigprocmask(SIG_UNBLOCK, &signals, NULL);
    signal(SIGPIPE, SIG_DFL);
    run_side(job);
}
