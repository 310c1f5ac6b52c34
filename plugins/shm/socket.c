#include "socket.h"

#include <endian.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static_assert(sizeof(struct shm_message) == 64, "it is sent as it lies, so it has no padding");

union control {
    struct cmsghdr header;
    char room[CMSG_SPACE(sizeof(int))];
};

static socklen_t make_address(const struct shm_name *name, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX, .sun_path = "\0fanwire-"};

    char *end = strchr(address->sun_path + 1, '\0');

    for (size_t i = 0; i < sizeof name->random; i++)
        end += snprintf(end, sizeof "ff", "%02x", name->random[i]);
    return (socklen_t)(end - (char *)address);
}

/* An abstract socket has no permissions of its own. */
static bool is_same_user(int socket)
{
    struct ucred peer;
    socklen_t length = sizeof peer;

    return !getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &length) && peer.uid == geteuid();
}

/* Grants wait in the sender's buffer until the peer polls. The kernel caps the request. */
static void widen(int socket)
{
    int size = INT_MAX;

    setsockopt(socket, SOL_SOCKET, SO_SNDBUF, &size, sizeof size);
}

int shm_socket_open(const struct shm_name *name)
{
    struct sockaddr_un address;
    socklen_t length = make_address(name, &address);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return -errno;
    if (bind(fd, (struct sockaddr *)&address, length)) {
        int error = errno;

        close(fd);
        return -error;
    }
    return fd;
}

int shm_socket_dial(int socket, const struct shm_name *peer)
{
    struct sockaddr_un address;
    socklen_t length = make_address(peer, &address);

    if (connect(socket, (struct sockaddr *)&address, length))
        return -errno;
    widen(socket);
    return is_same_user(socket) ? 0 : -EACCES;
}

int shm_socket_accept(int listener, const struct shm_name *peer)
{
    struct sockaddr_un expected;
    struct sockaddr_un caller;
    socklen_t expected_length = make_address(peer, &expected);
    socklen_t length = sizeof caller;
    int fd = accept4(listener, (struct sockaddr *)&caller, &length, SOCK_NONBLOCK | SOCK_CLOEXEC);

    if (fd < 0)
        return -errno;
    /* Nobody else can have the peer's name while it lives, so no stranger is ever waited for. */
    if (length != expected_length || memcmp(&caller, &expected, length) != 0 || !is_same_user(fd)) {
        close(fd);
        return -EACCES;
    }
    widen(fd);
    return fd;
}

/* To little-endian, or back. */
static void convert(struct shm_message *message)
{
    message->kind = htole32(message->kind);
    message->rights = htole32(message->rights);
    message->key = htole64(message->key);
    message->offset = htole64(message->offset);
    message->length = htole64(message->length);
}

int shm_socket_send(int socket, const struct shm_message *message, int file)
{
    struct shm_message wire = *message;
    struct iovec part = {&wire, sizeof wire};
    struct msghdr packet = {.msg_iov = &part, .msg_iovlen = 1};
    union control control = {.room = {}};

    convert(&wire);
    if (file >= 0) {
        control.header.cmsg_len = CMSG_LEN(sizeof file);
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&control.header), &file, sizeof file);
        packet.msg_control = &control;
        packet.msg_controllen = sizeof control;
    }
    return sendmsg(socket, &packet, MSG_NOSIGNAL) < 0 ? -errno : 0;
}

int shm_socket_receive(int socket, struct shm_message *message, int *file)
{
    struct iovec part = {message, sizeof *message};
    union control control;
    /* Not CMSG_SPACE, whose padding would let a second descriptor in. */
    struct msghdr packet = {.msg_iov = &part,
                            .msg_iovlen = 1,
                            .msg_control = &control,
                            .msg_controllen = CMSG_LEN(sizeof *file)};
    ssize_t length;

    /* A peer that left something unread causes one reset, ahead of what it had sent. */
    do
        length = recvmsg(socket, &packet, MSG_CMSG_CLOEXEC);
    while (length < 0 && errno == ECONNRESET);
    if (length < 0)
        return -errno;

    *file = packet.msg_flags & MSG_CTRUNC ? -EMFILE : -EBADF;
    if (CMSG_FIRSTHDR(&packet) && control.header.cmsg_type == SCM_RIGHTS)
        memcpy(file, CMSG_DATA(&control.header), sizeof *file);
    if (length != sizeof *message || packet.msg_flags & MSG_TRUNC) {
        if (*file >= 0)
            close(*file);
        return length ? -EPROTO : -EPIPE;
    }
    convert(message);
    return 0;
}
