/* One buffer of a checked call: its memory, datatype and blocks, and what it should hold. */
#pragma once

#include <stdbool.h>

#include "tests/shim/random_data.h"

enum memory {
    MALLOC,
    ALLOC_MEM,
    DEVICE,
    MEMORIES
};
/* Those from CONTIGUOUS on need lengths that are multiples of GRAIN. */
enum shape {
    PREDEFINED,
    RESIZED,
    CONTIGUOUS,
    STRIDED,
    PERMUTED,
    SHIFTED,
    SHAPES
};
#define GRAIN 3

struct buffer {
    enum element element;
    enum memory memory;
    enum shape shape;
    int blocks; /* 0 if the rank does not use it */

    /* For MPI. */
    void *address;
    MPI_Datatype type;
    int counts[RANKS_MAX], displacements[RANKS_MAX];
    MPI_Count large_counts[RANKS_MAX];
    MPI_Aint large_displacements[RANKS_MAX];

    char *allocation, *image; /* with guards; the latter is on the host */
    size_t bytes, start;      /* of both, and where @address lies in them */
};

/*
 * For a @buffer with its first four fields set, and blocks of @lengths elements. If @scattered they
 * may lie in any order and apart. The image is all guard bytes.
 */
void buffer_create(struct buffer *buffer, const int *lengths, bool scattered, uint64_t *random);

/* Arguments that would do harm if they were looked at. */
void buffer_make_up(struct buffer *buffer, uint64_t *random);

/* Write @length elements to the image, from the start of @block on. */
void buffer_write(struct buffer *buffer, int block, int length, const struct origin *origin);

void buffer_upload(const struct buffer *buffer);

/* Take the image's elements @first to @end - 1 from the memory, where MPI leaves them undefined. */
void buffer_accept(struct buffer *buffer, int first, int end);

/* False, after printing where, if the memory differs from the image. */
bool buffer_is_right(const struct buffer *buffer, const char *name);

void buffer_free_type(struct buffer *buffer);
void buffer_destroy(struct buffer *buffer);
