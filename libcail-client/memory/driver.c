#include "libcail-client/memory/driver.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "proto/clock.h"
#include "proto/spelling.h"

enum presence {
    PRESENCE_UNKNOWN,
    PRESENCE_NEVER,   /* this machine has no NVIDIA driver */
    PRESENCE_NOT_YET, /* not as of @loads_seen */
    PRESENCE_LOADED,
};

static _Atomic enum presence presence;
static _Atomic unsigned long long loads_seen;
static _Atomic uint64_t absent_at; /* the clock_coarse() of the latest look in vain */
struct driver cuda_driver;

/* nvidia-modprobe counts because CUDA runs it to load the kernel module late. */
static bool machine_has_driver(void)
{
    static const char *const signs[] = { "/dev/nvidiactl", "/sys/module/nvidia",
                                         "/usr/bin/nvidia-modprobe", "/dev/dxg", "/dev/nvmap" };
    for (size_t i = 0; i < sizeof(signs) / sizeof(*signs); i++)
        if (access(signs[i], F_OK) == 0)
            return true;
    return false;
}

static int read_loads(struct dl_phdr_info *object, size_t size, void *ret_loads)
{
    (void)size;
    *(unsigned long long *)ret_loads = object->dlpi_adds;
    return 1;
}

static int match_library(struct dl_phdr_info *object, size_t size, void *ret_path)
{
    (void)size;
    if (!starts_with(basename(object->dlpi_name), "libcuda.so"))
        return 0;
    snprintf(ret_path, PATH_MAX, "%s", object->dlpi_name);
    return 1;
}

static bool resolve(void *library, struct driver *ret)
{
    return (ret->pointer_attributes = dlsym(library, "cuPointerGetAttributes")) &&
           (ret->error_string = dlsym(library, "cuGetErrorString")) &&
           (ret->device_get = dlsym(library, "cuDeviceGet")) &&
           (ret->device_uuid = dlsym(library, "cuDeviceGetUuid_v2")) &&
           (ret->device_attribute = dlsym(library, "cuDeviceGetAttribute")) &&
           (ret->host_register = dlsym(library, "cuMemHostRegister_v2")) &&
           (ret->host_alloc = dlsym(library, "cuMemAllocHost_v2")) &&
           (ret->primary_retain = dlsym(library, "cuDevicePrimaryCtxRetain")) &&
           (ret->primary_release = dlsym(library, "cuDevicePrimaryCtxRelease_v2")) &&
           (ret->context_current = dlsym(library, "cuCtxGetCurrent")) &&
           (ret->context_device = dlsym(library, "cuCtxGetDevice")) &&
           (ret->context_push = dlsym(library, "cuCtxPushCurrent_v2")) &&
           (ret->context_pop = dlsym(library, "cuCtxPopCurrent_v2")) &&
           (ret->stream_synchronize = dlsym(library, "cuStreamSynchronize")) &&
           (ret->add_callback = dlsym(library, "cuStreamAddCallback")) &&
           (ret->module_load = dlsym(library, "cuModuleLoadData")) &&
           (ret->module_function = dlsym(library, "cuModuleGetFunction")) &&
           (ret->launch = dlsym(library, "cuLaunchKernel")) &&
           (ret->ipc_handle = dlsym(library, "cuIpcGetMemHandle")) &&
           (ret->retain_handle = dlsym(library, "cuMemRetainAllocationHandle")) &&
           (ret->export_handle = dlsym(library, "cuMemExportToShareableHandle")) &&
           (ret->release_handle = dlsym(library, "cuMemRelease")) &&
           (ret->copy = dlsym(library, "cuMemcpyAsync")) &&
           (ret->copy_2d = dlsym(library, "cuMemcpy2DUnaligned_v2"));
}

/* Our reference to the library is kept, so that it cannot be unloaded under us. */
static __attribute__((cold, noinline)) bool look_for_driver(unsigned long long loads)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    int saved_errno = errno;
    char path[PATH_MAX];
    struct driver found;

    void *library =
        dl_iterate_phdr(match_library, path) ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    bool loaded = library && resolve(library, &found);

    pthread_mutex_lock(&lock);
    if (loaded && presence != PRESENCE_LOADED) {
        cuda_driver = found;
        presence = PRESENCE_LOADED;
    } else if (presence == PRESENCE_UNKNOWN) {
        presence = machine_has_driver() ? PRESENCE_NOT_YET : PRESENCE_NEVER;
    }
    loads_seen = loads;
    pthread_mutex_unlock(&lock);
    errno = saved_errno;
    return loaded;
}

bool driver_loaded(void)
{
    /* Acquire, with the store in look_for_driver(): who sees it loaded sees its functions. */
    enum presence known = atomic_load_explicit(&presence, memory_order_acquire);
    if (known == PRESENCE_NEVER || known == PRESENCE_LOADED)
        return known == PRESENCE_LOADED;

    /* From loading the driver to its first allocation takes far longer than one step of this. */
    uint64_t now = clock_coarse();
    if (now == absent_at)
        return false;

    unsigned long long loads = 0;
    dl_iterate_phdr(read_loads, &loads);
    /* Another thread may have found it since we looked. */
    if (loads == loads_seen ? presence == PRESENCE_LOADED : look_for_driver(loads))
        return true;
    absent_at = now;
    return false;
}
