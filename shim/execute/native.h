/* Calls that the MPI library runs, with device buffers staged where it cannot take them. */
#pragma once

#include "shim/describe/call.h"
#include "shim/mpi/imports.h"

struct staging {
    struct mirror send, recv;
};

/*
 * Call MPI's own @blocking, or its @nonblocking if there is a @ret_request. Only an MPI that has
 * the large-count forms can have brought a count that needs them.
 */
#define NATIVE_ISSUE(blocking, nonblocking, ret_request, ...)                                      \
    (COUNTS_FIT_INT(__VA_ARGS__)                                                                   \
         ? ((ret_request) ? PMPI_##nonblocking(COUNTS_AS_INT(__VA_ARGS__), ret_request)            \
                          : PMPI_##blocking(COUNTS_AS_INT(__VA_ARGS__)))                           \
         : ((ret_request) ? PMPI_##nonblocking##_c(__VA_ARGS__, ret_request)                       \
                          : PMPI_##blocking##_c(__VA_ARGS__)))

/* MPI's form of @call on other addresses. It is non-blocking if it has a @ret_request. */
static inline int native_issue(const struct mpi_call *call, const void *send, void *recv,
                               MPI_Comm handle, MPI_Request *ret_request)
{
    return call->issue(call, send, recv, handle, ret_request);
}

static inline int native_issue_as_given(const struct mpi_call *call, MPI_Request *ret_request)
{
    return native_issue(call, call->given_send, call->given_recv, call->handle, ret_request);
}

/* The result of a collective whose start gave @started, or NATIVE_PENDING. @request may be NULL. */
#define NATIVE_PENDING (-1)
int native_test(MPI_Request *request, int started);

/* Leave the largest of all ranks' @values in place. */
int native_maximum(void *values, int count, MPI_Datatype type, MPI_Comm handle,
                   MPI_Request *ret_request);

bool native_needs_staging(const struct mpi_call *call, bool blocking);

/* Find host addresses for @call. Even a failure is followed by native_unstage(). */
int native_stage(const struct mpi_call *call, struct staging *ret_staging);

/* Deliver the result if @result is MPI_SUCCESS, and free the staging. Returns the first error. */
int native_unstage(const struct mpi_call *call, struct staging *staging, int result);

/* All of that for a blocking call on its own communicator, whose handler gets the errors. */
int native_run(const struct mpi_call *call);
