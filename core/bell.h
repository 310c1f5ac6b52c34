/* One descriptor to sleep on: readable when a worker has events, or when some thread has rung. */
#ifndef FW_BELL_H
#define FW_BELL_H

#include <fanwire/plugin.h>
#include <stdatomic.h>

struct fw_bell {
    int epoll, event;
    bool open;
    atomic_bool rung;
};

fanwire_status fw_bell_open(struct fw_bell *bell);
/* A zeroed bell may be closed. */
void fw_bell_close(struct fw_bell *bell);

fanwire_status fw_bell_watch(struct fw_bell *bell, int fd);
fanwire_status fw_bell_watch_worker(struct fw_bell *bell, const struct fanwire_plugin *plugin,
                                    struct fanwire_worker *worker);

/* Costs a system call only the first time after a reset. */
void fw_bell_ring(struct fw_bell *bell);

/* A ring during the reset may be swallowed, so look for work after it, not before. */
void fw_bell_reset(struct fw_bell *bell);

#endif
