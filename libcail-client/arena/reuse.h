/*
 * How much freed memory an arena keeps. A page of shared memory costs twice as much to fault in as
 * a private one, so a program that frees blocks and allocates them again is given more cache, and
 * blocks that are committed ahead in huge pages. Neither exceeds what it has used before.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define REUSE_SIZE_BITS 8

/* Starts zeroed, but for @growth_max. */
struct reuse {
    size_t growth_max;  /* of these two: */
    size_t extra_cache; /* added to the cache's limit */
    size_t slack;       /* what the cache keeps even when new pages are needed */

    struct size_history {
        size_t bytes;
        unsigned misses;
        unsigned freed_full; /* blocks that had all their pages, less the misses since */
    } sizes[1 << REUSE_SIZE_BITS];
    size_t largest_freed;
    size_t released;        /* bytes, less the misses since */
    uint64_t charged_until; /* for displaced blocks */
};

struct forecast {
    bool recurs;     /* the size is part of a long loop */
    bool fully_used; /* all of the block's pages are likely to be touched */
};

/* How many bytes the cache may hold, if it starts with @least. */
size_t reuse_limit(const struct reuse *reuse, size_t least);

/* How much is worth keeping of a block that malloc()'s caller has freed. */
size_t reuse_note_free(struct reuse *reuse, size_t bytes);

/* A block that the cache could not serve has been freed, with all its pages touched or not. */
void reuse_note_use(struct reuse *reuse, size_t bytes, bool full);

/* Freed pages have gone back to the system. */
void reuse_note_release(struct reuse *reuse, size_t bytes);

/* The cache has no block of @bytes. */
struct forecast reuse_note_miss(struct reuse *reuse, size_t bytes);

/* Cached blocks have made way for a new one. */
void reuse_note_displaced(struct reuse *reuse, size_t bytes, uint64_t now);

/* A cached block has been of no use for long. */
void reuse_note_expired(struct reuse *reuse, size_t bytes);
