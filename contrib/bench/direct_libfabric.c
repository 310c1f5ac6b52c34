/*
 * Times libfabric by itself between two processes, as `fanwire perf mcast` times Fanwire: from the
 * first post until the sender knows that the receiver holds every byte. It tries tagged messages
 * into posted receives and one-sided writes, each in pieces of several sizes, and prints the
 * median of the fastest way. With COPIES, each run moves the bytes that many times over, as
 * `fanwire perf put` does.
 */
#include <err.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static const char usage[] = "usage: direct_libfabric PROVIDER DOMAIN BYTES RUNS [COPIES]\n"
                            "  e.g. direct_libfabric tcp lo 1048576 101\n";

enum {
    SIGNAL_TAG = 1,
    DATA_TAG = 2,
    MAX_PIECES = 256,
};

struct card {
    char name[256];
    uint64_t address, key;
};

static struct fid_ep *ep;
static struct fid_cq *cq;
static fi_addr_t peer;
static struct card theirs;
static bool sends;
static uint8_t *buffer;
static size_t length, copies, pending;

static void check(ssize_t result, const char *what)
{
    if (result < 0)
        errx(1, "%s: %s", what, fi_strerror((int)-result));
}

#define CHECK(call) check(call, #call)

static void progress(void)
{
    struct fi_cq_entry entries[16];
    ssize_t count = fi_cq_read(cq, entries, 16);

    if (count != -FI_EAGAIN) {
        check(count, "fi_cq_read");
        pending -= count;
    }
}

static bool posted(ssize_t result)
{
    if (result == -FI_EAGAIN) {
        progress();
        return false;
    }
    check(result, "a post");
    pending++;
    return true;
}

#define POST(call) while (!posted(call))

static void drain(void)
{
    while (pending)
        progress();
}

static struct fi_info *find(const char *provider, const char *domain)
{
    struct fi_info *hints = fi_allocinfo(), *info;

    if (!hints)
        errx(1, "out of memory");
    hints->caps = FI_TAGGED | FI_RMA;
    hints->ep_attr->type = FI_EP_RDM;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    hints->domain_attr->name = strdup(domain);
    hints->fabric_attr->prov_name = strdup(provider);
    CHECK(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
    fi_freeinfo(hints);
    return info;
}

static void set_up(struct fi_info *info, int channel)
{
    struct card ours = {0};
    size_t size = sizeof(ours.name);
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_mr *mr;

    CHECK(fi_fabric(info->fabric_attr, &fabric, NULL));
    CHECK(fi_domain(fabric, info, &domain, NULL));
    CHECK(fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_CONTEXT}, &cq, NULL));
    CHECK(fi_av_open(domain, &(struct fi_av_attr){0}, &av, NULL));
    CHECK(fi_endpoint(domain, info, &ep, NULL));
    CHECK(fi_ep_bind(ep, &av->fid, 0));
    CHECK(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV));
    CHECK(fi_enable(ep));
    CHECK(fi_getname(&ep->fid, ours.name, &size));
    CHECK(fi_mr_reg(domain, buffer, length, FI_WRITE | FI_REMOTE_WRITE, 0, 1, 0, &mr, NULL));
    ours.address = info->domain_attr->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)buffer : 0;
    ours.key = fi_mr_key(mr);
    if (write(channel, &ours, sizeof(ours)) != sizeof(ours) ||
        read(channel, &theirs, sizeof(theirs)) != sizeof(theirs))
        errx(1, "the other process has failed");
    CHECK(fi_av_insert(av, theirs.name, 1, &peer, 0, NULL));
}

static void tell(void)
{
    ssize_t result;

    while ((result = fi_tinject(ep, NULL, 0, peer, SIGNAL_TAG)) == -FI_EAGAIN)
        progress();
    check(result, "fi_tinject");
}

/* Also waits for everything else that has been posted. */
static void hear(void)
{
    POST(fi_trecv(ep, NULL, 0, NULL, FI_ADDR_UNSPEC, SIGNAL_TAG, 0, NULL));
    drain();
}

