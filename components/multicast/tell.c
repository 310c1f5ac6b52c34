/* Writes the messages of a stream. */
#include "protocol.h"

struct fw_stream_name fw_stream_name(const struct fw_stream *stream)
{
    const fanwire_group *group = stream->group;

    return (struct fw_stream_name){group->number, stream->sender, stream->nonce,
                                   stream->nonce ? stream->epoch : group->main->nonce};
}

static void write_name(struct fw_writer *head, enum fw_message kind,
                       const struct fw_stream_name *name)
{
    fw_write8(head, kind);
    fw_write32(head, name->number);
    fw_write32(head, name->sender);
    fw_write32(head, name->nonce);
    fw_write32(head, name->epoch);
}

static void begin(struct fw_writer *head, enum fw_message kind, const struct fw_stream *stream)
{
    struct fw_stream_name name = fw_stream_name(stream);

    write_name(head, kind, &name);
}

static void begin_aside(struct fw_writer *out, enum fw_message kind,
                        const struct fw_stream_name *name)
{
    fw_write8(out, FW_ASIDE_COMPONENT + FW_MULTICAST);
    write_name(out, kind, name);
}

static void post(struct fw_peer *peer, const struct fw_writer *head, const void *body,
                 size_t length)
{
    if (peer && !peer->status)
        fw_send(peer, FW_FRAME_COMPONENT + FW_MULTICAST, head, body, length);
}

/* For a message whose loss is noticed in another way, or does no harm. */
static struct fw_peer *any_peer(struct fw_stream *stream, uint32_t id)
{
    struct fw_peer *peer = fw_peer_get(stream->context, id);

    if (!peer)
        fw_stream_give_up(stream, FANWIRE_ERR_NO_MEMORY);
    return peer;
}

void fw_tell_lineup(struct fw_stream *stream, uint32_t to, const struct fw_bulletin *bulletin)
{
    struct fw_writer head = FW_WRITER(FW_MAX_HEAD);

    begin(&head, FW_LINEUP, stream);
    fw_write64(&head, bulletin->floor);
    fw_write32(&head, bulletin->generation);
    fw_write32(&head, bulletin->depth);
    fw_write8(&head, bulletin->flags);
    fw_write8(&head, bulletin->impatient);
    post(fw_stream_peer(stream, to), &head, bulletin->body.bytes, bulletin->body.left);
}

/* A few bytes go in the head, since a frame without a body costs less. */
[[gnu::flatten]] static void tell_inline(struct fw_stream *stream, uint32_t to,
                                         const struct fw_announcement *news)
{
    struct fw_writer head = FW_WRITER(FW_MAX_HEAD);
    size_t length = news->length;

    begin(&head, FW_INLINE, stream);
    fw_write64(&head, news->id);
    fw_write64(&head, news->tag);
    if (length <= head.capacity - head.length) {
        fw_write(&head, news->bytes, length);
        length = 0;
    }
    post(fw_stream_peer(stream, to), &head, news->bytes, length);
}

void fw_tell_announce(struct fw_stream *stream, uint32_t to, const struct fw_announcement *news)
{
    struct fw_writer head = FW_WRITER(FW_MAX_HEAD);

    if (!news->plan.block_size) {
        tell_inline(stream, to, news);
        return;
    }
    begin(&head, FW_ANNOUNCE, stream);
    fw_write64(&head, news->id);
    fw_write64(&head, news->length);
    fw_write64(&head, news->tag);
    fw_write64(&head, news->plan.block_size);
    fw_write32(&head, news->plan.window | news->plan.algorithm << FW_ALGORITHM_SHIFT |
                          (news->may_use_ring ? FW_MAY_USE_RING : 0) |
                          (news->resumed ? FW_RESUMED : 0));
    post(fw_stream_peer(stream, to), &head, NULL, 0);
}

/* The body is the object's bits, from the byte of its prefix to the last that has any set. */
void fw_tell_destination(const struct fw_object *object, uint32_t to, enum fw_message kind,
                         bool insist)
{
    const struct fw_blocks *held = &object->held;
    fanwire_region *region = fw_intake_wants(object) ? object->region : NULL;
    struct fw_peer *peer =
        region ? fw_stream_peer(object->stream, to) : any_peer(object->stream, to);
    struct fw_writer head = FW_WRITER(FW_MAX_HEAD);
    uint32_t first = held->prefix / 8, end = region ? held->bytes : 0;

    if (!peer)
        return;
    while (end > first && !held->bits[end - 1])
        end--;
    if (!region)
        peer->awaits_us = true;
    else if (kind == FW_READY)
        fw_key_offer(peer, region);
    begin(&head, kind, object->stream);
    fw_write64(&head, object->info.id);
    fw_write32(&head, region ? region->handle.id : 0);
    fw_write32(&head, region ? region->handle.generation : 0);
    fw_write32(&head, object->notices.first);
    fw_write32(&head, held->prefix);
    fw_write8(&head, insist);
    post(peer, &head, end > first ? held->bits + first : NULL, end > first ? end - first : 0);
}

