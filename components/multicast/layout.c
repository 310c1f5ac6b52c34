#include "layout.h"

enum : uint32_t { GAP = UINT32_MAX, UNUSED = GAP - 1 };

static int compare_by_host(const void *first, const void *second, void *argument)
{
    const struct fw_seat *seats = argument;
    uint64_t a = seats[*(const uint32_t *)first].host, b = seats[*(const uint32_t *)second].host;

    return a == b ? fw_compare_ids(first, second) : a < b ? -1 : 1;
}

static void add_binomial_edges(struct fw_layout *layout, const struct fw_circle *circle)
{
    uint32_t bit = 1;

    while (bit <= circle->rank)
        bit *= 2;
    if (circle->rank)
        layout->parent = circle->ids[circle->rank - bit / 2];
    for (; circle->rank + bit < circle->count; bit *= 2)
        layout->children[layout->child_count++] = circle->ids[circle->rank + bit];
}

/* A frame into shared memory costs far less than a hop, which may have to wait for a processor. */
static void add_wide_edges(struct fw_layout *layout, const struct fw_circle *circle)
{
    uint32_t first = circle->rank * FW_WIDE_TREE + 1;

    if (circle->rank)
        layout->parent = circle->ids[(circle->rank - 1) / FW_WIDE_TREE];
    for (uint32_t i = first; i < fw_min(first + FW_WIDE_TREE, circle->count); i++)
        layout->children[layout->child_count++] = circle->ids[i];
}

/* Turns a circle of indices into one of ids, and adds our edges of its tree. */
static void join(struct fw_layout *layout, struct fw_circle *circle, const struct fw_seat *seats,
                 uint32_t rank, bool wide)
{
    circle->rank = FANWIRE_NOBODY;
    for (uint32_t i = 0; i < circle->count; i++) {
        if (circle->ids[i] == rank)
            circle->rank = i;
        circle->ids[i] = seats[circle->ids[i]].id;
    }
    if (circle->rank != FANWIRE_NOBODY)
        (wide ? add_wide_edges : add_binomial_edges)(layout, circle);
}

/*
 * The last members move into the gaps. Closing up instead would give most members new neighbours,
 * and all those connections would be made just when the group is in trouble.
 */
static void fill_gaps(struct fw_circle *circle)
{
    for (uint32_t i = 0; i < circle->count; i++)
        while (i < circle->count && circle->ids[i] == GAP)
            circle->ids[i] = circle->ids[--circle->count];
}

/* A host's place is that of its first seat. `order` is room for as many indices as seats. */
static void find_leaders(struct fw_layout *layout, const struct fw_lineup *lineup, uint32_t *order)
{
    struct fw_circle *leaders = &layout->circles[FW_BETWEEN_HOSTS];
    const struct fw_seat *seats = lineup->seats;
    uint32_t first = 0, healthy = 0;

    for (uint32_t i = 0; i < lineup->count; i++)
        order[i] = i;
    qsort_r(order, lineup->count, sizeof(*order), compare_by_host, (void *)seats);
    for (uint32_t i = 0; i < lineup->count; i++) {
        uint32_t at = order[i];

        if (!i || seats[at].host != seats[first].host) {
            first = at;
            healthy = 0;
        }
        leaders->ids[at] = at == first ? GAP : UNUSED;
        if (fw_seat_is_healthy(&seats[at]) && !healthy++)
            leaders->ids[first] = at;
        layout->largest_host = fw_max(layout->largest_host, healthy);
    }
    for (uint32_t i = 0; i < lineup->count; i++)
        if (leaders->ids[i] != UNUSED)
            leaders->ids[leaders->count++] = leaders->ids[i];
    fill_gaps(leaders);
}

static void find_locals(struct fw_layout *layout, const struct fw_lineup *lineup, uint64_t host)
{
    struct fw_circle *locals = &layout->circles[FW_WITHIN_HOST];

    for (uint32_t i = 0; i < lineup->count; i++) {
        const struct fw_seat *seat = &lineup->seats[i];
        bool healthy = fw_seat_is_healthy(seat);

        if (seat->host != host || !(healthy || locals->count))
            continue;
        locals->ids[locals->count++] = healthy ? i : GAP;
        layout->ring &= seat->can_map || !healthy;
    }
    fill_gaps(locals);
}

bool fw_layout_init(struct fw_layout *layout, const struct fw_lineup *lineup,
                    const struct fw_seat *self)
{
    struct fw_circle *leaders = &layout->circles[FW_BETWEEN_HOSTS];
    struct fw_circle *locals = &layout->circles[FW_WITHIN_HOST];
    const struct fw_seat *seats = lineup->seats;
    uint32_t rank = self - seats;

    *layout = (struct fw_layout){.parent = FANWIRE_NOBODY, .ring = true};
    if (!fw_seat_is_healthy(self)) {
        leaders->rank = locals->rank = FANWIRE_NOBODY;
        layout->parent = seats[0].id;
        return true;
    }
    leaders->ids = calloc(lineup->count, sizeof(uint32_t));
    locals->ids = calloc(lineup->count, sizeof(uint32_t));
    if (!leaders->ids || !locals->ids)
        return false;
    find_leaders(layout, lineup, locals->ids);
    find_locals(layout, lineup, self->host);
    join(layout, leaders, seats, rank, false);
    join(layout, locals, seats, rank, layout->ring);
    return true;
}

void fw_layout_free(struct fw_layout *layout)
{
    for (int level = 0; level < FW_LEVELS; level++)
        free(layout->circles[level].ids);
    *layout = (struct fw_layout){.parent = FANWIRE_NOBODY};
}
