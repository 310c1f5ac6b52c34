/*
 * A queue of frames from one process to another, in memory that both map.
 *
 * Each frame takes one slot, a cache line that says which frame it holds, so the reader watches the
 * line that it needs anyway and there is no shared write index. A frame too large for its slot lies
 * in the bulk area, at a place that each side works out for itself. The reader reports its progress
 * a few times a lap, and the writer looks at the report only when it runs out of room.
 *
 * Nothing read from the ring is trusted: whatever the peer scribbles, no access leaves the ring.
 */
#ifndef SHM_RING_H
#define SHM_RING_H

#include <endian.h>
#include <stdatomic.h>
#include <string.h>

#include <fanwire/plugin.h>

enum {
    RING_LINE = 64,
    RING_APART = 2 * RING_LINE, /* processors fetch lines in pairs */
    RING_PAGE = 4096,
    RING_SLOTS = 512,
    RING_INLINE = RING_LINE - sizeof(uint64_t),
    RING_BULK = 512 * 1024,
    RING_MAX_PAYLOAD = 64 * 1024,
    RING_REPORTS_PER_LAP = 8,
    RING_CLAIM_AHEAD = 4, /* slots; any further, and the reader's prefetcher takes them back */
};

struct ring_slot {
    /* Bits 0-31: the frame's number, from 1; 32-39: header length; 40-63: payload length. */
    _Atomic uint64_t stamp;
    uint8_t bytes[RING_INLINE]; /* the header and then the payload, if both fit */
};

/* All zeros is an empty ring. */
struct ring {
    alignas(RING_APART) _Atomic uint64_t report; /* the reader's position: frames, then bytes */
    alignas(RING_APART) _Atomic uint32_t reader_asleep;
    alignas(RING_APART) _Atomic uint32_t writer_asleep;
    alignas(RING_APART) struct ring_slot slots[RING_SLOTS];
    /* A frame that starts near the end runs on into the excess, so none is ever split. */
    alignas(RING_PAGE) uint8_t bulk[RING_BULK + RING_MAX_PAYLOAD + FANWIRE_MAX_HEADER];
};

/* Both counts wrap. */
struct ring_position {
    uint32_t frames;
    uint32_t bytes; /* of the bulk area */
};

struct ring_writer {
    struct ring *ring;
    struct ring_position next;
    struct ring_position freed; /* the reader's report, when last looked at */
    uint64_t refused_at;        /* its report when a frame last found no room */
};

struct ring_reader {
    struct ring *ring;
    struct ring_position next;
    struct ring_position reported;
};

/* How much of the bulk area a frame takes. */
static inline uint32_t ring_bulk_size(uint32_t header_length, uint32_t payload_length)
{
    uint32_t length = header_length + payload_length;

    return length <= RING_INLINE ? 0 : (length + RING_LINE - 1) & -(uint32_t)RING_LINE;
}

static inline bool ring_fits(const struct ring_writer *writer, uint32_t bulk_size)
{
    return writer->next.frames - writer->freed.frames < RING_SLOTS &&
           writer->next.bytes - writer->freed.bytes + bulk_size <= RING_BULK;
}

static inline fanwire_status ring_find_room(struct ring_writer *writer, uint32_t bulk_size)
{
    uint64_t report = le64toh(atomic_load_explicit(&writer->ring->report, memory_order_acquire));
    struct ring_position freed = {(uint32_t)report, (uint32_t)(report >> 32)};

    if (writer->next.frames - freed.frames > RING_SLOTS ||
        writer->next.bytes - freed.bytes > RING_BULK)
        return FANWIRE_ERR_PROTOCOL;
    writer->freed = freed;
    if (ring_fits(writer, bulk_size))
        return FANWIRE_OK;
    writer->refused_at = report;
    return FANWIRE_AGAIN;
}

/* After FANWIRE_AGAIN: has the reader made room since? */
static inline bool ring_has_drained(const struct ring_writer *writer)
{
    return le64toh(atomic_load_explicit(&writer->ring->report, memory_order_relaxed)) !=
           writer->refused_at;
}

/* Takes a line from the reader's cache early, so that the fence after writing it need not wait. */
static inline void ring_claim(const struct ring_slot *slot)
{
#ifdef __x86_64__
    /* The builtin would fetch it for reading, unless built for a particular processor. */
    __asm__("prefetchw %0" : : "m"(*slot));
#else
    __builtin_prefetch(slot, 1);
#endif
}

