/*
 * Most systems give shared memory no huge pages on a fault, and do not merge them later. So the
 * library merges those that are fully in use, which takes no more memory.
 */
#pragma once

#include "libcail-client/arena/arena.h"

/* Go on through the regions that are due, for about @duration nanoseconds. */
void collapse_regions(struct arena *arena, uint64_t duration);

/* For a caller that holds the lock: a block has been put on blank pages, or @span has lost its. */
void collapse_note_new_pages(struct arena_region *region);
void collapse_note_release(const struct span *span);
