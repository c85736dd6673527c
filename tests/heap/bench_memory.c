/*
 * Times loops over the shared heap's memory and over the C library's, turn about. Run it as
 * `cailrun --shared-heap bench_memory [MIB]`; the default is arrays of 256 MiB.
 */
#include "proto/clock.h"
#include "tests/faults/random.h"
#include "tests/heap/support.h"

#define ROUNDS 21
#define ACCESSES (4 * MIB)

void *__libc_malloc(size_t bytes);
void __libc_free(void *memory);

static struct contender {
    void *(*allocate)(size_t bytes);
    void (*release)(void *memory);
    double *array;
} contenders[] = { { __libc_malloc, __libc_free, NULL }, { malloc, free, NULL } };

static size_t bytes = 256 * MIB;
static bool advised; /* as NumPy does */

static double *new_array(const struct contender *contender, size_t size)
{
    char *volatile array = contender->allocate(size);

    check(array, "no memory");
    if (advised)
        madvise(array + -(uintptr_t)array % PAGE, size - PAGE, MADV_HUGEPAGE);
    return memset(array, 0, size);
}

static void stream(const struct contender *contender)
{
    const size_t half = bytes / sizeof(double) / 2;
    double *restrict to = contender->array, *restrict from = to + half;

    for (size_t i = 0; i < half; i++)
        to[i] += 3 * from[i];
}

static void access_randomly(const struct contender *contender)
{
    for (uint64_t i = 0; i < ACCESSES; i++)
        contender->array[(scramble(i) >> 32) * (bytes / sizeof(double)) >> 32] += 1;
}

static void recur_large(const struct contender *contender)
{
    contender->release(new_array(contender, bytes));
}

static void recur_small(const struct contender *contender)
{
    for (size_t i = 0; i < 256; i++)
        contender->release(new_array(contender, MIB));
}

static int compare_times(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void report(const char *name, void (*loop)(const struct contender *))
{
    double times[2][ROUNDS];

    for (size_t turn = 0; turn < 2 * ROUNDS; turn++) {
        const double start = clock_seconds();
        loop(&contenders[turn % 2]);
        times[turn % 2][turn / 2] = (clock_seconds() - start) * 1e3;
    }
    for (size_t i = 0; i < 2; i++)
        qsort(times[i], ROUNDS, sizeof(double), compare_times);
    printf("%-28s %-8s %9.2f %9.2f %7.2f\n", name, advised ? "huge" : "none", times[0][ROUNDS / 2],
           times[1][ROUNDS / 2], times[1][ROUNDS / 2] / times[0][ROUNDS / 2]);
}

/* As a program's collectives or allocations would. */
static void let_heap_merge_pages(void)
{
    for (size_t done = 0; done < bytes; done += 8 * MIB) {
        usleep(110000);
        free(new_array(&contenders[1], 256 * KIB));
    }
}

static void measure(void)
{
    for (size_t i = 0; i < 2; i++)
        contenders[i].array = new_array(&contenders[i], bytes);
    check(is_shared(contenders[1].array), "run this under cailrun --shared-heap");
    report("streaming, new", stream);
    report("random, new", access_randomly);
    let_heap_merge_pages();
    report("streaming, merged", stream);
    report("random, merged", access_randomly);
    for (size_t i = 0; i < 2; i++)
        contenders[i].release(contenders[i].array);
}

int main(int argc, char **argv)
{
    if (argc > 1)
        bytes = strtoul(argv[1], NULL, 10) * MIB;
    check(argc <= 2 && bytes > 0 && bytes <= 8 * GIB, "usage: bench_memory [MIB], up to 8192");

    printf("%-28s %-8s %9s %9s %7s\n", "median ms", "advice", "malloc", "heap", "ratio");
    for (int pass = 0; pass < 2; pass++, advised = true)
        measure();
    advised = false;
    for (int pass = 0; pass < 2; pass++, advised = true) {
        report("allocate, fill, free", recur_large);
        report("the same, 256 times 1 MiB", recur_small);
    }
    return 0;
}
