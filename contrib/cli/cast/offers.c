#include "offers.h"

#include "stream.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum {
    BUCKETS = 2 * CAST_MAX_OFFERS,
};

/* Only the pages that come into use take memory. */
struct cast_offers {
    uint32_t count;
    atomic_bool all_lacked;
    uint32_t buckets[BUCKETS]; /* an offer plus 1, or 0 */
    uint8_t keys[CAST_MAX_OFFERS][CAST_DIGEST_SIZE];
    _Atomic uint8_t marks[CAST_MAX_OFFERS];
};

struct cast_offers *cast_offers_new(void)
{
    return calloc(1, sizeof(struct cast_offers));
}

/* Returns the bucket that has the key, or else the one where it belongs. */
static uint32_t probe(const struct cast_offers *offers, const uint8_t *key)
{
    uint32_t at;

    memcpy(&at, key, sizeof(at));
    for (at %= BUCKETS; offers->buckets[at]; at = (at + 1) % BUCKETS)
        if (memcmp(offers->keys[offers->buckets[at] - 1], key, CAST_DIGEST_SIZE) == 0)
            break;
    return at;
}

uint32_t cast_offers_add(struct cast_offers *offers, const char *path, uint64_t stamp)
{
    uint32_t offer = offers->count;

    if (offer == CAST_MAX_OFFERS)
        return CAST_NO_OFFER;
    cast_digest(stamp, path, strlen(path), offers->keys[offer]);
    offers->buckets[probe(offers, offers->keys[offer])] = ++offers->count;
    return offer;
}

uint32_t cast_offers_find(const struct cast_offers *offers, const char *path, uint64_t stamp)
{
    uint8_t key[CAST_DIGEST_SIZE];
    uint32_t found;

    cast_digest(stamp, path, strlen(path), key);
    found = offers->buckets[probe(offers, key)];
    return found ? found - 1 : CAST_NO_OFFER;
}

void cast_offers_mark(struct cast_offers *offers, uint32_t offer, enum cast_offer_mark mark)
{
    offers->marks[offer] |= mark;
}

bool cast_offers_is_lacked(const struct cast_offers *offers, uint32_t offer)
{
    uint8_t marks = offers->marks[offer];

    return !(marks & CAST_SENT) && (marks & CAST_LACKED || offers->all_lacked);
}

bool cast_offers_was_sent(const struct cast_offers *offers, uint32_t offer)
{
    return offers->marks[offer] & CAST_SENT;
}

void cast_offers_lack_all(struct cast_offers *offers)
{
    offers->all_lacked = true;
}

bool cast_offers_all_lacked(const struct cast_offers *offers)
{
    return offers->all_lacked;
}
