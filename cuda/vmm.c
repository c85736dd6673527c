/* A client's memory from cuMemCreate(), whose parts are mapped side by side as they are there. */
#include <errno.h>

#include "cuda/context.h"

static int check(struct context *context, CUresult result, const char *what, struct error *err)
{
    return context_check(context, (cudaError_t)result, what, err);
}

int vmm_reserve(struct context *context, size_t bytes, char **ret_address, struct error *err)
{
    CUdeviceptr address = 0;
    int r = context_enter(context, err);

    if (r == 0)
        r = check(context, context->reserve(&address, bytes, 0, 0, 0),
                  "reserve addresses for device memory", err);
    if (r == 0)
        *ret_address = (char *)address;
    return r;
}

int vmm_grant(struct context *context, char *address, size_t bytes, struct error *err)
{
    const CUmemAccessDesc access = { { CU_MEM_LOCATION_TYPE_DEVICE, context->ordinal },
                                     CU_MEM_ACCESS_FLAGS_PROT_READWRITE };

    return context_enter(context, err)
               ?: check(context, context->set_access((uintptr_t)address, bytes, &access, 1),
                        "get access to device memory", err);
}

/* The driver refuses to map more than the allocation has. */
static int map_handle(struct context *context, CUmemGenericAllocationHandle handle, char *address,
                      size_t bytes, struct error *err)
{
    CUmemAllocationProp properties = { 0 };

    int r = check(context, context->properties(&properties, handle), "examine device memory", err);
    if (r < 0)
        return r;
    if (properties.location.type != CU_MEM_LOCATION_TYPE_DEVICE ||
        properties.location.id != context->ordinal)
        return error_set(err, -EINVAL, "exported memory does not lie on the GPU that was named");
    r = check(context, context->map((uintptr_t)address, bytes, 0, handle, 0), "map device memory",
              err);
    if (r < 0)
        return r;
    r = vmm_grant(context, address, bytes, err);
    if (r < 0)
        context->unmap((uintptr_t)address, bytes);
    return r;
}

int vmm_map(struct context *context, int fd, char *address, size_t bytes, struct error *err)
{
    CUmemGenericAllocationHandle handle;
    int r = context_enter(context, err);

    if (r == 0)
        r = check(context,
                  context->import(&handle, (void *)(uintptr_t)fd,
                                  CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR),
                  "import device memory", err);
    if (r != 0)
        return r;
    r = map_handle(context, handle, address, bytes, err);
    context->release(handle);
    return r;
}

int vmm_free(struct context *context, char *address, size_t mapped_bytes, size_t bytes,
             struct error *err)
{
    int r = stream_wait(context, err);

    if (r == 0 && mapped_bytes > 0)
        r = check(context, context->unmap((uintptr_t)address, mapped_bytes), "unmap device memory",
                  err);
    return r
               ?: check(context, context->unreserve((uintptr_t)address, bytes),
                        "free addresses of device memory", err);
}
