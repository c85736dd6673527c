#include "tests/shim/random_device.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

static void *library;

static void require(bool condition, const char *what)
{
    if (condition)
        return;
    fprintf(stderr, "RANDOM_DEVICE is set, but %s failed\n", what);
    abort();
}

static void *find(const char *name)
{
    void *function = dlsym(library, name);

    require(function, name);
    return function;
}

#define CUDA(name, parameters, ...)                                                                \
    require(((int(*) parameters)find(#name))(__VA_ARGS__) == 0, #name)

bool device_open(void)
{
    void *context = NULL;

    if (!getenv("RANDOM_DEVICE"))
        return false;
    library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_GLOBAL);
    require(library, "loading libcuda.so.1");
    CUDA(cuInit, (unsigned), 0);
    CUDA(cuDevicePrimaryCtxRetain, (void **, int), &context, 0);
    CUDA(cuCtxSetCurrent, (void *), context);
    return true;
}

void *device_allocate(size_t bytes)
{
    void *memory = NULL;

    CUDA(cuMemAlloc_v2, (void **, size_t), &memory, bytes);
    return memory;
}

void device_free(void *memory)
{
    CUDA(cuMemFree_v2, (void *), memory);
}

void device_copy(void *to, const void *from, size_t bytes)
{
    CUDA(cuMemcpyAsync, (void *, const void *, size_t, void *), to, from, bytes, NULL);
    CUDA(cuStreamSynchronize, (void *), NULL);
}
