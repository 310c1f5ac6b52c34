/*
 * Rank 0's record of the files that its survey has offered, and of which some member lacks. It does
 * not grow with the number of members. One thread adds and finds; any may do the rest.
 */
#ifndef FANWIRE_CAST_OFFERS_H
#define FANWIRE_CAST_OFFERS_H

#include <stdint.h>

#define CAST_NO_OFFER UINT32_MAX

enum cast_offer_mark {
    CAST_LACKED = 1 << 0,
    CAST_SENT = 1 << 1, /* to everyone, so that nobody lacks it any more */
};

struct cast_offers;

/* To be freed with free(). Returns NULL if memory has run out. */
struct cast_offers *cast_offers_new(void);

/* These return a number below CAST_MAX_OFFERS, counted from 0, or CAST_NO_OFFER. */
uint32_t cast_offers_add(struct cast_offers *offers, const char *path, uint64_t stamp);
uint32_t cast_offers_find(const struct cast_offers *offers, const char *path, uint64_t stamp);

void cast_offers_mark(struct cast_offers *offers, uint32_t offer, enum cast_offer_mark mark);
bool cast_offers_is_lacked(const struct cast_offers *offers, uint32_t offer);
bool cast_offers_was_sent(const struct cast_offers *offers, uint32_t offer);

/* Some member has nothing at all. */
void cast_offers_lack_all(struct cast_offers *offers);
bool cast_offers_all_lacked(const struct cast_offers *offers);

#endif
