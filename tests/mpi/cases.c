#include "cases.h"

#include <dirent.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { GUARD = 64, THREADS = 3, MOST_IN_USE = 16 };

int rank, size;
const char *program;
atomic_int expected;

void give_up(const char *file, int line, const char *condition)
{
    fprintf(stderr, "%s:%d: at rank %d, not true: %s\n", file, line, rank, condition);
    MPI_Abort(MPI_COMM_WORLD, 1);
    abort();
}

void *allocate(size_t length)
{
    void *bytes = calloc(1, length);

    CHECK(bytes);
    return bytes;
}

/* The period is prime, so that no misplaced block looks right. */
void fill(unsigned char *bytes, size_t length, unsigned seed)
{
    size_t done = length < 4099 ? length : 4099;

    for (size_t i = 0; i < done; i++)
        bytes[i] = (seed = seed * 1103515245 + 12345) >> 16;
    for (; done < length; done *= 2)
        memcpy(bytes + done, bytes, done < length - done ? done : length - done);
}

void broadcast(MPI_Comm comm, int root, int length)
{
    size_t room = (size_t)length + 2 * GUARD;
    unsigned char *got = allocate(room), *want = allocate(room);
    int me;

    MPI_Comm_rank(comm, &me);
    memset(got, me + 1, room);
    memset(want, me + 1, room);
    fill(want + GUARD, length, length + root);
    if (me == root)
        memcpy(got, want, room);
    CHECK(MPI_Bcast(got + GUARD, length, MPI_BYTE, root, comm) == MPI_SUCCESS);
    CHECK(!memcmp(got, want, room));
    free(got);
    free(want);
}

void carry(MPI_Comm comm, int root, int length)
{
    broadcast(comm, root, length);
    expected++;
}

static void test_sizes(void)
{
    static const int lengths[] = {1, 2, 1023, 1025, 64 * KIB + 1, MIB, 4 * MIB + 1};

    broadcast(MPI_COMM_WORLD, 0, 0);
    for (int i = 0; i < COUNT(lengths); i++)
        for (int root = 0; root < size; root++)
            carry(MPI_COMM_WORLD, root, lengths[i]);
}

/* With no barrier, the next roots' broadcasts are announced while slow ranks are at this one. */
static void test_turns(void)
{
    unsigned seed = 1;

    for (int i = 0; i < 200; i++) {
        seed = seed * 1103515245 + 12345;
        if (i % 16 == rank)
            usleep(2000);
        carry(MPI_COMM_WORLD, (int)(seed >> 8) % size, 1 << (seed >> 20) % 19);
    }
}

static void use_and_free(MPI_Comm comm)
{
    int count;

    MPI_Comm_size(comm, &count);
    for (int root = 0; root < count; root++)
        (count > 1 ? carry : broadcast)(comm, root, 100 * KIB);
    MPI_Comm_free(&comm);
}

static void test_communicators(void)
{
    MPI_Comm comm, half, inter;
    int value = rank;

    carry(MPI_COMM_WORLD, 0, 1);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    use_and_free(comm);
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &comm);
    use_and_free(comm);
    MPI_Cart_create(MPI_COMM_WORLD, 1, &size, &(int){1}, 0, &comm);
    use_and_free(comm);
    broadcast(MPI_COMM_SELF, 0, MIB);

    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
    MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, !(rank % 2), 0, &inter);
    MPI_Bcast(&value, 1, MPI_INT, rank % 2 ? 0 : rank ? MPI_PROC_NULL : MPI_ROOT, inter);
    CHECK(value == (rank % 2 ? 0 : rank));
    MPI_Intercomm_merge(inter, !(rank % 2), &comm);
    use_and_free(comm);
    use_and_free(half);
    MPI_Comm_free(&inter);
    carry(MPI_COMM_WORLD, size - 1, MIB);
}

/* Both worlds have a rank 0. */
static void meet(MPI_Comm inter, bool child)
{
    MPI_Comm both;

    MPI_Intercomm_merge(inter, child, &both);
    use_and_free(both);
    MPI_Comm_disconnect(&inter);
}

static void test_spawn(void)
{
    MPI_Comm inter;

    MPI_Comm_get_parent(&inter);
    if (inter != MPI_COMM_NULL) {
        meet(inter, true);
        return;
    }
    MPI_Comm_spawn(program, (char *[]){"spawn", NULL}, 2, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &inter,
                   MPI_ERRCODES_IGNORE);
    meet(inter, false);
}

static void *run_thread(void *comm)
{
    for (int i = 0; i < 20; i++)
        carry(*(MPI_Comm *)comm, i % size, 1 << i);
    MPI_Comm_free(comm);
    return NULL;
}

