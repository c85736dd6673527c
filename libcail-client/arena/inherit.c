/* Raw system calls throughout: an MPI library's hooks take locks that a lost thread may hold, and
 * fork() must not be a cancellation point. */
#include "libcail-client/arena/inherit.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define STEP_BYTES (32 * MIB)

static char *map_over(struct mapping pages, int flags, int fd, size_t offset)
{
    return (char *)syscall(SYS_mmap, pages.base, pages.bytes, PROT_READ | PROT_WRITE,
                           MAP_FIXED | flags, fd, offset);
}

/* The file's pages stay as they are, until inherit_reshare(). */
void inherit_unshare(struct arena *arena, const void *address)
{
    struct span *span = spans_find(&arena->spans, address);

    if (!span || span->state != SPAN_LIVE || !span->region->unasked ||
        !arena_has_descriptor(arena) ||
        map_over(span_pages(span), MAP_PRIVATE, arena->fd, span->offset) == MAP_FAILED)
        return;
    span_set(&arena->spans, span, SPAN_PRIVATE);
    span->region->torn = true;
    arena->unmappings++;
}

bool inherit_reshare(struct arena *arena, const struct span *span)
{
    return !span->region->forked && arena_has_descriptor(arena) &&
           map_over(span_pages(span), MAP_SHARED, arena->fd, span->offset) != MAP_FAILED;
}

static bool has_blocks_to_copy(const struct arena *arena)
{
    const struct arena_region *region;

    TAILQ_FOREACH(region, &arena->regions, link)
        if (region->unasked && region->live_bytes > 0)
            return true;
    return false;
}

void inherit_prepare(struct inheritance *inheritance, struct arena *arena)
{
    struct arena_region *region;
    sigset_t all;

    inherit_unshare(arena, __builtin_frame_address(0));
    TAILQ_FOREACH(region, &arena->regions, link)
        region->forked = region->torn;
    if (inheritance->copies || !has_blocks_to_copy(arena))
        return;
    inheritance->copies = true;
    /* A handler, on either side, could write to a block that is still shared. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &inheritance->signals);
    if (pipe2(inheritance->done, O_CLOEXEC) < 0)
        inheritance->done[0] = inheritance->done[1] = -1;
}

static void finish(struct inheritance *inheritance)
{
    syscall(SYS_close, inheritance->done[0]);
    pthread_sigmask(SIG_SETMASK, &inheritance->signals, NULL);
    inheritance->copies = false;
}

/* The pipe also closes if the child dies, or if there is none. */
void inherit_await_child(struct inheritance *inheritance)
{
    char byte;

    if (!inheritance->copies)
        return;
    syscall(SYS_close, inheritance->done[1]);
    TEMP_FAILURE_RETRY(syscall(SYS_read, inheritance->done[0], &byte, 1));
    finish(inheritance);
}

/* By a byte, since a process that another thread has spawned may hold the pipe open. */
void inherit_release_parent(struct inheritance *inheritance)
{
    if (!inheritance->copies)
        return;
    syscall(SYS_write, inheritance->done[1], "", 1);
    syscall(SYS_close, inheritance->done[1]);
    finish(inheritance);
}

/* Through a second mapping of the same pages, which needs no descriptor. */
static int make_private(struct mapping pages, int fd, size_t offset)
{
    char *source = (char *)syscall(SYS_mremap, pages.base, 0L, pages.bytes, MREMAP_MAYMOVE);
    if (source == MAP_FAILED)
        return -errno;

    /* It may have landed among them, in a part that the child has not inherited. */
    const bool apart = source + pages.bytes <= pages.base || pages.base + pages.bytes <= source;
    int r =
        apart && map_over(pages, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED ? 0 : -ENOMEM;
    if (r == 0) {
        const struct mapping from = { source, pages.bytes };
        /* The program may have made a guard page. */
        mprotect(source, pages.bytes, PROT_READ);
        /* Huge pages fill several times faster. */
        if (pages.bytes >= HUGE_PAGE_BYTES && pages_present(pages_huge_part(from)))
            syscall(SYS_madvise, pages.base, pages.bytes, MADV_HUGEPAGE);
        pages_copy(pages.base, from, fd, offset);
    }
    syscall(SYS_munmap, source, pages.bytes);
    return r;
}

/* In steps, which shrink until they fit under "ulimit -v". */
static bool copy_span(const struct span *span, int fd)
{
    const size_t page = (size_t)getpagesize();

    for (size_t step = STEP_BYTES, done = 0; done < span->bytes;) {
        char *at = span_address(span) + done;
        const size_t bytes = min_size(step - (uintptr_t)at % step, span->bytes - done);

        int r = make_private((struct mapping){ at, bytes }, fd, span->offset + done);
        if (r == 0)
            done += bytes;
        else if (r == -EFAULT) /* It was marked MADV_DONTFORK, as RDMA libraries do. */
            done += page;
        else if ((step /= 2) < page)
            return false;
    }
    return true;
}

void inherit_take(const struct inheritance *inheritance, struct arena *arena)
{
    static const char failure[] =
        "[cail ERROR] a forked child has no copy of the shared heap, and will crash if it uses "
        "it; raise \"ulimit -n\" and \"ulimit -v\"\n";
    const int fd = arena_has_descriptor(arena) ? arena->fd : -1;
    bool complete = true;
    struct span *span;

    /* Free spans first, which makes room. */
    TAILQ_FOREACH(span, &arena->spans.by_offset, by_offset) {
        if (span->state != SPAN_BLANK && span->state != SPAN_CACHED)
            continue;
        span_set(&arena->spans, span, SPAN_BUSY);
        if (span->region->unasked)
            syscall(SYS_munmap, span_address(span), span->bytes);
    }
    TAILQ_FOREACH(span, &arena->spans.by_offset, by_offset) {
        if (span->state != SPAN_LIVE || !span->region->unasked)
            continue;
        if (inheritance->done[0] < 0 || !copy_span(span, fd)) {
            mprotect(span_address(span), span->bytes, PROT_NONE);
            complete = false;
        }
        span_set(&arena->spans, span, SPAN_PRIVATE);
        span->region->torn = true;
    }
    if (!complete)
        syscall(SYS_write, STDERR_FILENO, failure, sizeof(failure) - 1);
    if (fd >= 0)
        syscall(SYS_close, fd);
    arena->fd = -1;
    arena->abandoned = true;
    arena->unmappings++;
}
