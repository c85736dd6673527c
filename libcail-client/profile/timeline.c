#include "libcail-client/profile/timeline.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "libcail-client/failure.h"
#include "proto/hash.h"
#include "proto/sizes.h"

/* For the calls of all timelines. Freed ones get half. */
#define CALL_BYTES_BUDGET (8 * MIB)
#define CAPACITY_MIN 8
/* Until then a comparison would be much of what a short-lived communicator costs. */
#define FIRST_DUE 32
#define DUE_GROWTH 8
/* Calls may slow down at any time, so the next steps are planned only this share ahead. */
#define STEPS_A_PLANNED_STEP 4
#define DUE_MAX (TIMELINE_CALLS_MAX / 2)
/* How far the daemon's view may lag. */
#define COMPARE_NS (NS_PER_S / 2)
/* A sample has at most one call in this time, but at least one in CALLS_A_SAMPLED_CALL. */
#define SAMPLE_NS (50 * NS_PER_US)
#define CALLS_A_SAMPLED_CALL 16

/* What the ranks tell each other before their arrivals. */
enum {
    WORD_ELAPSED,
    WORD_INCOMPLETE,
    WORD_HAS_REQUESTS,
    WORD_LATEST,
    WORD_COUNT,
    WORD_NEGATED_COUNT,
    WORDS
};

struct timelines timelines;
static size_t call_bytes;

bool cail_profile_holds_back(uint64_t id, uint32_t number)
{
    return (hash_extend(hash_word(id), number / 2) ^ number) & 1;
}

int cail_timeline_new(const struct cail_timeline_spec *spec, struct cail_timeline **ret_timeline)
{
    if (!totals.rows)
        return fail(-EINVAL, "a timeline needs cail_profile_start()");

    struct cail_timeline *timeline = malloc(sizeof(*timeline));
    if (!timeline)
        return fail(-ENOMEM, "out of memory for a timeline");
    *timeline = (struct cail_timeline){ *spec, .holders = 1, .opened = clock_instant(),
                                        .due = spec->lasts ? 1 : FIRST_DUE };
    pthread_mutex_lock(&totals.lock);
    LIST_INSERT_HEAD(&timelines, timeline, link);
    pthread_mutex_unlock(&totals.lock);
    *ret_timeline = timeline;
    return 0;
}

/*
 * Across nodes, the origin is the end of the latest call that made the ranks meet. They all leave
 * it at about the same time, whatever their clocks say.
 */
void timeline_arrivals(const struct cail_timeline *timeline, int64_t *ret_arrivals)
{
    const double ns_per_tick = clock_ns_per_tick(timeline->opened);
    const int64_t origin_ns = timeline->one_node ? (int64_t)timeline->opened.ns : 0;
    int64_t origin = (int64_t)timeline->opened.ticks;

    for (uint32_t i = 0; i < timeline->count; i++) {
        const struct timed_call *call = &timeline->calls[i];

        if (call->synchronises && !timeline->one_node)
            origin = call->began + call->blocked;
        ret_arrivals[i] = arrival_of(
            origin_ns + (int64_t)((double)(call->began - origin) * ns_per_tick), totals.rank);
    }
}

static uint32_t stored(const struct cail_timeline *timeline)
{
    return timeline->count < timeline->capacity ? timeline->count : timeline->capacity;
}

static void note_late(uint64_t rank, double ns)
{
    if (ns > totals.latest.ns && rank < totals.size)
        totals.latest = (struct late_rank){ rank, ns };
}

/* The arrivals at each of a timeline's calls. */
struct comparison {
    const int64_t *own_start, *last_start, *last_test;
};

/* Move the calls to the totals. Each stands for @weight. Without @found they are only counted. */
static void empty(struct cail_timeline *timeline, const struct comparison *found, double weight)
{
    const double ns_per_tick = clock_ns_per_tick(totals.started), share = 1.0 / timeline->spec.size;
    double waited = 0, blocked = 0;

    for (uint32_t i = 0, count = stored(timeline); i < count; i++) {
        const struct timed_call *call = &timeline->calls[i];
        struct tally *tally = &totals.rows[call->row].tally;

        tally_count(tally, call, ns_per_tick);
        if (!found)
            continue;
        const struct arrivals last = { found->last_start[i], found->last_test[i] };
        if (arrival_rank(last.start) >= totals.size || arrival_rank(last.first_test) >= totals.size)
            continue;
        const struct late_rank late =
            tally_split(tally, call, ns_per_tick, found->own_start[i], last, share);
        waited += late.ns;
        blocked += (double)call->blocked;
        note_late(late.rank, totals.waited_for[late.rank] += late.ns * weight);
        totals.calls_last += came_last(last, totals.rank) && share < 1;
    }
    totals.split_calls += found && share < 1 ? timeline->count : 0;
    totals.wait += waited * weight;
    totals.transfer +=
        blocked * ns_per_tick > waited ? (blocked * ns_per_tick - waited) * weight : 0;
    timeline->first += timeline->count;
    timeline->count = 0;
    timeline->incomplete = false;
}

