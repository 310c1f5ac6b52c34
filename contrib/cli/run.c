/* fanwire run: starts the members of a job on this machine. */
#include "cli.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/wait.h>
#include <unistd.h>

static const char usage[] =
    "usage: fanwire run -n N [--] COMMAND [ARGUMENT...]\n"
    "\n"
    "Starts N copies of COMMAND as one job on loopback, with a fresh key, and waits for them all.\n"
    "Rank 0 gets the standard input. The exit status is that of the first to fail.\n";

struct job {
    pid_t *members; /* 0 once it has ended */
    unsigned count, running;
    int status;
    bool interrupted;
    sigset_t signals, mask_before;
};

/*
 * Returns a free port, and keeps it bound so that nothing else is given it. Rank 0 can still listen
 * there, because both sockets allow reuse and this one does not listen.
 */
static int reserve_port(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), on = 1;
    socklen_t size = sizeof(address);

    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) ||
        bind(fd, (struct sockaddr *)&address, size) ||
        getsockname(fd, (struct sockaddr *)&address, &size))
        return -1;
    return ntohs(address.sin_port);
}

static bool describe_job(unsigned count)
{
    unsigned long long secret[2];
    int port = reserve_port();
    char size[16], root[32], key[40];

    if (port < 0 || getrandom(secret, sizeof(secret), 0) != sizeof(secret))
        return false;
    snprintf(size, sizeof(size), "%u", count);
    snprintf(root, sizeof(root), "127.0.0.1:%d", port);
    snprintf(key, sizeof(key), "%016llx%016llx", secret[0], secret[1]);
    return !setenv("FANWIRE_SIZE", size, 1) && !setenv("FANWIRE_ROOT", root, 1) &&
           !setenv("FANWIRE_KEY", key, 1) && !unsetenv("FANWIRE_PEERS");
}

static void become_member(const struct job *job, unsigned rank, pid_t parent, char **command)
{
    char text[16];
    int error;

    snprintf(text, sizeof(text), "%u", rank);
    setenv("FANWIRE_RANK", text, 1);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    if (getppid() != parent)
        _exit(CLI_FAILED);
    if (rank && !freopen("/dev/null", "r", stdin))
        _exit(CLI_FAILED);
    sigprocmask(SIG_SETMASK, &job->mask_before, NULL);
    execvp(command[0], command);
    error = errno;
    if (!rank)
        cli_error("cannot run %s: %s", command[0], strerror(error));
    _exit(error == ENOENT ? 127 : 126);
}

static void signal_all(const struct job *job, int signal)
{
    for (unsigned rank = 0; rank < job->count; rank++)
        if (job->members[rank])
            kill(job->members[rank], signal);
}

/* The others are left running: whether they can go on is for them to find out. */
static void reap(struct job *job)
{
    pid_t pid;
    int how;

    while ((pid = waitpid(-1, &how, WNOHANG)) > 0) {
        for (unsigned rank = 0; rank < job->count; rank++) {
            if (job->members[rank] != pid)
                continue;
            job->members[rank] = 0;
            job->running--;
            if (WIFSIGNALED(how) && !job->interrupted)
                cli_error("rank %u was ended by a signal: %s", rank, strsignal(WTERMSIG(how)));
            if (!job->status)
                job->status = WIFSIGNALED(how) ? 128 + WTERMSIG(how) : WEXITSTATUS(how);
        }
    }
}

static void start_all(struct job *job, char **command)
{
    pid_t self = getpid();

    for (unsigned rank = 0; rank < job->count; rank++) {
        pid_t pid = fork();

        if (!pid)
            become_member(job, rank, self, command);
        if (pid < 0) {
            cli_error("cannot start rank %u: %s", rank, strerror(errno));
            job->status = CLI_FAILED;
            job->interrupted = true;
            signal_all(job, SIGTERM);
            return;
        }
        job->members[rank] = pid;
        job->running++;
    }
}

static int run_job(unsigned count, char **command)
{
    struct job job = {.members = calloc(count, sizeof(pid_t)), .count = count};
    siginfo_t info;

    if (!job.members || !describe_job(count)) {
        cli_error("cannot set up the job: %s", strerror(errno));
        free(job.members);
        return CLI_FAILED;
    }
    signal(SIGCHLD, SIG_DFL);
    sigemptyset(&job.signals);
    sigaddset(&job.signals, SIGCHLD);
    sigaddset(&job.signals, SIGINT);
    sigaddset(&job.signals, SIGTERM);
    sigaddset(&job.signals, SIGHUP);
    sigprocmask(SIG_BLOCK, &job.signals, &job.mask_before);
    start_all(&job, command);
    while (job.running) {
        int signal = sigwaitinfo(&job.signals, &info);

        if (signal == SIGCHLD) {
            reap(&job);
        } else if (signal > 0) {
            job.interrupted = true;
            if (info.si_code != SI_KERNEL) /* what the terminal sends has reached them already */
                signal_all(&job, signal);
        }
    }
    free(job.members);
    return job.status;
}

int cli_run(int argc, char **argv)
{
    static const struct option options[] = {{"help", no_argument, NULL, 'h'}, {NULL, 0, NULL, 0}};
    unsigned count = 0;
    int option;

    while ((option = getopt_long(argc, argv, "+hn:", options, NULL)) != -1) {
        if (option == 'h') {
            fputs(usage, stdout);
            return 0;
        }
        if (option != 'n' || !cli_number("-n", optarg, 1, FANWIRE_MAX_MEMBERS, &count))
            return CLI_USAGE;
    }
    if (!count || optind == argc) {
        fputs(usage, stderr);
        return CLI_USAGE;
    }
    return run_job(count, argv + optind);
}
