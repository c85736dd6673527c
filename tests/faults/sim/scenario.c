/* What a seed decides: the layout, the calls, the delays, and whom a fault strikes. */
#include "proto/sizes.h"
#include "proto/types.h"
#include "tests/faults/sim/world.h"
#include "tests/faults/wires.h"

#define CAUSE(name) (1U << CAIL_CAUSE_##name)

static struct call draw_call(const struct layout *layout, bool assisted)
{
    struct call call;

    do {
        call = (struct call){ .collective = (uint8_t)draw(CAIL_COLLECTIVE_COUNT),
                              .algorithm = (uint8_t)draw(CAIL_ALGORITHM_COUNT) };
        if (layout->nodes == 1 && draw(2))
            call.algorithm = CAIL_DIRECT;
        call.type = collective_reduces(call_row(&call)) ? CAIL_UINT32 : CAIL_UINT8;
        call.root = collective_has_root(call_row(&call)) ? draw(layout->ranks) : 0;
        if (!call_row(&call)->settings[SETTING_ALGORITHM].key)
            call_choose_algorithm(&call, layout, &(struct cail_tuning){ 0 });
    } while (call_check(&call, layout) < 0);

    if (!oracle_has_data(call.collective))
        return call;

    size_t element = type_size(call.type), chunk = call_chunk_bytes(&call, layout) / element;
    size_t chunks = world.chunk_bytes[call.collective] > 0 ? draw(2) * draw(12) : draw(3);
    /* Ranks that assist on one node cut a call by sizes of their own. */
    if (assisted && call.algorithm == CAIL_DIRECT && draw(4) > 0)
        chunk = (size_t)2048 << draw(draw(32) == 0 ? 7 : 2);
    size_t rest = draw(2) ? draw(chunk) : draw(3);
    /* A job's large calls are at most four, of two buffers each. */
    size_t most = PRIVATE_BYTES / 9 / call_blocks(&call, layout) / element;
    call.bytes = min_size(max_size(chunks * chunk + rest, 1), most) * element;
    return call;
}

static void draw_layout(struct job *job)
{
    char source[NODES_MAX * sizeof(struct signed_address) + RANKS_MAX * sizeof(uint16_t)],
        *at = source;
    uint16_t node_of[RANKS_MAX], numbers[NODES_MAX];
    struct layout *layout = &job->layout;
    struct error err;

    layout->ranks = 1 + draw(RANKS_MAX);
    for_each_rank(rank, job) {
        struct node *node = &world.nodes[draw(world.node_count)];
        rank_init(rank, job, node);
        rank->depth = 1 + draw(2) * draw(4);
        if (job->shares[node->number].width == 1) {
            numbers[node->number] = (uint16_t)layout->nodes++;
            at = mempcpy(at, &node->addr, sizeof(node->addr));
        }
        node_of[rank - job->ranks] = numbers[node->number];
    }
    memcpy(at, node_of, layout->ranks * sizeof(*node_of));
    for_each_node(node) {
        struct share *share = &job->shares[node->number];
        if (share->width == 0)
            continue;
        check(rank_map_init(&share->rank_map, source, layout->ranks, layout->nodes, node->addr.node,
                            &err) == 0,
              "%s", err.text);
        share->account.bytes_max = UINT64_MAX;
        share->start_at = world.now + draw(10 * world.jitter_ns);
        layout->max_local_size = share->rank_map.layout.max_local_size;
    }
}

/* The last call becomes many small ones: more than a rank or a node may run ahead by. */
static void draw_burst(struct job *job)
{
    unsigned last = job->call_count - 1;

    if (job->calls[last].bytes > 0)
        job->calls[last].bytes = draw(4) > 0 ? sizeof(uint32_t) : 2 * MAILBOX_PAYLOAD;
    for (; job->call_count < CALLS_MAX; job->call_count++) {
        job->blocking[job->call_count] = job->blocking[last];
        job->calls[job->call_count] = job->calls[last];
    }
    for_each_rank(rank, job)
        rank->depth = draw(2) ? CALLS_MAX : rank->depth;
}

