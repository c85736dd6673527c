/*
 * The timing of collectives, whoever runs them. It is always on, for the daemon's view of the job;
 * a report times every call. All ranks of a communicator time the same calls.
 */
#pragma once

#include "cail-profile.h"
#include "proto/clock.h"
#include "shim/mpi/comm.h"

/* Fixed in MPI_Init, and equal on all ranks. */
extern bool profile_is_on, profile_reports, profile_compares;

/* Collective, in MPI_Init. */
void profile_start(void);

/* For the ballot: this rank's proposal for the id of a new timeline. */
int64_t profile_propose_id(void);

/* Collective, straight after a blocking vote that found a rank of @comm without a timeline. */
void profile_renew(struct comm *comm, int64_t id);

/* Time no more of its calls until then. */
void profile_stop(struct comm *comm);

/* What has become of a call. */
struct outcome {
    enum cail_bypass reason; /* or ROUTE_OFFLOAD */
    bool matched;      /* all ranks have made it: it is valid, not empty, and within one group */
    bool synchronised; /* no rank could leave before all had come; equal on all ranks */
};

struct cail_timed_call profile_describe(struct comm *comm, enum cail_collective collective,
                                        size_t bytes, enum cail_bypass reason, uint64_t began);

void profile_add(struct comm *comm, enum cail_collective collective, size_t bytes,
                 struct outcome outcome, uint64_t began);

static inline bool profile_leaves_out(const struct comm *comm, bool synchronises)
{
    return comm->untimed > 0 || (!synchronises && comm->timeline_is_full);
}

/* Around a blocking call. Its end may hold native allreduces. */
static inline uint64_t profile_begin(const struct comm *comm, enum cail_collective collective)
{
    return profile_leaves_out(comm, !collective_has_root(&collectives[collective])) ? 0
                                                                                    : clock_ticks();
}

static inline void profile_end(struct comm *comm, enum cail_collective collective, size_t bytes,
                               struct outcome outcome, uint64_t began)
{
    if (profile_leaves_out(comm, outcome.synchronised))
        comm->untimed -= outcome.matched && outcome.synchronised;
    else
        profile_add(comm, collective, bytes, outcome, began);
}

/* Under --compare, for each blocking call that could be offloaded: whether to run it natively. */
static inline bool profile_holds_back(struct comm *comm, enum cail_collective collective)
{
    return cail_profile_holds_back(comm->timeline_id, comm->comparable_calls[collective]++);
}
