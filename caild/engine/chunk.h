/*
 * A chunk is the same stretch of every local rank's buffers. It is prepared (the inputs are
 * put in cells and exchanged with the other nodes) without writing to any rank, and then delivered.
 *
 * It is computed on the GPUs that can reach all buffers. Without one it is computed on the host,
 * and device buffers pass through a pinned bounce area.
 */
#pragma once

#include "caild/engine/network/transfer.h"
#include "caild/engine/pipeline.h"
#include "caild/engine/run.h"

enum chunk_stage {
    CHUNK_NEW,
    CHUNK_LOADING,    /* device inputs are on their way to the bounce area */
    CHUNK_PACKING,    /* the node's part is on its way to the work area */
    CHUNK_EXCHANGING, /* a channel runs its schedule */
    CHUNK_READY,
    CHUNK_DELIVERING,
    CHUNK_ABANDONED,
};

/* A schedule, kept with the shape that it was built for. */
struct cached_schedule {
    struct schedule_shape shape;
    struct schedule schedule;
};

struct chunk {
    struct chunk *next_idle;
    struct pipeline *pipeline;
    enum chunk_stage stage;
    bool failed;
    struct call call;
    uint64_t position;
    size_t index;     /* in its call */
    uint64_t span;    /* in positions: more than 1 only for a fused kernel */
    size_t length;    /* of each block */
    uint32_t members; /* whose buffers it has, from the first on */

    struct window *window; /* if not NULL, it has no buffers, and the ranks have put its cells */
    char *slot;            /* here */

    struct gpu *gpu; /* that of the first slice; NULL if it is computed on the host */
    struct gpu *slice_gpus[GPU_MAX];
    unsigned slices;
    struct area *bounce, *work;
    uint32_t busy_gpus; /* a bit for each entry of @marks that has work queued */
    struct {
        struct gpu *gpu;
        uint64_t mark;
    } marks[GPU_MAX];

    /* Arrays with room for @capacity members. */
    uint32_t capacity;
    struct side *sides;               /* the ranks' buffers: send, recv, send, ... */
    struct blocks *sources, *targets; /* for its moves */
    struct run *runs;
    struct cached_schedule *schedules;
    struct cail_block *tables; /* NULL until it is needed: @capacity blocks for each side */
    bool uneven;               /* a side has its table there */

    /* While it is with a channel, these and runs[0] are that thread's. */
    struct exchange *exchange;
    struct task task;
    struct transfer transfers[STEP_TRANSFERS_MAX];
    unsigned transfer_count;
};

/* Make the pipeline's next chunk from its members' pieces. */
int chunk_cut(struct pipeline *pipeline, struct chunk **ret_chunk, struct error *err);

/* Go as far as possible toward CHUNK_READY. True if it moved. A failure stops the pipeline. */
bool chunk_prepare(struct chunk *chunk);

/* Start writing the results. They are there once the chunk has settled and not failed. */
int chunk_deliver(struct chunk *chunk, struct error *err);

/* Whether no GPU works on it any more. A CUDA error fails the chunk and stops the pipeline. */
bool chunk_settled(struct chunk *chunk);

/* Stop the pipeline as pipeline_fail() does, and never commit the chunk. */
void chunk_fail(struct chunk *chunk, int code, const struct error *err);

void chunk_release(struct chunk *chunk);
void chunks_trim(struct engine *engine);

/* For the files that do a chunk's work. */

/* The one of @chunks that is at @position, or NULL. */
static inline struct chunk *chunk_at(struct chunk *const *chunks, unsigned count, uint64_t position)
{
    for (unsigned i = 0; i < count; i++)
        if (chunks[i]->position == position)
            return chunks[i];
    return NULL;
}

/* Whether the ranks sleep until its call is done, which leaves the workers processors. */
static inline bool chunk_ranks_sleep(const struct chunk *chunk)
{
    return chunk->window && chunk->length < chunk->call.bytes && !chunk->pipeline->crowded;
}

static inline struct executor *chunk_executor(const struct chunk *chunk)
{
    return chunk->gpu ? gpu_executor(chunk->gpu) : &host_executor;
}

/* The call's moves between the local ranks. */
struct moves chunk_moves(const struct chunk *chunk);

/* Call @run for each of @parts of its work, on the workers that may help with it. */
void chunk_share(const struct chunk *chunk, size_t parts, void (*run)(void *arg, size_t part),
                 void *arg);

/* Run @moves on the host, or queue them on the chunk's GPUs. */
int chunk_run(struct chunk *chunk, const struct moves *moves, struct error *err);

/* Note that @gpu has been given work, whose result was @queued, for chunk_settled(). */
int chunk_await_gpu(struct chunk *chunk, struct gpu *gpu, int queued, struct error *err);

/* Take an area that @gpu, if not NULL, can use too. */
int chunk_take_area(struct chunk *chunk, size_t bytes, struct gpu *gpu, struct area **ret_area,
                    struct error *err);
