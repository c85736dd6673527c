#include "libcail-client/submit/request.h"

#include <errno.h>
#include <stdio.h>
#include <sys/socket.h>

#include "libcail-client/failure.h"
#include "libcail-client/stage/staging.h"
#include "libcail-client/submit/daemon.h"
#include "libcail-client/submit/pending.h"
#include "proto/clock.h"
#include "proto/process.h"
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

static void finish_first(struct cail_group *group, int result)
{
    struct cail_request *request = STAILQ_FIRST(&group->requests);

    STAILQ_REMOVE_HEAD(&group->requests, link);
    staging_unbind(request);
    request->result = result;
    if (result == 0)
        operation_count(group, &request->operation);
}

static size_t committed_chunks(const struct piece *piece, uint64_t word)
{
    const struct cail_request *request = piece->request;
    int64_t chunks = progress_past(word, request->position + piece->offset / request->chunk);
    return chunks > 0 ? (size_t)chunks : 0;
}

static size_t committed_of(const struct piece *piece, uint64_t word)
{
    size_t chunk = piece->request->chunk, chunks = committed_chunks(piece, word);
    return chunks >= chunks_to_cover(piece->length, chunk) ? piece->length : chunks * chunk;
}

static void collect_piece(struct cail_group *group, size_t length, bool reusable)
{
    const struct piece *piece = &group->pieces[group->head++ % RING_SLOTS];
    struct cail_request *request = piece->request;
    struct error err;

    if (staging_store(piece, length, &err) < 0) {
        request->copy_failed = true;
        snprintf(request->failure.message, sizeof(request->failure.message), "%s", err.text);
    }
    request->finished += length;
    staging_release(piece, reusable);
}

static bool collect(struct cail_group *group, uint64_t word)
{
    uint32_t before = group->head;

    while (group->head != group->tail) {
        const struct piece *piece = &group->pieces[group->head % RING_SLOTS];
        const struct cail_request *request = piece->request;
        if (committed_chunks(piece, word) < chunks_to_cover(piece->length, request->chunk))
            break;
        collect_piece(group, piece->length, true);
        if (request->finished == request->operation.call.bytes)
            finish_first(group, request->copy_failed ? -EIO : 0);
    }
    return group->head != before;
}

/* Give @request its place in the group's progress. False until its size is known. */
static bool place(struct cail_group *group, struct cail_request *request)
{
    struct operation *operation = &request->operation;

    if (request->chunk > 0)
        return true;
    if (operation->unsized) {
        if (request != STAILQ_FIRST(&group->requests))
            return false;
        operation->call.bytes = max_size(request->largest, 1);
    }
    request->position = group->position;
    request->chunk = call_chunk_bytes(&operation->call, &group->layout);
    group->position += chunks_to_cover(operation->call.bytes, request->chunk);
    return true;
}

static bool post(struct cail_group *group)
{
    uint32_t before = group->tail;

    while (group->posting && group->tail - group->head < RING_SLOTS &&
           place(group, group->posting)) {
        struct cail_request *request = group->posting;
        struct descriptor descriptor;
        struct error err;

        int r = staging_load(request, &group->pieces[group->tail % RING_SLOTS], &descriptor, &err);
        if (r < 0) {
            if (r != -EAGAIN)
                group_stop(group, r == -ENOMEM ? CAIL_CAUSE_SHORTAGE : CAIL_CAUSE_DEVICE, err.text);
            break;
        }
        daemon_post(group, &descriptor);
        request->posted += descriptor.length;
        if (request->posted == descriptor.call.bytes)
            group->posting = STAILQ_NEXT(request, link);
    }
    return group->tail != before;
}

/* 1 or 0. Negative if there is no telling: from another pid namespace, or before Linux 5.3. */
static int daemon_is_alive(const struct cail_client *client)
{
    struct ucred peer;

    if (getsockopt(client->socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) }) <
        0)
        return -errno;
    return process_is_alive(peer.pid);
}

