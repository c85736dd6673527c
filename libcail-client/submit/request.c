#include "libcail-client/submit/request.h"

#include <errno.h>

#include "libcail-client/failure.h"
#include "libcail-client/stage/staging.h"
#include "libcail-client/stage/undo.h"
#include "libcail-client/submit/backlog.h"
#include "libcail-client/submit/claims.h"
#include "libcail-client/submit/daemon.h"
#include "libcail-client/submit/pending.h"
#include "libcail-client/submit/pieces.h"
#include "libcail-client/submit/takeover.h"
#include "proto/clock.h"
#include "proto/shm/progress.h"
#include "proto/sizes.h"

static void set_pending(struct cail_group *group, bool pending)
{
    if (pending == group->pending)
        return;
    if (pending)
        pending_add(group);
    else
        pending_remove(group);
    group->pending = pending;
}

static bool take_over(struct cail_group *group, uint64_t word, size_t offset)
{
    struct cail_request *request = STAILQ_FIRST(&group->requests);

    if (!takeover_run(request, word, offset))
        return request->no_takeover;
    pieces_finish_taken_over(group, word);
    return true;
}

static void make_wish(struct cail_group *group, enum wish wish)
{
    if (group->leader->wish == WISH_NONE) {
        group->leader->wish = wish;
        if (wish == WISH_GO_AHEAD)
            daemon_ping(group);
    }
}

/* A single test leaves the chunks to a worker, unless none has come since the test before. */
static bool claim(struct cail_group *group, uint64_t word, enum visit visit,
                  const struct survey *survey)
{
    const bool is_new = word != group->word_at_last_test;

    group->word_at_last_test = word;
    if (word & PROGRESS_WRITING) {
        if (clock_now() >= group->client->next_map_attempt)
            make_wish(group, WISH_STEP_ASIDE);
        return false;
    }
    if (visit == VISIT_TEST && is_new && progress_holder(word) == HOLDER_NONE)
        return false;

    const int r = claims_run(group, word, survey);
    if (r < 0)
        make_wish(group, WISH_GO_AHEAD);
    return r > 0;
}

/* Post, and do this rank's part in the work on the first request. The group has not stopped. */
static bool take_part(struct cail_group *group, uint64_t word, enum visit visit)
{
    struct cail_request *first = STAILQ_FIRST(&group->requests);

    /* The daemon is about to stop the group. */
    if (word & PROGRESS_SPOILED)
        return false;
    if (!first->claimable && !first->awaited)
        return pieces_post(group, visit, false);
    if (visit == VISIT_START)
        return pieces_post(group, visit, first->awaited);

    const struct survey survey = claims_survey(group, word);
    takeover_await_rank(first, survey.absent);
    const bool may_take_over = first->awaited && takeover_is_possible(first, survey.offset);
    /* What is staged already is quicker to finish than to copy again. */
    if (may_take_over && survey.all_await && visit == VISIT_WAIT &&
        !(survey.claimable && survey.staged) && progress_holder(word) == HOLDER_NONE) {
        if (!(word & PROGRESS_WRITING))
            return take_over(group, word, survey.offset);
        make_wish(group, WISH_STEP_ASIDE);
    }
    const bool moved = survey.claimable && claim(group, word, visit, &survey);
    return pieces_post(group, visit,
                       may_take_over && (survey.all_await || (first->lazy && !survey.all_came))) ||
           moved;
}

static bool may_carry_on(const struct cail_group *group, uint64_t word)
{
    const enum cail_cause cause = progress_cause(word);

    return group_outlasts_daemon(group) && progress_holder(word) != HOLDER_CLOSED &&
           (cause == CAIL_CAUSE_DRAINED || cause == CAIL_CAUSE_DAEMON_LOST);
}

static bool close_word(struct cail_group *group, uint64_t word)
{
    return !progress_is_held(word) &&
           atomic_compare_exchange_strong(&group->leader->progress, &word, word | HOLDER_CLOSED);
}

