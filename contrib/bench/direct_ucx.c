/*
 * UCX called directly, timed as `fanwire perf mcast` times two members: from the send of freshly
 * written bytes until the sender has the receiver's answer. UCX_TLS chooses the transport.
 *
 * Usage: direct_ucx BYTES RUNS. Prints the median in MB/s.
 */
#include <err.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

enum { WARMUP = 3 };

static const ucp_request_param_t plain;
static ucp_worker_h worker;
static ucp_ep_h peer;

static void must(ucs_status_t status)
{
    if (status)
        errx(1, "%s", ucs_status_string(status));
}

static void await(void *request)
{
    ucs_status_t status;

    if (!UCS_PTR_IS_PTR(request)) {
        must(UCS_PTR_STATUS(request));
        return;
    }
    while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS)
        ucp_worker_progress(worker);
    ucp_request_free(request);
    must(status);
}

static void move(bool sends, void *buffer, size_t length)
{
    await(sends ? ucp_tag_send_nbx(peer, buffer, length, 0, &plain)
                : ucp_tag_recv_nbx(worker, buffer, length, 0, 0, &plain));
}

static void join(int channel)
{
    const ucp_params_t features = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                                   .features = UCP_FEATURE_TAG};
    static char theirs[65536];
    const ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                                    .address = (void *)theirs};
    ucp_context_h context;
    ucp_address_t *ours;
    size_t length;

    must(ucp_init(&features, NULL, &context));
    must(ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker));
    must(ucp_worker_get_address(worker, &ours, &length));
    if (write(channel, ours, length) < 0 || read(channel, theirs, sizeof(theirs)) <= 0)
        errx(1, "cannot exchange addresses");
    ucp_worker_release_address(worker, ours);
    must(ucp_ep_create(worker, &params, &peer));
}

static double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static double run_once(bool sends, uint64_t *words, size_t count, uint64_t serial)
{
    double start, seconds;

    for (size_t i = 0; sends && i < count; i++)
        words[i] = i + serial;
    move(sends, NULL, 0);
    move(!sends, NULL, 0);
    start = now();
    move(sends, words, count * sizeof(*words));
    move(!sends, NULL, 0);
    seconds = now() - start;
    for (size_t i = 0; i < count; i++)
        if (words[i] != i + serial)
            errx(1, "wrong data");
    return seconds;
}

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv)
{
    size_t count = argc == 3 ? strtoull(argv[1], NULL, 10) / sizeof(uint64_t) : 0;
    size_t runs = count ? strtoull(argv[2], NULL, 10) : 0;
    int channel[2], status = 0;
    uint64_t *words;
    double *times;
    pid_t child;

    if (!runs)
        errx(2, "usage: direct_ucx BYTES RUNS");
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, channel) || (child = fork()) < 0)
        err(1, "cannot start the receiver");
    if (!(words = calloc(count, sizeof(*words))) ||
        !(times = calloc(WARMUP + runs, sizeof(*times))))
        err(1, "cannot allocate");
    close(channel[!!child]);
    join(channel[!child]);
    for (size_t i = 0; i < WARMUP + runs; i++)
        times[i] = run_once(child, words, count, i + 1);
    qsort(times + WARMUP, runs, sizeof(*times), compare);
    if (child && waitpid(child, &status, 0) == child && !status)
        printf("%.1f\n", (double)(count * sizeof(*words)) / times[WARMUP + runs / 2] / 1e6);
    free(words);
    free(times);
    return status != 0;
}
