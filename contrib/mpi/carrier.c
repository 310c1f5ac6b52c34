#include "carrier.h"
#include "settings.h"

#include <fanwire/fanwire.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

/* MPI is let make progress this often; less so once bytes flow, since each wake-up costs them. */
enum { PROGRESS_MS = 1, FLOWING_PROGRESS_MS = 4, REASON_SIZE = 512 };

/* A sender waits for everyone, so it has at most one object announced. */
struct offer {
    uint64_t id, length;
    bool waiting;
};

/* The broadcast under way. */
struct transfer {
    int root;
    struct iovec range;
    atomic_bool begun;
    bool over;
    int error;
    char reason[REASON_SIZE];
};

/* Callbacks and the condition of fanwire_wait never run beside each other, so there is no lock. */
struct carrier {
    fanwire_context *context;
    fanwire_group *group;
    int rank;
    struct offer offers[]; /* by sender */
};

struct opening {
    MPI_Comm comm;
    int rank, size;
    bool failed;
};

static atomic_int open_carriers;

static void end_transfer(struct transfer *transfer, int error, const char *reason)
{
    transfer->over = true;
    if ((transfer->error = error))
        snprintf(transfer->reason, sizeof(transfer->reason), "%s", reason);
}

static void on_incoming(void *user, const struct fanwire_object *object)
{
    struct carrier *carrier = user;

    carrier->offers[object->sender] = (struct offer){object->id, object->length, true};
}

static void on_completion(void *, const struct fanwire_object *object,
                          const struct fanwire_result *result)
{
    if (object->user) /* or else the group has stopped before it was answered */
        end_transfer(object->user, result->status ? MPI_ERR_OTHER : MPI_SUCCESS, result->message);
}

static fanwire_status answer(struct carrier *carrier, struct transfer *transfer)
{
    struct offer *offer = &carrier->offers[transfer->root];
    struct fanwire_object object = {
        .size = sizeof(object), .group = carrier->group, .id = offer->id, .sender = transfer->root};
    char reason[REASON_SIZE];

    offer->waiting = false;
    if (offer->length == transfer->range.iov_len)
        return fanwire_group_accept(&object, &transfer->range, 1, transfer);
    snprintf(reason, sizeof(reason), "the root sent %ju bytes, but this rank expected %zu",
             (uintmax_t)offer->length, transfer->range.iov_len);
    end_transfer(transfer, offer->length ? MPI_ERR_TRUNCATE : MPI_ERR_OTHER,
                 offer->length ? reason : "the root could not prepare its data");
    fanwire_group_decline(&object);
    return FANWIRE_OK;
}

struct wait {
    struct carrier *carrier;
    struct transfer *transfer;
};

static bool advance(void *user)
{
    struct carrier *carrier = ((struct wait *)user)->carrier;
    struct transfer *transfer = ((struct wait *)user)->transfer;
    fanwire_status status;

    if (transfer->begun)
        return transfer->over;
    if (transfer->root == carrier->rank)
        status = fanwire_group_send(carrier->group, &transfer->range, 1, 0, transfer);
    else if (carrier->offers[transfer->root].waiting)
        status = answer(carrier, transfer);
    else if (!(status = fanwire_group_status(carrier->group)))
        return false;
    transfer->begun = true;
    if (status)
        end_transfer(transfer, MPI_ERR_OTHER, fanwire_last_error());
    return transfer->over;
}

static void run(struct carrier *carrier, struct transfer *transfer)
{
    struct wait wait = {carrier, transfer};
    int interval = PROGRESS_MS;

    while (fanwire_wait(carrier->context, advance, &wait, interval)) {
        host_progress();
        if (transfer->begun)
            interval = FLOWING_PROGRESS_MS;
    }
}

int carrier_bcast(struct carrier *carrier, int root, void *bytes, uint64_t length)
{
    struct transfer transfer = {.root = root, .range = {bytes, bytes ? length : 0}};

    run(carrier, &transfer);
    if (!bytes)
        return MPI_ERR_BUFFER;
    if (transfer.error)
        say("MPI_Bcast of %ju bytes from rank %d: %s", (uintmax_t)length, root, transfer.reason);
    return transfer.error;
}

