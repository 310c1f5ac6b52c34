/* Finding adapters and their ports, which are the devices: "mlx5_0:1". */
#include "ibverbs.h"

#include <errno.h>
#include <glob.h>
#include <ifaddrs.h>
#include <limits.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define MEMLOCK_CURE                                                                               \
    "raise the memlock limit (`ulimit -l`; memlock in /etc/security/limits.conf, LimitMEMLOCK in " \
    "systemd, --ulimit memlock=-1 in Docker)"

enum {
    NAME_SIZE = IBV_SYSFS_NAME_MAX + 8,
};

const struct fanwire_option ib_options[] = {
    {"FANWIRE_IBVERBS_GID_INDEX", FANWIRE_OPTION_NUMBER, "auto",
     "The entry of the port's GID table to use; auto prefers RoCE v2 and a routable address.",
     NULL},
    {"FANWIRE_IBVERBS_PKEY_INDEX", FANWIRE_OPTION_NUMBER, "0",
     "The entry of the port's partition table to use.", NULL},
    {"FANWIRE_IBVERBS_SERVICE_LEVEL", FANWIRE_OPTION_NUMBER, "0",
     "The InfiniBand service level, or the priority of RoCE frames: 0 to 15.", NULL},
    {"FANWIRE_IBVERBS_TRAFFIC_CLASS", FANWIRE_OPTION_NUMBER, "0",
     "The traffic class of RoCE packets, which is four times their DSCP: 0 to 255.", NULL},
    {"FANWIRE_IBVERBS_ACK_TIMEOUT", FANWIRE_OPTION_DURATION, "500ms",
     "How long the adapter waits before it sends a packet again, which it does six times.", NULL},
    {0},
};

static fanwire_status read_settings(const struct fanwire_host *host, struct ib_settings *settings)
{
    const uint64_t highest[] = {UINT8_MAX, UINT16_MAX, 15, UINT8_MAX, UINT64_MAX};
    uint64_t values[sizeof(highest) / sizeof(highest[0])];

    for (size_t i = 0; i < sizeof(highest) / sizeof(highest[0]); i++) {
        values[i] = host->number(host, ib_options[i].name);
        if (values[i] != FANWIRE_AUTO && values[i] > highest[i])
            return host->fail(host, FANWIRE_ERR_INVALID, "%s is %llu; expected 0 to %llu",
                              ib_options[i].name, (unsigned long long)values[i],
                              (unsigned long long)highest[i]);
    }
    *settings =
        (struct ib_settings){values[0], values[1], values[2], values[3], ib_ack_timeout(values[4])};
    return FANWIRE_OK;
}

static rlim_t memlock_limit(void)
{
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};

    getrlimit(RLIMIT_MEMLOCK, &limit);
    return limit.rlim_cur;
}

/* Explains why a verb failed. Queues are pinned like registrations, so any may hit the limit. */
fanwire_status ib_refused(const struct fanwire_host *host, const char *action, int error)
{
    rlim_t limit = memlock_limit();

    if ((error == ENOMEM || (error == EPERM && !limit)) && limit != RLIM_INFINITY)
        return host->fail(host, FANWIRE_ERR_NO_MEMORY,
                          "cannot %s within %llu KiB of locked memory; " MEMLOCK_CURE, action,
                          (unsigned long long)limit >> 10);
    return host->fail(host, error == ENOMEM ? FANWIRE_ERR_NO_MEMORY : FANWIRE_ERR_SYSTEM,
                      "cannot %s: %s", action, strerror(error));
}

