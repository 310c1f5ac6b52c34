/* arm. A sleepy side sleeps without a timeout whenever it may, so a lost wake-up is a hang. */
#include "../side.h"

#include <fcntl.h>
#include <poll.h>

static int wait_fd(void)
{
    int fd = -1;

    CALL(arm, side.workers[0], &fd);
    require(fcntl(fd, F_GETFD) >= 0, "arm did not set *fd to an open descriptor");
    return fd;
}

static void arm_always_gives_the_same_fd(void)
{
    int fd = wait_fd();
    struct link *link = link_connect();

    assert_int_equal(wait_fd(), fd);
    send_frames(link, 5, 0);
    assert_int_equal(wait_fd(), fd);
    exchange_frames(link, 0);
    allow_failure(link);
    link_begin_close(link);
    assert_int_equal(wait_fd(), fd);
}

static bool can_rest(void)
{
    struct pollfd wait = {.events = POLLIN};

    return CALL(arm, side.workers[0], &wait.fd) && !poll(&wait, 1, 10);
}

static void idle_worker_can_sleep(void)
{
    struct link *link;

    AWAIT(can_rest(), "a new worker to be able to sleep");
    side.sleepy = true;
    link = link_connect();
    exchange_frames(link, 50);
    side.sleepy = false;
    AWAIT(can_rest(), "an idle worker to be able to sleep");
    allow_failure(link);
    if (!side.first)
        link_close(link);
    meet();
    linger();
    AWAIT(can_rest(), "a worker to be able to sleep after its peer has closed");
}

static void connecting_wakes_a_sleeper(void)
{
    side.sleepy = true;
    for (int i = 0; i < 4; i++)
        link_connect();
}

/* Pauses of many lengths move the frame's arrival across the other side's poll, arm and sleep. */
static void frame_wakes_a_sleeper(void)
{
    struct link *link;

    side.shape = small_shape;
    link = link_connect();
    side.sleepy = true;
    for (uint64_t round = 0; round < 500; round++) {
        await_frames(link, round + !side.first);
        for (uint64_t end = now() + scramble(round) % (100 << round % 12); now() < end;)
            continue;
        send_frames(link, 1, 0);
    }
    await_frames(link, 500);
}

/* The frames arrive after the last poll and before arm, and then come out one to a poll. */
static void arm_sees_what_came_before_it(void)
{
    struct link *link;

    side.shape = small_shape;
    side.capacity = 1;
    link = link_connect();
    for (uint64_t total = 4; total <= 12; total += 4) {
        meet_without_polling();
        if (side.first) {
            for (int i = 0; i < 4; i++)
                try_send(link, 0);
            linger();
        }
        meet_without_polling();
        side.sleepy = true;
        if (side.first)
            send_frames(link, total - link->sent, 0);
        else
            await_frames(link, total);
        meet();
        side.sleepy = false;
    }
}

static void room_wakes_a_sleeper(void)
{
    struct link *link;

    side.shape = large_shape;
    link = link_connect();
    freeze_second();
    if (side.first)
        send_until_full(link);
    side.sleepy = true;
    thaw_second(0);
    if (!side.first)
        poll(NULL, 0, 10); /* lets the sender fall asleep */
    exchange_frames(link, side.first ? 4 : 0);
}

static void failure_and_close_wake_a_sleeper(void)
{
    struct link *link = link_connect(), *idle = link_connect();

    allow_failure(NULL);
    kill_second();
    side.sleepy = true;
    send_frames(link, 1, 0);
    AWAIT(link->failed, "FAILED while sleeping");
    link_close(link);
    link_close(idle);
    link_close(link_create(side.workers[0]));
}

const struct test wake_tests[] = {
    TEST(arm_always_gives_the_same_fd, NEEDS_ARM),     TEST(idle_worker_can_sleep, NEEDS_ARM),
    TEST(connecting_wakes_a_sleeper, NEEDS_ARM),       TEST(frame_wakes_a_sleeper, NEEDS_ARM),
    TEST(arm_sees_what_came_before_it, NEEDS_ARM),     TEST(room_wakes_a_sleeper, NEEDS_ARM),
    TEST(failure_and_close_wake_a_sleeper, NEEDS_ARM), {0},
};
