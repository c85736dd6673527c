/*
 * The kernels against the host, bit for bit. Each test does the same work on an arena in device
 * memory and on its twin in host memory, then compares all of both, the gaps between buffers too.
 *
 * usage: test_kernels MODULE [PATTERN]
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "proto/types.h"
#include "tests/algorithms/oracle.h"
#include "tests/algorithms/unit.h"
#include "tests/gpu/module.h"

/* How far each buffer lies past a multiple of 16. */
enum skew {
    ALIGNED,
    BY_WORDS,
    BY_BYTES,
    SKEW_COUNT
};

struct arena {
    char *host, *device;
    size_t bytes, pitch;
    enum skew skew;
};

static size_t buffer_offset(const struct arena *arena, size_t index)
{
    size_t step = arena->skew == BY_WORDS ? 4 : arena->skew == BY_BYTES ? 7 : 0;
    return index * arena->pitch + (index + 1) * step % 16;
}

/* The last buffer ends with the allocation, where compute-sanitizer sees any access past it. */
static struct arena arena_new(size_t buffers, size_t bytes, enum skew skew)
{
    struct arena arena = { .pitch = (bytes + 47) / 16 * 16, .skew = skew };
    arena.bytes = buffer_offset(&arena, buffers - 1) + bytes;
    arena.host = test_malloc(arena.bytes);
    arena.device = module_allocate(arena.bytes);
    for (size_t i = 0; i < arena.bytes; i++)
        arena.host[i] = (char)scramble(i);
    return arena;
}

/* Frees @arena. The offset of the first byte that differs, or -1. */
static long arena_compare(struct arena *arena)
{
    char *got = test_malloc(arena->bytes);
    long wrong = -1;

    module_copy(got, arena->device, arena->bytes);
    for (size_t i = arena->bytes; i-- > 0;)
        if (got[i] != arena->host[i])
            wrong = (long)i;
    module_must(cuda->release(context, arena->device, &module_error));
    test_free(got);
    test_free(arena->host);
    return wrong;
}

struct shape {
    size_t ranks, count;
    enum skew skew;
    bool in_place;
};

static struct reduction reduction_in(char *base, const struct arena *arena, struct shape shape,
                                     enum cail_type type, enum cail_op op)
{
    static void *buffers[2 * CUDA_RANKS_MAX];
    for (size_t i = 0; i < 2 * shape.ranks; i++)
        buffers[i] = base + buffer_offset(arena, i);
    return (struct reduction){
        .type = type,
        .op = op,
        .count = shape.count,
        .sources = (const void *const *)buffers + shape.ranks,
        .source_count = shape.ranks,
        .targets = buffers + (shape.in_place ? shape.ranks : 0),
        .target_count = shape.ranks,
        .first_streamed = shape.ranks,
    };
}

static void check_reduce(struct shape shape, enum cail_type type, enum cail_op op)
{
    struct arena arena = arena_new(2 * shape.ranks, shape.count * type_size(type), shape.skew);
    for (size_t i = shape.ranks; i < 2 * shape.ranks; i++)
        fill_awkwardly(type, (unsigned char *)arena.host + buffer_offset(&arena, i), shape.count,
                       scramble(i + op));
    module_copy(arena.device, arena.host, arena.bytes);

    struct reduction job = reduction_in(arena.device, &arena, shape, type, op);
    module_must(cuda->reduce(context, &job, &module_error));
    job = reduction_in(arena.host, &arena, shape, type, op);
    reduce(&job);

    long wrong = arena_compare(&arena);
    if (wrong >= 0)
        fail_msg("%s of %zu x %zu %s, skew %d, in place %d: byte %ld differs", op_name(op),
                 shape.ranks, shape.count, type_name(type), shape.skew, shape.in_place, wrong);
}

static void check_every_kernel(struct shape shape)
{
    for (unsigned type = 0; type < CAIL_TYPE_COUNT; type++)
        for (unsigned op = 0; op < CAIL_OP_COUNT; op++)
            if (type_has_op(type, op))
                check_reduce(shape, type, op);
}

static void kernel_reduces_like_the_host(void **state)
{
    (void)state;
    static const struct shape shapes[] = {
        { 1, 33, BY_BYTES, false }, { 2, 20011, ALIGNED, false }, { 3, 1, BY_BYTES, true },
        { 4, 4099, ALIGNED, true }, { 5, 1031, BY_WORDS, false }, { 9, 517, BY_BYTES, true },
        { 33, 7, ALIGNED, false },
    };
    for (size_t i = 0; i < LENGTH(shapes); i++)
        check_every_kernel(shapes[i]);
}

static void kernel_reduces_1024_ranks(void **state)
{
    (void)state;
    check_every_kernel((struct shape){ CUDA_RANKS_MAX, 19, ALIGNED, true });
    check_reduce((struct shape){ CUDA_RANKS_MAX, 301, BY_BYTES, false }, CAIL_INT32, CAIL_SUM);
}

