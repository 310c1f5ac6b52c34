/* An allgather among any list of members, in ceil(log2 n) rounds and as many peers each way. */
#ifndef FW_ALLGATHER_H
#define FW_ALLGATHER_H

#include "components/fault.h"

/* A checked list of members that includes us. */
struct fw_roster {
    uint32_t *ids; /* for its holder to free */
    uint32_t count, rank;
    uint64_t digest; /* of the list */
};

/* `ids` may be NULL for the whole job. */
fanwire_status fw_roster_init(struct fw_roster *roster, fanwire_context *context,
                              const uint32_t *ids, size_t count);

enum fw_topic_kind { FW_TOPIC_BARRIER, FW_TOPIC_DRAIN, FW_TOPIC_EXCHANGE };

/* The top bit keeps these from the topics of groups, which are their numbers. */
static inline uint64_t fw_roster_topic(const struct fw_roster *roster, enum fw_topic_kind kind)
{
    return (roster->digest + kind) | UINT64_C(1) << 63;
}

struct fw_allgather;

/* `items` are in the roster's order, and NULL if `fault` has a status. Both last until it returns.
 */
typedef void fw_allgather_fn(void *user, const uint8_t *items, const struct fw_fault *fault);

/*
 * Any two members must start the allgathers that they share under one `topic` in the same order.
 * `done` runs once, from a task; after that the allgather is no longer the caller's.
 */
fanwire_status fw_allgather_start(fanwire_context *context, const struct fw_roster *roster,
                                  uint64_t topic, const void *item, size_t item_size,
                                  fw_allgather_fn *done, void *user, struct fw_allgather **out);

/* Drops out before `done` has run, which then never does. The others get `fault`. */
void fw_allgather_abandon(struct fw_allgather *gather, const struct fw_fault *fault);

/* exchange.c. For a public call, which does not hold the lock. */
fanwire_status fw_allgather_and_wait(fanwire_context *context, const uint32_t *members,
                                     size_t count, enum fw_topic_kind kind, const void *item,
                                     size_t item_size, void *items);

#endif
