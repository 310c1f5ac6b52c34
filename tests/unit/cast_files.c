/* cast's packer and unpacker on real files, joined without a network. */
#include "contrib/cli/cast/links.h"
#include "contrib/cli/cast/pack.h"
#include "contrib/cli/cast/roll.h"
#include "contrib/cli/cast/unpack.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cmocka.h>

static struct fixture {
    char directory[32];
    struct cast_source source;
    struct cast_unpacker unpacker;
    void (*meddle)(void); /* with the first segment, before it is unpacked */
    uint8_t segment[CAST_MAX_SEGMENT];
    size_t segments;
    bool refused;
    struct cast_error note;
    struct cast_pass pass;
    unsigned lacks;
    struct cast_notes *notes;   /* if each segment is to be made again from its recipe */
    struct cast_recipe *recipe; /* of the first */

    bool failing_disk;
    bool old_kernel; /* on which linking a descriptor takes a privilege */
    unsigned links, early_links;
    bool synced[1024]; /* by descriptor */
} t;

/* These stand in for libc's, to see that each file is synced between its last change and its name.
 */
/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved */
int futimens(int fd, const struct timespec times[2])
{
    __atomic_store_n(&t.synced[fd], false, __ATOMIC_RELAXED);
    return (int)syscall(SYS_utimensat, fd, NULL, times, 0);
}

static int mark_synced(int first, int last)
{
    for (int fd = first; fd <= last && !t.failing_disk; fd++)
        __atomic_store_n(&t.synced[fd], true, __ATOMIC_RELAXED);
    errno = EIO;
    return t.failing_disk ? -1 : 0;
}

int fsync(int fd)
{
    return mark_synced(fd, fd);
}

int syncfs(int)
{
    return mark_synced(0, sizeof(t.synced) - 1);
}

