/* The module's table, and the memory that a context can be given. */
#include <string.h>

#include "cuda/context.h"

static bool can_access_peer(struct context *context, struct context *peer)
{
    int can;
    return cudaDeviceCanAccessPeer(&can, context->ordinal, peer->ordinal) == cudaSuccess && can;
}

static int map(struct context *context, const uint8_t handle[64], char **ret_address,
               size_t *ret_bytes, struct error *err)
{
    cudaIpcMemHandle_t ipc;
    memcpy(&ipc, handle, sizeof(ipc));

    void *address = NULL;
    cudaError_t status = cudaSetDevice(context->ordinal);
    if (status == cudaSuccess)
        status = cudaIpcOpenMemHandle(&address, ipc, cudaIpcMemLazyEnablePeerAccess);
    if (status != cudaSuccess)
        return context_check(context, status, "open a CUDA IPC handle", err);

    CUdeviceptr base;
    size_t bytes;
    CUresult result = context->address_range(&base, &bytes, (uintptr_t)address);
    if (result != CUDA_SUCCESS) {
        cudaIpcCloseMemHandle(address);
        return context_check(context, (cudaError_t)result, "measure a device allocation", err);
    }
    *ret_address = address;
    *ret_bytes = base + bytes - (uintptr_t)address;
    return 0;
}

static int unmap(struct context *context, char *address, struct error *err)
{
    return stream_wait(context, err)
               ?: context_check(context, cudaIpcCloseMemHandle(address), "close a CUDA IPC handle",
                                err);
}

static int register_host(struct context *context, void *base, size_t bytes, struct error *err)
{
    cudaError_t status = cudaSetDevice(context->ordinal);
    if (status == cudaSuccess)
        status = cudaHostRegister(base, bytes, cudaHostRegisterPortable | cudaHostRegisterMapped);
    return context_check(context, status, "pin host memory for the GPU", err);
}

static int unregister_host(struct context *context, void *base, struct error *err)
{
    cudaError_t status = cudaSetDevice(context->ordinal);
    if (status == cudaSuccess)
        status = cudaHostUnregister(base);
    return context_check(context, status, "unpin host memory", err);
}

static int allocate(struct context *context, size_t bytes, char **ret_address, struct error *err)
{
    cudaError_t status = cudaSetDevice(context->ordinal);
    if (status == cudaSuccess)
        status =
            cudaMallocFromPoolAsync((void **)ret_address, bytes, context->pool, context->stream);
    return context_check(context, status, "allocate device memory", err);
}

static int release(struct context *context, char *address, struct error *err)
{
    cudaError_t status = cudaSetDevice(context->ordinal);
    if (status == cudaSuccess)
        status = cudaFreeAsync(address, context->stream);
    return context_check(context, status, "free device memory", err);
}

__attribute__((visibility("default"))) const struct cuda_module cail_cuda_module = {
    .version = CUDA_MODULE_VERSION,
    .open = context_open,
    .close = context_close,
    .can_access_peer = can_access_peer,
    .map = map,
    .unmap = unmap,
    .vmm_reserve = vmm_reserve,
    .vmm_map = vmm_map,
    .vmm_free = vmm_free,
    .vmm_grant = vmm_grant,
    .wait = stream_wait,
    .register_host = register_host,
    .unregister_host = unregister_host,
    .allocate = allocate,
    .release = release,
    .reduce = stream_reduce,
    .copy = stream_copy,
    .transpose = stream_transpose,
    .mark = stream_mark,
    .reached = stream_reached,
};
