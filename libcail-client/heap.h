/* The process's one heap of shared buffers. */
#ifndef CLIENT_HEAP_H
#define CLIENT_HEAP_H

#include <stdbool.h>

#include "libcail-client/arena.h"

/* Made on first use and never released. */
int heap_get(struct arena **ret_heap, struct error *err);

static inline bool heap_holds(const struct arena *heap, const void *address, size_t bytes)
{
    size_t offset = (uintptr_t)address - (uintptr_t)heap->mapping.base;
    return offset < heap->mapping.bytes && bytes <= heap->mapping.bytes - offset;
}

#endif