static void check_transpose(struct shape shape)
{
    static struct blocks to[CUDA_RANKS_MAX], from[CUDA_RANKS_MAX];
    size_t ranks = shape.ranks, bytes = shape.count;
    size_t from_stride = bytes + 16, to_stride = shape.in_place ? from_stride : bytes;
    struct arena arena = arena_new(2 * ranks, (ranks - 1) * from_stride + bytes, shape.skew);
    char *before = test_malloc(arena.bytes);

    memcpy(before, arena.host, arena.bytes);
    module_copy(arena.device, arena.host, arena.bytes);
    for (size_t i = 0; i < ranks; i++) {
        from[i] =
            (struct blocks){ arena.device + buffer_offset(&arena, ranks + i), from_stride, NULL };
        to[i] = (struct blocks){ arena.device + buffer_offset(&arena, i), to_stride, NULL };
        if (shape.in_place && i % 3 != 2)
            to[i] = from[i];
    }
    module_must(cuda->transpose(context, to, from, ranks, bytes, &module_error));

    for (size_t i = 0; i < ranks; i++)
        for (size_t j = 0; j < ranks; j++)
            memcpy(arena.host + (to[j].base - arena.device) + i * to_stride,
                   before + (from[i].base - arena.device) + j * from_stride, bytes);
    test_free(before);
    long wrong = arena_compare(&arena);
    if (wrong >= 0)
        fail_msg("%zu ranks x %zu bytes, skew %d, in place %d: byte %ld differs", ranks, bytes,
                 shape.skew, shape.in_place, wrong);
}

static void kernel_transposes(void **state)
{
    (void)state;
    static const size_t ranks[] = { 1, 2, 3, 4, 5, 16, 17 }, sizes[] = { 1, 13, 4096, 8212 };
    for (size_t r = 0; r < LENGTH(ranks); r++)
        for (size_t s = 0; s < LENGTH(sizes); s++)
            for (unsigned variant = 0; variant < 2 * SKEW_COUNT; variant++)
                check_transpose((struct shape){ ranks[r], sizes[s], variant / 2, variant % 2 });
}

static void wide_transpose_of_1024_ranks(void **state)
{
    (void)state;
    check_transpose((struct shape){ CUDA_RANKS_MAX, 5, BY_BYTES, true });
}

static void copies_blocks_through_registered_memory(void **state)
{
    (void)state;
    enum {
        PAGE = 4096,
        BLOCK = 37,
        COUNT = 50
    };
    struct arena arena = arena_new(2, PAGE, BY_BYTES);
    char *pinned = aligned_alloc(PAGE, PAGE);
    size_t from = buffer_offset(&arena, 0), to = buffer_offset(&arena, 1);
    const struct blocks packed = { pinned, BLOCK, NULL };

    module_must(cuda->register_host(context, pinned, PAGE, &module_error));
    module_copy(arena.device, arena.host, arena.bytes);
    module_must(cuda->copy(context, packed, (struct blocks){ arena.device + from, 41, NULL }, BLOCK,
                           COUNT, &module_error));
    module_must(cuda->copy(context, (struct blocks){ arena.device + to, 64, NULL }, packed, BLOCK,
                           COUNT, &module_error));
    for (size_t i = 0; i < COUNT; i++)
        memcpy(arena.host + to + i * 64, arena.host + from + i * 41, BLOCK);

    assert_int_equal(arena_compare(&arena), -1);
    module_must(cuda->unregister_host(context, pinned, &module_error));
    free(pinned);
}

static void survives_a_bad_handle_and_a_shortage(void **state)
{
    const uint8_t handle[64] = { 1, 2, 3 };
    char *address;
    size_t bytes;

    assert_int_equal(cuda->map(context, handle, &address, &bytes, &module_error), -EIO);
    assert_int_equal(cuda->allocate(context, (size_t)1 << 46, &address, &module_error), -ENOMEM);
    copies_blocks_through_registered_memory(state);
}

static void a_fault_is_reported_as_fatal(void **state)
{
    (void)state;
    void *nowhere[] = { NULL, NULL };
    const struct reduction job = {
        CAIL_FLOAT, CAIL_SUM, 4, (const void **)nowhere, 2, nowhere, 1, 1
    };

    module_must(cuda->reduce(context, &job, &module_error));
    assert_int_equal(module_wait(), -ENOTRECOVERABLE);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(kernel_reduces_like_the_host),
        cmocka_unit_test(kernel_reduces_1024_ranks),
        cmocka_unit_test(kernel_transposes),
        cmocka_unit_test(wide_transpose_of_1024_ranks),
        cmocka_unit_test(copies_blocks_through_registered_memory),
        cmocka_unit_test(survives_a_bad_handle_and_a_shortage),
        cmocka_unit_test(a_fault_is_reported_as_fatal), /* last: nothing works after it */
    };

    if (argc < 2)
        return EXIT_FAILURE;
    if (argc > 2)
        cmocka_set_test_filter(argv[2]);
    module_open(argv[1]);
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    cuda->close(context);
    return failed;
}
