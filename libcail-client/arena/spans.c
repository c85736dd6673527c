#include "libcail-client/arena/spans.h"

#include <sys/mman.h>

#include "libcail-client/arena/pages.h"
#include "proto/clock.h"

#define SLAB_BYTES (64 * KIB)
/* Sizes and offsets are multiples of this, so that one key has room for both. */
#define UNIT (4 * KIB)

static void put_record(struct spans *spans, void *unused)
{
    union record *record = unused;

    record->next = spans->spare;
    spans->spare = record;
    spans->spare_count++;
}

static union record *take_record(struct spans *spans)
{
    union record *record = spans->spare;

    spans->spare = record->next;
    spans->spare_count--;
    return record;
}

bool spans_stock(struct spans *spans)
{
    if (spans->spare_count >= 2)
        return true;

    union record *slab = pages_map_private(SLAB_BYTES);
    if (!slab)
        return false;
    slab->next = spans->slabs;
    spans->slabs = slab;
    for (size_t i = 1; i < SLAB_BYTES / sizeof(*slab); i++)
        put_record(spans, slab + i);
    return true;
}

struct arena_region *spans_new_region(struct spans *spans)
{
    return &take_record(spans)->region;
}

void spans_free_region(struct spans *spans, struct arena_region *region)
{
    put_record(spans, region);
}

void spans_init(struct spans *spans, struct extent file)
{
    *spans = (struct spans){ 0 };
    TAILQ_INIT(&spans->by_offset);
    TAILQ_INIT(&spans->cache);
    for (size_t i = 0; i < sizeof(spans->first_records) / sizeof(union record); i++)
        put_record(spans, &spans->first_records[i]);

    struct span *all = &take_record(spans)->span;
    *all = (struct span){ .offset = file.offset, .bytes = file.bytes, .state = SPAN_BUSY };
    TAILQ_INSERT_HEAD(&spans->by_offset, all, by_offset);
    span_set(spans, all, SPAN_UNMAPPED);
}

void spans_done(struct spans *spans)
{
    for (union record *next, *slab = spans->slabs; slab; slab = next) {
        next = slab->next;
        munmap(slab, SLAB_BYTES);
    }
}

static struct tree_node **tree_for(struct spans *spans, enum span_state state, bool unasked)
{
    switch (state) {
    case SPAN_UNMAPPED:
        return &spans->unmapped;
    case SPAN_BLANK:
        return &spans->blank[unasked];
    case SPAN_CACHED:
        return &spans->cached[unasked];
    default:
        return &spans->live;
    }
}

static struct tree_node **tree_of(struct spans *spans, const struct span *span)
{
    return tree_for(spans, span->state, span->region && span->region->unasked);
}

static uint64_t size_key(size_t bytes, size_t offset)
{
    return bytes / UNIT << 32 | offset / UNIT;
}

struct span *spans_best_fit(struct spans *spans, enum span_state state, bool unasked, size_t bytes)
{
    return (struct span *)tree_ceiling(*tree_for(spans, state, unasked), size_key(bytes, 0));
}

struct span *spans_find(struct spans *spans, const void *address)
{
    struct span *span = (struct span *)tree_ceiling(spans->live, (uintptr_t)address);
    return span && (uintptr_t)span_address(span) <= (uintptr_t)address ? span : NULL;
}

static void unlist(struct spans *spans, struct span *span)
{
    if (span->state != SPAN_BUSY)
        tree_remove(tree_of(spans, span), &span->node);
    if (span->state == SPAN_CACHED) {
        TAILQ_REMOVE(&spans->cache, span, by_age);
        spans->cached_bytes -= span->bytes;
    } else if (span->state == SPAN_LIVE) {
        spans->live_bytes -= span->bytes;
        span->region->live_bytes -= span->bytes;
    }
}

struct span *span_join(struct spans *spans, struct span *span, struct span *neighbour)
{
    span->offset = min_size(span->offset, neighbour->offset);
    span->bytes += neighbour->bytes;
    TAILQ_REMOVE(&spans->by_offset, neighbour, by_offset);
    put_record(spans, neighbour);
    return span;
}

static void absorb_if_alike(struct spans *spans, struct span *span, struct span *neighbour)
{
    if (!neighbour || neighbour->state != span->state || neighbour->region != span->region)
        return;
    unlist(spans, neighbour);
    span_join(spans, span, neighbour);
}

void span_set(struct spans *spans, struct span *span, enum span_state state)
{
    unlist(spans, span);
    span->state = state;
    if (state == SPAN_BUSY)
        return;

    if (state < SPAN_BUSY) {
        absorb_if_alike(spans, span, TAILQ_PREV(span, span_list, by_offset));
        absorb_if_alike(spans, span, TAILQ_NEXT(span, by_offset));
        span->node.key = size_key(span->bytes, span->offset);
    } else {
        span->node.key = (uintptr_t)span_address(span) + span->bytes - 1;
    }
    tree_insert(tree_of(spans, span), &span->node);
    if (state == SPAN_CACHED) {
        TAILQ_INSERT_TAIL(&spans->cache, span, by_age);
        spans->cached_bytes += span->bytes;
        span->cached_since = clock_coarse();
    } else if (state == SPAN_LIVE) {
        spans->live_bytes += span->bytes;
        span->region->live_bytes += span->bytes;
    }
}

struct span *span_split(struct spans *spans, struct span *span, size_t bytes)
{
    struct span *rest = &take_record(spans)->span;

    *rest = (struct span){ .offset = span->offset + bytes,
                           .bytes = span->bytes - bytes,
                           .region = span->region,
                           .state = SPAN_BUSY,
                           .origin = span->origin,
                           .forked = span->forked };
    span->bytes = bytes;
    TAILQ_INSERT_AFTER(&spans->by_offset, span, rest, by_offset);
    return rest;
}

struct span *span_carve(struct spans *spans, struct span *span, size_t head, size_t bytes)
{
    const enum span_state state = span->state;
    struct span *before = span;

    span_set(spans, span, SPAN_BUSY);
    if (head > 0) {
        span = span_split(spans, before, head);
        span_set(spans, before, state);
    }
    if (bytes < span->bytes)
        span_set(spans, span_split(spans, span, bytes), state);
    return span;
}

struct span *span_cut_end(struct spans *spans, struct span *span, size_t bytes)
{
    if (bytes == span->bytes) {
        span_set(spans, span, SPAN_BUSY);
        return span;
    }

    tree_remove(tree_of(spans, span), &span->node);
    struct span *end = span_split(spans, span, span->bytes - bytes);
    span->node.key = size_key(span->bytes, span->offset);
    tree_insert(tree_of(spans, span), &span->node);
    spans->cached_bytes -= bytes;
    return end;
}
