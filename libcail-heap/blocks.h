/*
 * malloc()'s blocks in the shared heap. Thread-safe, and errno is left alone. Freeing one tells no
 * other process, which could mean waiting for a socket: the next collective does that.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A little under 256 KiB, for buffers that are rounded down to a multiple of the rank count. */
#define BLOCK_BYTES_MIN ((size_t)240 << 10)

/* Every block starts a page, so this turns away nearly all other pointers at no cost. */
static inline bool may_be_block(const void *address)
{
    return address && (uintptr_t)address % 4096 == 0;
}

/* @alignment is a power of two, or 0. NULL if shared memory has run out, or in a rank's child. */
void *block_new(size_t bytes, size_t alignment, bool zeroed);

/* Both return its size, or 0 unless @block is one. */
size_t block_size(const void *block);
size_t block_free(void *block);

/* As realloc(), to BLOCK_BYTES_MIN or more. NULL, with @block intact, if shared memory is short. */
void *block_resize(void *block, size_t bytes);

/* Copy all of @block to zeroed memory of the next allocator's, and free it. */
void block_move_out(void *block, void *to);

/* Whether all @bytes at @address lie in one block that is shared. */
bool blocks_share(const void *address, size_t bytes);

/* The block that holds @address, if any, is about to become a thread's stack. */
void blocks_unshare(const void *address);

/* The next allocator has grown by @bytes, for which it would have used freed blocks. */
void blocks_make_way(size_t bytes);

/* Give all freed blocks back to the system. Returns whether there were any. */
bool blocks_flush(void);
