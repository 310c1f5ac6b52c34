/* One member of a group whose objects are patterns, with a record of all that it has been told. */
#ifndef TEST_PARTY_H
#define TEST_PARTY_H

#include "job.h"

enum { PARTY_OBJECTS = 64 };

struct party {
    fanwire_context *context;
    fanwire_group *group;
    bool (*hesitates)(const struct fanwire_object *object); /* true: party_accept is up to it */

    /* The root's objects, by id. Sets of members have a bit for each id. */
    struct party_object {
        struct fanwire_object offer;
        uint8_t *_Atomic bytes;
        atomic_bool offered, delivered, over;
        fanwire_status status;
        uint64_t lacking;
    } objects[PARTY_OBJECTS];
    uint64_t sent, next; /* how many; the least id that may complete next */

    _Atomic uint64_t failed, left, lagging;
    atomic_uint failures, rereads;
};

/* Fills in the callbacks, but for `delivered` and `reread`, and creates the group. */
void party_begin(struct party *party, fanwire_context *context, struct fanwire_group_params params);
void party_on_delivered(void *user, const struct fanwire_object *object);
int party_on_reread(void *user, const struct fanwire_object *object, uint64_t offset, void *to,
                    size_t length);

struct party_object *party_send(struct party *party, size_t length);
fanwire_status party_accept(struct party *party, uint64_t id);
/* Waits for its completion, at which the bytes have been checked. */
fanwire_status party_await(struct party *party, uint64_t id);
/* Waits until all of `members` are in a set, or none. */
void party_await_set(struct party *party, const _Atomic uint64_t *set, uint64_t members, bool in);
/* Closes the context. */
void party_end(struct party *party);

#endif
