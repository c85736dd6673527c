/* A rank makes its job's calls through the library's requests, and checks what comes back. */
#include <errno.h>

#include "proto/progress.h"
#include "proto/types.h"
#include "tests/faults/sim/world.h"

#define HEAP_BYTES (64 * MIB)
#define NAP_NS (101 * NS_PER_MS)
#define REUSED 0xee
#define REUSED_STAGING_BYTES 8192

/* Kept from run to run: making shared memory would take most of a run's time. */
static struct process {
    struct arena segment;
    char *heap;
    struct seat seat;
} processes[JOBS_MAX * RANKS_MAX];

static struct process *process_of(const struct rank *rank)
{
    struct process *process = &processes[system_descriptor(rank)];
    struct error err;

    if (!process->heap) {
        process->heap = malloc(HEAP_BYTES);
        check(process->heap, "no memory");
        check(arena_init(&process->segment, "simulation", SEGMENT_STAGING, SEGMENT_BYTES_MIN,
                         SEGMENT_BYTES_MAX, &err) == 0,
              "%s", err.text);
    }
    return process;
}

void rank_init(struct rank *rank, struct job *job, struct node *node)
{
    struct share *share = &job->shares[node->number];

    *rank = (struct rank){ .job = job, .node = node, .late_call = CALLS_MAX, .due = NEVER };
    share->ranks[share->width++] = rank;

    struct process *process = process_of(rank);
    memset(&process->seat, 0, sizeof(process->seat));
    process->segment.used_count = 0;
    rank->heap.mapping = (struct mapping){ process->heap, HEAP_BYTES };
    rank->client.segment = process->segment;
    rank->client.heap = &rank->heap;
    rank->client.socket = rank->client.doorbell = system_descriptor(rank);
    rank->client.timeout_ns = TIMEOUT_NS;
    rank->group.client = &rank->client;
    rank->group.rank = (uint32_t)(rank - job->ranks);
    rank->group.seat = &process->seat;
    rank->group.leader = share->ranks[0]->group.seat;
    STAILQ_INIT(&rank->group.requests);
    rank->memory.shared = (struct shared_memory){ process->segment.mapping, rank->heap.mapping };
    rank->memory.account = &share->account;
}

/* Private and shared buffers both come from the heap; the library is told which is which. */
static struct buffer take_buffer(struct rank *rank, size_t bytes)
{
    struct buffer buffer = { .address = rank->heap.mapping.base + rank->heap.first,
                             .shared = draw(2) };

    rank->heap.first += bytes;
    check(rank->heap.first <= HEAP_BYTES, "the scenario is too large");
    return buffer;
}

static void start_call(struct rank *rank)
{
    struct attempt *attempt = &rank->attempts[rank->started++];
    struct operation operation = { .call = attempt->call,
                                   .started = world.now,
                                   .nonblocking = draw(4) == 0 };

    attempt->bytes = attempt->call.bytes * call_blocks(&attempt->call, &rank->job->layout);
    operation.send = take_buffer(rank, attempt->bytes);
    operation.recv = draw(2) ? operation.send : take_buffer(rank, attempt->bytes);
    attempt->send = (unsigned char *)operation.send.address;
    attempt->recv = (unsigned char *)operation.recv.address;
    values_fill(rank, attempt);
    world.piece_chunks = 1 + draw(3);
    request_start(&attempt->request, &rank->group, &operation);
    world.piece_chunks = 1;
}

static void check_failure(const struct rank *rank, const struct attempt *attempt)
{
    const struct cail_failure *failure = &attempt->request.failure;
    uint64_t word = group_progress(&rank->group);
    int64_t committed = progress_past(word, attempt->request.position);
    bool in_place = attempt->send == attempt->recv;
    bool touched = word & (PROGRESS_WRITING | PROGRESS_SPOILED);

    check(rank->job->causes & 1U << failure->cause, "rank %u was stopped for %s: %s",
          rank->group.rank, cause_name(failure->cause), failure->message);
    check(failure->finished_bytes == (size_t)(committed > 0 ? committed : 0),
          "rank %u has %zu bytes, unlike its node", rank->group.rank, failure->finished_bytes);
    check(touched || !(failure->input_lost || failure->buffer_unsafe), "a false alarm");
    values_check(rank, attempt, failure->finished_bytes,
                 in_place ? !failure->input_lost : !touched);
    tally.cancelled[failure->cause]++;
    tally.partial += failure->finished_bytes > 0;
    tally.unsafe += failure->buffer_unsafe;
}

