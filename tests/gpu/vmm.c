/* Buffers that span parts from cuMemCreate(), on two ranks with a GPU each if there are two. */
#include <cuda.h>
#include <errno.h>
#include <stdlib.h>

#include "proto/shm/progress.h"
#include "tests/client/children.h"
#include "tests/client/job.h"
#include "tests/client/rogue.h"

#define PART (2 * MIB)
#define PARTS 4
/* The buffer begins in the second part of its range, and ends in the last. */
#define OFFSET (2 * PART - 12)
#define COUNT (PART / sizeof(uint32_t) + 1001)
#define BYTES (COUNT * sizeof(uint32_t))
#define MAPPED_BYTES (3 * PART)
#define EXPORTABLE CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR

static uint32_t values[COUNT];
static CUdevice gpu;

static CUmemGenericAllocationHandle create_part(CUmemAllocationHandleType types)
{
    const CUmemAllocationProp properties = { .type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                             .requestedHandleTypes = types,
                                             .location = { CU_MEM_LOCATION_TYPE_DEVICE, gpu } };
    CUmemGenericAllocationHandle handle;

    require_ok(cuMemCreate(&handle, PART, &properties, 0));
    return handle;
}

static void map_part(CUdeviceptr address, CUmemAllocationHandleType types)
{
    const CUmemAccessDesc access = { { CU_MEM_LOCATION_TYPE_DEVICE, gpu },
                                     CU_MEM_ACCESS_FLAGS_PROT_READWRITE };
    const CUmemGenericAllocationHandle handle = create_part(types);

    require_ok(cuMemMap(address, PART, 0, handle, 0));
    require_ok(cuMemRelease(handle));
    require_ok(cuMemSetAccess(address, PART, &access, 1));
}

static void replace_part(CUdeviceptr address, CUmemAllocationHandleType types)
{
    require_ok(cuMemUnmap(address, PART));
    map_part(address, types);
}

static CUdeviceptr range_new(void)
{
    CUdeviceptr range;

    require_ok(cuMemAddressReserve(&range, 2 * PART * PARTS, 0, 0, 0));
    for (size_t i = 0; i < PARTS; i++)
        map_part(range + i * PART, EXPORTABLE);
    return range;
}

static struct cail_call prepare_sum(struct rank *rank, CUdeviceptr range)
{
    void *data = (void *)(range + OFFSET);

    fill_input(rank, ++rank->calls, values, COUNT);
    require_ok(cail_copy(data, values, BYTES));
    return (struct cail_call){ CAIL_ALLREDUCE, data, data, COUNT, CAIL_UINT32, .op = CAIL_SUM };
}

static void check_sum(struct rank *rank, const struct cail_call *call)
{
    require_ok(cail_copy(values, call->recv, BYTES));
    require_sum(rank, rank->calls, values, 0, COUNT);
}

static void sum(struct rank *rank, CUdeviceptr range)
{
    const struct cail_call call = prepare_sum(rank, range);

    require_ok(cail_run(rank->group, &call));
    check_sum(rank, &call);
}

