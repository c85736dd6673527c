/* Queuing work on a context's stream, and learning that it is done. */
#include <errno.h>
#include <limits.h>
#include <string.h>

#include "cuda/context.h"
#include "proto/clock.h"
#include "proto/types.h"

#define WARP_THREADS 32
#define QUERY_INTERVAL_NS NS_PER_MS

static size_t divide_up(size_t value, size_t unit)
{
    return (value + unit - 1) / unit;
}

/* Launch with the first @words of context->table, which needs the lock. Fills in grid.x. */
static int launch(struct context *context, const void *kernel, struct kernel_arguments *arguments,
                  size_t words, dim3 grid, struct error *err)
{
    size_t vectors = divide_up(arguments->bytes, VECTOR_BYTES);
    size_t threads =
        vectors < BLOCK_THREADS ? divide_up(vectors, WARP_THREADS) * WARP_THREADS : BLOCK_THREADS;
    if (divide_up(vectors, threads) > INT_MAX)
        return error_set(err, -E2BIG, "%zu bytes are too many for one kernel", arguments->bytes);
    grid.x = (unsigned)divide_up(vectors, threads);

    uint64_t low_bits = 0;
    for (size_t i = 0; i < words; i++)
        low_bits |= context->table[i] % VECTOR_BYTES;
    arguments->aligned = low_bits == 0;
    arguments->far = context->far_table;
    memcpy(arguments->near, context->table, sizeof(arguments->near));

    cudaError_t status = cudaSetDevice(context->ordinal);
    /* A copy from pageable memory has read its source when it returns. */
    if (status == cudaSuccess && words > TABLE_NEAR_WORDS)
        status = cudaMemcpyAsync(context->far_table, context->table, words * sizeof(uint64_t),
                                 cudaMemcpyHostToDevice, context->stream);
    if (status == cudaSuccess)
        status = cudaLaunchKernel(kernel, grid, (dim3){ (unsigned)threads, 1, 1 },
                                  (void *[]){ arguments }, 0, context->stream);
    return context_check(context, status, "launch a kernel", err);
}

int stream_reduce(struct context *context, const struct reduction *job, struct error *err)
{
    size_t words = job->source_count + job->target_count;
    if (!type_has_op(job->type, job->op) || job->source_count == 0 || words > TABLE_WORDS_MAX)
        return error_set(err, -EINVAL, "no kernel does %s of %zu %s buffers into %zu",
                         op_name(job->op), job->source_count, type_name(job->type),
                         job->target_count);
    if (job->count == 0)
        return 0;

    /* One source is copied unchanged, with its NaNs and padding. */
    const void *kernel = job->source_count == 1 ? reduce_kernel(CAIL_UINT8, CAIL_BOR)
                                                : reduce_kernel(job->type, job->op);
    struct kernel_arguments arguments = {
        .bytes = job->count * type_size(job->type),
        .sources = (unsigned)job->source_count,
        .targets = (unsigned)job->target_count,
    };

    pthread_mutex_lock(&context->lock);
    for (size_t i = 0; i < job->source_count; i++)
        context->table[i] = (uintptr_t)job->sources[i];
    for (size_t i = 0; i < job->target_count; i++)
        context->table[job->source_count + i] = (uintptr_t)job->targets[i];
    int r = launch(context, kernel, &arguments, words, (dim3){ 0, 1, 1 }, err);
    pthread_mutex_unlock(&context->lock);
    return r;
}

int stream_transpose(struct context *context, const struct blocks *to, const struct blocks *from,
                     size_t ranks, size_t bytes, struct error *err)
{
    if (ranks > CUDA_RANKS_MAX)
        return error_set(err, -EINVAL, "no kernel does an alltoall of %zu ranks", ranks);
    if (ranks == 0 || bytes == 0)
        return 0;

    struct kernel_arguments arguments = { .bytes = bytes, .sources = (unsigned)ranks };
    dim3 grid = { 0, arguments.sources, arguments.sources / 2 + 1 };

    pthread_mutex_lock(&context->lock);
    for (size_t rank = 0; rank < ranks; rank++) {
        uint64_t *row = &context->table[rank * ROW_WORDS];
        row[ROW_FROM] = (uintptr_t)from[rank].base;
        row[ROW_FROM_STRIDE] = from[rank].stride;
        row[ROW_TO] = (uintptr_t)to[rank].base;
        row[ROW_TO_STRIDE] = to[rank].stride;
    }
    int r = launch(context, transpose_kernel(), &arguments, ranks * ROW_WORDS, grid, err);
    pthread_mutex_unlock(&context->lock);
    return r;
}

static bool is_pitch(size_t stride, size_t bytes)
{
    return stride >= bytes && stride <= INT_MAX;
}

int stream_copy(struct context *context, struct blocks to, struct blocks from, size_t bytes,
                size_t count, struct error *err)
{
    if (to.stride == bytes && from.stride == bytes) {
        bytes *= count;
        count = 1;
    }

    cudaError_t status = cudaSetDevice(context->ordinal);
    if (status == cudaSuccess && count > 1 && is_pitch(to.stride, bytes) &&
        is_pitch(from.stride, bytes))
        status = cudaMemcpy2DAsync(to.base, to.stride, from.base, from.stride, bytes, count,
                                   cudaMemcpyDefault, context->stream);
    else
        for (size_t i = 0; i < count && status == cudaSuccess; i++)
            status = cudaMemcpyAsync(to.base + i * to.stride, from.base + i * from.stride, bytes,
                                     cudaMemcpyDefault, context->stream);
    return context_check(context, status, "copy device memory", err);
}

/* The GPU writes the mark to host memory, so that polling takes none of the driver's locks. */
int stream_mark(struct context *context, uint64_t *ret_mark, struct error *err)
{
    int r = context_enter(context, err);
    if (r < 0)
        return r;

    pthread_mutex_lock(&context->lock);
    uint64_t mark = ++context->marks;
    CUresult result = context->write_value(context->stream, (uintptr_t)context->finished, mark,
                                           CU_STREAM_WRITE_VALUE_DEFAULT);
    pthread_mutex_unlock(&context->lock);
    /* The driver and the runtime number their errors alike. */
    if (result != CUDA_SUCCESS)
        return context_check(context, (cudaError_t)result, "mark the stream", err);

    atomic_store_explicit(&context->next_query, clock_now() + QUERY_INTERVAL_NS,
                          memory_order_relaxed);
    *ret_mark = mark;
    return 0;
}

int stream_reached(struct context *context, uint64_t mark, struct error *err)
{
    /* Acquire, with the barrier that the GPU puts before its write of the mark. */
    if (atomic_load_explicit(context->finished, memory_order_acquire) >= mark)
        return 1;

    /* After a fault no mark is ever written. */
    uint64_t now = clock_now();
    if (now < atomic_load_explicit(&context->next_query, memory_order_relaxed))
        return 0;
    atomic_store_explicit(&context->next_query, now + QUERY_INTERVAL_NS, memory_order_relaxed);

    cudaError_t status = cudaSetDevice(context->ordinal);
    if (status == cudaSuccess)
        status = cudaStreamQuery(context->stream);
    return status == cudaErrorNotReady ? 0 : context_check(context, status, "run a kernel", err);
}

int stream_wait(struct context *context, struct error *err)
{
    return context_enter(context, err)
               ?: context_check(context, cudaStreamSynchronize(context->stream), "wait for the GPU",
                                err);
}
