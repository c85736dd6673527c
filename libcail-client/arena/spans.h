/*
 * An arena's books. Its file is cut into spans, each in one state. Free neighbours that are alike
 * are merged, and every operation takes logarithmic time. Nothing here locks or calls malloc().
 */
#pragma once

#include <stdbool.h>
#include <sys/queue.h>

#include "libcail-client/arena/tree.h"
#include "proto/shm/segment.h"

/* Most of malloc()'s blocks share regions of this size, where pages can pass from one to another.
 */
#define WIDE_REGION_BYTES (256 * MIB)

/* One mapping of part of the file, which lasts until all of it is blank. */
struct arena_region {
    struct mapping mapping;
    size_t offset;
    size_t live_bytes;
    size_t reach; /* what lies beyond has never held a block, and cannot be accessed */
    bool unasked; /* its blocks are malloc()'s */
    bool lent;    /* other processes may have mapped it */
    bool torn;    /* part of it no longer shows the file */
    bool dumped;
    TAILQ_ENTRY(arena_region) link;
    /* How far collapse.c has come. */
    unsigned passes;
    size_t searched;
    uint64_t resting_since;
    uint64_t merged[WIDE_REGION_BYTES / HUGE_PAGE_BYTES / 64]; /* a bit for each huge page */
};

enum span_state {
    SPAN_UNMAPPED,
    SPAN_BLANK,  /* mapped, with no pages */
    SPAN_CACHED, /* freed, with its pages */
    SPAN_BUSY,   /* in a system call, or given up */
    SPAN_LIVE,
    SPAN_PRIVATE, /* live, and no longer shared */
};

/* Where a live span's pages came from. */
enum span_origin {
    ORIGIN_CACHE,
    ORIGIN_NEW,         /* some were blank */
    ORIGIN_NEW_IN_LOOP, /* the same, for a size that is asked for again and again */
};

struct span {
    struct tree_node node; /* by size if it is free, by address if it is live */
    TAILQ_ENTRY(span) by_offset, by_age;
    size_t offset, bytes;
    struct arena_region *region; /* NULL while it is unmapped */
    enum span_state state;
    enum span_origin origin;
    bool forked; /* since it became private, so a child may be reading the file there */
    uint64_t cached_since;
};

union record {
    struct span span;
    struct arena_region region;
    union record *next;
};

struct spans {
    TAILQ_HEAD(span_list, span) by_offset;
    struct span_list cache;                                   /* the oldest first */
    struct tree_node *unmapped, *blank[2], *cached[2], *live; /* pairs are indexed by @unasked */
    size_t cached_bytes, live_bytes;

    union record *spare, *slabs;
    size_t spare_count;
    union record first_records[16];
};

/* All of @file starts unmapped. @spans must not move afterwards. */
void spans_init(struct spans *spans, struct extent file);
void spans_done(struct spans *spans);

/* Make sure of the records for two splits or new regions. False if memory is short. */
bool spans_stock(struct spans *spans);
struct arena_region *spans_new_region(struct spans *spans);
void spans_free_region(struct spans *spans, struct arena_region *region);

/* The smallest span in @state, a free one, that has @bytes; or NULL. */
struct span *spans_best_fit(struct spans *spans, enum span_state state, bool unasked, size_t bytes);

/* The live or private span that holds @address, or NULL. */
struct span *spans_find(struct spans *spans, const void *address);

/* A span's size and region change only while it is busy. */
void span_set(struct spans *spans, struct span *span, enum span_state state);

/* Cut a busy span after @bytes. Returns the rest, which is busy too. */
struct span *span_split(struct spans *spans, struct span *span, size_t bytes);

/* Add a busy @neighbour to a busy @span. Returns @span. */
struct span *span_join(struct spans *spans, struct span *span, struct span *neighbour);

/* Make @bytes of a free span busy, from @head on, and return them. What is left counts as new. */
struct span *span_carve(struct spans *spans, struct span *span, size_t head, size_t bytes);

/* The same for the last @bytes of a cached span. What is left keeps its age. */
struct span *span_cut_end(struct spans *spans, struct span *span, size_t bytes);

static inline char *span_address(const struct span *span)
{
    return span->region->mapping.base + (span->offset - span->region->offset);
}

static inline struct mapping span_pages(const struct span *span)
{
    return (struct mapping){ span_address(span), span->bytes };
}
