#include "word.h"

#include "stream.h"
#include "text.h"

#include <endian.h>
#include <string.h>

size_t cast_word_encode(const struct cast_word *word, uint8_t out[CAST_MAX_WORD])
{
    uint32_t first = htole32(word->first);
    uint8_t *at = out;

    *at++ = word->kind;
    if (word->kind == CAST_WORD_LACKS)
        at = mempcpy(at, &first, sizeof(first));
    if (word->length)
        at = mempcpy(at, word->bytes, word->length);
    return (size_t)(at - out);
}

bool cast_word_decode(const uint8_t *message, size_t length, struct cast_word *word)
{
    uint32_t first;

    if (!length || message[0] > CAST_WORD_CUT_OFF)
        return false;
    *word = (struct cast_word){.kind = message[0], .bytes = message + 1, .length = length - 1};
    if (word->kind != CAST_WORD_LACKS)
        return word->length <= (word->kind == CAST_WORD_FAILED ? CAST_MAX_TEXT : 0);
    if (word->length < sizeof(first))
        return false;
    memcpy(&first, word->bytes, sizeof(first));
    word->first = le32toh(first);
    word->bytes += sizeof(first);
    word->length -= sizeof(first);
    return word->length <= CAST_MAX_LACKS && word->first <= CAST_MAX_OFFERS - 8 * word->length;
}
