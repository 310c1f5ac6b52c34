/*
 * Every branch here depends only on what all ranks of the communicator know alike: the packed
 * length, the settings, and the results of reductions.
 */
#include "bcast.h"
#include "carrier.h"
#include "contest.h"
#include "payload.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <time.h>

enum {
    /* Nanoseconds that the host must take before Fanwire is started: a few times what that costs.
     */
    START_PRICE = 10000000,
    MOST_FOR_HOST = 1 << 30, /* bytes in one call */
};

struct bcast_state {
    LIST_ENTRY(bcast_state) link; /* while it has a carrier */
    struct carrier *carrier;
    bool host_only;
    uint64_t owed; /* its part of `debt` */
    struct contests contests;
};

static LIST_HEAD(, bcast_state) started;
static pthread_mutex_t started_lock = PTHREAD_MUTEX_INITIALIZER;

/* Time spent on starts that has not been won back. It raises the price of the next. */
static _Atomic uint64_t debt;

static struct {
    _Atomic uint64_t calls, carried, bytes, starts;
} totals;

/* A host may build the collectives that we call out of broadcasts of its own. */
static thread_local bool inside;

static int64_t now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

static bool has_carrier(struct bcast_state *state, MPI_Comm comm)
{
    int64_t began;

    if (state->carrier || state->host_only)
        return state->carrier;
    began = now();
    state->carrier = carrier_open(comm);
    debt += state->owed = now() - began;
    if ((state->host_only = !state->carrier))
        return false;
    totals.starts++;
    pthread_mutex_lock(&started_lock);
    LIST_INSERT_HEAD(&started, state, link);
    pthread_mutex_unlock(&started_lock);
    return true;
}

static void stop(struct bcast_state *state)
{
    if (!state->carrier)
        return;
    pthread_mutex_lock(&started_lock);
    LIST_REMOVE(state, link);
    pthread_mutex_unlock(&started_lock);
    carrier_close(state->carrier);
    state->carrier = NULL;
    state->host_only = true;
}

static void repay(struct bcast_state *state, uint64_t gain)
{
    if (gain > state->owed)
        gain = state->owed;
    state->owed -= gain;
    debt -= gain;
}

/* One broadcast on its way. */
struct errand {
    struct bcast_state *state;
    const struct call *call;
    uint64_t length;
    char *pieces;     /* its bytes, if it is being sent in pieces */
    uint64_t done;    /* of those */
    uint64_t carried; /* by Fanwire */
};

static int carry_bytes(struct errand *errand, char *bytes, uint64_t length)
{
    int error = carrier_bcast(errand->state->carrier, errand->call->root, bytes, length);

    if (error)
        return host_raise(errand->call->comm, error);
    errand->carried += length;
    return MPI_SUCCESS;
}

static void stand_aside(const struct errand *errand)
{
    carrier_bcast(errand->state->carrier, errand->call->root, NULL, 0);
}

static int carry_packed(struct errand *errand)
{
    const struct call *call = errand->call;
    char *bytes = malloc(errand->length);
    int rank, error;

    if (!bytes) {
        say("MPI_Bcast: no memory to pack %ju bytes", (uintmax_t)errand->length);
        stand_aside(errand);
        return host_raise(call->comm, MPI_ERR_NO_MEM);
    }
    PMPI_Comm_rank(call->comm, &rank);
    if (rank == call->root && (error = payload_pack(call, bytes)))
        stand_aside(errand);
    else if (!(error = carry_bytes(errand, bytes, errand->length)) && rank != call->root)
        error = payload_unpack(call, bytes);
    free(bytes);
    return error;
}

static int send_whole(struct errand *errand, enum route route)
{
    char *bytes;

    errand->done = errand->length;
    if (route == BY_HOST)
        return host_bcast(errand->call);
    if (payload_in_place(errand->call, &bytes))
        return carry_bytes(errand, bytes, errand->length);
    return carry_packed(errand);
}

static int send_piece(struct errand *errand, enum route route, uint64_t length)
{
    struct call piece = *errand->call;
    char *bytes = errand->pieces + errand->done;
    int error = MPI_SUCCESS;

    errand->done += length;
    if (route == BY_FANWIRE)
        return carry_bytes(errand, bytes, length);
    piece.type = MPI_BYTE;
    for (; length && !error; length -= piece.count, bytes += piece.count) {
        piece.buffer = bytes;
        piece.count = length < MOST_FOR_HOST ? (MPI_Count)length : MOST_FOR_HOST;
        error = host_bcast(&piece);
    }
    return error;
}