/* Collective. `failure` is NULL, or why this rank cannot go on; the lowest such rank says so. */
static bool all_are_well(struct opening *opening, const char *failure)
{
    int first = failure ? opening->rank : opening->size;

    if (opening->failed)
        return false;
    opening->failed = PMPI_Allreduce(MPI_IN_PLACE, &first, 1, MPI_INT, MPI_MIN, opening->comm) ||
                      first < opening->size;
    if (failure && first == opening->rank)
        say("%s; this communicator's broadcasts are left to MPI", failure);
    return !opening->failed;
}

/* A rank whose fanwire_open has failed before this point meets the others in all_are_well. */
static int allgather(void *user, const void *mine, void *all, size_t length)
{
    struct opening *opening = user;

    return !all_are_well(opening, NULL) ||
           PMPI_Allgather(mine, (int)length, MPI_BYTE, all, (int)length, MPI_BYTE, opening->comm);
}

static fanwire_status set_number(fanwire_config *config, const char *name, int number)
{
    char text[16];

    snprintf(text, sizeof(text), "%d", number);
    return fanwire_config_set(config, name, text);
}

/* The user's choice of transports and the like counts, but nothing that describes another job. */
static fanwire_status open_context(struct carrier *carrier, struct opening *opening)
{
    static const char *const fixed[][2] = {
        {"job", "MPI_Bcast"},     {"key", ""}, {"key_file", ""}, {"progress", "thread"},
        {"start_timeout", "10s"}, /* all have started by the time that any is called */
    };
    fanwire_config *config = fanwire_config_new();
    fanwire_status status;

    if (!(status = set_number(config, "rank", opening->rank)))
        status = set_number(config, "size", opening->size);
    for (size_t i = 0; i < sizeof(fixed) / sizeof(*fixed) && !status; i++)
        status = fanwire_config_set(config, fixed[i][0], fixed[i][1]);
    if (!status) {
        fanwire_config_set_allgather(config, allgather, opening);
        status = fanwire_open(config, &carrier->context);
    }
    fanwire_config_free(config);
    return status;
}

/* One byte goes round, so that a firewall is met while the host can still take over. */
static bool form_group(struct carrier *carrier, struct opening *opening)
{
    struct fanwire_group_params params = {.size = sizeof(params),
                                          .flags = FANWIRE_GROUP_ANY_SENDER | FANWIRE_GROUP_STRICT,
                                          .incoming = on_incoming,
                                          .completion = on_completion,
                                          .user = carrier};
    struct transfer probe = {.range = {&(char){}, 1}};

    if (fanwire_group_create(carrier->context, &params, &carrier->group))
        end_transfer(&probe, MPI_ERR_OTHER, fanwire_last_error());
    else
        run(carrier, &probe);
    return all_are_well(opening, probe.error ? probe.reason : NULL);
}

struct carrier *carrier_open(MPI_Comm comm)
{
    struct opening opening = {.comm = comm};
    struct carrier *carrier;
    char failure[REASON_SIZE] = "";

    PMPI_Comm_rank(comm, &opening.rank);
    PMPI_Comm_size(comm, &opening.size);
    if (!(carrier = calloc(1, sizeof(*carrier) + opening.size * sizeof(struct offer)))) {
        all_are_well(&opening, "memory has run out");
        return NULL;
    }
    carrier->rank = opening.rank;
    if (++open_carriers > CARRIER_LIMIT)
        snprintf(failure, sizeof(failure), "%d communicators use Fanwire already", CARRIER_LIMIT);
    else if (open_context(carrier, &opening))
        snprintf(failure, sizeof(failure), "%s", fanwire_last_error());
    if (all_are_well(&opening, *failure ? failure : NULL) && form_group(carrier, &opening))
        return carrier;
    carrier_close(carrier);
    return NULL;
}

static void *close_context(void *context)
{
    fanwire_close(context);
    return NULL;
}

static bool ends_soon(pthread_t thread)
{
    struct timespec deadline;

    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_nsec += PROGRESS_MS * 1000000;
    deadline.tv_sec += deadline.tv_nsec / 1000000000;
    deadline.tv_nsec %= 1000000000;
    return !pthread_timedjoin_np(thread, NULL, &deadline);
}

/* Closing waits for ranks that we relay to, and they may be waiting for an MPI message of ours. */
void carrier_close(struct carrier *carrier)
{
    pthread_t closer;

    if (!carrier)
        return;
    if (pthread_create(&closer, NULL, close_context, carrier->context))
        close_context(carrier->context);
    else
        while (!ends_soon(closer))
            host_progress();
    open_carriers--;
    free(carrier);
}
