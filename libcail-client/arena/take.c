/* Finding a block its place in an arena. */
#include <errno.h>
#include <unistd.h>

#include "libcail-client/arena/cache.h"
#include "libcail-client/arena/collapse.h"
#include "libcail-client/arena/regions.h"

/* How many cached spans a block is tried around, and how many neighbours it may cover each way. */
#define SEEDS_MAX 16
#define NEIGHBOURS_MAX 8

/* Where a block goes: from @offset in @first on, over as many free spans as it needs. */
struct place {
    struct span *first;
    size_t offset;
};

/* A new block, and what is left to do for it without the lock. */
struct taken {
    struct block block;
    struct extent used, blank; /* in the file: these cover its parts that were cached, and not */
    size_t blank_bytes;
    bool fills;
};

static struct place place_in(struct span *span, struct block_request request)
{
    if (!span)
        return (struct place){ 0 };

    const size_t head = -(uintptr_t)span_address(span) & (request.alignment - 1);
    return (struct place){ head + request.bytes <= span->bytes ? span : NULL, span->offset + head };
}

static size_t padded_bytes(struct block_request request)
{
    return request.bytes + request.alignment - (size_t)getpagesize();
}

static struct place find_cached(struct spans *spans, struct block_request request)
{
    const struct place place =
        place_in(spans_best_fit(spans, SPAN_CACHED, request.unasked, request.bytes), request);

    return place.first ? place
                       : place_in(spans_best_fit(spans, SPAN_CACHED, request.unasked,
                                                 padded_bytes(request)),
                                  request);
}

static bool is_free_beside(const struct span *neighbour, const struct span *span)
{
    return neighbour && neighbour->region == span->region && neighbour->state < SPAN_BUSY;
}

static size_t cached_bytes_of(const struct span *span, size_t bytes)
{
    return span->state == SPAN_CACHED ? min_size(span->bytes, bytes) : 0;
}

/* Lay @bytes over @seed and its free neighbours. Returns how many are cached; 0 if they do not fit.
 */
static size_t place_around(struct span *seed, size_t bytes, struct place *ret_place)
{
    struct span *first = seed, *last = seed;
    size_t covered = seed->bytes, cached = seed->bytes;

    for (int i = 0; i < NEIGHBOURS_MAX && covered < bytes; i++) {
        if (!is_free_beside(TAILQ_NEXT(last, by_offset), seed))
            break;
        last = TAILQ_NEXT(last, by_offset);
        cached += cached_bytes_of(last, bytes - covered);
        covered = min_size(covered + last->bytes, bytes);
    }
    const size_t end = seed->offset + min_size(covered, bytes);
    for (int i = 0; i < NEIGHBOURS_MAX && covered < bytes; i++) {
        if (!is_free_beside(TAILQ_PREV(first, span_list, by_offset), seed))
            break;
        first = TAILQ_PREV(first, span_list, by_offset);
        cached += cached_bytes_of(first, bytes - covered);
        covered += first->bytes;
    }
    *ret_place = (struct place){ first, end - bytes };
    return covered >= bytes ? cached : 0;
}

/* So that the pages of freed blocks serve a larger one, which needs only the rest anew. */
static struct place find_partly_cached(struct spans *spans, struct block_request request)
{
    struct span *seed = TAILQ_LAST(&spans->cache, span_list);
    struct place best = { 0 }, place;
    size_t most = 0;

    if (!request.unasked || request.alignment > (size_t)getpagesize())
        return best;
    for (int i = 0; seed && i < SEEDS_MAX; i++, seed = TAILQ_PREV(seed, span_list, by_age)) {
        const size_t cached = seed->region->unasked ? place_around(seed, request.bytes, &place) : 0;
        if (cached > most) {
            most = cached;
            best = place;
        }
    }
    return best;
}

static int find_blank(struct arena *arena, struct block_request request, struct place *ret_place,
                      struct error *err)
{
    const size_t bytes = padded_bytes(request);
    struct span *span = spans_best_fit(&arena->spans, SPAN_BLANK, request.unasked, bytes);

    int r = span ? 0 : region_add(arena, bytes, request.unasked, &span, err);
    if (r < 0 && cache_empty(arena)) {
        span = spans_best_fit(&arena->spans, SPAN_BLANK, request.unasked, bytes);
        r = span ? 0 : region_add(arena, bytes, request.unasked, &span, err);
    }
    *ret_place = place_in(span, request);
    return r;
}