static int send_next(struct errand *errand, enum route route, uint64_t length)
{
    return errand->pieces ? send_piece(errand, route, length) : send_whole(errand, route);
}

static int agree_on_most(const struct errand *errand, int64_t *values, int count)
{
    return PMPI_Allreduce(MPI_IN_PLACE, values, count, MPI_INT64_T, MPI_MAX, errand->call->comm);
}

/* Only if the bytes lie in place at every rank: the host may do better than to pack them first. */
static int try_pieces(struct errand *errand)
{
    int64_t packs = !payload_in_place(errand->call, &errand->pieces);
    int error = agree_on_most(errand, &packs, 1);

    if (packs)
        errand->pieces = NULL;
    return error;
}

/* From a barrier, so that a rank that comes late is not held against the route. */
static int take_sample(struct errand *errand, enum route route, struct sample *sample)
{
    int64_t began, figures[2];
    int error = PMPI_Barrier(errand->call->comm);

    began = now();
    if (error || (error = send_next(errand, route, sample->piece)))
        return error;
    figures[0] = now() - began;
    figures[1] = START_PRICE + (int64_t)debt;
    error = agree_on_most(errand, figures, 2);
    sample->time = figures[0];
    sample->price = figures[1];
    return error;
}

static int run_samples(struct errand *errand, struct contest *contest)
{
    struct bcast_state *state = errand->state;
    struct sample sample = {errand->length, contest_piece(contest, errand->length), 0, 0};
    int error;

    if (sample.piece < errand->length && (error = try_pieces(errand)))
        return error;
    if (!errand->pieces)
        sample.piece = errand->length;
    do {
        if (contest->leg == BY_FANWIRE && !has_carrier(state, errand->call->comm))
            break;
        if ((error = take_sample(errand, contest->leg, &sample)))
            return error;
    } while (contest_record(&state->contests, contest, &sample) && errand->pieces);
    return MPI_SUCCESS;
}

static int compete(struct errand *errand)
{
    bool timed;
    struct contest *contest = contest_enter(&errand->state->contests, errand->length, &timed);
    int error = timed ? run_samples(errand, contest) : MPI_SUCCESS;

    if (!error && errand->done < errand->length)
        error = send_next(errand, contest->winner, errand->length - errand->done);
    if (errand->state->owed && contest->winner == BY_FANWIRE)
        repay(errand->state, contest_gain(contest, errand->carried));
    return error;
}

static int dispatch(struct bcast_state **state, struct errand *errand)
{
    int size;

    PMPI_Comm_size(errand->call->comm, &size);
    if (size == 1 || errand->length < settings.least || (*state && (*state)->host_only))
        return send_whole(errand, BY_HOST);
    if (!*state && !(*state = calloc(1, sizeof(**state))))
        return host_raise(errand->call->comm, MPI_ERR_NO_MEM);
    errand->state = *state;
    if (!settings.forced)
        return compete(errand);
    return send_whole(errand, has_carrier(*state, errand->call->comm) ? BY_FANWIRE : BY_HOST);
}

int bcast(struct bcast_state **state, const struct call *call, uint64_t length)
{
    struct errand errand = {.call = call, .length = length};
    int error;

    if (inside)
        return host_bcast(call);
    inside = true;
    error = dispatch(state, &errand);
    inside = false;
    if (settings.report) {
        totals.calls++;
        totals.carried += errand.carried && !error;
        totals.bytes += errand.carried;
    }
    return error;
}

void bcast_free(struct bcast_state *state)
{
    if (state)
        stop(state);
    free(state);
}

void bcast_finish(void)
{
    while (!LIST_EMPTY(&started))
        stop(LIST_FIRST(&started));
    if (settings.report)
        say("carried %ju of %ju broadcasts, %ju bytes, on %ju communicators",
            (uintmax_t)totals.carried, (uintmax_t)totals.calls, (uintmax_t)totals.bytes,
            (uintmax_t)totals.starts);
    settings = (struct settings){.least = UINT64_MAX};
}
