/* The instruction sets behind reduce.h. Tests use this header to run each of them. */
#ifndef PROTO_REDUCE_ISA_H
#define PROTO_REDUCE_ISA_H

#include "proto/reduce.h"
#include "proto/sizes.h"

/* Reduce the @bytes at @offset of two or more sources to the start of each target. */
typedef void reduce_kernel(const struct reduction *job, size_t offset, size_t bytes);

struct reduce_isa {
    const char *name;
    /* Write whole cache lines, at which @to is aligned, past the cache. Does not fence. */
    void (*stream_lines)(char *to, const char *from, size_t bytes);
    reduce_kernel *kernels[CAIL_TYPE_COUNT][CAIL_OP_COUNT];
};

/* Each returns NULL if this processor cannot run it. */
const struct reduce_isa *reduce_isa_avx512(void);
const struct reduce_isa *reduce_isa_avx2(void);
const struct reduce_isa *reduce_isa_portable(void);

void reduce_using(const struct reduce_isa *isa, const struct reduction *job);

#endif
