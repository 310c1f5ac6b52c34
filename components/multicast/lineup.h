/* Who takes part in a stream during one epoch, and in which state. Pure data. */
#ifndef FW_LINEUP_H
#define FW_LINEUP_H

#include "core/wire.h"

struct fw_seat {
    uint32_t id;
    uint32_t nonce; /* tells the member's group from others of that number */
    uint64_t host, incarnation;
    uint8_t state; /* enum fanwire_member_state */
    int8_t cause;  /* why it has gone: a fanwire_status */
    bool can_map;
    bool joined; /* after the start, so that earlier objects were not meant for it */

    /* The sender's notes, which do not travel. */
    uint8_t age;          /* epochs since it went */
    uint8_t strikes;      /* live members that it has accused */
    uint8_t demotions;    /* times that it has been set aside */
    bool calls : 1;       /* it watches the sender directly */
    bool unreachable : 1; /* its peer was found gone when it was needed */
};

enum { FW_SEAT_SIZE = 27 }; /* on the wire */

struct fw_lineup {
    uint32_t count;
    struct fw_seat *seats; /* the sender's is the first */
    uint32_t *by_id;       /* their places, in order of id */
};

static inline bool fw_seat_is_live(const struct fw_seat *seat)
{
    return seat && seat->state <= FANWIRE_MEMBER_LAGGING;
}

static inline bool fw_seat_is_healthy(const struct fw_seat *seat)
{
    return seat && seat->state == FANWIRE_MEMBER_HEALTHY;
}

static inline void fw_seat_vacate(struct fw_seat *seat, fanwire_status cause)
{
    seat->cause = (int8_t)(cause == FANWIRE_ERR_CANCELLED ? FANWIRE_ERR_PEER_LEFT : cause);
    seat->state =
        seat->cause == FANWIRE_ERR_PEER_LEFT ? FANWIRE_MEMBER_LEFT : FANWIRE_MEMBER_FAILED;
}

void fw_seat_write(struct fw_writer *out, const struct fw_seat *seat);
struct fw_seat fw_seat_read(struct fw_reader *in);

/* Each returns false if memory is short or the seats are malformed. Free the lineup either way. */
bool fw_lineup_read(struct fw_lineup *lineup, struct fw_reader *in);
/* After seats have been filled in or moved. */
bool fw_lineup_index(struct fw_lineup *lineup);

/* Adds a seat with a new id, and moves the others in memory. NULL if memory is short. */
struct fw_seat *fw_lineup_append(struct fw_lineup *lineup, const struct fw_seat *seat);
struct fw_seat *fw_lineup_find(const struct fw_lineup *lineup, uint32_t id);
void fw_lineup_write(struct fw_writer *out, const struct fw_lineup *lineup);
void fw_lineup_free(struct fw_lineup *lineup);

#endif
