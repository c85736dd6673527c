/* Giving blocks back to an arena, and their pages to the system. */
#include <errno.h>
#include <unistd.h>

#include "libcail-client/arena/cache.h"
#include "libcail-client/arena/inherit.h"
#include "libcail-client/arena/regions.h"

int arena_truncate(struct arena *arena, const void *address, size_t kept)
{
    struct mapping unshared = { 0 };

    kept = round_up(kept, (size_t)getpagesize());
    pthread_mutex_lock(&arena->lock);
    struct span *span = spans_find(&arena->spans, address);
    const bool found = span && span_address(span) == address;
    if (found && kept < span->bytes && (kept == 0 || spans_stock(&arena->spans))) {
        const enum span_state state = span->state;
        struct span *freed = span;

        span_set(&arena->spans, span, SPAN_BUSY);
        if (kept > 0) {
            freed = span_split(&arena->spans, span, kept);
            span_set(&arena->spans, span, state);
        }
        if (freed->region->live_bytes == 0)
            region_note_idle(freed->region);
        if (state != SPAN_PRIVATE)
            cache_put(arena, freed);
        else if (inherit_reshare(arena, freed))
            region_release(arena, freed);
        else
            unshared = span_pages(freed);
    }
    pthread_mutex_unlock(&arena->lock);
    if (unshared.base)
        mapping_done(&unshared);
    return found ? 0 : -EINVAL;
}

bool arena_flush(struct arena *arena)
{
    pthread_mutex_lock(&arena->lock);
    const bool any = cache_empty(arena);
    pthread_mutex_unlock(&arena->lock);
    return any;
}

void arena_make_way(struct arena *arena, size_t bytes)
{
    /* In a child that no fork handler has seen, these are pages that the parent may use again. */
    if (getpid() != arena->owner)
        return;
    /* A small allocation may come under a lock for which a fork, holding this one, is waiting. */
    if (pthread_mutex_trylock(&arena->lock) != 0)
        return;
    cache_make_way(arena, bytes);
    pthread_mutex_unlock(&arena->lock);
}
