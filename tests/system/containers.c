/* Members in what a container leaves them, and what they leave in it. Needs root. */
#include "job.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/wait.h>

enum { LENGTH = 5 * MIB, EMPTY_DIRECTORY = 2, SKIPPED = 77 };
enum { OPENED };

static void work(fanwire_context *context)
{
    uint8_t *data = job_pattern(LENGTH, job_rank);
    struct fanwire_handle handles[3];
    fanwire_region *region;
    fanwire_group *group;
    void *bytes;

    OK(fanwire_group_create(context, NULL, &group));
    OK(fanwire_broadcast(group, data, LENGTH));
    CHECK(job_has_pattern(data, LENGTH, 0));
    OK(fanwire_region_allocate(context, 2 * MIB, FANWIRE_READ, &bytes, &region));
    memcpy(bytes, data, MIB);
    OK(fanwire_exchange(context, NULL, 0, region, handles));
    OK(fanwire_get(region, MIB, &handles[(job_rank + 1) % job_size], 0, MIB, NULL, NULL));
    CHECK(job_has_pattern((uint8_t *)bytes + MIB, MIB, 0));
    OK(fanwire_barrier(context, NULL, 0));
    free(data);
}

/* With a list of transports, any of them may carry it. */
static void working(const void *)
{
    fanwire_context *context = job_open(NULL, NULL);

    work(context);
    if (strchr(job_transport, ','))
        OK(fanwire_close(context));
    else
        job_close(context);
}

static void mount_shm(const char *options)
{
    CHECK(!mount("shm", "/dev/shm", "tmpfs", 0, options));
}

static int unmount_shm(void **)
{
    return umount("/dev/shm");
}

static void deny_cross_memory_attach(void)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
    };

    CHECK(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT(filter), filter}));
    CHECK(process_vm_readv(getpid(), NULL, 0, NULL, 0, 0) < 0);
}

static void without_attach(const void *argument)
{
    deny_cross_memory_attach();
    working(argument);
}

static void cross_memory_attach_is_not_needed(void **)
{
    job_run(3, without_attach, NULL);
}

/* Each is process 1, with a /proc and a /dev/shm of its own. */
static void in_its_own_namespaces(const void *argument)
{
    int status;
    pid_t pid;

    CHECK(!unshare(CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWIPC) && (pid = fork()) >= 0);
    if (pid) {
        CHECK(waitpid(pid, &status, 0) == pid && !status);
        _exit(0);
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    CHECK(getpid() == 1 && !mount("proc", "/proc", "proc", 0, ""));
    mount_shm("");
    working(argument);
}

static void members_need_share_no_namespace_but_the_network(void **)
{
    job_run(3, in_its_own_namespaces, NULL);
}

static void a_tiny_or_full_dev_shm_does_no_harm(void **)
{
    int file;

    mount_shm("size=64k");
    job_run(3, working, NULL);
    assert_true((file = open("/dev/shm/ballast", O_CREAT | O_WRONLY | O_CLOEXEC, 0600)) >= 0);
    while (write(file, (char[4096]){}, 4096) > 0)
        continue;
    assert_int_equal(errno, ENOSPC);
    close(file);
    job_run(3, working, NULL);
}

/* Rank 3 is no member. It stops all before it kills any, so that none can tidy up for another. */
static void killed_together(const void *delay)
{
    job_size = 3;
    setenv("FANWIRE_SIZE", "3", 1);
    if (job_rank < job_size) {
        job_board->counters[OPENED]++;
        work(job_open(NULL, "timeout", "1h", NULL));
        for (;;)
            pause();
    }
    job_await(OPENED, 3);
    usleep(*(const unsigned *)delay);
    for (unsigned rank = 0; rank < job_size; rank++)
        job_signal(rank, SIGSTOP);
    for (unsigned rank = 0; rank < job_size; rank++)
        job_signal(rank, SIGKILL);
}

static void nothing_is_left_that_disturbs_the_next_run_when_all_are_killed(void **)
{
    struct shm_info segments;

    mount_shm("");
    for (unsigned delay = 500; delay < 200000; delay = delay * (job_is_on_basics() ? 3 : 8) / 2)
        job_run(4, killed_together, &delay);
    if (job_is_on_basics()) {
        assert_int_equal(job_count_entries("/dev/shm"), EMPTY_DIRECTORY);
        assert_true(shmctl(0, SHM_INFO, (struct shmid_ds *)&segments) >= 0 && !segments.used_ids);
    }
    job_run(3, working, NULL);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(cross_memory_attach_is_not_needed),
        cmocka_unit_test(members_need_share_no_namespace_but_the_network),
        cmocka_unit_test_teardown(a_tiny_or_full_dev_shm_does_no_harm, unmount_shm),
        cmocka_unit_test_teardown(nothing_is_left_that_disturbs_the_next_run_when_all_are_killed,
                                  unmount_shm),
    };

    if (unshare(CLONE_NEWNS | CLONE_NEWIPC) || mount("", "/", "", MS_REC | MS_PRIVATE, "")) {
        perror("making namespaces needs root");
        return SKIPPED;
    }
    return job_main(tests, COUNT(tests), argc, argv);
}
