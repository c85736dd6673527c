/* Checked calls of the collectives that have a buffer of blocks on one side only. */
#pragma once

#include "tests/shim/shapes.h"

struct block_call {
    MPI_Comm comm; /* with the ranks of MPI_COMM_WORLD */
    int ints;      /* in a block; even */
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

#define BLOCK_CALLS(X) X(allgather) X(gather) X(scatter) X(reduce) X(reduce_scatter)
