/*
 * Starts libfabric before main. Tests that fork hundreds of processes preload this, since each
 * would otherwise spend a third of a second while libfabric reads the kernel's symbols.
 */
#include <rdma/fabric.h>

[[gnu::constructor]] static void start(void)
{
    struct fi_info *list;

    if (!fi_getinfo(fi_version(), NULL, NULL, 0, NULL, &list))
        fi_freeinfo(list);
}
