/*
 * What the conformance suite cannot ask of the shm plugin, because it takes knowledge of its
 * sockets and files. Two workers run in one thread.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <poll.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cmocka.h>

#include "plugins/shm/shm.h"

enum { FILE_SIZE = 1 << 20, PATIENCE_MS = 20000 };

struct side {
    struct fanwire_worker *worker;
    struct fanwire_ep *ep;
    struct fanwire_blob address;
};

static const struct fanwire_plugin *const shm = &fanwire_plugin;
static const uint8_t token[FANWIRE_TOKEN_SIZE] = "shared by the two sides";
static struct side active, passive;
static struct fanwire_op empty_frame;
static int region_file;
static int free_descriptors;

static fanwire_status host_fail(const struct fanwire_host *, fanwire_status status, const char *,
                                ...)
{
    return status;
}

static void host_random(const struct fanwire_host *, void *bytes, size_t length)
{
    assert_int_equal(getrandom(bytes, length, 0), length);
}

static int count_free_descriptors(void)
{
    int count = 0;

    for (int fd = 0; fd < 1024; fd++)
        count += fcntl(fd, F_GETFD) < 0;
    return count;
}

static struct fanwire_event expect(struct side *side, enum fanwire_event_kind kind)
{
    struct pollfd wait = {.events = POLLIN};
    struct fanwire_event event;

    while (!shm->poll(side->worker, &event, 1))
        if (shm->arm(side->worker, &wait.fd))
            assert_int_equal(poll(&wait, 1, PATIENCE_MS), 1);
    assert_int_equal(event.kind, kind);
    return event;
}

static void open_side(struct side *side)
{
    static const struct fanwire_host host = {.fail = host_fail, .random = host_random};

    assert_int_equal(shm->open(&host, "memory", &side->worker), FANWIRE_OK);
    assert_int_equal(shm->ep_create(side->worker, side, &side->ep, &side->address), FANWIRE_OK);
}

static void close_side(struct side *side)
{
    if (!side->ep)
        return;
    shm->ep_close(side->ep);
    expect(side, FANWIRE_EVENT_CLOSED);
    shm->close(side->worker);
    side->ep = NULL;
}

static int set_up(void **)
{
    free_descriptors = count_free_descriptors();
    region_file = shm_memfd_create(FILE_SIZE);
    open_side(&active);
    open_side(&passive);
    return shm->ep_connect(passive.ep, &active.address, FANWIRE_PASSIVE, token);
}

static int tear_down(void **)
{
    close_side(&active);
    close_side(&passive);
    close(region_file);
    return count_free_descriptors() != free_descriptors;
}

static void join(void)
{
    assert_int_equal(shm->ep_connect(active.ep, &passive.address, FANWIRE_ACTIVE, token), 0);
    expect(&passive, FANWIRE_EVENT_CONNECTED);
    expect(&active, FANWIRE_EVENT_CONNECTED);
}

static struct shm_name name_of(const struct side *side)
{
    struct shm_name name;

    memcpy(&name, side->address.bytes + side->address.length - sizeof name, sizeof name);
    return name;
}

static int dial_as_stranger(void)
{
    struct shm_name listener = name_of(&passive);
    struct shm_name name;

    host_random(NULL, &name, sizeof name);

    int socket = shm_socket_open(&name);
    int error = shm_socket_dial(socket, &listener);

    if (error)
        close(socket);
    return error ? error : socket;
}

static void strangers_neither_join_nor_delay(void **)
{
    struct shm_message message = {.kind = SHM_HELLO};
    int file = shm_memfd_create(2 * sizeof(struct ring));
    int strangers[100];

    for (int i = 0; i < 100; i++)
        assert_true((strangers[i] = dial_as_stranger()) >= 0);
    memcpy(message.token, token, sizeof token);
    assert_int_equal(shm_socket_send(strangers[0], &message, file), 0);
    assert_int_equal(write(strangers[1], "GET", 3), 3);
    close(file);
    join();
    for (int i = 0; i < 100; i++) {
        assert_int_equal(shm_socket_receive(strangers[i], &message, &file), -EPIPE);
        close(strangers[i]);
    }
    assert_int_equal(dial_as_stranger(), -ECONNREFUSED);
    /* The region's file, and for each side an epoll descriptor and one socket. */
    assert_int_equal(free_descriptors - count_free_descriptors(), 5);
}

static void a_full_backlog_is_dialled_again(void **)
{
    struct fanwire_event event;
    int stranger;

    assert_int_equal(listen(passive.ep->socket, 1), 0);
    while ((stranger = dial_as_stranger()) >= 0)
        close(stranger);
    assert_int_equal(shm->ep_connect(active.ep, &passive.address, FANWIRE_ACTIVE, token), 0);
    assert_int_equal(active.ep->state, SHM_DIALLING);
    assert_int_equal(shm->poll(passive.worker, &event, 1), 0);
    assert_int_equal(shm->poll(active.worker, &event, 1), 0);
    expect(&passive, FANWIRE_EVENT_CONNECTED);
    expect(&active, FANWIRE_EVENT_CONNECTED);
}

