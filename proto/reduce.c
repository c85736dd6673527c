#include "proto/reduce.h"

#include <stdatomic.h>
#include <stdint.h>
#include <string.h>

#include "proto/reduce_cpu.h"
#include "proto/reduce_isa.h"
#include "proto/sizes.h"
#include "proto/types.h"

/* Streamed results pass through this much of the first-level cache. */
#define TILE_BYTES 1024
/* Below this, waiting for the fence costs more than the few lines would in the cache. */
#define STREAM_MIN_BYTES 256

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

/* Only whole lines are streamed: part of one would cost the memory a read and a write. */
static void stream(const struct reduce_isa *isa, char *to, const char *from, size_t bytes)
{
    size_t head = min_size(-(uintptr_t)to % CACHE_LINE, bytes);
    size_t tail = (bytes - head) % CACHE_LINE;

    if (head)
        memmove(to, from, head);
    isa->stream_lines(to + head, from + head, bytes - head - tail);
    if (tail)
        memmove(to + bytes - tail, from + bytes - tail, tail);
}

static void copy_to_targets(const struct reduce_isa *isa, const struct reduction *job, size_t bytes,
                            size_t cached)
{
    for (size_t t = 0; t < job->target_count; t++) {
        if (job->targets[t] == job->sources[0])
            continue;
        if (t < cached)
            memmove(job->targets[t], job->sources[0], bytes);
        else
            stream(isa, job->targets[t], job->sources[0], bytes);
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

        isa->kernels[job->type][job->op](&into_tile, done, length);
        for (size_t t = 0; t < job->first_streamed; t++)
            memcpy((char *)job->targets[t] + done, tile, length);
        for (size_t t = job->first_streamed; t < job->target_count; t++) {
            char *to = (char *)job->targets[t] + done;
            size_t lag = (uintptr_t)to % CACHE_LINE;
            size_t owed = done > 0 ? lag : 0;
            size_t held_back = done + length < bytes ? lag : 0;

            stream(isa, to - owed, tile - owed, owed + length - held_back);
        }
        memcpy(buffer, buffer + TILE_BYTES, CACHE_LINE);
    }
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
            isa->kernels[job->type][job->op](job, 0, bytes);
        float_mode_restore(callers);
    }
    if (streams)
        fence_streamed_stores();
}

void reduce(const struct reduction *job)
{
    reduce_using(best_isa(), job);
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
