/* What an arena asks of the kernel about its mapped pages. All ranges are whole pages. */
#pragma once

#include <stdbool.h>

#include "proto/shm/segment.h"

/* The GNU C library gives every larger block a mapping of its own, and others at first. */
#define LIBC_HEAP_BLOCK_MAX (32 * MIB)

/* How the system's settings affect shared memory. */
struct page_policy {
    bool strict;          /* vm.overcommit_memory is 2, so a page fault can raise SIGBUS */
    bool huge_allowed;    /* transparent huge pages are not turned off */
    bool huge_by_default; /* malloc()'s memory gets them unasked */
};

struct page_policy pages_read_policy(void);

/*
 * Zeroed private memory, or NULL, for a caller that holds a lock: malloc() and the hooks that MPI
 * libraries put on mmap() may lead back to it.
 */
void *pages_map_private(size_t bytes);

/* Undo whatever mprotect() the program has applied. */
void pages_unprotect(struct mapping pages);

/* Give the pages back to the system. Unless it fails, they read as zeros afterwards. */
bool pages_remove(struct mapping pages);

/* Zero them, without committing many that are not. Those that are @reserved stay so. */
void pages_clear(struct mapping pages, bool reserved);

/* The part of @pages that huge pages can cover; it may be empty. */
struct mapping pages_huge_part(struct mapping pages);

/* Whether all are in memory, and how many bytes are. */
bool pages_present(struct mapping pages);
size_t pages_count_present(struct mapping pages);

/* Up to the end of the last that is in memory. */
size_t pages_used_length(struct mapping pages);

/*
 * Move the pages at @address to one huge page. The kernel keeps every mapping of them right, and
 * refuses if a device has pinned one.
 */
bool pages_collapse(char *address);

/* Commit the huge part of @pages, which is blank, for as long as the kernel has huge pages. */
void pages_fill_huge(struct mapping pages);

/*
 * Copy @from, which shows @fd from @offset on, to zeroed memory. Holes are left out, since reading
 * them would fill them; if @fd is -1 they are read, and pages of zeros are left out.
 */
void pages_copy(char *to, struct mapping from, int fd, size_t offset);
