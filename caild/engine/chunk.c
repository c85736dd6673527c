/* A chunk's life: its memory, the choice between host and GPU, and its stages. */
#include "caild/engine/chunk.h"

#include <errno.h>
#include <stdlib.h>

#include "caild/engine/guarded_write.h"
#include "caild/engine/memory/bounce.h"
#include "caild/engine/network/cells.h"
#include "caild/engine/network/channels.h"
#include "caild/engine/plan.h"
#include "caild/engine/slices.h"
#include "proto/shm/progress.h"
#include "proto/sizes.h"

/* One kernel for this much is at the memory limit, and holds up other jobs for a millisecond. */
#define FUSED_BYTES_MAX (256 * MIB)

static void chunk_free(struct chunk *chunk)
{
    for (uint32_t i = 0; chunk->schedules && i < chunk->capacity; i++)
        schedule_done(&chunk->schedules[i].schedule);
    free(chunk->sides);
    free(chunk->sources);
    free(chunk->targets);
    free(chunk->runs);
    free(chunk->schedules);
    free(chunk->tables);
    free(chunk);
}

static struct chunk *chunk_new(uint32_t members)
{
    struct chunk *chunk = calloc(1, sizeof(*chunk));
    if (!chunk)
        return NULL;

    chunk->capacity = members;
    chunk->sides = calloc(2 * (size_t)members, sizeof(*chunk->sides));
    chunk->sources = calloc(members, sizeof(*chunk->sources));
    chunk->targets = calloc(members, sizeof(*chunk->targets));
    chunk->runs = calloc(members, sizeof(*chunk->runs));
    chunk->schedules = calloc(members, sizeof(*chunk->schedules));
    if (chunk->sides && chunk->sources && chunk->targets && chunk->runs && chunk->schedules)
        return chunk;
    chunk_free(chunk);
    return NULL;
}

/* Chunks that are too narrow are replaced, so the idle ones soon fit every group. */
static struct chunk *chunk_get(struct engine *engine, uint32_t members)
{
    struct chunk *chunk = engine->idle_chunks;

    if (chunk) {
        engine->idle_chunks = chunk->next_idle;
        if (chunk->capacity >= members)
            return chunk;
        chunk_free(chunk);
    }
    return chunk_new(members);
}

void chunk_release(struct chunk *chunk)
{
    struct engine *engine = chunk->pipeline->engine;

    for (size_t i = 0; i < 2 * (size_t)chunk->members; i++)
        side_done(&chunk->sides[i]);
    window_leave(chunk->window);
    chunk->window = NULL;
    pool_put(&engine->pool, chunk->bounce);
    pool_put(&engine->pool, chunk->work);
    chunk->bounce = chunk->work = NULL;
    chunk->next_idle = engine->idle_chunks;
    engine->idle_chunks = chunk;
}

void chunks_trim(struct engine *engine)
{
    while (engine->idle_chunks) {
        struct chunk *chunk = engine->idle_chunks;
        engine->idle_chunks = chunk->next_idle;
        chunk_free(chunk);
    }
}

int chunk_take_area(struct chunk *chunk, size_t bytes, struct gpu *gpu, struct area **ret_area,
                    struct error *err)
{
    struct pipeline *pipeline = chunk->pipeline;

    int r = pool_get(&pipeline->engine->pool, bytes, pipeline->account, ret_area, err);
    if (r < 0 || !gpu)
        return r;

    struct area *area = *ret_area;
    if (gpu_register_host(gpu, area->region.base, area->region.bytes, &area->gpu_token) < 0)
        return error_set(err, -ENOMEM, "caild cannot pin %zu KiB of host memory for a GPU",
                         area->region.bytes >> 10);
    return 0;
}

void chunk_fail(struct chunk *chunk, int code, const struct error *err)
{
    chunk->failed = true;
    pipeline_fail(chunk->pipeline, code, err);
}

static int cuda_failure(struct error *err)
{
    return error_set(err, -EIO, "CUDA failed in caild; see its log");
}

int chunk_await_gpu(struct chunk *chunk, struct gpu *gpu, int queued, struct error *err)
{
    unsigned index = gpu_index(gpu);

    if (gpu_mark(gpu, &chunk->marks[index].mark) < 0)
        return cuda_failure(err);
    chunk->marks[index].gpu = gpu;
    chunk->busy_gpus |= 1U << index;
    return queued < 0 ? cuda_failure(err) : 0;
}

