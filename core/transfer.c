/* Chooses how each transfer moves, and issues the direct kinds. */
#include "transfer.h"
#include "component.h"
#include "copy.h"

/* A mapped copy of this size would only sweep the cache, and fetch lines that it overwrites. */
enum { PAST_CACHE = 16 << 20 };

static void finish_if_over(struct fw_transfer *transfer)
{
    fanwire_region *local = transfer->local;

    if (transfer->list || transfer->pieces)
        return;
    transfer->lane->load -= transfer->length;
    transfer->done(transfer);
    fw_region_drop(local);
}

void fw_transfer_move(struct fw_transfer *transfer, struct fw_transfer_list *list)
{
    if (transfer->list)
        TAILQ_REMOVE(transfer->list, transfer, link);
    transfer->list = list;
    if (list)
        TAILQ_INSERT_TAIL(list, transfer, link);
    finish_if_over(transfer);
}

void fw_transfer_end(struct fw_transfer *transfer, fanwire_status status)
{
    if (!transfer->status)
        transfer->status = status;
    fw_transfer_move(transfer, NULL);
}

void fw_transfer_enqueue(struct fw_lane *lane, struct fw_transfer *transfer)
{
    transfer->peer = lane->peer;
    transfer->lane = lane;
    fw_link_forgive(lane);
    lane->load += transfer->length;
    if (transfer->local)
        fw_region_hold(transfer->local);
    fw_transfer_move(transfer,
                     transfer->kind == FW_REPLY ? &lane->access.replies : &lane->access.waiting);
    fw_link_want(lane);
}

void fw_transfer_repeat_by_copy(struct fw_transfer *transfer)
{
    transfer->status = FANWIRE_OK;
    transfer->issued = transfer->ticket = 0;
    transfer->by_copy = true;
    fw_transfer_start(transfer->peer, transfer);
}

void fw_transfer_cancel(struct fw_transfer *transfer, bool force)
{
    struct fw_lane *lane = transfer->lane;

    if (!transfer->status)
        transfer->status = FANWIRE_ERR_CANCELLED;
    if (!lane)
        return; /* it is striped, and ends with the chunks that are under way */
    transfer->pieces++;
    fw_transfer_move(transfer, NULL);
    fw_channel_withdraw(lane, transfer);
    if (force && transfer->pieces > 1)
        fw_link_break(lane, false, "a buffer is being taken back");
    fw_peer_touch(lane->peer);
    fw_transfer_piece_done(transfer, FANWIRE_OK);
}

void fw_transfer_piece_done(struct fw_transfer *transfer, fanwire_status status)
{
    struct fw_lane *lane = transfer->lane;

    if (status && !transfer->status)
        transfer->status = lane->peer->status ? lane->peer->status : status;
    if (!--transfer->pieces && transfer->list == &lane->access.waiting)
        fw_peer_touch(lane->peer); /* its notice may have been waiting for this */
    finish_if_over(transfer);
}

void fw_transfers_abandon(struct fw_lane *lane)
{
    struct fw_access *access = &lane->access;
    struct fw_transfer_list *lists[] = {&access->puts, &access->gets, &access->replies,
                                        &access->waiting};

    for (size_t i = 0; i < FW_COUNT(lists); i++)
        while (!TAILQ_EMPTY(lists[i]))
            fw_transfer_end(TAILQ_FIRST(lists[i]), lane->peer->status);
}

void fw_transfers_do_without_key(struct fw_lane *lane, uint32_t id, uint32_t generation)
{
    struct fw_transfer *first = TAILQ_FIRST(&lane->access.waiting);

    if (first && first->remote.id == id && first->remote.generation == generation) {
        first->by_copy = true;
        fw_peer_touch(lane->peer);
    }
}

void fw_transfer_notice(struct fw_peer *peer, uint32_t notice, bool for_caller)
{
    if (for_caller && !fw_notice_receive(peer->context, peer->alias, notice))
        fw_peer_out_of_memory(peer);
    for (size_t i = 0; i < fw_component_count && !for_caller; i++)
        if (fw_components[i]->notice)
            fw_components[i]->notice(peer, notice);
}

/* The part of the key that holds the next byte; *at is that byte's place in it, *room what is left.
 */
static const struct fw_key_part *locate(const struct fw_transfer *transfer,
                                        const struct fw_key *key, uint64_t *at, uint64_t *room)
{
    uint64_t offset = transfer->remote_offset + transfer->issued;
    const struct fw_key_part *part =
        &key->parts[fw_search_starts(key->parts, key->count, sizeof(*part), offset)];

    *at = part->offset + (offset - part->start);
    *room = fw_min(transfer->length - transfer->issued, part[1].start - offset);
    return part;
}

static void count_direct(struct fw_transfer *transfer, uint64_t length)
{
    struct fw_lane *lane = transfer->lane;

    FW_ADD(lane, bytes_sent, transfer->kind == FW_PUT ? length : 0);
    FW_ADD(lane, bytes_received, transfer->kind == FW_PUT ? 0 : length);
    FW_ADD(lane, bytes_direct, length);
    transfer->issued += length;
    if (transfer->issued == transfer->length)
        fw_transfer_move(transfer, NULL);
}

