/*
 * Virtual memory management. A physical allocation is a memfd with a trailer, and is mapped over
 * the contents of a reserved region. Neither belongs to a context.
 */
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/queue.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/gpu/simulated/driver.h"
#include "tests/gpu/simulated/machine.h"
#include "tests/gpu/simulated/regions.h"

/* NOLINTBEGIN(misc-unused-parameters) */

#define GRANULE ((size_t)2 << 20)

struct trailer {
    int gpu;
    CUmemAllocationHandleType types;
};

struct physical {
    int fd;
    size_t bytes;
    uint64_t id;
    struct trailer trailer;
    unsigned references; /* handles and mappings */
};

struct part {
    LIST_ENTRY(part) link;
    CUdeviceptr address;
    struct physical *physical;
    uint64_t id;
    unsigned granted; /* a bit for each GPU */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, part) parts;
static _Atomic uint64_t ids = UINT64_C(1) << 32;

/* With the lock, as are the next two. */
static struct part *part_at(CUdeviceptr address)
{
    struct part *part;
    LIST_FOREACH(part, &parts, link)
        if (address - part->address < part->physical->bytes)
            break;
    return part;
}

static bool is_whole_parts(CUdeviceptr address, size_t bytes)
{
    const CUdeviceptr end = address + bytes;

    for (const struct part *part; address < end; address += part->physical->bytes)
        if (!(part = part_at(address)) || part->address != address)
            return false;
    return bytes > 0 && address == end;
}

static void unref(struct physical *physical)
{
    if (--physical->references == 0) {
        close(physical->fd);
        free(physical);
    }
}

