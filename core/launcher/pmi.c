/*
 * A client of PMI-1, which hydra and Slurm's pmi2 plugin serve on a descriptor that the process
 * inherits: a line of "name=value" words each way. Under hydra, MPI may use it too, between our
 * calls. "finalize" closes it for both, so that waits until the process ends.
 */
#include "core/value.h"
#include "launcher.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <poll.h>
#include <signal.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { LINE_SIZE = 2048 };

static struct {
    int fd;
    ino_t inode; /* 0 until we have introduced ourselves */
    pid_t process;
    uint64_t timeout;
    bool fencing;
    char space[256];
} pmi;

static int find_mpi(struct dl_phdr_info *object, size_t, void *path)
{
    const char *name = basename(object->dlpi_name);

    *(const char **)path = object->dlpi_name;
    return !strncmp(name, "libmpi", strlen("libmpi")) ||
           (!strncmp(name, "libpmi", strlen("libpmi")) && name[strlen("libpmi")] != 'x');
}

/* The path of a loaded library that may be another client, or NULL. */
static const char *other_client(void)
{
    const char *path;

    return dl_iterate_phdr(find_mpi, &path) ? path : NULL;
}

/*
 * Returns the inode of the launcher's descriptor, or 0 if that has been closed at either end. Its
 * number may since have gone to another, but one that was inherited lacks FD_CLOEXEC.
 */
static ino_t find_descriptor(int *fd)
{
    const char *text = secure_getenv("PMI_FD");
    struct stat status;
    uint64_t number;

    if (!text || !fw_parse_number(text, &number) || number > INT_MAX)
        return 0;
    *fd = (int)number;
    if (fstat(*fd, &status) || !S_ISSOCK(status.st_mode) ||
        poll(&(struct pollfd){.fd = *fd, .events = POLLIN}, 1, 0) > 0 ||
        (pmi.inode ? status.st_ino != pmi.inode : fcntl(*fd, F_GETFD) & FD_CLOEXEC))
        return 0;
    return status.st_ino;
}

bool fw_pmi_is_ours(void)
{
    int fd;

    return find_descriptor(&fd) && (pmi.inode || !other_client());
}

/* Returns 0 or an errno, and raises no SIGPIPE. */
static int write_line(const char *line)
{
    sigset_t sigpipe, before;
    size_t left = strlen(line);
    int error = 0;

    sigemptyset(&sigpipe);
    sigaddset(&sigpipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &sigpipe, &before);
    while (left && !error) {
        ssize_t written = write(pmi.fd, line, left);

        if (written >= 0) {
            line += written;
            left -= written;
        } else if (errno != EINTR) {
            error = errno;
        }
    }
    if (error == EPIPE)
        sigtimedwait(&sigpipe, NULL, &(struct timespec){});
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error;
}

static uint64_t now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * FW_SECOND + time.tv_nsec;
}

/* The server speaks only to answer, so nothing follows the line. */
static fanwire_status read_line(char line[LINE_SIZE])
{
    uint64_t deadline = now() + pmi.timeout, time;
    size_t used = 0;

    while (!used || line[used - 1] != '\n') {
        ssize_t got;

        if ((time = now()) >= deadline)
            return fw_fail(FANWIRE_ERR_TIMEOUT, "PMI does not answer");
        if (poll(&(struct pollfd){.fd = pmi.fd, .events = POLLIN}, 1,
                 (int)fw_min((deadline - time) / FW_MS + 1, INT_MAX)) <= 0)
            continue;
        if ((got = read(pmi.fd, line + used, LINE_SIZE - used)) <= 0)
            return fw_fail(FANWIRE_ERR_SYSTEM, "PMI has hung up");
        if ((used += got) == LINE_SIZE)
            return fw_fail(FANWIRE_ERR_PROTOCOL, "an answer of PMI is too long");
    }
    line[used - 1] = '\0';
    return FANWIRE_OK;
}

/* Copies the value of a word; `name` ends in '='. */
static bool find_word(const char *line, const char *name, char *value, size_t capacity)
{
    for (; *line; line += strcspn(line, " "), line += strspn(line, " ")) {
        if (!strncmp(line, name, strlen(name))) {
            line += strlen(name);
            return snprintf(value, capacity, "%.*s", (int)strcspn(line, " "), line) < (int)capacity;
        }
    }
    return false;
}

