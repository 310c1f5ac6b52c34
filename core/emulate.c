/* Put and get over frames, with the name, the rights and the bounds checked at the target. */
#include "transfer.h"

enum {
    MAX_PIECE = 1 << 20, /* so that messages get a turn */
    MAX_GETS = 256,      /* that one peer may have waiting for an answer */
};

/* How long a plugin may keep the bytes of a revoked region before its endpoint is closed. */
#define GRACE (100 * FW_MS)

enum { LAST = 1 << 0, NOTICE = 1 << 1, FOR_CALLER = 1 << 2 };

struct fw_reply {
    struct fw_transfer transfer;
    TAILQ_ENTRY(fw_reply) of_region;
    struct fw_timer grace;
};

/* Every piece names the end of its put, so that one that overruns writes nothing at all. */
struct put_piece {
    uint32_t ticket, id, generation, notice;
    uint64_t offset, end;
    unsigned flags;
};

struct got_piece {
    uint32_t ticket;
    uint64_t offset; /* in the get */
    bool last;
    fanwire_status status;
};

static struct iovec next_piece(const struct fw_transfer *transfer)
{
    uint64_t most = fw_min(transfer->lane->carrier->info.max_payload, MAX_PIECE);

    if (!transfer->length)
        return (struct iovec){NULL, 0};
    return fw_region_span(transfer->local, transfer->local_offset + transfer->issued,
                          fw_min(transfer->length - transfer->issued, most));
}

static void write_put(struct fw_writer *head, const struct put_piece *piece)
{
    fw_write32(head, piece->ticket);
    fw_write32(head, piece->id);
    fw_write32(head, piece->generation);
    fw_write64(head, piece->offset);
    fw_write64(head, piece->end);
    fw_write32(head, piece->notice);
    fw_write8(head, piece->flags);
}

static struct put_piece read_put(struct fw_reader *head)
{
    struct put_piece piece;

    piece.ticket = fw_read32(head);
    piece.id = fw_read32(head);
    piece.generation = fw_read32(head);
    piece.offset = fw_read64(head);
    piece.end = fw_read64(head);
    piece.notice = fw_read32(head);
    piece.flags = fw_read8(head);
    return piece;
}

static void write_got(struct fw_writer *head, const struct got_piece *piece)
{
    fw_write32(head, piece->ticket);
    fw_write64(head, piece->offset);
    fw_write8(head, piece->last);
    fw_write_status(head, piece->status);
}

static struct got_piece read_got(struct fw_reader *head)
{
    struct got_piece piece;

    piece.ticket = fw_read32(head);
    piece.offset = fw_read64(head);
    piece.last = fw_read8(head);
    piece.status = fw_read_status(head);
    return piece;
}

/* Never 0. */
static uint32_t next_ticket(struct fw_lane *lane)
{
    return lane->access.ticket = lane->access.ticket % UINT32_MAX + 1;
}

static void issue_put(struct fw_transfer *transfer)
{
    struct fw_lane *lane = transfer->lane;
    struct iovec span = next_piece(transfer);
    bool last = transfer->issued + span.iov_len == transfer->length;
    unsigned notice = transfer->has_notice ? NOTICE | (transfer->for_caller ? FOR_CALLER : 0) : 0;
    struct fw_writer head = FW_WRITER(FW_MAX_HEAD);

    if (!transfer->ticket)
        transfer->ticket = next_ticket(lane);
    write_put(&head, &(struct put_piece){
                         .ticket = transfer->ticket,
                         .id = transfer->remote.id,
                         .generation = transfer->remote.generation,
                         .offset = transfer->remote_offset + transfer->issued,
                         .end = transfer->remote_end,
                         .notice = transfer->notice,
                         .flags = last ? LAST | notice : 0,
                     });
    fw_send_piece(lane, FW_FRAME_PUT, &head, transfer, span, false);
    transfer->issued += span.iov_len;
    FW_ADD(lane, bytes_sent, span.iov_len);
    if (last)
        fw_transfer_move(transfer, &lane->access.puts);
}

