/* Reads SRC and turns it into the segments of a stream. */
#ifndef FANWIRE_CAST_PACK_H
#define FANWIRE_CAST_PACK_H

#include "offers.h"
#include "recipe.h"
#include "stream.h"
#include "text.h"

#include <stdatomic.h>
#include <sys/stat.h>

struct cast_sink {
    void *user;
    /* Returns room for CAST_MAX_SEGMENT bytes, or NULL to stop the packer. */
    uint8_t *(*take)(void *user);
    /* What was taken last now holds a segment. `last` is never set in a survey. */
    void (*give)(void *user, size_t length, bool last);
    /* Something is left out, for the reason given. */
    void (*note)(void *user, const char *message);
    /* Part of the segment that is being filled has come from a file. */
    void (*cite)(void *user, const struct cast_citation *citation);
};

/* Starts zeroed but for the first two. Other threads may use the atomic fields at any time. */
struct cast_source {
    const char *path;
    int fd; /* -1 unless open */
    struct cast_identity identity;
    struct cast_error error; /* why the stream is incomplete */
    atomic_bool stop;
    atomic_bool surveying;
    _Atomic uint64_t files; /* names other than directories, so far in this walk */
    _Atomic uint64_t bytes; /* of their contents, without holes */
    _Atomic uint64_t skipped_files, skipped_bytes; /* of those, what nobody has lacked */
};

/* One walk through the source. All zero, it sends everything to everyone. */
struct cast_pass {
    struct cast_offers *offers; /* a survey adds to them, and the others go by them */
    bool survey;
    const uint8_t *waiting; /* a bit for each rank that will need a further pass */
    size_t waiting_length;
};

/* Opens source->path, or sets source->error. */
int cast_source_open(struct cast_source *source);
void cast_source_close(struct cast_source *source);

/*
 * Sends the source, as far as it can be read, or only source->error if that is set. Unless it is
 * stopped it always ends the stream.
 */
void cast_pack(struct cast_source *source, const struct cast_pass *pass,
               const struct cast_sink *sink);

/* About how many files and bytes cast_pack will count. May run beside it. */
void cast_measure(const struct cast_source *source, uint64_t *files, uint64_t *bytes);

/* About how many bytes of a file are not in holes. */
uint64_t cast_stored_bytes(const struct stat *st);

#endif
