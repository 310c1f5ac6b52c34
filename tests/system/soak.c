/*
 * Rank 0 multicasts without pause while receivers are killed and restarted at random. It and rank 1
 * live throughout, and must end with the memory and descriptors that they had early on.
 *
 * SOAK_SEED chooses the objects and the lives. SOAK_SECONDS replaces the 100 restarts by a time,
 * and paces the run so that it needs little processor.
 */
#include "job.h"

#include <malloc.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

enum { SIZE = 6, SURVIVORS = 2, LARGEST = 5 * MIB, PHASES = 2 };
/* What is kept for reuse, such as a ring or an inbox, may first be needed late. */
enum { HEAP_SLACK = 384 * KIB, FILE_SLACK = 3 };
enum { RESTARTS, RESTING, MEASURED }; /* the last two go on counting from phase to phase */

/* Of the process that has a rank at the moment. */
struct life {
    unsigned number;
    bool brief; /* it is killed whatever it has achieved */
    struct fanwire_handle handle, former;
    atomic_uint objects, checks;
};

static struct life *lives;
static uint64_t seed = 1;
static unsigned seconds, pace = 1;
static double started;

static void on_incoming(void *, const struct fanwire_object *object)
{
    uint8_t *data = malloc(object->length + 1);

    OK(fanwire_group_accept(object, &(struct iovec){data, object->length}, 1, data));
}

static atomic_uint_fast64_t completed; /* one more than the last id */

static void on_completion(void *, const struct fanwire_object *object,
                          const struct fanwire_result *result)
{
    if (result->status)
        job_fail(__FILE__, __LINE__, result->message, result->status);
    CHECK(object->id == completed || (!completed && job_rank >= SURVIVORS));
    CHECK(!job_rank || job_has_pattern(object->user, object->length, object->tag));
    for (size_t i = 0; i < object->lacking_count; i++)
        CHECK(object->lacking[i] >= SURVIVORS);
    free(object->user);
    completed = object->id + 1;
    lives[job_rank].objects++;
}

static void on_failure(void *, const struct fanwire_result *result)
{
    if (result->suspect < SURVIVORS || result->suspect >= SIZE)
        job_fail(__FILE__, __LINE__, result->message, result->status);
}

static fanwire_group *enter_group(fanwire_context *context)
{
    struct fanwire_group_params params = {.size = sizeof(params),
                                          .depth = 3,
                                          .incoming = on_incoming,
                                          .completion = on_completion,
                                          .failure = on_failure};
    fanwire_group *group;

    OK(fanwire_group_create(context, &params, &group));
    return group;
}

/* ---- Those that die -------------------------------------------------------------------------- */

[[noreturn]] static void live(struct life *life)
{
    fanwire_context *context;
    fanwire_region *region;

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    context = job_open(NULL, NULL);
    enter_group(context);
    if (!life->brief) {
        OK(fanwire_region_register(context, &(struct iovec){&life->number, sizeof(life->number)}, 1,
                                   FANWIRE_READ, &region));
        life->former = life->handle;
        fanwire_region_handle(region, &life->handle);
        for (uint32_t survivor = 0; survivor < SURVIVORS; survivor++)
            OK(fanwire_send(context, survivor, "", 0));
    }
    for (;;)
        pause();
}

static void live_and_die(uint64_t *random)
{
    struct life *life = &lives[job_rank];
    int status;
    pid_t pid;

    life->brief = life->number++ && job_random(random) % 4 == 0;
    life->objects = life->checks = 0;
    CHECK((pid = fork()) >= 0);
    if (!pid)
        live(life);
    for (double deadline = job_now() + 60;
         !life->brief && (life->objects < 2 || life->checks < SURVIVORS); usleep(1000 * pace))
        CHECK(!waitpid(pid, NULL, WNOHANG) && job_now() < deadline);
    usleep(job_random(random) % 20000 * (life->brief ? 1 : pace));
    CHECK(!kill(pid, SIGKILL) && waitpid(pid, &status, 0) == pid);
    CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
    job_board->counters[RESTARTS]++;
    if (job_random(random) % 2) /* or else its successor may come before the news of its death */
        usleep(job_random(random) % 20000 * pace);
}

static bool is_over(int phase)
{
    double share = phase < PHASES ? 0.3 : 1;

    return seconds ? job_now() - started >= seconds * share
                   : job_board->counters[RESTARTS] >= (job_is_on_basics() ? 100 : 12) * share;
}

static void keep_dying(void)
{
    uint64_t random = seed << 8 | job_rank;

    for (int phase = 1; phase <= PHASES; phase++) {
        do
            live_and_die(&random);
        while (!is_over(phase));
        job_board->counters[RESTING]++;
        job_await(MEASURED, phase * SURVIVORS);
    }
}

/* ---- Those that stay ------------------------------------------------------------------------- */

struct footprint {
    size_t heap, resident, shared;
    int descriptors;
};

[[gnu::weak]] size_t __sanitizer_get_current_allocated_bytes(void);

