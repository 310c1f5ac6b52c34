/* Puts and gets around 2^31 and 2^32 bytes. The middle of a region is one small file, many times.
 */
#include "job.h"

#include <sys/mman.h>

#define SPAN ((UINT64_C(1) << 32) + 2 * PART)

enum { PART = 4 * MIB, EDGE = 4099, UNTOUCHED = 0xee };

static const uint64_t lengths[] = {(1ULL << 31) - 1, (1ULL << 31) + 1, (1ULL << 32) + 1};

/* The parts at the start, and on either side of 2^31 and 2^32, are memory of their own. */
static uint8_t *make_span(void)
{
    uint8_t *span = mmap(NULL, SPAN, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    int file = memfd_create("middle", MFD_CLOEXEC);

    CHECK(span != MAP_FAILED && file >= 0 && !ftruncate(file, PART));
    for (uint64_t at = 0; at < SPAN - PART; at += PART)
        if ((at + PART) % (1ULL << 31) > PART)
            CHECK(mmap(span + at, PART, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0) !=
                  MAP_FAILED);
    close(file);
    return span;
}

static void mark(uint8_t *at, size_t length, uint64_t seed)
{
    uint8_t *pattern = job_pattern(length, seed);

    memcpy(at, pattern, length);
    free(pattern);
}

static void member(const void *)
{
    fanwire_context *context = job_open(NULL, NULL);
    uint8_t *span = make_span();
    struct fanwire_handle handles[2];
    fanwire_region *region;

    OK(fanwire_region_register(context, &(struct iovec){span, SPAN}, 1,
                               FANWIRE_READ | FANWIRE_WRITE, &region));
    OK(fanwire_exchange(context, NULL, 0, region, handles));
    for (unsigned i = 0; i < 2 * COUNT(lengths); i++) {
        uint64_t length = lengths[i / 2];
        bool source = job_rank == i % 2;

        mark(span, EDGE, source ? i : 99);
        mark(span + PART, PART, source ? 10 + i : 99);
        mark(span + length - EDGE, EDGE, source ? 20 + i : 99);
        memset(span + length, source ? 0 : UNTOUCHED, EDGE);
        OK(fanwire_barrier(context, NULL, 0));
        if (!job_rank)
            OK((source ? fanwire_put : fanwire_get)(region, 0, &handles[1], 0, length, NULL, NULL));
        OK(fanwire_barrier(context, NULL, 0));
        CHECK(job_has_pattern(span, EDGE, i) && job_has_pattern(span + PART, PART, 10 + i));
        CHECK(job_has_pattern(span + length - EDGE, EDGE, 20 + i));
        CHECK(source || job_is_all(span + length, EDGE, UNTOUCHED));
    }
    job_close(context);
}

static void lengths_past_32_bits_are_exact(void **)
{
    job_run(2, member, NULL);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(lengths_past_32_bits_are_exact)};

    return job_main(tests, COUNT(tests), argc, argv);
}