bool chunk_settled(struct chunk *chunk)
{
    for (uint32_t rest = chunk->busy_gpus; rest != 0; rest &= rest - 1) {
        unsigned index = (unsigned)__builtin_ctz(rest);
        int r = gpu_reached(chunk->marks[index].gpu, chunk->marks[index].mark);
        if (r != 0)
            chunk->busy_gpus &= ~(1U << index);
        if (r < 0) {
            struct error err;
            chunk_fail(chunk, cuda_failure(&err), &err);
        }
    }
    return chunk->busy_gpus == 0;
}

static struct move_ends local_ends(const struct chunk *chunk, size_t first, enum parties parties,
                                   struct blocks *buffers)
{
    struct move_ends ends = { buffers, .separate = parties == EACH_RANK };

    for (size_t i = first; i < 2 * (size_t)chunk->members; i += 2)
        if (chunk->sides[i].count > 0)
            buffers[ends.count++] = chunk->sides[i].reachable;
    return ends;
}

struct moves chunk_moves(const struct chunk *chunk)
{
    const struct collective *row = call_row(&chunk->call);

    return (struct moves){ .sources = local_ends(chunk, 0, row->sources, chunk->sources),
                           .targets = local_ends(chunk, 1, row->targets, chunk->targets),
                           .bytes = chunk->length,
                           .type = chunk->call.type,
                           .op = chunk->call.op };
}

/* Only for calls that ranks are not waiting for: a helper's own jobs would wait for it. */
static size_t helpers_for(const struct chunk *chunk)
{
    return chunk->pipeline->pacing.started != 0 ? chunk->pipeline->helpers : 0;
}

void chunk_share(const struct chunk *chunk, size_t parts, void (*run)(void *arg, size_t part),
                 void *arg)
{
    struct engine *engine = chunk->pipeline->engine;

    crew_run(engine->crew, engine, helpers_for(chunk), parts, run, arg);
}

struct shared_moves {
    const struct moves *moves;
    size_t share;
};

static void run_share(void *arg, size_t part)
{
    const struct shared_moves *shared = arg;
    const size_t offset = part * shared->share;

    host_run_part(*shared->moves, offset, min_size(shared->share, shared->moves->bytes - offset));
}

int chunk_run(struct chunk *chunk, const struct moves *moves, struct error *err)
{
    if (!chunk->gpu && helpers_for(chunk) > 0) {
        struct shared_moves shared = {
            moves, round_up(chunks_to_cover(moves->bytes, helpers_for(chunk) + 1), 4 * KIB)
        };
        chunk_share(chunk, chunks_to_cover(moves->bytes, shared.share), run_share, &shared);
        return 0;
    }
    return chunk->gpu ? slices_run(chunk, moves, err) : host_executor.run(&host_executor, moves);
}

static bool is_off_device(struct reference reference)
{
    return reference.space != SPACE_DEVICE && reference.space != SPACE_NONE;
}

/* The most that could go into the chunk: more than the usual size only for a fused kernel. */
static size_t longest_length(const struct pipeline *pipeline, size_t usual)
{
    size_t blocks = call_blocks(&pipeline->call, &pipeline->rank_map->layout);
    size_t length = chunks_within(FUSED_BYTES_MAX, blocks * usual) * usual;

    for (uint32_t i = 0; i < pipeline->posters; i++) {
        const struct descriptor *piece = &pipeline->members[i].piece;
        length = min_size(length, piece->offset + piece->length - pipeline->offset);
        if (is_off_device(piece->send) || is_off_device(piece->recv) ||
            piece->call.algorithm != CAIL_DIRECT)
            length = min_size(length, usual);
    }
    return length;
}

/* Only on one node, so a buffer has no more blocks than the chunk has members. */
static int resolve_uneven(struct chunk *chunk, const struct member *member,
                          struct reference reference, size_t count, struct side *ret_side,
                          struct error *err)
{
    const size_t room = chunk->capacity, index = (size_t)(ret_side - chunk->sides);

    if (!chunk->tables)
        chunk->tables = calloc(2 * room * room, sizeof(*chunk->tables));
    if (!chunk->tables)
        return error_set(err, -ENOMEM, "caild is out of memory");
    chunk->uneven = true;
    int r = client_memory_resolve_uneven(member->memory, reference, count,
                                         chunk->tables + index * room, ret_side, err);
    if (r == 0)
        ret_side->reachable = ret_side->blocks =
            blocks_after(ret_side->blocks, chunk->pipeline->offset);
    return r;
}

static int resolve_side(struct chunk *chunk, const struct member *member,
                        struct reference reference, size_t count, struct side *ret_side,
                        struct error *err)
{
    const struct descriptor *piece = &member->piece;
    size_t stride = reference.space == SPACE_STAGING ? piece->length : piece->call.bytes;
    int r;

