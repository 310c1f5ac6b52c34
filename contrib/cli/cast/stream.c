#include "stream.h"

#include "text.h"

#include <string.h>
#include <xxhash.h>

enum {
    CHECKSUM_SIZE = 8,
    HEADER_SIZE = CHECKSUM_SIZE + 4 + 4,
    TIME_SIZE = 8 + 4,
    BEGIN_SIZE = 4 + 3 * 8 + TIME_SIZE + 1 + 1 + 8,
    PLACE_SIZE = 8 + 4,                     /* of a digest */
    ENTRY_SIZE = 2 + 8 + 2 * TIME_SIZE + 1, /* without the name */
};

static bool is_entry(enum cast_type type)
{
    return type == CAST_DIRECTORY || type == CAST_FILE || type == CAST_SYMLINK || type == CAST_LINK;
}

void cast_digest(uint64_t seed, const void *bytes, size_t length, uint8_t out[CAST_DIGEST_SIZE])
{
    XXH128_canonical_t digest;

    XXH128_canonicalFromHash(&digest, XXH3_128bits_withSeed(bytes, length, seed));
    memcpy(out, digest.digest, CAST_DIGEST_SIZE);
}

size_t cast_encoded_size(const struct cast_record *record)
{
    if (record->type == CAST_DIGEST)
        return HEADER_SIZE + PLACE_SIZE + record->length;
    if (record->type == CAST_DATA)
        return CAST_DATA_HEADER + record->length;
    if (is_entry(record->type))
        return HEADER_SIZE + ENTRY_SIZE + strlen(record->name) + record->length;
    return HEADER_SIZE + (record->type == CAST_BEGIN ? BEGIN_SIZE : 0) + record->length;
}

static uint8_t *put(uint8_t *at, uint64_t value, size_t width)
{
    for (size_t i = 0; i < width; i++)
        at[i] = (uint8_t)(value >> 8 * i);
    return at + width;
}

static uint8_t *put_time(uint8_t *at, struct timespec time)
{
    return put(put(at, (uint64_t)time.tv_sec, 8), (uint64_t)time.tv_nsec, 4);
}

static uint8_t *put_begin(uint8_t *at, const struct cast_record *record)
{
    const struct cast_identity *source = &record->source;

    at = put(at, CAST_VERSION, 4);
    at = put(at, source->kernel, 8);
    at = put(at, source->device, 8);
    at = put(at, source->inode, 8);
    at = put_time(at, source->ctime);
    at = put(at, source->local, 1);
    at = put(at, record->survey, 1);
    return put(at, record->seed, 8);
}

static uint8_t *put_entry(uint8_t *at, const struct cast_record *record)
{
    size_t length = strlen(record->name);

    at = put(at, record->attributes.mode, 2);
    at = put(at, record->attributes.size, 8);
    at = put_time(at, record->attributes.times[0]);
    at = put_time(at, record->attributes.times[1]);
    at = put(at, length, 1);
    return mempcpy(at, record->name, length);
}

void cast_encode(uint64_t *checksum, const struct cast_record *record, uint8_t *out)
{
    size_t size = cast_encoded_size(record);
    uint8_t *at = put(put(out + CHECKSUM_SIZE, record->type, 4), size - HEADER_SIZE, 4);

    if (record->type == CAST_BEGIN)
        at = put_begin(at, record);
    else if (record->type == CAST_DIGEST)
        at = put(put(at, record->offset, 8), record->span, 4);
    else if (record->type == CAST_DATA)
        at = put(at, record->offset, 8);
    else if (is_entry(record->type))
        at = put_entry(at, record);
    if (record->length && record->bytes != at)
        memcpy(at, record->bytes, record->length);
    *checksum = XXH3_64bits_withSeed(out + CHECKSUM_SIZE, size - CHECKSUM_SIZE, *checksum);
    put(out, *checksum, CHECKSUM_SIZE);
}

