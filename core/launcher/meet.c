/* The two ways to meet under a launcher: through its store, or at a port that all can work out. */
#include "launcher.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sodium.h>
#include <stdatomic.h>
#include <unistd.h>

#define ALPHABET sodium_base64_VARIANT_URLSAFE_NO_PADDING

/* Below the ports that Linux hands out, Kubernetes' node ports and torchrun's 29400 and 29500. */
enum { FIRST_PORT = 20000, PORT_COUNT = 7000 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic pid_t owner;
static bool broken; /* a fence may still be under way */

uint32_t fw_launcher_next_round(void)
{
    static atomic_uint rounds;

    return rounds++;
}

void fw_meeting_addresses(uint64_t job, const char *host, char addresses[FW_MAX_ADDRESSES])
{
    size_t count = fw_min(FW_MEETING_PORTS, FW_MAX_ADDRESSES / (strlen(host) + strlen(":65535+")));

    *addresses = '\0';
    for (size_t i = 0; i < count; i++, job /= PORT_COUNT)
        fw_append(addresses, FW_MAX_ADDRESSES, "%s%s:%u", i ? "+" : "", host,
                  (unsigned)(FIRST_PORT + job % PORT_COUNT));
}

void fw_stay_loaded(void)
{
    Dl_info self;

    if (dladdr(&lock, &self))
        dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}

static fanwire_status explain(const struct fw_launcher *launcher, fanwire_status status)
{
    if (status == FANWIRE_ERR_TIMEOUT)
        return fw_fail(status,
                       "launcher %s: not all ranks have opened a context within "
                       "FANWIRE_START_TIMEOUT; to open one alone, set FANWIRE_LAUNCHER=none",
                       launcher->name);
    if (status)
        return fw_fail(status, "launcher %s: %s; with FANWIRE_ROOT, members meet without it",
                       launcher->name, fanwire_last_error());
    return FANWIRE_OK;
}

fanwire_status fw_launcher_connect(const struct fw_launcher *launcher, uint64_t timeout,
                                   uint32_t *size)
{
    fanwire_status status;

    if (owner && owner != getpid())
        return explain(launcher, fw_fail(FANWIRE_ERR_STATE, "the connection to it belongs to the "
                                                            "process that forked this one"));
    owner = getpid();
    pthread_mutex_lock(&lock);
    *size = launcher->size;
    if (broken)
        status = fw_fail(FANWIRE_ERR_STATE, "an earlier attempt to meet through it has failed");
    else
        status = launcher->store->connect(timeout, size);
    pthread_mutex_unlock(&lock);
    return explain(launcher, status);
}

fanwire_status fw_launcher_allgather(const struct fw_launcher *launcher, uint32_t size,
                                     uint64_t timeout, const uint8_t *mine, uint8_t *all,
                                     size_t length)
{
    const struct fw_store *store = launcher->store;
    char text[sodium_base64_ENCODED_LEN(FW_MAX_CARD, ALPHABET)];
    size_t used = length;
    fanwire_status status;
    uint32_t round;

    while (used > 1 && !mine[used - 1])
        used--;
    sodium_bin2base64(text, sizeof(text), mine, used, ALPHABET);
    pthread_mutex_lock(&lock);
    round = fw_launcher_next_round();
    if (!(status = store->put(round, launcher->rank, text)))
        status = store->fence(timeout);
    for (uint32_t rank = 0; rank < size && !status; rank++)
        if (!(status = store->get(round, rank, text, sizeof(text))) &&
            sodium_base642bin(all + rank * length, length, text, strlen(text), NULL, NULL, NULL,
                              ALPHABET))
            status = fw_fail(FANWIRE_ERR_PROTOCOL, "the entry of rank %u is malformed", rank);
    /* A rank that has ended, or been followed by another program, may take its entry with it. */
    if (!status)
        status = store->fence(timeout);
    broken |= status != FANWIRE_OK;
    pthread_mutex_unlock(&lock);
    sodium_memzero(text, sizeof(text));
    return explain(launcher, status);
}
