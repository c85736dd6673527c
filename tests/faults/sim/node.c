/* A node sleeps, wakes and treats its pipelines as worker.c and control/group.c do. */
#include "tests/faults/sim/world.h"
#include "tests/faults/wires.h"

#define for_each_channel(c, n)                                                                     \
    for (struct channel * (c) = (n)->channels; (c) < (n)->channels + (n)->channel_count; (c)++)

static void wake_channel(void *channel)
{
    wake(&((struct channel *)channel)->due);
}

/* A helper comes at once, or too late. */
static void wake_helpers(void *crew, const void *caller, size_t count)
{
    (void)caller, (void)count;
    if (draw(2))
        tally.helped += crew_help(crew);
}

void node_init(struct node *node, const char *key_file)
{
    struct network_events events[NODE_CHANNELS_MAX];
    struct network *networks[NODE_CHANNELS_MAX];

    *node = (struct node){ .number = (uint32_t)(node - world.nodes),
                           .channel_count = draw(8) == 0 ? 1 : 2 + draw(NODE_CHANNELS_MAX - 1) };
    node->crew = (struct crew){ wake_helpers, &node->crew, .taken = ATOMIC_FLAG_INIT };
    for_each_channel(channel, node) {
        engine_init(&channel->engine, NULL, wake_channel, node->channels);
        channel->engine.crew = &node->crew;
        inbox_init(&channel->engine.inbox, wake_channel, channel);
        channel->engine.spin_in_call_ns = channel->engine.spin_ns = draw(2) * 3 * world.jitter_ns;
        channel->due = world.now;
        events[channel - node->channels] = engine_network_events(&channel->engine);
    }
    wires_attach(node->number, key_file, TIMEOUT_NS, node->channel_count, events, networks);
    for (unsigned i = 0; i < node->channel_count; i++)
        engine_add_channel(&node->channels[0].engine, &node->channels[i].engine, networks[i]);
    network_signed_address(networks[0], 0, &node->addr);
}

static uint64_t channel_due(const struct node *node, unsigned index)
{
    uint64_t due = wires_due(node->number, index);

    due = node->channels[index].due < due ? node->channels[index].due : due;
    for_each_job(job) {
        const struct share *share = &job->shares[node->number];
        if (index == 0 && share->width > 0 && !share->started && share->start_at < due)
            due = share->start_at;
    }
    return due;
}

static unsigned earliest_channel(const struct node *node)
{
    unsigned earliest = 0;

    for (unsigned i = 1; i < node->channel_count; i++)
        if (channel_due(node, i) < channel_due(node, earliest))
            earliest = i;
    return earliest;
}

uint64_t node_due(const struct node *node)
{
    if (node->dead || node->in_turn)
        return NEVER;

    uint64_t due = channel_due(node, earliest_channel(node));
    return due > node->frozen_until ? due : node->frozen_until;
}

static void end_share(struct job *job, struct share *share)
{
    if (share->pipeline)
        share->committed = share->pipeline->committed;
    pipeline_free(share->pipeline);
    share->pipeline = NULL;
    share->started = true;
    job->abandoned |= !share->opened;
}

static void start_share(struct node *node, struct job *job, struct share *share)
{
    struct error err;

    share->started = true;
    share->pipeline = pipeline_new((uint64_t)(job - world.jobs), &share->account, &share->rank_map);
    check(share->pipeline, "no memory");
    share->pipeline->full = job->full;
    share->pipeline->helpers = job->full ? 0 : (size_t)(job - world.jobs + node->channel_count) % 4;
    for (uint32_t i = 0; i < share->width; i++) {
        struct rank *rank = share->ranks[i];
        share->pipeline->members[i] = (struct member){ .control = rank->group.control,
                                                       .memory = &rank->memory,
                                                       .rank = rank->group.rank };
    }
    if (node->drained || job->abandoned ||
        pipeline_start(share->pipeline, &node->channels[0].engine, &err) < 0)
        end_share(job, share);
    else
        share->opened = share->pipeline->state == PIPELINE_RUNNING;
}

static void hear_ranks(struct share *share)
{
    struct pipeline *pipeline = share->pipeline;

    for (uint32_t i = 0; i < share->width; i++) {
        struct rank *rank = share->ranks[i];
        const struct control_block *control = rank->group.control;
        if (rank->rang &&
            (control->tail != pipeline->members[i].head || control->ping != control->pong))
            engine_activate(pipeline);
        rank->rang = false;
        if (rank->left && !rank->departure_noted) {
            rank->departure_noted = true;
            pipeline_stop(pipeline, rank->dead ? CAIL_CAUSE_MEMBER_DIED : CAIL_CAUSE_MEMBER_LEFT,
                          "a rank has gone");
            pipeline_advance(pipeline);
        }
    }
}

