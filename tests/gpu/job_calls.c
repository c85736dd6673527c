/* Collectives that check themselves, and are counted for comparison with the daemon's figures. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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

static size_t bytes_of(const struct gpu_case *call, enum oracle_side side)
{
    return oracle_extent(&call->oracle, (uint32_t)rank, side) * sizeof(uint32_t);
}

static uint32_t *scratch_for(const struct gpu_case *call)
{
    return host_alloc(oracle_most_blocks(call->collective, (uint32_t)ranks) * call->count *
                      sizeof(uint32_t));
}

void call_prepare(struct gpu_case *call)
{
    static uint32_t seeds, turns[CAIL_COLLECTIVE_COUNT];
    enum cail_collective id = call->collective;
    uint32_t root = turns[id]++ % oracle_roots(id, (uint32_t)ranks), *values = scratch_for(call);

    call->oracle = (struct oracle){ id,      (uint32_t)ranks, root,        call->count,
                                    ++seeds, call->in_place,  call->uneven };
    const struct overlay overlay = oracle_overlay(&call->oracle, (uint32_t)rank);
    call->in_place = overlay.applies;

    size_t input_bytes = bytes_of(call, ORACLE_INPUT), output_bytes = bytes_of(call, ORACLE_OUTPUT);
    call->send = call->recv = (struct buffer){ 0 };
    /* A rank's only block may be empty, and CUDA allocates no such buffer. */
    if (oracle_output_blocks(&call->oracle, (uint32_t)rank) > 0) {
        size_t bytes = call->in_place && input_bytes > output_bytes ? input_bytes : output_bytes;
        call->recv = buffer_new(call->recv_kind, bytes ?: sizeof(*values));
        copy(call->recv.data, memset(values, (uint8_t)ORACLE_GAP, bytes), bytes);
    }
    if (oracle_input_blocks(&call->oracle, (uint32_t)rank) > 0) {
        call->send = call->in_place ? call->recv
                                    : buffer_new(call->send_kind, input_bytes ?: sizeof(*values));
        oracle_write_input(&call->oracle, (uint32_t)rank, values);
        copy(call->send.data + overlay.input * sizeof(*values), values, input_bytes);
    }
    free(values);
}

void call_start(struct gpu_case *call, MPI_Comm comm, MPI_Request *ret_request)
{
    calls_made++;
    mpi_collective(&call->oracle,
                   (struct mpi_arguments){ call->send.data, call->recv.data, MPI_UINT32_T,
                                           call->op ? call->op : MPI_SUM, comm, ret_request,
                                           &call->tables });
}

void call_finish(struct gpu_case *call)
{
    uint32_t *values = scratch_for(call);
    char what[100];

    snprintf(what, sizeof(what), "call %u, %s of %zu from kind %d to %d%s%s", call->oracle.seed,
             collective_name(call->collective), call->count, call->send_kind, call->recv_kind,
             call->in_place ? " in place" : "", oracle_is_uneven(&call->oracle) ? ", uneven" : "");
    if (call->recv.data) {
        size_t first = oracle_overlay(&call->oracle, (uint32_t)rank).output;
        oracle_write_output(&call->oracle, (uint32_t)rank, values);
        require_bytes(call->recv.data + first * sizeof(*values), values,
                      bytes_of(call, ORACLE_OUTPUT), what);
        buffer_free(&call->recv);
    }
    if (call->send.data && !call->in_place) {
        oracle_write_input(&call->oracle, (uint32_t)rank, values);
        require_bytes(call->send.data, values, bytes_of(call, ORACLE_INPUT), "the send buffer");
        buffer_free(&call->send);
    }
    free(values);
}

void call_run(struct gpu_case call)
{
    call_prepare(&call);
    call_start(&call, MPI_COMM_WORLD, NULL);
    call_finish(&call);
}