static void draw_job(struct job *job)
{
    draw_layout(job);
    job->mismatched_call = CALLS_MAX;
    job->call_count = 1 + draw(4);
    job->assist = draw(3) > 0;
    job->outboxes = job->assist && job->layout.nodes == 1 && draw(4) > 0;
    job->all_shared = draw(3) == 0;
    job->progress = (enum cail_progress)draw(CAIL_PROGRESS_NEVER + 1);
    job->full = draw(4) == 0;
    for (unsigned i = 0; i < job->call_count; i++) {
        job->blocking[i] = draw(job->layout.nodes == 1 ? 2 : 3) > 0;
        job->calls[i] = draw_call(&job->layout, job->assist && job->blocking[i]);
    }
    if (draw(job->progress == CAIL_PROGRESS_NEVER && job->layout.nodes == 1 ? 4 : 16) == 0)
        draw_burst(job);
    for (unsigned i = 0; i < job->call_count; i++) {
        job->forms[i].seed = draw(UINT32_MAX);
        job->forms[i].in_place = draw(2);
        job->forms[i].uneven = draw(4) > 0;
    }
    for_each_rank(rank, job) {
        rank_meet_members(rank);
        for (unsigned i = 0; i < job->call_count; i++) {
            rank->attempts[i].call = job->calls[i];
            job->has_root |= collective_has_root(call_row(&job->calls[i]));
        }
    }
}

/* Often just when the others begin to report a stall, or would give up on a drain. */
static void draw_late_rank(struct job *job)
{
    struct rank *rank = &job->ranks[draw(job->layout.ranks)];

    job->has_late_rank = true;
    rank->late_call = draw(job->call_count);
    if (draw(2))
        rank->late_ns = (5 + draw(8)) * 100 * NS_PER_MS + draw(20 * world.jitter_ns);
    else if (world.job_count > 1 && draw(2))
        rank->late_ns = NEVER;
    else
        rank->late_ns = draw(3 * TIMEOUT_NS / NS_PER_MS) * NS_PER_MS;
}

/* One rank makes another call, or a whole node does, so that only the links can reveal it. */
static void draw_mismatch(struct job *job)
{
    const struct rank *odd = &job->ranks[draw(job->layout.ranks)];
    bool whole_node = job->layout.nodes > 1 && draw(4) > 0;
    unsigned index = draw(job->call_count);
    struct call other = draw(2) ? draw_call(&job->layout, false) : job->calls[index];

    /* Without a size that the ranks share, they can only disagree on the collective. */
    if (other.collective == job->calls[index].collective &&
        call_row(&other)->sizing != SIZES_SHARED)
        return;
    if (call_equal(&other, &job->calls[index]))
        other.bytes += sizeof(uint32_t);
    /* A root does not wait for the others, so it need not notice. */
    if (collective_has_root(call_row(&other)) || collective_has_root(call_row(&job->calls[index])))
        return;
    for_each_rank(rank, job)
        if (rank == odd || (whole_node && rank->node == odd->node))
            rank->attempts[index].call = other;
    job->mismatched_call = index;
    job->causes |= CAUSE(MISMATCH);
}

void scenario_draw(uint64_t seed, const char *key_file)
{
    world = (struct world){ .random = scramble(seed), .now = 1000 * NS_PER_S };
    world.quiet_since = world.now;
    world.jitter_ns = 1000U << draw(13);
    for (unsigned i = draw(128) > 0 ? 0 : CAIL_COLLECTIVE_COUNT; i < CAIL_COLLECTIVE_COUNT; i++)
        world.chunk_bytes[i] =
            collective_has_blocks(&collectives[i]) ? 8U << draw(8) : 16U << draw(10);

    struct wire_settings wires = { .message_max = 1024U << draw(2) * 6 };
    wires.delay_max_ns = 1000U << draw(16);
    wires_reset(&wires, seed);
    world.node_count = 1 + draw(draw(2) ? 2 : NODES_MAX);
    for_each_node(node)
        node_init(node, key_file);
    world.job_count = 1 + draw(JOBS_MAX);
    for_each_job(job)
        draw_job(job);

    /* Only the first job misbehaves, so the second shows that it is not held up. */
    for (uint32_t count = draw(2) * draw(4); count > 0; count--)
        draw_late_rank(&world.jobs[0]);
    if (world.jobs[0].layout.ranks > 1 && draw(8) == 0)
        draw_mismatch(&world.jobs[0]);
}

