/* When pages are committed, and what advice, protection and locking do to them. */
#include <malloc.h>

#include "proto/clock.h"
#include "tests/heap/habits.h"

HABIT(pages_follow_use)
{
    block = calloc(GIB, 1);
    check(is_shared(block) && committed() <= HUGE_PAGE_BYTES, "%zu", committed());
    memset(block + 100 * MIB, 1, 4 * MIB);
    block = realloc(block, GIB + MIB);
    check_all(block + 100 * MIB, 4 * MIB, 1);
    check_fork(block + 100 * MIB, 4 * MIB);
    check(committed() >= 4 * MIB && committed() <= 12 * MIB, "%zu", committed());
    block = realloc(block, 50 * MIB);
    check(committed() <= HUGE_PAGE_BYTES, "%zu", committed());
    memset(block, 1, 50 * MIB);
    free(block);
    check(committed() == 0, "%zu", committed());
}

HABIT(advice_zeroes)
{
    block = filled(MIB, 1);
    check(madvise(block + PAGE, PAGE, MADV_DONTNEED) == 0, "%m");
    check_all(block, PAGE, 1);
    check_all(block + PAGE, PAGE, 0);
}

HABIT(locking_fills_little)
{
    block = filled(4 * MIB, 1);
    if (mlockall(MCL_CURRENT) < 0)
        _exit(EXIT_SKIPPED);
    check(committed() <= 6 * MIB, "%zu", committed());
}

/* The GNU C library unmaps such blocks, so programs get away with leaving them protected. */
HABIT(protection_ends_with_the_block)
{
    char *neighbour = filled(MIB, 1);

    for (int round = 0; round < 6; round++) {
        block = memset(malloc(round == 0 ? MIB : 33 * MIB), 1, MIB);
        check(mprotect(block, PAGE, PROT_READ) == 0, "%m");
        free(block);
    }
    free(neighbour);
    malloc_trim(0);
    check(committed() == 0, "%zu", committed());
}

static bool is_dumped(const char *address)
{
    FILE *maps = fopen("/proc/self/smaps", "re");
    bool inside = false;
    char line[512], *end;

    while (fgets(line, sizeof(line), maps) && !(inside && strstr(line, "VmFlags:"))) {
        const uintptr_t start = strtoull(line, &end, 16);
        if (*end == '-')
            inside =
                start <= (uintptr_t)address && (uintptr_t)address < strtoull(end + 1, NULL, 16);
    }
    fclose(maps);
    check(inside, "%p is not mapped", address);
    return !strstr(line, " dd");
}

HABIT(core_dumps_follow_advice)
{
    char *secret = filled(MIB, 1);

    check(is_dumped(secret) && madvise(secret, MIB, MADV_DONTDUMP) == 0, "%m");
    block = filled(8 * MIB, 1);
    check(is_dumped(block) && is_dumped(block + 8 * MIB - 1), "a block is left out");
    check(!is_dumped(secret), "the advice was overridden");
    check(!is_dumped(block + 64 * MIB), "unused room is dumped");
    free(secret);
}

static size_t huge_bytes(void)
{
    return proc_bytes("/proc/self/smaps_rollup", "ShmemPmdMapped:");
}

HABIT(huge_pages)
{
    const int collapse = 25;

    block = filled(4 * MIB, 1);
    if (madvise(block + -(uintptr_t)block % HUGE_PAGE_BYTES, HUGE_PAGE_BYTES, collapse) < 0)
        _exit(EXIT_SKIPPED);
    free(block);
    malloc_trim(0);

    block = calloc(64 * MIB, 1);
    memset(block, 1, 8 * MIB);
    for (uint64_t deadline = clock_now() + 30 * NS_PER_S; huge_bytes() < 6 * MIB; usleep(20000)) {
        check(clock_now() < deadline, "%zu bytes are huge", huge_bytes());
        free(filled(256 * KIB, 1));
        check_all(block, 8 * MIB, 1);
    }
    check(committed() <= 12 * MIB, "%zu", committed());
}