static CUresult adopt(int fd, size_t bytes, struct trailer trailer,
                      CUmemGenericAllocationHandle *ret_handle)
{
    struct physical *physical = malloc(sizeof(*physical));

    if (!physical)
        abort();
    *physical = (struct physical){ fd, bytes, ++ids, trailer, 1 };
    *ret_handle = (uintptr_t)physical;
    return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                     const CUmemAllocationProp *prop, unsigned long long flags)
{
    const struct trailer trailer = { gpu_of(prop->location.id), prop->requestedHandleTypes };

    if (size == 0 || size % GRANULE != 0)
        return CUDA_ERROR_INVALID_VALUE;
    int fd = memfd_create("simulated-gpu", MFD_CLOEXEC);
    if (fd < 0 || pwrite(fd, &trailer, sizeof(trailer), (off_t)size) < 0)
        abort();
    return adopt(fd, size, trailer, handle);
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    pthread_mutex_lock(&lock);
    unref((struct physical *)handle);
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *addr)
{
    forbid_in_callback();
    pthread_mutex_lock(&lock);
    const struct part *part = part_at((CUdeviceptr)addr);
    if (part) {
        part->physical->references++;
        *handle = (uintptr_t)part->physical;
    }
    pthread_mutex_unlock(&lock);
    return part ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemExportToShareableHandle(void *shareableHandle, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType handleType,
                                      unsigned long long flags)
{
    const struct physical *physical = (struct physical *)handle;

    if (handleType != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR ||
        !(physical->trailer.types & handleType))
        return CUDA_ERROR_INVALID_VALUE;
    *(int *)shareableHandle = fcntl(physical->fd, F_DUPFD_CLOEXEC, 0);
    return *(int *)shareableHandle < 0 ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *osHandle,
                                        CUmemAllocationHandleType shHandleType)
{
    const int fd = (int)(uintptr_t)osHandle;
    struct trailer trailer;
    struct stat file;

    if (fstat(fd, &file) < 0 || (size_t)file.st_size % GRANULE != sizeof(trailer))
        return CUDA_ERROR_INVALID_VALUE;
    const size_t bytes = (size_t)file.st_size - sizeof(trailer);
    if (pread(fd, &trailer, sizeof(trailer), (off_t)bytes) < 0 || ordinal_of(trailer.gpu) < 0)
        return CUDA_ERROR_INVALID_DEVICE;
    return adopt(fcntl(fd, F_DUPFD_CLOEXEC, 0), bytes, trailer, handle);
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *prop,
                                                CUmemGenericAllocationHandle handle)
{
    const struct trailer *trailer = &((struct physical *)handle)->trailer;

    *prop = (CUmemAllocationProp){
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .requestedHandleTypes = trailer->types,
        .location = { CU_MEM_LOCATION_TYPE_DEVICE, ordinal_of(trailer->gpu) },
    };
    return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *ptr, size_t size, size_t alignment, CUdeviceptr addr,
                             unsigned long long flags)
{
    if (size == 0 || size % GRANULE != 0)
        return CUDA_ERROR_INVALID_VALUE;
    *ptr = (CUdeviceptr)region_new(REGION_RESERVED, -1, size);
    return CUDA_SUCCESS;
}

/* Where the bytes of a range are, or NULL if it is not within one reservation. */
static char *reserved_contents(CUdeviceptr address, size_t bytes)
{
    struct region region;

    if (!region_find((void *)address, &region) || region.kind != REGION_RESERVED)
        return NULL;
    const size_t offset = address - (CUdeviceptr)region.address;
    return bytes <= region.bytes - offset ? region.contents + offset : NULL;
}

/* With the lock. */
static bool is_vacant(CUdeviceptr address, size_t bytes)
{
    for (size_t offset = 0; offset < bytes; offset += GRANULE)
        if (part_at(address + offset))
            return false;
    return true;
}

CUresult cuMemAddressFree(CUdeviceptr ptr, size_t size)
{
    struct region region;

    pthread_mutex_lock(&lock);
    const bool valid = region_find((void *)ptr, &region) && region.kind == REGION_RESERVED &&
                       (CUdeviceptr)region.address == ptr && region.bytes == size &&
                       is_vacant(ptr, size);
    pthread_mutex_unlock(&lock);
    if (valid)
        region_free(region.address);
    return valid ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemMap(CUdeviceptr ptr, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags)
{
    struct physical *physical = (struct physical *)handle;
    char *contents = reserved_contents(ptr, size);

    pthread_mutex_lock(&lock);
    const bool valid = contents && offset == 0 && size == physical->bytes && is_vacant(ptr, size);
    if (valid) {
        struct part *part = malloc(sizeof(*part));
        if (!part || mmap(contents, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
                          physical->fd, 0) == MAP_FAILED)
            abort();
        *part = (struct part){ .address = ptr, .physical = physical, .id = ++ids };
        physical->references++;
        LIST_INSERT_HEAD(&parts, part, link);
    }
    pthread_mutex_unlock(&lock);
    return valid ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemUnmap(CUdeviceptr ptr, size_t size)
{
    char *contents = reserved_contents(ptr, size);

    pthread_mutex_lock(&lock);
    const bool valid = contents && is_whole_parts(ptr, size);
    for (struct part *part = LIST_FIRST(&parts), *next; valid && part; part = next) {
        next = LIST_NEXT(part, link);
        if (part->address - ptr < size) {
            LIST_REMOVE(part, link);
            unref(part->physical);
            free(part);
        }
    }
    pthread_mutex_unlock(&lock);
    if (!valid)
        return CUDA_ERROR_INVALID_VALUE;
    if (mmap(contents, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) ==
        MAP_FAILED)
        abort();
    return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr ptr, size_t size, const CUmemAccessDesc *desc, size_t count)
{
    const int gpu = gpu_of(desc->location.id);
    struct part *part;

    pthread_mutex_lock(&lock);
    CUresult r = count == 1 && is_whole_parts(ptr, size) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    LIST_FOREACH(part, &parts, link) {
        const int owner = part->physical->trailer.gpu;
        if (r != CUDA_SUCCESS || part->address - ptr >= size)
            continue;
        if (owner == gpu || machine_peers(gpu, owner))
            part->granted |= 1U << gpu;
        else
            r = CUDA_ERROR_INVALID_DEVICE;
    }
    pthread_mutex_unlock(&lock);
    return r;
}

bool vmm_is_granted(unsigned gpus, uint64_t address, size_t bytes)
{
    const uint64_t end = address + bytes;
    const struct part *part;

    pthread_mutex_lock(&lock);
    while (address < end && (part = part_at(address)) && (part->granted & gpus))
        address = part->address + part->physical->bytes;
    pthread_mutex_unlock(&lock);
    return address >= end;
}

/* As on a real driver, the range is the reservation and the mapping is the part. */
static void describe(const struct part *part, CUpointer_attribute attribute, void *value)
{
    if (attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
        *(unsigned *)value = CU_MEMORYTYPE_DEVICE;
    else if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
        *(int *)value = ordinal_of(part->physical->trailer.gpu);
    else if (attribute == CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES)
        *(unsigned *)value = part->physical->trailer.types;
    else if (attribute == CU_POINTER_ATTRIBUTE_BUFFER_ID)
        *(uint64_t *)value = part->id;
    else if (attribute == CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID)
        *(uint64_t *)value = part->physical->id;
    else if (attribute == CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR)
        *(CUdeviceptr *)value = part->address;
    else if (attribute == CU_POINTER_ATTRIBUTE_MAPPING_SIZE)
        *(size_t *)value = part->physical->bytes;
}

void vmm_describe(uint64_t address, CUpointer_attribute attribute, void *value)
{
    pthread_mutex_lock(&lock);
    const struct part *part = part_at(address);
    if (part)
        describe(part, attribute, value);
    pthread_mutex_unlock(&lock);
}

/* NOLINTEND(misc-unused-parameters) */