/* Root is exempt from the limit on descriptors in flight. */
static void drop_privileges(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {};

    assert_int_equal(syscall(SYS_capset, &header, none), 0);
}

static void too_many_descriptors_in_flight_only_delay(void **)
{
    struct fanwire_event event;
    struct rlimit limit;
    int pair[2];

    drop_privileges();
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, pair), 0);
    for (int i = 0; i < 100; i++)
        assert_int_equal(shm_socket_send(pair[0], &(struct shm_message){}, region_file), 0);
    assert_int_equal(getrlimit(RLIMIT_NOFILE, &limit), 0);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, limit.rlim_max}), 0);
    assert_int_equal(shm->ep_connect(active.ep, &passive.address, FANWIRE_ACTIVE, token), 0);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &limit), 0);
    close(pair[0]);
    close(pair[1]);
    assert_int_equal(active.ep->state, SHM_GREETING);
    assert_int_equal(shm->poll(passive.worker, &event, 1), 0);
    assert_int_equal(shm->poll(active.worker, &event, 1), 0);
    expect(&passive, FANWIRE_EVENT_CONNECTED);
    expect(&active, FANWIRE_EVENT_CONNECTED);
}

static void expect_rings_refused(int file, const char *why)
{
    struct shm_message hello = {.kind = SHM_HELLO};
    struct shm_name listener = name_of(&passive);

    memcpy(hello.token, token, sizeof token);
    assert_int_equal(shm_socket_dial(active.ep->socket, &listener), 0);
    assert_int_equal(shm_socket_send(active.ep->socket, &hello, file), 0);
    close(file);
    assert_non_null(strstr(expect(&passive, FANWIRE_EVENT_FAILED).reason, why));
}

static void rings_that_could_shrink_are_refused(void **)
{
    int file = memfd_create("unsealed", MFD_CLOEXEC);

    assert_int_equal(ftruncate(file, 2 * sizeof(struct ring)), 0);
    expect_rings_refused(file, "sealed");
}

static void short_rings_are_refused(void **)
{
    expect_rings_refused(shm_memfd_create(2 * sizeof(struct ring) - 1), "too short");
}

static void frames_come_before_the_failure(void **)
{
    join();
    for (int i = 0; i < RING_SLOTS; i++)
        assert_int_equal(shm->send(active.ep, &empty_frame), FANWIRE_OK);
    close_side(&active);
    shm_look_at_sockets(passive.worker);
    for (int i = 0; i < RING_SLOTS; i++)
        expect(&passive, FANWIRE_EVENT_RECEIVED);
    assert_int_equal(expect(&passive, FANWIRE_EVENT_FAILED).status, FANWIRE_ERR_PEER_FAILED);
}

static void a_corrupt_slot_fails_both_sides(void **)
{
    join();
    assert_int_equal(shm->send(active.ep, &empty_frame), FANWIRE_OK);
    active.ep->out.ring->slots[1].stamp = htole64(2 | UINT64_MAX << 32);
    expect(&passive, FANWIRE_EVENT_RECEIVED);
    assert_int_equal(expect(&passive, FANWIRE_EVENT_FAILED).status, FANWIRE_ERR_PROTOCOL);
    expect(&active, FANWIRE_EVENT_FAILED);
}

static void only_a_sleeper_gets_a_doorbell_and_only_one(void **)
{
    struct shm_message message;
    int fd;

    join();
    assert_true(shm->arm(passive.worker, &fd));
    for (int i = 0; i < 3; i++)
        assert_int_equal(shm->send(active.ep, &empty_frame), FANWIRE_OK);
    assert_int_equal(shm_socket_receive(passive.ep->socket, &message, &fd), 0);
    assert_false(shm->arm(passive.worker, &fd));
    expect(&passive, FANWIRE_EVENT_RECEIVED);
    assert_int_equal(shm->send(active.ep, &empty_frame), FANWIRE_OK);
    assert_int_equal(shm_socket_receive(passive.ep->socket, &message, &fd), -EAGAIN);
}

/* Exports the byte at `offset` of the region's file, set to `value`. */
static fanwire_status export_byte(uint32_t offset, uint8_t value, struct fanwire_blob *key)
{
    struct fanwire_memory memory = {
        .length = 1, .rights = FANWIRE_READ, .fd = region_file, .offset = offset};
    struct fanwire_mr *mr;

    assert_int_equal(pwrite(region_file, &value, 1, offset), 1);
    assert_int_equal(shm->mr_reg(active.worker, &memory, &mr), FANWIRE_OK);

    fanwire_status status = shm->rkey_export(active.ep, mr, key);

    shm->mr_dereg(mr);
    return status;
}