/* Only the range of a queued call stays mapped while rank 1 keeps that waiting. */
static void queue_a_sum(struct rank *rank, CUdeviceptr range)
{
    const struct cail_call call = prepare_sum(rank, range);
    struct cail_queued *queued;
    CUstream stream;

    require_ok(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    if (rank->index == 1)
        rank_pause(rank);
    require_ok(cail_enqueue(rank->group, &call, stream, &queued));
    if (rank->index == 0)
        rank_pause(rank);
    require_ok(cuStreamSynchronize(stream));
    require_ok(cail_queued_wait(queued));
    cail_queued_release(queued);
    check_sum(rank, &call);
}

static int offer(struct rogue *rogue, uint64_t bytes, uint64_t offset, uint64_t part_bytes, int fd)
{
    struct message message;

    message_init(&message, MESSAGE_EXPORT);
    message.export =
        (struct device_export){ .bytes = bytes, .part_offset = offset, .part_bytes = part_bytes };
    require_ok(cuDeviceGetUuid_v2((CUuuid *)message.export.uuid, gpu));
    return rogue_call(rogue, &message, &(struct message_fds){ { fd }, fd >= 0 });
}

static void offer_what_does_not_fit(const struct rank *rank)
{
    struct rogue rogue = rogue_connect(rank->job->spec.nodes, getuid());
    int part;

    require_ok(cuMemExportToShareableHandle(&part, create_part(EXPORTABLE), EXPORTABLE, 0));
    require_equal(offer(&rogue, PART, 0, PART, -1), -EINVAL);
    require_equal(offer(&rogue, PART, 0, 0, part), -EINVAL);
    require_equal(offer(&rogue, VMM_BYTES_MAX + PART, 0, PART, part), -EINVAL);
    require_equal(offer(&rogue, 2 * PART, PART, PART, part), -EINVAL);
    require_equal(offer(&rogue, PART, 0, 2 * PART, part), -EINVAL);
    require_equal(offer(&rogue, 2 * PART, 0, 2 * PART, part), -EIO);
    require_equal(offer(&rogue, PART, 0, PART, memfd_with(PART, 0)), -EIO);
    require_ok(offer(&rogue, 3 * PART, 0, PART, part));
    require_equal(offer(&rogue, 3 * PART, 2 * PART, PART, part), -EINVAL);

    /* A call on a range with a part missing would fault the daemon. */
    require_ok(offer(&rogue, 2 * PART, 0, PART, part));
    rogue_sit_alone(&rogue);
    rogue_post(&rogue, &(struct descriptor){ .call = { 2 * PART, CAIL_ALLREDUCE, CAIL_UINT32,
                                                       .op = CAIL_SUM, .algorithm = CAIL_DIRECT },
                                             .length = 2 * PART,
                                             .send = { .space = SPACE_DEVICE },
                                             .recv = { .space = SPACE_DEVICE } });
    require_soon(progress_cause(rogue_progress(&rogue)) == CAIL_CAUSE_PROTOCOL);
    rogue_hang_up(&rogue);
}

static void use_ranges(struct rank *rank)
{
    CUcontext context;
    int gpus = 1;

    require_ok(cuInit(0) ?: cuDeviceGetCount(&gpus));
    require_ok(cuDeviceGet(&gpu, rank->index % gpus));
    require_ok(cuDevicePrimaryCtxRetain(&context, gpu) ?: cuCtxSetCurrent(context));
    const CUdeviceptr first = range_new(), second = range_new();

    sum(rank, first);
    sum(rank, first);
    for (size_t i = 1; i < PARTS; i++) {
        replace_part(first + i * PART, EXPORTABLE);
        sum(rank, first);
    }
    queue_a_sum(rank, second);
    sum(rank, first);
    if (rank->index == 0)
        offer_what_does_not_fit(rank);
    replace_part(second + 2 * PART, CU_MEM_HANDLE_TYPE_NONE);
    sum(rank, second);

    /* Rank 0 is killed in this call. */
    const struct cail_call call = prepare_sum(rank, first);
    struct cail_request *request;
    if (rank->index == 0)
        require_ok(cail_start(rank->group, &call, &request));
    rank_pause(rank);
}

int main(void)
{
    struct node node = node_start("");
    struct job *job = job_start((struct job_spec){ .run = use_ranges, .ranks = 2, .nodes = &node });

    job_await_pause(job);
    require_equal(node_count(&node, "allreduce.paths.daemon_device"), 2 * 5);
    require_equal(node_count(&node, "engine.host_chunks"), 0);
    require_soon(node_count(&node, "gpu.mapped_bytes") == MAPPED_BYTES);
    const long descriptors = node_descriptors(&node);
    job_resume(job);

    job_await_pause(job);
    require_equal(node_count(&node, "allreduce.paths.daemon_device"), 2 * 7);
    require_equal(node_count(&node, "allreduce.paths.device_staged"), 2);
    require(node_count(&node, "gpu.mapped_bytes") >= (long)MAPPED_BYTES);
    job_kill_rank(job, 0);
    require_soon(node_count(&node, "gpu.mapped_bytes") == 0);
    require_soon(node_descriptors(&node) < descriptors);
    job_resume(job);
    job_finish(job);
    require_equal(node_logged(&node, "cannot unmap") + node_logged(&node, "cannot free"), 0);
    node_stop(&node);
    nodes_remove_files();
    return EXIT_SUCCESS;
}
