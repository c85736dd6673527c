/* Collectives that check themselves, and are counted for comparison with the daemon's figures. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/gpu/job.h"
#include "tests/mpi_functions.h"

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

static size_t bytes_of(const struct gpu_case *call, size_t blocks)
{
    return blocks * call->count * sizeof(uint32_t);
}

static uint32_t *scratch_for(const struct gpu_case *call)
{
    return host_alloc(bytes_of(call, oracle_most_blocks(call->collective, (uint32_t)ranks)));
}

void call_prepare(struct gpu_case *call)
{
    static uint32_t seeds, turns[CAIL_COLLECTIVE_COUNT];
    enum cail_collective id = call->collective;
    uint32_t root = turns[id]++ % oracle_roots(id, (uint32_t)ranks), *values = scratch_for(call);

    call->oracle = (struct oracle){ id, (uint32_t)ranks, root, call->count, ++seeds };
    const struct overlay overlay = oracle_overlay(&call->oracle, (uint32_t)rank);
    call->in_place &= overlay.possible;

    size_t input_bytes = bytes_of(call, oracle_input_blocks(&call->oracle, (uint32_t)rank));
    size_t output_bytes = bytes_of(call, oracle_output_blocks(&call->oracle, (uint32_t)rank));
    call->send = call->recv = (struct buffer){ 0 };
    if (output_bytes > 0) {
        size_t bytes = call->in_place && input_bytes > output_bytes ? input_bytes : output_bytes;
        call->recv = buffer_new(call->recv_kind, bytes);
        copy(call->recv.data, memset(values, 0xee, bytes), bytes);
    }
    if (input_bytes > 0) {
        call->send = call->in_place ? call->recv : buffer_new(call->send_kind, input_bytes);
        oracle_write_input(&call->oracle, (uint32_t)rank, values);
        copy(call->send.data + (call->in_place ? bytes_of(call, overlay.input) : 0), values,
             input_bytes);
    }
    free(values);
}

void call_start(struct gpu_case *call, MPI_Comm comm, MPI_Request *ret_request)
{
    calls_made++;
    mpi_collective(call->collective,
                   (struct mpi_arguments){ call->send.data, call->recv.data, (int)call->count,
                                           MPI_UINT32_T, call->op ? call->op : MPI_SUM,
                                           (int)call->oracle.root, comm, ret_request,
                                           call->in_place });
}

void call_finish(struct gpu_case *call)
{
    uint32_t *values = scratch_for(call);
    char what[100];

    snprintf(what, sizeof(what), "call %u, %s of %zu from kind %d to %d%s", call->oracle.seed,
             collective_name(call->collective), call->count, call->send_kind, call->recv_kind,
             call->in_place ? " in place" : "");
    if (call->recv.data) {
        size_t first = call->in_place ? oracle_overlay(&call->oracle, (uint32_t)rank).output : 0;
        oracle_write_output(&call->oracle, (uint32_t)rank, values);
        require_bytes(call->recv.data + bytes_of(call, first), values,
                      bytes_of(call, oracle_output_blocks(&call->oracle, (uint32_t)rank)), what);
        buffer_free(&call->recv);
    }
    if (call->send.data && !call->in_place) {
        oracle_write_input(&call->oracle, (uint32_t)rank, values);
        require_bytes(call->send.data, values, call->send.bytes, "the send buffer");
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
