/* Finding a GPU, and the life of a context on it. */
#include "cuda/context.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* Freed scratch memory beyond this goes back to the GPU whenever a mapping is closed. */
#define POOL_KEPT_BYTES (UINT64_C(64) << 20)

/* A fault in a kernel sticks to the process, and so shows in every later call on the stream. */
static bool is_broken(struct context *context)
{
    if (!context->stream)
        return false;
    cudaError_t status = cudaStreamQuery(context->stream);
    return status != cudaSuccess && status != cudaErrorNotReady;
}

int context_check(struct context *context, cudaError_t status, const char *what, struct error *err)
{
    if (status == cudaSuccess)
        return 0;

    int code = status == cudaErrorMemoryAllocation ? -ENOMEM : -EIO;
    /* A process cannot leave an MPS server that has gone. */
    if (status == cudaErrorMpsRpcFailure || is_broken(context))
        code = -ENOTRECOVERABLE;
    return error_set(err, code, "cannot %s: %s", what, cudaGetErrorString(status));
}

int context_enter(struct context *context, struct error *err)
{
    return context_check(context, cudaSetDevice(context->ordinal), "use the GPU", err);
}

static int find_gpu(const uint8_t uuid[16], int *ret_ordinal, struct error *err)
{
    int count;
    cudaError_t status = cudaGetDeviceCount(&count);
    if (status == cudaErrorInsufficientDriver)
        return error_set(err, -ENODEV, "caild finds no NVIDIA driver for CUDA %d; install one",
                         CUDART_VERSION / 1000);
    if (status != cudaSuccess)
        return error_set(err, -ENODEV, "caild cannot start CUDA: %s", cudaGetErrorString(status));

    for (int ordinal = 0; ordinal < count; ordinal++) {
        struct cudaDeviceProp properties;
        if (cudaGetDeviceProperties(&properties, ordinal) == cudaSuccess &&
            memcmp(properties.uuid.bytes, uuid, sizeof(properties.uuid.bytes)) == 0) {
            *ret_ordinal = ordinal;
            return 0;
        }
    }
    return error_set(err, -ENODEV,
                     "that GPU is not among the %d that caild sees; check the daemon's "
                     "CUDA_VISIBLE_DEVICES and its access to /dev/nvidia*",
                     count);
}

static int attribute(int ordinal, enum cudaDeviceAttr which)
{
    int value;
    return cudaDeviceGetAttribute(&value, which, ordinal) == cudaSuccess ? value : 0;
}

static int check_gpu(int ordinal, struct error *err)
{
    if (attribute(ordinal, cudaDevAttrComputeMode) != cudaComputeModeDefault)
        return error_set(err, -ENODEV,
                         "GPU %d is in an exclusive compute mode, so caild cannot share it with "
                         "the job; use the default mode, or MPS for both",
                         ordinal);
    if (!attribute(ordinal, cudaDevAttrMemoryPoolsSupported) ||
        !attribute(ordinal, cudaDevAttrCanUseHostPointerForRegisteredMem))
        return error_set(err, -ENODEV, "GPU %d lacks memory pools or unified host addresses",
                         ordinal);
    return 0;
}

static bool resolve(void *library, struct context *context)
{
    return (context->address_range = dlsym(library, "cuMemGetAddressRange_v2")) &&
           (context->write_value = dlsym(library, "cuStreamWriteValue64_v2")) &&
           (context->reserve = dlsym(library, "cuMemAddressReserve")) &&
           (context->unreserve = dlsym(library, "cuMemAddressFree")) &&
           (context->import = dlsym(library, "cuMemImportFromShareableHandle")) &&
           (context->properties = dlsym(library, "cuMemGetAllocationPropertiesFromHandle")) &&
           (context->release = dlsym(library, "cuMemRelease")) &&
           (context->map = dlsym(library, "cuMemMap")) &&
           (context->unmap = dlsym(library, "cuMemUnmap")) &&
           (context->set_access = dlsym(library, "cuMemSetAccess"));
}

/* The runtime has loaded the library and keeps it. */
static int find_driver(struct context *context, struct error *err)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    bool found = library && resolve(library, context);

    if (library)
        dlclose(library);
    if (!found)
        return error_set(err, -ENODEV, "the NVIDIA driver is too old; caild needs 515 or later");
    return 0;
}

/* CUDA would otherwise load each kernel at its first launch, and stall a worker meanwhile. */
static cudaError_t load_kernels(void)
{
    struct cudaFuncAttributes unused;
    cudaError_t status = cudaFuncGetAttributes(&unused, transpose_kernel());

    for (unsigned type = 0; type < CAIL_TYPE_COUNT; type++)
        for (unsigned op = 0; op < CAIL_OP_COUNT && status == cudaSuccess; op++)
            if (reduce_kernel(type, op))
                status = cudaFuncGetAttributes(&unused, reduce_kernel(type, op));
    return status;
}

static cudaError_t create_pool(struct context *context)
{
    const struct cudaMemPoolProps properties = {
        .allocType = cudaMemAllocationTypePinned,
        .location = { .type = cudaMemLocationTypeDevice, .id = context->ordinal },
    };
    uint64_t kept = POOL_KEPT_BYTES;

    cudaError_t status = cudaMemPoolCreate(&context->pool, &properties);
    if (status == cudaSuccess)
        status = cudaMemPoolSetAttribute(context->pool, cudaMemPoolAttrReleaseThreshold, &kept);
    return status;
}

static int equip(struct context *context, struct error *err)
{
    cudaError_t status = load_kernels();
    if (status == cudaErrorNoKernelImageForDevice)
        return error_set(err, -ENODEV, "caild has no kernels for GPU %d; see --with-cuda-arch",
                         context->ordinal);

    if (status == cudaSuccess)
        status = cudaStreamCreateWithFlags(&context->stream, cudaStreamNonBlocking);
    if (status == cudaSuccess)
        status = create_pool(context);
    if (status == cudaSuccess)
        status = cudaMalloc((void **)&context->far_table, sizeof(context->table));
    if (status == cudaSuccess)
        status = cudaHostAlloc((void **)&context->finished, sizeof(uint64_t), cudaHostAllocMapped);
    if (status == cudaSuccess)
        atomic_init(context->finished, 0);
    return context_check(context, status, "set up a CUDA context", err);
}

int context_open(const uint8_t uuid[16], struct context **ret_context, struct error *err)
{
    struct context *context = calloc(1, sizeof(*context));
    if (!context)
        return error_set(err, -ENOMEM, "out of memory for a CUDA context");

    int r = find_gpu(uuid, &context->ordinal, err);
    if (r == 0)
        r = check_gpu(context->ordinal, err);
    if (r == 0)
        r = find_driver(context, err);
    if (r == 0)
        r = context_enter(context, err);
    if (r < 0) {
        free(context);
        return r;
    }

    pthread_mutex_init(&context->lock, NULL);
    r = equip(context, err);
    if (r < 0) {
        context_close(context);
        return r;
    }
    *ret_context = context;
    return 0;
}

void context_close(struct context *context)
{
    if (cudaSetDevice(context->ordinal) == cudaSuccess) {
        cudaDeviceSynchronize();
        if (context->pool)
            cudaMemPoolDestroy(context->pool);
        /* Despite its name this only ends our own context, with all that it holds. */
        cudaDeviceReset();
    }
    pthread_mutex_destroy(&context->lock);
    free(context);
}
