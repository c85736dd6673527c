/*
 * The cache of clients' allocations. A buffer keeps its handle for as long as it fills a slot, but
 * is mapped only while calls use it. VMM memory is mapped once: see device_slots.h. Only the mapper
 * adds buffers to the list and removes them.
 */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "caild/gpu/internal.h"
#include "proto/clock.h"

void gpu_unmap(struct gpu *gpu, const struct gpu_buffer *buffer, char *address)
{
    struct gpus *gpus = gpu->gpus;
    struct error err;
    int r;

    pthread_mutex_unlock(&gpus->lock);
    if (!buffer->vmm)
        r = gpus->cuda->unmap(gpu->context, address, &err);
    else if (gpu == buffer->gpu)
        r = gpus->cuda->vmm_free(gpu->context, address, buffer->bytes - buffer->missing_bytes,
                                 buffer->bytes, &err);
    else
        r = gpus->cuda->wait(gpu->context, &err); /* Its access ends with the range. */
    gpus_log_failure(gpus, r, &err);
    pthread_mutex_lock(&gpus->lock);
}

/* With the lock. If this says so, the buffer must be unmapped. */
static bool claim_for_unmapping(struct gpu_buffer *buffer)
{
    return buffer->address && !buffer->pins &&
           (!buffer->users ||
            atomic_compare_exchange_strong(buffer->users, &(uint32_t){ 0 }, DEVICE_SLOT_EMPTIED));
}

/* As gpu_unmap(). Whoever pins the buffer meanwhile finds no address, and waits for map_lock. */
static void unmap(struct gpu_buffer *buffer)
{
    char *address = buffer->address;

    buffer->address = NULL;
    peers_unmap(buffer);
    gpu_unmap(buffer->gpu, buffer, address);
}

/* With map_lock. Close every mapping of @uid that no call is using; false if there was none. */
static bool make_room(struct gpus *gpus, uid_t uid)
{
    struct gpu_buffer *buffer;
    bool any = false;

    pthread_mutex_lock(&gpus->lock);
    LIST_FOREACH(buffer, &gpus->buffers, link) {
        if (buffer->uid == uid && claim_for_unmapping(buffer)) {
            unmap(buffer);
            any = true;
        }
    }
    pthread_mutex_unlock(&gpus->lock);
    return any;
}

int buffers_check_limit(struct gpus *gpus, uid_t uid, uint64_t more, struct error *err)
{
    const struct gpu_buffer *buffer;
    uint64_t mapped = 0;

    pthread_mutex_lock(&gpus->lock);
    uint64_t limit = gpus->settings.user_bytes_max;
    LIST_FOREACH(buffer, &gpus->buffers, link)
        if (buffer->uid == uid && buffer->address)
            mapped += buffer->bytes;
    pthread_mutex_unlock(&gpus->lock);

    if (more <= limit && mapped <= limit - more)
        return 0;
    return error_set(err, -EDQUOT,
                     "user %u has %" PRIu64 " MiB of device memory mapped and needs %" PRIu64
                     " more; raise max_device_memory (%" PRIu64 " MiB) in cail.conf",
                     uid, mapped >> 20, more >> 20, limit >> 20);
}

static int open_handle(const struct gpu_buffer *buffer, char **ret_address, size_t *ret_bytes,
                       struct error *err)
{
    struct gpus *gpus = buffer->gpu->gpus;
    struct context *context = buffer->gpu->context;

    int r = gpus_check(gpus, gpus->cuda->map(context, buffer->handle, ret_address, ret_bytes, err),
                       err);
    if (r < 0)
        return r;
    r = buffers_check_limit(gpus, buffer->uid, *ret_bytes, err);
    if (r < 0) {
        struct error ignored;
        gpus_check(gpus, gpus->cuda->unmap(context, *ret_address, &ignored), &ignored);
    }
    return r;
}

static int reserve(const struct gpu_buffer *buffer, char **ret_address, struct error *err)
{
    struct gpus *gpus = buffer->gpu->gpus;

    return gpus_check(
        gpus, gpus->cuda->vmm_reserve(buffer->gpu->context, buffer->bytes, ret_address, err), err);
}

/* With map_lock. The size that the client claimed for a handle only saves opening it in vain. */
static int map(struct gpu_buffer *buffer, struct error *err)
{
    struct gpus *gpus = buffer->gpu->gpus;
    char *address = NULL;
    size_t bytes = buffer->bytes;

    int r = buffers_check_limit(gpus, buffer->uid, bytes, err);
    if (r == 0)
        r = buffer->vmm ? reserve(buffer, &address, err)
                        : open_handle(buffer, &address, &bytes, err);
    if (r < 0)
        return r;

    pthread_mutex_lock(&gpus->lock);
    buffer->address = address;
    buffer->bytes = bytes;
    buffer->used_at = clock_now();
    gpus->opens++;
    pthread_mutex_unlock(&gpus->lock);
    return 0;
}

int buffer_new(struct gpu *gpu, uid_t uid, const struct device_export *export,
               struct gpu_buffer **ret_buffer, struct error *err)
{
    struct gpus *gpus = gpu->gpus;
    struct gpu_buffer *buffer = malloc(sizeof(*buffer));
    if (!buffer)
        return error_set(err, -ENOMEM, "out of memory for a device buffer");
    *buffer = (struct gpu_buffer){ .gpu = gpu, .uid = uid, .bytes = export->bytes };
    buffer->vmm = export->part_bytes > 0;
    buffer->missing_bytes = buffer->vmm ? buffer->bytes : 0;
    memcpy(buffer->handle, export->handle, sizeof(buffer->handle));

