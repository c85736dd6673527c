/* Non-blocking calls, which the program sees as generalized requests. */
#pragma once

#include "shim/describe/call.h"
#include "shim/execute/native.h"
#include "shim/mpi/comm.h"

/* Start @call, to which route_inspect() has given @reason. Never waits for another rank. */
int nonblocking_start(struct comm *comm, const struct mpi_call *call, enum cail_bypass reason,
                      MPI_Request *ret_request);

/* A persistent request of MPI's own, on host copies of device buffers. */
struct staged_request {
    MPI_Request request;
    struct staging staging;
};

/* Start one, with the copies in and out. It has to outlast the call. */
int nonblocking_start_staged(struct comm *comm, const struct mpi_call *call,
                             struct staged_request *staged, MPI_Request *ret_request);

/*
 * Advance the calls of all communicators, and their deferred checks, without waiting. Returns how
 * many calls it completed.
 */
int nonblocking_progress(void);

/* For a rank that waits: advance those calls and the MPI library, which other ranks may need. */
void nonblocking_idle(void *unused);

extern atomic_uint nonblocking_queued_count;

static inline bool nonblocking_any_queued(void)
{
    return __builtin_expect(
        atomic_load_explicit(&nonblocking_queued_count, memory_order_relaxed) > 0, false);
}

/* Before MPI waits for all @requests: finish those that are offloaded, with the other ranks. */
void nonblocking_await(int count, const MPI_Request *requests);

/* Finish all of @comm's. */
void nonblocking_drain(const struct comm *comm);
