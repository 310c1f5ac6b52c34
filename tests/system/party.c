#include "party.h"

fanwire_status party_accept(struct party *party, uint64_t id)
{
    struct party_object *it = &party->objects[id];

    CHECK(it->offered && (it->bytes = calloc(1, it->offer.length + 1)));
    return fanwire_group_accept(&it->offer, &(struct iovec){it->bytes, it->offer.length}, 1, NULL);
}

static void on_incoming(void *user, const struct fanwire_object *object)
{
    struct party *party = user;
    struct party_object *it = &party->objects[object->id];

    CHECK(object->id < PARTY_OBJECTS && !it->offered);
    it->offer = *object;
    it->offered = true;
    if (!party->hesitates || !party->hesitates(object))
        party_accept(party, object->id);
}

static void on_completion(void *user, const struct fanwire_object *object,
                          const struct fanwire_result *result)
{
    struct party *party = user;
    struct party_object *it = &party->objects[object->id];

    CHECK(object->id >= party->next);
    party->next = object->id + 1;
    CHECK(result->status || !it->offered || job_has_pattern(it->bytes, object->length, object->id));
    for (size_t i = 0; i < object->lacking_count; i++)
        it->lacking |= 1ULL << object->lacking[i];
    it->status = result->status;
    it->over = true;
}

static void on_failure(void *user, const struct fanwire_result *result)
{
    struct party *party = user;
    char name[32];

    snprintf(name, sizeof(name), "member %u", result->suspect);
    CHECK(result->status && strstr(result->message, name));
    party->failures++;
    party->failed |= 1ULL << result->suspect;
}

static void on_membership(void *user, const struct fanwire_member *member)
{
    struct party *party = user;
    uint64_t bit = 1ULL << member->id;

    party->lagging &= ~bit;
    if (member->state == FANWIRE_MEMBER_LAGGING)
        party->lagging |= bit;
    else if (member->state == FANWIRE_MEMBER_LEFT)
        party->left |= bit;
}

void party_on_delivered(void *user, const struct fanwire_object *object)
{
    struct party *party = user;
    struct party_object *it = &party->objects[object->id];

    CHECK(!it->delivered && !it->over);
    it->delivered = true;
}

int party_on_reread(void *user, const struct fanwire_object *object, uint64_t offset, void *to,
                    size_t length)
{
    struct party *party = user;
    uint8_t *bytes = job_pattern(offset + length, object->id);

    CHECK(offset + length <= object->length);
    memcpy(to, bytes + offset, length);
    free(bytes);
    party->rereads++;
    return 0;
}

void party_begin(struct party *party, fanwire_context *context, struct fanwire_group_params params)
{
    party->context = context;
    params.size = sizeof(params);
    params.incoming = on_incoming;
    params.completion = on_completion;
    params.failure = on_failure;
    params.membership = on_membership;
    params.user = party;
    OK(fanwire_group_create(context, &params, &party->group));
}

struct party_object *party_send(struct party *party, size_t length)
{
    struct party_object *it = &party->objects[party->sent];

    CHECK(party->sent < PARTY_OBJECTS);
    it->bytes = job_pattern(length, party->sent++);
    OK(fanwire_group_send(party->group, &(struct iovec){it->bytes, length}, 1, 0, NULL));
    return it;
}

fanwire_status party_await(struct party *party, uint64_t id)
{
    job_wait_for(party->context, &party->objects[id].over);
    return party->objects[id].status;
}

struct wish {
    const _Atomic uint64_t *set;
    uint64_t members, wanted;
};

static bool is_granted(void *argument)
{
    const struct wish *wish = argument;

    return (*wish->set & wish->members) == wish->wanted;
}

void party_await_set(struct party *party, const _Atomic uint64_t *set, uint64_t members, bool in)
{
    OK(fanwire_wait(party->context, is_granted, &(struct wish){set, members, in ? members : 0},
                    -1));
}

void party_end(struct party *party)
{
    job_close(party->context);
    for (size_t i = 0; i < PARTY_OBJECTS; i++)
        free(party->objects[i].bytes);
}
