#include "caild/engine/slices.h"

#include "proto/sizes.h"

/* Of each rank's buffer. One thread queues all slices, and a smaller one is quicker than that. */
#define SLICE_BYTES_MIN (256 * KIB)
/* A multiple of every type's size, and of the kernels' vectors. */
#define SLICE_ALIGNMENT 256

/* The GPUs that hold a chunk's buffers, in the order of the ranks. */
struct owners {
    struct gpu *gpus[GPU_MAX];
    unsigned count;
    bool any_host;
};

static size_t side_count(const struct chunk *chunk)
{
    return 2 * (size_t)chunk->members;
}

static void find_owners(const struct chunk *chunk, struct owners *owners)
{
    uint32_t seen = 0;

    owners->count = 0;
    owners->any_host = false;
    for (const struct side *side = chunk->sides; side < chunk->sides + side_count(chunk); side++) {
        owners->any_host |= side->count > 0 && !side->gpu;
        if (side->gpu && !(seen >> gpu_index(side->gpu) & 1)) {
            seen |= 1U << gpu_index(side->gpu);
            owners->gpus[owners->count++] = side->gpu;
        }
    }
}

static char *base_on(struct gpu *gpu, const struct side *side)
{
    return gpu_reach(gpu, side->pin, side->blocks.base);
}

/* Asks about the hardware first, so as to open no handle in vain. */
static bool reaches_all(const struct chunk *chunk, const struct owners *owners, struct gpu *gpu)
{
    for (unsigned i = 0; i < owners->count; i++)
        if (!gpu_has_access(gpu, owners->gpus[i]))
            return false;
    for (const struct side *side = chunk->sides; side < chunk->sides + side_count(chunk); side++)
        if (side->gpu && !base_on(gpu, side))
            return false;
    return true;
}

/* Chunks too small for all GPUs go to each in turn, which uses every GPU's link to the host. */
static void choose_gpus(struct chunk *chunk, const struct owners *owners, size_t usual_length)
{
    const struct pipeline *pipeline = chunk->pipeline;
    size_t blocks = call_blocks(&chunk->call, &pipeline->rank_map->layout);
    size_t wanted = chunk->uneven ? 1 : chunks_within(blocks * chunk->length, SLICE_BYTES_MIN);
    size_t first = pipeline->offset / usual_length;

    for (size_t i = 0; i < owners->count && chunk->slices < wanted; i++) {
        struct gpu *gpu = owners->gpus[(first + i) % owners->count];
        if (reaches_all(chunk, owners, gpu))
            chunk->slice_gpus[chunk->slices++] = gpu;
    }
}

void slices_assign(struct chunk *chunk, size_t usual_length)
{
    /* Packing blocks for other nodes is many small copies, which the host does better. */
    bool packs = chunk->pipeline->exchange && collective_has_blocks(call_row(&chunk->call));
    struct owners owners;

    chunk->slices = 0;
    find_owners(chunk, &owners);
    if (owners.count > 0 && !owners.any_host && !packs)
        choose_gpus(chunk, &owners, usual_length);
    chunk->gpu = chunk->slices > 0 ? chunk->slice_gpus[0] : NULL;

    if (!chunk->gpu) {
        for (unsigned i = 0; i < owners.count; i++)
            gpu_count_chunk(owners.gpus[i], GPU_PATH_STAGED);
        return;
    }
    for (unsigned i = 0; i < chunk->slices; i++)
        gpu_count_chunk(chunk->slice_gpus[i], owners.count > 1 ? GPU_PATH_PEER : GPU_PATH_LOCAL);
    for (struct side *side = chunk->sides; side < chunk->sides + side_count(chunk); side++)
        if (side->gpu)
            side->reachable.base = base_on(chunk->gpu, side);
}

/* Where @gpu sees what chunk->gpu sees at @address. The search starts at the last side found. */
static char *translate(const struct chunk *chunk, struct gpu *gpu, char *address, size_t *last)
{
    for (size_t i = 0; i < side_count(chunk); i++) {
        size_t index = (*last + i) % side_count(chunk);
        const struct side *side = &chunk->sides[index];
        size_t offset = (uintptr_t)address - (uintptr_t)side->reachable.base;

        if (side->gpu && offset < (side->count - 1) * side->reachable.stride + chunk->length) {
            *last = index;
            return base_on(gpu, side) + offset;
        }
    }
    return address;
}

static void aim_at_slice(const struct chunk *chunk, struct gpu *gpu, size_t offset,
                         struct move_ends *ends, struct blocks *buffers)
{
    size_t last = 0;

    for (size_t i = 0; i < ends->count; i++) {
        buffers[i] = ends->buffers[i];
        if (gpu != chunk->gpu)
            buffers[i].base = translate(chunk, gpu, buffers[i].base, &last);
        buffers[i].base += offset;
    }
    ends->buffers = buffers;
}

int slices_run(struct chunk *chunk, const struct moves *moves, struct error *err)
{
    const size_t most = round_up(chunks_to_cover(moves->bytes, chunk->slices), SLICE_ALIGNMENT);
    struct blocks sources[moves->sources.count + 1], targets[moves->targets.count + 1];
    int r = 0;

    for (size_t i = 0; r == 0 && i * most < moves->bytes; i++) {
        struct gpu *gpu = chunk->slice_gpus[i];
        struct executor *executor = gpu_executor(gpu);
        struct moves slice = *moves;

        slice.bytes = min_size(most, moves->bytes - i * most);
        aim_at_slice(chunk, gpu, i * most, &slice.sources, sources);
        aim_at_slice(chunk, gpu, i * most, &slice.targets, targets);
        r = chunk_await_gpu(chunk, gpu, executor->run(executor, &slice), err);
    }
    return r;
}
