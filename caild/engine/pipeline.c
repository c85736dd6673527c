#include "caild/engine/pipeline.h"

#include <errno.h>
#include <stdlib.h>

#include "caild/engine/chunk.h"
#include "caild/engine/guarded_write.h"
#include "caild/engine/network/channels.h"
#include "caild/engine/network/stalls.h"
#include "caild/engine/ring_reader.h"
#include "proto/shm/futex.h"
#include "proto/shm/progress.h"

struct pipeline *pipeline_new(uint64_t id, struct account *account, const struct rank_map *rank_map)
{
    uint32_t members = rank_map_local_size(rank_map, rank_map->own_node);
    struct pipeline *pipeline = calloc(1, sizeof(*pipeline) + members * sizeof(struct member));

    if (pipeline) {
        pipeline->id = id;
        pipeline->account = account;
        pipeline->rank_map = rank_map;
        pipeline->member_count = members;
    }
    return pipeline;
}

static bool is_open(const struct pipeline *pipeline)
{
    return pipeline->channels.opening == 0 && pipeline->cause == CAIL_CAUSE_NONE;
}

int pipeline_start(struct pipeline *pipeline, struct engine *engine, struct error *err)
{
    pipeline->engine = engine;
    for (uint32_t i = 0; i < pipeline->member_count; i++)
        pipeline->members[i].control->guarded = guarded_write_exists();
    if (pipeline->rank_map->layout.nodes > 1) {
        int r = channels_open(pipeline, err);
        if (r < 0)
            return r;
    }
    if (is_open(pipeline))
        pipeline->state = PIPELINE_RUNNING;
    engine_activate(pipeline);
    return 0;
}

static void let_go(struct pipeline *pipeline)
{
    bool spans_nodes = pipeline->exchange;

    channels_free(pipeline);
    while (pipeline->chunk_count > 0)
        chunk_release(pipeline->chunks[--pipeline->chunk_count]);
    if (spans_nodes)
        window_forget_user(&pipeline->members[0].memory->window, pipeline);
}

void pipeline_free(struct pipeline *pipeline)
{
    if (!pipeline)
        return;
    let_go(pipeline);
    engine_deactivate(pipeline);
    engine_drop_news(pipeline);
    free(pipeline);
}

void pipeline_stop_at(struct pipeline *pipeline, uint64_t position, enum cail_cause cause,
                      const char *reason)
{
    /* A stop that still lies ahead gives way to an earlier one, which is then the real cause. */
    bool overtakes = pipeline->state < PIPELINE_HALTED && position < pipeline->stop_position &&
                     pipeline->committed < pipeline->stop_position;

    if (pipeline->cause == CAIL_CAUSE_NONE || overtakes) {
        pipeline->cause = cause;
        error_format(&pipeline->reason, "%s", reason);
        pipeline->stop_position = position;
    }
    engine_activate(pipeline);
}

void pipeline_stop(struct pipeline *pipeline, enum cail_cause cause, const char *reason)
{
    pipeline_stop_at(pipeline, 0, cause, reason);
}

void pipeline_finish_and_stop(struct pipeline *pipeline, enum cail_cause cause, const char *reason)
{
    uint64_t rest = 0;

    if (pipeline->offset > 0)
        rest = chunks_to_cover(pipeline->call.bytes - pipeline->offset,
                               call_chunk_bytes(&pipeline->call, &pipeline->rank_map->layout));
    pipeline->impatient = true;
    pipeline_stop_at(pipeline, pipeline->cut + rest, cause, reason);
}

enum cail_cause cause_of_failure(int code)
{
    return code == -EBADE    ? CAIL_CAUSE_MISMATCH
           : code == -EINVAL ? CAIL_CAUSE_PROTOCOL
           : code == -EIO    ? CAIL_CAUSE_DEVICE
                             : CAIL_CAUSE_SHORTAGE;
}

void pipeline_fail(struct pipeline *pipeline, int code, const struct error *err)
{
    pipeline_stop(pipeline, cause_of_failure(code), err->text);
}

bool pipeline_waiting(const struct pipeline *pipeline)
{
    return pipeline->chunk_count > 0 || pipeline->offset > 0 || pipeline->first_arrival != 0;
}

bool pipeline_idle(const struct pipeline *pipeline)
{
    return pipeline->state == PIPELINE_RUNNING && pipeline->cause == CAIL_CAUSE_NONE &&
           !pipeline_waiting(pipeline) && pipeline->pacing.due == 0;
}

