#include "libcail-client/memory/device.h"

#include <errno.h>
#include <limits.h>

#include "libcail-client/memory/driver.h"
#include "libcail-client/memory/program_memory.h"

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
    if (cuda_driver.pointer_attributes(1, which, values, address) || !type ||
        cuda_driver.pointer_attributes(sizeof(which) / sizeof(*which), which, values, address))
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

    if (!driver_loaded() || is_program_memory(address))
        return false;
    ask_driver(address, &where);
    return where.residence > RESIDENCE_PINNED;
}

int device_check(int status, const char *what, struct error *err)
{
    const char *text = NULL;
    if (status == 0)
        return 0;
    cuda_driver.error_string(status, &text);
    return error_set(err, -EIO, "cannot %s: %s (CUDA error %d)", what, text ? text : "unknown",
                     status);
}

/* Memory without a context takes the thread's, if that is on its GPU, else the primary one. */
int device_enter(const struct located *where, struct device_visit *visit)
{
    void *context = where->context;
    int current;

    *visit = (struct device_visit){ 0 };
    int status = cuda_driver.device_get(&visit->device, where->ordinal < 0 ? 0 : where->ordinal);
    if (status == 0 && !context) {
        if (cuda_driver.context_device(&current) == 0 && current == visit->device)
            return 0;
        status = cuda_driver.primary_retain(&context, visit->device);
        visit->retained = status == 0;
    }
    if (status == 0)
        status = cuda_driver.context_push(context);
    visit->pushed = status == 0;
    return status;
}

void device_leave(const struct device_visit *visit)
{
    void *popped;
    if (visit->pushed)
        cuda_driver.context_pop(&popped);
    if (visit->retained)
        cuda_driver.primary_release(visit->device);
}

int device_synchronize(const struct located *where, struct error *err)
{
    struct device_visit visit;
    int status = device_enter(where, &visit);
    if (status == 0)
        status = cuda_driver.stream_synchronize(where->stream ?: STREAM_LEGACY);
    if (status == 0 && !where->stream)
        status = cuda_driver.stream_synchronize(STREAM_PER_THREAD);
    device_leave(&visit);
    return device_check(
        status, where->stream ? "wait for the stream" : "wait for the default streams", err);
}

/* Unlike a host function, a callback is called even if the stream fails. */
int device_call_back(const struct located *where, uintptr_t stream,
                     void (*callback)(uintptr_t stream, int status, void *arg), void *arg,
                     struct error *err)
{
    struct device_visit visit;
    int status = device_enter(where, &visit);
    if (status == 0)
        status = cuda_driver.add_callback(stream, callback, arg, 0);
    device_leave(&visit);
    return device_check(status, "queue a call on the stream", err);
}

bool device_uses_mps(const struct located *where)
{
    int device, enabled;

    return cuda_driver.device_get(&device, where->ordinal < 0 ? 0 : where->ordinal) == 0 &&
           cuda_driver.device_attribute(&enabled, DEVICE_MPS_ENABLED, device) == 0 && enabled;
}

void device_pin(const struct located *where, void *base, size_t bytes)
{
    struct device_visit visit;

    if (device_enter(where, &visit) == 0)
        cuda_driver.host_register(base, bytes, REGISTER_PORTABLE);
    device_leave(&visit);
}

int device_describe(const struct located *where, struct device_export *ret_export,
                    struct error *err)
{
    struct device_export export = { .bytes = where->bytes, .slot = ret_export->slot };
    struct device_visit visit;
    int status = device_enter(where, &visit);
    if (status == 0)
        status = cuda_driver.device_uuid(export.uuid, visit.device);
    if (status == 0 && where->residence == RESIDENCE_EXPORTABLE)
        status = cuda_driver.ipc_handle(export.handle, where->base);
    device_leave(&visit);
    if (status == 0)
        *ret_export = export;
    return device_check(status, "export device memory", err);
}

static bool is_pitch(size_t stride, size_t bytes)
{
    return stride >= bytes && stride <= INT_MAX;
}

static int start_copy(char *to, size_t to_stride, const char *from, size_t from_stride,
                      size_t bytes, size_t count, uintptr_t stream)
{
    if (to_stride == bytes && from_stride == bytes)
        return cuda_driver.copy(to, from, bytes * count, stream);

    if (stream == STREAM_LEGACY && count > 1 && is_pitch(to_stride, bytes) &&
        is_pitch(from_stride, bytes))
        return cuda_driver.copy_2d(&(struct copy_2d){
            .from = { .memory_type = MEMORY_UNIFIED, .address = from, .pitch = from_stride },
            .to = { .memory_type = MEMORY_UNIFIED, .address = to, .pitch = to_stride },
            .width = bytes,
            .height = count,
        });

    int status = 0;
    for (size_t i = 0; i < count && status == 0; i++)
        status = cuda_driver.copy(to + i * to_stride, from + i * from_stride, bytes, stream);
    return status;
}

int device_copy(const struct located *where, void *to, size_t to_stride, const void *from,
                size_t from_stride, size_t bytes, size_t count, struct error *err)
{
    if (bytes == 0 || count == 0)
        return 0;

    const uintptr_t stream = where->stream ?: STREAM_LEGACY;
    struct device_visit visit;
    int status = device_enter(where, &visit);
    if (status == 0)
        status = start_copy(to, to_stride, from, from_stride, bytes, count, stream);
    if (status == 0)
        status = cuda_driver.stream_synchronize(stream);
    device_leave(&visit);
    return device_check(status, "copy device memory", err);
}
