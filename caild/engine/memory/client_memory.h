/* All that the daemon may touch of one client, and the checks on every reference into it. */
#pragma once

#include "caild/engine/memory/account.h"
#include "caild/engine/memory/window.h"
#include "caild/gpu/gpu.h"
#include "proto/shm/segment.h"

/* Touching a hole allocates a page, so a client is charged for each granule that it refers to. */
#define GRANULE_BYTES (2 * MIB)
#define GRANULES ((SEGMENT_BYTES_MAX + HEAP_BYTES_MAX) / GRANULE_BYTES)

struct client_memory {
    struct shared_memory shared;
    struct gpu_client *gpu;
    struct account *account;
    struct window window;
    atomic_int notices; /* the pipe of cail_arm(); 0 until the client asks for it */
    _Atomic uint64_t charged_bytes;
    _Atomic uint64_t charged[GRANULES / 64]; /* a bit a granule: the segment's, then the heap's */
};

/* One side of one rank's part in a chunk. */
struct side {
    struct blocks blocks;
    size_t count;            /* 0 if the rank does not use this side */
    struct blocks reachable; /* the same blocks, or their place in a bounce buffer */
    struct gpu *gpu;         /* NULL for host memory */
    struct gpu_buffer *pin;
    struct client_memory *heap_owner; /* if it lies in a heap, */
    struct extent charged;            /* and there */
};

/*
 * Find @count blocks of @length bytes, @stride apart, at @reference.
 * -EINVAL if they are not all the client's; -EDQUOT; -EIO.
 */
int client_memory_resolve(struct client_memory *memory, struct reference reference, size_t length,
                          size_t stride, size_t count, struct side *ret_side, struct error *err);

/* The same for the uneven blocks, whose table is copied to @copy. */
int client_memory_resolve_uneven(struct client_memory *memory, struct reference reference,
                                 size_t count, struct cail_block *copy, struct side *ret_side,
                                 struct error *err);

/* Takes a zeroed side. */
void side_done(struct side *side);

/* Refund the granules around @part of the heap that are holes in @heap_fd. One thread calls it. */
void client_memory_refund_holes(struct client_memory *memory, int heap_fd, struct extent part);

/* After a change of progress: wake the client's event loop, if that has asked for it. */
void client_memory_notify(struct client_memory *memory);

void client_memory_done(struct client_memory *memory);
