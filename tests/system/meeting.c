/* How members find each other, prove the key, and come and go. */
#include "job.h"

#include <arpa/inet.h>
#include <sys/stat.h>
#include <sys/wait.h>

enum { FIRST };

static void share_something(fanwire_context *context, const uint32_t *members, size_t count)
{
    struct fanwire_group_params params = {
        .size = sizeof(params), .members = members, .count = count};
    bool sends = fanwire_rank(context) == (members ? members[0] : 0);
    uint8_t *data = job_pattern(100 * KIB, !sends);
    fanwire_group *group;

    OK(fanwire_group_create(context, &params, &group));
    OK(fanwire_broadcast(group, data, 100 * KIB));
    CHECK(job_has_pattern(data, 100 * KIB, 0));
    fanwire_group_destroy(group);
    free(data);
}

static void open_share_close(const void *)
{
    fanwire_context *context = job_open(NULL, NULL);

    CHECK(fanwire_rank(context) == job_rank && fanwire_size(context) == job_size);
    share_something(context, NULL, 0);
    job_close(context);
}

static void starting_in_reverse(const void *argument)
{
    usleep((job_size - job_rank) * 30000);
    open_share_close(argument);
}

static void members_start_in_any_order(void **)
{
    job_run(5, starting_in_reverse, NULL);
}

static void counting_endpoints(const void *)
{
    fanwire_context *context = job_open(NULL, "algorithm", "binomial", "block_size", "4k", NULL);
    unsigned endpoints = 0;

    share_something(context, NULL, 0);
    for (uint32_t peer = 0; peer < job_size; peer++)
        endpoints += job_peer(context, peer).connections > 0;
    CHECK(endpoints <= 2 * 6);
    job_meet(FIRST);
    job_close(context);
}

static void endpoints_are_made_only_when_needed(void **)
{
    job_run(64, counting_endpoints, NULL);
}

/* Each member starts knowing only itself, on any port, and is then told of the others. */
static void by_address_map(const void *)
{
    static const uint32_t ids[] = {4000000000, 17, 3, 900};
    fanwire_config *config = fanwire_config_new();
    fanwire_context *context;
    char text[700];

    snprintf(text, sizeof(text), "%u", ids[job_rank]);
    OK(fanwire_config_add_member(config, ids[job_rank], "localhost:0"));
    context = job_open(config, "rank", text, NULL);
    snprintf(job_board->text[job_rank], sizeof(job_board->text[0]), "%s", fanwire_address(context));
    job_meet(FIRST);
    for (unsigned rank = 0; rank < job_size; rank++) {
        /* The first address is that of the wrong member. */
        snprintf(text, sizeof(text), "%.100s+%.100s", job_board->text[(rank + 1) % job_size],
                 job_board->text[rank]);
        OK(fanwire_add_member(context, ids[rank], text));
    }
    CHECK(fanwire_size(context) == job_size && fanwire_rank(context) == ids[job_rank]);
    share_something(context, ids, job_size);
    OK(fanwire_barrier(context, NULL, 0));
    OK(fanwire_close(context));
}

static void ids_need_not_be_dense_and_a_wrong_address_does_no_harm(void **)
{
    job_run(4, by_address_map, NULL);
}

static int allgather(void *user, const void *mine, void *all, size_t length)
{
    CHECK(user == job_board && length <= sizeof(job_board->text[0]));
    memcpy(job_board->text[job_rank], mine, length);
    job_meet(FIRST);
    for (unsigned rank = 0; rank < job_size; rank++)
        memcpy((char *)all + rank * length, job_board->text[rank], length);
    return 0;
}

static void by_allgather(const void *)
{
    fanwire_config *config = fanwire_config_new();
    fanwire_context *context;

    unsetenv("FANWIRE_KEY");
    setenv("HOME", "/nonexistent", 1);
    fanwire_config_set_allgather(config, allgather, job_board);
    context = job_open(config, NULL);
    share_something(context, NULL, 0);
    job_close(context);
}

