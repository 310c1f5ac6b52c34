/* The messages of a group, written and read. Each starts with its kind and the group's two names.
 */
#include "group.h"

enum kind {
    HELLO,    /* to each neighbour in the tree, once formed */
    ANNOUNCE, /* down the tree */
    READY,    /* to those that will feed us */
    DONE,     /* up the tree */
    STOP,     /* along the tree, both ways */
    SLOT,     /* from a host's leader: a slot of its ring is full */
    TAKEN,    /* to it */
};

/* Others may have formed, and be sending, while our own allgather is still on its way. */
struct fw_early {
    TAILQ_ENTRY(fw_early) link;
    uint32_t from;
    size_t head_length, body_length;
    uint8_t head[FW_MAX_HEAD];
    uint8_t body[];
};

static void begin(struct fw_writer *head, enum kind kind, uint32_t number, uint64_t instance)
{
    fw_write8(head, kind);
    fw_write32(head, number);
    fw_write64(head, instance);
}

static void post(struct fw_peer *peer, const struct fw_writer *head, const void *body,
                 size_t length)
{
    if (peer)
        fw_send(peer, FW_FRAME_COMPONENT + FW_MULTICAST, head, body, length);
}

static void tell(fanwire_group *group, uint32_t to, const struct fw_writer *head, const void *body,
                 size_t length)
{
    struct fw_peer *peer = fw_peer_get(group->context, to);

    if (!peer)
        fw_group_give_up(group, FANWIRE_ERR_NO_MEMORY);
    post(peer, head, body, length);
}

void fw_tell_hello(fanwire_group *group, uint32_t to, uint64_t its_nonce)
{
    struct fw_writer head = FW_WRITER(FW_MAX_HEAD);

    begin(&head, HELLO, group->number, group->instance);
    fw_write64(&head, its_nonce);
    tell(group, to, &head, NULL, 0);
}

void fw_tell_announce(const struct fw_object *object, const void *inline_bytes)
{
    fanwire_group *group = object->group;
    struct fw_writer head = FW_WRITER(FW_MAX_HEAD);

    begin(&head, ANNOUNCE, group->number, group->instance);
    fw_write64(&head, object->info.id);
    fw_write64(&head, object->info.length);
    fw_write64(&head, object->info.tag);
    fw_write64(&head, object->plan.block_size);
    fw_write32(&head, object->plan.window);
    fw_write8(&head, object->plan.algorithm);
    fw_write8(&head, object->may_use_ring);
    for (unsigned i = 0; i < group->layout.child_count; i++)
        tell(group, group->neighbours[i].id, &head, inline_bytes,
             object->plan.block_size ? 0 : object->info.length);
}

void fw_tell_ready(const struct fw_object *object, uint32_t to)
{
    fanwire_group *group = object->group;
    struct fw_writer head = FW_WRITER(FW_MAX_HEAD);

    begin(&head, READY, group->number, group->instance);
    fw_write64(&head, object->info.id);
    fw_write32(&head, object->region ? object->region->handle.id : 0);
    fw_write32(&head, object->region ? object->region->handle.generation : 0);
    fw_write32(&head, object->notices.first);
    tell(group, to, &head, NULL, 0);
}

void fw_tell_done(fanwire_group *group)
{
    struct fw_writer head = FW_WRITER(FW_MAX_HEAD);

    begin(&head, DONE, group->number, group->instance);
    fw_write64(&head, group->reported);
    tell(group, group->layout.parent, &head, NULL, 0);
}

static void post_stop(struct fw_peer *peer, uint32_t number, uint64_t instance, uint64_t id,
                      bool last, const struct fw_fault *fault)
{
    struct fw_writer head = FW_WRITER(FW_MAX_HEAD), body = FW_WRITER(FW_FAULT_SIZE);

    begin(&head, STOP, number, instance);
    fw_write64(&head, id);
    fw_write8(&head, last);
    fw_fault_write(&body, fault);
    post(peer, &head, body.bytes, body.length);
}

