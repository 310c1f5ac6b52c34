/*
 * cast's stream and words. Valid records are edited and then given right checksums, as by a sender
 * that has the key. Whatever is accepted must be safe to unpack, and encode to the same bytes.
 */
#include "contrib/cli/cast/stream.h"
#include "contrib/cli/cast/word.h"
#include "tamper.h"

#include <xxhash.h>

enum { HEADER = 16, CHECKSUM = 8, STREAMS = 3, MAX_RECORDS = 16 };

#define ENTRY(kind, text) .type = (kind), .name = (text), .attributes.size = 100
#define BYTES(text) .bytes = (text), .length = sizeof(text) - 1

static const struct cast_record streams[STREAMS][MAX_RECORDS] = {
    {{.type = CAST_BEGIN, BYTES("\1")},
     {ENTRY(CAST_DIRECTORY, "")},
     {ENTRY(CAST_FILE, "a")},
     {.type = CAST_DATA, BYTES("some")},
     {.type = CAST_DATA, .offset = 96, BYTES("more")},
     {.type = CAST_CLOSE},
     {ENTRY(CAST_DIRECTORY, ".-")},
     {ENTRY(CAST_SYMLINK, "..."), BYTES("../x")},
     {ENTRY(CAST_LINK, "-"), BYTES("-./.-/a")},
     {ENTRY(CAST_FILE, "b")},
     {.type = CAST_DROP},
     {.type = CAST_LEAVE},
     {.type = CAST_LEAVE},
     {.type = CAST_END}},
    {{.type = CAST_BEGIN, .survey = true},
     {ENTRY(CAST_FILE, "")},
     {.type = CAST_DIGEST, .span = 100, BYTES("a digest's bytes")},
     {.type = CAST_CLOSE},
     {.type = CAST_END}},
    {{.type = CAST_BEGIN}, {.type = CAST_SKIP}, {.type = CAST_END, BYTES("why")}},
};

struct reader {
    struct cast_decoder decoder;
    unsigned depth;
    bool refused;
};

static void check_stays_inside(const char *bytes, size_t length)
{
    char *path = strndup(bytes, length), *rest = path, *name;

    REQUIRE(strlen(path) == length);
    while ((name = strsep(&rest, "/")))
        REQUIRE(*name && strcmp(name, ".") != 0 && strcmp(name, "..") != 0);
    free(path);
}

static void check_safe(struct reader *reader, const struct cast_record *record)
{
    if (record->name && reader->depth) {
        REQUIRE(!strchr(record->name, '/'));
        check_stays_inside(record->name, strlen(record->name));
    }
    REQUIRE(!record->name || reader->depth || !*record->name);
    if (record->type == CAST_LINK)
        check_stays_inside(record->bytes, record->length);
    if (record->type == CAST_DATA || record->type == CAST_DIGEST)
        REQUIRE(record->offset + (record->span ? record->span : record->length) <=
                reader->decoder.file_size);
    REQUIRE(!(record->attributes.mode & ~CAST_MODE_BITS));
    reader->depth += record->type == CAST_DIRECTORY;
    REQUIRE(record->type != CAST_LEAVE || reader->depth--);
}

static void read_record(void *way, const struct message *body)
{
    struct reader *reader = way;
    size_t size = HEADER + body->length;
    uint8_t *bytes = malloc(size), *again = malloc(size);
    uint64_t before = reader->decoder.checksum, checksum;
    const uint8_t *at = bytes;
    struct cast_record record;

    memcpy(bytes + CHECKSUM, (uint32_t[]){htole32(body->kind), htole32(body->length)}, 8);
    memcpy(bytes + HEADER, body->bytes, body->length);
    checksum = htole64(XXH3_64bits_withSeed(bytes + CHECKSUM, size - CHECKSUM, before));
    memcpy(bytes, &checksum, CHECKSUM);
    reader->refused = reader->refused || cast_decode(&reader->decoder, &at, bytes + size, &record);
    if (!reader->refused) {
        check_safe(reader, &record);
        REQUIRE(cast_encoded_size(&record) == size);
        cast_encode(&before, &record, again);
        REQUIRE(!memcmp(bytes, again, size));
    }
    free(bytes);
    free(again);
}

/* Returns whether it was accepted to the end. */
static bool read_stream(const struct cast_record *records)
{
    struct reader reader = {};

    for (const struct cast_record *it = records; it->type; it++) {
        uint8_t bytes[256];

        cast_encode(&(uint64_t){}, it, bytes);
        tamper(LAYER_PACKED, it->type,
               &(struct message){it->type, 0, cast_encoded_size(it) - HEADER, bytes + HEADER},
               read_record, &reader);
    }
    return reader.decoder.state == CAST_ENDED;
}

static void read_as_it_is(const uint8_t *data, size_t size)
{
    static uint8_t again[CAST_MAX_WORD];
    struct cast_record record;
    struct cast_word word;

    if (cast_word_decode(data, size, &word))
        REQUIRE(cast_word_encode(&word, again) == size && !memcmp(data, again, size) &&
                (word.kind != CAST_WORD_LACKS || word.first + 8 * word.length <= CAST_MAX_OFFERS));
    cast_decode(&(struct cast_decoder){}, &data, data + size, &record);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct census censuses[STREAMS];
    struct input input = {data, size};
    unsigned which = take(&input, 1) % STREAMS;

    if (!censuses[which].count) {
        tamper_rehearse(&censuses[which], LAYER_PACKED);
        REQUIRE(read_stream(streams[which]));
    }
    tamper_begin(&censuses[which], &input);
    read_stream(streams[which]);
    read_as_it_is(data, size);
    return 0;
}
