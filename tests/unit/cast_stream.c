/* cast's decoder, against streams that are right, damaged and hostile. */
#include "contrib/cli/cast/stream.h"
#include "contrib/cli/cast/text.h"
#include "contrib/cli/cast/word.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include <cmocka.h>

#define MARK(kind) {.type = (kind)}
#define ENTRY(kind, text) {.type = (kind), .name = (text), .attributes.size = 10}
#define LINK(kind, to) {.type = (kind), .name = "l", .bytes = (to), .length = sizeof(to) - 1}
#define DATA(at, count) {.type = CAST_DATA, .offset = (at), .bytes = filler, .length = (count)}
#define TOP MARK(CAST_BEGIN), ENTRY(CAST_DIRECTORY, "")
#define SURVEY {.type = CAST_BEGIN, .survey = true}, ENTRY(CAST_DIRECTORY, "")
#define DIGEST(at, covered, count) \
    {.type = CAST_DIGEST, .offset = (at), .span = (covered), .bytes = filler, .length = (count)}
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

static char filler[CAST_MAX_TARGET + 1];
static uint8_t stream[CAST_MAX_SEGMENT];

static const struct cast_record sample[] = {
    {.type = CAST_BEGIN, .source = {1, 2, 3, {4, 5}, true}},
    ENTRY(CAST_DIRECTORY, ""),
    {.type = CAST_FILE, .name = "a\n\xff", .attributes = {01754, 5ULL << 32, {{-1, 2}, {3, 4}}}},
    DATA(0, 3),
    DATA(4ULL << 32, 7),
    MARK(CAST_CLOSE),
    ENTRY(CAST_DIRECTORY, "..."),
    LINK(CAST_SYMLINK, "/etc/../x"),
    LINK(CAST_LINK, "b/c"),
    ENTRY(CAST_FILE, "x"),
    MARK(CAST_DROP),
    MARK(CAST_LEAVE),
    MARK(CAST_LEAVE),
    MARK(CAST_END),
};

static size_t encode(const struct cast_record *records, size_t count)
{
    uint64_t checksum = 0;
    size_t length = 0;

    for (size_t i = 0; i < count && records[i].type; i++) {
        cast_encode(&checksum, &records[i], stream + length);
        length += cast_encoded_size(&records[i]);
    }
    return length;
}

/* What the unpacker relies on. */
static void check_safe(const struct cast_decoder *decoder, const struct cast_record *record)
{
    if (record->name && record->name[0]) {
        assert_null(strchr(record->name, '/'));
        assert_string_not_equal(record->name, ".");
        assert_string_not_equal(record->name, "..");
    }
    assert_in_range(record->attributes.mode, 0, CAST_MODE_BITS);
    assert_in_range(decoder->depth, 0, CAST_MAX_DEPTH);
    if (record->type == CAST_DATA)
        assert_in_range(record->offset + record->length, 1, decoder->file_size);
}

/* Returns how many records are accepted. An exact copy lets the sanitizer see any overrun. */
static size_t decode(size_t length)
{
    struct cast_decoder decoder = {};
    uint8_t *copy = malloc(length + !length);
    const uint8_t *at = memcpy(copy, stream, length);
    struct cast_record record;
    size_t count = 0;

    for (; !cast_decode(&decoder, &at, copy + length, &record); count++)
        check_safe(&decoder, &record);
    free(copy);
    return count;
}