static void issue_get(struct fw_transfer *transfer)
{
    struct fw_lane *lane = transfer->lane;
    struct fw_writer head = FW_WRITER(FW_MAX_HEAD);

    transfer->ticket = next_ticket(lane);
    lane->access.get_count++;
    fw_write32(&head, transfer->ticket);
    fw_write32(&head, transfer->remote.id);
    fw_write32(&head, transfer->remote.generation);
    fw_write64(&head, transfer->remote_offset);
    fw_write64(&head, transfer->length);
    fw_write64(&head, transfer->remote_end);
    fw_channel_send(lane, FW_FRAME_GET, &head, NULL, 0);
    fw_transfer_move(transfer, &lane->access.gets);
}

static void issue_reply(struct fw_transfer *reply)
{
    struct fw_lane *lane = reply->lane;
    struct got_piece piece = {.ticket = reply->ticket, .offset = reply->issued};
    struct fw_writer head = FW_WRITER(FW_MAX_HEAD);
    struct iovec span = {NULL, 0};

    if (!reply->status)
        span = next_piece(reply);
    reply->issued += span.iov_len;
    FW_ADD(lane, bytes_sent, span.iov_len);
    piece.status = reply->status;
    piece.last = reply->status || reply->issued == reply->length;
    write_got(&head, &piece);
    fw_send_piece(lane, FW_FRAME_GOT, &head, reply, span, piece.last);
    if (piece.last) {
        lane->access.reply_count--;
        fw_transfer_move(reply, NULL);
    }
}

bool fw_emulate_issue(struct fw_transfer *transfer)
{
    if (transfer->kind == FW_PUT)
        issue_put(transfer);
    else if (transfer->kind == FW_REPLY)
        issue_reply(transfer);
    else if (transfer->lane->access.get_count < MAX_GETS)
        issue_get(transfer);
    else
        return false;
    return true;
}

static fanwire_status find_target(struct fw_lane *lane, const struct put_piece *piece,
                                  uint64_t length, fanwire_region **region)
{
    if (!fw_within(piece->offset, length, piece->end))
        return FANWIRE_ERR_RANGE;
    return fw_region_find(lane->context, piece->id, piece->generation, FANWIRE_WRITE, piece->end,
                          region);
}

static struct fw_transfer *find_get(struct fw_lane *lane, const struct got_piece *piece,
                                    uint64_t length)
{
    struct fw_transfer *get;

    TAILQ_FOREACH (get, &lane->access.gets, link)
        if (get->ticket == piece->ticket)
            return fw_within(piece->offset, length, get->length) ? get : NULL;
    return NULL;
}

fanwire_region *fw_emulate_target(struct fw_lane *lane, unsigned kind, struct fw_reader *head,
                                  size_t length, uint64_t *start)
{
    fanwire_region *region = NULL;

    if (kind == FW_FRAME_PUT) {
        struct put_piece piece = read_put(head);

        *start = piece.offset;
        if (find_target(lane, &piece, length, &region))
            return NULL;
    } else {
        struct got_piece piece = read_got(head);
        const struct fw_transfer *get = find_get(lane, &piece, length);

        if (get) {
            *start = get->local_offset + piece.offset;
            region = get->local;
        }
    }
    return region;
}

static void on_put(struct fw_lane *lane, struct fw_reader *head, size_t length, bool withdrawn)
{
    struct put_piece piece = read_put(head);
    struct fw_access *access = &lane->access;
    struct fw_writer reply = FW_WRITER(5);
    fanwire_region *region;

    if (access->put_ticket != piece.ticket)
        access->put_status = FANWIRE_OK;
    access->put_ticket = piece.ticket;
    if (!access->put_status)
        access->put_status =
            withdrawn ? FANWIRE_ERR_CANCELLED : find_target(lane, &piece, length, &region);
    if (piece.flags & LAST) {
        fw_write32(&reply, piece.ticket);
        fw_write_status(&reply, access->put_status);
        fw_channel_send(lane, FW_FRAME_PUT_DONE, &reply, NULL, 0);
    }
    if (piece.flags & NOTICE && !access->put_status)
        fw_transfer_notice(lane->peer, piece.notice, piece.flags & FOR_CALLER);
}

