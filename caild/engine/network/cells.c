#include "caild/engine/network/cells.h"

#include "caild/engine/plan.h"
#include "proto/types.h"

static struct cells cells_of(const struct chunk *chunk)
{
    const struct rank_map *rank_map = chunk->pipeline->rank_map;
    struct cells cells =
        cells_plan(&chunk->call, &rank_map->layout, rank_map_placement(rank_map), chunk->length);

    cells.area = chunk->runs[0].area;
    return cells;
}

static int run_in_window(struct chunk *chunk, struct error *err)
{
    struct run *run = chunk->runs;
    const struct schedule *schedule = run->schedule;
    size_t scratch_bytes = (schedule->extent - schedule->scratch) * type_size(run->type);

    run->area = chunk->slot;
    run->region = &chunk->window->region;
    if (scratch_bytes == 0)
        return 0;

    int r = chunk_take_area(chunk, scratch_bytes, NULL, &chunk->work, err);
    if (r == 0)
        run->scratch = &chunk->work->region;
    return r;
}

static void count_packed(const struct chunk *chunk, const struct moves *moves)
{
    chunk->pipeline->engine->counters.packed_bytes +=
        moves->sources.count * moves->targets.count * moves->bytes;
}

static int pack(struct chunk *chunk, struct error *err)
{
    const struct cells cells = cells_of(chunk);
    const struct cell_range inputs = cells_inputs(&cells);
    struct moves moves = chunk_moves(chunk);
    int r = 0;

    if (moves.sources.count == 0 && chunk->length > 0)
        return 0;
    for (uint32_t i = inputs.first; r == 0 && i < inputs.end; i++) {
        moves.targets = cells_targets(&cells, i, chunk->targets);
        r = chunk_run(chunk, &moves, err);
        count_packed(chunk, &moves);
        /* The area may hold another user's bytes, which must not cross the network. */
        cells_clear_padding(&cells, i);
    }
    return r;
}

int cells_load(struct chunk *chunk, struct error *err)
{
    const struct rank_map *rank_map = chunk->pipeline->rank_map;
    struct schedule_shape shape = { .participant = rank_map->own_node,
                                    .participants = rank_map->layout.nodes,
                                    .root = rank_map_node_of(rank_map, chunk->call.root) };
    size_t area_bytes;

    int r = plan_run(chunk, 0, &shape, cells_of(chunk).cell_bytes, &area_bytes, err);
    if (r < 0)
        return r;
    if (chunk->window)
        return run_in_window(chunk, err);
    r = chunk_take_area(chunk, area_bytes, chunk->gpu, &chunk->work, err);
    if (r < 0)
        return r;
    chunk->runs[0].region = &chunk->work->region;
    chunk->runs[0].area = chunk->work->region.base;
    return pack(chunk, err);
}

int cells_store(struct chunk *chunk, struct error *err)
{
    if (chunk->window)
        return 0;

    const struct cells cells = cells_of(chunk);
    const struct cell_range outputs = cells_outputs(&cells);
    struct moves moves = chunk_moves(chunk);
    int r = 0;

    for (uint32_t i = outputs.first; r == 0 && i < outputs.end; i++) {
        moves.sources = cells_sources(&cells, i, chunk->sources);
        r = chunk_run(chunk, &moves, err);
        count_packed(chunk, &moves);
    }
    return r;
}