static void finish_call(struct rank *rank, int result)
{
    struct attempt *attempt = &rank->attempts[rank->finished];
    const struct cail_request *request = &attempt->request;

    check(rank->finished < rank->job->mismatched_call || request->finished == 0,
          "rank %u got a result in spite of a mismatch", rank->group.rank);
    if (result == 0) {
        values_check(rank, attempt, attempt->call.bytes, true);
        tally.completed[attempt->call.algorithm]++;
    } else {
        check(result == -ECANCELED, "%s", strerror(-result));
        check_failure(rank, attempt);
    }
    rank->finished++;

    /* The program uses its memory for something else, which no daemon may pass on or change. */
    attempt->taken_back = result == 0 || !request->failure.buffer_unsafe;
    if (attempt->taken_back) {
        memset(attempt->send, REUSED, attempt->bytes);
        memset(attempt->recv, REUSED, attempt->bytes);
    }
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
    rank->waits = false;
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

/* True while the rank is away, before its late call. */
static bool dawdle(struct rank *rank)
{
    if (rank->started != rank->late_call)
        return false;
    if (rank->late_ns == NEVER && !job_finished(&world.jobs[1])) {
        rank->due = world.now + NAP_NS;
        return true;
    }
    rank->late_call = CALLS_MAX;
    rank->due = world.now + (rank->late_ns == NEVER ? 1 : rank->late_ns);
    excuse_quiet_until(rank->due);
    return true;
}

static bool test_oldest(struct rank *rank)
{
    const struct cail_group *group = &rank->group;
    uint32_t before = group->head + group->tail;

    rank->seen = group_progress(group);
    int result = request_test(&rank->attempts[rank->finished].request);
    if (result != -EINPROGRESS)
        finish_call(rank, result);
    rank->waits = result == -EINPROGRESS && group->head + group->tail == before;
    if (rank->waits)
        rank->due = world.now + NAP_NS;
    return !rank->waits;
}

bool rank_act(struct rank *rank)
{
    bool more = rank->started < rank->job->call_count && !rank->group.ended;

    rank->due = soon();
    rank->waits = false;
    if (rank->stops)
        group_stop(&rank->group, CAIL_CAUSE_SHORTAGE, "it has no memory");
    if (more && rank->started - rank->finished < rank->depth) {
        if (dawdle(rank))
            return false;
        start_call(rank);
    } else if (rank->finished < rank->started) {
        return test_oldest(rank);
    } else {
        rank_leave(rank);
    }
    return true;
}

static bool is_reused(const unsigned char *memory, size_t bytes)
{
    return memory[0] == REUSED && memcmp(memory, memory + 1, bytes - 1) == 0;
}

void rank_done(struct rank *rank)
{
    for (const struct attempt *a = rank->attempts; a < rank->attempts + rank->finished; a++)
        check(!a->taken_back || (is_reused(a->send, a->bytes) && is_reused(a->recv, a->bytes)),
              "rank %u was written after it had its buffers back", rank->group.rank);
    if (!rank->dead && free_staging(rank))
        check(is_reused(free_staging(rank), REUSED_STAGING_BYTES), "free staging was written");
    check(rank->dead || rank->client.lost || free_staging(rank), "staging has leaked");
    check(rank->dead || rank->client.staged_bytes == 0, "staging is still counted");

    process_of(rank)->segment = rank->client.segment;
    rank->memory.shared = (struct shared_memory){ 0 };
    client_memory_done(&rank->memory);
}
