/*
 * Frames. The lengths and bytes of each follow from its link and its index, so the receiver knows
 * what must come next. Two payloads in a row must differ in their lengths or headers, since that is
 * how `place` tells a new frame from a repeated question.
 */
#include "side.h"

enum {
    MARGIN = 32,
    DROPPED_RUN = 700,
    MAX_EMPTY_RUN = 4096,
    MAX_PENDING = 4096,
    MAX_PENDING_BYTES = 8 << 20,
    MAX_FILL_FRAMES = 200000,
    MAX_FILL_BYTES = 64 << 20,
};

/* A frame whose payload has been asked about, and which has yet to be reported. */
struct arrival {
    TAILQ_ENTRY(arrival) entry;
    uint64_t index;
    uint8_t *payload;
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

struct shape mixed_shape(uint64_t index)
{
    static const uint32_t bounds[] = {1, 16, 64, 64, 300, 2000, 9000, 70000};
    uint64_t dice = scramble(index), payload = (dice >> 8) % bounds[dice % COUNT(bounds)];

    return (struct shape){index % (FANWIRE_MAX_HEADER + 1), MIN(payload, side.max_payload)};
}

struct shape small_shape(uint64_t index)
{
    return (struct shape){8, 40 + index % 400};
}

struct shape large_shape(uint64_t index)
{
    return (struct shape){16, MIN(side.max_payload, 1 << 20) - index % 3};
}

static struct shape shape_of(const struct link *link, uint64_t index)
{
    return link->greeted ? side.shape(index) : (struct shape){8, 8};
}

static uint64_t seed_of(const struct link *link, uint64_t index)
{
    return link->salt * 523 + index;
}

fanwire_status try_send(struct link *link, uint32_t flags)
{
    struct shape shape = shape_of(link, link->sent);
    struct post *post = post_new(shape.payload + MARGIN);
    fanwire_status status;

    post->is_frame = true;
    post->seed = seed_of(link, link->sent);
    post->op.data = shape.payload ? post->payload + link->sent % 16 : NULL;
    post->op.length = shape.payload;
    post->op.flags = flags;
    post->op.send.header_length = shape.header;
    pattern_fill(post->op.send.header, shape.header, ~post->seed, 0);
    pattern_fill(post->op.data, shape.payload, post->seed, 0);
    watch->entry = "send";
    status = post_submit(link, post, side.plugin.send);
    link->sent += status == FANWIRE_OK || status == FANWIRE_PENDING;
    return status;
}

/* A plugin may take any number of posts, since their memory is the host's. */
static bool has_too_much_pending(const struct link *link)
{
    return link->pending >= MAX_PENDING || link->pending_bytes >= MAX_PENDING_BYTES;
}

void send_frames(struct link *link, uint64_t count, uint32_t flags)
{
    for (uint64_t end = link->sent + count; link->sent < end && !link->failed;) {
        uint64_t deadline = now() + side.job->patience;
        fanwire_status status;

        while ((status = try_send(link, flags)) == FANWIRE_AGAIN && !link->failed) {
            await_writable(link);
            require(now() < deadline, "a frame is refused however often WRITABLE comes");
        }
        if (status < 0)
            return;
        AWAIT(!has_too_much_pending(link) || link->failed, "DONE after FANWIRE_PENDING");
    }
}

void await_frames(struct link *link, uint64_t total)
{
    while (link->received < total) {
        uint64_t before = link->received;

        AWAIT(link->received > before, "a frame");
    }
    require(link->received == total, "more frames arrived than were sent");
}

void exchange_frames(struct link *link, uint64_t count)
{
    send_frames(link, count, 0);
    await_frames(link, swap_number(link->sent));
    await_done(link);
    meet();
}

void send_until_full(struct link *link)
{
    uint64_t bytes = 0, end = link->sent + MAX_FILL_FRAMES;

    start_waiting("a post or a poll to return");
    for (int refusals = 0; refusals < 3 && link->sent < end && bytes < MAX_FILL_BYTES;) {
        uint32_t length = shape_of(link, link->sent).payload;
        fanwire_status status = has_too_much_pending(link) ? FANWIRE_AGAIN : try_send(link, 0);

        if (status == FANWIRE_OK || status == FANWIRE_PENDING) {
            bytes += length;
            refusals = 0;
        } else if (++refusals < 3) {
            poll_workers();
        }
    }
}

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

static struct arrival *arrival_of(struct link *link, const struct fanwire_frame *frame)
{
    struct arrival *arrival = TAILQ_LAST(&link->arrivals, arrivals);
    uint64_t index = arrival ? arrival->index + 1 : link->received;

    if (arrival && is_frame(link, arrival->index, frame))
        return arrival;
    for (int i = 0; i < MAX_EMPTY_RUN && !shape_of(link, index).payload; i++)
        index++;
    require_frame(link, index, frame, "place was asked about");
    arrival = allocate(sizeof(*arrival) + frame->payload_length + 3 * (size_t)MARGIN);
    arrival->index = index;
    arrival->payload = arrival->bytes + MARGIN + index % 13;
    TAILQ_INSERT_TAIL(&link->arrivals, arrival, entry);
    return arrival;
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
    require(span_of(piece.slots, piece.size, 0) == piece.size,
            "the plugin wrote outside an answer of place, or used one that had lapsed");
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

static void check_payload(struct link *link, uint32_t length)
{
    struct arrival *arrival = TAILQ_FIRST(&link->arrivals);
    size_t right;

    require(arrival && arrival->index == link->received,
            "RECEIVED came for a payload that was never placed");
    right = pattern_match(arrival->payload, length, seed_of(link, link->received), 0);
    require(right == length, "byte %zu of %u in the payload of frame %" PRIu64 " is %s", right,
            length, link->received, arrival->payload[right] ? "wrong" : "missing");
    require(span_of(arrival->payload - MARGIN, MARGIN, 0) == MARGIN &&
                span_of(arrival->payload + length, MARGIN, 0) == MARGIN,
            "the plugin wrote outside an answer of place");
    TAILQ_REMOVE(&link->arrivals, arrival, entry);
    free(arrival);
}

void frame_received(struct link *link, const struct fanwire_frame *frame)
{
    require_frame(link, link->received, frame, "RECEIVED came for");
    if (frame->payload_length)
        check_payload(link, frame->payload_length);
    link->received += link->greeted;
    link->greeted = true;
}

void drop_arrivals(struct link *link)
{
    for (struct arrival *next, *it = TAILQ_FIRST(&link->arrivals); it; it = next) {
        next = TAILQ_NEXT(it, entry);
        free(it);
    }
    TAILQ_INIT(&link->arrivals);
}
