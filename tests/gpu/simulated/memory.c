/* Allocations and IPC handles, and which memory a kernel or a copy may use. */
#include <string.h>
#include <unistd.h>

#include "tests/gpu/simulated/driver.h"
#include "tests/gpu/simulated/regions.h"

/* NOLINTBEGIN(misc-unused-parameters) */

#define ALLOCATION_MAX ((size_t)80 << 30)

static char *forbid(const char *why)
{
    context_fault(why);
    return NULL;
}

static char *contents(const struct region *region, uint64_t address, size_t bytes)
{
    size_t offset = address - (uintptr_t)region->address;

    if (bytes > region->bytes - offset)
        return forbid("an access past the end of an allocation");
    if (region_freed_by_owner(region))
        return forbid("an access to memory that its owner has freed");
    if (region->kind == REGION_RESERVED && !vmm_is_granted(~0U, address, bytes))
        return forbid("an access to addresses that are only reserved");
    return region->contents + offset;
}

/*
 * A handle is mapped "into the current device address space". Peer access covers "allocations from
 * peerContext", which promises nothing for a pool's memory or for what that context has opened.
 */
static bool is_mapped_for(const struct region *region, int gpu)
{
    switch (region->kind) {
    case REGION_EXPORTABLE:
        return region->context == gpu || context_has_enabled_peer(gpu, region->context);
    case REGION_IMPORTED:
    case REGION_OPAQUE:
        return region->context == gpu;
    default:
        return true;
    }
}

char *simulated_kernel_access(int gpu, uint64_t address, size_t bytes)
{
    struct region region;

    if (!region_find((void *)address, &region))
        return forbid("a kernel used memory that is neither mapped nor registered");
    if (region.kind == REGION_RESERVED ? !vmm_is_granted(1U << gpu, address, bytes)
                                       : !is_mapped_for(&region, gpu))
        return forbid("a kernel used memory that is mapped only for another GPU");
    return contents(&region, address, bytes);
}

/* With unified addresses a copy can use any memory of the process. */
char *copy_access(uint64_t address, size_t bytes)
{
    struct region region;
    return region_find((void *)address, &region) ? contents(&region, address, bytes)
                                                 : (char *)address;
}

static CUresult allocate(CUdeviceptr *ret_address, enum region_kind kind, size_t bytes)
{
    int gpu;
    CUresult r = context_current(&gpu);

    if (r == CUDA_SUCCESS && bytes > ALLOCATION_MAX)
        r = CUDA_ERROR_OUT_OF_MEMORY;
    if (r == CUDA_SUCCESS)
        *ret_address = (CUdeviceptr)region_new(kind, gpu, bytes);
    return r;
}

/* Drop what begins at @address, if it is of one of the @kinds. */
static CUresult release(CUdeviceptr address, unsigned kinds)
{
    struct region region;
    int gpu;
    CUresult r = context_current(&gpu);

    if (r != CUDA_SUCCESS)
        return r;
    if (!region_find((void *)address, &region) || (CUdeviceptr)region.address != address ||
        !(kinds >> region.kind & 1) || (region.kind == REGION_IMPORTED && region.context != gpu))
        return CUDA_ERROR_INVALID_VALUE;
    region_free(region.address);
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *dptr, size_t bytesize)
{
    return allocate(dptr, REGION_EXPORTABLE, bytesize);
}

CUresult cuMemAllocHost(void **pp, size_t bytesize)
{
    CUdeviceptr address = 0;
    CUresult r = allocate(&address, REGION_PINNED, bytesize);
    *pp = (void *)address;
    return r;
}

CUresult cuMemAllocManaged(CUdeviceptr *dptr, size_t bytesize, unsigned flags)
{
    return allocate(dptr, REGION_MANAGED, bytesize);
}

CUresult cuMemAllocAsync(CUdeviceptr *dptr, size_t bytesize, CUstream hStream)
{
    return allocate(dptr, REGION_OPAQUE, bytesize);
}

CUresult cuMemFree(CUdeviceptr dptr)
{
    return release(dptr, 1U << REGION_EXPORTABLE | 1U << REGION_MANAGED | 1U << REGION_OPAQUE);
}

CUresult cuMemFreeHost(void *p)
{
    return release((CUdeviceptr)p, 1U << REGION_PINNED);
}

