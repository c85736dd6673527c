#include "libcail-client/heap.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "libcail-client/failure.h"

struct heap {
    struct arena arena;
    bool inherited;
    struct heap *older;
};

static pthread_mutex_t creation = PTHREAD_MUTEX_INITIALIZER;
/* This process's own, once it has one, and behind it those of its ancestors. */
static struct heap *_Atomic newest;

/* The child keeps the buffers, but must neither hand out nor punch out its parent's pages. */
static void forget_in_child(void)
{
    struct heap *heap = newest;

    if (heap && !heap->inherited) {
        close(heap->arena.fd);
        heap->inherited = true;
    }
    pthread_mutex_init(&creation, NULL);
}

static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_in_child);
}

static int add_heap(struct error *err)
{
    struct heap *heap = calloc(1, sizeof(*heap));
    if (!heap)
        return error_set(err, -ENOMEM, "out of memory");

    int r = arena_init(&heap->arena, "cail-heap", 0, MIB, HEAP_BYTES_MAX, err);
    if (r != 0) {
        free(heap);
        return r;
    }
    heap->older = newest;
    newest = heap;
    return 0;
}

int heap_get(struct arena **ret_heap, struct error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    int r = 0;

    pthread_once(&once, watch_forks);
    pthread_mutex_lock(&creation);
    if (!newest || newest->inherited)
        r = add_heap(err);
    pthread_mutex_unlock(&creation);
    if (r == 0)
        *ret_heap = &newest->arena;
    return r;
}

int cail_mem_alloc(size_t bytes, void **ret_memory)
{
    struct arena *arena;
    struct extent extent;
    struct error err;

    int r = heap_get(&arena, &err);
    if (r == 0)
        r = arena_alloc(arena, bytes, &extent, &err);
    if (r != 0)
        return fail(r, "%s", err.text);

    /* The application's data belongs in its core dumps. */
    madvise(arena->mapping.base, extent.offset + extent.bytes, MADV_DODUMP);
    *ret_memory = arena->mapping.base + extent.offset;
    return 0;
}

int cail_mem_free(void *memory)
{
    struct heap *heap = newest;

    while (heap && !heap_holds(&heap->arena, memory, 0))
        heap = heap->older;
    if (heap && heap->inherited)
        return 0;
    if (!heap || arena_free(&heap->arena, (size_t)((char *)memory - heap->arena.mapping.base)) < 0)
        return fail(-EINVAL, "this memory did not come from cail_mem_alloc()");
    return 0;
}
