/* What all fuzz targets share. docs/fuzzing.md says how to run them. */
#ifndef FUZZ_H
#define FUZZ_H

#include <fanwire/plugin.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(condition) \
    ((condition)           \
         ? (void)0         \
         : (fprintf(stderr, "%s:%d: not true: %s\n", __FILE__, __LINE__, #condition), abort()))

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* What is left of the fuzzer's input. Past its end come zeros. */
struct input {
    const uint8_t *data;
    size_t left;
};

/* Returns how many were there. */
static inline size_t take_bytes(struct input *input, void *bytes, size_t length)
{
    size_t taken = length < input->left ? length : input->left;

    memset(bytes, 0, length);
    if (taken) {
        memcpy(bytes, input->data, taken);
        input->data += taken;
        input->left -= taken;
    }
    return taken;
}

static inline uint64_t take(struct input *input, size_t width)
{
    uint64_t value = 0;

    take_bytes(input, &value, width);
    return value;
}

static inline struct fanwire_blob take_blob(struct input *input)
{
    struct fanwire_blob blob;

    blob.length = take_bytes(input, blob.bytes, sizeof(blob.bytes));
    return blob;
}

static inline bool same_blob(const struct fanwire_blob *a, const struct fanwire_blob *b)
{
    return a->length == b->length && !memcmp(a->bytes, b->bytes, a->length);
}

#endif