/* Reading past the end, or a value out of range, sets `bad` and yields zero. */
struct cursor {
    const uint8_t *at;
    size_t left;
    bool bad;
};

static const uint8_t *get_bytes(struct cursor *in, size_t length)
{
    if (length > in->left) {
        in->bad = true;
        return NULL;
    }
    in->at += length;
    in->left -= length;
    return in->at - length;
}

static uint64_t get(struct cursor *in, size_t width, uint64_t limit)
{
    const uint8_t *bytes = get_bytes(in, width);
    uint64_t value = 0;

    for (size_t i = 0; bytes && i < width; i++)
        value |= (uint64_t)bytes[i] << 8 * i;
    in->bad |= value > limit;
    return in->bad ? 0 : value;
}

static struct timespec get_time(struct cursor *in)
{
    struct timespec time;

    time.tv_sec = (time_t)get(in, 8, UINT64_MAX);
    time.tv_nsec = (long)get(in, 4, 999999999);
    return time;
}

static void get_identity(struct cursor *in, struct cast_identity *source)
{
    source->kernel = get(in, 8, UINT64_MAX);
    source->device = get(in, 8, UINT64_MAX);
    source->inode = get(in, 8, UINT64_MAX);
    source->ctime = get_time(in);
    source->local = get(in, 1, 1);
}

/* Whether a name stays inside its directory. */
static bool is_name(const char *name, size_t length)
{
    if (!length || length > CAST_MAX_NAME || memchr(name, '/', length) || memchr(name, 0, length))
        return false;
    return length > 2 || memcmp(name, "..", length) != 0;
}

static bool is_path(const char *path, size_t length)
{
    const char *end = path + length;

    for (const char *slash; (slash = memchr(path, '/', (size_t)(end - path))); path = slash + 1)
        if (!is_name(path, (size_t)(slash - path)))
            return false;
    return is_name(path, (size_t)(end - path));
}

static void get_entry(struct cast_decoder *decoder, struct cursor *in, struct cast_record *record)
{
    const char *name;
    size_t length;

    record->attributes.mode = (uint32_t)get(in, 2, CAST_MODE_BITS);
    record->attributes.size = get(in, 8, INT64_MAX);
    record->attributes.times[0] = get_time(in);
    record->attributes.times[1] = get_time(in);
    length = get(in, 1, CAST_MAX_NAME);
    name = (const char *)get_bytes(in, length);
    if (!name || (decoder->state == CAST_AT_TOP ? length > 0 : !is_name(name, length))) {
        in->bad = true;
        return;
    }
    memcpy(decoder->name, name, length);
    decoder->name[length] = '\0';
    record->name = decoder->name;
}

static bool is_in_file(const struct cast_decoder *decoder, uint64_t offset, uint64_t length)
{
    return length && offset >= decoder->file_offset && offset <= decoder->file_size &&
           length <= decoder->file_size - offset;
}

static bool bytes_fit(const struct cast_decoder *decoder, const struct cast_record *record)
{
    size_t length = record->length;

    switch (record->type) {
    case CAST_BEGIN:
        return length <= CAST_MAX_WAITING;
    case CAST_DATA:
        return is_in_file(decoder, record->offset, length);
    case CAST_DIGEST:
        return length == CAST_DIGEST_SIZE && is_in_file(decoder, record->offset, record->span);
    case CAST_SYMLINK:
        return length && length <= CAST_MAX_TARGET && !memchr(record->bytes, 0, length);
    case CAST_LINK:
        return length < CAST_MAX_PATH && is_path(record->bytes, length);
    case CAST_END:
        return length <= CAST_MAX_TEXT;
    default:
        return !length;
    }
}