static bool issue_mapped(struct fw_transfer *transfer, const struct fw_key *key)
{
    uint64_t at, room, offset = transfer->local_offset + transfer->issued;
    uint8_t *mapped = locate(transfer, key, &at, &room)->mapped;
    bool stream = transfer->stream || transfer->length >= PAST_CACHE;

    if (transfer->kind == FW_GET) {
        fw_region_write(transfer->local, offset, mapped + at, room, stream);
    } else {
        struct iovec span = fw_region_span(transfer->local, offset, room);

        room = span.iov_len;
        if (stream)
            fw_copy_past_cache(mapped + at, span.iov_base, room);
        else
            memcpy(mapped + at, span.iov_base, room);
    }
    count_direct(transfer, room);
    return true;
}

static bool issue_native(struct fw_transfer *transfer, const struct fw_key *key,
                         const struct fw_pin *pin)
{
    struct fw_lane *lane = transfer->lane;
    const struct fw_worker *worker = lane->link.route.worker;
    uint64_t at, room, offset = transfer->local_offset + transfer->issued;
    const struct fw_key_part *part = locate(transfer, key, &at, &room);
    uint64_t most = fw_min(worker->device->info.max_transfer, FW_MAX_NATIVE);
    struct iovec span = fw_region_span(transfer->local, offset, fw_min(room, most));
    bool last = transfer->issued + span.iov_len == transfer->length;
    bool notice = last && transfer->has_notice;
    struct fw_post *post;
    fanwire_status status;

    /* Writes are not ordered, so a notice vouches for the others only once they have completed. */
    if ((notice && transfer->pieces) || !(post = fw_post_new(lane, 0)))
        return false;
    post->native = true;
    post->transfer = transfer;
    post->op.data = span.iov_base;
    post->op.length = span.iov_len;
    post->op.flags = FANWIRE_OP_REMOTE | (notice ? FANWIRE_OP_NOTICE : 0) |
                     (!last || TAILQ_NEXT(transfer, link) ? FANWIRE_OP_MORE : 0);
    post->op.rma.mr = pin->mrs[fw_region_index(transfer->local, offset)];
    post->op.rma.rkey = part->rkey;
    post->op.rma.offset = at;
    post->op.rma.notice = transfer->notice;
    status = (transfer->kind == FW_PUT ? worker->plugin->write
                                       : worker->plugin->read)(lane->link.ep, &post->op);
    if (status == FANWIRE_PENDING)
        transfer->pieces++;
    else
        fw_post_free(lane, post);

    if (status == FANWIRE_AGAIN)
        lane->channel.blocked = true;
    else if (!transfer->issued && (status == FANWIRE_ERR_NO_MEMORY || status == FANWIRE_ERR_SYSTEM))
        transfer->by_copy = true; /* some devices register memory only now, and may fail to */
    else if (status < 0)
        fw_transfer_end(transfer, status);
    else
        count_direct(transfer, span.iov_len);
    return true;
}

static bool could_go_direct(const struct fw_transfer *transfer, uint32_t capabilities)
{
    uint32_t needed = transfer->kind == FW_GET ? FANWIRE_CAP_READ
                      : transfer->has_notice   ? FANWIRE_CAP_WRITE | FANWIRE_CAP_NOTICE
                                               : FANWIRE_CAP_WRITE;

    if (transfer->by_copy || !transfer->length)
        return false;
    return (capabilities & needed) == needed ||
           (capabilities & FANWIRE_CAP_MAP && !transfer->has_notice);
}

/* Whatever the key does not cover goes by copy, so that the owner names the fault. */
static bool covers(const struct fw_key *key, const struct fw_transfer *transfer)
{
    return key->count && key->rights & (transfer->kind == FW_PUT ? FANWIRE_WRITE : FANWIRE_READ) &&
           transfer->remote_end <= key->parts[key->count].start;
}

static bool issue(struct fw_transfer *transfer)
{
    struct fw_lane *lane = transfer->lane;
    struct fw_worker *worker = lane->link.route.worker;
    const struct fw_key *key;
    const struct fw_pin *pin;

    if (could_go_direct(transfer, worker->device->info.capabilities)) {
        if (!(key = fw_key_find(lane, &transfer->remote))) {
            if (transfer->asked == lane->link.attempt)
                return false;
            transfer->asked = lane->link.attempt;
            fw_key_request(lane, &transfer->remote);
            return true;
        }
        if (covers(key, transfer) && key->parts[0].mapped && !transfer->has_notice)
            return issue_mapped(transfer, key);
        if (covers(key, transfer) && !key->parts[0].mapped &&
            (pin = fw_region_pin(transfer->local, worker, transfer->kind == FW_GET)))
            return issue_native(transfer, key, pin);
    }
    transfer->by_copy = true;
    return fw_emulate_issue(transfer);
}

bool fw_transfers_pump(struct fw_lane *lane)
{
    struct fw_transfer *transfer = TAILQ_FIRST(&lane->access.replies);

    if (transfer)
        return fw_emulate_issue(transfer);
    if (!(transfer = TAILQ_FIRST(&lane->access.waiting)))
        return false;
    if (transfer->remote.incarnation && transfer->remote.incarnation != lane->peer->incarnation)
        transfer->status = FANWIRE_ERR_ACCESS;
    if (!transfer->status)
        return issue(transfer);
    fw_transfer_move(transfer, NULL);
    return true;
}
