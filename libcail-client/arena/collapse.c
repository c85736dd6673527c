#include "libcail-client/arena/collapse.h"

#include "proto/clock.h"

/* A region is left alone for this long at first, and for twice as long after each pass. */
#define PAUSE_MIN_NS (100 * NS_PER_MS)
#define DOUBLINGS_MAX 9
/* A failure can follow a long search for free memory. Such take at most this share of the time. */
#define FAILURE_SHARE 200

/* The next place for a huge page in @region, or NULL if it has to wait. */
static char *next_candidate(struct arena_region *region, uint64_t now)
{
    const struct mapping part = pages_huge_part(region->mapping);

    if (now < region->resting_since + (PAUSE_MIN_NS << region->passes))
        return NULL;
    if (region->searched < part.bytes) {
        region->searched += HUGE_PAGE_BYTES;
        return part.base + region->searched - HUGE_PAGE_BYTES;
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
        const bool failed = pages_present((struct mapping){ candidate, HUGE_PAGE_BYTES }) &&
                            !pages_collapse(candidate);
        const uint64_t after = clock_now();
        if (failed)
            arena->next_collapse = after + (after - before) * FAILURE_SHARE;
        if (failed || after - start > duration)
            return;
        pthread_mutex_lock(&arena->lock);
    }
    pthread_mutex_unlock(&arena->lock);
}
