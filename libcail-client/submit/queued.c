/*
 * Calls that are ordered by a CUDA stream. A stream callback runs each, and so holds the stream
 * meanwhile. A callback may not use CUDA, so all that needs the driver is done beforehand.
 */
#include <errno.h>
#include <stdlib.h>

#include "libcail-client/failure.h"
#include "libcail-client/submit/request.h"
#include "proto/clock.h"

struct cail_queued {
    struct cail_group *group;
    struct operation operation;
    int slots[2]; /* of the buffers, which the daemon thus goes on knowing; -1 for none */

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t changed;
    int result; /* -EINPROGRESS at first */
    struct cail_failure failure;
    bool released, passed; /* by the caller and by the stream; the later one frees it */
};

static void release_slots(const struct cail_queued *queued)
{
    for (size_t i = 0; i < 2; i++)
        if (queued->slots[i] >= 0)
            export_release(queued->group->client, queued->slots[i]);
}

static bool acquire_slot(struct cail_client *client, const struct buffer *buffer, int *ret_slot)
{
    const struct located *where = &buffer->where;

    if (buffer->blocks == 0)
        return true;
    if (where->residence == RESIDENCE_EXPORTABLE &&
        (uintptr_t)buffer->address - where->base + buffer->bytes <= where->bytes)
        *ret_slot = export_acquire(client, where);
    return *ret_slot >= 0;
}

/* With the lock, which it gives up. */
static void let_go(struct cail_queued *queued, bool *flag)
{
    *flag = true;
    const bool last = queued->released && queued->passed;
    pthread_cond_broadcast(&queued->changed);
    pthread_mutex_unlock(&queued->lock);
    if (last)
        free(queued);
}

static int run(struct cail_queued *queued, int stream_status)
{
    struct cail_request requests[REQUESTS_A_CALL];
    struct cail_group *group = queued->group;

    if (stream_status != 0)
        operation_fail(group, &queued->operation, CAIL_CAUSE_DEVICE, "its CUDA stream has failed");
    group_show_call(group, queued->operation.call.collective, ++group->calls);
    queued->operation.started = clock_ticks();
    group->in_callback = true;
    request_start(requests, group, &queued->operation);
    int r = request_wait(requests);
    group->in_callback = false;
    release_slots(queued);
    return r;
}

static void on_stream(uintptr_t stream, int status, void *arg)
{
    struct cail_queued *queued = arg;
    const int result = run(queued, status);

    (void)stream;
    pthread_mutex_lock(&queued->lock);
    queued->result = result;
    if (result < 0)
        queued->failure = *cail_last_failure();
    pthread_cond_broadcast(&queued->changed);
    while (result < 0 && !queued->released)
        pthread_cond_wait(&queued->changed, &queued->lock);
    let_go(queued, &queued->passed);
}

static int prepare(struct cail_queued *queued, const struct cail_call *call)
{
    struct operation *operation = &queued->operation;
    struct cail_group *group = queued->group;

    int r = operation_describe(group, operation, call);
    if (r < 0)
        return r;
    operation_lay_out(group, operation, call);
    operation->nonblocking = true;
    if (operation->call.bytes == 0 || operation->averages || operation_is_uneven(operation) ||
        (operation->send.blocks == 0 && operation->recv.blocks == 0) ||
        !acquire_slot(group->client, &operation->send, &queued->slots[0]) ||
        !acquire_slot(group->client, &operation->recv, &queued->slots[1]))
        return fail(-EXDEV, "the daemon cannot run this call on its buffers alone; start it");
    return 0;
}

int cail_enqueue(struct cail_group *group, const struct cail_call *call, void *stream,
                 struct cail_queued **ret_queued)
{
    struct cail_queued *queued = malloc(sizeof(*queued));
    struct error err;

    if (!queued)
        return fail(-ENOMEM, NO_MEMORY_TEXT);
    *queued = (struct cail_queued){ .group = group,
                                    .slots = { -1, -1 },
                                    .lock = PTHREAD_MUTEX_INITIALIZER,
                                    .changed = PTHREAD_COND_INITIALIZER,
                                    .result = -EINPROGRESS };
    const struct operation *operation = &queued->operation;
    const struct buffer *used = &operation->send;

    int r = prepare(queued, call);
    if (r == 0 && used->blocks == 0)
        used = &operation->recv;
    if (r == 0 && device_call_back(&used->where, (uintptr_t)stream, on_stream, queued, &err) < 0)
        r = fail(-EIO, "%s", err.text);
    if (r < 0) {
        release_slots(queued);
        free(queued);
        return r;
    }
    *ret_queued = queued;
    return 0;
}

int cail_queued_wait(struct cail_queued *queued)
{
    pthread_mutex_lock(&queued->lock);
    while (queued->result == -EINPROGRESS)
        pthread_cond_wait(&queued->changed, &queued->lock);
    pthread_mutex_unlock(&queued->lock);
    return queued->result < 0 ? fail_as(queued->result, &queued->failure) : 0;
}

void cail_queued_release(struct cail_queued *queued)
{
    pthread_mutex_lock(&queued->lock);
    let_go(queued, &queued->released);
}
