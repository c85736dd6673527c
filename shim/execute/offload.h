/* A call in the terms of cail.h: plain memory, which is the program's own where possible. */
#pragma once

#include "shim/describe/call.h"
#include "shim/mpi/comm.h"

struct offload {
    const void *send;
    void *recv;
    size_t block_bytes;
    void *copy;                /* or NULL; stands in for one of the program's buffers, or both */
    struct cail_block *tables; /* or NULL; of uneven blocks, those sent and those received */
    bool copy_is_shared, copies_output;
};

/*
 * Prepare @call and hand it to the group; it is non-blocking if it has a @ret_request. Returns
 * the library's result. A local shortage stops the group, which fails the call on all ranks.
 */
int offload_submit(struct offload *offload, struct comm *comm, const struct mpi_call *call,
                   struct cail_request **ret_request);

/* Move the result into the program's buffer. Returns an MPI error code. */
int offload_deliver(const struct offload *offload, const struct mpi_call *call);

void offload_release(struct offload *offload);
