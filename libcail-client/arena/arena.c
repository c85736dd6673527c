/* The static functions are called with the lock held. Some drop it for a system call. */
#include "libcail-client/arena/arena.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "libcail-client/arena/collapse.h"
#include "libcail-client/arena/inherit.h"
#include "proto/clock.h"
#include "proto/process.h"

/* Small blocks share regions, which grow with the arena, because a process may have only 65,530
 * mappings by default. */
#define SHARED_REGION_MIN MIB
#define SHARED_REGION_MAX (32 * MIB)
#define SHARED_REGION_SHARE 16

#define TEND_PAUSE_NS (100 * NS_PER_MS)
#define CACHE_LIFETIME_NS (10 * NS_PER_S)
/* Merging huge pages takes at most this share of the time, and this much at once. */
#define COLLAPSE_SHARE 8
#define COLLAPSE_TIME_MAX_NS (100 * NS_PER_MS)

#define NO_DESCRIPTOR_TEXT "the program has closed the descriptor of CAIL's shared memory"

static size_t permitted_file_bytes(size_t most)
{
    struct rlimit limit;

    /* Growing a file past this raises SIGXFSZ. */
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0)
        most = min_size(most, limit.rlim_cur);
    return most / MIB * MIB;
}

void arena_adopt(struct arena *arena, const struct arena_spec *spec, int fd, size_t bytes)
{
    *arena = (struct arena){ .spec = *spec, .fd = fd, .bytes = bytes, .lowest = UINTPTR_MAX };
    pthread_mutex_init(&arena->lock, NULL);
    spans_init(&arena->spans, (struct extent){ spec->first, bytes - spec->first });
    TAILQ_INIT(&arena->regions);
    arena->reuse.growth_max = spec->extra_cache_max;
}

