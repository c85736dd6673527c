/* Daemon or native MPI: decided without communication, from what is equal on all ranks. */
#pragma once

#include "shim/describe/call.h"
#include "shim/mpi/comm.h"

/* In place of a reason to go native. */
#define ROUTE_OFFLOAD CAIL_BYPASS_COUNT

/* Measure @call, and judge it by its arguments alone. */
enum cail_bypass route_inspect(struct comm *comm, struct mpi_call *call);

/* Whether all ranks have made a call to which route_inspect() gave @reason, and MPI @error. */
bool route_is_matched(const struct comm *comm, const struct mpi_call *call, enum cail_bypass reason,
                      int error);

/* Judge a call that has passed route_inspect() by what the ranks have agreed. */
enum cail_bypass route_choose(struct comm *comm, const struct mpi_call *call);

/* Whether the library declines @call if a rank has ordinary host memory. */
bool route_may_be_declined(const struct comm *comm, const struct mpi_call *call);

/* Why the library declined @call with -EOPNOTSUPP. */
enum cail_bypass route_declined(const struct comm *comm, const struct mpi_call *call);

/* Log the algorithm of an offloaded call. */
void route_note_offload(const struct comm *comm, const struct mpi_call *call);

/* Count and log one that goes native. @held is as for connection_count_bypass(). */
void route_note_native(const struct comm *comm, struct connection **held,
                       const struct mpi_call *call, enum cail_bypass reason);
