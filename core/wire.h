/*
 * Fixed-width little-endian fields. Running off the end sets `bad` and yields zeros, so a decoder
 * reads all its fields and checks once.
 */
#ifndef FW_WIRE_H
#define FW_WIRE_H

#include "base.h"

#include <endian.h>

struct fw_writer {
    uint8_t *bytes;
    size_t length, capacity;
    bool bad;
};

struct fw_reader {
    const uint8_t *bytes;
    size_t left;
    bool bad;
};

/* A writer over `size` bytes that last as long as the enclosing block. */
#define FW_WRITER(size) ((struct fw_writer){.bytes = (uint8_t[size]){}, .capacity = (size)})

static inline struct fw_writer fw_writer(void *bytes, size_t capacity)
{
    return (struct fw_writer){.bytes = bytes, .capacity = capacity};
}

static inline struct fw_reader fw_reader(const void *bytes, size_t length)
{
    return (struct fw_reader){.bytes = bytes, .left = length};
}

static inline void fw_write(struct fw_writer *writer, const void *bytes, size_t length)
{
    if (length > writer->capacity - writer->length) {
        writer->bad = true;
    } else if (length) {
        memcpy(writer->bytes + writer->length, bytes, length);
        writer->length += length;
    }
}

static inline void fw_write8(struct fw_writer *writer, uint8_t value)
{
    fw_write(writer, &value, sizeof(value));
}

static inline void fw_write32(struct fw_writer *writer, uint32_t value)
{
    value = htole32(value);
    fw_write(writer, &value, sizeof(value));
}

static inline void fw_write64(struct fw_writer *writer, uint64_t value)
{
    value = htole64(value);
    fw_write(writer, &value, sizeof(value));
}

static inline void fw_write_counted(struct fw_writer *writer, const void *bytes, size_t length)
{
    fw_write32(writer, length);
    fw_write(writer, bytes, length);
}

static inline void fw_write_text(struct fw_writer *writer, const char *text)
{
    fw_write_counted(writer, text, strlen(text));
}

static inline void fw_write_status(struct fw_writer *writer, fanwire_status status)
{
    fw_write8(writer, -status);
}

static inline void fw_read(struct fw_reader *reader, void *bytes, size_t length)
{
    if (length > reader->left) {
        reader->bad = true;
        memset(bytes, 0, length);
    } else if (length) {
        memcpy(bytes, reader->bytes, length);
        reader->bytes += length;
        reader->left -= length;
    }
}

static inline uint8_t fw_read8(struct fw_reader *reader)
{
    uint8_t value;

    fw_read(reader, &value, sizeof(value));
    return value;
}

static inline uint32_t fw_read32(struct fw_reader *reader)
{
    uint32_t value;

    fw_read(reader, &value, sizeof(value));
    return le32toh(value);
}

static inline uint64_t fw_read64(struct fw_reader *reader)
{
    uint64_t value;

    fw_read(reader, &value, sizeof(value));
    return le64toh(value);
}

/* Returns the length. More than `capacity` is bad. */
static inline size_t fw_read_counted(struct fw_reader *reader, void *bytes, size_t capacity)
{
    size_t length = fw_read32(reader);

    if (length > capacity) {
        reader->bad = true;
        return 0;
    }
    fw_read(reader, bytes, length);
    return length;
}

static inline void fw_read_text(struct fw_reader *reader, char *text, size_t capacity)
{
    text[fw_read_counted(reader, text, capacity - 1)] = '\0';
}

/* Success or an error, never one of the positive codes. */
static inline fanwire_status fw_read_status(struct fw_reader *reader)
{
    return (fanwire_status)-fw_read8(reader);
}

#endif
