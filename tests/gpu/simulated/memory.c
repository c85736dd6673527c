#include "tests/gpu/simulated/memory.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define REGIONS_MAX 4096

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct region regions[REGIONS_MAX];
static size_t region_count;
static uint64_t ids;

static void insist(bool holds, const char *problem)
{
    if (!holds) {
        fprintf(stderr, "simulated GPU: %s\n", problem);
        abort();
    }
}

static void add(struct region region)
{
    pthread_mutex_lock(&lock);
    insist(region_count < REGIONS_MAX, "too many allocations");
    region.id = ++ids;
    regions[region_count++] = region;
    pthread_mutex_unlock(&lock);
}

static char *map_file(enum region_kind kind, int fd, size_t bytes)
{
    char *contents = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    char *address = kind == REGION_PINNED || kind == REGION_MANAGED
                        ? contents
                        : mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    insist(contents != MAP_FAILED && address != MAP_FAILED, "out of address space");
    add((struct region){ kind, address, contents, bytes, .fd = fd });
    return address;
}

char *region_new(enum region_kind kind, size_t bytes)
{
    int fd = memfd_create("simulated-gpu", MFD_CLOEXEC);
    insist(fd >= 0 && ftruncate(fd, (off_t)bytes) == 0, "out of memory");
    return map_file(kind, fd, bytes);
}

char *region_open(const struct simulated_handle *handle)
{
    char path[64];
    snprintf(path, sizeof(path), "/proc/%d/fd/%d", handle->pid, handle->fd);
    int fd = open(path, O_RDWR | O_CLOEXEC);
    return fd < 0 ? NULL : map_file(REGION_OPAQUE, fd, (size_t)lseek(fd, 0, SEEK_END));
}

void region_register(void *base, size_t bytes)
{
    struct region other;
    insist(!region_find(base, &other) && !region_find((char *)base + bytes - 1, &other),
           "memory is registered twice");
    add((struct region){ REGION_PINNED, base, base, bytes, .fd = -1 });
}

static bool look_up(const char *address, bool take, struct region *ret_region)
{
    bool found = false;

    pthread_mutex_lock(&lock);
    for (struct region *r = regions; !found && r < regions + region_count; r++) {
        found = (uintptr_t)address - (uintptr_t)r->address < r->bytes;
        if (found)
            *ret_region = *r;
        if (found && take)
            *r = regions[--region_count];
    }
    pthread_mutex_unlock(&lock);
    return found;
}

bool region_find(const void *address, struct region *ret_region)
{
    return look_up(address, false, ret_region);
}

void region_free(const void *address)
{
    struct region region;
    insist(look_up(address, true, &region), "freeing what is not allocated");
    if (region.fd < 0)
        return;
    if (region.address != region.contents)
        munmap(region.address, region.bytes);
    munmap(region.contents, region.bytes);
    close(region.fd);
}

void regions_forget_registered(void)
{
    pthread_mutex_lock(&lock);
    for (size_t i = region_count; i-- > 0;)
        if (regions[i].fd < 0)
            regions[i] = regions[--region_count];
    pthread_mutex_unlock(&lock);
}

char *region_contents(const void *address, size_t bytes, bool any_host)
{
    struct region region;
    if (!region_find(address, &region)) {
        insist(any_host, "access to memory that is neither mapped nor registered");
        return (char *)address;
    }
    size_t offset = (size_t)((const char *)address - region.address);
    insist(bytes <= region.bytes - offset, "access past the end of an allocation");
    return region.contents + offset;
}
