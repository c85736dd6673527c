#include "libcail-client/device.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "libcail-client/program_memory.h"

/* The part of CUDA's driver ABI that we use. Every function returns 0 or an error number. */

enum {
    POINTER_CONTEXT = 1,
    POINTER_MEMORY_TYPE = 2,
    POINTER_BUFFER_ID = 7,
    POINTER_IS_MANAGED = 8,
    POINTER_ORDINAL = 9,
    POINTER_IS_IPC_CAPABLE = 10,
    POINTER_RANGE_START = 11,
    POINTER_RANGE_SIZE = 12,
};

enum {
    MEMORY_HOST = 1,
    MEMORY_UNIFIED = 4,
};

#define DEVICE_MPS_ENABLED 133
#define REGISTER_PORTABLE 1
#define STREAM_LEGACY 1
#define STREAM_PER_THREAD 2

struct copy_side {
    size_t x, y;
    unsigned memory_type;
    const void *host, *address, *array;
    size_t pitch;
};

struct copy_2d {
    struct copy_side from, to;
    size_t width, height;
};

struct driver {
    int (*pointer_attributes)(unsigned count, const int *which, void **values, const void *address);
    int (*error_string)(int status, const char **ret_text);
    int (*device_get)(int *ret_device, int ordinal);
    int (*device_uuid)(uint8_t *ret_uuid, int device);
    int (*device_attribute)(int *ret_value, int which, int device);
    int (*host_register)(void *base, size_t bytes, unsigned flags);
    int (*primary_retain)(void **ret_context, int device);
    int (*primary_release)(int device);
    int (*context_device)(int *ret_device);
    int (*context_push)(void *context);
    int (*context_pop)(void **ret_context);
    int (*stream_synchronize)(uintptr_t stream);
    int (*ipc_handle)(uint8_t *ret_handle, uintptr_t base);
    int (*copy)(void *to, const void *from, size_t bytes, uintptr_t stream);
    int (*copy_2d)(const struct copy_2d *copy);
};

/* ---- Noticing the driver ---- */

enum presence {
    PRESENCE_UNKNOWN,
    PRESENCE_NEVER,   /* this machine has no NVIDIA driver */
    PRESENCE_NOT_YET, /* not as of @loads_seen */
    PRESENCE_LOADED,
};

static _Atomic enum presence presence;
static _Atomic unsigned long long loads_seen;
static struct driver driver; /* valid with PRESENCE_LOADED */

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
    if (strncmp(basename(object->dlpi_name), "libcuda.so", strlen("libcuda.so")) != 0)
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
           (ret->primary_retain = dlsym(library, "cuDevicePrimaryCtxRetain")) &&
           (ret->primary_release = dlsym(library, "cuDevicePrimaryCtxRelease_v2")) &&
           (ret->context_device = dlsym(library, "cuCtxGetDevice")) &&
           (ret->context_push = dlsym(library, "cuCtxPushCurrent_v2")) &&
           (ret->context_pop = dlsym(library, "cuCtxPopCurrent_v2")) &&
           (ret->stream_synchronize = dlsym(library, "cuStreamSynchronize")) &&
           (ret->ipc_handle = dlsym(library, "cuIpcGetMemHandle")) &&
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
        driver = found;
        presence = PRESENCE_LOADED;
    } else if (presence == PRESENCE_UNKNOWN) {
        presence = machine_has_driver() ? PRESENCE_NOT_YET : PRESENCE_NEVER;
    }
    loads_seen = loads;
    pthread_mutex_unlock(&lock);
    errno = saved_errno;
    return loaded;
}

static bool driver_loaded(void)
{
    /* Acquire, with the store in look_for_driver(): who sees it loaded sees its functions. */
    enum presence known = atomic_load_explicit(&presence, memory_order_acquire);
    if (known == PRESENCE_NEVER || known == PRESENCE_LOADED)
        return known == PRESENCE_LOADED;

    unsigned long long loads = 0;
    dl_iterate_phdr(read_loads, &loads);
    /* Another thread may have found it since we looked. */
    return loads == loads_seen ? presence == PRESENCE_LOADED : look_for_driver(loads);
}

/* ---- Using it ---- */

static void ask_driver(const void *address, struct located *where)
{
    static const int which[] = { POINTER_MEMORY_TYPE, POINTER_IS_MANAGED, POINTER_IS_IPC_CAPABLE,
                                 POINTER_CONTEXT,     POINTER_ORDINAL,    POINTER_BUFFER_ID,
                                 POINTER_RANGE_START, POINTER_RANGE_SIZE };
    unsigned type = 0, managed = 0, exportable = 0;
    void *values[] = { &type,           &managed,          &exportable,  &where->context,
                       &where->ordinal, &where->buffer_id, &where->base, &where->bytes };

    /* The type alone settles host memory. Asking fails before CUDA is initialised. */
    *where = (struct located){ .residence = RESIDENCE_HOST };
    if (driver.pointer_attributes(1, which, values, address) || !type ||
        driver.pointer_attributes(sizeof(which) / sizeof(*which), which, values, address))
        return;
    if (managed)
        where->residence = RESIDENCE_OPAQUE;
    else if (type == MEMORY_HOST)
        where->residence = RESIDENCE_PINNED;
    else
        where->residence = exportable ? RESIDENCE_EXPORTABLE : RESIDENCE_OPAQUE;
}

