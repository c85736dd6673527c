/* Devices, their primary contexts, and peer access between those. */
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "tests/gpu/simulated/driver.h"
#include "tests/gpu/simulated/machine.h"
#include "tests/gpu/simulated/regions.h"

/* NOLINTBEGIN(misc-unused-parameters) */

#define DEPTH_MAX 8

static struct CUctx_st {
    atomic_uint references;
    atomic_uint enabled_peers;
} contexts[GPUS_MAX];

static int visible[GPUS_MAX], visible_count = -1;
static atomic_bool faulted;
static _Thread_local CUcontext stack[DEPTH_MAX];
static _Thread_local unsigned depth;

CUresult cuInit(unsigned Flags)
{
    if (visible_count < 0)
        visible_count = machine_enumerate(visible);
    return visible_count > 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuGetErrorString(CUresult error, const char **pStr)
{
    static _Thread_local char text[32];
    snprintf(text, sizeof(text), "simulated error %d", error);
    *pStr = text;
    return CUDA_SUCCESS;
}

static CUresult check_device(CUdevice device)
{
    if (visible_count <= 0)
        return CUDA_ERROR_NOT_INITIALIZED;
    return device >= 0 && device < visible_count ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

int ordinal_of(int gpu)
{
    for (int ordinal = 0; ordinal < visible_count; ordinal++)
        if (visible[ordinal] == gpu)
            return ordinal;
    return -1;
}

int gpu_of(int ordinal)
{
    return visible[ordinal];
}

CUresult cuDeviceGetCount(int *count)
{
    *count = visible_count;
    return check_device(0);
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    *device = ordinal;
    return check_device(ordinal);
}

CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev)
{
    *pi = attrib == CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED ||
          attrib == CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM;
    return check_device(dev);
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice dev)
{
    CUresult r = check_device(dev);
    if (r == CUDA_SUCCESS)
        machine_uuid(visible[dev], machine_mig(visible[dev]), (uint8_t *)uuid->bytes);
    return r;
}

CUresult cuDeviceCanAccessPeer(int *canAccessPeer, CUdevice dev, CUdevice peerDev)
{
    CUresult r = check_device(dev) ?: check_device(peerDev);
    if (r == CUDA_SUCCESS)
        *canAccessPeer = machine_peers(visible[dev], visible[peerDev]);
    return r;
}

static void tell_nvml(int gpu, bool has_context)
{
    char pid[16], path[PATH_MAX];

    snprintf(pid, sizeof(pid), "%d", getpid());
    snprintf(path, sizeof(path), CONTEXT_FILE, machine_folder(), gpu, pid);
    if (has_context)
        close(open(path, O_CREAT | O_WRONLY | O_CLOEXEC, 0644));
    else
        unlink(path);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev)
{
    CUresult r = check_device(dev);
    if (r != CUDA_SUCCESS)
        return r;
    *pctx = context_on(visible[dev]);
    if ((*pctx)->references++ == 0)
        tell_nvml(visible[dev], true);
    return CUDA_SUCCESS;
}

/* A context takes with it all that it allocated, registered or opened, and its peer access. */
CUresult cuDevicePrimaryCtxRelease(CUdevice dev)
{
    CUresult r = check_device(dev);
    if (r != CUDA_SUCCESS)
        return r;
    int gpu = visible[dev];
    if (contexts[gpu].references == 0)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (--contexts[gpu].references > 0)
        return CUDA_SUCCESS;

    stream_end(gpu);
    regions_free_all(gpu);
    contexts[gpu].enabled_peers = 0;
    for (int other = 0; other < GPUS_MAX; other++)
        contexts[other].enabled_peers &= ~(1U << gpu);
    tell_nvml(gpu, false);
    return CUDA_SUCCESS;
}

CUcontext context_on(int gpu)
{
    return &contexts[gpu];
}

CUresult cuCtxPushCurrent(CUcontext ctx)
{
    if (!ctx || depth == DEPTH_MAX)
        return CUDA_ERROR_INVALID_VALUE;
    stack[depth++] = ctx;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *pctx)
{
    if (depth == 0)
        return CUDA_ERROR_INVALID_CONTEXT;
    *pctx = stack[--depth];
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext ctx)
{
    depth -= depth > 0;
    return ctx ? cuCtxPushCurrent(ctx) : CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *pctx)
{
    *pctx = depth ? stack[depth - 1] : NULL;
    return CUDA_SUCCESS;
}

CUresult context_current(int *ret_gpu)
{
    forbid_in_callback();
    *ret_gpu = depth ? (int)(stack[depth - 1] - contexts) : 0;
    if (depth == 0)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (contexts[*ret_gpu].references == 0)
        return CUDA_ERROR_CONTEXT_IS_DESTROYED;
    return faulted ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    int gpu;
    CUresult r = context_current(&gpu);
    *device = ordinal_of(gpu);
    return r;
}

void context_fault(const char *why)
{
    if (!atomic_exchange(&faulted, true))
        fprintf(stderr, "simulated GPU: %s\n", why);
}

CUresult context_check_peer(int gpu, int peer)
{
    unsigned peers = contexts[gpu].enabled_peers | regions_imported_gpus(gpu) | 1U << peer;

    if (!machine_peers(gpu, peer))
        return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
    if (__builtin_popcount(peers & ~(1U << gpu)) > machine_peer_limit())
        return CUDA_ERROR_TOO_MANY_PEERS;
    return CUDA_SUCCESS;
}

bool context_has_enabled_peer(int gpu, int peer)
{
    return contexts[gpu].enabled_peers >> peer & 1;
}

CUresult cuCtxEnablePeerAccess(CUcontext peerContext, unsigned Flags)
{
    int gpu, peer = (int)(peerContext - contexts);
    CUresult r = context_current(&gpu);

    if (r != CUDA_SUCCESS)
        return r;
    if (peer == gpu || peerContext->references == 0)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (context_has_enabled_peer(gpu, peer))
        return CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
    r = context_check_peer(gpu, peer);
    if (r == CUDA_SUCCESS)
        contexts[gpu].enabled_peers |= 1U << peer;
    return r;
}

/* NOLINTEND(misc-unused-parameters) */