int linkat(int fd, const char *from, int directory, const char *name, int flags)
{
    errno = ENOENT;
    if (t.old_kernel && flags & AT_EMPTY_PATH)
        return -1;
    t.links += fd >= 0;
    t.early_links += fd >= 0 && !t.synced[fd];
    return (int)syscall(SYS_linkat, fd, from, directory, name, flags);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

static void lack(void *, uint32_t offer)
{
    t.lacks++;
    if (offer == CAST_EVERY_OFFER)
        cast_offers_lack_all(t.pass.offers);
    else
        cast_offers_mark(t.pass.offers, offer, CAST_LACKED);
}

static void prepare(const char *destination)
{
    t.source = (struct cast_source){.path = "src", .fd = -1};
    t.unpacker = (struct cast_unpacker){.path = destination, .descriptors = 64, .lack = lack};
    t.segments = 0;
    t.refused = false;
    assert_int_equal(cast_source_open(&t.source), 0);
}

static int set_up(void **)
{
    memset(&t, 0, sizeof(t));
    snprintf(t.directory, sizeof(t.directory), "/tmp/cast-files-XXXXXX");
    return !mkdtemp(t.directory) || chdir(t.directory) || mkdir("src", 0755);
}

static int remove_entry(const char *path, const struct stat *, int, struct FTW *)
{
    return remove(path);
}

static int tear_down(void **)
{
    free(t.pass.offers);
    free(t.notes);
    free(t.recipe);
    return nftw(t.directory, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

static void write_file(const char *path, size_t length)
{
    FILE *file = fopen(path, "we");

    assert_non_null(file);
    for (size_t i = 0; i < length; i++)
        fputc((int)(i * 7 % 251), file);
    fclose(file);
}

/* -1 if it does not exist. */
static off_t size_of(const char *path)
{
    struct stat st;

    return lstat(path, &st) ? -1 : st.st_size;
}

static uint8_t *take(void *)
{
    return t.segment;
}

/* In pieces that fit no record. */
static int follow(const struct cast_recipe *recipe, struct cast_error *error)
{
    struct cast_rereader rereader = {.path = "src", .source = t.source.fd, .fd = -1};
    size_t length = cast_recipe_length(recipe);
    int result = 0;

    memset(t.segment, 0xee, length);
    for (size_t at = 0; at < length && !result; at += 1009)
        result = cast_recipe_follow(recipe, &rereader, at, t.segment + at,
                                    length - at < 1009 ? length - at : 1009, error);
    cast_rereader_close(&rereader);
    return result;
}

static void make_again(size_t length)
{
    struct cast_recipe *recipe = cast_recipe_make(t.notes, t.segment, length);

    assert_int_equal(cast_recipe_length(recipe), length);
    assert_in_range(cast_recipe_size(recipe), 1, length + 100);
    assert_int_equal(follow(recipe, &t.note), 0);
    if (t.recipe)
        free(recipe);
    else
        t.recipe = recipe;
}

static void give(void *, size_t length, bool)
{
    if (t.notes)
        make_again(length);
    if (!t.segments++ && t.meddle)
        t.meddle();
    t.refused = t.refused || cast_unpack(&t.unpacker, t.segment, length);
}

static void note(void *, const char *message)
{
    cast_fail(&t.note, "%s", message);
}

static void cite(void *, const struct cast_citation *citation)
{
    if (t.notes)
        cast_notes_add(t.notes, citation);
}

static int run(void)
{
    cast_pack(&t.source, &t.pass, &(struct cast_sink){NULL, take, give, note, cite});
    cast_source_close(&t.source);
    return cast_unpack_finish(&t.unpacker);
}

static void expect_failure(int result, const char *words)
{
    assert_int_equal(result, -1);
    if (!strstr(t.unpacker.error.text, words))
        fail_msg("'%s' is not in: %s", words, t.unpacker.error.text);
}

static void write_many(unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        char path[32];

        snprintf(path, sizeof(path), "src/%u", i);
        write_file(path, i);
    }
}

static void small_files_share_segments_and_are_synced_before_they_are_named(void **)
{
    uint64_t files, bytes;

    write_many(300);
    prepare("dst");
    cast_measure(&t.source, &files, &bytes);
    assert_int_equal(run(), 0);
    assert_int_equal(t.segments, 2);
    assert_int_equal(t.links, 300);
    assert_int_equal(t.early_links, 0);
    assert_int_equal(size_of("dst/299"), 299);
    assert_int_equal(t.source.files, files);
    assert_int_equal(t.source.bytes, bytes);
    assert_int_equal(bytes, 299 * 300 / 2);
}

static void an_old_kernel_links_through_proc(void **)
{
    struct stat st;

    write_file("src/a", 10);
    assert_int_equal(symlink("a", "src/s"), 0);
    assert_int_equal(link("src/s", "src/t"), 0);
    prepare("dst");
    t.old_kernel = true;
    assert_int_equal(run(), 0);
    assert_int_equal(size_of("dst/a"), 10);
    assert_int_equal(lstat("dst/t", &st), 0);
    assert_true(S_ISLNK(st.st_mode) && st.st_nlink == 2);
}

static void nothing_is_named_if_the_sync_fails(void **)
{
    write_many(100);
    prepare("dst");
    t.failing_disk = true;
    expect_failure(run(), strerror(EIO));
    assert_int_equal(rmdir("dst"), 0);
}

static void flip_a_bit(void)
{
    t.segment[30000] ^= 4;
}

static void a_damaged_file_does_not_replace_the_old_one(void **)
{
    write_file("src/a", 100000);
    assert_int_equal(mkdir("dst", 0755), 0);
    write_file("dst/a", 5);
    prepare("dst");
    t.meddle = flip_a_bit;
    expect_failure(run(), "checksum");
    assert_int_equal(size_of("dst/a"), 5);
}

static void shrink(void)
{
    assert_int_equal(truncate("src/a", 70000), 0);
}

static void grow(void)
{
    assert_int_equal(truncate("src/a", 300001), 0);
}

/* Keeps the size and the modification time, as some tools do. */
static void overwrite(void)
{
    struct stat st;

    assert_int_equal(stat("src/a", &st), 0);
    usleep(20000); /* file times may be as coarse as the kernel's tick */
    write_file("src/a", 300000);
    utimensat(AT_FDCWD, "src/a", (struct timespec[]){st.st_atim, st.st_mtim}, 0);
}

static void a_file_that_changes_while_it_is_read_fails_alone(void **)
{
    void (*const changes[])(void) = {shrink, grow, overwrite};

    write_file("src/b", 10);
    for (size_t i = 0; i < 3; i++) {
        write_file("src/a", 300000);
        prepare("dst");
        t.meddle = changes[i];
        expect_failure(run(), "'src/a': it changed while it was read");
        assert_non_null(strstr(t.note.text, "'src/a'"));
        assert_int_equal(size_of("dst/a"), -1);
        assert_int_equal(size_of("dst/b"), 10);
    }
}

static void segments_are_made_again_from_their_recipes(void **)
{
    write_many(600);
    assert_int_equal(mkdir("src/d", 0755), 0);
    write_file("src/d/big", 3000000);
    t.notes = cast_notes_new();
    prepare("dst");
    assert_int_equal(run(), 0);
    assert_int_equal(size_of("dst/d/big"), 3000000);
}

static void remove_file(void)
{
    assert_int_equal(unlink("src/a"), 0);
}

static void a_recipe_fails_once_its_file_has_changed(void **)
{
    void (*const changes[])(void) = {shrink, grow, overwrite, remove_file};

    t.notes = cast_notes_new();
    for (size_t i = 0; i < 4; i++) {
        struct cast_error error = {""};

        free(t.recipe);
        t.recipe = NULL;
        write_file("src/a", 300000);
        prepare("dst");
        assert_int_equal(run(), 0);
        assert_in_range(cast_recipe_size(t.recipe), 1, 1000);
        changes[i]();
        prepare("dst");
        assert_int_equal(follow(t.recipe, &error), -1);
        assert_non_null(strstr(error.text, "'a' in 'src' again"));
        cast_source_close(&t.source);
    }
}

static void survey(void)
{
    free(t.pass.offers);
    t.pass = (struct cast_pass){.offers = cast_offers_new(), .survey = true};
    t.lacks = 0;
    prepare("dst");
    assert_int_equal(run(), 0);
    t.pass.survey = false;
}

/* Returns how many files it has skipped. */
static uint64_t repeat(void)
{
    survey();
    prepare("dst");
    assert_int_equal(run(), 0);
    return t.source.skipped_files;
}

/* Leaves the size and the times as they are. */
static void poke(const char *path, off_t offset, char byte)
{
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    struct stat st;

    assert_int_equal(fstat(fd, &st), 0);
    assert_int_equal(pwrite(fd, &byte, 1, offset), 1);
    assert_int_equal(futimens(fd, (struct timespec[]){st.st_atim, st.st_mtim}), 0);
    close(fd);
}

static void assert_same_contents(const char *a, const char *b)
{
    static char bytes[2][65536];
    int fds[] = {open(a, O_RDONLY | O_CLOEXEC), open(b, O_RDONLY | O_CLOEXEC)};
    ssize_t got;

    do {
        got = read(fds[0], bytes[0], sizeof(bytes[0]));
        assert_int_equal(read(fds[1], bytes[1], sizeof(bytes[1])), got);
        assert_true(got >= 0 && memcmp(bytes[0], bytes[1], (size_t)got) == 0);
    } while (got > 0);
    close(fds[0]);
    close(fds[1]);
}

static void one_wrong_byte_anywhere_has_a_file_sent_again(void **)
{
    static const off_t places[] = {0,       CAST_MAX_SPAN, 599999,        600000,
                                   3 << 20, 9 << 20,       (20 << 20) - 1};

    write_file("src/a", 600000);
    assert_int_equal(truncate("src/a", 20 << 20), 0);
    poke("src/a", 9 << 20, 1);
    assert_int_equal(repeat(), 0);
    for (size_t i = 0; i < sizeof(places) / sizeof(places[0]); i++) {
        assert_int_equal(repeat(), 1);
        poke("dst/a", places[i], (char)0xff);
        assert_int_equal(repeat(), 0);
        assert_same_contents("src/a", "dst/a");
    }
    poke("dst/a", 3 << 20, 0);
    assert_int_equal(repeat(), 1);
    for (off_t offset = 10 << 20; offset < 20 << 20; offset += 4096)
        poke("dst/a", offset, 0);
    assert_int_equal(repeat(), 0);
}

static void a_file_that_changes_after_the_survey_is_sent(void **)
{
    write_file("src/a", 300000);
    write_file("src/b", 10);
    repeat();
    survey();
    assert_int_equal(t.lacks, 0);
    overwrite();
    prepare("dst");
    assert_int_equal(run(), 0);
    assert_int_equal(t.source.skipped_bytes, 10);
}

static void a_survey_ends_early_for_an_empty_destination(void **)
{
    write_many(3000);
    assert_int_equal(mkdir("dst", 0755), 0);
    survey();
    assert_int_equal(t.lacks, 1);
    assert_in_range(t.source.files, 1, 1000);
}

/* Unpacks a directory that holds a symlink to "outside", and then `record`. */
static int unpack_after_symlink(const struct cast_record *record, const char *destination)
{
    const struct cast_record start[] = {
        {.type = CAST_BEGIN},
        {.type = CAST_DIRECTORY, .name = "", .attributes.mode = 0755},
        {.type = CAST_SYMLINK, .name = "door", .bytes = "../outside", .length = 10},
    };
    uint64_t checksum = 0;

    prepare(destination);
    cast_source_close(&t.source);
    for (size_t i = 0; i <= 3; i++) {
        const struct cast_record *next = i < 3 ? &start[i] : record;

        cast_encode(&checksum, next, t.segment);
        give(NULL, cast_encoded_size(next), false);
    }
    return cast_unpack_finish(&t.unpacker);
}

static void a_symlink_from_the_stream_is_no_way_out(void **)
{
    const struct cast_record enter = {.type = CAST_DIRECTORY, .name = "door"};
    const struct cast_record link = {
        .type = CAST_LINK, .name = "loot", .bytes = "door/secret", .length = 11};
    struct stat st;

    assert_int_equal(mkdir("outside", 0700), 0);
    write_file("outside/secret", 1);
    expect_failure(unpack_after_symlink(&link, "dst"), strerror(ENOTDIR));
    assert_int_equal(size_of("dst/loot"), -1);
    expect_failure(unpack_after_symlink(&enter, "dst"), "a symlink has that name");
    expect_failure(unpack_after_symlink(&enter, "fresh"), "door");
    assert_int_equal(stat("outside", &st), 0);
    assert_int_equal(st.st_mode & 0777, 0700);
}

static void identities_from_other_hosts(void **)
{
    const struct cast_identity here = {1, 2, 3, {4, 5}, true};

    assert_int_equal(cast_relate(&here, &(struct cast_identity){1, 2, 3, {9, 9}, true}), CAST_SAME);
    /* A host that mounts our disk; one made from the same image; a coincidence. */
    assert_int_equal(cast_relate(&here, &(struct cast_identity){7, 8, 3, {4, 5}, false}),
                     CAST_ALIKE);
    assert_int_equal(cast_relate(&here, &(struct cast_identity){7, 2, 3, {4, 5}, true}),
                     CAST_APART);
    assert_int_equal(cast_relate(&here, &(struct cast_identity){7, 2, 3, {4, 6}, false}),
                     CAST_APART);
}

static void prepare_as_another_host(void)
{
    prepare("src");
    t.source.identity.kernel++;
    t.source.identity.local = false;
}

static void change_what_was_sent(void)
{
    write_file("src/a", 11);
}

static void a_lookalike_of_the_source_is_compared_and_never_written(void **)
{
    write_file("src/a", 10);
    prepare_as_another_host();
    assert_int_equal(run(), 0);
    prepare_as_another_host();
    t.meddle = change_what_was_sent;
    expect_failure(run(), "'a' differs");
    assert_int_equal(size_of("src/a"), 11);
    assert_int_equal(t.links, 0);
}

static void hard_links_are_remembered_beyond_memory(void **)
{
    struct cast_links *links = cast_links_new(1000);
    const char *found;
    char path[32];

    setenv("TMPDIR", t.directory, 1);
    for (unsigned pass = 0; pass < 2; pass++) {
        for (unsigned i = 0; i < 2000; i++) {
            /* Far enough apart to share buckets. */
            struct stat st = {.st_dev = i % 2, .st_ino = (ino_t)(i / 2 % 10) << 42 | i / 20};

            snprintf(path, sizeof(path), "d/%u", i);
            assert_int_equal(cast_links_find(links, &st, &found), 0);
            assert_string_equal(found ? found : "", pass ? path : "");
            if (!pass)
                assert_int_equal(cast_links_add(links, &st, path), 0);
        }
    }
    cast_links_free(links);
}

static void the_roll_names_those_that_lack_something(void **)
{
    struct cast_roll roll = {};
    char *text;

    assert_int_equal(cast_roll_init(&roll, 30), 0);
    assert_true(cast_roll_mark(&roll, 0, CAST_COMPLETE));
    assert_true(cast_roll_mark(&roll, 1, CAST_FAILED));
    assert_true(cast_roll_mark(&roll, 3, CAST_COMPLETE));
    assert_false(cast_roll_mark(&roll, 1, CAST_COMPLETE));
    assert_false(cast_roll_mark(&roll, 30, CAST_COMPLETE));
    assert_int_equal(roll.counts[CAST_PENDING], 27);
    text = cast_roll_lacking(&roll);
    assert_string_equal(text, "1, 2, 4-29");
    free(text);
    cast_roll_destroy(&roll);
}

static void members_that_answer_late_wait_for_a_further_pass(void **)
{
    struct cast_roll roll;
    uint8_t waiting[2];

    assert_int_equal(cast_roll_init(&roll, 10), 0);
    cast_roll_mark(&roll, 1, CAST_FAILED);
    for (uint32_t rank = 0; rank < 9; rank++)
        cast_roll_answer(&roll, rank);
    assert_true(cast_roll_gather(&roll, waiting));
    assert_memory_equal(waiting, "\2\2", 2);
    cast_roll_answer(&roll, 9);
    assert_true(cast_roll_gather(&roll, waiting));
    assert_memory_equal(waiting, "\2\0", 2);
    assert_false(cast_roll_gather(&roll, waiting));
    cast_roll_destroy(&roll);
}

static void offers_are_found_up_to_their_limit(void **)
{
    struct cast_offers *offers = cast_offers_new();
    uint32_t count = 0;

    while (cast_offers_add(offers, "a", count) == count)
        count++;
    assert_int_equal(count, CAST_MAX_OFFERS);
    for (uint32_t i = 0; i < count; i += 1001)
        assert_int_equal(cast_offers_find(offers, "a", i), i);
    assert_int_equal(cast_offers_find(offers, "a", count), CAST_NO_OFFER);
    assert_int_equal(cast_offers_find(offers, "b", 0), CAST_NO_OFFER);
    free(offers);
}

#define IN_DIRECTORY(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_DIRECTORY(small_files_share_segments_and_are_synced_before_they_are_named),
        IN_DIRECTORY(an_old_kernel_links_through_proc),
        IN_DIRECTORY(nothing_is_named_if_the_sync_fails),
        IN_DIRECTORY(a_damaged_file_does_not_replace_the_old_one),
        IN_DIRECTORY(a_file_that_changes_while_it_is_read_fails_alone),
        IN_DIRECTORY(segments_are_made_again_from_their_recipes),
        IN_DIRECTORY(a_recipe_fails_once_its_file_has_changed),
        IN_DIRECTORY(one_wrong_byte_anywhere_has_a_file_sent_again),
        IN_DIRECTORY(a_file_that_changes_after_the_survey_is_sent),
        IN_DIRECTORY(a_survey_ends_early_for_an_empty_destination),
        IN_DIRECTORY(a_symlink_from_the_stream_is_no_way_out),
        IN_DIRECTORY(a_lookalike_of_the_source_is_compared_and_never_written),
        IN_DIRECTORY(hard_links_are_remembered_beyond_memory),
        cmocka_unit_test(identities_from_other_hosts),
        cmocka_unit_test(the_roll_names_those_that_lack_something),
        cmocka_unit_test(members_that_answer_late_wait_for_a_further_pass),
        cmocka_unit_test(offers_are_found_up_to_their_limit),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