static struct footprint measure(void)
{
    struct mallinfo2 heap = mallinfo2();
    struct footprint now = {.heap = __sanitizer_get_current_allocated_bytes
                                        ? __sanitizer_get_current_allocated_bytes()
                                        : heap.uordblks + heap.hblkhd,
                            .descriptors = job_count_entries("/proc/self/fd")};
    FILE *maps = fopen("/proc/self/smaps", "re");
    char line[512];

    CHECK(maps);
    while (fgets(line, sizeof(line), maps)) {
        now.shared += strstr(line, "/memfd:") != NULL;
        if (!strncmp(line, "Rss:", 4))
            now.resident += strtoul(line + 4, NULL, 10) * KIB;
    }
    fclose(maps);
    return now;
}

static atomic_bool newborn[SIZE];

static void on_birth(void *, uint32_t from, const void *data, size_t length)
{
    CHECK(from < SIZE && job_is_all(data, length, 0));
    newborn[from] = true;
}

static void try_keys(struct job_memory *memory, struct life *life)
{
    if (life->number > 1)
        EXPECT(FANWIRE_ERR_ACCESS,
               fanwire_get(memory->region, 0, &life->former, 0, sizeof(life->number), NULL, NULL));
    OK(fanwire_get(memory->region, 0, &life->handle, 0, sizeof(life->number), NULL, NULL));
    CHECK(!memcmp(memory->bytes, &life->number, sizeof(life->number)));
    life->checks++;
}

static void send_one(fanwire_group *group, uint64_t *random)
{
    static uint64_t sent;
    uint64_t tag = job_random(random) % (1 << 24);
    size_t length = job_random(random) % (tag % 16 ? tag % 2 ? 300 * KIB : 100 : LARGEST);
    uint8_t *data;

    if (sent - completed >= 3)
        return;
    data = job_pattern(length, tag);
    OK(fanwire_group_send(group, &(struct iovec){data, length}, 1, tag, data));
    sent++;
}

static void report(const char *when, const struct footprint *it)
{
    printf("rank %u, %s, after %d restarts and %u objects: heap %zu KiB, resident %zu KiB, "
           "%zu shared mappings, %d descriptors\n",
           job_rank, when, job_board->counters[RESTARTS], lives[job_rank].objects, it->heap / KIB,
           it->resident / KIB, it->shared, it->descriptors);
    fflush(stdout);
}

static bool is_within(const struct footprint *now, const struct footprint *before)
{
    return now->heap <= before->heap + HEAP_SLACK && now->shared <= before->shared + FILE_SLACK &&
           now->descriptors <= before->descriptors + FILE_SLACK;
}

/* With the others dead and nothing under way; what they leave behind takes a moment to go. */
static void take_stock(int phase)
{
    static struct footprint early;
    double deadline = job_now() + 10;
    struct footprint now;

    do {
        usleep(50000);
        now = measure();
    } while (phase > 1 && !is_within(&now, &early) && job_now() < deadline);
    report(phase > 1 ? "at the end" : "early", &now);
    if (phase == 1)
        early = now;
    CHECK(is_within(&now, &early));
}

static void survive(void)
{
    fanwire_config *config = fanwire_config_new();
    fanwire_context *context;
    struct job_memory memory;
    fanwire_group *group;
    uint64_t random = seed;

    fanwire_config_set_message_handler(config, on_birth, NULL);
    context = job_open(config, NULL);
    memory = job_memory(context, sizeof(lives->number), 0, 0);
    group = enter_group(context);
    for (int phase = 1; phase <= PHASES; phase++) {
        while (job_board->counters[RESTING] < phase * (SIZE - SURVIVORS)) {
            for (unsigned rank = SURVIVORS; rank < SIZE; rank++)
                if (atomic_exchange(&newborn[rank], false))
                    try_keys(&memory, &lives[rank]);
            if (!job_rank)
                send_one(group, &random);
            usleep(1000 * pace);
        }
        OK(fanwire_group_flush(group));
        OK(fanwire_barrier(context, (uint32_t[]){0, 1}, SURVIVORS));
        take_stock(phase);
        job_board->counters[MEASURED]++;
        job_await(MEASURED, phase * SURVIVORS);
    }
    CHECK(lives[0].objects == lives[1].objects);
    job_memory_free(&memory);
    job_close(context);
}

static void soaking(const void *)
{
    if (job_rank < SURVIVORS)
        survive();
    else
        keep_dying();
}

static void a_group_outlasts_random_kills_and_restarts_and_does_not_grow(void **)
{
    memset(lives, 0, SIZE * sizeof(*lives));
    started = job_now();
    job_run(SIZE, soaking, NULL);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_group_outlasts_random_kills_and_restarts_and_does_not_grow),
    };
    const char *text;

    if ((text = getenv("SOAK_SEED")))
        seed = strtoull(text, NULL, 10);
    if ((text = getenv("SOAK_SECONDS"))) {
        seconds = strtoul(text, NULL, 10);
        job_patience += seconds;
        pace = 25;
    }
    lives = mmap(NULL, SIZE * sizeof(*lives), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
                 -1, 0);
    return job_main(tests, COUNT(tests), argc, argv);
}
