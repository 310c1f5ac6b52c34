/* Reads the messages of an epoch that a stream is in. dispatch.c finds the stream. */
#include "protocol.h"

/* Finds or makes the object that a message is about. NULL if it is over, or too far ahead. */
static struct fw_object *expect(struct fw_stream *stream, uint64_t id)
{
    struct fw_object *object = fw_stream_object(stream, id);

    if (stream->command)
        return id < stream->command->begun ? object : NULL;
    if (object || id - stream->finished >= stream->group->params.depth)
        return object;
    if (!(object = fw_object_new(stream, id)))
        fw_stream_give_up(stream, FANWIRE_ERR_NO_MEMORY);
    return object;
}

/* What it says of an object that we know must agree with that. */
static bool is_credible(const struct fw_stream *stream, const struct fw_announcement *heard)
{
    const struct fw_object *known = fw_stream_object(stream, heard->id);

    if (heard->id != stream->announced ||
        heard->id >= stream->finished + stream->group->params.depth)
        return false;
    if (!known || known->state == FW_OBJECT_EXPECTED)
        return true;
    return known->info.length == heard->length &&
           (known->plan.block_size == heard->plan.block_size ||
            (stream->lagging && !known->plan.block_size));
}

static void read_inline(struct fw_announcement *heard, const struct fw_mail *mail)
{
    const struct fw_reader *rest = mail->body->left ? mail->body : mail->head;

    heard->tag = fw_read64(mail->head);
    heard->plan = FW_INLINE_PLAN;
    heard->bytes = rest->bytes;
    heard->length = rest->left;
}

static void read_plan(struct fw_announcement *heard, struct fw_reader *head)
{
    uint32_t packed;

    heard->length = fw_read64(head);
    heard->tag = fw_read64(head);
    heard->plan.block_size = fw_read64(head);
    packed = fw_read32(head);
    heard->plan.window = packed & ((1 << FW_ALGORITHM_SHIFT) - 1);
    heard->plan.algorithm = (uint8_t)(packed >> FW_ALGORITHM_SHIFT);
    heard->may_use_ring = packed & FW_MAY_USE_RING;
    heard->resumed = packed & FW_RESUMED;
    head->bad |= !heard->plan.block_size;
}

static bool on_announce(struct fw_stream *stream, const struct fw_mail *mail)
{
    struct fw_announcement heard = {.id = fw_read64(mail->head)};

    if (mail->kind == FW_INLINE)
        read_inline(&heard, mail);
    else
        read_plan(&heard, mail->head);
    if (mail->head->bad || mail->peer->id != stream->layout.parent ||
        !fw_plan_is_valid(&heard.plan, heard.length) || !is_credible(stream, &heard))
        return false;
    fw_object_on_announce(stream, &heard);
    return true;
}

static bool read_target(struct fw_target *target, struct fw_reader *head, struct fw_reader *body)
{
    struct fw_blocks *held = &target->held;

    target->region = fw_read32(head);
    target->generation = fw_read32(head);
    target->first_notice = fw_read32(head);
    held->prefix = fw_read32(head);
    if (head->bad || held->prefix > FW_MAX_BLOCKS || body->left > FW_MAX_BLOCKS / 8 + 1)
        return false;
    if (!body->left)
        return true;
    held->bytes = held->prefix / 8 + body->left;
    if (!(held->bits = calloc(held->bytes, 1)))
        return false;
    fw_read(body, held->bits + held->prefix / 8, body->left);
    return true;
}

static bool on_want(struct fw_object *object, struct fw_target *target, bool insist)
{
    struct fw_stream *stream = object->stream;
    struct fw_laggard *laggard = stream->command ? fw_laggard_find(stream, target->id) : NULL;
    uint32_t helper;

    if (laggard && laggard->done > object->info.id)
        return true;
    helper = laggard && !insist ? fw_laggard_refer(laggard, object) : FANWIRE_NOBODY;
    if (helper == FANWIRE_NOBODY)
        return fw_feed_add(object, target);
    fw_tell(stream, target->id, FW_REFER, object->info.id, helper);
    return true;
}

static bool on_destination(struct fw_stream *stream, const struct fw_mail *mail)
{
    struct fw_target target = {.id = mail->peer->id};
    uint64_t id = fw_read64(mail->head);
    bool good = read_target(&target, mail->head, mail->body), insist = fw_read8(mail->head);
    struct fw_object *object = good ? expect(stream, id) : NULL;

    if (good && !object && target.region)
        fw_tell_gone(mail->peer, &mail->name, id);
    else if (object && mail->kind == FW_WANT)
        good = target.region && on_want(object, &target, insist);
    else if (object && object->state != FW_OBJECT_SETTLED)
        good = fw_engine_add_target(object, &target);
    free(target.held.bits);
    return good;
}

