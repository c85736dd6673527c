#include "caild/engine/plan.h"

#include <errno.h>

#include "proto/types.h"

/* Keeps each participant's work area fit for vector loads. */
#define AREA_ALIGNMENT 256

int plan_run(struct chunk *chunk, size_t index, struct schedule_shape *shape, size_t bytes,
             size_t *ret_area_bytes, struct error *err)
{
    struct cached_schedule *cached = &chunk->schedules[index];
    size_t element = type_size(chunk->call.type);

    shape->collective = chunk->call.collective;
    shape->algorithm = chunk->call.algorithm;
    shape->count = bytes / element;
    if (!schedule_shapes_equal(&cached->shape, shape)) {
        cached->shape.algorithm = CAIL_AUTO;
        if (schedule_build(&cached->schedule, shape) < 0)
            return error_set(err, -ENOMEM, "caild has no memory for a schedule");
        cached->shape = *shape;
    }
    chunk->runs[index] = (struct run){ .schedule = &cached->schedule,
                                       .executor = &host_executor,
                                       .type = chunk->call.type,
                                       .op = chunk->call.op };
    *ret_area_bytes = round_up(cached->schedule.extent * element, AREA_ALIGNMENT);
    return 0;
}

static int run_ranks(struct chunk *chunk, char *areas, size_t area_bytes)
{
    struct executor *executor = chunk_executor(chunk);
    const struct side *sides = chunk->sides;
    int r = 0;

    for (size_t i = 0; r == 0 && i < chunk->members; i++) {
        struct run *run = &chunk->runs[i];
        run->executor = executor;
        run->area = areas + i * area_bytes;
        r = executor->copy(executor, (struct blocks){ run->area, chunk->length, NULL },
                           sides[2 * i].reachable, chunk->length, sides[2 * i].count);
    }
    if (r == 0)
        r = run_all_locally(chunk->runs, chunk->members);
    for (size_t i = 0; r == 0 && i < chunk->members; i++)
        r = run_copy_own_cell(&chunk->runs[i], i, chunk->schedules[i].shape.count);
    for (size_t i = 0; r == 0 && i < chunk->members; i++)
        r = executor->copy(executor, sides[2 * i + 1].reachable,
                           (struct blocks){ run_output(&chunk->runs[i]), chunk->length, NULL },
                           chunk->length, sides[2 * i + 1].count);
    return r;
}

int plan_and_run_locally(struct chunk *chunk, struct error *err)
{
    uint32_t ranks = chunk->members;
    size_t area_bytes = 0;
    char *areas;

    for (uint32_t i = 0; i < ranks; i++) {
        struct schedule_shape shape = { .participant = i,
                                        .participants = ranks,
                                        .root = chunk->call.root };
        size_t bytes = 0;
        int r = plan_run(chunk, i, &shape, chunk->length, &bytes, err);
        if (r < 0)
            return r;
        area_bytes = max_size(area_bytes, bytes);
    }

    if (!chunk->gpu) {
        int r = chunk_take_area(chunk, ranks * area_bytes, NULL, &chunk->work, err);
        if (r == 0 && run_ranks(chunk, chunk->work->region.base, area_bytes) < 0)
            return error_set(err, -EINVAL, "the ranks' schedules do not fit each other");
        return r;
    }
    if (gpu_scratch_get(chunk->gpu, ranks * area_bytes, &areas) < 0)
        return error_set(err, -ENOMEM, "caild has no device memory for a work area");
    int r = run_ranks(chunk, areas, area_bytes);
    gpu_scratch_put(chunk->gpu, areas);
    return chunk_await_gpu(chunk, chunk->gpu, r, err);
}