static void release(struct cail_timeline *timeline)
{
    if (--timeline->holders > 0)
        return;
    if (timeline->count > 0 && !totals_are_sampled() && !timeline->incomplete &&
        call_bytes < CALL_BYTES_BUDGET / 2)
        return;
    empty(timeline, NULL, 0);
    call_bytes -= timeline->capacity * sizeof(struct timed_call);
    LIST_REMOVE(timeline, link);
    free(timeline->calls);
    free(timeline);
}

void cail_timeline_free(struct cail_timeline *timeline)
{
    if (timeline)
        cail_timed_request_release(&(struct cail_timed_request){ .timeline = timeline });
}

/* It depends only on what all ranks have: the longest time, and the largest @count. */
static void plan_next(struct cail_timeline *timeline, uint64_t elapsed_ns, uint64_t count)
{
    const size_t steps = timeline->steps, passed = steps + timeline->left_out;
    const size_t step_ns = elapsed_ns / passed + 1;
    const size_t calls_a_step = max_size(count / steps, 1);

    timeline->all_steps += passed;
    const size_t ahead = min_size(min_size(COMPARE_NS / step_ns, DUE_GROWTH * passed),
                                  max_size(timeline->all_steps / STEPS_A_PLANNED_STEP, FIRST_DUE));
    const size_t gaps = totals_are_sampled()
                            ? min_size(SAMPLE_NS * calls_a_step / step_ns, CALLS_A_SAMPLED_CALL - 1)
                            : 0;
    const size_t due = max_size(min_size(ahead / (1 + gaps), DUE_MAX / calls_a_step), 1);
    timeline->due = (uint32_t)due;
    timeline->left_out = (uint32_t)min_size(due * gaps, max_size(ahead, due) - due);
    timeline->steps = 0;
}

/* @ret_last gets the last start of each call and then, @with_tests, its last first test. */
static int find_last(const struct cail_timeline *timeline, bool with_tests, int64_t *ret_own,
                     int64_t *ret_last)
{
    const size_t count = timeline->count;
    const double ns_per_tick = clock_ns_per_tick(timeline->opened);

    timeline_arrivals(timeline, ret_own);
    memcpy(ret_last, ret_own, count * sizeof(*ret_last));
    for (size_t i = 0; with_tests && i < count; i++)
        ret_last[count + i] = arrivals_of(&timeline->calls[i], ret_own[i], ns_per_tick).first_test;
    return timeline->spec.maximum(ret_last, with_tests ? 2 * count : count, timeline->spec.arg);
}

__attribute__((noinline)) static unsigned compare(struct cail_timeline *timeline,
                                                  struct cail_client *client)
{
    const struct cail_timeline_spec *spec = &timeline->spec;
    const uint32_t count = timeline->count;
    const double steps = (double)timeline->steps;
    int64_t own[count], last[2 * count];
    int64_t words[WORDS] = { [WORD_ELAPSED] = (int64_t)(clock_now() - timeline->opened.ns),
                             [WORD_INCOMPLETE] = timeline->incomplete,
                             [WORD_HAS_REQUESTS] = timeline->shared,
                             [WORD_COUNT] = count,
                             [WORD_NEGATED_COUNT] = -(int64_t)count };

    pthread_mutex_lock(&totals.lock);
    words[WORD_LATEST] =
        (int64_t)(totals.latest.ns / NS_PER_US) << ARRIVAL_RANK_BITS | (int64_t)totals.latest.rank;
    pthread_mutex_unlock(&totals.lock);

    const bool splits = spec->maximum(words, WORDS, spec->arg) == 0 && !words[WORD_INCOMPLETE] &&
                        words[WORD_COUNT] == -words[WORD_NEGATED_COUNT] &&
                        find_last(timeline, words[WORD_HAS_REQUESTS], own, last) == 0;
    const struct comparison found = { own, last, words[WORD_HAS_REQUESTS] ? last + count : last };

    timeline->opened = clock_instant();
    plan_next(timeline, (uint64_t)words[WORD_ELAPSED], (uint64_t)words[WORD_COUNT]);

    pthread_mutex_lock(&totals.lock);
    empty(timeline, splits ? &found : NULL, 1 + timeline->left_out / steps);
    /* That is how a late rank, and so its daemon, learns of it. */
    note_late(arrival_rank(words[WORD_LATEST]),
              (double)(words[WORD_LATEST] >> ARRIVAL_RANK_BITS) * NS_PER_US);
    if (client)
        totals_publish(client);
    else /* The next daemon would take these for shares of its own, shorter time. */
        totals.wait = totals.transfer = 0;
    pthread_mutex_unlock(&totals.lock);
    return timeline->left_out;
}

/*
 * Ranks that count steps differently would hang, which no call that synchronises can cause. A
 * report counts more, to keep room for all calls; but MPI lets a root alone take empty blocks for
 * full.
 */
static bool is_step(const struct cail_timed_call *call)
{
    return call->synchronises || (!totals_are_sampled() && call->collective != CAIL_GATHER &&
                                  call->collective != CAIL_SCATTER);
}

