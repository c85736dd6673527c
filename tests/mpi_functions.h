/* The MPI functions of each collective: all that the tests must be told about a new one. */
#pragma once

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#include "proto/collective.h"

struct mpi_arguments {
    void *send, *recv; /* NULL if the rank does not use it */
    int count;         /* of one block */
    MPI_Datatype type;
    MPI_Op op;
    int root;
    MPI_Comm comm;
    MPI_Request *request; /* NULL for a blocking call */
    bool in_place;        /* they overlap as oracle_overlay() says */
};

static inline int mpi_collective(enum cail_collective collective, struct mpi_arguments a)
{
#define CALL(blocking, nonblocking, ...)                                                           \
    (a.request ? nonblocking(__VA_ARGS__, a.comm, a.request) : blocking(__VA_ARGS__, a.comm))
    const void *send = a.in_place ? MPI_IN_PLACE : a.send;

    switch (collective) {
    case CAIL_ALLREDUCE:
        return CALL(MPI_Allreduce, MPI_Iallreduce, send, a.recv, a.count, a.type, a.op);
    case CAIL_ALLTOALL:
        return CALL(MPI_Alltoall, MPI_Ialltoall, send, a.count, a.type, a.recv, a.count, a.type);
    case CAIL_BCAST:
        return CALL(MPI_Bcast, MPI_Ibcast, a.send ?: a.recv, a.count, a.type, a.root);
    case CAIL_REDUCE:
        return CALL(MPI_Reduce, MPI_Ireduce, send, a.recv, a.count, a.type, a.op, a.root);
    case CAIL_ALLGATHER:
        return CALL(MPI_Allgather, MPI_Iallgather, send, a.count, a.type, a.recv, a.count, a.type);
    case CAIL_REDUCE_SCATTER:
        return CALL(MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, send, a.recv, a.count,
                    a.type, a.op);
    case CAIL_GATHER:
        return CALL(MPI_Gather, MPI_Igather, send, a.count, a.type, a.recv, a.count, a.type,
                    a.root);
    case CAIL_SCATTER:
        return CALL(MPI_Scatter, MPI_Iscatter, a.send, a.count, a.type,
                    a.in_place ? MPI_IN_PLACE : a.recv, a.count, a.type, a.root);
    default:
        fprintf(stderr, "add the MPI functions of %s to %s\n", collective_name(collective),
                __FILE__);
        abort();
    }
#undef CALL
}
