#include "libcail-client/arena/regions.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "libcail-client/arena/collapse.h"
#include "proto/clock.h"

/* Small blocks share regions, which grow with the arena, because a process may have only 65,530
 * mappings by default. */
#define SHARED_REGION_MIN MIB
#define SHARED_REGION_MAX (32 * MIB)
#define SHARED_REGION_SHARE 16

/* So that blocks waste no more than this share of a wide region's room in the file. */
#define WIDE_REGION_BLOCKS_MIN 4
/* So that one block does not take the room of all other kinds in a small file. */
#define WIDE_FILE_BYTES_MIN (4 * WIDE_REGION_BYTES)

/* ---- Mapping ---- */

static int map_file(struct arena *arena, struct extent part, struct mapping *ret_mapping,
                    struct error *err)
{
    if (!arena_has_descriptor(arena))
        return error_set(err, -ENOMEM, NO_DESCRIPTOR_TEXT);
    if (mapping_init(ret_mapping, arena->fd, part, err) != 0)
        return -ENOMEM;
    if (arena->spec.pages.huge_by_default)
        madvise(ret_mapping->base, ret_mapping->bytes, MADV_HUGEPAGE);
    return 0;
}

static bool has_address_limit(void)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_AS, &limit) < 0 || limit.rlim_cur != RLIM_INFINITY;
}

static size_t narrow_region_bytes(const struct arena *arena, size_t block_bytes, size_t room)
{
    const size_t wanted = min_size(max_size(arena->mapped / SHARED_REGION_SHARE, SHARED_REGION_MIN),
                                   SHARED_REGION_MAX);

    return block_bytes >= SHARED_REGION_MIN ? block_bytes
                                            : min_size(wanted, room) / block_bytes * block_bytes;
}

static int map_region(struct arena *arena, size_t bytes, bool unasked, bool wide,
                      struct span **ret_span, struct error *err)
{
    struct spans *spans = &arena->spans;
    struct mapping mapping;

    struct span *span =
        spans_best_fit(spans, SPAN_UNMAPPED, false, wide ? WIDE_REGION_BYTES : bytes);
    if (!span || !spans_stock(spans))
        return -ENOSPC;
    span = span_carve(spans, span, 0,
                      wide ? WIDE_REGION_BYTES : narrow_region_bytes(arena, bytes, span->bytes));
    struct arena_region *region = spans_new_region(spans);

    pthread_mutex_unlock(&arena->lock);
    int r = map_file(arena, (struct extent){ span->offset, span->bytes }, &mapping, err);
    const bool closed = r == 0 && wide && mprotect(mapping.base, mapping.bytes, PROT_NONE) == 0;
    pthread_mutex_lock(&arena->lock);
    if (r < 0) {
        spans_free_region(spans, region);
        span_set(spans, span, SPAN_UNMAPPED);
        return r;
    }

    *region = (struct arena_region){ .mapping = mapping,
                                     .offset = span->offset,
                                     .reach = closed ? 0 : mapping.bytes,
                                     .unasked = unasked,
                                     .resting_since = clock_coarse() };
    TAILQ_INSERT_TAIL(&arena->regions, region, link);
    arena->region_count++;
    arena->mapped += mapping.bytes;
    arena->lowest = min_size(arena->lowest, (uintptr_t)mapping.base);
    arena->limit = max_size(arena->limit, (uintptr_t)mapping.base + mapping.bytes);
    span->region = region;
    span_set(spans, span, SPAN_BLANK);
    *ret_span = span;
    return 0;
}

/* One at a time, or threads that start together would take one each and fill the file. */
static bool may_map_wide_region(const struct arena *arena, size_t block_bytes)
{
    return !arena->maps_wide_region && block_bytes <= WIDE_REGION_BYTES / WIDE_REGION_BLOCKS_MIN &&
           arena->bytes >= WIDE_FILE_BYTES_MIN && !has_address_limit();
}

int region_add(struct arena *arena, size_t bytes, bool unasked, struct span **ret_span,
               struct error *err)
{
    if (unasked && may_map_wide_region(arena, bytes)) {
        arena->maps_wide_region = true;
        const int r = map_region(arena, bytes, unasked, true, ret_span, err);
        arena->maps_wide_region = false;
        if (r == 0)
            return 0;
    }
    return map_region(arena, bytes, unasked, false, ret_span, err);
}