static bool run_control_plane(struct node *node)
{
    struct engine *engine = &node->channels[0].engine;
    bool drains = node->drain_wanted && !node->drained, moved = drains;

    node->drained = node->drain_wanted;
    engine->now = world.now;
    for (struct pipeline *pipeline; (pipeline = engine_take_news(engine)); moved = true) {
        struct job *job = &world.jobs[pipeline->id];
        if (pipeline->state == PIPELINE_RETIRED)
            end_share(job, &job->shares[node->number]);
        else if (pipeline->state == PIPELINE_RUNNING)
            job->shares[node->number].opened = true;
    }
    for_each_job(job) {
        struct share *share = &job->shares[node->number];
        if (share->width > 0 && !share->started && world.now >= share->start_at) {
            start_share(node, job, share);
            moved = true;
        }
        if (share->pipeline && drains)
            pipeline_finish_and_stop(share->pipeline, CAIL_CAUSE_DRAINED, "drained");
        if (share->pipeline)
            hear_ranks(share);
        for (uint32_t i = 0; i < share->width; i++)
            segment_header(&share->ranks[i]->memory.shared.segment)->gone = share->ranks[i]->dead;
    }
    return moved;
}

/* A rank's pings would hide a lost wake-up, at the price of a tenth of a second. */
static void check_sleep(const struct node *node)
{
    for_each_job(job) {
        const struct pipeline *pipeline = job->shares[node->number].pipeline;
        if (!pipeline || pipeline->state != PIPELINE_RUNNING)
            continue;
        for (uint32_t i = 0; i < pipeline->member_count; i++) {
            const struct member *member = &pipeline->members[i];
            check(member->control->asleep, "the worker sleeps, and rank %u cannot know",
                  member->rank);
            check(member->has_piece || member->control->tail == member->head ||
                      job->ranks[member->rank].rang,
                  "the worker sleeps on a piece of rank %u", member->rank);
        }
    }
}

bool node_finished(const struct node *node)
{
    for_each_job(job) {
        const struct share *share = &job->shares[node->number];
        if (share->pipeline || (share->width > 0 && !share->started))
            return false;
    }
    return true;
}

static void exit_if_drained(struct node *node)
{
    uint64_t *due = &node->channels[0].due;
    bool flushed = true;

    if (!node->drained || !node->exits_when_drained || !node_finished(node))
        return;
    for_each_channel(channel, node)
        flushed &= network_flushed(channel->engine.network);
    if (flushed)
        node_kill(node);
    else if (*due > world.now + 5 * NS_PER_MS)
        *due = world.now + 5 * NS_PER_MS;
}

bool node_act(struct node *node)
{
    struct channel *channel = &node->channels[earliest_channel(node)];
    bool first = channel == node->channels;

    channel->due = NEVER;
    node->in_turn = true;
    bool moved = first && run_control_plane(node);
    moved |= engine_poll(&channel->engine, world.now);
    node->in_turn = false;

    uint64_t due = moved ? 0 : engine_prepare_sleep(&channel->engine);
    if (due <= world.now) {
        wake(&channel->due);
    } else {
        if (first)
            check_sleep(node);
        channel->due = due < channel->due ? due : channel->due;
    }
    /* A pipeline's timer would hide a lost wake-up. */
    for_each_channel(other, node)
        check(!other->engine.inbox.has_tasks || other->due <= world.now + world.jitter_ns,
              "a worker sleeps on a task");
    exit_if_drained(node);
    return moved;
}

void node_kill(struct node *node)
{
    if (node->dead)
        return;
    for_each_job(job)
        if (job->shares[node->number].width > 0)
            end_share(job, &job->shares[node->number]);
    for_each_channel(channel, node) {
        struct engine *engine = &channel->engine;

        check(engine->pool.total_bytes == engine->pool.idle_bytes, "an area was not given back");
        check(TAILQ_EMPTY(&engine->active) && TAILQ_EMPTY(&engine->busy_exchanges) &&
                  LIST_EMPTY(&engine->exchanges) && !engine->exchanges_by_key,
              "a pipeline or an exchange is still listed");
        for (uint32_t id = 0; id < engine->cts_table.capacity; id++)
            check(!engine->cts_table.entries[id].transfer, "clear-to-send %u is open", id);
        if (channel > node->channels)
            tally.later_channel_messages += engine->counters.messages_sent;
        engine_done(engine);
    }
    network_free(node->channels[0].engine.network);
    node->dead = true;
}
