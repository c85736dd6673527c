/* An intercepted collective. */
#pragma once

#include "cail.h"
#include "proto/collective.h"
#include "shim/describe/buffer.h"
#include "shim/intercepted.h"

struct mpi_call;

/* See native_issue(). */
typedef int native_form(const struct mpi_call *call, const void *send, void *recv, MPI_Comm handle,
                        MPI_Request *ret_request);

struct mpi_call {
    enum cail_collective collective;
    void *given_send, *given_recv; /* either may be MPI_IN_PLACE */
    struct buffer send, recv;      /* once inspected, the real input and output */
    MPI_Op op;
    int root;
    MPI_Comm handle;
    native_form *issue;

    /* Set by route_inspect(). */
    bool in_place;              /* also if both buffers are the same */
    size_t size;                /* by which it is routed: the bytes of any rank's largest buffer */
    struct cail_call offloaded; /* without its addresses */
};

/*
 * A collective's handler describes a call and runs it. It takes the parameters of the large-count,
 * non-blocking form; the request is NULL for a blocking call.
 */
#define DECLARE_HANDLER(X, suffix, blocking, nonblocking, handler, ...)                            \
    int handler(__VA_ARGS__, MPI_Request *);
COLLECTIVES(DECLARE_HANDLER, , , MPI_Count)

static inline const struct collective *mpi_call_row(const struct mpi_call *call)
{
    return &collectives[call->collective];
}

/* Of a call in place: whether the program named its input, in which its own block stays put. */
static inline bool call_keeps_own_block(const struct mpi_call *call)
{
    return call->given_recv == MPI_IN_PLACE;
}
