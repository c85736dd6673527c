/*
 * How the ranks of a communicator come to take the same route: they agree on settings, form a
 * group, and after a failure look for the daemon again. A rank's clock only ever shapes its say
 * in an agreement; the agreements themselves happen at the same call on all ranks.
 */
#pragma once

#include "shim/describe/call.h"
#include "shim/mpi/comm.h"
#include "shim/route/connection.h"
#include "shim/route/settings.h"

/* The ranks could not compare notes, so a stopped group gets all calls until a blocking one. */
#define LAST_CALL_UNKNOWN INT64_MAX

/* Combined with MPI_MAX, so a flag means "on some rank" and a negated value gives the least. */
struct ballot {
    int64_t of_first_rank[TUNING_FIELDS];
    int64_t digest, negated_digest; /* of each rank's own */
    int64_t negated_interval, negated_small_interval;
    int64_t without_daemon; /* size - rank, which finds the lowest such rank */
    int64_t mistake;        /* in the variables: its id, and below that size - rank */
    int64_t resting;
    int64_t warned;
    int64_t provisional;
    int64_t no_nonblocking;
    int64_t no_private_comm;
    int64_t privates_unused;
    int64_t waits_without_hook;
    int64_t missed_init;
    int64_t draining;
    int64_t without_timeline, timeline_id;
};

/* One vote, and the forming of a group that may follow it. */
struct agreement {
    struct comm *comm;
    bool blocking;
    MPI_Request request;
    struct connection *connection;
    struct reachability reachability;
    struct cail_tuning own; /* this rank's */
    struct ballot ballot;
    struct cail_formation *formation;
    double seconds_forming; /* without the time between steps, which is the program's */
};

/*
 * Collective. Prepare a new communicator for non-blocking calls, which cannot wait for an
 * agreement. NULL if it is of no use to CAIL.
 */
struct comm *agreement_adopt(MPI_Comm handle);

/* The same for one from comm_open_twin(). */
void agreement_adopt_twin(struct comm *twin);

/*
 * Collective. Before a blocking @call with no non-blocking one pending: agree, if that is due or
 * is wanted @for_small_calls.
 */
void agreement_review(struct comm *comm, const struct mpi_call *call, bool for_small_calls);

/*
 * The same for the first call in the queue, which provides @agreement. Waits for no other rank,
 * and is to be called again until it returns true.
 */
bool agreement_advance(struct comm *comm, struct agreement *agreement);

/* Note a call that would have been offloaded, had the communicator been ready. */
void agreement_note_miss(struct comm *comm);

void agreement_note_stop(struct comm *comm, enum cail_cause cause, int64_t last_call);

/* Free the group if it has stopped: in a blocking call, and at the end of queued call @number. */
void agreement_leave_stopped_group(struct comm *comm);
void agreement_note_finished(struct comm *comm, int64_t number);

/* Whether a blocking call that is not offloaded has nothing to wait for and nothing to review. */
static inline bool agreement_is_settled(const struct comm *comm, const struct collective *row)
{
    return (comm->state == COMM_NATIVE || comm->state == COMM_OFFLOADING) &&
           ((!comm->provisional && !comm->missed && !comm->queued) || !row->always_agrees);
}

static inline bool agreement_lists(const struct comm *comm, enum cail_collective collective)
{
    return comm->tuning.collectives >> collective & 1;
}

/* Whether the settings and the MPI allow offloaded non-blocking calls on it. */
bool agreement_can_queue(const struct comm *comm);

/* Why a call under the minimum runs natively. */
__attribute__((always_inline)) static inline enum cail_bypass
agreement_why_too_small(const struct comm *comm, enum cail_collective collective, size_t size)
{
    if (!agreement_lists(comm, collective))
        return CAIL_BYPASS_NOT_LISTED;
    /* With a daemon it would be a small call. */
    if ((comm->small_calls_want_group >> collective & 1) && size < SMALL_CALL_BYTES &&
        (comm->absence == CAIL_BYPASS_NO_DAEMON || comm->absence == CAIL_BYPASS_DRAINING))
        return comm->absence;
    return CAIL_BYPASS_TOO_SMALL;
}

static inline bool agreement_covers(const struct comm *comm, const struct mpi_call *call)
{
    const struct size_range *range = &comm->offloaded[call->collective];
    return call->size >= range->min && call->size <= range->max;
}

/* Whether @call needs no agreement, and waits for no non-blocking call. */
static inline bool agreement_ignores(const struct comm *comm, const struct mpi_call *call)
{
    return !mpi_call_row(call)->always_agrees && comm->state != COMM_NEW &&
           !agreement_covers(comm, call);
}
