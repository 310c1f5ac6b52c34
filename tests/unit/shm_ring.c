/* The ring of the shm plugin, with both its ends in one thread. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "plugins/shm/ring.h"

enum { SEEDS = 24, NOISE = 2 * RING_MAX_PAYLOAD };

/* A frame's bytes are a stretch of the noise. */
struct sample {
    uint32_t header_length;
    uint32_t payload_length;
    uint32_t start;
};

static uint8_t noise[NOISE];
static struct ring ring;
static struct ring_writer writer;
static struct ring_reader reader;
static struct sample in_flight[RING_SLOTS];
static unsigned short state[3];

static uint32_t below(uint32_t limit)
{
    return (uint32_t)nrand48(state) % limit;
}

/* Odd seeds start as if the ring had run until both counts are about to wrap. */
static void reset(unsigned short seed)
{
    struct ring_position start = {};

    state[0] = state[1] = state[2] = seed;
    for (size_t i = 0; i < NOISE; i++)
        noise[i] = (uint8_t)below(256);
    memset(&ring, 0, sizeof ring);
    if (seed % 2) {
        start = (struct ring_position){-below(RING_SLOTS), -below(4096) * RING_LINE};
        for (uint32_t frame = start.frames - RING_SLOTS; frame != start.frames; frame++)
            ring.slots[frame % RING_SLOTS].stamp = htole64((uint32_t)(frame + 1));
        ring.report = htole64(start.frames | (uint64_t)start.bytes << 32);
    }
    writer = (struct ring_writer){.ring = &ring, .next = start, .freed = start};
    reader = (struct ring_reader){.ring = &ring, .next = start, .reported = start};
}

static fanwire_status write_frame(uint32_t header_length, uint32_t payload_length)
{
    struct sample sample = {header_length, payload_length, below(RING_MAX_PAYLOAD - 1)};
    uint32_t index = writer.next.frames % RING_SLOTS;
    fanwire_status status = ring_write(&writer, &noise[sample.start], header_length,
                                       &noise[sample.start + 1], payload_length, memcpy);

    if (status == FANWIRE_OK)
        in_flight[index] = sample;
    return status;
}

static void read_frame(void)
{
    const struct sample *sample = &in_flight[reader.next.frames % RING_SLOTS];
    struct fanwire_frame frame = {};

    assert_true(ring_has_frame(&reader));

    const uint8_t *payload = ring_read(&reader, &frame);

    assert_int_equal(frame.header_length, sample->header_length);
    assert_int_equal(frame.payload_length, sample->payload_length);
    assert_true(!memcmp(frame.header, &noise[sample->start], frame.header_length));
    assert_true(payload && !memcmp(payload, &noise[sample->start + 1], frame.payload_length));
    ring_consume(&reader, &frame);
}

static uint32_t unread(void)
{
    return writer.next.frames - reader.next.frames;
}

static uint32_t some_length(uint32_t limit)
{
    return below(8) ? below(limit + 1) : below(2) * limit;
}

static void frames_arrive_whole_and_in_order(void **)
{
    static const uint32_t limits[] = {16, 200, 5000, RING_MAX_PAYLOAD};
    unsigned refusals = 0;

    for (int seed = 0; seed < SEEDS; seed++) {
        reset(seed);
        for (int burst = 0; burst < 40; burst++) {
            uint32_t limit = limits[below(4)];
            fanwire_status status = FANWIRE_OK;

            for (uint32_t n = below(2 * RING_SLOTS); n && status == FANWIRE_OK; n--)
                status = write_frame(some_length(FANWIRE_MAX_HEADER), some_length(limit));
            if (status != FANWIRE_OK) {
                /* A refused writer hears of room before the reader runs dry. */
                assert_int_equal(status, FANWIRE_AGAIN);
                assert_false(ring_has_drained(&writer));
                while (!ring_has_drained(&writer))
                    read_frame();
                refusals++;
            }
            for (uint32_t n = below(2) ? unread() : below(unread() + 1); n; n--)
                read_frame();
            assert_int_equal(ring_has_frame(&reader), unread() > 0);
        }
    }
    assert_true(refusals > SEEDS);
}

static void holds_its_stated_capacity(void **)
{
    static const uint32_t cases[][2] = {{0, RING_SLOTS},
                                        {RING_INLINE, RING_SLOTS},
                                        {RING_MAX_PAYLOAD, RING_BULK / RING_MAX_PAYLOAD}};

    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        reset(1);
        for (uint32_t n = 0; n < cases[i][1]; n++)
            assert_int_equal(write_frame(0, cases[i][0]), FANWIRE_OK);
        assert_int_equal(write_frame(0, cases[i][0]), FANWIRE_AGAIN);
        while (unread())
            read_frame();
        assert_int_equal(write_frame(0, cases[i][0]), FANWIRE_OK);
    }
}

static void corrupt_slots_never_lead_outside_the_ring(void **)
{
    reset(1);
    for (int i = 0; i < 50000; i++) {
        uint64_t header_length = some_length(FANWIRE_MAX_HEADER) + (below(4) ? 0 : below(192));
        uint64_t payload_length = some_length(below(4) ? RING_MAX_PAYLOAD : 0xfffffe) + !below(9);
        struct fanwire_frame frame;

        ring_next_slot(&reader)->stamp =
            htole64((reader.next.frames + 1) | header_length << 32 | payload_length << 40);

        const uint8_t *payload = ring_read(&reader, &frame);

        assert_int_equal(!payload,
                         header_length > FANWIRE_MAX_HEADER || payload_length > RING_MAX_PAYLOAD);
        if (!payload)
            continue;
        assert_in_range((uintptr_t)payload, (uintptr_t)ring.slots,
                        (uintptr_t)ring.bulk + sizeof ring.bulk - payload_length);
        ring_consume(&reader, &frame);
    }
}

static void a_report_of_more_than_was_written_is_an_error(void **)
{
    static const uint64_t reports[] = {RING_SLOTS + 1, (uint64_t)RING_LINE << 32};

    for (size_t i = 0; i < sizeof reports / sizeof *reports; i++) {
        reset(0);
        for (int n = 0; n < RING_SLOTS; n++)
            assert_int_equal(write_frame(8, 8), FANWIRE_OK);
        ring.report = htole64(reports[i]);
        assert_int_equal(write_frame(8, 8), FANWIRE_ERR_PROTOCOL);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(frames_arrive_whole_and_in_order),
        cmocka_unit_test(holds_its_stated_capacity),
        cmocka_unit_test(corrupt_slots_never_lead_outside_the_ring),
        cmocka_unit_test(a_report_of_more_than_was_written_is_an_error),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
