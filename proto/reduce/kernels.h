/*
 * Every kernel, compiled once for each instruction set into the table `isa`. The includer brings
 * vector.h, ISA_NAME and:
 *
 *   SHUFFLE(v, a, b, c, d)   in each 16 bytes, those 32-bit lanes
 *   store_streaming()        an aligned vector, past the cache
 *   load_part()              less than a vector, its elements in any lanes
 *   store_part()             its inverse
 *   floats_from_halves()     in any lanes
 *   halves_from_floats()     its inverse, rounding to nearest even
 */
#pragma once

#include "proto/reduce/arithmetic.h"
#include "proto/reduce/isa.h"

/* Enough independent chains to hide the latency of an addition, and whole cache lines. */
#define BLOCK_VECTORS 4
#define BLOCK_BYTES ((size_t)BLOCK_VECTORS * VECTOR_BYTES)
#define UNROLLED _Pragma("GCC unroll 4")

/* These functions are arguments only in the source: inlining makes each kernel straight code. */
#define TEMPLATE ISA_FUNCTION __attribute__((always_inline))
typedef struct wide enter_function(vector);
typedef vector combine_function(vector earlier, vector later);
typedef vector leave_function(struct wide);

/* Reduce @vectors vectors or, if @part is not 0, that many bytes of one. */
TEMPLATE void fold(const struct reduction *job, size_t from, size_t to, size_t vectors, size_t part,
                   enter_function *enter, combine_function *combine, leave_function *leave)
{
    struct wide running[BLOCK_VECTORS];
    vector result[BLOCK_VECTORS];
    const char *source = (const char *)job->sources[0] + from;
    size_t s = 1;

    UNROLLED
    for (size_t v = 0; v < vectors; v++)
        running[v] = enter(part ? load_part(source, part) : load(source + v * VECTOR_BYTES));
    do {
        source = (const char *)job->sources[s] + from;
        UNROLLED
        for (size_t v = 0; v < vectors; v++) {
            struct wide later =
                enter(part ? load_part(source, part) : load(source + v * VECTOR_BYTES));
            running[v].low = combine(running[v].low, later.low);
            running[v].high = combine(running[v].high, later.high);
        }
    } while (++s < job->source_count);

    UNROLLED
    for (size_t v = 0; v < vectors; v++)
        result[v] = leave(running[v]);
    for (size_t t = 0; t < job->target_count; t++) {
        char *target = (char *)job->targets[t] + to;
        UNROLLED
        for (size_t v = 0; v < vectors; v++) {
            if (part)
                store_part(target, result[v], part);
            else
                store(target + v * VECTOR_BYTES, result[v]);
        }
    }
}

TEMPLATE void fold_all(const struct reduction *shared_job, size_t from, size_t to, size_t bytes,
                       enter_function *enter, combine_function *combine, leave_function *leave)
{
    /* A copy, which stores to the targets cannot alias, stays in registers. */
    const struct reduction job = *shared_job;
    size_t done = 0;

    for (; done + BLOCK_BYTES <= bytes; done += BLOCK_BYTES)
        fold(&job, from + done, to + done, BLOCK_VECTORS, 0, enter, combine, leave);
    for (; done + VECTOR_BYTES <= bytes; done += VECTOR_BYTES)
        fold(&job, from + done, to + done, 1, 0, enter, combine, leave);
    if (bytes % VECTOR_BYTES)
        fold(&job, from + done, to + done, 1, bytes % VECTOR_BYTES, enter, combine, leave);
}

#define KERNEL(name, enter, combine, leave)                                                        \
    ISA_FUNCTION __attribute__((flatten)) void kernel_##name(const struct reduction *job,          \
                                                             size_t from, size_t to, size_t bytes) \
    {                                                                                              \
        fold_all(job, from, to, bytes, enter, combine, leave);                                     \
    }

