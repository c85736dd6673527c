#include "libcail-client/arena/cache.h"

#include <unistd.h>

#include "libcail-client/arena/regions.h"
#include "proto/clock.h"

#define LIFETIME_NS (10 * NS_PER_S)

static size_t cache_limit(const struct arena *arena)
{
    return reuse_limit(&arena->reuse, arena->spec.cached_max);
}

/*
 * Cut about @bytes off the oldest span, at its end, since blocks are taken from the start. Only
 * malloc()'s blocks can be put together from pieces again, so any other span goes whole.
 */
static struct span *take_oldest(struct spans *spans, size_t bytes)
{
    struct span *oldest = TAILQ_FIRST(&spans->cache);

    bytes = round_up(min_size(bytes, oldest->bytes), (size_t)getpagesize());
    if (!oldest->region->unasked || !spans_stock(spans))
        bytes = oldest->bytes;
    return span_cut_end(spans, oldest, bytes);
}

static void shrink_to(struct arena *arena, size_t bytes)
{
    struct spans *spans = &arena->spans;

    while (spans->cached_bytes > bytes)
        region_release(arena, take_oldest(spans, spans->cached_bytes - bytes));
}

void cache_enforce_limits(struct arena *arena)
{
    shrink_to(arena, cache_limit(arena));
    while (arena->spans.cached_bytes > 0 && arena->mapped > arena->spec.mapped_max)
        region_release(arena, TAILQ_FIRST(&arena->spans.cache));
    arena->least_cached = min_size(arena->least_cached, arena->spans.cached_bytes);
}

bool cache_empty(struct arena *arena)
{
    const bool any = arena->spans.cached_bytes > 0;

    shrink_to(arena, 0);
    return any;
}

/*
 * Learn how a block on new pages was used, and return how many of its first @bytes to keep. Pages
 * that were never touched must not pass for cached ones, or a block could be put on them with
 * nothing making way.
 */
static size_t examine(struct arena *arena, const struct span *span, size_t bytes)
{
    const struct mapping pages = span_pages(span), huge_part = pages_huge_part(pages);
    const bool may_be_huge = arena->spec.pages.huge_allowed && huge_part.bytes > 0;
    const bool trims = span->region->unasked && span->origin == ORIGIN_NEW;

    pthread_mutex_unlock(&arena->lock);
    const bool full = may_be_huge && pages_present(huge_part);
    if (trims)
        bytes = pages_used_length((struct mapping){ pages.base, bytes });
    pthread_mutex_lock(&arena->lock);
    reuse_note_use(&arena->reuse, span->bytes, full);
    return bytes;
}

void cache_put(struct arena *arena, struct span *span)
{
    /* One that is too large goes before it pushes everything else out. */
    size_t kept = span->bytes > cache_limit(arena) ? 0
                  : span->region->unasked          ? reuse_note_free(&arena->reuse, span->bytes)
                                                   : span->bytes;

    /* Programs leave blocks protected, and get away with it where free() would unmap them. */
    if (span->region->unasked &&
        (span->origin != ORIGIN_CACHE || span->bytes > LIBC_HEAP_BLOCK_MAX))
        pages_unprotect(span_pages(span));
    if (span->origin != ORIGIN_CACHE) {
        const size_t used = examine(arena, span, kept);
        /* Not for the odd page, or the next block of this size would no longer fit. */
        if (used < kept - kept / 16)
            kept = used;
    }
    if (kept == 0 || (kept < span->bytes && !spans_stock(&arena->spans))) {
        region_release(arena, span);
    } else {
        if (kept < span->bytes)
            region_release(arena, span_split(&arena->spans, span, kept));
        span_set(&arena->spans, span, SPAN_CACHED);
    }
    cache_enforce_limits(arena);
}

void cache_make_way(struct arena *arena, size_t bytes)
{
    struct spans *spans = &arena->spans;
    const size_t floor = arena->spec.cached_min + arena->reuse.slack;
    size_t displaced = 0, absent = 0;

    /* Pages that were never touched do not count. The more there are, the longer the steps. */
    while (displaced < bytes && spans->cached_bytes > floor) {
        struct span *span = take_oldest(
            spans, min_size(max_size(bytes - displaced, absent), spans->cached_bytes - floor));
        const size_t present = pages_count_present(span_pages(span));

        displaced += present;
        absent += span->bytes - present;
        region_release(arena, span);
    }
    if (displaced > 0)
        reuse_note_displaced(&arena->reuse, displaced, clock_coarse());
}

void cache_expire(struct arena *arena, uint64_t now)
{
    struct spans *spans = &arena->spans;
    size_t expired = 0;

    for (struct span *oldest;
         (oldest = TAILQ_FIRST(&spans->cache)) && oldest->cached_since + LIFETIME_NS < now;) {
        expired += oldest->bytes;
        region_release(arena, oldest);
    }
    /* A span stays young for as long as a loop uses any part of it. */
    if (arena->cache_reviewed + LIFETIME_NS < now) {
        const size_t unused = min_size(arena->least_cached, spans->cached_bytes);

        arena->cache_reviewed = now;
        shrink_to(arena, spans->cached_bytes - unused);
        arena->least_cached = spans->cached_bytes;
        expired += unused;
    }
    reuse_note_expired(&arena->reuse, expired);
}
