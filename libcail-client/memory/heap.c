#include "libcail-client/memory/heap.h"

#include <errno.h>

#include "libcail-client/arena/heaps.h"
#include "libcail-client/client.h"
#include "libcail-client/failure.h"

#pragma weak cail_heap_share

static struct heaps *the_heaps(void)
{
    return (cail_heap_share ? cail_heap_share(HEAPS_VERSION) : NULL) ?: heaps_own();
}

int heap_get(struct arena **ret_heap, struct error *err)
{
    return heaps_current(the_heaps(), ret_heap, err);
}

int cail_mem_alloc(size_t bytes, void **ret_memory)
{
    struct error err;

    int r = heaps_take(the_heaps(), (struct block_request){ .bytes = bytes }, ret_memory, &err);
    return r != 0 ? fail(r, "%s", err.text) : 0;
}

int cail_mem_free(void *memory)
{
    struct block_state state;
    struct heap *heap = heaps_find(the_heaps(), memory, false, &state);

    if (heap && heap->inherited)
        return 0;
    if (!heap || arena_free(&heap->arena, memory) < 0)
        return fail(-EINVAL, "this memory did not come from cail_mem_alloc()");
    clients_spread_news(&heap->arena);
    return 0;
}
