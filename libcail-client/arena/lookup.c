/* From an address to its block or region. */
#include "libcail-client/arena/arena.h"

static bool may_hold(const struct arena *arena, const void *address)
{
    return (uintptr_t)address < arena->limit && (uintptr_t)address >= arena->lowest;
}

bool arena_inspect(struct arena *arena, const void *address, struct block_state *ret_state)
{
    if (!may_hold(arena, address))
        return false;

    pthread_mutex_lock(&arena->lock);
    const struct span *span = spans_find(&arena->spans, address);
    if (span)
        *ret_state = (struct block_state){ block_of_span(span), span->region->unasked,
                                           span->state == SPAN_LIVE };
    pthread_mutex_unlock(&arena->lock);
    return span;
}

bool arena_find(struct arena *arena, const void *address, size_t bytes, struct block_hint *hint)
{
    /* Most small buffers are on the stack or in the C library's heap. */
    if (!may_hold(arena, address))
        return false;
    if (hint->unmappings == arena->unmappings && block_holds(hint->block, address, bytes))
        return true;

    pthread_mutex_lock(&arena->lock);
    const struct span *span = spans_find(&arena->spans, address);
    struct arena_region *region = span && span->state == SPAN_LIVE ? span->region : NULL;
    if (region) {
        const struct block all = { region->offset, region->reach, region->mapping.base };

        region->lent = true;
        *hint = (struct block_hint){ region->torn ? block_of_span(span) : all, region->unasked,
                                     arena->unmappings };
    }
    pthread_mutex_unlock(&arena->lock);
    return region && block_holds(hint->block, address, bytes);
}
