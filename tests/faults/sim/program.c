/* What each rank runs: its job's calls, through cail.h, and the checks of what comes back. */
#include <errno.h>

#include "libcail-client/assist/ahead.h"
#include "libcail-client/submit/request.h"
#include "proto/shm/progress.h"
#include "proto/types.h"
#include "tests/faults/sim/world.h"

static unsigned char *take_buffer(struct rank *rank, size_t bytes, bool shared)
{
    struct block block = { .address = rank->private + rank->private_used };
    size_t skew = draw(4) * sizeof(uint32_t);
    struct error err;

    if (shared)
        check(arena_alloc(&rank->heap, skew + bytes + 1, &block, &err) == 0, "%s", err.text);
    else
        rank->private_used += skew + bytes;
    check(rank->private_used <= PRIVATE_BYTES, "the scenario is too large");
    return (unsigned char *)block.address + skew;
}

static int issue(struct cail_group *group, struct attempt *a, bool blocking)
{
    const struct setting *algorithm = &call_row(&a->call)->settings[SETTING_ALGORITHM];
    const struct cail_call call =
        oracle_call(&a->oracle, group->rank, type_size(a->call.type), a->send, a->recv, a->tables);

    group->last_calls[call.collective].valid = false; /* A real group's tuning never changes. */
    if (algorithm->key)
        *(uint64_t *)((char *)&group->tuning + algorithm->offset) = a->call.algorithm;
    return blocking ? cail_run(group, &call) : cail_start(group, &call, &a->request);
}

static void start_call(struct rank *rank)
{
    bool blocking = rank->job->blocking[rank->started];
    struct attempt *attempt = &rank->attempts[rank->started++];
    bool all_shared = rank->job->all_shared;
    uint32_t sequence = rank->group.sequence;
    const struct call *call = &attempt->call;
    const struct oracle *form = &rank->job->forms[rank->started - 1];
    /* Ranks may differ in that, but blocks that trade places must have the same length. */
    bool in_place =
        call_row(call)->in_place && (form->in_place || !call_row(call)->uneven) && draw(4) > 0;

    attempt->oracle = (struct oracle){ call->collective, rank->job->layout.ranks,
                                       call->root,       call->bytes / type_size(call->type),
                                       form->seed,       form->in_place,
                                       form->uneven };
    attempt->bytes = call_size(&attempt->call, &rank->job->layout);
    attempt->send = take_buffer(rank, attempt->bytes, all_shared || draw(2));
    attempt->recv =
        in_place ? attempt->send : take_buffer(rank, attempt->bytes, all_shared || draw(2));
    values_fill(rank, attempt);
    attempt->result = issue(&rank->group, attempt, blocking);
    attempt->failure = *cail_last_failure();
    if (attempt->result == 0 && rank->group.sequence != sequence) {
        tally.by_outbox += rank->group.has_outboxes && ahead_applies(&rank->group, call);
        tally.assisted += rank->job->layout.nodes == 1;
        tally.combined += rank->job->layout.nodes > 1 && rank->group.sequence - sequence > 1;
    }
}

/* A node that first needs another after its halt may learn only that the group has gone. */
static bool cause_is_possible(const struct job *job, enum cail_cause cause)
{
    return job->causes & 1U << cause ||
           (cause == CAIL_CAUSE_MEMBER_LEFT && job->causes != 0 && job->layout.nodes > 1);
}

static void check_failure(const struct rank *rank, const struct attempt *attempt)
{
    const struct cail_failure *failure = &attempt->failure;
    const uint64_t word = group_progress(&rank->group);
    bool touched = rank->job->has_dead_rank || (word & (PROGRESS_WRITING | PROGRESS_SPOILED));

    check(attempt->result == -ECANCELED, "%s", failure->message);
    check(cause_is_possible(rank->job, failure->cause), "rank %u was stopped in a %s %s for %s: %s",
          rank->group.rank, rank->job->blocking[rank->finished] ? "blocking" : "non-blocking",
          collective_name(attempt->call.collective), cause_name(failure->cause), failure->message);
    check(touched || !(failure->input_lost || failure->buffer_unsafe), "a false alarm");
    if (attempt->call.algorithm == CAIL_DIRECT && rank->group.control->guarded) {
        check(!failure->buffer_unsafe, "a guarded buffer is unsafe");
        check(!failure->input_lost || rank->job->has_dead_rank ||
                  progress_holder(word) == HOLDER_CLOSED,
              "a guarded input was lost");
        tally.undone += rank->group.control->undo_end == progress_position(word) + 1;
    }
    values_check(rank, attempt, failure->finished_bytes,
                 attempt->send == attempt->recv ? !failure->input_lost : !touched);
    tally.cancelled[failure->cause]++;
    tally.partial += failure->finished_bytes > 0;
    tally.unsafe += failure->buffer_unsafe;
}

