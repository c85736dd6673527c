#include "libcail-client/arena/heaps.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

/*
 * Above those that programs and shells take for granted or redirect, but within the kernel's first
 * table of 64: growing that in a process with threads waits for an RCU grace period.
 */
#define DESCRIPTOR_MIN 40

static struct heaps own = { .lock = PTHREAD_MUTEX_INITIALIZER };

static void prepare_fork(void)
{
    const int saved_errno = errno;

    pthread_mutex_lock(&own.lock);
    for (struct heap *heap = own.newest; heap; heap = heap->older) {
        pthread_mutex_lock(&heap->arena.lock);
        inherit_prepare(&own.inheritance, &heap->arena);
    }
    errno = saved_errno;
}

static void unlock_heaps(void)
{
    for (struct heap *heap = own.newest; heap; heap = heap->older)
        pthread_mutex_unlock(&heap->arena.lock);
    pthread_mutex_unlock(&own.lock);
}

static void resume_parent(void)
{
    const int saved_errno = errno;

    inherit_await_child(&own.inheritance);
    unlock_heaps();
    errno = saved_errno;
}

/* The child must neither hand out nor punch out its parent's pages. */
static void start_child(void)
{
    const int saved_errno = errno;

    for (struct heap *heap = own.newest; heap && !heap->inherited; heap = heap->older) {
        inherit_take(&own.inheritance, &heap->arena);
        heap->inherited = true;
    }
    own.resting = own.has_client;
    inherit_release_parent(&own.inheritance);
    unlock_heaps();
    errno = saved_errno;
}

/* Not pthread_once(): under libcail-heap.so, pthread_atfork() leads back here. */
struct heaps *heaps_own(void)
{
    static atomic_bool watching;

    if (!watching && !atomic_exchange(&watching, true))
        pthread_atfork(prepare_fork, resume_parent, start_child);
    return &own;
}

static struct arena_spec heap_spec(void)
{
    const struct page_policy pages = pages_read_policy();

    return (struct arena_spec){
        .name = "cail-heap",
        .least = MIB,
        /* malloc() refuses what the machine cannot hold. */
        .most = min_size(HEAP_BYTES_MAX, (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)getpagesize()),
        .cached_max = 32 * MIB,
        .mapped_max = SIZE_MAX,
        .extra_cache_max = 96 * MIB,
        .reserved = pages.strict,
        .dumped = true,
        .pages = pages,
    };
}

static int add_heap(struct heaps *heaps, struct error *err)
{
    const struct arena_spec spec = heap_spec();
    struct heap *heap = pages_map_private(sizeof(*heap));
    if (!heap)
        return error_set(err, -ENOMEM, NO_MEMORY_TEXT);

    int r = arena_init(&heap->arena, &spec, err);
    if (r != 0) {
        syscall(SYS_munmap, heap, sizeof(*heap));
        return r;
    }
    int moved = fcntl(heap->arena.fd, F_DUPFD_CLOEXEC, DESCRIPTOR_MIN);
    if (moved >= 0) {
        close(heap->arena.fd);
        heap->arena.fd = moved;
    }
    heap->older = heaps->newest;
    heaps->newest = heap;
    return 0;
}

static int find_current(struct heaps *heaps, struct arena **ret_arena, struct error *err)
{
    int cancellation, r = 0;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
    pthread_mutex_lock(&heaps->lock);
    if (!heaps->newest || !arena_has_descriptor(&heaps->newest->arena))
        r = add_heap(heaps, err);
    if (r == 0)
        *ret_arena = &heaps->newest->arena;
    pthread_mutex_unlock(&heaps->lock);
    pthread_setcancelstate(cancellation, NULL);
    return r;
}

int heaps_current(struct heaps *heaps, struct arena **ret_arena, struct error *err)
{
    heaps->has_client = true;
    heaps->resting = false;
    return find_current(heaps, ret_arena, err);
}

int heaps_take(struct heaps *heaps, struct block_request request, void **ret_memory,
               struct error *err)
{
    struct heap *heap = heaps->newest;
    struct arena *arena = heap ? &heap->arena : NULL;
    struct block block;

    int r = arena && !arena->abandoned ? arena_take(arena, request, &block, err) : -ENOMEM;
    if (r != 0 && (!arena || arena->abandoned)) {
        r = find_current(heaps, &arena, err);
        if (r == 0)
            r = arena_take(arena, request, &block, err);
    }
    if (r != 0)
        return r;
    arena_tend(arena);
    *ret_memory = block.address;
    return 0;
}

struct heap *heaps_find(struct heaps *heaps, const void *address, bool unasked,
                        struct block_state *ret_state)
{
    for (struct heap *heap = heaps->newest; heap; heap = heap->older)
        if (arena_inspect(&heap->arena, address, ret_state))
            return ret_state->unasked == unasked ? heap : NULL;
    return NULL;
}