/* Returns the byte, or the error. */
static int import_byte(const struct fanwire_blob *key)
{
    struct fanwire_rkey *rkey;
    void *mapped;
    int result = shm->rkey_import(passive.ep, key, &rkey, &mapped);

    if (result != FANWIRE_OK)
        return result;
    result = *(uint8_t *)mapped;
    /* The kernel cannot write there either. */
    assert_int_equal(pread(region_file, mapped, 1, 0), -1);
    shm->rkey_release(rkey);
    return result;
}

static void grants_wait_without_descriptors_among_doorbells(void **)
{
    static struct fanwire_blob keys[300];
    int size = 16384;
    int refusals = 0;
    int fd;

    join();
    assert_int_equal(setsockopt(active.ep->socket, SOL_SOCKET, SO_SNDBUF, &size, sizeof size), 0);
    assert_true(shm->arm(passive.worker, &fd));
    for (uint32_t i = 0; i < 300; i++) {
        fanwire_status status = export_byte(i, (uint8_t)i, &keys[i]);

        if (status == FANWIRE_ERR_BUSY) {
            refusals++;
            assert_int_equal(shm->send(active.ep, &empty_frame), FANWIRE_OK);
            expect(&passive, FANWIRE_EVENT_RECEIVED);
            assert_true(shm->arm(passive.worker, &fd));
            assert_int_equal(shm->send(active.ep, &empty_frame), FANWIRE_OK);
            expect(&passive, FANWIRE_EVENT_RECEIVED);
            assert_true(shm->arm(passive.worker, &fd));
            status = export_byte(i, (uint8_t)i, &keys[i]);
        }
        assert_int_equal(status, FANWIRE_OK);
    }
    assert_true(refusals > 0);
    assert_int_equal(free_descriptors - count_free_descriptors(), 5);
    for (int i = 0; i < 300; i += 2)
        assert_int_equal(import_byte(&keys[i]), (uint8_t)i);
    assert_int_equal(import_byte(&keys[1]), FANWIRE_ERR_ACCESS);
    assert_int_equal(import_byte(&keys[299]), (uint8_t)299);
}

static void a_grant_past_the_end_of_its_file_fails_alone(void **)
{
    static const uint64_t ranges[][2] = {
        {0, 0}, {0, FILE_SIZE + 1}, {FILE_SIZE, 1}, {4096, UINT64_MAX}, {-(uint64_t)4096, 8192}};
    struct fanwire_blob key = {.length = sizeof(uint64_t)};

    join();
    for (size_t i = 0; i < sizeof ranges / sizeof *ranges; i++) {
        struct shm_message grant = {
            .kind = SHM_GRANT, .offset = ranges[i][0], .length = ranges[i][1]};

        assert_int_equal(shm_socket_send(active.ep->socket, &grant, region_file), 0);
        assert_int_equal(import_byte(&key), FANWIRE_ERR_SYSTEM);
    }
    assert_int_equal(export_byte(FILE_SIZE - 1, 7, &key), FANWIRE_OK);
    assert_int_equal(import_byte(&key), 7);
}

static void a_grant_that_finds_no_descriptor_fails_alone(void **)
{
    struct fanwire_blob keys[2];
    struct rlimit limit;

    join();
    assert_int_equal(export_byte(0, 1, &keys[0]), FANWIRE_OK);
    assert_int_equal(export_byte(1, 2, &keys[1]), FANWIRE_OK);
    assert_int_equal(getrlimit(RLIMIT_NOFILE, &limit), 0);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, limit.rlim_max}), 0);

    int result = import_byte(&keys[0]);

    assert_int_equal(setrlimit(RLIMIT_NOFILE, &limit), 0);
    assert_int_equal(result, FANWIRE_ERR_SYSTEM);
    assert_int_equal(import_byte(&keys[1]), 2);
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(strangers_neither_join_nor_delay),
        TEST(a_full_backlog_is_dialled_again),
        TEST(too_many_descriptors_in_flight_only_delay),
        TEST(rings_that_could_shrink_are_refused),
        TEST(short_rings_are_refused),
        TEST(frames_come_before_the_failure),
        TEST(a_corrupt_slot_fails_both_sides),
        TEST(only_a_sleeper_gets_a_doorbell_and_only_one),
        TEST(grants_wait_without_descriptors_among_doorbells),
        TEST(a_grant_past_the_end_of_its_file_fails_alone),
        TEST(a_grant_that_finds_no_descriptor_fails_alone),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
