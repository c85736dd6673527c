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

/* Set chunk->targets, which the moves no longer need, to the undo area of each that needs one. */
static int find_undo_areas(struct chunk *chunk, struct error *err)
{
    for (size_t i = 0; i < chunk->members; i++) {
        const struct member *member = &chunk->pipeline->members[i];
        const struct side *output = output_of(chunk, i);
        const struct reference where = { member->control->undo, .space = SPACE_STAGING };
        struct side undo = { 0 };

        if (where.offset != 0 && output->heap_owner && call_row(&chunk->call)->in_place &&
            output->blocks.base == chunk->sides[2 * i].blocks.base) {
            int r = client_memory_resolve(member->memory, where, chunk->length, chunk->length,
                                          output->count, &undo, err);
            if (r != 0)
                return r;
        }
        chunk->targets[i] = undo.blocks;
    }
    return 0;
}

static void write_result(void *arg, size_t member)
{
    const struct chunk *chunk = arg;
    const struct side *output = output_of(chunk, member);

    if (chunk->targets[member].base) {
        blocks_copy(&host_executor, chunk->targets[member], output->blocks, chunk->length,
                    output->count);
        chunk->pipeline->members[member].control->undo_end = chunk->position + 1;
    }
    for (size_t i = 0; output->heap_owner && i < output->count; i++)
        guarded_copy(block_at(output->blocks, i), block_at(result_for(chunk, member), i),
                     block_length(output->blocks, i, chunk->length),
                     &pipeline_leader(chunk->pipeline)->progress,
                     chunk->position << PROGRESS_SHIFT | PROGRESS_WRITING);
}

int guarded_write_run(struct chunk *chunk, struct error *err)
{
    int r = compute(chunk, err) ?: find_undo_areas(chunk, err);

    if (r == 0)
        chunk_share(chunk, chunk->members, write_result, chunk);
    return r;
}
