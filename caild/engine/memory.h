/* Where the engine computes: the host, or one GPU. */
#ifndef CAILD_MEMORY_H
#define CAILD_MEMORY_H

#include <stddef.h>

#include "proto/reduce.h"

/* Equally spaced blocks: one rank's side of an alltoall. */
struct blocks {
    char *base;
    size_t stride;
};

/*
 * The host does the work at once. A GPU queues it, in order, and reads its arguments before the
 * function returns; see gpu_mark(). Errors are negative errno values.
 */
struct memory {
    int (*reduce)(struct memory *memory, const struct reduction *job);
    /* Copy @count blocks of @bytes. On a GPU either side may be pinned host memory. */
    int (*copy)(struct memory *memory, struct blocks to, struct blocks from, size_t bytes,
                size_t count);
    /* Block j of from[i] goes to block i of to[j]. For any i, to[i] may equal from[i]. */
    int (*transpose)(struct memory *memory, const struct blocks *to, const struct blocks *from,
                     size_t ranks, size_t bytes);
};

extern struct memory host_memory;

#endif
