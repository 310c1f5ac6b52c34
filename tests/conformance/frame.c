/*
 * Sending frames. The lengths and bytes of each follow from its link and its index, so the receiver
 * knows what must come next. Two payloads in a row must differ in their lengths or headers, since
 * that is how `place` tells a new frame from a repeated question.
 */
#include "side.h"

enum {
    ALIGNMENTS = 16,
    MAX_PENDING = 4096,
    MAX_PENDING_BYTES = 8 << 20,
    MAX_FILL_FRAMES = 200000,
    MAX_FILL_BYTES = 64 << 20,
};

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

struct shape shape_of(const struct link *link, uint64_t index)
{
    return link->greeted ? side.shape(index) : (struct shape){8, 8};
}

uint64_t seed_of(const struct link *link, uint64_t index)
{
    return link->salt * 523 + index;
}

fanwire_status try_send(struct link *link, uint32_t flags)
{
    struct shape shape = shape_of(link, link->sent);
    struct post *post = post_new(shape.payload + ALIGNMENTS);
    fanwire_status status;

    post->is_frame = true;
    post->seed = seed_of(link, link->sent);
    post->op.data = shape.payload ? post->payload + link->sent % ALIGNMENTS : NULL;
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
