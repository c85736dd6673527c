/* Raw system calls throughout: an MPI library's hooks take locks that a lost thread may hold, and
 * fork() must not be a cancellation point. */
#include "libcail-client/arena/inherit.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define STEP_BYTES (32 * MIB)
/* Of a huge page. Not all of it, since a block's last page is often untouched. */
#define DENSE_BYTES (HUGE_PAGE_BYTES / 64 * 63)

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
    return !span->forked && arena_has_descriptor(arena) &&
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
    struct span *span;
    sigset_t all;

    inherit_unshare(arena, __builtin_frame_address(0));
    TAILQ_FOREACH(span, &arena->spans.by_offset, by_offset)
        if (span->state == SPAN_PRIVATE)
            span->forked = true;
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

/* They fill several times faster. Advice splits a mapping, so it is given for whole stretches. */
static void ask_for_huge_pages(struct mapping to, char *source)
{
    const struct mapping part = pages_huge_part(to);
    char *from = source + (part.base - to.base);

    for (size_t end, start = 0; start < part.bytes; start = end + HUGE_PAGE_BYTES) {
        for (end = start; end < part.bytes; end += HUGE_PAGE_BYTES)
            if (pages_count_present((struct mapping){ from + end, HUGE_PAGE_BYTES }) < DENSE_BYTES)
                break;
        if (end > start)
            syscall(SYS_madvise, part.base + start, end - start, MADV_HUGEPAGE);
    }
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
        ask_for_huge_pages(pages, source);
        pages_copy(pages.base, from, fd, offset);
    }
    syscall(SYS_munmap, source, pages.bytes);
    return r;
}

/* In steps, which shrink until they fit under "ulimit -v". */
static bool copy_run(struct block run, int fd)
{
    const size_t page = (size_t)getpagesize();

    for (size_t step = STEP_BYTES, done = 0; done < run.bytes;) {
        char *at = run.address + done;
        const size_t bytes = min_size(step - (uintptr_t)at % step, run.bytes - done);

        int r = make_private((struct mapping){ at, bytes }, fd, run.offset + done);
        if (r == 0)
            done += bytes;
        else if (r == -EFAULT) /* It was marked MADV_DONTFORK, as RDMA libraries do. */
            done += page;
        else if ((step /= 2) < page)
            return false;
    }
    return true;
}

/* Neighbouring blocks are copied as one, which takes fewer calls and more huge pages. */
static struct block take_run(struct spans *spans, struct span *first)
{
    struct block run = { first->offset, 0, span_address(first) };

    for (struct span *span = first;
         span && span->state == SPAN_LIVE && span->region == first->region;
         span = TAILQ_NEXT(span, by_offset)) {
        span_set(spans, span, SPAN_PRIVATE);
        run.bytes += span->bytes;
    }
    first->region->torn = true;
    return run;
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
        const struct block run = take_run(&arena->spans, span);
        if (inheritance->done[0] < 0 || !copy_run(run, fd)) {
            mprotect(run.address, run.bytes, PROT_NONE);
            complete = false;
        }
    }
    if (!complete)
        syscall(SYS_write, STDERR_FILENO, failure, sizeof(failure) - 1);
    if (fd >= 0)
        syscall(SYS_close, fd);
    arena->fd = -1;
    arena->abandoned = true;
    arena->unmappings++;
}
