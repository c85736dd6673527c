#include "libcail-client/heap.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#include "libcail-client/failure.h"

static pthread_mutex_t creation = PTHREAD_MUTEX_INITIALIZER;
static struct arena heap;
static atomic_bool ready;

/* The child keeps the buffers, but must neither hand out nor punch out its parent's pages. */
static void forget_in_child(void)
{
    if (ready)
        close(heap.fd);
    ready = false;
    pthread_mutex_init(&creation, NULL);
}

static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_in_child);
}

int heap_get(struct arena **ret_heap, struct error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    int r = 0;

    pthread_once(&once, watch_forks);
    pthread_mutex_lock(&creation);
    if (!ready)
        r = arena_init(&heap, "cail-heap", 0, MIB, HEAP_BYTES_MAX, err);
    ready = r == 0;
    pthread_mutex_unlock(&creation);
    *ret_heap = &heap;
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
    if (!ready || !heap_holds(&heap, memory, 0) ||
        arena_free(&heap, (size_t)((char *)memory - heap.mapping.base)) < 0)
        return fail(-EINVAL, "this memory did not come from cail_mem_alloc()");
    return 0;
}