/* Go on without the daemon. A rank that cannot closes the word, and all fail the same request. */
static bool carry_on(struct cail_group *group, uint64_t word, enum visit visit)
{
    struct cail_request *first = STAILQ_FIRST(&group->requests);

    if (!first->claimable || request_is_staged(first) || first->operation.failed || group->ended)
        return close_word(group, word);
    const bool moved = pieces_post(group, visit, false);
    if (visit == VISIT_START || ((word & PROGRESS_WRITING) && !daemon_has_stopped(group, word)))
        return moved;

    const struct survey survey = claims_survey(group, word);
    const int may_write = word & PROGRESS_WRITING ? daemon_may_still_write(first) : false;
    if (!survey.all_posted || may_write == -EAGAIN)
        return moved;
    if (!survey.claimable || survey.staged || (may_write && !group->control->guarded) ||
        (survey.in_place && call_row(&first->operation.call)->in_place &&
         (word & (PROGRESS_WRITING | PROGRESS_SPOILED))))
        return close_word(group, word) || moved;

    const int r = claims_run(group, word, &survey);
    return (r < 0 ? close_word(group, word) : r > 0) || moved;
}

static bool advance_first(struct cail_group *group, uint64_t word, enum visit visit)
{
    struct cail_request *first = STAILQ_FIRST(&group->requests);

    pieces_place(group, first);
    /* Only a piece can be collected, and tell how far the others have come with it. */
    if (first->listed && first == group->posting)
        return pieces_post(group, VISIT_START, false);
    if (visit == VISIT_WAIT)
        takeover_await(first);
    if (progress_holder(word) == HOLDER_TAKEOVER)
        return visit == VISIT_WAIT &&
               take_over(group, word, (progress_position(word) - first->position) * first->chunk);
    if (progress_cause(word) == CAIL_CAUSE_NONE)
        return take_part(group, word, visit);
    return may_carry_on(group, word) ? carry_on(group, word, visit)
                                     : pieces_cancel_all(group, word);
}

/* True if anything moved. The caller holds the group's lock. */
static bool advance(struct cail_group *group, uint64_t word, enum visit visit)
{
    if (group->taking_over)
        return false;

    const struct cail_request *first = STAILQ_FIRST(&group->requests);
    bool moved = pieces_collect(group, word);

    /* Whoever waited for the first need not be waiting for the next. */
    if (!STAILQ_EMPTY(&group->requests))
        moved |= advance_first(group, word,
                               first == STAILQ_FIRST(&group->requests) ? visit : VISIT_START);
    if (moved)
        group->next_ping = group->still_since = 0;
    if (STAILQ_EMPTY(&group->requests)) {
        undo_release(group, true);
        set_pending(group, false);
    }
    return moved;
}

static bool has_lost_a_rank(struct cail_group *group, uint64_t word, uint64_t now)
{
    for (uint32_t local = 0; local < group->local_size; local++) {
        const struct local_member *member = &group->members[local];

        if (local_peer_has_gone(group, member->peer, group->still_since, now) ||
            (member->control->left && !progress_is_held(word)))
            return true;
    }
    return false;
}

/* When nothing has moved: look for a daemon that has gone, and for a rank that it cannot report. */
static void watch(struct cail_group *group, uint64_t now)
{
    daemon_watch(group, now);
    group->still_since = group->still_since ?: now;

    const uint64_t word = group_progress(group);
    if (progress_cause(word) == CAIL_CAUSE_NONE || STAILQ_EMPTY(&group->requests))
        return;
    if (progress_holder(word) == HOLDER_CLAIMS && has_lost_a_rank(group, word, now))
        claims_abandon(group, word);
    else if (may_carry_on(group, word) && has_lost_a_rank(group, word, now))
        close_word(group, word);
}

static bool advance_next_pending(void)
{
    struct cail_group *group = pending_lock_next();

    if (!group)
        return false;
    bool moved = advance(group, group_progress(group), VISIT_TEST);
    pthread_mutex_unlock(&group->lock);
    return moved;
}

bool requests_advance_all(void)
{
    bool moved = false;

    for (size_t left = pending_count(); left > 0; left--)
        moved |= advance_next_pending();
    return moved;
}

