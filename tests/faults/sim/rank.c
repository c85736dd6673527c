/* A rank's process: its memory, its group as cail_group_create() would leave it, and its stack. */
#include <ucontext.h>

#include "libcail-client/assist/ahead.h"
#include "libcail-client/assist/attach.h"
#include "libcail-client/assist/rounds.h"
#include "libcail-client/assist/scratch.h"
#include "libcail-client/group/members.h"
#include "libcail-client/submit/backlog.h"
#include "tests/faults/sim/world.h"

#define STACK_BYTES ((size_t)128 << 10)
#define REUSED_STAGING_BYTES 8192

static ucontext_t scheduler;

/* Kept from run to run. */
static struct process {
    char *private;
    uint16_t vacated_control_block;
    ucontext_t context;
    char stack[STACK_BYTES];
} processes[JOBS_MAX * RANKS_MAX];

static struct process *process_of(const struct rank *rank)
{
    return &processes[system_descriptor(rank)];
}

static void live(void)
{
    struct rank *rank = world.acting;

    program_run();
    scratch_forget(&rank->group);
    if (!rank->client.lost && scratch_window_is_free(&rank->client))
        client_free_window(&rank->client);
    rank_leave(rank);
}

static void make_coroutine(struct process *process)
{
    getcontext(&process->context);
    process->context.uc_stack = (stack_t){ .ss_sp = process->stack, .ss_size = STACK_BYTES };
    process->context.uc_link = &scheduler;
    makecontext(&process->context, live, 0);
}

static void make_memory(struct rank *rank, struct process *process)
{
    struct shared_memory *shared = &rank->memory.shared;
    struct error err;

    if (!process->private)
        process->private = malloc(PRIVATE_BYTES);
    check(process->private, "no memory");
    rank->private = process->private;
    shared->segment = memory_open(rank, SPACE_STAGING, &rank->client.segment);
    shared->heap = memory_open(rank, SPACE_HEAP, &rank->heap);
    segment_header(&shared->segment)->gone = false;
    rank->client.heap = &rank->heap;
    rank->client.id = (uint64_t)system_descriptor(rank);
    rank->client.vacated_control_blocks = &process->vacated_control_block;
    rank->group.client = &rank->client;
    check(local_peer_init_self(&rank->client, &err) == 0 &&
              members_add_self(&rank->group, &err) == 0,
          "%s", err.text);
}

void rank_init(struct rank *rank, struct job *job, struct node *node)
{
    struct share *share = &job->shares[node->number];

    *rank = (struct rank){ .job = job, .node = node, .late_call = CALLS_MAX, .due = NEVER };
    share->ranks[share->width++] = rank;

    struct process *process = process_of(rank);
    make_coroutine(process);
    make_memory(rank, process);
    rank->client.socket = rank->client.doorbell = system_descriptor(rank);
    /* Ranks may give up on a frozen daemon while its peers still trust it. */
    rank->client.timeout_ns = draw(2) ? TIMEOUT_NS : TIMEOUT_NS / 4;
    rank->group.rank = (uint32_t)(rank - job->ranks);
    rank->group.leader = share->ranks[0]->group.control;
    rank->group.local_rank = share->width - 1;
    rank->group.members = rank->members;
    rank->group.sources = rank->sources;
    rank->group.targets = rank->targets;
    STAILQ_INIT(&rank->group.requests);
    rank->memory.account = &share->account;
}

void rank_meet_members(struct rank *rank)
{
    const struct share *share = &rank->job->shares[rank->node->number];
    struct cail_group *group = &rank->group;

    group->layout = rank->job->layout;
    group->assist = rank->job->assist;
    group->has_outboxes = rank->job->outboxes;
    group->placement = rank_map_placement(&share->rank_map);
    scratch_plan(group, share->width);
    ahead_plan_group(group);
    for (uint32_t i = 0; i < (group->assist ? share->width : 1); i++) {
        const struct rank *other = share->ranks[i];
        struct error err;
        check(members_add_peer(group, other->group.rank, other->client.id,
                               other->group.control_index, share->width, &err) == 0,
              "%s", err.text);
    }
    group->progress = rank->job->progress;
    group->overlaps = (int)draw(2);
    rank->client.processors = rank->job->full ? share->width : 2 * RANKS_MAX;
}

void rank_pause(uint64_t due, struct wait wait)
{
    world.acting->due = due;
    world.acting->wait = wait;
    swapcontext(&process_of(world.acting)->context, &scheduler);
}

bool rank_act(struct rank *rank)
{
    struct wait before = rank->wait;

    world.acting = rank;
    swapcontext(&scheduler, &process_of(rank)->context);
    world.acting = NULL;
    return rank->left || !rank->wait.idle || !before.idle || rank->wait.futex != before.futex ||
           rank->wait.seen != before.seen;
}

static unsigned char *free_staging(const struct rank *rank)
{
    return rank->client.segment.spans.live_bytes == 0
               ? (unsigned char *)rank->memory.shared.segment.base + SEGMENT_STAGING
               : NULL;
}

void rank_leave(struct rank *rank)
{
    rank->left = true;
    rank->due = NEVER;
    rank->wait.futex = NULL;
    rank->group.control->left = !rank->dead;
    if (!rank->dead && free_staging(rank))
        memset(free_staging(rank), REUSED, REUSED_STAGING_BYTES);
    wake_node(rank->node);
}

bool job_finished(const struct job *job)
{
    for (uint32_t i = 0; i < job->layout.ranks; i++)
        if (!job->ranks[i].left)
            return false;
    return true;
}

void rank_done(struct rank *rank)
{
    program_check_buffers(rank);
    for (unsigned i = 0; i < rank->started; i++)
        free(rank->attempts[i].request);
    if (!rank->dead && free_staging(rank))
        check(values_are_reused(free_staging(rank), REUSED_STAGING_BYTES),
              "free staging was written");
    check(rank->dead || rank->client.lost || rank->client.window_holder || free_staging(rank),
          "staging has leaked");
    check(rank->dead || rank->client.staged_bytes == 0, "staging is still counted");

    backlog_release(&rank->group);
    attach_forget(&rank->group);
    members_release(&rank->group);
    local_peer_done(&rank->client.self);
    arena_done(&rank->client.segment);
    arena_done(&rank->heap);
    rank->memory.shared = (struct shared_memory){ 0 };
    client_memory_done(&rank->memory);
}