/* The first two checks also keep libibverbs from printing warnings of its own. */
static fanwire_status list_adapters(const struct fanwire_host *host, struct ibv_device ***adapters)
{
    glob_t nodes;
    bool present = !glob("/sys/class/infiniband_verbs/uverbs*", GLOB_NOSORT, NULL, &nodes);

    globfree(&nodes);
    if (!present)
        return host->fail(host, FANWIRE_ERR_UNSUPPORTED,
                          "this machine has no RDMA device; if it has an adapter, load its driver "
                          "and ib_uverbs");
    if (geteuid() && memlock_limit() <= 32 << 10)
        return ib_refused(host, "use RDMA", ENOMEM);

    /* Kernels before 5.12 let a fork take registered pages away from the parent. */
    if (ibv_is_fork_initialized() == IBV_FORK_DISABLED && ibv_fork_init())
        host->log(host, FANWIRE_LOG_INFO,
                  "memory was registered before Fanwire started, so fork() is not safe during "
                  "transfers; set RDMAV_FORK_SAFE=1");

    *adapters = ibv_get_device_list(NULL);
    if (!*adapters)
        return ib_refused(host, "list the RDMA devices", errno);
    if (**adapters)
        return FANWIRE_OK;
    ibv_free_device_list(*adapters);
    *adapters = NULL;
    return host->fail(host, FANWIRE_ERR_UNSUPPORTED,
                      "libibverbs can use none of the RDMA devices; install ibverbs-providers, and "
                      "in a container pass /dev/infiniband in");
}

static int find_gid(struct ibv_context *context, uint64_t wanted_index, struct ib_port *port)
{
    /* The table covers every port, some perhaps longer, and the query fails unless all of it fits.
     */
    size_t capacity = ((size_t)port->link.gid_tbl_len + UINT8_MAX) * port->adapter.phys_port_cnt;
    struct ibv_gid_entry *table = calloc(capacity, sizeof(*table));
    const struct ibv_gid_entry *gid = NULL;
    ssize_t count = table ? ibv_query_gid_table(context, table, capacity, 0) : -ENOMEM;

    if (count > 0)
        gid = ib_choose_gid(table, count, port->number, wanted_index);
    port->has_gid = gid;
    if (gid)
        port->gid = *gid;
    free(table);
    return count < 0 ? (int)-count : 0;
}

/* Fills in what can change while the adapter is open. Returns NULL, or why it is unusable. */
static const char *probe(struct ibv_context *context, const struct ib_settings *settings,
                         struct ib_port *port)
{
    if (ibv_query_port(context, port->number, &port->link))
        return "the driver does not describe the port; see `dmesg`";
    if (port->transport == IBV_TRANSPORT_IB && find_gid(context, settings->gid_index, port))
        return "the driver does not list the port's GIDs; see `dmesg`";
    return ib_unusable(port, settings);
}

/* Returns NULL, with errno set, if it cannot be opened. */
static struct ibv_context *open_adapter(struct ibv_device *adapter, struct ib_port *port)
{
    struct ibv_context *context = ibv_open_device(adapter);
    int error;

    if (!context)
        return NULL;
    port->transport = adapter->transport_type;
    error = ibv_query_device(context, &port->adapter);
    if (!error)
        return context;
    ibv_close_device(context);
    errno = error;
    return NULL;
}

/* The prefix of the interface that has this GID for an address, and otherwise a subnet's. */
static unsigned prefix_bits(const union ibv_gid *gid)
{
    bool v4 = ib_gid_is_ipv4(gid);
    size_t size = v4 ? sizeof(struct in_addr) : sizeof(struct in6_addr);
    size_t at =
        v4 ? offsetof(struct sockaddr_in, sin_addr) : offsetof(struct sockaddr_in6, sin6_addr);
    unsigned bits = v4 ? 120 : 64;
    struct ifaddrs *all;

    if (getifaddrs(&all))
        return bits;
    for (const struct ifaddrs *it = all; it; it = it->ifa_next) {
        if (!it->ifa_addr || !it->ifa_netmask ||
            it->ifa_addr->sa_family != (v4 ? AF_INET : AF_INET6) ||
            memcmp((uint8_t *)it->ifa_addr + at, gid->raw + sizeof(*gid) - size, size) != 0)
            continue;
        bits = 8 * (sizeof(*gid) - size);
        for (size_t i = 0; i < size; i++)
            bits += __builtin_popcount(((uint8_t *)it->ifa_netmask)[at + i]);
    }
    freeifaddrs(all);
    return bits;
}

static const char *pci_of(const struct ibv_device *adapter, char resolved[PATH_MAX])
{
    char path[PATH_MAX];
    const char *last;

    snprintf(path, sizeof(path), "%s/device", adapter->ibdev_path);
    if (!realpath(path, resolved))
        return NULL;
    last = basename(resolved);
    return strchr(last, ':') && !last[strspn(last, "0123456789abcdef:.")] ? last : NULL;
}

