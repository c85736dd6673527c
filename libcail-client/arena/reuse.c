#include "libcail-client/arena/reuse.h"

#include <stdint.h>

#include "proto/sizes.h"

/* A size that misses this often is taken to be part of a loop. */
#define LOOP_MISSES 3

static struct size_history *slot_for(struct reuse *reuse, size_t bytes)
{
    return &reuse->sizes[bytes * UINT64_C(0x9e3779b97f4a7c15) >> (64 - REUSE_SIZE_BITS)];
}

void reuse_note_release(struct reuse *reuse, size_t bytes, bool full)
{
    struct size_history *history = slot_for(reuse, bytes);

    reuse->released += bytes;
    if (history->bytes == bytes)
        history->released_full = full ? history->released_full + 1 : 0;
}

bool reuse_note_miss(struct reuse *reuse, size_t bytes, size_t extra_cache_max)
{
    struct size_history *history = slot_for(reuse, bytes);

    if (history->bytes != bytes)
        *history = (struct size_history){ .bytes = bytes };
    const bool loops = ++history->misses >= LOOP_MISSES;
    const bool was_full = history->released_full > 0;

    if (loops && reuse->released >= bytes && bytes <= extra_cache_max)
        reuse->extra_cache = min_size(reuse->extra_cache + bytes, extra_cache_max);
    reuse->released -= min_size(bytes, reuse->released);
    history->released_full -= was_full;
    return loops && was_full;
}