static void list_unposted(struct cail_group *group, struct cail_request *request)
{
    for (struct cail_request *each = group->posting; each; each = STAILQ_NEXT(each, link))
        if (!pieces_place(group, each))
            return;
    if (request->claimable && !request_is_staged(request) && !request->operation.failed)
        backlog_add(request);
}

static void enqueue(struct cail_request *request, struct cail_group *group,
                    const struct operation *operation)
{
    /* Not an initialiser: clearing the failure's text would show in a small call's time. */
    request->group = group;
    request->operation = *operation;
    request->chunk = request->posted = request->finished = 0;
    request->copy_failed = false;
    request->exit_deadline = 0;
    request->absent = NULL;
    request->result = -EINPROGRESS;

    request->listed = request->awaited = request->no_takeover = request->overwritten = false;

    pthread_mutex_lock(&group->lock);
    staging_bind(request);
    takeover_predict(request);
    if (operation->nonblocking)
        set_pending(group, true);
    STAILQ_INSERT_TAIL(&group->requests, request, link);
    if (!group->posting)
        group->posting = request;
    advance(group, group_progress(group), VISIT_START);
    if (group->posting && group_outlasts_daemon(group))
        list_unposted(group, request);
    pthread_mutex_unlock(&group->lock);
}

void request_start(struct cail_request requests[REQUESTS_A_CALL], struct cail_group *group,
                   const struct operation *operation)
{
    struct operation measuring;

    requests->largest = operation->call.bytes;
    if (operation->unsized && operation_begin_internal(group, &measuring, &requests->largest))
        enqueue(&requests[1], group, &measuring);
    else if (operation->unsized)
        group_stop(group, CAIL_CAUSE_SHORTAGE, "no algorithm to find a call's size was built");
    enqueue(requests, group, operation);
}

static int result_of(const struct cail_request *request)
{
    if (request->result == -EIO)
        return fail(-EIO, "%s", request->failure.message);
    return request->result == -ECANCELED ? fail_as(-ECANCELED, &request->failure) : request->result;
}

int request_poll(struct cail_request *request, enum visit visit)
{
    struct cail_group *group = request->group;

    pthread_mutex_lock(&group->lock);
    if (request->result == -EINPROGRESS && !advance(group, group_progress(group), visit))
        watch(group, clock_now());
    int r = result_of(request);
    pthread_mutex_unlock(&group->lock);

    /* One group a test: a caller that tests each of its requests would visit all many times. */
    if (r == -EINPROGRESS && pending_count() > 1)
        advance_next_pending();
    return r;
}

/* Until @request has finished, or all requests if it is NULL. */
static void wait_for(struct cail_group *group, const struct cail_request *request)
{
    struct control_block *leader = group->leader;

    pthread_mutex_lock(&group->lock);
    const bool gives_way =
        request && group->layout.nodes > 1 && request->result == -EINPROGRESS &&
        request->operation.call.bytes > call_chunk_bytes(&request->operation.call, &group->layout);
    struct waiter waiter = { .gives_way = gives_way };

    while (request ? request->result == -EINPROGRESS : !STAILQ_EMPTY(&group->requests)) {
        uint64_t word = group_progress(group);
        if (advance(group, word, VISIT_WAIT)) {
            waiter = (struct waiter){ .gives_way = gives_way };
            continue;
        }
        /* Unlocked, since the idle hook may test this group's requests. */
        pthread_mutex_unlock(&group->lock);
        bool paused = waiter_pause(&waiter, group, &leader->progress, (uint32_t)word,
                                   &leader->progress_sleepers);
        pthread_mutex_lock(&group->lock);
        if (paused)
            watch(group, waiter.now);
    }
    pthread_mutex_unlock(&group->lock);
}

int request_wait(struct cail_request *request)
{
    wait_for(request->group, request);
    return result_of(request);
}

void requests_drain(struct cail_group *group)
{
    if (group->pending)
        wait_for(group, NULL);
}

void requests_abandon(struct cail_group *group)
{
    pthread_mutex_lock(&group->lock);
    set_pending(group, false);
    backlog_release(group);
    pthread_mutex_unlock(&group->lock);
}
