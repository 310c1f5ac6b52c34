/* Multicast: forming, schedules, the ring and views, and the repairs after each kind of mishap. */
#include "stage.h"

enum { SIZE = 5, OBJECTS = 4, LARGE = (4 << 20) + 1, MOST = 2 * LARGE };

enum mishap { NONE, RELAY_DIES, SENDER_DIES, LATE, JOINS, LEAVES, CANCELLED, STRICT, MISHAPS };
enum { ANY_SENDER = FIRST_OF_PLAY, MISHAP = 2 * ANY_SENDER, SCHEDULE = MISHAP * MISHAPS };
enum { VICTIM = 2 };

struct player {
    uint32_t id;
    unsigned variant;
    enum mishap mishap;
    fanwire_context *context;
    fanwire_group *group;
    unsigned open; /* objects that are owed a completion */
    bool struck, has_last;
    struct fanwire_object put_off;
};

static void answer(struct player *self, const struct fanwire_object *object)
{
    uint8_t *data;

    if (object->length > MOST || (self->id == 3 && object->id == 1)) {
        self->has_last |= object->id == OBJECTS - 1;
        fanwire_group_decline(object);
    } else if (self->id < 2 && object->id % 2) {
        fanwire_group_accept_view(object, NULL);
    } else if ((data = malloc(object->length))) {
        self->open++;
        if (fanwire_group_accept(object, &(struct iovec){data, object->length}, 1, data)) {
            self->open--;
            free(data);
        }
    }
}

static void on_incoming(void *user, const struct fanwire_object *object)
{
    struct player *self = user;
    bool now = object->id == 1 && !self->struck;

    self->struck |= now;
    if (now && self->id == VICTIM && (self->mishap == LATE || self->mishap == CANCELLED))
        self->put_off = *object;
    else
        answer(self, object);
}

static void on_completion(void *user, const struct fanwire_object *object,
                          const struct fanwire_result *result)
{
    struct player *self = user;

    stage_look_at(result->message, strlen(result->message));
    stage_look_at(object->lacking, object->lacking_count * sizeof(*object->lacking));
    if (object->view) {
        stage_look_at((const uint8_t *)object->view + object->length - !!object->length,
                      !!object->length);
        MUST(fanwire_view_release(self->context, object->view));
    }
    REQUIRE(!object->user || self->open--);
    free(object->user);
    self->has_last |= !object->sender && object->id == OBJECTS - 1;
}

static int reread(void *, const struct fanwire_object *object, uint64_t offset, void *to,
                  size_t length)
{
    REQUIRE(offset <= object->length && length <= object->length - offset);
    memset(to, 0, length);
    return 0;
}

static void send_one(struct player *self, size_t length)
{
    uint8_t *data = malloc(length);

    if (fanwire_group_send(self->group, &(struct iovec){data, length}, 1, 0, data))
        free(data);
    else
        self->open++;
}

/* The large object is slow, and so only for the variants in which it is shared. */
static void send_all(struct player *self)
{
    bool shared = self->variant & WITH_SHM && self->variant < MISHAP;

    send_one(self, 10);
    send_one(self, shared ? LARGE : 40000);
    send_one(self, 9000);
    if (self->mishap == JOINS)
        stage_pause(self->context, 2 * MS);
    if (self->mishap == CANCELLED) {
        stage_pause(self->context, 150 * MS);
        fanwire_group_cancel(self->group, 1);
    }
    send_one(self, 20000);
}

static bool is_struck(void *user)
{
    const struct player *self = user;

    return self->struck || fanwire_group_status(self->group);
}

static bool is_over(void *user)
{
    const struct player *self = user;

    return (self->has_last && !self->open) || fanwire_group_status(self->group) ||
           (self->mishap == SENDER_DIES && fanwire_peer_status(self->context, 0));
}

static void suffer(struct player *self)
{
    if (self->id)
        stage_wait(self->context, is_struck, self);
    stage_pause(self->context, self->put_off.group ? 200 * MS : 20 * US);
    if (self->put_off.group)
        answer(self, &self->put_off);
    else if (self->mishap == RELAY_DIES || self->mishap == SENDER_DIES || self->mishap == STRICT)
        stage_die();
}

static void create_group(struct player *self)
{
    static const uint32_t everyone[SIZE] = {0, 1, 2, 3, 4};
    unsigned schedule = self->variant / SCHEDULE;
    bool joins = self->mishap == JOINS && self->id == SIZE - 1;
    struct fanwire_group_params params = {
        .size = sizeof(params),
        .members = everyone,
        .count = SIZE - (self->mishap == JOINS),
        .flags = (self->variant & ANY_SENDER ? FANWIRE_GROUP_ANY_SENDER : 0) |
                 (self->mishap == STRICT ? FANWIRE_GROUP_STRICT : 0) |
                 (joins ? FANWIRE_GROUP_JOIN : 0) | (schedule == 3 ? FANWIRE_GROUP_LATEST_ONLY : 0),
        .depth = OBJECTS,
        .algorithm = schedule % 3,
        .block_size = schedule ? 8192 : 0,
        .incoming = on_incoming,
        .completion = on_completion,
        .reread = schedule >= 2 ? reread : NULL,
        .user = self};

    if (joins)
        stage_pause(self->context, MS / 2);
    MUST(fanwire_group_create(self->context, &params, &self->group));
}

static void act(uint32_t id, unsigned variant)
{
    struct player self = {.id = id, .variant = variant, .mishap = variant / MISHAP % MISHAPS};

    REQUIRE((self.context = stage_open(stage_configure(id, SIZE))));
    create_group(&self);
    if (!fanwire_group_flush(self.group) && !id)
        send_all(&self);
    if (id == 3 && variant & ANY_SENDER)
        send_one(&self, 9000);
    if (id == (self.mishap == SENDER_DIES ? 0 : VICTIM))
        suffer(&self);
    if (id != VICTIM || self.mishap != LEAVES)
        stage_wait(self.context, is_over, &self);
    else
        fanwire_group_destroy(self.group);
    stage_meet(self.context, SIZE);
    TRY(fanwire_close(self.context));
    REQUIRE(!self.open);
}

const struct play play = {LAYER_MULTICAST, SIZE, 4 * SCHEDULE, act};