struct answer {
    const char *command;
    const char *name; /* of a word to be copied to `value`, or NULL */
    char *value;
    size_t capacity;
};

FW_PRINTF(2) static fanwire_status ask(struct answer answer, const char *format, ...)
{
    char line[LINE_SIZE], command[32], code[16] = "0";
    fanwire_status status;
    va_list args;
    int error;

    va_start(args, format);
    vsnprintf(line, sizeof(line), format, args);
    va_end(args);
    if ((error = write_line(line)))
        return fw_fail(FANWIRE_ERR_SYSTEM, "cannot write to PMI: %s", strerror(error));
    if ((status = read_line(line)))
        return status;
    find_word(line, "rc=", code, sizeof(code));
    if (!find_word(line, "cmd=", command, sizeof(command)) ||
        strcmp(command, answer.command) != 0 || strcmp(code, "0") != 0 ||
        (answer.name && !find_word(line, answer.name, answer.value, answer.capacity)))
        return fw_fail(FANWIRE_ERR_PROTOCOL, "PMI has answered '%.40s' in place of a good %s", line,
                       answer.command);
    return FANWIRE_OK;
}

/* If MPI has been started and not ended, the launcher should learn of that. */
static bool mpi_has_started(void)
{
    const char *path = other_client();
    void *library = path ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    int (*initialized)(int *) = library ? dlsym(library, "PMPI_Initialized") : NULL;
    int started = 0;

    return initialized && !initialized(&started) && started;
}

/*
 * Hydra takes a rank that ends without this for dead, and rightly so one that has given up on a
 * barrier. It runs after all atexit handlers, one of which may call MPI_Finalize.
 */
[[gnu::destructor]] static void finalize(void)
{
    char line[LINE_SIZE];

    if (pmi.process != getpid() || pmi.fencing || !find_descriptor(&pmi.fd) || mpi_has_started())
        return;
    pmi.timeout = FW_SECOND;
    if (!ask((struct answer){.command = "finalize_ack"}, "cmd=finalize\n"))
        read_line(line); /* until it hangs up, so that the rank's next program finds it closed */
}

static fanwire_status pmi_connect(uint64_t timeout, uint32_t *)
{
    ino_t inode = find_descriptor(&pmi.fd);
    fanwire_status status;

    if (!inode)
        return fw_fail(FANWIRE_ERR_STATE, "PMI_FD has been closed, by MPI_Finalize, by an earlier "
                                          "program of this rank, or by whatever started this one");
    pmi.timeout = timeout;
    if (pmi.inode)
        return FANWIRE_OK;
    if ((status = ask((struct answer){.command = "response_to_init"},
                      "cmd=init pmi_version=1 pmi_subversion=1\n")) ||
        (status = ask((struct answer){"my_kvsname", "kvsname=", pmi.space, sizeof(pmi.space)},
                      "cmd=get_my_kvsname\n")))
        return status;
    pmi.inode = inode;
    pmi.process = getpid();
    fw_stay_loaded();
    return FANWIRE_OK;
}

static fanwire_status pmi_put(uint32_t round, uint32_t rank, const char *text)
{
    return ask((struct answer){.command = "put_result"},
               "cmd=put kvsname=%s key=fanwire-%u-%u value=%s\n", pmi.space, round, rank, text);
}

static fanwire_status pmi_fence(uint64_t timeout)
{
    fanwire_status status;

    pmi.timeout = timeout;
    pmi.fencing = true;
    if (!(status = ask((struct answer){.command = "barrier_out"}, "cmd=barrier_in\n")))
        pmi.fencing = false;
    return status;
}

static fanwire_status pmi_get(uint32_t round, uint32_t rank, char *text, size_t capacity)
{
    return ask((struct answer){"get_result", "value=", text, capacity},
               "cmd=get kvsname=%s key=fanwire-%u-%u\n", pmi.space, round, rank);
}

const struct fw_store fw_pmi_store = {pmi_connect, pmi_put, pmi_fence, pmi_get};
