/* An intercepted collective. */
#ifndef SHIM_CALL_H
#define SHIM_CALL_H

#include "cail.h"
#include "shim/buffer.h"

struct call {
    enum cail_collective collective;
    struct buffer send, recv; /* @send may be MPI_IN_PLACE */
    MPI_Op op;
    MPI_Comm handle;

    /* Set by route_inspect(). */
    bool in_place; /* also if both buffers are the same */
    enum cail_op cail_op;
};

/* Run the call that the entry points describe; it is non-blocking if it has a @ret_request. */
int call_allreduce(const void *send, void *recv, MPI_Count count, MPI_Datatype type, MPI_Op op,
                   MPI_Comm handle, MPI_Request *ret_request);
int call_alltoall(const void *send, MPI_Count send_count, MPI_Datatype send_type, void *recv,
                  MPI_Count recv_count, MPI_Datatype recv_type, MPI_Comm handle,
                  MPI_Request *ret_request);

static inline const struct buffer *call_input(const struct call *call)
{
    return call->in_place ? &call->recv : &call->send;
}

#endif
