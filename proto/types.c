#include "proto/types.h"

#define OP(op) (1U << CAIL_##op)
#define ARITHMETIC (OP(SUM) | OP(PROD))
#define REAL (ARITHMETIC | OP(MIN) | OP(MAX))
#define LOGICAL (OP(LAND) | OP(LOR) | OP(LXOR))
#define INTEGER (REAL | LOGICAL | OP(BAND) | OP(BOR) | OP(BXOR))
#define LOCATION (OP(MINLOC) | OP(MAXLOC))

const struct type_facts type_table[CAIL_TYPE_COUNT] = {
    [CAIL_INT8] = { "int8", 1, INTEGER },
    [CAIL_UINT8] = { "uint8", 1, INTEGER },
    [CAIL_INT16] = { "int16", 2, INTEGER },
    [CAIL_UINT16] = { "uint16", 2, INTEGER },
    [CAIL_INT32] = { "int32", 4, INTEGER },
    [CAIL_UINT32] = { "uint32", 4, INTEGER },
    [CAIL_INT64] = { "int64", 8, INTEGER },
    [CAIL_UINT64] = { "uint64", 8, INTEGER },
    [CAIL_FLOAT] = { "float", 4, REAL },
    [CAIL_DOUBLE] = { "double", 8, REAL },
    [CAIL_HALF] = { "half", 2, REAL },
    [CAIL_BFLOAT16] = { "bfloat16", 2, REAL },
    [CAIL_COMPLEX_FLOAT] = { "complex_float", 8, ARITHMETIC },
    [CAIL_COMPLEX_DOUBLE] = { "complex_double", 16, ARITHMETIC },
    [CAIL_BOOL] = { "bool", 1, LOGICAL },
    [CAIL_INT16_INT32] = { "int16_int32", 8, LOCATION },
    [CAIL_INT32_INT32] = { "int32_int32", 8, LOCATION },
    [CAIL_INT64_INT32] = { "int64_int32", 16, LOCATION },
    [CAIL_FLOAT_INT32] = { "float_int32", 8, LOCATION },
    [CAIL_DOUBLE_INT32] = { "double_int32", 16, LOCATION },
    [CAIL_FLOAT_FLOAT] = { "float_float", 8, LOCATION },
    [CAIL_DOUBLE_DOUBLE] = { "double_double", 16, LOCATION },
};

bool algorithm_built(unsigned algorithm)
{
    static const unsigned left_out = !ENABLE_RECURSIVE_DOUBLING << CAIL_RECURSIVE_DOUBLING |
                                     !ENABLE_RING << CAIL_RING |
                                     !ENABLE_RABENSEIFNER << CAIL_RABENSEIFNER |
                                     !ENABLE_RECURSIVE_DOUBLING << CAIL_RECURSIVE_MULTIPLYING |
                                     !ENABLE_RABENSEIFNER << CAIL_REDUCE_SCATTER_ALLGATHER;
    return algorithm < CAIL_ALGORITHM_COUNT && !(left_out >> algorithm & 1);
}

#define NAME_OF(value, names)                                                                      \
    ((value) < sizeof(names) / sizeof(*(names)) ? (names)[value] : "unknown")

const char *type_name(unsigned type)
{
    return type < CAIL_TYPE_COUNT ? type_table[type].name : "unknown";
}

const char *op_name(unsigned op)
{
    static const char *const names[CAIL_OP_COUNT] = {
        "sum",  "prod", "min", "max",  "land",   "lor",
        "lxor", "band", "bor", "bxor", "minloc", "maxloc",
    };
    return op == CAIL_AVG ? "avg" : NAME_OF(op, names);
}

const char *cause_name(unsigned cause)
{
    static const char *const names[CAIL_CAUSE_COUNT] = {
        "none",     "drained",     "daemon_lost", "link_lost", "shortage", "device",
        "mismatch", "member_died", "member_left", "protocol",  "timeout",
    };
    return NAME_OF(cause, names);
}

const char *bypass_name(unsigned reason)
{
    static const char *const names[CAIL_BYPASS_COUNT] = {
        "too_small",         "too_large",         "unsupported_type", "unsupported_op",
        "intercommunicator", "invalid_arguments", "no_daemon",        "refused",
        "no_agreement",      "not_built",         "rescued",          "too_many_ranks",
        "not_listed",        "draining",          "nonblocking_off",  "compared",
    };
    return NAME_OF(reason, names);
}