/* `last` says that nothing more is to be expected of us, so that our exit is no failure. */
void fw_tell_stop(fanwire_group *group, bool last)
{
    for (unsigned i = 0; i < group->neighbour_count; i++)
        if (!group->neighbours[i].gone)
            post_stop(fw_peer_get(group->context, group->neighbours[i].id), group->number,
                      group->instance, group->stop_at, last, &group->fault);
}

void fw_tell_slot(fanwire_group *group, uint32_t to, const struct fw_slot *slot)
{
    struct fw_writer head = FW_WRITER(FW_MAX_HEAD);

    begin(&head, SLOT, group->number, group->instance);
    fw_write64(&head, slot->object);
    fw_write64(&head, slot->offset);
    fw_write32(&head, slot->length);
    fw_write32(&head, group->ring.region->handle.id);
    fw_write32(&head, group->ring.region->handle.generation);
    tell(group, to, &head, NULL, 0);
}

void fw_tell_taken(fanwire_group *group)
{
    const struct fw_circle *host = &group->layout.circles[FW_WITHIN_HOST];
    struct fw_writer head = FW_WRITER(FW_MAX_HEAD);

    begin(&head, TAKEN, group->number, group->instance);
    fw_write32(&head, host->rank);
    fw_write32(&head, group->ring.emptied);
    tell(group, host->ids[0], &head, NULL, 0);
}

/* Finds or makes the object that a message is about. *object is NULL if it no longer matters. */
static bool object_for(fanwire_group *group, uint64_t id, struct fw_object **object)
{
    *object = NULL;
    if (id < group->finished || id >= group->stop_at)
        return true;
    if (id - group->finished >= group->depth || (fw_group_sends(group) && id >= group->announced))
        return false;
    if (!(*object = fw_group_object(group, id)) && !(*object = fw_object_new(group, id)))
        fw_group_give_up(group, fw_no_memory());
    return true;
}

static bool on_announce(fanwire_group *group, struct fw_reader *head, const struct fw_reader *body)
{
    uint64_t id = fw_read64(head);
    struct fw_object *object;
    struct fw_plan *plan;

    if (!object_for(group, id, &object))
        return false;
    if (!object)
        return true;
    if (id != group->next)
        return false;
    plan = &object->plan;
    object->info.length = fw_read64(head);
    object->info.tag = fw_read64(head);
    plan->block_size = fw_read64(head);
    plan->window = fw_read32(head);
    plan->algorithm = fw_read8(head);
    object->may_use_ring = fw_read8(head);
    if (head->bad || !fw_plan_is_valid(plan, object->info.length) ||
        body->left != (plan->block_size ? 0 : object->info.length))
        return false;
    fw_object_on_announce(object, body->bytes);
    return true;
}

static bool on_ready(fanwire_group *group, uint32_t from, struct fw_reader *head)
{
    struct fw_target target = {.id = from};
    struct fw_object *object;

    if (!object_for(group, fw_read64(head), &object))
        return false;
    target.region = fw_read32(head);
    target.generation = fw_read32(head);
    target.first_notice = fw_read32(head);
    return !object || fw_object_add_target(object, &target);
}

static bool on_done(fanwire_group *group, struct fw_neighbour *child, struct fw_reader *head)
{
    uint64_t done = fw_read64(head);

    if (!child || done < child->done || done > group->announced)
        return false;
    child->done = done;
    return true;
}

static bool on_stop(fanwire_group *group, struct fw_neighbour *neighbour, struct fw_reader *head,
                    struct fw_reader *body)
{
    uint64_t id = fw_read64(head);
    bool last = fw_read8(head);
    struct fw_fault fault;

    fw_fault_read(body, &fault);
    if (!neighbour || head->bad || body->bad)
        return false;
    neighbour->gone |= last;
    fw_group_stop(group, id, &fault);
    return true;
}

