#include "caild/engine/memory/bounce.h"

#include "proto/stage.h"

/* All members' stages are planned alike, for the largest extents that a rank can have. */
static struct stage stage_of(const struct chunk *chunk, size_t member)
{
    size_t most = call_blocks(&chunk->call, &chunk->pipeline->rank_map->layout);
    struct stage stage =
        stage_plan(call_row(&chunk->call), (struct extents){ most, most }, chunk->length);

    stage.extents.input = chunk->sides[2 * member].count;
    stage.extents.output = chunk->sides[2 * member + 1].count;
    stage.area = chunk->bounce ? chunk->bounce->region.base + member * stage.bytes : NULL;
    return stage;
}

static int take_area(struct chunk *chunk, struct gpu *gpu, struct error *err)
{
    const size_t bytes = chunk->members * stage_of(chunk, 0).bytes;

    int r = chunk_take_area(chunk, bytes, gpu, &chunk->bounce, err);
    /* Short blocks leave gaps, which may hold another user's bytes. */
    if (r == 0 && chunk->uneven)
        memset(chunk->bounce->region.base, 0, bytes);
    return r;
}

int bounce_load(struct chunk *chunk, struct error *err)
{
    int r = 0;

    for (size_t i = 0; r == 0 && i < chunk->members; i++) {
        struct side *send = &chunk->sides[2 * i], *recv = send + 1;
        if (!send->gpu && !recv->gpu)
            continue;
        if (!chunk->bounce)
            r = take_area(chunk, send->gpu ?: recv->gpu, err);
        if (r < 0)
            break;

        struct stage stage = stage_of(chunk, i);
        if (recv->gpu)
            recv->reachable = stage_output(&stage);
        if (send->gpu) {
            send->reachable = stage_input(&stage);
            r = stage_load(&stage, gpu_executor(send->gpu), send->blocks);
            r = chunk_await_gpu(chunk, send->gpu, r, err);
        }
    }
    return r;
}

int bounce_store(struct chunk *chunk, struct error *err)
{
    int r = 0;

    for (size_t i = 0; r == 0 && i < chunk->members; i++) {
        const struct side *recv = &chunk->sides[2 * i + 1];
        if (recv->gpu) {
            struct stage stage = stage_of(chunk, i);
            r = stage_store(&stage, gpu_executor(recv->gpu), recv->blocks, chunk->length);
            r = chunk_await_gpu(chunk, recv->gpu, r, err);
        }
    }
    return r;
}
