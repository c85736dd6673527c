/*
 * Mapping and unmapping parts of an arena's file. The caller holds the arena's lock, which is
 * dropped for system calls.
 */
#pragma once

#include "libcail-client/arena/arena.h"

#define NO_DESCRIPTOR_TEXT "the program has closed the descriptor of CAIL's shared memory"

/* Map a blank region for blocks of @bytes. -ENOSPC, with no text, if the file has no room. */
int region_add(struct arena *arena, size_t bytes, bool unasked, struct span **ret_span,
               struct error *err);

/* Make @region ready for a block that ends at @end in the file. False if mappings have run out. */
bool region_open(const struct arena *arena, struct arena_region *region, size_t end);

/* @region has no live block left. */
void region_note_idle(struct arena_region *region);

/* Give @span's pages back to the system, and unmap its region if that leaves it blank. */
void region_release(struct arena *arena, struct span *span);