    /*
     * CUDA may refuse a handle while freed memory from the same address is still mapped. The limit
     * evicts nothing here: the client can still stage this buffer, but not those it has posted.
     */
    pthread_mutex_lock(&gpus->map_lock);
    int r = map(buffer, err);
    if (r < 0 && r != -EDQUOT && make_room(gpus, uid))
        r = map(buffer, err);
    if (r == 0) {
        pthread_mutex_lock(&gpus->lock);
        LIST_INSERT_HEAD(&gpus->buffers, buffer, link);
        gpu->buffers++;
        pthread_mutex_unlock(&gpus->lock);
        *ret_buffer = buffer;
    } else {
        free(buffer);
    }
    pthread_mutex_unlock(&gpus->map_lock);
    return r;
}

int buffer_add_part(struct gpu_buffer *buffer, const struct device_export *export, int fd,
                    struct error *err)
{
    static const char *const misfit = "a part of device memory does not continue its slot's range";

    if (!buffer)
        return error_set(err, -EINVAL, "%s", misfit);
    struct gpus *gpus = buffer->gpu->gpus;
    int r;

    pthread_mutex_lock(&gpus->map_lock);
    if (!buffer->address || export->part_offset != buffer->bytes - buffer->missing_bytes ||
        export->part_bytes > buffer->missing_bytes)
        r = error_set(err, -EINVAL, "%s", misfit);
    else
        r = gpus_check(gpus,
                       gpus->cuda->vmm_map(buffer->gpu->context, fd,
                                           buffer->address + export->part_offset,
                                           export->part_bytes, err),
                       err);
    if (r == 0) {
        pthread_mutex_lock(&gpus->lock);
        buffer->missing_bytes -= export->part_bytes;
        buffer->used_at = clock_now();
        pthread_mutex_unlock(&gpus->lock);
    }
    pthread_mutex_unlock(&gpus->map_lock);
    return r;
}

void buffer_abandon(struct gpu_buffer *buffer)
{
    if (!buffer)
        return;
    buffer->abandoned = true;
    buffer->users = NULL;
    mapper_wake(buffer->gpu->gpus);
}

void buffers_sweep(struct gpus *gpus, uint64_t idle_ns)
{
    pthread_mutex_lock(&gpus->map_lock);
    pthread_mutex_lock(&gpus->lock);
    for (struct gpu_buffer *buffer = LIST_FIRST(&gpus->buffers), *next; buffer; buffer = next) {
        next = LIST_NEXT(buffer, link);
        if (buffer->pins)
            continue;

        bool abandoned = buffer->abandoned;
        if ((abandoned || clock_now() - buffer->used_at >= idle_ns) && claim_for_unmapping(buffer))
            unmap(buffer);
        if (abandoned) {
            buffer->gpu->buffers--;
            buffer->gpu->used_at = clock_now();
            LIST_REMOVE(buffer, link);
            free(buffer);
        }
    }
    pthread_mutex_unlock(&gpus->lock);
    pthread_mutex_unlock(&gpus->map_lock);
}

static int map_again(struct gpu_buffer *buffer, struct error *err)
{
    struct gpus *gpus = buffer->gpu->gpus;

    pthread_mutex_lock(&gpus->map_lock);
    int r = buffer->address ? 0 : map(buffer, err);
    if (r < 0 && make_room(gpus, buffer->uid))
        r = map(buffer, err);
    pthread_mutex_unlock(&gpus->map_lock);
    return r < 0 && r != -EDQUOT ? -EIO : r;
}

int gpu_pin(struct gpu_client *client, uint32_t slot, uint64_t offset, uint64_t bytes,
            struct gpu_range *ret_range, struct error *err)
{
    if (gpus_broken(client->gpus, err))
        return -EIO;

    pthread_mutex_lock(&client->gpus->lock);
    struct gpu_buffer *buffer = slot < DEVICE_SLOTS ? client->slots[slot] : NULL;
    bool mapped = buffer && buffer->address;
    if (buffer && buffer->vmm && (!mapped || buffer->missing_bytes > 0))
        buffer = NULL;
    if (buffer)
        buffer->pins++;
    pthread_mutex_unlock(&client->gpus->lock);
    if (!buffer)
        return error_set(err, -EINVAL, "device slot %u holds no allocation", slot);

    /* The address and size of a pinned mapping do not change. */
    int r = mapped ? 0 : map_again(buffer, err);
    if (r == 0 && (offset > buffer->bytes || bytes > buffer->bytes - offset))
        r = error_set(err, -EINVAL,
                      "%" PRIu64 " bytes at offset %" PRIu64
                      " do not fit in a device allocation of %zu bytes",
                      bytes, offset, buffer->bytes);
    if (r < 0) {
        gpu_unpin(buffer);
        return r;
    }
    *ret_range = (struct gpu_range){ buffer, buffer->gpu, buffer->address + offset };
    return 0;
}

void gpu_unpin(struct gpu_buffer *buffer)
{
    struct gpus *gpus = buffer->gpu->gpus;
    uint64_t now = clock_now();

    pthread_mutex_lock(&gpus->lock);
    buffer->pins--;
    buffer->used_at = now;
    pthread_mutex_unlock(&gpus->lock);
}