int arena_init(struct arena *arena, const struct arena_spec *spec, struct error *err)
{
    struct stat status;

    size_t bytes = permitted_file_bytes(spec->most);
    if (bytes < spec->least)
        return error_set(err, -EFBIG, "shared memory needs \"ulimit -f\" of %zu MiB or more",
                         spec->least / MIB);

    int fd = fd_above_stdio(memfd_create(spec->name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
    if (fd < 0)
        return error_set(err, -errno, "cannot create shared memory: %m; check \"ulimit -n\"");
    if (ftruncate(fd, (off_t)bytes) < 0 || fstat(fd, &status) < 0 ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0) {
        int r = error_set(err, -errno, "cannot size and seal shared memory: %m");
        close(fd);
        return r;
    }
    arena_adopt(arena, spec, fd, bytes);
    arena->inode = status.st_ino;
    arena->device = status.st_dev;
    return 0;
}

void arena_done(struct arena *arena)
{
    struct arena_region *region;

    if (arena->bytes == 0)
        return;
    TAILQ_FOREACH(region, &arena->regions, link)
        mapping_done(&region->mapping);
    spans_done(&arena->spans);
    if (arena_has_descriptor(arena))
        close(arena->fd);
}

bool arena_has_descriptor(struct arena *arena)
{
    struct stat status;

    if (arena->inode != 0 && (fstat(arena->fd, &status) < 0 || status.st_ino != arena->inode ||
                              status.st_dev != arena->device))
        arena->abandoned = true;
    return !arena->abandoned;
}

int arena_reserve(const struct arena *arena, size_t offset, size_t bytes, struct error *err)
{
    /* In steps, because a signal undoes a whole call, and a profiler's could do so for ever. */
    for (size_t done = 0; done < bytes; done += MIB) {
        off_t step = (off_t)min_size(MIB, bytes - done);
        if (TEMP_FAILURE_RETRY(fallocate(arena->fd, 0, (off_t)(offset + done), step)) < 0)
            return error_set(err, -ENOMEM,
                             "cannot reserve %zu KiB of shared memory: %m; raise the job's "
                             "memory limit",
                             bytes / 1024);
    }
    return 0;
}

/* ---- Freeing ---- */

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

/* @span has no pages. If that completes a blank region, the region is unmapped. */
static void leave_blank(struct arena *arena, struct span *span)
{
    struct arena_region *region = span->region;
    struct mapping mapping = region->mapping;

    span_set(&arena->spans, span, SPAN_BLANK);
    if (span->bytes < mapping.bytes)
        return;

    if (region->lent)
        note_unmapping(arena, (struct extent){ span->offset, span->bytes });
    span_set(&arena->spans, span, SPAN_BUSY);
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

static void release(struct arena *arena, struct span *span)
{
    const struct mapping pages = span_pages(span), huge_part = pages_huge_part(pages);

    span_set(&arena->spans, span, SPAN_BUSY);
    pthread_mutex_unlock(&arena->lock);
    bool full = arena->spec.pages.huge_allowed && huge_part.bytes > 0 && pages_present(huge_part);
    bool removed = pages_remove(pages);
    pthread_mutex_lock(&arena->lock);

    reuse_note_release(&arena->reuse, span->bytes, full);
    if (span->region->lent) {
        arena->news.released =
            extent_union(arena->news.released, (struct extent){ span->offset, span->bytes });
        arena->has_news = true;
    }
    /* Otherwise the program has changed the mapping, and the span is given up. */
    if (removed)
        leave_blank(arena, span);
}

/* The oldest go first. */
static void shrink_cache(struct arena *arena, size_t cached_max)
{
    struct span *oldest;

    while ((oldest = TAILQ_FIRST(&arena->spans.cache)) &&
           (arena->spans.cached_bytes > cached_max || arena->mapped > arena->spec.mapped_max))
        release(arena, oldest);
}

static size_t cache_limit(const struct arena *arena)
{
    return arena->spec.cached_max + arena->reuse.extra_cache;
}

static void set_dumped(struct arena_region *region, bool dumped)
{
    if (region->dumped != dumped)
        syscall(SYS_madvise, region->mapping.base, region->mapping.bytes,
                dumped ? MADV_DODUMP : MADV_DONTDUMP);
    region->dumped = dumped;
}

static void free_shared(struct arena *arena, struct span *span)
{
    /* malloc()'s regions stay in core dumps, to spare its callers two system calls. */
    if (span->region->live_bytes == 0 && !span->region->unasked)
        set_dumped(span->region, false);
    /* One that is too large goes before it pushes everything else out. */
    if (span->bytes > cache_limit(arena) ||
        (span->region->unasked && !reuse_note_free(&arena->reuse, span->bytes)))
        release(arena, span);
    else
        span_set(&arena->spans, span, SPAN_CACHED);
    shrink_cache(arena, cache_limit(arena));
}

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
        if (state != SPAN_PRIVATE)
            free_shared(arena, freed);
        else if (inherit_reshare(arena, freed))
            release(arena, freed);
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
    bool any = arena->spans.cached_bytes > 0;
    shrink_cache(arena, 0);
    pthread_mutex_unlock(&arena->lock);
    return any;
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

/* ---- Allocating ---- */

/* Make @bytes of a free span busy, from @head on. */
static struct span *carve(struct spans *spans, struct span *span, size_t head, size_t bytes)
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

static size_t region_bytes(const struct arena *arena, size_t block_bytes, size_t room)
{
    const size_t wanted = min_size(max_size(arena->mapped / SHARED_REGION_SHARE, SHARED_REGION_MIN),
                                   SHARED_REGION_MAX);

    return block_bytes >= SHARED_REGION_MIN ? block_bytes
                                            : min_size(wanted, room) / block_bytes * block_bytes;
}

/* Map a blank region for blocks of @bytes. -ENOSPC, with no text, if the file has no room. */
static int add_region(struct arena *arena, size_t bytes, bool unasked, struct span **ret_span,
                      struct error *err)
{
    struct spans *spans = &arena->spans;
    struct mapping mapping;

    struct span *span = spans_best_fit(spans, SPAN_UNMAPPED, false, bytes);
    if (!span || !spans_stock(spans))
        return -ENOSPC;
    span = carve(spans, span, 0, region_bytes(arena, bytes, span->bytes));
    struct arena_region *region = spans_new_region(spans);

    pthread_mutex_unlock(&arena->lock);
    int r = map_file(arena, (struct extent){ span->offset, span->bytes }, &mapping, err);
    pthread_mutex_lock(&arena->lock);
    if (r < 0) {
        spans_free_region(spans, region);
        span_set(spans, span, SPAN_UNMAPPED);
        return r;
    }

    *region = (struct arena_region){ .mapping = mapping,
                                     .offset = span->offset,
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

/*
 * As many cached pages go as will be needed, so that the cache does not add to the program's peak.
 * Those that were never touched do not count.
 */
static void make_way(struct arena *arena, size_t bytes)
{
    size_t displaced = 0;

    while (displaced < bytes &&
           arena->spans.cached_bytes > arena->spec.cached_min + arena->reuse.slack) {
        struct span *oldest = TAILQ_FIRST(&arena->spans.cache);
        displaced += pages_count_present(span_pages(oldest));
        release(arena, oldest);
    }
    if (displaced > 0)
        reuse_note_displaced(&arena->reuse, displaced, clock_coarse());
}

static int find_blank(struct arena *arena, size_t bytes, bool unasked, struct span **ret_span,
                      struct error *err)
{
    make_way(arena, bytes);
    *ret_span = spans_best_fit(&arena->spans, SPAN_BLANK, unasked, bytes);
    int r = *ret_span ? 0 : add_region(arena, bytes, unasked, ret_span, err);
    if (r < 0 && arena->spans.cached_bytes > 0) {
        shrink_cache(arena, 0);
        r = add_region(arena, bytes, unasked, ret_span, err);
    }
    return r;
}

/* What is left to do for a new block, without the lock. */
enum preparation {
    PREPARE_REUSED,
    PREPARE_BLANK,
    PREPARE_FILLED,
};

static size_t head_of(const struct span *span, struct block_request request)
{
    return -(uintptr_t)span_address(span) & (request.alignment - 1);
}

static int take_span(struct arena *arena, struct block_request request, struct block *ret_block,
                     enum preparation *ret_preparation, struct error *err)
{
    const size_t padded = request.bytes + request.alignment - (size_t)getpagesize();
    struct spans *spans = &arena->spans;

    struct span *span = spans_best_fit(spans, SPAN_CACHED, request.unasked, request.bytes);
    if (span && head_of(span, request) > span->bytes - request.bytes)
        span = spans_best_fit(spans, SPAN_CACHED, request.unasked, padded);
    *ret_preparation = PREPARE_REUSED;
    if (!span) {
        *ret_preparation =
            reuse_note_miss(&arena->reuse, request.bytes) ? PREPARE_FILLED : PREPARE_BLANK;
        int r = find_blank(arena, padded, request.unasked, &span, err);
        if (r < 0)
            return r;
    }
    if (!spans_stock(spans))
        return -ENOSPC;

    span = carve(spans, span, head_of(span, request), request.bytes);
    span_set(spans, span, SPAN_LIVE);
    set_dumped(span->region, arena->spec.dumped);
    *ret_block = (struct block){ span->offset, span->bytes, span_address(span) };
    shrink_cache(arena, cache_limit(arena));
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
        release(arena, spans_find(&arena->spans, block.address));
        pthread_mutex_unlock(&arena->lock);
    }
    return r;
}

int arena_take(struct arena *arena, struct block_request request, struct block *ret_block,
               struct error *err)
{
    const size_t page = (size_t)getpagesize();
    enum preparation preparation;
    struct block block;
    int r = -ENOSPC;

    if (request.bytes <= arena->bytes && request.alignment <= arena->bytes) {
        request.bytes = round_up(max_size(request.bytes, 1), page);
        request.alignment = max_size(request.alignment, page);
        pthread_mutex_lock(&arena->lock);
        r = take_span(arena, request, &block, &preparation, err);
        pthread_mutex_unlock(&arena->lock);
    }
    if (r == -ENOSPC)
        return error_set(err, -ENOMEM, "no room for %zu KiB in %zu MiB of shared memory",
                         request.bytes / KIB, arena->bytes / MIB);
    if (r == 0 && preparation != PREPARE_REUSED && arena->spec.reserved)
        r = reserve_block(arena, block, err);
    if (r != 0)
        return r;

    if (preparation == PREPARE_FILLED && arena->spec.pages.huge_allowed)
        pages_fill_huge((struct mapping){ block.address, block.bytes });
    else if (preparation == PREPARE_REUSED && request.zeroed)
        pages_clear((struct mapping){ block.address, block.bytes });
    *ret_block = block;
    return 0;
}

/* ---- Looking up ---- */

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
        *ret_state = (struct block_state){ { span->offset, span->bytes, span_address(span) },
                                           span->region->unasked,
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
    struct arena_region *region = span && !span->region->torn ? span->region : NULL;
    if (region) {
        region->lent = true;
        *hint =
            (struct block_hint){ { region->offset, region->mapping.bytes, region->mapping.base },
                                 region->unasked,
                                 arena->unmappings };
    }
    pthread_mutex_unlock(&arena->lock);
    return region && block_holds(hint->block, address, bytes);
}

/* ---- Tending ---- */

void arena_tend(struct arena *arena)
{
    const uint64_t now = clock_coarse();
    uint64_t before = arena->tended;
    struct span *oldest;

    if (now < before + TEND_PAUSE_NS ||
        !atomic_compare_exchange_strong(&arena->tended, &before, now))
        return;

    pthread_mutex_lock(&arena->lock);
    while ((oldest = TAILQ_FIRST(&arena->spans.cache)) &&
           oldest->cached_since + CACHE_LIFETIME_NS < now) {
        reuse_note_expired(&arena->reuse, oldest->bytes);
        release(arena, oldest);
    }
    pthread_mutex_unlock(&arena->lock);
    if (arena->spec.pages.huge_allowed)
        collapse_regions(arena, min_size((now - before) / COLLAPSE_SHARE, COLLAPSE_TIME_MAX_NS));
}
