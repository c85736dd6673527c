/* Facts about, and names of, the enumerations of cail-types.h. Any value may be passed. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "cail-types.h"
#include "proto/collective.h"

extern const struct type_facts {
    const char *name;
    unsigned size, ops;
} type_table[CAIL_TYPE_COUNT];

/* A power of two up to 16, and 1 for an unknown type. */
static inline size_t type_size(unsigned type)
{
    return type < CAIL_TYPE_COUNT ? type_table[type].size : 1;
}

static inline bool type_has_average(unsigned type)
{
    return type >= CAIL_FLOAT && type <= CAIL_COMPLEX_DOUBLE;
}

static inline bool type_has_op(unsigned type, unsigned op)
{
    return type < CAIL_TYPE_COUNT && op < CAIL_OP_COUNT && (type_table[type].ops >> op & 1);
}

bool algorithm_built(unsigned algorithm);

const char *type_name(unsigned type);
const char *op_name(unsigned op);
const char *cause_name(unsigned cause);
const char *bypass_name(unsigned reason);