static void records_come_back_as_they_went(void **)
{
    const uint8_t *end = stream + encode(sample, COUNT(sample));
    struct cast_decoder decoder = {};
    const uint8_t *at = stream;

    for (const struct cast_record *sent = sample; sent < sample + COUNT(sample); sent++) {
        struct cast_record got;

        assert_null(cast_decode(&decoder, &at, end, &got));
        assert_int_equal(got.type, sent->type);
        assert_memory_equal(&got.source, &sent->source, offsetof(struct cast_identity, local) + 1);
        assert_string_equal(got.name ? got.name : "none", sent->name ? sent->name : "none");
        assert_int_equal(got.attributes.mode, sent->attributes.mode);
        assert_int_equal(got.attributes.size, sent->attributes.size);
        assert_memory_equal(got.attributes.times, sent->attributes.times,
                            sizeof(got.attributes.times));
        assert_int_equal(got.offset, sent->offset);
        assert_int_equal(got.length, sent->length);
        assert_memory_equal(got.bytes, sent->bytes, got.length);
    }
    assert_ptr_equal(at, end);
    assert_int_equal(decoder.state, CAST_ENDED);
}

static void a_flipped_bit_or_a_cut_stops_it_at_that_record(void **)
{
    size_t length = encode(sample, COUNT(sample));
    size_t byte = 0;

    for (size_t i = 0; i < COUNT(sample); i++) {
        for (size_t end = byte + cast_encoded_size(&sample[i]); byte < end; byte++) {
            assert_int_equal(decode(byte), i);
            for (int bit = 0; bit < 8; bit++) {
                stream[byte] ^= 1 << bit;
                assert_int_equal(decode(length), i);
                stream[byte] ^= 1 << bit;
            }
        }
    }
}

static void a_lost_record_is_noticed(void **)
{
    size_t start = encode(sample, 3);
    size_t lost = cast_encoded_size(&sample[3]);
    size_t length = encode(sample, COUNT(sample)) - lost;

    memmove(stream + start, stream + start + lost, length - start);
    assert_int_equal(decode(length), 3);
}

