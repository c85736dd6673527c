/* Checked calls of the collectives that struct exchange does not cover. */
#pragma once

#include "tests/shim/shapes.h"

struct block_call {
    MPI_Comm comm; /* with the ranks of MPI_COMM_WORLD */
    int ints;      /* in a block, or the most in an uneven one; even */
    int round;     /* which also picks the root, and each rank's shapes */
    bool in_place, blocking;
    bool plain; /* all shapes are SHAPE_PLAIN */
    /* Filled with GUARD, with room for any shape; and where the processor sees such an address. */
    void *send, *recv;
    void *(*reach)(const void *address);
};

/* A rank passes garbage for the buffer that it does not use. Each returns what MPI returned. */
int checked_allgather(struct block_call call);
int checked_gather(struct block_call call);
int checked_scatter(struct block_call call);
int checked_reduce(struct block_call call);
int checked_reduce_scatter(struct block_call call);
int checked_allgatherv(struct block_call call);
int checked_alltoallv(struct block_call call);
int checked_reduce_scatterv(struct block_call call);
int checked_barrier(struct block_call call);

/* Each with the row that counts it. The first are those that a minimum can keep native. */
/* clang-format off */
#define SIZED_CALLS(X)                                                                             \
    X(allgather, allgather) X(gather, gather) X(scatter, scatter) X(reduce, reduce)                \
    X(reduce_scatter, reduce_scatter) X(reduce_scatterv, reduce_scatter) X(allgatherv, allgatherv)
#define BLOCK_CALLS(X) SIZED_CALLS(X) X(alltoallv, alltoallv) X(barrier, barrier)
/* clang-format on */
