#include "lineup.h"

enum { CAN_MAP = 1 << 0, JOINED = 1 << 1 };

/* The live ones, and those that have lately gone. */
enum { MAX_SEATS = 2 * FANWIRE_MAX_MEMBERS };

void fw_seat_write(struct fw_writer *out, const struct fw_seat *seat)
{
    fw_write32(out, seat->id);
    fw_write32(out, seat->nonce);
    fw_write64(out, seat->host);
    fw_write64(out, seat->incarnation);
    fw_write8(out, seat->state);
    fw_write_status(out, seat->cause);
    fw_write8(out, (seat->can_map ? CAN_MAP : 0) | (seat->joined ? JOINED : 0));
}

struct fw_seat fw_seat_read(struct fw_reader *in)
{
    struct fw_seat seat = {};
    unsigned flags;

    seat.id = fw_read32(in);
    seat.nonce = fw_read32(in);
    seat.host = fw_read64(in);
    seat.incarnation = fw_read64(in);
    seat.state = fw_read8(in);
    seat.cause = (int8_t)fw_read_status(in);
    flags = fw_read8(in);
    seat.can_map = flags & CAN_MAP;
    seat.joined = flags & JOINED;
    in->bad |= seat.id == FANWIRE_NOBODY || seat.state > FANWIRE_MEMBER_FAILED ||
               (fw_seat_is_live(&seat) ? !seat.nonce : seat.cause >= 0);
    return seat;
}

void fw_lineup_write(struct fw_writer *out, const struct fw_lineup *lineup)
{
    fw_write32(out, lineup->count);
    for (uint32_t i = 0; i < lineup->count; i++)
        fw_seat_write(out, &lineup->seats[i]);
}

bool fw_lineup_read(struct fw_lineup *lineup, struct fw_reader *in)
{
    uint32_t count = fw_read32(in);

    *lineup = (struct fw_lineup){};
    if (!count || count > MAX_SEATS || count > in->left / FW_SEAT_SIZE ||
        !(lineup->seats = malloc(count * sizeof(*lineup->seats))))
        return false;
    while (lineup->count < count)
        lineup->seats[lineup->count++] = fw_seat_read(in);
    return !in->bad && fw_seat_is_healthy(lineup->seats) && fw_lineup_index(lineup);
}

static int compare_places(const void *a, const void *b, void *argument)
{
    const struct fw_seat *seats = argument;

    return fw_compare_ids(&seats[*(const uint32_t *)a].id, &seats[*(const uint32_t *)b].id);
}

bool fw_lineup_index(struct fw_lineup *lineup)
{
    uint32_t *by_id = realloc(lineup->by_id, lineup->count * sizeof(*by_id));

    if (!by_id)
        return false;
    lineup->by_id = by_id;
    for (uint32_t i = 0; i < lineup->count; i++)
        by_id[i] = i;
    qsort_r(by_id, lineup->count, sizeof(*by_id), compare_places, lineup->seats);
    for (uint32_t i = 1; i < lineup->count; i++)
        if (lineup->seats[by_id[i]].id == lineup->seats[by_id[i - 1]].id)
            return false;
    return true;
}

/* How many seats have a lower id. */
static uint32_t count_below(const struct fw_lineup *lineup, uint32_t id)
{
    uint32_t low = 0, high = lineup->count;

    while (low < high) {
        uint32_t middle = low + (high - low) / 2;

        if (lineup->seats[lineup->by_id[middle]].id < id)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct fw_seat *fw_lineup_find(const struct fw_lineup *lineup, uint32_t id)
{
    uint32_t at = count_below(lineup, id);
    struct fw_seat *seat = at < lineup->count ? &lineup->seats[lineup->by_id[at]] : NULL;

    return seat && seat->id == id ? seat : NULL;
}

struct fw_seat *fw_lineup_append(struct fw_lineup *lineup, const struct fw_seat *seat)
{
    uint32_t count = lineup->count, at = count_below(lineup, seat->id), *by_id;
    struct fw_seat *seats;

    if (count == MAX_SEATS || !(seats = realloc(lineup->seats, (count + 1) * sizeof(*seats))))
        return NULL;
    lineup->seats = seats;
    if (!(by_id = realloc(lineup->by_id, (count + 1) * sizeof(*by_id))))
        return NULL;
    lineup->by_id = by_id;
    memmove(&by_id[at + 1], &by_id[at], (count - at) * sizeof(*by_id));
    by_id[at] = lineup->count++;
    seats[count] = *seat;
    return &seats[count];
}

void fw_lineup_free(struct fw_lineup *lineup)
{
    free(lineup->seats);
    free(lineup->by_id);
    *lineup = (struct fw_lineup){};
}
