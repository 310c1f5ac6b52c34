#include "locality.h"

#include <hwloc.h>
#include <hwloc/glibc-sched.h>
#include <hwloc/linux.h>
#include <unistd.h>

void fw_locality_init(struct fw_locality *locality)
{
    *locality = (struct fw_locality){};
    locality->bound = !sched_getaffinity(0, sizeof(locality->binding), &locality->binding) &&
                      CPU_COUNT(&locality->binding) < sysconf(_SC_NPROCESSORS_ONLN);
}

void fw_locality_free(struct fw_locality *locality)
{
    hwloc_bitmap_free(locality->processors);
    if (locality->topology)
        hwloc_topology_destroy(locality->topology);
}

/*
 * Discovering the PCI tree is slow, and the kernel has the answer for each device. So that
 * component is left out, while the devices of a recorded topology (HWLOC_XMLFILE) are kept.
 */
static bool load(struct fw_locality *locality)
{
    hwloc_topology_t topology;

    if (locality->tried)
        return locality->topology;
    locality->tried = true;
    if (!(locality->processors = hwloc_bitmap_alloc()) || hwloc_topology_init(&topology))
        return false;
    hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
    hwloc_topology_set_type_filter(topology, HWLOC_OBJ_PCI_DEVICE, HWLOC_TYPE_FILTER_KEEP_ALL);
    hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "pci");
    hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "linuxio");
    if (hwloc_topology_load(topology)) {
        hwloc_topology_destroy(topology);
        return false;
    }
    locality->topology = topology;
    hwloc_cpuset_from_glibc_sched_affinity(topology, locality->processors, &locality->binding,
                                           sizeof(locality->binding));
    return true;
}

/* Returns the processors beside a device, to be freed; or NULL. */
static hwloc_cpuset_t beside(struct fw_locality *locality, const char *pci)
{
    hwloc_cpuset_t processors;
    hwloc_obj_t device;
    char path[128];

    if (!pci || !load(locality))
        return NULL;
    if ((device = hwloc_get_pcidev_by_busidstring(locality->topology, pci)))
        return hwloc_bitmap_dup(hwloc_get_non_io_ancestor_obj(locality->topology, device)->cpuset);
    snprintf(path, sizeof(path), "/sys/bus/pci/devices/%s/local_cpus", pci);
    processors = hwloc_bitmap_alloc();
    if (processors && !hwloc_linux_read_path_as_cpumask(path, processors) &&
        !hwloc_bitmap_iszero(processors))
        return processors;
    hwloc_bitmap_free(processors);
    return NULL;
}

static bool share_a_package(const struct fw_locality *locality, hwloc_const_cpuset_t processors)
{
    hwloc_obj_t package = NULL;

    while ((package = hwloc_get_next_obj_covering_cpuset_by_type(locality->topology, processors,
                                                                 HWLOC_OBJ_PACKAGE, package)))
        if (hwloc_bitmap_intersects(package->cpuset, locality->processors))
            return true;
    return false;
}

enum fw_distance fw_locality_distance(struct fw_locality *locality, const char *pci)
{
    hwloc_cpuset_t processors = locality->bound ? beside(locality, pci) : NULL;
    enum fw_distance distance = FW_ANYWHERE;

    if (processors && hwloc_bitmap_isincluded(locality->processors, processors))
        distance = FW_NEAR;
    else if (processors && !hwloc_bitmap_intersects(locality->processors, processors))
        distance = share_a_package(locality, processors) ? FW_PACKAGE : FW_FAR;
    hwloc_bitmap_free(processors);
    return distance;
}

bool fw_locality_describe(struct fw_locality *locality, const char *pci, char nodes[FW_LIST_SIZE],
                          char processors[FW_LIST_SIZE])
{
    hwloc_cpuset_t cpuset = beside(locality, pci);
    hwloc_nodeset_t nodeset = hwloc_bitmap_alloc();
    bool known = cpuset && nodeset && !hwloc_cpuset_to_nodeset(locality->topology, cpuset, nodeset);

    if (known) {
        hwloc_bitmap_list_snprintf(nodes, FW_LIST_SIZE, nodeset);
        hwloc_bitmap_list_snprintf(processors, FW_LIST_SIZE, cpuset);
    }
    hwloc_bitmap_free(cpuset);
    hwloc_bitmap_free(nodeset);
    return known;
}

/* Not strict, so a full node gives way to another; and where binding is refused, first touch
 * decides. */
void fw_locality_place(struct fw_locality *locality, void *address, size_t length)
{
    if (locality->bound && load(locality) &&
        hwloc_get_nbobjs_by_type(locality->topology, HWLOC_OBJ_NUMANODE) > 1)
        hwloc_set_area_membind(locality->topology, address, length, locality->processors,
                               HWLOC_MEMBIND_BIND, 0);
}

/*
 * The sum of the id's digits in base `count`. Unlike its last digit alone, that also spreads the
 * ranks of a host when they were dealt round-robin.
 */
unsigned fw_locality_spread(uint32_t id, unsigned count)
{
    unsigned sum = 0;

    for (; id && count > 1; id /= count)
        sum += id % count;
    return sum % count;
}