/*
 * Whether a daemon that was lost in mid-write may yet write @request's buffer; -EAGAIN to ask
 * again. A hang-up ends its own writes, but a GPU can run what it has queued until its process has
 * exited.
 */
static int may_still_write(struct cail_request *request)
{
    const struct cail_client *client = request->group->client;

    if (!client_hung_up(client))
        return true;
    int alive = daemon_is_alive(client);
    if (alive == 0 || (alive < 0 && request->recv.space != SPACE_DEVICE))
        return false;

    uint64_t now = clock_now();
    if (request->exit_deadline == 0)
        request->exit_deadline = now + client->timeout_ns;
    return now < request->exit_deadline ? -EAGAIN : alive > 0;
}

/* Fail every request of a stopped group. False while the daemon may be about to end a write. */
static bool cancel_all(struct cail_group *group, uint64_t word)
{
    struct cail_request *request = STAILQ_FIRST(&group->requests);

    if (!daemon_has_stopped(group, word))
        return false;
    int may_write = word & PROGRESS_WRITING ? may_still_write(request) : false;
    if (may_write == -EAGAIN)
        return false;
    /* Only the first unfinished request can have been written to, once it is posted. */
    bool touched = (word & (PROGRESS_WRITING | PROGRESS_SPOILED)) && request->posted > 0 &&
                   request->recv.space != SPACE_STAGING && request->recv.space != SPACE_NONE;

    while (group->head != group->tail)
        collect_piece(group, committed_of(&group->pieces[group->head % RING_SLOTS], word),
                      !may_write);
    group->posting = NULL;

    for (; request; request = STAILQ_FIRST(&group->requests), touched = false) {
        const struct operation *operation = &request->operation;
        group_explain_stop(group, &request->failure);
        request->failure.finished_bytes = request->finished;
        request->failure.buffer_unsafe = touched && may_write;
        request->failure.input_lost =
            (touched || request->copy_failed) && operation_overwrites_input(operation);
        finish_first(group, -ECANCELED);
    }
    return true;
}

/* True if anything moved. The caller holds the group's lock. */
static bool advance(struct cail_group *group, uint64_t word)
{
    bool moved = collect(group, word);

    if (progress_cause(word) == CAIL_CAUSE_NONE)
        moved |= post(group);
    else if (!STAILQ_EMPTY(&group->requests))
        moved |= cancel_all(group, word);
    if (moved)
        group->next_ping = 0;
    if (STAILQ_EMPTY(&group->requests))
        set_pending(group, false);
    return moved;
}

static bool advance_next_pending(void)
{
    struct cail_group *group = pending_lock_next();

    if (!group)
        return false;
    bool moved = advance(group, group_progress(group));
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

static void enqueue(struct cail_request *request, struct cail_group *group,
                    const struct operation *operation)
{
    /* Not an initialiser: clearing the failure's text would show in a small call's time. */
    request->group = group;
    request->operation = *operation;
    request->chunk = request->posted = request->finished = 0;
    request->copy_failed = false;
    request->exit_deadline = 0;
    request->result = -EINPROGRESS;

    staging_bind(request);
    pthread_mutex_lock(&group->lock);
    if (operation->nonblocking)
        set_pending(group, true);
    STAILQ_INSERT_TAIL(&group->requests, request, link);
    if (!group->posting)
        group->posting = request;
    advance(group, group_progress(group));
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

int request_test(struct cail_request *request)
{
    struct cail_group *group = request->group;

    pthread_mutex_lock(&group->lock);
    if (request->result == -EINPROGRESS && !advance(group, group_progress(group)))
        daemon_watch(group, clock_now());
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
        if (advance(group, word)) {
            waiter = (struct waiter){ .gives_way = gives_way };
            continue;
        }
        /* Unlocked, since the idle hook may test this group's requests. */
        pthread_mutex_unlock(&group->lock);
        bool paused = waiter_pause(&waiter, group, &leader->progress, (uint32_t)word,
                                   &leader->progress_sleepers);
        pthread_mutex_lock(&group->lock);
        if (paused)
            daemon_watch(group, waiter.now);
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
    pthread_mutex_unlock(&group->lock);
}
