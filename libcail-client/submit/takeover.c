#include "libcail-client/submit/takeover.h"

#include "libcail-client/assist/assist.h"
#include "libcail-client/assist/barrier.h"
#include "proto/clock.h"
#include "proto/shm/futex.h"
#include "proto/shm/progress.h"

/* About what one worker gets through, of all ranks' inputs together. */
#define WORKER_BYTES_PER_NS 6
/* A call that is waited for too soon counts twice, as staging it in vain costs more than it gains.
 */
#define OVERLAPS_MAX 4

/* The assisted path has no way to skip the start of each of several blocks. */
bool takeover_is_possible(const struct cail_request *request, size_t offset)
{
    const struct operation *operation = &request->operation;

    return cail_group_assists(request->group) && operation->nonblocking && !operation->unsized &&
           !operation->failed && !request->no_takeover &&
           operation->call.algorithm == CAIL_DIRECT && operation_on_host(operation) &&
           (offset == 0 || !collective_has_blocks(call_row(&operation->call)));
}

/* Staging copies as much as the assisted path does, so a worker can hide only a reduction. */
void takeover_predict(struct cail_request *request)
{
    const struct cail_group *group = request->group;
    const bool may_wait = group->progress == CAIL_PROGRESS_ALWAYS && request_is_staged(request) &&
                          takeover_is_possible(request, 0);
    const bool reduces = collective_reduces(call_row(&request->operation.call));
    const bool has_worker = group->local_size < group->client->processors;

    request->lazy = may_wait && (!reduces || !has_worker || group->overlaps <= 0);
    request->started = may_wait && reduces ? clock_now() : 0;
}

static void note_overlap(struct cail_request *request, bool was_long)
{
    struct cail_group *group = request->group;
    const int overlaps = group->overlaps + (was_long ? 1 : -2);

    if (request->started != 0 && overlaps >= -OVERLAPS_MAX && overlaps <= OVERLAPS_MAX)
        group->overlaps = overlaps;
    request->started = 0;
}

void takeover_await(struct cail_request *request)
{
    struct cail_group *group = request->group;

    if (request->awaited || !takeover_is_possible(request, 0))
        return;

    const uint64_t now = clock_now();
    request->awaited = true;
    atomic_store_explicit(&group->control->awaited_at, now, memory_order_relaxed);
    group->control->awaited = request->position + 1;
    /* For `cailctl stalls`, as the daemon has no piece to go by. */
    if (request->posted == 0 && request->lazy)
        atomic_store_explicit(&group->control->waiting_since, now, memory_order_relaxed);
    note_overlap(request, (now - request->started) * WORKER_BYTES_PER_NS >=
                              request->operation.size * group->local_size);
}

void takeover_await_rank(struct cail_request *request, struct control_block *absent)
{
    if (!request->awaited)
        return;
    if (absent && !request->absent) {
        request->absent_since = clock_now();
    } else if (!absent && request->absent) {
        const uint64_t waited = clock_now() - request->absent_since;

        if (waited > BLAME_NS)
            request->absent->caused_ring_wait_ns += waited;
    }
    request->absent = absent;
}

void takeover_forget(struct cail_request *request)
{
    takeover_await_rank(request, NULL);
    if (request->awaited)
        atomic_store_explicit(&request->group->control->waiting_since, 0, memory_order_relaxed);
    note_overlap(request, true);
}

static void skip_start(struct buffer *buffer, size_t offset)
{
    if (buffer->blocks == 0)
        return;
    buffer->address += offset;
    buffer->bytes -= offset;
    buffer->layout = (struct blocks){ buffer->address, buffer->bytes, NULL };
}

static int run_rest(struct cail_group *group, struct operation rest, size_t offset)
{
    if (offset > 0) {
        rest.size = rest.call.bytes -= offset;
        skip_start(&rest.send, offset);
        skip_start(&rest.recv, offset);
    }
    const int r = assist_call(group, &rest);

    /* Its sources may be done first, and none may free the word before all ranks have come. */
    if (collective_has_root(call_row(&rest.call)) && !group->deserted && !group->disagreed)
        return barrier(group) ?: r;
    return r;
}

bool takeover_run(struct cail_request *request, uint64_t word, size_t offset)
{
    struct cail_group *group = request->group;
    struct control_block *leader = group->leader;
    const uint64_t position = progress_position(word), taken = word | HOLDER_TAKEOVER;
    const uint32_t offer_sequence = group->sequence + 1;

    takeover_await_rank(request, NULL);
    /* If all tried, they would queue for the cache line. */
    if (word != taken && group->local_rank != 0 && leader->progress_sleepers == 0)
        return false;
    if (word != taken && !atomic_compare_exchange_strong(&leader->progress, &word, taken) &&
        word != taken)
        return false;
    futex_wake(&leader->progress, &leader->progress_sleepers);

    /* Unlocked, since the idle hook may test this group's requests. */
    group->taking_over = true;
    pthread_mutex_unlock(&group->lock);
    const int r = run_rest(group, request->operation, offset);
    pthread_mutex_lock(&group->lock);
    group->taking_over = false;

    request->no_takeover = r != 0;
    request->overwritten = group->deserted && (int32_t)(group->sequence - offer_sequence) > 0;
    progress_release(&leader->progress, HOLDER_TAKEOVER, position,
                     r == 0 ? request_end(request) - position : 0);
    return r == 0;
}