bool pipeline_needs_polling(const struct pipeline *pipeline)
{
    for (unsigned i = 0; i < pipeline->chunk_count; i++)
        if (pipeline->chunks[i]->busy_gpus != 0)
            return true;
    return false;
}

static void wake_ranks(const struct pipeline *pipeline)
{
    struct control_block *leader = pipeline_leader(pipeline);
    futex_wake(&leader->progress, &leader->progress_sleepers);
    for (uint32_t i = 0; i < pipeline->member_count; i++)
        client_memory_notify(pipeline->members[i].memory);
}

/* A rank has stopped the word, or scribbled on it. */
static void adopt_stop(struct pipeline *pipeline)
{
    struct control_block *leader = pipeline_leader(pipeline);
    enum cail_cause cause = progress_cause(leader->progress);
    struct error reason = leader->stop_reason;

    text_sanitize(reason.text, sizeof(reason.text));
    if (cause == CAIL_CAUSE_NONE)
        pipeline_stop(pipeline, CAIL_CAUSE_PROTOCOL, "a rank overwrote the group's progress");
    else
        pipeline_stop(pipeline, cause, reason.text);
}

static bool halt_is_due(const struct pipeline *pipeline)
{
    if (pipeline->cause == CAIL_CAUSE_NONE)
        return false;
    return pipeline->committed >= pipeline->stop_position ||
           (pipeline->impatient && pipeline->committed >= pipeline->assured &&
            pipeline->engine->now - pipeline->last_moved >= STALL_NS);
}

static bool is_writing(const struct pipeline *pipeline)
{
    return pipeline->chunk_count > 0 && pipeline->chunks[0]->stage == CHUNK_DELIVERING;
}

/* Forget the chunks that were cut, and go on where the ranks have left @word. */
static void follow_ranks(struct pipeline *pipeline, uint64_t word)
{
    const uint64_t chunks = (uint64_t)progress_past(word, pipeline->committed);

    while (pipeline->chunk_count > 0)
        chunk_release(pipeline->chunks[--pipeline->chunk_count]);
    pipeline->engine->counters.rank_chunks += chunks;
    pipeline->committed += chunks;
    pipeline->pacing = (struct pacing){ 0 };
    ring_reader_seek(pipeline, pipeline->committed);
}

/* Ranks run only host chunks on one node, and never one that a worker has begun. */
static bool ranks_may_have_run(const struct pipeline *pipeline, uint64_t word)
{
    return !pipeline->exchange && !is_writing(pipeline) && !pipeline_needs_polling(pipeline) &&
           progress_past(word, pipeline->committed) >= !progress_is_held(word);
}

/* As ring_reader_poll(). What it has read may be torn if the ranks have committed meanwhile. */
static int poll_rings(struct pipeline *pipeline, bool *moved, struct error *err)
{
    for (int attempt = 0; attempt < PROGRESS_ATTEMPTS; attempt++) {
        bool taken = false;
        const int r = ring_reader_poll(pipeline, &taken, err);

        atomic_thread_fence(memory_order_acquire);
        const uint64_t word = pipeline_leader(pipeline)->progress;
        if (progress_past(word, pipeline->committed) <= 0 || !ranks_may_have_run(pipeline, word)) {
            *moved |= taken && attempt == 0;
            return r;
        }
        follow_ranks(pipeline, word);
        /* Ranks finish a small call before a worker wakes. Were it to doze on, all would ring for
         * every call. */
        *moved |= pipeline->dozing && !pipeline->full;
    }
    *moved = true;
    return 0;
}

static bool cut_chunk(struct pipeline *pipeline)
{
    struct chunk *chunk;
    struct error err;
    bool moved = false;

    int r = poll_rings(pipeline, &moved, &err);
    if (r > 0 &&
        pipeline->chunk_count <
            call_chunks_in_flight(&pipeline->call, &pipeline->rank_map->layout) &&
        (pipeline->cause == CAIL_CAUSE_NONE || pipeline->cut < pipeline->stop_position) &&
        pacing_allows_chunk(pipeline)) {
        moved = true;
        r = chunk_cut(pipeline, &chunk, &err);
        if (r == 0) {
            pipeline->chunks[pipeline->chunk_count++] = chunk;
            ring_reader_consume(pipeline, chunk);
        }
    }
    if (r < 0)
        pipeline_fail(pipeline, r, &err);
    return moved;
}