static bool in_order(const struct cast_decoder *decoder, const struct cast_record *record)
{
    switch (record->type) {
    case CAST_BEGIN:
        return decoder->state == CAST_AT_START;
    case CAST_DIRECTORY:
    case CAST_FILE:
        return decoder->state == CAST_AT_TOP || decoder->state == CAST_IN_DIRECTORY;
    case CAST_SKIP:
        return decoder->state == CAST_AT_TOP && !decoder->survey;
    case CAST_LEAVE:
        return decoder->state == CAST_IN_DIRECTORY;
    case CAST_SYMLINK:
    case CAST_LINK:
        return decoder->state == CAST_IN_DIRECTORY && !decoder->survey;
    case CAST_DATA:
    case CAST_DIGEST:
        return decoder->state == CAST_IN_FILE && decoder->survey == (record->type == CAST_DIGEST);
    case CAST_CLOSE:
    case CAST_DROP:
        return decoder->state == CAST_IN_FILE;
    case CAST_END:
        return decoder->state == CAST_AT_END || (record->length && decoder->state != CAST_ENDED);
    default:
        return false;
    }
}

static void advance(struct cast_decoder *decoder, const struct cast_record *record)
{
    switch (record->type) {
    case CAST_BEGIN:
        decoder->state = CAST_AT_TOP;
        decoder->survey = record->survey;
        break;
    case CAST_FILE:
        decoder->state = CAST_IN_FILE;
        decoder->file_size = record->attributes.size;
        decoder->file_offset = 0;
        decoder->offers += decoder->survey;
        break;
    case CAST_DIGEST:
        decoder->file_offset = record->offset + record->span;
        break;
    case CAST_DATA:
        decoder->file_offset = record->offset + record->length;
        break;
    case CAST_END:
        decoder->state = CAST_ENDED;
        break;
    default:
        decoder->depth += record->type == CAST_DIRECTORY;
        decoder->depth -= record->type == CAST_LEAVE;
        decoder->state = decoder->depth ? CAST_IN_DIRECTORY : CAST_AT_END;
    }
}

static const char *decode_body(struct cast_decoder *decoder, struct cursor *body,
                               struct cast_record *record)
{
    if (record->type == CAST_BEGIN) {
        if (get(body, 4, UINT32_MAX) != CAST_VERSION)
            return "it comes from another version of Fanwire";
        get_identity(body, &record->source);
        record->survey = get(body, 1, 1);
        record->seed = get(body, 8, UINT64_MAX);
    } else if (record->type == CAST_DIGEST) {
        record->offset = get(body, 8, INT64_MAX);
        record->span = (uint32_t)get(body, 4, CAST_MAX_SPAN);
    } else if (record->type == CAST_DATA) {
        record->offset = get(body, 8, INT64_MAX);
    } else if (is_entry(record->type)) {
        get_entry(decoder, body, record);
    }
    record->bytes = body->at;
    record->length = body->left;
    if (!in_order(decoder, record))
        return "a record is out of place";
    if (body->bad || !bytes_fit(decoder, record))
        return "a record is malformed";
    if (record->type == CAST_DIRECTORY && decoder->depth == CAST_MAX_DEPTH)
        return "its directories are nested too deeply";
    if (record->type == CAST_FILE && decoder->offers == CAST_MAX_OFFERS)
        return "it offers too many files";
    advance(decoder, record);
    return NULL;
}

const char *cast_decode(struct cast_decoder *decoder, const uint8_t **at, const uint8_t *end,
                        struct cast_record *record)
{
    struct cursor in = {.at = *at, .left = (size_t)(end - *at)};
    uint64_t checksum = get(&in, CHECKSUM_SIZE, UINT64_MAX);
    const uint8_t *covered = in.at;
    struct cursor body = {};

    *record = (struct cast_record){.type = (enum cast_type)get(&in, 4, CAST_END)};
    body.left = get(&in, 4, CAST_MAX_SEGMENT);
    body.at = get_bytes(&in, body.left);
    if (in.bad)
        return "a record has a wrong type or length";
    if (checksum != XXH3_64bits_withSeed(covered, (size_t)(in.at - covered), decoder->checksum))
        return "a checksum does not match";
    decoder->checksum = checksum;
    *at = in.at;
    return decode_body(decoder, &body, record);
}