static void a_host_framework_spreads_addresses_and_a_fresh_key(void **)
{
    job_run(5, by_allgather, NULL);
}

static void with_a_home(const void *home)
{
    unsetenv("FANWIRE_KEY");
    setenv("HOME", home, 1);
    job_meet(FIRST);
    open_share_close(NULL);
}

static void remove_home(const char *home)
{
    char path[128];

    snprintf(path, sizeof(path), "%s/.fanwire/key", home);
    CHECK(!unlink(path));
    *strrchr(path, '/') = '\0';
    CHECK(!rmdir(path) && !rmdir(home)); /* so no temporary file is left either */
}

static void many_ranks_create_one_key_file(void **)
{
    char home[] = "/tmp/fanwire-home-XXXXXX", path[128];
    struct stat file;

    assert_non_null(mkdtemp(home));
    job_run(16, with_a_home, home);
    snprintf(path, sizeof(path), "%s/.fanwire/key", home);
    assert_int_equal(stat(path, &file), 0);
    assert_int_equal(file.st_mode & 07777, 0600);
    remove_home(home);
}

static void with_its_own_home(const void *)
{
    char home[] = "/tmp/fanwire-home-XXXXXX";
    fanwire_context *context;

    unsetenv("FANWIRE_KEY");
    setenv("HOME", mkdtemp(home), 1);
    context = job_open(NULL, "start_timeout", job_rank ? "1h" : "200ms", NULL);
    job_await(FIRST, !job_rank);
    EXPECT(job_rank ? FANWIRE_ERR_AUTH : FANWIRE_ERR_TIMEOUT, fanwire_barrier(context, NULL, 0));
    SAYS("different key; copy ");
    SAYS(home);
    job_board->counters[FIRST]++;
    OK(fanwire_close(context));
    remove_home(home);
}

static void different_keys_are_reported_at_once_with_the_cure(void **)
{
    job_run(2, with_its_own_home, NULL);
}

static void call_root(const char *bytes, size_t length)
{
    struct sockaddr_in root = {AF_INET, htons(job_port), {htonl(INADDR_LOOPBACK)}, {0}};
    int fd = socket(AF_INET, SOCK_STREAM, 0);

    CHECK(!connect(fd, (struct sockaddr *)&root, sizeof(root)));
    CHECK(write(fd, bytes, length) == (ssize_t)length);
}

static void be_turned_away(fanwire_status status, const char *words, const char *option,
                           const char *value)
{
    fanwire_context *context =
        job_open(NULL, "start_timeout", status == FANWIRE_ERR_AUTH ? "1h" : job_short_timeout(),
                 option, value, NULL);

    EXPECT(status, fanwire_barrier(context, (uint32_t[]){0, 1}, 2));
    SAYS(words);
    OK(fanwire_close(context));
}

static void among_strangers(const void *)
{
    static const char http[] = "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n";
    fanwire_context *context;

    if (job_rank) {
        job_await(FIRST, 1);
        call_root("", 0);
        call_root("abc", 3);
        call_root(http, strlen(http));
        be_turned_away(FANWIRE_ERR_AUTH, "different key", "key", "the key of some other job");
        be_turned_away(FANWIRE_ERR_AUTH, "number of members", "size", "9");
        be_turned_away(FANWIRE_ERR_TIMEOUT, "another job", "job", "some other job");
    }
    context = job_open(NULL, "timeout", "1h", NULL);
    job_board->counters[FIRST]++;
    share_something(context, NULL, 0);
    job_close(context);
}

static void strangers_are_dropped_and_set_up_goes_on(void **)
{
    job_run(2, among_strangers, NULL);
}

static void with_a_double(const void *)
{
    fanwire_context *context = job_open(NULL, NULL);

    OK(fanwire_barrier(context, NULL, 0));
    if (job_rank)
        be_turned_away(FANWIRE_ERR_TIMEOUT, "same id", "log", "error");
    share_something(context, NULL, 0);
    job_close(context);
}

static void a_second_claim_to_a_live_id_is_refused(void **)
{
    job_run(2, with_a_double, NULL);
}

