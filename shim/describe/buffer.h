/*
 * One side of a call: memory of any kind, laid out by any datatype. Functions return MPI error
 * codes and call no error handler.
 */
#pragma once

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>

struct known_type;

/* The counts and displacements of blocks that differ, as the program gave them. */
struct arrays {
    const void *counts, *displacements; /* without the latter, the blocks follow each other */
    bool large;                         /* of MPI_Count and MPI_Aint, not of int */
};

static inline MPI_Count arrays_count(const struct arrays *arrays, size_t index)
{
    return arrays->large ? ((const MPI_Count *)arrays->counts)[index]
                         : ((const int *)arrays->counts)[index];
}

static inline MPI_Aint arrays_displacement(const struct arrays *arrays, size_t index)
{
    return arrays->large ? ((const MPI_Aint *)arrays->displacements)[index]
                         : ((const int *)arrays->displacements)[index];
}

/* Of the first @blocks counts; -1 if they are not valid. */
MPI_Count arrays_total(const struct arrays *arrays, size_t blocks);

struct buffer {
    void *address;
    MPI_Datatype type;
    MPI_Count count;             /* of one block, */
    const struct arrays *arrays; /* unless they differ */

    /* Set by buffer_measure(). */
    size_t blocks;                  /* 0 if this rank does not use the buffer */
    const struct known_type *known; /* or NULL */
    size_t elements;                /* of all blocks */
    size_t bytes;                   /* without gaps */
    bool dense; /* those bytes lie at @address, in order; with @arrays, each block's */
};

/* False, with @bytes left at 0, if the arguments are not valid. */
bool buffer_measure(struct buffer *buffer, size_t blocks);

/* Block @index of a buffer that has been measured. */
struct buffer buffer_block(const struct buffer *buffer, size_t index);

bool buffer_is_on_device(const struct buffer *buffer);

/* Between the buffer and @packed, which is host memory that holds its bytes without gaps. */
int buffer_pack(const struct buffer *buffer, void *packed);
int buffer_unpack(const struct buffer *buffer, const void *packed);

/* Between the buffer and host memory of the same layout, whose address is @image. */
int buffer_load(const struct buffer *buffer, void *image);
int buffer_store(const struct buffer *buffer, const void *image);

/* A buffer where the processor can reach it: itself, or an image of device memory. */
struct mirror {
    void *address;
    void *allocation; /* NULL if it is the buffer itself; to be freed */
};

int buffer_mirror(const struct buffer *buffer, bool load, struct mirror *ret_mirror);