static ssize_t post_piece(bool writes, size_t offset, size_t size)
{
    struct fi_msg_rma message = {
        .msg_iov = &(struct iovec){buffer + offset, size},
        .iov_count = 1,
        .addr = peer,
        .rma_iov = &(struct fi_rma_iov){theirs.address + offset, size, theirs.key},
        .rma_iov_count = 1,
    };

    if (writes)
        return fi_writemsg(ep, &message, FI_COMPLETION | FI_DELIVERY_COMPLETE);
    if (sends)
        return fi_tsend(ep, buffer + offset, size, NULL, peer, DATA_TAG + offset, NULL);
    return fi_trecv(ep, buffer + offset, size, NULL, FI_ADDR_UNSPEC, DATA_TAG + offset, 0, NULL);
}

static void post_all(bool writes, size_t piece)
{
    for (size_t copy = 0; copy < copies; copy++)
        for (size_t offset = 0; offset < length; offset += piece)
            POST(post_piece(writes, offset, MIN(piece, length - offset)));
}

static double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static double send_once(bool writes, size_t piece, uint8_t value)
{
    double start, seconds;

    memset(buffer, value, length);
    hear();
    start = now();
    post_all(writes, piece);
    if (writes)
        drain();
    else
        hear();
    seconds = (now() - start) / (double)copies;
    tell();
    hear();
    return seconds;
}

static void receive_once(bool writes, size_t piece, uint8_t value)
{
    if (!writes)
        post_all(false, piece);
    tell();
    if (!writes) {
        drain();
        tell();
    }
    hear();
    if (buffer[0] != value || memcmp(buffer, buffer + 1, length - 1) != 0)
        errx(1, "wrong data");
    tell();
}

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* The first run is a warm-up. */
static double median(bool writes, size_t piece, size_t runs)
{
    double *times = calloc(runs + 1, sizeof(*times)), result;
    static uint8_t value;

    if (!times)
        errx(1, "out of memory");
    for (size_t i = 0; i <= runs; i++) {
        if (sends)
            times[i] = send_once(writes, piece, ++value);
        else
            receive_once(writes, piece, ++value);
    }
    qsort(times + 1, runs, sizeof(*times), compare);
    result = times[1 + runs / 2];
    free(times);
    return result;
}

static void measure(const char *provider, size_t runs)
{
    size_t best_piece = 0;
    bool best_writes = false;
    double best = 0;

    for (int writes = 0; writes < 2; writes++) {
        for (size_t count = 1;
             count * copies <= MAX_PIECES && (count == 1 || length / count >= 256 << 10);
             count *= 4) {
            double seconds = median(writes, howmany(length, count), runs);

            if (!best_piece || seconds < best) {
                best = seconds;
                best_piece = howmany(length, count);
                best_writes = writes;
            }
        }
    }
    if (sends)
        printf("%s: %zu bytes in %.3f ms, %.1f MB/s, by %s of %zu bytes\n", provider, length,
               best * 1e3, (double)length / best / 1e6, best_writes ? "writes" : "messages",
               best_piece);
}

static void end_with_child(int number)
{
    int status;

    (void)number;
    _exit(wait(&status) < 0 || status);
}

int main(int argc, char **argv)
{
    size_t runs = argc == 5 || argc == 6 ? strtoull(argv[4], NULL, 10) : 0;
    int channel[2];
    struct fi_info *info;
    pid_t child;

    copies = argc == 6 ? strtoull(argv[5], NULL, 10) : 1;
    if (!runs || !copies || copies > MAX_PIECES || !(length = strtoull(argv[3], NULL, 10))) {
        fputs(usage, stderr);
        return 2;
    }
    signal(SIGCHLD, end_with_child);
    if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, channel) || (child = fork()) < 0)
        err(1, "cannot start the second process");
    /* The child sends. Neither may be left spinning when the other fails. */
    sends = !child;
    if (sends)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    close(channel[!sends]);
    if (!(buffer = malloc(length)))
        errx(1, "out of memory");
    memset(buffer, 0, length);
    info = find(argv[1], argv[2]);
    set_up(info, channel[sends]);
    measure(info->fabric_attr->prov_name, runs);
    fi_close(&ep->fid);
    /* The sender's exit ends the receiver, which must have closed its endpoint by then. */
    if (sends)
        return read(channel[sends], &theirs, 1) != 0;
    close(channel[sends]);
    for (;;)
        pause();
}
