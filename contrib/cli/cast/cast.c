/* `fanwire cast`: the command line, and setting the process up for it. */
#include "contrib/cli/cli.h"
#include "member.h"

#include <fcntl.h>
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    MAX_DESCRIPTORS = 8192, /* for files that wait to be synced */
};

static const char help[] =
    "usage: fanwire cast SRC DST\n"
    "\n"
    "Copies a file or a directory from rank 0 to every member of the job. Run the\n"
    "same command on each member. Rank 0 reads SRC; every rank writes DST, unless\n"
    "that is SRC itself.\n"
    "\n"
    "DST is the copy's exact name, and %r in it stands for the rank. An existing\n"
    "directory is merged into. A file appears only when it is whole and synced.\n"
    "Files whose contents every member has already are not sent again.\n"
    "\n"
    "Members that die, lag or cannot write do not keep the others from finishing.\n"
    "A receiver exits with 0 if it has everything, and rank 0 if every member has.\n"
    "\n"
    "On this machine:\n"
    "  fanwire run -n 4 -- fanwire cast /usr/include /tmp/include.%r\n"
    "On each of 8 hosts, with its own rank:\n"
    "  FANWIRE_ROOT=host0:7000 FANWIRE_SIZE=8 FANWIRE_RANK=3 fanwire cast model /data/model\n";

/* Returns -1 to go on, or the exit status. */
static int parse(int argc, char **argv)
{
    static const struct option options[] = {{"help", no_argument, NULL, 'h'}, {0}};
    int option;

    optind = 0;
    option = getopt_long(argc, argv, "h", options, NULL);
    if (option == 'h') {
        fputs(help, stdout);
        return 0;
    }
    if (option == -1 && argc - optind == 2 && argv[optind][0] && argv[optind + 1][0])
        return -1;
    cli_error("expected SRC and DST; see 'fanwire cast --help'");
    return CLI_USAGE;
}

/* Before any thread starts, so that all inherit the mask. */
static void block_signals(sigset_t *set)
{
    struct sigaction hangup;

    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    sigemptyset(set);
    sigaddset(set, SIGINT);
    sigaddset(set, SIGTERM);
    if (!sigaction(SIGHUP, NULL, &hangup) && hangup.sa_handler != SIG_IGN) /* as under nohup */
        sigaddset(set, SIGHUP);
    sigprocmask(SIG_BLOCK, set, NULL);
}

/* With nothing left to clean up, a new signal may cut a slow farewell short. */
static void unblock_signals(const sigset_t *set)
{
    while (sigtimedwait(set, NULL, &(struct timespec){}) > 0)
        continue;
    pthread_sigmask(SIG_UNBLOCK, set, NULL);
}

/* Returns how many descriptors the process may have. */
static size_t make_room_for_descriptors(void)
{
    size_t limit = cli_raise_descriptor_limit();
    size_t used = limit < 2 * MAX_DESCRIPTORS ? limit : 2 * MAX_DESCRIPTORS;
    /* Grow the table now: once there are threads, each growth stalls for an RCU grace period. */
    int fd = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, (int)used - 1);

    if (fd >= 0)
        close(fd);
    return limit;
}

/* Half of what connections may leave; the other half is for the levels of a deep tree. */
static size_t descriptors_for_files(size_t limit, size_t members)
{
    size_t share = limit > 4 * members + 32 ? (limit - 4 * members - 32) / 2 : 0;

    return share < 2 ? 2 : (share > MAX_DESCRIPTORS ? MAX_DESCRIPTORS : share);
}

static bool take_part(struct cast_member *member, const char *source, const char *pattern,
                      size_t limit)
{
    uint32_t size = fanwire_size(member->context);
    char *destination;
    bool succeeded = false;

    member->rank = fanwire_rank(member->context);
    destination = cast_expand(pattern, member->rank);
    member->unpacker.path = destination;
    member->unpacker.descriptors = descriptors_for_files(limit, size);
    /* Nothing here gains from a microsecond, and the cores are needed for the files. */
    fanwire_set_interrupt_mode(member->context, true);
    if (!destination || (member->rank == 0 && (cast_roll_init(&member->roll, size) ||
                                               !(member->offers = cast_offers_new()))))
        cli_error("out of memory");
    else
        succeeded = member->rank == 0 ? cast_send(member, source) : cast_receive(member);
    free(destination);
    return succeeded;
}

int cli_cast(int argc, char **argv)
{
    struct cast_member member = {.start = cli_now()};
    int status = parse(argc, argv);
    fanwire_config *config;
    bool succeeded;
    size_t limit;

    if (status >= 0)
        return status;
    block_signals(&member.signals);
    limit = make_room_for_descriptors();
    config = cli_config();
    fanwire_config_set(config, "progress", "thread");
    fanwire_config_set_message_handler(config, cast_on_message, &member);
    member.context = cli_open(config);
    if (!member.context)
        return CLI_FAILED;
    succeeded = take_part(&member, argv[optind], argv[optind + 1], limit);
    unblock_signals(&member.signals);
    fanwire_close(member.context);
    cast_roll_destroy(&member.roll);
    free(member.offers);
    if (succeeded)
        return 0;
    return member.interrupted ? 128 + member.interrupted : CLI_FAILED;
}
