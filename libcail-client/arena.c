#include "libcail-client/arena.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "proto/sizes.h"

#define ALLOCATIONS_MAX 65536
/* Up to this much freed memory keeps its pages for the next allocations, as in malloc(). */
#define KEPT_BYTES_MAX (64 * MIB)

static size_t affordable_bytes(size_t least, size_t most)
{
    struct rlimit limit;

    /* A process also maps the arenas of all other ranks on its node. */
    if (getrlimit(RLIMIT_AS, &limit) == 0)
        most = min_size(most, max_size(least, limit.rlim_cur / 512));
    /* Growing a file past this raises SIGXFSZ. */
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0)
        most = min_size(most, limit.rlim_cur);
    return most / MIB * MIB;
}

int arena_init(struct arena *arena, const char *name, size_t first, size_t least, size_t most,
               struct error *err)
{
    size_t bytes = affordable_bytes(least, most);
    if (bytes < least)
        return error_set(err, -EFBIG, "shared memory needs \"ulimit -f\" of %zu MiB or more",
                         least / MIB);

    int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0)
        return error_set(err, -errno, "cannot create shared memory: %m; check \"ulimit -n\"");

    struct mapping mapping;
    int r;
    if (ftruncate(fd, (off_t)bytes) < 0 ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0)
        r = error_set(err, -errno, "cannot size and seal shared memory: %m");
    else
        r = mapping_init(&mapping, fd, bytes, err);
    if (r != 0) {
        close(fd);
        return r;
    }

    *arena = (struct arena){ .fd = fd, .mapping = mapping, .first = first, .backed = first };
    pthread_mutex_init(&arena->lock, NULL);
    return 0;
}

void arena_done(struct arena *arena)
{
    if (!arena->mapping.base)
        return;
    mapping_done(&arena->mapping);
    close(arena->fd);
    free(arena->used);
}

int arena_reserve(const struct arena *arena, size_t offset, size_t bytes, struct error *err)
{
    /* In steps, because a signal undoes a whole call, and a profiler's could do so for ever. */
    for (size_t done = 0; done < bytes; done += MIB) {
        off_t step = (off_t)min_size(MIB, bytes - done);
        if (TEMP_FAILURE_RETRY(fallocate(arena->fd, 0, (off_t)(offset + done), step)) < 0)
            return error_set(err, -ENOMEM,
                             "cannot reserve %zu KiB of shared memory: %m; raise the job's "
                             "memory limit",
                             bytes / 1024);
    }
    return 0;
}

static int make_room_in_table(struct arena *arena, struct error *err)
{
    if (arena->used_count < arena->used_capacity)
        return 0;
    if (arena->used_count == ALLOCATIONS_MAX)
        return error_set(err, -ENOMEM, "the limit of %d shared allocations is reached",
                         ALLOCATIONS_MAX);

    size_t capacity = max_size(16, arena->used_capacity * 2);
    struct extent *used = reallocarray(arena->used, capacity, sizeof(*used));
    if (!used)
        return error_set(err, -ENOMEM, "out of memory");
    arena->used = used;
    arena->used_capacity = capacity;
    return 0;
}

/* Under mlockall(). The last page is the least likely to have a lock of its own. */
static bool is_all_locked(const struct mapping *mapping)
{
    char *last = mapping->base + mapping->bytes - getpagesize();
    return msync(last, 1, MS_INVALIDATE) < 0 && errno == EBUSY;
}

/*
 * By madvise() and not through the descriptor: MPI libraries watch that call, and would otherwise
 * keep the old pages registered with an RDMA adapter.
 */
static void release_free_pages(struct arena *arena)
{
    size_t start = arena->first;
    bool locked = is_all_locked(&arena->mapping);

    for (size_t i = 0; i <= arena->used_count; i++) {
        struct extent next =
            i < arena->used_count ? arena->used[i] : (struct extent){ arena->mapping.bytes, 0 };
        if (start < next.offset) {
            /* A block that was freed while locked would stop the removal. */
            munlock(arena->mapping.base + start, next.offset - start);
            madvise(arena->mapping.base + start, next.offset - start, MADV_REMOVE);
            if (locked)
                mlock2(arena->mapping.base + start, next.offset - start, MLOCK_ONFAULT);
            arena->backed = min_size(arena->backed, start);
        }
        start = next.offset + next.bytes;
    }
    arena->kept = 0;
}

static int alloc_locked(struct arena *arena, size_t bytes, struct extent *ret_extent,
                        struct error *err)
{
    int r = make_room_in_table(arena, err);
    if (r < 0)
        return r;

    size_t offset = arena->first;
    size_t index = 0;
    for (; index < arena->used_count && arena->used[index].offset - offset < bytes; index++) {
        offset = arena->used[index].offset + arena->used[index].bytes;
        if (arena->used[index].offset <= arena->backed)
            arena->backed = max_size(arena->backed, offset);
    }
    if (bytes > arena->mapping.bytes - offset)
        return error_set(err, -ENOMEM, "no room for %zu KiB in %zu MiB of shared address space",
                         bytes / 1024, arena->mapping.bytes / MIB);

    size_t reused = offset < arena->backed ? min_size(bytes, arena->backed - offset) : 0;
    r = arena_reserve(arena, offset + reused, bytes - reused, err);
    if (r < 0) {
        release_free_pages(arena);
        return r;
    }
    arena->kept -= reused;
    if (offset <= arena->backed)
        arena->backed = max_size(arena->backed, offset + bytes);

    memmove(&arena->used[index + 1], &arena->used[index],
            (arena->used_count++ - index) * sizeof(*arena->used));
    *ret_extent = arena->used[index] = (struct extent){ offset, bytes };
    return 0;
}

int arena_alloc(struct arena *arena, size_t bytes, struct extent *ret_extent, struct error *err)
{
    bytes = round_up(min_size(max_size(bytes, 1), SIZE_MAX / 2), (size_t)getpagesize());
    pthread_mutex_lock(&arena->lock);
    int r = alloc_locked(arena, bytes, ret_extent, err);
    pthread_mutex_unlock(&arena->lock);
    return r;
}

static int compare_offsets(const void *a, const void *b)
{
    size_t left = ((const struct extent *)a)->offset;
    size_t right = ((const struct extent *)b)->offset;
    return (left > right) - (left < right);
}

int arena_free(struct arena *arena, size_t offset)
{
    pthread_mutex_lock(&arena->lock);
    struct extent *found = arena->used_count == 0
                               ? NULL
                               : bsearch(&(struct extent){ .offset = offset }, arena->used,
                                         arena->used_count, sizeof(*found), compare_offsets);
    if (found) {
        arena->kept += found->bytes;
        size_t later = --arena->used_count - (size_t)(found - arena->used);
        memmove(found, found + 1, later * sizeof(*found));
        if (arena->kept > KEPT_BYTES_MAX)
            release_free_pages(arena);
    }
    pthread_mutex_unlock(&arena->lock);
    return found ? 0 : -EINVAL;
}