static void the_last_record_of_each_hostile_stream_is_refused(void **)
{
    static const char many[CAST_MAX_WAITING + 1];
    static const struct cast_record hostile[][6] = {
        {ENTRY(CAST_FILE, "a")},
        {MARK(CAST_END)},
        {MARK(CAST_BEGIN), MARK(CAST_BEGIN)},
        {MARK(CAST_BEGIN), MARK(CAST_LEAVE)},
        {MARK(CAST_BEGIN), ENTRY(CAST_FILE, "beside")},
        {MARK(CAST_BEGIN), {.type = CAST_SYMLINK, .name = "", .bytes = "/", .length = 1}},
        {TOP, MARK(CAST_END)},
        {TOP, MARK(CAST_CLOSE)},
        {TOP, MARK(CAST_END + 1)},
        {TOP, DATA(0, 1)},
        {TOP, MARK(CAST_LEAVE), MARK(CAST_LEAVE)},
        {TOP, MARK(CAST_LEAVE), ENTRY(CAST_FILE, "beside")},
        {TOP, MARK(CAST_LEAVE), MARK(CAST_END), LINK(CAST_END, "again")},
        {TOP, ENTRY(CAST_DIRECTORY, "..")},
        {TOP, ENTRY(CAST_DIRECTORY, ".")},
        {TOP, ENTRY(CAST_DIRECTORY, "")},
        {TOP, ENTRY(CAST_FILE, "../a")},
        {TOP, ENTRY(CAST_FILE, "/a")},
        {TOP, {.type = CAST_FILE, .name = "a", .attributes.mode = 04755}},
        {TOP, {.type = CAST_FILE, .name = "a", .attributes.size = 1ULL << 63}},
        {TOP, {.type = CAST_FILE, .name = "a", .attributes.times[1].tv_nsec = 1000000000}},
        {TOP, ENTRY(CAST_FILE, "a"), ENTRY(CAST_FILE, "b")},
        {TOP, ENTRY(CAST_FILE, "a"), MARK(CAST_LEAVE)},
        {TOP, ENTRY(CAST_FILE, "a"), DATA(0, 11)},
        {TOP, ENTRY(CAST_FILE, "a"), DATA(11, 1)},
        {TOP, ENTRY(CAST_FILE, "a"), DATA(UINT64_MAX, 2)},
        {TOP, ENTRY(CAST_FILE, "a"), DATA(0, 5), DATA(4, 1)},
        {TOP, LINK(CAST_SYMLINK, "")},
        {TOP, LINK(CAST_SYMLINK, "a\0b")},
        {TOP, {.type = CAST_SYMLINK, .name = "l", .bytes = filler, .length = sizeof(filler)}},
        {TOP, LINK(CAST_LINK, "")},
        {TOP, LINK(CAST_LINK, "/a")},
        {TOP, LINK(CAST_LINK, "a/")},
        {TOP, LINK(CAST_LINK, "a/../../b")},
        {TOP, LINK(CAST_LINK, "..\0/b")},
        {TOP, {.type = CAST_LINK, .name = "l", .bytes = filler, .length = CAST_MAX_NAME + 1}},
        {TOP, {.type = CAST_END, .bytes = filler, .length = CAST_MAX_TEXT + 1}},
        {{.type = CAST_BEGIN, .bytes = many, .length = sizeof(many)}},
        {TOP, MARK(CAST_SKIP)},
        {TOP, ENTRY(CAST_FILE, "a"), DIGEST(0, 1, CAST_DIGEST_SIZE)},
        {{.type = CAST_BEGIN, .survey = true}, MARK(CAST_SKIP)},
        {SURVEY, LINK(CAST_LINK, "a")},
        {SURVEY, ENTRY(CAST_FILE, "a"), DATA(0, 1)},
        {SURVEY, ENTRY(CAST_FILE, "a"), DIGEST(0, 1, CAST_DIGEST_SIZE - 1)},
        {SURVEY, ENTRY(CAST_FILE, "a"), DIGEST(0, 0, CAST_DIGEST_SIZE)},
        {SURVEY, ENTRY(CAST_FILE, "a"), DIGEST(1, 10, CAST_DIGEST_SIZE)},
        {SURVEY, ENTRY(CAST_FILE, "a"), DIGEST(0, 5, CAST_DIGEST_SIZE),
         DIGEST(4, 1, CAST_DIGEST_SIZE)},
        {SURVEY,
         {.type = CAST_FILE, .name = "a", .attributes.size = 1 << 30},
         DIGEST(0, CAST_MAX_SPAN + 1, CAST_DIGEST_SIZE)},
    };

    for (size_t i = 0; i < COUNT(hostile); i++) {
        size_t count = 0;

        while (hostile[i][count].type)
            count++;
        if (decode(encode(hostile[i], count)) != count - 1)
            fail_msg("stream %zu", i);
    }
}

static void depth_is_limited(void **)
{
    static struct cast_record records[CAST_MAX_DEPTH + 2] = {TOP};

    for (size_t i = 2; i < COUNT(records); i++)
        records[i] = (struct cast_record)ENTRY(CAST_DIRECTORY, "d");
    assert_int_equal(decode(encode(records, COUNT(records))), COUNT(records) - 1);
}

static void offers_are_limited(void **)
{
    static const struct cast_record offer[] = {ENTRY(CAST_FILE, "a")};
    const uint8_t *end = stream + encode(offer, 1);

    for (uint32_t before = CAST_MAX_OFFERS - 1; before <= CAST_MAX_OFFERS; before++) {
        struct cast_decoder decoder = {
            .state = CAST_IN_DIRECTORY, .survey = true, .offers = before};
        const uint8_t *at = stream;
        struct cast_record record;

        assert_int_equal(!cast_decode(&decoder, &at, end, &record), before < CAST_MAX_OFFERS);
    }
}

static bool is_accepted(unsigned kind, uint32_t first, size_t length)
{
    struct cast_word word = {kind, first, stream + CAST_MAX_WORD + 1, length};
    struct cast_word got;

    if (!cast_word_decode(stream, cast_word_encode(&word, stream), &got))
        return false;
    assert_int_equal(got.kind, kind);
    assert_int_equal(got.first, first);
    assert_int_equal(got.length, length);
    return true;
}

