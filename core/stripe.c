/* Spreads transfers over a peer's lanes: a small one, or one with a notice, whole; a large one in
 * chunks. */
#include "transfer.h"

enum {
    WORTH_RAILS =
        256 << 10, /* in all, before a peer gets more lanes; and in one transfer, to cut it */
    LEAST_CHUNK = 64 << 10,
    MOST_CHUNK = 1 << 20,
    CHUNKS = 16, /* under way */
};

struct chunk {
    struct fw_transfer transfer;
    struct stripes *stripes;
};

struct stripes {
    struct fw_transfer *whole;
    uint64_t chunk_size;
    struct chunk chunks[CHUNKS];
};

/* A rail that has fallen back to another's device still delivers what it has, but gets no more. */
bool fw_lane_in_use(const struct fw_lane *lane)
{
    for (unsigned i = 0; i < lane->index; i++)
        if (lane->peer->lanes[i]->link.state == FW_LINK_READY &&
            lane->peer->lanes[i]->carrier == lane->carrier)
            return false;
    return lane->link.state == FW_LINK_READY && (lane->agreed || !lane->index);
}

static bool may_get_rails(const struct fw_peer *peer)
{
    const struct fw_device *carrier = peer->lanes[0]->carrier;

    return peer->context->may_stripe &&
           !(carrier && carrier->info.capabilities & FANWIRE_CAP_SAME_HOST);
}

bool fw_transfer_is_striped(const struct fw_peer *peer, const struct fw_transfer *transfer)
{
    return may_get_rails(peer) && transfer->length >= WORTH_RAILS && !transfer->has_notice;
}

unsigned fw_rails_expected(const struct fw_peer *peer)
{
    unsigned count = 0;

    for (unsigned i = 0; i < peer->lane_count; i++)
        count += fw_lane_in_use(peer->lanes[i]);
    return fw_max(count, may_get_rails(peer) && peer->rails != FW_RAILS_SETTLED ? 2 : 1);
}

/* A faster lane sheds its load sooner and so is picked more often: no rate need be known. */
static struct fw_lane *least_loaded(const struct fw_peer *peer)
{
    struct fw_lane *best = peer->lanes[0];

    for (unsigned i = 1; i < peer->lane_count; i++)
        if (fw_lane_in_use(peer->lanes[i]) &&
            (!fw_lane_in_use(best) || peer->lanes[i]->load < best->load))
            best = peer->lanes[i];
    return best;
}

static void on_chunk_done(struct fw_transfer *transfer);

static void start_chunk(struct chunk *chunk)
{
    struct fw_transfer *whole = chunk->stripes->whole;

    chunk->transfer = (struct fw_transfer){
        .kind = whole->kind,
        .local = whole->local,
        .local_offset = whole->local_offset + whole->issued,
        .remote = whole->remote,
        .remote_offset = whole->remote_offset + whole->issued,
        .remote_end = whole->remote_end,
        .length = fw_min(chunk->stripes->chunk_size, whole->length - whole->issued),
        .by_copy = whole->by_copy,
        .stream = whole->stream,
        .done = on_chunk_done,
    };
    whole->issued += chunk->transfer.length;
    whole->pieces++;
    fw_transfer_enqueue(least_loaded(whole->peer), &chunk->transfer);
}

static void on_chunk_done(struct fw_transfer *transfer)
{
    struct chunk *chunk = FW_CONTAINER(transfer, struct chunk, transfer);
    struct fw_transfer *whole = chunk->stripes->whole;

    if (!whole->status)
        whole->status = transfer->status;
    if (!whole->status && whole->issued < whole->length)
        start_chunk(chunk);
    if (--whole->pieces)
        return;
    free(chunk->stripes);
    whole->done(whole);
}

void fw_transfer_start(struct fw_peer *peer, struct fw_transfer *transfer)
{
    struct stripes *stripes = NULL;
    struct chunk *chunk;

    transfer->peer = peer;
    transfer->remote_end = transfer->remote_offset + transfer->length;
    if (may_get_rails(peer)) {
        peer->volume += transfer->length;
        if (peer->rails == FW_RAILS_UNWANTED && peer->volume >= WORTH_RAILS)
            peer->rails = FW_RAILS_WANTED;
        if (fw_transfer_is_striped(peer, transfer))
            stripes = malloc(sizeof(*stripes));
    }
    if (!stripes) {
        fw_transfer_enqueue(least_loaded(peer), transfer);
        return;
    }
    stripes->whole = transfer;
    stripes->chunk_size = fw_min(fw_max(transfer->length / (8 * CHUNKS), LEAST_CHUNK), MOST_CHUNK);
    chunk = stripes->chunks;
    do {
        chunk->stripes = stripes;
        start_chunk(chunk);
    } while (++chunk < stripes->chunks + CHUNKS && transfer->issued < transfer->length);
}
