/* Collectives that check themselves, and are counted for comparison with the daemon's figures. */
#include <stdio.h>
#include <stdlib.h>

#include "tests/gpu/job.h"

unsigned calls_made;

void allreduce(const void *send, void *recv, size_t count, MPI_Datatype type, MPI_Op op)
{
    calls_made++;
    MPI_Allreduce(send, recv, (int)count, type, op, MPI_COMM_WORLD);
}

void alltoall(const void *send, int send_count, MPI_Datatype send_type, void *recv, int recv_count,
              MPI_Datatype recv_type)
{
    calls_made++;
    MPI_Alltoall(send, send_count, send_type, recv, recv_count, recv_type, MPI_COMM_WORLD);
}

static uint32_t input(const struct call *call, int of_rank, size_t index)
{
    uint32_t mixed = ((uint32_t)index + call->seed * 7919) * 2654435761U;
    return (mixed ^ mixed >> 15) * (2 * (uint32_t)of_rank + 3) + (uint32_t)of_rank;
}

static uint32_t output(const struct call *call, size_t index)
{
    if (call->alltoall)
        return input(call, (int)(index / call->count),
                     (size_t)rank * call->count + index % call->count);

    uint32_t sum = 0;
    for (int other = 0; other < ranks; other++)
        sum += input(call, other, index);
    return sum;
}

static size_t element_count(const struct call *call)
{
    return call->count * (call->alltoall ? (size_t)ranks : 1);
}

void call_prepare(struct call *call)
{
    static unsigned seeds;
    size_t count = element_count(call), bytes = count * sizeof(uint32_t);
    uint32_t *values = host_alloc(bytes);

    call->seed = ++seeds;
    for (size_t i = 0; i < count; i++)
        values[i] = input(call, rank, i);
    call->recv = buffer_new(call->recv_kind, bytes);
    copy(call->recv.data, values, bytes);
    if (!call->in_place) {
        call->send = buffer_new(call->send_kind, bytes);
        copy(call->send.data, values, bytes);
    }
    free(values);
}

void call_start(struct call *call, MPI_Comm comm, MPI_Request *ret_request)
{
    const void *send = call->in_place ? MPI_IN_PLACE : call->send.data;
    void *recv = call->recv.data;
    MPI_Op op = call->op ? call->op : MPI_SUM;
    int count = (int)call->count;

    calls_made++;
    if (call->alltoall && ret_request)
        MPI_Ialltoall(send, count, MPI_UINT32_T, recv, count, MPI_UINT32_T, comm, ret_request);
    else if (call->alltoall)
        MPI_Alltoall(send, count, MPI_UINT32_T, recv, count, MPI_UINT32_T, comm);
    else if (ret_request)
        MPI_Iallreduce(send, recv, count, MPI_UINT32_T, op, comm, ret_request);
    else
        MPI_Allreduce(send, recv, count, MPI_UINT32_T, op, comm);
}

void call_finish(struct call *call)
{
    size_t count = element_count(call), bytes = count * sizeof(uint32_t);
    uint32_t *values = host_alloc(bytes);
    char what[100];

    snprintf(what, sizeof(what), "call %u, %s of %zu from kind %d to %d%s", call->seed,
             call->alltoall ? "alltoall" : "allreduce", call->count, call->send_kind,
             call->recv_kind, call->in_place ? " in place" : "");
    for (size_t i = 0; i < count; i++)
        values[i] = output(call, i);
    require_bytes(call->recv.data, values, bytes, what);
    buffer_free(&call->recv);

    if (!call->in_place) {
        for (size_t i = 0; i < count; i++)
            values[i] = input(call, rank, i);
        require_bytes(call->send.data, values, bytes, "the send buffer");
        buffer_free(&call->send);
    }
    free(values);
}

void call_run(struct call call)
{
    call_prepare(&call);
    call_start(&call, MPI_COMM_WORLD, NULL);
    call_finish(&call);
}