/* Make one busy span of @bytes at @place. */
static struct span *occupy(struct spans *spans, struct place place, size_t bytes,
                           struct taken *taken)
{
    struct span *span = NULL;

    for (size_t done = 0; done < bytes; done = span->bytes) {
        struct span *free = span ? TAILQ_NEXT(span, by_offset) : place.first;
        const size_t head = place.offset + done - free->offset;
        const struct extent part = { place.offset + done,
                                     min_size(free->bytes - head, bytes - done) };

        if (free->state == SPAN_CACHED) {
            taken->used = extent_union(taken->used, part);
        } else {
            taken->blank = extent_union(taken->blank, part);
            taken->blank_bytes += part.bytes;
        }
        free = span_carve(spans, free, head, part.bytes);
        span = span ? span_join(spans, span, free) : free;
    }
    return span;
}

static int take_span(struct arena *arena, struct block_request request, struct taken *taken,
                     struct error *err)
{
    struct spans *spans = &arena->spans;
    struct place place = find_cached(spans, request);
    enum span_origin origin = ORIGIN_CACHE;

    if (!place.first) {
        const struct forecast forecast = reuse_note_miss(&arena->reuse, request.bytes);

        taken->fills = forecast.fully_used && arena->spec.pages.huge_allowed;
        origin = forecast.recurs ? ORIGIN_NEW_IN_LOOP : ORIGIN_NEW;
        place = find_partly_cached(spans, request);
    }
    const int r = place.first ? 0 : find_blank(arena, request, &place, err);
    if (r < 0)
        return r;
    if (!place.first || !spans_stock(spans) ||
        !region_open(arena, place.first->region, place.offset + request.bytes))
        return -ENOSPC;

    struct span *span = occupy(spans, place, request.bytes, taken);
    span->origin = origin;
    span->forked = false;
    span_set(spans, span, SPAN_LIVE);
    taken->block = block_of_span(span);
    if (taken->blank_bytes > 0) {
        collapse_note_new_pages(span->region);
        cache_make_way(arena, taken->blank_bytes);
    }
    cache_enforce_limits(arena);
    return 0;
}

static int reserve_block(struct arena *arena, struct block block, struct error *err)
{
    int cancellation, r = -ENOMEM;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
    if (arena_has_descriptor(arena))
        r = arena_reserve(arena, block.offset, block.bytes, err);
    else
        error_format(err, NO_DESCRIPTOR_TEXT);
    pthread_setcancelstate(cancellation, NULL);
    if (r < 0) {
        pthread_mutex_lock(&arena->lock);
        region_release(arena, spans_find(&arena->spans, block.address));
        pthread_mutex_unlock(&arena->lock);
    }
    return r;
}

static struct mapping pages_of(struct block block, struct extent part)
{
    return (struct mapping){ block.address + (part.offset - block.offset), part.bytes };
}

int arena_take(struct arena *arena, struct block_request request, struct block *ret_block,
               struct error *err)
{
    const size_t page = (size_t)getpagesize();
    struct taken taken = { 0 };
    int r = -ENOSPC;

    if (request.bytes <= arena->bytes && request.alignment <= arena->bytes) {
        request.bytes = round_up(max_size(request.bytes, 1), page);
        request.alignment = max_size(request.alignment, page);
        pthread_mutex_lock(&arena->lock);
        r = take_span(arena, request, &taken, err);
        pthread_mutex_unlock(&arena->lock);
    }
    if (r == -ENOSPC)
        return error_set(err, -ENOMEM, "no room for %zu KiB in %zu MiB of shared memory",
                         request.bytes / KIB, arena->bytes / MIB);
    if (r == 0 && taken.blank_bytes > 0 && arena->spec.reserved)
        r = reserve_block(arena, taken.block, err);
    if (r != 0)
        return r;

    if (request.zeroed && taken.used.bytes > 0)
        pages_clear(pages_of(taken.block, taken.used), arena->spec.reserved);
    if (taken.fills && taken.blank_bytes > 0)
        pages_fill_huge(pages_of(taken.block, taken.blank));
    *ret_block = taken.block;
    return 0;
}
