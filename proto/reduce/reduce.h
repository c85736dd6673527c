/* The host's arithmetic and copies, shared by the daemon and by assisting ranks. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

#include "cail-types.h"

struct reduction {
    enum cail_type type;
    enum cail_op op; /* type_has_op() holds */
    size_t count;
    const void *const *sources;
    size_t source_count; /* one source is copied unchanged */
    void *const *targets;
    size_t target_count;
    /* The targets from this index on will not be read soon: write them past the cache.
     * target_count or more for none. */
    size_t first_streamed;
};

/*
 * targets[*][i] = (sources[0][i] op sources[1][i]) op ..., in one pass. A target may equal a
 * source. No pointer need be aligned. The bits of the result depend neither on the instruction
 * set nor on alignment or position, and equal the CUDA kernels': a floating-point SUM or PROD
 * that is NaN is stored as the positive quiet NaN with no payload; MIN and MAX keep the earlier
 * operand unless the later one compares strictly better; the padding of a pair is zero.
 * Streamed stores are fenced before this returns.
 */
void reduce(const struct reduction *job);

/* Divide the elements in @bytes at @data. type_has_average() holds. The bits are as reduce()'s. */
void divide(enum cail_type type, void *data, size_t bytes, uint32_t divisor);

void copy_large(void *to, const void *from, size_t bytes);

/* memmove() for a call's data: its speed does not depend on where the two buffers lie. */
static inline void copy_bytes(void *to, const void *from, size_t bytes)
{
    /* Below this, the C library has loops of its own on every processor. */
    if (bytes < 2048)
        memmove(to, from, bytes);
    else
        copy_large(to, from, bytes);
}

/* memcpy() that writes past the cache, and fences. */
void copy_streaming(void *to, const void *from, size_t bytes);

/* "avx512", "avx2" or "portable": what this processor runs. */
const char *reduce_instruction_set(void);