static bool on_slot(fanwire_group *group, uint32_t from, struct fw_reader *head)
{
    struct fw_handle handle = {.owner = from};
    struct fw_slot slot;

    slot.object = fw_read64(head);
    slot.offset = fw_read64(head);
    slot.length = fw_read32(head);
    handle.id = fw_read32(head);
    handle.generation = fw_read32(head);
    return fw_ring_on_slot(group, &handle, &slot);
}

static bool on_taken(fanwire_group *group, uint32_t from, struct fw_reader *head)
{
    uint32_t rank = fw_read32(head), count = fw_read32(head);

    return fw_ring_on_taken(group, from, rank, count);
}

static bool handle(fanwire_group *group, enum kind kind, uint32_t from, struct fw_reader *head,
                   struct fw_reader *body)
{
    struct fw_neighbour *neighbour = fw_group_neighbour(group, from);

    fw_group_touch(group);
    switch (kind) {
    case HELLO:
        if (neighbour)
            neighbour->greeted = true;
        return neighbour;
    case ANNOUNCE:
        return from == group->layout.parent && on_announce(group, head, body);
    case READY:
        return on_ready(group, from, head);
    case DONE:
        return on_done(group, neighbour, head);
    case STOP:
        return on_stop(group, neighbour, head, body);
    case SLOT:
        return on_slot(group, from, head);
    case TAKEN:
        return on_taken(group, from, head);
    }
    return false;
}

static bool keep_for_later(fanwire_group *group, uint32_t from, const struct fw_reader *head,
                           const struct fw_reader *body)
{
    struct fw_early *early = malloc(sizeof(*early) + body->left);

    if (!early || head->left > FW_MAX_HEAD) {
        free(early);
        return false;
    }
    early->from = from;
    early->head_length = head->left;
    early->body_length = body->left;
    memcpy(early->head, head->bytes, head->left);
    if (body->left)
        memcpy(early->body, body->bytes, body->left);
    TAILQ_INSERT_TAIL(&group->early, early, link);
    return true;
}

/* The greeter has formed a group that here has failed to form or has been destroyed. */
static void turn_away(struct fw_peer *peer, const fanwire_group *group, uint32_t number,
                      uint64_t instance)
{
    uint32_t self = peer->context->self->id;
    struct fw_fault fault;

    if (group && !group->instance)
        fault = group->fault;
    else
        fw_fault_set(&fault, FANWIRE_ERR_PEER_LEFT, self, "member %u has left the group", self);
    post_stop(peer, number, instance, 0, true, &fault);
}

bool fw_multicast_receive(struct fw_peer *peer, struct fw_reader *head, struct fw_reader *body)
{
    struct fw_reader whole = *head;
    enum kind kind = fw_read8(head);
    uint32_t number = fw_read32(head);
    uint64_t instance = fw_read64(head);
    fanwire_group *newest = fw_idmap_find(&fw_multicast_of(peer->context)->by_number, number);

    if (head->bad || !instance)
        return false;
    for (fanwire_group *group = newest; group; group = group->namesake)
        if (group->instance == instance)
            return handle(group, kind, peer->id, head, body) && !head->bad;
    /* The greeter may not join our next group of this number until it has heard of the last. */
    if (kind == HELLO && newest && fw_read64(head) != newest->nonce)
        newest = NULL;
    if (newest && newest->forming)
        return keep_for_later(newest, peer->id, &whole, body);
    if (kind == HELLO)
        turn_away(peer, newest, number, instance);
    return true;
}

void fw_group_catch_up(fanwire_group *group)
{
    FW_FOREACH_SAFE (early, &group->early, link) {
        struct fw_reader head = fw_reader(early->head, early->head_length);
        struct fw_reader body = fw_reader(early->body, early->body_length);
        struct fw_peer *peer = fw_peer_get(group->context, early->from);

        if (peer && !fw_multicast_receive(peer, &head, &body))
            fw_peer_fail(peer, FANWIRE_ERR_PROTOCOL, "member %u sent a malformed message",
                         peer->id);
        free(early);
    }
    TAILQ_INIT(&group->early);
}
