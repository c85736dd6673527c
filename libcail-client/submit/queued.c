/*
 * Calls that are ordered by a CUDA stream. A stream callback runs each, and so holds the stream
 * meanwhile. A callback may not use CUDA, so all that needs the driver is done beforehand. Behind
 * it comes a kernel, which holds the stream on if the call has failed.
 */
#include <errno.h>
#include <stdlib.h>

#include "cail-profile.h"
#include "libcail-client/failure.h"
#include "libcail-client/memory/hold.h"
#include "libcail-client/submit/request.h"
#include "proto/clock.h"

struct cail_queued {
    struct cail_group *group;
    struct operation operation;
    struct hold *hold;
    uint32_t ticket;
    uint64_t ended; /* in ticks */

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t changed;
    int result; /* -EINPROGRESS at first */
    struct cail_failure failure;
    bool begun, withdrawn; /* whichever comes first decides whether the call is made */
    bool holding;
    bool released, passed; /* by the caller and by the stream; the later one frees it */
};

static void release_slots(const struct cail_queued *queued)
{
    const int slots[] = { queued->operation.send.exported.slot,
                          queued->operation.recv.exported.slot };

    for (size_t i = 0; i < 2; i++)
        if (slots[i] >= 0)
            export_release(queued->group->client, slots[i]);
}

static bool acquire_slot(struct cail_client *client, struct buffer *buffer)
{
    if (buffer->blocks == 0)
        return true;
    buffer->exported = export_acquire(client, &buffer->where, buffer->address, buffer->bytes);
    return buffer->exported.slot >= 0;
}

/* With the lock, which it gives up. */
static void let_go(struct cail_queued *queued, bool *flag)
{
    *flag = true;
    if (queued->released && queued->holding) {
        queued->holding = false;
        hold_end(queued->hold);
    }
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
    queued->ended = clock_ticks();
    release_slots(queued);
    return r;
}

static void on_stream(uintptr_t stream, int status, void *arg)
{
    struct cail_queued *queued = arg;

    (void)stream;
    pthread_mutex_lock(&queued->lock);
    if (!queued->withdrawn) {
        queued->begun = true;
        pthread_mutex_unlock(&queued->lock);
        const int result = run(queued, status);
        const bool holds = result < 0 && status == 0;
        if (holds)
            hold_begin(queued->hold, queued->ticket);

        pthread_mutex_lock(&queued->lock);
        queued->result = result;
        queued->holding = holds;
        if (result < 0)
            queued->failure = *cail_last_failure();
    }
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
        !acquire_slot(group->client, &operation->send) ||
        !acquire_slot(group->client, &operation->recv))
        return fail(-EXDEV, "the daemon cannot run this call on its buffers alone; start it");
    return 0;
}

/* Leave @queued to its callback, which will not make the call. False if that is too late. */
static bool withdraw(struct cail_queued *queued)
{
    pthread_mutex_lock(&queued->lock);
    if (queued->begun) {
        pthread_mutex_unlock(&queued->lock);
        return false;
    }
    queued->withdrawn = true;
    release_slots(queued);
    let_go(queued, &queued->released);
    return true;
}

int cail_enqueue(struct cail_group *group, const struct cail_call *call, void *stream,
                 struct cail_queued **ret_queued)
{
    struct cail_queued *queued = malloc(sizeof(*queued));
    struct error err;

    if (!queued)
        return fail(-ENOMEM, NO_MEMORY_TEXT);
    *queued =
        (struct cail_queued){ .group = group,
                              .operation = { .send.exported.slot = -1, .recv.exported.slot = -1 },
                              .lock = PTHREAD_MUTEX_INITIALIZER,
                              .changed = PTHREAD_COND_INITIALIZER,
                              .result = -EINPROGRESS };
    const struct operation *operation = &queued->operation;
    const struct buffer *used = &operation->send;

    int r = prepare(queued, call);
    if (r == 0 && used->blocks == 0)
        used = &operation->recv;
    if (r == 0 && (hold_get(&used->where, &queued->hold, &queued->ticket, &err) < 0 ||
                   device_call_back(&used->where, (uintptr_t)stream, on_stream, queued, &err) < 0))
        r = fail(-EIO, "%s", err.text);
    if (r < 0) {
        release_slots(queued);
        free(queued);
        return r;
    }
    if (hold_queue(queued->hold, queued->ticket, (uintptr_t)stream, group->timeout_ns, &err) < 0 &&
        withdraw(queued))
        return fail(-EIO, "%s", err.text);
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

void cail_queued_times(const struct cail_queued *queued, uint64_t *ret_began, uint64_t *ret_ended)
{
    *ret_began = queued->operation.started;
    *ret_ended = queued->ended;
}

static bool buffer_holds(const struct buffer *buffer, const void *address, size_t bytes)
{
    return bytes <= buffer->bytes &&
           (uintptr_t)address - (uintptr_t)buffer->address <= buffer->bytes - bytes;
}

int cail_queued_copy(struct cail_queued *queued, void *to, const void *from, size_t bytes)
{
    const struct buffer *send = &queued->operation.send, *recv = &queued->operation.recv;
    const bool to_device = buffer_holds(recv, to, bytes);
    struct error err;

    pthread_mutex_lock(&queued->lock);
    const bool holding = queued->holding;
    pthread_mutex_unlock(&queued->lock);
    if (!holding)
        return fail(-EINVAL, "the call holds no stream: it has not failed, or CUDA itself has");
    if (bytes > 0 &&
        to_device == (buffer_holds(send, from, bytes) || buffer_holds(recv, from, bytes)))
        return fail(-EINVAL, "copy from a buffer of the call to the host, or from the host to its "
                             "receive buffer");
    int r = hold_copy(queued->hold, to, from, bytes, to_device, &err);
    return r < 0 ? fail(r, "%s", err.text) : 0;
}

void cail_queued_release(struct cail_queued *queued)
{
    pthread_mutex_lock(&queued->lock);
    let_go(queued, &queued->released);
}
