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
    bool uneven; /* it has these arrays, which a buffer with a block for each rank points to */
    struct arrays send_arrays, recv_arrays;
    MPI_Op op;
    int root;
    MPI_Comm handle;
    bool blocking;
    bool cancelled; /* the library has had it already, and cail_last_failure() describes its end */
    native_form *issue;

    /* Set by route_inspect(). */
    bool in_place; /* also if both buffers are the same */
    size_t size;   /* by which it is routed: the bytes of any rank's largest buffer, or 0 */
    struct cail_call offloaded; /* without its addresses */
};

/*
 * A collective's handler describes a call and runs it. It takes the parameters of the large-count,
 * non-blocking form; the request is NULL for a blocking call.
 */
#define DECLARE_HANDLER(X, suffix, blocking, nonblocking, handler, ...)                            \
    int handler(__VA_ARGS__, MPI_Request *);
COLLECTIVES(DECLARE_HANDLER, , , MPI_Count)
UNEVEN_COLLECTIVES(DECLARE_HANDLER, , , int, int)
UNEVEN_COLLECTIVES(DECLARE_HANDLER, , _c, MPI_Count, MPI_Aint)
UNCOUNTED_COLLECTIVES(DECLARE_HANDLER, )

/* For the handlers, which have set the fields from @collective to @issue that describe their
 * arguments. */
int call_run(struct mpi_call *call, MPI_Request *ret_request);

/* A copy that does not point into @from. */
static inline void mpi_call_copy(struct mpi_call *to, const struct mpi_call *from)
{
    *to = *from;
    if (from->send.arrays)
        to->send.arrays = from->in_place ? &to->recv_arrays : &to->send_arrays;
    if (from->recv.arrays)
        to->recv.arrays = &to->recv_arrays;
}

static inline const struct collective *mpi_call_row(const struct mpi_call *call)
{
    return &collectives[call->collective];
}

/* A call that is routed without a size still has bytes. */
static inline size_t call_timed_bytes(const struct mpi_call *call)
{
    return call->size ?: call->send.bytes > call->recv.bytes ? call->send.bytes : call->recv.bytes;
}

/* Of a call in place: whether the program named its input, in which its own block stays put. */
static inline bool call_keeps_own_block(const struct mpi_call *call)
{
    return call->given_recv == MPI_IN_PLACE;
}
