/*
 * The freed pages that an arena keeps, within the limits of its spec and of reuse.h. The caller
 * holds the arena's lock, which is dropped for system calls.
 */
#pragma once

#include "libcail-client/arena/arena.h"

/* Take a busy @span that has been freed, and keep as much of it as is likely to be of use. */
void cache_put(struct arena *arena, struct span *span);

/* After each change: release the oldest pages, until it is within its limits. */
void cache_enforce_limits(struct arena *arena);

/* Returns whether it held anything. */
bool cache_empty(struct arena *arena);

/* The process is about to need @bytes more. Release as many, so as not to add to its peak. */
void cache_make_way(struct arena *arena, size_t bytes);

/* Release what has been of no use for long. */
void cache_expire(struct arena *arena, uint64_t now);
