/* Receiving frames: the host's `place` and `hold`, and the comparison with what was sent. */
#include "side.h"

enum {
    MARGIN = 32,
    DROPPED_RUN = 700,
    MAX_EMPTY_RUN = 4096,
};

/* A frame whose payload has been asked about, and which has yet to be reported. */
struct arrival {
    TAILQ_ENTRY(arrival) entry;
    uint64_t index;
    size_t size;      /* of `bytes` */
    uint8_t *payload; /* NULL if `hold` declined it */
    uint8_t bytes[];
};

/*
 * With side.piece, each answer of `place` lies in one of two slots, which take turns. When the
 * answer lapses its bytes move on to the arrival, and both slots must hold nothing else.
 */
static struct {
    uint8_t *slots, *answer, *home;
    size_t size, length;
    bool turn;
} piece;

/* Unfinished payloads of endpoints that have closed. They are blank, and must stay so. */
static struct arrivals lapsed = TAILQ_HEAD_INITIALIZER(lapsed);

static bool is_frame(const struct link *link, uint64_t index, const struct fanwire_frame *frame)
{
    struct shape shape = shape_of(link, index);

    return frame->header_length == shape.header && frame->payload_length == shape.payload &&
           pattern_match(frame->header, shape.header, ~seed_of(link, index), 0) == shape.header;
}

static void require_frame(const struct link *link, uint64_t index,
                          const struct fanwire_frame *frame, const char *what)
{
    struct shape shape = shape_of(link, index);

    require(is_frame(link, index, frame),
            "%s a frame that is lost, repeated, out of order or damaged: expected number %" PRIu64
            " with %u + %u bytes, got another header with %u + %u",
            what, index, shape.header, shape.payload, frame->header_length, frame->payload_length);
}

static struct arrival *new_arrival(struct arrivals *list, uint64_t index, size_t length)
{
    size_t size = length + 3 * (size_t)MARGIN;
    struct arrival *arrival = allocate(sizeof(*arrival) + size);

    arrival->index = index;
    arrival->size = size;
    arrival->payload = length ? arrival->bytes + MARGIN + index % 13 : NULL;
    TAILQ_INSERT_TAIL(list, arrival, entry);
    return arrival;
}

static struct arrival *find(const struct arrivals *list, uint64_t index)
{
    struct arrival *arrival = TAILQ_FIRST(list);

    while (arrival && arrival->index != index)
        arrival = TAILQ_NEXT(arrival, entry);
    return arrival;
}

static bool needs_place(const struct link *link, uint64_t index)
{
    const struct arrival *held = find(&link->held, index);

    return shape_of(link, index).payload && !(held && held->payload);
}

static struct arrival *arrival_of(struct link *link, const struct fanwire_frame *frame)
{
    struct arrival *arrival = TAILQ_LAST(&link->arrivals, arrivals);
    uint64_t index = arrival ? arrival->index + 1 : link->received;

    if (arrival && is_frame(link, arrival->index, frame))
        return arrival;
    for (int i = 0; i < MAX_EMPTY_RUN && !needs_place(link, index); i++)
        index++;
    require_frame(link, index, frame, "place was asked about");
    return new_arrival(&link->arrivals, index, frame->payload_length);
}

static void check_slots(void)
{
    require(span_of(piece.slots, piece.size, 0) == piece.size,
            "the plugin wrote outside an answer of place, or used one that had lapsed");
}

void settle_piece(void)
{
    if (piece.answer) {
        memcpy(piece.home, piece.answer, piece.length);
        memset(piece.answer, 0, piece.length);
        piece.answer = NULL;
    } else if (!side.polling && piece.size > 2 * (size_t)UINT16_MAX) {
        return; /* too dear to check after every idle poll; the next answer does it */
    }
    check_slots();
}

static void *lend_piece(uint8_t *home, size_t *length)
{
    size_t slot = side.piece + 2 * (size_t)MARGIN;

    if (!piece.slots)
        piece.slots = allocate(piece.size = 2 * slot);
    piece.turn = !piece.turn;
    piece.answer = piece.slots + piece.turn * slot + MARGIN;
    piece.home = home;
    piece.length = *length = MIN(*length, side.piece);
    return memcpy(piece.answer, home, piece.length);
}