static void test_threads(void)
{
    pthread_t threads[THREADS];
    MPI_Comm comms[THREADS];

    for (int i = 0; i < THREADS; i++)
        MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
    for (int i = 0; i < THREADS; i++)
        CHECK(!pthread_create(&threads[i], NULL, run_thread, &comms[i]));
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

/*
 * A synchronous send ends only once MPI has run at its receiver, which by then waits for the sender
 * in a broadcast, or in freeing the communicator. A message that nobody asks for lies there too.
 */
static void wait_for_each_other(int root, int sender, int receiver, int length)
{
    MPI_Request request = MPI_REQUEST_NULL, stray;
    MPI_Comm comm;
    int value = 0;

    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    carry(comm, root, length);
    MPI_Isend(NULL, 0, MPI_INT, (rank + 1) % size, 1, comm, &stray);
    MPI_Irecv(&value, 1, MPI_INT, rank == receiver ? sender : MPI_PROC_NULL, 0, MPI_COMM_WORLD,
              &request);
    MPI_Barrier(comm);
    if (rank == sender) {
        usleep(30000);
        MPI_Ssend(&(int){42}, 1, MPI_INT, receiver, 0, MPI_COMM_WORLD);
    }
    carry(comm, root, length);
    MPI_Recv(NULL, 0, MPI_INT, MPI_ANY_SOURCE, 1, comm, MPI_STATUS_IGNORE);
    MPI_Wait(&stray, MPI_STATUS_IGNORE);
    MPI_Comm_free(&comm);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(value == (rank == receiver ? 42 : 0));
}

static void test_progress(void)
{
    wait_for_each_other(0, 1, 0, MIB);
    wait_for_each_other(0, 0, 1, MIB);
    wait_for_each_other(0, size - 1, 1, 1);
}

/* For longer than Fanwire is patient with a member. */
static void test_late(void)
{
    carry(MPI_COMM_WORLD, 0, 1);
    for (int late = 0; late < size; late += size - 1) {
        if (rank == late)
            usleep(200000);
        carry(MPI_COMM_WORLD, 1, 5 * MIB);
        carry(MPI_COMM_WORLD, late, 5 * MIB);
    }
}

static int count_entries(const char *path)
{
    DIR *directory = opendir(path);
    int count = 0;

    CHECK(directory);
    while (readdir(directory))
        count++;
    closedir(directory);
    return count;
}

static int count_shared_mappings(void)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[512];
    int count = 0;

    CHECK(maps);
    while (fgets(line, sizeof(line), maps))
        count += strstr(line, "memfd:") != NULL;
    fclose(maps);
    return count;
}

static int holdings(void)
{
    return count_entries("/proc/self/fd") + count_entries("/proc/self/task") +
           count_shared_mappings();
}

/* A thread stays listed for a moment after it has been joined. */
static bool returns_to(int before)
{
    for (int tries = 0; tries < 5000 && holdings() != before; tries++)
        usleep(1000);
    return holdings() == before;
}

/* Past the limit the host takes over, and each communicator that is freed makes room for another.
 */
static void test_holdings(void)
{
    MPI_Comm comms[MOST_IN_USE + 2];
    int before, peers[64] = {};

    MPI_Alltoall(MPI_IN_PLACE, 1, MPI_INT, peers, 1, MPI_INT, MPI_COMM_WORLD);
    before = holdings();
    for (int i = 0; i < COUNT(comms); i++) {
        if (i == MOST_IN_USE + 1)
            MPI_Comm_free(&comms[0]);
        MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
        (i == MOST_IN_USE ? broadcast : carry)(comms[i], i % size, 256 * KIB);
    }
    CHECK(holdings() > before);
    for (int i = 1; i < COUNT(comms); i++)
        MPI_Comm_free(&comms[i]);
    CHECK(returns_to(before));
}

/* With no settings. */
static void test_thousand(void)
{
    static MPI_Comm comms[1000];
    int threads = count_entries("/proc/self/task");

    for (int i = 0; i < COUNT(comms); i++) {
        MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
        broadcast(comms[i], i % size, 1 << i % 18);
    }
    CHECK(count_entries("/proc/self/task") == threads);
    for (int i = 0; i < COUNT(comms); i++)
        MPI_Comm_free(&comms[i]);
}

/* With no settings: enough for several rounds of timing, the first of a long size in pieces. */
static void test_contest(void)
{
    for (int i = 0; i < 3; i++)
        broadcast(MPI_COMM_WORLD, i % size, 96 * MIB + 7);
    for (int i = 0; i < 60; i++)
        broadcast(MPI_COMM_WORLD, i % size, i % 2 ? 300 * KIB + i : MIB + i);
}

/* With no settings, where the host is slow. */
static void test_once(void)
{
    carry(MPI_COMM_WORLD, 1, 16 * MIB + 5);
    broadcast(MPI_COMM_WORLD, 0, 100);
}

static void test_one(void)
{
    carry(MPI_COMM_WORLD, size - 1, 1000);
    broadcast(MPI_COMM_WORLD, 0, 999);
}

static const struct {
    const char *name;
    void (*run)(void);
} cases[] = {
#define CASE(name) {#name, test_##name}
    CASE(sizes),         CASE(turns),    CASE(communicators), CASE(spawn),    CASE(threads),
    CASE(progress),      CASE(late),     CASE(holdings),      CASE(thousand), CASE(contest),
    CASE(once),          CASE(one),      CASE(datatypes),     CASE(huge),     CASE(huge_element),
    CASE(bad_arguments), CASE(mismatch), CASE(no_memory),     CASE(frozen),
};

int main(int argc, char **argv)
{
    int level = MPI_THREAD_MULTIPLE;

    if (argc > 1 && !strcmp(argv[1], "threads"))
        MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    else
        MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    CHECK(level == MPI_THREAD_MULTIPLE);
    program = argv[0];
    for (int i = 1; i < argc; i++) {
        int found = 0;

        while (strcmp(cases[found].name, argv[i]) != 0)
            CHECK(++found < COUNT(cases));
        cases[found].run();
    }
    printf("rank %d expects %d\n", rank, expected);
    return MPI_Finalize();
}
