#include "shim/offload.h"

#include <stdio.h>
#include <stdlib.h>

#include "shim/family.h"
#include "shim/report.h"
#include "shim/route.h"
#include "shim/types.h"

/*
 * Nodes stop at different points of an alltoall, and one that ran in place cannot be put
 * together again. Up to this size it runs on a copy.
 */
#define PROTECTED_BYTES_MAX ((size_t)64 << 20)

static int make_copy(struct offload *offload, const struct call *call)
{
    /* An allreduce keeps the padding of its pairs. */
    size_t bytes = call->collective == CAIL_ALLREDUCE
                       ? call->recv.elements * call->recv.known->extent
                       : call->recv.bytes;

    if (!offload->copy_is_shared)
        offload->copy = malloc(bytes);
    else if (cail_mem_alloc(bytes, &offload->copy) < 0)
        offload->copy = NULL;
    return offload->copy ? MPI_SUCCESS : MPI_ERR_NO_MEM;
}

static bool needs_whole_copy(const struct comm *comm, const struct call *call)
{
    if (!call->in_place)
        return call->send.address == call->recv.address;
    return call->collective == CAIL_ALLTOALL && comm->nodes > 1 &&
           call->recv.bytes <= PROTECTED_BYTES_MAX;
}

static int prepare(struct offload *offload, const struct comm *comm, const struct call *call,
                   bool blocking)
{
    const struct buffer *input = call_input(call);

    /* In shared memory the daemon needs no help from a rank that is busy in another MPI call. */
    bool shared = !blocking && !FAMILY_ALWAYS_PROGRESSES;
    bool whole = shared || needs_whole_copy(comm, call);
    *offload = (struct offload){
        .send = input->address,
        .recv = call->recv.address,
        .copy_is_shared = shared,
        .started = report_clock(),
    };
    if (!whole && input->dense && call->recv.dense)
        return MPI_SUCCESS;

    int r = make_copy(offload, call);
    if (r != MPI_SUCCESS)
        return r;
    if (whole || !call->recv.dense)
        offload->recv = offload->copy;
    if (!whole && input->dense)
        return MPI_SUCCESS;
    offload->send = offload->copy;
    return call->collective == CAIL_ALLREDUCE ? buffer_load(input, offload->copy)
                                              : buffer_pack(input, offload->copy);
}

static void stop_group(struct comm *comm, const struct call *call, int error)
{
    char message[sizeof(cail_last_failure()->message)];

    snprintf(message, sizeof(message), "cannot make a contiguous copy of %zu bytes: %s",
             call->recv.bytes,
             error == MPI_ERR_NO_MEM   ? "out of memory; raise the job's memory limit"
             : error == MPI_ERR_BUFFER ? "CUDA failed to copy them"
                                       : "the datatype is not committed, or is over 2 GiB");
    cail_group_stop(comm->group, message);
}

int offload_submit(struct offload *offload, struct comm *comm, const struct call *call,
                   struct cail_request **ret_request)
{
    int error = prepare(offload, comm, call, !ret_request);
    if (error != MPI_SUCCESS)
        stop_group(comm, call, error);
    route_note_offload(comm, call);

    struct cail_group *group = comm->group;
    const void *send = offload->send;
    void *recv = offload->recv;
    if (call->collective == CAIL_ALLTOALL) {
        size_t block = call->recv.bytes / (size_t)comm->size;
        return ret_request ? cail_ialltoall(group, send, recv, block, ret_request)
                           : cail_alltoall(group, send, recv, block);
    }
    size_t count = call->recv.elements;
    enum cail_type type = call->recv.known->type;
    return ret_request ? cail_iallreduce(group, send, recv, count, type, call->cail_op, ret_request)
                       : cail_allreduce(group, send, recv, count, type, call->cail_op);
}

int offload_deliver(const struct offload *offload, const struct call *call)
{
    if (!offload->copy || offload->recv != offload->copy)
        return MPI_SUCCESS;
    return call->collective == CAIL_ALLREDUCE ? buffer_store(&call->recv, offload->copy)
                                              : buffer_unpack(&call->recv, offload->copy);
}

void offload_release(struct offload *offload)
{
    if (offload->copy && offload->copy_is_shared)
        cail_mem_free(offload->copy);
    else
        free(offload->copy);
    offload->copy = NULL;
}