#define ORDER_KERNELS(type, leave)                                                                 \
    KERNEL(min_##type, enter_plain, min_##type, leave)                                             \
    KERNEL(max_##type, enter_plain, max_##type, leave)

#define INTEGER_KERNELS(bits)                                                                      \
    KERNEL(sum_##bits, enter_plain, sum_u##bits, leave_plain)                                      \
    KERNEL(prod_##bits, enter_plain, prod_u##bits, leave_plain)                                    \
    KERNEL(land_##bits, enter_truth_##bits, bit_and, leave_truth_##bits)                           \
    KERNEL(lor_##bits, enter_truth_##bits, bit_or, leave_truth_##bits)                             \
    KERNEL(lxor_##bits, enter_truth_##bits, bit_xor, leave_truth_##bits)                           \
    ORDER_KERNELS(i##bits, leave_plain)                                                            \
    ORDER_KERNELS(u##bits, leave_plain)

#define FLOAT_KERNELS(type, enter, computed_as)                                                    \
    KERNEL(sum_##type, enter, sum_##computed_as, leave_##type)                                     \
    KERNEL(prod_##type, enter, prod_##computed_as, leave_##type)                                   \
    ORDER_KERNELS(type, leave_plain)

KERNEL(band, enter_plain, bit_and, leave_plain)
KERNEL(bor, enter_plain, bit_or, leave_plain)
KERNEL(bxor, enter_plain, bit_xor, leave_plain)
INTEGER_KERNELS(8)
INTEGER_KERNELS(16)
INTEGER_KERNELS(32)
INTEGER_KERNELS(64)
FLOAT_KERNELS(f32, enter_plain, f32)
FLOAT_KERNELS(f64, enter_plain, f64)
FLOAT_KERNELS(half, floats_from_halves, f32)
FLOAT_KERNELS(bfloat16, enter_bfloat16, f32)
KERNEL(prod_complex_f32, enter_plain, prod_complex_f32, leave_f32)
KERNEL(prod_complex_f64, enter_plain, prod_complex_f64, leave_f64)
ORDER_KERNELS(i16_i32, leave_i16_i32)
ORDER_KERNELS(i32_i32, leave_plain)
ORDER_KERNELS(i64_i32, leave_64_i32)
ORDER_KERNELS(f32_i32, leave_plain)
ORDER_KERNELS(f64_i32, leave_64_i32)
ORDER_KERNELS(f32_f32, leave_plain)
ORDER_KERNELS(f64_f64, leave_plain)

#define DIVISION(type, enter, lanes, scalar)                                                       \
    ISA_FUNCTION vector quotient_##type(vector v, scalar divisor)                                  \
    {                                                                                              \
        const struct wide w = enter(v);                                                            \
        return leave_##type(                                                                       \
            (struct wide){ (vector)((lanes)w.low / divisor), (vector)((lanes)w.high / divisor) }); \
    }                                                                                              \
    ISA_FUNCTION void divide_##type(char *data, size_t bytes, uint32_t divisor)                    \
    {                                                                                              \
        for (; bytes >= VECTOR_BYTES; bytes -= VECTOR_BYTES, data += VECTOR_BYTES)                 \
            store(data, quotient_##type(load(data), (scalar)divisor));                             \
        if (bytes > 0)                                                                             \
            store_part(data, quotient_##type(load_part(data, bytes), (scalar)divisor), bytes);     \
    }

DIVISION(f32, enter_plain, f32v, float)
DIVISION(f64, enter_plain, f64v, double)
DIVISION(half, floats_from_halves, f32v, float)
DIVISION(bfloat16, enter_bfloat16, f32v, float)

/* A block is loaded before any of it is stored: a load stalls behind a store that is 4 KiB away. */
TEMPLATE void copy_vectors(char *to, const char *from, size_t vectors)
{
    vector held[BLOCK_VECTORS];

    UNROLLED
    for (size_t v = 0; v < vectors; v++)
        held[v] = load(from + v * VECTOR_BYTES);
    UNROLLED
    for (size_t v = 0; v < vectors; v++)
        store(to + v * VECTOR_BYTES, held[v]);
}

ISA_FUNCTION void copy_lines(char *to, const char *from, size_t bytes)
{
    size_t done = 0;

    for (; done + BLOCK_BYTES <= bytes; done += BLOCK_BYTES)
        copy_vectors(to + done, from + done, BLOCK_VECTORS);
    for (; done < bytes; done += CACHE_LINE)
        copy_vectors(to + done, from + done, CACHE_LINE / VECTOR_BYTES);
}

ISA_FUNCTION void stream_lines(char *to, const char *from, size_t bytes)
{
    for (size_t line = 0; line < bytes; line += CACHE_LINE) {
        UNROLLED
        for (size_t i = 0; i < CACHE_LINE; i += VECTOR_BYTES)
            store_streaming(to + line + i, load(from + line + i));
    }
}

#define ARITHMETIC_OPS(sum, prod) [CAIL_SUM] = kernel_sum_##sum, [CAIL_PROD] = kernel_prod_##prod
#define ORDER_OPS(type) [CAIL_MIN] = kernel_min_##type, [CAIL_MAX] = kernel_max_##type
#define LOCATION_OPS(pair) [CAIL_MINLOC] = kernel_min_##pair, [CAIL_MAXLOC] = kernel_max_##pair
#define LOGICAL_OPS(bits)                                                                          \
    [CAIL_LAND] = kernel_land_##bits, [CAIL_LOR] = kernel_lor_##bits,                              \
    [CAIL_LXOR] = kernel_lxor_##bits
#define BITWISE_OPS [CAIL_BAND] = kernel_band, [CAIL_BOR] = kernel_bor, [CAIL_BXOR] = kernel_bxor
#define INTEGER_OPS(sign, bits)                                                                    \
    ARITHMETIC_OPS(bits, bits), ORDER_OPS(sign##bits), LOGICAL_OPS(bits), BITWISE_OPS
#define FLOAT_OPS(type) ARITHMETIC_OPS(type, type), ORDER_OPS(type)

static const struct reduce_isa isa = {
    .name = ISA_NAME,
    .copy_lines = copy_lines,
    .stream_lines = stream_lines,
    .kernels = {
        [CAIL_INT8] = { INTEGER_OPS(i, 8) },
        [CAIL_UINT8] = { INTEGER_OPS(u, 8) },
        [CAIL_INT16] = { INTEGER_OPS(i, 16) },
        [CAIL_UINT16] = { INTEGER_OPS(u, 16) },
        [CAIL_INT32] = { INTEGER_OPS(i, 32) },
        [CAIL_UINT32] = { INTEGER_OPS(u, 32) },
        [CAIL_INT64] = { INTEGER_OPS(i, 64) },
        [CAIL_UINT64] = { INTEGER_OPS(u, 64) },
        [CAIL_FLOAT] = { FLOAT_OPS(f32) },
        [CAIL_DOUBLE] = { FLOAT_OPS(f64) },
        [CAIL_HALF] = { FLOAT_OPS(half) },
        [CAIL_BFLOAT16] = { FLOAT_OPS(bfloat16) },
        [CAIL_COMPLEX_FLOAT] = { ARITHMETIC_OPS(f32, complex_f32) },
        [CAIL_COMPLEX_DOUBLE] = { ARITHMETIC_OPS(f64, complex_f64) },
        [CAIL_BOOL] = { LOGICAL_OPS(8) },
        [CAIL_INT16_INT32] = { LOCATION_OPS(i16_i32) },
        [CAIL_INT32_INT32] = { LOCATION_OPS(i32_i32) },
        [CAIL_INT64_INT32] = { LOCATION_OPS(i64_i32) },
        [CAIL_FLOAT_INT32] = { LOCATION_OPS(f32_i32) },
        [CAIL_DOUBLE_INT32] = { LOCATION_OPS(f64_i32) },
        [CAIL_FLOAT_FLOAT] = { LOCATION_OPS(f32_f32) },
        [CAIL_DOUBLE_DOUBLE] = { LOCATION_OPS(f64_f64) },
    },
    .divisions = {
        [CAIL_FLOAT] = divide_f32,
        [CAIL_DOUBLE] = divide_f64,
        [CAIL_HALF] = divide_half,
        [CAIL_BFLOAT16] = divide_bfloat16,
        [CAIL_COMPLEX_FLOAT] = divide_f32,
        [CAIL_COMPLEX_DOUBLE] = divide_f64,
    },
};
