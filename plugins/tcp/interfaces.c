/* Network interfaces as devices: "eth0", and "eth0:v6" where one has both kinds of address. */
#include "tcp.h"

#include "plugins/common/hash.h"

#include <errno.h>
#include <ifaddrs.h>
#include <limits.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A hash of the address's prefix. */
static uint64_t network_of(const struct ifaddrs *entry)
{
    bool v4 = entry->ifa_addr->sa_family == AF_INET;
    size_t at =
        v4 ? offsetof(struct sockaddr_in, sin_addr) : offsetof(struct sockaddr_in6, sin6_addr);
    size_t end = at + (v4 ? sizeof(struct in_addr) : sizeof(struct in6_addr));
    const uint8_t *address = (const uint8_t *)entry->ifa_addr;
    const uint8_t *mask = (const uint8_t *)entry->ifa_netmask;
    uint64_t hash = HASH_START;

    for (; mask && at < end; at++)
        hash = hash_add(hash, &(uint8_t){address[at] & mask[at]}, 1);
    return hash;
}

static bool listed(const struct tcp_interface *list, size_t count, const char *name, int family)
{
    for (size_t i = 0; i < count; i++)
        if (!strcmp(list[i].name, name) && (!family || list[i].address.any.sa_family == family))
            return true;
    return false;
}

static void add_family(const struct ifaddrs *entry, int family, struct tcp_interface *list,
                       size_t *count)
{
    for (; entry && *count < TCP_MAX_INTERFACES; entry = entry->ifa_next) {
        const union tcp_address *address = (const union tcp_address *)entry->ifa_addr;
        struct tcp_interface *next = &list[*count];

        if (!entry->ifa_addr || entry->ifa_addr->sa_family != family)
            continue;
        if (family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&address->v6.sin6_addr))
            continue;
        memset(next, 0, sizeof(*next));
        snprintf(next->name, sizeof(next->name), "%s%s", entry->ifa_name,
                 family == AF_INET6 && listed(list, *count, entry->ifa_name, AF_INET) ? ":v6" : "");
        if (listed(list, *count, next->name, 0))
            continue;
        memcpy(&next->address, address, tcp_address_size(address));
        next->network = network_of(entry);
        next->running = entry->ifa_flags & IFF_RUNNING;
        next->loopback = tcp_address_is_loopback(address);
        ++*count;
    }
}

fanwire_status tcp_interfaces(const struct fanwire_host *host,
                              struct tcp_interface list[TCP_MAX_INTERFACES], size_t *count)
{
    struct ifaddrs *all;

    *count = 0;
    if (getifaddrs(&all))
        return host->fail(host, FANWIRE_ERR_SYSTEM, "cannot list the network interfaces: %s",
                          strerror(errno));
    add_family(all, AF_INET, list, count);
    add_family(all, AF_INET6, list, count);
    freeifaddrs(all);
    return FANWIRE_OK;
}

static void sysfs_path(const char *interface, const char *file, char path[PATH_MAX])
{
    snprintf(path, PATH_MAX, "/sys/class/net/%.*s/%s", (int)strcspn(interface, ":"), interface,
             file);
}

static uint64_t bandwidth_of(const char *interface)
{
    char path[PATH_MAX], line[32];
    long megabits = 0;
    FILE *file;

    sysfs_path(interface, "speed", path);
    file = fopen(path, "re");
    if (!file)
        return 0;
    if (fgets(line, sizeof(line), file))
        megabits = strtol(line, NULL, 10);
    fclose(file);
    return megabits > 0 ? (uint64_t)megabits * 125000 : 0;
}

/* The innermost PCI address in the device's path, which for virtio is not its last part. */
static const char *pci_of(const char *interface, char resolved[PATH_MAX])
{
    char path[PATH_MAX], *slash;

    sysfs_path(interface, "device", path);
    if (!realpath(path, resolved))
        return NULL;
    while ((slash = strrchr(resolved, '/'))) {
        const char *part = slash + 1;

        if (strlen(part) == strlen("0000:3b:00.0") && part[4] == ':' && part[10] == '.')
            return part;
        *slash = '\0';
    }
    return NULL;
}

fanwire_status tcp_query(const struct fanwire_host *host, bool, fanwire_found_fn *found, void *list)
{
    struct tcp_interface interfaces[TCP_MAX_INTERFACES];
    size_t count;
    fanwire_status status = tcp_interfaces(host, interfaces, &count);

    if (status)
        return status;
    if (!count)
        return host->fail(host, FANWIRE_ERR_UNSUPPORTED,
                          "no interface has an address; try `ip link set lo up`");
    for (const struct tcp_interface *it = interfaces; it < interfaces + count; it++) {
        char resolved[PATH_MAX];
        struct fanwire_device device = {
            .size = sizeof(device),
            .name = it->name,
            .unusable = it->running ? NULL : "the link is down; see `ip link`",
            .pci = pci_of(it->name, resolved),
            .capabilities = it->loopback ? FANWIRE_CAP_SAME_HOST : 0,
            .priority = FANWIRE_PRIORITY_SOCKETS + it->loopback,
            .network = it->network,
            .bandwidth = bandwidth_of(it->name),
            .max_payload = TCP_MAX_PAYLOAD,
        };

        found(list, &device);
    }
    return FANWIRE_OK;
}