static void post_id(struct fw_peer *peer, const struct fw_stream_name *name, enum fw_message kind,
                    uint64_t id, uint32_t member)
{
    struct fw_writer head = FW_WRITER(FW_MAX_HEAD);

    write_name(&head, kind, name);
    fw_write64(&head, id);
    fw_write32(&head, member);
    post(peer, &head, NULL, 0);
}

[[gnu::flatten]] void fw_tell(struct fw_stream *stream, uint32_t to, enum fw_message kind,
                              uint64_t id, uint32_t member)
{
    struct fw_stream_name name = fw_stream_name(stream);

    post_id(any_peer(stream, to), &name, kind, id, member);
}

void fw_tell_gone(struct fw_peer *peer, const struct fw_stream_name *name, uint64_t id)
{
    post_id(peer, name, FW_GONE, id, 0);
}

void fw_tell_stop_in_order(struct fw_stream *stream, uint32_t to, const struct fw_fault *fault)
{
    struct fw_writer head = FW_WRITER(FW_MAX_HEAD), body = FW_WRITER(FW_FAULT_SIZE);

    begin(&head, FW_STOP, stream);
    fw_fault_write(&body, fault);
    post(any_peer(stream, to), &head, body.bytes, body.length);
}

static void tell_doubt(struct fw_stream *stream, uint32_t to, const struct fw_fault *fault)
{
    struct fw_writer out = FW_WRITER(FW_MAX_HEAD + FW_FAULT_SIZE);
    struct fw_stream_name name = fw_stream_name(stream);
    struct fw_peer *peer = any_peer(stream, to);

    begin_aside(&out, FW_DOUBT, &name);
    fw_fault_write(&out, fault);
    if (peer)
        fw_send_aside(peer, &out);
}

void fw_tell_children(struct fw_stream *stream, enum fw_message kind, const struct fw_fault *fault)
{
    for (unsigned i = 0; i < stream->layout.child_count; i++)
        (kind == FW_DOUBT ? tell_doubt : fw_tell_stop_in_order)(stream, stream->children[i].id,
                                                                fault);
}

void fw_tell_stop(struct fw_peer *peer, const struct fw_stream_name *name, uint32_t addressee,
                  const struct fw_fault *fault)
{
    struct fw_writer out = FW_WRITER(FW_MAX_HEAD + FW_FAULT_SIZE);

    begin_aside(&out, FW_STOP, name);
    fw_write32(&out, addressee);
    fw_fault_write(&out, fault);
    if (peer)
        fw_send_aside(peer, &out);
}

void fw_tell_report(struct fw_peer *peer, const struct fw_stream_name *name,
                    const struct fw_report *report)
{
    struct fw_writer out = FW_WRITER(FW_MAX_HEAD);

    begin_aside(&out, FW_REPORT, name);
    fw_write8(&out, report->kind);
    fw_write32(&out, report->epoch);
    fw_write32(&out, report->suspect);
    fw_write32(&out, report->nonce);
    fw_write_status(&out, report->status);
    fw_write64(&out, report->finished);
    fw_write64(&out, report->reported);
    if (peer)
        fw_send_aside(peer, &out);
}

void fw_tell_claim(const struct fw_object *object, uint32_t claim)
{
    struct fw_stream *stream = object->stream;
    const struct fw_circle *host = &stream->layout.circles[FW_WITHIN_HOST];
    struct fw_peer *leader = claim == FW_CLAIM_NOTHING ? any_peer(stream, host->ids[0])
                                                       : fw_stream_peer(stream, host->ids[0]);
    struct fw_writer head = FW_WRITER(FW_MAX_HEAD);

    if (!object->part.by_claim)
        return;
    begin(&head, FW_CLAIM, stream);
    fw_write64(&head, object->info.id);
    fw_write32(&head, host->rank);
    fw_write32(&head, claim);
    post(leader, &head, NULL, 0);
}

void fw_tell_slot(struct fw_stream *stream, uint32_t to, const struct fw_slot *slot)
{
    struct fw_writer head = FW_WRITER(FW_MAX_HEAD);

    begin(&head, FW_SLOT, stream);
    fw_write64(&head, slot->object);
    fw_write64(&head, slot->offset);
    fw_write32(&head, slot->length);
    fw_write8(&head, slot->index);
    fw_write32(&head, stream->ring.region->handle.id);
    fw_write32(&head, stream->ring.region->handle.generation);
    post(fw_stream_peer(stream, to), &head, NULL, 0);
}

void fw_tell_taken(struct fw_stream *stream, unsigned index)
{
    const struct fw_circle *host = &stream->layout.circles[FW_WITHIN_HOST];

    fw_tell(stream, host->ids[0], FW_TAKEN, index, host->rank);
}

void fw_tell_store(struct fw_peer *peer, enum fw_message kind, const struct fw_object *object,
                   const struct fw_handle *store)
{
    struct fw_stream_name name =
        object ? fw_stream_name(object->stream) : (struct fw_stream_name){};
    struct fw_writer head = FW_WRITER(FW_MAX_HEAD);

    write_name(&head, kind, &name);
    fw_write64(&head, object ? object->info.id : 0);
    fw_write32(&head, store->id);
    fw_write32(&head, store->generation);
    fw_write64(&head, store->length);
    post(peer, &head, NULL, 0);
}
