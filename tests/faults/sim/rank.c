/* A rank's process: its memory, its group as cail_group_create() would leave it, and its stack. */
#include <ucontext.h>

#include "libcail-client/lane.h"
#include "tests/faults/sim/world.h"

#define STACK_BYTES ((size_t)128 << 10)
#define REUSED_STAGING_BYTES 8192

static ucontext_t scheduler;

/* Kept from run to run: making shared memory would take most of a run's time. */
static struct process {
    struct arena segment;
    char *heap;
    struct seat seat;
    ucontext_t context;
    char stack[STACK_BYTES];
} processes[JOBS_MAX * RANKS_MAX];

static struct process *process_of(const struct rank *rank)
{
    struct process *process = &processes[system_descriptor(rank)];
    struct error err;

    if (!process->heap) {
        process->heap = malloc(2 * HEAP_BYTES);
        check(process->heap, "no memory");
        check(arena_init(&process->segment, "simulation", SEGMENT_STAGING, SEGMENT_BYTES_MIN,
                         SEGMENT_BYTES_MAX, &err) == 0,
              "%s", err.text);
    }
    return process;
}

static void live(void)
{
    struct rank *rank = world.acting;

    program_run();
    lane_forget(&rank->group);
    if (rank->client.window.bytes > 0 && !rank->client.lost)
        arena_free(&rank->client.segment, rank->client.window.offset);
    rank_leave(rank);
}

static void make_coroutine(struct process *process)
{
    getcontext(&process->context);
    process->context.uc_stack = (stack_t){ .ss_sp = process->stack, .ss_size = STACK_BYTES };
    process->context.uc_link = &scheduler;
    makecontext(&process->context, live, 0);
}

void rank_init(struct rank *rank, struct job *job, struct node *node)
{
    struct share *share = &job->shares[node->number];

    *rank = (struct rank){ .job = job, .node = node, .late_call = CALLS_MAX, .due = NEVER };
    share->ranks[share->width++] = rank;

    struct process *process = process_of(rank);
    memset(&process->seat, 0, sizeof(process->seat));
    process->segment.used_count = 0;
    segment_header(&process->segment.mapping)->gone = false;
    make_coroutine(process);
    rank->heap.mapping = (struct mapping){ process->heap, HEAP_BYTES };
    rank->client.segment = process->segment;
    rank->client.heap = &rank->heap;
    rank->client.socket = rank->client.doorbell = system_descriptor(rank);
    /* Ranks may give up on a frozen daemon while its peers still trust it. */
    rank->client.timeout_ns = draw(2) ? TIMEOUT_NS : TIMEOUT_NS / 4;
    rank->group.client = &rank->client;
    rank->group.rank = (uint32_t)(rank - job->ranks);
    rank->group.seat = &process->seat;
    rank->group.leader = share->ranks[0]->group.seat;
    rank->group.place = share->width - 1;
    rank->group.fellows = rank->fellows;
    rank->group.sources = rank->sources;
    rank->group.targets = rank->targets;
    STAILQ_INIT(&rank->group.requests);
    rank->memory.shared = (struct shared_memory){ process->segment.mapping, rank->heap.mapping };
    rank->memory.account = &share->account;
}

void rank_meet_fellows(struct rank *rank)
{
    const struct share *share = &rank->job->shares[rank->node->number];
    struct cail_group *group = &rank->group;

    group->layout = rank->job->layout;
    group->assist = rank->job->assist && (group->layout.nodes == 1 || share->width > 1);
    group->fellow_count = group->assist ? share->width : 1;
    for (uint32_t i = 0; i < group->fellow_count; i++) {
        const struct rank *other = share->ranks[i];
        group->fellows[i] = (struct fellow){ .rank = other->group.rank,
                                             .seat = other->group.seat,
                                             .segment = other->client.segment.mapping,
                                             .heap = other->heap.mapping };
    }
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
    world.piece_chunks = 1;
    return rank->left || !rank->wait.idle || !before.idle || rank->wait.futex != before.futex ||
           rank->wait.seen != before.seen;
}

static unsigned char *free_staging(const struct rank *rank)
{
    const struct arena *segment = &rank->client.segment;
    return segment->used_count == 0 ? (unsigned char *)segment->mapping.base + SEGMENT_STAGING
                                    : NULL;
}

void rank_leave(struct rank *rank)
{
    rank->left = true;
    rank->due = NEVER;
    rank->wait.futex = NULL;
    rank->group.seat->left = !rank->dead;
    if (!rank->dead && free_staging(rank))
        memset(free_staging(rank), REUSED, REUSED_STAGING_BYTES);
    wake(&rank->node->due);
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
    check(rank->dead || rank->client.lost || free_staging(rank), "staging has leaked");
    check(rank->dead || rank->client.staged_bytes == 0, "staging is still counted");

    process_of(rank)->segment = rank->client.segment;
    rank->memory.shared = (struct shared_memory){ 0 };
    client_memory_done(&rank->memory);
}