/* The lengths must be within the limits. Returns FANWIRE_OK, _AGAIN or _ERR_PROTOCOL. */
static inline fanwire_status ring_write(struct ring_writer *writer, const void *header,
                                        uint32_t header_length, const void *payload,
                                        uint32_t payload_length, typeof(memcpy) *copy)
{
    struct ring_slot *slot = &writer->ring->slots[writer->next.frames % RING_SLOTS];
    uint32_t bulk_size = ring_bulk_size(header_length, payload_length);
    uint8_t *bytes = bulk_size ? &writer->ring->bulk[writer->next.bytes % RING_BULK] : slot->bytes;

    if (!ring_fits(writer, bulk_size)) {
        fanwire_status status = ring_find_room(writer, bulk_size);

        if (status != FANWIRE_OK)
            return status;
    }
    memcpy(bytes, header, header_length);
    if (payload_length)
        copy(bytes + header_length, payload, payload_length);
    writer->next.bytes += bulk_size;
    writer->next.frames++;
    if (!bulk_size)
        ring_claim(&writer->ring->slots[(writer->next.frames + RING_CLAIM_AHEAD) % RING_SLOTS]);

    uint64_t stamp =
        writer->next.frames | (uint64_t)header_length << 32 | (uint64_t)payload_length << 40;
    atomic_store_explicit(&slot->stamp, htole64(stamp), memory_order_release);
    return FANWIRE_OK;
}

static inline struct ring_slot *ring_next_slot(const struct ring_reader *reader)
{
    return &reader->ring->slots[reader->next.frames % RING_SLOTS];
}

static inline uint64_t ring_next_stamp(const struct ring_reader *reader)
{
    return le64toh(atomic_load_explicit(&ring_next_slot(reader)->stamp, memory_order_acquire));
}

static inline bool ring_has_frame(const struct ring_reader *reader)
{
    return (uint32_t)ring_next_stamp(reader) == reader->next.frames + 1;
}

/*
 * After ring_has_frame: copies the frame's lengths and header out, and returns its payload, which
 * stays until ring_consume. Returns NULL if the slot is corrupt.
 */
static inline const uint8_t *ring_read(const struct ring_reader *reader,
                                       struct fanwire_frame *frame)
{
    const struct ring_slot *slot = ring_next_slot(reader);
    const uint8_t *bulk = &reader->ring->bulk[reader->next.bytes % RING_BULK];
    uint64_t stamp = ring_next_stamp(reader);

    frame->header_length = (uint8_t)(stamp >> 32);
    frame->payload_length = (uint32_t)(stamp >> 40);
    if (frame->header_length > FANWIRE_MAX_HEADER || frame->payload_length > RING_MAX_PAYLOAD)
        return NULL;
    /* A fixed length takes a few moves, where the exact one would take a loop. */
    if (ring_bulk_size(frame->header_length, frame->payload_length)) {
        memcpy(frame->header, bulk, FANWIRE_MAX_HEADER);
        return bulk + frame->header_length;
    }
    memcpy(frame->header, slot->bytes, RING_INLINE);
    return slot->bytes + frame->header_length;
}

/* Returns true if it told the writer of new room. */
static inline bool ring_consume(struct ring_reader *reader, const struct fanwire_frame *frame)
{
    reader->next.frames++;
    reader->next.bytes += ring_bulk_size(frame->header_length, frame->payload_length);
    if (reader->next.frames - reader->reported.frames < RING_SLOTS / RING_REPORTS_PER_LAP &&
        reader->next.bytes - reader->reported.bytes < RING_BULK / RING_REPORTS_PER_LAP)
        return false;
    reader->reported = reader->next;
    atomic_store_explicit(&reader->ring->report,
                          htole64(reader->next.frames | (uint64_t)reader->next.bytes << 32),
                          memory_order_release);
    return true;
}

static_assert(RING_BULK / RING_REPORTS_PER_LAP + RING_MAX_PAYLOAD + FANWIRE_MAX_HEADER <= RING_BULK,
              "a refused writer must be owed a report");

/*
 * Whoever means to sleep sets its flag, fences, and looks at the ring once more. Whoever has
 * changed the ring fences and looks at the flag. So at least one of them sees the other.
 */
static inline void ring_set_asleep(_Atomic uint32_t *flag, bool asleep)
{
    /* A needless store would take the line away from the peer, who keeps reading it. */
    if (atomic_load_explicit(flag, memory_order_relaxed) != asleep)
        atomic_store_explicit(flag, asleep, memory_order_relaxed);
}

/* True, once for each sleep, if the caller has to wake the flag's owner. */
static inline bool ring_must_wake(_Atomic uint32_t *flag)
{
    atomic_thread_fence(memory_order_seq_cst);
    return atomic_load_explicit(flag, memory_order_relaxed) &&
           atomic_exchange_explicit(flag, 0, memory_order_relaxed);
}

#endif
