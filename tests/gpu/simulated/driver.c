/* A libcuda.so.1 with one simulated GPU: the calls that the client and tests/gpu/job make. */
#include <cuda.h>
#include <string.h>
#include <unistd.h>

#include "tests/gpu/simulated/memory.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

#define SUCCEEDS(declaration)                                                                      \
    CUresult declaration                                                                           \
    {                                                                                              \
        return CUDA_SUCCESS;                                                                       \
    }

static char the_context;
static _Thread_local unsigned depth; /* of the thread's stack of contexts */

static CUresult in_context(void)
{
    return depth ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

SUCCEEDS(cuInit(unsigned Flags))
SUCCEEDS(cuDevicePrimaryCtxRelease(CUdevice dev))
SUCCEEDS(cuGetErrorString(CUresult error, const char **pStr))
SUCCEEDS(cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                     const CUmemAllocationProp *prop, unsigned long long flags))
SUCCEEDS(cuMemMap(CUdeviceptr ptr, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags))
SUCCEEDS(cuMemRelease(CUmemGenericAllocationHandle handle))
SUCCEEDS(cuMemSetAccess(CUdeviceptr ptr, size_t size, const CUmemAccessDesc *desc, size_t count))
SUCCEEDS(cuMemUnmap(CUdeviceptr ptr, size_t size))

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev)
{
    (void)attrib, (void)dev;
    *pi = 0;
    return CUDA_SUCCESS;
}

CUresult cuMemHostRegister(void *p, size_t bytesize, unsigned Flags)
{
    (void)p, (void)bytesize, (void)Flags;
    return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice dev)
{
    *uuid = (CUuuid){ "simulated" };
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev)
{
    *pctx = (CUcontext)&the_context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext ctx)
{
    depth++;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *pctx)
{
    depth--;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *pctx)
{
    *pctx = depth ? (CUcontext)&the_context : NULL;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    *device = 0;
    return in_context();
}

CUresult cuStreamSynchronize(CUstream hStream)
{
    return in_context();
}

static CUresult allocate(CUdeviceptr *ret_address, enum region_kind kind, size_t bytes)
{
    *ret_address = (CUdeviceptr)region_new(kind, bytes);
    return in_context();
}

CUresult cuMemAlloc(CUdeviceptr *dptr, size_t bytesize)
{
    return allocate(dptr, REGION_EXPORTABLE, bytesize);
}

CUresult cuMemAllocHost(void **pp, size_t bytesize)
{
    *pp = region_new(REGION_PINNED, bytesize);
    return in_context();
}

CUresult cuMemAllocManaged(CUdeviceptr *dptr, size_t bytesize, unsigned flags)
{
    return allocate(dptr, REGION_MANAGED, bytesize);
}

CUresult cuMemAllocAsync(CUdeviceptr *dptr, size_t bytesize, CUstream hStream)
{
    return allocate(dptr, REGION_OPAQUE, bytesize);
}

CUresult cuMemAddressReserve(CUdeviceptr *ptr, size_t size, size_t alignment, CUdeviceptr addr,
                             unsigned long long flags)
{
    return allocate(ptr, REGION_OPAQUE, size);
}

CUresult cuMemFree(CUdeviceptr dptr)
{
    region_free((void *)dptr);
    return in_context();
}

CUresult cuMemFreeHost(void *p)
{
    return cuMemFree((CUdeviceptr)p);
}

CUresult cuMemAddressFree(CUdeviceptr ptr, size_t size)
{
    return cuMemFree(ptr);
}

CUresult cuMemsetD32(CUdeviceptr dstDevice, unsigned ui, size_t N)
{
    unsigned *words = (unsigned *)region_contents((void *)dstDevice, N * sizeof(ui), false);
    for (size_t i = 0; i < N; i++)
        words[i] = ui;
    return in_context();
}

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount, CUstream hStream)
{
    memcpy(region_contents((void *)dst, ByteCount, true),
           region_contents((void *)src, ByteCount, true), ByteCount);
    return in_context();
}

CUresult cuMemcpy2DUnaligned(const CUDA_MEMCPY2D *pCopy)
{
    for (size_t i = 0; i < pCopy->Height; i++)
        cuMemcpyAsync(pCopy->dstDevice + i * pCopy->dstPitch,
                      pCopy->srcDevice + i * pCopy->srcPitch, pCopy->WidthInBytes, NULL);
    return in_context();
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *pHandle, CUdeviceptr dptr)
{
    struct region region;
    if (!region_find((void *)dptr, &region) || region.kind != REGION_EXPORTABLE)
        return CUDA_ERROR_INVALID_VALUE;
    const struct simulated_handle handle = { getpid(), region.fd };
    memcpy(pHandle, &handle, sizeof(handle));
    return in_context();
}

static void describe(const struct region *region, CUpointer_attribute attribute, void *value)
{
    if (attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
        *(unsigned *)value =
            region->kind == REGION_PINNED ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
    else if (attribute == CU_POINTER_ATTRIBUTE_IS_MANAGED)
        *(bool *)value = region->kind == REGION_MANAGED;
    else if (attribute == CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE)
        *(bool *)value = region->kind == REGION_EXPORTABLE;
    else if (attribute == CU_POINTER_ATTRIBUTE_CONTEXT)
        *(void **)value = region->kind == REGION_OPAQUE ? NULL : &the_context;
    else if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
        *(int *)value = 0;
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
    if (region_find((void *)ptr, &region))
        for (unsigned i = 0; i < numAttributes; i++)
            describe(&region, attributes[i], data[i]);
    return CUDA_SUCCESS;
}

/* NOLINTEND(misc-unused-parameters) */
