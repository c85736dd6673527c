/* Datatypes for a block of ints that lay it out in different ways. */
#pragma once

#include "tests/shim/harness.h"

enum shape_kind {
    SHAPE_PLAIN,
    SHAPE_CONTIGUOUS,
    SHAPE_STRIDED,
    SHAPE_PERMUTED, /* its size equals its extent */
    SHAPE_KINDS
};

struct shape {
    enum shape_kind kind;
    int ints; /* in a block; even */
    MPI_Datatype type;
    int count;
    size_t bytes; /* of a buffer with a block for each rank */
};

struct shape shape_new(int kind, int ints);
void shape_free(struct shape *shape);

/* Where a buffer has its int number @index, counted over all blocks. */
size_t shape_position(const struct shape *shape, size_t index);

/* Fill @buffer with this rank's input to an alltoall, and check its output and its gaps. */
void shape_fill(const struct shape *shape, int *buffer, int round);
void shape_check(const struct shape *shape, const int *buffer, int round);

/* The first block of @buffer holds what shape_fill() put there on @root. */
void shape_check_broadcast(const struct shape *shape, const int *buffer, int root, int round);

/* Block @at of @buffer holds what shape_fill() put in block @block on rank @from. */
void shape_check_block(const struct shape *shape, const int *buffer, int at, int from, int block,
                       int round);
