#include "shim/execute/blocking.h"

#include <errno.h>

#include "shim/close/closing.h"
#include "shim/execute/nonblocking.h"
#include "shim/profile/profile.h"
#include "shim/route/agreement.h"
#include "shim/route/declines.h"
#include "shim/route/route.h"
#include "shim/route/small_calls.h"

static int run_natively(struct comm *comm, const struct mpi_call *call, enum cail_bypass reason)
{
    route_note_native(comm, &comm->connection, call, reason);
    return native_run(call);
}

/* For a call that has failed here, or may have on another node. */
__attribute__((noinline)) static int close_call(struct comm *comm, const struct mpi_call *call,
                                                const struct offload *offload, int result,
                                                enum cail_bypass *reason)
{
    struct closing closing;

    closing_begin(&closing, comm, call, offload, result, NULL);
    deferred_close(&closing);
    closing_advance(&closing);
    agreement_leave_stopped_group(comm);
    if (closing.rescued)
        *reason = CAIL_BYPASS_RESCUED;
    /* The ranks may be out of step, until they vote again. */
    if (closing.error != MPI_SUCCESS && !comm->group)
        profile_stop(comm);
    return closing.error;
}

/* Sets *@reason if the call runs natively after all. */
static int run_offloaded(struct comm *comm, const struct mpi_call *call, enum cail_bypass *reason)
{
    struct offload offload;

    int r = offload_submit(&offload, comm, call, NULL);
    if (r == -EOPNOTSUPP) {
        offload_release(&offload);
        return run_natively(comm, call, *reason = route_declined(comm, call));
    }

    int error = r == 0 && comm->nodes == 1 ? offload_deliver(&offload, call)
                                           : close_call(comm, call, &offload, r, reason);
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

static enum cail_bypass route(struct comm *comm, const struct mpi_call *call)
{
    review(comm, call);

    const enum cail_bypass reason = route_choose(comm, call);
    if (reason != ROUTE_OFFLOAD)
        return reason;
    if (declines_skip(comm, call))
        return CAIL_BYPASS_TOO_LARGE;
    return profile_compares && profile_holds_back(comm, call->collective) ? CAIL_BYPASS_COMPARED
                                                                          : ROUTE_OFFLOAD;
}

int blocking_run(struct comm *comm, const struct mpi_call *call, enum cail_bypass reason)
{
    if (reason == CAIL_BYPASS_TOO_SMALL && collective_reduces(mpi_call_row(call)))
        return MPI_SUCCESS; /* The count is 0. */

    const uint64_t began = profile_begin(comm, call->collective);
    struct outcome outcome = { .reason = reason };

    if (reason == ROUTE_OFFLOAD)
        outcome.reason = route(comm, call);
    /* MPI need not wait for a rank whose uneven block is empty. */
    outcome.synchronised = !collective_has_root(mpi_call_row(call)) &&
                           (!call->uneven || outcome.reason == ROUTE_OFFLOAD);

    const bool offered = outcome.reason == ROUTE_OFFLOAD;
    const int error = offered ? run_offloaded(comm, call, &outcome.reason)
                              : run_natively(comm, call, outcome.reason);
    if (offered)
        declines_note(comm, call, outcome.reason == CAIL_BYPASS_TOO_LARGE);
    outcome.matched = route_is_matched(comm, call, reason, error);
    profile_end(comm, call->collective, call_timed_bytes(call), outcome, began);
    return error;
}