static bool on_done(struct fw_stream *stream, uint32_t from, uint64_t done)
{
    struct fw_laggard *laggard = stream->command ? fw_laggard_find(stream, from) : NULL;
    struct fw_child *child = fw_stream_child(stream, from);

    if (!child)
        return !laggard || fw_laggard_on_done(stream, laggard, done);
    if (stream->command && done > stream->command->begun)
        return false;
    child->done = fw_max(child->done, done);
    child->greeted = true;
    return true;
}

static struct fw_object *find_hungry(const struct fw_stream *stream, uint64_t id)
{
    struct fw_object *object = id < stream->announced ? fw_stream_object(stream, id) : NULL;

    return object && object->state == FW_OBJECT_RUNNING && fw_intake_wants(object) ? object : NULL;
}

static void on_gone(struct fw_stream *stream, uint32_t from, uint64_t id)
{
    struct fw_object *object = find_hungry(stream, id);

    if (object && from != stream->sender && (!object->part.pulling || object->part.source == from))
        fw_feed_ask(object, stream->sender, true);
}

static void on_refer(struct fw_stream *stream, uint64_t id, uint32_t helper)
{
    struct fw_object *object = find_hungry(stream, id);

    if (object && object->part.pulling)
        fw_feed_ask(object, helper, false);
}

static bool on_id(struct fw_stream *stream, const struct fw_mail *mail)
{
    uint64_t id = fw_read64(mail->head);
    uint32_t member = fw_read32(mail->head), from = mail->peer->id;
    bool ordered = stream->lagging && from == stream->sender;

    if (mail->head->bad)
        return false;
    switch (mail->kind) {
    case FW_DONE:
        return on_done(stream, from, id);
    case FW_GONE:
        on_gone(stream, from, id);
        return true;
    case FW_REFER:
        ordered &= member != stream->context->self->id &&
                   fw_seat_is_live(fw_lineup_find(&stream->lineup, member));
        if (ordered)
            on_refer(stream, id, member);
        return ordered;
    case FW_SKIP:
        if ((ordered &= id <= INT64_MAX))
            fw_objects_abort(stream, id, FW_CANCELLED);
        return ordered;
    case FW_TAKEN:
        return id < FW_RING_SLOTS && fw_ring_on_taken(stream, from, member, id);
    case FW_BYE:
        if (from == stream->layout.parent)
            fw_epoch_orphan(stream, NULL);
        return true;
    default:
        return mail->kind == FW_PING;
    }
}

static bool on_claim(struct fw_stream *stream, const struct fw_mail *mail)
{
    uint64_t id = fw_read64(mail->head);
    uint32_t rank = fw_read32(mail->head), claim = fw_read32(mail->head);
    struct fw_object *object = fw_stream_object(stream, id);

    if (mail->head->bad || id >= stream->announced)
        return false;
    if (!object && claim != FW_CLAIM_NOTHING)
        fw_tell_gone(mail->peer, &mail->name, id);
    return !object || object->state == FW_OBJECT_SETTLED ||
           fw_ring_on_claim(object, mail->peer->id, rank, claim);
}

static bool on_slot(struct fw_stream *stream, uint32_t from, struct fw_reader *head)
{
    struct fw_handle handle = {.owner = from};
    struct fw_slot slot;

    slot.object = fw_read64(head);
    slot.offset = fw_read64(head);
    slot.length = fw_read32(head);
    slot.index = fw_read8(head);
    handle.id = fw_read32(head);
    handle.generation = fw_read32(head);
    return !head->bad && fw_ring_on_slot(stream, &handle, &slot);
}

static bool on_doubt(struct fw_stream *stream, struct fw_reader *body)
{
    struct fw_fault fault;

    fw_fault_read(body, &fault);
    if (body->bad || stream->command)
        return false;
    fw_epoch_orphan(stream, &fault);
    return true;
}

bool fw_stream_hear(struct fw_stream *stream, const struct fw_mail *mail)
{
    fw_stream_touch(stream);
    switch (mail->kind) {
    case FW_ANNOUNCE:
    case FW_INLINE:
        return on_announce(stream, mail);
    case FW_READY:
    case FW_WANT:
        return on_destination(stream, mail);
    case FW_CLAIM:
        return on_claim(stream, mail);
    case FW_SLOT:
        return on_slot(stream, mail->peer->id, mail->head);
    case FW_DOUBT:
        return on_doubt(stream, mail->body);
    default:
        return on_id(stream, mail);
    }
}
