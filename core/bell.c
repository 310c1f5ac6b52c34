#include "bell.h"
#include "base.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

fanwire_status fw_bell_watch(struct fw_bell *bell, int fd)
{
    if (epoll_ctl(bell->epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN}))
        return fw_fail(FANWIRE_ERR_SYSTEM, "cannot watch a descriptor: %s", strerror(errno));
    return FANWIRE_OK;
}

fanwire_status fw_bell_watch_worker(struct fw_bell *bell, const struct fanwire_plugin *plugin,
                                    struct fanwire_worker *worker)
{
    int fd = -1;

    if (!plugin->arm)
        return FANWIRE_OK;
    plugin->arm(worker, &fd);
    return fw_bell_watch(bell, fd);
}

fanwire_status fw_bell_open(struct fw_bell *bell)
{
    bell->open = true;
    bell->epoll = epoll_create1(EPOLL_CLOEXEC);
    bell->event = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (bell->epoll < 0 || bell->event < 0)
        return fw_fail(FANWIRE_ERR_SYSTEM, "cannot make a descriptor to wait on: %s",
                       strerror(errno));
    return fw_bell_watch(bell, bell->event);
}

void fw_bell_close(struct fw_bell *bell)
{
    if (bell->open && bell->epoll >= 0)
        close(bell->epoll);
    if (bell->open && bell->event >= 0)
        close(bell->event);
}

void fw_bell_ring(struct fw_bell *bell)
{
    if (!atomic_exchange(&bell->rung, true))
        eventfd_write(bell->event, 1);
}

void fw_bell_reset(struct fw_bell *bell)
{
    eventfd_t count;

    if (bell->rung && !eventfd_read(bell->event, &count))
        bell->rung = false;
}
