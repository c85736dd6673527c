#include "tests/bench/driver.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct driver driver;

static const struct {
    const char *name;
    void *slot;
} symbols[] = {
    { "cuInit", &driver.init },
    { "cuGetErrorName", &driver.error_name },
    { "cuDeviceGetCount", &driver.device_count },
    { "cuDeviceGet", &driver.device_get },
    { "cuDevicePrimaryCtxRetain", &driver.context_retain },
    { "cuCtxSetCurrent", &driver.context_set },
    { "cuCtxSynchronize", &driver.synchronize },
    { "cuMemAlloc_v2", &driver.alloc },
    { "cuMemAllocHost_v2", &driver.alloc_pinned },
    { "cuMemFree_v2", &driver.free },
    { "cuMemFreeHost", &driver.free_pinned },
    { "cuMemcpy", &driver.copy },
    { "cuModuleLoadData", &driver.module_load },
    { "cuModuleGetFunction", &driver.function_get },
    { "cuLaunchKernel", &driver.launch },
};

static const char *result_name(int result)
{
    const char *name = NULL;
    return driver.error_name(result, &name) == 0 ? name : "an unknown error";
}

/* MPI cannot be asked yet, but the launchers tell. */
static unsigned long local_rank(void)
{
    static const char *const names[] = { "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID",
                                         "SLURM_LOCALID" };

    for (size_t i = 0; i < sizeof(names) / sizeof(names[0]); i++) {
        const char *value = getenv(names[i]);
        if (value)
            return strtoul(value, NULL, 10);
    }
    return 0;
}

int driver_open(struct error *err)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_GLOBAL);
    if (!library)
        return error_set(err, -ENODEV, "device buffers need NVIDIA's driver: %s", dlerror());

    for (size_t i = 0; i < sizeof(symbols) / sizeof(symbols[0]); i++) {
        void *function = dlsym(library, symbols[i].name);
        if (!function)
            return error_set(err, -ENODEV, "the CUDA driver lacks %s", symbols[i].name);
        memcpy(symbols[i].slot, &function, sizeof(function));
    }

    int count = 0, device = 0;
    int result = driver.init(0);
    if (result == 0)
        result = driver.device_count(&count);
    if (result != 0 || count == 0)
        return error_set(err, -ENODEV, "device buffers need a GPU: %s", result_name(result));

    void *context = NULL;
    driver_check(driver.device_get(&device, (int)(local_rank() % (unsigned)count)), "find the GPU");
    driver_check(driver.context_retain(&context, device), "create a context");
    driver_check(driver.context_set(context), "select the context");
    return 0;
}

void driver_check(int result, const char *what)
{
    if (result == 0)
        return;
    fprintf(stderr, "%s: CUDA cannot %s: %s\n", program_invocation_short_name, what,
            result_name(result));
    exit(EXIT_FAILURE);
}

void driver_copy(void *to, const void *from, size_t bytes)
{
    if (bytes == 0)
        return;
    driver_check(driver.copy(to, from, bytes), "copy memory");
    driver_check(driver.synchronize(), "finish a copy");
}
