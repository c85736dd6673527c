/*
 * Times the kernels alone, from launch until polling sees the mark, for four ranks on one GPU.
 * Bandwidth counts the bytes read and written. test_kernels checks the results.
 *
 * usage: bench_kernels MODULE
 */
#include <stdio.h>
#include <stdlib.h>

#include "proto/clock.h"
#include "tests/gpu/module.h"

#define RANKS ((size_t)4)
#define BYTES_MAX ((size_t)256 << 20)
#define SLACK 256
#define ROUNDS 101

static char *memory; /* RANKS sources, then RANKS targets */

static char *buffer(size_t index, size_t skew)
{
    return memory + index * (BYTES_MAX + SLACK) + skew;
}

static int sum(size_t bytes, size_t skew)
{
    void *buffers[2 * RANKS];
    for (size_t i = 0; i < 2 * RANKS; i++)
        buffers[i] = buffer(i, skew);
    const struct reduction job = { CAIL_FLOAT, CAIL_SUM,        bytes / 4, (const void **)buffers,
                                   RANKS,      buffers + RANKS, RANKS,     RANKS };
    return cuda->reduce(context, &job, &module_error);
}

static int transpose(size_t bytes, size_t skew)
{
    struct blocks sides[2 * RANKS];
    for (size_t i = 0; i < 2 * RANKS; i++)
        sides[i] = (struct blocks){ buffer(i, skew), bytes / RANKS, NULL };
    return cuda->transpose(context, sides + RANKS, sides, RANKS, bytes / RANKS, &module_error);
}

static int copy(size_t bytes, size_t skew)
{
    return cuda->copy(context, (struct blocks){ buffer(RANKS, skew), 0, NULL },
                      (struct blocks){ buffer(0, skew), 0, NULL }, RANKS * bytes, 1, &module_error);
}

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void print_median(int (*work)(size_t bytes, size_t skew), size_t bytes, size_t skew)
{
    double ns[ROUNDS];
    for (size_t i = 0; i < ROUNDS; i++) {
        uint64_t start = clock_now();
        module_must(work(bytes, skew));
        module_must(module_wait());
        ns[i] = (double)(clock_now() - start);
    }
    qsort(ns, ROUNDS, sizeof(*ns), compare);
    printf(" %8.1f %6.0f", ns[ROUNDS / 2] / 1000, (double)(2 * RANKS * bytes) / ns[ROUNDS / 2]);
}

static void fill_sources(void)
{
    float *values = malloc(BYTES_MAX);
    if (!values)
        abort();
    for (size_t i = 0; i < BYTES_MAX / sizeof(*values); i++)
        values[i] = (float)(uint32_t)(i * 2654435761U);
    for (size_t rank = 0; rank < RANKS; rank++)
        module_copy(buffer(rank, 0), values, BYTES_MAX);
    free(values);
}

int main(int argc, char **argv)
{
    static const size_t sizes[] = { 1 << 10, 32 << 10, 1 << 20, 16 << 20, BYTES_MAX };

    if (argc != 2)
        return EXIT_FAILURE;
    module_open(argv[1]);
    memory = module_allocate(2 * RANKS * (BYTES_MAX + SLACK));
    fill_sources();

    printf("%10s %15s %15s %15s %15s %15s\n", "us, GB/s", "float sum", "4 bytes off", "alltoall",
           "1 byte off", "cudaMemcpy");
    for (size_t i = 0; i < sizeof(sizes) / sizeof(*sizes); i++) {
        printf("%10zu", sizes[i]);
        print_median(sum, sizes[i], 0);
        print_median(sum, sizes[i], 4);
        print_median(transpose, sizes[i], 0);
        print_median(transpose, sizes[i], 1);
        print_median(copy, sizes[i], 0);
        putchar('\n');
    }
    cuda->close(context);
    return EXIT_SUCCESS;
}
