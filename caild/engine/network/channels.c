#include "caild/engine/network/channels.h"

#include <errno.h>
#include <stdlib.h>

#include "caild/engine/network/exchange.h"
#include "proto/sizes.h"

static void hand_over(struct exchange *exchange, struct engine *to, struct task *task,
                      void (*run)(void *object), void *object)
{
    *task = (struct task){ .run = run, .object = object };
    if (exchange->engine == exchange->pipeline->engine)
        run(object);
    else
        inbox_post(&to->inbox, task);
}

/* Every node has the same addresses, and so comes to the same number. */
static unsigned common_channels(const struct pipeline *pipeline)
{
    const struct rank_map *rank_map = pipeline->rank_map;
    size_t count = pipeline->engine->channel_count;

    for (uint32_t node = 0; node < rank_map->layout.nodes; node++)
        count = min_size(count, rank_map->addrs[node].channels);
    return (unsigned)max_size(count, 1);
}

static void on_open(void *exchange)
{
    exchange_open(exchange);
}

int channels_open(struct pipeline *pipeline, struct error *err)
{
    struct pipeline_channels *channels = &pipeline->channels;

    for (unsigned count = common_channels(pipeline); channels->count < count; channels->count++) {
        struct engine *engine = pipeline->engine->channels[channels->count];
        channels->exchanges[channels->count] = exchange_new(pipeline, engine);
        if (!channels->exchanges[channels->count])
            return error_set(err, -ENOMEM, "caild is out of memory");
    }

    pipeline->exchange = channels->exchanges[0];
    channels->opening = channels->open = channels->count;
    for (unsigned i = 0; i < channels->count; i++) {
        struct exchange *exchange = channels->exchanges[i];
        hand_over(exchange, exchange->engine, &exchange->tasks.open, on_open, exchange);
    }
    return 0;
}

static void on_opened(void *pipeline)
{
    ((struct pipeline *)pipeline)->channels.opening--;
}

void channel_opened(struct exchange *exchange)
{
    struct pipeline *pipeline = exchange->pipeline;
    hand_over(exchange, pipeline->engine, &exchange->tasks.open, on_opened, pipeline);
}

static void on_submit(void *chunk)
{
    exchange_add_chunk(((struct chunk *)chunk)->exchange, chunk);
}

void channels_submit(struct chunk *chunk)
{
    const struct pipeline_channels *channels = &chunk->pipeline->channels;
    struct exchange *exchange = channels->exchanges[chunk->index % channels->count];

    chunk->exchange = exchange;
    hand_over(exchange, exchange->engine, &chunk->task, on_submit, chunk);
}

static void on_return(void *object)
{
    struct chunk *chunk = object;

    chunk->stage = CHUNK_READY;
    chunk->pipeline->last_moved = chunk->pipeline->engine->now;
}

void channel_return_chunk(struct chunk *chunk)
{
    const size_t stride = chunk->pipeline->channels.count;

    chunk->exchange->engine->expects_chunks =
        chunk_ranks_sleep(chunk) &&
        (chunk->index + stride) *
                call_chunk_bytes(&chunk->call, &chunk->pipeline->rank_map->layout) <
            chunk->call.bytes;
    hand_over(chunk->exchange, chunk->pipeline->engine, &chunk->task, on_return, chunk);
}

static void on_stop(void *object)
{
    struct exchange *exchange = object;
    struct pipeline *pipeline = exchange->pipeline;
    struct stop_request *stop = &exchange->stop;

    pthread_mutex_lock(&stop->lock);
    /* If the other node only sent, it may have committed calls that the ranks here have yet to
     * make. */
    pipeline->assured = max_size(pipeline->assured, min_size(stop->assured, pipeline->cut));
    pipeline_stop_at(pipeline, stop->position, stop->cause, stop->reason.text);
    stop->posted = false;
    pthread_mutex_unlock(&stop->lock);
}

void channel_stop(struct exchange *exchange, uint64_t position, bool assured, enum cail_cause cause,
                  const char *reason)
{
    struct stop_request *stop = &exchange->stop;

    pthread_mutex_lock(&stop->lock);
    bool posted = stop->posted;
    if (stop->cause == CAIL_CAUSE_NONE || position < stop->position) {
        stop->position = position;
        stop->cause = cause;
        error_format(&stop->reason, "%s", reason);
    }
    stop->assured = max_size(stop->assured, assured ? position : 0);
    stop->posted = true;
    pthread_mutex_unlock(&stop->lock);

    if (!posted)
        hand_over(exchange, exchange->pipeline->engine, &exchange->tasks.stop, on_stop, exchange);
}

void channel_fail(struct exchange *exchange, int code, const struct error *err)
{
    channel_stop(exchange, 0, false, cause_of_failure(code), err->text);
}

static void on_halt(void *exchange)
{
    exchange_halt(exchange);
}

void channels_halt(struct pipeline *pipeline)
{
    for (unsigned i = 0; i < pipeline->channels.count; i++) {
        struct exchange *exchange = pipeline->channels.exchanges[i];
        hand_over(exchange, exchange->engine, &exchange->tasks.close, on_halt, exchange);
    }
}

static void on_closed(void *pipeline)
{
    ((struct pipeline *)pipeline)->channels.open--;
}

void channel_closed(struct exchange *exchange)
{
    struct pipeline *pipeline = exchange->pipeline;
    hand_over(exchange, pipeline->engine, &exchange->tasks.close, on_closed, pipeline);
}

void channels_free(struct pipeline *pipeline)
{
    while (pipeline->channels.count > 0)
        exchange_free(pipeline->channels.exchanges[--pipeline->channels.count]);
    pipeline->exchange = NULL;
}
