#include "shim/execute/offload.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/stage.h"
#include "proto/types.h"
#include "shim/describe/types.h"
#include "shim/describe/uneven.h"
#include "shim/mpi/family.h"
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

/* Stand in for the program's buffers that @stage has blocks for. */
static int make_copy(struct offload *offload, const struct mpi_call *call, struct stage stage)
{
    if (!offload->copy_is_shared)
        offload->copy = malloc(max_size(stage.bytes, 1));
    if (offload->copy_is_shared ? cail_mem_alloc(max_size(stage.bytes, 1), &offload->copy) < 0
                                : !offload->copy)
        return MPI_ERR_NO_MEM;
    stage.area = offload->copy;
    offload->copies_output =
        stage.extents.output > 0 && !(call->in_place && call_keeps_own_block(call));
    if (stage.extents.output > 0)
        offload->recv = stage_output(&stage).base;
    if (stage.extents.input == 0)
        return MPI_SUCCESS;
    offload->send = stage.area;
    /* A reduction's copy keeps the padding of its pairs; any other is packed. */
    return collective_reduces(mpi_call_row(call)) ? buffer_load(&call->send, stage.area)
                                                  : buffer_pack(&call->send, stage.area);
}

/* The root of a gather or scatter may receive its own block into more room than it takes. */
static int fit_own_block(struct offload *offload, const struct comm *comm,
                         const struct mpi_call *call)
{
    const struct buffer *send = &call->send, *recv = &call->recv;

    if (send->bytes / send->blocks > recv->bytes / recv->blocks || !send->dense || !recv->dense ||
        offload->copy_is_shared || buffer_is_on_device(send) || buffer_is_on_device(recv))
        return MPI_ERR_COUNT;
    if (recv->blocks > 1)
        offload->send = memmove((char *)recv->address + (size_t)comm->rank * offload->block_bytes,
                                send->address, send->bytes);
    return MPI_SUCCESS;
}

static bool is_shared(const struct comm *comm, const struct buffer *buffer)
{
    return buffer->dense && cail_group_shares(comm->group, buffer->address, buffer->bytes);
}

/* Which buffers need a copy in shared memory. In place both do, so that no input is lost. */
static struct extents unshared(const struct comm *comm, const struct mpi_call *call)
{
    const struct buffer *send = &call->send, *recv = &call->recv;
    const bool in_place =
        call->in_place || (send->address == recv->address && send->blocks * recv->blocks > 0);

    return (struct extents){ in_place || !is_shared(comm, send) ? send->blocks : 0,
                             in_place || !is_shared(comm, recv) ? recv->blocks : 0 };
}

static int prepare_even(struct offload *offload, const struct comm *comm,
                        const struct mpi_call *call)
{
    const bool whole = needs_whole_copy(comm, call);
    const struct extents copied = { whole || !call->send.dense ? call->send.blocks : 0,
                                    whole || !call->recv.dense || discards_output(call)
                                        ? call->recv.blocks
                                        : 0 };

    offload->block_bytes = call->offloaded.count * type_size(call->offloaded.type);
    if (call->send.bytes * call->recv.blocks != call->recv.bytes * call->send.blocks)
        return fit_own_block(offload, comm, call);
    if (offload->copy_is_shared) {
        const struct stage stage = stage_plan_apart(unshared(comm, call), offload->block_bytes);
        return stage.bytes > 0 ? make_copy(offload, call, stage) : MPI_SUCCESS;
    }
    return copied.input + copied.output == 0
               ? MPI_SUCCESS
               : make_copy(offload, call,
                           stage_plan(mpi_call_row(call), copied, offload->block_bytes));
}

/* Of an element of @buffer, as the library sees it. */
static size_t element_bytes(const struct mpi_call *call, const struct buffer *buffer)
{
    if (collective_reduces(mpi_call_row(call)))
        return type_size(call->offloaded.type);
    if (buffer->known)
        return buffer->known->size;
    return buffer->elements > 0 ? buffer->bytes / buffer->elements : 0;
}

/* Results that would replace the input go to a copy, so that a rescue can repeat the call. */
static int prepare_uneven(struct offload *offload, const struct comm *comm,
                          const struct mpi_call *call, struct cail_call *offloaded)
{
    const struct collective *row = mpi_call_row(call);
    const struct buffer *send = &call->send, *recv = &call->recv;
    const size_t ranks = (size_t)comm->size;
    const size_t sent = element_bytes(call, send), received = element_bytes(call, recv);
    const struct extents copied = { offload->copy_is_shared || !send->dense,
                                    offload->copy_is_shared || !recv->dense ||
                                        (row->in_place && send->address == recv->address) };
    struct cail_block *tables = offload->tables = malloc(2 * ranks * sizeof(*tables));

    if (!tables)
        return MPI_ERR_NO_MEM;
    if (row->targets == EACH_RANK) {
        uneven_list(send->arrays ?: &call->send_arrays, ranks, sent, copied.input || !send->arrays,
                    tables);
        offloaded->send_blocks = tables;
    }
    if (row->sources == EACH_RANK) {
        uneven_list(recv->arrays, ranks, received, copied.output, tables + ranks);
        offloaded->recv_blocks = tables + ranks;
    }
    if (row->targets == ALL_RANKS &&
        send->bytes != (size_t)arrays_count(recv->arrays, (size_t)comm->rank) * received)
        return MPI_ERR_COUNT;
    if (copied.input + copied.output == 0)
        return MPI_SUCCESS;

    const size_t output = round_up(copied.input * send->elements * sent, CACHE_LINE);
    return make_copy(offload, call,
                     (struct stage){ copied, .output = output,
                                     .bytes = output + copied.output * recv->elements * received });
}

static void stop_group(struct comm *comm, const struct mpi_call *call, int error)
{
    char message[sizeof(cail_last_failure()->message)];

    if (error == MPI_ERR_COUNT) {
        cail_group_stop(comm->group,
                        "it sends itself another length than it receives; make the counts match");
        return;
    }
    snprintf(message, sizeof(message), "cannot make a contiguous copy of %zu bytes: %s", call->size,
             error == MPI_ERR_NO_MEM   ? "out of memory; raise the job's memory limit"
             : error == MPI_ERR_BUFFER ? "CUDA failed to copy them"
                                       : "the datatype is not committed, or is over 2 GiB");
    cail_group_stop(comm->group, message);
}

int offload_submit(struct offload *offload, struct comm *comm, const struct mpi_call *call,
                   struct cail_request **ret_request)
{
    struct cail_call offloaded = call->offloaded;

    *offload = (struct offload){
        .send = call->send.address,
        .recv = call->recv.address,
        /* In shared memory the daemon needs no help from a rank that is busy in another MPI call.
         */
        .copy_is_shared = ret_request && !FAMILY_ALWAYS_PROGRESSES,
    };
    int error = call->uneven ? prepare_uneven(offload, comm, call, &offloaded)
                             : prepare_even(offload, comm, call);
    if (error != MPI_SUCCESS)
        stop_group(comm, call, error);
    /* A second try would fail too, but would not say what the first has overwritten. */
    if (call->cancelled)
        return -ECANCELED;
    route_note_offload(comm, call);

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

void offload_release(struct offload *offload)
{
    if (!offload->copy && !offload->tables)
        return;
    if (offload->copy && offload->copy_is_shared)
        cail_mem_free(offload->copy);
    else
        free(offload->copy);
    free(offload->tables);
    offload->copy = offload->tables = NULL;
}
