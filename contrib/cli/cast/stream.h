/*
 * The stream that carries a file or a tree: its records, their encoding, and the order in which
 * they may come. Nothing here does I/O.
 *
 *     stream = BEGIN (file | tree | SKIP) END
 *     tree   = DIRECTORY (file | tree | SYMLINK | LINK)* LEAVE
 *     file   = FILE DATA* (CLOSE | DROP)
 *
 * A cast is one stream, or a survey and then one or more. A survey only offers files: it has DIGEST
 * in place of DATA, and no SYMLINK, LINK or SKIP. Later streams leave out the files nobody lacks.
 *
 * An END that gives a reason may come at any point. The stream is cut into segments between
 * records. A record is a checksum (8 bytes), a type (4), the length of its body (4) and the body.
 * The checksum is XXH3 of the rest of the record, seeded with the checksum before it, so it vouches
 * for the whole stream so far.
 */
#ifndef FANWIRE_CAST_STREAM_H
#define FANWIRE_CAST_STREAM_H

#include <stddef.h>
#include <stdint.h>
#include <time.h>

enum {
    CAST_VERSION = 2,
    CAST_MAX_SEGMENT = 2 << 20,
    CAST_MAX_NAME = 255,
    CAST_MAX_TARGET = 4095, /* of a symlink */
    CAST_MAX_DEPTH = 4096,  /* directories inside each other, the top one included */
    CAST_MAX_PATH = CAST_MAX_DEPTH * (CAST_MAX_NAME + 1),
    CAST_MODE_BITS = 01777,    /* all but setuid and setgid */
    CAST_DATA_HEADER = 24,     /* from the start of a DATA record to its bytes */
    CAST_MAX_SPAN = 256 << 10, /* of a file, that one digest covers */
    CAST_DIGEST_SIZE = 16,
    CAST_MAX_OFFERS = 1 << 21, /* files in a survey */
    CAST_MAX_WAITING = 8192,   /* bytes, with a bit for each rank */
};

enum cast_type {
    CAST_BEGIN = 1, /* source, survey, seed; as bytes, the ranks that need a further stream */
    CAST_DIRECTORY, /* name, attributes */
    CAST_LEAVE,     /* the directory is complete */
    CAST_FILE,      /* name, attributes */
    CAST_DATA,      /* offset, bytes; offsets rise, and what they pass over is a hole */
    CAST_CLOSE,     /* the file is complete */
    CAST_DROP,      /* the sender could not read the file as a whole */
    CAST_SYMLINK,   /* name, attributes, the target as bytes */
    CAST_LINK,      /* name, attributes, the path from the top to an earlier name as bytes */
    CAST_DIGEST,    /* offset, span, and as bytes the digest of what DATA would carry */
    CAST_SKIP,      /* the source is one file, which nobody lacks */
    CAST_END,       /* as bytes, why the copy is incomplete; none if it is complete */
};

/* What tells one file or directory from all others, as far as a host can say. */
struct cast_identity {
    uint64_t kernel; /* differs between hosts and between boots */
    uint64_t device;
    uint64_t inode;
    struct timespec ctime;
    bool local; /* on a file system that this kernel keeps on its own disk or in memory */
};

struct cast_attributes {
    uint32_t mode;
    uint64_t size;
    struct timespec times[2]; /* access and modification, as for futimens */
};

struct cast_record {
    enum cast_type type;
    struct cast_identity source;
    bool survey;
    uint64_t seed;    /* of the digests */
    const char *name; /* one component; empty for the top */
    struct cast_attributes attributes;
    uint64_t offset;
    uint32_t span;
    const void *bytes; /* not terminated */
    size_t length;
};

void cast_digest(uint64_t seed, const void *bytes, size_t length, uint8_t out[CAST_DIGEST_SIZE]);

/* How many bytes cast_encode will write. */
size_t cast_encoded_size(const struct cast_record *record);

/*
 * Writes a record and advances *checksum, which starts at 0. The record's bytes may already be
 * where they belong, at out + CAST_DATA_HEADER.
 */
void cast_encode(uint64_t *checksum, const struct cast_record *record, uint8_t *out);

/* Starts zeroed. */
struct cast_decoder {
    enum {
        CAST_AT_START,
        CAST_AT_TOP,
        CAST_IN_DIRECTORY,
        CAST_IN_FILE,
        CAST_AT_END,
        CAST_ENDED,
    } state;
    uint64_t checksum;
    bool survey;
    uint32_t offers; /* so far */
    uint32_t depth;
    uint64_t file_size;
    uint64_t file_offset;
    char name[CAST_MAX_NAME + 1];
};

/*
 * Reads the record at *at, which must end by `end`, and moves *at past it. The record points into
 * the segment and the decoder. Returns NULL, or what is wrong with the stream, which is then of no
 * further use.
 */
const char *cast_decode(struct cast_decoder *decoder, const uint8_t **at, const uint8_t *end,
                        struct cast_record *record);

#endif