static void words_are_limited(void **)
{
    struct cast_word word;

    assert_true(is_accepted(CAST_WORD_LACKS, CAST_MAX_OFFERS - 8 * CAST_MAX_LACKS, CAST_MAX_LACKS));
    assert_false(is_accepted(CAST_WORD_LACKS, 0, CAST_MAX_LACKS + 1));
    assert_false(is_accepted(CAST_WORD_LACKS, CAST_MAX_OFFERS - 7, 1));
    assert_false(is_accepted(CAST_WORD_LACKS, UINT32_MAX, 1));
    assert_false(cast_word_decode(stream, 4, &word));
    assert_false(cast_word_decode(stream, 0, &word));
    assert_true(is_accepted(CAST_WORD_FAILED, 0, CAST_MAX_TEXT));
    assert_false(is_accepted(CAST_WORD_FAILED, 0, CAST_MAX_TEXT + 1));
    assert_false(is_accepted(CAST_WORD_COMPLETE, 0, 1));
    assert_false(is_accepted(CAST_WORD_CUT_OFF + 1, 0, 0));
}

/* As a sender would that means harm, rather than one whose bytes were damaged. */
static void forge_checksums(void)
{
    uint64_t checksum = 0;
    uint8_t *at = stream;

    for (size_t i = 0; i < COUNT(sample); i++) {
        size_t size = cast_encoded_size(&sample[i]);

        checksum = XXH3_64bits_withSeed(at + 8, size - 8, checksum);
        for (int byte = 0; byte < 8; byte++)
            at[byte] = (uint8_t)(checksum >> 8 * byte);
        at += size;
    }
}

static void mutations_with_right_checksums_are_refused_or_safe(void **)
{
    static const uint8_t telling[] = {0, 1, 2, 3, 4, 5, 8, 9, '.', '/', 0x80, 0xff};
    unsigned whole = 0;
    unsigned seed = 1;

    for (int round = 0; round < 20000; round++) {
        size_t length = encode(sample, COUNT(sample));

        for (int i = 0; length && i <= round % 4; i++)
            stream[(size_t)rand_r(&seed) % length] = telling[rand_r(&seed) % sizeof(telling)];
        forge_checksums();
        whole += decode(length) == COUNT(sample);
    }
    assert_in_range(whole, 1000, 19000);
}

static void names_and_messages_cannot_steer_a_terminal(void **)
{
    struct cast_error error;

    assert_string_equal(cast_quote("a\n\033[2J\xff\xc2\x9b\xc3\xa9\xe2\x82").text,
                        "'a\\x0a\\x1b[2J\\xff\\xc2\\x9b\xc3\xa9\\xe2\\x82'");
    memset(stream, '\n', 1000);
    memcpy(stream + 1000, "/end", 5);
    assert_memory_equal(cast_quote((char *)stream).text, "'...\\x0a", 8);
    assert_non_null(strstr(cast_quote((char *)stream).text, "/end'"));
    cast_adopt_text(&error, "a\033\0b", 4);
    assert_string_equal(error.text, "a??b");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(records_come_back_as_they_went),
        cmocka_unit_test(a_flipped_bit_or_a_cut_stops_it_at_that_record),
        cmocka_unit_test(a_lost_record_is_noticed),
        cmocka_unit_test(the_last_record_of_each_hostile_stream_is_refused),
        cmocka_unit_test(depth_is_limited),
        cmocka_unit_test(offers_are_limited),
        cmocka_unit_test(words_are_limited),
        cmocka_unit_test(mutations_with_right_checksums_are_refused_or_safe),
        cmocka_unit_test(names_and_messages_cannot_steer_a_terminal),
    };

    memset(filler, 'x', sizeof(filler));
    return cmocka_run_group_tests(tests, NULL, NULL);
}
