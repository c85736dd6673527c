#include "shim/execute/native.h"

#include <stdlib.h>

#include "shim/mpi/comm.h"
#include "shim/mpi/family.h"

int native_test(MPI_Request *request, int started)
{
    int complete = true, r = started;

    if (r == MPI_SUCCESS && request && *request != MPI_REQUEST_NULL)
        r = PMPI_Test(request, &complete, MPI_STATUS_IGNORE);
    return complete || r != MPI_SUCCESS ? r : NATIVE_PENDING;
}

int native_maximum(void *values, int count, MPI_Datatype type, MPI_Comm handle,
                   MPI_Request *ret_request)
{
    return ret_request
               ? PMPI_Iallreduce(MPI_IN_PLACE, values, count, type, MPI_MAX, handle, ret_request)
               : PMPI_Allreduce(MPI_IN_PLACE, values, count, type, MPI_MAX, handle);
}

/*
 * Even a CUDA-aware Open MPI runs its non-blocking collectives on the processor. But nothing could
 * deliver their staged result without a progress hook.
 */
bool native_needs_staging(const struct mpi_call *call, bool blocking)
{
    if (!buffer_is_on_device(&call->recv) && !buffer_is_on_device(&call->send))
        return false;
    return blocking ? !family_takes_device_memory() : family_enable_progress();
}

int native_stage(const struct mpi_call *call, struct staging *ret_staging)
{
    *ret_staging = (struct staging){ { .address = MPI_IN_PLACE }, { .address = MPI_IN_PLACE } };
    if (!call->in_place)
        return buffer_mirror(&call->recv, false, &ret_staging->recv)
                   ?: buffer_mirror(&call->send, true, &ret_staging->send);

    const struct buffer *whole = call->send.bytes > call->recv.bytes ? &call->send : &call->recv;
    return buffer_mirror(whole, true,
                         call_keeps_own_block(call) ? &ret_staging->send : &ret_staging->recv);
}

int native_unstage(const struct mpi_call *call, struct staging *staging, int result)
{
    if (result == MPI_SUCCESS && staging->recv.allocation)
        result = buffer_store(&call->recv, staging->recv.address);
    free(staging->send.allocation);
    free(staging->recv.allocation);
    return result;
}

int native_run(const struct mpi_call *call)
{
    struct staging staging;

    if (!native_needs_staging(call, true))
        return native_issue_as_given(call, NULL);

    int r = native_stage(call, &staging);
    if (r == MPI_SUCCESS) {
        r = native_issue(call, staging.send.address, staging.recv.address, call->handle, NULL);
        if (r != MPI_SUCCESS) /* MPI has called the handler. */
            return native_unstage(call, &staging, r);
    }
    return comm_raise(call->handle, native_unstage(call, &staging, r));
}
