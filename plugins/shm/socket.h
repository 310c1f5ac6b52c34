/* An endpoint's abstract Unix socket, and the few messages that pass over it. */
#ifndef SHM_SOCKET_H
#define SHM_SOCKET_H

#include <fanwire/plugin.h>

/* Changes with the messages and with the layout of the rings. */
enum { SHM_VERSION = 1 };

struct shm_name {
    uint8_t random[16];
};

enum shm_message_kind {
    SHM_HELLO = 1, /* from the active side: `token`, and the file of the rings */
    SHM_WELCOME,   /* the answer */
    SHM_DOORBELL,  /* look at the rings */
    SHM_GRANT,     /* a region: `key`, `rights`, `offset`, `length` and its file */
};

struct shm_message {
    uint32_t kind;
    uint32_t rights;
    uint64_t key;
    uint64_t offset;
    uint64_t length;
    uint8_t token[FANWIRE_TOKEN_SIZE];
};

/* None of these blocks. All return a negative errno on failure, and -EAGAIN for "not yet". */

/* Returns a socket that holds the name. It can go on to listen or to dial. */
int shm_socket_open(const struct shm_name *name);

/* -EACCES if the listener belongs to another user. */
int shm_socket_dial(int socket, const struct shm_name *peer);

/* Returns the next connection if it is this user's and from `peer`; else hangs up: -EACCES. */
int shm_socket_accept(int listener, const struct shm_name *peer);

/* Sends the descriptor `file` along, unless it is -1. */
int shm_socket_send(int socket, const struct shm_message *message, int file);

/*
 * Sets *file to a descriptor for the caller to close, to -EBADF if none was sent, or to -EMFILE if
 * there was no room for it. Returns -EPIPE after the peer's last message and -EPROTO for a bad one.
 */
int shm_socket_receive(int socket, struct shm_message *message, int *file);

#endif
