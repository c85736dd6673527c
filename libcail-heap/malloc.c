/* The malloc() family: large blocks come from the shared heap, and all else from the next one. */
#include <errno.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#include "libcail-heap/activation.h"
#include "libcail-heap/blocks.h"
#include "libcail-heap/next.h"
#include "proto/sizes.h"

/* The GNU C library's DEFAULT_MMAP_THRESHOLD_MAX. */
#define NOTICED_BYTES_MAX (32 * MIB)

#define GROWTH_STEP_BYTES (256 * KIB)

/* When the next allocator fails, the freed blocks that the heap keeps may be to blame. */
#define WITH_ROOM(call) (follow_growth(), (call) ?: blocks_flush() ? (call) : NULL)

/* What sbrk(0) returns, without a call for each malloc(). */
extern void *program_break __asm__("__curbrk");

/* Small blocks cannot use the pages of freed large ones, so those go as the break rises. */
static inline void follow_growth(void)
{
    static _Atomic uintptr_t highest;
    const uintptr_t now = (uintptr_t)__atomic_load_n(&program_break, __ATOMIC_RELAXED);
    uintptr_t before = atomic_load_explicit(&highest, memory_order_relaxed);

    if (now >= before + GROWTH_STEP_BYTES &&
        atomic_compare_exchange_strong(&highest, &before, now) && before != 0)
        blocks_make_way(now - before);
}

static bool belongs_in_heap(size_t bytes)
{
    return bytes >= BLOCK_BYTES_MIN && heap_is_active();
}

static void *try_heap(size_t bytes, bool zeroed)
{
    return belongs_in_heap(bytes) ? block_new(bytes, 0, zeroed) : NULL;
}

/* The next allocator judges an odd alignment. */
static void *try_heap_aligned(size_t alignment, size_t bytes)
{
    return alignment >= sizeof(void *) && (alignment & (alignment - 1)) == 0 &&
                   belongs_in_heap(bytes)
               ? block_new(bytes, alignment, false)
               : NULL;
}

static size_t size_in_heap(const void *memory)
{
    return may_be_block(memory) ? block_size(memory) : 0;
}

void *malloc(size_t size)
{
    return try_heap(size, false) ?: WITH_ROOM(next()->malloc(size));
}

void *calloc(size_t nmemb, size_t size)
{
    size_t bytes;

    return (__builtin_mul_overflow(nmemb, size, &bytes) ? NULL : try_heap(bytes, true))
               ?: WITH_ROOM(next()->calloc(nmemb, size));
}

/*
 * The larger the blocks that the GNU C library sees freed, the more memory it keeps for small ones.
 * Left to see none, it would shrink and grow its own heap far more often than usual.
 */
static void show_to_next(size_t freed)
{
    static atomic_size_t largest;

    if (freed > largest && freed <= NOTICED_BYTES_MAX) {
        const int saved_errno = errno;
        largest = freed;
        next()->free(next()->malloc(freed));
        errno = saved_errno;
    }
}

void free(void *ptr)
{
    const size_t freed = may_be_block(ptr) ? block_free(ptr) : 0;

    if (freed > 0)
        show_to_next(freed);
    else
        next()->free(ptr);
}

static void *move(void *from, size_t from_bytes, void *to, size_t to_bytes)
{
    if (to) {
        memcpy(to, from, min_size(from_bytes, to_bytes));
        free(from);
    }
    return to;
}

/* One that is large already has found the heap full, and is cheaper to resize where it is. */
static void *resize_outside_heap(void *memory, size_t bytes)
{
    const size_t old = belongs_in_heap(bytes) ? next()->malloc_usable_size(memory) : SIZE_MAX;

    return move(memory, old, old < 2 * BLOCK_BYTES_MIN ? try_heap(bytes, false) : NULL, bytes)
               ?: bytes == 0 ? next()->realloc(memory, 0)
                             : WITH_ROOM(next()->realloc(memory, bytes));
}

/* Not by move(), which would commit the untouched pages of both and hold the rest twice. */
static void *grow_out_of_heap(void *block, size_t bytes)
{
    void *moved = WITH_ROOM(next()->calloc(bytes, 1));

    if (moved)
        block_move_out(block, moved);
    return moved;
}

void *realloc(void *ptr, size_t size)
{
    const size_t old = size_in_heap(ptr);

    if (!ptr)
        return malloc(size);
    if (old == 0)
        return resize_outside_heap(ptr, size);
    if (size == 0) {
        free(ptr);
        return NULL;
    }
    if (size < BLOCK_BYTES_MIN)
        return move(ptr, old, WITH_ROOM(next()->malloc(size)), size);
    return block_resize(ptr, size) ?: grow_out_of_heap(ptr, size);
}

int posix_memalign(void **memptr, size_t alignment, size_t size)
{
    void *block = try_heap_aligned(alignment, size);

    if (block) {
        *memptr = block;
        return 0;
    }
    int r = next()->posix_memalign(memptr, alignment, size);
    return r != 0 && blocks_flush() ? next()->posix_memalign(memptr, alignment, size) : r;
}

void *aligned_alloc(size_t alignment, size_t size)
{
    return try_heap_aligned(alignment, size) ?: WITH_ROOM(next()->aligned_alloc(alignment, size));
}

void *memalign(size_t alignment, size_t size)
{
    return try_heap_aligned(alignment, size) ?: WITH_ROOM(next()->memalign(alignment, size));
}

void *valloc(size_t size)
{
    return try_heap(size, false) ?: WITH_ROOM(next()->valloc(size));
}

void *pvalloc(size_t size)
{
    return try_heap(size, false) ?: WITH_ROOM(next()->pvalloc(size));
}

size_t malloc_usable_size(void *ptr)
{
    return size_in_heap(ptr) ?: next()->malloc_usable_size(ptr);
}

int malloc_trim(size_t pad)
{
    return blocks_flush() | next()->malloc_trim(pad);
}
