/* The MPI functions of each collective: all that the tests must be told about a new one. */
#pragma once

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/oracle.h"

#define UNEVEN_RANKS_MAX 64

/* The arrays of a call with uneven blocks, which MPI may read until it has finished. */
struct mpi_tables {
    int counts[2][UNEVEN_RANKS_MAX], displacements[2][UNEVEN_RANKS_MAX]; /* by enum oracle_side */
};

struct mpi_arguments {
    void *send, *recv; /* in place, both are the one buffer */
    MPI_Datatype type;
    MPI_Op op;
    MPI_Comm comm;
    MPI_Request *request; /* NULL for a blocking call */
    struct mpi_tables *tables;
};

/* Returns the buffer's address for the call: NULL if the rank does not use it. */
static inline void *mpi_list(const struct oracle *call, uint32_t rank, enum oracle_side side,
                             const struct mpi_arguments *a)
{
    const size_t base = oracle_base(call, rank, side), blocks = oracle_blocks(call, rank, side);
    MPI_Aint lower_bound, extent;

    for (uint32_t i = 0; i < blocks && i < UNEVEN_RANKS_MAX; i++) {
        const struct place place = oracle_place(call, rank, side, i);
        a->tables->counts[side][i] = (int)place.count;
        a->tables->displacements[side][i] = (int)place.at - (int)base;
    }
    MPI_Type_get_extent(a->type, &lower_bound, &extent);
    return blocks > 0 ? (char *)(side == ORACLE_INPUT ? a->send : a->recv) + base * (size_t)extent
                      : NULL;
}

static inline int mpi_collective(const struct oracle *call, struct mpi_arguments a)
{
#define CALL(blocking, nonblocking, ...)                                                           \
    (a.request ? nonblocking(__VA_ARGS__, a.comm, a.request) : blocking(__VA_ARGS__, a.comm))
    const int count = (int)call->count, root = (int)call->root;
    const int *sent = a.tables->counts[ORACLE_INPUT], *from = a.tables->displacements[ORACLE_INPUT];
    const int *got = a.tables->counts[ORACLE_OUTPUT], *to = a.tables->displacements[ORACLE_OUTPUT];
    int rank;

    if (collectives[call->collective].uneven && call->ranks > UNEVEN_RANKS_MAX)
        abort();
    MPI_Comm_rank(a.comm, &rank);
    const bool in_place = oracle_overlay(call, (uint32_t)rank).applies;
    void *input = mpi_list(call, (uint32_t)rank, ORACLE_INPUT, &a);
    void *recv = mpi_list(call, (uint32_t)rank, ORACLE_OUTPUT, &a);
    const void *send = in_place ? MPI_IN_PLACE : input;

    switch (call->collective) {
    case CAIL_ALLREDUCE:
        return CALL(MPI_Allreduce, MPI_Iallreduce, send, recv, count, a.type, a.op);
    case CAIL_ALLTOALL:
        return CALL(MPI_Alltoall, MPI_Ialltoall, send, count, a.type, recv, count, a.type);
    case CAIL_BCAST:
        return CALL(MPI_Bcast, MPI_Ibcast, input ?: recv, count, a.type, root);
    case CAIL_REDUCE:
        return CALL(MPI_Reduce, MPI_Ireduce, send, recv, count, a.type, a.op, root);
    case CAIL_ALLGATHER:
        return CALL(MPI_Allgather, MPI_Iallgather, send, count, a.type, recv, count, a.type);
    case CAIL_REDUCE_SCATTER:
        if (call->uneven)
            return CALL(MPI_Reduce_scatter, MPI_Ireduce_scatter, send, recv, sent, a.type, a.op);
        return CALL(MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, send, recv, count, a.type,
                    a.op);
    case CAIL_GATHER:
        return CALL(MPI_Gather, MPI_Igather, send, count, a.type, recv, count, a.type, root);
    case CAIL_SCATTER:
        return CALL(MPI_Scatter, MPI_Iscatter, input, count, a.type, in_place ? MPI_IN_PLACE : recv,
                    count, a.type, root);
    case CAIL_BARRIER:
        return a.request ? MPI_Ibarrier(a.comm, a.request) : MPI_Barrier(a.comm);
    case CAIL_ALLGATHERV:
        return CALL(MPI_Allgatherv, MPI_Iallgatherv, send,
                    (int)oracle_length(call, (uint32_t)rank, 0), a.type, recv, got, to, a.type);
    case CAIL_ALLTOALLV:
        return CALL(MPI_Alltoallv, MPI_Ialltoallv, send, sent, from, a.type, recv, got, to, a.type);
    default:
        fprintf(stderr, "add the MPI functions of %s to %s\n", collective_name(call->collective),
                __FILE__);
        abort();
    }
#undef CALL
}
