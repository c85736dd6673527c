/* MPI's predefined datatypes and operations in the terms of cail.h. */
#ifndef SHIM_TYPES_H
#define SHIM_TYPES_H

#include <mpi.h>

#include "cail.h"

struct known_type {
    MPI_Datatype handle;
    enum cail_type type;
    unsigned ops;        /* a bit for each enum cail_op that MPI defines on it */
    size_t size, extent; /* they differ for pairs with padding */
};

/* Once, after MPI_Init and before any look-up. */
void types_init(void);

/* NULL for a derived type, and for one whose format CAIL does not know. */
const struct known_type *type_find(MPI_Datatype handle);

/* CAIL_OP_COUNT for an operation that CAIL does not have. */
enum cail_op op_find(MPI_Op handle);

static inline bool type_has(const struct known_type *type, enum cail_op op)
{
    return type->ops >> op & 1;
}

#endif
