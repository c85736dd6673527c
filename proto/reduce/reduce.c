#include "proto/reduce/reduce.h"

#include <stdatomic.h>
#include <stdint.h>
#include <string.h>

#include "proto/reduce/cpu.h"
#include "proto/reduce/isa.h"
#include "proto/sizes.h"
#include "proto/types.h"

/* Streamed results pass through this much of the first-level cache. */
#define TILE_BYTES 1024
/* Below this, waiting for the fence costs more than the few lines would in the cache. */
#define STREAM_MIN_BYTES 256
/* Below this, a second call of the kernel costs more than aligned stores save. */
#define ALIGN_MIN_BYTES (2 * KIB)

static const struct reduce_isa *best_isa(void)
{
    /* Threads that race store the same pointer to constant data. */
    static const struct reduce_isa *_Atomic chosen;
    const struct reduce_isa *isa = atomic_load_explicit(&chosen, memory_order_relaxed);

    if (!isa) {
        isa = reduce_isa_avx512() ?: reduce_isa_avx2() ?: reduce_isa_portable();
        atomic_store_explicit(&chosen, isa, memory_order_relaxed);
    }
    return isa;
}

/* Only whole lines go to @kernel: streaming part of one would cost a read and a write. */
static void copy_by_lines(lines_kernel *kernel, char *to, const char *from, size_t bytes)
{
    size_t head = min_size(-(uintptr_t)to % CACHE_LINE, bytes);
    size_t tail = (bytes - head) % CACHE_LINE;

    if (head)
        memmove(to, from, head);
    kernel(to + head, from + head, bytes - head - tail);
    if (tail)
        memmove(to + bytes - tail, from + bytes - tail, tail);
}

void copy_using(const struct reduce_isa *isa, void *to, const void *from, size_t bytes)
{
    bool overlap =
        (uintptr_t)to - (uintptr_t)from < bytes || (uintptr_t)from - (uintptr_t)to < bytes;

    if (overlap)
        memmove(to, from, bytes);
    else
        copy_by_lines(isa->copy_lines, to, from, bytes);
}

/*
 * glibc copies with "rep movsb". On Intel's processors that is about as fast as a loop. On AMD's it
 * takes many times as long when the target lies a few bytes past the source, modulo 4 KiB, as a
 * block from malloc() does past a page. The sizes at which glibc avoids it differ between releases.
 */
static bool libc_copies_well(void)
{
    /* Threads that race store the same value. */
    static atomic_int answer = -1;

    if (answer < 0)
        answer = !cpu_has_slow_rep_movsb();
    return answer;
}

void copy_large(void *to, const void *from, size_t bytes)
{
    if (libc_copies_well())
        memmove(to, from, bytes);
    else
        copy_using(best_isa(), to, from, bytes);
}

static void copy_to_targets(const struct reduce_isa *isa, const struct reduction *job, size_t bytes,
                            size_t cached)
{
    for (size_t t = 0; t < job->target_count; t++) {
        if (job->targets[t] == job->sources[0])
            continue;
        if (t < cached)
            copy_bytes(job->targets[t], job->sources[0], bytes);
        else
            copy_by_lines(isa->stream_lines, job->targets[t], job->sources[0], bytes);
    }
}

/*
 * Each streamed target lags behind the tile by its own misalignment, so that its writes begin and
 * end on its cache lines. The end of the previous tile is kept in front of the tile for that.
 */
static void reduce_by_tiles(const struct reduce_isa *isa, const struct reduction *job, size_t bytes)
{
    _Alignas(CACHE_LINE) char buffer[CACHE_LINE + TILE_BYTES];
    char *tile = buffer + CACHE_LINE;
    struct reduction into_tile = *job;

    into_tile.targets = (void *const[]){ tile };
    into_tile.target_count = 1;
    for (size_t done = 0; done < bytes; done += TILE_BYTES) {
        size_t length = min_size(TILE_BYTES, bytes - done);

        isa->kernels[job->type][job->op](&into_tile, done, 0, length);
        /* Not memcpy(), which GCC turns into "rep movsq" for a length that it can bound. */
        for (size_t t = 0; t < job->first_streamed; t++)
            copy_by_lines(isa->copy_lines, (char *)job->targets[t] + done, tile, length);
        for (size_t t = job->first_streamed; t < job->target_count; t++) {
            char *to = (char *)job->targets[t] + done;
            size_t lag = (uintptr_t)to % CACHE_LINE;
            size_t owed = done > 0 ? lag : 0;
            size_t held_back = done + length < bytes ? lag : 0;

            copy_by_lines(isa->stream_lines, to - owed, tile - owed, owed + length - held_back);
        }
        memcpy(buffer, buffer + TILE_BYTES, CACHE_LINE);
    }
}

/* Stores that straddle cache lines are slow, so the kernel starts again at the target's first. */
static void reduce_aligned(const struct reduce_isa *isa, const struct reduction *job, size_t bytes)
{
    reduce_kernel *kernel = isa->kernels[job->type][job->op];
    size_t head = bytes >= ALIGN_MIN_BYTES ? -(uintptr_t)job->targets[0] % CACHE_LINE : 0;

    if (head > 0 && head % type_size(job->type) == 0)
        kernel(job, 0, 0, head);
    else
        head = 0;
    kernel(job, head, head, bytes - head);
}

void reduce_using(const struct reduce_isa *isa, const struct reduction *job)
{
    size_t bytes = job->count * type_size(job->type);
    bool streams = job->first_streamed < job->target_count && bytes >= STREAM_MIN_BYTES;

    if (bytes == 0)
        return;
    if (job->source_count == 1) {
        copy_to_targets(isa, job, bytes, streams ? job->first_streamed : job->target_count);
    } else {
        float_mode callers = float_mode_standardise();

        if (streams)
            reduce_by_tiles(isa, job, bytes);
        else
            reduce_aligned(isa, job, bytes);
        float_mode_restore(callers);
    }
    if (streams)
        fence_streamed_stores();
}

void reduce(const struct reduction *job)
{
    reduce_using(best_isa(), job);
}

void divide(enum cail_type type, void *data, size_t bytes, uint32_t divisor)
{
    float_mode callers = float_mode_standardise();

    best_isa()->divisions[type](data, bytes, divisor);
    float_mode_restore(callers);
}

void copy_streaming(void *to, const void *from, size_t bytes)
{
    reduce(&(struct reduction){ .type = CAIL_UINT8,
                                .count = bytes,
                                .sources = &from,
                                .source_count = 1,
                                .targets = &to,
                                .target_count = 1 });
}

const char *reduce_instruction_set(void)
{
    return best_isa()->name;
}