static bool grow(struct cail_timeline *timeline)
{
    const size_t more = max_size(timeline->capacity, CAPACITY_MIN);
    struct timed_call *calls = NULL;

    if (call_bytes + more * sizeof(*calls) <= CALL_BYTES_BUDGET)
        calls = reallocarray(timeline->calls, timeline->capacity + more, sizeof(*calls));
    if (calls) {
        timeline->calls = calls;
        timeline->capacity += (uint32_t)more;
        call_bytes += more * sizeof(*calls);
    }
    return calls;
}

/* With the lock. A call for which there is no room is counted, but not split. */
static void append(struct cail_timeline *timeline, const struct timed_call *call)
{
    const bool is_full = timeline->count == TIMELINE_CALLS_MAX;

    if (!is_full && !timeline->incomplete && timeline->count == timeline->capacity)
        timeline->incomplete = !grow(timeline);
    if (is_full || timeline->incomplete)
        tally_count(&totals.rows[call->row].tally, call, clock_ns_per_tick(totals.started));
    else
        timeline->calls[timeline->count] = *call;
    timeline->count += !is_full;
}

__attribute__((always_inline)) static inline void
describe(const struct cail_timed_call *call, bool nonblocking, struct timed_call *ret_timed)
{
    *ret_timed = (struct timed_call){
        .began = (int64_t)call->began,
        .blocked = totals_ticks_in(call),
        .bytes = call->bytes & TIMED_BYTES_MAX,
        .synchronises = call->synchronises && !nonblocking,
        .row = (uint16_t)(totals_are_sampled() ? 0 : totals_find_row(call, nonblocking)),
    };
}

unsigned cail_timeline_add(struct cail_timeline *timeline, const struct cail_timed_call *call,
                           struct cail_client *client)
{
    timeline->one_node = call->one_node;
    if (timeline->count < timeline->capacity && !timeline->shared) {
        describe(call, false, &timeline->calls[timeline->count++]);
    } else {
        struct timed_call timed;

        describe(call, false, &timed);
        pthread_mutex_lock(&totals.lock);
        append(timeline, &timed);
        pthread_mutex_unlock(&totals.lock);
    }
    timeline->steps += is_step(call);
    if (!call->synchronises)
        return timeline->count == TIMELINE_CALLS_MAX && totals_are_sampled();
    /* Only after such a call, so that no rank waits where it would not have. */
    return timeline->steps < timeline->due ? 0 : compare(timeline, client);
}

void cail_timeline_start(struct cail_timeline *timeline, const struct cail_timed_call *call,
                         struct cail_timed_request *ret_request)
{
    struct timed_call timed;

    describe(call, true, &timed);
    timeline->steps += is_step(call);
    pthread_mutex_lock(&totals.lock);
    const bool has_room = timeline->count < TIMELINE_CALLS_MAX;
    *ret_request = (struct cail_timed_request){
        timeline, has_room ? timeline->first + timeline->count : UINT64_MAX, timed.row
    };
    timeline->one_node = call->one_node;
    timeline->shared = true;
    timeline->holders++;
    append(timeline, &timed);
    pthread_mutex_unlock(&totals.lock);
}

/* NULL if its start has gone to the totals. */
static struct timed_call *call_of(const struct cail_timed_request *request)
{
    const uint64_t index = request->number - request->timeline->first;

    return index < stored(request->timeline) ? &request->timeline->calls[index] : NULL;
}

/* The program's time in a call is taken to be one stretch, which ends now. */
void cail_timed_request_block(const struct cail_timed_request *request, uint64_t began)
{
    const int64_t ticks = (int64_t)clock_ticks_since(began);

    pthread_mutex_lock(&totals.lock);
    struct timed_call *call = call_of(request);
    if (call) {
        call->away = (int64_t)began - call->began - call->blocked;
        call->untested = call->untested ?: call->away;
        call->blocked += ticks;
    } else {
        totals.rows[request->row].tally.blocked +=
            (double)ticks * clock_ns_per_tick(totals.started);
    }
    pthread_mutex_unlock(&totals.lock);
}

void cail_timed_request_bypass(struct cail_timed_request *request, enum cail_bypass reason)
{
    const struct row *row = &totals.rows[request->row];
    struct cail_timed_call native = { row->key.of.collective, reason, .native = true,
                                      .site_is_text = row->site_is_text, .site = row->key.site };

    pthread_mutex_lock(&totals.lock);
    const struct timed_call *stored_call = call_of(request);
    native.bytes = stored_call ? stored_call->bytes : 0;
    pthread_mutex_unlock(&totals.lock);
    if (!stored_call)
        return;

    request->row = totals_find_row(&native, true);
    pthread_mutex_lock(&totals.lock);
    struct timed_call *call = call_of(request);
    if (call)
        call->row = (uint16_t)request->row;
    pthread_mutex_unlock(&totals.lock);
}

void cail_timed_request_release(const struct cail_timed_request *request)
{
    pthread_mutex_lock(&totals.lock);
    release(request->timeline);
    pthread_mutex_unlock(&totals.lock);
}
