/* The predefined types of checked calls, their values, and what reductions make of those. */
#pragma once

#include <mpi.h>
#include <stddef.h>
#include <stdint.h>

#define RANKS_MAX 32

enum element {
    INT,
    INT8,
    SHORT,
    INT64,
    FLOAT,
    DOUBLE,
    TWO_INT,
    SHORT_INT,
    DOUBLE_INT,
    ELEMENTS
};
enum operation {
    SUM,
    MIN,
    MAX,
    BXOR,
    MINLOC,
    MAXLOC,
    OPERATIONS
};

struct element_row {
    const char *name;
    MPI_Datatype type;
    size_t size, extent;
    size_t location;     /* the offset of a pair's second part, or 0 */
    unsigned operations; /* a bit for each */
};

extern const struct element_row elements[ELEMENTS];

MPI_Op operation_handle(enum operation operation);

/* The data of one block: from @count ranks, which are combined if there are several. */
struct origin {
    enum element element;
    enum operation operation;
    uint64_t streams[RANKS_MAX];
    int count;
};

/* Write element @index of the block to @to, which need not be aligned, and leave its padding. */
void origin_write(const struct origin *origin, size_t index, char *to);
