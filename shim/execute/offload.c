#include "shim/execute/offload.h"

#include <stdio.h>
#include <stdlib.h>

#include "proto/stage.h"
#include "proto/types.h"
#include "shim/mpi/family.h"
#include "shim/report.h"
#include "shim/route/route.h"

/*
 * Nodes stop at different points of a call. If it ran in place and each rank's result is its own,
 * it cannot be put together again. Up to this size it runs on a copy.
 */
#define PROTECTED_BYTES_MAX ((size_t)64 << 20)

static bool needs_whole_copy(const struct comm *comm, const struct mpi_call *call)
{
    const struct collective *row = mpi_call_row(call);

    if (!call->in_place)
        return call->send.address == call->recv.address &&
               call->send.blocks * call->recv.blocks > 0;
    return row->in_place && row->targets == EACH_RANK && comm->nodes > 1 &&
           call->size <= PROTECTED_BYTES_MAX;
}

/* The library writes every output, and a buffer that the program only sends may be read-only. */
static bool discards_output(const struct mpi_call *call)
{
    return call->in_place && call_keeps_own_block(call) &&
           !(call->recv.dense && buffer_is_on_device(&call->recv));
}

/* A reduction's copy keeps the padding of its pairs; any other is packed. */
static int prepare(struct offload *offload, const struct comm *comm, const struct mpi_call *call,
                   bool blocking)
{
    const struct collective *row = mpi_call_row(call);
    const struct buffer *input = &call->send;

    /* In shared memory the daemon needs no help from a rank that is busy in another MPI call. */
    bool shared = !blocking && !FAMILY_ALWAYS_PROGRESSES;
    bool whole = shared || needs_whole_copy(comm, call);
    struct extents copied = { whole || !input->dense ? input->blocks : 0,
                              whole || !call->recv.dense || discards_output(call)
                                  ? call->recv.blocks
                                  : 0 };
    *offload = (struct offload){
        .send = input->address,
        .recv = call->recv.address,
        .block_bytes = call->offloaded.count * type_size(call->offloaded.type),
        .copy_is_shared = shared,
        .started = report_clock(),
    };
    if (copied.input + copied.output == 0)
        return MPI_SUCCESS;

    struct stage stage = stage_plan(row, copied, offload->block_bytes);
    if (!shared)
        offload->copy = malloc(max_size(stage.bytes, 1));
    if (shared ? cail_mem_alloc(stage.bytes, &offload->copy) < 0 : !offload->copy)
        return MPI_ERR_NO_MEM;
    stage.area = offload->copy;
    offload->copies_output = copied.output > 0 && !(call->in_place && call_keeps_own_block(call));
    if (copied.output > 0)
        offload->recv = stage_output(&stage).base;
    if (copied.input == 0)
        return MPI_SUCCESS;
    offload->send = stage.area;
    return collective_reduces(row) ? buffer_load(input, stage.area)
                                   : buffer_pack(input, stage.area);
}

static void stop_group(struct comm *comm, const struct mpi_call *call, int error)
{
    char message[sizeof(cail_last_failure()->message)];

    snprintf(message, sizeof(message), "cannot make a contiguous copy of %zu bytes: %s", call->size,
             error == MPI_ERR_NO_MEM   ? "out of memory; raise the job's memory limit"
             : error == MPI_ERR_BUFFER ? "CUDA failed to copy them"
                                       : "the datatype is not committed, or is over 2 GiB");
    cail_group_stop(comm->group, message);
}

int offload_submit(struct offload *offload, struct comm *comm, const struct mpi_call *call,
                   struct cail_request **ret_request)
{
    int error = prepare(offload, comm, call, !ret_request);
    if (error != MPI_SUCCESS)
        stop_group(comm, call, error);
    route_note_offload(comm, call);

    struct cail_call offloaded = call->offloaded;
    offloaded.send = offload->send;
    offloaded.recv = offload->recv;
    return ret_request ? cail_start(comm->group, &offloaded, ret_request)
                       : cail_run(comm->group, &offloaded);
}

int offload_deliver(const struct offload *offload, const struct mpi_call *call)
{
    if (!offload->copies_output)
        return MPI_SUCCESS;
    return collective_reduces(mpi_call_row(call)) ? buffer_store(&call->recv, offload->recv)
                                                  : buffer_unpack(&call->recv, offload->recv);
}

int offload_complete(const struct offload *offload, const struct mpi_call *call)
{
    report_offloaded(call, offload->started);
    return offload_deliver(offload, call);
}

void offload_release(struct offload *offload)
{
    if (!offload->copy)
        return;
    if (offload->copy_is_shared)
        cail_mem_free(offload->copy);
    else
        free(offload->copy);
    offload->copy = NULL;
}
