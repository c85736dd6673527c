#include "shim/profile/profile.h"

#include <errno.h>
#include <stdlib.h>

#include "proto/value.h"
#include "shim/execute/native.h"
#include "shim/log.h"
#include "shim/profile/report.h"
#include "shim/profile/sites.h"
#include "shim/route/connection.h"
#include "shim/route/limits.h"
#include "shim/route/route.h"

bool profile_is_on, profile_reports, profile_compares;

static int world_rank, world_size;

void profile_start(void)
{
    const char *file = getenv("CAIL_REPORT_FILE");
    /* One rank's variables decide, since mpirun may have passed them to the first node only. */
    int anywhere[] = { variable_is_on("CAIL_COMPARE", false),
                       variable_is_on("CAIL_REPORT", false) || (file && *file),
                       !variable_is_on("CAIL_TIMING", true) };

    PMPI_Comm_rank(MPI_COMM_WORLD, &world_rank);
    PMPI_Comm_size(MPI_COMM_WORLD, &world_size);
    native_maximum(anywhere, 3, MPI_INT, MPI_COMM_WORLD, NULL);
    const enum cail_profiling profiling = anywhere[0]   ? CAIL_PROFILING_COMPARE
                                          : anywhere[1] ? CAIL_PROFILING_REPORT
                                                        : CAIL_PROFILING_SAMPLE;
    if (profiling == CAIL_PROFILING_SAMPLE && anywhere[2])
        return;

    const int r = cail_profile_start(profiling, world_rank, world_size);
    if (r == -ENOMEM)
        comm_raise(MPI_COMM_WORLD, MPI_ERR_NO_MEM);
    if (r < 0 && profiling != CAIL_PROFILING_SAMPLE && world_rank == 0)
        log_error("there will be no report: %s", cail_last_failure()->message);
    profile_is_on = r == 0;
    profile_reports = profile_is_on && profiling != CAIL_PROFILING_SAMPLE;
    profile_compares = profile_is_on && profiling == CAIL_PROFILING_COMPARE;
    if (profile_reports)
        report_at_finalize(file && *file ? file : NULL);
}

int64_t profile_propose_id(void)
{
    static _Atomic int64_t proposals;

    return ++proposals * world_size + world_rank;
}

static int maximum(int64_t *values, size_t count, void *arg)
{
    const struct comm *comm = arg;

    return native_maximum(values, (int)count, MPI_INT64_T, comm->handle, NULL) == MPI_SUCCESS
               ? 0
               : -EIO;
}

void profile_renew(struct comm *comm, int64_t id)
{
    const struct cail_timeline_spec spec = { (uint64_t)id, comm->size,
                                             comm->handle == MPI_COMM_WORLD, maximum, comm };

    profile_stop(comm);
    if (!profile_is_on || (comm->size == 1 && !profile_reports))
        return;
    if (cail_timeline_new(&spec, &comm->timeline) < 0)
        comm_raise(comm->handle, MPI_ERR_NO_MEM);
    comm->timeline_id = spec.id;
    comm->untimed = 0;
    comm->timeline_is_full = false;
}

void profile_stop(struct comm *comm)
{
    cail_timeline_free(comm->timeline);
    comm->timeline = NULL;
}

static const char *explain(const struct cail_timed_call *call, uint64_t *ret_limit)
{
    return limit_met(call->arg, call->collective, call->bytes, call->reason, ret_limit);
}

inline struct cail_timed_call profile_describe(struct comm *comm, enum cail_collective collective,
                                               size_t bytes, enum cail_bypass reason,
                                               uint64_t began)
{
    return (struct cail_timed_call){ collective,
                                     reason,
                                     .native = reason != ROUTE_OFFLOAD,
                                     .one_node = comm->nodes == 1,
                                     .site = profile_reports ? current_site : NULL,
                                     .bytes = bytes,
                                     .began = began ?: clock_ticks(),
                                     .explain = explain,
                                     .arg = comm };
}

void profile_add(struct comm *comm, enum cail_collective collective, size_t bytes,
                 struct outcome outcome, uint64_t began)
{
    struct cail_timed_call call = profile_describe(comm, collective, bytes, outcome.reason, began);

    call.synchronises = outcome.synchronised;
    if (comm->timeline && outcome.matched) {
        const unsigned left_out = cail_timeline_add(
            comm->timeline, &call, comm->connection ? comm->connection->client : NULL);

        comm->untimed = call.synchronises ? left_out : 0;
        comm->timeline_is_full = !call.synchronises && left_out > 0;
    } else if (profile_reports) {
        cail_profile_count(&call);
    } else if (!comm->timeline) {
        comm->untimed = UINT64_MAX;
    }
}
