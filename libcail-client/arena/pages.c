#include "libcail-client/arena/pages.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25 /* Linux 6.1 */
#endif

/* The GNU C library clears such blocks by writing, too. */
#define CLEARED_BYTES_MAX LIBC_HEAP_BLOCK_MAX
#define PAGES_AT_ONCE (HUGE_PAGE_BYTES / (4 * KIB))
#define HUGE_PAGE_SETTING "/sys/kernel/mm/transparent_hugepage/enabled"

static bool setting_has(const char *path, const char *word)
{
    char text[64] = "";

    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    bool found = read(fd, text, sizeof(text) - 1) > 0 && strstr(text, word);
    close(fd);
    return found;
}

struct page_policy pages_read_policy(void)
{
    const bool always = setting_has(HUGE_PAGE_SETTING, "[always]");

    return (struct page_policy){
        .strict = setting_has("/proc/sys/vm/overcommit_memory", "2"),
        .huge_allowed = always || setting_has(HUGE_PAGE_SETTING, "[madvise]"),
        .huge_by_default = always,
    };
}

void *pages_map_private(size_t bytes)
{
    void *pages = (void *)syscall(SYS_mmap, NULL, bytes, PROT_READ | PROT_WRITE,
                                  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0L);
    return pages == MAP_FAILED ? NULL : pages;
}

void pages_unprotect(struct mapping pages)
{
    syscall(SYS_mprotect, pages.base, pages.bytes, PROT_READ | PROT_WRITE);
}

/*
 * By madvise() and not through the descriptor: MPI libraries watch that call, and would otherwise
 * keep the old pages registered with an RDMA adapter.
 */
bool pages_remove(struct mapping pages)
{
    if (madvise(pages.base, pages.bytes, MADV_REMOVE) == 0)
        return true;
    if (errno != EINVAL)
        return false;

    /* Locked pages cannot be removed. Under mlockall(), the next ones there must be locked too. */
    munlock(pages.base, pages.bytes);
    bool removed = madvise(pages.base, pages.bytes, MADV_REMOVE) == 0;
    mlock2(pages.base, pages.bytes, MLOCK_ONFAULT);
    return removed;
}

void pages_clear(struct mapping pages, bool reserved)
{
    if (reserved || pages.bytes <= CLEARED_BYTES_MAX || pages_present(pages_huge_part(pages)) ||
        !pages_remove(pages))
        memset(pages.base, 0, pages.bytes);
}

struct mapping pages_huge_part(struct mapping pages)
{
    const size_t head = min_size(-(uintptr_t)pages.base % HUGE_PAGE_BYTES, pages.bytes);

    return (struct mapping){ pages.base + head,
                             (pages.bytes - head) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES };
}

/* How many bytes are in memory before the first that is not, up to a huge page's worth. */
static size_t present_run(char *address, size_t bytes)
{
    const size_t page = (size_t)getpagesize();
    unsigned char present[PAGES_AT_ONCE];
    size_t run = 0;

    bytes = min_size(bytes, HUGE_PAGE_BYTES);
    if (mincore(address, bytes, present) == 0)
        while (run * page < bytes && present[run] & 1)
            run++;
    return run * page;
}

bool pages_present(struct mapping pages)
{
    for (size_t run, done = 0; done < pages.bytes; done += run)
        if ((run = present_run(pages.base + done, pages.bytes - done)) == 0)
            return false;
    return true;
}

size_t pages_count_present(struct mapping pages)
{
    const size_t page = (size_t)getpagesize();
    unsigned char present[PAGES_AT_ONCE];
    size_t count = 0;

    for (size_t done = 0; done < pages.bytes; done += HUGE_PAGE_BYTES) {
        const size_t bytes = min_size(pages.bytes - done, HUGE_PAGE_BYTES);
        if (mincore(pages.base + done, bytes, present) == 0)
            for (size_t i = 0; i < bytes / page; i++)
                count += present[i] & 1;
    }
    return count * page;
}

size_t pages_used_length(struct mapping pages)
{
    const size_t page = (size_t)getpagesize();
    unsigned char present[PAGES_AT_ONCE];

    for (size_t start, end = pages.bytes; end > 0; end = start) {
        start = end - min_size(end, HUGE_PAGE_BYTES);
        if (mincore(pages.base + start, end - start, present) < 0)
            return end;
        for (; end > start; end -= page)
            if (present[(end - start) / page - 1] & 1)
                return end;
    }
    return 0;
}

bool pages_collapse(char *address)
{
    return madvise(address, HUGE_PAGE_BYTES, MADV_COLLAPSE) == 0;
}

void pages_fill_huge(struct mapping pages)
{
    const struct mapping part = pages_huge_part(pages);

    for (char *at = part.base; at < part.base + part.bytes; at += HUGE_PAGE_BYTES) {
        /* The kernel collapses no range that is empty. */
        *(volatile char *)at = 0;
        if (!pages_collapse(at))
            return;
    }
}

/* How many bytes of @fd are a hole from @offset on. */
static size_t hole_run(int fd, size_t offset)
{
    const off_t data = lseek(fd, (off_t)offset, SEEK_DATA);

    if (data < 0)
        return errno == ENXIO ? SIZE_MAX : 0;
    return (size_t)data - offset;
}

/* How many of @bytes lie in pages at @address that are all @zero, or all not. */
static size_t zero_run(const char *address, size_t bytes, bool zero)
{
    const size_t page = (size_t)getpagesize();
    size_t run = 0;

    while (run < bytes &&
           (address[run] == 0 && memcmp(address + run, address + run + 1, page - 1) == 0) == zero)
        run += page;
    return run;
}

void pages_copy(char *to, struct mapping from, int fd, size_t offset)
{
    const size_t page = (size_t)getpagesize();

    for (size_t run, done = 0; done < from.bytes; done += run) {
        char *at = from.base + done;
        const size_t left = from.bytes - done;

        run = fd < 0 ? zero_run(at, left, true) : min_size(hole_run(fd, offset + done), left);
        if (run > 0)
            continue;
        run = (fd < 0 ? zero_run(at, left, false) : present_run(at, left)) ?: page;
        /* Not madvise(), whose hooks a forked child must not enter. */
        syscall(SYS_madvise, to + done, run, MADV_POPULATE_WRITE);
        memcpy(to + done, at, run);
    }
}
