/*
 * Where a member stands among the healthy ones. A host's first member is its leader. Blocks pass
 * among the leaders, and from each leader to the rest of its host, so every byte enters a host
 * once.
 */
#ifndef FW_LAYOUT_H
#define FW_LAYOUT_H

#include "lineup.h"

enum fw_level { FW_BETWEEN_HOSTS, FW_WITHIN_HOST, FW_LEVELS };

/* The members at one level, starting with the one that gets the data first. */
struct fw_circle {
    uint32_t *ids;
    uint32_t count;
    uint32_t rank; /* FANWIRE_NOBODY if we are not one of them */
};

enum { FW_MAX_NEIGHBOURS = 17 + 1, FW_WIDE_TREE = 32, FW_MAX_CHILDREN = 17 + FW_WIDE_TREE };

struct fw_layout {
    struct fw_circle circles[FW_LEVELS];
    bool ring; /* this host's members can all map their leader's memory */
    uint32_t largest_host;

    /* The tree for announcements and acknowledgements: binomial at each level, or wide with a ring.
     */
    uint32_t parent; /* FANWIRE_NOBODY at the sender */
    uint32_t children[FW_MAX_CHILDREN];
    unsigned child_count;
};

/*
 * A laggard is in no circle, and its parent is the sender. Returns false if memory is short; free
 * the layout either way.
 */
bool fw_layout_init(struct fw_layout *layout, const struct fw_lineup *lineup,
                    const struct fw_seat *self);
void fw_layout_free(struct fw_layout *layout);

#endif
