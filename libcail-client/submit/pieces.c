#include "libcail-client/submit/pieces.h"

#include <errno.h>
#include <stdio.h>

#include "libcail-client/stage/staging.h"
#include "libcail-client/stage/undo.h"
#include "libcail-client/submit/daemon.h"
#include "libcail-client/submit/takeover.h"
#include "proto/shm/progress.h"
#include "proto/sizes.h"

static void finish_first(struct cail_group *group, int result)
{
    struct cail_request *request = STAILQ_FIRST(&group->requests);

    STAILQ_REMOVE_HEAD(&group->requests, link);
    staging_unbind(request);
    takeover_forget(request);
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

bool pieces_collect(struct cail_group *group, uint64_t word)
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

bool pieces_place(struct cail_group *group, struct cail_request *request)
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

/* With @held, the first request stages nothing more: a takeover may be near. */
static bool may_post(const struct cail_request *request, enum visit visit, bool held)
{
    const struct cail_request *first = STAILQ_FIRST(&request->group->requests);

    if (request->operation.failed)
        return false;
    if (request == first && first->awaited)
        return !held;
    return !request->lazy || (visit == VISIT_TEST && !first->awaited);
}

bool pieces_post(struct cail_group *group, enum visit visit, bool held)
{
    uint32_t before = group->tail;

    while (group->posting && group->tail - group->head < RING_SLOTS &&
           pieces_place(group, group->posting) && may_post(group->posting, visit, held)) {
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

bool pieces_cancel_all(struct cail_group *group, uint64_t word)
{
    struct cail_request *request = STAILQ_FIRST(&group->requests);

    if (!daemon_has_stopped(group, word))
        return false;
    int may_write = word & PROGRESS_WRITING ? daemon_may_still_write(request) : false;
    if (may_write == -EAGAIN)
        return false;
    /* Only the first unfinished request can have been written to, once it is posted. */
    bool touched = (word & (PROGRESS_WRITING | PROGRESS_SPOILED)) && request->posted > 0 &&
                   request->recv.space != SPACE_STAGING && request->recv.space != SPACE_NONE;

    while (group->head != group->tail)
        collect_piece(group, committed_of(&group->pieces[group->head % RING_SLOTS], word),
                      !may_write);
    group->posting = NULL;
    /* Ranks that close the word may have written too, and they save nothing. */
    if (touched && request->guarded && progress_holder(word) != HOLDER_CLOSED) {
        undo_restore(request, progress_position(word));
        touched = false;
    }
    undo_release(group, !may_write);

    for (; request; request = STAILQ_FIRST(&group->requests), touched = false) {
        const struct operation *operation = &request->operation;
        group_explain_stop(group, &request->failure);
        request->failure.finished_bytes = request->finished;
        request->failure.buffer_unsafe = touched && may_write && !request->guarded;
        request->failure.input_lost = (touched || request->copy_failed || request->overwritten) &&
                                      operation_overwrites_input(operation);
        finish_first(group, -ECANCELED);
    }
    return true;
}

void pieces_finish_taken_over(struct cail_group *group, uint64_t word)
{
    const struct cail_request *request = STAILQ_FIRST(&group->requests);

    for (const struct piece *piece; group->head != group->tail;) {
        piece = &group->pieces[group->head % RING_SLOTS];
        if (piece->request != request)
            break;
        collect_piece(group, committed_of(piece, word), true);
    }
    if (group->posting == request)
        group->posting = STAILQ_NEXT(request, link);
    finish_first(group, 0);
}
