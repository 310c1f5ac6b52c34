#include "layout.h"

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

bool fw_layout_init(struct fw_layout *layout, const struct fw_lineup *lineup,
                    const struct fw_seat *self)
{
    struct fw_circle *leaders = &layout->circles[FW_BETWEEN_HOSTS];
    struct fw_circle *locals = &layout->circles[FW_WITHIN_HOST];
    const struct fw_seat *seats = lineup->seats;
    uint32_t *order, count = 0, run = 0, rank = self - seats;

    *layout = (struct fw_layout){.parent = FANWIRE_NOBODY, .ring = true};
    if (!fw_seat_is_healthy(self)) {
        leaders->rank = locals->rank = FANWIRE_NOBODY;
        layout->parent = seats[0].id;
        return true;
    }
    order = leaders->ids = calloc(lineup->count, sizeof(uint32_t));
    locals->ids = calloc(lineup->count, sizeof(uint32_t));
    if (!order || !locals->ids)
        return false;
    for (uint32_t i = 0; i < lineup->count; i++) {
        if (!fw_seat_is_healthy(&seats[i]))
            continue;
        order[count++] = i;
        if (seats[i].host == self->host) {
            locals->ids[locals->count++] = i;
            layout->ring &= seats[i].can_map;
        }
    }
    qsort_r(order, count, sizeof(*order), compare_by_host, (void *)seats);
    for (uint32_t i = 0; i < count; i++) {
        if (!i || seats[order[i]].host != seats[order[leaders->count - 1]].host) {
            order[leaders->count++] = order[i];
            run = 0;
        }
        layout->largest_host = fw_max(layout->largest_host, ++run);
    }
    qsort(order, leaders->count, sizeof(*order), fw_compare_ids);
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
