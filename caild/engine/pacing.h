/*
 * When a worker runs a chunk that the ranks could run too. They are quicker together, so it leaves
 * them the first try, and steps aside when one is free.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct pipeline;

struct pacing {
    uint64_t due;     /* when to look at the chunk again; 0 unless one is being left to the ranks */
    uint64_t started; /* when the worker began the last chunk, if it ran that one; else 0 */
    bool urged;       /* for the rest of the call */
};

/* Whether to cut the chunk that all members have posted. Leaving it to them sets @due. */
bool pacing_allows_chunk(struct pipeline *pipeline);
