#include "libcail-heap/blocks.h"

#include <errno.h>
#include <string.h>

#include "libcail-client/arena/heaps.h"

/* A block over this size moves in steps, so that it is never in memory twice. */
#define MOVE_STEP_BYTES (16 * MIB)

static void restore_errno(const int *saved)
{
    errno = *saved;
}

#define KEEP_ERRNO __attribute__((cleanup(restore_errno), unused)) const int saved_errno = errno

static struct heap *find(const void *address, struct block_state *ret_state)
{
    return heaps_find(heaps_own(), address, true, ret_state);
}

/*
 * The C library's blocks have some slack, and programs get away with reading it. It also keeps
 * arrays of a power of two from starting in the same cache set.
 */
static size_t with_slack(size_t bytes)
{
    return min_size(bytes, SIZE_MAX / 2) + CACHE_LINE;
}

void *block_new(size_t bytes, size_t alignment, bool zeroed)
{
    KEEP_ERRNO;
    const struct block_request request = { with_slack(bytes), alignment, zeroed, .unasked = true };
    struct heaps *heaps = heaps_own();
    struct error ignored;
    void *block;

    return !heaps->resting && heaps_take(heaps, request, &block, &ignored) == 0 ? block : NULL;
}

size_t block_size(const void *block)
{
    struct block_state state;
    return find(block, &state) && state.block.address == block ? state.block.bytes : 0;
}

size_t block_free(void *block)
{
    KEEP_ERRNO;
    struct block_state state;
    struct heap *heap = find(block, &state);

    if (!heap || arena_free(&heap->arena, block) < 0)
        return 0;
    if (!heap->inherited)
        arena_tend(&heap->arena);
    return state.block.bytes;
}

static int descriptor_for(struct arena *arena, struct block_state state)
{
    return state.shared && arena_has_descriptor(arena) ? arena->fd : -1;
}

/* To zeroed memory, from the end, and without the holes. */
static void move_in_steps(char *to, struct arena *arena, struct block_state from)
{
    const int fd = descriptor_for(arena, from);

    for (size_t start, end = from.block.bytes; end > 0; end = start) {
        start = (end - 1) / MOVE_STEP_BYTES * MOVE_STEP_BYTES;
        pages_copy(to + start, (struct mapping){ from.block.address + start, end - start }, fd,
                   from.block.offset + start);
        arena_truncate(arena, from.block.address, start);
        arena_flush(arena);
    }
}

/* Growing means copying, so a block that moves gets half as much again, which stays untouched. */
void *block_resize(void *block, size_t bytes)
{
    KEEP_ERRNO;
    struct block_state old;
    struct heap *heap = find(block, &old);

    if (!heap)
        return NULL;
    if (bytes <= old.block.bytes) {
        if (bytes < old.block.bytes / 8 * 5)
            arena_truncate(&heap->arena, block, with_slack(bytes));
        return block;
    }

    const bool stepwise = old.block.bytes > MOVE_STEP_BYTES;
    const struct mapping pages = { block, old.block.bytes };
    /* Reading untouched pages would commit them, and their copies too. */
    const bool sparse = !stepwise && pages_count_present(pages) < pages.bytes - pages.bytes / 16;
    char *moved = block_new(max_size(bytes, old.block.bytes / 2 * 3), 0, stepwise || sparse);
    if (!moved)
        return NULL;
    if (stepwise) {
        move_in_steps(moved, &heap->arena, old);
        return moved;
    }
    if (sparse)
        pages_copy(moved, pages, descriptor_for(&heap->arena, old), old.block.offset);
    else
        memcpy(moved, block, old.block.bytes);
    arena_free(&heap->arena, block);
    return moved;
}

void block_move_out(void *block, void *to)
{
    KEEP_ERRNO;
    struct block_state old;
    struct heap *heap = find(block, &old);

    if (heap)
        move_in_steps(to, &heap->arena, old);
}

bool blocks_share(const void *address, size_t bytes)
{
    struct block_state state;
    return find(address, &state) && state.shared && block_holds(state.block, address, bytes);
}

void blocks_unshare(const void *address)
{
    KEEP_ERRNO;
    struct block_state state;
    struct heap *heap = find(address, &state);

    if (!heap)
        return;
    pthread_mutex_lock(&heap->arena.lock);
    inherit_unshare(&heap->arena, address);
    pthread_mutex_unlock(&heap->arena.lock);
}

void blocks_make_way(size_t bytes)
{
    KEEP_ERRNO;
    struct heap *heap = heaps_own()->newest;

    if (heap)
        arena_make_way(&heap->arena, bytes);
}

bool blocks_flush(void)
{
    KEEP_ERRNO;
    struct heap *heap = heaps_own()->newest;

    return heap && arena_flush(&heap->arena);
}
