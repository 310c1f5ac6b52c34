/*
 * A thread that syncs finished files, many at a time, and only then gives them their names. All
 * else that must happen in order with that goes through it too.
 */
#ifndef FANWIRE_CAST_PUBLISH_H
#define FANWIRE_CAST_PUBLISH_H

#include "directory.h"

#include <stdatomic.h>

struct cast_item {
    enum cast_type type; /* CAST_FILE, CAST_SYMLINK, CAST_LINK or CAST_LEAVE */
    struct cast_directory *directory;
    struct cast_draft draft;
    bool kept;      /* the file has its name already, and is only synced */
    uint64_t bytes; /* of the file, that are not known to be on the disk */
    char *target;   /* from malloc */
    struct timespec times[2];
    char name[CAST_MAX_NAME + 1];
};

struct cast_publisher;

/*
 * Holds up to `capacity` items, and so descriptors. Once *stop is set it names nothing more.
 * Returns NULL and sets errno on failure.
 */
struct cast_publisher *cast_publisher_start(size_t capacity, const atomic_bool *stop);

/*
 * Takes over the item's draft and target, and with CAST_LEAVE its directory. Waits while there is
 * no room. Returns -1 once an item has failed.
 */
int cast_publish(struct cast_publisher *publisher, const struct cast_item *item,
                 struct cast_error *error);

/* Deals with the items that are left and frees the publisher. */
int cast_publisher_finish(struct cast_publisher *publisher, struct cast_error *error);

#endif
