/* The stream functions of cail.h, on two ranks and a daemon of its own. */
#include <cuda.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/client/children.h"
#include "tests/client/job.h"

/* More than the bounce buffer of a rescue, and with a rest that is not whole vectors. */
#define COUNT ((size_t)1100001)
#define BYTES (COUNT * sizeof(uint32_t))

/* The stream copies @input to a buffer, and later a buffer to @output. */
static CUstream stream;
static uint32_t *input, *output;
static uint32_t *rescued, pageable[COUNT];

static void *allocate(bool exportable)
{
    CUdeviceptr memory;

    require_ok(exportable ? cuMemAlloc(&memory, BYTES)
                          : cuMemAllocManaged(&memory, BYTES, CU_MEM_ATTACH_GLOBAL));
    return (void *)memory;
}

static void queue_copy(void *to, const void *from)
{
    require_ok(cuMemcpyAsync((CUdeviceptr)to, (CUdeviceptr)from, BYTES, stream));
}

static struct cail_call sum_of(void *send, void *recv)
{
    return (struct cail_call){ CAIL_ALLREDUCE, send, recv, COUNT, CAIL_UINT32, .op = CAIL_SUM };
}

/* Rank 0 queues both calls before rank 1 has made any. */
static void queue_two_calls(struct rank *rank)
{
    void *first = allocate(true), *second = allocate(true);
    const struct cail_call calls[] = { sum_of(first, second),
                                       { CAIL_BCAST, second, first, BYTES, .root = 1 } };
    struct cail_queued *queued[2];

    if (rank->index == 1)
        rank_meet(rank);
    fill_input(rank, 1, input, COUNT);
    queue_copy(first, input);
    for (size_t i = 0; i < 2; i++)
        require_ok(cail_enqueue(rank->group, &calls[i], stream, &queued[i]));
    queue_copy(output, rank->index == 0 ? first : second);
    cail_queued_release(queued[0]);
    if (rank->index == 0)
        rank_meet(rank);
    require_ok(cuStreamSynchronize(stream));
    require_ok(cail_queued_wait(queued[1]));
    cail_queued_release(queued[1]);
    require_sum(rank, 1, output, 0, COUNT);
}

/* A rank whose memory the daemon cannot map starts the call that the other has queued. */
static void match_a_started_call(struct rank *rank)
{
    void *data = allocate(rank->index == 0);
    const struct cail_call call = sum_of(data, data);
    struct cail_queued *queued = NULL;
    struct cail_request *request;

    fill_input(rank, 2, input, COUNT);
    queue_copy(data, input);
    require_equal(cail_enqueue(rank->group, &call, stream, &queued), rank->index ? -EXDEV : 0);
    if (queued)
        cail_queued_release(queued);
    else
        require_ok(cail_start(rank->group, &call, &request) ?: cail_wait(request));
    queue_copy(output, data);
    require_ok(cuStreamSynchronize(stream));
    require_sum(rank, 2, output, 0, COUNT);
}

static void average(struct rank *rank)
{
    void *data = allocate(true);

    for (size_t i = 0; i < COUNT; i++)
        ((float *)input)[i] = (float)(i + (size_t)rank->index * (i % 7));
    queue_copy(data, input);
    require_ok(cail_allreduce(rank->group, data, data, COUNT, CAIL_FLOAT, CAIL_AVG));
    require_ok(cail_copy(output, data, BYTES));
    for (size_t i = 0; i < COUNT; i++)
        require(((float *)output)[i] == (float)(2 * i + i % 7) / 2);
}

/* A copy to pageable memory waits in the driver. It also makes the simulated stream run. */
static void *copy_out(void *context)
{
    require_ok(cuCtxSetCurrent(context));
    queue_copy(pageable, rescued);
    return NULL;
}

static void supply_a_result(struct rank *rank, CUcontext context)
{
    void *send = allocate(true);
    const struct cail_call call = sum_of(send, rescued = allocate(true));
    struct cail_queued *queued;
    pthread_t thread;

    require_ok(cail_allreduce(rank->group, send, rescued, COUNT, CAIL_UINT32, CAIL_SUM));
    rank_pause(rank);
    fill_input(rank, 3, input, COUNT);
    queue_copy(send, input);
    require_ok(cail_enqueue(rank->group, &call, stream, &queued));
    require_ok(pthread_create(&thread, NULL, copy_out, context));
    require_failure(cail_queued_wait(queued), -ECANCELED, "daemon");

    require_failure(cail_queued_copy(queued, send, output, BYTES), -EINVAL, "receive buffer");
    require_failure(cail_queued_copy(queued, output, send, BYTES + 1), -EINVAL, "a buffer of");
    require_ok(cail_queued_copy(queued, output, send, BYTES));
    for (size_t i = 0; i < COUNT; i++)
        output[i] = ~output[i];
    require_ok(cail_queued_copy(queued, rescued, output, BYTES));
    cail_queued_release(queued);
    pthread_join(thread, NULL);
    for (size_t i = 0; i < COUNT; i++)
        require_equal(pageable[i], ~input[i]);
}

static void on_fatal(const char *message)
{
    require(strstr(message, "timeout"));
    _exit(EXIT_SUCCESS);
}

/* The stream neither waits for ever nor goes on. */
static void supply_nothing(struct rank *rank)
{
    const struct cail_call call = sum_of(rescued, rescued);
    struct cail_queued *queued;

    cail_set_fatal_handler(on_fatal);
    cail_group_set_timeout(rank->group, 100);
    require_ok(cail_enqueue(rank->group, &call, stream, &queued));
    cuStreamSynchronize(stream);
    require(!"the stream has gone on");
}

static void use_streams(struct rank *rank)
{
    CUcontext context;

    require_ok(cuInit(0));
    require_ok(cuDevicePrimaryCtxRetain(&context, 0));
    require_ok(cuCtxSetCurrent(context));
    require_ok(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    require_ok(cuMemAllocHost((void **)&input, BYTES));
    require_ok(cuMemAllocHost((void **)&output, BYTES));

    queue_two_calls(rank);
    cail_group_set_stream(rank->group, stream);
    match_a_started_call(rank);
    average(rank);
    supply_a_result(rank, context);
    supply_nothing(rank);
}

int main(void)
{
    struct node node = node_start("");
    struct job *job =
        job_start((struct job_spec){ .run = use_streams, .ranks = 2, .nodes = &node });

    job_await_pause(job);
    require_equal(node_count(&node, "allreduce.paths.daemon_device"), 7);
    require_equal(node_count(&node, "allreduce.paths.device_staged"), 1);
    require_equal(node_count(&node, "bcast.paths.daemon_device"), 2);
    child_kill(node.pid);
    job_resume(job);
    job_finish(job);
    nodes_remove_files();
    return EXIT_SUCCESS;
}