static void describe(const struct ib_port *port, struct fanwire_device *device)
{
    device->bandwidth = device->unusable ? 0 : ib_bandwidth(&port->link);
    device->priority = ib_priority(device->bandwidth);
    device->network = device->unusable ? 0 : ib_network(&port->gid, prefix_bits(&port->gid.gid));
    device->max_transfer =
        port->link.max_msg_sz < IB_MAX_TRANSFER ? port->link.max_msg_sz : IB_MAX_TRANSFER;
    device->max_region = port->adapter.max_mr_size;
}

static void report_ports(struct ibv_device *adapter, const struct ib_settings *settings,
                         fanwire_found_fn *found, void *list)
{
    char name[NAME_SIZE], pci[PATH_MAX], why[160];
    struct fanwire_device device = {
        .size = sizeof(device),
        .name = ibv_get_device_name(adapter),
        .pci = pci_of(adapter, pci),
        .capabilities = FANWIRE_CAP_WRITE | FANWIRE_CAP_READ | FANWIRE_CAP_NOTICE,
        .priority = FANWIRE_PRIORITY_RDMA,
        .max_payload = IB_MAX_PAYLOAD,
    };
    struct ib_port port = {};
    struct ibv_context *context = open_adapter(adapter, &port);

    if (!context) {
        snprintf(why, sizeof(why), "it cannot be opened (%s); check access to /dev/infiniband/%s",
                 strerror(errno), adapter->dev_name);
        device.unusable = why;
        found(list, &device);
        return;
    }
    for (int number = 1; number <= port.adapter.phys_port_cnt; number++) {
        port.number = number;
        snprintf(name, sizeof(name), "%s:%d", ibv_get_device_name(adapter), number);
        device.name = name;
        device.unusable = probe(context, settings, &port);
        describe(&port, &device);
        found(list, &device);
    }
    ibv_close_device(context);
}

fanwire_status ib_query(const struct fanwire_host *host, bool, fanwire_found_fn *found, void *list)
{
    struct ibv_device **adapters = NULL;
    struct ib_settings settings = {};
    fanwire_status status = read_settings(host, &settings);

    if (!status)
        status = list_adapters(host, &adapters);
    if (!adapters)
        return status;
    for (struct ibv_device **adapter = adapters; *adapter; adapter++)
        report_ports(*adapter, &settings, found, list);
    ibv_free_device_list(adapters);
    return FANWIRE_OK;
}

/* A port's state, LID, MTU and GIDs change under a running process. */
fanwire_status ib_refresh_port(struct fanwire_worker *worker)
{
    const char *why = probe(worker->context, &worker->settings, &worker->port);

    return why ? worker->host->fail(worker->host, FANWIRE_ERR_UNSUPPORTED, "%s", why) : FANWIRE_OK;
}

/* The number of the port if `name` is one of this adapter's, and otherwise 0. */
static uint8_t port_named(struct ibv_device *adapter, const char *name)
{
    const char *own = ibv_get_device_name(adapter);
    size_t length = strlen(own);
    unsigned long number;
    char *end;

    if (strncmp(name, own, length) != 0 || name[length] != ':')
        return 0;
    number = strtoul(name + length + 1, &end, 10);
    return *end || number > UINT8_MAX ? 0 : number;
}

/* Sets the worker's settings, context and port. */
fanwire_status ib_open_port(struct fanwire_worker *worker, const char *name)
{
    const struct fanwire_host *host = worker->host;
    struct ibv_device **adapters = NULL, **adapter;
    fanwire_status status = read_settings(host, &worker->settings);

    if (!status)
        status = list_adapters(host, &adapters);
    if (!adapters)
        return status;
    for (adapter = adapters; *adapter; adapter++)
        if ((worker->port.number = port_named(*adapter, name)))
            break;
    if (!*adapter)
        status = host->fail(host, FANWIRE_ERR_INVALID,
                            "no RDMA port is called \"%s\"; `fanwire info` lists them", name);
    else if (!(worker->context = open_adapter(*adapter, &worker->port)))
        status = ib_refused(host, "open the adapter", errno);
    else
        status = ib_refresh_port(worker);
    ibv_free_device_list(adapters);
    return status;
}
