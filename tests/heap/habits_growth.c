/* Blocks that realloc() moves. */
#include "tests/heap/habits.h"

HABIT(growth_in_small_steps_seldom_copies)
{
    unsigned moves = 0;

    for (size_t bytes = KIB; bytes < 16 * MIB; bytes += KIB) {
        const uintptr_t before = (uintptr_t)block;
        block = realloc(block, bytes);
        moves += bytes > 256 * KIB && (uintptr_t)block != before;
    }
    check(is_shared(block) && moves <= 12, "%u moves", moves);
}

HABIT(growth_leaves_holes)
{
    block = calloc(12 * MIB, 1);
    memset(block, 1, MIB);
    block = realloc(block, 13 * MIB);
    check(committed() < 7 * MIB, "%zu", committed());
    check_all(block, MIB, 1);
    check_all(block + MIB, 11 * MIB, 0);
}

HABIT(growth_out_of_the_heap_leaves_holes)
{
    set_limit(RLIMIT_FSIZE, 128 * MIB);
    block = calloc(100 * MIB, 1);
    memset(block + 50 * MIB, 1, 40 * MIB);
    block = realloc(block, 200 * MIB);
    check(block && !is_shared(block), "past the limit");
    const size_t peak = proc_bytes("/proc/self/status", "VmHWM:");
    check(peak < 75 * MIB, "%zu", peak);
    check_all(block, 50 * MIB, 0);
    check_all(block + 50 * MIB, 40 * MIB, 1);
}

HABIT(growth_in_a_child_leaves_holes)
{
    block = calloc(100 * MIB, 1);
    memset(block + 50 * MIB + 1, 1, MIB);
    const pid_t child = fork();
    if (child == 0) {
        block = realloc(block, 200 * MIB);
        check(committed() < 7 * MIB, "%zu", committed());
        check_all(block + 49 * MIB, MIB + 1, 0);
        check_all(block + 50 * MIB + 1, MIB, 1);
        _exit(0);
    }
    await_success(child);
}
