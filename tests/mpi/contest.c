/* The choice between the host and Fanwire, on modelled machines far from the one that runs this. */
#include "contrib/mpi/contest.h"
#include "tests/unit/unit.h"

#define KIB (UINT64_C(1) << 10)
#define MIB (UINT64_C(1) << 20)
#define GIB (UINT64_C(1) << 30)

enum { PRICE = 10000000 };

struct model {
    double latency, rate; /* nanoseconds; bytes a nanosecond */
};

struct job {
    struct model routes[2];
    unsigned spikes; /* one sample in this many takes ten times as long; 0 for none */
    uint64_t random;
    struct contests contests;
    double time, carried;
};

static double time_by(const struct job *job, enum route route, uint64_t length)
{
    return job->routes[route].latency + (double)length / job->routes[route].rate;
}

static double pay(struct job *job, enum route route, uint64_t length)
{
    job->time += time_by(job, route, length);
    job->carried += route == BY_FANWIRE ? (double)length : 0;
    return time_by(job, route, length);
}

static void broadcast(struct job *job, uint64_t length)
{
    bool timed;
    struct contest *contest = contest_enter(&job->contests, length, &timed);
    struct sample sample = {length, contest_piece(contest, length), 0, PRICE};
    uint64_t left = length;

    while (timed && left) {
        assert_true(sample.piece <= left);
        left -= sample.piece;
        sample.time = (uint64_t)pay(job, contest->leg, sample.piece);
        job->time += 2 * job->routes[BY_HOST].latency; /* the barrier and the reduction */
        if (job->spikes && !(unit_random(&job->random) % job->spikes))
            sample.time *= 10;
        timed = contest_record(&job->contests, contest, &sample);
    }
    if (left)
        pay(job, contest->winner, left);
}

/* The time of `count` broadcasts, over what the host alone would have taken. */
static double run(struct job *job, uint64_t length, int count)
{
    job->time = job->carried = 0;
    for (int i = 0; i < count; i++)
        broadcast(job, length);
    return job->time / count / time_by(job, BY_HOST, length);
}

static const struct model machines[][2] = {
    {{200e3, 0.004}, {600e3, 0.012}}, /* 100 Mbit/s */
    {{30e3, 0.3}, {90e3, 1.2}},       /* 10 Gbit/s */
    {{3e3, 25}, {15e3, 48}},          /* 400 Gbit/s */
    {{300, 10}, {8e3, 20}},           /* one host */
    {{3e3, 12}, {100e3, 0.1}},        /* a fabric that only the host can use */
    {{5e3, 5}, {5e3, 5}},             /* a tie */
};

static void each_size_goes_the_faster_way_and_none_is_much_slower(void **)
{
    for (size_t i = 0; i < sizeof(machines) / sizeof(*machines); i++) {
        for (uint64_t length = CONTEST_LEAST; length <= 64 * GIB; length = length * 3 + 1) {
            struct job job = {.routes = {machines[i][0], machines[i][1]}};
            double possible = time_by(&job, BY_FANWIRE, length) / time_by(&job, BY_HOST, length);
            double ratio = run(&job, length, 50000);

            if (ratio > (possible < 0.8 ? possible + 0.05 : 1.03))
                fail_msg("machine %zu, %ju bytes: %.3f, not %.3f", i, (uintmax_t)length, ratio,
                         possible);
        }
    }
}

static void a_single_long_broadcast_goes_mostly_the_faster_way(void **)
{
    struct job slow_host = {.routes = {machines[1][0], machines[1][1]}};
    struct job fast_host = {.routes = {machines[4][0], machines[4][1]}};

    assert_true(run(&slow_host, GIB, 1) < 0.35);
    assert_true(run(&fast_host, 4 * GIB, 1) < 2);
}

static void fanwire_starts_only_once_the_host_has_spent_the_price(void **)
{
    struct job job = {.routes = {machines[3][0], machines[3][1]}};
    double spent = 0;

    while (!job.contests.started) {
        run(&job, MIB, 1);
        spent += job.time;
    }
    assert_in_range(spent, PRICE, PRICE * 1.1);
}

static void the_first_mebibyte_of_a_size_is_not_timed(void **)
{
    static struct contests contests;
    bool timed;

    for (int i = 1; i <= 16; i++) {
        contest_enter(&contests, 64 * KIB, &timed);
        assert_int_equal(timed, i == 16);
    }
}

static void a_verdict_is_revised_when_the_machine_changes(void **)
{
    struct job job = {.routes = {{10e3, 1}, {10e3, 2}}};

    assert_true(run(&job, MIB, 1000) < 0.6);
    job.routes[BY_HOST].rate = 4;
    run(&job, MIB, 3000);
    assert_true(run(&job, MIB, 3000) < 1.03);
    job.routes[BY_FANWIRE].rate = 8;
    run(&job, MIB, 3000);
    assert_true(run(&job, MIB, 3000) < 0.6);
}

static void noise_seldom_decides(void **)
{
    double sum = 0;

    for (int seed = 0; seed < 200; seed++) {
        struct job job = {.routes = {{10e3, 4}, {10e3, 2}}, .spikes = 5, .random = seed};

        sum += run(&job, MIB, 3000);
    }
    assert_true(sum / 200 < 1.03);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_size_goes_the_faster_way_and_none_is_much_slower),
        cmocka_unit_test(a_single_long_broadcast_goes_mostly_the_faster_way),
        cmocka_unit_test(fanwire_starts_only_once_the_host_has_spent_the_price),
        cmocka_unit_test(the_first_mebibyte_of_a_size_is_not_timed),
        cmocka_unit_test(a_verdict_is_revised_when_the_machine_changes),
        cmocka_unit_test(noise_seldom_decides),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
