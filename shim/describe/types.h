/* MPI's predefined datatypes and operations in the terms of cail.h. */
#pragma once

#include <mpi.h>

#include "cail.h"
#include "proto/hash.h"

struct known_type {
    MPI_Datatype handle;
    enum cail_type type;
    unsigned ops;        /* a bit for each enum cail_op that MPI defines on it */
    size_t size, extent; /* they differ for pairs with padding */
};

/* Once, after MPI_Init and before any look-up. */
void types_init(void);

/* The look-ups are inline, because every call that is passed through makes them. */
#define TYPE_SLOT_BITS 8
extern struct known_type known_types[1 << TYPE_SLOT_BITS];
extern const MPI_Op known_ops[CAIL_OP_COUNT];

/* Open addressing; a slot without ops is empty. */
static inline struct known_type *type_slot(MPI_Datatype handle)
{
    size_t slot = hash_slot((uintptr_t)handle, TYPE_SLOT_BITS);
    while (known_types[slot].ops && known_types[slot].handle != handle)
        slot = (slot + 1) % (1 << TYPE_SLOT_BITS);
    return &known_types[slot];
}

/* NULL for a derived type, and for one whose format CAIL does not know. */
static inline const struct known_type *type_find(MPI_Datatype handle)
{
    const struct known_type *type = type_slot(handle);
    return type->ops ? type : NULL;
}

/* CAIL_OP_COUNT for an operation that CAIL does not have. */
static inline enum cail_op op_find(MPI_Op handle)
{
    enum cail_op op = 0;
    while (op < CAIL_OP_COUNT && known_ops[op] != handle)
        op++;
    return op;
}

static inline bool type_has(const struct known_type *type, enum cail_op op)
{
    return type->ops >> op & 1;
}
