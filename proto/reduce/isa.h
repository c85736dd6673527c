/* The instruction sets behind reduce.h. Tests use this header to run each of them. */
#pragma once

#include "proto/reduce/reduce.h"
#include "proto/sizes.h"

/* Reduce the @bytes at offset @from of two or more sources to offset @to of each target. */
typedef void reduce_kernel(const struct reduction *job, size_t from, size_t to, size_t bytes);

typedef void divide_kernel(char *data, size_t bytes, uint32_t divisor);

/* Copy whole cache lines, at which @to is aligned. */
typedef void lines_kernel(char *to, const char *from, size_t bytes);

struct reduce_isa {
    const char *name;
    lines_kernel *copy_lines;
    lines_kernel *stream_lines; /* past the cache; does not fence */
    reduce_kernel *kernels[CAIL_TYPE_COUNT][CAIL_OP_COUNT];
    divide_kernel *divisions[CAIL_TYPE_COUNT];
};

/* Each returns NULL if this processor cannot run it. */
const struct reduce_isa *reduce_isa_avx512(void);
const struct reduce_isa *reduce_isa_avx2(void);
const struct reduce_isa *reduce_isa_portable(void);

void reduce_using(const struct reduce_isa *isa, const struct reduction *job);

/* copy_bytes() by @isa's loop, whoever made the processor. */
void copy_using(const struct reduce_isa *isa, void *to, const void *from, size_t bytes);
