/* What workers queue on a GPU. The pinned buffer that they hold keeps its context in place. */
#include "caild/gpu/internal.h"
#include "caild/log.h"

/* The engine passes on only a number, so the words are logged here. */
static int logged(struct gpu *gpu, int result, const struct error *err)
{
    if (result >= 0)
        return result;
    if (!gpu->gpus->broken)
        log_warning("%s", err->text);
    return gpus_check(gpu->gpus, result, err);
}

static int launched(struct gpu *gpu, int result, const struct error *err)
{
    if (result == 0)
        atomic_fetch_add_explicit(&gpu->gpus->launches, 1, memory_order_relaxed);
    return logged(gpu, result, err);
}

static int queue_reduce(struct memory *memory, const struct reduction *job)
{
    struct gpu *gpu = (struct gpu *)memory;
    struct error err;
    return launched(gpu, gpu->gpus->cuda->reduce(gpu->context, job, &err), &err);
}

static int queue_copy(struct memory *memory, struct blocks to, struct blocks from, size_t bytes,
                      size_t count)
{
    struct gpu *gpu = (struct gpu *)memory;
    struct error err;
    return logged(gpu, gpu->gpus->cuda->copy(gpu->context, to, from, bytes, count, &err), &err);
}

static int queue_transpose(struct memory *memory, const struct blocks *to,
                           const struct blocks *from, size_t ranks, size_t bytes)
{
    struct gpu *gpu = (struct gpu *)memory;
    struct error err;
    int r = gpu->gpus->cuda->transpose(gpu->context, to, from, ranks, bytes, &err);
    return launched(gpu, r, &err);
}

const struct memory gpu_memory_functions = {
    .reduce = queue_reduce,
    .copy = queue_copy,
    .transpose = queue_transpose,
};

struct memory *gpu_memory(struct gpu *gpu)
{
    return &gpu->memory;
}

int gpu_mark(struct gpu *gpu, uint64_t *ret_mark)
{
    struct error err;
    return logged(gpu, gpu->gpus->cuda->mark(gpu->context, ret_mark, &err), &err);
}

int gpu_reached(struct gpu *gpu, uint64_t mark)
{
    struct error err;
    return logged(gpu, gpu->gpus->cuda->reached(gpu->context, mark, &err), &err);
}

int gpu_scratch_get(struct gpu *gpu, size_t bytes, char **ret_address)
{
    struct error err;
    return logged(gpu, gpu->gpus->cuda->allocate(gpu->context, bytes, ret_address, &err), &err);
}

void gpu_scratch_put(struct gpu *gpu, char *address)
{
    struct error err;
    logged(gpu, gpu->gpus->cuda->release(gpu->context, address, &err), &err);
}
