/* The device, its workers and the table of entries. */
#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "shm.h"

static const struct fanwire_device memory = {
    .size = sizeof memory,
    .name = "memory",
    .capabilities = FANWIRE_CAP_SAME_HOST | FANWIRE_CAP_MAP,
    .priority = FANWIRE_PRIORITY_MEMORY,
    .max_payload = RING_MAX_PAYLOAD,
    .max_region = SIZE_MAX / 2,
};

static fanwire_status query(const struct fanwire_host *host, bool, fanwire_found_fn *found,
                            void *list)
{
    int file = shm_memfd_create(0);

    if (file < 0)
        return shm_fail(host, "cannot make a sealed memfd", file);
    close(file);
    found(list, &memory);
    return FANWIRE_OK;
}

static fanwire_status open_worker(const struct fanwire_host *host, const char *device,
                                  struct fanwire_worker **opened)
{
    if (!device || strcmp(device, memory.name) != 0)
        return host->fail(host, FANWIRE_ERR_INVALID, "the only device of shm is \"%s\"",
                          memory.name);

    int epoll = epoll_create1(EPOLL_CLOEXEC);

    if (epoll < 0)
        return shm_fail(host, "cannot make an epoll descriptor", -errno);
    *opened = malloc(sizeof **opened);
    if (!*opened) {
        close(epoll);
        return shm_fail(host, "cannot make a worker", -ENOMEM);
    }
    **opened = (struct fanwire_worker){.host = host, .epoll = epoll};
    return FANWIRE_OK;
}

static void close_worker(struct fanwire_worker *worker)
{
    close(worker->epoll);
    free(worker->eps);
    free(worker);
}

const struct fanwire_plugin fanwire_plugin = {
    .abi_major = FANWIRE_PLUGIN_ABI,
    .struct_size = sizeof fanwire_plugin,
    .name = "shm",
    .query = query,
    .open = open_worker,
    .close = close_worker,
    .ep_create = shm_ep_create,
    .ep_connect = shm_ep_connect,
    .ep_close = shm_ep_close,
    .send = shm_send,
    .poll = shm_poll,
    .arm = shm_arm,
    .mr_reg = shm_mr_reg,
    .mr_dereg = shm_mr_dereg,
    .rkey_export = shm_rkey_export,
    .rkey_import = shm_rkey_import,
    .rkey_release = shm_rkey_release,
    .rkey_maps = shm_rkey_maps,
};