void *place(const struct fanwire_host *table, void *user, const struct fanwire_frame *frame,
            size_t offset, size_t *length)
{
    struct link *link = link_of(user, "a call of place");
    struct arrival *arrival;

    require(table == &host, "place was not given the host's own table");
    require(side.polling, "place was called outside poll");
    require(offset < frame->payload_length, "place was asked about byte %zu of a payload of %u",
            offset, frame->payload_length);
    settle_piece();
    arrival = arrival_of(link, frame);
    *length = frame->payload_length - offset;
    if (side.drop) {
        *length = arrival->index % 4 ? MIN(*length, DROPPED_RUN - offset % DROPPED_RUN) : *length;
        if (arrival->index % 4 == 0 || (arrival->index + offset / DROPPED_RUN) % 2) {
            pattern_fill(arrival->payload + offset, *length, seed_of(link, arrival->index), offset);
            return NULL;
        }
    }
    return side.piece ? lend_piece(arrival->payload + offset, length) : arrival->payload + offset;
}

void *hold(const struct fanwire_host *table, void *user, const struct fanwire_frame *frame,
           uint64_t index)
{
    struct link *link = link_of(user, "a call of hold");
    bool granted;

    require(table == &host && side.polling && frame->payload_length,
            "hold was called outside poll, with another table, or for a frame without a payload");
    require(index >= link->received + link->greetings, "hold was asked about a frame that is past");
    index -= link->greetings;
    require_frame(link, index, frame, "hold was asked about");
    require(!find(&link->held, index) && !find(&link->arrivals, index),
            "hold was asked about a frame twice, or after place");
    granted = side.hold_all || (!side.piece && !side.drop && index % 3 != 1);
    return new_arrival(&link->held, index, granted ? frame->payload_length : 0)->payload;
}

/* Checks and frees the payload of the link's next frame. Returns false if it is not in the list. */
static bool take_payload(const struct link *link, struct arrivals *list, uint32_t length)
{
    struct arrival *arrival = find(list, link->received);
    bool there = arrival && arrival->payload;

    if (there) {
        const uint8_t *payload = arrival->payload;
        size_t right = pattern_match(payload, length, seed_of(link, link->received), 0);

        if (right < length) /* the missing bytes may lie there */
            check_slots();
        require(right == length, "byte %zu of %u in the payload of frame %" PRIu64 " is %s", right,
                length, link->received, payload[right] ? "wrong" : "missing");
        require(span_of(payload - MARGIN, MARGIN, 0) == MARGIN &&
                    span_of(payload + length, MARGIN, 0) == MARGIN,
                "the plugin wrote outside an answer of place or hold");
    }
    if (arrival)
        TAILQ_REMOVE(list, arrival, entry);
    free(arrival);
    return there;
}

void frame_received(struct link *link, const struct fanwire_frame *frame)
{
    uint32_t length = frame->payload_length;

    require_frame(link, link->received, frame, "RECEIVED came for");
    require(!length || take_payload(link, &link->held, length) ||
                take_payload(link, &link->arrivals, length),
            "RECEIVED came for a payload that was never placed");
    if (link->greeted)
        link->received++;
    else
        link->greetings++;
    link->greeted = true;
}

void drop_arrivals(struct link *link)
{
    struct arrival *arrival;

    TAILQ_CONCAT(&link->held, &link->arrivals, entry);
    TAILQ_FOREACH (arrival, &link->held, entry)
        memset(arrival->bytes, 0, arrival->size);
    TAILQ_CONCAT(&lapsed, &link->held, entry);
}

void check_dropped_arrivals(void)
{
    for (struct arrival *next, *it = TAILQ_FIRST(&lapsed); it; it = next) {
        next = TAILQ_NEXT(it, entry);
        require(span_of(it->bytes, it->size, 0) == it->size, "a payload was written after CLOSED");
        free(it);
    }
    TAILQ_INIT(&lapsed);
}
