/* Turns the segments of a stream into DST. */
#ifndef FANWIRE_CAST_UNPACK_H
#define FANWIRE_CAST_UNPACK_H

#include "compare.h"
#include "mirror.h"
#include "place.h"
#include "publish.h"

#define CAST_EVERY_OFFER UINT32_MAX

/* Starts zeroed but for what comes before `stop`. */
struct cast_unpacker {
    const char *path;   /* from cast_expand */
    size_t descriptors; /* how many it may hold, beside one for each level; at least 2 */
    uint32_t rank;
    /* In a survey: DST lacks the file of that number, counted from 0; or CAST_EVERY_OFFER. */
    void (*lack)(void *user, uint32_t offer);
    void *user;
    atomic_bool stop; /* any thread may set it, to have the rest dropped */
    struct cast_error error;
    bool sender_failed; /* the error is the sender's */
    bool provisional;   /* DST needs a further stream after this one */
    bool vacant;        /* there is nothing to compare a survey with */

    struct cast_decoder decoder;
    struct cast_identity source;
    enum cast_relation relation;
    struct cast_mirror mirror;
    struct cast_comparison comparison;
    struct cast_publisher *publisher;
    struct cast_directory *holder;    /* of DST */
    struct cast_directory *directory; /* the innermost */

    /* The file that is being written or compared, and how far its bytes have come. */
    struct cast_item file;
    struct cast_attributes attributes;
    bool writing;
    uint64_t written, flushing, flushed;
};

/* Takes the next segment. After a failure only cast_unpack_finish may follow. */
int cast_unpack(struct cast_unpacker *unpacker, const uint8_t *segment, size_t length);

/*
 * Names the files that are whole, drops the rest, and releases everything. Returns 0 only if the
 * whole stream has been carried out; the error stays empty if it merely did not end.
 */
int cast_unpack_finish(struct cast_unpacker *unpacker);

/* Makes a finished unpacker ready for the next stream. */
void cast_unpack_restart(struct cast_unpacker *unpacker);

#endif