/* Answers come in order, so one for another than the oldest is for a put that was cancelled. */
static void on_put_done(struct fw_lane *lane, struct fw_reader *head)
{
    struct fw_transfer *put = TAILQ_FIRST(&lane->access.puts);

    if (put && put->ticket == fw_read32(head))
        fw_transfer_end(put, fw_read_status(head));
}

static void free_reply(struct fw_transfer *transfer)
{
    struct fw_reply *reply = FW_CONTAINER(transfer, struct fw_reply, transfer);

    if (transfer->local)
        TAILQ_REMOVE(&transfer->local->replies, reply, of_region);
    fw_timer_stop(transfer->lane->context, &reply->grace);
    free(reply);
}

static void lose_patience(struct fw_task *task)
{
    fw_transfer_cancel(&FW_CONTAINER(task, struct fw_reply, grace.task)->transfer, true);
}

/* Returns false if memory is short. */
static bool start_reply(struct fw_lane *lane, const struct fw_transfer *what)
{
    struct fw_reply *reply = malloc(sizeof(*reply));

    if (!reply)
        return false;
    *reply = (struct fw_reply){.transfer = *what, .grace.task.run = lose_patience};
    reply->transfer.kind = FW_REPLY;
    reply->transfer.done = free_reply;
    if (what->local)
        TAILQ_INSERT_TAIL(&what->local->replies, reply, of_region);
    fw_transfer_enqueue(lane, &reply->transfer);
    return true;
}

void fw_replies_revoke(fanwire_region *region)
{
    FW_FOREACH_SAFE (reply, &region->replies, of_region) {
        struct fw_transfer *transfer = &reply->transfer;
        struct fw_transfer refusal = {.ticket = transfer->ticket, .status = FANWIRE_ERR_ACCESS};

        if (transfer->list && !start_reply(transfer->lane, &refusal))
            fw_peer_out_of_memory(transfer->peer);
        fw_timer_start(region->context, &reply->grace, GRACE);
        fw_transfer_cancel(transfer, false);
    }
}

static bool on_get(struct fw_lane *lane, struct fw_reader *head)
{
    struct fw_transfer reply = {.ticket = fw_read32(head)};
    uint32_t id = fw_read32(head), generation = fw_read32(head);
    uint64_t end;

    reply.local_offset = fw_read64(head);
    reply.length = fw_read64(head);
    end = fw_read64(head);
    reply.status =
        fw_within(reply.local_offset, reply.length, end)
            ? fw_region_find(lane->context, id, generation, FANWIRE_READ, end, &reply.local)
            : FANWIRE_ERR_RANGE;
    return lane->access.reply_count++ < MAX_GETS && start_reply(lane, &reply);
}

/* The get may have been cancelled. */
static bool on_got(struct fw_lane *lane, struct fw_reader *head, size_t length, bool withdrawn)
{
    struct got_piece piece = read_got(head);
    struct fw_transfer *get = find_get(lane, &piece, length);

    if (!lane->access.get_count)
        return false;
    if (get && withdrawn && !get->status)
        get->status = FANWIRE_ERR_ACCESS;
    if (!piece.last)
        return true;
    lane->access.get_count--;
    fw_peer_touch(lane->peer);
    if (get)
        fw_transfer_end(get, piece.status);
    return true;
}

bool fw_emulate_receive(struct fw_lane *lane, unsigned kind, struct fw_reader *head, size_t length,
                        bool withdrawn)
{
    bool good = true;

    if (kind == FW_FRAME_PUT)
        on_put(lane, head, length, withdrawn);
    else if (kind == FW_FRAME_PUT_DONE)
        on_put_done(lane, head);
    else if (kind == FW_FRAME_GET)
        good = on_get(lane, head);
    else
        good = on_got(lane, head, length, withdrawn);
    return good && !head->bad;
}
