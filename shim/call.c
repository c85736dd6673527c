#include "shim/call.h"

#include "shim/blocking.h"
#include "shim/native.h"
#include "shim/nonblocking.h"
#include "shim/route.h"
#include "shim/runtime.h"

static int run(struct call *call, MPI_Request *ret_request)
{
    if (!call->handle || call->handle == MPI_COMM_NULL)
        return native_issue(call, call->send.address, call->recv.address, call->handle,
                            ret_request);

    runtime_note_call();
    struct comm *comm = comm_get(call->handle);
    if (!comm)
        return comm_raise(call->handle, MPI_ERR_NO_MEM);

    enum cail_bypass reason = route_inspect(comm, call);
    return ret_request ? nonblocking_start(comm, call, reason, ret_request)
                       : blocking_run(comm, call, reason);
}

static void describe(struct buffer *buffer, const void *address, MPI_Count count, MPI_Datatype type)
{
    *buffer = (struct buffer){ .address = (void *)address, .type = type, .count = count };
}

int call_allreduce(const void *send, void *recv, MPI_Count count, MPI_Datatype type, MPI_Op op,
                   MPI_Comm handle, MPI_Request *ret_request)
{
    struct call call;

    call.collective = CAIL_ALLREDUCE;
    describe(&call.send, send, count, type);
    describe(&call.recv, recv, count, type);
    call.op = op;
    call.handle = handle;
    return run(&call, ret_request);
}

int call_alltoall(const void *send, MPI_Count send_count, MPI_Datatype send_type, void *recv,
                  MPI_Count recv_count, MPI_Datatype recv_type, MPI_Comm handle,
                  MPI_Request *ret_request)
{
    struct call call;

    call.collective = CAIL_ALLTOALL;
    describe(&call.send, send, send_count, send_type);
    describe(&call.recv, recv, recv_count, recv_type);
    call.op = MPI_OP_NULL;
    call.handle = handle;
    return run(&call, ret_request);
}
