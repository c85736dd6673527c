/* Every kind of memory that an application can pass. */
#include <stdlib.h>
#include <string.h>

#include "tests/gpu/job.h"

#define VMM_GRANULE ((size_t)2 << 20)

static size_t whole_granules(size_t bytes)
{
    return (bytes + VMM_GRANULE - 1) / VMM_GRANULE * VMM_GRANULE;
}

/* The daemon can map that of the odd ranks. */
static CUdeviceptr vmm_new(size_t bytes)
{
    CUmemLocation gpu = { .type = CU_MEM_LOCATION_TYPE_DEVICE };
    CU(cuCtxGetDevice(&gpu.id));
    const CUmemAllocationProp properties = {
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .requestedHandleTypes = rank % 2 ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : 0,
        .location = gpu
    };
    const CUmemAccessDesc access = { gpu, CU_MEM_ACCESS_FLAGS_PROT_READWRITE };
    CUmemGenericAllocationHandle memory;
    CUdeviceptr address;

    CU(cuMemCreate(&memory, bytes, &properties, 0));
    CU(cuMemAddressReserve(&address, bytes, 0, 0, 0));
    CU(cuMemMap(address, bytes, 0, memory, 0));
    CU(cuMemRelease(memory));
    CU(cuMemSetAccess(address, bytes, &access, 1));
    return address;
}

struct buffer buffer_new(enum kind kind, size_t bytes)
{
    CUdeviceptr address = 0;
    void *host = NULL;

    if (kind == KIND_HOST)
        host = host_alloc(bytes);
    else if (kind == KIND_SHARED)
        MPI_Alloc_mem((MPI_Aint)bytes, MPI_INFO_NULL, &host);
    else if (kind == KIND_PINNED)
        CU(cuMemAllocHost(&host, bytes));
    else if (kind == KIND_DEVICE)
        CU(cuMemAlloc(&address, bytes));
    else if (kind == KIND_MANAGED)
        CU(cuMemAllocManaged(&address, bytes, CU_MEM_ATTACH_GLOBAL));
    else if (kind == KIND_POOL)
        CU(cuMemAllocAsync(&address, bytes, NULL));
    else
        address = vmm_new(whole_granules(bytes));
    return (struct buffer){ kind, host ? host : (void *)address, bytes };
}

void buffer_free(struct buffer *buffer)
{
    CUdeviceptr address = (CUdeviceptr)buffer->data;

    if (buffer->kind == KIND_HOST) {
        free(buffer->data);
    } else if (buffer->kind == KIND_SHARED) {
        MPI_Free_mem(buffer->data);
    } else if (buffer->kind == KIND_PINNED) {
        CU(cuMemFreeHost(buffer->data));
    } else if (buffer->kind == KIND_VMM) {
        CU(cuMemUnmap(address, whole_granules(buffer->bytes)));
        CU(cuMemAddressFree(address, whole_granules(buffer->bytes)));
    } else {
        CU(cuMemFree(address));
    }
}

void copy(void *to, const void *from, size_t bytes)
{
    if (bytes == 0)
        return;
    CU(cuMemcpyAsync((CUdeviceptr)to, (CUdeviceptr)from, bytes, NULL));
    CU(cuStreamSynchronize(NULL));
}

void require_bytes(const void *memory, const void *expected, size_t bytes, const char *what)
{
    unsigned char *got = host_alloc(bytes ?: 1);
    const unsigned char *wanted = expected;

    copy(got, memory, bytes);
    if (memcmp(got, wanted, bytes) != 0)
        for (size_t i = 0; i < bytes; i++)
            require(got[i] == wanted[i], "%s: byte %zu of %zu is %u, not %u", what, i, bytes,
                    got[i], wanted[i]);
    free(got);
}
