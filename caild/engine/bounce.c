#include "caild/engine/bounce.h"

int bounce_load(struct chunk *chunk, struct error *err)
{
    size_t members = chunk->members;
    size_t share = chunk->length * chunk->blocks;
    int r = 0;

    for (size_t i = 0; r == 0 && i < members; i++) {
        const struct side *send = &chunk->sides[2 * i];
        const struct side *recv = &chunk->sides[2 * i + 1];
        if (!send->gpu && !recv->gpu)
            continue;
        if (!chunk->bounce)
            r = chunk_take_area(chunk, members * share, send->gpu ? send->gpu : recv->gpu,
                                &chunk->bounce, err);
        if (r < 0)
            break;

        /* Input and output share a place, as they do in a client's staging. */
        struct blocks place = { chunk->bounce->region.base + i * share, chunk->length };
        if (recv->gpu)
            chunk->outputs[i] = place;
        if (send->gpu) {
            struct memory *memory = gpu_memory(send->gpu);
            chunk->inputs[i] = place;
            r = memory->copy(memory, place, send->blocks, chunk->length, chunk->blocks);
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
            struct memory *memory = gpu_memory(recv->gpu);
            r = memory->copy(memory, recv->blocks, chunk->outputs[i], chunk->length, chunk->blocks);
            r = chunk_await_gpu(chunk, recv->gpu, r, err);
        }
    }
    return r;
}
