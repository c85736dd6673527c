/*
 * A sealed, sparse memfd of this process, and an allocator that maps it in regions as they are
 * needed. Thread-safe. It never calls malloc(), and holds its lock over no call that an MPI library
 * may have hooked.
 */
#pragma once

#include <pthread.h>
#include <sys/types.h>

#include "libcail-client/arena/pages.h"
#include "libcail-client/arena/reuse.h"
#include "libcail-client/arena/spans.h"
#include "proto/error.h"

#define NO_MEMORY_TEXT "out of memory; check \"ulimit -v\""

/* Whole pages. */
struct block {
    size_t offset, bytes; /* in the file */
    char *address;
};

static inline bool block_holds(struct block block, const void *address, size_t bytes)
{
    size_t start = (uintptr_t)address - (uintptr_t)block.address;
    return start < block.bytes && bytes <= block.bytes - start;
}

static inline struct block block_of_span(const struct span *span)
{
    return (struct block){ span->offset, span->bytes, span_address(span) };
}

struct arena_spec {
    const char *name;
    size_t first;       /* what lies before is the owner's to lay out */
    size_t least, most; /* the file's size: @most, unless "ulimit -f" is lower */
    /* Freed blocks are kept for reuse while they, and all that is mapped, are within these. */
    size_t cached_max, mapped_max;
    size_t cached_min;      /* beyond this, they also make way for a block that they do not fit */
    size_t extra_cache_max; /* how far both may rise: see reuse.h */
    bool reserved;          /* blocks are committed at once, by arena_reserve() */
    bool dumped;            /* live blocks belong in core dumps */
    struct page_policy pages;
};

/* What other processes have yet to hear about regions that were lent. */
struct arena_news {
    struct extent released; /* covers all pages that have gone */
    struct extent unmapped[16];
    size_t unmapped_count;
};

struct arena {
    struct arena_spec spec;
    pid_t owner;
    int fd;
    dev_t device;
    ino_t inode;                     /* 0 if the descriptor need not be checked */
    size_t bytes;                    /* 0 until it is initialised */
    _Atomic uintptr_t lowest, limit; /* no block has ever lain outside */
    _Atomic uint64_t unmappings;     /* of regions that were lent, or of parts of them */
    atomic_bool has_news;
    atomic_bool abandoned; /* the descriptor is gone, so nothing more can be mapped */
    _Atomic uint64_t tended, next_collapse; /* times */

    pthread_mutex_t lock;
    struct spans spans;
    TAILQ_HEAD(, arena_region) regions;
    size_t region_count, mapped;
    bool maps_wide_region; /* a thread is doing so */
    struct reuse reuse;
    uint64_t cache_reviewed; /* a time */
    size_t least_cached;     /* bytes, since then */
    struct arena_news news;
};

struct block_request {
    size_t bytes;
    size_t alignment; /* a power of two, or 0 */
    bool zeroed;
    bool unasked; /* for malloc(); such blocks share no region with others */
};

struct block_state {
    struct block block;
    bool unasked, shared;
};

/* The region that a caller found last, which is valid for as long as none has been unmapped. */
struct block_hint {
    struct block block;
    bool unasked;
    uint64_t unmappings;
};

int arena_init(struct arena *arena, const struct arena_spec *spec, struct error *err);
/* The same, in a file that the caller has made. */
void arena_adopt(struct arena *arena, const struct arena_spec *spec, int fd, size_t bytes);
/* Takes a zeroed arena. */
void arena_done(struct arena *arena);

/* False, and from then on, if the program has closed or replaced the descriptor. */
bool arena_has_descriptor(struct arena *arena);

/* Put memory behind a range now, so that a shortage is an error and not a signal. */
int arena_reserve(const struct arena *arena, size_t offset, size_t bytes, struct error *err);

int arena_take(struct arena *arena, struct block_request request, struct block *ret_block,
               struct error *err);

static inline int arena_alloc(struct arena *arena, size_t bytes, struct block *ret_block,
                              struct error *err)
{
    return arena_take(arena, (struct block_request){ .bytes = bytes }, ret_block, err);
}

/* Free all but the first @kept bytes of the block at @address. -EINVAL unless one starts there. */
int arena_truncate(struct arena *arena, const void *address, size_t kept);

static inline int arena_free(struct arena *arena, const void *address)
{
    return arena_truncate(arena, address, 0);
}

/* Give all freed blocks back to the system. Returns whether there were any. */
bool arena_flush(struct arena *arena);

/* Give back as many as @bytes of them, which the process needs elsewhere; none if it is busy. */
void arena_make_way(struct arena *arena, size_t bytes);

/* Find the live block that holds @address. */
bool arena_inspect(struct arena *arena, const void *address, struct block_state *ret_state);

/*
 * Find the region that holds all @bytes at @address, for other processes to map, and leave it in
 * @hint, which starts zeroed; of a torn region, only the block. No system call, and no lock if the
 * hint holds them already.
 */
bool arena_find(struct arena *arena, const void *address, size_t bytes, struct block_hint *hint);

/* Clears @has_news. */
struct arena_news arena_take_news(struct arena *arena);

/*
 * Do what falls due with time, since the library has no thread for it: give back blocks that were
 * freed long ago, and move pages that are all in use to huge ones. Cheap if nothing is due.
 */
void arena_tend(struct arena *arena);
