/*
 * A buffer's mappings on other GPUs than its own. CUDA maps a handle only for the context that
 * opens it, so each GPU that works on the buffer opens it too. VMM memory has one address,
 * to which each is given access.
 */
#include <errno.h>

#include "caild/gpu/internal.h"

static uint32_t bit_of(const struct gpu *gpu)
{
    return 1U << gpu_index(gpu);
}

static void note_access(struct gpu *gpu, struct gpu *peer)
{
    if (gpu->gpus->cuda->can_access_peer(gpu->context, peer->context))
        gpu->peers |= bit_of(peer);
}

void peers_find(struct gpu *gpu)
{
    for (struct gpu *other = gpu->gpus->gpu; other < gpu->gpus->gpu + GPU_MAX; other++) {
        if (other != gpu && other->context) {
            note_access(gpu, other);
            note_access(other, gpu);
        }
    }
}

bool gpu_has_access(const struct gpu *gpu, const struct gpu *other)
{
    return gpu == other || (gpu->gpus->peer_access && (gpu->peers & bit_of(other)));
}

/* With map_lock. */
static void open_on_peer(struct gpu_buffer *buffer, struct gpu *peer)
{
    struct gpus *gpus = peer->gpus;
    struct error err;
    char *address = buffer->address;
    size_t bytes = buffer->bytes;

    int r = buffer->vmm ? gpus->cuda->vmm_grant(peer->context, address, bytes, &err)
                        : gpus->cuda->map(peer->context, buffer->handle, &address, &bytes, &err);
    /* Ranges were checked against the first mapping, and a fault is fatal. */
    if (r == 0 && bytes < buffer->bytes)
        r = gpus->cuda->unmap(peer->context, address, &err)
                ?: error_set(&err, -EIO, "an allocation is smaller on another GPU");
    if (gpus_check(gpus, r, &err) < 0)
        gpus_warn_of_staging(gpus, buffer->uid, &err);

    pthread_mutex_lock(&gpus->lock);
    buffer->tried_by |= bit_of(peer);
    if (r == 0) {
        buffer->on_peer[gpu_index(peer)] = address;
        gpus->opens++;
    }
    pthread_mutex_unlock(&gpus->lock);
}

static bool has_tried(const struct gpu_buffer *buffer, const struct gpu *peer)
{
    pthread_mutex_lock(&peer->gpus->lock);
    bool tried = buffer->tried_by & bit_of(peer);
    pthread_mutex_unlock(&peer->gpus->lock);
    return tried;
}

char *gpu_reach(struct gpu *gpu, struct gpu_buffer *buffer, char *address)
{
    if (gpu == buffer->gpu)
        return address;

    if (!has_tried(buffer, gpu)) {
        pthread_mutex_lock(&gpu->gpus->map_lock);
        if (!has_tried(buffer, gpu))
            open_on_peer(buffer, gpu);
        pthread_mutex_unlock(&gpu->gpus->map_lock);
    }
    /* Neither address changes while both GPUs have a pinned buffer. */
    char *base = buffer->on_peer[gpu_index(gpu)];
    return base ? base + (address - buffer->address) : NULL;
}

static void unmap_on(struct gpu_buffer *buffer, uint32_t peers)
{
    for (uint32_t rest = buffer->tried_by & peers; rest != 0; rest &= rest - 1) {
        struct gpu *peer = &buffer->gpu->gpus->gpu[__builtin_ctz(rest)];
        char *address = buffer->on_peer[gpu_index(peer)];

        buffer->tried_by &= ~bit_of(peer);
        buffer->on_peer[gpu_index(peer)] = NULL;
        if (address)
            gpu_unmap(peer, buffer, address);
    }
}

void peers_unmap(struct gpu_buffer *buffer)
{
    unmap_on(buffer, UINT32_MAX);
}

/* A GPU works only on chunks that pin a buffer of its own, so these mappings are not in use. */
void peers_sweep(struct gpus *gpus)
{
    struct gpu_buffer *buffer;
    uint32_t idle = 0;

    pthread_mutex_lock(&gpus->map_lock);
    pthread_mutex_lock(&gpus->lock);
    for (const struct gpu *gpu = gpus->gpu; gpu < gpus->gpu + GPU_MAX; gpu++)
        idle |= gpu->buffers == 0 ? bit_of(gpu) : 0;
    LIST_FOREACH(buffer, &gpus->buffers, link)
        unmap_on(buffer, idle);
    pthread_mutex_unlock(&gpus->lock);
    pthread_mutex_unlock(&gpus->map_lock);
}
