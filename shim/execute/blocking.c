#include "shim/execute/blocking.h"

#include <errno.h>

#include "shim/close/closing.h"
#include "shim/execute/nonblocking.h"
#include "shim/route/agreement.h"
#include "shim/route/route.h"
#include "shim/route/small_calls.h"

static int run_natively(struct comm *comm, const struct mpi_call *call, enum cail_bypass reason)
{
    route_note_native(comm, &comm->connection, call, reason);
    return native_run(call);
}

/* For a call that has failed here, or may have on another node. */
__attribute__((noinline)) static int close_call(struct comm *comm, const struct mpi_call *call,
                                                const struct offload *offload, int result)
{
    struct closing closing;

    closing_begin(&closing, comm, call, offload, result, NULL);
    deferred_close(&closing);
    closing_advance(&closing);
    agreement_leave_stopped_group(comm);
    return closing.error;
}

static int run_offloaded(struct comm *comm, const struct mpi_call *call)
{
    struct offload offload;

    int r = offload_submit(&offload, comm, call, NULL);
    if (r == -EOPNOTSUPP) {
        if (route_may_be_declined(comm, call))
            agreement_note_declined(comm, offload.copy);
        offload_release(&offload);
        return run_natively(comm, call, route_declined(comm, call));
    }

    int error = r == 0 && comm->nodes == 1 ? offload_complete(&offload, call)
                                           : close_call(comm, call, &offload, r);
    offload_release(&offload);
    return comm_raise(comm->handle, error);
}

static void review(struct comm *comm, const struct mpi_call *call)
{
    const struct collective *row = mpi_call_row(call);
    const bool small =
        comm->state != COMM_NEW && call->size < comm->offloaded[call->collective].min;
    const bool due = small && small_calls_are_due(comm, row);

    if (small && !due)
        small_calls_count(comm, row);
    if (!due && agreement_ignores(comm, call))
        return;
    nonblocking_drain(comm);
    agreement_review(comm, call, due);
}

int blocking_run(struct comm *comm, const struct mpi_call *call, enum cail_bypass reason)
{
    if (reason == CAIL_BYPASS_TOO_SMALL && collective_reduces(mpi_call_row(call)))
        return MPI_SUCCESS; /* The count is 0. */

    if (reason == ROUTE_OFFLOAD) {
        review(comm, call);
        reason = route_choose(comm, call);
    }
    return reason == ROUTE_OFFLOAD ? run_offloaded(comm, call) : run_natively(comm, call, reason);
}
