#include "shim/close/closing.h"

#include <errno.h>

#include "shim/log.h"
#include "shim/route/agreement.h"
#include "shim/runtime.h"

enum vote {
    VOTE_COMPLETED,
    VOTE_FAILED,
    VOTE_MISMATCH
};

int closing_complete(struct closing *closing)
{
    return offload_deliver(closing->offload, closing->call);
}

static int count_votes(struct closing *closing)
{
    if (closing->vote == VOTE_COMPLETED)
        return closing_complete(closing);
    if (closing->vote == VOTE_FAILED)
        return rescue_begin(closing);
    agreement_note_stop(closing->comm, CAIL_CAUSE_MISMATCH, LAST_CALL_UNKNOWN);
    return runtime_error("ranks on another node disagree on the arguments of a collective");
}

/* A node that has completed the call cannot know that the others have. */
static int vote(struct closing *closing)
{
    closing->vote = closing->failed ? VOTE_FAILED : VOTE_COMPLETED;
    closing->step = count_votes;
    return native_maximum(&closing->vote, 1, MPI_INT, closing->handle, closing->request);
}

/*
 * Ranks that disagree on a call still vote, since another node may have completed it. Otherwise
 * the other ranks may be dead or in another call, so nothing here waits for them.
 */
static int give_up(struct closing *closing)
{
    static const int mismatch = VOTE_MISMATCH;
    static int unread;
    const bool votes = closing->comm->nodes > 1 && closing->failure.cause == CAIL_CAUSE_MISMATCH;
    const int error = runtime_error(closing->failure.message);
    MPI_Request abandoned;

    agreement_note_stop(closing->comm, closing->failure.cause, LAST_CALL_UNKNOWN);
    /* If a later non-blocking call is the faulty one, the others may never vote on this one. */
    if (votes && closing->request)
        PMPI_Iallreduce(&mismatch, &unread, 1, MPI_INT, MPI_MAX, closing->handle, &abandoned);
    else if (votes)
        native_maximum(&(int){ VOTE_MISMATCH }, 1, MPI_INT, closing->handle, NULL);
    return error;
}

/* The other ranks have their results and have gone on. The group is still in step. */
static int fail_alone(struct closing *closing)
{
    return runtime_error(closing->failure.message);
}

__attribute__((cold, noinline)) static void take_failure(struct closing *closing, int result)
{
    struct cail_failure *failure = &closing->failure;

    *failure = *cail_last_failure();
    if (result != -ECANCELED) { /* The call never started, or (-EIO) its result arrived in part. */
        failure->cause = CAIL_CAUSE_SHORTAGE;
        failure->finished_bytes = 0;
        failure->input_lost = result == -EIO && closing->offload->send == closing->offload->recv;
        failure->buffer_unsafe = false;
    }
    log_debug("the group has stopped: %s", failure->message);
    /* A copy in shared memory would be freed and handed out again, so it is no safer. */
    if (failure->buffer_unsafe) {
        log_error("aborting, because the daemon may yet write to the receive buffer: %s",
                  failure->message);
        PMPI_Abort(MPI_COMM_WORLD, 1);
    }
}

void closing_begin(struct closing *closing, struct comm *comm, const struct mpi_call *call,
                   const struct offload *offload, int result, MPI_Request *request)
{
    closing->comm = comm;
    closing->handle = request ? comm->private_comm : comm->handle;
    closing->request = request;
    closing->call = call;
    closing->offload = offload;
    closing->failed = result < 0;
    closing->staged = closing->on_copy = closing->rescued = false;
    closing->prefix = NULL;
    closing->step = comm->nodes > 1 ? vote : closing_complete;
    if (!closing->failed)
        return;

    take_failure(closing, result);
    enum cail_cause cause = closing->failure.cause;
    if (cause == CAIL_CAUSE_MISMATCH || cause == CAIL_CAUSE_MEMBER_DIED)
        closing->step = give_up;
    else if (comm->nodes == 1)
        closing->step = result == -EIO ? fail_alone : rescue_begin;
}

bool closing_advance(struct closing *closing)
{
    while (closing->step) {
        int (*step)(struct closing *) = closing->step;
        int r = native_test(closing->request, MPI_SUCCESS);
        if (r == NATIVE_PENDING)
            return false;
        closing->step = NULL;
        closing->error = r == MPI_SUCCESS ? step(closing) : r;
        if (closing->error != MPI_SUCCESS) {
            closing->step = NULL;
            rescue_unstage(closing, closing->error);
        }
    }
    return true;
}
