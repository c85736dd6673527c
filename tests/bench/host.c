/* Ordinary buffers, and those from MPI_Alloc_mem and cail_mem_alloc. */
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

#include "cail.h"
#include "tests/bench/bench.h"

#if defined(__x86_64__)
#define VECTORIZED __attribute__((target_clones("avx2", "default")))
#else
#define VECTORIZED
#endif

static inline float element(struct pattern pattern, uint32_t index)
{
    uint32_t noise = (index * PATTERN_STEP + pattern.salt) >> pattern.shift;
    return (float)(int32_t)(noise * pattern.scale + pattern.offset);
}

VECTORIZED static void fill_block(float *data, int count, struct pattern pattern)
{
#pragma omp simd
    for (int i = 0; i < count; i++)
        data[i] = element(pattern, (uint32_t)i);
}

VECTORIZED static bool block_matches(const float *data, int count, struct pattern pattern)
{
    int wrong = 0;
#pragma omp simd reduction(| : wrong)
    for (int i = 0; i < count; i++)
        wrong |= data[i] != element(pattern, (uint32_t)i);
    return !wrong;
}

static void host_fill(float *data, const struct block_list *blocks)
{
    for (size_t i = 0; i < blocks->number; i++)
        fill_block(data + blocks->at[i], blocks->counts[i], blocks->patterns[i]);
}

static bool host_matches(const float *data, const struct block_list *blocks)
{
    for (size_t i = 0; i < blocks->number; i++)
        if (!block_matches(data + blocks->at[i], blocks->counts[i], blocks->patterns[i]))
            return false;
    return true;
}

static void host_copy(void *to, const void *from, size_t bytes)
{
    memcpy(to, from, bytes);
}

static float *host_alloc(size_t bytes)
{
    return malloc(bytes);
}

static void host_free(float *data)
{
    free(data);
}

static float *shared_alloc(size_t bytes)
{
    float *data = NULL;
    return MPI_Alloc_mem((MPI_Aint)bytes, MPI_INFO_NULL, &data) == MPI_SUCCESS ? data : NULL;
}

static void shared_free(float *data)
{
    MPI_Free_mem(data);
}

static float *api_alloc(size_t bytes)
{
    void *data = NULL;
    return cail_mem_alloc(bytes, &data) == 0 ? data : NULL;
}

static void api_free(float *data)
{
    cail_mem_free(data);
}

const struct memory api_memory = { api_alloc, api_free, host_fill, host_matches, host_copy };
const struct memory host_memory = { host_alloc, host_free, host_fill, host_matches, host_copy };
const struct memory shared_memory = { shared_alloc, shared_free, host_fill, host_matches,
                                      host_copy };