static atomic_int lives;

/* Each life of rank 1 sends the handle of a region, and is killed once it has been read. */
static void live_once(void)
{
    fanwire_context *context = job_open(NULL, NULL);
    struct fanwire_handle handle;
    fanwire_region *region;
    pid_t self = getpid();

    OK(fanwire_region_register(context, &(struct iovec){&self, sizeof(self)}, 1, FANWIRE_READ,
                               &region));
    fanwire_region_handle(region, &handle);
    OK(fanwire_send(context, 0, &handle, sizeof(handle)));
    alarm(60);
    pause();
}

static void on_life(void *user, uint32_t from, const void *data, size_t length)
{
    struct fanwire_handle *handles = user;

    CHECK(from == 1 && length == sizeof(*handles));
    handles[1] = handles[0];
    memcpy(&handles[0], data, length);
    lives++;
}

static bool has_life(void *wanted)
{
    return lives == *(int *)wanted;
}

enum { LIVES = 100 };

static void outlive(void)
{
    fanwire_config *config = fanwire_config_new();
    static struct fanwire_handle handles[2];
    fanwire_context *context;
    fanwire_region *region;
    int descriptors = 0;
    pid_t pid;

    fanwire_config_set_message_handler(config, on_life, handles);
    context = job_open(config, NULL);
    OK(fanwire_region_register(context, &(struct iovec){&pid, sizeof(pid)}, 1, FANWIRE_WRITE,
                               &region));
    for (int life = 1; life <= LIVES; life++) {
        OK(fanwire_wait(context, has_life, &life, -1));
        if (life > 1)
            EXPECT(FANWIRE_ERR_ACCESS,
                   fanwire_get(region, 0, &handles[1], 0, sizeof(pid), NULL, NULL));
        OK(fanwire_get(region, 0, &handles[0], 0, sizeof(pid), NULL, NULL));
        descriptors = descriptors ? descriptors : job_count_entries("/proc/self/fd");
        CHECK(job_count_entries("/proc/self/fd") <= descriptors + 2);
        CHECK(!kill(pid, SIGKILL));
    }
    job_close(context);
}

static void restarting(const void *)
{
    if (!job_rank)
        outlive();
    for (int life = 0; job_rank && life < LIVES; life++) {
        if (!fork())
            live_once();
        wait(NULL);
    }
}

static void a_member_rejoins_after_each_death_and_its_old_handles_are_refused(void **)
{
    job_run(2, restarting, NULL);
}

static void again_and_again(const void *argument)
{
    int descriptors = job_count_entries("/proc/self/fd");

    for (int run = 0; run < 10; run++) {
        fanwire_context *context = job_open(NULL, "wait", "interrupt", NULL);

        if (argument)
            share_something(context, NULL, 0);
        usleep(job_rank == (unsigned)run % job_size ? 20000
                                                    : 0); /* the others are ahead by a run */
        job_close(context);
    }
    CHECK(job_count_entries("/proc/self/fd") == descriptors);
}

static void one_run_of_a_job_follows_another_at_the_same_address(void **)
{
    job_run(4, again_and_again, "with work");
    job_run(4, again_and_again, NULL);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(members_start_in_any_order),
        cmocka_unit_test(endpoints_are_made_only_when_needed),
        cmocka_unit_test(ids_need_not_be_dense_and_a_wrong_address_does_no_harm),
        cmocka_unit_test(a_host_framework_spreads_addresses_and_a_fresh_key),
        cmocka_unit_test(many_ranks_create_one_key_file),
        cmocka_unit_test(different_keys_are_reported_at_once_with_the_cure),
        cmocka_unit_test(strangers_are_dropped_and_set_up_goes_on),
        cmocka_unit_test(a_second_claim_to_a_live_id_is_refused),
        cmocka_unit_test(a_member_rejoins_after_each_death_and_its_old_handles_are_refused),
        cmocka_unit_test(one_run_of_a_job_follows_another_at_the_same_address),
    };

    return job_main_once(tests, COUNT(tests), argc, argv);
}
