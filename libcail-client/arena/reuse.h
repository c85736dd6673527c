/*
 * Notices a program that frees large blocks and allocates them again. A page of shared memory
 * costs twice as much to fault in as a private one, so such a program is given more cache, and
 * blocks that are committed ahead in huge pages. Neither exceeds what it has used before.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define REUSE_SIZE_BITS 8

/* Starts zeroed. */
struct reuse {
    struct size_history {
        size_t bytes;
        unsigned misses;
        unsigned released_full; /* blocks that had all their pages, less the misses since */
    } sizes[1 << REUSE_SIZE_BITS];
    size_t released; /* bytes, less the misses since */
    size_t extra_cache;
};

/* A freed block has gone back to the system. */
void reuse_note_release(struct reuse *reuse, size_t bytes, bool full);

/* The cache has no block of @bytes. Returns whether all its pages are likely to be touched. */
bool reuse_note_miss(struct reuse *reuse, size_t bytes, size_t extra_cache_max);
