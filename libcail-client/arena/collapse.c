#include "libcail-client/arena/collapse.h"

#include "proto/clock.h"

/* A region is left alone for this long at first, and for twice as long after each pass. */
#define PAUSE_MIN_NS (100 * NS_PER_MS)
#define DOUBLINGS_MAX 9
/* A failure can follow a long search for free memory. Such take at most this share of the time. */
#define FAILURE_SHARE 200
#define NOTED_PAGES (WIDE_REGION_BYTES / HUGE_PAGE_BYTES)

/* Asking again costs a drain of every processor's page lists, so merged pages are noted. */
static size_t huge_index(const struct arena_region *region, const char *address)
{
    return (uintptr_t)address / HUGE_PAGE_BYTES - (uintptr_t)region->mapping.base / HUGE_PAGE_BYTES;
}

static bool is_merged(const struct arena_region *region, size_t index)
{
    return index < NOTED_PAGES && region->merged[index / 64] >> index % 64 & 1;
}

void collapse_note_new_pages(struct arena_region *region)
{
    region->passes = 0;
}

void collapse_note_release(const struct span *span)
{
    const size_t last = huge_index(span->region, span_address(span) + span->bytes - 1);

    for (size_t i = huge_index(span->region, span_address(span)); i <= last && i < NOTED_PAGES; i++)
        span->region->merged[i / 64] &= ~(UINT64_C(1) << i % 64);
}

/* The next place for a huge page in @region, or NULL if it has to wait. */
static char *next_candidate(struct arena_region *region, uint64_t now)
{
    const struct mapping part =
        pages_huge_part((struct mapping){ region->mapping.base, region->reach });

    if (now < region->resting_since + (PAUSE_MIN_NS << region->passes))
        return NULL;
    while (region->searched < part.bytes) {
        char *candidate = part.base + region->searched;

        region->searched += HUGE_PAGE_BYTES;
        if (!is_merged(region, huge_index(region, candidate)))
            return candidate;
    }
    region->searched = 0;
    region->passes += region->passes < DOUBLINGS_MAX;
    region->resting_since = now;
    return NULL;
}

void collapse_regions(struct arena *arena, uint64_t duration)
{
    const uint64_t start = clock_now();
    struct arena_region *region;

    if (start < arena->next_collapse)
        return;
    pthread_mutex_lock(&arena->lock);
    for (size_t left = arena->region_count; left > 0 && (region = TAILQ_FIRST(&arena->regions));) {
        char *candidate = next_candidate(region, start);
        if (!candidate) {
            TAILQ_REMOVE(&arena->regions, region, link);
            TAILQ_INSERT_TAIL(&arena->regions, region, link);
            left--;
            continue;
        }
        /* The region may go away meanwhile, but collapsing changes the contents of no memory. */
        pthread_mutex_unlock(&arena->lock);
        const uint64_t before = clock_now();
        const bool full = pages_present((struct mapping){ candidate, HUGE_PAGE_BYTES });
        const bool failed = full && !pages_collapse(candidate);
        const uint64_t after = clock_now();
        pthread_mutex_lock(&arena->lock);

        const size_t index = huge_index(region, candidate);
        if (full && !failed && region == TAILQ_FIRST(&arena->regions) && index < NOTED_PAGES)
            region->merged[index / 64] |= UINT64_C(1) << index % 64;
        if (failed)
            arena->next_collapse = after + (after - before) * FAILURE_SHARE;
        if (failed || after - start > duration)
            break;
    }
    pthread_mutex_unlock(&arena->lock);
}
