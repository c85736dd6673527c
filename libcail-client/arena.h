/* A sealed, sparse memfd of this process, and an allocator of its pages. Thread-safe. */
#ifndef CLIENT_ARENA_H
#define CLIENT_ARENA_H

#include <pthread.h>
#include <stddef.h>

#include "proto/error.h"
#include "proto/segment.h"

struct extent {
    size_t offset, bytes;
};

struct arena {
    int fd;
    struct mapping mapping;
    size_t first; /* what lies before is the owner's to lay out */

    pthread_mutex_t lock;
    size_t backed;       /* every page from @first up to here has memory behind it */
    size_t kept;         /* at most this many free bytes have memory behind them */
    struct extent *used; /* sorted */
    size_t used_count, used_capacity;
};

/* Takes @most bytes of address space, or as few as @least under a resource limit. */
int arena_init(struct arena *arena, const char *name, size_t first, size_t least, size_t most,
               struct error *err);
void arena_done(struct arena *arena);

/* Put memory behind a range now, so that a shortage is an error and not a signal. */
int arena_reserve(const struct arena *arena, size_t offset, size_t bytes, struct error *err);

int arena_alloc(struct arena *arena, size_t bytes, struct extent *ret_extent, struct error *err);

/* -EINVAL unless an allocation starts at @offset. */
int arena_free(struct arena *arena, size_t offset);

#endif
