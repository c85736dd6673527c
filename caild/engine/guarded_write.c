#include "caild/engine/guarded_write.h"

#include "caild/engine/chunk.h"
#include "proto/shm/progress.h"

static struct side *output_of(const struct chunk *chunk, size_t member)
{
    return &chunk->sides[2 * member + 1];
}

bool guarded_write_applies(const struct chunk *chunk)
{
    if (chunk->call.algorithm != CAIL_DIRECT || !guarded_write_exists())
        return false;
    for (size_t i = 0; i < chunk->members; i++)
        if (output_of(chunk, i)->heap_owner)
            return true;
    return false;
}

static size_t result_bytes(const struct chunk *chunk)
{
    const size_t blocks = call_row(&chunk->call)->sources == EACH_RANK ? chunk->members : 1;
    return round_up(blocks * chunk->length, CACHE_LINE);
}

static bool results_differ(const struct chunk *chunk)
{
    return call_row(&chunk->call)->targets == EACH_RANK;
}

static struct blocks result_for(const struct chunk *chunk, size_t member)
{
    return (struct blocks){ chunk->work->region.base +
                                (results_differ(chunk) ? member * result_bytes(chunk) : 0),
                            chunk->length, NULL };
}

static int compute(struct chunk *chunk, struct error *err)
{
    const size_t bytes = (results_differ(chunk) ? chunk->members : 1) * result_bytes(chunk);
    struct moves moves = chunk_moves(chunk);
    bool has_result = false;

    int r = chunk_take_area(chunk, bytes, NULL, &chunk->work, err);
    if (r < 0)
        return r;
    /* Short blocks leave gaps, which may hold another user's bytes. */
    if (chunk->uneven)
        memset(chunk->work->region.base, 0, bytes);

    moves.targets.count = 0;
    for (size_t i = 0; i < chunk->members; i++) {
        const struct side *output = output_of(chunk, i);

        if (output->count > 0 && !output->heap_owner)
            chunk->targets[moves.targets.count++] = output->reachable;
        else if (output->count > 0 && (results_differ(chunk) || !has_result))
            chunk->targets[moves.targets.count++] = result_for(chunk, i);
        has_result |= output->heap_owner != NULL;
    }
    return chunk_run(chunk, &moves, err);
}

static int save_input(const struct chunk *chunk, size_t index, struct error *err)
{
    const struct member *member = &chunk->pipeline->members[index];
    const struct side *output = output_of(chunk, index);
    const struct reference where = { member->control->undo, .space = SPACE_STAGING };
    struct side undo;

    if (where.offset == 0 || output->blocks.base != chunk->sides[2 * index].blocks.base ||
        !call_row(&chunk->call)->in_place)
        return 0;
    int r = client_memory_resolve(member->memory, where, chunk->length, chunk->length,
                                  output->count, &undo, err);
    if (r != 0)
        return r;
    blocks_copy(&host_executor, undo.blocks, output->blocks, chunk->length, output->count);
    member->control->undo_end = chunk->position + 1;
    return 0;
}

static void write_result(const struct chunk *chunk, size_t member)
{
    const struct side *output = output_of(chunk, member);

    for (size_t i = 0; i < output->count; i++)
        guarded_copy(block_at(output->blocks, i), block_at(result_for(chunk, member), i),
                     block_length(output->blocks, i, chunk->length),
                     &pipeline_leader(chunk->pipeline)->progress,
                     chunk->position << PROGRESS_SHIFT | PROGRESS_WRITING);
}

int guarded_write_run(struct chunk *chunk, struct error *err)
{
    int r = compute(chunk, err);

    for (size_t i = 0; r == 0 && i < chunk->members; i++) {
        if (!output_of(chunk, i)->heap_owner)
            continue;
        r = save_input(chunk, i, err);
        if (r == 0)
            write_result(chunk, i);
    }
    return r;
}
