#include "caild/engine/engine.h"

#include <stdlib.h>

#include "caild/engine/chunk.h"
#include "caild/engine/network/exchange.h"
#include "proto/clock.h"
#include "proto/sizes.h"

/* How often a pipeline that waits for a rank or a peer looks at its timers. */
#define TIMER_NS (100 * NS_PER_MS)
/* Channels after the first borrow the cores of ranks, which want them back once they are awake. */
#define CHANNEL_SPIN_NS (50 * NS_PER_US)
#define TRIM_AFTER_NS (500 * NS_PER_MS)

void engine_init(struct engine *engine, struct gpus *gpus, void (*notify)(void *arg), void *arg)
{
    *engine = (struct engine){ .pool = { .gpus = gpus }, .notify = notify, .notify_arg = arg };
    inbox_init(&engine->inbox, NULL, NULL);
    TAILQ_INIT(&engine->active);
    TAILQ_INIT(&engine->busy_exchanges);
}

void engine_add_channel(struct engine *first, struct engine *engine, struct network *network)
{
    first->channels[first->channel_count++] = engine;
    engine->network = engine->pool.network = network;
}

static void trim(struct engine *engine)
{
    pool_trim(&engine->pool);
    chunks_trim(engine);
}

void engine_done(struct engine *engine)
{
    trim(engine);
    free(engine->cts_table.entries);
}

void engine_activate(struct pipeline *pipeline)
{
    if (!pipeline->active && pipeline->state != PIPELINE_RETIRED) {
        TAILQ_INSERT_TAIL(&pipeline->engine->active, pipeline, active_link);
        pipeline->active = true;
    }
}

void engine_deactivate(struct pipeline *pipeline)
{
    if (pipeline->active)
        TAILQ_REMOVE(&pipeline->engine->active, pipeline, active_link);
    pipeline->active = false;
}

void engine_post_news(struct pipeline *pipeline)
{
    struct engine *engine = pipeline->engine;

    engine_drop_news(pipeline);
    LIST_INSERT_HEAD(&engine->news, pipeline, news_link);
    pipeline->has_news = true;
    engine->notify(engine->notify_arg);
}

void engine_drop_news(struct pipeline *pipeline)
{
    if (pipeline->has_news)
        LIST_REMOVE(pipeline, news_link);
    pipeline->has_news = false;
}

struct pipeline *engine_take_news(struct engine *engine)
{
    struct pipeline *pipeline = LIST_FIRST(&engine->news);

    if (pipeline)
        engine_drop_news(pipeline);
    return pipeline;
}

/* Once set, the ranks ring the doorbell; see ring_post(). */
static void set_dozing(struct pipeline *pipeline, bool dozing)
{
    for (uint32_t i = 0; i < pipeline->member_count; i++)
        atomic_store(&pipeline->members[i].control->asleep, dozing);
    pipeline->dozing = dozing;
}

static bool take_turn(struct engine *engine, struct pipeline *pipeline)
{
    bool moved = pipeline_advance(pipeline);

    if (!moved && !pipeline->dozing && engine->now - pipeline->last_moved >= engine->spin_ns) {
        set_dozing(pipeline, true);
        moved = pipeline_advance(pipeline);
    }
    if (moved) {
        pipeline->last_moved = engine->now;
        if (pipeline->dozing)
            set_dozing(pipeline, false);
    }
    if (pipeline->state == PIPELINE_RETIRED || (pipeline->dozing && pipeline_idle(pipeline)))
        engine_deactivate(pipeline);
    return moved;
}

static bool run_channel(struct engine *engine)
{
    bool moved = network_poll(engine->network, engine->now);

    moved |= inbox_run(&engine->inbox);
    for (struct exchange *next, *exchange = TAILQ_FIRST(&engine->busy_exchanges); exchange;
         exchange = next) {
        next = TAILQ_NEXT(exchange, busy_link);
        moved |= exchange_advance(exchange);
    }
    /* Only now: an exchange that has closed is the first engine's to free. */
    const struct exchange *busy;
    TAILQ_FOREACH(busy, &engine->busy_exchanges, busy_link)
        engine->ranks_sleep |= busy->chunk_count > 0 && chunk_ranks_sleep(busy->chunks[0]);
    return moved;
}

static uint64_t spin_of(const struct engine *engine)
{
    return engine->ranks_sleep ? engine->spin_in_call_ns : engine->spin_ns;
}

bool engine_poll(struct engine *engine, uint64_t now)
{
    engine->now = now;
    engine->ranks_sleep = false;
    bool carried = engine->network && run_channel(engine);
    bool moved = false;

    for (struct pipeline *next, *pipeline = TAILQ_FIRST(&engine->active); pipeline;
         pipeline = next) {
        next = TAILQ_NEXT(pipeline, active_link);
        moved |= take_turn(engine, pipeline);
        engine->ranks_sleep |= pipeline->chunk_count > 0 && chunk_ranks_sleep(pipeline->chunks[0]);
    }
    if (!moved && !carried && engine->crew)
        moved = crew_help(engine->crew) > 0;
    /* The call may have failed. */
    engine->expects_chunks &= moved || carried || now < engine->polls_until;
    engine->ranks_sleep |= engine->expects_chunks;

    if (moved || carried) {
        bool borrowed = !moved && engine->channel_count == 0 && !engine->ranks_sleep;
        engine->last_work = now;
        engine->polls_until =
            now + (borrowed ? min_size(spin_of(engine), CHANNEL_SPIN_NS) : spin_of(engine));
    } else if (now - engine->last_work >= TRIM_AFTER_NS) {
        trim(engine);
    }
    return moved || carried;
}

uint64_t engine_prepare_sleep(struct engine *engine)
{
    const struct pipeline *pipeline;
    uint64_t due = UINT64_MAX;

    if (spin_of(engine) > 0 && engine->now < engine->polls_until)
        return engine->now;
    TAILQ_FOREACH(pipeline, &engine->active, active_link) {
        if (!pipeline->dozing || pipeline_needs_polling(pipeline))
            return engine->now;
        due = min_size(due, pipeline->pacing.due > engine->now ? pipeline->pacing.due
                                                               : engine->now + TIMER_NS);
    }
    if (due == UINT64_MAX && (engine->pool.idle_bytes > 0 || engine->idle_chunks))
        due = engine->last_work + TRIM_AFTER_NS;

    if (!inbox_prepare_sleep(&engine->inbox))
        return engine->now;
    return engine->network ? min_size(due, network_arm(engine->network, engine->now)) : due;
}