/* ---- Core dumps and mlockall(), which commit every page that they can reach ---- */

static void set_dumped(struct arena_region *region, bool dumped)
{
    if (region->dumped != dumped)
        syscall(SYS_madvise, region->mapping.base, region->reach,
                dumped ? MADV_DODUMP : MADV_DONTDUMP);
    region->dumped = dumped;
}

/* By half or more, since other processes map it anew each time. No huge page can lie across. */
static bool extend_reach(struct arena_region *region, size_t end)
{
    const size_t wanted = max_size(end, region->offset + region->reach + region->reach / 2);
    const size_t reach =
        min_size(round_up(wanted, HUGE_PAGE_BYTES) - region->offset, region->mapping.bytes);
    const struct mapping added = { region->mapping.base + region->reach, reach - region->reach };

    if (syscall(SYS_mprotect, added.base, added.bytes, PROT_READ | PROT_WRITE) < 0)
        return false;
    /* Not the rest, of which the program may have left blocks out. */
    if (region->dumped)
        syscall(SYS_madvise, added.base, added.bytes, MADV_DODUMP);
    region->reach = reach;
    return true;
}

bool region_open(const struct arena *arena, struct arena_region *region, size_t end)
{
    if (end > region->offset + region->reach && !extend_reach(region, end))
        return false;
    set_dumped(region, arena->spec.dumped);
    return true;
}

void region_note_idle(struct arena_region *region)
{
    /* malloc()'s regions stay in core dumps, to spare its callers two system calls. */
    if (!region->unasked)
        set_dumped(region, false);
}

/* ---- Releasing ---- */

static void note_unmapping(struct arena *arena, struct extent part)
{
    struct arena_news *news = &arena->news;
    const size_t room = sizeof(news->unmapped) / sizeof(*news->unmapped);

    news->unmapped_count = min_size(news->unmapped_count + 1, room);
    struct extent *last = &news->unmapped[news->unmapped_count - 1];
    *last = extent_union(*last, part);
    arena->unmappings++;
    arena->has_news = true;
}

/* @span is all of it. */
static void unmap_region(struct arena *arena, struct span *span)
{
    struct arena_region *region = span->region;
    struct mapping mapping = region->mapping;

    if (region->lent)
        note_unmapping(arena, (struct extent){ span->offset, span->bytes });
    span->region = NULL;
    span_set(&arena->spans, span, SPAN_UNMAPPED);
    TAILQ_REMOVE(&arena->regions, region, link);
    spans_free_region(&arena->spans, region);
    arena->region_count--;
    arena->mapped -= mapping.bytes;

    pthread_mutex_unlock(&arena->lock);
    mapping_done(&mapping);
    pthread_mutex_lock(&arena->lock);
}

/* False if the program has changed the mapping. Then @span stays busy for good. */
static bool remove_pages(struct arena *arena, struct span *span)
{
    const struct mapping pages = { span_address(span), min_size(span->bytes, span->region->reach) };

    span_set(&arena->spans, span, SPAN_BUSY);
    pthread_mutex_unlock(&arena->lock);
    const bool removed = pages_remove(pages);
    pthread_mutex_lock(&arena->lock);

    collapse_note_release(span);
    if (span->region->lent) {
        arena->news.released =
            extent_union(arena->news.released, (struct extent){ span->offset, pages.bytes });
        arena->has_news = true;
    }
    return removed;
}

void region_release(struct arena *arena, struct span *span)
{
    const size_t bytes = span->bytes;

    reuse_note_release(&arena->reuse, bytes);
    if (!remove_pages(arena, span))
        return;
    span_set(&arena->spans, span, SPAN_BLANK);
    if (span->bytes < span->region->mapping.bytes)
        return;

    span_set(&arena->spans, span, SPAN_BUSY);
    /* A fault that is given a huge page also fills the blank spans around it. */
    if (span->bytes == bytes || span->bytes < HUGE_PAGE_BYTES || remove_pages(arena, span))
        unmap_region(arena, span);
}

struct arena_news arena_take_news(struct arena *arena)
{
    pthread_mutex_lock(&arena->lock);
    struct arena_news news = arena->news;
    arena->news = (struct arena_news){ 0 };
    arena->has_news = false;
    pthread_mutex_unlock(&arena->lock);
    return news;
}
