/* Which freed pages the heap keeps, and for how long. */
#include <malloc.h>

#include "proto/clock.h"
#include "tests/heap/habits.h"

static long page_faults(void)
{
    struct rusage usage;

    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_minflt;
}

/* Together they exceed the cache that a program starts with. */
HABIT(recurring_blocks_keep_their_pages)
{
    char *blocks[40];
    long faults = 0;

    for (int round = 0; round < 4; round++) {
        faults = page_faults();
        for (size_t i = 0; i < 40; i++)
            blocks[i] = filled(MIB, 1);
        for (size_t i = 0; i < 40; i++)
            free(blocks[i]);
    }
    check(page_faults() - faults < 100, "%ld faults", page_faults() - faults);
    check(malloc_trim(0) == 1 && committed() == 0, "%zu", committed());
}

HABIT(small_blocks_keep_their_pages_too)
{
    char *blocks[20];
    long faults = 0;

    free(filled(4 * MIB, 1));
    for (int round = 0; round < 2; round++) {
        faults = page_faults();
        for (size_t i = 0; i < 20; i++)
            block = memset(blocks[i] = malloc(100 * KIB), 1, 100 * KIB);
        for (size_t i = 0; i < 20; i++)
            free(blocks[i]);
    }
    check(page_faults() - faults < 100, "%ld faults", page_faults() - faults);
}

HABIT(the_cache_adds_nothing_to_the_peak)
{
    for (size_t bytes = MIB; bytes <= 6 * MIB; bytes += MIB) {
        free(filled(bytes, 1));
        block = filled(bytes, 1);
        check(committed() < bytes + MIB, "%zu for %zu", committed(), bytes);
        free(block);
    }
}

HABIT(freed_blocks_serve_a_larger_one)
{
    char *blocks[8];

    start_caching(MIB);
    for (size_t i = 0; i < 8; i++)
        blocks[i] = filled(MIB, 1);
    for (size_t i = 0; i < 8; i++)
        free(blocks[i]);
    const long faults = page_faults();
    block = calloc(9 * MIB, 1);
    check_all(block, 9 * MIB, 0);
    check(page_faults() - faults < (long)(2 * MIB / PAGE), "%ld faults", page_faults() - faults);
    check(committed() < 10 * MIB, "%zu", committed());
}

HABIT(untouched_pages_do_not_pass_for_cached_ones)
{
    start_caching(16 * MIB);
    char *dense = filled(4 * MIB, 1), *fence = filled(256 * KIB, 1);
    block = malloc(16 * MIB);
    block[0] = 1;
    free(block);
    free(dense);
    block = filled(8 * MIB, 1);
    check(committed() < 11 * MIB, "%zu", committed());
    free(fence);
}

HABIT(a_loop_keeps_a_block_that_it_hardly_uses)
{
    long faults = 0;

    for (int round = 0; round < 30; round++) {
        if (round == 20)
            faults = page_faults();
        block = memset(malloc(8 * MIB), 1, MIB);
        free(block);
    }
    check(page_faults() - faults < 10, "%ld faults", page_faults() - faults);
}

HABIT(the_cache_makes_way_for_small_blocks)
{
    start_caching(16 * MIB);
    free(filled(16 * MIB, 1));
    for (size_t i = 0; i < 8 * MIB / KIB; i++)
        block = malloc(KIB);
    check(committed() > 6 * MIB && committed() < 11 * MIB, "%zu", committed());
}

HABIT(the_cache_holds_twice_the_largest_block)
{
    char *blocks[3];

    start_caching(24 * MIB);
    for (size_t i = 0; i < 3; i++)
        blocks[i] = filled(24 * MIB - i * PAGE, 1);
    for (size_t i = 0; i < 3; i++)
        free(blocks[i]);
    check(committed() > 46 * MIB && committed() < 51 * MIB, "%zu", committed());
}

HABIT(what_a_loop_leaves_unused_expires)
{
    start_caching(16 * MIB);
    free(filled(16 * MIB, 1));
    const uint64_t start = clock_now();
    for (; committed() > 5 * MIB; usleep(200000)) {
        check(clock_now() < start + 40 * NS_PER_S, "%zu", committed());
        free(filled(MIB, 1));
    }
    check(clock_now() > start + 9 * NS_PER_S && committed() >= MIB, "%zu", committed());
}