static size_t finished_bytes(const struct attempt *attempt)
{
    return attempt->result == 0 ? attempt->call.bytes : attempt->failure.finished_bytes;
}

static void check_agreement(const struct rank *rank, const struct attempt *attempt)
{
    struct job *job = rank->job;
    const struct attempt **first = &job->shares[rank->node->number].first_ended[rank->finished];

    check(rank->finished < job->mismatched_call || finished_bytes(attempt) == 0,
          "rank %u got a result in spite of a mismatch", rank->group.rank);
    /* Ranks that do not wait for each other do not all learn of a death in the same call. */
    if (job->has_dead_rank && cail_group_ahead_max(&rank->group, attempt->call.collective) > 0)
        return;
    if (!*first)
        *first = attempt;
    check(finished_bytes(attempt) == finished_bytes(*first),
          "rank %u has finished %zu bytes, and another of its node %zu", rank->group.rank,
          finished_bytes(attempt), finished_bytes(*first));
}

static void check_barrier(const struct rank *rank, const struct attempt *attempt)
{
    if (attempt->call.collective != CAIL_BARRIER)
        return;
    for_each_rank(other, rank->job)
        check(other->started > rank->finished, "rank %u left a barrier before rank %u came",
              rank->group.rank, other->group.rank);
}

/* Some ranks test for a while, or until the end, and compute in between. */
static int finish_request(struct rank *rank, struct cail_request *request)
{
    struct cail_group *group = &rank->group;
    const uint64_t claimed_end = group->claimed_end;
    const uint32_t sequence = group->sequence;
    const bool stopped = group_has_stopped(group);
    int r = -EINPROGRESS;

    for (uint32_t tests = draw(2) * draw(40); tests > 0 && r == -EINPROGRESS; tests--) {
        rank_pause(soon(), (struct wait){ 0 });
        r = cail_test(request);
    }
    if (r == -EINPROGRESS)
        r = cail_wait(request);
    tally.claimed += r == 0 && group->claimed_end != claimed_end;
    tally.taken_over += r == 0 && group->sequence != sequence;
    tally.carried_on += r == 0 && group->claimed_end != claimed_end && stopped;
    return r;
}

static void finish_call(struct rank *rank)
{
    struct attempt *attempt = &rank->attempts[rank->finished];

    if (attempt->request) {
        attempt->result = finish_request(rank, attempt->request);
        attempt->request = NULL;
        attempt->failure = *cail_last_failure();
    }
    if (attempt->result != -EIO)
        check_agreement(rank, attempt);
    if (attempt->result == -EIO) {
        check(ahead_applies(&rank->group, &attempt->call) &&
                  (rank->job->causes & 1U << CAIL_CAUSE_SHORTAGE),
              "rank %u has failed alone: %s", rank->group.rank, attempt->failure.message);
        values_check(rank, attempt, 0, true);
    } else if (attempt->result == 0) {
        values_check(rank, attempt, attempt->call.bytes, true);
        check_barrier(rank, attempt);
        tally.completed[attempt->call.algorithm]++;
        tally.uneven += oracle_is_uneven(&attempt->oracle);
    } else {
        check_failure(rank, attempt);
    }
    rank->finished++;

    /* The program uses its memory for something else, which nobody may pass on or change. */
    attempt->taken_back = attempt->result == 0 || !attempt->failure.buffer_unsafe;
    if (attempt->taken_back) {
        memset(attempt->send, REUSED, attempt->bytes);
        memset(attempt->recv, REUSED, attempt->bytes);
    }
}

static void dawdle(const struct rank *rank)
{
    if (rank->late_ns != NEVER) {
        excuse_quiet_until(world.now + rank->late_ns);
        rank_pause(world.now + rank->late_ns, (struct wait){ 0 });
    }
    while (rank->late_ns == NEVER && !job_finished(&world.jobs[1]))
        rank_pause(world.now + NAP_NS, (struct wait){ .idle = true });
}

void program_run(void)
{
    struct rank *rank = world.acting;

    for (;; rank_pause(soon(), (struct wait){ 0 })) {
        bool more = rank->started < rank->job->call_count && !rank->group.ended;
        if (more && rank->started - rank->finished < rank->depth) {
            if (rank->started == rank->late_call)
                dawdle(rank);
            start_call(rank);
        } else if (rank->finished < rank->started) {
            finish_call(rank);
        } else {
            return;
        }
    }
}

void program_check_buffers(const struct rank *rank)
{
    for (const struct attempt *a = rank->attempts; a < rank->attempts + rank->finished; a++)
        check(!a->taken_back ||
                  (values_are_reused(a->send, a->bytes) && values_are_reused(a->recv, a->bytes)),
              "rank %u was written after it had its buffers back", rank->group.rank);
}