static void commit_first(struct pipeline *pipeline)
{
    struct chunk *chunk = pipeline->chunks[0];
    struct engine_counters *counters = &pipeline->engine->counters;

    if (progress_commit(&pipeline_leader(pipeline)->progress, chunk->position, chunk->span))
        pipeline->committed += chunk->span;
    else
        adopt_stop(pipeline);
    wake_ranks(pipeline);

    if (chunk->gpu)
        counters->device_chunks++;
    else if (chunk->length > 0)
        counters->host_chunks++;
    chunk_release(chunk);
    pipeline->chunk_count--;
    for (unsigned i = 0; i < pipeline->chunk_count; i++)
        pipeline->chunks[i] = pipeline->chunks[i + 1];
}

/* Only the oldest chunk writes results, so that what is committed is always a prefix. */
static bool deliver_first(struct pipeline *pipeline)
{
    _Atomic uint64_t *progress = &pipeline_leader(pipeline)->progress;
    struct chunk *chunk = pipeline->chunks[0];
    bool starting = chunk->stage == CHUNK_READY && !halt_is_due(pipeline);
    struct error err;
    int r = 0;

    if (starting) {
        if (!progress_begin_write(progress, chunk->position)) {
            const uint64_t word = *progress;
            if (ranks_may_have_run(pipeline, word))
                follow_ranks(pipeline, word);
            else if (word != chunk->position << PROGRESS_SHIFT) /* or a takeover came and went */
                adopt_stop(pipeline);
            return true;
        }
        r = chunk_deliver(chunk, &err);
    }
    if (chunk->stage != CHUNK_DELIVERING)
        return false;

    /* Even after a failure, what the GPU was given must end before a rank gets its buffer back. */
    if (r < 0)
        chunk_fail(chunk, r, &err);
    if (!chunk_settled(chunk))
        return starting;
    if (chunk->failed) {
        progress_abandon_write(progress);
        chunk->stage = CHUNK_ABANDONED;
    } else {
        commit_first(pipeline);
    }
    return true;
}

static void halt(struct pipeline *pipeline)
{
    struct control_block *leader = pipeline_leader(pipeline);
    uint64_t word = leader->progress;

    if (progress_cause(word) == CAIL_CAUSE_NONE) {
        leader->stop_reason = pipeline->reason;
    } else {
        /* A rank stopped the group first, even if its leaving was noticed before that. */
        pipeline->cause = CAIL_CAUSE_NONE;
        adopt_stop(pipeline);
    }
    /* Only a rank that writes garbage can make this fail, and that harms its own group. */
    for (int i = 0; i < PROGRESS_ATTEMPTS; i++, word = leader->progress)
        if (progress_try_stop(&leader->progress, word, pipeline->cause))
            break;
    wake_ranks(pipeline);
    pipeline->state = PIPELINE_HALTED;
    channels_halt(pipeline);
}

static void retire(struct pipeline *pipeline)
{
    if (pipeline->channels.open > 0)
        return;
    for (unsigned i = 0; i < pipeline->chunk_count; i++)
        if (!chunk_settled(pipeline->chunks[i]))
            return;
    let_go(pipeline);
    pipeline_leader(pipeline)->retired = 1;
    pipeline->state = PIPELINE_RETIRED;
    engine_post_news(pipeline);
}

static bool run(struct pipeline *pipeline)
{
    bool moved = cut_chunk(pipeline);

    /* After the pings are answered: a rank that stops the group pings, to wake this worker. */
    if (progress_cause(pipeline_leader(pipeline)->progress) != CAIL_CAUSE_NONE)
        adopt_stop(pipeline);
    for (unsigned i = 0; i < pipeline->chunk_count && !halt_is_due(pipeline); i++)
        moved |= chunk_prepare(pipeline->chunks[i]);
    if (pipeline->chunk_count > 0)
        moved |= deliver_first(pipeline);

    if (moved)
        pipeline->last_moved = pipeline->engine->now;
    else if (pipeline->exchange)
        stalls_report(pipeline);
    return moved;
}

bool pipeline_advance(struct pipeline *pipeline)
{
    bool moved = false;

    if (pipeline->state == PIPELINE_OPENING && is_open(pipeline)) {
        pipeline->state = PIPELINE_RUNNING;
        engine_post_news(pipeline);
    }
    if (pipeline->state == PIPELINE_RUNNING)
        moved = run(pipeline);
    if (pipeline->state < PIPELINE_HALTED && halt_is_due(pipeline) && !is_writing(pipeline))
        halt(pipeline);
    if (pipeline->state == PIPELINE_HALTED)
        retire(pipeline);
    return moved;
}