    if (count == 0)
        return 0;
    if (reference.table != 0) {
        r = resolve_uneven(chunk, member, reference, count, ret_side, err);
    } else {
        reference.offset += chunk->pipeline->offset - piece->offset;
        r = client_memory_resolve(member->memory, reference, chunk->length, stride, count, ret_side,
                                  err);
    }
    return r < 0 ? error_set(err, r, "rank %u: %s", member->rank, err->text) : 0;
}

int chunk_cut(struct pipeline *pipeline, struct chunk **ret_chunk, struct error *err)
{
    const struct layout *layout = &pipeline->rank_map->layout;
    const struct member *first = pipeline->members;
    size_t usual = call_chunk_bytes(&pipeline->call, layout);
    struct chunk *chunk = chunk_get(pipeline->engine, layout->max_local_size);
    int r = 0;

    if (!chunk)
        return error_set(err, -ENOMEM, "caild is out of memory");
    chunk->pipeline = pipeline;
    chunk->members = first->piece.window.bytes > 0 ? 0 : pipeline->posters;
    chunk->stage = CHUNK_NEW;
    chunk->failed = chunk->uneven = false;
    chunk->busy_gpus = 0;
    chunk->call = pipeline->call;
    chunk->position = pipeline->cut;
    chunk->index = pipeline->offset > 0 ? pipeline->offset / usual : 0;
    chunk->length = longest_length(pipeline, usual);

    if (chunk->members == 0) {
        r = window_enter(first->memory, pipeline, &first->piece, &chunk->slot, err);
        chunk->window = r == 0 ? &first->memory->window : NULL;
    }
    for (size_t i = 0; r == 0 && i < chunk->members; i++) {
        const struct member *member = &pipeline->members[i];
        struct extents extents = call_extents(&chunk->call, layout, member->rank);
        struct side *sides = &chunk->sides[2 * i];
        r = resolve_side(chunk, member, member->piece.send, extents.input, &sides[0], err);
        if (r == 0)
            r = resolve_side(chunk, member, member->piece.recv, extents.output, &sides[1], err);
    }
    if (r < 0) {
        chunk_release(chunk);
        return r;
    }

    slices_assign(chunk, usual);
    if (!chunk->gpu)
        chunk->length = min_size(chunk->length, usual);
    chunk->span = chunks_to_cover(chunk->length, usual);
    *ret_chunk = chunk;
    return 0;
}

/* One step of chunk_prepare(). 1 if the stage has changed. */
static int next_stage(struct chunk *chunk, struct error *err)
{
    struct pipeline *pipeline = chunk->pipeline;
    int r;

    switch (chunk->stage) {
    case CHUNK_NEW:
        chunk->stage = CHUNK_LOADING;
        r = chunk->gpu ? 0 : bounce_load(chunk, err);
        break;
    case CHUNK_LOADING:
        chunk->stage = pipeline->exchange ? CHUNK_PACKING : CHUNK_READY;
        r = pipeline->exchange ? cells_load(chunk, err) : 0;
        break;
    case CHUNK_PACKING:
        /* Had the group stopped, its ranks could have reused the memory that was just read, and
         * other nodes must not see that. */
        atomic_thread_fence(memory_order_acquire);
        if (progress_cause(pipeline_leader(pipeline)->progress) != CAIL_CAUSE_NONE)
            return 0;
        chunk->stage = CHUNK_EXCHANGING;
        channels_submit(chunk);
        return 1;
    default:
        return 0;
    }
    return r < 0 ? r : 1;
}

bool chunk_prepare(struct chunk *chunk)
{
    enum chunk_stage before = chunk->stage;
    struct error err;
    int r = 1;

    while (r > 0 && chunk->stage < CHUNK_READY && chunk_settled(chunk) && !chunk->failed)
        r = next_stage(chunk, &err);
    if (r < 0)
        chunk_fail(chunk, r, &err);
    return chunk->stage != before;
}

int chunk_deliver(struct chunk *chunk, struct error *err)
{
    int r;

    chunk->stage = CHUNK_DELIVERING;
    if (chunk->pipeline->exchange) {
        r = cells_store(chunk, err);
    } else if (guarded_write_applies(chunk)) {
        r = guarded_write_run(chunk, err);
    } else if (chunk->call.algorithm == CAIL_DIRECT) {
        struct moves moves = chunk_moves(chunk);
        r = chunk_run(chunk, &moves, err);
    } else {
        r = plan_and_run_locally(chunk, err);
    }
    return r == 0 && chunk->bounce ? bounce_store(chunk, err) : r;
}
