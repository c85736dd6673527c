/*
 * A process's heap: the arena of cail_mem_alloc() and of libcail-heap.so's malloc(). Behind it
 * are older ones, which only take blocks back: those of ancestors, and any whose descriptor the
 * program has closed. Thread-safe.
 *
 * Both libraries contain this code. Where libcail-heap.so is in use, both work on its heaps.
 */
#pragma once

#include "libcail-client/arena/inherit.h"

struct heap {
    struct arena arena;
    bool inherited;
    struct heap *older;
};

struct heaps {
    pthread_mutex_t lock; /* held to add one, and over a fork */
    struct heap *_Atomic newest;
    struct inheritance inheritance;
    /* The child of a rank is seldom one, so its malloc() has no use for them until it connects. */
    atomic_bool has_client, resting;
};

/* Raise the first number when any structure in this folder changes. */
#define HEAPS_VERSION (4 << 16 | sizeof(struct heap))

/* libcail-heap.so's heaps. NULL if it stands aside, or has another HEAPS_VERSION. */
struct heaps *cail_heap_share(size_t version);

/* This library's. The first call registers their fork handlers. */
struct heaps *heaps_own(void);

/* For a client: the arena in use, which is made on demand and never released. */
int heaps_current(struct heaps *heaps, struct arena **ret_arena, struct error *err);

int heaps_take(struct heaps *heaps, struct block_request request, void **ret_memory,
               struct error *err);

/* The heap in which @address lies in a live block of that kind, or NULL. */
struct heap *heaps_find(struct heaps *heaps, const void *address, bool unasked,
                        struct block_state *ret_state);