void device_locate(const void *address, struct located *ret_where)
{
    if (driver_loaded())
        ask_driver(address, ret_where);
    else
        ret_where->residence = RESIDENCE_HOST;
}

bool device_holds(const void *address)
{
    struct located where;

    if (presence == PRESENCE_NEVER || is_program_memory(address))
        return false;
    device_locate(address, &where);
    return where.residence > RESIDENCE_PINNED;
}

static int check(int status, const char *what, struct error *err)
{
    const char *text = NULL;
    if (status == 0)
        return 0;
    driver.error_string(status, &text);
    return error_set(err, -EIO, "cannot %s: %s (CUDA error %d)", what, text ? text : "unknown",
                     status);
}

/* What enter() changed, for leave() to undo. */
struct visit {
    int device;
    bool retained, pushed;
};

/* Memory without a context takes the thread's, if that is on its GPU, else the primary one. */
static int enter(const struct located *where, struct visit *visit)
{
    void *context = where->context;
    int current;

    *visit = (struct visit){ 0 };
    int status = driver.device_get(&visit->device, where->ordinal < 0 ? 0 : where->ordinal);
    if (status == 0 && !context) {
        if (driver.context_device(&current) == 0 && current == visit->device)
            return 0;
        status = driver.primary_retain(&context, visit->device);
        visit->retained = status == 0;
    }
    if (status == 0)
        status = driver.context_push(context);
    visit->pushed = status == 0;
    return status;
}

static void leave(const struct visit *visit)
{
    void *popped;
    if (visit->pushed)
        driver.context_pop(&popped);
    if (visit->retained)
        driver.primary_release(visit->device);
}

int device_synchronize(const struct located *where, struct error *err)
{
    struct visit visit;
    int status = enter(where, &visit);
    if (status == 0)
        status = driver.stream_synchronize(STREAM_LEGACY);
    if (status == 0)
        status = driver.stream_synchronize(STREAM_PER_THREAD);
    leave(&visit);
    return check(status, "wait for the default streams", err);
}

bool device_uses_mps(const struct located *where)
{
    int device, enabled;

    return driver.device_get(&device, where->ordinal < 0 ? 0 : where->ordinal) == 0 &&
           driver.device_attribute(&enabled, DEVICE_MPS_ENABLED, device) == 0 && enabled;
}

void device_pin(const struct located *where, void *base, size_t bytes)
{
    struct visit visit;

    if (enter(where, &visit) == 0)
        driver.host_register(base, bytes, REGISTER_PORTABLE);
    leave(&visit);
}

int device_describe(const struct located *where, struct device_export *ret_export,
                    struct error *err)
{
    struct device_export export = { .bytes = where->bytes, .slot = ret_export->slot };
    struct visit visit;
    int status = enter(where, &visit);
    if (status == 0)
        status = driver.device_uuid(export.uuid, visit.device);
    if (status == 0)
        status = driver.ipc_handle(export.handle, where->base);
    leave(&visit);
    if (status == 0)
        *ret_export = export;
    return check(status, "export device memory", err);
}

static bool is_pitch(size_t stride, size_t bytes)
{
    return stride >= bytes && stride <= INT_MAX;
}

static int start_copy(char *to, size_t to_stride, const char *from, size_t from_stride,
                      size_t bytes, size_t count)
{
    if (to_stride == bytes && from_stride == bytes)
        return driver.copy(to, from, bytes * count, STREAM_LEGACY);

    if (count > 1 && is_pitch(to_stride, bytes) && is_pitch(from_stride, bytes))
        return driver.copy_2d(&(struct copy_2d){
            .from = { .memory_type = MEMORY_UNIFIED, .address = from, .pitch = from_stride },
            .to = { .memory_type = MEMORY_UNIFIED, .address = to, .pitch = to_stride },
            .width = bytes,
            .height = count,
        });

    int status = 0;
    for (size_t i = 0; i < count && status == 0; i++)
        status = driver.copy(to + i * to_stride, from + i * from_stride, bytes, STREAM_LEGACY);
    return status;
}

int device_copy(const struct located *where, void *to, size_t to_stride, const void *from,
                size_t from_stride, size_t bytes, size_t count, struct error *err)
{
    if (bytes == 0 || count == 0)
        return 0;

    struct visit visit;
    int status = enter(where, &visit);
    if (status == 0)
        status = start_copy(to, to_stride, from, from_stride, bytes, count);
    if (status == 0)
        status = driver.stream_synchronize(STREAM_LEGACY);
    leave(&visit);
    return check(status, "copy device memory", err);
}
