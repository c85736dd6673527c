#include "proto/shm/segment.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

static int refuse_mapping(size_t bytes, struct error *err)
{
    return error_set(err, -errno,
                     "cannot map %zu KiB of shared memory: %m; check \"ulimit -%c\" and "
                     "vm.max_map_count",
                     bytes / KIB, errno == EAGAIN ? 'l' : 'v');
}

/*
 * Where @part can be mapped with huge pages, which need an address and an offset that agree; or
 * NULL. It is only a hint, so another thread may take the place meanwhile.
 */
static void *place_for(struct extent part)
{
    const size_t bytes = part.bytes + HUGE_PAGE_BYTES;

    if (part.bytes < HUGE_PAGE_BYTES)
        return NULL;
    char *room = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (room == MAP_FAILED)
        return NULL;
    munmap(room, bytes);
    return room + (part.offset - (uintptr_t)room) % HUGE_PAGE_BYTES;
}

int mapping_init(struct mapping *mapping, int fd, struct extent part, struct error *err)
{
    size_t bytes = part.bytes;
    /* Closed at first, or mlockall(MCL_FUTURE) would fill it. */
    struct mapping made = { mmap(place_for(part), bytes, PROT_NONE, MAP_SHARED | MAP_NORESERVE, fd,
                                 (off_t)part.offset),
                            bytes };
    if (made.base == MAP_FAILED)
        return refuse_mapping(bytes, err);
    if (mprotect(made.base, bytes, PROT_READ | PROT_WRITE) < 0) {
        int r = refuse_mapping(bytes, err);
        mapping_done(&made);
        return r;
    }
    madvise(made.base, bytes, MADV_DONTDUMP);
    *mapping = made;
    return 0;
}

void mapping_done(struct mapping *mapping)
{
    if (mapping->base)
        munmap(mapping->base, mapping->bytes);
    *mapping = (struct mapping){ 0 };
}

static int map_sealed(struct mapping *mapping, int fd, size_t least, size_t most, struct error *err)
{
    const int needed = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;
    int seals = fcntl(fd, F_GET_SEALS);
    struct statfs filesystem;
    struct stat status;

    /* Not hugetlbfs, where touching a hole can raise SIGBUS. */
    if (seals < 0 || (seals & needed) != needed || fstatfs(fd, &filesystem) < 0 ||
        filesystem.f_type != TMPFS_MAGIC || fstat(fd, &status) < 0)
        return error_set(err, -EINVAL, "shared memory must be a memfd sealed against resizing");
    if ((size_t)status.st_size < least || (size_t)status.st_size > most)
        return error_set(err, -EINVAL, "a memfd has %zu bytes; expected %zu to %zu",
                         (size_t)status.st_size, least, most);
    return mapping_init(mapping, fd, (struct extent){ 0, (size_t)status.st_size }, err);
}

int shared_memory_map(struct shared_memory *memory, int segment_fd, int heap_fd, struct error *err)
{
    *memory = (struct shared_memory){ 0 };
    int r = map_sealed(&memory->segment, segment_fd, SEGMENT_BYTES_MIN, SEGMENT_BYTES_MAX, err);
    if (r == 0)
        r = map_sealed(&memory->heap, heap_fd, 1, HEAP_BYTES_MAX, err);
    if (r < 0)
        shared_memory_done(memory);
    return r;
}

void shared_memory_done(struct shared_memory *memory)
{
    mapping_done(&memory->segment);
    mapping_done(&memory->heap);
}