/* With unified addresses, every registration is portable and mapped. */
CUresult cuMemHostRegister(void *p, size_t bytesize, unsigned Flags)
{
    struct region other;
    int gpu;
    CUresult r = context_current(&gpu);

    if (r != CUDA_SUCCESS)
        return r;
    if (region_find(p, &other) || region_find((char *)p + bytesize - 1, &other))
        return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
    region_register(gpu, p, bytesize);
    return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *p)
{
    CUresult r = release((CUdeviceptr)p, 1U << REGION_REGISTERED);
    return r == CUDA_ERROR_INVALID_VALUE ? CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED : r;
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *pHandle, CUdeviceptr dptr)
{
    struct region region;
    int gpu;

    if (!region_find((void *)dptr, &region) || region.kind != REGION_EXPORTABLE)
        return CUDA_ERROR_INVALID_VALUE;
    memcpy(memset(pHandle, 0, sizeof(*pHandle)), &region.handle, sizeof(region.handle));
    return context_current(&gpu);
}

/* The memory's GPU need not be visible to this process, but must be this one or its peer. */
CUresult cuIpcOpenMemHandle(CUdeviceptr *pdptr, CUipcMemHandle handle, unsigned Flags)
{
    struct region_handle named;
    int gpu;
    CUresult r = context_current(&gpu);

    memcpy(&named, &handle, sizeof(named));
    if (r != CUDA_SUCCESS)
        return r;
    if (Flags != CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS || named.inode == 0)
        return CUDA_ERROR_INVALID_VALUE;
    if (named.pid == getpid())
        return CUDA_ERROR_INVALID_CONTEXT;
    r = named.gpu == gpu ? CUDA_SUCCESS : context_check_peer(gpu, named.gpu);
    if (r != CUDA_SUCCESS)
        return r;
    *pdptr = (CUdeviceptr)region_open(gpu, &named);
    return *pdptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr dptr)
{
    return release(dptr, 1U << REGION_IMPORTED);
}

CUresult cuMemGetAddressRange(CUdeviceptr *pbase, size_t *psize, CUdeviceptr dptr)
{
    struct region region;
    int gpu;

    if (!region_find((void *)dptr, &region))
        return CUDA_ERROR_NOT_FOUND;
    *pbase = (CUdeviceptr)region.address;
    *psize = region.bytes;
    return context_current(&gpu);
}

static void describe(const struct region *region, CUpointer_attribute attribute, void *value)
{
    bool on_host = region->kind == REGION_PINNED || region->kind == REGION_REGISTERED;

    if (attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
        *(unsigned *)value = on_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
    else if (attribute == CU_POINTER_ATTRIBUTE_IS_MANAGED)
        *(bool *)value = region->kind == REGION_MANAGED;
    else if (attribute == CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE)
        *(bool *)value = region->kind == REGION_EXPORTABLE;
    else if (attribute == CU_POINTER_ATTRIBUTE_CONTEXT)
        *(void **)value = region->kind == REGION_OPAQUE ? NULL : context_on(region->context);
    else if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
        *(int *)value = ordinal_of(region->handle.gpu);
    else if (attribute == CU_POINTER_ATTRIBUTE_BUFFER_ID)
        *(uint64_t *)value = region->id;
    else if (attribute == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR)
        *(void **)value = region->address;
    else if (attribute == CU_POINTER_ATTRIBUTE_RANGE_SIZE)
        *(size_t *)value = region->bytes;
}

CUresult cuPointerGetAttributes(unsigned numAttributes, CUpointer_attribute *attributes,
                                void **data, CUdeviceptr ptr)
{
    struct region region;

    forbid_in_callback();
    if (!region_find((void *)ptr, &region))
        return CUDA_SUCCESS;
    for (unsigned i = 0; i < numAttributes; i++) {
        if (region.kind == REGION_RESERVED &&
            attributes[i] != CU_POINTER_ATTRIBUTE_RANGE_START_ADDR &&
            attributes[i] != CU_POINTER_ATTRIBUTE_RANGE_SIZE)
            vmm_describe(ptr, attributes[i], data[i]);
        else
            describe(&region, attributes[i], data[i]);
    }
    return CUDA_SUCCESS;
}

/* NOLINTEND(misc-unused-parameters) */
