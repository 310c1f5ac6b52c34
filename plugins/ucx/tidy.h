/*
 * UCX opens descriptors that survive an exec, and starts a thread that would take the host's
 * signals. A call that may do either goes between ucx_tidy_begin and ucx_tidy_end.
 */
#ifndef UCX_TIDY_H
#define UCX_TIDY_H

#include "plugins/common/descriptors.h"

#include <signal.h>
#include <sys/socket.h>

struct ucx_tidy {
    struct descriptors before;
    sigset_t mask;
};

struct ucx_listener {
    struct sockaddr_storage address;
    socklen_t length; /* 0 if there is none */
};

void ucx_tidy_begin(struct ucx_tidy *tidy);
/* Stores the address of a socket that has begun to listen meanwhile, unless `listener` is NULL. */
void ucx_tidy_end(const struct ucx_tidy *tidy, struct ucx_listener *listener);
/* For the connections that UCX's thread has accepted since. */
void ucx_tidy_accepted(struct ucx_listener *listener);

#endif