static unsigned strike_job(enum fault fault, struct rank *rank)
{
    struct account *account = rank->memory.account;

    if (fault == FAULT_RANK_DEATH) {
        if (!rank->left) {
            rank->dead = rank->job->has_dead_rank = true;
            rank_leave(rank);
        }
        return CAUSE(MEMBER_DIED);
    }
    if (fault == FAULT_RANK_STOP)
        cail_group_stop(&rank->group, "it has no memory");
    else
        account->bytes_max = account->bytes;
    return CAUSE(SHORTAGE);
}

static unsigned strike_node(enum fault fault, struct node *node, uint64_t *random)
{
    uint64_t freeze_ns = (1 + random_below(random, 3 * TIMEOUT_NS / NS_PER_MS)) * NS_PER_MS;
    uint32_t other = world.jobs[0].ranks[0].node->number;

    if (other == node->number)
        other = random_below(random, world.node_count);
    switch (fault) {
    case FAULT_CONGESTION:
        wires_hold(node->number, other, world.now + TIMEOUT_NS * 6 / 10);
        return world.faults > 1 ? CAUSE(LINK_LOST) : 0;
    case FAULT_NO_REGISTRATION:
        wires_refuse_memory(node->number);
        return CAUSE(SHORTAGE);
    case FAULT_DRAIN:
        node->drain_wanted = true;
        node->exits_when_drained = random_below(random, 2);
        wake_node(node);
        /* A node that first needs it after its exit cannot tell that from a lost link. */
        return CAUSE(DRAINED) | (node->exits_when_drained ? CAUSE(LINK_LOST) : 0);
    case FAULT_LINK_RESET:
    case FAULT_LINK_SILENCE:
        wires_cut(node->number, other, 1 + random_below(random, (1U << NODE_CHANNELS_MAX) - 1),
                  fault == FAULT_LINK_SILENCE);
        return CAUSE(LINK_LOST);
    case FAULT_FREEZE:
        node->frozen_until = world.now + freeze_ns;
        excuse_quiet_until(node->frozen_until);
        break;
    case FAULT_FREEZE_AT_WORK:
        node->freeze_at_work_ns = freeze_ns;
        break;
    default:
        for (other = 0; fault == FAULT_POWER_LOSS && other < world.node_count; other++)
            wires_cut(node->number, other, UINT32_MAX, true);
        node_kill(node);
        return CAUSE(DAEMON_LOST) | CAUSE(LINK_LOST);
    }
    if (freeze_ns < TIMEOUT_NS / 5 && world.faults == 1)
        return 0;
    return CAUSE(DAEMON_LOST) | CAUSE(LINK_LOST);
}

void fault_inject(enum fault fault, uint64_t *random)
{
    struct rank *victim = &world.jobs[0].ranks[random_below(random, world.jobs[0].layout.ranks)];

    if (fault == FAULT_NONE || victim->node->dead)
        return;
    world.only_drained = world.faults++ == 0 && fault == FAULT_DRAIN ? victim->node : NULL;
    excuse_quiet_until(world.now);
    if (fault <= FAULT_MEMORY_LIMIT) {
        world.jobs[0].causes |= strike_job(fault, victim);
        return;
    }

    unsigned causes = strike_node(fault, victim->node, random);
    for_each_job(job)
        job->causes |= causes | (fault == FAULT_DRAIN && !job->formed ? CAUSE(LINK_LOST) : 0);
}
